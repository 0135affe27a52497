"""Journals of version 3, and set-aside files of version 2. The files must never be regenerated.

data/journal_version_3 is the output of `write_journal`.
"""

import shutil

import numpy as np

from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.control import Reprune, SetRule
from outlierbox.stream.protocol.messages import Vectors
from tests.compatibility.test_journal_version_2 import (
    DATA_DIRECTORY,
    drop_added_keys,
    read_journal_snapshot,
)
from tests.support.engine_driver import EngineDriver

JOURNAL = DATA_DIRECTORY / "journal_version_3"
SET_ASIDE_FILE = DATA_DIRECTORY / "set_aside" / "named_columns.npz"


def send_named_column(driver, values, session):
    vectors = Vectors.from_array(np.array(values, float)[:, None], labels=["left"] * len(values))
    vectors.names = ["C3"]
    vectors.session = session
    driver.send_frame(codec.encode_binary(vectors))


def write_journal(directory):
    """A calibration and its repruned copy, a changed rule, and an open batch in two parts."""
    driver = EngineDriver(directory, "iqr", then_gate=True)
    machine = driver.machine
    machine.delivery.attach_receiver(2, "logger")
    send_named_column(driver, [1, 2, 3, 4, 50], "S01")
    driver.send_trigger(ordered=True)
    machine.delivery.confirm_batch(machine.delivery.get_next_batch().token, "logger")
    machine.reprune_batch(Reprune(batch_number=1, rule="quantile:0,0.5"), driver.now)
    machine.set_rule(SetRule(rule="zscore:2", per_class=True), driver.now)
    send_named_column(driver, [5], "S02")  # set aside by the next vector
    send_named_column(driver, [6, 7], "")
    driver.replace_producer(2)
    send_named_column(driver, [8], "")
    machine.release_files()


def read_record_snapshot(directory):
    snapshot = read_journal_snapshot(directory)
    del snapshot["gates.json"]  # its bounds have a format version of their own
    return snapshot


def test_written_journal_contains_frozen_journal(tmp_path):
    write_journal(tmp_path / "journal")

    frozen = read_record_snapshot(JOURNAL)
    assert drop_added_keys(read_record_snapshot(tmp_path / "journal"), frozen) == frozen


def test_journal_is_recovered(tmp_path):
    directory = shutil.copytree(JOURNAL, tmp_path / "journal", copy_function=shutil.copyfile)
    driver = EngineDriver(directory, "iqr", then_gate=True)
    status = driver.machine.get_status()
    pending = list(driver.machine.delivery.iter_named_batches("logger", "", driver.now))
    first, second = driver.pop_batches()
    driver.send_values(2, 4, session="S01")

    assert (status.settings.rule, status.settings.names) == ("zscore:2", ["C3"])
    assert [part.count for part in status.parts] == [2, 1]
    assert [batch.number for batch in pending] == [2]
    assert (first.rule, first.names, first.bounds.rule) == ("iqr:1.5", ["C3"], "iqr:1.5")
    assert (second.source_batch, second.values.ravel().tolist()) == (1, [1, 2])
    assert driver.machine.get_status().gate.passed_count == 1


def test_set_aside_file_with_column_names_is_restored():
    driver = EngineDriver()
    driver.machine.restore_file(SET_ASIDE_FILE, driver.now)
    driver.send_trigger(ordered=True)
    (batch,) = driver.pop_batches()

    assert (batch.session, batch.names, batch.values.tolist()) == ("S02", ["C3"], [[5]])
