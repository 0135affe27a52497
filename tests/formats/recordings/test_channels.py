import mne
import numpy as np
import pytest

from outlierbox.formats.recordings import read_recording
from outlierbox.recording import MARKED_BAD


def round_trip_fif(directory, **channels):
    info = mne.create_info(list(channels), 100, "eeg")
    raw = mne.io.RawArray(np.array(list(channels.values())) / 1e6, info, verbose="error")
    raw.save(directory / "a_raw.fif", fmt="double", verbose="error")
    return read_recording(directory / "a_raw.fif")


def test_excluded_channels_have_reasons(write_recording, caplog):
    caplog.set_level("INFO", "outlierbox")
    assert read_recording(write_recording("a.edf")).left_out == {
        "EOG left": "other sensor",
        "Status": "marker",
        "Pulse": "other sensor",
        "Slow": "sampled at 1 Hz",
    }
    assert "EOG left, Pulse (other sensor)" in caplog.text


def test_clinical_labels_select_eeg(write_recording):
    other_labels = [
        "EEG EKG1-REF",
        "EEG EOG1",
        "EEG Trigger",
        "POL DC01",
        "POL $A1",
        "POL X1",
        "IEOG",
    ]
    eeg_labels = [f"EEG {name}-Ref" for name in ["Fp1", "Fp2", "F3", "F4", "A1", "A2", "O1", "O2"]]
    recording = read_recording(
        write_recording("a.edf", extra_labels=[*other_labels, *eeg_labels, "POL T9"])
    )
    assert recording.channels == ["C3", "C4", *(name[4:] for name in eeg_labels), "POL T9"]


def test_channel_marked_bad_is_excluded(write_recording):
    recording = read_recording(write_recording("a_raw.fif", bad_channels=["C3"]))
    assert (recording.channels, recording.left_out["C3"]) == (["C4"], MARKED_BAD)


def test_neutral_names_are_classified_by_values(tmp_path):
    noise = np.random.default_rng(0).normal(0, 20, 2000)
    indices = np.arange(2000)
    late_start = np.where(indices > 800, noise, 0)
    recording = round_trip_fif(
        tmp_path,
        E1=noise,
        E2=0 * noise,
        E3=indices % 256,
        E4=(indices % 900 == 899) * 7,
        E5=late_start,
    )
    assert (recording.channels, list(recording.left_out)) == (["E1", "E2", "E5"], ["E3", "E4"])


@pytest.mark.parametrize(
    ("codes", "names"),
    [([0, 1, 129, 1, 0], "1 129"), ([1, 0, 1, 0, 0], "1 1"), ([0, 2, 1, 2, 0], "2 1 2")],
)
def test_falling_trigger_bit_is_not_an_event(tmp_path, codes, names):
    recording = round_trip_fif(tmp_path, Cz=np.arange(5), Trigger=codes)
    assert [event.name for event in recording.events] == names.split()


def test_trigger_channel_may_precede_eeg(tmp_path):
    c3, c4 = np.random.default_rng(0).normal(0, 20, (2, 200))
    recording = round_trip_fif(tmp_path, Trigger=7 * (np.arange(200) == 50), C3=c3, C4=c4)
    np.testing.assert_allclose(recording.signal, [c3, c4])
    assert recording.events == [(0.5, "7")]
