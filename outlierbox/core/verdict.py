"""The decision on each row, with its scores, reasons and repaired values."""

# Lets `inspect.signature` work, although some annotations are imported only for type checking.
from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.errors import InputError, format_parameter
from .._utils.formatting import (
    escape_control_characters,
    format_quantity_violation,
    format_range_violation,
)
from .._utils.types import Array, BoolArray, FloatArray, IndexArray
from .labels import NO_LABEL, Label, Labels
from .limits import SCORE_NAMES, ScoreColumn, Violations
from .summary import Summary, summarize_verdict
from .table import ColumnName, Table
from .verdict_columns import make_verdict_columns

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from .bounds import Bounds


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """The decision on each row, as returned by `prune` and `Bounds.check`.

    Scores and reasons are computed from the input on demand, so do not modify the input before
    requesting them. Printing a verdict shows its `summary()`.

    Attributes
    ----------
    keep : ndarray of bool, shape (row_count,)
        True for each kept row.
    bounds : Bounds
        The limits that were applied.
    table : Table
        A view of the input. For epochs, their amplitudes.
    labels, groups : Labels or None
        The encoded class and group of each row.
    non_limit_violations : sequence of Violations
        The causes that `bounds` cannot reproduce: a disputed label, or a discarded group.
    suggested_labels : mapping of int to label
        The class that fits better, for each row that `mislabelled` discarded.
    whole_groups : bool
        Whether groups were discarded as a whole.
    epochs : array-like or None
        The input, if `table` holds its amplitudes.
    index : pandas.Index or None
        The index of the input, if that is a pandas frame.
    notes : sequence of str
        How the columns of a data frame were interpreted.
    """

    keep: BoolArray
    bounds: Bounds
    table: Table
    labels: Labels | None = None
    non_limit_violations: Sequence[Violations] = ()
    suggested_labels: Mapping[int, Label] = field(default_factory=dict)
    groups: Labels | None = None
    whole_groups: bool = False
    epochs: Any = None
    index: Any = None
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return "\n  ".join([str(self.summary()), *self.notes])

    @property
    def discarded(self) -> IndexArray:
        """The ascending indices of the discarded rows."""
        return np.flatnonzero(~self.keep)

    @property
    def selected_rule(self) -> str:
        """The text form of the rule that was applied. Under `cv`, it is the selected candidate."""
        return self.bounds.selected_rule

    @cached_property
    def repaired(self) -> IndexArray:
        """The ascending indices of the kept rows whose values `get_values` changes."""
        bounds = self.bounds
        if not bounds.repairs:
            return np.empty(0, np.intp)
        is_changed = self.table.map_rows(lambda block: bounds.repair_block(block)[1])
        return np.flatnonzero(is_changed & self.keep)

    def get_values(self) -> Array:
        """Return the kept rows after `bounds.transform`, which are the rows to train on.

        Returns
        -------
        ndarray, shape (kept_count, column_count)
            For epochs, shape (kept_count, channel_count, sample_count).
        """
        rows = np.flatnonzero(self.keep)
        if self.epochs is None or isinstance(self.epochs, Table):
            return self.bounds.transform_table(self.table).to_array(rows)
        return np.asarray(self.epochs)[rows]

    @cached_property
    def feature_names(self) -> list[ColumnName]:
        """The name for each value of `faults().column`: the columns, followed by the scores."""
        return [*self.table.names, *SCORE_NAMES]

    @cached_property
    def scores(self) -> FloatArray:
        """Outlier scores, shape (row_count,): above 1 outside the limits, and infinite for NaN.

        `mislabelled` and `whole_groups` do not affect them. Raises `ValueError` if `mislabelled`
        is the only rule.
        """
        if not any(stage.is_reusable for stage in self.bounds.stages):
            raise InputError("mislabelled gives no scores; use or add another rule, such as auto")
        return self.bounds.compute_scores(self.table, self.labels)

    def summary(self) -> Summary:
        """Summarize the verdict.

        Returns
        -------
        Summary
            The kept fraction, overall and per class, and any warnings.
        """
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        return summarize_verdict(self)

    def to_pandas(self) -> pd.DataFrame:
        """Return one row per input row, with the index of the input if that is a pandas frame.

        Returns
        -------
        pandas.DataFrame
            The columns `row`, `label` and `group` if there are any, `keep`, `repaired`, `score`
            and `reason`.
        """
        import pandas as pd

        return pd.DataFrame(make_verdict_columns(self), index=self.index)

    def to_polars(self) -> pl.DataFrame:
        """Return the columns of `to_pandas` as a `polars.DataFrame`."""
        import polars as pl

        columns = make_verdict_columns(self)
        return pl.DataFrame(columns, schema_overrides={"reason": pl.String}, strict=False)

    def faults(self, rows: Iterable[int] | None = None) -> Violations:
        """Return each offending value with its limits, as arrays. Suited to large tables.

        Parameters
        ----------
        rows : iterable of int, optional
            Row indices, of which kept ones are ignored. Defaults to all discarded rows.

        Returns
        -------
        Violations
            The arrays `row`, `column`, `value`, `low` and `high`, sorted by row.
        """
        row_indices = self.discarded if rows is None else np.unique(np.fromiter(rows, np.intp))
        row_indices = row_indices[~self.keep[row_indices]]
        parts = []
        for violations in self.non_limit_violations:
            parts.append(violations[np.isin(violations.row, row_indices)])
            row_indices = row_indices[~np.isin(row_indices, violations.row)]
        labels = self.labels.select_rows(row_indices) if self.labels else None
        limit_violations = self.bounds.find_violations(self.table.select_rows(row_indices), labels)
        parts.append(limit_violations.remap_rows(row_indices))
        return Violations.concatenate(parts)

    def reasons(self, rows: Iterable[int] | None = None) -> dict[int, dict[ColumnName, Any]]:
        """Return the offending values of each discarded row.

        Parameters
        ----------
        rows : iterable of int, optional
            Row indices, of which kept ones are ignored. Defaults to all discarded rows.

        Returns
        -------
        dict
            `{row: {feature: value}}`. A row that `mislabelled` discarded also has the key
            `"fits_better"`, with the suggested class.
        """
        reasons: dict[int, dict[ColumnName, Any]] = {}
        violations = self.faults(rows)
        arrays = violations.row, violations.column, violations.value
        for row, column, value in zip(*(array.tolist() for array in arrays), strict=True):
            reasons.setdefault(row, {})[self.feature_names[column]] = value
        for row in self.suggested_labels.keys() & reasons.keys():
            reasons[row]["fits_better"] = self.suggested_labels[row]
        return reasons

    def explain(self, rows: Iterable[int] | None = None) -> dict[int, str]:
        """Return the reason for each discarded row as text.

        Parameters
        ----------
        rows : iterable of int, optional
            Row indices, of which kept ones are ignored. Defaults to all discarded rows.

        Returns
        -------
        dict
            `{row: text}`, such as `{7: "C3 = 91.2 is above 40.5"}`.
        """
        clauses_by_row: dict[int, list[str]] = {}
        for violation in self.faults(rows):
            clauses_by_row.setdefault(violation.row, []).append(self.format_violation(*violation))
        return {row: "; ".join(clauses) for row, clauses in clauses_by_row.items()}

    def format_violation(self, row: int, column: int, value: float, low: float, high: float) -> str:
        """Return one entry of `faults()` as text."""
        match column:
            case ScoreColumn.MISLABELLED:
                suggested_label = escape_control_characters(self.suggested_labels[row])
                return f"class {suggested_label} fits better (label margin {value:.3g})"
            case ScoreColumn.WHOLE_GROUP:
                return f"it goes with row {value:.0f} of its group"
            case ScoreColumn.MAHALANOBIS:
                return format_range_violation("mahalanobis distance", value, low, high)
            case _:
                unit = self.bounds.get_unit(column)
                text = format_quantity_violation(self.feature_names[column], value, low, high, unit)
                limit = low if value < low else high
                if math.isfinite(value) and self.bounds.is_residual_limit(column, limit):
                    others = "channels" if self.table.is_epochs else "columns"
                    return f"{text}, its limit given the other {others}"
                return text

    def discard_whole_groups(self) -> Verdict:
        """Return a copy that also discards each row whose group has a discarded row."""
        if self.groups is None:
            raise InputError(
                f"discarding whole groups needs groups; pass {format_parameter('groups')}"
            )
        group_codes = self.groups.codes
        no_row = len(self.keep)
        # The extra last entry is indexed by `NO_LABEL`: rows without a group form no group.
        first_discarded_rows = np.full(len(self.groups.classes) + 1, no_row)
        np.minimum.at(first_discarded_rows, group_codes[self.discarded], self.discarded)
        first_discarded_rows[NO_LABEL] = no_row
        causing_rows = first_discarded_rows[group_codes]
        rows = np.flatnonzero(self.keep & (causing_rows < no_row))
        keep_mask = self.keep.copy()
        keep_mask[rows] = False
        violations = Violations.from_scores(
            ScoreColumn.WHOLE_GROUP, rows, causing_rows[rows], -np.inf, np.inf
        )
        return replace(
            self,
            keep=keep_mask,
            non_limit_violations=[*self.non_limit_violations, violations],
            whole_groups=True,
        )
