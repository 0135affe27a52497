"""The discarded rows: counted per column, and listed with their reasons."""

from base64 import b64encode
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.arrays import make_slices
from .._utils.types import FloatArray, IndexArray
from ..core import Verdict
from ..core.labels import Label

VALUES_PER_BLOCK = 1 << 22  # each may be a violation, which takes 40 bytes
MAX_LISTED_ROWS = 1000
MAX_LOOKUP_ROWS = 1 << 22
MAX_LISTED_REASONS = 20_000
MAX_UNIFORM_RATIO = 1.25  # of the largest discard count to that of the median column


@dataclass(frozen=True)
class ColumnDiscards:
    """Discard counts, with one entry for each of `Verdict.feature_names`.

    Attributes
    ----------
    row_counts : ndarray of int
        The rows that violate the column's limits.
    exclusive_counts : ndarray of int
        The rows that violate no other limits.
    is_uniform : bool
        Whether all columns discard about as many rows, as under a quantile rule.
    """

    row_counts: IndexArray
    exclusive_counts: IndexArray
    is_uniform: bool

    def rank_columns(self) -> IndexArray:
        """Return the columns by descending count, or in table order if the counts are uniform."""
        if self.is_uniform:
            return np.arange(len(self.row_counts))
        return np.lexsort((-self.exclusive_counts, -self.row_counts))


class Reason(NamedTuple):
    """One violation as text. `column` is an index of `Verdict.feature_names`."""

    column: int
    text: str


@dataclass(frozen=True)
class DiscardedRow:
    """`time` is in seconds, and `reasons` begin with the largest violation."""

    index: int
    time: float | None
    label: Label | None
    reasons: list[Reason]


def encode_keep_mask(verdict: Verdict) -> str:
    """Return up to `MAX_LOOKUP_ROWS` of `verdict.keep` as Base64, lowest bit first."""
    return b64encode(np.packbits(verdict.keep[:MAX_LOOKUP_ROWS], bitorder="little").data).decode()


def count_discards_by_column(verdict: Verdict) -> ColumnDiscards:
    feature_count = len(verdict.feature_names)
    discarded = verdict.discarded
    row_counts = np.zeros(feature_count, np.intp)
    exclusive_counts = np.zeros(feature_count, np.intp)
    for block in make_slices(len(discarded), VALUES_PER_BLOCK // feature_count):
        violations = verdict.faults(discarded[block])
        columns = violations.column % feature_count  # score columns have negative indices
        _, starts, counts = np.unique(violations.row, return_index=True, return_counts=True)
        row_counts += np.bincount(columns, minlength=feature_count)
        exclusive_counts += np.bincount(columns[starts[counts == 1]], minlength=feature_count)

    evaluated_counts = row_counts[verdict.bounds.evaluated_columns]
    is_uniform = len(evaluated_counts) > 1 and bool(
        0 < row_counts.max() <= MAX_UNIFORM_RATIO * np.median(evaluated_counts)
    )
    return ColumnDiscards(row_counts, exclusive_counts, is_uniform)


def list_discarded_rows(verdict: Verdict, times: FloatArray | None) -> list[DiscardedRow]:
    """Return the first discarded rows, up to `MAX_LISTED_ROWS` and `MAX_LISTED_REASONS`."""
    violations = verdict.faults(verdict.discarded[:MAX_LISTED_ROWS])
    if len(violations) > MAX_LISTED_REASONS:
        violations = violations[violations.row <= violations.row[MAX_LISTED_REASONS]]
    violations = violations[np.lexsort((-violations.compute_excess(), violations.row))]

    reasons_by_row: dict[int, list[Reason]] = {}
    fields = violations.row, violations.column, violations.value, violations.low, violations.high
    for row, column, value, low, high in zip(*(field.tolist() for field in fields), strict=True):
        text = verdict.format_violation(row, column, value, low, high)
        reason = Reason(column % len(verdict.feature_names), text)
        reasons_by_row.setdefault(row, []).append(reason)

    labels = verdict.labels
    classes = [*labels.classes, ""] if labels else []  # NO_LABEL selects the last entry
    return [
        DiscardedRow(
            index=row,
            time=None if times is None else float(times[row]),
            label=classes[labels.codes[row]] if labels else None,
            reasons=reasons,
        )
        for row, reasons in reasons_by_row.items()
    ]
