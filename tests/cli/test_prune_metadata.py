"""Labels, trials, markers and neighbouring arrays keep their meaning through `prune`."""

import struct
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.io import loadmat, savemat

from outlierbox.formats.column_roles import Role, infer_role_from_name
from outlierbox.formats.tables import read_table
from tests.support.commands import run_prune, run_prune_json

INDICES = np.arange(120)
X = np.random.default_rng(0).uniform(size=(120, 3))
X[10] = 50
FRAME = pl.from_numpy(X, ["C3", "Cz", "C4"])
RULE = "--rule modzscore"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "enclosing",
    [
        {"participant": (INDICES // 30).astype(str)},
        {"Subject ID": INDICES // 60, "session": INDICES // 30 % 2},
    ],
)
@pytest.mark.parametrize("options", ["", "--group trial"])
def test_trial_numbers_count_within_participant(enclosing, options):
    FRAME.with_columns(**enclosing, trial=INDICES // 3 % 10).write_csv("in.csv")

    assert run_prune_json(f"in.csv {RULE} --whole-groups {options}")["discarded"] == [9, 10, 11]


def test_unexplained_restart_needs_group_option():
    FRAME.with_columns(trial=INDICES // 3 % 20).write_csv("in.csv")

    with pytest.raises(ValueError, match=r"start again at row index 60.*--group trial"):
        run_prune("in.csv --whole-groups")
    assert run_prune_json(f"in.csv {RULE} --whole-groups --group trial")["kept"] == 114
    assert run_prune_json(f"in.csv {RULE}")["discarded"] == [10]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"target": INDICES % 2}, "target"),
        ({"target": INDICES % 2, "label": INDICES % 3}, "label"),
        ({"target": INDICES % 2, "condition": INDICES % 3}, None),
        ({"target": INDICES**2}, None),
    ],
)
def test_only_label_column_is_used(columns, expected):
    FRAME.with_columns(**columns).write_csv("in.csv")

    assert run_prune_json("in.csv")["label"] == expected


@pytest.mark.parametrize(
    ("column", "is_marker"),
    [
        (np.where(INDICES % 50 == 7, 769, 0), True),
        (INDICES // 20 % 3, True),
        (INDICES % 2, False),
        (INDICES * 0, False),
    ],
)
def test_marker_channel_of_npy_passes_through(column, is_marker):
    np.save("in.npy", np.c_[X, column])

    assert run_prune_json("in.npy")["why_passed_through"] == ({"3": "marker"} if is_marker else {})


def test_event_positions_are_named_in_a_warning(caplog):
    savemat("in.mat", {"s": X, "cues": {"at": [5, 50, 90], "code": [2, 1, 2]}, "fs": 250})

    run_prune(f"in.mat {RULE} -o out.mat")

    assert "but cues.at is copied unchanged" in caplog.text


def test_output_keeps_variable_names():
    np.savez("in.npz", X_train=X, y_train=INDICES % 2, X_val=X[:9])
    savemat("in.mat", {"fs": 250, "set": {"train": X, "y": INDICES % 2}})

    run_prune(f"in.npz {RULE} --variable X_train -o out.npz")
    run_prune(f"in.mat {RULE} -o out.mat")

    lengths = {key: len(array) for key, array in np.load("out.npz").items()}
    assert lengths == {"X_train": 119, "y_train": 119, "X_val": 9}
    out = loadmat("out.mat", simplify_cells=True)
    assert (out["fs"], len(out["set"]["train"]), len(out["set"]["y"])) == (250, 119, 119)


def test_object_array_is_skipped_and_named():
    np.savez("in.npz", X=X, people=np.array(["a", None]))

    result = run_prune_json(f"in.npz {RULE} -o out.npz")

    assert result["discarded"] == [10]
    assert result["notes"][0].startswith("skipped people")


def test_matlab_object_is_skipped_and_named():
    def encode_element(type_code, data):
        return struct.pack("<II", type_code, len(data)) + data + bytes(-len(data) % 8)

    savemat("in.mat", {"X": X})
    flags = encode_element(6, struct.pack("<II", 17, 0))  # the opaque class
    names = b"".join(encode_element(1, text) for text in (b"who", b"MCOS", b"string"))
    with Path("in.mat").open("ab") as file:
        file.write(encode_element(14, flags + names + encode_element(14, b"")))

    result = run_prune_json(f"in.mat {RULE} -o out.mat")

    assert result["discarded"] == [10]
    assert result["notes"][0].startswith("skipped who")


@pytest.mark.parametrize("header", ["time,,,,Marker", "time,,,,", "when,a,,c,Marker"])
def test_header_may_have_empty_names(header):
    rows = FRAME.select(pl.Series("t", INDICES / 250), pl.all(), pl.Series("m", INDICES // 119))
    Path("in.csv").write_text(f"{header}\n{rows.write_csv(include_header=False)}")

    assert read_table("in.csv").values.tolist() == X.tolist()


def test_unnamed_first_feature_is_not_an_index():
    rows = FRAME.with_columns(y=INDICES % 2).write_csv(include_header=False)
    Path("in.csv").write_text(f",,,label\n{rows}")

    assert read_table("in.csv").values.tolist() == X.tolist()


def test_header_may_start_like_zlib():
    Path("in.csv").write_text("x^2,x^3\n1.5,2.5\n")

    assert read_table("in.csv").values.tolist() == [[1.5, 2.5]]


@pytest.mark.parametrize(
    ("time_column", "integer_columns", "channel_count"),
    [(30, range(20, 30), 16), (30, [29], 24), (30, [], 16), (23, range(8, 23), 4), (23, [12], 8)],
)
def test_brainflow_boards_of_equal_width(time_column, integer_columns, channel_count):
    values = np.random.default_rng(0).normal(size=(120, time_column + 2))
    values[:, [*integer_columns, -1]] = 0
    values[:, [0, time_column]] = np.c_[INDICES, 1.9e9 + INDICES / 250]
    np.savetxt("in.csv", values, "%f", "\t")

    assert read_table("in.csv").names == list(range(1, channel_count + 1))


@pytest.mark.parametrize("name", ["SYNC", "HighBitFlex", "EEG.SaturationFlag"])
def test_emotiv_flags_are_status(name):
    assert infer_role_from_name(name) is Role.STATUS


@pytest.mark.parametrize(
    "names",
    [
        ("X_train", "y_train", "X_test", "y_test"),
        ("trainX", "trainY", "validX", "validY"),
        ("X", "y", "Xtest", "ytest"),
    ],
)
def test_other_split_of_equal_length_is_copied_whole(names):
    arrays = dict(zip(names, [X, INDICES % 2] * 2, strict=True))
    np.savez("in.npz", **arrays, values=INDICES)

    result = run_prune_json(f"in.npz {RULE} --variable {names[0]} -o out.npz")

    assert result["label"] == names[1]
    with np.load("out.npz") as output:
        assert [len(output[name]) for name in (*names, "values")] == [119, 119, 120, 120, 119]


@pytest.mark.parametrize("idle_value", [np.nan, 0x1F0000])
def test_marker_channel_may_idle_at_nan_or_status_bits(idle_value):
    markers = np.where(INDICES % 40 == 5, np.nan_to_num(idle_value) + 1, idle_value)
    np.save("in.npy", np.column_stack([X, markers]))

    assert run_prune_json(f"in.npy {RULE}")["discarded"] == [10]


def test_lost_sample_does_not_make_a_marker_channel_a_feature():
    matrix = np.column_stack([X, INDICES % 40 == 5])
    matrix[20] = np.nan
    np.save("in.npy", matrix)

    assert run_prune_json(f"in.npy {RULE}")["discarded"] == [10, 20]


def test_rare_category_among_scaled_categories_is_a_feature():
    np.save("in.npy", np.column_stack([np.round(X * 3) / 7, INDICES % 40 == 5]))

    assert read_table("in.npy").values.shape == (120, 4)


def test_report_command_rewrites_every_output():
    FRAME.write_csv("-in.csv")
    outputs = "-o ./-a.csv --discarded b.csv --save-bounds c.json --report d.html --scores=score"

    run_prune(f"./-in.csv {outputs}")

    assert f"outlierbox prune ./-in.csv {outputs} --rule" in Path("d.html").read_text("utf-8")
