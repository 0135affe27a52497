import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.lib.stride_tricks import sliding_window_view

from outlierbox._utils.timestamps import StreamClock
from outlierbox.signal_quality.channel_monitor import ChannelMonitor, find_bad_channels
from outlierbox.signal_quality.log_power import compute_baseline_log_powers, compute_log_powers

SAMPLE_RATE = 128
NAMES = ["Fp1", "Fp2", "C3", "Cz", "C4", "P3", "Pz", "P4"]
FAILURES = {
    "noisy": lambda signal: signal + np.random.default_rng(1).normal(0, 150, len(signal)),
    "flat": lambda signal: np.full_like(signal, 3),
    "railed": lambda signal: np.clip(100 * signal, -500, 500),
}


def simulate_eeg(duration=60, channel_count=8, failure=None, start=20, stop=None):
    """Blink every second on Fp1 and Fp2, and apply `failure` to C3. Times are in seconds."""
    signal = np.random.default_rng(0).normal(0, 10, (channel_count, duration * SAMPLE_RATE))
    signal[:2] += np.tile(np.pad(200 * np.hanning(38), 45), duration)
    if failure:
        samples = slice(start * SAMPLE_RATE, stop and stop * SAMPLE_RATE)
        signal[2, samples] = FAILURES[failure](signal[2, samples])
    return signal


def extract_windows(signal, sample_rate=SAMPLE_RATE):
    """Return one-second windows, four per second, and their end times."""
    all_windows = sliding_window_view(signal, sample_rate, axis=1)
    windows = all_windows[:, :: sample_rate // 4].swapaxes(0, 1)
    return windows, 1 + np.arange(len(windows)) / 4


def extract_log_powers(signal, sample_rate=SAMPLE_RATE):
    windows, times = extract_windows(signal, sample_rate)
    return compute_log_powers(windows, sample_rate), times


def collect_alarms(monitor, rows, times):
    """Add the rows one at a time, and return each alarm with the time of its detection."""
    return [
        (time, alarm)
        for row, time in zip(rows, times, strict=True)
        for alarm in monitor.add_rows(row[None], [time])
    ]


@pytest.mark.parametrize("channel_count", [4, 8])
@pytest.mark.parametrize("failure", FAILURES)
def test_alarm_tracks_temporary_failure(failure, channel_count):
    calibration, _ = extract_log_powers(simulate_eeg(20, channel_count))
    monitor = ChannelMonitor(NAMES[:channel_count], compute_baseline_log_powers(calibration))
    log_powers, times = extract_log_powers(simulate_eeg(45, channel_count, failure, stop=35))

    (raise_time, raised), (clear_time, cleared) = collect_alarms(monitor, log_powers, times)

    assert (raised.name, raised.cause) == ("C3", failure)
    assert raised.active
    assert 20 < raised.since <= 21
    assert raise_time <= 25
    assert raised.message in (f"C3 {failure} since 0:20", f"C3 {failure} since 0:21")
    assert cleared.name == "C3"
    assert not cleared.active
    assert 35 < clear_time <= 42
    assert monitor.bad_channels == []


@pytest.mark.parametrize("start", [0, 42])
@pytest.mark.parametrize("failure", FAILURES)
def test_calibration_excludes_persistently_bad_channel(failure, start):
    log_powers, times = extract_log_powers(simulate_eeg(failure=failure, start=start))

    (channel,) = find_bad_channels(log_powers, times, NAMES)

    expected = {"name": "C3", "cause": failure, "since": pytest.approx(start, abs=1)}
    assert channel.to_dict() == expected


def test_calibration_keeps_briefly_bad_channel():
    log_powers, times = extract_log_powers(simulate_eeg(90, failure="noisy", stop=25))

    assert find_bad_channels(log_powers, times, NAMES) == []


def test_intermittent_failure_is_detected():
    signal = simulate_eeg(90)
    signal[2, np.arange(90 * SAMPLE_RATE) // SAMPLE_RATE % 6 == 0] *= 20
    log_powers, times = extract_log_powers(signal)

    assert [channel.name for channel in find_bad_channels(log_powers, times, NAMES)] == ["C3"]
    assert [alarm.name for alarm in ChannelMonitor(NAMES).add_rows(log_powers, times)] == ["C3"]


def test_isolated_mild_noise_is_detected_within_ten_seconds():
    signal = simulate_eeg()
    signal[2, 45 * SAMPLE_RATE :] *= 2.8
    log_powers, times = extract_log_powers(signal)

    ((raise_time, alarm),) = collect_alarms(ChannelMonitor(NAMES), log_powers, times)

    assert (alarm.name, alarm.cause) == ("C3", "noisy")
    assert raise_time <= 55
    assert [channel.name for channel in find_bad_channels(log_powers, times, NAMES)] == ["C3"]


def test_strong_rhythm_is_not_noise():
    signal = simulate_eeg(channel_count=4)
    seconds = np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE
    signal[2] += 40 * np.sin(2 * np.pi * 11 * seconds) * (seconds % 10 > 6)
    log_powers, times = extract_log_powers(signal)

    assert find_bad_channels(log_powers, times, NAMES[:4]) == []
    assert ChannelMonitor(NAMES[:4]).add_rows(log_powers, times) == []


def test_two_failures_of_four_channels_are_attributed_correctly():
    signal = simulate_eeg(40, 4, "noisy")
    signal[3, 20 * SAMPLE_RATE :] *= 15
    monitor = ChannelMonitor(NAMES[:4])

    monitor.add_rows(*extract_log_powers(signal))

    failures = [(channel.name, channel.cause) for channel in monitor.bad_channels]
    assert failures == [("C3", "noisy"), ("Cz", "noisy")]


@pytest.mark.parametrize("failure", ["noisy", "flat"])
@pytest.mark.parametrize(
    "compute_features",
    [
        lambda windows: windows.var(axis=2),
        lambda windows: windows.var(axis=2) * 1e-12,
        lambda windows: np.log(windows.var(axis=2)),
        lambda windows: 10 * np.log10(windows.var(axis=2)),
        lambda windows: np.ptp(windows, axis=2),
    ],
    ids=["power", "power in V2", "log power", "decibels", "amplitude"],
)
def test_failure_is_detected_in_any_feature_type(compute_features, failure):
    windows, times = extract_windows(simulate_eeg(30, failure=failure)[2:])
    with np.errstate(divide="ignore"):
        rows = compute_features(windows)

    ((raise_time, alarm),) = collect_alarms(ChannelMonitor.for_features(NAMES[2:]), rows, times)

    assert (alarm.name, alarm.cause) == ("C3", failure)
    assert raise_time <= 25


def test_binary_and_constant_columns_are_ignored():
    rows = np.random.default_rng(0).lognormal(3, 0.4, (400, 8))
    rows[:, 0] = 1
    rows[:, 1] = np.arange(400) // 40 % 2 + 1

    assert ChannelMonitor.for_features(range(8)).add_rows(rows, np.arange(400) / 4) == []


def test_channel_without_signal_is_flat_from_start():
    rows = np.random.default_rng(0).normal(3, 0.4, (30, 4))
    rows[:, 1] = -np.inf

    (alarm,) = ChannelMonitor.for_features(range(4)).add_rows(rows, np.arange(30) / 4)

    assert alarm.message == "column 1 flat since 0:00"


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(arrays(float, st.tuples(st.integers(0, 30), st.integers(1, 7))), st.data())
def test_arbitrary_input_gives_consistent_alarms(rows, data):
    times = StreamClock().convert_timestamps(data.draw(arrays(float, len(rows))))
    assert np.isfinite(times).all()
    assert (np.diff(times) >= 0).all()
    names = range(rows.shape[1])
    for monitor in ChannelMonitor(names), ChannelMonitor.for_features(names):
        alarms = monitor.add_rows(rows, times + np.arange(len(rows)))
        assert len(monitor.bad_channels) == sum(1 if alarm.active else -1 for alarm in alarms)


@pytest.mark.parametrize(
    ("file_stem", "run", "expected_names"),
    [("mmidb-imagined_s04", 0, []), ("muse-n170_s01", 0, []), ("muse-cueing_s104", 1, ["AF7"])],
)
def test_real_eeg_raises_alarms_only_for_bad_contact(shared, file_stem, run, expected_names):
    with np.load(shared / "eeg" / "real" / f"{file_stem}.npz") as data:
        signal = data["signal"][:, slice(*data["run_edges"][run : run + 2])] * data["scale"]
        sample_rate = int(data["rate"])
        names = data["channels"].tolist()
    log_powers, times = extract_log_powers(signal[:, : 45 * sample_rate], sample_rate)

    alarms = ChannelMonitor(names).add_rows(log_powers, times)

    assert sorted({alarm.name for alarm in alarms}) == expected_names
