"""Outlier detection on an opened table file, and its summary as text and as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ...core import Bounds, RuleLike, Verdict, as_rule, as_table, detect_outliers
from ...core.table import ColumnName
from .columns import find_column_names
from .progress import add_progress_bars
from .reader import TableReader


@dataclass(frozen=True)
class PrunedTable:
    """A table file and the verdict on its rows. `str()` gives the summary for the terminal."""

    reader: TableReader
    verdict: Verdict

    @property
    def exempt_names(self) -> list[ColumnName]:
        """The features that the rule did not evaluate."""
        bounds = self.verdict.bounds
        evaluated = set(bounds.evaluated_columns.tolist())
        return [name for index, name in enumerate(bounds.names) if index not in evaluated]

    @property
    def label_name(self) -> ColumnName | None:
        return self.reader.get_column_name(self.reader.roles.label_index)

    @property
    def group_name(self) -> ColumnName | None:
        return self.reader.get_column_name(self.reader.roles.group_index)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `outlierbox prune`. The keys are a released format."""
        reader = self.reader
        summary = self.verdict.summary()
        roles = {reader.column_names[i]: role for i, role in reader.passthrough_roles.items()}
        return {
            "rule": summary.rule,
            "selected_rule": summary.selected_rule,
            "selections": [
                {
                    "rule": selection.rule_text,
                    "selected_rule": selection.selected_rule,
                    "scores": selection.scores,
                    "reason": selection.reason,
                }
                for selection in summary.selections
            ],
            "received": summary.received,
            "kept": summary.kept,
            "repaired": summary.repaired,
            "classes": [
                {"label": count.label, "received": count.received, "kept": count.kept}
                for count in summary.classes
            ],
            "warnings": summary.warnings,
            "bad_columns": [
                {"name": column.name, "share": column.share, "since": column.since}
                for column in summary.bad_columns
            ],
            "uneven_class": summary.uneven_class,
            "sheet": reader.sheet,
            "columns": list(self.verdict.bounds.names),
            "exempt": self.exempt_names,
            "label": self.label_name,
            "group": self.group_name,
            "passed_through": list(roles),
            "why_passed_through": {str(name): role.value for name, role in roles.items()},
            "event_rows": len(reader.event_rows),
            "notes": reader.notes,
            "discarded": self.verdict.discarded,
            "repaired_rows": self.verdict.repaired,
        }

    def __str__(self) -> str:
        reader = self.reader
        feature_names = list(self.verdict.bounds.names)
        names_by_title: dict[str, Sequence[ColumnName | None]] = {
            "sheet": [reader.sheet],
            f"features ({len(feature_names):,})": feature_names,
            "exempt": self.exempt_names,
            "label": [self.label_name],
            "group": [self.group_name],
        }
        lines = [str(self.verdict.summary())]
        for title, names in names_by_title.items():
            if names and names[0] is not None:
                lines.append(f"{title}: {format_list(names)}")
        lines += [reader.format_passthrough_columns(), *reader.notes]
        if reader.event_rows:
            lines.append(f"skipped {len(reader.event_rows):,} rows that hold only an event")
        return "\n".join(filter(None, lines))


def prune_table(
    reader: TableReader,
    rule: RuleLike,
    *,
    per_class: bool = False,
    whole_groups: bool = False,
    exempt: Sequence[ColumnName] = (),
) -> PrunedTable:
    """Fit `rule` to the features of `reader`. `exempt` takes patterns and ranges too."""
    if whole_groups:
        reader.reject_restarting_groups()
    features = reader.features
    table = as_table(features.values, features.names, as_rule(rule).epoch_measure)
    verdict = detect_outliers(
        add_progress_bars(table),
        rule,
        labels=features.labels,
        groups=features.groups,
        per_class=per_class,
        whole_groups=whole_groups,
        exempt=find_column_names(table.names, exempt),
    )
    return PrunedTable(reader, verdict)


def check_table(reader: TableReader, bounds: Bounds, *, whole_groups: bool = False) -> PrunedTable:
    """Apply saved `bounds` to the features of `reader`, matching named columns in any order."""
    if whole_groups:
        reader.reject_restarting_groups()
    features = reader.features
    table = add_progress_bars(as_table(features.values, features.names, bounds.epoch_measure))
    if set(table.names) == set(bounds.names) and list(table.names) != list(bounds.names):
        order = [table.names.index(name) for name in bounds.names]
        table = replace(table.add_transform(lambda block: block[:, order]), names=bounds.names)
    missing_names = [name for name in bounds.names if name not in reader.column_names]
    if missing_names and features.names and not isinstance(bounds.names, range):
        raise InputError(
            f"the bounds are for columns that the table lacks: {format_list(missing_names)}"
        )
    verdict = bounds.check(
        table, labels=features.labels, groups=features.groups, whole_groups=whole_groups
    )
    return PrunedTable(reader, verdict)
