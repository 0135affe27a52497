"""Events in a box's status that the live page mentions while they are current."""

import math
import time
from datetime import datetime
from pathlib import PurePath

from .._utils.formatting import format_column_name, format_count, format_duration, format_list
from ..core.table import ColumnName
from ..stream.engine.status import BoxStatus

EXPIRY_NOTE_SECONDS = 10.0  # after the last vector that no consumer took
SET_ASIDE_NOTICE_SECONDS = 60.0
IDLE_SET_ASIDE_NOTICE_SECONDS = 3600.0  # if nothing was recorded since, as after a restart


class NoticeTracker:
    """Compares successive statuses, whose counters cover the whole life of the box."""

    def __init__(self) -> None:
        self._previous: BoxStatus | None = None
        self._earlier_rejected_count = 0  # before the open batch began
        self._last_expiry_time = -math.inf

    def list_notes(self, status: BoxStatus) -> list[str]:
        """Return the reasons why vectors of this batch or gate may not reach the consumer."""
        previous = self._previous
        self._previous = status
        if previous and previous.buffer_id != status.buffer_id:
            self._last_expiry_time = -math.inf
            has_restarted = status.rejected_count < previous.rejected_count
            self._earlier_rejected_count = 0 if has_restarted else previous.rejected_count
        previous_expired_count = previous.gate.expired_count if previous and previous.gate else 0
        if status.gate and status.gate.expired_count > previous_expired_count:
            self._last_expiry_time = time.monotonic()

        notes = []
        rejected_count = status.rejected_count - self._earlier_rejected_count
        if rejected_count > 0:
            notes.append(f"Refused messages: {rejected_count:,}. {status.last_error or ''}")
        if status.gate is None and status.settings.then_gate:
            notes.append("The box is calibrating. Its gate passes nothing until after the trigger.")
        if status.gate and time.monotonic() < self._last_expiry_time + EXPIRY_NOTE_SECONDS:
            expired_count = status.gate.expired_count
            notes.append(f"Passed vectors that no consumer took in time: {expired_count:,}.")
        if status.buffered_count and status.settings.exempt:
            names = format_list([format_column_name(name) for name in status.settings.exempt])
            notes.append(f"Exempt, so sent without limits or alarms: {names}.")
        if status.parts:
            first_part, *later_parts = status.parts
            joins = [f"{part.count:,} after {format_duration(part.gap)}" for part in later_parts]
            notes.append(
                f"This batch joins unnamed producers: {first_part.count:,} vectors, then "
                f"{', then '.join(joins)}. If they are different subjects, start over."
            )
        return notes


class ExemptionTracker:
    """Detects columns that were exempted for one subject, and are still exempt for the next.

    Attributes
    ----------
    inherited_names : list of str
        The names of those columns in the latest status.
    """

    def __init__(self) -> None:
        self.inherited_names: list[str] = []
        self._initial_columns: list[ColumnName] | None = None  # exempt in the first status
        self._added_columns: list[ColumnName] = []
        # The session name, or else the buffer ID, for which `_added_columns` were chosen.
        self._subject: str | int | None = None

    def confirm_exemptions(self) -> None:
        """Record that the operator has chosen the exempt columns for the open or next batch."""
        self._subject = None

    @property
    def origin(self) -> str:
        """The session for which `inherited_names` were exempted, as text."""
        return self._subject if isinstance(self._subject, str) else "an earlier batch"

    def update_status(self, status: BoxStatus) -> None:
        """Update `inherited_names` from `status`."""
        exempt = status.settings.exempt
        self.inherited_names = []
        if self._initial_columns is None:
            self._initial_columns = list(exempt)
        added_columns = [column for column in exempt if column not in self._initial_columns]
        if added_columns != self._added_columns:
            self._added_columns = added_columns
            self.confirm_exemptions()
        if not (added_columns and status.buffered_count):
            return
        subject = status.session or status.buffer_id
        self._subject = self._subject or subject
        if subject != self._subject:
            self.inherited_names = [format_column_name(column) for column in added_columns]


def format_set_aside_notice(status: BoxStatus, restored_paths: set[str]) -> list[str]:
    """Return a headline and its details if a calibration was just set aside, and otherwise []."""
    if not status.set_aside_files:
        return []
    file = max(status.set_aside_files, key=lambda file: datetime.fromisoformat(file.closed))
    file_time = datetime.fromisoformat(file.closed)
    has_later_batch = any(
        datetime.fromisoformat(batch.closed) >= file_time for batch in status.closed_batches
    )
    is_idle = not (status.buffered_count or status.gate or has_later_batch)
    max_age_seconds = IDLE_SET_ASIDE_NOTICE_SECONDS if is_idle else SET_ASIDE_NOTICE_SECONDS
    if time.time() > file_time.timestamp() + max_age_seconds or file.path in restored_paths:
        return []
    session = f" of {file.session}" if file.session else ""
    return [
        f"Set aside: {format_count(file.row_count, 'vector')}{session}",
        f"If that was a mistake, restore {PurePath(file.path).name} below.",
    ]
