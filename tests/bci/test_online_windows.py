import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from outlierbox.bci.features import ERP_DEFAULTS, FeatureSettings
from outlierbox.bci.model import SignalSettings
from outlierbox.bci.online_windows import OnlineWindowExtractor
from outlierbox.bci.windows import extract_cued_windows
from outlierbox.recording import Event, Recording

CHANNELS = ["Cz", "Pz"]
SIGNAL = np.random.default_rng(0).normal(0, 10, (2, 800))
TIMESTAMPS = np.arange(800) / 100
CUES = [Event(0.1, "a"), Event(1, "a"), Event(1.3, "b"), Event(4, "b"), Event(7.5, "a")]


@settings(max_examples=15)
@given(st.lists(st.integers(0, 800), max_size=12).map(sorted), st.floats(-1, 3))
def test_online_epochs_match_offline_epochs(split_indices, marker_delay):
    features = FeatureSettings(["a", "b"], CHANNELS, kind="erp", **ERP_DEFAULTS | {"start": -0.2})
    extractor = OnlineWindowExtractor(SignalSettings(100, features), "peak_to_peak")
    events = []
    epochs = []
    extractor.start_segment(100, CHANNELS, events)
    for chunk_indices in filter(len, np.split(np.arange(800), split_indices)):
        events[:] = [
            cue for cue in CUES if cue.time + marker_delay <= TIMESTAMPS[chunk_indices[-1]]
        ]
        epochs += extractor.add_chunk(SIGNAL[:, chunk_indices], TIMESTAMPS[chunk_indices])

    expected = extract_cued_windows(Recording(SIGNAL, 100, CHANNELS, CUES), features)
    assert [epoch.true_label for epoch in epochs] == expected.labels.tolist() == ["a", "b", "b"]
    np.testing.assert_array_equal([epoch.signal for epoch in epochs], expected.signals)
