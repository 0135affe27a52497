"""The alarms of a calibration, on simulated band powers of two classes in trials of 4 s."""

import numpy as np
import pytest

from outlierbox.signal_quality.alarms import format_advice
from outlierbox.signal_quality.stream_monitor import StreamMonitor

NAMES = ["C3", "Cz", "C4", "P3", "Pz", "P4", "F3", "F4"]
VECTORS_PER_SECOND = 8
MAX_DELAY_SECONDS = 15


def simulate_calibration(duration_seconds, trial_seconds=4.0):
    times = np.arange(duration_seconds * VECTORS_PER_SECOND) / VECTORS_PER_SECOND
    labels = np.array(["left", "right"])[(times // trial_seconds % 2).astype(int)]
    return np.random.default_rng(0).lognormal(3, 0.4, (len(times), len(NAMES))), times, labels


def run_monitor(values, times, labels):
    """Add the vectors of one second at a time. Return the monitor, and `(time, alarm)` pairs."""
    monitor = StreamMonitor(NAMES, np.arange(len(NAMES)))
    events = []
    for rows in np.array_split(np.arange(len(times)), len(times) // VECTORS_PER_SECOND):
        alarms = monitor.add_vectors(values[rows], times[rows], rows, labels[rows].tolist())
        events += [(times[rows[-1]], alarm) for alarm in alarms]
    return monitor, events


@pytest.mark.parametrize(
    ("onset", "trial_seconds"), [(10, 4), (60, 4), (150, 4), (60, 1 / VECTORS_PER_SECOND)]
)
def test_spoiled_class_is_named_and_stays_named(onset, trial_seconds):
    values, times, labels = simulate_calibration(onset + 60, trial_seconds)
    values[(times >= onset) & (labels == "right")] *= 30

    monitor, ((raise_time, alarm),) = run_monitor(values, times, labels)

    assert onset < raise_time <= onset + MAX_DELAY_SECONDS
    assert alarm.message.startswith("class right too high since")
    assert monitor.active_alarms == [alarm]
    assert "class right" in format_advice(alarm.cause, alarm.name)


@pytest.mark.parametrize(("factor", "direction"), [(50, "high"), (1 / 50, "low")])
def test_loose_reference_blames_no_class_and_no_channel(factor, direction):
    values, times, labels = simulate_calibration(130)
    values[(times >= 90) & (times < 110)] *= factor

    monitor, ((raise_time, raised), (_, cleared)) = run_monitor(values, times, labels)

    assert raise_time <= 90 + MAX_DELAY_SECONDS
    assert raised.message == f"most channels too {direction} since 1:30"
    assert "reference" in format_advice(raised.cause, raised.name)
    assert not cleared.active
    assert monitor.active_alarms == []


def test_missing_class_is_named_until_it_returns():
    values, times, labels = simulate_calibration(120)
    labels[(times >= 64) & (times < 100)] = "left"

    _, ((raise_time, raised), (_, cleared)) = run_monitor(values, times, labels)

    assert raise_time <= 64 + MAX_DELAY_SECONDS
    assert raised.message == "class right missing since 1:03"
    assert cleared.message == "class right is back at 1:40"


def test_one_block_per_class_and_a_start_up_transient_raise_no_alarm():
    values, times, labels = simulate_calibration(80, trial_seconds=40)
    values[times < 2] *= 1000

    assert run_monitor(values, times, labels)[1] == []


@pytest.mark.parametrize("remedy", ["mute_columns", "start_batch"])
def test_mended_channel_alarms_while_it_dominates_the_batch(remedy):
    values, times, labels = simulate_calibration(100)
    values[(times >= 20) & (times < 90), 0] *= 50

    monitor, _ = run_monitor(values, times, labels)

    (alarm,) = monitor.active_alarms
    assert alarm.message == "C3 was faulty in 70% of the batch, so the limits fit the fault"
    assert format_advice(alarm.cause, alarm.name).startswith("Exempt C3")
    (cleared,) = monitor.mute_columns([0]) if remedy == "mute_columns" else monitor.start_batch()
    assert not cleared.active
    assert monitor.active_alarms == []


def test_column_of_nan_is_not_called_flat():
    values, times, labels = simulate_calibration(30)
    values[times >= 20, 1] = np.nan

    monitor, _ = run_monitor(values, times, labels)

    assert [alarm.message for alarm in monitor.active_alarms] == ["Cz NaN since 0:20"]
