"""Simulated values in the layouts of real exports: `prune` uses only the EEG as features."""

import sys
from functools import partial

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import outlierbox as ob
from outlierbox.formats.tables import ReadOptions, open_table, read_table
from tests.support.commands import run_prune, run_prune_json

ROW_COUNT = 300
INDICES = np.arange(ROW_COUNT)
RNG = np.random.default_rng(0)
EEG = np.round(RNG.normal(size=(ROW_COUNT, 4)) * 20 + [0, 500, -900, 4000], 3)
KEEP = ob.prune(EEG).keep
MOTION = np.round(RNG.normal(size=(ROW_COUNT, 3)), 3)
MARKER = np.where(INDICES % 140 == 70, 2, 0)
UNIX_TIMES = 1.93e9 + INDICES / 200
TIMES_OF_DAY = [f"10:00:{n / 200:06.3f}" for n in INDICES]
ZEROS = 0 * INDICES
CHANNELS = ["TP9", "AF7", "AF8", "TP10"]
CHANNEL_HEADER = ",".join(CHANNELS)
EXG = [f"EXG Channel {n}" for n in range(4)]
OPENBCI_PREAMBLE = "%OpenBCI Raw EEG Data\n%Number of channels = 4\n%Sample Rate = 200 Hz\n"


def format_rows(header, *columns, separator=","):
    return header + "".join(separator.join(map(str, r)) + "\n" for r in zip(*columns, strict=True))


EXPORTS = {
    "muse-lsl": (
        format_rows(
            f"timestamps,{CHANNEL_HEADER},Right AUX,Marker0\n",
            INDICES / 256,
            *EEG.T,
            MOTION[:, 0],
            MARKER,
        ),
        CHANNELS,
    ),
    "Unicorn": (
        format_rows(
            "EEG 1,EEG 2,EEG 3,EEG 4,Gyroscope X,Battery Level,Counter\n",
            *(*EEG.T, MOTION[:, 0], 90 - INDICES / 99, INDICES + 4000.0),
        ),
        ["EEG 1", "EEG 2", "EEG 3", "EEG 4"],
    ),
    "OpenBCI GUI 4": (
        format_rows(
            OPENBCI_PREAMBLE,
            INDICES % 201,
            *EEG.T,
            *MOTION.T,
            TIMES_OF_DAY,
            np.int64(UNIX_TIMES * 1000),
            separator=", ",
        ),
        [1, 2, 3, 4],
    ),
    "OpenBCI GUI 5": (
        format_rows(
            f"{OPENBCI_PREAMBLE}Sample Index, {', '.join(EXG)}, Other, Other, Timestamp, Other\n",
            *(INDICES % 201, *EEG.T, *MOTION.T[:2], UNIX_TIMES, MARKER),
            separator=", ",
        ),
        EXG,
    ),
    "BrainFlow": (
        format_rows(
            "",
            INDICES // 2 % 100,
            *EEG.T,
            *MOTION.T,
            *[ZEROS] * 5,
            UNIX_TIMES,
            MARKER,
            separator="\t",
        ),
        [1, 2, 3, 4],
    ),
    "BrainFlow through pandas": (
        format_rows(
            "," + ",".join(map(str, range(15))) + "\n",
            *(INDICES, INDICES // 2 % 100, *EEG.T, *MOTION.T, *[ZEROS] * 5, UNIX_TIMES, MARKER),
        ),
        ["1", "2", "3", "4"],
    ),
    "aligned columns": (
        format_rows(f"  {'   '.join(CHANNELS)}\n", *EEG.T, separator="   "),
        CHANNELS,
    ),
    "an unknown board": (format_rows("", INDICES % 256, *EEG.T, UNIX_TIMES, MARKER), [1, 2, 3, 4]),
    "EmotivPRO": (
        format_rows(
            "title:a, start timestamp:1.5, headset type:EPOC, channels:7, samples:300, x:1, y:2\n"
            "EEG.Counter,EEG.AF3,EEG.T7,EEG.T8,EEG.AF4,CQ.AF3,POW.AF3.Theta\n",
            *(INDICES % 128, *EEG.T, INDICES % 5, np.where(INDICES % 16, "", MOTION[:, 0])),
        ),
        ["EEG.AF3", "EEG.T7", "EEG.T8", "EEG.AF4"],
    ),
    "older Emotiv": (
        format_rows(
            f"title:a, sampling:128, labels:COUNTER {' '.join(CHANNELS)} GYROX, chan:6\n",
            *(INDICES % 129, *EEG.T, MOTION[:, 0]),
            separator=", ",
        ),
        CHANNELS,
    ),
    "R": (format_rows('"X","a","b","c","d","hand"\n', INDICES + 1, *EEG.T, MARKER), list("abcd")),
    "OpenViBE's older signal": (
        format_rows(
            f"Time (s),{CHANNEL_HEADER},Sampling Rate\n",
            INDICES / 256,
            *EEG.T,
            np.where(INDICES, "", "256"),
        ),
        CHANNELS,
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("device", EXPORTS)
def test_only_eeg_columns_are_features(tmp_path, device):
    content, features = EXPORTS[device]
    (tmp_path / "in.txt").write_bytes(content.encode())

    result = run_prune_json("in.txt -o out.txt")

    assert result["columns"] == features
    lines = content.splitlines()
    kept = lines[:-ROW_COUNT] + np.array(lines[-ROW_COUNT:])[KEEP].tolist()
    assert (tmp_path / "out.txt").read_text().splitlines() == kept
    summary = run_prune("in.txt").stdout.splitlines()[-1]
    assert all(
        name in summary and role in summary for name, role in result["why_passed_through"].items()
    )
    assert len(result["passed_through"]) + 4 == len(
        open_table("in.txt", ReadOptions()).column_names
    )


def test_columns_option_overrides_inference(tmp_path):
    (tmp_path / "in.txt").write_text(EXPORTS["OpenBCI GUI 4"][0])

    assert run_prune_json("in.txt --columns 0,3-6")["columns"] == [0, 3, 4, 5, 6]


def test_unicorn_without_header(tmp_path):
    columns = (
        *EEG.T,
        *EEG.T,
        *MOTION.T,
        *MOTION.T,
        90 - INDICES // 99 * 6.667,
        INDICES + 41.0,
        ZEROS + 1.0,
    )
    (tmp_path / "in.csv").write_text(format_rows("", *columns))

    assert run_prune_json("in.csv")["columns"] == list(range(8))


def test_cyton_is_not_detected_as_ganglion(tmp_path):
    columns = INDICES % 256, *EEG.T, *EEG.T, *MOTION.T, TIMES_OF_DAY, np.int64(UNIX_TIMES * 1000)
    (tmp_path / "in.csv").write_text(format_rows("", *columns))

    assert run_prune_json("in.csv")["columns"][:8] == list(range(1, 9))


def test_unnamed_bounds_apply_to_flat_column(tmp_path):
    np.save("train.npy", EEG)
    (tmp_path / "in.csv").write_text(format_rows("", *EEG.T[:3], ZEROS))
    run_prune("train.npy --save-bounds bounds.json")

    assert run_prune_json("in.csv --bounds bounds.json")["kept"] == 0


def test_event_rows_are_kept(tmp_path):
    lines = format_rows("", TIMES_OF_DAY, *EEG.T).splitlines()
    for row in (200, 100, 0):
        lines.insert(row, f"{TIMES_OF_DAY[row]},,,,,/muse/elements/blink")
    lines.append("10:00:09.000,,,,")  # a lost sample, which is no event
    (tmp_path / "in.csv").write_text("\n".join([f"TimeStamp,{CHANNEL_HEADER},Elements", *lines]))

    result = run_prune_json("in.csv -o out.csv")

    assert (result["received"], result["event_rows"]) == (ROW_COUNT + 1, 3)
    assert ROW_COUNT in result["discarded"]
    out = (tmp_path / "out.csv").read_text()
    assert (out.count("blink"), len(out.splitlines())) == (3, 1 + result["kept"] + 3)
    assert [row for row, _ in open_table("in.csv", ReadOptions()).event_rows] == [0, 100, 200]


def test_lost_sample_with_constant_stimulus_is_discarded(tmp_path):
    lines = format_rows(f"{CHANNEL_HEADER},stimulus\n", *EEG.T, 1 + INDICES % 2)
    (tmp_path / "in.csv").write_text(f"{lines},,,,2\n")

    assert ROW_COUNT in run_prune_json("in.csv")["discarded"]


def test_matrix_x_passes_only_markers_through():
    columns = np.c_[INDICES / 250, EEG, MARKER]
    savemat("data.mat", {"data": columns})
    savemat("x.mat", {"X": columns})

    assert run_prune_json("data.mat -o out.npz")["columns"] == [1, 2, 3, 4]
    assert np.load("out.npz")["data"].tolist() == columns[KEEP].tolist()
    assert run_prune_json("x.mat")["columns"] == list(range(5))


def test_arff_accepts_non_ascii_names(tmp_path):
    header = "@relation r\n@attribute µV real\n@attribute état {repos,éveil}\n@data\n"
    (tmp_path / "in.arff").write_bytes(f"{header}1.5,éveil\n2.5,repos\n".encode())

    table = read_table("in.arff")

    assert (table.names, table.labels.tolist()) == (["µV"], ["éveil", "repos"])


def test_continuous_column_is_not_a_label(tmp_path):
    (tmp_path / "in.csv").write_text(format_rows(f"{CHANNEL_HEADER},y\n", *EEG.T, MOTION[:, 0]))

    result = run_prune_json("in.csv")

    assert (result["columns"], result["classes"], result["label"]) == (CHANNELS, [], None)
    with pytest.raises(ValueError, match="y holds measurements, not classes"):
        run_prune("in.csv --label y")


def test_arff_round_trips(tmp_path):
    attributes = "".join(f"@ATTRIBUTE {name} NUMERIC\n" for name in CHANNELS)
    header = f"% simulated\n@RELATION r\n{attributes}@ATTRIBUTE eyes {{0,1}}\n\n@DATA\n"
    (tmp_path / "in.arff").write_text(format_rows(header, *EEG.T, INDICES % 2))

    assert run_prune_json("in.arff -o out.arff")["label"] == "eyes"

    restored = read_table("out.arff")
    assert (restored.names, restored.values.tolist()) == (CHANNELS, EEG[KEEP].tolist())
    assert restored.labels.tolist() == (INDICES % 2)[KEEP].tolist()


@pytest.mark.parametrize("metadata", [{"channels": CHANNELS}, {"y": INDICES % 2}])
def test_transposed_matrix_keeps_its_orientation(metadata):
    savemat("in.mat", {"data": EEG.T, **metadata})

    run_prune("in.mat -o out.mat --discarded discarded.npz")

    assert loadmat("out.mat")["data"].tolist() == EEG[KEEP].T.tolist()
    assert np.load("discarded.npz")["data"].tolist() == EEG[~KEEP].T.tolist()


@pytest.mark.parametrize("name", ["in.npy", "in.csv"])
def test_ambiguous_wide_matrix_needs_transpose(name):
    np.save("in.npy", EEG.T)
    np.savetxt("in.csv", EEG.T, delimiter=",")

    with pytest.raises(ValueError, match="--transpose if each row is a channel"):
        run_prune(name)
    assert run_prune_json(f"{name} --transpose")["kept"] == KEEP.sum()
    assert run_prune_json(f"{name} --no-transpose")["received"] == 4


@pytest.mark.parametrize("name", ["in.npy", "in.csv"])
def test_only_continuous_wide_matrix_needs_transpose(name):
    save = np.save if name == "in.npy" else partial(np.savetxt, fmt="%.2f", delimiter=",")
    noise = np.random.default_rng(2).normal(size=(40, 400))

    save(name, noise + noise[0] * 9)
    assert read_table(name).values.shape == (40, 400)
    save(name, noise.cumsum(axis=1))
    with pytest.raises(ValueError, match="transpose=True"):
        read_table(name)


@pytest.mark.parametrize("header", ["", "," + ",".join(map(str, INDICES)) + "\n"])
def test_text_with_electrode_rows_is_transposed(tmp_path, header):
    (tmp_path / "in.csv").write_text(format_rows(header, CHANNELS, *EEG))

    run_prune("in.csv -o out.csv")

    restored = read_table("out.csv")
    assert (restored.names, restored.values.tolist()) == (CHANNELS, EEG[KEEP].tolist())


def test_matrix_is_found_in_struct():
    savemat("one.mat", {"data": {"X": EEG, "y": INDICES % 2, "fs": 250, "info": {"who": "S1"}}})
    savemat("runs.mat", {"data": np.array([{"X": EEG}, {"X": MOTION, "y": INDICES % 3}], object)})
    savemat("two.mat", {"X": MOTION, "test": EEG})

    assert run_prune_json("one.mat -o out.mat")["label"] == "y"
    out = loadmat("out.mat", simplify_cells=True)["data"]
    assert (out["X"].tolist(), out["fs"], out["info"]) == (EEG[KEEP].tolist(), 250, {"who": "S1"})
    with pytest.raises(
        ValueError, match=r"--variable; the file holds data.1.X \(300 × 4\), data.2.X"
    ):
        run_prune("runs.mat")
    assert read_table("runs.mat", variable="data{2}").labels.tolist() == (INDICES % 3).tolist()
    run_prune("two.mat --variable test -o out.npz")
    assert np.load("out.npz")["test"].tolist() == EEG[KEEP].tolist()


@pytest.fixture
def without_pymatreader(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    monkeypatch.setitem(sys.modules, "h5py", None)


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}])
def test_matlab_before_7_3_needs_no_pymatreader(without_pymatreader, options):
    savemat("in.mat", {"X": EEG}, **options)

    run_prune("in.mat -o out.mat")

    assert read_table("out.mat").values.tolist() == EEG[KEEP].tolist()


def test_matlab_7_3_without_pymatreader_names_the_fix(without_pymatreader, tmp_path):
    (tmp_path / "in.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")

    with pytest.raises(ValueError, match=r"in.mat: MATLAB 7.3 .*pymatreader.*use Python 3.14"):
        read_table("in.mat")


def test_matlab_7_3_is_read():
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        letters = np.array([list(f"{name:4}".encode()) for name in CHANNELS], "u2")
        for key, array in {"X": EEG, "y": INDICES[:, None] % 2.0, "channels": letters}.items():
            stored = file.create_dataset(f"data/{key}", data=array.T)
            stored.attrs["MATLAB_class"] = np.bytes_("char" if array is letters else "double")
    with open("in.mat", "r+b") as file:  # noqa: PTH123
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")

    table = read_table("in.mat")

    assert (table.names, table.values.tolist()) == (CHANNELS, EEG.tolist())
    assert table.labels.tolist() == (INDICES % 2).tolist()


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0), (2, 1, 0), (0, 2, 1)])
def test_epochs_keep_their_axis_order(axes):
    epochs = np.random.default_rng(1).normal(size=(60, 4, 50))
    epochs[7, 2] *= 30
    savemat("in.mat", {"X": epochs.transpose(axes), "y": INDICES[:60] % 2, "channels": CHANNELS})

    result = run_prune_json("in.mat --rule amplitude:limit=20 -o out.npz")

    assert (result["columns"], result["discarded"]) == (CHANNELS, [7])
    assert np.array_equal(np.load("out.npz")["X"], np.delete(epochs, 7, 0).transpose(axes))
    with pytest.raises(ValueError, match=r"write \.npz or \.mat"):
        run_prune("in.mat -o out.csv")


def test_real_tables_keep_all_columns(shared):
    for name in ("breastw", "hepatitis", "lymphography", "pima", "wine", "wbc"):
        X = np.load(shared / f"tables/{name}.npz")["X"]
        np.savetxt("in.csv", X, delimiter=",")

        assert read_table("in.csv").values.shape == X.shape, name
