import pickle

import pytest

from outlierbox._utils.errors import (
    InputError,
    InvalidParameterError,
    format_parameter,
    prefix_errors,
    translate_read_errors,
    use_option_spelling,
)


@pytest.fixture(autouse=True)
def restore_python_spelling():
    yield
    use_option_spelling(False)


@pytest.mark.parametrize(
    ("arguments", "python_spelling", "option_spelling"),
    [
        (("offer_for",), "offer_for", "--offer-for"),
        (("labels",), "labels", "--label"),
        (("header", 0), "header=0", "--header 0"),
        (("sheet", "Run1"), "sheet='Run1'", "--sheet Run1"),
        (("transpose", True), "transpose=True", "--transpose"),
        (("transpose", False), "transpose=False", "--no-transpose"),
    ],
)
def test_format_parameter_follows_interface(arguments, python_spelling, option_spelling):
    assert format_parameter(*arguments) == python_spelling
    use_option_spelling()
    assert format_parameter(*arguments) == option_spelling


def test_invalid_parameter_error_survives_pickling():
    error = pickle.loads(pickle.dumps(InvalidParameterError("offer_for", "must be positive")))
    assert error.parameter == "offer_for"
    assert str(error) == "offer_for must be positive"


def test_reader_failure_names_file_once():
    message = r"^a\.edf: the file is cut short, damaged or not EDF \(AssertionError\)$"
    with (
        pytest.raises(InputError, match=message),
        prefix_errors("a.edf"),
        prefix_errors("a.edf"),
        translate_read_errors("EDF"),
    ):
        raise AssertionError
