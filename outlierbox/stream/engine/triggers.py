"""Decides when a trigger closes the open batch, and which rows the batch contains.

ZeroMQ does not order messages across sockets, so a trigger can overtake any number of vectors.
docs/protocol.md specifies the rule for each kind of trigger.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from ..._utils.types import BoolArray, IndexArray
from ..protocol.identifiers import NO_SESSION
from ..protocol.limits import GIB, MIB
from ..storage.closed_batch import ClosedBatch
from ..storage.records import PendingTrigger
from .open_batch import OpenBatch

COUNT_TIMEOUT_SECONDS = 5.0  # without a vector, after which a trigger with a count fails
MAX_PENDING_TRIGGERS = 1000

# A vector of another session is held until the open batch has had no vector for this long, as its
# trigger or its last vectors may be in transit on another connection. No hold exceeds the maximum.
HOLD_SECONDS = 2.0
MAX_HOLD_SECONDS = 10.0
# A bare trigger gets a warning if vectors kept it waiting for longer than this.
MAX_UNREPORTED_DELAY_SECONDS = 2.0

# A producer with a backlog can be descheduled while it sends, so the settle timer restarts after
# each burst. Bursts are detected by size, because timing is unreliable on a loaded machine.
MIN_BURST_MESSAGES = 256
MIN_BURST_BYTES = 4 * MIB
MAX_SETTLE_RESTARTS = 16

# After this much input, a trigger stops waiting for the input queue to drain.
MAX_BACKLOG_MESSAGES = 1_000_000
MAX_BACKLOG_BYTES = GIB


class TriggerAction(Enum):
    """What to do with the first pending trigger."""

    WAIT = auto()
    CLOSE_BATCH = auto()
    FAIL_COUNT_NOT_REACHED = auto()
    FAIL_OTHER_SESSION = auto()


@dataclass(frozen=True)
class BatchBoundary:
    """Selects the rows of a batch: those before `end_row`, except `deferred_rows`.

    Attributes
    ----------
    remaining_rejected_counts : dict
        The part of `BatchMetadata.rejected_counts` that belongs to the next batch.
    deferred_rows : ndarray of int
        Rows before `end_row` whose time is after the trigger's.
    """

    end_row: int
    remaining_rejected_counts: dict[int, int]
    deferred_rows: IndexArray = field(default_factory=lambda: np.empty(0, np.intp))

    @classmethod
    def from_closed_batch(cls, batch: ClosedBatch) -> Self:
        deferred_rows = batch.get_deferred_rows()
        return cls(batch.completion.received + len(deferred_rows), {}, deferred_rows)

    @property
    def row_count(self) -> int:
        return self.end_row - len(self.deferred_rows)

    def make_row_mask(self, length: int) -> BoolArray:
        """Return, for each of the first `length` rows, whether it is in the batch."""
        mask = np.zeros(length, bool)
        mask[: self.end_row] = True
        mask[self.deferred_rows] = False
        return mask


@dataclass
class _InputStatistics:
    """The input since the first trigger became the first.

    The `burst_` counts cover only the time since the input queue was last empty.
    """

    vector_count: int | None = 0  # None if it is unknown when the first trigger arrived
    message_count: int = 0
    byte_count: int = 0
    burst_message_count: int = 0
    burst_byte_count: int = 0
    settle_restart_count: int = 0
    last_settle_restart_time: float = -math.inf
    last_vector_time: float = -math.inf


class TriggerQueue:
    """The pending triggers of `batch`, which stores them. Only the first can close the batch."""

    def __init__(self, batch: OpenBatch, settle_seconds: float) -> None:
        self._batch = batch
        self._settle_seconds = settle_seconds
        self._input = _InputStatistics()

    def __len__(self) -> int:
        return len(self._batch.metadata.pending_triggers)

    @property
    def first(self) -> PendingTrigger:
        return self._batch.metadata.pending_triggers[0]

    @property
    def is_below_count(self) -> bool:
        """Whether fewer vectors have arrived than the first trigger's `count`."""
        return self.first.count is not None and self._batch.sent_count < self.first.count

    @property
    def is_for_other_session(self) -> bool:
        """Whether the buffered vectors belong to another session than the first trigger."""
        metadata = self._batch.metadata
        if self.first.session_id in (NO_SESSION, metadata.session_id, metadata.restored_session):
            return False
        return bool(self._batch.buffer.row_count) and not metadata.is_unclaimed

    @property
    def is_backlog_limit_exceeded(self) -> bool:
        return (
            self._input.message_count > MAX_BACKLOG_MESSAGES
            or self._input.byte_count > MAX_BACKLOG_BYTES
        )

    def add_trigger(self, trigger: PendingTrigger) -> None:
        """Enqueue `trigger`; at the front if it is ordered, as it has nothing to wait for."""
        triggers = self._batch.metadata.pending_triggers
        if not triggers:
            self._input = _InputStatistics()
        triggers.insert(0 if trigger.is_ordered else len(triggers), trigger)

    def pop_first(self) -> PendingTrigger:
        self.restart_statistics()
        return self._batch.metadata.pending_triggers.pop(0)

    def restart_statistics(self) -> None:
        """Give the next trigger its own limits on the backlog and on settle restarts."""
        self._input = replace(
            self._input, vector_count=None, message_count=0, byte_count=0, settle_restart_count=0
        )

    def promote_matching_trigger(self) -> None:
        """If the first trigger is for another session, put that of the open batch before it."""
        if self.is_for_other_session:
            triggers = self._batch.metadata.pending_triggers
            triggers.sort(key=lambda trigger: trigger.session_id != self._batch.metadata.session_id)

    def find_boundary_warning(self, now: float) -> str:
        """Return a warning if the first trigger, now due, may not end where it was sent."""
        trigger = self.first
        statistics = self._input
        if trigger.count is not None or trigger.is_ordered or self._make_late_row_mask(0).any():
            return ""
        advice = "give it a count, or send it on the feature socket."
        if self.is_backlog_limit_exceeded:
            return (
                "Vectors came faster than the box could read them for so long that the trigger "
                f"did not wait for the end; {advice}"
            )
        is_still_arriving = now - statistics.last_vector_time < self._settle_seconds / 2
        delay = statistics.last_vector_time - trigger.received_at
        if not statistics.vector_count or not (
            is_still_arriving or delay > MAX_UNREPORTED_DELAY_SECONDS
        ):
            return ""
        outcome = "more were still arriving" if is_still_arriving else "then the input paused"
        return (
            f"Of {self._batch.sent_count:,} vectors, {statistics.vector_count:,} arrived in the "
            f"{delay:.1f} s after the trigger, and {outcome}. To set where the batch ends, {advice}"
        )

    def clear(self) -> None:
        self._batch.metadata.pending_triggers.clear()

    def record_input(
        self, vector_count: int, message_count: int, byte_count: int, now: float
    ) -> None:
        statistics = self._input
        if statistics.vector_count is not None:
            statistics.vector_count += vector_count
        statistics.message_count += message_count
        statistics.byte_count += byte_count
        statistics.burst_message_count += message_count
        statistics.burst_byte_count += byte_count
        statistics.last_vector_time = now

    def record_drained_input(self, now: float) -> None:
        """Record that the input queue is empty, and restart the settle timer after a burst."""
        statistics = self._input
        if (
            statistics.burst_message_count >= MIN_BURST_MESSAGES
            or statistics.burst_byte_count >= MIN_BURST_BYTES
        ):
            self.restart_settle_timer(now)
        statistics.burst_message_count = 0
        statistics.burst_byte_count = 0

    def restart_settle_timer(self, now: float) -> None:
        """Extend the wait for further vectors, at most `MAX_SETTLE_RESTARTS` times."""
        if self._input.settle_restart_count < MAX_SETTLE_RESTARTS:
            self._input.settle_restart_count += 1
            self._input.last_settle_restart_time = now

    def restart_timeouts(self, now: float) -> None:
        """Treat all triggers as received at `now`, so that time spent blocked does not count."""
        for trigger in self._batch.metadata.pending_triggers:
            trigger.received_at = now
            trigger.checked_row_count = 0

    def mark_all_ordered(self) -> None:
        """Declare that no more vectors will arrive for the pending triggers."""
        for trigger in self._batch.metadata.pending_triggers:
            trigger.is_ordered = True

    def get_deadline(self) -> float:
        """Return when the first trigger stops waiting for further vectors."""
        received_at = self.first.received_at
        if self.is_below_count:
            return max(received_at, self._input.last_vector_time) + COUNT_TIMEOUT_SECONDS
        if self.first.count is not None and self.is_for_other_session:
            return received_at + COUNT_TIMEOUT_SECONDS
        return max(received_at, self._input.last_settle_restart_time) + self._settle_seconds

    def decide_action(
        self, now: float, has_backlog: bool, has_session_ended: bool
    ) -> TriggerAction:
        """Decide whether the first trigger closes the batch, fails, or waits.

        `has_backlog` is true while input is unread. `has_session_ended` refers to the session of
        the buffered vectors.
        """
        trigger = self.first
        is_drained = not has_backlog or self.is_backlog_limit_exceeded
        is_due = trigger.is_ordered or (is_drained and now >= self.get_deadline())
        if self.is_for_other_session:  # the vectors of its own session may still follow
            return TriggerAction.FAIL_OTHER_SESSION if is_due else TriggerAction.WAIT
        if self.is_below_count:
            return TriggerAction.FAIL_COUNT_NOT_REACHED if is_due else TriggerAction.WAIT
        if is_due:
            return TriggerAction.CLOSE_BATCH
        if has_session_ended and trigger.session_id != self._batch.metadata.session_id:
            return TriggerAction.WAIT  # it may have overtaken the vectors of the next session
        if trigger.count is not None or self._make_late_row_mask(trigger.checked_row_count).any():
            return TriggerAction.CLOSE_BATCH
        trigger.checked_row_count = self._batch.buffer.row_count
        return TriggerAction.WAIT

    def compute_boundary(self) -> BatchBoundary:
        """Return the rows that the first trigger selects: by count, by time, or else all."""
        if self.first.count is not None:
            return self._compute_count_boundary(self.first.count)
        row_count = self._batch.buffer.row_count
        is_late = self._make_late_row_mask(0)
        if not is_late.any():
            return BatchBoundary(row_count, {})
        trailing_late_count = row_count if is_late.all() else int(is_late[::-1].argmin())
        end_row = row_count - trailing_late_count
        rejected_counts = self._batch.metadata.rejected_counts
        remaining_counts = {row: count for row, count in rejected_counts.items() if row > end_row}
        return BatchBoundary(end_row, remaining_counts, np.flatnonzero(is_late[:end_row]))

    def _compute_count_boundary(self, sent_count: int) -> BatchBoundary:
        """`sent_count` includes rejected vectors, so each one moves the boundary back a row."""
        metadata = self._batch.metadata
        end_row = metadata.accumulated_row_count + sent_count
        remaining_counts = {}
        for row, rejected_count in sorted(metadata.rejected_counts.items()):
            count_in_batch = min(rejected_count, max(end_row - row, 0))
            end_row -= count_in_batch
            if count_in_batch < rejected_count:
                remaining_counts[row] = rejected_count - count_in_batch
        return BatchBoundary(end_row, remaining_counts)

    def _make_late_row_mask(self, start_row: int) -> BoolArray:
        """Return, for each row from `start_row` on, whether its time is after the trigger's.

        The mask is empty if the trigger or the batch has no times.
        """
        trigger_time = self.first.time
        if trigger_time is None:
            return np.empty(0, bool)
        times = self._batch.buffer.copy_times(start_row)
        return np.empty(0, bool) if times is None else times > trigger_time
