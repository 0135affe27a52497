import gzip
import re
import subprocess
import sys

import mne
import numpy as np
import pytest
from scipy.io import savemat

from outlierbox.formats.recordings import read_recording
from tests.support.corruption import corrupt_bytes, fuzz_reader, read_or_reject
from tests.support.recording_files import (
    EEG,
    RATE,
    WRITERS_BY_FILE_NAME,
    assert_default_recording,
    replace_bytes,
    write_edf,
)
from tests.support.reference_data import find_files


@pytest.mark.parametrize("name", WRITERS_BY_FILE_NAME)
def test_format_gives_microvolts_and_events(write_recording, name):
    assert_default_recording(read_recording(write_recording(name)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a_raw.fif", {"date": 10**9}),
        ("a.gdf", {"unit": b"\xb5V"}),
        ("a.gdf", {"unit": b"V", "physical_max": 1e-3}),
        ("v2.gdf", {"unit": 4256, "units_per_microvolt": 1e-6}),
        ("v2.gdf", {"tags": b"maker\0model\0"}),
        ("v2.gdf", {"event_rate": 1000}),
        ("a.xdf", {"clock_scale": 1.01}),
        ("a.xdf", {"unit": "-3"}),
    ],
)
def test_format_variant_gives_same_recording(write_recording, name, options):
    assert_default_recording(read_recording(write_recording(name, **options)))


@pytest.mark.parametrize("name", [name for name in WRITERS_BY_FILE_NAME if name != "legacy.csv"])
def test_uppercase_file_names_are_read(write_recording, tmp_path, name):
    write_recording(name)
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / path.name.upper())
    assert_default_recording(read_recording(tmp_path / name.upper()))


@pytest.mark.parametrize("name", ["sub.01.xdf.gz", "A.XDF.GZ", "a.XDFZ"])
def test_compressed_xdf_is_read(write_recording, tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(write_recording("a.xdf").read_bytes()))
    assert_default_recording(read_recording(tmp_path / name))


def test_renamed_brainvision_files_are_read(write_recording, tmp_path):
    write_recording("a.vhdr")
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_stem("sub-01"))
    assert_default_recording(read_recording(tmp_path / "sub-01.vhdr"))


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_nul_padded_edf_header_is_read(write_recording, name):
    path = write_recording(name)
    original = path.read_bytes()
    header_size = int(original[184:192])
    padded = re.sub(b"  +", lambda spaces: bytes(len(spaces[0])), original[:header_size])
    path.write_bytes(padded + original[header_size:])
    assert_default_recording(read_recording(path))


@pytest.mark.parametrize("encoded_text", ["drücken".encode(), "drücken!".encode("latin-1")])
def test_edf_annotation_encoding_is_detected(write_recording, encoded_text):
    path = write_recording("a.edf", annotations=[(2, None, "12345678")])
    replace_bytes(path, b"12345678", encoded_text)
    assert [name.rstrip("!") for _, name in read_recording(path).events][2] == "drücken"


@pytest.mark.parametrize("name", ["a.gdf", "v2.gdf"])
def test_gdf_event_table_is_optional(write_recording, name):
    path = write_recording(name)
    original = path.read_bytes()
    path.write_bytes(original[: -20 if name == "a.gdf" else -32])
    recording = read_recording(path)
    assert (recording.signal.tolist(), recording.events) == (EEG.tolist(), [(1.25, "5")])


def test_gdf_matches_mne(write_recording):
    path = write_recording("a.gdf")
    raw = mne.io.read_raw_gdf(path, verbose="error")
    recording = read_recording(path)
    np.testing.assert_allclose(recording.signal, raw.get_data([0, 1]) * 1e6, atol=1e-9)
    assert {
        (annotation["onset"], annotation["description"]) for annotation in raw.annotations
    } < set(recording.events)


def test_epochs_file_is_rejected_as_epochs(tmp_path):
    epochs = mne.EpochsArray(np.ones((2, 1, 8)), mne.create_info(1, RATE, "eeg"), verbose="error")
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    savemat(tmp_path / "a.set", {"trials": 2, "data": np.ones((1, 8, 2))})
    for name in "a-epo.fif", "a.set":
        with pytest.raises(ValueError, match=f"{name}: the file holds epochs"):
            read_recording(tmp_path / name)


@pytest.mark.parametrize("name", [name for name in WRITERS_BY_FILE_NAME if name != "a.vhdr"])
def test_truncated_file_is_rejected(write_recording, name):
    path = write_recording(name)
    original = path.read_bytes()
    for length in [0, 3, *range(101, len(original) - 60, len(original) // 12)]:
        if name.endswith(".csv") and b"\n" in original[length - 1 : length + 1]:
            continue  # a cut between lines has its own test
        assert read_or_reject(read_recording, path, original[:length]) is None, length


@pytest.mark.parametrize("name", ["a.edf", "a.bdf", "a.gdf", "a_raw.fif", "a.xdf", "a.ov"])
def test_truncated_tail_never_loses_data_silently(write_recording, name):
    path = write_recording(name)
    original = path.read_bytes()
    for lost_byte_count in (1, 2, 4, 8, 12, 13, 16):
        recording = read_or_reject(read_recording, path, original[:-lost_byte_count])
        if recording is not None:
            assert_default_recording(recording)


def test_edf_with_missing_record_is_rejected(write_recording):
    path = write_recording("a.edf")
    original = path.read_bytes()
    record_size = (len(original) - int(original[184:192])) // 4
    path.write_bytes(original[:-record_size])
    with pytest.raises(ValueError, match="declares 4 records, but the file has 3"):
        read_recording(path)


def test_unclosed_edf_needs_complete_records(write_recording):
    path = write_recording("a.edf")
    original = path.read_bytes()
    unclosed = original[:236] + b"-1".ljust(8) + original[244:]
    assert_default_recording(read_or_reject(read_recording, path, unclosed))
    assert read_or_reject(read_recording, path, unclosed[:-2]) is None


@pytest.mark.parametrize("minimum", [b"1000 ", b"oops ", b"nan  "])
def test_edf_channel_with_invalid_range_is_excluded(write_recording, minimum):
    path = write_recording("a.edf")
    replace_bytes(path, b"-1000", minimum)
    recording = read_recording(path)
    assert (recording.channels, recording.left_out["C3"]) == (["C4"], "no range to scale it by")


@pytest.mark.parametrize(
    ("lost_byte_count", "message"), [(3, "middle of a sample"), (80, "markers continue")]
)
def test_truncated_brainvision_data_is_rejected(write_recording, lost_byte_count, message):
    path = write_recording("a.vhdr")
    data_path = path.with_suffix(".eeg")
    data_path.write_bytes(data_path.read_bytes()[:-lost_byte_count])
    with pytest.raises(ValueError, match=message):
        read_recording(path)


def test_incomplete_brainvision_files_are_rejected(write_recording):
    path = write_recording("a.vhdr")
    replace_bytes(path, b"NumberOf", b"DataPoints=40\nNumberOf")
    with pytest.raises(ValueError, match="declares 40 samples, but the data file has 32"):
        read_recording(path)
    write_recording("a.vhdr").with_suffix(".vmrk").unlink()
    with pytest.raises(FileNotFoundError, match=r"a\.vmrk' is not in the header's directory"):
        read_recording(path)


@pytest.mark.parametrize(
    ("name", "offset", "new_byte", "message"),
    [("a.gdf", 255, b"\x7f", "does not fit a file of"), ("a_raw.fif", 51, b"\x24", "cycle")],
)
def test_corruption_that_would_hang_is_rejected(write_recording, name, offset, new_byte, message):
    path = write_recording(name)
    original = path.read_bytes()
    path.write_bytes(original[:offset] + new_byte + original[offset + 1 :])
    with pytest.raises(ValueError, match=message):
        read_recording(path)


def test_signal_csv_with_missing_last_line_is_rejected(write_recording):
    path = write_recording("a.csv")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-1]))
    with pytest.raises(ValueError, match="7 of 8 samples"):
        read_recording(path)


def test_multiple_signals_need_stream_argument(write_recording):
    xdf_path = write_recording("a.xdf", signal_names=["one", "two"])
    ov_path = write_recording("a.ov", signal_count=2)
    for path in (xdf_path, ov_path):
        with pytest.raises(ValueError, match="choose one with stream="):
            read_recording(path)
    assert_default_recording(read_recording(xdf_path, stream="two"))
    assert (read_recording(ov_path, stream="2").signal == 2 * EEG).all()


def test_missing_file_and_unknown_suffix_raise_different_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_recording(tmp_path / "absent.xdf")
    write_edf(tmp_path / "a.cnt")
    with pytest.raises(ValueError, match=r"ends in one of \.edf"):
        read_recording(tmp_path / "a.cnt")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.edf", {"stream": "amp"}, "stream applies only to XDF and .ov files, got 'amp'"),
        ("a.ov", {"events": "cues.csv"}, "events applies only to .*, got cues.csv"),
        ("a.csv", {"rate": 250}, "rate applies only to .*, got 250"),
        ("a.xdf", {"stream": "absent"}, "stream='absent' matches none of the signals 'amp'"),
    ],
)
def test_invalid_argument_is_named(write_recording, name, options, message):
    with pytest.raises(ValueError, match=message):
        read_recording(write_recording(name), **options)


@pytest.mark.parametrize("name", ["a.ov", "a.csv", "legacy.csv", "a.edf", "a.xdf", "v2.gdf"])
def test_corrupt_file_never_crashes_reader(write_recording, name):
    path = write_recording(name)
    for recording in fuzz_reader(read_recording, path, corrupt_bytes(path.read_bytes())):
        assert len(recording.signal) == len(recording.channels)
        assert recording.rate > 0


def test_reading_edf_imports_no_heavy_library(write_recording):
    script = (
        "import sys; from outlierbox.formats.recordings import read_recording as read;"
        "read(sys.argv[1]); print({'mne', 'polars', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, write_recording("a.edf")], text=True
    )
    assert output.strip() == "set()"


def test_physionet_recordings_match_mne(shared):
    for path in find_files(shared / "eeg/edf", "*.edf"):
        recording = read_recording(path)
        raw = mne.io.read_raw_edf(path, verbose="error")
        assert np.abs(recording.signal - raw.get_data(units="uV")).max() < 1e-9
        assert (recording.rate, recording.channels) == (
            160,
            [name.rstrip(".") for name in raw.ch_names],
        )
        assert recording.events == [
            (annotation["onset"], annotation["description"]) for annotation in raw.annotations
        ]


@pytest.mark.parametrize(
    ("name", "shape", "rate", "first_channel", "signal_sum", "event_count", "last_event"),
    [
        ("public/p300-train.ov", (11, 34624), 250, "Fz", -4.08719105e10, 1238, (138.418, 33033)),
        ("public/alphabeta-signal.csv", (3, 600), 250, "10", -10.70125673, 1, (0.005971, 32769)),
        ("public/happyfeat-signal.csv", (16, 64), 500, "Fp1", 49837.80076, 0, ()),
        ("generated/signal.ov", (2, 6144), 128, "C3", 80470.55601, 25, (46, 33281)),
        ("generated/signal.csv", (2, 6144), 128, "C3", 80470.55601, 25, (46, 33281)),
        ("generated/signal-legacy.csv", (2, 6144), 128, "C3", 80470.55601, 0, ()),
    ],
)
def test_openvibe_reference_signals_are_read(
    shared, name, shape, rate, first_channel, signal_sum, event_count, last_event
):
    recording = read_recording(shared / "openvibe/files" / name)
    assert (recording.signal.shape, recording.rate, recording.channels[0]) == (
        shape,
        rate,
        first_channel,
    )
    assert (recording.signal.sum(), len(recording.events)) == (
        pytest.approx(signal_sum, rel=1e-9),
        event_count,
    )
    assert [float(part) for event in recording.events[-1:] for part in event] == pytest.approx(
        last_event, abs=1e-6
    )


def test_openvibe_signal_encodings_agree(shared):
    get_path = (shared / "openvibe/files/generated").joinpath
    binary = read_recording(get_path("signal.ov"))
    legacy = read_recording(
        get_path("signal-legacy.csv"), events=get_path("stimulations-legacy.csv")
    )
    for text in (read_recording(get_path("signal.csv")), legacy):
        np.testing.assert_allclose(text.signal, binary.signal, atol=1e-8)
        np.testing.assert_allclose(np.array(text.events, float), np.array(binary.events, float))


def test_xdf_reference_files_are_read(shared):
    minimal = read_recording(shared / "eeg/xdf/minimal.xdf")
    assert (minimal.signal.shape, minimal.rate) == ((3, 9), 10)
    assert minimal.signal[:, :2].T.tolist() == [[192, 255, 238], [12, 22, 32]]
    assert minimal.events[1] == (pytest.approx(0.2), "Hello")
    assert len(minimal.events) == 9
    sparse = read_recording(shared / "eeg/xdf/empty_streams.xdf")
    assert (sparse.signal.tolist(), sparse.rate) == ([list(range(10))], 1)
    assert sparse.events == [(pytest.approx(-0.2, abs=1e-3), '{"state": 2}')]
