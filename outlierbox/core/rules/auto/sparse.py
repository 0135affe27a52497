"""Limits for sparse columns, which mostly hold one value. All constants are tuned."""

import numpy as np

from ...._utils.types import BoolArray, FloatArray
from ...selection import select_order_statistics
from ...statistics import (
    MINUS_ONE_SIGMA_LEVEL,
    PLUS_ONE_SIGMA_LEVEL,
    compute_quantiles,
    is_negligible,
    to_absolute_deviations,
)
from ...table import Table
from .robust_fit import TIE_TOLERANCE

# A value in this fraction of the rows is the column's mode, and too frequent to be an artifact.
MIN_MODE_FRACTION = 0.42
# The smallest half-width of a range, in multiples of the median non-zero deviation from the mode.
MIN_HALF_WIDTH_FACTOR = 3.0
# For a long tail, the half-width is this many log-normal standard deviations,
TAIL_LOG_STD_COUNT = 4
# up to this multiple of the deviation at +1 sigma.
MAX_TAIL_FACTOR = 4.0
# The fraction of the rows up to which values are rare. The ranges are widened so that all sparse
# columns together discard no more.
RARE_FRACTION = 0.05
# A rare deviation is implausible above this multiple of the magnitude of the dense columns,
MAX_MAGNITUDE_RATIO = 1000.0
# or above this absolute value, or this multiple of the column's smallest non-zero deviation.
MAX_MAGNITUDE = 1e6


def find_sparse_columns(columns: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return each column's centre, and True if it has a dominant mode or at most two values.

    The centre is the median, or the minimum if that is the mode.
    """
    quantiles = compute_quantiles(columns, 0, 0.5, 1)
    minimum, median, maximum = quantiles
    minimum_count, median_count, maximum_count = (columns == quantiles[:, :, None]).sum(axis=2)
    counts = (~np.isnan(columns)).sum(axis=1)
    has_mode = np.maximum(minimum_count, median_count) >= np.maximum(MIN_MODE_FRACTION * counts, 2)
    centre = np.where(has_mode & (minimum_count > median_count), minimum, median)
    is_two_valued = minimum_count + maximum_count >= counts
    return centre, has_mode | is_two_valued | is_negligible(maximum - minimum, median)


def fit_sparse_limits(
    table: Table, columns: FloatArray, centre: FloatArray, is_sparse: BoolArray
) -> FloatArray:
    """Return the lower and upper limits of the sparse columns, shape (2, sparse_count).

    `columns` is a sample of all columns of `table`.
    """
    dense_quartiles = compute_quantiles(columns[~is_sparse], 0.25, 0.75)
    dense_magnitude = np.abs(dense_quartiles).max(initial=0) or np.inf
    max_plausible = min(MAX_MAGNITUDE_RATIO * dense_magnitude, MAX_MAGNITUDE)
    modes = centre[is_sparse]
    sparse_table = table.select_columns(np.flatnonzero(is_sparse))
    half_widths = _estimate_half_widths(sparse_table, modes, max_plausible)
    row_scores = np.fmax.reduce(np.abs(columns[is_sparse].T - modes) / half_widths, 1, initial=0)
    widening = max(np.quantile(row_scores, 1 - RARE_FRACTION, method="lower"), 1)
    half_widths *= widening * (1 + TIE_TOLERANCE)
    return np.asarray(np.nan_to_num(modes) + np.outer([-1, 1], half_widths))


def _estimate_half_widths(table: Table, modes: FloatArray, max_plausible: float) -> FloatArray:
    """Return each column's largest accepted deviation from its mode.

    The non-zero deviations set the scale. If they are all equal, the column is an indicator and
    gets no limits. But if they are rare and mostly implausible, `max_plausible` is the limit.
    """
    deviations = to_absolute_deviations(table, modes).add_transform(
        lambda block: np.where(block == 0, np.nan, block)
    )
    levels = [0, MINUS_ONE_SIGMA_LEVEL, 0.5, PLUS_ONE_SIGMA_LEVEL, 1]
    selection = select_order_statistics(deviations, lambda counts: np.outer(levels, counts - 1))
    minimum, minus_sigma, median, plus_sigma, maximum = selection.values
    counts = selection.finite_counts
    is_rounding_error = is_negligible(median, modes)

    log_normal_tail = median * (median / minus_sigma) ** TAIL_LOG_STD_COUNT
    tail = np.minimum(log_normal_tail, MAX_TAIL_FACTOR * plus_sigma)
    is_indicator = (counts == 0) | (minimum == maximum) | is_rounding_error
    half_widths = np.where(is_indicator, np.inf, np.maximum(MIN_HALF_WIDTH_FACTOR * median, tail))

    is_rare = (counts > 0) & (counts <= max(RARE_FRACTION * len(table), 1))
    is_implausible = minimum > max_plausible
    is_implausible |= plus_sigma > np.maximum(max_plausible, MAX_MAGNITUDE * minimum)
    is_binary = maximum == 1
    is_capped = is_rare & is_implausible & ~is_binary & ~is_rounding_error
    return np.asarray(np.where(is_capped, max_plausible, half_widths))
