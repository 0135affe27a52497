"""The cells in which an output differs from its input: repaired values, and a `kept` column."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._utils.types import Array, BoolArray, IndexArray
from ...core import Verdict
from .reader import TableReader

if TYPE_CHECKING:
    import polars as pl

KEPT_COLUMN = "kept"  # `outlierbox batches save` writes the box's verdict under this name


class ColumnEdit(NamedTuple):
    """New `values` for the cells at `offsets` within a selection of rows."""

    offsets: IndexArray
    values: Array


class CellEdits:
    """The edits to the rows of `reader` that `verdict` keeps, or else to those that it discards.

    Discarded rows retain their values. Without a `verdict` there are no edits.
    """

    def __init__(self, reader: TableReader, verdict: Verdict | None, is_kept: bool = True) -> None:
        self._reader = reader
        self._repair = verdict if verdict and is_kept and len(verdict.repaired) else None
        self.is_kept = is_kept
        self._flag_index = None
        if verdict is not None and KEPT_COLUMN in reader.column_names:
            index = reader.column_names.index(KEPT_COLUMN)
            self._flags = reader.read_column(index).astype(str)
            if set(np.strings.lower(np.unique(self._flags))) <= {"true", "false"}:
                self._flag_index = index

    @property
    def has_flag_column(self) -> bool:
        return self._flag_index is not None

    def compute_repairs(self, row_indices: IndexArray) -> dict[int, ColumnEdit]:
        """Return the edit of each column that may be repaired, by column index, even if empty."""
        if self._repair is None:
            return {}
        table, bounds = self._repair.table, self._repair.bounds
        received = table.to_array(row_indices)
        repaired = bounds.transform_block(received)
        is_changed = (repaired != received) & np.isfinite(received)
        feature_indices = self._reader.roles.feature_indices
        # Saved bounds may have put the named features in another order.
        index_by_name = {self._reader.column_names[index]: index for index in feature_indices}
        if set(table.names) == set(index_by_name):
            feature_indices = [index_by_name[name] for name in table.names]
        edits = {}
        for feature in bounds.evaluated_columns.tolist():
            offsets = np.flatnonzero(is_changed[:, feature])
            edits[feature_indices[feature]] = ColumnEdit(offsets, repaired[offsets, feature])
        return edits

    def edit_matrix(self, matrix: Array, row_indices: IndexArray) -> Array:
        """Return the result of `read_matrix` with repaired values. Integers become floats."""
        edits = self.compute_repairs(row_indices)
        if not edits:
            return matrix
        edited = matrix.astype(matrix.dtype if matrix.dtype.kind == "f" else np.float64)
        rows = edited if self._reader.is_stored_as_rows else edited.T
        for offset, index in enumerate(self._reader.matrix_column_indices):
            if index in edits:
                rows[edits[index].offsets, offset] = edits[index].values
        return edited

    def edit_frame(self, frame: pl.DataFrame, row_indices: IndexArray) -> pl.DataFrame:
        """Return the result of `read_frame` with all edits. Repaired integers become floats."""
        import polars as pl

        columns = frame.get_columns()
        for index, (offsets, values) in self._compute_edits(row_indices).items():
            column = columns[index]
            if column.dtype == pl.String:
                cells = pl.Series(self._format_cells(values), dtype=pl.String)
            elif index == self._flag_index:
                cells = pl.repeat(self.is_kept, len(offsets), eager=True).cast(column.dtype)
            else:
                column = column if column.dtype.is_float() else column.cast(pl.Float64)
                cells = pl.Series(values).cast(column.dtype)
            columns[index] = column.clone().scatter(offsets, cells)
        return pl.DataFrame(columns)

    def iter_text_edits(self, row_mask: BoolArray) -> Iterator[tuple[int, Mapping[int, str]]]:
        """Yield, in order, each edited row of `row_mask` and its new cells by column index."""
        for start, stop in pairwise(self._reader.partition_edges):
            row_indices = np.flatnonzero(row_mask[start:stop]) + start
            cells_by_row: dict[int, dict[int, str]] = {}
            for index, (offsets, values) in self._compute_edits(row_indices).items():
                cells = self._format_cells(values)
                for row, cell in zip(row_indices[offsets].tolist(), cells, strict=True):
                    cells_by_row.setdefault(row, {})[index] = cell
            yield from sorted(cells_by_row.items())

    def _compute_edits(self, row_indices: IndexArray) -> dict[int, ColumnEdit]:
        edits = self.compute_repairs(row_indices)
        if self._flag_index is not None:
            flags = self._flags[row_indices]
            flag = str(self.is_kept)
            offsets = np.flatnonzero(np.strings.lower(flags) != flag.lower())
            # Polars writes true, pandas True and Excel TRUE.
            values = [
                flag.lower() if old.islower() else flag.upper() if old.isupper() else flag
                for old in flags[offsets].tolist()
            ]
            edits[self._flag_index] = ColumnEdit(offsets, np.array(values, str))
        return edits

    def _format_cells(self, values: Array) -> list[str]:
        decimal_separator = "," if self._reader.has_decimal_comma else "."
        return [str(value).replace(".", decimal_separator) for value in values.tolist()]
