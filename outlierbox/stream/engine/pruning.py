"""Prunes one batch, and writes its bounds and its discard log. This may run on a worker thread."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, override

import numpy as np

from ..._utils.types import Array, IndexArray, PathLike
from ...core import Bounds, Summary, Table, Verdict, as_rule
from ...core.table import ArrayStore
from ..protocol.batch_details import BatchDetails
from ..protocol.messages import Completion
from ..protocol.stimulations import STIMULATION_NAMES, parse_stimulation
from ..storage.buffer import VectorBuffer
from ..storage.closed_batch import format_iso_timestamp
from ..storage.discarded import append_discard_log, expand_path_pattern
from ..storage.records import VerdictRecord, generate_token
from .settings import Settings
from .triggers import BatchBoundary


@dataclass
class PruningResult:
    """The outcome of `prune_batch`.

    Attributes
    ----------
    verdict : Verdict or None
        None for an empty batch.
    write_errors : list of str
        Failures to write `save_bounds` or `discarded`. They do not prevent delivery.
    duration_seconds : float
        Set by a runner that has a clock.
    """

    verdict: Verdict | None
    summary: Summary
    write_errors: list[str] = field(default_factory=list)
    duration_seconds: float = 0.0


type Checkpoint = Callable[[], None]
"""A cancellation point: called between blocks of a long task, it may raise to abort the task."""

type PruningRunner = Callable[[Callable[[Checkpoint], PruningResult]], PruningResult]
"""Runs a task to completion, on any thread, and returns its result."""


def run_inline(task: Callable[[Checkpoint], PruningResult]) -> PruningResult:
    """Run `task` on the calling thread, without cancellation."""
    return task(lambda: None)


def prune_batch(
    buffer: VectorBuffer,
    boundary: BatchBoundary,
    batch_number: int,
    settings: Settings,
    run_pruning: PruningRunner,
) -> PruningResult:
    """Detect outliers in the rows of `buffer` that `boundary` selects."""
    if not boundary.row_count:
        return PruningResult(None, Summary(str(as_rule(settings.rule)), 0, 0, [], []))
    values = buffer.view_values()[: boundary.end_row]
    labels = buffer.labels.to_labels(boundary.end_row)
    groups = buffer.groups.to_labels(boundary.end_row)
    batch_rows = None  # all rows of `values`
    if len(boundary.deferred_rows):
        batch_rows = np.flatnonzero(boundary.make_row_mask(boundary.end_row))
        labels = labels.select_rows(batch_rows) if labels else None
        groups = groups.select_rows(batch_rows) if groups else None

    def run_task(checkpoint: Checkpoint) -> PruningResult:
        def get_row_metadata(verdict_rows: IndexArray) -> list[tuple[Any, ...]]:
            checkpoint()
            buffer_rows = verdict_rows if batch_rows is None else batch_rows[verdict_rows]
            columns = buffer.take_rows(buffer_rows, with_values=False).get_row_metadata()
            return list(zip(verdict_rows.tolist(), *columns, strict=True))

        store = _CancellableStore(values, checkpoint)
        table = Table(store, range(buffer.column_count), values.dtype)
        if batch_rows is not None:
            table = table.select_rows(batch_rows)
        verdict = settings.to_prune_options().detect_outliers(table, labels=labels, groups=groups)
        result = PruningResult(verdict, verdict.summary())

        write_discard_log = partial(
            append_discard_log,
            batch_number=batch_number,
            verdict=verdict,
            get_row_metadata=get_row_metadata,
        )
        for pattern, write_file in (
            (settings.save_bounds, verdict.bounds.save),
            (settings.discarded, write_discard_log),
        ):
            if not pattern:
                continue
            checkpoint()
            path = expand_path_pattern(pattern, batch_number)
            try:
                write_file(path)
            except OSError as error:
                message = f"batch {batch_number}: cannot write {path}: {error.strerror}"
                result.write_errors.append(message)
        return result

    return run_pruning(run_task)


def make_verdict_record(
    result: PruningResult,
    boundary: BatchBoundary,
    batch_number: int,
    session_name: str,
    settings: Settings,
    wall_time: float,
) -> VerdictRecord:
    """Build the journal record of a pruned batch, including its completion message."""
    keep_mask = boundary.make_row_mask(boundary.end_row)
    if result.verdict:
        keep_mask[keep_mask.copy()] = result.verdict.keep
    trigger_code = parse_stimulation(settings.trigger)
    completion = Completion(
        name=STIMULATION_NAMES.get(trigger_code),
        code=trigger_code,
        batch=batch_number,
        received=result.summary.received,
        count=result.summary.kept,
        warning=" ".join(result.summary.warnings),
        session=session_name or None,
        closed=format_iso_timestamp(wall_time),
        rule=str(as_rule(settings.rule)),
    )
    verdict = result.verdict
    if verdict:
        completion.repaired_count = result.summary.repaired
        for selection in verdict.bounds.selections:
            completion.selected_rule = verdict.selected_rule
            completion.scores |= selection.scores
    options = settings.to_rule_request()
    details = BatchDetails(
        rule=completion.rule,
        names=[str(name) for name in settings.names],
        exempt=options.exempt or [],
        per_class=bool(settings.per_class),
        whole_groups=bool(settings.whole_groups),
        bounds=_encode_bounds(verdict.bounds) if verdict else "",
        warnings=result.summary.warnings,
        classes=result.summary.classes,
    )
    return VerdictRecord(
        token=generate_token(),
        closed_at=wall_time,
        completion=completion,
        keep_bits=np.packbits(keep_mask).tobytes(),
        deferred_rows=boundary.deferred_rows.astype("<i8").tobytes(),
        details=details,
    )


def _encode_bounds(bounds: Bounds) -> str:
    """Return the text of a bounds file with the stages of `bounds` that apply to any vector."""
    stages = [stage for stage in bounds.stages if stage.is_reusable]
    if len(stages) < len(bounds.stages) and not bounds.repairs:  # only delivery needs a subset
        return ""
    return replace(bounds, stages=stages).to_json().decode()


def roll_back_discard_log(
    pattern: PathLike, batch_number: int, previous_sizes: Mapping[str, int]
) -> dict[str, int]:
    """Truncate the lines that an interrupted attempt at this batch appended to the discard log.

    Return the size of the log by its path. The next attempt passes that as `previous_sizes`.
    """
    path = expand_path_pattern(pattern, batch_number).absolute()
    try:
        size = path.stat().st_size if path.exists() else 0
        previous_size = previous_sizes.get(str(path), size)
        if size > previous_size:
            os.truncate(path, previous_size)
    except OSError:  # the write will fail too, and report the error
        return {}
    return {str(path): min(size, previous_size)}


class _CancellableStore(ArrayStore):
    """Calls `checkpoint` before it processes each partition."""

    def __init__(self, values: Array, checkpoint: Checkpoint) -> None:
        super().__init__(values)
        self._checkpoint = checkpoint

    @override
    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        def call_after_checkpoint(function: Callable[[Array], R], partition: Array) -> R:
            self._checkpoint()
            return function(partition)

        cancellable_functions: dict[int, Callable[[Array], R]] = {
            index: partial(call_after_checkpoint, function) for index, function in functions.items()
        }
        return super().map_partitions(cancellable_functions)
