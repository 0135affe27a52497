"""The class `Auto`: shared limits for all rows, and separate ones for a distant class."""

from dataclasses import dataclass, replace
from functools import partial
from typing import override

import numpy as np

from ...._utils.types import BoolArray, FloatArray, IndexArray
from ...labels import NO_LABEL, Label
from ...limits import UNBOUNDED, Limits, Ranges
from ...residuals import ResidualLimits, Standardizer
from ...stage import Stage
from ...statistics import compute_quantiles, load_finite_columns
from ...table import Table, sample_row_indices
from ..base import Alternatives, LimitRule, StageResult, TrainingRows
from ..keep_share import make_share_alternatives
from .responses import fit_response_ranges
from .robust_fit import fit_robust_limits
from .sparse import find_sparse_columns, fit_sparse_limits

# The sample size, which trades accuracy for time.
SAMPLE_ROWS_PER_COLUMN = 16
MIN_SAMPLE_ROWS = 1024
MAX_SAMPLE_ROWS = 4096
# Derived: one or two rows always pass limits that are fitted to them, whatever their values.
MIN_FIT_ROWS = 3

# Tuned: a class is distant if this fraction of its rows is rejected, or is shifted in one column.
DISTANT_CLASS_FRACTION = 0.85
# Tuned: a value is shifted beyond this fraction of the way from the shared centre to a limit.
MIN_CLASS_SHIFT = 0.25
# Tuned: a distant class's widest range in its unshifted columns, in multiples of the shared range.
MAX_CLASS_RANGE_FACTOR = 2
# Tuned: the factor by which residual tolerances are widened for drift.
DRIFT_TOLERANCE_FACTOR = 2


@dataclass(frozen=True)
class Auto(LimitRule):
    """Fit robust limits without parameters, for any column count and up to 40 % of outliers.

    1. Positive, skewed columns are transformed to a log scale.
    2. Each column's shortest half gives an initial centre and standard deviation, which iterative
       trimming refines.
    3. The ranges end at a cutoff that adapts to the distribution of the rows' largest z-scores.
    4. If other columns predict a column, a value also fails if its z-score and its regression
       residual are both large. The tolerance is fitted on leave-one-out residuals.

    Given labels, a class that lies apart from the others as a whole gets limits of its own. So
    do classes that each have high values in columns of their own, as SSVEP responses are.
    """

    name = "auto"
    supports_drift_tracking = True

    def __str__(self) -> str:
        return "auto"

    @override
    @np.errstate(all="ignore")
    def fit(self, examples: TrainingRows) -> tuple[Limits, BoolArray | None]:
        table = examples.table
        if len(table) < MIN_FIT_ROWS:
            return Ranges.make_unbounded(table.column_count), None
        columns = _load_sample(examples)
        centre, is_sparse = find_sparse_columns(columns)
        low, high = UNBOUNDED.repeat(table.column_count, axis=1)
        if is_sparse.any():
            low[is_sparse], high[is_sparse] = fit_sparse_limits(table, columns, centre, is_sparse)
        if is_sparse.all():
            return Ranges(low, high, centre), None

        dense_columns = np.flatnonzero(~is_sparse)
        dense_limits = fit_robust_limits(columns[dense_columns])
        low[dense_columns] = dense_limits.ranges.low
        high[dense_columns] = dense_limits.ranges.high
        centre[dense_columns] = dense_limits.ranges.centre
        ranges = Ranges(low, high, centre)
        if isinstance(dense_limits, Ranges):
            return ranges, None
        limits = _expand_to_all_columns(dense_limits, dense_columns, ranges)
        keep_mask = examples.compute_keep_mask(limits)
        discarded = examples.select_rows(np.flatnonzero(~keep_mask))
        return _widen_tolerances_for_drift(limits, discarded), keep_mask

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        result = super().fit_stage(examples, per_class)
        labels = examples.labels
        if per_class or not labels or len(labels.classes) < 2:
            return result
        shared_limits = result.stage.shared_limits
        assert shared_limits
        keep_mask = result.keep_mask
        if keep_mask.all():
            return result
        sample = examples.select_rows(sample_row_indices(len(keep_mask), MIN_SAMPLE_ROWS))
        assert sample.labels
        response_ranges = fit_response_ranges(sample.table.to_array(), sample.labels, shared_limits)
        distant_limits: dict[Label, Limits] = {}
        for label, rows in labels.split_by_class():
            if label is None or len(rows) < MIN_FIT_ROWS or keep_mask[rows].all():
                continue
            members = examples.select_rows(rows)
            class_fit = self._fit_distant_class(members, shared_limits.ranges, keep_mask[rows])
            if class_fit is None and label in response_ranges:
                class_fit = (
                    response_ranges[label],
                    members.compute_keep_mask(response_ranges[label]),
                )
            if class_fit is not None:
                distant_limits[label], keep_mask[rows] = class_fit
        if not distant_limits:
            return result

        # An unlabelled row passes if any class accepts it.
        unlabelled_rows = np.flatnonzero(labels.codes == NO_LABEL)
        if len(unlabelled_rows):
            unlabelled = examples.select_rows(unlabelled_rows)
            for limits in distant_limits.values():
                keep_mask[unlabelled_rows] |= unlabelled.compute_keep_mask(limits)
        # Listing the other classes too keeps their rows from passing by a distant class's limits.
        class_limits = dict.fromkeys(labels.classes, shared_limits) | distant_limits
        return StageResult(replace(result.stage, class_limits=class_limits), keep_mask)

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives:
        # `auto` has no setting. `keep` is the nearest rule: it also has one cutoff for all columns.
        return make_share_alternatives(kept_fraction)

    def _fit_distant_class(
        self, members: TrainingRows, shared_ranges: Ranges, shared_keep_mask: BoolArray
    ) -> tuple[Limits, BoolArray] | None:
        """Return a class's own limits and keep-mask, if it is distant and they keep more rows."""
        is_shifted = _find_shifted_columns(members.table, shared_ranges)
        if not is_shifted.any() and shared_keep_mask.mean() > 1 - DISTANT_CLASS_FRACTION:
            return None
        limits, keep_mask = self.fit_and_check(members)
        if is_shifted.any():
            limits = _cap_class_ranges(limits, shared_ranges, ~is_shifted)
            keep_mask = members.compute_keep_mask(limits)
        return (limits, keep_mask) if keep_mask.sum() > shared_keep_mask.sum() else None


def _load_sample(examples: TrainingRows) -> FloatArray:
    """Return sampled `columns`. Rows with NaN are dropped if they are a rejected minority."""
    sample_size = SAMPLE_ROWS_PER_COLUMN * examples.table.column_count
    sample_size = min(max(sample_size, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    columns = load_finite_columns(examples.table.sample_rows(sample_size))
    is_complete_row = ~np.isnan(columns).any(axis=0)
    if not examples.ignore_nan and 0.5 < is_complete_row.mean() < 1:
        return columns[:, is_complete_row]
    return columns


def _widen_tolerances_for_drift(limits: ResidualLimits, discarded: TrainingRows) -> ResidualLimits:
    """Widen each residual tolerance that is not the main cause of a `discarded` row.

    Correlations between EEG channels drift within minutes. The training verdict stays the same.
    """
    factors = np.full(len(limits.tolerance), DRIFT_TOLERANCE_FACTOR)
    find_worst_columns = partial(limits.find_worst_columns, ignore_nan=discarded.ignore_nan)
    factors[discarded.table.map_rows(find_worst_columns)] = 1
    return replace(limits, tolerance=limits.tolerance * factors)


def _find_shifted_columns(members: Table, shared_ranges: Ranges) -> BoolArray:
    """Return True for each column in which nearly all `members` lie to one side of the centre.

    Artifacts in part of a class leave its other rows at the centre, so they do not count.
    """
    columns = load_finite_columns(members.sample_rows(MIN_SAMPLE_ROWS))
    lower, upper = compute_quantiles(columns, 1 - DISTANT_CLASS_FRACTION, DISTANT_CLASS_FRACTION)
    centre = shared_ranges.centre
    assert centre is not None
    is_above = lower > centre + MIN_CLASS_SHIFT * (shared_ranges.high - centre)
    is_below = upper < centre - MIN_CLASS_SHIFT * (centre - shared_ranges.low)
    return np.asarray(is_above | is_below)


def _cap_class_ranges(limits: Limits, shared_ranges: Ranges, is_capped: BoolArray) -> Limits:
    """Clip a class's ranges to between 1 and `MAX_CLASS_RANGE_FACTOR` times the shared ones.

    Otherwise a small or mostly contaminated class would get ranges that include its artifacts.
    Only the `is_capped` columns change.
    """
    class_ranges = limits.ranges
    centre = shared_ranges.centre
    assert centre is not None
    min_low = centre + MAX_CLASS_RANGE_FACTOR * (shared_ranges.low - centre)
    max_high = centre + MAX_CLASS_RANGE_FACTOR * (shared_ranges.high - centre)
    low = np.fmin(np.fmax(class_ranges.low, min_low), shared_ranges.low)
    high = np.fmax(np.fmin(class_ranges.high, max_high), shared_ranges.high)
    ranges = Ranges(
        np.where(is_capped, low, class_ranges.low),
        np.where(is_capped, high, class_ranges.high),
        class_ranges.centre,
    )
    return replace(limits, ranges=ranges) if isinstance(limits, ResidualLimits) else ranges


def _expand_to_all_columns(
    limits: ResidualLimits, column_indices: IndexArray, ranges: Ranges
) -> ResidualLimits:
    """Extend `limits` from `column_indices` to all columns. The others get only `ranges`."""
    column_count = len(ranges.low)

    def expand_vector(values: FloatArray, fill_value: float) -> FloatArray:
        expanded = np.full(column_count, fill_value, np.float64)
        expanded[column_indices] = values
        return expanded

    standardizer = Standardizer(
        log_origin=expand_vector(limits.standardizer.log_origin, np.nan),
        centre=expand_vector(limits.standardizer.centre, 0),
        std=expand_vector(limits.standardizer.std, 1),
    )
    weights = np.zeros((column_count, column_count))
    weights[np.ix_(column_indices, column_indices)] = limits.weights
    tolerance = expand_vector(limits.tolerance, np.inf)
    return ResidualLimits(ranges, standardizer, weights, tolerance, limits.min_tested_z_score)
