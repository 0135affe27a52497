"""Detection of columns in which high values are a class's response, as in SSVEP, and no artifact.

Both appear in only part of a class. The difference is that several classes each respond in columns
of their own. All constants are tuned.
"""

from dataclasses import replace

import numpy as np

from ...._utils.types import Array, BoolArray
from ...labels import Label, Labels
from ...limits import Limits, Ranges
from ...statistics import compute_column_quantiles

# A column belongs to a class if its highest values, as many as this fraction of an average class,
HIGH_CLASS_FRACTION = 0.25
# are this many times as frequent in that class as in the other rows.
MIN_RATE_RATIO = 3
# A class responds if its own columns alone reject its rows in this many separate runs. One artifact
# spans adjacent windows.
MIN_RUN_COUNT = 3
# This many classes must respond, and at least half of those other than a rest class.
MIN_CLASS_COUNT = 2
# The upper limit of a class's own column lies this many times as far from the centre.
RESPONSE_RANGE_FACTOR = 20


def fit_response_ranges(
    values: Array, labels: Labels, shared_limits: Limits
) -> dict[Label, Ranges]:
    """Return ranges that are raised in each class's own columns, or none if few classes respond."""
    ranges = shared_limits.ranges
    assert ranges.centre is not None
    raised_high = ranges.centre + RESPONSE_RANGE_FACTOR * (ranges.high - ranges.centre)
    violations = shared_limits.find_violations(values, ignore_nan=True)
    is_rejected = np.zeros(values.shape, bool)
    is_rejected[violations.row, violations.column] = violations.value > violations.high
    high_level = 1 - HIGH_CLASS_FRACTION / len(labels.classes)
    is_high = values > compute_column_quantiles(values, [high_level])
    high_counts = is_high.sum(axis=0)

    class_ranges = {}
    response_count = 0
    for label, rows in labels.split_by_class():
        if label is None or len(rows) == len(values):
            continue
        member_counts = is_high[rows].sum(axis=0)
        other_rates = (high_counts - member_counts) / (len(values) - len(rows))
        is_own = member_counts / len(rows) > MIN_RATE_RATIO * other_rates
        member_rejected = is_rejected[rows]
        is_response = np.zeros(len(values), bool)
        is_response[rows] = member_rejected.any(axis=1) & ~member_rejected[:, ~is_own].any(axis=1)
        if is_response.any():
            class_ranges[label] = replace(ranges, high=np.where(is_own, raised_high, ranges.high))
            response_count += _count_runs(is_response) >= MIN_RUN_COUNT
    min_count = max(MIN_CLASS_COUNT, (len(labels.classes) - 1) / 2)
    return class_ranges if response_count >= min_count else {}


def _count_runs(mask: BoolArray) -> int:
    return int(mask[0]) + int(np.count_nonzero(mask[1:] & ~mask[:-1]))
