"""Exact order statistics of every column, without sorting the table.

This is Floyd-Rivest selection (1975). A sorted sample gives a bracket of values around each target
rank. One scan of the table gathers the values inside the brackets and only counts the others, and
the result is looked up among the gathered values. A column whose bracket misses its target is
retried with a wider one, so the sample affects the run time but never the result.

A small table is instead copied and partitioned, column by column.

Here, `columns` is always an array of shape (column_count, row_count), and a `block` has shape
(row_count, column_count).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._utils.arrays import count_true_per_column, make_slices
from .._utils.parallel import map_parallel
from .._utils.types import Array, BoolArray, IndexArray
from .limits import check_in_range
from .table import ArrayStore, Table

# Maps each column's count of finite values to target ranks, shape (rank_count, column_count).
type RankFunction = Callable[[IndexArray], Array]

# These constants affect only time and memory, never a result.
# A table is partitioned directly if it has at most this many rows,
MAX_DIRECT_ROWS = 8192
# or this many values. Outside memory, or when tails are gathered, the limit is 1/64 of this.
MAX_DIRECT_VALUES = 1 << 23
# Values in a panel, the group of adjacent columns that one thread sorts at a time.
PANEL_VALUES = 1 << 16
MIN_PANEL_COLUMNS = 8
# A row-major panel is transposed in tiles if its rows span more than the L2 cache, and are more
# than one cache line apart. This saves 20 % of the time of `iqr` on 100,000 × 64 values.
L2_CACHE_BYTES = 1 << 20
CACHE_LINE_BYTES = 64
TILE_ROWS = 50
# Up to this many rows, one cache line of each fits in the L1 cache, and tiles only add a copy.
MAX_UNTILED_ROWS = 512
# Up to this many values per target rank, sorting is faster than partitioning.
MAX_SORTED_VALUES_PER_RANK = 100
# A tail up to this fraction is gathered completely, which also identifies the rows to discard.
MAX_TAIL_FRACTION = 0.026
# In a table with more values, complete tails would take too much memory.
MAX_VALUES_FOR_TAILS = 1 << 28
# A run of ties above this fraction of the sample is counted rather than gathered.
MAX_GATHERED_TIE_FRACTION = 0.015
# The half-width of a bracket, in standard errors of the sample rank.
BRACKET_STANDARD_ERRORS = 4.0
BRACKET_RETRY_FACTOR = 4


@dataclass(frozen=True)
class CountedIntervals:
    """Closed intervals whose values a scan only counts, shape (interval_count, column_count).

    A column's intervals are ascending and disjoint, and end on values that occur in the column.
    An interval that a column does not use has `low > high`.
    """

    low: Array
    high: Array


@dataclass(frozen=True)
class _BlockScan:
    """The part of a `BracketScan` that comes from one block."""

    is_finite_row: BoolArray
    values: Array  # the gathered finite values, grouped by column
    rows: Array  # the row of each of `values`; empty unless rows are recorded
    gathered_counts: IndexArray  # shape (column_count,)
    interval_counts: Array  # shape (interval_count, column_count)


class BracketScan:
    """One pass over a table: counts the values in `intervals`, and gathers other finite values."""

    def __init__(self, table: Table, intervals: CountedIntervals, *, record_rows: bool) -> None:
        self.intervals = intervals
        self._dtype = table.dtype
        self._has_rows = record_rows
        self._blocks = table.map_blocks(partial(_scan_block, intervals, record_rows))
        self.interval_counts: IndexArray = np.sum(
            [block.interval_counts for block in self._blocks], axis=0, dtype=np.intp
        )
        self.gathered_counts: IndexArray = np.sum(
            [block.gathered_counts for block in self._blocks], axis=0
        )

    def stack_gathered_values(self) -> Array:
        """Return the gathered values as unsorted `columns`, padded with the dtype's maximum."""
        capacity = max(int(self.gathered_counts.max()), 1)
        padding = np.inf if self._dtype.kind == "f" else int(np.iinfo(self._dtype.name).max)
        columns = np.full((len(self.gathered_counts), capacity), padding, self._dtype)
        flat_columns = columns.ravel()
        write_offsets = np.arange(len(columns)) * capacity
        for block in self._blocks:
            counts = block.gathered_counts
            read_offsets = counts.cumsum() - counts
            destinations = np.repeat(write_offsets - read_offsets, counts)
            destinations += np.arange(len(destinations))
            flat_columns[destinations] = block.values
            write_offsets += counts
        return columns

    def compute_keep_mask(self, low: Array, high: Array) -> BoolArray | None:
        """Return True for each finite row within `[low, high]`, or None if that needs a new pass.

        The scan suffices if every value outside the limits was gathered with its row.
        """
        is_interval_inside = (self.intervals.low >= low) & (self.intervals.high <= high)
        if not (self._has_rows and (is_interval_inside | (self.interval_counts == 0)).all()):
            return None

        def check_block(block: _BlockScan) -> BoolArray:
            is_outside = block.values < np.repeat(low, block.gathered_counts)
            is_outside |= block.values > np.repeat(high, block.gathered_counts)
            keep_mask = block.is_finite_row.copy()
            keep_mask[block.rows.compress(is_outside)] = False
            return keep_mask

        return np.concatenate(map_parallel(check_block, self._blocks))


@dataclass(frozen=True)
class Selection:
    """The result of `select_order_statistics`.

    Attributes
    ----------
    values : ndarray, shape (rank_count, column_count)
        Undefined in a column that has no finite value.
    finite_counts : ndarray of int, shape (column_count,)
    scan : BracketScan or None
        None if the table was partitioned directly.
    """

    values: Array
    finite_counts: IndexArray
    scan: BracketScan | None = None


def select_order_statistics(
    table: Table, get_ranks: RankFunction, *, gather_tails: bool = False
) -> Selection:
    """Find the values at the given zero-based ranks among each column's finite values.

    With `gather_tails`, `Selection.scan` can usually compute a keep-mask without another pass.
    """
    gather_tails = gather_tails and len(table) * table.column_count <= MAX_VALUES_FOR_TAILS
    return _select_with_brackets(table, get_ranks, gather_tails, BRACKET_STANDARD_ERRORS)


def is_small_table(table: Table, gather_tails: bool = False) -> bool:
    """Return whether partitioning a copy of each column is faster than a sample and a scan."""
    is_copy_cheap = isinstance(table.store, ArrayStore) and not gather_tails
    max_values = MAX_DIRECT_VALUES if is_copy_cheap else MAX_DIRECT_VALUES // 64
    return len(table) <= MAX_DIRECT_ROWS or len(table) * table.column_count <= max_values


def count_finite_values(block: Array) -> IndexArray:
    """Return the count of finite values in each column."""
    if block.dtype.kind == "f":
        is_finite = np.isfinite(block)
        if np.count_nonzero(is_finite) < block.size:
            return count_true_per_column(is_finite).astype(np.intp)
    return np.array([len(block)]).repeat(block.shape[1])


def map_column_panels[R](
    block: Array, finite_counts: IndexArray, function: Callable[[Array, slice], R]
) -> list[R]:
    """Call `function(columns, panel)` on each slice `panel` of columns, in parallel.

    `columns` is a transposed copy of `block[:, panel]`, with +inf for each non-finite value.
    """

    def process_panel(panel: slice) -> R:
        columns = _copy_transposed(block[:, panel])
        if min(finite_counts[panel].tolist()) < len(block):
            columns[~np.isfinite(columns)] = np.inf
        return function(columns, panel)

    return map_parallel(process_panel, _make_panels(*block.shape))


def concatenate_panels(results: list[Array]) -> Array:
    """Join 2-D results of `map_column_panels` along their last axis."""
    return results[0] if len(results) == 1 else np.concatenate(results, axis=1)


def select_in_place(columns: Array, ranks: IndexArray) -> Array:
    """Return the order statistics at `ranks`, shape (rank_count, column_count).

    This reorders the values of each of `columns`.
    """
    if np.count_nonzero(ranks != ranks[:, :1]):  # the ranks differ between columns
        columns.sort()
        return _take_per_column(columns, ranks)
    shared_ranks = ranks[:, 0].tolist()
    if columns.shape[1] <= MAX_SORTED_VALUES_PER_RANK * len(shared_ranks):
        columns.sort()
        return np.asarray(columns.take(shared_ranks, axis=1).T)
    # NumPy partitions at one rank four times faster than it sorts, but at several ranks more
    # slowly. So each call partitions what lies beyond the previous rank.
    values_by_rank = {}
    start = 0
    for rank in sorted(set(shared_ranks)):
        if rank == start and rank + 1 not in shared_ranks:
            values_by_rank[rank] = np.minimum.reduce(columns[:, start:], axis=1)
        else:
            columns[:, start:].partition(rank - start)
            values_by_rank[rank] = columns[:, rank]
            start = rank + 1
    return np.array([values_by_rank[rank] for rank in shared_ranks])


def _select_with_brackets(
    table: Table, get_ranks: RankFunction, gather_tails: bool, standard_errors: float
) -> Selection:
    is_direct = is_small_table(table, gather_tails)
    sample_table = table if is_direct else table.sample_rows(int(2 * len(table) ** (2 / 3)))
    sample = sample_table.to_array()
    sample_counts = count_finite_values(sample)
    sample_ranks = _clip_ranks(get_ranks(sample_counts), sample_counts)
    if not sample.size:
        return Selection(np.zeros(sample_ranks.shape, sample.dtype), sample_counts)
    if is_direct:
        results = map_column_panels(
            sample,
            sample_counts,
            lambda columns, panel: select_in_place(columns, sample_ranks[:, panel]),
        )
        return Selection(concatenate_panels(results), sample_counts)

    sorted_sample = np.concatenate(map_column_panels(sample, sample_counts, _sort_panel))
    intervals = _find_counted_intervals(
        sorted_sample, sample_counts, sample_ranks, gather_tails, standard_errors
    )
    del sample_table, sample, sorted_sample  # release them before the scan allocates
    scan = BracketScan(table, intervals, record_rows=gather_tails)
    finite_counts = scan.gathered_counts + scan.interval_counts.sum(axis=0)
    ranks = _clip_ranks(get_ranks(finite_counts), finite_counts)
    values, is_resolved = _look_up_ranks(scan, ranks)

    missed_columns = np.flatnonzero(~is_resolved & (finite_counts > 0))
    if len(missed_columns):
        missed_ranks = ranks[:, missed_columns]
        max_ranks = np.maximum(finite_counts[missed_columns] - 1, 1)
        values[:, missed_columns] = _select_with_brackets(
            table.select_columns(missed_columns),
            lambda counts: np.rint(missed_ranks * ((counts - 1) / max_ranks)),
            gather_tails=False,
            standard_errors=BRACKET_RETRY_FACTOR * standard_errors,
        ).values
    return Selection(values, finite_counts, scan)


def _clip_ranks(ranks: Array, counts: IndexArray) -> IndexArray:
    return np.asarray(np.maximum(np.minimum(ranks.astype(np.intp), counts - 1), 0))


def _copy_transposed(block: Array) -> Array:
    """Return `block.T.copy()`, by cache-blocked transposition where that is faster."""
    row_count, column_count = block.shape
    row_stride, column_stride = block.strides
    is_cached = row_count <= MAX_UNTILED_ROWS or row_count * row_stride <= L2_CACHE_BYTES
    if is_cached or row_stride <= max(column_stride, CACHE_LINE_BYTES):
        return block.T.copy()
    columns = np.empty((column_count, row_count), block.dtype)
    remainder_start = row_count // TILE_ROWS * TILE_ROWS
    tiles = block[:remainder_start].reshape(-1, TILE_ROWS, column_count).transpose(0, 2, 1).copy()
    columns[:, :remainder_start].reshape(column_count, -1, TILE_ROWS)[:] = tiles.transpose(1, 0, 2)
    columns[:, remainder_start:] = block[remainder_start:].T
    return columns


def _sort_panel(columns: Array, _: slice) -> Array:
    columns.sort()
    return columns


def _make_panels(row_count: int, column_count: int) -> list[slice]:
    return make_slices(column_count, max(PANEL_VALUES // row_count, MIN_PANEL_COLUMNS))


def _take_per_column(columns: Array, indices: IndexArray) -> Array:
    """Return `columns[j, indices[..., j]]` for each column j, with `indices` capped at the end."""
    capped_indices = np.minimum(indices, columns.shape[1] - 1)
    return np.asarray(columns[np.arange(len(columns)), capped_indices])


def _search_sorted_columns(
    columns: Array, counts: IndexArray, values: Array, precedes: np.ufunc
) -> IndexArray:
    """Binary-search the first `counts` entries of all sorted `columns` at once.

    Returns how many entries satisfy `precedes(entry, value)`, for `values` (..., column_count).
    """
    indices = np.zeros(values.shape, np.intp)
    for bit in reversed(range(columns.shape[1].bit_length())):
        candidates = indices + (1 << bit)
        entries = _take_per_column(columns, candidates - 1)
        indices = np.where((candidates <= counts) & precedes(entries, values), candidates, indices)
    return indices


def _find_counted_intervals(
    sorted_sample: Array,
    counts: IndexArray,
    ranks: IndexArray,
    gather_tails: bool,
    standard_errors: float,
) -> CountedIntervals:
    """Cover the columns of `sorted_sample` with intervals, except for a bracket at each rank."""
    ranks = np.sort(ranks, axis=0)
    levels = (ranks + 0.5) / np.maximum(counts, 1)
    half_widths = standard_errors * np.sqrt(counts * levels * (1 - levels)) + standard_errors**2 / 4
    bracket_starts = ranks - half_widths
    bracket_stops = ranks + half_widths
    if gather_tails:
        bracket_starts[levels < MAX_TAIL_FRACTION] = 0
        bracket_stops[levels > 1 - MAX_TAIL_FRACTION] = sorted_sample.shape[1]
    edge_ranks = _clip_ranks(np.stack([bracket_starts, bracket_stops], axis=1), counts)
    edge_values = _take_per_column(sorted_sample, edge_ranks)
    # A bracket extends over the complete run of ties at each of its two edges.
    tie_starts = _search_sorted_columns(sorted_sample, counts, edge_values, np.less)
    tie_stops = _search_sorted_columns(sorted_sample, counts, edge_values, np.less_equal)

    # Half-open ranges of sample ranks: between the brackets, and over each long run of ties.
    segments = []
    covered_stop = np.zeros_like(counts)
    for edge_starts, edge_stops in zip(tie_starts, tie_stops, strict=True):
        segments.append((covered_stop, edge_starts[0]))
        for tie_start, tie_stop in zip(edge_starts, edge_stops, strict=True):
            is_long_run = tie_stop - tie_start > 2 + MAX_GATHERED_TIE_FRACTION * counts
            is_long_run &= tie_start >= covered_stop
            segments.append((tie_start, np.where(is_long_run, tie_stop, 0)))
            covered_stop = np.maximum(covered_stop, tie_stop)
    segments.append((covered_stop, counts))

    used_segments = [(start, stop) for start, stop in segments if (start < stop).any()]
    starts, stops = np.array(used_segments or segments[:1]).transpose(1, 0, 2)
    is_empty = starts >= stops
    return CountedIntervals(
        low=np.where(is_empty, 1, _take_per_column(sorted_sample, starts)),
        high=np.where(is_empty, 0, _take_per_column(sorted_sample, stops - 1)),
    )


def _look_up_ranks(scan: BracketScan, ranks: IndexArray) -> tuple[Array, BoolArray]:
    """Return the values at `ranks`, and True for each column in which all were resolved.

    A rank inside a counted interval is resolved only if that interval is a single value.
    """
    columns = scan.stack_gathered_values()
    map_parallel(lambda panel: columns[panel].sort(), _make_panels(columns.shape[1], len(columns)))
    intervals = scan.intervals
    counts = scan.interval_counts
    gathered_below = _search_sorted_columns(columns, scan.gathered_counts, intervals.low, np.less)
    stop_ranks = gathered_below + counts.cumsum(axis=0)
    counted_below = (counts * (stop_ranks <= ranks[:, None])).sum(axis=1)
    values = _take_per_column(columns, ranks - counted_below)
    is_resolved = np.ones(len(columns), bool)
    for low, high, count, stop in zip(
        intervals.low, intervals.high, counts, stop_ranks, strict=True
    ):
        is_in_interval = (stop - count <= ranks) & (ranks < stop)
        values = np.where(is_in_interval, low, values)
        is_resolved &= (low == high) | ~is_in_interval.any(axis=0)
    return values, is_resolved


def _find_false_indices(mask: BoolArray) -> IndexArray:
    """Return `flatnonzero(~mask)`, by finding first the bytes and then the bits of a bitmap.

    Both steps are dense. On a sparse mask, `flatnonzero` mispredicts a branch at every hit.
    """
    bitmap = ~np.packbits(mask)
    byte_indices = (bitmap != 0).nonzero()[0]
    bit_indices = np.unpackbits(bitmap.take(byte_indices)).view(bool).nonzero()[0]
    indices: IndexArray = byte_indices.take(bit_indices >> 3)
    indices <<= 3
    bit_indices &= 7
    indices |= bit_indices
    return indices[: indices.searchsorted(len(mask))]  # drop the padding bits


def _scan_block(intervals: CountedIntervals, record_rows: bool, block: Array) -> _BlockScan:
    row_count, column_count = block.shape
    interval_counts = np.zeros(intervals.low.shape, np.uint32)
    is_counted = None
    for index, (low, high) in enumerate(zip(intervals.low, intervals.high, strict=True)):
        is_inside = check_in_range(block, low, high)
        if index < len(interval_counts) - 1:  # the last count follows from the others
            interval_counts[index] = count_true_per_column(is_inside)
        if is_counted is None:
            is_counted = is_inside
        else:
            is_counted |= is_inside
    assert is_counted is not None

    flat_indices = _find_false_indices(is_counted.ravel("K"))
    if is_counted.flags.f_contiguous:
        column_indices = flat_indices // row_count
        rows = flat_indices - column_indices * row_count
        values = block[rows, column_indices]
    else:
        rows = flat_indices // column_count
        column_indices = flat_indices - rows * column_count
        # On small integers, the stable sort is a radix sort.
        order = column_indices.astype(np.min_scalar_type(column_count)).argsort(kind="stable")
        values = block.ravel().take(flat_indices).take(order)
        rows = rows.take(order)
        column_indices = column_indices.take(order)
    column_edges = column_indices.searchsorted(np.arange(column_count + 1))
    gathered_counts = column_edges[1:] - column_edges[:-1]
    interval_counts[-1] = row_count - gathered_counts - interval_counts.sum(axis=0)

    is_finite_row = np.ones(row_count, bool)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        is_finite_row[rows[~is_finite]] = False
        values = values[is_finite]
        rows = rows[is_finite]
        gathered_counts = np.bincount(column_indices[is_finite], minlength=column_count)
    rows = (rows if record_rows else rows[:0]).astype(np.min_scalar_type(row_count - 1))
    return _BlockScan(is_finite_row, values, rows, gathered_counts, interval_counts)
