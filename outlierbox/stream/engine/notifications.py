"""The queue of messages for the stimulation output, and the log of the box."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._utils.formatting import escape_control_characters
from ...signal_quality.alarms import format_advice
from ..protocol.messages import AlarmNotice, Completion, Drop, Error, SetAside

type Notification = Completion | Error | SetAside | Drop | AlarmNotice

MAX_QUEUE_LENGTH = 10_000
EVICTION_COUNT = MAX_QUEUE_LENGTH // 10
MAX_LOGGED_ERRORS = 20  # per interval
LOG_RATE_INTERVAL_SECONDS = 60

logger = logging.getLogger("outlierbox")


class _QueueEntry(NamedTuple):
    notification: Notification
    expiry_time: float


class NotificationQueue:
    """A bounded FIFO queue of unsent notifications, each of which may expire."""

    def __init__(self) -> None:
        self.last_error = ""
        self._entries: deque[_QueueEntry] = deque()
        self._interval_start = -math.inf
        self._interval_error_count = 0

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def enqueue(self, notification: Notification, expiry_time: float = math.inf) -> None:
        self._entries.append(_QueueEntry(notification, expiry_time))
        if len(self._entries) > MAX_QUEUE_LENGTH:
            self._evict_entries()

    def report_warning(
        self, notification: SetAside | AlarmNotice, expiry_time: float = math.inf
    ) -> None:
        """Log `notification` and enqueue it."""
        message = notification.message
        if isinstance(notification, AlarmNotice) and notification.active:
            message = format_with_advice(message, notification.cause, notification.name)
        logger.warning("%s", escape_control_characters(message))
        self.enqueue(notification, expiry_time)

    def report_error(self, message: str, now: float) -> None:
        """Enqueue an error, and log it."""
        self.enqueue(Error(message))
        self.log_error(message, now)

    def log_error(self, message: str, now: float) -> None:
        """Set `last_error`, and log it unless `MAX_LOGGED_ERRORS` is exceeded."""
        self.last_error = message
        if now - self._interval_start > LOG_RATE_INTERVAL_SECONDS:
            self._interval_start = now
            self._interval_error_count = 0
        self._interval_error_count += 1
        if self._interval_error_count <= MAX_LOGGED_ERRORS:
            logger.error("error: %s", escape_control_characters(message))
        elif self._interval_error_count == MAX_LOGGED_ERRORS + 1:
            logger.error("more errors follow; `outlierbox status` counts them and shows the last")

    def peek_first(self, now: float) -> Notification | None:
        """Return the oldest notification that has not expired, without removing it."""
        entries = self._entries
        while entries and entries[0].expiry_time <= now:
            entries.popleft()
        return entries[0].notification if entries else None

    def drop_first(self) -> None:
        self._entries.popleft()

    def pop_all(self) -> list[Notification]:
        notifications = [entry.notification for entry in self._entries]
        self._entries.clear()
        return notifications

    def remove_completions(self, predicate: Callable[[Completion], bool]) -> None:
        """Remove matching completions, so that no consumer waits for vectors that never come."""
        self._entries = deque(
            entry
            for entry in self._entries
            if not (isinstance(entry.notification, Completion) and predicate(entry.notification))
        )

    def replace_completions(self, completions: Sequence[Completion]) -> None:
        """Replace all queued completions by `completions`."""
        self.remove_completions(lambda _: True)
        for completion in completions:
            self.enqueue(completion)

    def _evict_entries(self) -> None:
        """Remove `EVICTION_COUNT` entries: completions last, and otherwise the oldest first."""
        entries = list(self._entries)
        eviction_order = sorted(
            range(len(entries)),
            key=lambda index: isinstance(entries[index].notification, Completion),
        )
        self._entries = deque(entries[index] for index in sorted(eviction_order[EVICTION_COUNT:]))


def format_with_advice(message: str, cause: str, name: str | None) -> str:
    """Return the `message` of an active alarm, followed by what to do about it."""
    return f"{message.removesuffix('.')}. {format_advice(cause, name)}".rstrip()


def make_quarantine_notification(reason: str, row_count: int, path: Path | None) -> SetAside:
    """Describe that `row_count` vectors were written to `path`, which is None for 0 vectors."""
    if not path:
        return SetAside(f"{reason}: the buffer was empty", row_count, None)
    message = f"{reason}: {row_count:,} vectors are set aside in {path}"
    return SetAside(message, row_count, str(path))
