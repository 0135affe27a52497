import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy.io import loadmat

import outlierbox as ob
from outlierbox.formats import openvibe
from outlierbox.formats.tables import ReadOptions, open_table, read_table, reader
from tests.support.commands import run_prune, run_prune_json

X = np.random.default_rng(0).normal(size=(200, 3)) * [1e-12, 1, 1e6]
NAMES = ["C3", "Cz", "C4"]
LABELS = np.array(["left", "right"] * 100)
FRAME = pl.DataFrame(
    {"time": np.arange(200) / 4, "id": [f"{n:03}" for n in range(200)], "label": LABELS}
).hstack(pl.from_numpy(X, NAMES))
KEEP = ob.prune(X).keep


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.write_csv("table.csv")
    FRAME.write_parquet("table.parquet")
    np.savez("table.npz", X=X, y=LABELS, time=FRAME["time"].to_numpy(), channels=NAMES)
    np.save("table.npy", X)


@pytest.fixture
def small_partitions(monkeypatch):
    """Make even small tables exceed the memory limit, and split them into partitions."""
    monkeypatch.setattr(reader, "PARTITION_VALUES", 100)
    monkeypatch.setattr(reader, "MAX_IN_MEMORY_VALUES", 100)
    monkeypatch.setattr(reader, "MAX_PRELOADED_VALUES", 100)


@pytest.mark.parametrize("output", ["csv", "tsv", "npz", "mat", "parquet", "xlsx"])
@pytest.mark.parametrize("table", ["csv", "npz", "parquet"])
def test_formats_round_trip_exactly(small_partitions, table, output):
    result = run_prune_json(f"table.{table} -o kept.{output} --discarded discarded.{output}")

    assert (result["received"], result["kept"]) == (200, KEEP.sum())
    assert result["discarded"] == np.flatnonzero(~KEEP).tolist()
    for name, rows in (("kept", KEEP), ("discarded", ~KEEP)):
        restored = read_table(f"{name}.{output}")
        assert restored.names == NAMES
        assert ob.prune(restored.values).table.to_array().tolist() == X[rows].tolist()
        assert restored.labels.tolist() == LABELS[rows].tolist()
        assert restored.times.tolist() == (np.flatnonzero(rows) / 4).tolist()


@pytest.mark.parametrize("suffix", ["csv", "npz", "mat", "parquet", "xlsx"])
def test_empty_input_gives_empty_output(suffix):
    FRAME.clear().write_csv("none.csv")

    run_prune(f"none.csv -o kept.{suffix} --discarded discarded.{suffix}")

    assert run_prune_json(f"kept.{suffix}")["received"] == 0


def test_kept_lines_are_copied_verbatim(tmp_path):
    head = '"Two-line\r\ntitle"\r\nid;note;a\r\n'
    lines = ['007;"two\r\nlines";1,50\r\n', "008;;900\r\n", "\r\n", '009;"=""x""";2,0E0']
    (tmp_path / "own.csv").write_bytes((head + "".join(lines)).encode())

    run_prune("own.csv --lower 0 --upper 0.7 -o kept.csv")

    assert (tmp_path / "kept.csv").read_bytes() == (head + lines[0] + lines[3]).encode()


def test_typed_output_keeps_ids_as_text():
    run_prune("table.csv -o kept.parquet")

    assert pl.read_parquet("kept.parquet").equals(FRAME.filter(KEEP))


def test_discarded_rows_have_index_and_reason():
    run_prune("table.csv --discarded discarded.csv")

    discarded = pl.read_csv("discarded.csv")
    assert dict(discarded.select("row", "reason").rows()) == ob.prune(X, names=NAMES).explain()


def test_formulas_are_escaped():
    texts = ["=1+1", "{=A1}", "@SUM(A1)", "-2+3"]
    pl.DataFrame({"=cmd()": [np.nan] * 4, "note": texts}).write_parquet("bad.parquet")

    run_prune("bad.parquet --discarded discarded.xlsx")
    run_prune("bad.parquet --discarded discarded.csv")

    sheet = openpyxl.load_workbook("discarded.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    assert [cell.value for cell in sheet["B"][1:]] == texts
    discarded = pl.read_csv("discarded.csv")
    assert discarded.columns[0] == "'=cmd()"
    assert discarded["note"].to_list() == ["'=1+1", "{=A1}", "'@SUM(A1)", "'-2+3"]
    assert set(discarded["reason"]) == {"'=cmd() is NaN"}


def test_other_arrays_are_filtered():
    epochs = np.arange(200 * 4).reshape(200, 2, 2)
    np.savez("more.npz", X=X.astype("f4"), epochs=epochs, run=np.arange(200), outlierbox_version=1)

    run_prune("more.npz -o kept.npz")
    run_prune("more.npz -o kept.mat")

    with np.load("kept.npz") as kept:
        assert (kept["X"].dtype, kept["outlierbox_version"]) == ("f4", 1)
        assert kept["run"].tolist() == np.flatnonzero(KEEP).tolist()
        assert kept["epochs"].tolist() == epochs[KEEP].tolist()
    assert loadmat("kept.mat")["epochs"].tolist() == epochs[KEEP].tolist()


@pytest.mark.parametrize("dtype", ["f8", ">f4", "i2"])
def test_streamed_npy_keeps_dtype(small_partitions, dtype):
    values = np.asfortranarray(X.clip(-3e4, 3e4) * [1e14, 100, 1], dtype)
    np.save("typed.npy", values)

    run_prune("typed.npy --ignore 0 --exempt 2 -o kept.npy")

    kept = np.load("kept.npy")
    assert kept.dtype == dtype
    assert kept.tolist() == values[ob.prune(values[:, 1:2]).keep].tolist()


@pytest.mark.parametrize("rule", ["quantile", "modzscore:2", "auto"])
def test_parquet_directory_is_one_table(small_partitions, tmp_path, rule):
    for number, part in enumerate(FRAME.iter_slices(17)):
        directory = tmp_path / f"set/day={number // 6}"
        directory.mkdir(parents=True, exist_ok=True)
        part.write_parquet(directory / f"part.{number}.parquet")
    (tmp_path / "set/_SUCCESS").touch()

    run_prune(f"set --rule {rule} --per-class -o kept.parquet")

    combined = FRAME.with_columns(day=pl.Series(np.arange(200) // 102).cast(pl.String))
    keep = ob.prune(X, rule, labels=LABELS, per_class=True).keep
    assert pl.read_parquet("kept.parquet").equals(combined.filter(keep))


def test_missing_integer_in_last_partition_is_nan(small_partitions):
    pl.DataFrame({"count": [*range(300), None]}).write_parquet("gap.parquet")

    assert run_prune_json("gap.parquet --rule zscore")["discarded"] == [300]


def test_summary_names_classes_and_columns():
    keep = ob.prune(X[:, :2]).keep

    lines = run_prune("table.csv --exempt c4").stdout.splitlines()

    assert lines[0].startswith(f"kept {keep.sum()} of 200")
    assert lines[1].startswith(f"  class left: kept {keep[::2].sum()} of 100")
    assert lines[3:] == [
        "features (3): C3, Cz, C4",
        "exempt: C4",
        "label: label",
        "passed through: time (clock); id (id); label (label)",
    ]


def test_bounds_and_report_are_saved(tmp_path):
    run_prune("table.csv --label label --save-bounds bounds.json --report page.html")

    assert ob.Bounds.load("bounds.json").check(X, names=NAMES).keep.tolist() == KEEP.tolist()
    page = (tmp_path / "page.html").read_text("utf-8")
    outputs = "-o table-kept.csv --save-bounds bounds.json --report page.html"
    assert f"outlierbox prune table.csv {outputs} --label=label" in page


def test_saved_bounds_match_columns_by_name():
    run_prune("table.csv --rule auto --ignore Cz --save-bounds bounds.json")
    FRAME.select("C4", "Cz", pl.col("C3") * 3).write_csv("later.csv")
    expected = ob.prune(X[:, ::2], "auto").bounds.check(X[:, ::2] * [3, 1]).discarded

    result = run_prune_json("later.csv --bounds bounds.json")

    assert (result["columns"], result["discarded"]) == (["C3", "C4"], expected.tolist())
    assert len(expected) > 5
    FRAME.drop("C4").write_csv("fewer.csv")
    with pytest.raises(ValueError, match="table lacks: C4"):
        run_prune("fewer.csv --bounds bounds.json")
    with pytest.raises(ValueError, match="leave out --rule"):
        run_prune("later.csv --bounds bounds.json --rule auto")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_scores_are_written(suffix):
    run_prune(f"table.csv --scores score -o kept.{suffix} --discarded discarded.{suffix}")

    for name, rows in (("kept", KEEP), ("discarded", ~KEEP)):
        restored = open_table(f"{name}.{suffix}", ReadOptions())
        assert (
            restored.read_column(restored.column_names.index("score")).tolist()
            == ob.prune(X).scores[rows].tolist()
        )


def test_whole_groups_are_discarded():
    FRAME.with_columns(trial=np.arange(200) // 4).write_csv("trials.csv")

    discarded = run_prune_json("trials.csv --whole-groups")["discarded"]

    assert discarded == np.flatnonzero(~KEEP.reshape(-1, 4).all(axis=1).repeat(4)).tolist()


def test_recording_is_rejected(tmp_path):
    (tmp_path / "night.EDF").write_bytes(b"0       ")

    with pytest.raises(ValueError, match=r"a recording.*outlierbox run SCENARIO --source FILE"):
        run_prune("night.EDF")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o ./table.csv", "would change the input"),
        ("--report link.csv", "would change the input"),
        ("-o kept.csv --discarded kept.csv", "both write"),
        ("--scores score", "give -o"),
        ("-o kept.csv --scores C3", "has such a column"),
        ("-o kept.csv --scores score --rule mislabelled", "mislabelled"),
        ("-o kept.csv --whole-groups", "--group"),
        ("-o - --json", "both write"),
        ("-o kept.json", "end the name in one of .csv"),
        ("-o kept.csv --discarded discarded.npy", "end the name"),
        ("-o kept.csv --rule mislabelled --save-bounds b.json", "cannot be saved"),
        ("-o kept.csv --discarded nowhere/discarded.csv", "directory does not exist"),
    ],
)
def test_invalid_options_change_no_file(tmp_path, options, message):
    (tmp_path / "link.csv").hardlink_to("table.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises((ValueError, OSError), match=message):
        run_prune(f"table.csv {options}")

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_failed_write_keeps_old_output(tmp_path):
    FRAME.with_columns(tags=pl.lit([1, 2])).write_parquet("nested.parquet")
    (tmp_path / "kept.csv").write_bytes(b"old")

    with pytest.raises(ValueError, match=r"write \.parquet"):
        run_prune("nested.parquet -o kept.csv")

    assert (tmp_path / "kept.csv").read_bytes() == b"old"


def test_standard_streams_are_supported(run_cli):
    process = run_cli("prune", "-", "-o", "-", stdin=FRAME.write_csv())

    assert process.stdout == FRAME.filter(KEEP).write_csv()
    assert process.stderr.startswith(f"kept {KEEP.sum()} of 200")


def test_numpy_files_do_not_import_polars():
    script = """
import sys
from outlierbox.cli.prune import prune
prune("table.npy -o kept.npy".split(), standalone_mode=False)
prune("table.npz -o kept.npz --discarded discarded.npz".split(), standalone_mode=False)
assert "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("name", ["left.csv", "left-legacy.csv", "left.ov"])
def test_openvibe_files_round_trip(shared, name):
    path = shared / f"openvibe/files/generated/features-{name}"
    frame = openvibe.read_features(path)
    keep = ob.prune(frame.select("Feature 1", "Feature 2")).keep

    run_prune([str(path), "-o", f"kept{path.suffix}", "--discarded", "discarded.csv"])

    kept = openvibe.read_features(f"kept{path.suffix}")
    assert kept.select("Time", "Feature 2").equals(frame.filter(keep).select("Time", "Feature 2"))
    assert pl.read_csv("discarded.csv")["row"].to_list() == np.flatnonzero(~keep).tolist()
