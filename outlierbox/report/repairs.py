"""The repaired rows: counted per column, and listed with their largest change."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core import Verdict

MAX_EXAMINED_VALUES = 1 << 21
MAX_LISTED_ROWS = 20
MAX_LISTED_COLUMNS = 5


class RepairedValue(NamedTuple):
    """The value of a row that changed most, relative to its column's scale."""

    row: int
    column: int
    received: float
    repaired: float


@dataclass(frozen=True)
class RepairSummary:
    """Details of the first `examined_count` repaired rows.

    `clipped_counts` maps the most affected columns to their number of clipped values.
    """

    examined_count: int
    clipped_counts: dict[int, int]
    largest_changes: list[RepairedValue]


def summarize_repairs(verdict: Verdict) -> RepairSummary | None:
    """Return the details of `verdict.repaired`, or None if the bounds repair nothing."""
    bounds = verdict.bounds
    transform = bounds.repair_transform
    if transform is None:
        return None
    rows = verdict.repaired[: MAX_EXAMINED_VALUES // verdict.table.column_count]
    columns = bounds.evaluated_columns
    block = verdict.table.select_rows(rows).to_array()
    received = block[:, columns]
    repaired = bounds.transform_block(block)[:, columns]

    clipped_counts = ((received < transform.low) | (received > transform.high)).sum(axis=0)
    worst_indices = np.argsort(-clipped_counts, kind="stable")[:MAX_LISTED_COLUMNS]
    changes = np.nan_to_num(np.abs(repaired - received) / transform.scale)
    largest_changes = []
    for row in np.argsort(-changes.max(axis=1, initial=0), kind="stable")[:MAX_LISTED_ROWS]:
        column = changes[row].argmax()
        values = float(received[row, column]), float(repaired[row, column])
        largest_changes.append(RepairedValue(int(rows[row]), int(columns[column]), *values))
    return RepairSummary(
        len(rows),
        {int(columns[i]): int(clipped_counts[i]) for i in worst_indices if clipped_counts[i]},
        largest_changes,
    )
