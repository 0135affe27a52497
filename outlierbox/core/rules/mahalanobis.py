"""A robust Mahalanobis distance, which finds rows that are extreme in no single column."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from ..._utils.arrays import multiply_chunked
from ..._utils.errors import InputError
from ..._utils.types import BoolArray, FloatArray
from ..limits import Ellipsoid, Limits, Ranges
from ..redundancy import find_independent_rows
from ..stage import Stage
from ..statistics import compute_chi_square_ratio, compute_robust_scale, is_negligible
from ..table import as_table
from .alternatives import make_relative_grid
from .base import Alternatives, LimitRule, TrainingRows, format_number

# The fraction of the rows in the MCD support; the customary value, for a breakdown point of 25 %.
SUPPORT_FRACTION = 0.75
# Tuned: the number of C-steps.
CONCENTRATION_STEPS = 3
# Tuned: windows that overlap by 75 % or more are thinned.
MIN_DIFFERENCE_RATIO = 0.37
# Tuned: fewer rows give no limit.
MIN_FIT_ROWS = 8
# Tuned: the initial estimate winsorizes z-scores at this magnitude.
MAX_INITIAL_Z_SCORE = 10
# Derived: the 99.9 % quantile of the standard normal distribution.
NORMAL_QUANTILE_999 = 3.0902
# The cutoff on the modified z-score of a transformed distance (Iglewicz and Hoaglin, 1993).
DISTANCE_Z_CUTOFF = 3.5

# Resource limits. The covariance matrix is quadratic in the column count.
MAX_COLUMNS = 8192
SAMPLE_ROWS_PER_COLUMN = 50
MIN_SAMPLE_ROWS = 3000
MAX_SAMPLE_ROWS = 50_000

# Numerical guards, in z-score units: against overflow of squares, and against division by 0.
MAX_Z_SCORE = 1e50
MAX_DISTANCE = 1e100
COVARIANCE_RIDGE = 1e-6
COMPONENT_SCALE_OFFSET = 1e-3
MIN_LEAVE_ONE_OUT_FACTOR = 1e-6


@dataclass(frozen=True)
class Mahalanobis(LimitRule):
    """Keep the rows within a robust Mahalanobis distance of the centre.

    The centre and covariance are a reweighted minimum covariance determinant (MCD) estimate with
    shrinkage, so there may be more columns than rows. The rule takes up to 8,192 columns, and sets
    no limit on fewer than 8 rows.

    Parameters
    ----------
    threshold : float, optional
        The largest accepted distance, greater than 0. By default it is a robust upper fence on the
        distances, and at least the 99.9 % quantile for normal data.

    Raises
    ------
    ValueError
        If `threshold` is not greater than 0.

    References
    ----------
    Rousseeuw and Van Driessen (1999), A fast algorithm for the minimum covariance determinant
    estimator.
    """

    name = "mahalanobis"

    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not self.threshold > 0:
            raise InputError(f"threshold must be above 0, got {self.threshold}")

    def __str__(self) -> str:
        if self.threshold is None:
            return self.name
        return f"{self.name}:{format_number(self.threshold)}"

    @override
    def fit(self, examples: TrainingRows) -> tuple[Limits, None]:
        column_count = examples.table.column_count
        if column_count > MAX_COLUMNS:
            raise InputError(
                f"mahalanobis takes at most {MAX_COLUMNS:,} columns, not {column_count:,}; use auto"
            )
        sample = _sample_finite_rows(examples)
        centre, scale = compute_robust_scale(sample.table)
        is_varying = ~is_negligible(sample.zero_binary_scales(centre, scale), centre)
        if len(sample.table) < MIN_FIT_ROWS or not is_varying.any():
            return Ranges.make_unbounded(column_count), None
        varying_values = sample.table.select_columns(np.flatnonzero(is_varying)).to_array()
        z_scores = varying_values - centre[is_varying]
        z_scores /= scale[is_varying]
        z_scores[np.isnan(z_scores)] = 0
        z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores)

        independent_rows = find_independent_rows(z_scores.T, MIN_DIFFERENCE_RATIO)
        estimate = _fit_reweighted_mcd(z_scores[independent_rows])

        # Convert from z-scores of the varying columns to the original units of all columns.
        centre = np.nan_to_num(centre)
        centre[is_varying] += estimate.mean * scale[is_varying]
        whitening = np.zeros((column_count, len(estimate.whitening)))
        whitening[is_varying] = estimate.whitening / scale[is_varying, None]
        radius = self.threshold or _estimate_radius(estimate.distances, z_scores.shape[1])
        return Ellipsoid(centre, whitening, radius), None

    @override
    def get_alternatives(self, stage: Stage, kept_fraction: float) -> Alternatives | None:
        fitted_limits = [stage.shared_limits, *stage.class_limits.values()]
        radii = [limits.radius for limits in fitted_limits if isinstance(limits, Ellipsoid)]
        current_radius = float(np.median(radii or [0]))
        if not current_radius:
            return None
        grid = make_relative_grid(current_radius)
        return Alternatives(current_radius, [(radius, Mahalanobis(radius)) for radius in grid])


class _CovarianceEstimate(NamedTuple):
    mean: FloatArray
    whitening: FloatArray
    distances: FloatArray  # of every row; leave-one-out for the rows in the support


def _sample_finite_rows(examples: TrainingRows) -> TrainingRows:
    column_count = examples.table.column_count
    sample_size = min(max(SAMPLE_ROWS_PER_COLUMN * column_count, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample = replace(
        examples, table=examples.table.sample_rows(sample_size), labels=None, groups=None
    )
    is_finite_row = sample.compute_keep_mask(Ranges.make_unbounded(column_count))
    return sample.select_rows(np.flatnonzero(is_finite_row))


def _fit_reweighted_mcd(z_scores: FloatArray) -> _CovarianceEstimate:
    distances = _compute_initial_distances(z_scores)
    for _ in range(CONCENTRATION_STEPS):
        support = distances <= np.quantile(distances, SUPPORT_FRACTION)
        distances = _fit_covariance(z_scores, support).distances
    # The support underestimates the covariance, so fit again on all of its inliers.
    return _fit_covariance(z_scores, distances <= _estimate_radius(distances, z_scores.shape[1]))


def _compute_initial_distances(z_scores: FloatArray) -> FloatArray:
    """Return squared distances from robust scales along the principal components.

    A cluster of outliers cannot mask itself in these (Maronna and Zamar, 2002).
    """
    winsorized = z_scores.clip(-MAX_INITIAL_Z_SCORE, MAX_INITIAL_Z_SCORE)
    max_component_count = len(z_scores) // 2
    components = np.linalg.eigh(winsorized.T @ winsorized).eigenvectors[:, -max_component_count:]
    projected = multiply_chunked(winsorized, components)
    centre, scale = compute_robust_scale(as_table(projected))
    projected -= centre
    projected /= scale + COMPONENT_SCALE_OFFSET
    return np.asarray(np.einsum("ij,ij->i", projected, projected))


def _fit_covariance(z_scores: FloatArray, support: BoolArray) -> _CovarianceEstimate:
    """Fit a mean and a shrunk covariance to the `support` rows, and measure every row by them."""
    centred = z_scores.compress(support, axis=0)
    row_count, column_count = centred.shape
    mean = centred.mean(axis=0)
    centred -= mean
    covariance = centred.T @ centred / row_count
    mean_variance = covariance.trace() / column_count
    # OAS minimizes the error of the covariance, not of its inverse, and so inflates the
    # low-variance directions in which outliers show. Reduce it when there are enough rows.
    shrinkage = _compute_oas_shrinkage(covariance, row_count) * min(column_count / row_count, 1)
    covariance *= 1 - shrinkage
    covariance.flat[:: column_count + 1] += shrinkage * mean_variance + COVARIANCE_RIDGE
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    with np.errstate(over="ignore"):
        whitened = multiply_chunked(z_scores - mean, whitening)
        squared_distances = np.einsum("ij,ij->i", whitened, whitened)
    # Leave-one-out distances, by the Sherman-Morrison formula. In a wide table, in-sample distances
    # are so small that every row outside the support would look like an outlier.
    row_weight = (1 - shrinkage) / row_count
    leave_one_out_factors = 1 - row_weight * squared_distances[support]
    squared_distances[support] /= np.maximum(leave_one_out_factors, MIN_LEAVE_ONE_OUT_FACTOR)
    return _CovarianceEstimate(mean, whitening, np.sqrt(squared_distances).clip(max=MAX_DISTANCE))


def _compute_oas_shrinkage(covariance: FloatArray, row_count: int) -> float:
    """Return the oracle approximating shrinkage (Chen et al., 2010), in scikit-learn's form.

    Importing scikit-learn would take longer than pruning most tables.
    """
    column_count = len(covariance)
    mean_square = np.mean(covariance**2)
    mean_variance = covariance.trace() / column_count
    denominator = (row_count + 1) * (mean_square - mean_variance**2 / column_count)
    if denominator > 0:
        return float(min((mean_square + mean_variance**2) / denominator, 1))
    return 1.0


def _estimate_radius(distances: FloatArray, column_count: int) -> float:
    """Return a robust upper fence on `distances`, and at least their 99.9 % quantile if normal."""
    # The power 2/3 makes a chi distribution nearly normal (Wilson and Hilferty, 1931).
    normal_quantile_ratio = math.cbrt(compute_chi_square_ratio(column_count, NORMAL_QUANTILE_999))
    (centre,), (scale,) = compute_robust_scale(as_table(distances[:, None] ** (2 / 3)))
    return math.pow(max(centre + DISTANCE_Z_CUTOFF * scale, centre * normal_quantile_ratio), 1.5)
