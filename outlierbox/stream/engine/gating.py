"""The gating mode of the box: routes the output of the `Gate`, and handles triggers."""

from collections import deque
from pathlib import Path
from typing import Any

from ..._utils.types import IndexArray, PathLike
from ...core import Bounds, Verdict
from ..protocol.identifiers import GATE_BATCH_NUMBER, NO_SESSION, SessionId
from ..protocol.limits import MIB
from ..protocol.messages import Drop, Malformed, Vectors
from ..storage.discarded import append_discard_log, expand_path_pattern
from ..storage.quarantine import QuarantineKind, quarantine_vectors
from ..storage.records import PendingTrigger, generate_token
from .alarm_monitor import AlarmMonitor
from .delivery import Delivery
from .gate import Gate
from .notifications import NotificationQueue
from .rejections import RejectionHandler
from .sessions import SessionTracker, have_conflicting_names
from .settings import Settings
from .status import BoxState, GateStatus
from .validation import align_columns

# Under `then_gate`, the latest vectors are retained in memory: if a trigger follows, they were
# probably intended as a new calibration.
MAX_RETAINED_BYTES = 16 * MIB
MESSAGE_OVERHEAD_BYTES = 200


class GatingMode:
    """Handles vectors and triggers while the box is a gate. Nothing is written to the journal.

    `calibration_session` is the session from which `bounds` were estimated, if it is known.

    Attributes
    ----------
    gate_id : int
        Changes whenever `gate` is replaced.
    """

    state = BoxState.GATING

    def __init__(
        self,
        bounds: Bounds,
        calibration_session: SessionId = NO_SESSION,
        *,
        settings: Settings,
        sessions: SessionTracker,
        delivery: Delivery,
        rejections: RejectionHandler,
        notifications: NotificationQueue,
        alarm_monitor: AlarmMonitor,
        owner_directory: Path | None,
    ) -> None:
        self._bounds = bounds
        self._calibration_session = calibration_session
        self._settings = settings
        self._sessions = sessions
        self._delivery = delivery
        self._rejections = rejections
        self._notifications = notifications
        self._alarm_monitor = alarm_monitor
        self._owner_directory = owner_directory
        self._retained_messages: deque[Vectors] = deque()
        self._retained_bytes = 0
        self.gate = Gate(bounds, alarm_monitor, settings.follow)
        self.gate_id = generate_token()

    def is_calibrated_for(self, session_id: SessionId) -> bool:
        """Return False only for another name: a new unnamed session is just the online program."""
        return not have_conflicting_names(self._calibration_session, session_id)

    def restart_gate(self) -> None:
        """Reset the drift and the alarms for a new session. The vector counts continue."""
        previous_gate = self.gate
        self.gate = Gate(self._bounds, self._alarm_monitor, self._settings.follow)
        self.gate.received_count = previous_gate.received_count
        self.gate.passed_count = previous_gate.passed_count
        self.gate_id = generate_token()
        self._clear_retained_messages()

    def get_status(self) -> GateStatus:
        return GateStatus(
            received_count=self.gate.received_count,
            passed_count=self.gate.passed_count,
            dropped_count=self.gate.received_count - self.gate.passed_count,
            expired_count=self._delivery.gate_outputs.expired_count,
        )

    def handle_vectors(self, vectors: Vectors, now: float, producer_id: int, sequence: int) -> bool:
        """Filter `vectors`. Return False, because `sequence` is not stored in the journal."""
        error = self.gate.find_message_error(vectors)
        if vectors.names and not error:
            vectors, error = align_columns(vectors, self._bounds.names)
        if error:
            self._rejections.reject_vectors(vectors, error, now, producer_id, quarantine=False)
            return False
        row_errors = vectors.row_errors
        if row_errors:
            self._rejections.reject_rows(vectors, row_errors, now, producer_id, quarantine=False)
            vectors = vectors.drop_rows(row_errors)
            if not vectors.row_count:
                return False
        if self._settings.then_gate:
            self._retain_message(vectors)
        output = self.gate.filter_vectors(vectors, now)
        self._delivery.gate_outputs.add_output(output)
        for drop in output.drops:
            self._notifications.enqueue(drop, output.expiry_time)
        if output.drop_verdict and self._settings.discarded:
            self._log_drops(self._settings.discarded, output.drops, output.drop_verdict, now)
        return False

    def count_malformed_vectors(self, message: Malformed, now: float, producer_id: int) -> None:
        """Do nothing: no trigger waits for a count while the box is gating."""

    def handle_trigger(self, trigger: PendingTrigger, now: float) -> None:
        """Under `then_gate`, reject `trigger` and quarantine the retained vectors."""
        if not self._settings.then_gate:
            return
        reason = (
            "a trigger came, but the box is calibrated and gating; reset it to calibrate again, "
            "or first call start_calibration() or send a `calibrate` message"
        )
        row_count = sum(vectors.row_count for vectors in self._retained_messages)
        if row_count:
            paths = quarantine_vectors(
                QuarantineKind.CALIBRATION, self._retained_messages, self._owner_directory
            )
            path_list = ", ".join(map(str, paths))
            reason += f". The last {row_count:,} vectors are set aside in {path_list}"
            self._clear_retained_messages()
        self._rejections.reject_message(reason, now, trigger.producer_id)
        self._delivery.set_failure(reason, self._sessions.current_session, now)

    def _retain_message(self, vectors: Vectors) -> None:
        while self._retained_bytes > MAX_RETAINED_BYTES:
            oldest = self._retained_messages.popleft()
            self._retained_bytes -= len(oldest.values) + MESSAGE_OVERHEAD_BYTES
        # Copy, because a view would keep ZeroMQ's larger receive buffer alive.
        vectors.values = bytes(vectors.values)
        if vectors.times:
            vectors.times = bytes(vectors.times)
        self._retained_messages.append(vectors)
        self._retained_bytes += len(vectors.values) + MESSAGE_OVERHEAD_BYTES

    def _clear_retained_messages(self) -> None:
        self._retained_messages.clear()
        self._retained_bytes = 0

    def _log_drops(
        self, path_pattern: PathLike, drops: list[Drop], verdict: Verdict, now: float
    ) -> None:
        """Append `drops`, which are the rows of `verdict`, to the discard log."""

        def get_row_metadata(rows: IndexArray) -> list[tuple[Any, ...]]:
            selected_drops = (drops[row] for row in rows.tolist())
            return [(drop.index, drop.time, drop.label, drop.group) for drop in selected_drops]

        path = expand_path_pattern(path_pattern, GATE_BATCH_NUMBER)
        try:
            append_discard_log(path, GATE_BATCH_NUMBER, verdict, get_row_metadata)
        except OSError as error:
            self._notifications.report_error(f"cannot write {path}: {error.strerror}", now)
