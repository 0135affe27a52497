"""Parsing of text cells as numbers. A cell that is neither a number nor missing is invalid."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from ..._utils.errors import InputError, format_parameter

# Includes the error cells of spreadsheets in any language, such as #DIV/0!.
MISSING_PATTERN = r"(?i)^(na|n/a|#n/?[av]|<na>|null|none|\?|#\S+[!?])?$"
# Tuned: a column with one number in this many cells is numeric, so that typos cannot hide it.
MAX_CELLS_PER_NUMBER = 10

_COMMA_NUMBER = r"^[-−+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?$"
_AMBIGUOUS_COMMA_NUMBER = r"^[-−+]?[1-9][0-9]{0,2},[0-9]{3}$"
# Thousands separators, negatives in parentheses and the like. Dates have other digit groups.
_FORMATTED_NUMBER = r"^[-−+(]?\d+([\s.,'’]\d{3})*([.,．]\d+)?[-)]?$"  # noqa: RUF001
_ANY_NUMBER = re.compile(
    rf"[-−+]?((\d+[.,]?\d*|[.,]\d+)(e[-−+]?\d+)?|nan|inf|infinity)|{_FORMATTED_NUMBER}",
    re.IGNORECASE,
)


class ParsedColumn(NamedTuple):
    """`numbers` is Int64 or Float64, and null for missing cells and at `invalid_rows`."""

    numbers: pl.Series
    invalid_rows: pl.Series


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in any notation, even one that `parse_numbers` rejects."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor missing."""
    return not is_number(cell) and not re.match(MISSING_PATTERN, cell)


def detect_decimal_comma(columns: Iterable[pl.Series]) -> bool:
    """Return whether a numeric column has a comma that cannot be a thousands separator."""
    for column in columns:
        if column.dtype == pl.String and column.str.contains(",", literal=True).any():
            cells = column.str.strip_chars()
            is_ambiguous = cells.str.contains(_AMBIGUOUS_COMMA_NUMBER)
            has_decimal_comma = (cells.str.contains(_COMMA_NUMBER) & ~is_ambiguous).any()
            if has_decimal_comma and is_numeric_column(column, parse_numbers(column, True)):
                return True
    return False


def parse_numbers(column: pl.Series, has_decimal_comma: bool) -> ParsedColumn:
    """Parse a `column` of strings as integers if possible, else as floats."""
    if has_decimal_comma:  # swapping the two characters makes a cell with a point invalid
        column = column.str.replace_many([",", "."], [".", ","])
    for dtype in (pl.Int64, pl.Float64):
        numbers = column.cast(dtype, strict=False)
        if numbers.null_count() == column.null_count():
            return ParsedColumn(numbers, pl.Series(dtype=pl.UInt32))
    cells = column.str.strip_chars().str.replace_all("−", "-", literal=True)
    floats = cells.cast(pl.Float64, strict=False)
    integers = cells.cast(pl.Int64, strict=False)
    is_invalid = floats.is_null() & ~cells.str.contains(MISSING_PATTERN)
    numbers = integers if integers.count() == floats.count() else floats
    return ParsedColumn(numbers, is_invalid.arg_true())


def is_numeric_column(column: pl.Series, parsed: ParsedColumn) -> bool:
    """Return whether enough non-missing cells of `column` are numbers, in any notation."""
    valid_count = parsed.numbers.count()
    if parsed.invalid_rows.is_empty():
        return valid_count > 0 or column.is_empty()
    invalid_cells = column.gather(parsed.invalid_rows).str.strip_chars()
    number_count = valid_count + int(invalid_cells.str.contains(_FORMATTED_NUMBER).sum())
    return MAX_CELLS_PER_NUMBER * number_count >= valid_count + len(invalid_cells)


def make_invalid_cell_error(
    cell: str, row_number: int, column_name: str, has_decimal_comma: bool
) -> InputError:
    if not is_number(cell.strip()):
        fix = "correct the cell or its row"
    elif has_decimal_comma:
        fix = "write numbers like -1234,5, since other cells have a decimal comma"
    else:
        fix = "write numbers like -1234.5"
    return InputError(
        f"row {row_number}, column {column_name!r} holds {cell[:60]!r}, which is not a valid "
        f"number; {fix}, or exclude the column with {format_parameter('ignore')}"
    )


def parse_if_lossless(column: pl.Series, has_decimal_comma: bool) -> pl.Series:
    """Parse `column` as numbers, unless that loses information, as it would for the id 007."""
    if column.dtype != pl.String:
        return column
    numbers, invalid_rows = parse_numbers(column, has_decimal_comma)
    cells = column.str.strip_chars()
    lossy_pattern = r"^0\d" if numbers.dtype == pl.Int64 else r"^0\d|^\d{16,}$"
    if len(invalid_rows) or not numbers.count() or cells.str.contains(lossy_pattern).any():
        return cells
    return numbers
