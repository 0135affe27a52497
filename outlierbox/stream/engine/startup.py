"""Restores the state of the engine from a recovered journal."""

from ..protocol.identifiers import NO_SESSION, get_session_name
from ..storage.journal import Journal
from ..storage.quarantine import QuarantineKind, make_quarantine_path, write_quarantine_file
from ..storage.records import BatchMetadata, generate_token
from ..storage.recovery import RecoveredJournal
from ..storage.replay import ReplayedSegment
from .delivery import Delivery
from .notifications import NotificationQueue, make_quarantine_notification
from .open_batch import OpenBatch
from .sessions import SessionTracker


def restore_engine_state(
    recovered: RecoveredJournal,
    journal: Journal,
    *,
    sessions: SessionTracker,
    delivery: Delivery,
    notifications: NotificationQueue,
    now: float,
    wall_time: float,
) -> OpenBatch:
    """Load `recovered` into `sessions` and `delivery`, report damage, and return the open batch."""
    for message in recovered.error_messages:
        notifications.report_error(message, now)
    for orphan in recovered.orphaned_segments:
        _quarantine_orphaned_segment(orphan, journal, notifications)

    metadata = recovered.metadata
    has_rows = recovered.open_segment and recovered.open_segment.buffer.row_count
    if has_rows and metadata.session_id == NO_SESSION and not metadata.is_unclaimed:
        _migrate_version_1_session(metadata)
    batch = OpenBatch(journal, metadata, recovered.open_segment)
    # This record supersedes a verdict whose successor segment was never created.
    batch.log_metadata(*metadata.sender_states)

    current_session = NO_SESSION if metadata.is_unclaimed else metadata.session_id
    session_by_sender = {
        sender_id: state.session_id for sender_id, state in metadata.sender_states.items()
    }
    liveness = recovered.liveness
    outage_seconds = max(wall_time - liveness.recorded_at, 0)
    sessions.restore_state(current_session, session_by_sender, liveness, outage_seconds, now)
    delivery.restore_batches(recovered.closed_batches, current_session, liveness.recorded_at, now)
    return batch


def _quarantine_orphaned_segment(
    orphan: ReplayedSegment, journal: Journal, notifications: NotificationQueue
) -> None:
    segment = orphan.segment
    row_count = segment.buffer.row_count
    if row_count:
        path = make_quarantine_path(QuarantineKind.CALIBRATION)
        session_name = get_session_name(orphan.metadata.session_id) if orphan.metadata else ""
        names = orphan.metadata.names if orphan.metadata else []
        write_quarantine_file(
            segment.buffer, path, session_name, journal.owner_directory, names=names
        )
        reason = "the journal held an abandoned batch"
        notifications.report_warning(make_quarantine_notification(reason, row_count, path))
    segment.release_files()
    journal.delete_segment(segment.log_path)


def _migrate_version_1_session(metadata: BatchMetadata) -> None:
    """Give the open batch an unnamed session, since version-1 journals store none."""
    metadata.session_id = generate_token()
    for state in metadata.sender_states.values():
        state.session_id = metadata.session_id if state.has_buffered_vectors else NO_SESSION
