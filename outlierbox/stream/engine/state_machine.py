"""The box as a sans-I/O state machine: it has no sockets, and is passed the time.

A driver calls `handle_message` for each message, then `advance_time`, and `advance_time` again at
`get_deadline`. It reports connecting and disconnecting producers. It sends acknowledgements,
`notifications` and the output of `delivery`. After an OSError the state is unchanged, and the
driver can repeat the call.

| `BoxState` | Event                                   | Next state |
|------------|-----------------------------------------|------------|
| idle       | a vector                                | buffering  |
| idle       | a trigger                               | triggered  |
| buffering  | a trigger                               | triggered  |
| buffering  | a reset                                 | idle       |
| buffering  | a vector of another session             | buffering  |
| triggered  | the trigger is due                      | pruning    |
| triggered  | the trigger fails                       | buffering  |
| triggered  | a reset                                 | idle       |
| pruning    | the verdict                             | idle       |
| pruning    | the verdict, under `then_gate`          | gating     |
| pruning    | an error                                | buffering  |
| gating     | under `then_gate`, a reset              | idle       |
| gating     | under `then_gate`, a new session name   | buffering  |
| gating     | under `then_gate`, `Calibrate`          | idle       |
| any        | under `then_gate`, a calibrated session | gating     |

`GatingMode` implements the state gating. `Collector` implements the others, and derives its
state from the buffer and the pending triggers, so that the state survives a crash with them.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..._utils.formatting import escape_control_characters
from ..._utils.types import PathLike
from ...core import Bounds
from ..protocol.batch_details import BatchSummary
from ..protocol.control import PeekReply, Reprune, SenderState, SetRule
from ..protocol.identifiers import (
    GATE_BATCH_NUMBER,
    NO_SENDER,
    NO_SESSION,
    UNKNOWN_PRODUCER,
    SessionId,
    get_sender_id,
    get_session_name,
    is_named_session,
    is_raw_producer,
    is_sender,
)
from ..protocol.messages import (
    Calibrate,
    Completion,
    InputMessage,
    Malformed,
    Reset,
    SetAside,
    Stimulation,
    Trigger,
    Vectors,
)
from ..protocol.stimulations import parse_stimulation
from ..storage.closed_batch import ClosedBatch
from ..storage.gates import UNNAMED_SESSION, GateStore
from ..storage.journal import Journal
from ..storage.records import PendingTrigger
from ..storage.recovery import recover_journal
from .alarm_monitor import AlarmMonitor
from .collector import Collector
from .committer import JournalCommitter
from .delivery import Delivery
from .gating import GatingMode
from .notifications import NotificationQueue, logger
from .pruning import PruningRunner, run_inline
from .rejections import RejectionHandler
from .sessions import MAX_RAW_PRODUCER_OUTAGE_SECONDS, SessionTracker
from .settings import Settings
from .startup import restore_engine_state
from .status import BatchStatus, BoxStatus

TRIGGER_POLL_INTERVAL_SECONDS = 0.01  # while an overdue trigger waits for the input to drain
ALARM_EXPIRY_SECONDS = 10.0  # for which an alarm stays queued for the stimulation output
MAX_STATUS_BATCHES = 100


class BoxStateMachine:
    """Makes every decision of a box. The constructor recovers the state from `journal`.

    A `producer` is the identifier of a `Sender` or of a raw-socket connection, as defined in
    protocol/identifiers.py.

    Parameters
    ----------
    settings : Settings
    journal : Journal, optional
        By default, a journal in memory.
    now : float
        The monotonic time in seconds, as in all methods. Every timeout uses this clock.
    wall_clock : callable
        Returns the Unix time, which is used only for stored timestamps.
    run_pruning : PruningRunner
        Runs each pruning task. While it runs, the driver may use only `connect_producer`,
        `disconnect_producer`, `delivery` and the methods that change no state.

    Attributes
    ----------
    delivery : Delivery
        The batches and the gate output for consumers.
    notifications : NotificationQueue
        The messages for the stimulation output.
    """

    def __init__(
        self,
        settings: Settings,
        journal: Journal | None = None,
        now: float = 0.0,
        wall_clock: Callable[[], float] = time.time,
        run_pruning: PruningRunner = run_inline,
    ) -> None:
        journal = journal or Journal()
        recovered = recover_journal(journal)
        wall_time = wall_clock()
        self.settings = settings
        self.notifications = NotificationQueue()
        self.delivery = Delivery(settings, journal, self.notifications, wall_clock)
        self._trigger_code = parse_stimulation(settings.trigger)
        self.owner_directory = journal.owner_directory
        self._sessions = SessionTracker(settings)
        self._alarm_monitor = AlarmMonitor(settings)
        self._monitored_settings = settings
        self._batch = restore_engine_state(
            recovered,
            journal,
            sessions=self._sessions,
            delivery=self.delivery,
            notifications=self.notifications,
            now=now,
            wall_time=wall_time,
        )
        self._rejections = RejectionHandler(self._batch, self.notifications, self.owner_directory)
        self._committer = JournalCommitter(
            batch=self._batch,
            sessions=self._sessions,
            delivery=self.delivery,
            rejections=self._rejections,
            notifications=self.notifications,
            wall_clock=wall_clock,
            clock_offset=wall_time - now,
        )
        self._gates = GateStore(journal.directory if settings.then_gate else None)
        self._collector = Collector(
            settings=settings,
            batch=self._batch,
            sessions=self._sessions,
            delivery=self.delivery,
            rejections=self._rejections,
            notifications=self.notifications,
            alarm_monitor=self._alarm_monitor,
            committer=self._committer,
            gates=self._gates,
            wall_clock=wall_clock,
            run_pruning=run_pruning,
        )
        self._mode: Collector | GatingMode = self._collector
        self._gate_session: SessionId = NO_SESSION  # whose calibration gave the last gate
        if settings.gate is not None:
            self._enter_gating_mode(_load_gate_bounds(settings.gate, settings.width))
        self._collector.validate_recovered_batch(recovered.has_lost_rows, now)
        self._update_alarm_settings()
        self._alarm_monitor.replay_buffer(self._batch.buffer, now)
        self._restore_gate(wall_time - recovered.liveness.recorded_at, now)
        self.commit_journal(now)

    @property
    def current_settings(self) -> Settings:
        """`settings`, with the changes of `set_rule` and the column names of the open batch."""
        return self._collector.rules.settings

    @property
    def restored_file_names(self) -> list[str]:
        return self._batch.metadata.box.restored_names

    @property
    def is_triggered(self) -> bool:
        """Whether a trigger is pending."""
        return bool(self._batch.metadata.pending_triggers)

    @property
    def is_pruning(self) -> bool:
        return self._collector.is_pruning

    @property
    def is_gating(self) -> bool:
        return self._mode is not self._collector

    def connect_producer(self, producer: int, now: float) -> None:
        self._sessions.connect_producer(producer, now)
        session_id = self._sessions.get_producer_session(producer)
        if session_id != NO_SESSION:
            if is_sender(producer):
                self.delivery.renew_interrupted_offers(session_id, now)
            self._handle_membership_change(now)
        if is_raw_producer(producer):  # its vectors may have been queued until it connected
            self._collector.triggers.restart_settle_timer(now)

    def disconnect_producer(self, producer: int, now: float, failed: bool = False) -> None:
        """`failed` means that a `Sender` was killed or ended with an error."""
        self._sessions.disconnect_producer(producer, now, failed)
        if self._sessions.get_producer_session(producer) != NO_SESSION:
            self._handle_membership_change(now)

    def mark_sender_connection(self, connection: int, now: float) -> None:
        """Stop treating `connection` as a raw-socket producer: it carries a `Sender`'s frames."""
        if self._sessions.unassign_producer(connection):
            self._handle_membership_change(now)

    def would_displace_batch(self, message: InputMessage) -> bool:
        """Return whether `message` has vectors with another session name than the buffered ones."""
        batch = self._batch
        session_id = batch.metadata.session_id
        if isinstance(message, Vectors):
            is_other_session = message.session != get_session_name(session_id)
        elif isinstance(message, Malformed):
            is_other_session = message.session not in ("", session_id)
        else:
            return False
        if not is_other_session or batch.metadata.is_unclaimed:
            return False
        return bool(message.row_count and batch.buffer.row_count)

    def get_release_time(
        self, session_name: str, producer: int, hold_time: float, has_trigger_source: bool
    ) -> float:
        """Return until when to hold a message of `producer` that `would_displace_batch`.

        The batch's trigger and its last vectors may be in transit on other connections. The hold
        began at `hold_time`. `has_trigger_source` is whether the stimulation input has a peer.
        """
        if not self._batch.buffer.row_count or session_name == self._batch.metadata.session_id:
            return hold_time
        return self._collector.get_release_time(
            session_name, producer, hold_time, has_trigger_source
        )

    def handle_message(
        self,
        message: InputMessage,
        now: float,
        producer: int = UNKNOWN_PRODUCER,
        sequence: int = 0,
        ordered: bool = True,
    ) -> None:
        """Process one input message.

        `sequence` numbers the messages of a `Sender`. `ordered` is true for the feature socket,
        where a message cannot overtake vectors, and false for the stimulation socket.
        """
        self._process_triggers(now, has_backlog=True)
        is_from_sender = is_sender(producer)
        if is_from_sender and sequence != self._batch.touch_sender_state(producer).sequence + 1:
            return  # a duplicate, or a message after a gap, which the sender will retransmit
        has_new_trigger = False
        if isinstance(message, Vectors):
            if message.row_count and self._handle_vectors(
                message, now, producer, sequence, ordered
            ):
                return
        elif isinstance(message, Malformed):
            self._handle_malformed(message, now, producer, ordered)
        elif isinstance(message, Reset):
            producer_session = get_session_name(self._sessions.get_producer_session(producer))
            self.reset_batch(now, get_sender_id(producer), str(message.session or producer_session))
        elif isinstance(message, Calibrate):
            try:
                self.start_calibration(str(message.session or ""), now)
            except InputError as error:
                self._rejections.reject_message(str(error), now, producer)
        elif not isinstance(message, Stimulation) or message.code == self._trigger_code:
            has_new_trigger = self._handle_trigger(message, now, producer, ordered)
        if is_from_sender:
            self._batch.touch_sender_state(producer).sequence = sequence
        if (is_from_sender or has_new_trigger) and not self.is_gating:
            self._batch.log_metadata(producer)

    def advance_time(self, now: float, has_backlog: bool = False) -> None:
        """Run everything that is due at `now`.

        `has_backlog` is whether unread input is queued. It matters only while `is_triggered`.
        """
        self.delivery.expire_offers(now)
        self._process_triggers(now, has_backlog)
        self._committer.commit_changes(now)
        self._update_alarm_settings()
        for alarm in self._alarm_monitor.update_alarms(now):
            self.notifications.report_warning(alarm, now + ALARM_EXPIRY_SECONDS)

    def commit_journal(self, now: float) -> None:
        """Write all changes to the journal."""
        self._committer.commit_changes(now)

    def get_deadline(self, now: float) -> float:
        """Return the latest time for the next call of `advance_time`."""
        deadline = min(
            self.delivery.get_deadline(),
            self._committer.get_deadline(),
            self._alarm_monitor.deadline,
        )
        if self.is_triggered:
            trigger_deadline = self._collector.triggers.get_deadline()
            return min(deadline, max(trigger_deadline, now + TRIGGER_POLL_INTERVAL_SECONDS))
        return deadline

    def restart_timeouts(self, now: float) -> None:
        """Restart the trigger and session timeouts, after a period without reading input."""
        self._collector.triggers.restart_timeouts(now)
        self._sessions.reset_idle_timer(now)

    def reset_batch(
        self, now: float, requester: int = NO_SENDER, session_name: str = ""
    ) -> SetAside:
        """Quarantine the buffer, and restart a fixed gate.

        Under `then_gate`, `session_name` calibrates again; by default, the current session.
        """
        self._process_triggers(now, has_backlog=False, skip_settling=True)
        self._close_triggered_batch(now)
        notification = self._collector.reset_batch(now, requester)
        if isinstance(self._mode, GatingMode) and not self.settings.then_gate:
            self._mode.restart_gate()
        else:
            self._recalibrate_session(
                session_name or get_session_name(self._batch.metadata.session_id)
            )
            if not self.is_gating:
                self._alarm_monitor.reset_state()
        return notification

    def set_rule(self, request: SetRule, now: float) -> str:
        """Change the pruning of the open batch and later ones. Return a message for the user."""
        self._collector.rules.set_rule(request)
        message = self._collector.rules.format_rule()
        if self.is_gating:
            message += " from the next calibration on; `batches reprune` changes the gate"
        self._update_alarm_settings()
        return _log_message(message)

    def reprune_batch(self, request: Reprune, now: float) -> Completion:
        """Offer a closed batch pruned again. Under `then_gate`, its session gets the new bounds."""
        batch, bounds = self._collector.reprune_batch(request, now)
        session_name = get_session_name(batch.session)
        is_current = bool(session_name) or batch.session == self._gate_session
        if bounds and is_current and self._gates.find_bounds(session_name):
            self._gates.set_bounds(session_name, bounds)
            if self._gates.active_session == session_name:
                self._enter_gating_mode(bounds, batch.session)
        return batch.completion

    def restore_file(self, path: PathLike, now: float) -> str:
        """Add a quarantine file to the open batch. Return a message for the user."""
        self._require_batches()
        row_count = self._collector.restorer.restore_file(str(Path(path).resolve()))
        self.delivery.clear_failure()
        self._discard_gate(self._batch.session_name)
        self._enter_collecting_mode()
        self._handle_added_files(now)
        batch_number = self._batch.metadata.batch_number
        return _log_message(f"restored {row_count:,} vectors from {path} to batch {batch_number}")

    def start_calibration(self, session_name: str, now: float) -> str:
        """Collect the next vectors of a session as a batch. Return a message for the user."""
        self._require_batches()
        self._close_triggered_batch(now)
        self._recalibrate_session(session_name)
        session = f" of session {session_name}" if session_name else ""
        return _log_message(f"the next vectors{session} are a calibration")

    def get_summary(self, sender: int) -> BatchSummary | None:
        """Return the outcome of the last trigger of `sender`, or None while that is pending."""
        if any(trigger.producer_id == sender for trigger in self._batch.metadata.pending_triggers):
            return None
        if sender not in self._collector.summaries:
            raise InputError("the box has no batch for this trigger; see `outlierbox batches`")
        return self._collector.summaries[sender]

    def resume_files(self, paths: Iterable[PathLike], now: float) -> None:
        """Start the open batch with the vectors of the quarantine files at `paths`."""
        if self._collector.resume_files([str(Path(path).resolve()) for path in paths], now):
            self._discard_gate(self._batch.session_name)
            self._enter_collecting_mode()
            self._handle_added_files(now)
        self.commit_journal(now)

    def shut_down(self, now: float, permanent: bool) -> None:
        """End the session, and quarantine the open batch.

        `permanent` means that no later box will read the journal, so that undelivered batches
        are quarantined too.
        """
        self._collector.shut_down(now)
        self._gates.clear()
        self._sessions.end_session_at_shutdown(now)
        self._handle_membership_change(now)
        if permanent:
            self.delivery.quarantine_undelivered_batches()
        self.commit_journal(now)

    def release_files(self) -> None:
        """Close all files, without writing anything."""
        self._batch.release_files()
        self.delivery.release_files()

    def pop_unacknowledged_senders(self) -> list[int]:
        """Return the senders whose state has changed. Acknowledge only after `commit_journal`."""
        sender_ids = list(self._batch.unacknowledged_senders)
        self._batch.unacknowledged_senders.clear()
        return sender_ids

    def get_sender_state(self, sender: int) -> SenderState:
        return self._batch.metadata.sender_states.get(sender) or SenderState()

    def get_status(self) -> BoxStatus:
        buffer = self._batch.buffer
        metadata = self._batch.metadata
        last_summary = self._collector.last_summary
        gating_mode = self._mode if isinstance(self._mode, GatingMode) else None
        recent_batches = self.delivery.list_recent_batches(MAX_STATUS_BATCHES)
        return BoxStatus(
            state=self._mode.state,
            session=self._batch.session_name or None,
            batch_number=metadata.batch_number,
            buffer_id=gating_mode.gate_id if gating_mode else self._batch.buffer_id,
            buffered_count=buffer.row_count,
            column_count=buffer.column_count or self.settings.fixed_width,
            closed_batch_count=metadata.batch_number - 1,
            undelivered_count=self.delivery.undelivered_count,
            closed_batches=[_make_batch_status(batch) for batch in recent_batches],
            last_kept_fraction=last_summary.share if last_summary else None,
            rejected_count=self._rejections.rejected_count,
            last_error=self.notifications.last_error or None,
            alarms=self._alarm_monitor.list_active_alarms(),
            gate=gating_mode.get_status() if gating_mode else None,
            settings=self.current_settings.to_status(),
            consumers=self.delivery.list_consumer_names(),
            parts=self._batch.list_parts(buffer.row_count),
        )

    def peek_rows(self, batch_number: int, start: int) -> tuple[PeekReply, Vectors | None]:
        """Return a chunk of received rows from index `start` on, whether kept or not.

        `batch_number` selects the open batch, a closed one, or with `GATE_BATCH_NUMBER` the gate.
        The caller sets the `id` of the reply.
        """
        reply = PeekReply(id=0, batch_number=batch_number, start=start, row_count=0)
        if batch_number == GATE_BATCH_NUMBER and isinstance(self._mode, GatingMode):
            reply.start, vectors, reply.gate = self._mode.gate.peek_rows(start)
            reply.row_count = self._mode.gate.received_count
            return reply, vectors
        if batch_number == self._batch.metadata.batch_number:
            buffer = self._batch.buffer
            reply.row_count = buffer.row_count
            rows = np.arange(start, min(start + buffer.rows_per_chunk, buffer.row_count))
            return reply, buffer.take_rows(rows) if len(rows) else None
        batch = self.delivery.find_by_number(batch_number)
        if not batch:
            return reply, None
        reply.row_count = batch.completion.received
        chunk = slice(start, start + batch.buffer.rows_per_chunk)
        vectors = batch.buffer.take_rows(batch.get_row_indices()[chunk])
        reply.discarded = np.flatnonzero(~batch.get_keep_mask()[chunk]).tolist()
        reply.details = None if start else batch.details
        batch.release_files()
        return reply, vectors

    def _handle_vectors(
        self, vectors: Vectors, now: float, producer: int, sequence: int, ordered: bool
    ) -> bool:
        """Return whether the journal holds all of `vectors`, and with them the sender's state."""
        if not ordered:
            reason = "a vector came on the stimulation input"
            quarantine = not self.is_gating
            self._rejections.reject_vectors(vectors, reason, now, producer, quarantine)
            return False
        error = self._switch_session(vectors.session, now, producer)
        if error:
            self._rejections.reject_vectors(vectors, error, now, producer)
            return False
        return self._mode.handle_vectors(vectors, now, producer, sequence)

    def _handle_malformed(
        self, message: Malformed, now: float, producer: int, ordered: bool
    ) -> None:
        if ordered and message.row_count:
            # If its session name is unknown, it must not end a named session.
            can_switch = message.session or not is_named_session(self._batch.metadata.session_id)
            if not (can_switch and self._switch_session(message.session, now, producer)):
                self._mode.count_malformed_vectors(message, now, producer)
        self._rejections.reject_message(message.reason, now, producer)

    def _handle_trigger(self, trigger: Trigger, now: float, producer: int, ordered: bool) -> bool:
        """Pass `trigger` to the current mode, and return whether it was passed."""
        if is_sender(producer):
            # A partial batch must not pass for a complete one.
            path = self.get_sender_state(producer).quarantine_path
            if path and path != trigger.acknowledged_quarantine_path:
                reason = f"a trigger was ignored, as its sender's earlier vectors are in {path}"
                self._rejections.reject_message(reason, now, producer)
                return False
        default_session = self._sessions.get_producer_session(producer) if ordered else NO_SESSION
        pending_trigger = PendingTrigger(
            received_at=now, producer_id=producer, session_id=trigger.session or default_session
        )
        if ordered and trigger.count is None:
            pending_trigger.is_ordered = True
        else:
            pending_trigger.count = trigger.count
            pending_trigger.time = trigger.time
        # While gating, it may have overtaken the vectors of a new calibration.
        can_wait = self.settings.then_gate and not ordered
        (self._collector if can_wait else self._mode).handle_trigger(pending_trigger, now)
        return True

    def _switch_session(self, session_name: str, now: float, producer: int) -> str:
        """Make the session of a vector the current one. Return why that is denied, or ""."""
        sessions = self._sessions
        session_id = sessions.resolve_session(producer, session_name, now)
        if session_id != sessions.current_session:
            if not sessions.predates_session(producer):
                self._close_triggered_batch(now)
            is_preemption = bool(self._batch.buffer.row_count)
            if is_preemption and sessions.predates_session(producer):
                return "the vector's producer had left before the open batch's session began"
            if is_preemption and sessions.throttle_preemption(producer, session_name, now):
                return "two sessions are sending at once, and a box serves one at a time"
            self._begin_session(session_id, now, producer)
            if is_preemption:
                sessions.record_preemption(producer, session_name, now)
        elif not session_name and (gap := sessions.find_join_gap(producer, now)) is not None:
            self._batch.begin_part(gap)
        if sessions.record_vector(producer, session_id, now):
            self._handle_membership_change(now)
        return ""

    def _close_triggered_batch(self, now: float) -> None:
        """Close the open batch without further waiting, if it has a trigger."""
        while self._collector.has_trigger_for_open_batch(now):
            batch_number = self._batch.metadata.batch_number
            self._process_triggers(now, has_backlog=False, skip_settling=True)
            has_new_rows = self._batch.sent_count > 0
            if self._batch.metadata.batch_number == batch_number or not has_new_rows:
                return

    def _begin_session(self, session_id: SessionId, now: float, producer: int) -> None:
        """End the previous session, and quarantine the vectors that it has left in the buffer."""
        self._collector.begin_session(session_id, producer, now)
        session_name = get_session_name(session_id)
        own_bounds = self._gates.find_bounds(session_name) if session_name else None
        if own_bounds and not self._batch.buffer.row_count:
            self._gates.set_active_session(session_name)
            self._enter_gating_mode(own_bounds, session_id)
        elif isinstance(self._mode, GatingMode) and self._mode.is_calibrated_for(session_id):
            self._mode.restart_gate()
        else:
            self._enter_collecting_mode()

    def _handle_membership_change(self, now: float) -> None:
        """Update the offers and the checkpoint after a producer has joined or left a session."""
        self.delivery.update_connected_sessions(self._sessions.get_connected_sessions(), now)
        self._committer.request_checkpoint(now)

    def _process_triggers(self, now: float, has_backlog: bool, skip_settling: bool = False) -> None:
        if not self._batch.metadata.pending_triggers:
            return
        if isinstance(self._mode, GatingMode):
            triggers = self._collector.triggers
            while triggers and not has_backlog and now >= triggers.get_deadline():
                self._mode.handle_trigger(triggers.first, now)
                triggers.pop_first()
                self._batch.log_metadata()
            return
        calibration = self._collector.process_triggers(now, has_backlog, skip_settling)
        if calibration:
            self._enter_gating_mode(calibration.bounds, calibration.session_id)
            arrival_time = self._sessions.last_vector_time
            for vectors in calibration.remaining_chunks:
                vectors.session = get_session_name(self._batch.metadata.session_id)
                self._mode.handle_vectors(vectors, arrival_time, UNKNOWN_PRODUCER, sequence=0)

    def _enter_gating_mode(
        self, bounds: Bounds, calibration_session: SessionId = NO_SESSION
    ) -> None:
        self._gate_session = calibration_session
        self._mode = GatingMode(
            bounds,
            calibration_session,
            settings=self.settings,
            sessions=self._sessions,
            delivery=self.delivery,
            rejections=self._rejections,
            notifications=self.notifications,
            alarm_monitor=self._alarm_monitor,
            owner_directory=self.owner_directory,
        )

    def _enter_collecting_mode(self) -> None:
        if self.is_gating:  # the states of the senders were not logged while gating
            self._batch.log_metadata(*self._batch.metadata.sender_states)
        self._gates.set_active_session(None)
        self._mode = self._collector
        self._alarm_monitor.reset_state()

    def _require_batches(self) -> None:
        if self.settings.gate is not None:
            raise InputError(f"a box with {format_parameter('gate')} makes no batches")

    def _discard_gate(self, session_name: str) -> None:
        """Delete the bounds of a session; without a name, those that are in use."""
        self._gates.set_bounds(session_name or self._gates.active_session or UNNAMED_SESSION, None)

    def _recalibrate_session(self, session_name: str) -> None:
        """Delete the bounds of a session, and stop gating unless it is by another session's."""
        self._discard_gate(session_name)
        mode = self._mode
        if isinstance(mode, GatingMode) and mode.is_calibrated_for(session_name or NO_SESSION):
            self._enter_collecting_mode()

    def _restore_gate(self, outage_seconds: float, now: float) -> None:
        """Continue gating after a crash. After a long one, only a named session does."""
        error = self._gates.load_file()
        if error:
            self.notifications.report_error(error, now)
        calibration_name = self._gates.active_session
        if calibration_name is None:
            return
        session_id = self._batch.metadata.session_id
        bounds = self._gates.find_bounds(calibration_name)
        is_own_gate = calibration_name == session_id
        is_recent = outage_seconds <= MAX_RAW_PRODUCER_OUTAGE_SECONDS
        if bounds and (is_own_gate or is_recent) and not self._batch.buffer.row_count:
            self._enter_gating_mode(bounds, calibration_name or session_id)
        else:
            self._gates.set_active_session(None)

    def _handle_added_files(self, now: float) -> None:
        if self._batch.metadata.is_unclaimed:
            self._sessions.clear_current_session(now)
        self._update_alarm_settings()
        self._alarm_monitor.replay_buffer(self._batch.buffer, now)
        self._handle_membership_change(now)

    def _update_alarm_settings(self) -> None:
        settings = self.current_settings
        if settings is not self._monitored_settings and not self.is_gating:
            self._monitored_settings = settings
            self._alarm_monitor.update_settings(settings)


def _log_message(message: str) -> str:
    logger.info("%s", escape_control_characters(message))
    return message


def _load_gate_bounds(gate: Bounds | PathLike, width: int | None) -> Bounds:
    bounds = gate if isinstance(gate, Bounds) else Bounds.load(gate)
    if width not in (None, len(bounds.names)):
        problem = f"is {width}, but the gate's bounds have {len(bounds.names)} columns"
        raise InvalidParameterError("width", problem)
    return bounds


def _make_batch_status(batch: ClosedBatch) -> BatchStatus:
    return BatchStatus(
        number=batch.number,
        session=batch.completion.session,
        closed=batch.completion.closed,
        received_count=batch.completion.received,
        kept_count=batch.completion.count,
        state=batch.state.value,
        rule=batch.completion.rule or None,
        source_batch=batch.completion.source_batch,
    )
