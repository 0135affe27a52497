import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.engine import triggers
from outlierbox.stream.engine.delivery import BackpressureError
from outlierbox.stream.engine.notifications import MAX_QUEUE_LENGTH
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Completion, Vectors
from outlierbox.stream.protocol.stimulations import STIMULATION_CODES
from tests.support.boxes import make_features_message
from tests.support.engine_driver import EngineDriver, load_quarantine_files


def test_counted_trigger_closes_batch_at_its_count():
    driver = EngineDriver()
    driver.send_trigger(count=3)
    driver.send_values(1, 2)
    driver.advance_time(4)
    assert driver.pop_batch_values() == []
    driver.send_values(3, 4, 5, 6)
    driver.send_trigger(count=2)
    assert (driver.pop_batch_values(), driver.buffered_count) == ([[1, 2, 3], [4, 5]], 1)


@pytest.mark.parametrize(
    "invalid", [make_features_message([0, 0]), {"type": "features", "values": ["x"]}]
)
@pytest.mark.parametrize("trigger_first", [True, False])
def test_trigger_count_includes_rejected_vectors(invalid, trigger_first):
    driver = EngineDriver()
    for count in (3, 2) if trigger_first else ():
        driver.send_trigger(count=count)
    for frame in (
        make_features_message([1]),
        invalid,
        make_features_message([2]),
        invalid,
        make_features_message([3]),
        make_features_message([4]),
    ):
        driver.send_frame(frame)
    for count in () if trigger_first else (3, 2):
        driver.send_trigger(count=count)
    batch_values = driver.pop_batch_values()
    assert batch_values[0] == [1, 2]
    # Coming first in its batch, the wider vector sets the width.
    assert batch_values[1] == ([0, 0] if trigger_first and invalid["values"] == [0, 0] else [3])


def test_count_timeout_keeps_buffer():
    driver = EngineDriver()
    driver.send_values(1, 2)
    driver.send_trigger(count=5)
    driver.advance_time(4.9)
    assert driver.pop_errors() == []
    driver.advance_time(0.2)
    assert re.search("count is 5, but only 2", *driver.pop_errors())
    driver.send_values(3, 4, 5)
    assert driver.pop_batch_values() == []
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1, 2, 3, 4, 5]]


def test_timed_trigger_selects_rows_up_to_its_time():
    driver = EngineDriver()
    driver.send_trigger(time=2)
    for time in 1, 2, 3, 6, 4, 7:
        driver.send_values(time, time=time)
    assert driver.pop_batch_values() == [[1, 2]]
    driver.send_trigger(time=4.5)
    (batch,) = driver.pop_batches()
    assert (batch.times.tolist(), batch.index.tolist(), batch.received) == ([3, 4], [0, 1], 2)
    driver.send_trigger(time=100)
    assert driver.pop_batch_values() == []
    driver.advance_time(0.31)
    assert driver.pop_batch_values() == [[6, 7]]


def test_bare_trigger_waits_for_backlog():
    driver = EngineDriver()
    driver.send_trigger()
    driver.advance_time(0.29)
    driver.send_values(1)
    driver.advance_time(2, has_backlog=True)
    assert driver.pop_batch_values() == []
    driver.advance_time(0)
    assert driver.pop_batch_values() == [[1]]


def test_only_configured_stimulation_triggers():
    driver = EngineDriver(trigger="0x8202")
    driver.send_trigger(ordered=True)
    driver.send_frame({"type": "stimulation", "name": "Something_Of_Mine"})
    assert (driver.pop_batches(), driver.pop_errors()) == ([], [])
    driver.send_frame({"type": "stimulation", "code": 0x8202})
    driver.send_frame({"type": "stimulation", "name": "ovtk_stimulationid_beep"})
    completions = [(entry.name, entry.code, entry.batch) for entry in driver.pop_notifications()]
    assert completions == [("OVTK_StimulationId_Beep", 0x8202, number) for number in (1, 2)]


def test_accumulate_counts_only_new_vectors():
    driver = EngineDriver(accumulate=True)
    driver.send_values(1, 2, 3)
    driver.send_trigger(count=2)
    driver.send_trigger(count=2)
    driver.send_values(4)
    assert driver.pop_batch_values() == [[1, 2], [1, 2, 3, 4]]


def test_mixed_precision_becomes_float64(tmp_path):
    driver = EngineDriver(tmp_path)
    narrow = np.array([[0.1]], np.float32)
    for block in narrow, np.array([[0.1]]), narrow:
        driver.send_frame(codec.encode_binary(Vectors.from_array(block)))
    driver.crash_and_restart()
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[float(narrow[0, 0]), 0.1, float(narrow[0, 0])]]


def test_rejected_vectors_are_quarantined(state_directory):
    driver = EngineDriver(per_class=True)
    driver.send_values(1, label="a")
    driver.send_frame(make_features_message([2, 3], label="a", time=7))
    driver.send_values(4, label=1)
    driver.send_values(5)
    driver.send_trigger(ordered=True)
    width_error, type_error, label_error = driver.pop_errors()
    assert width_error.startswith("vector has 2 values, but this batch has 1 per vector; saved in ")
    assert "all integers or all text" in type_error
    assert "per_class" in label_error
    assert driver.pop_batch_values() == [[1]]
    assert sorted(
        file["X"].tolist() for file in load_quarantine_files(state_directory, "refused")
    ) == [[[2, 3]], [[4], [5]]]


def test_pruning_error_keeps_buffer():
    driver = EngineDriver(rule="mislabelled")
    driver.send_values(1, 2, 3)
    driver.send_trigger(ordered=True)
    assert re.search("cannot be pruned.*labels.*buffer is kept", *driver.pop_errors())
    assert driver.buffered_count == 3


def test_reset_buffer_can_be_resumed(state_directory):
    driver = EngineDriver()
    driver.send_values(1, label="a", group=7, time=0.5)
    driver.send_values(2)
    driver.send_frame({"type": "reset"})
    driver.send_values(3)
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[3]]
    driver.machine.resume_files(state_directory.glob("set-aside/*"), driver.now)
    driver.send_trigger(ordered=True)
    (batch,) = driver.pop_batches()
    assert (batch.labels.tolist(), batch.groups.tolist()) == (["a", None], [7, None])
    np.testing.assert_array_equal(batch.times, [0.5, np.nan])
    assert batch.values.tolist() == [[1], [2]]


def test_repeated_resume_after_crash_is_ignored(tmp_path):
    path = tmp_path / "partial.npz"
    np.savez(path, X=np.asfortranarray([[1, 2], [3, 4]]))
    driver = EngineDriver(tmp_path)
    for _ in range(2):
        driver.machine.resume_files([path], driver.now)
        driver.send_frame(make_features_message([5, 6]))
        driver.crash_and_restart()
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1, 2, 3, 4, 5, 6, 5, 6]]


@pytest.mark.parametrize("crash", [False, True])
def test_stale_vectors_are_quarantined(crash, tmp_path, state_directory):
    driver = EngineDriver(tmp_path)
    driver.send_values(1, 2)
    driver.advance_time(3601)
    if crash:
        driver.crash_and_restart()
    driver.send_trigger(count=2)  # it has overtaken its vectors
    driver.send_values(3, 4)
    assert driver.pop_batch_values() == [[3, 4]]
    assert [file["X"].tolist() for file in load_quarantine_files(state_directory)] == [[[1], [2]]]


def test_trigger_closes_stale_batch():
    driver = EngineDriver()
    driver.send_values(1, 2)
    driver.advance_time(9999)
    driver.send_trigger()
    driver.advance_time(0.31)
    assert driver.pop_batch_values() == [[1, 2]]


@pytest.mark.parametrize(
    ("setting", "frame"),
    [
        ({"max_message": 40}, make_features_message(range(30))),
        ({"max_width": 3}, make_features_message(range(4))),
        ({"max_width": 3}, make_features_message(range(9000))),
        ({"max_label": 3}, make_features_message([1], label="four")),
        ({"max_nesting": 3}, make_features_message([1], more=[[[1]]])),
        ({"max_buffer": 15}, make_features_message([1, 2])),
    ],
)
def test_limit_error_names_parameter(setting, frame):
    driver = EngineDriver(**setting)
    driver.send_frame(frame)
    assert f"({next(iter(setting))})" in driver.pop_errors()[0]
    assert driver.buffered_count == 0


def test_undelivered_limit_applies_backpressure():
    driver = EngineDriver(max_undelivered=1)
    driver.send_values(1)
    driver.send_trigger(ordered=True)
    driver.send_values(2)
    driver.send_trigger()
    with pytest.raises(BackpressureError, match="max_undelivered"):
        driver.advance_time(0.31)
    driver.machine.restart_timeouts(driver.now)
    with pytest.raises(BackpressureError):
        driver.send_values(3)
    assert driver.pop_batch_values() == [[1]]
    driver.send_values(3)
    assert driver.pop_batch_values() == [[2]]


def test_error_flood_uses_bounded_resources(caplog, tmp_path, state_directory):
    driver = EngineDriver(tmp_path)
    driver.send_values(1)
    driver.send_trigger(ordered=True)
    driver.send_values(1)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    for number in range(2 * MAX_QUEUE_LENGTH):
        driver.send_frame(
            make_features_message([0] * (number + 2)) if number < 100 else b'{"type": "features"'
        )
    queue = driver.pop_notifications()
    assert len(queue) <= MAX_QUEUE_LENGTH
    assert isinstance(queue[0], Completion)
    assert len(caplog.records) < 25
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == size
    driver.advance_time(2)
    assert len(load_quarantine_files(state_directory, "refused")) == 64


def test_output_files_are_written_per_batch(tmp_path):
    paths = {
        "save_bounds": tmp_path / "bounds-{batch}.json",
        "discarded": tmp_path / "discarded.csv",
    }
    driver = EngineDriver(rule="quantile:0,0.9", names=["=C3"], **paths)
    for _ in range(2):
        driver.send_values(*range(10), label="=1+1", time=2)
        driver.send_trigger(ordered=True)
    assert ob.Bounds.load(tmp_path / "bounds-2.json").high.tolist() == [8]
    with paths["discarded"].open(newline="") as file:
        first, second = csv.DictReader(file)
    assert list(first.values())[:9] == ["1", "9", "2.0", "'=1+1", "", "'=C3", "9.0", "-inf", "8.0"]
    assert (second["batch"], second["reason"]) == ("2", "'=C3 = 9 is above 8")


def test_discard_log_supports_json_lines(tmp_path):
    driver = EngineDriver(rule="quantile:0,0.9", discarded=tmp_path / "discarded.jsonl")
    driver.send_values(*range(10))
    driver.send_trigger(ordered=True)
    assert json.loads((tmp_path / "discarded.jsonl").read_text())["value"] == 9


def test_stimulation_codes_match_openvibe(shared):
    with (shared / "openvibe/stimulations.tsv").open() as file:
        rows = [row for row in csv.reader(file, delimiter="\t") if row[0].startswith("OVTK")]
    assert {name: int(code, 0) for name, code, *_ in rows} == STIMULATION_CODES


@pytest.mark.parametrize(
    ("rows", "lower", "upper", "expected_indices"),
    [
        # The limits are the sorted values at int(lower n) and int(upper n - 1), and are inclusive.
        ([[5], [1], [9], [3], [7], [2], [8], [4], [10], [6]], 0.2, 0.8, [0, 3, 4, 6, 7, 9]),
        ([[1], [2], [3], [4], [5]], 0.01, 0.99, [0, 1, 2, 3]),
        ([[1], [1], [1], [2], [2], [9]], 0.34, 0.7, [0, 1, 2, 3, 4]),
        ([[1, 40], [2, 10], [3, 20], [4, 30]], 0, 0.75, [1, 2]),
        ([[1], [2], [3], [4]], 0.5, 1, [2, 3]),
    ],
)
def test_quantile_rule_matches_openvibe(rows, lower, upper, expected_indices):
    driver = EngineDriver(rule=ob.Quantile(lower, upper))
    for row in rows:
        driver.send_frame(make_features_message(row))
    driver.send_trigger(ordered=True)
    assert driver.pop_batches()[0].index.tolist() == expected_indices


@pytest.mark.parametrize(
    "invalid", ["x" * 2000, None, 7, 0.5, 2**70], ids=lambda invalid: str(invalid)[:5]
)
@pytest.mark.parametrize("binary", [False, True])
def test_invalid_label_rejects_only_its_row(invalid, binary, state_directory):
    driver = EngineDriver(per_class=True)
    labels = ["a", invalid, "a", "a"]
    vectors = Vectors.from_array(np.arange(4.0)[:, None])
    vectors.labels = labels
    json_frames = [
        json.dumps(make_features_message([row], label=labels[row])).encode() for row in range(4)
    ]
    frames = [codec.encode_binary(vectors)] if binary else json_frames
    for message, *_ in codec.decode_frames(frames, driver.settings):
        driver.machine.handle_message(message, driver.now)
    driver.send_trigger(count=3)
    assert (driver.pop_batch_values(), driver.buffered_count, len(driver.pop_errors())) == (
        [[0, 2]],
        1,
        1,
    )
    assert [file["X"].tolist() for file in load_quarantine_files(state_directory, "refused")] == [
        [[1]]
    ]


def test_long_label_keeps_quarantine_file_small():
    driver = EngineDriver()
    driver.machine.handle_message(
        Vectors.from_array(np.zeros((5000, 1)), labels=["x" * 1024] + ["a"] * 4999), driver.now
    )
    path = Path(driver.machine.reset_batch(driver.now).path)
    assert path.stat().st_size < 300_000
    assert np.load(path)["y"][:2].tolist() == ["x" * 1024, "a"]


def send_burst(driver, message_count):
    driver.machine.handle_message(
        Vectors(bytes(8 * message_count), message_count, 1, is_binary=False), driver.now
    )


def test_settle_timer_restarts_after_each_burst():
    driver = EngineDriver()
    driver.send_trigger()
    for _ in range(5):
        send_burst(driver, 1000)
        driver.advance_time(60, has_backlog=True)
        driver.advance_time(0)
        driver.advance_time(0.2)
    assert driver.pop_batch_values() == []
    driver.advance_time(0.11)
    assert driver.pop_batches()[0].received == 5000


def test_backlog_limit_adds_warning(monkeypatch):
    monkeypatch.setattr(triggers, "MAX_BACKLOG_MESSAGES", 100)
    driver = EngineDriver()
    driver.send_trigger()
    send_burst(driver, 101)
    driver.advance_time(1, has_backlog=True)
    assert "did not wait" in driver.pop_notifications()[0].warning


def test_gate_drops_reach_discard_log(tmp_path):
    driver = EngineDriver(
        rule="quantile:0,0.9", then_gate=True, discarded=tmp_path / "discarded.jsonl"
    )
    driver.send_values(*range(10))
    driver.send_trigger(ordered=True)
    driver.send_values(1, 50, time=2)
    line = json.loads((tmp_path / "discarded.jsonl").read_text().splitlines()[-1])
    assert [line[key] for key in ("batch", "index", "time", "value", "high")] == [0, 1, 2, 50, 8]


def test_rule_column_name_requires_names():
    with pytest.raises(ValueError, match="C3 needs names"):
        EngineDriver(rule="zscore:3,C3=2")


def test_log_escapes_control_characters(caplog):
    caplog.set_level("INFO")
    driver = EngineDriver()
    driver.send_values(1, label="\x1b[2J", session="\x1b[2J")
    driver.send_trigger(ordered=True)
    driver.send_values(1, session="\x1b[2J")
    driver.send_values(2)
    assert "\x1b" not in "".join(caplog.messages)
    assert len(caplog.messages) == 2
