"""Reports rejected messages, and quarantines the well-formed vectors among them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..protocol.identifiers import is_sender
from ..protocol.messages import Vectors
from ..storage.quarantine import QUOTA_DESCRIPTION, QuarantineKind, QuarantineWriter
from .notifications import MAX_QUEUE_LENGTH, NotificationQueue
from .open_batch import OpenBatch

FLUSH_INTERVAL_SECONDS = 1.0  # limits the disk writes that a flood of invalid vectors causes
RETRY_INTERVAL_SECONDS = 5.0


class RejectionHandler:
    """Handles every message that the box rejects.

    Attributes
    ----------
    rejected_count : int
        The number of rejected messages.
    flush_deadline : float
        When to call `flush_files`. For a `Sender`'s vectors it is immediate, so that they are on
        disk before their acknowledgement is sent.
    """

    def __init__(
        self, batch: OpenBatch, notifications: NotificationQueue, owner_directory: Path | None
    ) -> None:
        self.rejected_count = 0
        self.flush_deadline = math.inf
        self._batch = batch
        self._notifications = notifications
        self._owner_directory = owner_directory
        self._writer = QuarantineWriter(QuarantineKind.REJECTED, owner_directory)
        self._last_flush_time = -math.inf
        # The reason, file location and repeat count of each error, until its file is written.
        self._unreported_errors: list[tuple[str, str, int]] = []
        self._has_unsaved_sender_vectors = False

    def reject_message(self, reason: str, now: float, producer_id: int) -> None:
        """Report one rejected message, also to its producer if that is a `Sender`."""
        self._notifications.report_error(reason, now)
        self._count_rejections(reason, 1, producer_id)

    def _count_rejections(self, reason: str, message_count: int, producer_id: int) -> None:
        self.rejected_count += message_count
        if is_sender(producer_id):
            sender_state = self._batch.touch_sender_state(producer_id)
            sender_state.rejection_count += message_count
            sender_state.last_rejection_reason = reason

    def reject_vectors(
        self, vectors: Vectors, reason: str, now: float, producer_id: int, quarantine: bool = True
    ) -> None:
        """Reject every message that carried `vectors`."""
        path = self._writer.add_vectors(vectors) if quarantine else None
        if not path:
            if quarantine:
                reason += (
                    f"; not saved, as this batch's refused vectors have filled {QUOTA_DESCRIPTION}"
                )
            for _ in range(vectors.message_count):
                self.reject_message(reason, now, producer_id)
            return
        location = f"; saved in {path}"
        self._count_rejections(reason + location, vectors.message_count, producer_id)
        if len(self._unreported_errors) < MAX_QUEUE_LENGTH:
            self._unreported_errors.append((reason, location, vectors.message_count))
        deadline = now
        if is_sender(producer_id):
            self._has_unsaved_sender_vectors = True
        else:
            deadline = max(now, self._last_flush_time + FLUSH_INTERVAL_SECONDS)
        self.flush_deadline = min(self.flush_deadline, deadline)

    def reject_rows(
        self,
        vectors: Vectors,
        row_errors: Mapping[int, str],
        now: float,
        producer_id: int,
        quarantine: bool = True,
    ) -> None:
        """Reject the rows of `vectors` that are in `row_errors`, grouped by error message."""
        rows_by_reason = defaultdict(list)
        for row, reason in sorted(row_errors.items()):
            rows_by_reason[reason].append(row)
        for reason, rows in rows_by_reason.items():
            prefix = ""
            if vectors.message_count < vectors.row_count:
                prefix = f"{len(rows):,} of {vectors.row_count:,} rows, first row {rows[0]}: "
            invalid_vectors = vectors.take(np.array(rows))
            self.reject_vectors(invalid_vectors, prefix + reason, now, producer_id, quarantine)

    def flush_files(self, now: float) -> None:
        """Write the quarantine files, and report their errors. A failure is retried later.

        It raises OSError only for a `Sender`'s vectors, which must then not be acknowledged.
        """
        try:
            self._writer.write_files()
        except OSError as error:
            if self._has_unsaved_sender_vectors:
                raise
            self._report_errors(now, f"; it cannot be saved yet: {error.strerror}")
            self.flush_deadline = now + RETRY_INTERVAL_SECONDS
        else:
            self._report_errors(now)
            self._has_unsaved_sender_vectors = False
            self.flush_deadline = math.inf
        self._last_flush_time = now

    def rotate_files(self, now: float) -> None:
        """Flush, and give the next batch its own files and quota."""
        with suppress(OSError):  # the next commit raises it
            self.flush_files(now)
        if self.flush_deadline == math.inf:
            self._writer = QuarantineWriter(QuarantineKind.REJECTED, self._owner_directory)

    def _report_errors(self, now: float, failure: str = "") -> None:
        for reason, location, message_count in self._unreported_errors:
            for _ in range(message_count):
                self._notifications.report_error(reason + (failure or location), now)
        self._unreported_errors.clear()
