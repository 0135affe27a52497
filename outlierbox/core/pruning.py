"""The entry point from a table and a rule to a verdict, which every interface calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.errors import InputError, format_parameter
from .._utils.types import IndexArray
from .bounds import Bounds
from .labels import Label, Labels
from .limits import Violations
from .rules import RuleLike, TrainingRows, as_rule
from .stage import Stage
from .statistics import QUARTILE_LEVELS, compute_quantiles, load_finite_columns
from .table import ColumnName, Table, as_table, find_column_index, validate_units
from .verdict import Verdict

# Rows from which `Bounds.quartiles` are estimated.
QUARTILE_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class PruneOptions:
    """The arguments of `outlierbox.prune` that do not vary with the rows.

    An empty `names` means the same as None.
    """

    rule: RuleLike = "quantile"
    names: Sequence[ColumnName] | None = None
    per_class: bool = False
    whole_groups: bool = False
    exempt: Sequence[ColumnName] = ()

    def detect_outliers(self, X: Any, *, labels: Any = None, groups: Any = None) -> Verdict:
        """Call the function `detect_outliers` with these options."""
        has_names = self.names is not None and len(self.names) > 0
        return detect_outliers(
            X,
            self.rule,
            names=self.names if has_names else None,
            labels=labels,
            groups=groups,
            per_class=self.per_class,
            whole_groups=self.whole_groups,
            exempt=self.exempt,
        )


def detect_outliers(
    X: Any,
    rule: RuleLike = "quantile",
    *,
    names: Iterable[ColumnName] | None = None,
    labels: Any = None,
    groups: Any = None,
    per_class: bool = False,
    whole_groups: bool = False,
    exempt: Iterable[ColumnName] = (),
    ignore_nan: bool = False,
    exclude_binary_columns: bool = True,
    units: Sequence[str] | None = None,
) -> Verdict:
    """Fit `rule` to `X` and return the verdict, as `outlierbox.prune` does but without warnings.

    Parameters
    ----------
    X, rule, names, labels, groups, per_class, whole_groups, exempt
        See `outlierbox.prune`. `X` may also be a `Table`.
    ignore_nan : bool, default False
        Accept NaN instead of discarding its row.
    exclude_binary_columns : bool, default True
        Let the median-based rules set no limits on a column of only 0 and 1.
    units : sequence of str, optional
        The SI unit of each column, such as "V", or "" for none. Reasons then show it.

    Returns
    -------
    Verdict
    """
    rule = as_rule(rule)
    table = as_table(X, names, rule.epoch_measure)
    encoded_labels = None if labels is None else Labels.from_values(labels, len(table))
    encoded_groups = None if groups is None else Labels.from_values(groups, len(table), "groups")
    if per_class:
        if encoded_labels is None:
            raise InputError(f"pruning per class needs labels; pass {format_parameter('labels')}")
        encoded_labels.require_complete("pruning per class")
    evaluated_columns = _find_evaluated_columns(table, exempt)
    examples = TrainingRows(
        table.select_columns(evaluated_columns),
        table.names,
        encoded_labels,
        encoded_groups,
        ignore_nan,
        exclude_binary_columns,
    )

    keep_mask = np.ones(len(table), bool)
    stages: list[Stage] = []
    label_violations: list[Violations] = []
    suggested_labels: dict[int, Label] = {}
    for step in rule.get_steps():
        # Each step is fitted on the rows that the earlier steps kept.
        remaining = examples.select_rows(np.flatnonzero(keep_mask)) if stages else examples
        result = step.fit_stage(remaining, per_class)
        if result.label_violations:
            violations = result.label_violations.remap_rows(np.flatnonzero(keep_mask))
            label_violations.append(violations)
            suggested_labels.update(
                zip(violations.row.tolist(), result.suggested_labels, strict=True)
            )
        if stages:
            keep_mask[keep_mask.copy()] = result.keep_mask
        else:
            keep_mask[:] = result.keep_mask
        stages.append(result.stage)

    quartiles = None
    if any(step.supports_drift_tracking for step in rule.get_steps()):
        sample = examples.table.sample_rows(QUARTILE_SAMPLE_SIZE)
        quartiles = compute_quantiles(load_finite_columns(sample), *QUARTILE_LEVELS)
    bounds = Bounds(
        table.names,
        stages,
        evaluated_columns,
        ignore_nan,
        rule.epoch_measure,
        quartiles,
        validate_units(units, table.column_count),
    )
    verdict = Verdict(
        keep_mask,
        bounds,
        table,
        encoded_labels,
        label_violations,
        suggested_labels,
        encoded_groups,
        epochs=X if table.is_epochs else None,
    )
    return verdict.discard_whole_groups() if whole_groups else verdict


def get_default_rule(X: Any) -> str:
    """Return "amplitude" if `X` holds epochs, and otherwise OpenViBE's rule, "quantile"."""
    if isinstance(X, Table):
        is_epochs = X.is_epochs
    elif isinstance(X, list | tuple) and X:
        is_epochs = np.asarray(X[0], object).ndim == 2
    else:
        is_epochs = getattr(X, "ndim", None) == 3
    return "amplitude" if is_epochs else "quantile"


def _find_evaluated_columns(table: Table, exempt: Iterable[ColumnName]) -> IndexArray:
    """Return the indices of the columns not in `exempt`, which may also be a single name."""
    exempt_names = [exempt] if isinstance(exempt, ColumnName) else list(exempt)
    columns = np.arange(table.column_count)
    if not exempt_names:
        return columns
    return np.delete(columns, [find_column_index(table.names, name) for name in exempt_names])
