"""Restarts, crashes, full disks and doubtful boundaries, on the engine with a simulated clock."""

import errno
import os

import numpy as np
import pytest

from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.control import Reprune, SetRule
from outlierbox.stream.protocol.messages import Vectors
from outlierbox.stream.storage import catalog, discarded, quarantine
from tests.support.boxes import wait_until
from tests.support.engine_driver import EngineDriver


@pytest.fixture
def driver(tmp_path):
    return EngineDriver(tmp_path / "journal")


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def close_batch(driver, **fields):
    driver.send_trigger(ordered=True, **fields)
    (batch,) = driver.pop_batches()
    return batch


@pytest.mark.parametrize(("outage", "expected_values"), [(5, [1, 2, 3]), (400, [3])])
def test_named_raw_session_continues_after_clean_restart(driver, outage, expected_values):
    driver.send_values(1, 2, session="A")
    driver.machine.shut_down(driver.now, permanent=False)
    driver.crash_and_restart(outage)
    driver.send_values(3, session="A")
    batch = close_batch(driver)

    assert batch.values.ravel().tolist() == expected_values
    assert "2 earlier vectors" in batch.warnings[0]


def test_unnamed_batch_after_clean_restart_names_set_aside_file(driver):
    driver.send_values(1, 2)
    driver.machine.shut_down(driver.now, permanent=False)
    driver.crash_and_restart(5)
    driver.send_values(3)
    batch = close_batch(driver)

    assert batch.values.tolist() == [[3]]
    assert "set 2 vectors aside in" in batch.warnings[0]


@pytest.mark.parametrize("frame", [b'{"type":"features"', b'{"type":"features","session":"A"'])
def test_malformed_first_vector_counts_for_named_session(driver, frame):
    driver.send_frame(frame)
    driver.send_values(1, 2, session="A")
    driver.send_trigger(count=3, session="A")

    assert driver.pop_batch_values() == [[1, 2]]


def test_plural_json_fields_are_used(driver):
    driver.send_values(1, labels="left", times=[2.5], groups=7)
    batch = close_batch(driver)

    assert (batch.labels[0], batch.times[0], batch.groups[0]) == ("left", 2.5, 7)


def test_rejected_sender_vectors_are_not_committed_without_their_file(driver, monkeypatch):
    driver.send_values(1)
    frame = codec.encode_binary(Vectors.from_array(np.zeros((1, 2))))
    codec.write_sequence_header(frame, 8, 1, is_late=False)
    with monkeypatch.context() as patch:
        patch.setattr(quarantine, "write_quarantine_file", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            driver.send_frame(frame)
        assert driver.pop_errors() == []
    driver.advance_time(0)

    assert np.load(driver.pop_errors()[0].partition("saved in ")[2])["X"].shape == (1, 2)


def test_values_outlast_deleted_log_until_cleaned(driver):
    driver.send_values(1, 2)
    driver.send_trigger(ordered=True)
    driver.machine.release_files()
    min(driver.directory.glob("*.log")).unlink()
    driver.crash_and_restart()

    assert "undelivered batch 1" in driver.pop_errors()[0]
    (entry,) = catalog.list_entries(driver.directory)
    assert np.fromfile(next(entry.path.glob("*.values"))).tolist() == [1, 2]
    catalog.delete_entry(entry)
    assert not entry.path.exists()


def test_failed_write_leaves_no_partial_discard_record(tmp_path, monkeypatch):
    def write_partial_line(path, lines):
        path.write_text("1,2,")
        raise_disk_full()

    driver = EngineDriver(rule="quantile:0,0.5", discarded=tmp_path / "discarded.csv")
    monkeypatch.setattr(discarded, "_write_lines", write_partial_line)
    driver.send_values(1, 2)
    close_batch(driver)

    assert (tmp_path / "discarded.csv").read_text() == ""


def test_journal_is_synced_in_background_and_before_completion(driver, monkeypatch):
    synced_inodes = set()
    monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.add(os.fstat(fd).st_ino))
    driver.send_values(1)
    inodes = {path.stat().st_ino for path in driver.directory.glob("segment-*")}
    wait_until(lambda: inodes <= synced_inodes)
    synced_inodes.clear()
    driver.send_trigger(ordered=True)

    assert inodes <= synced_inodes


def test_producer_that_connects_after_idle_gap_starts_new_session(driver):
    driver.send_values(1)
    driver.advance_time(11)
    driver.producer = -2
    driver.machine.connect_producer(driver.producer, driver.now)
    driver.send_values(2)

    assert close_batch(driver).values.tolist() == [[2]]


def test_batch_names_parts_of_successive_unnamed_producers(driver):
    driver.send_values(1, 2)
    driver.replace_producer(4)
    driver.send_values(3)
    batch = close_batch(driver)

    assert [(part.count, part.gap) for part in batch.parts] == [(2, 0), (1, 4)]
    assert "name the sessions" in batch.warnings[0]


def test_bare_trigger_warns_if_vectors_were_still_arriving(driver):
    driver.send_values(1)
    driver.send_trigger()
    for value in 2, 3, 4:
        driver.advance_time(0.09)
        driver.send_values(value)
    driver.advance_time(0.05)
    (batch,) = driver.pop_batches()

    assert "Of 4 vectors, 3 arrived" in batch.warnings[0]


def test_rule_survives_crash_but_not_clean_stop(driver):
    driver.machine.set_rule(SetRule(rule="iqr"), driver.now)
    driver.advance_time(0)
    driver.crash_and_restart()
    assert driver.machine.get_status().settings.rule == "iqr:1.5"
    driver.machine.shut_down(driver.now, permanent=False)
    driver.crash_and_restart()
    assert driver.machine.get_status().settings.rule == "quantile:0,1"


def test_each_sessions_repruned_bounds_survive_crash(tmp_path):
    driver = EngineDriver(tmp_path, "iqr", then_gate=True)
    for session, values in ("A", [1, 2, 3]), ("B", [11, 12, 13]):
        driver.send_values(*values, session=session)
        close_batch(driver)
    driver.machine.reprune_batch(Reprune(batch_number=1, rule="zscore:0.5"), driver.now)
    driver.advance_time(0)
    driver.crash_and_restart(1000)
    driver.send_values(12, 2, session="B")
    assert driver.machine.get_status().gate.passed_count == 1
    driver.send_values(2, 3, 12, session="A")
    assert driver.machine.get_status().gate.passed_count == 1


def test_trigger_may_overtake_next_calibration_while_gating():
    driver = EngineDriver(then_gate=True)
    driver.send_values(1, 2, session="A")
    close_batch(driver)
    driver.send_trigger(count=2, session="B")
    driver.send_values(3, 4, session="B")
    assert (driver.pop_batch_values(), driver.pop_errors()) == ([[3, 4]], [])

    driver.send_trigger(session="B")
    driver.advance_time(1)
    assert "calibrated and gating" in driver.pop_errors()[0]
