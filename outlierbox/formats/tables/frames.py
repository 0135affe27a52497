"""The reader for tables of named, typed columns, which are loaded one partition at a time."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, override

import numpy as np
import polars as pl

from ..._utils.errors import InputError
from ..._utils.parallel import map_parallel
from ..._utils.types import Array, BoolArray, IndexArray
from ...core.table import Table
from ..column_roles import Role, infer_column_roles, infer_role_from_name, normalize_name
from . import numbers
from .columns import METADATA_ROLES, ReadOptions, assign_roles, make_unique_name
from .reader import TableReader
from .timestamps import parse_time_column

# Replaces an invalid cell during role inference. With NaN or a small code instead, the column
# could be passed through, and the cell would never be reported.
INVALID_CELL_PLACEHOLDER = 1 << 20
TIME_SAMPLE_ROWS = 20

logger = logging.getLogger(__name__)

type PartitionLoader = Callable[[Sequence[str]], pl.DataFrame]
"""Loads the named columns of one partition."""


@dataclass(frozen=True)
class PartitionedFrame:
    """A data frame in which `loaders[i]` gives the rows from `edges[i]` up to `edges[i + 1]`."""

    column_names: list[str]
    loaders: Sequence[PartitionLoader]
    edges: list[int]

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Wrap an in-memory `frame` as a single partition."""
        columns = frame.to_dict()  # `frame.select` takes time proportional to the column count

        def load_columns(names: Sequence[str]) -> pl.DataFrame:
            return pl.DataFrame([columns[name] for name in names])

        return cls(frame.columns, [load_columns], [0, frame.height])

    def load_partition(self, partition_index: int) -> pl.DataFrame:
        return self.loaders[partition_index](self.column_names)


@dataclass(frozen=True)
class _PartitionStore:
    """A `core.table.Store` that loads each partition when it is needed."""

    partition_edges: Sequence[int]
    load_partition: Callable[[int], Array]

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        return map_parallel(lambda i: functions[i](self.load_partition(i)), list(functions))


class FrameReader(TableReader):
    """A table whose columns are Polars series.

    Parameters
    ----------
    frame : PartitionedFrame
    options : ReadOptions
    fixed_roles : mapping of int to Role, optional
        The roles that the file format defines, by column index. The others are inferred.
    has_untyped_cells : bool
        Whether a number may be stored as a string, as in text files and sheets.
    row_numbers : ndarray of int, shape (row_count,), optional
        The number of each row in the file, for error messages.
    sample : list of Series, optional
        Rows of every column from which roles are inferred. By default, the first partition.
    """

    def __init__(
        self,
        frame: PartitionedFrame,
        options: ReadOptions,
        *,
        fixed_roles: Mapping[int, Role] | None = None,
        has_untyped_cells: bool = False,
        row_numbers: IndexArray | None = None,
        sample: list[pl.Series] | None = None,
    ) -> None:
        self._frame = frame
        self._has_untyped_cells = has_untyped_cells
        self._row_numbers = row_numbers
        self._is_partitioned = len(frame.loaders) > 1
        self._is_data_row: BoolArray | None = None  # over the file's rows; None without event rows
        self._parsed_columns: dict[str, pl.Series] = {}  # avoids parsing a text column twice
        self.column_names = [
            index if name == str(index) else name for index, name in enumerate(frame.column_names)
        ]
        self.partition_edges = frame.edges

        if sample is None:
            sample = frame.load_partition(0).get_columns()
        self.has_decimal_comma = numbers.detect_decimal_comma(sample)
        # Role inference and the features share one conversion, if all features are float64.
        float_columns = [
            column
            for column in sample
            if column.dtype == pl.Float64
            and column.count()
            and infer_role_from_name(column.name) not in METADATA_ROLES
        ]
        floats = pl.DataFrame(float_columns).to_numpy()
        floats_by_name = {column.name: floats[:, i] for i, column in enumerate(float_columns)}
        inferred_roles = self._infer_roles(sample, floats_by_name, fixed_roles or {})
        self.roles = assign_roles(self.column_names, options, inferred_roles)
        self._feature_names = [frame.column_names[i] for i in self.roles.feature_indices]

        values: Array | Table
        if self._is_partitioned:
            values = self._make_lazy_table(sample)
        elif self._feature_names == list(floats_by_name):
            values = self._split_event_rows(floats)
        else:
            del floats, floats_by_name
            values = self._split_event_rows(self._load_features(0))
        self._parsed_columns.clear()
        times = self._read_times()
        self.features = self._build_feature_table(values, options, times)

    @override
    def read_column(self, column_index: int) -> Array:
        return np.concatenate([*map(_convert_to_array, self._iter_column_chunks(column_index))])

    @override
    def read_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        edges = self.partition_edges
        index = int(np.searchsorted(edges, row_indices[0], "right")) - 1 if len(row_indices) else 0
        partition = self._frame.load_partition(index)
        row_mask = np.zeros(partition.height, bool)  # faster than indices on chunked columns
        row_mask[row_indices - edges[index]] = True
        return partition.filter(row_mask)

    @override
    def read_matrix(self, row_indices: IndexArray) -> Array:
        values = self.features.values
        if isinstance(values, Table):
            return values.select_rows(row_indices).to_array()
        return values[row_indices]

    @override
    def read_other_arrays(self, row_indices: IndexArray) -> dict[str, Array]:
        roles = self.roles
        arrays = {"names": np.array(self._feature_names)} if self.features.names else {}
        standard_keys = {
            roles.time_index: "time",
            roles.group_index: "trial",
            roles.label_index: "y",
        }
        for index in sorted(roles.passthrough_roles):
            column = self._read_series(index).gather(row_indices)
            if column.dtype.is_nested() or column.dtype == pl.Binary:
                raise InputError(f"column {column.name!r} holds {column.dtype}; write .parquet")
            reserved_keys = ["X", "names", *standard_keys.values(), *arrays]
            key = standard_keys.get(index) or make_unique_name(column.name, reserved_keys)
            if column.dtype == pl.String or column.to_numpy().dtype.hasobject:
                arrays[key] = column.cast(pl.String).fill_null("").to_numpy().astype(str)
            else:
                arrays[key] = column.to_numpy()
        return arrays

    def _read_times(self) -> Array | None:
        """Parse the time column. Warn if invalid cells spoil a column of numbers."""
        if self.roles.time_index is None:
            return None
        column = self._read_series(self.roles.time_index)
        if column.dtype == pl.String:
            sample = column.head(TIME_SAMPLE_ROWS).drop_nulls()
            if 2 * sum(map(numbers.is_number, sample)) > len(sample):
                invalid_rows = numbers.parse_numbers(column, self.has_decimal_comma).invalid_rows
                for cell in column.gather(invalid_rows.head(1)):
                    logger.warning(
                        "column %r gives no times: %r is not a valid number", column.name, cell[:60]
                    )
        return parse_time_column(column)

    def _infer_roles(
        self,
        sample: list[pl.Series],
        floats_by_name: Mapping[str, Array],
        fixed_roles: Mapping[int, Role],
    ) -> list[Role]:
        names = self._frame.column_names
        roles = [fixed_roles.get(i) or infer_role_from_name(name) for i, name in enumerate(names)]
        numeric_columns = {}
        for index, column in enumerate(sample):
            # A column named y may be a coordinate, which only its values show.
            is_metadata = roles[index] in METADATA_ROLES and normalize_name(column.name) != "y"
            if index in fixed_roles or is_metadata:
                continue
            values = floats_by_name.get(column.name)
            if values is None:
                values = self._get_numeric_sample(column)
            if values is not None:
                numeric_columns[index] = values
            elif roles[index] is Role.SIGNAL:
                roles[index] = Role.TEXT if column.count() else Role.SPARSE
        numeric_names = [names[index] for index in numeric_columns]
        numeric_roles = infer_column_roles(numeric_names, list(numeric_columns.values()))
        for index, role in zip(numeric_columns, numeric_roles, strict=True):
            roles[index] = role
        return roles

    def _get_numeric_sample(self, column: pl.Series) -> Array | None:
        """Return the sampled `column` as numbers, or None if it is not numeric."""
        if column.dtype == pl.String:
            parsed = numbers.parse_numbers(column, self.has_decimal_comma)
            if not numbers.is_numeric_column(column, parsed):
                return None
            if parsed.invalid_rows.is_empty() and not self._is_partitioned:
                self._parsed_columns[column.name] = parsed.numbers
            filled = parsed.numbers.clone().scatter(parsed.invalid_rows, INVALID_CELL_PLACEHOLDER)
            return filled.to_numpy()
        if column.dtype.is_decimal() or (column.dtype == pl.Null and column.is_empty()):
            return column.cast(pl.Float64, strict=False).to_numpy()
        if column.dtype.is_numeric() and (column.count() or self._is_partitioned):
            return column.to_numpy()
        return None

    def _make_lazy_table(self, sample: list[pl.Series]) -> Table:
        # Integers become float64 too, because a later partition may have a missing value.
        fits_float32 = all(
            sample[index].dtype in (pl.Float16, pl.Float32) for index in self.roles.feature_indices
        )
        dtype = np.dtype(np.float32 if fits_float32 else np.float64)
        store = _PartitionStore(self.partition_edges, self._load_features)
        return Table(store, range(len(self._feature_names)), dtype)

    def _split_event_rows(self, values: Array) -> Array:
        """Move the rows with an event and no feature to `event_rows`; return the other `values`."""
        events = self._find_event_rows(values)
        if not events:
            return values
        self._is_data_row = np.ones(len(values), bool)
        self._is_data_row[list(events)] = False
        self.event_rows = [
            (row - preceding_count, events[row])
            for preceding_count, row in enumerate(sorted(events))
        ]
        data_rows = self._frame.load_partition(0).filter(self._is_data_row)
        self._frame = PartitionedFrame.from_frame(data_rows)
        self.partition_edges = self._frame.edges
        return np.asarray(values[self._is_data_row])

    def _find_event_rows(self, values: Array) -> dict[int, str]:
        """Return the marker or note of each row whose feature cells are all empty, by row index."""
        first_feature = self._frame.loaders[0](self._feature_names[:1]).to_series()
        empty_rows = np.flatnonzero(self._parse_feature(0, first_feature).is_null().to_numpy())
        empty_rows = empty_rows[np.isnan(values[empty_rows]).all(axis=1)]
        if not len(empty_rows):
            return {}
        events: dict[int, str] = {}
        for index, role in self.passthrough_roles.items():
            if role not in (Role.MARKER, Role.TEXT):
                continue
            column = self._read_series(index)
            if column.dtype != pl.String and not column.dtype.is_numeric():
                continue
            is_filled = column.is_not_null() & (column != ("" if column.dtype == pl.String else 0))
            event_rows = empty_rows[is_filled.to_numpy()[empty_rows]]
            # A column that most data rows fill, such as a condition, holds no events.
            if 2 * (is_filled.sum() - len(event_rows)) <= len(values) - len(empty_rows):
                events |= zip(event_rows.tolist(), map(str, column.gather(event_rows)), strict=True)
        return events

    def _include_event_rows(self, keep: BoolArray) -> BoolArray:
        """Expand `keep` to all rows of the file, with True for each event row."""
        if self._is_data_row is None:
            return keep
        expanded = ~self._is_data_row
        expanded[self._is_data_row] = keep
        return expanded

    def _get_file_rows(self) -> IndexArray:
        """Return the index of each data row among all rows of the file, event rows included."""
        if self._is_data_row is None:
            return np.arange(self.partition_edges[-1])
        return np.flatnonzero(self._is_data_row)

    def _load_features(self, partition_index: int) -> Array:
        columns = []
        for raw_column in self._frame.loaders[partition_index](self._feature_names):
            column = self._parse_feature(partition_index, raw_column)
            needs_nan = column.has_nulls() and column.dtype.is_integer()
            columns.append(column.cast(pl.Float64) if needs_nan else column)
        return pl.DataFrame(columns).to_numpy()

    def _parse_feature(self, partition_index: int, column: pl.Series) -> pl.Series:
        """Return `column` as numbers, or raise InputError for its first invalid cell."""
        if column.dtype.is_decimal() or column.dtype in (pl.Boolean, pl.Null):
            return column.cast(pl.Float64)
        if column.dtype.is_numeric():
            return column
        if column.dtype != pl.String:
            raise InputError(f"column {column.name!r} holds {column.dtype}, not numbers")
        if column.name in self._parsed_columns:
            return self._parsed_columns[column.name]
        values, invalid_rows = numbers.parse_numbers(column, self.has_decimal_comma)
        if len(invalid_rows):
            row_index = self.partition_edges[partition_index] + invalid_rows[0]
            row_number = row_index if self._row_numbers is None else self._row_numbers[row_index]
            raise numbers.make_invalid_cell_error(
                column[invalid_rows[0]], row_number, column.name, self.has_decimal_comma
            )
        return values

    def _iter_column_chunks(self, column_index: int) -> Iterator[pl.Series]:
        for load_columns in self._frame.loaders:
            chunk = load_columns([self._frame.column_names[column_index]]).to_series()
            if self._has_untyped_cells:
                chunk = numbers.parse_if_lossless(chunk, self.has_decimal_comma)
            yield chunk

    def _read_series(self, column_index: int) -> pl.Series:
        return pl.concat(self._iter_column_chunks(column_index))


def _convert_to_array(column: pl.Series) -> Array:
    if column.dtype.is_float() or column.dtype.is_integer():
        return column.to_numpy()
    if column.dtype.is_nested():
        raise InputError(f"column {column.name!r} holds {column.dtype}, not one value per row")
    strings = column.cast(pl.String).replace("", None)
    # Dictionary encoding makes equal cells share one Python object. The code -1 selects None.
    categories = strings.drop_nulls().unique()
    codes = strings.cast(pl.Enum(categories)).to_physical().cast(pl.Int32).fill_null(-1)
    objects = np.array([*categories.str.normalize("NFC"), None], object)
    return np.asarray(objects.take(codes.to_numpy()))
