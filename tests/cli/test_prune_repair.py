"""Every output of `prune` holds the values that `Verdict.get_values` gives."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import outlierbox as ob
from outlierbox.cli.compare import compare
from outlierbox.formats import openvibe
from outlierbox.formats.tables import ReadOptions, open_table, read_table, reader
from tests.support.commands import invoke_command, run_prune, run_prune_json

NAMES = ["C3", "Cz", "C4"]
LABELS = np.arange(120) % 2
X = np.round(np.random.default_rng(0).normal(size=(120, 3)) + LABELS[:, None], 3)
X[[5, 60, 119], [0, 1, 2]] = 90
X[7, 1] = np.nan
FRAME = pl.from_numpy(X, NAMES).with_columns(label=LABELS)
VERDICT = ob.prune(X, "repair", labels=LABELS, names=NAMES)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "PARTITION_VALUES", "MAX_IN_MEMORY_VALUES", "MAX_PRELOADED_VALUES":
        monkeypatch.setattr(reader, name, 100)
    FRAME.write_csv("in.csv")


def read_values(path):
    return ob.prune(read_table(path).values, "none").get_values()


@pytest.mark.parametrize("output", ["csv", "tsv", "npy", "npz", "mat", "parquet", "xlsx"])
@pytest.mark.parametrize("table", ["csv", "npz", "parquet"])
def test_outputs_hold_repaired_values(table, output):
    FRAME.write_parquet("in.parquet")
    np.savez("in.npz", X=X, y=LABELS)

    run_prune(f"in.{table} --rule repair -o out.{output}")

    assert read_values(f"out.{output}").tolist() == VERDICT.get_values().tolist()
    assert VERDICT.get_values().max() < 20


@pytest.mark.parametrize(("separator", "decimal"), [(";", ","), ("  ", "."), (",", ".")])
def test_only_repaired_cells_of_text_change(separator, decimal):
    def format_table(values, labels):
        rows = [
            ['""', *(str(value).replace(".", decimal) for value in row), str(label)]
            for row, label in zip(values.tolist(), labels, strict=True)
        ]
        rows[5][0] = f'"a{separator}b"'
        rows.insert(3, ["blink", "NA", "NA", "NA", "0"])
        lines = map(separator.join, [["note", *NAMES, "label"], *rows])
        return "\r\n".join(["# simulated", *lines]).encode()

    Path("in.txt").write_bytes(
        format_table(VERDICT.table.to_array()[VERDICT.keep], np.delete(LABELS, 7))
    )
    VERDICT.bounds.save("bounds.json")

    run_prune("in.txt --bounds bounds.json -o out.txt")

    expected = format_table(VERDICT.get_values(), np.delete(LABELS, 7))
    assert Path("out.txt").read_bytes() == expected


def test_saved_bounds_repair_columns_by_name():
    run_prune("in.csv --rule repair --save-bounds bounds.json")
    FRAME.select(reversed(NAMES)).write_csv("later.csv")

    run_prune("later.csv --bounds bounds.json -o out.csv")

    assert read_values("out.csv")[:, ::-1].tolist() == VERDICT.get_values().tolist()


def test_native_formats_hold_repaired_values():
    header = "".join(f"@attribute {name} real\n" for name in NAMES) + "@attribute c {0,1}\n@data\n"
    Path("in.arff").write_text(
        header + FRAME.fill_nan(None).write_csv(include_header=False, null_value="?")
    )
    openvibe.write_features(FRAME.drop("label"), "in.ov")

    run_prune("in.arff --rule repair -o out.arff")
    run_prune("in.ov --rule repair -o out.ov")

    assert read_values("out.arff").tolist() == VERDICT.get_values().tolist()
    assert read_values("out.ov").tolist() == ob.prune(X, "repair").get_values().tolist()


@pytest.mark.parametrize("output", ["npz", "parquet"])
def test_transposed_integers_become_floats(output):
    counts = np.nan_to_num(X * 100).astype("i2")
    np.savez("in.npz", X=counts.T, channels=NAMES)

    run_prune(f"in.npz --rule repair --exempt Cz -o out.{output}")

    expected = ob.prune(counts, "repair", exempt=[1]).get_values()
    assert read_values(f"out.{output}").tolist() == expected.tolist()


def test_summary_names_selection_scores_and_repairs():
    expected = ob.prune(X, "cv", labels=LABELS)

    result = run_prune_json("in.csv --rule cv")
    text = run_prune("in.csv --rule cv").stdout

    assert (result["rule"], result["selected_rule"]) == ("cv", expected.selected_rule)
    assert result["selections"][0]["scores"] == expected.bounds.selections[0].scores
    assert expected.bounds.selections[0].format_line() in text
    result = run_prune_json("in.csv --rule repair")
    assert (result["repaired"], result["repaired_rows"]) == (
        len(VERDICT.repaired),
        VERDICT.repaired.tolist(),
    )


def test_compare_tries_repair_and_cv():
    result = invoke_command(compare, "in.csv", "--rule", "repair", "--rule", "cv")

    assert {"repair", "cv"} <= set(result.stdout.split())


@pytest.mark.parametrize("suffix", ["csv", "npz", "mat", "parquet", "xlsx"])
def test_kept_column_follows_new_verdict(suffix):
    FRAME.with_columns(kept=np.arange(120) % 4 == 3).write_csv("batch.csv")

    run_prune(f"batch.csv --rule iqr -o true.{suffix} --discarded false.{suffix}")

    for flag in "true", "false":
        table = open_table(f"{flag}.{suffix}", ReadOptions())
        flags = table.read_column(table.column_names.index("kept"))
        assert {str(cell).lower() for cell in flags} == {flag}
