from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from outlierbox.core.lda import CannotTrain, fit_lda


def make_blobs(class_count):
    codes = np.arange(90) % class_count
    X = np.random.default_rng(0).normal(size=(90, 4)) + np.eye(4)[codes] * 2 + 50
    return X, np.array(["left", "right", "feet"])[codes]


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_match_scikit_learn(class_count):
    X, y = make_blobs(class_count)
    reference = LinearDiscriminantAnalysis("lsqr", "auto").fit(X, y)

    lda = fit_lda(X, y)

    assert lda.weights.shape == (class_count, 4)
    np.testing.assert_allclose(lda.predict_proba(X), reference.predict_proba(X), atol=1e-8)
    assert lda.predict(X).tolist() == reference.predict(X).tolist()


def test_priors_are_equal():
    X, y = make_blobs(3)
    y[y == "feet"] = "left"
    lda, reference = fit_lda(X, y), LinearDiscriminantAnalysis("lsqr", "auto").fit(X, y)

    with_empirical_priors = replace(lda, biases=lda.biases + np.log([2 / 3, 1 / 3]))

    np.testing.assert_allclose(
        with_empirical_priors.predict_proba(X), reference.predict_proba(X), atol=1e-8
    )
    assert lda.predict_proba(reference.means_.mean(axis=0)) == pytest.approx([0.5, 0.5])


def test_probabilities_are_invariant_to_column_scale():
    X, y = make_blobs(3)
    scaled = X * [1e-24, 1, 1e12, 1e-12]

    np.testing.assert_allclose(
        fit_lda(scaled, y).predict_proba(scaled), fit_lda(X, y).predict_proba(X), atol=1e-8
    )


def test_invalid_training_data_is_rejected():
    X, y = make_blobs(2)
    with pytest.raises(CannotTrain, match="two or more classes"):
        fit_lda(X[::2], y[::2])
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit_lda(X, y)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(15, 120), st.integers(1, 100), st.integers(3, 5))
def test_scores_equal_scikit_learns_at_any_shape(seed, row_count, column_count, class_count):
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1)) + y[:, None]
    X *= rng.uniform(0.1, 10, column_count)
    reference = LinearDiscriminantAnalysis("lsqr", "auto").fit(X, y)
    expected = reference.decision_function(X) - np.log(reference.priors_)

    scores = fit_lda(X, y).decision_function(X)

    np.testing.assert_allclose(np.diff(scores), np.diff(expected), rtol=1e-6, atol=1e-6)
