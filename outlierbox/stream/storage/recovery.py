"""Crash recovery: classifies the segments that a box finds in its journal at startup."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .append_files import AppendFile
from .closed_batch import ClosedBatch
from .journal import (
    SEGMENT_SUFFIXES,
    Journal,
    JournalCheckpoint,
    Segment,
    parse_segment_number,
    read_checkpoint,
)
from .records import BatchMetadata, BatchState, SessionLiveness
from .replay import ReplayedSegment, replay_segment

BACKUP_PREFIX = "damaged-"  # of a directory in the journal with the files of a damaged segment


@dataclass
class RecoveredJournal:
    """The content of a journal after recovery.

    Attributes
    ----------
    metadata, open_segment
        The open batch. `open_segment` is None if the journal has none.
    has_lost_rows : bool
        Whether committed rows of the open batch are missing.
    orphaned_segments : list of ReplayedSegment
        Segments that are neither the open batch nor a complete closed one.
    error_messages : list of str
        Descriptions of the damage, for the user.
    """

    metadata: BatchMetadata = field(default_factory=BatchMetadata)
    open_segment: Segment | None = None
    has_lost_rows: bool = False
    liveness: SessionLiveness = field(default_factory=SessionLiveness)
    closed_batches: list[ClosedBatch] = field(default_factory=list)
    orphaned_segments: list[ReplayedSegment] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)


def list_log_paths(directory: Path) -> list[Path]:
    """Return the log path of every segment, oldest first, even if only its other files exist."""
    paths = directory.glob("segment-" + 10 * "[0-9]" + ".*")
    return sorted({path.with_suffix(".log") for path in paths if path.suffix in SEGMENT_SUFFIXES})


def recover_journal(journal: Journal) -> RecoveredJournal:
    """Read `journal`, delete the remains of interrupted operations, and back up damaged files."""
    recovered = RecoveredJournal()
    if not journal.directory:
        return recovered
    log_paths = list_log_paths(journal.directory)
    stored_checkpoint = read_checkpoint(journal.directory)
    checkpoint = stored_checkpoint or JournalCheckpoint(0, 0, _infer_liveness(log_paths))
    recovered.liveness = checkpoint.liveness
    newest_number = max(map(parse_segment_number, log_paths), default=0)
    journal.last_segment_number = max(newest_number, checkpoint.segment_number)
    if checkpoint.segment_number > newest_number:
        recovered.error_messages.append(
            f"the journal has lost its open batch: files are missing from {journal.directory}"
        )

    unclassified: list[tuple[ReplayedSegment, bool]] = []
    for log_path in log_paths:
        segment_number = parse_segment_number(log_path)
        closed_batch = ClosedBatch.from_state_file(log_path)
        was_open = segment_number == checkpoint.segment_number == newest_number
        if not log_path.exists() and not was_open:
            # Either a crash interrupted its deletion, or another program deleted the log.
            is_undelivered = closed_batch and closed_batch.state is not BatchState.DELIVERED
            if closed_batch and is_undelivered and log_path.with_suffix(".values").exists():
                recovered.error_messages.append(
                    f"the log of undelivered batch {closed_batch.number} was deleted, and with it "
                    f"the labels; the values are in {_back_up_segment(log_path)}"
                )
            journal.delete_segment(log_path)
            continue
        if closed_batch and closed_batch.state in (BatchState.DELIVERED, BatchState.EXPIRED):
            recovered.closed_batches.append(closed_batch)
            continue
        log_path.touch(0o600)
        replayed = replay_segment(log_path)
        if not replayed:
            journal.delete_segment(log_path)
            continue
        has_lost_data = _has_lost_data(replayed, segment_number, checkpoint, bool(closed_batch))
        # Without a checkpoint, a torn tail may or may not have been committed. It is reported,
        # but the batch continues.
        is_ambiguous = replayed.has_torn_tail and not stored_checkpoint and not replayed.verdict
        if has_lost_data or is_ambiguous:
            backup = _back_up_segment(log_path)
            recovered.error_messages.append(f"the journal is damaged; a copy is in {backup}")
        if not (replayed.metadata or has_lost_data):  # a crash interrupted `create_segment`
            journal.delete_segment(log_path)
        elif closed_batch and not has_lost_data:
            recovered.closed_batches.append(closed_batch)
        elif replayed.metadata and replayed.metadata.source_batch:
            if replayed.verdict and not has_lost_data:
                session_id = replayed.metadata.session_id
                batch = ClosedBatch.from_segment(replayed.segment, replayed.verdict, session_id)
                recovered.closed_batches.append(batch)
            else:  # only a copy of its source batch
                journal.delete_segment(log_path)
        else:
            unclassified.append((replayed, has_lost_data))
    _classify_segments(recovered, unclassified)
    return recovered


def _has_lost_data(
    replayed: ReplayedSegment,
    segment_number: int,
    checkpoint: JournalCheckpoint,
    has_state_file: bool,
) -> bool:
    """Return whether committed data is missing. A crash can tear only uncommitted writes."""
    if replayed.is_corrupt:
        return True
    is_checkpointed = segment_number == checkpoint.segment_number
    if is_checkpointed and replayed.valid_log_size < checkpoint.log_size:
        return True
    if replayed.verdict:
        return False
    return has_state_file or (replayed.has_torn_tail and segment_number < checkpoint.segment_number)


def _classify_segments(
    recovered: RecoveredJournal, segments: list[tuple[ReplayedSegment, bool]]
) -> None:
    """Add `segments`, each with whether it has lost data, to `recovered`.

    The last one is the open batch even if it has a verdict, as its successor was never created.
    """
    open_metadata = segments[-1][0].metadata if segments else None
    if open_metadata:
        replayed, recovered.has_lost_rows = segments.pop()
        recovered.metadata = open_metadata
        recovered.open_segment = replayed.segment
        store = replayed.segment.buffer.store
        if isinstance(store, AppendFile) and store.stored_size:
            store.open_descriptor()  # so that the values survive a deletion of the directory
    batches = recovered.closed_batches
    for replayed, has_lost_data in segments:
        if replayed.verdict and replayed.metadata and not has_lost_data:
            session_id = replayed.metadata.session_id
            batches.append(ClosedBatch.from_segment(replayed.segment, replayed.verdict, session_id))
        else:
            recovered.orphaned_segments.append(replayed)
    batches.sort(key=lambda batch: batch.number)
    next_number = 1 + max((batch.number for batch in batches), default=0)
    recovered.metadata.batch_number = max(recovered.metadata.batch_number, next_number)


def _infer_liveness(log_paths: list[Path]) -> SessionLiveness:
    """Without a checkpoint, as in version 1, only the time of the last write is known."""
    modification_times = [path.stat().st_mtime for path in log_paths if path.exists()]
    if not modification_times:
        return SessionLiveness()
    return SessionLiveness(max(modification_times), has_raw_producer=True)


def _back_up_segment(log_path: Path) -> Path:
    """Copy the files of a segment to a new directory in the journal, and return that directory."""
    directory = Path(tempfile.mkdtemp(prefix=BACKUP_PREFIX, dir=log_path.parent))
    for path in filter(Path.exists, map(log_path.with_suffix, SEGMENT_SUFFIXES)):
        shutil.copy(path, directory)
    return directory
