"""Removal of copied and overlapping rows from a sample, before limits are fitted to it.

Leave-one-out estimates and small-sample corrections assume that each row is new information. A row
with a twin in the fit looks too ordinary, so that every row without one looks like an outlier.
"""

import numpy as np

from .._utils.types import FloatArray, IndexArray
from .statistics import count_distinct_values

# Tuned: narrower tables have equal rows by chance, and too few parameters to overfit.
MIN_COLUMNS = 4
# Tuned: equal rows are copies if the median column tells this fraction of the distinct rows apart.
MIN_DISTINCT_FRACTION = 0.5
# Tuned: fewer distinct rows are categories, whose frequencies show which are outliers.
MIN_DISTINCT_ROWS = 10
# Tuned: differences at a lag are compared with those at this multiple of it. The stride stops
# growing when about twice this many rows remain.
REFERENCE_LAG_FACTOR = 16
# Resource limits on the comparison of rows.
MAX_COMPARED_PAIRS = 128
MAX_COMPARED_COLUMNS = 32


@np.errstate(all="ignore")
def find_independent_rows(columns: FloatArray, min_difference_ratio: float) -> IndexArray:
    """Return ascending row indices without copies, at a stride at which rows do not overlap much.

    `columns` has shape (column_count, row_count), with the rows in their recorded order. The stride
    grows until its difference ratio reaches `min_difference_ratio`. That ratio is 0.5 for
    independent rows, and 0.37, 0.31 and 0.24 for windows that overlap by 3/4, 7/8 and 15/16.
    """
    if len(columns) < MIN_COLUMNS:
        return np.arange(columns.shape[1])
    rows = _find_distinct_rows(columns)
    compared = columns[:: -(-len(columns) // MAX_COMPARED_COLUMNS)].take(rows, axis=1)
    stride = 1
    while (
        2 * REFERENCE_LAG_FACTOR * stride <= len(rows)
        and _compute_difference_ratio(compared, stride) < min_difference_ratio
    ):
        stride += max(stride // 2, 1)
    return rows[::stride]


def _find_distinct_rows(columns: FloatArray) -> IndexArray:
    """Return the first of each set of equal rows, or all rows if the values are discrete."""
    all_rows = np.arange(columns.shape[1])
    if count_distinct_values(columns[:MIN_COLUMNS]).max() == len(all_rows):
        return all_rows
    first_rows = {row.tobytes(): index for index, row in reversed(list(enumerate(columns.T)))}
    value_count = np.median(count_distinct_values(columns))
    is_continuous = value_count >= max(MIN_DISTINCT_FRACTION * len(first_rows), MIN_DISTINCT_ROWS)
    return np.sort(list(first_rows.values())) if is_continuous else all_rows


def _compute_difference_ratio(columns: FloatArray, lag: int) -> float:
    """Return the mean of `near / (near + far)`, for differences at `lag` and at a longer lag."""
    reference_lag = REFERENCE_LAG_FACTOR * lag
    start_count = columns.shape[1] - reference_lag
    starts = np.random.default_rng(0).integers(start_count, size=MAX_COMPARED_PAIRS)
    near = np.abs(columns[:, starts + lag] - columns[:, starts])
    far = np.abs(columns[:, starts + reference_lag] - columns[:, starts])
    # The bounded ratio is independent of units, and robust to outliers.
    ratios = near / (near + far)
    ratios = ratios[np.isfinite(ratios)]
    return float(ratios.mean()) if ratios.size else 0.5
