"""Limits on the residual of each column's linear regression on the other columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._utils.arrays import map_row_chunks, multiply_chunked
from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from .limits import Ranges, Violations, clamp_scores

# Predictors are clipped to this z-score, so that one extreme value cannot distort the predictions
# for its whole row. The bounds file format depends on this value.
MAX_PREDICTOR_Z_SCORE = 10.0


@dataclass(frozen=True)
class Standardizer:
    """The map from values to z-scores, `(x - centre) / std`. Each field has one entry per column.

    Where `log_origin` is not NaN, `x` is first replaced by `ln(x - log_origin)`.
    """

    log_origin: FloatArray
    centre: FloatArray
    std: FloatArray

    def to_z_scores(self, block: Array) -> FloatArray:
        is_logarithmic = ~np.isnan(self.log_origin)
        if is_logarithmic.any():
            origin = np.where(is_logarithmic, self.log_origin, -np.inf)
            with np.errstate(divide="ignore"):
                logs = np.log(np.maximum(block - origin, 0))
            block = logs if is_logarithmic.all() else np.where(is_logarithmic, logs, block)
        z_scores: FloatArray = block - self.centre
        z_scores *= 1 / self.std
        return z_scores

    def to_values(self, z_scores: Array | float) -> FloatArray:
        """Invert `to_z_scores`."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.centre + z_scores * self.std
            return np.where(np.isnan(self.log_origin), values, self.log_origin + np.exp(values))

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Standardizer:
        """Return the standardizer that gives `x * scale + offset` the z-score of `x`."""
        is_linear = np.isnan(self.log_origin)
        return Standardizer(
            self.log_origin * scale + offset,
            np.where(is_linear, self.centre * scale + offset, self.centre + np.log(scale)),
            np.where(is_linear, self.std * scale, self.std),
        )


@dataclass(frozen=True)
class ResidualLimits:
    """`Limits` that also reject a value within `ranges` if the other columns contradict it.

    A value fails the residual test if its z-score is beyond ±`min_tested_z_score`, and exceeds
    its prediction on that side by more than `tolerance`.

    Attributes
    ----------
    ranges : Ranges
    standardizer : Standardizer
    weights : ndarray, shape (column_count, column_count)
        Regression coefficients: the predictions are `z_scores @ weights`. The diagonal is 0.
    tolerance : ndarray, shape (column_count,)
        The largest accepted residual, in z-score units. Infinite for an untested column.
    min_tested_z_score : float
        A value with a smaller absolute z-score passes whatever its residual.
    """

    ranges: Ranges
    standardizer: Standardizer
    weights: FloatArray
    tolerance: FloatArray
    min_tested_z_score: float

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> ResidualLimits:
        return replace(
            self,
            ranges=self.ranges.apply_affine_transform(scale, offset),
            standardizer=self.standardizer.apply_affine_transform(scale, offset),
        )

    def check_block(self, block: Array, ignore_nan: bool) -> BoolArray:
        def check_chunk(chunk: Array) -> BoolArray:
            keep_mask = self.ranges.check_block(chunk, ignore_nan)
            failing_rows, _ = self._find_residual_failures(chunk)
            keep_mask[failing_rows] = False
            return keep_mask

        return map_row_chunks(check_chunk, block)

    def compute_scores(self, block: Array, ignore_nan: bool) -> FloatArray:
        z_scores = self._compute_z_scores(block)
        value_scores = np.minimum(
            self._compute_outward_residuals(z_scores), np.abs(z_scores) / self.min_tested_z_score
        )
        range_scores = self.ranges.compute_scores(block, ignore_nan)
        scores = np.maximum(value_scores.max(axis=1, initial=0), range_scores)
        return clamp_scores(scores, self.check_block(block, ignore_nan))

    def compute_margins(self, block: Array) -> FloatArray:
        z_scores = self._compute_z_scores(block)
        residuals = z_scores - multiply_chunked(z_scores, self.weights)
        residual_margins = self.tolerance - np.sign(z_scores) * residuals
        z_score_margins = self.min_tested_z_score - np.abs(z_scores)
        return np.asarray(np.maximum(residual_margins, z_score_margins).min(axis=1))

    def find_violations(self, block: Array, ignore_nan: bool) -> Violations:
        """Return the range violations, and the residual failures of rows that have none.

        A residual failure reports the range that the other values of its row allow.
        """
        range_violations = self.ranges.find_violations(block, ignore_nan)
        row, column = self._find_residual_failures(block)
        is_in_range = np.ones(len(block), bool)
        is_in_range[range_violations.row] = False
        column = column[is_in_range[row]]
        row = row[is_in_range[row]]
        predictions = multiply_chunked(self._compute_z_scores(block), self.weights)
        low_z_scores = np.minimum(predictions - self.tolerance, -self.min_tested_z_score)
        high_z_scores = np.maximum(predictions + self.tolerance, self.min_tested_z_score)
        low = self.standardizer.to_values(low_z_scores)[row, column]
        high = self.standardizer.to_values(high_z_scores)[row, column]
        residual_violations = Violations(
            row,
            column,
            block[row, column],
            np.maximum(low, self.ranges.low[column]),
            np.minimum(high, self.ranges.high[column]),
        )
        return Violations.concatenate([range_violations, residual_violations])

    def find_worst_columns(self, block: Array, ignore_nan: bool) -> IndexArray:
        """Return the column with the largest tested residual, for each row within `ranges`."""
        z_scores = self._compute_z_scores(block[self.ranges.check_block(block, ignore_nan)])
        is_tested = np.abs(z_scores) > self.min_tested_z_score
        return np.asarray((self._compute_outward_residuals(z_scores) * is_tested).argmax(axis=1))

    def _compute_z_scores(self, block: Array) -> FloatArray:
        return clip_predictors(self.standardizer.to_z_scores(block))

    def _compute_outward_residuals(self, z_scores: FloatArray) -> FloatArray:
        """Return residuals in units of `tolerance`, positive in the direction of the z-score."""
        return np.asarray(np.sign(z_scores) * multiply_chunked(z_scores, self._residual_matrix))

    def _find_residual_failures(self, block: Array) -> tuple[IndexArray, IndexArray]:
        """Return the row and column indices of the values that fail the residual test."""
        z_scores = self._compute_z_scores(block)
        residuals = multiply_chunked(z_scores, self._residual_matrix)
        # Large residuals are rare, so the z-score condition is evaluated only for those.
        candidates = np.flatnonzero((residuals > 1) | (residuals < -1))
        outward_z_scores = np.sign(residuals.flat[candidates]) * z_scores.flat[candidates]
        row, column = divmod(candidates[outward_z_scores > self.min_tested_z_score], block.shape[1])
        return row, column

    @cached_property
    def _residual_matrix(self) -> FloatArray:
        """The linear map from z-scores to residuals in units of `tolerance`."""
        return (np.eye(len(self.weights)) - self.weights) / self.tolerance


def clip_predictors(z_scores: FloatArray) -> FloatArray:
    """Clip `z_scores` to ±`MAX_PREDICTOR_Z_SCORE` and replace NaN by 0, in place."""
    limit = MAX_PREDICTOR_Z_SCORE
    if z_scores.min(initial=0) >= -limit and z_scores.max(initial=0) <= limit:
        return z_scores
    z_scores[np.isnan(z_scores)] = 0
    return np.clip(z_scores, -limit, limit, out=z_scores)
