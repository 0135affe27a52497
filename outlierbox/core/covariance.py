"""Shrinkage covariance estimation and its Cholesky solver, in NumPy alone."""

import numpy as np

from .._utils.arrays import make_slices
from .._utils.types import FloatArray

# The size of the diagonal blocks that are passed to LAPACK's general solver.
BLOCK_SIZE = 32
# A column whose variance is explained by the earlier ones up to this fraction counts as dependent.
MIN_RELATIVE_PIVOT = 1e-12
# Derived: the square of a smaller variance is close to underflow.
MIN_VARIANCE = 1e-150


def estimate_covariance(residuals: FloatArray) -> FloatArray:
    """Return the covariance of centred `residuals`, shrunk as by Ledoit and Wolf (2004).

    As in scikit-learn's LDA, the shrinkage applies to standardized columns, and a constant column
    counts as having unit scale. The columns' magnitudes must be of the order of 1 at most.
    """
    row_count, column_count = residuals.shape
    scatter: FloatArray = residuals.T @ residuals
    variances = scatter.diagonal() / row_count
    is_constant = variances < MIN_VARIANCE
    variances[is_constant] = 1
    precisions = 1 / variances

    # These are statistics of the standardized columns, which are never formed.
    mean_variance = 1 - is_constant.mean()
    squared_norm = precisions @ np.square(scatter) @ precisions / row_count**2
    row_norms = np.square(residuals) @ precisions
    sampling_error = (row_norms @ row_norms / row_count - squared_norm) / row_count
    distance_to_target = squared_norm - column_count * mean_variance**2
    shrinkage = np.clip(sampling_error / distance_to_target, 0, 1) if distance_to_target > 0 else 0

    scatter *= (1 - shrinkage) / row_count
    scatter.flat[:: column_count + 1] += shrinkage * mean_variance * variances
    return scatter


def solve_covariance(covariance: FloatArray, right_sides: FloatArray) -> FloatArray:
    """Solve `covariance @ x = right_sides`, by least squares if `covariance` is singular."""
    try:
        # The transpose is equal, and LAPACK reads it without reordering.
        factor = np.linalg.cholesky(covariance.T)
        is_regular = (factor.diagonal() ** 2 > MIN_RELATIVE_PIVOT * covariance.diagonal()).all()
    except np.linalg.LinAlgError:
        is_regular = np.False_
    if not is_regular:
        return np.asarray(np.linalg.lstsq(covariance, right_sides)[0], np.float64)

    # Forward and back substitution by blocks, because NumPy has no triangular solver.
    solution = right_sides.copy()
    blocks = make_slices(len(factor), BLOCK_SIZE)
    for block in blocks:
        solution[block] -= factor[block, : block.start] @ solution[: block.start]
        solution[block] = np.linalg.solve(factor[block, block], solution[block])
    for block in reversed(blocks):
        solution[block] -= factor[block.stop :, block].T @ solution[block.stop :]
        solution[block] = np.linalg.solve(factor[block, block].T, solution[block])
    return solution
