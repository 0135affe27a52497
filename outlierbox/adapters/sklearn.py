"""The rules in scikit-learn: a detector and sampler that discards, and a transformer that repairs.

A pipeline skips a sampler when it predicts, and a transformer cannot drop rows. So neither class
does the other's job, and training rows are never repaired unless test rows are too.
"""

import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted, validate_data

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.types import Array, FloatArray
from ..core import PruningWarning, RuleLike, Summary, Verdict, as_rule, detect_outliers
from ..core.epochs import is_mne_epochs
from ..core.labels import Labels
from ..core.pruning import get_default_rule
from ..core.rules import Chain, CrossValidated, NoPruning, Repair, Rule
from ..core.statistics import compute_robust_scale, is_negligible

# Rows sampled for `scale_`. It is only the unit of `decision_function`, and decides no verdict.
SCALE_SAMPLE_SIZE = 4096
RULE_PARAMETER_PREFIX = "rule__"


class _RuleEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose `rule`, although immutable, has nested parameters."""

    rule: RuleLike | None

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `rule__threshold=2` replaces `rule` by a copy with that threshold."""
        rule_params = {
            key.removeprefix(RULE_PARAMETER_PREFIX): params.pop(key)
            for key in list(params)
            if key.startswith(RULE_PARAMETER_PREFIX)
        }
        super().set_params(**params)
        if rule_params:
            self.rule = _replace_rule_parameters(self.rule, rule_params)
        return self


class OutlierBox(OutlierMixin, _RuleEstimator):  # type: ignore[misc]
    """Learn limits from training rows, and predict +1 inside them and −1 outside.

    Every `X` has shape (row_count, feature_count), or (epoch_count, channel_count, sample_count).
    Epochs are evaluated by their amplitude on each channel. Of MNE's `Epochs`, the data channels
    that are not in `info["bads"]` are evaluated.

    Parameters
    ----------
    rule : Rule or str, optional
        Such as `"auto"` or `Quantile(0.02, 0.95)`. The default is `"quantile"` for a table and
        `"amplitude"` for epochs. `cv` selects among its candidates that do not repair; for
        `repair`, use `OutlierRepair`.
    per_class : bool
        Estimate the limits within each class of `y`.
    whole_groups : bool
        In `fit_predict` and `fit_resample`, discard a group if any of its rows is discarded.

    Attributes
    ----------
    bounds_ : Bounds
        The fitted limits.
    summary_ : Summary
        The kept fraction of the training rows, overall and per class.
    sample_indices_ : ndarray of int
        The indices of the kept training rows.
    scale_ : ndarray, shape (feature_count,)
        Each feature's robust standard deviation, which is the unit of `decision_function`.
    offset_ : float
        Always 0.
    """

    # Request `groups` by default, so that metadata routing needs no `set_*_request` call.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__fit_predict: ClassVar = {"groups": True}
    __metadata_request__fit_resample: ClassVar = {"groups": True}

    def __init__(
        self, rule: RuleLike | None = None, per_class: bool = False, whole_groups: bool = False
    ) -> None:
        self.rule = rule
        self.per_class = per_class
        self.whole_groups = whole_groups

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Estimate the limits from `X`.

        Parameters
        ----------
        X : array-like
            Training rows or epochs. NaN and infinity are allowed.
        y : array-like, shape (row_count,), optional
            Class labels. Unless `per_class` is set, a `y` with more distinct values than half
            its rows is treated as a regression target and ignored.
        groups : array-like, shape (row_count,), optional
            Each row's trial or run, for `whole_groups` and for the folds of `mislabelled`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `X` or `rule` is invalid, or a required `y` or `groups` is missing.
        """
        X = _join_mne_epochs(X)
        names = units = None
        if is_mne_epochs(X):
            from .mne.picking import read_epochs

            X, names, units = read_epochs(X)
        values = validate_data(self, X, ensure_all_finite=False, allow_nd=True)
        rule = _restrict_rule(
            get_default_rule(values) if self.rule is None else self.rule,
            lambda step: not step.can_repair,
            "OutlierBox cannot repair, because a pipeline skips it for test rows; "
            "use OutlierRepair",
        )
        verdict = detect_outliers(
            values,
            rule,
            names=getattr(self, "feature_names_in_", names),
            units=units,
            labels=y if self.per_class or _is_classification_target(y) else None,
            groups=groups,
            per_class=self.per_class,
            whole_groups=self.whole_groups,
        )
        centre, scale = compute_robust_scale(verdict.table.sample_rows(SCALE_SAMPLE_SIZE))
        self.scale_ = np.where(is_negligible(scale, centre), 1, scale)
        self.bounds_ = verdict.bounds
        self.summary_ = _summarize_and_warn(verdict)
        self.sample_indices_ = np.flatnonzero(verdict.keep)
        self.offset_ = 0.0
        return self

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None) -> Array:
        """Fit, and classify each training row by the limits of its own class.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        ndarray of int, shape (row_count,)
            +1 for a kept row, and −1 for a discarded one.
        """
        self.fit(X, y, groups)
        predictions = np.full(self.summary_.received, -1)
        predictions[self.sample_indices_] = 1
        return predictions

    def fit_resample(self, X: Any, y: Any, groups: Any = None) -> tuple[Any, Any]:
        """Fit, and return the kept training rows, as an imbalanced-learn sampler does.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        X_kept, y_kept
            Of the same types as `X` and `y`. Epochs keep all their samples.
        """
        X = _join_mne_epochs(X)
        kept_indices = self.fit(X, y, groups).sample_indices_
        y_kept = None if y is None else _safe_indexing(y, kept_indices)
        return X[kept_indices] if is_mne_epochs(X) else _safe_indexing(X, kept_indices), y_kept

    def predict(self, X: Any) -> Array:
        """Classify new rows as inliers or outliers.

        Parameters
        ----------
        X : array-like
            Rows or epochs with the features of the training data.

        Returns
        -------
        ndarray of int, shape (row_count,)
            +1 for a row that any class accepts. −1 for the others, and for NaN or infinity.

        Raises
        ------
        ValueError
            If the features differ, or the rule is `mislabelled`, which has no reusable limits.
        """
        values = self._validate_input(X)
        return np.where(self.bounds_.check(values).keep, 1, -1)

    def decision_function(self, X: Any) -> FloatArray:
        """Compute each row's signed distance to its nearest limit.

        Parameters
        ----------
        X : array-like
            As for `predict`.

        Returns
        -------
        ndarray, shape (row_count,)
            In robust standard deviations. Always finite, and negative exactly where `predict`
            returns −1.
        """
        rows_or_epochs = self._validate_input(X)
        verdict = self.bounds_.check(rows_or_epochs)
        values = verdict.table.to_array()
        margins = self.bounds_.compute_margins(values, self.scale_)
        margins[~np.isfinite(values).all(axis=1)] = -np.inf
        # The verdict sets the sign, so that rounding never contradicts `predict`.
        max_outlier_margin = -np.finfo(float).tiny
        margins = np.where(verdict.keep, np.fmax(margins, 0), np.fmin(margins, max_outlier_margin))
        return np.asarray(np.nan_to_num(margins))

    def score_samples(self, X: Any) -> FloatArray:
        """Score each row. A lower score is more abnormal.

        Parameters
        ----------
        X : array-like
            As for `predict`.

        Returns
        -------
        ndarray, shape (row_count,)
            Equal to `decision_function(X)`, since `offset_` is 0.
        """
        return self.decision_function(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _validate_input(self, X: Any) -> Any:
        check_is_fitted(self)
        X = _join_mne_epochs(X)
        if is_mne_epochs(X):
            return X  # the bounds select their channels by name
        return validate_data(self, X, ensure_all_finite=False, allow_nd=True, reset=False)


class OutlierRepair(OneToOneFeatureMixin, TransformerMixin, _RuleEstimator):  # type: ignore[misc]
    """Pull outlying values towards the centre, in training and test rows alike.

    No row is dropped, so it works in scikit-learn's own `Pipeline`, and with sample weights.

    Parameters
    ----------
    rule : Rule or str, default "repair"
        `repair`, `none`, or `cv`, which selects among its candidates that discard no finite row.
        If `cv` cannot cross-validate, it warns and leaves the rows unchanged.

    Attributes
    ----------
    bounds_ : Bounds
        The fitted transform.
    summary_ : Summary
        The number of repaired training rows, and what `cv` selected.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(self, rule: RuleLike = "repair") -> None:
        self.rule = rule

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Estimate the transform from `X`.

        Parameters
        ----------
        X : array-like, shape (row_count, feature_count)
            Rows with NaN or infinity are not used.
        y, groups
            As for `OutlierBox.fit`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `X` is invalid, or `rule` discards rows.
        """
        rule = _restrict_rule(
            Repair() if self.rule is None else self.rule,
            lambda step: step.can_repair or isinstance(step, NoPruning),
            "OutlierRepair cannot discard rows; use OutlierBox",
        )
        values = validate_data(self, X, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", None)
        labels = y if _is_classification_target(y) else None
        verdict = detect_outliers(values, rule, names=names, labels=labels, groups=groups)
        for selection in verdict.bounds.selections:
            if not selection.scores:  # `cv` fell back to `auto`, and a transformer cannot discard
                message = f"{selection.rule_text} repairs no row. {selection.reason}"
                warnings.warn(message, PruningWarning, stacklevel=2)
                verdict = detect_outliers(values, NoPruning(), names=names, labels=labels)
        self.bounds_ = verdict.bounds
        self.summary_ = _summarize_and_warn(verdict)
        return self

    def transform(self, X: Any) -> Array:
        """Repair rows, without labels.

        Parameters
        ----------
        X : array-like, shape (row_count, feature_count)

        Returns
        -------
        ndarray of float64, shape (row_count, feature_count)
            A copy of `X`, in which NaN and infinity are unchanged.
        """
        check_is_fitted(self)
        values = validate_data(self, X, ensure_all_finite=False, reset=False)
        return np.array(self.bounds_.transform(values), np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _restrict_rule(rule: RuleLike, is_supported: Callable[[Rule], bool], advice: str) -> RuleLike:
    """Drop the unsupported candidates of each `cv`, and raise for any other unsupported step."""
    steps = []
    for step in as_rule(rule).get_steps():
        candidates = step.candidates if isinstance(step, CrossValidated) else (step,)
        supported = list(filter(is_supported, candidates))
        if not supported:
            raise InputError(f"rule {str(step)!r}: {advice}")
        steps.append(CrossValidated(supported) if isinstance(step, CrossValidated) else step)
    return Chain(tuple(steps))


def _replace_rule_parameters(rule_like: RuleLike | None, params: dict[str, Any]) -> RuleLike:
    if rule_like is None:
        raise InputError(f"{RULE_PARAMETER_PREFIX}{next(iter(params))} needs a rule; set rule too")
    rule: Any = as_rule(rule_like)
    names = [field.name for field in fields(rule) if field.init] if is_dataclass(rule) else []
    unknown_names = [name for name in params if name not in names]
    if unknown_names:
        raise InputError(
            f"rule {str(rule)!r} has no parameter {unknown_names[0]!r}; "
            f"it has {format_list(names) or 'none'}"
        )
    return as_rule(replace(rule, **params))


def _summarize_and_warn(verdict: Verdict) -> Summary:
    summary = verdict.summary()
    for message in summary.warnings:
        warnings.warn(message, PruningWarning, stacklevel=3)
    return summary


def _join_mne_epochs(X: Any) -> Any:
    """Return `Epochs` preloaded, and any other `X` as is.

    scikit-learn's cross-validation splits `Epochs` into a list of single epochs, which is joined.
    """
    if isinstance(X, list) and X and is_mne_epochs(X[0]):
        import mne

        return mne.concatenate_epochs(X, verbose="error")
    if is_mne_epochs(X):
        from .mne.picking import load_epochs

        return load_epochs(X)
    return X


def _is_classification_target(y: Any) -> bool:
    """Return whether `y` is one column with at least two rows per distinct value on average.

    With a regression target as labels, `auto` would keep each outlier as a class of its own.
    """
    if y is None:
        return False
    target = np.asarray(y)
    if target.shape[1:] not in ((), (1,)):
        return False
    return 2 * len(Labels.from_values(target, len(target)).classes) <= len(target)
