"""Extraction of the examples from the cells below a header.

Blank rows and summary rows are dropped, and a table with one row per channel is transposed.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ..._utils.errors import InputError
from ..._utils.types import IndexArray
from ..column_roles import is_eeg_name
from .columns import ReadOptions, is_metadata_name
from .layout import Layout, make_column_names
from .numbers import is_number
from .orientation import MIN_SAMPLES, TRANSPOSED_NOTE, reject_ambiguous_orientation

MAX_SUMMARY_ROWS = 8
SUMMARY_TITLE_COLUMNS = 3  # the number of leading columns that may hold a title such as Total
MAX_NARROW_COLUMNS = 20  # tuned: a table of up to this many columns is never transposed by default
_SUMMARY_TITLE = (
    r"(?i)^\s*((grand )?totals?|sum|mean|average|avg|median|st?d(ev)?|min(imum)?|max(imum)?"
    r"|summe|gesamt|mittelwert|moyenne)\s*:?\s*$"
)


@dataclass(frozen=True)
class TableBody:
    """A `frame` with one example per row."""

    frame: pl.DataFrame
    source_indices: IndexArray | None  # of each row below the header; None if transposed
    row_numbers: IndexArray  # of each row in the file, from 1, for error messages
    has_header: bool
    notes: list[str]


def extract_body(cells: pl.DataFrame, layout: Layout, options: ReadOptions) -> TableBody:
    """Return the examples among `cells`, which are the rows from `layout.data_start` on."""
    frame, source_indices = _drop_blank_rows(cells)
    frame = _drop_blank_unnamed_columns(frame)
    frame, notes = _drop_summary_rows(frame)
    has_header = layout.header is not None
    if _has_row_per_channel(frame, has_header, options):
        frame = _transpose_frame(frame, has_header)
        has_names = frame.columns[0] != "0"
        row_numbers = np.arange(frame.height) + 1
        return TableBody(frame, None, row_numbers, has_names, [*notes, TRANSPOSED_NOTE])
    source_indices = source_indices[: frame.height]
    row_numbers = source_indices + layout.data_start + 1
    return TableBody(frame, source_indices, row_numbers, has_header, notes)


def _drop_blank_rows(frame: pl.DataFrame) -> tuple[pl.DataFrame, IndexArray]:
    """Return `frame` without empty rows and comments, and the indices of the remaining rows."""
    row_indices = np.arange(frame.height)
    if any(column.dtype != pl.String and not column.has_nulls() for column in frame):
        return frame, row_indices
    blank_indices = row_indices
    for column_index, column in reversed(list(enumerate(frame))):
        if len(blank_indices):
            is_blank = _find_blank_cells(
                column.gather(blank_indices), include_comments=column_index == 0
            )
            blank_indices = blank_indices[is_blank.to_numpy()]
    if not len(blank_indices):
        return frame, row_indices
    row_indices = np.delete(row_indices, blank_indices)
    return frame[row_indices], row_indices


def _drop_blank_unnamed_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.drop(
        column.name
        for index, column in enumerate(frame)
        if column.name in (f"Unnamed: {index}", str(index))
        and len(column)
        and _find_blank_cells(column).all()
    )


def _find_blank_cells(column: pl.Series, include_comments: bool = False) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    pattern = r"^(\s*$|# |```)" if include_comments else r"^\s*$"
    return column.str.contains(pattern).fill_null(True)


def _drop_summary_rows(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return `frame` without trailing rows such as Total and Mean, and a note if it had any."""
    for column in frame.get_columns()[:SUMMARY_TITLE_COLUMNS]:
        if column.dtype != pl.String:
            continue
        is_title = column.tail(MAX_SUMMARY_ROWS).str.contains(_SUMMARY_TITLE).fill_null(False)
        title_count = [*reversed(is_title.to_list()), False].index(False)
        titles = column.tail(title_count).str.strip_chars()
        # A title that repeats, or that also occurs further up, is a class name.
        if (
            0 < title_count < len(column)
            and titles.n_unique() == title_count
            and column.str.contains(_SUMMARY_TITLE).sum() == title_count
        ):
            return frame.head(-title_count), [f"skipped summary rows: {', '.join(titles)}"]
    return frame, []


def _has_row_per_channel(frame: pl.DataFrame, has_header: bool, options: ReadOptions) -> bool:
    """Return whether to transpose `frame`. Raises InputError if that is ambiguous."""
    if frame.is_empty():
        return False
    if options.transpose is not None:
        return options.transpose
    if frame.width <= max(frame.height, MAX_NARROW_COLUMNS):
        return False
    if has_header and not all(map(is_number, frame.columns[1:])):
        return False
    names = _get_row_names(frame) or []
    if len(set(names)) == len(names) > 1 and 2 * sum(map(is_eeg_name, names)) > len(names):
        return True
    if options.label is None and not is_metadata_name(frame.columns[0].removeprefix("Unnamed")):
        first_columns = frame[:, 1:MIN_SAMPLES].cast(pl.Float64, strict=False)
        reject_ambiguous_orientation(frame.shape, first_columns.to_numpy())
    return False


def _transpose_frame(frame: pl.DataFrame, has_header: bool) -> pl.DataFrame:
    """Transpose `frame` as strings. Row names become the header, and the header a time column."""
    names = _get_row_names(frame)
    if names and frame.width == 1:
        raise InputError("the table has only one column of text, and no values to transpose")
    cells = frame[:, 1:] if names else frame
    column_names = make_column_names(names, frame.height)
    transposed = cells.cast(pl.String).transpose(column_names=column_names)
    if has_header and "time" not in transposed.columns:
        return transposed.insert_column(0, pl.Series("time", cells.columns))
    return transposed


def _get_row_names(frame: pl.DataFrame) -> list[str] | None:
    """Return the first column of `frame`, or None if it holds a number."""
    cells = [(cell or "").strip() for cell in frame.to_series().cast(pl.String)]
    return None if any(map(is_number, cells)) else cells
