"""The counts and warnings of a verdict.

Warnings are stored with batches and shown in reports, so their reader may use another interface
than their writer. That is why they give each parameter in both its Python and its option spelling.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .._utils.formatting import (
    escape_control_characters,
    format_column_name,
    format_count,
    format_kept_count,
    format_list,
)
from .._utils.types import BoolArray
from .class_artifacts import find_class_artifacts
from .diagnostics import MIN_FRACTION_OF_DISCARDS, BadColumn, find_bad_columns, find_uneven_class
from .labels import Label, Labels
from .rule_selection import RuleSelection
from .rules import Amplitude, Auto, KeepShare, Rule
from .rules.auto import MIN_FIT_ROWS
from .table import Table

if TYPE_CHECKING:
    from .bounds import Bounds
    from .verdict import Verdict

MAX_CLASSES_SHOWN = 20
MAX_CHANNELS_SHOWN = 4
# Discarded rows that are examined to explain a low kept fraction.
MAX_SAMPLED_DISCARDS = 25
# A channel is named if its violation count is at least this fraction of the largest.
MIN_RELATIVE_VIOLATION_COUNT = 0.75

WHOLE_GROUPS_ADVICE = (
    "a group goes when any one of its {row_noun}s does. Choose a rule that discards fewer "
    "{row_noun}s, or leave out whole_groups (--whole-groups)."
)
SUGGESTED_RULES: dict[type[Rule], str] = {
    KeepShare: "keep:0.95, which fixes the share",
    Auto: "auto, which adapts to the data",
}


class PruningWarning(UserWarning):
    """A rule discarded most rows, or one column or class accounts for the discarded rows."""


@dataclass(frozen=True)
class ClassCount:
    """The row counts of one class.

    Attributes
    ----------
    label : int, float or str
    received, kept : int
        The row counts before and after pruning.
    """

    label: Label
    received: int
    kept: int

    @property
    def share(self) -> float:
        """The kept fraction, from 0 to 1."""
        return self.kept / self.received


@dataclass(frozen=True)
class Summary:
    """The counts and warnings of a verdict. `str(summary)` formats them.

    Attributes
    ----------
    rule : str
        The text form of the rule.
    received, kept : int
        The row counts before and after pruning.
    classes : list of ClassCount
        One per class that has rows. Empty without labels.
    warnings : list of str
        The messages that `prune` issues as `PruningWarning`.
    bad_columns : list of BadColumn
        The columns that look like failed electrodes, worst first.
    uneven_class : int, float, str or None
        The class that loses significantly more rows than the others, if any.
    selected_rule : str
        `rule`, with each `cv` replaced by the candidate that it selected.
    selections : list of RuleSelection
        For each `cv`, the candidates' scores and the reason for its selection.
    repaired : int
        The number of kept rows whose values were changed.
    """

    rule: str
    received: int
    kept: int
    classes: list[ClassCount]
    warnings: list[str]
    bad_columns: list[BadColumn] = field(default_factory=list)
    uneven_class: Label | None = None
    selected_rule: str = ""
    selections: list[RuleSelection] = field(default_factory=list)
    repaired: int = 0

    def __post_init__(self) -> None:
        if not self.selected_rule:
            object.__setattr__(self, "selected_rule", self.rule)

    def __str__(self) -> str:
        return "\n  ".join(self.format_lines())

    @property
    def share(self) -> float:
        """The kept fraction, from 0 to 1. It is 1 if there were no rows."""
        return self.kept / self.received if self.received else 1.0

    @property
    def worst_classes(self) -> list[ClassCount]:
        """`classes`, sorted by ascending kept fraction."""
        return sorted(self.classes, key=lambda count: count.share)

    def format_lines(self) -> list[str]:
        """Return lines for the total, the selection, the repairs, the classes and the warnings."""
        rule = escape_control_characters(self.rule)
        lines = [f"{format_kept_count(self.kept, self.received)} with {rule}"]
        lines += [selection.format_line() for selection in self.selections]
        if self.repaired:
            lines.append(f"repaired {format_count(self.repaired, 'row')}")
        shown_classes = self.worst_classes[:MAX_CLASSES_SHOWN]
        for count in self.classes:
            if count in shown_classes:
                label = escape_control_characters(count.label)
                lines.append(f"class {label}: {format_kept_count(count.kept, count.received)}")
        hidden_count = len(self.classes) - len(shown_classes)
        if hidden_count:
            lines.append(f"{hidden_count:,} more classes, none of which lost a larger share")
        return lines + self.warnings


def summarize_verdict(verdict: Verdict) -> Summary:
    """Count the kept rows, and run the diagnostics that produce warnings."""
    keep_mask, bounds, table, labels = verdict.keep, verdict.bounds, verdict.table, verdict.labels
    row_noun, _ = _get_nouns(table)
    received = len(keep_mask)
    kept = int(np.count_nonzero(keep_mask))
    classes = _count_classes(keep_mask, labels) if labels else []
    bad_columns = find_bad_columns(keep_mask, bounds, table, labels)
    warnings = [_format_bad_column(column, table) for column in bad_columns]

    emptied_classes = [count for count in classes if not count.kept]
    if emptied_classes:
        warnings.append(_format_emptied_classes(emptied_classes, bounds, row_noun))

    uneven_label = None
    uneven_index = find_uneven_class(
        [count.received for count in classes], [count.kept for count in classes]
    )
    if uneven_index is not None:
        uneven_class = classes[uneven_index]
        uneven_label = uneven_class.label
        if uneven_class.kept:  # an emptied class already has its warning
            warnings.append(_format_uneven_class(uneven_class, received, kept, row_noun))

    if labels:
        evaluated_table = table.select_columns(bounds.evaluated_columns)
        class_artifacts = find_class_artifacts(evaluated_table, labels, verdict.groups)
        if class_artifacts:
            warnings.append(str(class_artifacts))

    if 2 * kept < received:
        if verdict.whole_groups:
            cause = WHOLE_GROUPS_ADVICE.format(row_noun=row_noun)
        else:
            cause = _explain_low_kept_fraction(keep_mask, bounds, table, labels)
        warnings.append(f"Only {kept / received:.1%} of the {row_noun}s are kept: {cause}")
    return Summary(
        bounds.rule,
        received,
        kept,
        classes,
        warnings,
        bad_columns,
        uneven_label,
        bounds.selected_rule,
        bounds.selections,
        len(verdict.repaired),
    )


def _count_classes(keep_mask: BoolArray, labels: Labels) -> list[ClassCount]:
    received_counts = labels.count_per_class().tolist()
    kept_counts = labels.select_rows(np.flatnonzero(keep_mask)).count_per_class().tolist()
    counts = map(ClassCount, labels.classes, received_counts, kept_counts, strict=True)
    return [count for count in counts if count.received]


def _uses_rule(bounds: Bounds, rule_type: type[Rule]) -> bool:
    return any(isinstance(stage.rule, rule_type) for stage in bounds.stages)


def _get_nouns(table: Table) -> tuple[str, str]:
    """Return the user's words for a row and a column of `table`."""
    return ("epoch", "channel") if table.is_epochs else ("row", "column")


def _format_bad_column(column: BadColumn, table: Table) -> str:
    row_noun, column_noun = _get_nouns(table)
    findings = []
    if column.since is not None:
        findings.append(f"steps to another level near {row_noun} {column.since:,}")
    if column.share >= MIN_FRACTION_OF_DISCARDS:
        findings.append(f"is at fault in {column.share:.0%} of the discarded {row_noun}s")
    return (
        f"{column_noun.capitalize()} {escape_control_characters(column.name)} "
        f"{' and '.join(findings)}. If its electrode or sensor failed, leave the {column_noun} out "
        f"rather than lose the {row_noun}s."
    )


def _format_emptied_classes(
    emptied_classes: list[ClassCount], bounds: Bounds, row_noun: str
) -> str:
    remedies = []
    if not bounds.per_class:
        remedies.append("prune each class on its own (per_class=True, --per-class)")
    can_auto_fit = any(count.received >= MIN_FIT_ROWS for count in emptied_classes)
    if can_auto_fit and not _uses_rule(bounds, Auto):
        remedies.append("use the rule auto, which spares a class that lies elsewhere")
    advice = (
        f"To keep it, {', or '.join(remedies)}."
        if remedies
        else f"See the reasons for its {row_noun}s."
    )
    labels = format_list([count.label for count in emptied_classes])
    return f"No {row_noun} of class {labels} is left. {advice}"


def _format_uneven_class(
    count: ClassCount, total_received: int, total_kept: int, row_noun: str
) -> str:
    other_loss = 1 - (total_kept - count.kept) / (total_received - count.received)
    return (
        f"Discards follow class {escape_control_characters(count.label)}: it loses "
        f"{1 - count.share:.0%} of its {row_noun}s, the others {other_loss:.0%}. "
        "If artifacts go with that task, a classifier can learn them in its place."
    )


def _explain_low_kept_fraction(
    keep_mask: BoolArray, bounds: Bounds, table: Table, labels: Labels | None
) -> str:
    """Return the likely cause for which most rows were discarded, with advice."""
    row_noun, column_noun = _get_nouns(table)
    discarded_rows = np.flatnonzero(~keep_mask)
    rows = discarded_rows[:: len(discarded_rows) // MAX_SAMPLED_DISCARDS + 1]
    sample = table.select_rows(rows)
    evaluated_sample = sample.select_columns(bounds.evaluated_columns)
    is_non_finite = ~np.isfinite(evaluated_sample.to_array())
    if 2 * np.count_nonzero(is_non_finite.any(axis=1)) > len(rows) and not bounds.ignore_nan:
        worst_column = int(is_non_finite.sum(axis=0).argmax())
        name = escape_control_characters(evaluated_sample.names[worst_column])
        return (
            f"most discarded {row_noun}s hold NaN or infinity, most often in {column_noun} {name}. "
            f"Mend or exempt that {column_noun}: every rule discards such {row_noun}s."
        )

    if _uses_rule(bounds, Amplitude):
        violations = bounds.find_violations(sample, labels and labels.select_rows(rows))
        counts = np.bincount(violations.column[violations.is_feature], minlength=table.column_count)
        worst_columns = np.flatnonzero(counts >= MIN_RELATIVE_VIOLATION_COUNT * counts.max())
        names = [format_column_name(table.names[column]) for column in worst_columns.tolist()]
        return (
            "most epochs are too large or flat, most often on "
            f"{format_list(names, MAX_CHANNELS_SHOWN)}. Check the signal and the limit."
        )

    column_count = len(bounds.evaluated_columns)
    cause = "the limits are narrow."
    if column_count > 1:
        subject, parts = ("an epoch", "channels") if table.is_epochs else ("a row", "values")
        cause = f"{subject} goes when any one of its {column_count:,} {parts} is out of range."
    suggestions = [text for rule, text in SUGGESTED_RULES.items() if not _uses_rule(bounds, rule)]
    return f"{cause} Try the rule {', or '.join(suggestions)}." if suggestions else cause
