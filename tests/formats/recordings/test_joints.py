"""Pauses, dropouts and bad spans."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlierbox.formats.recordings import read_recording
from outlierbox.formats.recordings.assembly import assemble_live_recording
from outlierbox.formats.recordings.mne_io import save_fif
from outlierbox.formats.recordings.timing import OnlineDropoutDetector
from outlierbox.recording import BadSpan, Event, Recording
from tests.support.recording_files import EEG, RATE, assert_default_recording, replace_bytes


def get_cues(recording):
    return [(round(time, 3), name) for time, name in recording.events if name in ("769", "770")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.vhdr", {"extra_markers": "Mk1=New Segment,,17,1,0,20310304100140000000\n"}),
        ("a_raw.fif", {"annotations": [(2, 0, "BAD boundary"), (2, 0, "EDGE boundary")]}),
        ("a.set", {"events": [("boundary", 0.5, 80.0), ("boundary", 16.5, 800.0)]}),
        ("v2.gdf", {"events": [(0.5, 769, 0), (2, 0x7FFE, 0), (3.5, 770, 0)]}),
        ("a.bdf", {"status_bits": 2**16 * np.repeat([1, 0, 1, 0], RATE)}),
    ],
)
def test_marked_pause_is_a_joint(write_recording, name, options):
    recording = read_recording(write_recording(name, **options))
    assert (recording.joints, recording.bad_spans) == ([16], [])
    (first_start, first), (second_start, second) = recording.stretches()
    assert (first_start, second_start, first.events[0 if name != "a.set" else 1].time) == (
        0,
        2,
        0.5,
    )
    assert second.events[-1].time == 1.5
    np.testing.assert_allclose(second.signal, EEG[:, 16:], atol=1e-4)


def test_mne_concatenation_is_a_joint(write_recording, tmp_path):
    with mne.use_log_level("error"):
        raw = mne.io.read_raw_fif(write_recording("a_raw.fif", date=10**9))
        mne.concatenate_raws([raw, raw.copy()]).save(tmp_path / "both_raw.fif")
    recording = read_recording(tmp_path / "both_raw.fif")
    assert (recording.joints, get_cues(recording)[2]) == ([32], (4.5, "769"))


def test_discontinuous_edf_keeps_cues_aligned(write_recording, caplog):
    annotations = [(2.5, 1, "BAD_cough"), (3.25, None, "in the pause")]
    path = write_recording("a.edf")
    replace_bytes(path, b"EDF+C", b"EDF+D")
    assert_default_recording(read_recording(path))
    path = write_recording("a.edf", annotations=annotations)
    for old, new in (
        (b"EDF+C", b"EDF+D"),
        (b"+3\x14\x14", b"+9\x14\x14"),
        (b"+3.5\x14", b"+9.5\x14"),
    ):
        replace_bytes(path, old, new)
    recording = read_recording(path)
    assert (recording.joints, get_cues(recording)) == ([24], [(0.5, "769"), (3.5, "770")])
    assert recording.bad_spans == [(2.5, 3, "BAD_cough")]
    assert "no sample was recorded at their time: in the pause" in caplog.text


def test_openvibe_time_gap_is_a_joint(write_recording):
    recording = read_recording(write_recording("a.ov", chunk_starts=[0, 2, 3]))
    assert (recording.joints, get_cues(recording)) == ([8], [(0.5, "769"), (2.5, "770")])
    path = write_recording("a.csv")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:9] + lines[17:]))
    assert get_cues(read_recording(path)) == get_cues(recording)
    with pytest.raises(ValueError, match="epochs that overlap"):
        read_recording(write_recording("a.ov", chunk_starts=[0, 0, 1]))


@pytest.mark.parametrize("lost_seconds", [0.1, 1.9, 100])
def test_xdf_dropout_keeps_cues_aligned(write_recording, lost_seconds):
    timestamps = 100 + np.arange(3000) / 250 + lost_seconds * (np.arange(3000) >= 1000)
    path = write_recording(
        "a.xdf",
        timestamps=timestamps,
        rate=250,
        cues=[(timestamps[900], 769), (timestamps[1000], 770)],
    )
    recording = read_recording(path)
    assert (recording.joints, get_cues(recording)) == ([1000], [(3.6, "769"), (4, "770")])
    assert [get_cues(segment) for _, segment in recording.stretches()] == [
        [(3.6, "769")],
        [(0, "770")],
    ]


def test_measured_rate_overrides_wrong_nominal_rate(write_recording, caplog):
    path = write_recording(
        "a.xdf", timestamps=100 + np.arange(1500) / 125.1, rate=250, cues=[(110, 769)]
    )
    recording = read_recording(path)
    assert (recording.rate, recording.joints, get_cues(recording)) == (125, [], [(10.008, "769")])
    assert "Read at 125 Hz" in caplog.text


def simulate_timestamps(kind, sample_count, rate, seed):
    """Return timestamps with `kind` of jitter and no lost samples, on a clock that drifts."""
    rng = np.random.default_rng(seed)
    true_times = np.arange(sample_count) / rate * 1.002
    if kind == "noise":
        return true_times + rng.normal(0, 0.005, sample_count)
    if kind == "packets":
        return true_times + np.repeat(rng.exponential(0.008, sample_count), 12)[:sample_count]
    if kind == "bursts":
        return np.ceil(true_times / 0.5) * 0.5
    return np.where(
        (true_times > 9) & (true_times < 11), 11, true_times
    )  # a 2 s stall, then a burst


@given(
    kind=st.sampled_from(["noise", "packets", "bursts", "stall"]),
    rate=st.sampled_from([128, 250]),
    lost_seconds=st.sampled_from([0, 0, 0.3, 2, 500]),
    seed=st.integers(0, 1000),
)
def test_only_lost_samples_are_dropouts(kind, rate, lost_seconds, seed):
    timestamps = simulate_timestamps(kind, 40 * rate, rate, seed)
    joint = int(timestamps.searchsorted(20.1)) if kind == "bursts" else 20 * rate
    timestamps[joint:] += lost_seconds
    values = np.random.default_rng(0).normal(size=(len(timestamps), 1))
    recording = assemble_live_recording(
        values, timestamps, rate, ["Cz"], [Event(35 * 1.002 + lost_seconds, "cue")]
    )
    assert (recording.rate, recording.joints) == (rate, [joint] if lost_seconds else [])
    assert recording.events[0].time == pytest.approx(35, abs=0.3 if kind == "bursts" else 0.03)


def test_stall_keeps_nearby_cue_aligned():
    timestamps = simulate_timestamps("stall", 10_000, 250, 0)
    values = np.resize(EEG, (10_000, 1))
    recording = assemble_live_recording(values, timestamps, 250, ["Cz"], [Event(12 * 1.002, "cue")])
    assert recording.events[0].time == pytest.approx(12, abs=0.004)


@pytest.mark.parametrize("lost_seconds", [0, 2])
@pytest.mark.parametrize("kind", ["packets", "bursts", "stall"])
def test_online_detector_reports_only_lost_samples(kind, lost_seconds):
    timestamps = simulate_timestamps(kind, 3000, 128, 0)
    joint = int(timestamps.searchsorted(15.1))
    timestamps[joint:] += lost_seconds
    detector = OnlineDropoutDetector(128)
    offset = 0
    detected_joints = []
    for stop in range(12, 3001, 12):
        consumed_count, joints = detector.consume_timestamps(timestamps[offset:stop])
        detected_joints += [offset + index for index in joints]
        offset += consumed_count
        assert offset == stop or stop < 5 * 128 or np.ptp(timestamps[offset:stop]) < 1
    assert detected_joints == ([joint] if lost_seconds else [])
    assert offset + detector.consume_timestamps(timestamps[offset:], is_final=True)[0] == 3000


def test_segments_have_overlapping_bad_spans():
    spans = [BadSpan(-1, 1, "a"), BadSpan(0.5, 2.5, "b"), BadSpan(2, 9, "c")]
    segments = Recording(EEG, RATE, ["C3", "C4"], [], [8, 16], spans).stretches()
    assert [segment.bad_spans for _, segment in segments] == [
        spans[:2],
        [(-0.5, 1.5, "b")],
        [(-1.5, 0.5, "b"), (0, 7, "c")],
    ]


def test_marker_code_zero_is_an_event(write_recording):
    assert read_recording(write_recording("a.xdf", cues=[(101, 0)])).events[0] == (1, "0")


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("a_raw.fif", {"annotations": [(1, 0.5, "BAD_blink"), (3, 0, "badge")]}, "BAD_blink"),
        ("a.edf", {"annotations": [(1, 0.5, "bad cap")]}, "bad cap"),
        (
            "a.vhdr",
            {"extra_markers": "Mk1=Bad Interval,Userdefined,9,4,0\n"},
            "Bad Interval/Userdefined",
        ),
        ("v2.gdf", {"events": [(1, 0x103, 0.5)]}, "artifact (259)"),
        (
            "v2.gdf",
            {"events": [(1, 768, 0.5), (1, 1023, 0), (3, 768, 1)]},
            "rejected trial (1023)",
        ),
        (
            "v2.gdf",
            {"events": [(1, 768, 0), (1, 1023, 0), (1.5, 768, 0)]},
            "rejected trial (1023)",
        ),
    ],
)
def test_bad_span_has_reason_from_file(write_recording, name, options, reason):
    recording = read_recording(write_recording(name, **options))
    assert (recording.bad_spans, recording.joints) == ([(1, 1.5, reason)], [])


def test_rejected_last_trial_lasts_until_end(write_recording):
    recording = read_recording(write_recording("v2.gdf", events=[(1, 768, 0), (1.5, 1023, 0)]))
    assert [span[:2] for span in recording.bad_spans] == [(1, 4)]


def test_missing_samples_are_a_bad_span_between_joints():
    values = np.vstack([EEG, np.full(32, np.nan)]).T
    values[8:12, 0] = np.nan
    recording = assemble_live_recording(values, np.arange(32) / RATE, RATE, ["C3", "C4", "Cz"], [])
    assert (recording.joints, recording.bad_spans) == ([8, 12], [(1, 1.5, "missing samples")])
    assert np.isfinite(recording.signal).all()
    assert list(recording.left_out) == ["Cz"]


def test_fif_round_trip_keeps_joints_and_bad_spans(tmp_path):
    spans = [BadSpan(0.25, 1, "cough")]
    save_fif(Recording(EEG, RATE, ["C3", "C4"], [Event(3, "go")], [9], spans), tmp_path / "a.fif")
    reloaded = read_recording(tmp_path / "a.fif")
    assert (reloaded.joints, reloaded.bad_spans) == ([9], [(0.25, 1, "BAD_cough")])
