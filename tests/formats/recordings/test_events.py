import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlierbox.formats.recordings import read_recording
from outlierbox.formats.recordings.events import merge_events
from outlierbox.recording import BadSpan, Event
from tests.support.recording_files import (
    EXPECTED_EVENTS,
    MARKERS,
    RATE,
    VALUES,
    assert_default_recording,
)


def test_cue_in_two_marker_streams_is_one_event(write_recording):
    second_cues = [(100.504, 769), (102.0, 769), (103.496, 770)]

    recording = read_recording(write_recording("a.xdf", second_cues=second_cues))

    assert recording.events == [(0.5, "769"), (1.25, "5"), (2.0, "769"), (3.5, "770")]


def test_cue_in_annotations_and_trigger_channel_is_one_event(write_recording):
    path = write_recording("a.bdf", annotations=[(1.23, None, "5")])

    assert read_recording(path).events == EXPECTED_EVENTS


def test_annotation_written_twice_is_one_event(write_recording):
    path = write_recording("a.edf", annotations=[(0.5, None, "769")])

    assert read_recording(path).events == EXPECTED_EVENTS


@given(st.sets(st.integers(0, 300), max_size=40), st.floats(-0.008, 0.008))
def test_rapid_cues_survive_a_delayed_copy(frame_indices, delay):
    events = [Event(index / 60, "flash") for index in sorted(frame_indices)]
    copies = [Event(time + delay, name) for time, name in events]

    assert merge_events([events, copies]) == events


def test_markers_on_another_clock_are_rejected(write_recording):
    path = write_recording("a.xdf", cues=[(1.7e9, 769), (1.7e9 + 2, 770)])

    with pytest.raises(ValueError, match=r"all 2 markers .* outside the signal's timestamps"):
        read_recording(path)


def test_marker_metadata_gives_no_events(write_recording):
    recording = read_recording(write_recording("a.edf", extra_labels=["MarkerIndex", "MarkerType"]))

    assert recording.events == EXPECTED_EVENTS
    assert recording.left_out["MarkerType"] == "marker metadata"


@pytest.mark.parametrize("trigger_type", ["STIM", "MISC", "TRIG"])
def test_eeglab_trigger_of_any_type_gives_events(write_recording, trigger_type):
    assert_default_recording(read_recording(write_recording("a.set", trigger_type=trigger_type)))


def test_label_names_the_cue_column(tmp_path):
    lines = [
        f"{row / 64},{np.sin(row):.3f},{'Left' if row < 64 else 'Right'}" for row in range(128)
    ]
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["Time,C3,Direction", *lines]))

    assert read_recording(path, label="Direction").events == [(0, "Left"), (1, "Right")]


def test_gdf_end_code_closes_an_artifact(write_recording):
    path = write_recording("a.gdf", markers=[(1, 257), (2.5, 0x8101)])

    assert read_recording(path).bad_spans == [BadSpan(1, 2.5, "artifact (257)")]


def test_gdf_unpaired_end_code_is_no_span(write_recording):
    path = write_recording("a.gdf", markers=[(1, 257), (2, 0x8101), (3, 0x8101)])

    assert read_recording(path).bad_spans == []


@pytest.mark.parametrize(("channel_number", "span_count"), [(0, 1), (1, 1), (3, 0)])
def test_gdf_artifact_counts_on_eeg_channels_only(write_recording, channel_number, span_count):
    path = write_recording("v2.gdf", events=[(1, 261, 1)], event_channel=channel_number)

    assert len(read_recording(path).bad_spans) == span_count


def test_gdf_count_at_digital_minimum_is_missing(write_recording):
    values = VALUES.copy()
    values[0, RATE : 2 * RATE] = -1000

    recording = read_recording(write_recording("a.gdf", values=values, markers=MARKERS))

    assert recording.bad_spans == [BadSpan(1, 2, "missing samples")]


def test_gdf_with_24_bit_samples_is_read(write_recording):
    assert_default_recording(read_recording(write_recording("a.gdf", type_code=279)))


@pytest.mark.parametrize("file_name", ["a.edf", "a.bdf", "a.gdf", "a.set", "a.vhdr", "a.ov"])
def test_requested_sensor_is_read_as_eeg(write_recording, file_name):
    recording = read_recording(write_recording(file_name), channels=["eog LEFT"])

    assert recording.channels == ["C3", "C4", "EOG left"]
    np.testing.assert_allclose(recording.signal[2], VALUES[2], atol=1e-3)


def test_requested_headset_sensor_is_read_as_eeg(tmp_path):
    values = np.random.default_rng(0).normal(0, 20, (256, 2)).round(2)
    rows = np.column_stack([np.arange(256) / 256, values])
    path = tmp_path / "muse.csv"
    np.savetxt(path, rows, "%.6f", ",", header="timestamps,TP9,Right AUX", comments="")

    assert read_recording(path).channels == ["TP9"]
    np.testing.assert_allclose(read_recording(path, channels=["Right AUX"]).signal, values.T)


def test_cue_repeated_within_one_source_is_one_event(write_recording):
    path = write_recording("a.edf", annotations=[(t, None, "go") for t in (1, 1.004, 3, 3.004)])

    assert [time for time, name in read_recording(path).events if name == "go"] == [1, 3]


def test_cues_at_every_video_frame_are_not_repeats():
    events = [Event(index / 240, "flash") for index in range(100) if index % 3]

    assert merge_events([events]) == events


def test_eeglab_trigger_that_mne_exported_keeps_its_codes(write_recording):
    values = VALUES * [[1], [1], [1], [1e6]]

    assert_default_recording(read_recording(write_recording("a.set", values=values)))
