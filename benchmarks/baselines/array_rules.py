"""Each per-column rule as a user would write it in NumPy and in Polars."""

import numpy as np
import polars as pl

ALL_COLUMNS = pl.all()
NORMAL_MAD = 0.6745


def _check_range(X, low, high):
    return ((low <= X) & (high >= X)).all(axis=1)


def _check_all_columns(frame, condition):
    return frame.select(pl.all_horizontal(condition)).to_series().to_numpy()


def _compute_numpy_scores(X):
    deviations = np.abs(X - np.median(X, axis=0))
    return (deviations / (np.median(deviations, axis=0) / NORMAL_MAD)).max(axis=1)


def _compute_polars_scores(frame):
    deviations = frame.select((ALL_COLUMNS - ALL_COLUMNS.median()).abs())
    scores = pl.max_horizontal(ALL_COLUMNS / (ALL_COLUMNS.median() / NORMAL_MAD))
    return deviations.select(scores).to_series().to_numpy()


def _check_numpy_iqr(X):
    q1, q3 = np.quantile(X, [0.25, 0.75], axis=0, method="midpoint")
    return _check_range(X, q1 - 1.5 * (q3 - q1), q3 + 1.5 * (q3 - q1))


def _check_polars_iqr(frame):
    q1, q3 = (frame.quantile(level, "midpoint").to_numpy()[0] for level in (0.25, 0.75))
    limits = zip(frame.columns, 2.5 * q1 - 1.5 * q3, 2.5 * q3 - 1.5 * q1, strict=True)
    conditions = [pl.col(name).is_between(low, high) for name, low, high in limits]
    return _check_all_columns(frame, conditions)


def _make_score_rules(compute_scores):
    def keep_lowest_scores(X):
        scores = compute_scores(X)
        return scores <= np.quantile(scores, 0.95, method="inverted_cdf")

    return {"modzscore": lambda X: compute_scores(X) <= 3.5, "keep": keep_lowest_scores}


NUMPY_RULES = {
    "quantile": lambda X: _check_range(X, *np.quantile(X, [0.01, 0.99], axis=0)),
    "zscore": lambda X: (np.abs(X - X.mean(axis=0)) <= 3 * X.std(axis=0)).all(axis=1),
    "iqr": _check_numpy_iqr,
    **_make_score_rules(_compute_numpy_scores),
}
POLARS_RULES = {
    "quantile": lambda frame: _check_all_columns(
        frame,
        ALL_COLUMNS.is_between(
            ALL_COLUMNS.quantile(0.01, "linear"), ALL_COLUMNS.quantile(0.99, "linear")
        ),
    ),
    "zscore": lambda frame: _check_all_columns(
        frame, (ALL_COLUMNS - ALL_COLUMNS.mean()).abs() <= 3 * ALL_COLUMNS.std(0)
    ),
    "iqr": _check_polars_iqr,
    **_make_score_rules(_compute_polars_scores),
}


def apply_polars_rule(rule, X):
    """Return the keep mask of `rule`, including the conversion of the array `X` to a frame."""
    return POLARS_RULES[rule](pl.from_numpy(X, orient="row"))
