"""The open batch and its metadata. Every change is atomic with respect to a crash."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..._utils.types import IndexArray
from ..protocol.control import SenderState
from ..protocol.identifiers import NO_SENDER, get_session_name
from ..protocol.messages import BatchPart, Vectors
from ..storage.buffer import VectorBuffer
from ..storage.closed_batch import ClosedBatch
from ..storage.journal import Journal, Segment
from ..storage.quarantine import QuarantineKind, make_quarantine_path, write_quarantine_file
from ..storage.records import BatchMetadata, SessionLiveness, VerdictRecord, generate_token

MAX_PENDING_BYTES = 1 << 17  # of unflushed values
MAX_PARTS = 100  # further ones count as the last part


class OpenBatch:
    """The batch that incoming vectors join, and its journal segment.

    A method that raises OSError has changed nothing, and can be called again.

    Attributes
    ----------
    metadata, buffer
        Both objects are replaced with the segment, so callers must not keep references to them.
    buffer_id : int
        Changes whenever `buffer` is replaced.
    unacknowledged_senders : set of int
        The senders whose state has changed since their last acknowledgement.
    """

    def __init__(
        self, journal: Journal, metadata: BatchMetadata, segment: Segment | None = None
    ) -> None:
        self._journal = journal
        self._segment = segment or journal.create_segment(metadata)
        self.metadata = metadata
        self.buffer: VectorBuffer = self._segment.buffer
        self.buffer_id = generate_token()
        self.unacknowledged_senders: set[int] = set()
        self._dirty_rejection_rows: set[int] = set()  # changed keys of `metadata.rejected_counts`
        self._committed_log_size: int | None = None

    @property
    def sent_count(self) -> int:
        """The number of vectors sent since the previous batch, including rejected ones."""
        new_row_count = self.buffer.row_count - self.metadata.accumulated_row_count
        return new_row_count + sum(self.metadata.rejected_counts.values())

    @property
    def is_committed(self) -> bool:
        """Whether nothing has been appended since the last `commit_segment`."""
        if self.buffer.store.pending_size:
            return False
        log = self._segment.log
        return not log or log.stored_size + log.pending_size == self._committed_log_size

    @property
    def has_unlogged_rejections(self) -> bool:
        return bool(self._dirty_rejection_rows)

    @property
    def session_name(self) -> str:
        """The name of the session, or else that of the files that were added to the batch."""
        return get_session_name(self.metadata.session_id) or self.metadata.restored_session

    def list_parts(self, end_row: int) -> list[BatchPart]:
        """Return the parts of the rows before `end_row`, or nothing if they are one part."""
        starts = [(row, gap) for row, gap in self.metadata.part_starts if 0 < row < end_row]
        limits = pairwise([(0, 0.0), *starts, (end_row, 0.0)]) if starts else ()
        return [BatchPart(stop - start, round(gap, 1)) for (start, gap), (stop, _) in limits]

    def begin_part(self, gap_seconds: float) -> None:
        """Record that the next vectors continue those of an unnamed producer that has left."""
        part_starts = self.metadata.part_starts
        if self.buffer.row_count and len(part_starts) < MAX_PARTS:
            part_starts.append((self.buffer.row_count, gap_seconds))
            self.log_metadata()

    def touch_sender_state(self, sender_id: int) -> SenderState:
        """Return the state of `sender_id` for modification, and schedule an acknowledgement."""
        self.unacknowledged_senders.add(sender_id)
        return self.metadata.touch_sender_state(sender_id)

    def append_vectors(
        self, vectors: Vectors, sender_id: int = NO_SENDER, sequence: int = 0
    ) -> None:
        """Append validated `vectors`. If precisions are mixed, the batch becomes float64."""
        if self.buffer.store.pending_size > MAX_PENDING_BYTES:
            self._segment.flush()
        if self.buffer.row_count and vectors.itemsize != self.buffer.itemsize:
            if self.buffer.itemsize == 4:
                self._replace_segment(self.metadata, map(Vectors.to_float64, self._iter_chunks()))
            vectors = vectors.to_float64()
        if self._dirty_rejection_rows:
            self.log_metadata()
        self._segment.append_vectors(vectors, sender_id, sequence)
        if sender_id != NO_SENDER:
            sender_state = self.touch_sender_state(sender_id)
            sender_state.sequence = sequence
            sender_state.has_buffered_vectors = True
            sender_state.session_id = self.metadata.session_id

    def count_rejected_vectors(self, vector_count: int, next_row: int) -> None:
        """Record that vectors before `next_row` were rejected: a trigger's count includes them.

        The next `log_metadata` stores the change.
        """
        rejected_counts = self.metadata.rejected_counts
        rejected_counts[next_row] = rejected_counts.get(next_row, 0) + vector_count
        self._dirty_rejection_rows.add(next_row)

    def log_metadata(self, *changed_sender_ids: int) -> None:
        """Append the metadata to the log, with only the changed senders and rejection counts."""
        metadata = self.metadata
        sender_states = {
            sender_id: metadata.sender_states[sender_id]
            for sender_id in changed_sender_ids
            if sender_id in metadata.sender_states
        }
        rejected_counts = {row: metadata.rejected_counts[row] for row in self._dirty_rejection_rows}
        delta = replace(metadata, sender_states=sender_states, rejected_counts=rejected_counts)
        self._segment.append_record(delta)
        self._dirty_rejection_rows = set()

    def commit_segment(self, liveness: SessionLiveness) -> bool:
        """Flush and checkpoint. Return whether the segment had been deleted, and was rewritten."""
        was_deleted = self._segment.is_deleted()
        if was_deleted:
            self._replace_segment(self.metadata, self._iter_chunks())
        self._segment.flush()
        self._journal.write_checkpoint(self._segment, liveness)
        self._committed_log_size = self._segment.log.stored_size if self._segment.log else 0
        return was_deleted

    def close_segment(
        self,
        verdict: VerdictRecord,
        carried_rows: IndexArray,
        accumulated_row_count: int,
        rejected_counts: dict[int, int],
    ) -> Segment:
        """Store `verdict`, start the next batch with `carried_rows`, and return the old segment.

        `accumulated_row_count` and `rejected_counts` are those of the next batch.
        """
        has_new_rows = len(carried_rows) > accumulated_row_count
        metadata = self._make_empty_metadata(keep_senders_buffered=has_new_rows)
        metadata.batch_number += 1
        metadata.accumulated_row_count = accumulated_row_count
        metadata.rejected_counts = rejected_counts
        metadata.pending_triggers = self.metadata.pending_triggers[1:]
        if len(carried_rows):
            metadata.part_starts = [
                (int(carried_rows.searchsorted(row)), gap)
                for row, gap in self.metadata.part_starts
                if row > carried_rows[0]
            ]
            metadata.names = self.metadata.names
            metadata.restored_session = self.metadata.restored_session
        self._segment.append_record(verdict)
        self._segment.flush()
        self._segment.sync_to_disk()
        return self._rotate_segment(metadata, self.buffer.iter_chunks(carried_rows))

    def move_to_quarantine(self, requester_id: int = NO_SENDER) -> Path | None:
        """Move the buffer to a quarantine file and return its path, or None if it is empty.

        The path is acknowledged to `requester_id` and to each sender with vectors in the file.
        """
        metadata = self._make_empty_metadata()
        path = None
        if self.buffer.row_count:
            path = self.copy_to_quarantine()
            for sender_id, state in self.metadata.sender_states.items():
                if state.has_buffered_vectors or sender_id == requester_id:
                    next_state = metadata.sender_states[sender_id]
                    metadata.sender_states[sender_id] = replace(
                        next_state, quarantine_path=str(path)
                    )
        try:
            self._replace_segment(metadata)
        except OSError:
            if path:
                path.unlink(missing_ok=True)
            raise
        return path

    def copy_to_quarantine(self, directory: Path | None = None) -> Path:
        """Write the buffer to a new file in `directory`, by default the quarantine directory."""
        path = make_quarantine_path(QuarantineKind.CALIBRATION, directory)
        owner_directory = self._journal.owner_directory
        names = self.metadata.names
        write_quarantine_file(self.buffer, path, self.session_name, owner_directory, names=names)
        return path

    def prepend_vectors(self, chunks: Iterable[Vectors], **changes: Any) -> None:
        """Atomically put `chunks` before the buffered rows, and apply `changes` to `metadata`."""
        metadata = replace(self.metadata, **changes)

        def iter_all_chunks() -> Iterator[Vectors]:
            added_count = 0
            itemsize = self.buffer.itemsize if self.buffer.row_count else 4
            for vectors in chunks:
                added_count += vectors.row_count
                itemsize = max(itemsize, vectors.itemsize)
                yield vectors.to_float64() if itemsize == 8 else vectors
            for vectors in self._iter_chunks():
                yield vectors.to_float64() if itemsize == 8 else vectors
            # `create_segment` writes the metadata after the last chunk.
            counts = metadata.rejected_counts
            metadata.rejected_counts = {row + added_count: counts[row] for row in counts}
            metadata.part_starts = [(row + added_count, gap) for row, gap in metadata.part_starts]

        self._replace_segment(metadata, iter_all_chunks())

    def store_repruned_batch(self, source: ClosedBatch, verdict: VerdictRecord) -> ClosedBatch:
        """Store a copy of the rows of `source` with `verdict`, under the open batch's number."""
        metadata = BatchMetadata(
            self.metadata.batch_number, session_id=source.session, source_batch=source.number
        )
        segment = self._journal.create_segment(metadata, source.iter_received_chunks())
        try:
            segment.append_record(verdict)
            segment.flush()
            segment.sync_to_disk()
        except OSError:
            segment.release_files()
            self._journal.delete_segment(segment.log_path)
            raise
        self.metadata.batch_number += 1
        self.log_metadata()
        return ClosedBatch.from_segment(segment, verdict, source.session)

    def release_files(self) -> None:
        self._segment.release_files()
        self._journal.release_files()

    def _make_empty_metadata(self, keep_senders_buffered: bool = False) -> BatchMetadata:
        """Return the metadata without its row-dependent fields. Schedule acknowledgements."""
        metadata = self.metadata
        sender_states = dict(metadata.sender_states)
        for sender_id, state in metadata.sender_states.items():
            if state.has_buffered_vectors:
                sender_states[sender_id] = replace(
                    state, has_buffered_vectors=keep_senders_buffered
                )
                self.unacknowledged_senders.add(sender_id)
        return BatchMetadata(
            batch_number=metadata.batch_number,
            session_id=metadata.session_id,
            pending_triggers=metadata.pending_triggers,
            sender_states=sender_states,
            resumed_files=metadata.resumed_files,
            box=metadata.box,
        )

    def _iter_chunks(self) -> Iterator[Vectors]:
        return self.buffer.iter_chunks(np.arange(self.buffer.row_count))

    def _replace_segment(
        self, metadata: BatchMetadata, initial_chunks: Iterable[Vectors] = ()
    ) -> None:
        """Switch to a new segment, and delete the old one."""
        old_segment = self._rotate_segment(metadata, initial_chunks)
        old_segment.release_files()
        self._journal.delete_segment(old_segment.log_path)

    def _rotate_segment(
        self, metadata: BatchMetadata, initial_chunks: Iterable[Vectors]
    ) -> Segment:
        """Switch to a new segment, and return the old one."""
        old_segment = self._segment
        self._segment = self._journal.create_segment(metadata, initial_chunks, sync_rows=True)
        self.metadata = metadata
        self.buffer = self._segment.buffer
        self.buffer_id = generate_token()
        self._dirty_rejection_rows = set()
        self._committed_log_size = None
        for trigger in metadata.pending_triggers:
            trigger.checked_row_count = 0
        return old_segment
