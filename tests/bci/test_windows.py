import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt

from outlierbox.bci.features import ERP_DEFAULTS, FeatureSettings, compute_band_powers
from outlierbox.bci.windows import TRUNCATED_REASON, SegmentFilter, extract_cued_windows
from outlierbox.recording import MISSING_SAMPLES, BadSpan, Event, Recording

RATE = 100.0
CHANNELS = [f"E{number}" for number in range(9)]
SIGNAL = np.random.default_rng(0).normal(5000, 10, (9, 800))
SETTINGS = FeatureSettings(cues=["a", "b"], start=0.5, stop=2.0)


def stream_band_powers(signal, split_indices, filters=None):
    segment_filter = SegmentFilter(FeatureSettings(), RATE, CHANNELS)
    windows = []
    for chunk in filter(np.size, np.split(signal, split_indices, axis=1)):
        segment_filter.add_chunk(chunk)
        starts = range(25 * len(windows), segment_filter.filtered.end_index - 99, 25)
        windows += map(segment_filter.get_window, starts)
    return compute_band_powers(windows, "log", filters)


@given(st.lists(st.integers(0, 800), max_size=30).map(sorted), st.booleans(), st.booleans())
def test_powers_are_independent_of_chunk_size(split_indices, with_filters, with_gap):
    filters = np.random.default_rng(1).normal(size=(4, 9)) if with_filters else None
    signal = SIGNAL.copy()
    signal[2, 300:310] += np.nan if with_gap else 0
    np.testing.assert_array_equal(
        stream_band_powers(signal, split_indices, filters), stream_band_powers(signal, [], filters)
    )


def test_single_sample_chunks_give_identical_powers():
    np.testing.assert_array_equal(
        stream_band_powers(SIGNAL, range(800)), stream_band_powers(SIGNAL, [])
    )


def test_power_is_mean_square_of_filtered_signal():
    recording = Recording(SIGNAL, RATE, CHANNELS, [Event(1, "a"), Event(2, "rest"), Event(4, "b")])
    referenced = SIGNAL - SIGNAL.mean(axis=0)
    filtered = sosfilt(
        butter(4, [8, 30], "bandpass", fs=RATE, output="sos"), referenced - referenced[:, :1]
    )
    starts = [150, 175, 200, 450, 475, 500]

    windows = extract_cued_windows(recording, SETTINGS)

    expected = [np.mean(filtered[:, start : start + 100] ** 2, axis=1) for start in starts]
    np.testing.assert_allclose(compute_band_powers(windows.signals, "raw"), expected)
    np.testing.assert_allclose(compute_band_powers(windows.signals, "log"), np.log(expected))
    assert windows.labels.tolist() == list("aaabbb")
    assert windows.end_times.tolist() == [2.5, 2.75, 3, 5.5, 5.75, 6]


def test_trials_may_overlap():
    events = [Event(-0.75, "a"), Event(3, "a"), Event(3.3, "b"), Event(6.5, "b")]
    windows = extract_cued_windows(Recording(SIGNAL, RATE, CHANNELS, events), SETTINGS)
    assert windows.trial_indices.tolist() == [0, 0, 1, 1, 2, 1, 2, 2, 3]
    assert windows.labels.tolist() == list("aaaababbb")


def test_missing_sample_affects_only_its_windows():
    signal = SIGNAL.copy()
    signal[3, 310] = np.nan
    powers = stream_band_powers(signal, [])
    assert np.flatnonzero(np.isnan(powers).any(axis=1)).tolist() == [9, 10, 11, 12]
    np.testing.assert_allclose(powers[13:], stream_band_powers(SIGNAL, [])[13:], atol=0.01)


def test_channels_are_selected_by_normalized_name():
    settings = FeatureSettings(channels=["e4", "E1.."], reference="none")
    selected, unselected = (
        SegmentFilter(settings, RATE, CHANNELS),
        SegmentFilter(FeatureSettings(), RATE, CHANNELS),
    )
    selected.add_chunk(SIGNAL)
    unselected.add_chunk(SIGNAL)
    np.testing.assert_array_equal(selected.get_window(5), unselected.get_window(5)[[4, 1]])


def test_no_window_crosses_a_joint():
    stepped = SIGNAL + 1e4 * np.outer(np.arange(9), np.arange(800) >= 400)
    events = [Event(2.4, "a"), Event(3.9, "b"), Event(4, "b")]

    windows = extract_cued_windows(
        Recording(stepped, RATE, CHANNELS, events, joints=[400]), SETTINGS
    )

    second_segment = extract_cued_windows(
        Recording(SIGNAL[:, 400:], RATE, CHANNELS, [Event(0, "b")]), SETTINGS
    )
    assert windows.end_times.tolist() == [3.9, 5.5, 5.75, 6]
    assert (windows.trial_indices.tolist(), windows.excluded_trials) == (
        [0, 2, 2, 2],
        {TRUNCATED_REASON: 1},
    )
    np.testing.assert_allclose(windows.signals[1:], second_segment.signals, atol=1e-6)


def test_trial_continues_after_missing_samples():
    spans = [BadSpan(1.6, 1.61, MISSING_SAMPLES)]
    recording = Recording(SIGNAL, RATE, CHANNELS, [Event(1, "a")], [160, 161], spans)
    windows = extract_cued_windows(recording, SETTINGS)
    assert (windows.end_times.tolist(), windows.bad_span_windows) == (
        [2.75, 3],
        {MISSING_SAMPLES: 1},
    )


def test_windows_in_bad_spans_are_excluded():
    spans = [BadSpan(1, 3, "BAD_move"), BadSpan(5.75, 5.75, "BAD_tick")]
    recording = Recording(SIGNAL, RATE, CHANNELS, [Event(1, "a"), Event(4, "b")], bad_spans=spans)
    windows = extract_cued_windows(recording, SETTINGS)
    assert windows.end_times.tolist() == [5.5, 5.75]
    assert (windows.excluded_trials, windows.bad_span_windows) == (
        {"BAD_move": 1},
        {"BAD_move": 3, "BAD_tick": 1},
    )


def test_erp_features_are_binned_epoch_means():
    settings = FeatureSettings(cues=["a", "b"], kind="erp", **ERP_DEFAULTS)
    signal = np.random.default_rng(0).normal(size=(2, 1280))
    recording = Recording(signal, 320.0, ["Cz", "Pz"], [Event(1, "a"), Event(1.5, "b")])
    filtered = sosfilt(butter(4, [1, 30], "bandpass", fs=320, output="sos"), signal - signal[:, :1])

    epochs = extract_cued_windows(recording, settings)

    np.testing.assert_allclose(epochs.signals, [filtered[:, 320:576], filtered[:, 480:736]])
    np.testing.assert_allclose(epochs.amplitudes, np.ptp(epochs.signals, axis=2))
    vectors = settings.extract_features(epochs.signals)
    assert vectors.shape == (2, 2 * 26)
    assert vectors[1, 26] == pytest.approx(filtered[1, 480:490].mean())


def test_amplitudes_are_broadband_without_mains():
    seconds = np.arange(2048) / 256
    signal = np.tile(5000 + 300 * np.sin(2 * np.pi * 50 * seconds), (3, 1))
    signal[0, 1200:1300] += 200 * np.hanning(100)
    windows = extract_cued_windows(Recording(signal, 256.0, list("xyz"), [Event(4, "a")]), SETTINGS)
    assert windows.amplitudes[0] == pytest.approx([200, 0, 0], abs=1)
    assert np.ptp(windows.signals[0][0]) < 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (FeatureSettings(channels=["E1", "C3"]), "no channel C3"),
        (FeatureSettings(channels=["E1", "E2"]), "average reference needs three"),
        (FeatureSettings(band=(8, 50)), "below 50 Hz"),
        (FeatureSettings(step=0.001), "a step needs one"),
    ],
)
def test_incompatible_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        SegmentFilter(settings, RATE, CHANNELS)
