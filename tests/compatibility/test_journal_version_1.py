"""Files that the first release wrote, in data/version_1. They must never be regenerated."""

import shutil
from pathlib import Path

import numpy as np

from outlierbox.stream.protocol import codec
from outlierbox.stream.storage import catalog
from tests.support.engine_driver import EngineDriver

DATA_DIRECTORY = Path(__file__).with_name("data") / "version_1"


def get_columns(batch):
    return batch.values.ravel().tolist(), batch.labels.tolist(), batch.groups.tolist()


def test_version_1_journal_is_recovered(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY, tmp_path / "journal", copy_function=shutil.copyfile)
    assert [(entry.number, entry.received) for entry in catalog.list_entries(directory)] == [
        (1, 3),
        (2, 2),
    ]
    driver = EngineDriver(directory)
    assert (
        driver.pop_batch_values(),
        driver.pop_errors(),
        driver.machine.get_sender_state(7).sequence,
    ) == ([], [], 3)
    driver.send_values(6)  # reaches the count of the pending trigger
    driver.machine.delivery.resend_batch(1, driver.now)
    driver.crash_and_restart()
    old, new = driver.pop_batches()
    assert (get_columns(old), old.received, old.closed.year) == (
        ([1, 2], ["a", None], [7, 7]),
        3,
        2023,
    )
    assert get_columns(new) == ([4, 5, 6], ["a", None, None], [7, 7, None])


def test_version_1_set_aside_file_is_resumed():
    driver = EngineDriver()
    driver.machine.resume_files([DATA_DIRECTORY / "set-aside.npz"], driver.now)
    driver.send_trigger(ordered=True)
    assert get_columns(*driver.pop_batches()) == ([8, 9], ["a", None], [7, 7])


def test_version_1_binary_message_round_trips():
    driver = EngineDriver()
    frame = (DATA_DIRECTORY / "message.bin").read_bytes()
    driver.send_frame(frame)
    driver.send_trigger(ordered=True)
    (batch,) = driver.pop_batches()
    assert get_columns(batch) == ([1, 2, 3], ["a", None, "b"], [7, 7, 8])
    np.testing.assert_array_equal(batch.times, [1, 2, 3])
    assert codec.encode_binary(codec.decode_binary(frame)) == frame
