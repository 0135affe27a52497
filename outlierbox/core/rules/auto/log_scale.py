"""Selection of the columns that `auto` transforms by `ln(x - origin)`. All constants are tuned."""

import numpy as np

from ...._utils.types import BoolArray, FloatArray
from ...statistics import MINUS_ONE_SIGMA_LEVEL, PLUS_ONE_SIGMA_LEVEL, compute_quantiles

# The quantile levels that stand for the tails of a column, and for its lower edge.
LOW_TAIL_LEVEL = 0.03
HIGH_TAIL_LEVEL = 0.97
EDGE_LEVEL = 0.01

# The log std is the standard deviation of a column's natural logarithm, on its narrower side. The
# tail ratio is the length of the upper tail over that of the lower, both from the median.
# A non-negative column gets a log scale above this log std.
MIN_LOG_STD = 0.6
# A table looks like powers if its median column exceeds this log std and this tail ratio.
POWER_TABLE_MIN_LOG_STD = 0.2
POWER_TABLE_MIN_TAIL_RATIO = 1.5
# In such a table, this lower log std suffices.
POWER_COLUMN_MIN_LOG_STD = 0.15
# With more positive columns than rows, all get a log scale if the median column exceeds this log
# std, and this ratio of ln(tail ratio) to log std. That is 0 if it is normal, and 2 if log-normal.
WIDE_TABLE_MIN_LOG_STD = 0.05
WIDE_TABLE_MIN_SKEW = 1.2

# Zero is a valid value of a column if more than this fraction of its values is 0,
MIN_ZERO_FRACTION = 0.01
# and its low positive tail is below this fraction of its median or this many value spacings.
NEAR_ZERO_MEDIAN_FRACTION = 0.1
NEAR_ZERO_SPACINGS = 2.5
# It is valid in all non-negative columns, as after a rectifier, above this fraction of such
# columns, or above this fraction of rows that contain a 0.
RECTIFIED_COLUMN_FRACTION = 1 / 3
RECTIFIED_ROW_FRACTION = 0.45

# A value below this fraction of the median is flat signal,
FLAT_MEDIAN_FRACTION = 0.01
# in a column whose low tail is above this fraction of its median.
MIN_TAIL_FRACTION_FOR_FLAT_LIMIT = 0.4

# A shifted log-normal column is recognized by the ratios of successive gaps between its quantiles
# at the edge, -1 sigma, the median, +1 sigma and the high tail. For a normal column, they are
# about 0.75, 1 and 0.9.
MIN_GAP_RATIOS = (1.81, 1.51, 1.01)
MIN_ROWS_FOR_SHIFTED_ORIGIN = 100
# Its origin lies below the edge by this fraction of the distance from the edge to the median.
ORIGIN_OFFSET_FRACTION = 0.25


def select_log_scales(columns: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's log origin, and the limit below which it is flat; NaN for none."""
    is_non_negative = columns.min(axis=1, where=~np.isnan(columns), initial=0) >= 0
    positive_values = np.where((columns > 0) & is_non_negative[:, None], columns, np.nan)
    low_tail, minus_sigma, median, plus_sigma, high_tail = compute_quantiles(
        positive_values,
        LOW_TAIL_LEVEL,
        MINUS_ONE_SIGMA_LEVEL,
        0.5,
        PLUS_ONE_SIGMA_LEVEL,
        HIGH_TAIL_LEVEL,
    )
    log_std = np.log(np.minimum(median / minus_sigma, plus_sigma / median))
    tail_ratio = (high_tail - median) / (median - low_tail)
    # One column's shape is uncertain, and artifacts change it, so the median column decides.
    table_log_std, table_tail_ratio = compute_quantiles(np.array([log_std, tail_ratio]), 0.5)[0]
    is_power_table = (
        table_log_std > POWER_TABLE_MIN_LOG_STD and table_tail_ratio > POWER_TABLE_MIN_TAIL_RATIO
    )
    is_logarithmic = log_std > (POWER_COLUMN_MIN_LOG_STD if is_power_table else MIN_LOG_STD)
    # In a wide table, a slight skew puts some value of many rows out of range. One column's few
    # rows cannot show it, but the median of many columns does.
    is_wide = np.count_nonzero(log_std > 0) > columns.shape[1]
    if is_wide and table_log_std > WIDE_TABLE_MIN_LOG_STD:
        is_logarithmic |= (log_std > 0) & (
            np.log(table_tail_ratio) > WIDE_TABLE_MIN_SKEW * table_log_std
        )

    # Counts and amounts approach zero and reach it. Amplitudes and powers do neither.
    approaches_zero = low_tail < NEAR_ZERO_MEDIAN_FRACTION * median
    approaches_zero |= low_tail < NEAR_ZERO_SPACINGS * compute_min_spacing(positive_values)
    is_zero_valid = _find_columns_with_valid_zeros(columns, approaches_zero, is_non_negative)

    log_origin = np.where(
        is_logarithmic, np.where(is_zero_valid, -median, 0), _estimate_shifted_origins(columns)
    )
    has_flat_limit = ~is_zero_valid & (low_tail > MIN_TAIL_FRACTION_FOR_FLAT_LIMIT * median)
    return log_origin, np.where(has_flat_limit, FLAT_MEDIAN_FRACTION * median, np.nan)


def compute_min_spacing(columns: FloatArray) -> FloatArray:
    """Return the smallest difference between distinct values of each column; 0 for a constant."""
    spacings = np.diff(np.sort(columns))
    min_spacing = np.min(spacings, axis=1, where=spacings > 0, initial=np.inf)
    return np.where(min_spacing < np.inf, min_spacing, 0)


def _find_columns_with_valid_zeros(
    columns: FloatArray, approaches_zero: BoolArray, is_non_negative: BoolArray
) -> BoolArray:
    """Return True for each column in which 0 is an ordinary value rather than flat signal."""
    is_zero = columns == 0
    is_zero_valid: BoolArray = (is_zero.mean(axis=1) > MIN_ZERO_FRACTION) & approaches_zero
    is_rectified = (
        is_zero_valid.mean() > RECTIFIED_COLUMN_FRACTION
        or is_zero.any(axis=0).mean() > RECTIFIED_ROW_FRACTION
    )
    return is_non_negative if is_rectified else is_zero_valid


def _estimate_shifted_origins(columns: FloatArray) -> FloatArray:
    """Return the log origin of each shifted log-normal column, and NaN for the others.

    Standardized powers no longer start at 0, but keep their sharp lower edge and long upper tail.
    """
    quantiles = compute_quantiles(
        columns, EDGE_LEVEL, MINUS_ONE_SIGMA_LEVEL, 0.5, PLUS_ONE_SIGMA_LEVEL, HIGH_TAIL_LEVEL
    )
    gaps = quantiles[1:] - quantiles[:-1]
    is_skewed = (gaps[1:] > np.array(MIN_GAP_RATIOS)[:, None] * gaps[:-1]).all(axis=0)
    edge = quantiles[0]
    median = quantiles[2]
    has_origin = is_skewed & (median > edge) & (columns.shape[1] >= MIN_ROWS_FOR_SHIFTED_ORIGIN)
    return np.asarray(np.where(has_origin, edge - ORIGIN_OFFSET_FRACTION * (median - edge), np.nan))
