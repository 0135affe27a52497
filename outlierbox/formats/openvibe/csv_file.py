"""Read OpenViBE's CSV files, in the current and the legacy layout."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ..._utils.errors import InputError
from ..._utils.types import FloatArray
from ..decoding import decode_text
from .streams import EVENT_COLUMNS, SignalFile, StimulationEvent

HEADER_PATTERN = re.compile(
    r'^[ "]*(?:Time:\w+|Time \(s\)|Event Id)[ "]*?(?P<separator>[^\w "\r\n]).*',
    re.IGNORECASE | re.MULTILINE,
)
EXPONENT_PATTERN = re.compile(r"e[+-]\d\d", re.IGNORECASE)
COMPLETE_NUMBER_PATTERN = re.compile(f"{EXPONENT_PATTERN.pattern}|nan|inf", re.IGNORECASE)
LINE_NUMBER_COLUMN = "line_number"
MAX_TAIL_LENGTH = 1 << 20  # characters that are searched for the last two lines


@dataclass(frozen=True)
class CsvTable:
    """The unparsed cells of a CSV file.

    Attributes
    ----------
    header : list of str
        The column names.
    cells : polars.DataFrame
        One text column per name, null where empty, and then `LINE_NUMBER_COLUMN`.
    """

    header: list[str]
    cells: pl.DataFrame

    @property
    def lowercase_header(self) -> list[str]:
        return [name.lower() for name in self.header]

    @property
    def has_events(self) -> bool:
        last_names = self.lowercase_header[-len(EVENT_COLUMNS) :]
        return last_names == [name.lower() for name in EVENT_COLUMNS]

    @property
    def data_column_count(self) -> int:
        """The number of columns before the event columns."""
        return len(self.header) - (len(EVENT_COLUMNS) if self.has_events else 0)

    def parse_numbers(self, start: int, stop: int) -> FloatArray:
        """Return the columns `start:stop` as floats. Raise for an empty or non-numeric cell."""
        numbers = self.cells[:, start:stop].cast(pl.Float64, strict=False)
        for index, column in enumerate(numbers, start):
            if column.has_nulls():
                row = column.is_null().arg_true()[0]
                text = self.cells[row, index]
                problem = f"{text[:40]!r} is not a number" if text else "the value is missing"
                raise InputError(
                    f"line {self.cells[row, LINE_NUMBER_COLUMN]}, "
                    f"column {self.header[index] or index + 1}: {problem}"
                )
        return numbers.to_numpy()

    def parse_stimulations(self) -> list[StimulationEvent]:
        """Return the events of all rows; none if the table has no event columns."""
        if not self.has_events:
            return []
        has_code_or_date = pl.any_horizontal(pl.nth(0, 1).is_not_null())
        rows = self.cells[:, self.data_column_count :].filter(has_code_or_date)
        return [
            event
            for *cells, line_number in rows.iter_rows()
            for event in parse_event_cells(cells, line_number)
        ]


def parse_event_cells(cells: list[str | None], line_number: int) -> list[StimulationEvent]:
    """Parse one row's code, date and duration cells. Colons separate the events in a cell."""
    try:
        fields = zip(*((cell or "").split(":") for cell in cells), strict=True)
        events = [
            StimulationEvent(int(code), float(date), float(duration))
            for code, date, duration in fields
        ]
        if all(0 <= code < 2**64 and np.isfinite(times).all() for code, *times in events):
            return events
    except ValueError:
        pass
    raise InputError(
        f"line {line_number}: each event needs a decimal code, a date and a duration, "
        f"got {cells!s:.120}"
    )


def read_csv_table(path: Path) -> CsvTable:
    """Read the header and cells of `path`, tolerating the changes that spreadsheets make."""
    text = io.StringIO(decode_text(path.read_bytes()), newline=None).read()  # universal newlines
    header_match = HEADER_PATTERN.search(text)
    if header_match is None:
        raise InputError(
            "the file is not OpenViBE's CSV, whose header starts like Time:128Hz, Time:2 "
            "or Time (s)"
        )
    separator = header_match["separator"]
    body = text[header_match.end() + 1 :]
    header, cells = _split_rows(header_match[0], body, separator)
    _check_last_line(body, separator, len(header))

    normalized = pl.all().str.strip_chars().replace("", None)
    if separator != ",":
        normalized = normalized.str.replace_all(",", ".", literal=True)  # decimal commas
    header_line_number = text.count("\n", 0, header_match.end()) + 1
    cells = (
        cells.select(normalized)
        .with_columns(pl.row_index(LINE_NUMBER_COLUMN) + header_line_number)
        .filter(pl.any_horizontal(pl.exclude(LINE_NUMBER_COLUMN).is_not_null()))
    )
    # A spreadsheet may append empty columns.
    while not header[-1] and cells[:, len(header) - 1].is_null().all():
        header.pop()
    return CsvTable(header, cells.select(*cells.columns[: len(header)], LINE_NUMBER_COLUMN))


def read_signal(path: Path) -> SignalFile:
    """Read a signal CSV: `Time:128Hz,Epoch,...`, or the legacy `Time (s);...;Sampling Rate`."""
    table = read_csv_table(path)
    header = table.lowercase_header
    declared_rate = re.fullmatch(r"time:(\d{1,9})hz", header[0])
    if declared_rate:
        start = 2
        stop = table.data_column_count
    elif header[0] == "time (s)" and header[-1] == "sampling rate":
        start = 1
        stop = len(header) - 1
    else:
        raise InputError("the file holds no signal, whose header has Time:128Hz or Sampling Rate")
    if not len(table.cells) or stop <= start:
        raise InputError("the signal holds no samples")
    if declared_rate:
        rate = float(declared_rate[1])
        _check_last_epoch(table)
    else:
        # The legacy layout has the rate in the first row only.
        rate = CsvTable(table.header, table.cells.head(1)).parse_numbers(stop, stop + 1).item()
    times = table.parse_numbers(0, 1)[:, 0]
    if not np.isfinite(times).all():
        raise InputError("the times must be finite, got NaN or infinity")
    if not 0 < rate < np.inf:
        raise InputError(f"the sampling rate must be finite and greater than 0, got {rate:g}")
    values = table.parse_numbers(start, stop).T
    return SignalFile(values, rate, table.header[start:stop], times, table.parse_stimulations())


def _split_rows(header_line: str, body: str, separator: str) -> tuple[list[str], pl.DataFrame]:
    """Return the column names, and the cells of `body` after one empty row for the header."""
    try:
        names = next(csv.reader([header_line], delimiter=separator, skipinitialspace=True))
        # The empty row fixes the column count, whatever the first row of `body` holds.
        empty_row = separator * (len(names) - 1)
        cells = pl.read_csv(
            f"{empty_row}\n{body}".encode(),
            has_header=False,
            separator=separator,
            schema=dict.fromkeys(map(str, range(len(names))), pl.String),
        )
    except (csv.Error, pl.exceptions.PolarsError) as error:
        detail = str(error).partition("\n")[0][:200]
        raise InputError(f"the rows do not fit the columns of the header ({detail})") from None
    return [name.strip() for name in names], cells


def _check_last_epoch(table: CsvTable) -> None:
    """Raise if the last epoch has fewer samples than the first, which means truncation."""
    if table.lowercase_header[1] != "epoch":
        raise InputError(f"the second column is {table.header[1]!r}, expected Epoch")
    _, epoch_lengths = np.unique(table.parse_numbers(1, 2), return_counts=True)
    if epoch_lengths[-1] < epoch_lengths[0]:
        raise InputError(
            f"the file is cut short: the last epoch has {epoch_lengths[-1]} "
            f"of {epoch_lengths[0]} samples"
        )


def _check_last_line(body: str, separator: str, column_count: int) -> None:
    """Raise if a last line without a newline lacks a cell, or the exponent of its last number."""
    *_, previous_line, last_line = f"\n{body[-MAX_TAIL_LENGTH:]}".rsplit("\n", 2)
    if not last_line.strip():
        return
    cells = last_line.split(separator)
    expects_exponent = EXPONENT_PATTERN.search(previous_line.split(separator)[-1])
    lacks_exponent = expects_exponent and not COMPLETE_NUMBER_PATTERN.search(cells[-1])
    if len(cells) < column_count or lacks_exponent:
        raise InputError("the file is cut short: the last line is incomplete")
