"""`read_table` gives the same table for every variant of a file, or an error with the cause."""

import csv
import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from outlierbox._utils.errors import InputError
from outlierbox.formats.tables import read_table
from outlierbox.formats.tables import text as text_reader

CSV_TEXT = "Time,Label,C3 µV,Cz\n0.0,left,1.5,-20\n0.5,répos,2.25,30\n1.0,left,-3.125,40\n"
VALUES = [[1.5, -20], [2.25, 30], [-3.125, 40]]
ROWS = [["Time", "Label", "C3 µV", "Cz"]] + [
    [time, label, *values]
    for time, label, values in zip([0, 0.5, 1], ["left", "répos", "left"], VALUES, strict=True)
]


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return write_and_read


def save_to_bytes(save, *arguments, **arrays):
    file = io.BytesIO()
    save(file, *arguments, **arrays)
    return file.getvalue()


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return save_to_bytes(book.save)


def assert_expected_table(table):
    assert table.values.tolist() == VALUES
    assert table.names == ["C3 µV", "Cz"]
    assert table.labels.tolist() == ["left", "répos", "left"]
    assert table.times.tolist() == [0, 0.5, 1]


TEXT_VARIANTS = {
    "clean": CSV_TEXT,
    "tabs": CSV_TEXT.replace(",", "\t"),
    "decimal comma": CSV_TEXT.replace(",", ";").replace(".", ","),
    "spaces after commas": CSV_TEXT.replace(",", ", "),
    "Windows line ends": CSV_TEXT.replace("\n", "\r\n"),
    "old Mac line ends": CSV_TEXT.replace("\n", "\r"),
    "no last line end": CSV_TEXT.strip(),
    "byte-order mark": CSV_TEXT.encode("utf-8-sig"),
    "UTF-16": CSV_TEXT.encode("utf-16"),
    "Windows-1252": CSV_TEXT.encode("cp1252"),
    "title": "Band power, session 1\n\n" + CSV_TEXT,
    "export details": "Subject,7\nRate,160\n" + CSV_TEXT,
    "Excel's hint": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "a row of units": CSV_TEXT.replace("Cz\n", "Cz\ns,,µV,[µV²/Hz]\n"),
    "a row of dashes": CSV_TEXT.replace("Cz\n", "Cz\n-,-,-,-\n"),
    "a total and a mean": CSV_TEXT + "Total,,0.625,50\nMean,,0.2,16.7\n",
    "empty rows": CSV_TEXT.replace("\n", "\n\n  \n,,,\n"),
    "empty last column": CSV_TEXT.replace("\n", ",\n"),
    "code fence": f"```csv\n{CSV_TEXT}```\n",
    "typographic minus": CSV_TEXT.replace("-", "−"),
    "separate accents": CSV_TEXT.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_same_table(read_content, variant):
    assert_expected_table(read_content(TEXT_VARIANTS[variant], "TABLE [1].CSV"))


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_memory_mapped_text_gives_same_table(read_content, monkeypatch, variant):
    monkeypatch.setattr(text_reader, "MIN_MAPPED_BYTES", 1)

    assert_expected_table(read_content(TEXT_VARIANTS[variant], "TABLE [1].CSV"))


@given(
    st.integers(1, 150),
    st.integers(2, 5),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", ",,"]),
    st.booleans(),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_dialects_round_trip_exactly(
    tmp_path_factory, row_count, column_count, separators, has_header, quoting
):
    X = np.random.default_rng(row_count).normal(size=(row_count, column_count)) * 10.0 ** (
        row_count % 20 - 12
    )
    path = tmp_path_factory.mktemp("dialect") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separators[0], quoting=quoting)
        writer.writerows([[f"C{i}" for i in range(column_count)]] * has_header)
        writer.writerows([repr(v).replace(".", separators[1]) for v in row] for row in X.tolist())

    assert read_table(path).values.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5,-20\n2.25,30\n-3.125,40\n", None),
        ("# a b\n 1.5  -20\n2.25   30\n-3.125 40\n", ["a", "b"]),
        ("0,1\n1.5,-20.0\n2.25,30.0\n-3.125,40.0\n", None),
        (",0,1\n0,1.5,-20\n1,2.25,30\n2,-3.125,40\n", ["0", "1"]),
        ("label,8,10.5\na,1.5,-20\nb,2.25,30\na,-3.125,40\n", ["8", "10.5"]),
        ("1,5 -20\n2,25 30\n-3,125 40\n", None),
        ("1,5 -20 left\n2,25 30 up\n-3,125 40 left\n", None),
        ("1.5,-20,class 1\n2.25,30,class 2\n-3.125,40,class 1\n", None),
        ("a,a\n1.5,-20\n2.25,30\n-3.125,40\n", ["a", "a (2)"]),
        ("acc_x,y\n1.5,-20\n2.25,30\n-3.125,40\n", ["acc_x", "y"]),
        ("x,y\n1.5,-20\n2.25,30\n-3.125,40\n", ["x", "y"]),
    ],
)
def test_header_is_detected(read_content, text, names):
    table = read_content(text)

    assert (table.values.tolist(), table.names) == (VALUES, names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1.5,2\n\n2.5,oops\n3.5,4\n", "row 4, column 'b' holds 'oops'"),
        ("a,b\noops,2\n2.5,3\n3.5,4\n", "row 2, column 'a' holds 'oops'"),
        ("a,b\n" + "1.5,2.5\n" * 300 + "oops,1\n", "row 302, column 'a'"),
        ("8,10,12\n5,3,9\n4,9,1\n7,7,2\n6,1,5\n9,2,2\n", "set header=1 or header=0"),
        ('a,b\n"1,234.5",2\n"2,345.5",3\n', "row 2, column 'a' .* like -1234.5"),
        ("a;b\n1,234;2\n2,345;3\n", "row 2, column 'a' holds '1,234'"),
        ("a;b\n1,5;1.234\n2,5;987\n", "row 2, column 'b' .* decimal comma"),
        ("a,b\n1,2\n1,234.5,3\n4,5\n6,7\n8,9\n", "row 3 has 3 cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,2,3\n", "row 302 has 3 cells"),
        ("a,b\n" + "1,x\n" * 300 + '2,"y\n3,z\n', "row 302 has an unmatched quote"),
        ("power\n1,5\n2,5\n", "row 1 names 1 of the 2 columns"),
        ('a,b\n1.5,2.5\n3.5,"', "row 3 has an unmatched quote"),
        ("a,*\n1,2\n", "cannot be named"),
        ("name,colour\nx,red\n", "no column is left"),
        ("", "empty"),
        (save_to_bytes(np.savez, X=[1]), "unpack an archive"),
        (save_to_bytes(np.save, np.zeros((9, 9))), "not text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_text_error_names_cause(read_content, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_content(text)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_wide_table_keeps_all_columns(read_content, suffix):
    values = (np.arange(3600).reshape(3, 1200) / 8).tolist()
    rows = [[f"f{i}" for i in range(1200)], *values]
    text = "\n".join(";".join(map(str, row)) for row in rows).replace(".", ",")

    table = read_content(text if suffix == "csv" else make_workbook(Data=rows), f"table.{suffix}")

    assert table.values.tolist() == values


def test_transposing_only_row_names_is_rejected(read_content):
    with pytest.raises(InputError, match="no values to transpose"):
        read_content("channel\nC3\nC4\n", transpose=True)


def test_missing_values_are_nan(read_content):
    table = read_content("a,b\n1,2\n,3\nNA,4\nn/a,5\nNaN,6\n#DIV/0!,7\n?,8\n")

    assert np.isnan(table.values[:, 0]).tolist() == [False] + [True] * 6


def test_column_selectors(read_content):
    text = "Time (s),SubjectID,trial,Event Id,note,reaction time,C3,C4\n1,2,3,4,ok,5,6,7\n"

    assert read_content(text).names == ["reaction time", "C3", "C4"]
    assert read_content(text).groups.tolist() == [3]
    assert read_content(text, ignore=["c*"]).names == ["reaction time"]
    assert read_content(text, columns=["trial", 7]).names == ["trial", "C4"]
    assert read_content(text, columns=["5-7"]).names == ["reaction time", "C3", "C4"]
    assert read_content(text, ignore=["reaction time-C3"]).names == ["C4"]
    assert read_content(text, label="c3").names == ["reaction time", "C4"]
    with pytest.raises(ValueError, match=r"no column 'C5'; the columns are Time \(s\), Sub"):
        read_content(text, columns=["C5"])


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": ROWS},
        {"Notes": [["Version", 2]], "Data": ROWS},
        {
            "Data": [
                ["Title"],
                [],
                *([None, *row] for row in ROWS[:2]),
                [],
                *([None, *row] for row in ROWS[2:]),
            ]
        },
        {"Data": [ROWS[0], ["s", None, "µV", "µV"], *ROWS[1:], ["Total", None, 0.625, 50]]},
        {"Data": [list(map(str, row)) for row in ROWS]},
    ],
)
def test_workbook_variants_give_same_table(read_content, sheets):
    assert_expected_table(read_content(make_workbook(**sheets), "table.xlsx"))


def test_hidden_sheet_is_read_only_by_name(read_content):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook(Data=ROWS, Old=[["a"]] + [[1.5]] * 50)))
    book["Old"].sheet_state = "hidden"

    assert_expected_table(read_content(save_to_bytes(book.save), "table.xlsx"))
    assert read_content(save_to_bytes(book.save), "table.xlsx", sheet="Old").names == ["a"]


def test_distant_cell_is_rejected(read_content):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook(Data=ROWS)))
    book["Data"]["BZ1048576"].number_format = "0.00"
    assert_expected_table(read_content(save_to_bytes(book.save), "table.xlsx"))

    book["Data"]["BZ1048576"] = 1
    with pytest.raises(ValueError, match="reaches cell BZ1048576"):
        read_content(save_to_bytes(book.save), "table.xlsx")


def test_false_array_shape_is_rejected(read_content):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("X.npy", save_to_bytes(np.lib.format.write_array_header_1_0, header))

    with pytest.raises(ValueError, match="false size"):
        read_content(file.getvalue(), "table.npz")


def test_repeated_summary_title_is_a_class(read_content):
    assert read_content("label,a\nrest,1\nmax,2\nmax,3\n").labels.tolist() == ["rest", "max", "max"]


def test_frequency_header_is_detected(read_content):
    table = read_content("8,10,12\n" + "0.51,0.33,0.12\n" * 6)

    assert (table.names, len(table.values)) == (["8", "10", "12"], 6)


def test_options_resolve_ambiguous_text(read_content):
    numbers = "8,10,12\n5,3,9\n4,9,1\n7,7,2\n6,1,5\n9,2,2\n"

    assert read_content(numbers, header=1).names == ["8", "10", "12"]
    assert read_content(numbers, header=0).values[0].tolist() == [8, 10, 12]
    assert read_content("Day 1\n" + numbers, header=0).values[0].tolist() == [8, 10, 12]
    assert read_content("old,names\na,b\n1,2\n3,4\n", header=2).names == ["a", "b"]
    assert read_content("power\n1,5\n2,5\n", separator="tab").values.tolist() == [[1.5], [2.5]]
    assert read_content("a:b\n1:2\n", separator=":").values.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="set separator if"):
        read_content("a:b\n1:2\n")
    with pytest.raises(ValueError, match="one character"):
        read_content(numbers, separator="::")
    with pytest.raises(ValueError, match="variable is only for"):
        read_content(numbers, variable="X")


@pytest.mark.parametrize(
    ("name", "cells", "first"),
    [
        ("time (ms)", ["1000", "1500"], 1),
        ("t_us", ["1000000", "1500000"], 1),
        ("Timestamp", ["1930000000000", "1930000000500"], 1930000000),
        ("TimeStamp", ["1970-01-02 00:00:00.000", "1970-01-02 00:00:00.500"], 86400),
        ("time", ["04/03/2031 12:59:59.750 PM", "04/03/2031 1:00:00.250 PM"], 46799.75),
        ("time", ["2031-03-04T00:00:01Z", "2031-03-04T00:00:01.5Z"], 1),
        ("time", ["23:59:59.750", "00:00:00.250"], 86399.75),
    ],
)
def test_times_are_converted_to_seconds(read_content, name, cells, first):
    table = read_content(f"{name},C3\n{cells[0]},1\n{cells[1]},2\n")

    assert table.times.tolist() == [first, first + 0.5]


def test_invalid_time_is_reported(read_content, caplog):
    assert read_content("time,C3\n0.5,1\nabout 1,2\n1.5,3\n").times is None
    assert "'about 1' is not a valid number" in caplog.text


def test_mixed_sheet_column_keeps_precision(read_content):
    table = read_content(
        make_workbook(Data=[["power"], [1.25e-12], ["2.5"], [1 / 3]]), "table.xlsx"
    )

    assert table.values[:, 0].tolist() == [1.25e-12, 2.5, 1 / 3]


def test_invalid_sheet_cell_error_names_row(read_content):
    with pytest.raises(ValueError, match="row 5, column 'b' holds 'oops'"):
        read_content(
            make_workbook(Data=[[], ["a", "b"], [1, 2], [3, 4], [5, "oops"]]), "table.xlsx"
        )


def test_npz_and_mat_use_same_keys(read_content):
    arrays = {"X": VALUES, "y": ["left", "répos", "left"], "time": [0, 0.5, 1]}
    arrays |= {"channels": ["C3 µV", "Cz"], "run": [4.0, 4.0, 8.0]}
    cells = arrays | {"y": np.array(arrays["y"], object)}
    files = (
        save_to_bytes(np.savez, **arrays),
        save_to_bytes(savemat, arrays),
        save_to_bytes(savemat, cells),
    )

    for content, name in zip(files, ["t.npz", "t.mat", "t.mat"], strict=True):
        table = read_content(content, name, group="run")
        assert_expected_table(table)
        assert table.groups.tolist() == [4, 4, 8]
        assert table.groups.dtype.kind == "i"


def test_row_names_do_not_transpose_matrix(read_content):
    table = read_content(
        save_to_bytes(np.savez, X=np.eye(3, 9), names=["S1", "S2", "S3"]), "table.npz"
    )

    assert table.values.shape == (3, 9)


def test_matrix_column_can_be_label(read_content):
    table = read_content(save_to_bytes(np.save, VALUES), "table.npy", label="1")

    assert (table.values.shape, table.labels.tolist()) == ((3, 1), [-20, 30, 40])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.array([[{}]])}, "pickled"),
        ({"a": VALUES, "b": VALUES}, r"with variable; the file holds a \(3 × 2\), b"),
        ({"X": np.array(VALUES) * 1j, "y": [1, 2, 3]}, "real numbers, not complex"),
        ({"y": [1, 2, 3]}, "with variable"),
        ({"X": VALUES, "y": [1, 2]}, "X has 3 rows"),
        ({"X": np.zeros((2, 3, 4, 5))}, "2 dimensions"),
    ],
)
def test_invalid_arrays_are_rejected(read_content, arrays, message):
    with pytest.raises(ValueError, match=message):
        read_content(save_to_bytes(np.savez, **arrays), "table.npz")


FILES = {
    "npy": save_to_bytes(np.save, VALUES),
    "npz": save_to_bytes(np.savez_compressed, X=VALUES),
    "mat": save_to_bytes(savemat, {"X": VALUES}),
    "parquet": save_to_bytes(pl.DataFrame(VALUES, orient="row", strict=False).write_parquet),
    "xlsx": make_workbook(Data=ROWS),
}


@pytest.mark.parametrize("suffix", FILES)
def test_truncated_files_are_rejected(read_content, suffix):
    content = FILES[suffix]
    for length in [*range(1, len(content) - 8, len(content) // 12), len(content) - 8]:
        with pytest.raises(ValueError, match=f"table.{suffix}: "):
            read_content(content[:length], f"table.{suffix}")


def test_random_text_is_read_or_rejected(read_content):
    tokens = [*',;\t"\n\n\n\r #\0µ', "1", "2.5", "a", "label", "nan"]
    rng = random.Random(0)
    accepted_count = 0
    for _ in range(300):
        with suppress(InputError):
            table = read_content("".join(rng.choices(tokens, k=rng.randrange(31))))
            assert table.values.dtype.kind in "if"
            accepted_count += 1

    assert 30 <= accepted_count <= 270


def test_label_spellings_are_merged(read_content, caplog):
    typed = ["Left", "left", "left.", "left", "\uff4ceft", "A", "a"]
    table = read_content("label,x\n" + "".join(f"{label},1\n" for label in typed))
    assert table.labels.tolist() == ["left"] * 5 + ["A", "a"]
    assert "'Left' as 'left'" in caplog.text
