"""Linear discriminant analysis (LDA) with shrinkage, stored as plain weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.errors import InputError
from .._utils.types import Array, FloatArray, IndexArray
from .covariance import estimate_covariance, solve_covariance

# At this size, one float64 covariance matrix takes 512 MiB.
MAX_FEATURE_COUNT = 8192


class CannotTrain(InputError):
    """There are too few rows or classes to train a classifier."""


@dataclass(frozen=True)
class Lda:
    """A fitted linear classifier, in which class k scores `X @ weights[k] + biases[k]`.

    Attributes
    ----------
    classes : ndarray, shape (classes,)
    weights : ndarray, shape (classes, features)
    biases : ndarray, shape (classes,)
    """

    classes: Array
    weights: FloatArray
    biases: FloatArray

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array-like, shape (rows, features) or (features,)

        Returns
        -------
        ndarray, shape (rows,) or ()
        """
        return np.asarray(self.classes[self.decision_function(X).argmax(axis=-1)])

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class, as the softmax of the scores.

        Parameters
        ----------
        X : array-like, shape (rows, features) or (features,)

        Returns
        -------
        ndarray, shape (rows, classes) or (classes,)
        """
        scores = self.decision_function(X)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def decision_function(self, X: Any) -> FloatArray:
        """Return the score of each class.

        Parameters
        ----------
        X : array-like, shape (rows, features) or (features,)

        Returns
        -------
        ndarray, shape (rows, classes) or (classes,)
        """
        scores: FloatArray = np.asarray(X, np.float64) @ self.weights.T + self.biases
        return scores


def fit_lda(X: Any, y: Any) -> Lda:
    """Fit LDA with Ledoit-Wolf shrinkage and equal priors.

    With empirical priors, a rare class such as the P300 target would hardly ever be predicted,
    and discarding more rows of one class would bias the classifier. Apart from the priors, the
    result is that of scikit-learn's `LinearDiscriminantAnalysis("lsqr", "auto")`.

    Parameters
    ----------
    X : array-like, shape (rows, features)
        Finite values, with at most 8,192 features.
    y : array-like, shape (rows,)
        The class of each row.

    Returns
    -------
    Lda

    Raises
    ------
    CannotTrain
        If there are fewer than two classes, or no more rows than classes. It is a `ValueError`.
    ValueError
        If `X` has non-finite values or too many features.
    """
    values = np.array(X, np.float64)
    classes, class_codes = np.unique(y, return_inverse=True)
    if not len(values) > len(classes) > 1:
        raise CannotTrain(
            "LDA needs two or more classes and more rows than classes, "
            f"got {len(values):,} rows in {len(classes):,} classes"
        )
    if not 0 < values.shape[1] <= MAX_FEATURE_COUNT:
        raise InputError(f"LDA takes 1 to {MAX_FEATURE_COUNT:,} features, got {values.shape[1]:,}")
    if not np.isfinite(values).all():
        raise InputError("LDA cannot be trained on NaN or infinity; prune those rows first")

    # Rescale the columns, so that the result does not depend on their units.
    origin = values[0].copy()
    values -= origin
    column_scales = np.maximum(values.max(axis=0), -values.min(axis=0))
    column_scales[column_scales == 0] = 1
    values /= column_scales
    weights, biases = solve_lda(values, class_codes, np.bincount(class_codes) / len(values))
    weights /= column_scales
    return Lda(classes, weights, biases - weights @ origin)


def solve_lda(
    values: FloatArray, class_codes: IndexArray, class_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and biases for columns of similar scale, without validating the input.

    `class_weights` has one entry per code, by which that class's covariance is pooled.
    """
    means = np.empty((len(class_weights), values.shape[1]))
    covariance = np.zeros((values.shape[1], values.shape[1]))
    for code, class_weight in enumerate(class_weights):
        residuals = values[class_codes == code]
        first_row = residuals[0].copy()
        residuals -= first_row  # makes a column that is constant within the class exactly 0
        mean_offset = residuals.mean(axis=0)
        residuals -= mean_offset
        means[code] = first_row + mean_offset
        class_covariance = estimate_covariance(residuals)
        class_covariance *= class_weight
        covariance += class_covariance

    # Only differences between the classes' scores matter, so the scores are centred on 0.
    weights = solve_covariance(covariance, means.T).T
    biases = -np.vecdot(weights, means) / 2
    return weights - weights.mean(axis=0), biases - biases.mean()
