"""A numeric table that is read block by block, independently of where its rows are stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from .._utils.arrays import make_slices
from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.parallel import map_parallel
from .._utils.types import Array, IndexArray
from .epochs import EpochMeasure, compute_amplitudes, is_mne_epochs

ColumnName = str | int  # not a `type` statement, which `isinstance` would reject
type BlockTransform = Callable[[Array], Array]

# Values per block, so that a block and its masks fit in the CPU cache.
BLOCK_VALUES = 1 << 19
MIN_BLOCK_ROWS = 32
# A selection of up to this many values is copied, rather than gathered again in every pass.
MAX_COPIED_VALUES = 4 * BLOCK_VALUES
# Up to this many columns, NumPy is faster on a column-major copy of a block.
MAX_NARROW_COLUMNS = 24


class Store(Protocol):
    """Rows that are held in partitions: in memory, in files or on a cluster."""

    @property
    def partition_edges(self) -> Sequence[int]:
        """Partition i holds the rows `edges[i]:edges[i + 1]`. There is at least one partition."""

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        """Call `functions[i]` on partition i, a 2-D array. Return the results in mapping order."""


class ArrayStore:
    """A `Store` for a 2-D array in memory or a memory map."""

    def __init__(self, values: Array) -> None:
        self.values = values
        starts = range(0, max(len(values), 1), _get_block_row_count(values))
        self.partition_edges = [*starts, len(values)]

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        edges = self.partition_edges
        return map_parallel(
            lambda index: functions[index](self.values[edges[index] : edges[index + 1]]),
            list(functions),
        )


@dataclass(frozen=True)
class Table:
    """A lazy view of rows of a `Store`, with a name for each column.

    Attributes
    ----------
    store : Store
    names : sequence of str or int
        One per column. A `range` if the columns are unnamed.
    dtype : numpy.dtype
        The type to which each block is cast.
    row_indices : ndarray of int or None
        The ascending rows of `store` in this view. None selects all.
    transforms : tuple of callable
        Applied in order to each block as it is read.
    is_epochs : bool
        Whether each row holds the amplitudes of an epoch, one per channel.
    """

    store: Store
    names: Sequence[ColumnName]
    dtype: np.dtype[Any]
    row_indices: IndexArray | None = None
    transforms: tuple[BlockTransform, ...] = ()
    is_epochs: bool = False

    def __len__(self) -> int:
        return self.store.partition_edges[-1] if self.row_indices is None else len(self.row_indices)

    @property
    def column_count(self) -> int:
        return len(self.names)

    def map_blocks[R](self, function: Callable[[Array], R]) -> list[R]:
        """Call `function` on each block of rows, in parallel. Return the results in row order."""
        partition_results = self._map_partitions(
            partial(_map_partition_blocks, function, self.transforms, self.dtype)
        )
        return [result for results in partition_results for result in results]

    def map_rows(self, function: Callable[[Array], Array]) -> Array:
        """Concatenate the results of a block `function` that returns one entry per row."""
        results = self.map_blocks(function)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def to_array(self, row_indices: IndexArray | None = None) -> Array:
        """Load all rows, or the ascending `row_indices`, into an array.

        The result has shape (row_count, column_count). It may share memory with the store, so it
        must not be modified.
        """
        if self.row_indices is not None:
            row_indices = self.row_indices if row_indices is None else self.row_indices[row_indices]
        if isinstance(self.store, ArrayStore):
            rows = _gather_rows(self.store.values, row_indices)
            return _apply_transforms(self.transforms, self.dtype, rows)
        view = replace(self, row_indices=row_indices)
        return np.concatenate(
            view._map_partitions(partial(_apply_transforms, self.transforms, self.dtype))
        )

    def select_rows(self, row_indices: IndexArray) -> Table:
        """Return the table of `row_indices`, which must be ascending and distinct."""
        if len(row_indices) == len(self):
            return self
        value_count = len(row_indices) * self.column_count
        if isinstance(self.store, ArrayStore) and value_count <= MAX_COPIED_VALUES:
            store = ArrayStore(self.to_array(row_indices))
            return Table(store, self.names, self.dtype, is_epochs=self.is_epochs)
        if self.row_indices is not None:
            row_indices = self.row_indices[row_indices]
        return replace(self, row_indices=row_indices)

    def sample_rows(self, sample_size: int) -> Table:
        """Return the rows of `sample_row_indices`."""
        return self.select_rows(sample_row_indices(len(self), sample_size))

    def select_columns(self, column_indices: IndexArray) -> Table:
        """Return the table of `column_indices`, which must be ascending and distinct."""
        if len(column_indices) == self.column_count:
            return self
        names = [self.names[index] for index in column_indices]
        transforms = (*self.transforms, lambda block: block[:, column_indices])
        return replace(self, names=names, transforms=transforms)

    def add_transform(self, transform: BlockTransform) -> Table:
        """Return a float64 table that applies the shape-preserving `transform` to each block."""
        return replace(self, dtype=np.dtype(np.float64), transforms=(*self.transforms, transform))

    def _map_partitions[R](self, function: Callable[[Array], R]) -> list[R]:
        """Call `function` on the selected rows of each partition that has any."""
        edges = self.store.partition_edges
        if self.row_indices is None:
            return self.store.map_partitions(dict.fromkeys(range(len(edges) - 1), function))
        offsets = np.searchsorted(self.row_indices, edges)
        functions = {}
        # An empty selection still reads partition 0, so that there is one result.
        for index in np.flatnonzero(np.diff(offsets)).tolist() or [0]:
            local_rows = self.row_indices[offsets[index] : offsets[index + 1]] - edges[index]
            functions[index] = partial(_apply_to_rows, function, local_rows)
        return self.store.map_partitions(functions)


def as_table(
    X: Any, names: Iterable[ColumnName] | None = None, epoch_measure: EpochMeasure = "peak_to_peak"
) -> Table:
    """Wrap `X` in a `Table`, without copying a numeric array.

    Parameters
    ----------
    X : array-like, data frame or Table
        Features of shape (row_count, column_count), or epochs of shape
        (row_count, channel_count, sample_count). Masked values become NaN.
    names : iterable of str or int, optional
        One per column. Defaults to a data frame's column names, or else to the column indices.
    epoch_measure : {"peak_to_peak", "peak"}
        The amplitude to which each channel of an epoch is reduced.

    Returns
    -------
    Table

    Raises
    ------
    ValueError
        If `X` is ragged, not numeric or of another dimension, or if `names` does not match it.
    """
    if isinstance(X, Table):
        if names is None:
            return X
        return replace(X, names=validate_column_names(names, X.column_count))
    if is_mne_epochs(X):
        raise InputError("for MNE's Epochs use adapters.mne.drop_outliers, or pass get_data()")
    if names is None:
        names = get_frame_names(X)
    try:
        values = np.asarray(X)
    except ValueError:
        raise InputError("the rows differ in length; each needs one value per column") from None
    if values.shape == (0,):
        names = [] if names is None else list(names)
        values = values.reshape(0, len(names))
    if values.ndim not in (2, 3):
        raise InputError(
            "a table has 2 dimensions (rows, features) and epochs have 3 (epochs, channels, "
            f"samples), got shape {values.shape}; "
            "reshape it, for example with X.reshape(len(X), -1)"
        )
    column_names = validate_column_names(names, values.shape[1])
    if values.dtype.kind in "OUS" and values.ndim == 2:
        values = _convert_to_floats(values, column_names)
    if isinstance(X, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(X), np.nan, values)
    is_epochs = values.ndim == 3
    if is_epochs:
        values = compute_amplitudes(values, epoch_measure)
    return Table(
        ArrayStore(values), column_names, get_working_dtype(values.dtype), is_epochs=is_epochs
    )


def get_frame_names(X: Any) -> Any:
    """Return the column names of a pandas, Polars, Arrow or Dask frame, and None for an array."""
    return getattr(X, "column_names", getattr(X, "columns", None))


def is_named_frame(X: Any) -> bool:
    """Return whether `X` is a frame that has rows, and columns that are not numbered from 0."""
    if not hasattr(X, "shape") or get_frame_names(X) is None:
        return False
    if isinstance(X.shape[0], int) and not X.shape[0]:  # a Dask frame's row count is lazy
        return False
    return any(name != index for index, name in enumerate(get_frame_names(X)))


def get_frame_index(X: Any) -> Any:
    """Return the index of a pandas frame, and None for any other input."""
    return X.index if hasattr(X, "iat") else None


def select_frame_columns(X: Any, names: Sequence[ColumnName]) -> Any:
    """Return the columns `names` of a frame that has more columns, and any other `X` as is."""
    keys = get_frame_names(X)
    if keys is None or len(keys) <= len(names):
        return X
    key_by_name = {_normalize_column_name(key): key for key in keys}
    missing_names = [name for name in names if name not in key_by_name]
    if missing_names:
        raise InputError(
            f"the data has no column {format_list(missing_names)}, which the bounds expect; "
            f"its columns are {format_list(list(key_by_name))}"
        )
    selected_keys = [key_by_name[name] for name in names]
    return X.select(selected_keys) if hasattr(X, "column_names") else X[selected_keys]


def sample_row_indices(row_count: int, sample_size: int) -> IndexArray:
    """Return a seeded sample with one index from each of at most `sample_size` equal segments.

    Stratifying by position keeps drift from biasing the sample.
    """
    if row_count <= sample_size:
        return np.arange(row_count)
    edges = np.arange(sample_size + 1) * row_count // sample_size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def get_working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return a native-endian type that holds every value of `dtype` and that NumPy sorts fast."""
    if dtype.kind not in "biuf":
        raise InputError(f"features must be real numbers, not {dtype}")
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype.newbyteorder("=")


def validate_column_names(names: Iterable[Any] | None, column_count: int) -> Sequence[ColumnName]:
    """Return one distinct name per column, or `range(column_count)` if the columns are unnamed."""
    if names is None:
        return range(column_count)
    normalized = list(map(_normalize_column_name, names))
    if len(normalized) != column_count:
        raise InputError(f"there are {len(normalized)} names for {column_count} columns")
    if len(set(normalized)) < column_count:
        duplicate = next(name for name in normalized if normalized.count(name) > 1)
        raise InputError(f"two columns are named {duplicate!r}; give each its own name")
    return range(column_count) if normalized == list(range(column_count)) else normalized


def validate_units(units: Sequence[str] | None, column_count: int) -> Sequence[str] | None:
    """Return one unit per column, or None if `units` is."""
    if units is not None and len(units) != column_count:
        raise InputError(f"there are {len(units)} units for {column_count} columns")
    return None if units is None else list(units)


def find_column_index(names: Sequence[ColumnName], name: ColumnName) -> int:
    """Return the index of `name` in `names`. A decimal that is not a name is taken as an index."""
    if name in names:
        return names.index(name)
    if str(name).isdecimal() and int(name) < len(names):
        return int(name)
    raise InputError(f"there is no column {name!r}; the columns are {format_list(names)}")


def _normalize_column_name(name: Any) -> ColumnName:
    return int(name) if isinstance(name, int | np.integer) else str(name)


def _convert_to_floats(values: Array, names: Sequence[ColumnName]) -> Array:
    """Convert a 2-D array of objects or strings, naming the first column that is not numeric."""
    floats = np.empty(values.shape, order="F")
    for index, name in enumerate(names):
        try:
            # pandas marks a missing number with an NA object, which `float` rejects.
            floats[:, index] = [
                np.nan if str(cell) == "<NA>" else cell for cell in values[:, index]
            ]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"column {name!r} is not numeric ({error}); pass only the feature columns"
            ) from None
    return floats


def _get_block_row_count(values: Array) -> int:
    return max(BLOCK_VALUES // max(int(values.shape[1]), 1), MIN_BLOCK_ROWS)


def _gather_rows(values: Array, row_indices: IndexArray | None) -> Array:
    """Return `values[row_indices]` in the same memory order, or all of `values` for None."""
    if row_indices is None:
        return values
    # `take` is fast on a C-contiguous array, but first copies any other.
    if values.flags.c_contiguous:
        return values.take(row_indices, axis=0)
    if not values.flags.f_contiguous:
        return values[row_indices]
    columns = np.empty((values.shape[1], len(row_indices)), values.dtype)
    panels = make_slices(len(columns), BLOCK_VALUES // 8 // max(len(row_indices), 1))
    map_parallel(
        lambda panel: values.T[panel].take(row_indices, axis=1, out=columns[panel], mode="clip"),
        panels,
    )
    return columns.T


def _apply_to_rows[R](
    function: Callable[[Array], R], row_indices: IndexArray, partition: Array
) -> R:
    return function(_gather_rows(partition, row_indices))


def _apply_transforms(
    transforms: Sequence[BlockTransform], dtype: np.dtype[Any], block: Array
) -> Array:
    for transform in transforms:
        block = transform(block)
    return np.asarray(block, dtype)


def _map_partition_blocks[R](
    function: Callable[[Array], R],
    transforms: Sequence[BlockTransform],
    dtype: np.dtype[Any],
    partition: Array,
) -> list[R]:
    with np.errstate(invalid="ignore", over="ignore"):
        if partition.strides[0] < partition.strides[1]:
            # NumPy copies columns that are shorter than its buffer. `errstate` restores the size.
            np.setbufsize(256)
        return [
            function(_apply_transforms(transforms, dtype, _optimize_layout(partition[rows])))
            for rows in make_slices(len(partition), _get_block_row_count(partition))
        ]


def _optimize_layout(block: Array) -> Array:
    """Return a narrow row-major block in column-major order, and any other block unchanged."""
    is_row_major = block.strides[0] > block.strides[1]
    if is_row_major and block.shape[1] <= MAX_NARROW_COLUMNS:
        return np.asfortranarray(block)
    return block
