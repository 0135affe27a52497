"""Each rule that detects a header, a headset or the feature matrix, tested on its own."""

import numpy as np
import pytest

from outlierbox.formats.tables import arrays, devices, layout

FLOAT_ROWS = ["0.51,0.33,0.12"] * 6
INTEGER_ROWS = ["5,3,9", "4,9,1"] * 3
UNIX_TIME = "1930000000.5"


@pytest.mark.parametrize(
    ("rule", "first_row", "data_rows", "expected"),
    [
        (layout.has_no_numeric_column, "a,b,c", [], True),
        (layout.has_no_numeric_column, "a,b,c", FLOAT_ROWS, False),
        (layout.has_text_above_numbers, "a,b,3", FLOAT_ROWS, True),
        (layout.has_text_above_numbers, "a,2,3", FLOAT_ROWS, False),
        (layout.has_text_above_numbers, "NA,NA,NA", FLOAT_ROWS, False),
        (layout.has_numbers_beside_metadata_name, "label,8,10.5", FLOAT_ROWS, True),
        (layout.has_numbers_beside_metadata_name, "label,10.5,8", FLOAT_ROWS, False),
        (layout.has_numbers_beside_metadata_name, "left,8,10.5", FLOAT_ROWS, False),
        (layout.has_pandas_default_names, "0,1,2", FLOAT_ROWS, True),
        (layout.has_pandas_default_names, ",0,1", INTEGER_ROWS, True),
        (layout.has_pandas_default_names, "0,1,2", INTEGER_ROWS, False),
        (layout.has_frequency_names, "8,10,12", FLOAT_ROWS, True),
        (layout.has_frequency_names, "8,12,10", FLOAT_ROWS, False),
        (layout.has_frequency_names, "8,10,13", INTEGER_ROWS, False),
    ],
)
def test_header_rule(rule, first_row, data_rows, expected):
    head = layout.TableHead([line.split(",") for line in [first_row, *data_rows]])

    assert rule(head, 0) is expected


@pytest.mark.parametrize(
    ("preamble", "expected"),
    [
        ("%OpenBCI\n%Number of channels = 4", devices.BoardLayout(range(1, 5))),
        ("%OpenBCI", devices.BoardLayout(range(1, 9))),
        ("", None),
    ],
)
def test_openbci_rule(preamble, expected):
    sample = devices.ExportSample([["1"] * 13], preamble, ",")

    assert devices.detect_openbci_gui(sample) == expected


@pytest.mark.parametrize(
    ("time_column", "separator", "expected"),
    [
        (22, ",", devices.BoardLayout(range(1, 9))),
        (6, "\t", devices.BoardLayout(range(1, 5))),
        (6, ",", None),
        (7, "\t", None),
    ],
)
def test_brainflow_rule(time_column, separator, expected):
    sample = devices.ExportSample([[*["1"] * time_column, UNIX_TIME, "0"]], "", separator)

    assert devices.detect_brainflow(sample) == expected


@pytest.mark.parametrize(
    ("counter_step", "validation", "expected"),
    [(1, "1", devices.UNICORN_LAYOUT), (2, "1", None), (1, "0", None)],
)
def test_unicorn_rule(counter_step, validation, expected):
    rows = [[*["0.5"] * 15, str(index * counter_step), validation] for index in range(5)]

    assert devices.detect_unicorn_recorder(devices.ExportSample(rows, "", ",")) == expected


ARRAYS = {
    "X": np.zeros((4, 2)),
    "data.x": np.zeros((4, 2)),
    "mask": np.zeros((4, 2), bool),
    "epochs": np.zeros((4, 2, 3)),
    "power": np.zeros((4, 1)),
    "y": np.zeros(4),
}


@pytest.mark.parametrize(
    ("rule", "expected_keys"),
    [
        (arrays.find_top_level_x, ["X"]),
        (arrays.find_nested_x, ["X", "data.x"]),
        (arrays.find_numeric_tables, ["X", "data.x"]),
        (arrays.find_matrices, ["X", "data.x", "mask", "epochs"]),
        (arrays.find_non_metadata_arrays, ["X", "data.x", "mask", "epochs", "power"]),
    ],
)
def test_matrix_rule(rule, expected_keys):
    assert rule(ARRAYS) == expected_keys


@pytest.mark.parametrize(
    ("keys", "expected_key"),
    [
        (["data.x", "X"], "X"),
        (["epochs", "data.x"], "data.x"),
        (["power", "epochs"], "epochs"),
        (["y", "power"], "power"),
    ],
)
def test_first_matching_matrix_rule_decides(keys, expected_key):
    assert arrays.select_matrix_key({key: ARRAYS[key] for key in keys}, None) == expected_key
