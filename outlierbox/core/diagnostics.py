"""Heuristics that attribute the discarded rows to one column or to one class.

They read a sample of a few hundred rows, and decide warnings but never a keep-mask. All of their
thresholds are tuned, and none is derived.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._utils.arrays import CHUNK_VALUES, make_slices
from .._utils.parallel import map_parallel
from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from .labels import Labels
from .table import ColumnName, Table

if TYPE_CHECKING:
    from .bounds import Bounds

# Discarded rows whose violations are examined.
MAX_SAMPLED_DISCARDS = 100
# A column or class is never reported for fewer discarded rows.
MIN_DISCARD_COUNT = 6

# A column is reported if it is the only violation in this fraction of all rows,
MIN_FRACTION_OF_ROWS = 0.1
# and in this fraction of the discarded rows,
MIN_FRACTION_OF_DISCARDS = 0.3
# and this many times as often as the median column is.
MIN_RATIO_TO_MEDIAN_COLUMN = 4

# A class is reported if its discarded fraction is this many times that of the other rows,
MIN_CLASS_LOSS_RATIO = 2.5
# and this much larger,
MIN_CLASS_LOSS_DIFFERENCE = 0.15
# and the two-proportion z-test gives this z-score, plus the second times ln(class_count / 2).
MIN_CLASS_Z_SCORE = 3.3
CLASS_Z_SCORE_PER_LOG_COUNT = 0.3

# Step detection compares the medians of this many consecutive segments of the table.
SEGMENT_COUNT = 12
MIN_SEGMENT_ROWS = 5
MAX_SEGMENT_ROWS = 13
# The smallest step, in interquartile ranges of a segment; each is 1.35 standard deviations.
MIN_STEP_IQRS = 3.3
# The smallest step, as a fraction of the range of the medians. Drift makes many small steps.
MIN_STEP_FRACTION = 0.7
# The largest median divided by this is added before taking logarithms, so that 0 stays finite.
LOG_DYNAMIC_RANGE = 1000
# If many columns step, one is reported only if its log step is this many times the next largest.
MIN_LEADING_STEP_RATIO = 1.3
# The class explains a step if the class distributions on its two sides overlap less than this.
MIN_CLASS_OVERLAP = 0.25


@dataclass(frozen=True)
class BadColumn:
    """A column that looks like a failed electrode.

    Attributes
    ----------
    name : str or int
    share : float
        The fraction of the discarded rows that have a violation in this column, from a sample.
    since : int or None
        The approximate row index of the column's step change, or None if it has none.
    """

    name: ColumnName
    share: float
    since: int | None


def find_bad_columns(
    keep_mask: BoolArray, bounds: Bounds, table: Table, labels: Labels | None
) -> list[BadColumn]:
    """Return the columns that have a step change or cause a disproportionate part of the discards.

    Step changes come first, largest first. The others follow by their fraction of the discards.
    """
    evaluated_columns = bounds.evaluated_columns
    if len(evaluated_columns) < 2:
        return []
    step_rows = _find_step_changes(table, evaluated_columns, labels)
    discard_count = len(keep_mask) - np.count_nonzero(keep_mask)
    min_discard_count = max(MIN_FRACTION_OF_ROWS * len(keep_mask), MIN_DISCARD_COUNT)
    if not step_rows and discard_count < min_discard_count:
        return []

    # A rank-based rule discards the same fraction in every column, so only non-finite values count.
    is_rank_based = all(stage.rule and stage.rule.is_rank_based for stage in bounds.stages)
    rows = (~keep_mask).nonzero()[0][:: discard_count // MAX_SAMPLED_DISCARDS + 1]
    if is_rank_based and not step_rows and np.isfinite(table.to_array(rows)).all():
        return []
    violations = bounds.find_violations(
        table.select_rows(rows), labels and labels.select_rows(rows)
    )
    is_counted = violations.is_feature

    def compute_fractions(columns: IndexArray) -> FloatArray:
        return np.bincount(columns, minlength=table.column_count) / max(len(rows), 1)

    fractions = compute_fractions(violations.column[is_counted])
    if not step_rows and fractions.max() < MIN_FRACTION_OF_DISCARDS:
        return []
    if is_rank_based:
        is_counted &= ~np.isfinite(violations.value)
    counted_rows = violations.row[is_counted]
    is_sole_cause = np.bincount(counted_rows)[counted_rows] == 1
    sole_fractions = compute_fractions(violations.column[is_counted][is_sole_cause])
    is_dominant = sole_fractions >= MIN_FRACTION_OF_DISCARDS
    is_dominant &= sole_fractions * discard_count >= min_discard_count
    if not is_rank_based:
        lower_median = np.sort(sole_fractions[evaluated_columns])[(len(evaluated_columns) - 1) // 2]
        is_dominant &= sole_fractions > MIN_RATIO_TO_MEDIAN_COLUMN * lower_median
    dominant_columns = sorted(
        np.flatnonzero(is_dominant).tolist(), key=lambda column: -sole_fractions[column]
    )
    return [
        BadColumn(table.names[column], float(fractions[column]), step_rows.get(column))
        for column in dict.fromkeys([*step_rows, *dominant_columns])
    ]


def find_uneven_class(received_counts: list[int], kept_counts: list[int]) -> int | None:
    """Return the index of the class that most significantly loses more rows than the others."""
    total_count = sum(received_counts)
    total_discards = total_count - sum(kept_counts)
    log_class_count = math.log(max(len(received_counts) / 2, 1))
    max_z_score = MIN_CLASS_Z_SCORE + CLASS_Z_SCORE_PER_LOG_COUNT * log_class_count
    uneven_index = None
    for index, (class_count, kept_count) in enumerate(
        zip(received_counts, kept_counts, strict=True)
    ):
        class_discards = class_count - kept_count
        other_count = total_count - class_count
        if not other_count or class_discards < MIN_DISCARD_COUNT:
            continue
        class_loss = class_discards / class_count
        other_loss = (total_discards - class_discards) / other_count
        if class_loss < max(
            MIN_CLASS_LOSS_RATIO * other_loss, other_loss + MIN_CLASS_LOSS_DIFFERENCE
        ):
            continue
        pooled_loss = total_discards / total_count
        variance = pooled_loss * (1 - pooled_loss) * (1 / class_count + 1 / other_count)
        z_score = (class_loss - other_loss) / math.sqrt(variance)
        if z_score > max_z_score:
            uneven_index = index
            max_z_score = z_score
    return uneven_index


@np.errstate(all="ignore")
def _find_step_changes(
    table: Table, evaluated_columns: IndexArray, labels: Labels | None
) -> dict[int, int]:
    """Return `{column: row}` for the columns that step while most others do not, largest first."""
    segment_rows = min(len(table) // SEGMENT_COUNT, MAX_SEGMENT_ROWS)
    if segment_rows < MIN_SEGMENT_ROWS:
        return {}
    column_count = len(evaluated_columns)
    sample_size = SEGMENT_COUNT * segment_rows
    rows = np.arange(0, sample_size * len(table), len(table)) // sample_size
    sample = table.select_columns(evaluated_columns).to_array(rows)
    panels = make_slices(column_count, CHUNK_VALUES // sample_size)
    if not any(map_parallel(lambda panel: _can_have_step(sample[:, panel]), panels)):
        return {}

    values = sample.astype(np.float64, copy=False)
    segments = _sort_segments(values)
    sorted_medians, iqr = _summarize_segments(segments)
    # Each gap skips one median, because the segment that contains the step lies between levels.
    gaps = sorted_medians[3:-1] - sorted_medians[1:-3]
    max_gap = np.maximum.reduce(gaps)
    has_step = (max_gap > MIN_STEP_IQRS * iqr) & (iqr > 0)
    if not np.count_nonzero(has_step):
        return {}
    has_step &= max_gap > MIN_STEP_FRACTION * (sorted_medians[-1] - sorted_medians[0])
    step_sizes = np.where(has_step, max_gap / iqr, 0).reshape(2, -1).max(axis=0)

    step_rows = {}
    for index in np.argsort(-step_sizes)[: np.count_nonzero(step_sizes)].tolist():
        is_linear = has_step[index]
        gap_index = int(gaps[:, index if is_linear else index + column_count].argmax())
        low, high = np.sort(np.median(segments[:, index], axis=1))[[gap_index + 1, gap_index + 3]]
        if is_linear:
            threshold = (low + high) / 2
        else:
            threshold = math.sqrt(max(low, high / LOG_DYNAMIC_RANGE) * high)
        start = _find_change_point(
            values[:, index] > threshold, labels and labels.select_rows(rows)
        )
        if start is not None:
            step_rows[int(evaluated_columns[index])] = int(rows[start])
    if len(step_rows) <= max(column_count // 4, 1):
        return step_rows

    # Steps in many columns indicate a new session, unless one column dominates and leaks into the
    # others through the reference.
    log_steps = np.nan_to_num(max_gap[column_count:])
    second, first = np.argsort(log_steps)[-2:]
    leading_column = int(evaluated_columns[first])
    if (
        leading_column in step_rows
        and log_steps[first] > MIN_LEADING_STEP_RATIO * log_steps[second]
    ):
        return {leading_column: step_rows[leading_column]}
    return {}


@np.errstate(all="ignore")
def _can_have_step(sample: Array) -> bool:
    """Test a necessary condition for a step in any column, which noise almost never meets."""
    quartiles = _get_quartiles(_sort_segments(sample))
    # A step on the log scale needs positive values in most segments, which signed data lacks.
    shifted = _add_log_offset(quartiles)
    if np.count_nonzero(np.fmax.reduce(np.minimum.reduce(_split_segments(shifted[0]))) > 0):
        quartiles = np.concatenate([quartiles, np.log(shifted)], axis=2)
    # No gap exceeds the range of the medians, and the smallest maximum of three groups does not
    # exceed the third-largest interquartile range.
    median_range = np.fmax.reduce(quartiles[1]) - np.fmin.reduce(quartiles[1])
    iqr = np.fmin.reduce(np.maximum.reduce(_split_segments(quartiles[2] - quartiles[0])))
    return bool(np.count_nonzero(median_range > MIN_STEP_IQRS * iqr))


def _split_segments(statistics: FloatArray) -> FloatArray:
    """Reshape (SEGMENT_COUNT, column_count) into three groups, which lie along the second axis."""
    return statistics.reshape(SEGMENT_COUNT // 3, 3, -1)


def _sort_segments(sample: Array) -> FloatArray:
    """Return shape (SEGMENT_COUNT, column_count, segment_rows), sorted along the last axis."""
    segments = sample.reshape(SEGMENT_COUNT, -1, sample.shape[1]).transpose(0, 2, 1)
    sorted_segments = segments.astype(np.float64, order="C")
    sorted_segments.sort()
    return sorted_segments


def _get_quartiles(segments: FloatArray) -> FloatArray:
    """Return the quartiles of sorted `segments`, shape (3, SEGMENT_COUNT, column_count)."""
    segment_rows = segments.shape[2]
    ranks = segment_rows // 4, segment_rows // 2, -1 - segment_rows // 4
    return np.array([segments[:, :, rank] for rank in ranks])


def _add_log_offset(quartiles: FloatArray) -> FloatArray:
    return np.asarray(quartiles + np.maximum.reduce(quartiles[1]) / LOG_DYNAMIC_RANGE)


def _summarize_segments(segments: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's sorted segment medians, and its third-largest interquartile range.

    Powers step by a factor, so the results have each column twice: first all on a linear scale,
    then all on a log scale.
    """
    linear = _get_quartiles(segments)
    quartiles = np.concatenate([linear, np.log(_add_log_offset(linear))], axis=2)
    return np.sort(quartiles[1], axis=0), np.sort(quartiles[2] - quartiles[0], axis=0)[-3]


def _find_change_point(is_above: BoolArray, labels: Labels | None) -> int | None:
    """Return the index at which `is_above` first changes for good, found by a cumulative sum.

    Returns None if it changes more than twice, or if `labels` explain the change.
    """
    is_segment_above = is_above.reshape(SEGMENT_COUNT, -1).mean(axis=1) > 0.5
    changes = np.flatnonzero(np.diff(is_segment_above))
    if not 1 <= len(changes) <= 2:
        return None
    if labels:
        class_distributions = [
            labels.select_rows(np.flatnonzero(side)).count_per_class() / side.sum()
            for side in (is_above, ~is_above)
        ]
        if labels.classes and np.minimum(*class_distributions).sum() < MIN_CLASS_OVERLAP:
            return None
    stop = (changes[0] + 2) * (len(is_above) // SEGMENT_COUNT)
    agreement = np.where(is_above[:stop] == is_segment_above[0], 1, -1)
    return min(int(agreement.cumsum().argmax()) + 1, len(is_above) - 1)
