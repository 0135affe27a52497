"""Limits for continuous columns, with a breakdown point of about 40 % of the rows.

The shortest half of each column gives an initial estimate. Iterative trimming refines it on a
tight set of inliers, and the limits are then set well beyond those.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...._utils.arrays import multiply_chunked
from ...._utils.types import BoolArray, FloatArray
from ...limits import Ranges
from ...redundancy import find_independent_rows
from ...residuals import ResidualLimits, Standardizer, clip_predictors
from ...statistics import MINUS_ONE_SIGMA_LEVEL, NORMAL_MAD, compute_quantiles
from .log_scale import compute_min_spacing, select_log_scales

# Tuned: windows that overlap by over 90 % are thinned. More thinning weakens the residual tests.
MIN_DIFFERENCE_RATIO = 0.28
# Tuned: the number of trimming iterations.
TRIMMING_ITERATIONS = 4
# Tuned: every cutoff keeps at least this fraction of the rows.
MIN_KEPT_FRACTION = 0.55
# Tuned: on a log scale, the lower cutoff is this many times the upper. Log powers have a long lower
# tail, in which only flat signal matters.
LOG_LOWER_CUTOFF_FACTOR = 2.0
# Tuned: a value in this fraction of the rows is a floor, a fill value or clipping, and is left out
# of the shortest half.
POINT_MASS_FRACTION = 0.15

# Tuned: the smallest ratio of the trimmed standard deviation to the initial one. Outliers widen
# the shortest half, but less than twofold.
MIN_STD_RATIO = 0.55
# Tuned: that ratio rises by this times ln(column_count) / row_count, because in a short, wide table
# the inliers of some column are narrow by chance.
WIDE_TABLE_STD_COEFFICIENT = 3.5
# Tuned: the smallest standard deviation of a discrete column, in spacings between its values.
MIN_STD_SPACINGS = 0.7
# Tuned: scales the exponent of the small-sample correction, and caps its variance ratio.
SMALL_SAMPLE_COEFFICIENT = 1.3
MAX_SMALL_SAMPLE_VARIANCE_RATIO = 400

# Tuned: a value with a smaller absolute z-score is exempt from the residual test.
MIN_TESTED_Z_SCORE = 1.5
# Tuned, in z-score units: a column is tested if the standard deviation of its residuals is below
# the maximum. The minimum is a floor for that standard deviation.
MAX_RESIDUAL_STD = 0.6
MIN_RESIDUAL_STD = 0.05
# Tuned: the ridge penalty per column.
RIDGE_PENALTY = 0.1
# Tuned: the regression needs this many more inliers than columns.
MIN_EXCESS_ROWS = 30
# Tuned: with residual tests, the ranges widen by this fraction per unit of
# ln(column_count / RANGE_WIDENING_COLUMNS).
RANGE_WIDENING_RATE = 0.25
RANGE_WIDENING_COLUMNS = 8
# A resource limit: the regression is cubic in the column count.
MAX_REGRESSION_COLUMNS = 512

# Numerical guards. The largest z-score stands for the logarithm of 0.
MAX_Z_SCORE = 1e9
MIN_LEAVE_ONE_OUT_FACTOR = 0.01
# Relative margins that make comparisons independent of how a change of unit rounds.
TIE_TOLERANCE = 1e-9
CUTOFF_TOLERANCE = 1e-6


@dataclass(frozen=True)
class CutoffPolicy:
    """A cutoff on row scores: their median plus `std_count` standard deviations, clipped."""

    std_count: float
    min_cutoff: float
    max_cutoff: float

    def compute_cutoff(self, row_scores: FloatArray, is_inlier: BoolArray) -> float:
        """Return the cutoff. Its scale comes from below the inliers' median, free of outliers."""
        inlier_scores = row_scores[None, is_inlier]
        minus_sigma, median = compute_quantiles(inlier_scores, MINUS_ONE_SIGMA_LEVEL, 0.5)[:, 0]
        cutoff = median + self.std_count * (median - minus_sigma)
        cutoff = min(max(cutoff, self.min_cutoff), self.max_cutoff)
        # Few inliers give an uncertain scale, so widen the cutoff as Student's t does.
        exponent = SMALL_SAMPLE_COEFFICIENT * cutoff**2 / np.count_nonzero(is_inlier)
        cutoff *= math.sqrt(min(math.expm1(exponent) / exponent, MAX_SMALL_SAMPLE_VARIANCE_RATIO))
        # No cutoff could include a row with a 0 on a log scale, so such rows do not count here.
        bounded_scores = row_scores[None, row_scores < MAX_Z_SCORE / 100]
        min_kept_score = compute_quantiles(bounded_scores, MIN_KEPT_FRACTION).item()
        return max(cutoff, min_kept_score * (1 + CUTOFF_TOLERANCE))


# Tuned, in z-scores. Inlier cutoffs select the rows to fit on, and the others set the limits.
INLIER_CUTOFF = CutoffPolicy(std_count=3, min_cutoff=2.75, max_cutoff=5)
RANGE_CUTOFF = CutoffPolicy(std_count=6, min_cutoff=4.2, max_cutoff=7)
RESIDUAL_INLIER_CUTOFF = CutoffPolicy(std_count=2, min_cutoff=3, max_cutoff=5)
RESIDUAL_CUTOFF = CutoffPolicy(std_count=8, min_cutoff=5, max_cutoff=10)


def fit_robust_limits(columns: FloatArray) -> Ranges | ResidualLimits:
    """Fit ranges, and residual tests where possible. No column may be half one value."""
    columns = columns.take(find_independent_rows(columns, MIN_DIFFERENCE_RATIO), axis=1)
    log_origin, flat_limit = select_log_scales(columns)
    lower_factor = np.where(np.isnan(log_origin), 1, LOG_LOWER_CUTOFF_FACTOR)
    standardizer, row_scores, is_inlier = _fit_standardizer(columns, log_origin, lower_factor)
    cutoff = RANGE_CUTOFF.compute_cutoff(row_scores, is_inlier)

    def make_ranges(cutoff: float) -> Ranges:
        low = np.fmax(standardizer.to_values(-cutoff * lower_factor), flat_limit)
        return Ranges(low, standardizer.to_values(cutoff), standardizer.to_values(0.0))

    regression = _fit_regression(clip_predictors(standardizer.to_z_scores(columns.T)), is_inlier)
    if regression is None:
        return make_ranges(cutoff)
    weights, tolerance = regression
    # The residual tests catch small artifacts, so each of many ranges can allow more drift.
    widening = max(1 + RANGE_WIDENING_RATE * math.log(len(columns) / RANGE_WIDENING_COLUMNS), 1)
    limits = ResidualLimits(
        make_ranges(cutoff * widening), standardizer, weights, tolerance, MIN_TESTED_Z_SCORE
    )
    if limits.check_block(columns.T, ignore_nan=True).mean() >= MIN_KEPT_FRACTION:
        return limits
    return make_ranges(cutoff)


def _fit_standardizer(
    columns: FloatArray, log_origin: FloatArray, lower_factor: FloatArray
) -> tuple[Standardizer, FloatArray, BoolArray]:
    """Return the standardizer of the inliers, each row's largest z-score, and the inlier mask."""
    column_count, row_count = columns.shape
    log_transform = Standardizer(log_origin, np.zeros(column_count), np.ones(column_count))
    values = log_transform.to_z_scores(columns.T).T
    initial_centre, initial_std = _estimate_from_shortest_half(values)
    # The iteration works on the initial z-scores, so that no sum of squares overflows.
    z_scores = (values - initial_centre[:, None]) / initial_std[:, None]
    z_scores = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    is_finite = np.isfinite(values)  # the logarithm of 0 must not enter a variance
    finite_z_scores = np.where(is_finite, z_scores, 0)
    squares = finite_z_scores**2
    wide_table_term = WIDE_TABLE_STD_COEFFICIENT * math.log(column_count) / row_count
    min_std = np.maximum(
        MIN_STD_SPACINGS * compute_min_spacing(z_scores), min(MIN_STD_RATIO + wide_table_term, 1)
    )

    row_scores = _compute_max_z_scores(z_scores, lower_factor)
    is_inlier = row_scores <= np.median(row_scores) * (1 + TIE_TOLERANCE)
    for _ in range(TRIMMING_ITERATIONS):
        weights = is_inlier.astype(np.float64)
        counts = np.maximum(is_finite @ weights, 1)
        mean = finite_z_scores @ weights / counts
        std = np.sqrt(np.maximum(squares @ weights / counts - mean**2, min_std**2))
        row_scores = _compute_max_z_scores((z_scores - mean[:, None]) / std[:, None], lower_factor)
        is_inlier = row_scores <= INLIER_CUTOFF.compute_cutoff(row_scores, is_inlier)
    standardizer = Standardizer(log_origin, initial_centre + mean * initial_std, std * initial_std)
    return standardizer, row_scores, is_inlier


def _fit_regression(
    z_scores: FloatArray, is_range_inlier: BoolArray
) -> tuple[FloatArray, FloatArray] | None:
    """Regress each column on the others by ridge regression with iterative trimming.

    `z_scores` has shape (row_count, column_count). Returns the weights and tolerances of
    `ResidualLimits`, or None if there are too few rows or no column is predictable.
    """
    column_count = z_scores.shape[1]
    if not 2 <= column_count <= MAX_REGRESSION_COLUMNS:
        return None
    # Start from the half with the lowest values, or the regression would learn a frequent artifact.
    row_maxima = z_scores.max(axis=1)
    is_inlier = is_range_inlier & (row_maxima <= np.median(row_maxima))
    if np.count_nonzero(is_inlier) <= 2 * column_count + MIN_EXCESS_ROWS:
        is_inlier = is_range_inlier
    for _ in range(TRIMMING_ITERATIONS):
        is_fitted = is_inlier
        if np.count_nonzero(is_fitted) < column_count + MIN_EXCESS_ROWS:
            return None
        fitted = z_scores[is_fitted]
        # One precision matrix gives the regressions of all columns.
        penalty = RIDGE_PENALTY * column_count * np.eye(column_count)
        precision = np.linalg.inv(fitted.T @ fitted + penalty)
        residuals = _compute_leave_one_out_residuals(z_scores, precision, is_fitted)
        residual_std = (
            compute_quantiles(residuals.T.compress(is_fitted, axis=1), 0.5)[0] / NORMAL_MAD
        )
        is_predictable = residual_std < MAX_RESIDUAL_STD
        if not is_predictable.any():
            return None
        residual_std = np.where(is_predictable, np.maximum(residual_std, MIN_RESIDUAL_STD), np.inf)
        row_scores = (residuals / residual_std).max(axis=1)
        inlier_cutoff = RESIDUAL_INLIER_CUTOFF.compute_cutoff(row_scores, is_fitted)
        is_inlier = is_range_inlier & (row_scores <= inlier_cutoff)
        if np.array_equal(is_inlier, is_fitted):
            break
    weights = np.eye(column_count) - precision / precision.diagonal()
    return weights, RESIDUAL_CUTOFF.compute_cutoff(row_scores, is_fitted) * residual_std


def _compute_leave_one_out_residuals(
    z_scores: FloatArray, precision: FloatArray, is_fitted: BoolArray
) -> FloatArray:
    """Return absolute residuals, divided by 1 − leverage in the `is_fitted` rows.

    In-sample residuals are biased towards 0.
    """
    projected = multiply_chunked(z_scores, precision)
    residuals = projected / precision.diagonal()
    leverage = np.einsum("ij,ij->i", projected, z_scores)[:, None] - projected * residuals
    factors = np.maximum(1 - leverage * is_fitted[:, None], MIN_LEAVE_ONE_OUT_FACTOR)
    return np.asarray(np.abs(residuals) / factors)


def _estimate_from_shortest_half(columns: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the midpoint of each column's shortest half, and the matching normal deviation."""
    column_count, row_count = columns.shape
    column_indices = np.arange(column_count)
    finite_columns = np.where(np.isinf(columns), np.nan, columns)
    sorted_columns = _remove_point_masses(np.sort(finite_columns))

    half_counts = np.maximum((row_count - np.isnan(sorted_columns).sum(axis=1)) // 2, 1)
    start_count = row_count // 2 + 1
    stops = np.minimum(np.arange(start_count) + half_counts[:, None], row_count)
    padded = np.column_stack([sorted_columns, np.full(column_count, np.nan)])
    lengths = np.take_along_axis(padded, stops, axis=1) - padded[:, :start_count]
    lengths[~(lengths > 0)] = np.inf
    # Of equally short halves take the first, regardless of rounding.
    starts = (lengths <= lengths.min(axis=1, keepdims=True) * (1 + TIE_TOLERANCE)).argmax(axis=1)
    low = padded[column_indices, starts]
    length = lengths[column_indices, starts]

    is_degenerate = length == np.inf  # too few distinct values remain: use the full range
    if is_degenerate.any():
        minimum, maximum = compute_quantiles(finite_columns[is_degenerate], 0, 1)
        low[is_degenerate] = minimum
        length[is_degenerate] = np.where(maximum > minimum, maximum - minimum, 1)
    return low + length / 2, length / 2 / NORMAL_MAD


def _remove_point_masses(sorted_columns: FloatArray) -> FloatArray:
    """Replace each column's lowest frequent value by NaN, and return the columns sorted."""
    run_length = max(int(POINT_MASS_FRACTION * sorted_columns.shape[1]), 2)
    is_run_start = sorted_columns[:, run_length:] == sorted_columns[:, :-run_length]
    if not is_run_start.any():
        return sorted_columns
    first_run_values = sorted_columns[np.arange(len(sorted_columns)), is_run_start.argmax(axis=1)]
    point_masses = np.where(is_run_start.any(axis=1), first_run_values, np.nan)
    return np.sort(np.where(sorted_columns == point_masses[:, None], np.nan, sorted_columns))


def _compute_max_z_scores(z_scores: FloatArray, lower_factor: FloatArray) -> FloatArray:
    """Return each row's largest absolute z-score, with negative ones divided by `lower_factor`."""
    magnitudes = np.fmax(z_scores, z_scores / -lower_factor[:, None])
    return np.asarray(np.fmax.reduce(magnitudes, axis=0, initial=0))
