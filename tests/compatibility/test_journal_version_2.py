"""Journals (version 2) and set-aside files (version 1) that release 0.2.0 wrote.

Each directory in data/journal is the output of the `write_*_journal` function of the same name,
run on 0.2.0. The files must never be regenerated.
"""

import os
import re
import shutil
import struct
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Trigger, Vectors
from outlierbox.stream.storage import catalog, records
from tests.support.engine_driver import EngineDriver, load_quarantine_files

DATA_DIRECTORY = Path(__file__).with_name("data")
JOURNALS = DATA_DIRECTORY / "journal"
SET_ASIDE_FILES = DATA_DIRECTORY / "set_aside"
RECORD_HEADER = struct.Struct("<4sIQ")
CONFIRMED_FILE = struct.Struct("<QQddd?Q")
SENDER = 7


def send_as_sender(driver, message):
    frame = codec.encode_binary(message)
    codec.write_sequence_header(
        frame, SENDER, driver.machine.get_sender_state(SENDER).sequence + 1, is_late=False
    )
    driver.send_frame(frame)


def make_vectors(values, session):
    """Return one-column float32 vectors, each with a time, a label and a group."""
    vectors = Vectors.from_array(
        np.array(values, np.float32)[:, None],
        [value / 2 for value in values],
        ["left" if value % 2 else "right" for value in values],
        [10 + value for value in values],
    )
    vectors.session = session
    return vectors


def write_open_journal(directory):
    """An accumulating batch with rejections, a sender, and two pending triggers."""
    driver = EngineDriver(directory, accumulate=True, discarded=directory.parent / "discarded.csv")
    driver.machine.connect_producer(SENDER, driver.now)
    send_as_sender(driver, make_vectors([1], "S00"))
    send_as_sender(driver, make_vectors([1, 2, 3], "S01"))  # sets the vector of S00 aside
    send_as_sender(
        driver,
        Trigger(
            acknowledged_quarantine_path=driver.machine.get_sender_state(SENDER).quarantine_path
        ),
    )
    send_as_sender(driver, make_vectors([4, 5], "S01"))
    too_wide = Vectors.from_array(np.zeros((1, 2)))
    too_wide.session = "S01"
    send_as_sender(driver, too_wide)
    driver.send_values(99, label=1, session="S01")  # an integer label among text labels
    driver.send_trigger(time=3.25, session="S01")
    driver.send_trigger(count=2, session="S01")
    driver.now += 0.125
    driver.machine.disconnect_producer(SENDER, driver.now)
    driver.advance_time(0)
    return driver


def write_closed_journal(directory):
    """Batches in every stored state_directory, and a segment that could not be deleted."""
    driver = EngineDriver(directory, "quantile:0,0.5")
    for session in "S01", "S02":
        driver.send_frame(codec.encode_binary(make_vectors([1, 2, 3, 4], session)))
        driver.send_trigger(ordered=True)
        driver.pop_batches()
    driver.send_values(5, 6, session="S03")
    driver.send_trigger(ordered=True)
    driver.replace_producer(301)
    driver.send_values(7, 8, session="S04")
    driver.send_trigger(ordered=True)
    driver.pop_batches()
    for value in 1, 9, 2, 3, 4, 5:  # the vector at time 9 belongs to the next batch
        driver.send_values(value, time=value, session="S05")
    driver.send_trigger(time=5.5)
    driver.replace_producer(20)
    unlink = os.unlink

    def unlink_except_logs(path):
        if str(path).endswith(".log"):
            raise PermissionError(13, "in use by another process")
        unlink(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "unlink", unlink_except_logs)
        driver.send_frame({"type": "reset"})
    catalog.resend_batch(directory, 4)
    return driver


def write_resumed_journal(directory):
    """A resumed batch to which no producer has added yet."""
    driver = EngineDriver(directory)
    path = shutil.copyfile(SET_ASIDE_FILES / "calibration.npz", directory.parent / "resumed.npz")
    driver.machine.resume_files([path], driver.now)
    return driver


def write_gating_journal(directory):
    """An unnamed session that has calibrated a gate."""
    driver = EngineDriver(directory, "quantile:0,0.75", then_gate=True)
    driver.send_values(1, 2, 3, 4)
    driver.send_trigger(ordered=True)
    driver.send_values(2, 50)
    driver.advance_time(6)
    return driver


WRITERS = {
    "open": write_open_journal,
    "closed": write_closed_journal,
    "resumed": write_resumed_journal,
    "gating": write_gating_journal,
}


def write_set_aside_files(directory):
    """One `calibration` file and one `refused` file, in the state directory."""
    driver = EngineDriver(directory)
    vectors = Vectors.from_array(
        np.array([[1, 2], [3, 4]], np.float32), [0.5, np.nan], ["left", None], [None, 7]
    )
    vectors.session = "S01"
    driver.send_frame(codec.encode_binary(vectors))
    driver.send_values(5, time=1.5, label="right", group=8, session="S01")
    driver.send_frame({"type": "reset"})
    return driver


def read_record_bodies(path):
    """Parse a `.log` or `.state` file as docs/reliability.md specifies it."""
    content = path.read_bytes()
    offset = 0
    if path.suffix == ".log":
        offset = re.match(rb"outlierbox journal [23]\n", content).end()
    bodies = []
    while offset < len(content):
        marker, length, checksum = RECORD_HEADER.unpack_from(content, offset)
        offset += RECORD_HEADER.size
        body = content[offset : offset + length]
        assert marker == b"\xffREC"
        assert checksum == xxh3_64_intdigest(body)
        bodies.append(body)
        offset += length
    return bodies


def mask_variable_values(value, key=None):
    """Replace random tokens, paths, local dates and messages by placeholders."""
    if isinstance(value, dict):
        return {
            "<path>" if str(name).endswith(".csv") else name: mask_variable_values(item, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [mask_variable_values(item) for item in value]
    if isinstance(value, str) and re.search(r"[ /\\:]", value):
        return "<text>"
    if isinstance(value, int) and value > 10**6 and key != "checksum":
        return "<token>"
    return value


def read_journal_snapshot(directory):
    snapshot = {}
    for path in directory.iterdir():
        if path.suffix in (".values", ".json"):
            snapshot[path.name] = path.read_bytes()
        elif path.name == "confirmed":
            serial, log_size, *liveness, checksum = CONFIRMED_FILE.unpack(path.read_bytes())
            assert log_size == (directory / f"segment-{serial:010}.log").stat().st_size
            assert checksum == xxh3_64_intdigest(path.read_bytes()[:-8])
            snapshot[path.name] = [serial, *liveness]
        else:
            maps = map(msgspec.msgpack.decode, read_record_bodies(path))
            snapshot[path.name] = [mask_variable_values(record) for record in maps]
    return snapshot


def drop_added_keys(value, frozen):
    """Return `value` without the dictionary keys that `frozen` lacks."""
    if isinstance(value, dict) and isinstance(frozen, dict):
        return {key: drop_added_keys(value[key], frozen[key]) for key in value if key in frozen}
    if isinstance(value, list) and isinstance(frozen, list) and len(value) == len(frozen):
        return list(map(drop_added_keys, value, frozen, strict=True))
    return value


def list_record_files():
    return [path for path in JOURNALS.glob("*/*") if path.suffix in (".log", ".state")]


def copy_journal(name, tmp_path):
    return shutil.copytree(JOURNALS / name, tmp_path / "journal", copy_function=shutil.copyfile)


@pytest.mark.parametrize("name", WRITERS)
def test_written_journal_contains_frozen_journal(name, tmp_path):
    WRITERS[name](tmp_path / "journal").machine.release_files()

    frozen = read_journal_snapshot(JOURNALS / name)
    assert drop_added_keys(read_journal_snapshot(tmp_path / "journal"), frozen) == frozen


def test_decoding_preserves_every_stored_field():
    for path in list_record_files():
        decoded = [record for _, _, record in records.iter_valid_records(path.read_bytes())]
        encoded = [records.encode_record(record)[RECORD_HEADER.size :] for record in decoded]

        frozen = list(map(msgspec.msgpack.decode, read_record_bodies(path)))
        assert drop_added_keys(list(map(msgspec.msgpack.decode, encoded)), frozen) == frozen, path


def test_frozen_journals_set_every_record_key():
    keys_with_values = {}
    for path in list_record_files():
        for record in map(msgspec.msgpack.decode, read_record_bodies(path)):
            keys = keys_with_values.setdefault(record.pop("type"), set())
            keys.update(key for key, value in record.items() if value)

    assert {kind: " ".join(sorted(keys)) for kind, keys in keys_with_values.items()} == {
        "rows": "binary checksum groups itemsize labels rows sender sequence times width",
        "ledger": "appending base batch misfits resumed senders session skips unclaimed waiting",
        "closed": "at completion keep later token",
        "standing": "binary completion date rank session size state token until",
        "void": "",
    }


def test_open_batch_is_recovered(tmp_path):
    driver = EngineDriver(copy_journal("open", tmp_path), accumulate=True)
    sender_state = msgspec.to_builtins(driver.machine.get_sender_state(SENDER))
    driver.send_values(6, 7, 8, label="left", session="S01", time=4)

    first, second, third = driver.pop_batches("S01")

    assert mask_variable_values(list(sender_state)) == [5, True, 1, *["<text>"] * 3, "S01"]
    assert (first.number, first.values.ravel().tolist()) == (1, [1, 2, 3])
    assert (second.number, second.values.ravel().tolist()) == (2, [1, 2, 3, 4, 5])
    assert second.values.dtype == np.float64
    assert second.times.tolist() == [0.5, 1, 1.5, 2, 2.5]
    assert second.labels.tolist() == ["left", "right", "left", "right", "left"]
    assert second.groups.tolist() == [11, 12, 13, 14, 15]
    assert (third.number, third.values.ravel().tolist()) == (3, [1, 2, 3, 4, 5, 6, 7])
    assert driver.pop_errors() == []


def test_closed_batches_are_listed(tmp_path):
    entries = catalog.list_entries(copy_journal("closed", tmp_path))

    assert list(map(attrgetter("number", "session", "state", "received", "kept"), entries)) == [
        (1, "S01", "delivered", 4, 2),
        (2, "S02", "delivered", 4, 2),
        (3, "S03", "untaken", 2, 1),
        (4, "S04", "offered", 2, 1),
        (5, "S05", "untaken", 5, 2),  # its offer ended in 2023
    ]
    assert entries[0].closed.timestamp() == 1_700_001_000


def test_closed_batches_are_recovered(tmp_path):
    driver = EngineDriver(copy_journal("closed", tmp_path))

    resent, offered = driver.pop_batches()
    driver.machine.delivery.resend_batch(2, driver.now)
    (delivered,) = driver.pop_batches()

    assert (resent.number, resent.values.tolist()) == (4, [[7]])
    assert (offered.number, offered.values.tolist()) == (5, [[1], [2]])
    assert (offered.index.tolist(), offered.received) == ([0, 1], 5)
    assert delivered.values.dtype == np.float32
    assert delivered.labels.tolist() == ["left", "right"]
    assert driver.pop_batch_values("S03") == [[5]]
    assert (driver.buffered_count, driver.pop_errors()) == (0, [])


def test_history_order_is_recovered(tmp_path):
    directory = copy_journal("closed", tmp_path)

    EngineDriver(directory, history=1)

    assert [entry.number for entry in catalog.list_entries(directory)] == [2, 3, 4, 5]


def test_resumed_batch_joins_first_producer(tmp_path):
    driver = EngineDriver(copy_journal("resumed", tmp_path))

    driver.send_frame({"type": "features", "values": [5, 6]})
    driver.send_trigger(ordered=True)

    assert driver.pop_batch_values() == [[1, 2, 3, 4, 5, 6]]


def test_gating_journal_offers_calibration_batch(tmp_path):
    driver = EngineDriver(copy_journal("gating", tmp_path), then_gate=True)

    assert not driver.machine.is_gating
    assert driver.pop_batch_values() == [[1, 2, 3]]
    assert (driver.buffered_count, driver.pop_errors()) == (0, [])


@pytest.mark.parametrize("kind", ["calibration", "refused"])
def test_written_set_aside_file_equals_frozen_file(kind, tmp_path, state_directory):
    write_set_aside_files(tmp_path)
    (written,) = load_quarantine_files(state_directory, kind)
    frozen = dict(np.load(SET_ASIDE_FILES / f"{kind}.npz"))

    assert written.keys() == frozen.keys()
    assert written.pop("outlierbox_journal") == str(tmp_path)
    for key, array in written.items():
        np.testing.assert_array_equal(array, frozen[key], strict=True, err_msg=key)


def test_set_aside_file_is_resumed():
    driver = EngineDriver()

    driver.machine.resume_files([SET_ASIDE_FILES / "calibration.npz"], driver.now)
    driver.send_trigger(ordered=True)
    (batch,) = driver.pop_batches()

    assert batch.session == "S01"
    assert batch.values.dtype == np.float32
    assert batch.values.tolist() == [[1, 2], [3, 4]]
    assert batch.labels.tolist() == ["left", None]
    assert batch.groups.tolist() == [None, 7]
    np.testing.assert_array_equal(batch.times, [0.5, np.nan])


def test_set_aside_file_is_listed_for_its_journal_only(tmp_path, state_directory):
    (state_directory / "set-aside").mkdir()
    path = shutil.copyfile(
        SET_ASIDE_FILES / "refused.npz", state_directory / "set-aside/refused-1.npz"
    )
    owner_directory = Path(str(np.load(path)["outlierbox_journal"]))

    (entry,) = [entry for entry in catalog.list_entries(owner_directory) if entry.number is None]

    assert (entry.session, entry.state, entry.received) == ("S01", "refused", 1)
    assert catalog.list_entries(tmp_path) == []
