"""DataEval's default rule: a double-MAD z-score whose scale grows with a heavy tail."""

from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

from ..._utils.arrays import count_true_per_column
from ..._utils.types import Array, BoolArray, FloatArray, IndexArray
from ..statistics import (
    NORMAL_MAD,
    compute_mean_and_std,
    interpolate_ranks,
    is_negligible,
    median,
    select_adjacent_values,
    sum_over_blocks,
    to_absolute_deviations,
)
from ..table import Table
from .fences import Fence, Threshold

# These values reproduce DataEval's limits, and are not tuned here.
# The quantile level of the absolute deviations that measures a tail.
TAIL_LEVEL = 0.9
# A tail is heavy if that quantile is more than this many times the MAD.
MAX_LIGHT_TAIL_RATIO = 1.91
# A column with fewer finite values gets no limits.
MIN_VALUE_COUNT = 3
# In a column that mostly equals its median, more than this many other values can set the scale.
MIN_UNTIED_COUNT = 10


@dataclass(frozen=True)
class Adaptive(Fence):
    """Keep median − threshold × left scale to median + threshold × right scale in each column.

    Each side's scale is its own MAD / 0.6745, enlarged if its tail is heavy.

    Parameters
    ----------
    threshold : float or (float or None, float or None), default 3.5
        In units of the scale: one for both sides, or `(lower, upper)`. None leaves a side open.
    columns : mapping of str or int to threshold, optional
        Thresholds for individual columns, by name or index.
    """

    name = "adaptive"

    threshold: Threshold = 3.5

    @override
    def estimate_location_and_scale(self, table: Table) -> tuple[FloatArray, FloatArray]:
        centre = median(table)
        side_counts = sum_over_blocks(table, partial(_count_sides, centre)).astype(np.intp)
        counts, left_counts, right_counts = side_counts
        levels = np.array([[0.5], [TAIL_LEVEL]])
        left_ranks = (1 - levels) * (left_counts - 1)
        right_ranks = counts - right_counts + levels * (right_counts - 1)
        ranks = np.concatenate([left_ranks, right_ranks])
        deviations = np.abs(_interpolate_order_statistics(table, ranks, counts) - centre)
        side_mads = deviations[[0, 2]]
        scales = _compute_tail_adjusted_scale(side_mads, deviations[[1, 3]])

        is_zero_mad = is_negligible(side_mads, centre)
        tied = np.flatnonzero(is_zero_mad.any(axis=0))
        if len(tied):
            fallback_scale = _estimate_scale_with_ties(
                table.select_columns(tied),
                centre[tied],
                counts[tied],
                untied_counts=(2 * counts - left_counts - right_counts)[tied],
                is_tied_on_both_sides=is_zero_mad[:, tied].all(axis=0),
            )
            scales[:, tied] = np.where(is_zero_mad[:, tied], fallback_scale, scales[:, tied])
        return centre, np.where(counts < MIN_VALUE_COUNT, 0, scales)


def _estimate_scale_with_ties(
    table: Table,
    centre: FloatArray,
    counts: IndexArray,
    untied_counts: IndexArray,
    is_tied_on_both_sides: BoolArray,
) -> FloatArray:
    """Return the scale of columns in which so many values equal `centre` that a MAD is 0.

    The untied values set the scale if they are numerous and begin near `centre`. Otherwise the
    mean absolute deviation does.
    """
    deviations = to_absolute_deviations(table, centre)
    mean_scale = compute_mean_and_std(deviations)[0] / NORMAL_MAD
    ranks = counts - untied_counts + np.array([[0], [0.5], [TAIL_LEVEL]]) * (untied_counts - 1)
    nearest, mad, tail = _interpolate_order_statistics(deviations, ranks, counts)
    use_untied = is_tied_on_both_sides & (untied_counts > MIN_UNTIED_COUNT) & (nearest < mean_scale)
    use_untied &= ~is_negligible(mad, centre)
    return np.where(use_untied, _compute_tail_adjusted_scale(mad, tail), mean_scale)


def _count_sides(centre: FloatArray, block: Array) -> Array:
    """Count each column's finite values: all, those <= `centre`, and those >= `centre`."""
    is_finite = np.isfinite(block)
    masks = is_finite, is_finite & (block <= centre), is_finite & (block >= centre)
    return np.array([count_true_per_column(mask) for mask in masks])


def _interpolate_order_statistics(
    table: Table, ranks: FloatArray, counts: IndexArray
) -> FloatArray:
    """Return the values at fractional `ranks`, in columns that have `counts` finite values."""
    max_ranks = np.maximum(counts - 1, 1)
    below, above, _ = select_adjacent_values(
        table, lambda sample_counts: ranks * ((sample_counts - 1) / max_ranks)
    )
    return interpolate_ranks(below, above, ranks)


def _compute_tail_adjusted_scale(mad: FloatArray, tail_deviation: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore", invalid="ignore"):
        factor: FloatArray = 1 + np.log(
            np.maximum(tail_deviation / (MAX_LIGHT_TAIL_RATIO * mad), 1)
        )
        return factor * mad / NORMAL_MAD
