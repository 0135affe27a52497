"""The collecting mode of the box: vectors join the open batch, and a trigger closes it.

Terms:

- The *settle timer* makes a trigger without a count wait for vectors that it has overtaken.
- A closed batch is *offered* until a consumer takes it or its time expires: see delivery.py.
- A *resumed* batch begins with the vectors of a set-aside file.
- The first session that sends vectors to a resumed batch *claims* it, unless their names conflict.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import escape_control_characters, format_list
from ...core import Bounds, Summary
from ..protocol.batch_details import BatchSummary
from ..protocol.control import Reprune
from ..protocol.identifiers import (
    NO_SENDER,
    NO_SESSION,
    SessionId,
    get_sender_id,
    get_session_name,
    is_named_session,
    is_raw_producer,
    is_sender,
)
from ..protocol.messages import BatchPart, Malformed, SetAside, Vectors
from ..storage.buffer import VectorBuffer
from ..storage.catalog import UnknownBatchError
from ..storage.closed_batch import ClosedBatch
from ..storage.gates import GateStore
from ..storage.records import PendingTrigger, SetAsideEntry
from . import validation
from .alarm_monitor import AlarmMonitor, ObservedMessage
from .committer import JournalCommitter
from .delivery import Delivery
from .file_restorer import FileRestorer
from .notifications import NotificationQueue, logger, make_quarantine_notification
from .open_batch import OpenBatch
from .pruning import (
    PruningResult,
    PruningRunner,
    make_verdict_record,
    prune_batch,
    roll_back_discard_log,
)
from .rejections import RejectionHandler
from .rule_settings import RuleSettings
from .sessions import SessionTracker, have_conflicting_names
from .settings import Settings
from .status import BoxState
from .triggers import (
    COUNT_TIMEOUT_SECONDS,
    HOLD_SECONDS,
    MAX_HOLD_SECONDS,
    MAX_PENDING_TRIGGERS,
    BatchBoundary,
    TriggerAction,
    TriggerQueue,
)

# Keys of `BatchMetadata.mismatch_counts`. They are stored in the journal, and must not change.
WIDTH_MISMATCH = "width"
TYPE_MISMATCH = "kind of label or group"

MAX_TRACKED_SUMMARIES = 64
MAX_SET_ASIDE_ENTRIES = 8


@dataclass(frozen=True)
class GateCalibration:
    """Under `then_gate`: the bounds of the closed batch, and the vectors that followed it."""

    bounds: Bounds
    session_id: SessionId
    remaining_chunks: Iterator[Vectors]


class Collector:
    """Handles vectors and triggers while the box collects batches.

    Attributes
    ----------
    last_summary : Summary or None
        The summary of the last batch that this box has closed.
    rules : RuleSettings
        The settings that apply to the open batch.
    restorer : FileRestorer
    """

    def __init__(
        self,
        *,
        settings: Settings,
        batch: OpenBatch,
        sessions: SessionTracker,
        delivery: Delivery,
        rejections: RejectionHandler,
        notifications: NotificationQueue,
        alarm_monitor: AlarmMonitor,
        committer: JournalCommitter,
        gates: GateStore,
        wall_clock: Callable[[], float],
        run_pruning: PruningRunner,
    ) -> None:
        self.rules = RuleSettings(settings, batch)
        self.restorer = FileRestorer(batch, self.rules, wall_clock)
        self._batch = batch
        self._sessions = sessions
        self._delivery = delivery
        self._rejections = rejections
        self._notifications = notifications
        self._alarm_monitor = alarm_monitor
        self._committer = committer
        self._gates = gates
        self._wall_clock = wall_clock
        self._run_pruning = run_pruning
        # By producer: True once it has a vector in this batch, False while all have mismatched.
        self._has_accepted_vectors: dict[int, bool] = {}
        self.triggers = TriggerQueue(batch, settings.settle)
        # Whose malformed vectors, with no readable session name, count for its next session.
        self._unassigned_producer: int | None = None
        self.is_pruning = False
        self.last_summary: Summary | None = None
        self.summaries: dict[int, BatchSummary] = {}  # of the last trigger, by sender ID

    @property
    def state(self) -> BoxState:
        if self.triggers:
            return BoxState.PRUNING if self.is_pruning else BoxState.TRIGGERED
        return BoxState.BUFFERING if self._batch.buffer.row_count else BoxState.IDLE

    def handle_vectors(self, vectors: Vectors, now: float, producer_id: int, sequence: int) -> bool:
        """Append the valid rows of `vectors`, and reject the others.

        Return True if all were valid: the journal then holds the sender's complete state.
        """
        batch = self._batch
        if not batch.buffer.row_count and vectors.session in batch.metadata.box.set_aside_entries:
            self.restorer.continue_interrupted_session(vectors.session, producer_id)
        start_row = batch.buffer.row_count
        if self.triggers:
            self.triggers.record_input(
                vectors.row_count, vectors.message_count, len(vectors.values), now
            )
        settings = self.rules.settings
        error = ""
        if vectors.names:
            vectors, error = validation.align_columns(vectors, settings.names)
        error = validation.find_message_error(vectors, batch.buffer, settings) or error
        if error:
            if start_row and vectors.column_count != batch.buffer.column_count:
                self._count_mismatches(WIDTH_MISMATCH, vectors.row_count, producer_id)
            batch.count_rejected_vectors(vectors.row_count, start_row)
            self._rejections.reject_vectors(vectors, error, now, producer_id)
            return False

        row_errors, mismatch_count = validation.find_row_errors(vectors, batch.buffer, settings)
        valid_vectors = vectors.drop_rows(row_errors) if row_errors else vectors
        if valid_vectors.row_count:
            if vectors.names and not settings.names:
                batch.metadata.names = vectors.names
                batch.log_metadata()
            batch.append_vectors(valid_vectors, get_sender_id(producer_id), sequence)
            self._alarm_monitor.observe_message(ObservedMessage(valid_vectors, now))
            if not self._has_accepted_vectors.get(producer_id):
                self._has_accepted_vectors[producer_id] = True
                self._delivery.expire_empty_batches()
            self._delivery.clear_failure()
        if not row_errors:
            return True
        for earlier_error_count, row in enumerate(sorted(row_errors)):
            batch.count_rejected_vectors(1, start_row + row - earlier_error_count)
        if mismatch_count:
            self._count_mismatches(TYPE_MISMATCH, mismatch_count, producer_id)
        self._rejections.reject_rows(vectors, row_errors, now, producer_id)
        return False

    def count_malformed_vectors(self, message: Malformed, now: float, producer_id: int) -> None:
        """Count vectors that could not be decoded, because a trigger's count includes them."""
        vector_count = message.row_count
        self._unassigned_producer = None if message.session else producer_id
        self.triggers.record_input(vector_count, 1, 0, now)
        self._batch.count_rejected_vectors(vector_count, self._batch.buffer.row_count)

    def handle_trigger(self, trigger: PendingTrigger, now: float) -> None:
        """Enqueue `trigger`. `process_triggers` acts on it."""
        if len(self.triggers) >= MAX_PENDING_TRIGGERS:
            reason = f"a trigger was ignored, as {MAX_PENDING_TRIGGERS:,} others are waiting"
            self._rejections.reject_message(reason, now, trigger.producer_id)
            return
        self.summaries.pop(trigger.producer_id, None)
        self.triggers.add_trigger(trigger)
        self._delivery.clear_failure()

    def process_triggers(
        self, now: float, has_backlog: bool, skip_settling: bool = False
    ) -> GateCalibration | None:
        """Close a batch for each trigger that is due, until one must wait or calibrates the gate.

        With `skip_settling`, only one batch is closed, and without waiting for the settle timer.
        """
        triggers = self.triggers
        if triggers and not has_backlog:
            triggers.record_drained_input(now)
        while triggers:
            triggers.promote_matching_trigger()
            has_session_ended = bool(self._batch.buffer.row_count) and self._sessions.has_ended(now)
            match triggers.decide_action(now, has_backlog, has_session_ended):
                case TriggerAction.FAIL_OTHER_SESSION:
                    session = _format_session(self._batch.metadata.session_id)
                    reason = f"a trigger of another session came, but the batch is of {session}"
                    self._reject_first_trigger(reason, now)
                case TriggerAction.FAIL_COUNT_NOT_REACHED:
                    reason = (
                        f"the trigger's count is {triggers.first.count:,}, but only "
                        f"{self._batch.sent_count:,} vectors came, and none for "
                        f"{COUNT_TIMEOUT_SECONDS:g} s"
                    )
                    self._reject_first_trigger(reason, now)
                case TriggerAction.WAIT if (
                    not skip_settling or triggers.is_below_count or triggers.is_for_other_session
                ):
                    break
                case _:
                    calibration = self._close_batch(now, is_due=not skip_settling)
                    if calibration:
                        return calibration
                    if skip_settling:
                        break  # the other triggers are for the sessions that follow
        return None

    def has_trigger_for_open_batch(self, now: float) -> bool:
        """Return whether a pending trigger is for the buffered vectors, not for a later session."""
        triggers = self.triggers
        if not (triggers and self._batch.buffer.row_count):
            return False
        triggers.promote_matching_trigger()
        if triggers.is_for_other_session:
            return False
        has_same_session = (
            triggers.first.session_id == self._batch.metadata.session_id != NO_SESSION
        )
        return has_same_session or not self._sessions.has_ended(now)

    def get_release_time(
        self, session_name: str, producer_id: int, hold_time: float, has_trigger_source: bool
    ) -> float:
        """See `BoxStateMachine.get_release_time`."""
        triggers = self.triggers
        settle = self.rules.settings.settle
        raw_producers = set(filter(is_raw_producer, self._has_accepted_vectors))
        is_in_order = raw_producers <= {producer_id}  # no vector of the batch can still follow
        has_trigger = self.has_trigger_for_open_batch(hold_time)
        is_abandoned = bool(triggers) and triggers.first.session_id == session_name
        if is_in_order and (has_trigger or is_abandoned):
            return hold_time
        if not raw_producers:  # a `Sender` has flushed its vectors, and its trigger with them
            return hold_time + settle if has_trigger_source else hold_time
        idle_seconds = settle if has_trigger and triggers.first.count is None else HOLD_SECONDS
        release_time = max(hold_time + settle, self._sessions.last_vector_time + idle_seconds)
        return min(release_time, hold_time + MAX_HOLD_SECONDS)

    def begin_session(self, session_id: SessionId, producer_id: int, now: float) -> None:
        """Assign the open batch to `session_id`.

        The vectors of the previous session are quarantined, unless the new one can claim them.
        """
        batch = self._batch
        previous_session = batch.metadata.session_id
        if not self._can_claim_resumed_batch(session_id, now):
            if batch.buffer.row_count:
                reason = (
                    f"{_format_session(session_id, 'a new session')} began before "
                    f"{_format_session(previous_session)} had its trigger"
                )
                notification = self._quarantine_interrupted_batch(reason, now, stopped_at=None)
                if is_sender(producer_id):
                    batch.touch_sender_state(producer_id).warning = notification.message
            elif batch.metadata.rejected_counts and producer_id != self._unassigned_producer:
                self._quarantine_buffer("", now, notify=False)  # only resets the counts
        if not is_named_session(previous_session):
            # This producer's triggers were sent ahead of its vectors, and move with it.
            for trigger in batch.metadata.pending_triggers:
                if trigger.session_id == previous_session and trigger.producer_id == producer_id:
                    trigger.session_id = session_id
        self._unassigned_producer = None
        batch.metadata.session_id = session_id
        batch.metadata.is_unclaimed = False
        batch.log_metadata(producer_id)

    def reset_batch(self, now: float, requester_id: int) -> SetAside:
        """Quarantine the buffer on request, and cancel the pending triggers."""
        notification = self._quarantine_buffer("reset", now, requester_id)
        notification.requested = True
        if self._batch.metadata.box.set_aside_entries:
            self._batch.metadata.box.set_aside_entries.clear()
            self._batch.log_metadata()
        if self.triggers:
            self.triggers.clear()
            self._batch.log_metadata()
            message = "the reset cancelled a trigger that waited for vectors"
            self._notifications.report_error(message, now)
        return notification

    def resume_files(self, paths: list[str], now: float) -> bool:
        """Replace the open batch by the vectors in `paths`. Return whether it was replaced."""
        batch = self._batch
        path_list = ", ".join(paths)
        if not paths:
            batch.metadata.resumed_files = []
            batch.log_metadata()
            return False
        if paths == batch.metadata.resumed_files:  # the same command line after a crash
            logger.info("%s: resumed before the box crashed, and so not again", path_list)
            return False
        files = validation.read_resumed_files(paths, self.rules.startup_settings)
        self.triggers.clear()
        if batch.buffer.row_count:
            self._quarantine_buffer("another batch is resumed", now)
        self.restorer.add_files(files, resumed_files=paths)
        logger.info("resumed %s vectors from %s", f"{batch.buffer.row_count:,}", path_list)
        return True

    def reprune_batch(self, request: Reprune, now: float) -> tuple[ClosedBatch, Bounds | None]:
        """Prune the rows of a closed batch again, and return the new batch and its bounds."""
        source = self._delivery.find_by_number(request.batch_number)
        if not source:
            raise UnknownBatchError(request.batch_number)
        if request.session not in ("", source.session):
            raise InputError(f"batch {source.number} is not of session {request.session}")
        self._delivery.require_capacity()
        batch_number = self._batch.metadata.batch_number
        try:
            settings = self.rules.get_reprune_settings(request, source)
            result = self._prune_rows(
                source.buffer, BatchBoundary.from_closed_batch(source), batch_number, settings
            )
            parts = source.completion.parts
            result.summary.warnings.extend(_format_parts_warning(parts))
            boundary = BatchBoundary(source.completion.received, {})
            session_name = source.completion.session or ""
            verdict_record = make_verdict_record(
                result, boundary, batch_number, session_name, settings, self._wall_clock()
            )
            verdict_record.completion.source_batch = source.number
            verdict_record.completion.parts = parts
            closed_batch = self._batch.store_repruned_batch(source, verdict_record)
        finally:
            source.release_files()
        self._offer_batch(closed_batch, result, now)
        return closed_batch, result.verdict.bounds if result.verdict else None

    def validate_recovered_batch(self, has_lost_rows: bool, now: float) -> None:
        """Quarantine the recovered batch if it is incomplete, or invalid under these settings."""
        buffer = self._batch.buffer
        reason = ""
        if has_lost_rows:
            reason = "only part of the batch could be read"
        elif buffer.row_count:
            error = validation.find_recovered_batch_error(buffer, self.rules.settings)
            if error:
                reason = f"the journal's batch does not suit this box, as a {error}"
        if reason:
            self.triggers.clear()
            self._quarantine_buffer(reason, now)
        elif buffer.row_count:
            batch_number = self._batch.metadata.batch_number
            logger.info("batch %d goes on with %s vectors", batch_number, f"{buffer.row_count:,}")
        self.triggers.restart_timeouts(now)
        if self._sessions.has_ended(now):
            self.triggers.mark_all_ordered()  # or they would wait for the next session's vectors

    def shut_down(self, now: float) -> None:
        """Quarantine the buffer. If that fails, raise an OSError that says what was saved."""
        while self.triggers:
            self.triggers.pop_first()
            self._notifications.report_error(
                "the box stopped before a trigger had its vectors", now
            )
        self._batch.metadata.resumed_files = []
        self.rules.discard_changes()
        try:
            self._quarantine_interrupted_batch("the box stopped", now, self._wall_clock())
        except OSError as error:
            raise OSError(
                f"the box stopped while it cannot write {error.filename or 'its state directory'} "
                f"({error.strerror}): {self._save_to_temporary_directory()}, and input that it "
                "had not yet read is lost unless its producer has kept it"
            ) from None

    def _quarantine_interrupted_batch(
        self, reason: str, now: float, stopped_at: float | None
    ) -> SetAside:
        """Quarantine the buffer. Remember the file if its session may continue unaware of it."""
        batch = self._batch
        has_sender = any(
            state.has_buffered_vectors for state in batch.metadata.sender_states.values()
        )
        has_new_rows = batch.buffer.row_count > batch.metadata.accumulated_row_count
        notification = self._quarantine_buffer(reason, now, notify=bool(batch.buffer.row_count))
        can_continue = notification.session or stopped_at is not None
        if notification.path and can_continue and has_new_rows and not has_sender:
            entries = batch.metadata.box.set_aside_entries
            entries[notification.session or ""] = SetAsideEntry(
                notification.path, notification.count, stopped_at
            )
            if len(entries) > MAX_SET_ASIDE_ENTRIES:
                del entries[next(iter(entries))]
            batch.log_metadata()
        return notification

    def _prune_rows(
        self, buffer: VectorBuffer, boundary: BatchBoundary, batch_number: int, settings: Settings
    ) -> PruningResult:
        self.is_pruning = True
        try:
            return prune_batch(buffer, boundary, batch_number, settings, self._run_pruning)
        finally:
            self.is_pruning = False

    def _offer_batch(self, batch: ClosedBatch, result: PruningResult, now: float) -> None:
        self.last_summary = result.summary
        _log_summary(result.summary, batch.number, batch.completion.session or "")
        for message in result.write_errors:
            self._notifications.report_error(message, now)
        has_producer = batch.session in self._sessions.get_connected_sessions()
        self._delivery.add_batch(batch, has_producer, now + result.duration_seconds)

    def _can_claim_resumed_batch(self, session_id: SessionId, now: float) -> bool:
        metadata = self._batch.metadata
        return (
            metadata.is_unclaimed
            and not have_conflicting_names(session_id, metadata.session_id)
            and not self._sessions.is_stale(now)
        )

    def _quarantine_buffer(
        self, reason: str, now: float, requester_id: int = NO_SENDER, notify: bool = True
    ) -> SetAside:
        """Move the buffered vectors to a quarantine file, and restart the batch."""
        row_count = self._batch.buffer.row_count
        session_name = self._batch.session_name
        path = self._batch.move_to_quarantine(requester_id)
        notification = make_quarantine_notification(reason, row_count, path)
        notification.session = session_name or None
        self._delivery.clear_failure()
        self._reset_rejection_state(now)
        if notify:
            self._notifications.report_warning(notification)
        return notification

    def _save_to_temporary_directory(self) -> str:
        """Try to save the buffer outside the state directory, and describe the outcome."""
        buffer = self._batch.buffer
        if not buffer.row_count:
            return "the buffer was empty"
        try:
            path = self._batch.copy_to_quarantine(Path(tempfile.gettempdir()))
        except OSError:
            stored_count = buffer.store.stored_size // (buffer.column_count * buffer.itemsize)
            return (
                f"of its {buffer.row_count:,} vectors, the journal keeps at most {stored_count:,}"
            )
        return f"its {buffer.row_count:,} vectors are set aside in {path}"

    def _count_mismatches(self, property_name: str, row_count: int, producer_id: int) -> None:
        mismatch_counts = self._batch.metadata.mismatch_counts
        mismatch_counts[property_name] = mismatch_counts.get(property_name, 0) + row_count
        self._has_accepted_vectors.setdefault(producer_id, False)

    def _reject_first_trigger(self, reason: str, now: float) -> None:
        trigger = self.triggers.pop_first()
        if self._batch.buffer.row_count:
            reason += "; the buffer is kept, and the trigger forgotten"
        self._rejections.reject_message(reason, now, trigger.producer_id)
        self._batch.metadata.discard_log_sizes = {}
        self._batch.log_metadata(trigger.producer_id)

    def _fail_batch(self, reason: str, now: float) -> None:
        """Reject the first trigger, and also report that to the consumer that awaits the batch."""
        self._reject_first_trigger(reason, now)
        self._delivery.set_failure(reason, self._batch.metadata.session_id, now)

    def _close_batch(self, now: float, is_due: bool) -> GateCalibration | None:
        """Prune the rows that the first trigger selects, and offer them as a batch."""
        batch = self._batch
        trigger = self.triggers.first
        batch_number = batch.metadata.batch_number
        boundary = self.triggers.compute_boundary()
        mismatch = self._find_dominant_mismatch(trigger, boundary)
        if mismatch:
            reason = f"batch {batch_number} was not closed, as {mismatch}"
            self._fail_batch(self._quarantine_buffer(reason, now).message, now)
            return None
        boundary_warning = self.triggers.find_boundary_warning(now) if is_due else ""
        trigger.is_ordered = True  # after an OSError, the retry precedes any further vector
        self._delivery.require_capacity()
        if self.rules.settings.discarded:
            batch.metadata.discard_log_sizes = roll_back_discard_log(
                self.rules.settings.discarded, batch_number, batch.metadata.discard_log_sizes
            )
            batch.log_metadata()
        self._committer.commit_changes(now)

        try:
            result = self._prune_rows(batch.buffer, boundary, batch_number, self.rules.settings)
        except OSError:
            raise
        except Exception as error:  # a crash here would recur at every restart
            reason = f"batch {batch_number} cannot be pruned: {str(error) or repr(error)}"
            self._fail_batch(reason, now)
            return None
        if boundary_warning:
            result.summary.warnings.append(boundary_warning)
        return self._publish_result(result, boundary, now)

    def _publish_result(
        self, result: PruningResult, boundary: BatchBoundary, now: float
    ) -> GateCalibration | None:
        """Store the verdict, start the next batch, and offer the closed one."""
        batch = self._batch
        buffer = batch.buffer
        batch_number = batch.metadata.batch_number
        session_id = batch.session_name or batch.metadata.session_id
        producer_id = self.triggers.first.producer_id
        parts = batch.list_parts(boundary.end_row)
        result.summary.warnings.extend(batch.metadata.warnings + _format_parts_warning(parts))
        if not boundary.row_count and self.triggers.first.session_id != NO_SESSION:
            session_id = self.triggers.first.session_id
        session_name = get_session_name(session_id)
        verdict_record = make_verdict_record(
            result, boundary, batch_number, session_name, self.rules.settings, self._wall_clock()
        )
        verdict_record.completion.parts = parts
        remaining_rows = np.flatnonzero(~boundary.make_row_mask(buffer.row_count))
        gate_bounds = (
            result.verdict.bounds if self.rules.settings.then_gate and result.verdict else None
        )
        rejected_counts = boundary.remaining_rejected_counts
        if self.rules.settings.accumulate:
            carried_rows = np.arange(buffer.row_count)
            accumulated_row_count = boundary.row_count
        else:
            # A gate filters the remaining rows instead of buffering them.
            carried_rows = remaining_rows if gate_bounds is None else remaining_rows[:0]
            accumulated_row_count = 0
            rejected_counts = {
                row - boundary.row_count: count for row, count in rejected_counts.items()
            }
        if gate_bounds:
            self._gates.set_bounds(session_name, gate_bounds)
            self._gates.set_active_session(session_name)
        segment = batch.close_segment(
            verdict_record, carried_rows, accumulated_row_count, rejected_counts
        )

        self.triggers.restart_statistics()
        if is_sender(producer_id):
            summary = result.summary
            self.summaries[producer_id] = BatchSummary(
                batch_number, summary.received, summary.kept, summary.classes, summary.warnings
            )
            if len(self.summaries) > MAX_TRACKED_SUMMARIES:
                del self.summaries[next(iter(self.summaries))]
        self._reset_rejection_state(now)
        if not batch.buffer.row_count:
            self._alarm_monitor.start_batch()
        self._offer_batch(
            ClosedBatch.from_segment(segment, verdict_record, session_id), result, now
        )
        if gate_bounds is None:
            return None
        return GateCalibration(gate_bounds, session_id, buffer.iter_chunks(remaining_rows))

    def _find_dominant_mismatch(self, trigger: PendingTrigger, boundary: BatchBoundary) -> str:
        """Describe why the buffered vectors cannot be the batch that `trigger` is for, if so.

        The first vector fixes the width and the label type. If most vectors, or all from the
        trigger's producer, were rejected for differing from it, it was probably the wrong one.
        """
        metadata = self._batch.metadata
        remaining_count = sum(boundary.remaining_rejected_counts.values())
        rejected_count = sum(metadata.rejected_counts.values()) - remaining_count
        has_only_mismatches = not self._has_accepted_vectors.get(trigger.producer_id, True)
        for property_name, mismatch_count in metadata.mismatch_counts.items():
            if min(mismatch_count, rejected_count) > boundary.row_count or has_only_mismatches:
                return (
                    f"{mismatch_count:,} vectors were refused for another {property_name} than "
                    "its first one's"
                )
        return ""

    def _reset_rejection_state(self, now: float) -> None:
        self._has_accepted_vectors = {}
        self._rejections.rotate_files(now)


def _format_session(session_id: SessionId, unnamed_text: str = "the last session") -> str:
    return f"session {session_id}" if is_named_session(session_id) else unnamed_text


def _format_parts_warning(parts: list[BatchPart]) -> list[str]:
    if not parts:
        return []
    later_parts = [f"{part.count:,} after a gap of {part.gap:g} s" for part in parts[1:]]
    return [
        f"The batch joins the vectors of successive connections: {parts[0].count:,}, then "
        f"{format_list(later_parts)}. If they are of different subjects, name the sessions."
    ]


def _log_summary(summary: Summary, batch_number: int, session_name: str) -> None:
    session_text = f" of session {session_name}" if session_name else ""
    text = f"batch {batch_number}{session_text}: {'; '.join(summary.format_lines())}"
    logger.info("%s", escape_control_characters(text))
