"""A statistical test for artifacts that are more frequent in one class than in the others.

A classifier can learn such artifacts in place of the signal, and cross-validation rewards it. The
test uses no rule's verdict, so its result is the same whichever rule is applied.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._utils.formatting import escape_control_characters
from .._utils.types import BoolArray, FloatArray, IndexArray
from .labels import NO_LABEL, Label, Labels
from .statistics import (
    NORMAL_MAD,
    QUARTILE_LEVELS,
    compute_quantiles,
    count_distinct_values,
    load_finite_columns,
)
from .table import Table, as_table, sample_row_indices

# Resource limits: larger tables are sampled.
MAX_SAMPLE_ROWS = 2048
MAX_SAMPLE_COLUMNS = 128
MAX_FITTED_CLASS_ROWS = 128
# Tuned: a smaller class has no reliable centre, and is left out.
MIN_CLASS_ROWS = 10

# Tuned: a row has an artifact if a value is this many robust deviations from its class's centre.
ARTIFACT_Z_SCORE = 5
# Tuned: a column is left out if it is discrete, with fewer distinct values,
MIN_DISTINCT_VALUES = 20
# or sparse, with a larger fraction of its values at its minimum.
MAX_FRACTION_AT_MINIMUM = 0.1
# Derived: the 5 % and 25 % quantiles of a normal distribution are this many deviations apart.
LOW_QUANTILE_GAP = 0.9704

# The probability of a warning on a table whose artifacts are independent of the class.
SIGNIFICANCE_LEVEL = 0.005
# Tuned: in a long table, a smaller difference between the fractions is significant but harmless.
MIN_FRACTION_DIFFERENCE = 0.1


@dataclass(frozen=True)
class ClassArtifacts:
    """A class that has significantly more artifacts than the others. `str` gives the warning.

    Attributes
    ----------
    label : int, float or str
    class_fraction, other_fraction : float
        The fraction of the rows that have an artifact, in this class and in the others.
    p_value : float
        One-sided, and corrected for the number of classes.
    """

    label: Label
    class_fraction: float
    other_fraction: float
    p_value: float

    def __str__(self) -> str:
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        label = escape_control_characters(self.label)
        return (
            f"Artifacts follow the class: {self.class_fraction:.0%} of class {label} has outlying "
            f"values, against {self.other_fraction:.0%} of the rest ({p_value}). A classifier can "
            "learn these artifacts in place of the signal, which inflates its scores. Check how "
            "that class was recorded."
        )


@np.errstate(all="ignore")
def find_class_artifacts(
    table: Table, labels: Labels | None, groups: Labels | None
) -> ClassArtifacts | None:
    """Return the class that most significantly has more artifacts than the others, if any.

    Each class is tested against the rest with a G-test. The statistic is divided by the design
    effect of serial correlation, so overlapping windows and repeated rows are no extra evidence.
    """
    if labels is None or len(labels.classes) < 2 or not table.column_count:
        return None
    rows = _sample_labelled_rows(labels)
    class_codes, codes = np.unique(labels.codes[rows], return_inverse=True)
    if len(class_codes) < 2:
        return None
    column_indices = sample_row_indices(table.column_count, MAX_SAMPLE_COLUMNS)
    sample = as_table(table.select_columns(column_indices).to_array(rows))
    has_artifact = _find_artifact_rows(sample, codes)
    if groups is not None:
        order = _order_by_group(groups.codes[rows])
        has_artifact, codes = has_artifact[order], codes[order]

    row_counts = np.bincount(codes)
    artifact_counts = np.bincount(codes, has_artifact)
    class_fractions = artifact_counts / row_counts
    other_fractions = (artifact_counts.sum() - artifact_counts) / (len(codes) - row_counts)
    results = []
    for code in np.flatnonzero(class_fractions - other_fractions >= MIN_FRACTION_DIFFERENCE):
        p_value = len(class_codes) * _compute_p_value(has_artifact, codes == code)
        if p_value < SIGNIFICANCE_LEVEL:
            fractions = float(class_fractions[code]), float(other_fractions[code])
            results.append(ClassArtifacts(labels.classes[class_codes[code]], *fractions, p_value))
    return min(results, key=lambda result: result.p_value, default=None)


def _sample_labelled_rows(labels: Labels) -> IndexArray:
    """Sample rows, and drop those without a label or of a class with too few sampled rows."""
    rows = sample_row_indices(len(labels.codes), MAX_SAMPLE_ROWS)
    rows = rows[labels.codes[rows] != NO_LABEL]
    codes = labels.codes[rows]
    return rows.compress(np.bincount(codes)[codes] >= MIN_CLASS_ROWS)


def _order_by_group(group_codes: IndexArray) -> IndexArray:
    """Return the row order that makes each group contiguous, at the position of its first row."""
    _, first_rows, inverse = np.unique(group_codes, return_index=True, return_inverse=True)
    positions = np.where(group_codes == NO_LABEL, np.arange(len(group_codes)), first_rows[inverse])
    return positions.argsort(kind="stable")


def _find_artifact_rows(table: Table, codes: IndexArray) -> BoolArray:
    """Return True for each row with a finite value far from the centre of its own class."""
    class_rows = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    fitted_rows = [
        rows[sample_row_indices(len(rows), MAX_FITTED_CLASS_ROWS)] for rows in class_rows
    ]
    values = table.to_array()
    columns = load_finite_columns(as_table(values[np.concatenate(fitted_rows)]))
    class_edges = np.cumsum(list(map(len, fitted_rows)))
    low, high = _fit_class_limits(np.split(columns, class_edges[:-1], axis=1))
    has_artifact = np.empty(len(codes), bool)
    for code, rows in enumerate(class_rows):
        members = values[rows]
        is_outside = (members < low[code]) | (members > high[code])
        has_artifact[rows] = (is_outside & np.isfinite(members)).any(axis=1)
    return has_artifact


def _fit_class_limits(class_columns: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper limits, each of shape (class_count, column_count)."""
    columns = np.hstack(class_columns)
    minimum = np.fmin.reduce(columns, axis=1)
    is_continuous = (columns == minimum[:, None]).mean(axis=1) <= MAX_FRACTION_AT_MINIMUM
    is_continuous &= count_distinct_values(columns) >= MIN_DISTINCT_VALUES
    high = np.full((len(class_columns), len(columns)), np.inf)
    low = -high

    # Each scale is the larger of the class's own and the pooled one. The first keeps a class with a
    # larger variance from counting as artifacts, and the second replaces a small class's estimate.
    is_signed = is_continuous & (minimum < 0)
    if is_signed.any():
        low[:, is_signed], high[:, is_signed] = _fit_linear_limits(
            [members[is_signed] for members in class_columns]
        )
    is_positive = is_continuous & (minimum >= 0)
    if is_positive.any():
        high[:, is_positive] = np.exp(
            _fit_upper_limits([np.log(members[is_positive]) for members in class_columns])
        )
    return low, high


def _fit_linear_limits(class_columns: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Return lower and upper limits around each class's median."""
    lower, medians, upper = _compute_class_quantiles(class_columns, *QUARTILE_LEVELS)
    # Artifacts on one side hardly move the quartile on the other side.
    class_mads = np.minimum(medians - lower, upper - medians)
    pooled_mad = compute_quantiles(np.abs(_pool_residuals(class_columns, medians)), 0.5)
    margins = _compute_margins(np.fmax(class_mads, pooled_mad) / NORMAL_MAD, ARTIFACT_Z_SCORE)
    return medians - margins, medians + margins


def _fit_upper_limits(class_columns: list[FloatArray]) -> FloatArray:
    """Return upper limits from each class's lowest quarter, since artifacts only add to powers."""
    lowest, quartiles = _compute_class_quantiles(class_columns, 0.05, 0.25)
    pooled_gap = -compute_quantiles(_pool_residuals(class_columns, quartiles), 0.05)
    scales = np.fmax(quartiles - lowest, pooled_gap) / LOW_QUANTILE_GAP
    return np.asarray(quartiles + _compute_margins(scales, NORMAL_MAD + ARTIFACT_Z_SCORE))


def _compute_class_quantiles(class_columns: list[FloatArray], *levels: float) -> FloatArray:
    """Return quantiles of shape (level_count, class_count, column_count)."""
    return np.stack([compute_quantiles(members, *levels) for members in class_columns], axis=1)


def _pool_residuals(class_columns: list[FloatArray], centres: FloatArray) -> FloatArray:
    return np.hstack(
        [members - centre[:, None] for members, centre in zip(class_columns, centres, strict=True)]
    )


def _compute_margins(scales: FloatArray, z_score: float) -> FloatArray:
    return np.where(scales > 0, z_score * scales, np.inf)


def _compute_p_value(has_artifact: BoolArray, is_member: BoolArray) -> float:
    """Return the one-sided p-value of the G-test of independence, given an excess in members."""
    observed = np.bincount(2 * is_member + has_artifact, minlength=4).reshape(2, 2)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    statistic = 2 * np.nansum(observed * np.log(observed / expected))

    # Bartlett's formula (1935), for the variance of the correlation between two time series.
    fractions = observed[:, 1] / observed.sum(axis=1)
    residual_correlation = _compute_autocorrelation(has_artifact - fractions[is_member.astype(int)])
    member_correlation = _compute_autocorrelation(is_member - is_member.mean())
    lag_count = min(len(residual_correlation), len(member_correlation))
    design_effect = 1 + 2 * residual_correlation[:lag_count] @ member_correlation[:lag_count]
    return math.erfc(math.sqrt(statistic / design_effect / 2)) / 2


def _compute_autocorrelation(series: FloatArray) -> FloatArray:
    """Return the autocorrelation of a zero-mean `series`, from lag 1 while it stays positive."""
    covariance = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * len(series))) ** 2)[: len(series)]
    lag_count = int(np.argmax(covariance <= 0))
    return np.asarray(covariance[1:lag_count] / covariance[0])
