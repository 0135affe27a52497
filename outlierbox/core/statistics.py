"""Statistics of each column's finite values, in float64. They are NaN for a column with none.

Functions that take a `Table` are exact at any size. Those that take `columns`, an array of shape
(column_count, row_count), are for small samples in memory.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from .selection import (
    RankFunction,
    Selection,
    concatenate_panels,
    count_finite_values,
    is_small_table,
    map_column_panels,
    select_in_place,
    select_order_statistics,
)
from .table import Table

# Derived: the median absolute deviation (MAD) of a standard normal distribution, which is also its
# upper quartile.
NORMAL_MAD = 0.6745
# Derived: the quantile level one standard deviation below the mean of a normal distribution, and
# above it. The median minus the first is a standard deviation that is robust to high outliers.
MINUS_ONE_SIGMA_LEVEL = 0.16
PLUS_ONE_SIGMA_LEVEL = 0.84
QUARTILE_LEVELS = (0.25, 0.5, 0.75)
# A scale up to this fraction of the centre's magnitude counts as float64 rounding error.
MAX_NEGLIGIBLE_RELATIVE_SCALE = 1e-12


def median(table: Table) -> FloatArray:
    """Compute the exact median of each column's finite values.

    Parameters
    ----------
    table : Table
        In a rule's `fit`, this is `examples.table`.

    Returns
    -------
    ndarray, shape (column_count,)
        NaN for a column that has no finite value.
    """
    return np.asarray(compute_midpoint_quantiles(table, 0.5)[0])


def compute_midpoint_quantiles(table: Table, *levels: float) -> FloatArray:
    """Return quantiles by NumPy's "midpoint" method, shape (level_count, column_count)."""
    below, above, _ = select_adjacent_values(
        table, lambda counts: np.multiply.outer(levels, counts - 1)
    )
    return below / 2 + above / 2


def select_adjacent_values(
    table: Table, get_ranks: RankFunction, *, gather_tails: bool = False
) -> tuple[FloatArray, FloatArray, Selection]:
    """Return the order statistics at the floor and at the ceiling of fractional ranks.

    Both have shape (rank_count, column_count). The third result is the underlying selection.
    """

    def get_integer_ranks(counts: IndexArray) -> Array:
        ranks = get_ranks(counts)
        return np.concatenate([np.floor(ranks), np.ceil(ranks)])

    selection = select_order_statistics(table, get_integer_ranks, gather_tails=gather_tails)
    values = _mask_empty_columns(selection.values, selection.finite_counts)
    rank_count = len(values) // 2
    return values[:rank_count], values[rank_count:], selection


def interpolate_ranks(below: FloatArray, above: FloatArray, ranks: FloatArray) -> FloatArray:
    """Interpolate linearly from the nearer adjacent value, bit for bit as `numpy.quantile` does."""
    fraction = ranks % 1
    difference = above - below
    return np.where(
        fraction < 0.5, below + difference * fraction, above - difference * (1 - fraction)
    )


def to_absolute_deviations(table: Table, centre: FloatArray) -> Table:
    """Return the lazy table of `abs(value - centre)`."""

    def compute_deviations(block: Array) -> Array:
        offsets = block - centre
        return np.asarray(np.abs(offsets, out=offsets))

    return table.add_transform(compute_deviations)


def sum_over_blocks(table: Table, function: Callable[[Array], Array]) -> Array:
    """Return the sum of `function(block)` over all blocks of `table`."""
    return np.asarray(np.sum(table.map_blocks(function), axis=0))


def compute_mean_and_std(table: Table) -> tuple[FloatArray, FloatArray]:
    """Return the mean and population standard deviation, in one pass.

    Blocks are merged by the parallel algorithm of Chan, Golub and LeVeque (1979).
    """
    block_moments = np.array(table.map_blocks(_compute_block_moments))
    counts, means, sums_of_squares = block_moments.transpose(1, 0, 2)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (counts * means).sum(axis=0) / counts.sum(axis=0)
        between_blocks = np.where(counts > 0, counts * (means - mean) ** 2, 0)
        return mean, np.sqrt((sums_of_squares + between_blocks).sum(axis=0) / counts.sum(axis=0))


def compute_median_and_mad(table: Table) -> tuple[FloatArray, FloatArray]:
    """Return the median, and the median absolute deviation from it."""
    if not (is_small_table(table) and len(table) and table.column_count):
        centre = median(table)
        return centre, median(to_absolute_deviations(table, centre))
    # Computing both per panel copies each column once, and finds it in the CPU cache again.
    values = table.to_array()
    finite_counts = count_finite_values(values)
    middle_ranks = np.maximum(finite_counts - [[1], [0]], 0) // 2
    results = map_column_panels(
        values,
        finite_counts,
        lambda columns, panel: _compute_panel_median_and_mad(columns, middle_ranks[:, panel]),
    )
    centre, mad = _mask_empty_columns(concatenate_panels(results), finite_counts)
    return centre, mad


def compute_robust_scale(table: Table) -> tuple[FloatArray, FloatArray]:
    """Return the median, and MAD / 0.6745 as an estimate of the standard deviation.

    Where the MAD is zero, the mean absolute deviation from the median replaces it.
    """
    centre, mad = compute_median_and_mad(table)
    tied_columns = is_negligible(mad, centre).nonzero()[0]
    if len(tied_columns):
        deviations = to_absolute_deviations(
            table.select_columns(tied_columns), centre[tied_columns]
        )
        mad[tied_columns] = compute_mean_and_std(deviations)[0]
    return centre, mad / NORMAL_MAD


def is_negligible(scale: FloatArray, centre: FloatArray) -> BoolArray:
    """Return True where `scale` is NaN, or only rounding error at the magnitude of `centre`."""
    return ~(scale > MAX_NEGLIGIBLE_RELATIVE_SCALE * np.abs(centre))


def find_binary_columns(table: Table, medians: FloatArray) -> IndexArray:
    """Return the columns whose median is 0 or 1, and that have no other finite values."""
    candidates: IndexArray = ((medians == 0) | (medians == 1)).nonzero()[0]
    if not len(candidates):
        return candidates
    non_binary_counts = sum_over_blocks(table.select_columns(candidates), _count_non_binary_values)
    return candidates.compress(non_binary_counts == 0)


def load_finite_columns(table: Table) -> FloatArray:
    """Load a small table as float64 `columns`, with NaN in place of infinity."""
    columns = np.array(table.to_array().T, np.float64, order="C")
    columns[np.isinf(columns)] = np.nan
    return columns


def compute_quantiles(columns: FloatArray, *levels: float) -> FloatArray:
    """Return quantiles by NumPy's "nearest" method, shape (level_count, column_count).

    NaN is ignored, but infinity is not.
    """
    if not columns.size:
        return np.full((len(levels), len(columns)), np.nan)
    row_count = columns.shape[1]
    sorted_columns = np.sort(columns)  # NaN sorts last
    if not np.count_nonzero(np.isnan(sorted_columns[:, -1])):
        return sorted_columns.take([round(level * (row_count - 1)) for level in levels], axis=1).T
    max_ranks = np.maximum(row_count - np.isnan(columns).sum(axis=1) - 1, 0)
    ranks = np.rint(np.outer(levels, max_ranks)).astype(np.intp)
    return np.asarray(sorted_columns[np.arange(len(columns)), ranks])


def compute_medians(values: FloatArray) -> FloatArray:
    """Return `np.median(values, axis=0)` for finite `values`, several times faster."""
    columns = np.array(values.T, order="C")
    columns.sort()
    return np.asarray(columns[:, (len(values) - 1) // 2] / 2 + columns[:, len(values) // 2] / 2)


def compute_chi_square_ratio(degrees_of_freedom: int, z_score: float) -> float:
    """Return the chi-square quantile at the level of the normal `z_score`, over the median.

    This is the cube-root approximation of Wilson and Hilferty (1931).
    """
    variance = 2 / (9 * degrees_of_freedom)
    return (1 + z_score * math.sqrt(variance) / (1 - variance)) ** 3


def count_distinct_values(columns: FloatArray) -> IndexArray:
    """Return the number of distinct values in each column, ignoring NaN; 1 if it has none."""
    return np.asarray(1 + np.count_nonzero(np.diff(np.sort(columns)) > 0, axis=1))


def compute_column_quantiles(
    values: Array, levels: Sequence[float] = QUARTILE_LEVELS
) -> FloatArray:
    """Apply `compute_quantiles` to the finite `values`, shape (row_count, column_count)."""
    columns = np.where(np.isfinite(values), values, np.nan).T
    return compute_quantiles(columns, *levels).astype(np.float64, order="C")


@np.errstate(invalid="ignore", over="ignore")
def _compute_panel_median_and_mad(columns: Array, middle_ranks: IndexArray) -> FloatArray:
    centre = np.add.reduce(select_in_place(columns, middle_ranks).astype(np.float64) / 2)
    deviations = columns.astype(np.float64, copy=False)
    deviations -= centre[:, None]
    np.abs(deviations, out=deviations)
    return np.array([centre, np.add.reduce(select_in_place(deviations, middle_ranks) / 2)])


def _mask_empty_columns(values: Array, finite_counts: IndexArray) -> FloatArray:
    """Return `values` as float64, with NaN in each column that has no finite value."""
    return np.where(finite_counts, values.astype(np.float64), np.nan)


def _count_non_binary_values(block: Array) -> Array:
    return np.asarray((np.isfinite(block) & (block != 0) & (block != 1)).sum(axis=0))


def _compute_block_moments(block: Array) -> FloatArray:
    """Return each column's finite count, mean, and sum of squared deviations from that mean."""
    counts = np.full(block.shape[1], len(block))
    sums = block.sum(axis=0, dtype=np.float64)
    is_finite = None
    if not np.isfinite(sums).all():
        is_finite = np.isfinite(block)
        counts = is_finite.sum(axis=0)
        sums = block.sum(axis=0, dtype=np.float64, where=is_finite)
    means = sums / np.maximum(counts, 1)
    offsets = block - means
    if is_finite is not None:
        offsets[~is_finite] = 0
    return np.array([counts, means, np.einsum("ij,ij->j", offsets, offsets)])
