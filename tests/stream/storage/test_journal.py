import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.engine.open_batch import OpenBatch
from outlierbox.stream.protocol.messages import Vectors
from outlierbox.stream.storage import append_files
from outlierbox.stream.storage.syncing import sync_files
from tests.support.engine_driver import EngineDriver, copy_journal, load_quarantine_files


def make_vectors(*values):
    return Vectors.from_array(np.array(values, float)[:, None])


@pytest.fixture
def driver(tmp_path):
    (tmp_path / "journal").mkdir()
    driver = EngineDriver(tmp_path / "journal")
    driver.send_values(1, 2)
    shutil.copy(driver.directory / "confirmed", tmp_path)
    driver.send_values(3)
    return driver


def test_torn_write_loses_only_last_record(driver, tmp_path):
    driver.machine.release_files()
    backup = copy_journal(driver.directory, tmp_path / "backup")
    for suffix, lost_bytes in [(".log", 1), (".log", 30), (".values", 3), (".values", 8)]:
        driver.machine.release_files()
        shutil.rmtree(driver.directory)
        (path,) = copy_journal(backup, driver.directory).glob(f"*{suffix}")
        os.truncate(path, path.stat().st_size - lost_bytes)
        shutil.copy(tmp_path / "confirmed", driver.directory)  # as after a crash inside the write
        driver.crash_and_restart()
        driver.send_values(4)
        driver.crash_and_restart()
        driver.send_trigger(ordered=True)
        assert (driver.pop_batch_values(), driver.pop_errors()) == ([[1, 2, 4]], [])


@pytest.mark.parametrize("tail", [b"\0" * 100, b"\xffREC" + b"\xff" * 50])
def test_trailing_garbage_is_ignored(driver, tail):
    for path in driver.directory.iterdir():
        path.write_bytes(path.read_bytes() + tail)
    driver.crash_and_restart()
    driver.send_values(4)
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1, 2, 3, 4]]


def test_corrupt_segment_is_quarantined(driver, state_directory):
    (path,) = driver.directory.glob("*.values")
    damaged = np.array([1, 99, 3.0]).tobytes()
    path.write_bytes(damaged)
    driver.crash_and_restart()
    assert "damaged" in driver.pop_errors()[0]
    assert driver.buffered_count == 0
    assert [copy.read_bytes() for copy in driver.directory.glob("damaged-*/*.values")] == [damaged]
    assert [np.load(file)["X"].tolist() for file in state_directory.glob("set-aside/*")] == [[[1]]]


def test_newer_journal_is_rejected_unchanged(driver):
    (path,) = driver.directory.glob("*.log")
    newer = path.read_bytes().replace(b"journal 3", b"journal 4")
    path.write_bytes(newer)
    with pytest.raises(ValueError, match="version 4"):
        driver.crash_and_restart()
    assert path.read_bytes() == newer


def test_unrelated_files_are_ignored(driver):
    notes = driver.directory / "segment-notes.log"
    notes.write_text("mine")
    driver.crash_and_restart()
    assert (notes.read_text(), driver.buffered_count) == ("mine", 3)


@pytest.mark.parametrize("then_crash", [False, True])
@pytest.mark.parametrize("successful_write_count", range(8))
def test_batch_survives_partial_write_during_close(
    driver, successful_write_count, then_crash, monkeypatch
):
    write = os.write
    allowed = iter(range(successful_write_count))

    def write_until_disk_full(descriptor, data):
        if next(allowed, None) is None:
            write(descriptor, data[: len(data) // 2])
            raise OSError(28, "No space left on device")
        return write(descriptor, data)

    driver.send_trigger(count=4)
    driver.machine.handle_message(make_vectors(4, 5), driver.now)
    driver.machine.commit_journal(driver.now)
    with monkeypatch.context() as patched:
        patched.setattr(append_files.os, "write", write_until_disk_full)
        try:
            driver.advance_time(0)
        except OSError as error:
            assert error.filename.startswith(str(driver.directory))
    if then_crash:
        driver.crash_and_restart()
    driver.advance_time(0)
    driver.crash_and_restart()
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1, 2, 3, 4], [5]]


def test_rejected_count_survives_crash(driver):
    driver.send_frame({"type": "features", "values": "none"})
    driver.advance_time(1.1)
    driver.crash_and_restart()
    driver.send_values(4)
    driver.send_trigger(count=4)
    assert driver.pop_batch_values() == [[1, 2, 3]]


@pytest.mark.parametrize("suffix", [".log", ".values"])
@pytest.mark.parametrize("damage", ["flip", "halve", "empty", "delete"])
def test_lost_committed_rows_are_reported(tmp_path, suffix, damage):
    driver = EngineDriver(tmp_path)
    driver.machine.handle_message(make_vectors(1, 2, 3), driver.now)
    driver.advance_time(0)
    driver.machine.release_files()
    (path,) = tmp_path.glob(f"*{suffix}")
    content = path.read_bytes()
    damaged_contents = {
        "flip": content[:-1] + bytes([content[-1] ^ 1]),
        "halve": content[: len(content) // 2],
    }
    path.write_bytes(damaged_contents.get(damage, b""))
    if damage == "delete":
        path.unlink()
    driver.crash_and_restart()
    assert "damaged; a copy is in" in driver.pop_errors()[0]
    assert len(list(tmp_path.glob("damaged-*/*.log"))) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows deletes no open file")
@pytest.mark.parametrize("crash_before", [False, True])
def test_deleted_journal_is_rewritten(driver, crash_before):
    if crash_before:
        driver.crash_and_restart()
    shutil.rmtree(driver.directory)
    driver.send_values(4)
    assert "was deleted" in driver.pop_errors()[0]
    driver.crash_and_restart()
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1, 2, 3, 4]]


def test_shutdown_on_full_disk_uses_temporary_directory(driver, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(append_files.os, "write", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        driver.send_values(4)
    with pytest.raises(OSError, match=r"4 vectors are set aside in .* is lost unless"):
        driver.machine.shut_down(driver.now, permanent=False)
    (path,) = tmp_path.glob("*.npz")
    assert np.load(path)["X"].ravel().tolist() == [1, 2, 3, 4]


def test_undeletable_log_is_deleted_later(tmp_path, state_directory, monkeypatch):
    unlink = os.unlink

    def unlink_except_logs(path):
        if str(path).endswith(".log"):
            raise PermissionError(13, "in use by another process")
        unlink(path)

    driver = EngineDriver(tmp_path, history=0)
    with monkeypatch.context() as patched:
        patched.setattr(os, "unlink", unlink_except_logs)
        driver.send_values(1)
        driver.send_trigger(ordered=True)
        assert driver.pop_batch_values() == [[1]]
        driver.send_values(2)
        driver.machine.reset_batch(driver.now)
        driver.crash_and_restart()
    assert len(list(tmp_path.glob("*.log"))) == 3
    assert (driver.pop_batch_values(), driver.buffered_count, driver.pop_errors()) == ([], 0, [])
    assert [file["X"].tolist() for file in load_quarantine_files(state_directory)] == [[[2]]]
    driver.machine.reset_batch(driver.now)
    assert len(list(tmp_path.glob("*.log"))) == 1


def test_missing_drive_raises_clear_error(tmp_path, monkeypatch):
    def raise_not_found(path, *_, **__):
        raise FileNotFoundError(2, "The system cannot find the path specified", str(path))

    monkeypatch.setattr(Path, "is_dir", lambda _: False)
    monkeypatch.setattr(Path, "mkdir", raise_not_found)
    with pytest.raises(OSError, match="cannot create the journal directory"):
        ob.Box(port=0, journal=tmp_path / "absent")


def test_crash_before_verdict_does_not_repeat_discard_log(tmp_path, monkeypatch):
    files = {"discarded": tmp_path / "discarded.jsonl", "save_bounds": tmp_path / "bounds.json"}
    driver = EngineDriver(tmp_path, "quantile:0,0.9", **files)
    driver.send_values(*range(10))
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(OpenBatch, "close_segment", lambda *_: sys.exit())
        driver.send_trigger(ordered=True)
    assert all(path.exists() for path in files.values())
    driver.crash_and_restart()
    driver.advance_time(0)
    assert (len(driver.pop_batches()), len(files["discarded"].read_text().splitlines())) == (1, 1)
    assert os.name == "nt" or files["discarded"].stat().st_mode & 0o077 == 0


def test_sync_keeps_final_ctrl_z_byte(tmp_path):
    """Windows truncates that byte when it opens a file for reading and writing in text mode."""
    path = tmp_path / "segment.values"
    path.write_bytes(b"\x00\x1a")
    sync_files([path])

    assert path.read_bytes() == b"\x00\x1a"
