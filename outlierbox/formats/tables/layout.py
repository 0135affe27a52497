"""Detection of the header row and the first data row of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..column_roles import Role, infer_role_from_name, is_eeg_name
from .columns import is_metadata_name, validate_frame_names
from .numbers import is_number, is_text

HEAD_ROWS = 100  # the number of leading rows from which the layout is detected
MAX_SAMPLE_CELLS = 5000
MIN_SAMPLE_ROWS = 3

_EMOTIV_PREFIX = "title:"
_COMMENT_PREFIXES = ("#", "%", _EMOTIV_PREFIX)
_UNIT = re.compile(
    r"[(\[]?(([µμumnk]|micro|milli)?(v|volts?|s|sec|hz|g|t|ohm|ω)|db|deg|°c?|%|a\.?u\.?|bpm|rad)"
    r"(\^?[2²])?(/\S+)?[)\]]?|[(\[].*[)\]]|[-–]+",
    re.IGNORECASE,
)

type Row = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """`data_start` is the index of the first data row. `header` is None without column names."""

    data_start: int
    header: Row | None


class TableHead:
    """The leading `rows` of a table. The last of them, `sample_rows`, are assumed to be data."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.nonempty_indices = [index for index, row in enumerate(rows) if any(row)]
        if not self.nonempty_indices:
            raise InputError("the table is empty")
        second_half = self.nonempty_indices[len(self.nonempty_indices) // 2 :]
        sample_size = max(MAX_SAMPLE_CELLS // len(rows[second_half[-1]]), MIN_SAMPLE_ROWS)
        self.sample_rows = [rows[index] for index in second_half[-sample_size:]]

        filled_counts = self._count_cells(bool)
        self.column_count = len(filled_counts)
        self.numeric_columns = sorted(
            column
            for column, count in self._count_cells(is_number).items()
            if 2 * count >= filled_counts[column]
        )
        dense_columns = sorted(
            column for column, count in filled_counts.items() if 2 * count > len(self.sample_rows)
        )
        # pandas writes no name for the first column, its index.
        self._required_columns = dense_columns[1:] or dense_columns

    def get_numeric_column_cells(self, row: Row) -> list[str]:
        return [row[column] for column in self.numeric_columns if column < len(row)]

    def get_numbers(self, row: Row) -> list[str]:
        """Return the cells of `row` that are numbers and lie in a numeric column."""
        return [cell for cell in self.get_numeric_column_cells(row) if is_number(cell)]

    def count_text_cells(self, row: Row) -> int:
        """Count the cells of `row` that are text and lie in a numeric column."""
        return sum(map(is_text, self.get_numeric_column_cells(row)))

    def spans_table(self, row: Row) -> bool:
        """Return whether `row` fills the columns that most data rows fill, unlike a title."""
        is_complete = all(column < len(row) and row[column] for column in self._required_columns)
        return is_complete and not row[0].startswith(_EMOTIV_PREFIX)

    def _count_cells(self, predicate: Callable[[str], bool]) -> Counter[int]:
        return Counter(
            column for row in self.sample_rows for column, cell in enumerate(row) if predicate(cell)
        )


# Each header rule returns whether the row at `row_index` holds the column names.


def has_no_numeric_column(head: TableHead, row_index: int) -> bool:
    """Assume a header if no column is numeric, as in a table without data rows."""
    return not head.numeric_columns


def has_text_above_numbers(head: TableHead, row_index: int) -> bool:
    """Match a row that has text in numeric columns at least as often as it has numbers."""
    row = head.rows[row_index]
    return head.count_text_cells(row) >= max(len(head.get_numbers(row)), 1)


def has_numbers_beside_metadata_name(head: TableHead, row_index: int) -> bool:
    """Match increasing unsigned numbers beside a metadata name, as in `label,8,10.5`."""
    row = head.rows[row_index]
    numbers = head.get_numbers(row)
    return (
        any(map(is_metadata_name, row))
        and all(number.replace(".", "", 1).isdecimal() for number in numbers)
        and all(float(previous) < float(number) for previous, number in pairwise(numbers))
    )


def has_pandas_default_names(head: TableHead, row_index: int) -> bool:
    """Match `0,1,2`, if it follows an unnamed index or none of its columns holds integers."""
    row = head.rows[row_index]
    numbers = head.get_numbers(row)
    if len(numbers) < 2 or numbers != [str(index) for index in range(len(numbers))]:
        return False
    if any(map(is_metadata_name, row)):
        return False

    def is_integer_column(column: int) -> bool:
        return all(
            column < len(data_row) and data_row[column].lstrip("-").isdecimal()
            for data_row in head.sample_rows
        )

    return not row[0] or not any(is_integer_column(row.index(number)) for number in numbers)


def has_frequency_names(head: TableHead, row_index: int) -> bool:
    """Match increasing numbers such as `8,10,12` above numbers with more decimal places.

    Raises InputError if evenly spaced numbers could be either names or data.
    """
    numbers = head.get_numbers(head.rows[row_index])
    steps = _compute_frequency_steps(numbers)
    if len(head.sample_rows) < MIN_SAMPLE_ROWS or not steps:
        return False
    data_rows = [head.get_numeric_column_cells(row) for row in head.sample_rows]
    is_evenly_spaced = len(set(steps)) == 1
    min_data_decimals = _count_decimals(numbers) + (1 if is_evenly_spaced else 2)
    if all(_count_decimals(row) >= min_data_decimals for row in data_rows):
        return True
    if is_evenly_spaced and all(len(set(_compute_frequency_steps(row))) != 1 for row in data_rows):
        raise InputError(
            f"row {row_index + 1} ({', '.join(numbers[:4])}) may be names or data; "
            f"set {format_parameter('header', row_index + 1)} or {format_parameter('header', 0)}"
        )
    return False


HEADER_RULES: Sequence[Callable[[TableHead, int], bool]] = (  # the first match decides
    has_no_numeric_column,
    has_text_above_numbers,
    has_numbers_beside_metadata_name,
    has_pandas_default_names,
    has_frequency_names,
)


def detect_layout(head_rows: Sequence[Row], header: int | None) -> Layout:
    """Locate the header and the data in `head_rows`, skipping titles and comments.

    `header` is the user's option: a row number from 1, 0 for no header, or None to detect it.
    """
    head = TableHead(head_rows)
    if header:
        if header - 1 not in head.nonempty_indices:
            raise InvalidParameterError(
                "header", f"must be the number of a non-empty row, got {header}"
            )
        return _make_header_layout(head, header - 1)
    row_index = _find_first_table_row(head)
    if header is None:
        spans_table = head.spans_table(head_rows[row_index])
        if spans_table and any(rule(head, row_index) for rule in HEADER_RULES):
            return _make_header_layout(head, row_index)
        previous_index = max((i for i in head.nonempty_indices if i < row_index), default=None)
        if previous_index is not None and _is_partial_header(head, head_rows[previous_index]):
            return _make_header_layout(head, previous_index)
        _reject_incomplete_header(head, row_index)
    return Layout(row_index, None)


def make_column_names(header: Row | None, column_count: int) -> list[str]:
    """Return `column_count` unique names from `header`, or the indices if it is None."""
    if header is None:
        return [str(column) for column in range(column_count)]
    cells = [*header, *[""] * column_count][:column_count]
    if cells[:2] == ["", ""]:  # `Unnamed: 0` would mean the index that pandas writes
        cells[0] = "0"
    explicit_names = set(cells)
    occurrences = Counter[str]()
    names = []
    for column, cell in enumerate(cells):
        name = cell or f"Unnamed: {column}"
        occurrences[name] += 1
        if occurrences[name] > 1:  # the OpenBCI GUI writes eight columns named Other
            while f"{name} ({occurrences[name]})" in explicit_names:
                occurrences[name] += 1
            name = f"{name} ({occurrences[name]})"
        names.append(name)
    validate_frame_names(names)
    return names


def _find_first_table_row(head: TableHead) -> int:
    """Return the index of the first row that spans the table or holds data, else of the last."""
    for index in head.nonempty_indices:
        row = head.rows[index]
        if head.spans_table(row) or (head.get_numbers(row) and not head.count_text_cells(row)):
            return index
    return head.nonempty_indices[-1]


def _make_header_layout(head: TableHead, header_index: int) -> Layout:
    """Return the layout whose data start below `header_index`, and below a row of units."""
    header = head.rows[header_index]
    next_index = next((index for index in head.nonempty_indices if index > header_index), None)
    if next_index is not None and _is_unit_row(head, head.rows[next_index]):
        return Layout(next_index + 1, header)
    return Layout(header_index + 1, header)


def _is_unit_row(head: TableHead, row: Row) -> bool:
    cells = [cell for cell in head.get_numeric_column_cells(row) if cell]
    unit_count = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return not any(map(is_number, cells)) and 2 * unit_count > len(cells)


def _is_partial_header(head: TableHead, row: Row) -> bool:
    """Return whether `row` has a cell per column, and its filled cells are names, not a title."""
    names = [cell for cell in row if cell]
    if len(row) < head.column_count or row[0].startswith(_COMMENT_PREFIXES):
        return False
    if any(map(is_number, names)):
        return False
    is_known = (
        infer_role_from_name(name) is not Role.SIGNAL or (is_eeg_name(name) and " " not in name)
        for name in names
    )
    # A spreadsheet pads a title with empty cells, but only at its end.
    return all(is_known) or (len(names) > 1 and not all(row[: len(names)]))


def _reject_incomplete_header(head: TableHead, data_start: int) -> None:
    """Raise if a row above `data_start` is no comment: it may be a title or a partial header."""
    for index in reversed(head.nonempty_indices):
        row = head.rows[index]
        if index < data_start and not row[0].startswith(_COMMENT_PREFIXES):
            raise InputError(
                f"row {index + 1} names {sum(map(bool, row))} of the {head.column_count} columns "
                f"below it; name every column, set {format_parameter('separator')}, or set "
                f"{format_parameter('header', 0)} if the row is a title"
            )


def _compute_frequency_steps(cells: Row) -> list[float]:
    """Return the differences of `cells` if they are 3 or more increasing frequencies, else []."""
    if len(cells) < 3 or not all(re.fullmatch(r"\d{1,4}(\.\d{1,2})?", cell) for cell in cells):
        return []
    steps = [round(value - previous, 2) for previous, value in pairwise(map(float, cells))]
    return steps if min(steps) > 0 else []


def _count_decimals(cells: Row) -> int:
    """Return the largest number of characters after the decimal separator in `cells`."""
    return max((len(re.sub(r"^[^.,]*.?", "", cell)) for cell in cells), default=0)
