"""Text files of simulated EEG, in the layouts that headset programs write."""

from datetime import UTC, datetime

import numpy as np
import pytest

from outlierbox.formats.recordings import read_recording

EEG = (np.random.default_rng(0).normal(0, 30, (1500, 8)) + 1000 * np.arange(8)).round(2)
MARKERS = {100: 2, 101: 1, 1200: 2}
ALL_ROWS = range(1500)
ROWS_WITH_DROPOUT = [*range(700), *range(800, 1500)]
MUSE_CHANNELS = ["TP9", "AF7", "AF8", "TP10"]
CYTON_CHANNELS = [f"EXG Channel {index}" for index in range(8)]
OPENBCI_PREAMBLE = "%OpenBCI Raw EXG Data\n%Number of channels = 8\n%Sample Rate = 250 Hz"


def compute_unix_time(index, rate=250):
    return 1930000000 + index / rate


def format_date(index, rate=250):
    date = datetime.fromtimestamp(compute_unix_time(index, rate), UTC)
    return f"{date:%Y-%m-%d %H:%M:%S.%f}"[:-3]


def simulate_accelerometer(index):
    return np.round(np.sin([index, 2 * index, 3 * index]) / 2, 3)


def join_cells(*cells, separator=","):
    return separator.join(map(str, cells))


def make_muse_lsl_lines(rows):
    yield join_cells("timestamps", *MUSE_CHANNELS, "Right AUX", "Marker0")
    for index in rows:
        yield join_cells(f"{700 + index / 256:.3f}", *EEG[index, :5], MARKERS.get(index, 0))


def make_mind_monitor_lines(rows):
    raw_columns = [f"RAW_{name}" for name in MUSE_CHANNELS]
    yield join_cells("TimeStamp", "Alpha_TP9", *raw_columns, "AUX_RIGHT", "Battery", "Elements")
    for index in rows:
        if index in MARKERS:
            yield join_cells(
                format_date(index, 256), *[""] * 7, MARKERS[index] and f"/Marker/{MARKERS[index]}"
            )
        yield join_cells(format_date(index, 256), EEG[index // 26, 0] / 50, *EEG[index, :5], 80)


def make_cyton_row(index):
    return [
        index % 256,
        *EEG[index],
        *simulate_accelerometer(index),
        192,
        *[0] * 9,
        f"{compute_unix_time(index):.6f}",
        MARKERS.get(index, 0),
    ]


def make_openbci_5_lines(rows, marker_column="Other"):
    other_columns = [*(f"Accel Channel {index}" for index in range(3)), *["Other"] * 7]
    other_columns += [
        *(f"Analog Channel {index}" for index in range(3)),
        "Timestamp",
        marker_column,
    ]
    yield OPENBCI_PREAMBLE
    yield join_cells(
        "Sample Index", *CYTON_CHANNELS, *other_columns, "Timestamp (Formatted)", separator=", "
    )
    for index in rows:
        yield join_cells(*make_cyton_row(index), format_date(index), separator=", ")


def make_openbci_6_lines(rows):
    return make_openbci_5_lines(rows, "Marker Channel")


def make_openbci_4_lines(rows):
    yield OPENBCI_PREAMBLE
    for index in rows:
        cells = (
            index % 256,
            *EEG[index],
            *simulate_accelerometer(index),
            format_date(index)[11:],
            round(1000 * compute_unix_time(index)),
        )
        yield join_cells(*cells, separator=", ")


def make_openbci_2_lines(rows):
    yield "%OpenBCI Raw EEG Data\n%\n%Sample Rate = 250.0 Hz\n%First Column = SampleIndex"
    for index in rows:
        yield join_cells(index % 256, *EEG[index], *simulate_accelerometer(index), separator=", ")


def make_brainflow_lines(rows):
    for index in rows:
        yield join_cells(*(f"{float(cell):.6f}" for cell in make_cyton_row(index)), separator="\t")


def read_lines(directory, lines, name="a.txt", **options):
    (directory / name).write_text("\n".join(lines) + "\n", "utf-8")
    return read_recording(directory / name, **options)


@pytest.mark.parametrize("rows", [ALL_ROWS, ROWS_WITH_DROPOUT], ids=["continuous", "dropout"])
@pytest.mark.parametrize(
    "make_lines",
    [
        make_muse_lsl_lines,
        make_mind_monitor_lines,
        make_openbci_6_lines,
        make_openbci_5_lines,
        make_openbci_4_lines,
        make_openbci_2_lines,
        make_brainflow_lines,
    ],
)
def test_headset_layout_is_read(tmp_path, make_lines, rows):
    recording = read_lines(tmp_path, make_lines(rows))
    is_muse = make_lines in (make_muse_lsl_lines, make_mind_monitor_lines)
    channels, rate = (MUSE_CHANNELS, 256) if is_muse else (CYTON_CHANNELS, 250)
    assert (recording.channels, recording.rate) == (channels, rate)
    np.testing.assert_array_equal(recording.signal, EEG[rows, : len(channels)].T)
    assert recording.joints == ([] if rows is ALL_ROWS else [700])
    expected = [(rows.index(index) / rate, str(code)) for index, code in MARKERS.items()]
    events = [(time, name.removeprefix("/Marker/")) for time, name in recording.events]
    assert events == (
        [] if make_lines in (make_openbci_4_lines, make_openbci_2_lines) else expected
    )


def test_spreadsheet_export_reads_the_same(tmp_path):
    lines = [line.replace(",", ";").replace(".", ",") for line in make_muse_lsl_lines(ALL_ROWS)]
    resaved = read_lines(tmp_path, lines, "A.CSV")
    original = read_lines(tmp_path, make_muse_lsl_lines(ALL_ROWS))
    assert (resaved.rate, resaved.events) == (original.rate, original.events)
    np.testing.assert_array_equal(resaved.signal, original.signal)


def test_file_without_clock_needs_rate(tmp_path):
    lines = ["C3,C4,class", *(join_cells(*EEG[index, :2], index // 1000) for index in ALL_ROWS)]
    with pytest.raises(ValueError, match="no clock and declares no sampling rate"):
        read_lines(tmp_path, lines)
    assert read_lines(tmp_path, lines, rate=200).events == [(0, "0"), (5, "1")]


def test_non_raw_eeg_is_rejected_with_cause(tmp_path):
    with pytest.raises(ValueError, match="rows are 1 s apart"):
        read_lines(
            tmp_path, ["time,C3", *(join_cells(index + 0.5, EEG[index, 0]) for index in ALL_ROWS)]
        )
    with pytest.raises(ValueError, match="column time holds something other than seconds"):
        read_lines(
            tmp_path, ["time,C3", *(join_cells("soon", EEG[index, 0]) for index in ALL_ROWS)]
        )
    with pytest.raises(ValueError, match="band powers and no raw EEG"):
        read_lines(
            tmp_path,
            ["time,Alpha_C3", *(join_cells(index / 250, EEG[index, 0]) for index in ALL_ROWS)],
        )


def test_rate_is_estimated_from_bursty_timestamps(tmp_path):
    arrival_times = np.maximum(np.ceil(np.arange(1, 1501) / 125) / 2, 1)
    recording = read_lines(
        tmp_path,
        ["timestamp,C3", *(join_cells(arrival_times[index], EEG[index, 0]) for index in ALL_ROWS)],
    )
    assert (recording.rate, recording.joints) == (250, [])


def test_explicit_rate_resolves_millisecond_clock(tmp_path):
    lines = ["time,C3", *(join_cells(4 * index, EEG[index, 0]) for index in ROWS_WITH_DROPOUT)]
    assert read_lines(tmp_path, lines, rate=250).joints == [700]
    with pytest.raises(ValueError, match="rows are 1 s apart"):
        read_lines(
            tmp_path,
            ["time,C3", *(join_cells(index + 0.5, EEG[index, 0]) for index in ALL_ROWS)],
            rate=250,
        )


def test_legacy_emotiv_header_declares_rate(tmp_path):
    header = "title:a, sampling:128, subject:none, labels:COUNTER AF3 F7, chan:3, units:emotiv"
    rows = [f"{index % 129}, {af3}, {f7}" for index, (af3, f7) in enumerate(EEG[:, :2])]
    path = tmp_path / "a.csv"
    path.write_text("\n".join([header, *rows]) + "\n")
    recording = read_recording(path)
    assert (recording.rate, recording.channels, recording.joints) == (128, ["AF3", "F7"], [])
