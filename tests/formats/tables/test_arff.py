"""Every form of ARFF that Weka reads gives the same table, and an invalid row is named."""

import pytest

from outlierbox.formats.tables import read_table

TEXT = (
    "@relation r\n@attribute 'alpha C3' real\n@attribute b numeric\n"
    "@attribute class {rest,'left hand'}\n@data\n1.5,0,rest\n-2.5,4,'left hand'\n"
)
VARIANTS = {
    "quoted nominal": TEXT,
    "double quotes": TEXT.replace("'", '"'),
    "spaces in braces": TEXT.replace("{", "{ ").replace("}", " }").replace(",", " , "),
    "no space before brace": TEXT.replace(" {", "{"),
    "no commas": TEXT.replace(",", " "),
    "tabs": TEXT.replace(",", "\t"),
    "comments": TEXT.replace("\n", " % it's a note\n"),
    "weights": TEXT.replace("rest\n", "rest,{0.5}\n"),
    "sparse": TEXT.replace("1.5,0,rest", "{0 1.5}"),
    "integer type": TEXT.replace("numeric", "INTEGER"),
    "string": TEXT.replace("r\n", "r\n@attribute s string\n", 1)
    .replace("\n1.5", "\n'5%, \\'a\\'',1.5")
    .replace("\n-2.5", "\n7,-2.5"),
}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "table.arff").write_text(text)
        return read_table(tmp_path / "table.arff")

    return write_and_read


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_same_table(read_text, variant):
    table = read_text(VARIANTS[variant])

    assert (table.names, table.values.tolist()) == (["alpha C3", "b"], [[1.5, 0], [-2.5, 4]])
    assert table.labels.tolist() == ["rest", "left hand"]


@pytest.mark.parametrize(
    ("date_format", "cell", "expected_seconds"),
    [
        ("", "1970-01-02T00:00:01", 86401),
        ('"yyyy-MM-dd HH:mm:ss.SSS"', '"1970-01-01 00:00:01.250"', 1.25),
        ("yyyyMMdd", "19700102", 86400),
        ("'EEE, d MMM yyyy HH:mm:ss Z'", "'Thu, 1 Jan 1970 00:00:02 +0000'", 2),
    ],
)
def test_dates_are_times(read_text, date_format, cell, expected_seconds):
    table = read_text(f"@attribute t date {date_format}\n@attribute a real\n@data\n{cell},1.5\n")

    assert (table.names, table.times.tolist()) == (["a"], [expected_seconds])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "1,5", "line 6 has 4 values, but the header declares 3"),
        ("-2.5,4", "-2.5", "line 7 has 2 values"),
        ("-2.5", "oops", "line 7, attribute 'alpha C3' holds 'oops'"),
        ("0,rest", "0,sleep", "line 6, attribute 'class' holds 'sleep'"),
        ("0,rest", "0,'rest", "line 6 has an unmatched quote"),
        ("1.5,0,rest", "{3 1}", "indices from 0 to 2"),
        ("numeric", "relational", "attribute b is relational"),
        ("'alpha C3'", "alpha C3", "line 2: .* in quotes"),
        ("@data\n", "", "line 5 starts with '1.5'"),
    ],
)
def test_error_names_line_and_cause(read_text, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_text(TEXT.replace(old, new))
