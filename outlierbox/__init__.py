"""Remove outliers from training data."""

# Lets `inspect.signature` work, although some annotations are imported only for type checking.
from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._utils.lazy_imports import make_lazy_attributes
from .core import VERSION, Bounds, PruningWarning, RuleLike, Verdict, as_rule, detect_outliers
from .core.pruning import get_default_rule
from .core.rules import (
    COMPARED_RULES,
    IQR,
    Adaptive,
    Amplitude,
    Auto,
    CrossValidated,
    KeepShare,
    Mahalanobis,
    Mislabelled,
    ModZScore,
    Quantile,
    Repair,
    ZScore,
)
from .core.table import get_frame_index, is_named_frame

if TYPE_CHECKING:
    from .bci.comparison import Comparison
    from .report import Report
    from .stream import Batch, BatchSummary, Box, BoxError, Receiver, Sender
    from .stream.clients.async_receiver import AsyncReceiver

__version__ = VERSION
__all__ = [
    "IQR",
    "Adaptive",
    "Amplitude",
    "AsyncReceiver",
    "Auto",
    "Batch",
    "BatchSummary",
    "Bounds",
    "Box",
    "BoxError",
    "CrossValidated",
    "KeepShare",
    "Mahalanobis",
    "Mislabelled",
    "ModZScore",
    "PruningWarning",
    "Quantile",
    "Receiver",
    "Repair",
    "Report",
    "Sender",
    "Verdict",
    "ZScore",
    "compare",
    "prune",
]

__getattr__, __dir__ = make_lazy_attributes(
    __name__,
    {
        "Report": ".report",
        "AsyncReceiver": ".stream.clients.async_receiver",
        **dict.fromkeys(
            ["Batch", "BatchSummary", "Box", "BoxError", "Receiver", "Sender"], ".stream"
        ),
    },
)


def prune(
    X: Any,
    rule: RuleLike | None = None,
    *,
    names: Iterable[str | int] | None = None,
    labels: Any = None,
    groups: Any = None,
    per_class: bool = False,
    whole_groups: bool = False,
    exempt: Iterable[str | int] = (),
) -> Verdict:
    """Fit a rule to a table, and decide which of its rows to keep.

    Parameters
    ----------
    X : array-like, data frame, memory map or Dask array
        Features of shape (row_count, column_count), or epochs of shape
        (row_count, channel_count, sample_count). Epochs are reduced to one amplitude per channel.
        `X` is never modified. A data frame's columns get the roles that `outlierbox prune` gives
        them: times, ids and text are not evaluated, and a label or trial column is the default
        of `labels` or `groups`.
    rule : Rule or str, optional
        A rule, a chain of rules or their text form, such as `Quantile(0.02, 0.95)` or
        `"auto+mislabelled"`. The default is `"quantile"` for a table and `"amplitude"` for epochs.
    names : iterable of str or int, optional
        One distinct name per column. Defaults to a data frame's column names, or else to the
        column indices. With `names`, every column of a data frame is a feature.
    labels : array-like, shape (row_count,), optional
        The class of each row. None and NaN mean unlabelled.
    groups : array-like, shape (row_count,), optional
        The trial or run of each row. `mislabelled` never splits a group across folds.
    per_class : bool, default False
        Fit limits within each class. Requires a label on every row.
    whole_groups : bool, default False
        Discard every row of a group if any of its rows is discarded. Requires `groups`.
    exempt : iterable of str or int, default ()
        Names or indices of columns that get no limits and may contain NaN.

    Returns
    -------
    Verdict
        The keep-mask, the fitted bounds and the reason for each discarded row.

    Raises
    ------
    ValueError
        If `X` is not numeric, `rule` is invalid, or another argument does not match `X`.

    Warns
    -----
    PruningWarning
        If fewer than half of the rows are kept, or if one column or class accounts for a
        disproportionate fraction of the discarded rows.

    Examples
    --------
    >>> prune([[1.0], [2.0], [3.0], [99.0]], "quantile:0,0.75").keep.tolist()
    [True, True, True, False]
    """
    if rule is None:
        rule = get_default_rule(X)
    index = get_frame_index(X)
    notes: list[str] = []
    if names is None and is_named_frame(X):
        from .formats.tables.in_memory import split_data_frame

        frame = split_data_frame(X, exempt, needs_whole_groups=whole_groups and groups is None)
        X, names, exempt, notes = frame.values, frame.names, frame.exempt, frame.notes
        labels = frame.labels if labels is None else labels
        groups = frame.groups if groups is None else groups
    if hasattr(X, "__dask_graph__"):
        X = import_module(".adapters.dask", __name__).as_table(X, as_rule(rule).epoch_measure)
    verdict = detect_outliers(
        X,
        rule,
        names=names,
        labels=labels,
        groups=groups,
        per_class=per_class,
        whole_groups=whole_groups,
        exempt=exempt,
    )
    if index is not None or notes:
        verdict = replace(verdict, index=index, notes=notes)
    for warning in verdict.summary().warnings:
        warnings.warn(warning, PruningWarning, stacklevel=2)
    return verdict


def compare(
    X: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    rules: Iterable[RuleLike] | RuleLike = COMPARED_RULES,
    names: Iterable[str | int] | None = None,
    per_class: bool = False,
    exempt: Iterable[str | int] = (),
) -> Comparison:
    """Cross-validate LDA under each rule, and without pruning.

    Only the training rows of a fold are pruned; all of its test rows are scored, after the
    rule's transform if it repairs. Rows with a non-finite value or no label are excluded for every
    rule.

    Parameters
    ----------
    X : array-like or data frame, shape (rows, features)
        A data frame's columns get the same roles as in `prune`, so that LDA is never trained on
        its label, time or id columns.
    labels : array-like, shape (rows,)
        The class of each row. Optional if `X` is a data frame with a label column.
    groups : array-like, shape (rows,), optional
        The trial or run of each row. A group stays within one fold. Without groups, each class
        is split into consecutive segments.
    rules : rule, str, or iterable of those
        The rules to compare; by default every rule but `amplitude`.
    names : iterable of str or int, optional
        The name of each feature. With `names`, every column of a data frame is a feature.
    per_class : bool
        Whether to estimate limits within each class.
    exempt : iterable of str or int
        The names or indices of columns to which no rule applies.

    Returns
    -------
    Comparison

    Raises
    ------
    ValueError
        If a rule is invalid, or there are too few rows, groups or classes to cross-validate.
    """
    from .bci import comparison

    notes: list[str] = []
    if names is None and is_named_frame(X):
        from .formats.tables.in_memory import split_data_frame

        frame = split_data_frame(X, exempt, needs_whole_groups=False)
        X, names, exempt, notes = frame.values, frame.names, frame.exempt, frame.notes
        labels = frame.labels if labels is None else labels
        groups = frame.groups if groups is None else groups
    result = comparison.compare(
        X, labels, groups=groups, rules=rules, names=names, per_class=per_class, exempt=exempt
    )
    return replace(result, notes=notes)
