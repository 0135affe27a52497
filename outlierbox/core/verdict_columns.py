"""A verdict as columns with one entry per input row, from which a data frame is built."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .labels import Labels

if TYPE_CHECKING:
    from .verdict import Verdict


def make_verdict_columns(verdict: Verdict) -> dict[str, Any]:
    """Return the columns of `Verdict.to_pandas` by name, as arrays or lists."""
    row_count = len(verdict.keep)
    is_repaired = np.zeros(row_count, bool)
    is_repaired[verdict.repaired] = True
    reasons = [""] * row_count
    for row, reason in verdict.explain().items():
        reasons[row] = reason
    has_scores = any(stage.is_reusable for stage in verdict.bounds.stages)
    columns: dict[str, Any] = {"row": np.arange(row_count)}
    for name, labels in ("label", verdict.labels), ("group", verdict.groups):
        if labels:
            columns[name] = _decode_labels(labels)
    return columns | {
        "keep": verdict.keep.copy(),
        "repaired": is_repaired,
        "score": verdict.scores.copy() if has_scores else np.full(row_count, np.nan),
        "reason": reasons,
    }


def _decode_labels(labels: Labels) -> list[Any]:
    # `NO_LABEL` indexes the last entry.
    return list(np.array([*labels.classes, None], object)[labels.codes])
