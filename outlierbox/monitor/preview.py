"""What the open batch would keep if the trigger came now."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray
from ..core import Bounds, PruneOptions, Summary, Verdict
from ..report.alternatives import RuleOutcome
from .alternatives import compare_rules
from .batch_copy import BatchCopy, ClassTotals
from .level_shift import compute_shifted_fraction
from .throttled_job import ThrottledJob
from .trace import RECENT_SECONDS, SLOT_COUNT, TRACE_SECONDS, Trace

# Cooldowns after work on the whole batch, in multiples of its CPU time.
PRUNING_COOLDOWN = 40
IDLE_PRUNING_COOLDOWN = 10
COMPARISON_COOLDOWN = 100
IDLE_AFTER_SECONDS = 1.0  # without a new vector

PRUNING_WAIT_SECONDS = 0.03
MAX_TRACED_VALUES = 1 << 18


@dataclass(frozen=True)
class _PruningResult:
    """A verdict without its table, which may hold a copy of the batch."""

    keep: BoolArray
    bounds: Bounds
    summary: Summary
    shifted_fraction: float

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> Self:
        return cls(
            verdict.keep, verdict.bounds, verdict.summary(), compute_shifted_fraction(verdict)
        )


class Preview:
    """Prunes `batch` repeatedly on a worker thread, and applies the latest bounds in between.

    Attributes
    ----------
    bounds : Bounds or None
        Those of the latest pruning.
    trace : Trace
    summary : Summary or None
        That of the latest pruning.
    shifted_fraction : float
        The result of `compute_shifted_fraction` for the latest pruning.
    error : str
        Why the batch cannot be pruned, or "".
    """

    def __init__(self, batch: BatchCopy, options: PruneOptions) -> None:
        self.batch = batch
        self.bounds: Bounds | None = None
        self.trace = Trace(batch.column_count, batch.has_times)
        self.summary: Summary | None = None
        self.shifted_fraction = 0.0
        self.error = ""
        self._options = options
        self._keep: BoolArray = np.empty(0, bool)
        self._pruning_job = ThrottledJob[_PruningResult]()
        self._comparison_job = ThrottledJob[list[RuleOutcome]]()
        self._alternatives: list[RuleOutcome] = []
        self._compared_row_count = 0
        self._pruned_row_count = 0
        self._last_vector_time = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether the latest pruning included every row."""
        return self._pruned_row_count == len(self.batch)

    def add_vectors(
        self,
        values: Array,
        timestamps: FloatArray | None,
        labels: Sequence[Any] | None,
        groups: Sequence[Any] | None,
    ) -> None:
        self.batch.add_vectors(values, timestamps, labels, groups)
        self._last_vector_time = time.monotonic()

    def count_by_class(self, *, recent_only: bool = False) -> list[ClassTotals]:
        """Count all vectors, or those of the last `RECENT_SECONDS` if the batch has times."""
        batch = self.batch
        keep = np.zeros(len(batch), bool)
        keep[: len(self._keep)] = self._keep
        start = batch.find_recent_start(RECENT_SECONDS) if recent_only and batch.has_times else 0
        return batch.count_by_class(keep, start)

    def list_alternatives(self) -> list[RuleOutcome]:
        """Return what other rules would keep; as estimates, if vectors have come since."""
        if self._compared_row_count == len(self.batch):
            return self._alternatives
        return [replace(outcome, is_estimate=True) for outcome in self._alternatives]

    def refresh_results(self) -> None:
        """Update the counts, the trace and the alternatives, without waiting for slow work."""
        row_count = len(self.batch)
        is_idle = time.monotonic() > self._last_vector_time + IDLE_AFTER_SECONDS
        cooldown = IDLE_PRUNING_COOLDOWN if is_idle else PRUNING_COOLDOWN
        if self._pruning_job.is_due(row_count, cooldown):
            prune = self.batch.prepare_pruning(self._options)
            self._pruning_job.submit(row_count, lambda: _PruningResult.from_verdict(prune()))
        pruning = self._pruning_job.pop_finished(PRUNING_WAIT_SECONDS)
        if pruning:
            self._apply_pruning(pruning)
        if not self.bounds:
            return
        if len(self._keep) < row_count:
            self._extend_results(self.bounds, trace_start=len(self._keep))
        self._refresh_alternatives(row_count)

    def _refresh_alternatives(self, row_count: int) -> None:
        if self._comparison_job.is_due(row_count, COMPARISON_COOLDOWN):
            prune = self.batch.prepare_pruning(self._options)
            self._comparison_job.submit(row_count, lambda: compare_rules(prune(), self._options))
        comparison = self._comparison_job.pop_finished()
        if comparison and not comparison.exception():
            self._alternatives = comparison.result()
            self._compared_row_count = self._comparison_job.row_count

    def _apply_pruning(self, pruning: Future[_PruningResult]) -> None:
        try:
            result = pruning.result()
        except Exception as error:  # a trigger would raise it too, so show it and keep serving
            self.error = str(error) or repr(error)
            return
        self.error = ""
        self.bounds = result.bounds
        self.summary = result.summary
        self.shifted_fraction = result.shifted_fraction
        self._keep = result.keep
        self._pruned_row_count = len(result.keep)

        trace_length = TRACE_SECONDS if self.batch.has_times else SLOT_COUNT
        trace_start = self.batch.find_recent_start(trace_length)
        self.trace = Trace(self.batch.column_count, self.batch.has_times)
        self._extend_results(result.bounds, min(trace_start, len(self._keep)))

    def _extend_results(self, bounds: Bounds, trace_start: int) -> None:
        """Apply `bounds` to the rows that have no decision yet; trace those from `trace_start`."""
        batch = self.batch
        first_new = len(self._keep)
        keep = bounds.compute_keep_mask(
            batch.values.get_table(first_new), batch.get_labels(first_new)
        )
        self._keep = np.concatenate([self._keep, keep])

        max_row_count = max(MAX_TRACED_VALUES // batch.column_count, 1)
        start = max(trace_start, len(batch) - max_row_count)
        self.trace.add_vectors(
            batch.values.read_rows(start, len(batch)),
            batch.get_times(start),
            self._keep[start:],
            bounds,
            batch.get_labels(start),
        )
