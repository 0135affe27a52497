"""Writing of selected rows, one partition at a time, in the format that the path's suffix names."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.npz import write_npy, write_npz
from ..._utils.types import Array, BoolArray, IndexArray
from ...core import Verdict
from .columns import make_unique_name
from .edits import KEPT_COLUMN, CellEdits
from .output import choose_output_separator, open_output
from .progress import show_progress
from .reader import TableReader

if TYPE_CHECKING:
    import polars as pl

type ExtraColumns = Callable[[IndexArray], dict[str, Array]]
"""Returns the columns to append to the given rows, by name."""

# A spreadsheet evaluates a cell that starts like this, unless it is a number or a single sign.
_FORMULA_START = r"(?s)^([=@+\-\t\r].)"

logger = logging.getLogger(__name__)


def write_kept_rows(
    reader: TableReader, path: Path, verdict: Verdict, score_column: str | None = None
) -> None:
    """Write the kept rows with their repairs, and their scores if `score_column` gives a name."""
    edits = CellEdits(reader, verdict)
    if edits.has_flag_column:
        logger.info("%s: column %r now holds this verdict", path, KEPT_COLUMN)
    if not score_column and reader.try_write_native(path, verdict.keep, edits):
        return
    if reader.event_rows:
        logger.warning("%s leaves out the %d event rows", path, len(reader.event_rows))
    get_extra_columns = partial(_get_score_column, verdict, score_column)
    _write_rows(reader, path, verdict.keep, edits, get_extra_columns, reader.has_header)


def write_all_rows(reader: TableReader, path: Path) -> None:
    row_mask = np.ones(reader.partition_edges[-1], bool)
    _write_rows(reader, path, row_mask, CellEdits(reader, None), lambda _: {}, reader.has_header)


def write_discarded_rows(
    reader: TableReader, path: Path, verdict: Verdict, score_column: str | None = None
) -> None:
    """Write the discarded rows, with the added columns `row` (the index) and `reason`."""

    def get_extra_columns(row_indices: IndexArray) -> dict[str, Array]:
        reason_by_row = verdict.explain(row_indices.tolist())
        reasons = np.array([reason_by_row[row] for row in row_indices.tolist()], object)
        scores = _get_score_column(verdict, score_column, row_indices)
        return scores | {"row": row_indices, "reason": reasons}

    edits = CellEdits(reader, verdict, is_kept=False)
    _write_rows(reader, path, ~verdict.keep, edits, get_extra_columns, include_header=True)


def _get_score_column(
    verdict: Verdict, name: str | None, row_indices: IndexArray
) -> dict[str, Array]:
    return {name: verdict.scores[row_indices]} if name else {}


def _write_rows(
    reader: TableReader,
    path: Path,
    row_mask: BoolArray,
    edits: CellEdits,
    get_extra_columns: ExtraColumns,
    include_header: bool,
) -> None:
    suffix = path.suffix.lower()
    if suffix in (".ov", ".arff"):
        raise InputError(
            f"only a file of that format can be written as {suffix}, with no added column; "
            "write .csv"
        )
    chunks = _iter_row_chunks(reader, row_mask, f"writing {path.name}")

    def iter_frames(read_frame: Callable[[IndexArray], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for row_indices in chunks:
            frame = edits.edit_frame(read_frame(row_indices), row_indices)
            yield _append_columns(frame, get_extra_columns(row_indices))

    with open_output(path) as file:
        if suffix in (".npy", ".npz", ".mat"):
            row_indices = np.flatnonzero(row_mask)
            _write_arrays(file, path, reader, row_indices, chunks, edits, get_extra_columns)
        elif suffix == ".parquet":
            from .parquet import write_parquet

            write_parquet(file, iter_frames(reader.read_frame))
        elif suffix == ".xlsx":
            from .workbook import write_workbook

            row_count = int(np.count_nonzero(row_mask))
            write_workbook(file, iter_frames(reader.read_frame), row_count, include_header)
        else:
            separator = choose_output_separator(path, reader.separator) or ","
            _write_text(file, iter_frames(reader.read_raw_frame), reader, separator, include_header)


def _write_arrays(
    file: IO[bytes],
    path: Path,
    reader: TableReader,
    row_indices: IndexArray,
    chunks: Iterator[IndexArray],
    edits: CellEdits,
    get_extra_columns: ExtraColumns,
) -> None:
    """Write an .npy, .npz or .mat file. `chunks` are `row_indices` split by partition."""

    def read_matrix(rows: IndexArray) -> Array:
        return edits.edit_matrix(reader.read_matrix(rows), rows)

    suffix = path.suffix.lower()
    # An .npy file holds only the matrix, so only the names of the other arrays are needed.
    metadata_rows = row_indices[:0] if suffix == ".npy" else row_indices
    other_arrays = reader.read_other_arrays(metadata_rows)
    if edits.has_flag_column:
        other_arrays[KEPT_COLUMN] = np.full(len(metadata_rows), edits.is_kept)
    for name, column in get_extra_columns(metadata_rows).items():
        key = make_unique_name(name, [reader.matrix_name, *other_arrays])
        other_arrays[key] = column.astype(str) if column.dtype.hasobject else column
    position_names = reader.find_position_arrays()
    if position_names and suffix != ".npy" and len(row_indices) < reader.partition_edges[-1]:
        logger.warning(
            "%s has fewer rows than the input, but %s is copied unchanged: "
            "positions or times of events in it now point to other rows",
            path,
            format_list(position_names),
        )
    if suffix == ".mat":
        from .matlab import write_matlab

        variables = {reader.matrix_name: read_matrix(row_indices), **other_arrays}
        write_matlab(file, reader.nest_variables(variables))
        return

    blocks: Iterator[Array]
    if reader.is_stored_as_rows:
        blocks = map(read_matrix, chunks)
        first_axis_length = len(row_indices)
    else:
        matrix = read_matrix(row_indices)
        blocks = iter([matrix])
        first_axis_length = len(matrix)
    if suffix == ".npz":
        for key, value in other_arrays.items():
            if isinstance(value, dict):
                raise InputError(f"an .npz cannot hold the struct {key}; write .mat instead")
        write_npz(file, blocks, first_axis_length, other_arrays, reader.matrix_name)
    else:
        if other_arrays:
            omitted = format_list(list(other_arrays))
            logger.warning("%s leaves out %s; an .npz keeps them", path, omitted)
        write_npy(file, blocks, first_axis_length)


def _iter_row_chunks(reader: TableReader, row_mask: BoolArray, title: str) -> Iterator[IndexArray]:
    """Yield the selected row indices of each partition. Only the first chunk may be empty."""
    with show_progress(title, len(row_mask)) as advance_bar:
        for start, stop in pairwise(reader.partition_edges):
            row_indices = np.flatnonzero(row_mask[start:stop]) + start
            if len(row_indices) or start == 0:
                yield row_indices
            advance_bar(stop - start)


def _append_columns(frame: pl.DataFrame, columns: dict[str, Array]) -> pl.DataFrame:
    import polars as pl

    for name, values in columns.items():
        unique_name = make_unique_name(name, frame.columns)
        if values.dtype.hasobject:
            series = pl.Series(unique_name, values.tolist(), pl.String)
        else:
            series = pl.Series(unique_name, values)
        frame = frame.hstack([series])
    return frame


def _write_text(
    file: IO[bytes],
    frames: Iterator[pl.DataFrame],
    reader: TableReader,
    separator: str,
    include_header: bool,
) -> None:
    import polars as pl

    # Columns that came from a text file are written unchanged; only the others are escaped.
    verbatim_count = len(reader.column_names) if reader.separator else 0
    for index, frame in enumerate(frames):
        columns = frame.get_columns()
        names = frame.columns
        escaped_names = _escape_formulas(pl.Series(names[verbatim_count:], dtype=pl.String))
        escaped_columns = map(_escape_formulas, columns[verbatim_count:])
        output_frame = pl.DataFrame([*columns[:verbatim_count], *escaped_columns])
        output_frame.columns = [*names[:verbatim_count], *escaped_names]
        try:
            output_frame.write_csv(
                file,
                separator=separator,
                include_header=include_header and index == 0,
                decimal_comma=reader.has_decimal_comma,
            )
        except pl.exceptions.PolarsError as error:
            raise InputError(f"text cannot hold this table ({error}); write .parquet") from None


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Prevent CSV injection by prefixing an apostrophe to each cell that starts like a formula."""
    import polars as pl

    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    strings = column.cast(pl.String)
    is_number = strings.cast(pl.Float64, strict=False).is_not_null()
    return strings.zip_with(is_number, strings.str.replace(_FORMULA_START, "'$1"))
