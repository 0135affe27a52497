"""Schedules the writes to the journal."""

import math
from collections.abc import Callable

from .delivery import Delivery
from .notifications import NotificationQueue
from .open_batch import OpenBatch
from .rejections import FLUSH_INTERVAL_SECONDS, RejectionHandler
from .sessions import HEARTBEAT_INTERVAL_SECONDS, SessionTracker

MAX_CLOCK_SKEW_SECONDS = 1.0  # beyond this, the wall clock has jumped against the monotonic one


class JournalCommitter:
    """Commits the open batch after each change, and periodically while the box is in use."""

    def __init__(
        self,
        *,
        batch: OpenBatch,
        sessions: SessionTracker,
        delivery: Delivery,
        rejections: RejectionHandler,
        notifications: NotificationQueue,
        wall_clock: Callable[[], float],
        clock_offset: float,
    ) -> None:
        """`clock_offset` is the wall-clock time minus the monotonic time, at startup."""
        self._batch = batch
        self._sessions = sessions
        self._delivery = delivery
        self._rejections = rejections
        self._notifications = notifications
        self._wall_clock = wall_clock
        self._clock_offset = clock_offset
        self._checkpoint_deadline = -math.inf

    def get_deadline(self) -> float:
        """Return when to call `commit_changes`, even if no message arrives."""
        return min(self._checkpoint_deadline, self._rejections.flush_deadline)

    def request_checkpoint(self, now: float) -> None:
        """Make the next `commit_changes` write a checkpoint, even if the batch is unchanged."""
        self._checkpoint_deadline = now

    def commit_changes(self, now: float) -> None:
        """Write the open batch, the checkpoint and the rejected vectors, as far as they are due."""
        batch = self._batch
        wall_time = self._wall_clock()
        if abs(wall_time - now - self._clock_offset) > MAX_CLOCK_SKEW_SECONDS:
            self._clock_offset = wall_time - now
            self.request_checkpoint(now)
            self._delivery.rewrite_expiry_times(now)

        # These come first, as the journal's record of a rejection acknowledges it after a crash.
        if now >= self._rejections.flush_deadline:
            self._rejections.flush_files(now)

        is_checkpoint_due = now >= self._checkpoint_deadline
        if is_checkpoint_due and batch.has_unlogged_rejections:
            batch.log_metadata()
        if is_checkpoint_due or not batch.is_committed:
            was_deleted = batch.commit_segment(self._sessions.get_liveness(now, wall_time))
            if was_deleted:
                message = "the journal was deleted; the open batch is written again"
                self._notifications.report_error(message, now)
            self._checkpoint_deadline = math.inf
            if self._is_box_in_use():
                self._checkpoint_deadline = now + HEARTBEAT_INTERVAL_SECONDS
        if batch.has_unlogged_rejections:  # delayed, so that a flood cannot fill the journal
            self._checkpoint_deadline = min(self._checkpoint_deadline, now + FLUSH_INTERVAL_SECONDS)

    def _is_box_in_use(self) -> bool:
        return bool(
            self._batch.buffer.row_count
            or self._delivery.undelivered_count
            or self._sessions.get_connected_sessions()
        )
