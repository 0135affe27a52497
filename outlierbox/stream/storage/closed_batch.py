"""Closed batches. Each has a segment, and a `.state` file with its delivery state."""

import math
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Self

import numpy as np

from ..._utils.arrays import view_bytes
from ..._utils.filesystem import open_private
from ..._utils.types import Array, BoolArray, IndexArray
from ...core import Bounds
from ..protocol.batch_details import BatchDetails, repair_vectors
from ..protocol.identifiers import SessionId
from ..protocol.messages import Vectors
from .buffer import VectorBuffer
from .journal import Segment, get_segment_path
from .records import BatchState, DeliveryRecord, VerdictRecord, encode_record, iter_valid_records
from .replay import replay_segment


class ClosedBatch:
    """A pruned batch, whose vectors are loaded on demand.

    Methods that read vectors raise OSError if the segment is damaged.

    Attributes
    ----------
    delivery_record : DeliveryRecord
        The mutable delivery state, which `save_delivery_record` stores.
    path : Path or None
        The log of its segment; None for a batch in memory.
    token : int
        Identifies the batch among those of all boxes.
    offer_deadline : float
        The monotonic time at which the offer ends, whichever consumers have taken the batch.
    """

    def __init__(self, delivery_record: DeliveryRecord, path: Path | None) -> None:
        self.delivery_record = delivery_record
        self.path = path
        self.token = delivery_record.token
        self.completion = delivery_record.completion
        self.offer_deadline = -math.inf
        self._content: tuple[Segment, VerdictRecord] | None = None
        self._repairing_bounds: Bounds | None = None

    @classmethod
    def from_segment(cls, segment: Segment, verdict: VerdictRecord, session_id: SessionId) -> Self:
        """Create an offered batch whose content is already loaded."""
        if not verdict.completion.closed:  # version 1 did not store it
            verdict.completion.closed = format_iso_timestamp(verdict.closed_at)
        delivery_record = DeliveryRecord(
            token=verdict.token,
            completion=verdict.completion,
            session_id=session_id,
            byte_count=segment.buffer.byte_count,
            is_binary=segment.buffer.is_binary,
            updated_at=verdict.closed_at,
        )
        batch = cls(delivery_record, segment.log_path)
        batch._content = segment, verdict
        return batch

    @classmethod
    def from_state_file(cls, log_path: Path) -> Self | None:
        """Read the `.state` file beside `log_path`; None if it is missing or has no record."""
        try:
            content = log_path.with_suffix(".state").read_bytes()
        except FileNotFoundError:
            return None
        records = [record for _, _, record in iter_valid_records(content)]
        if records and isinstance(records[-1], DeliveryRecord):
            return cls(records[-1], log_path)
        return None

    @property
    def number(self) -> int:
        return self.completion.batch

    @property
    def state(self) -> BatchState:
        return self.delivery_record.state

    @property
    def session(self) -> SessionId:
        return self.delivery_record.session_id

    @property
    def is_binary(self) -> bool:
        """Whether every vector arrived in a binary message."""
        return self.delivery_record.is_binary

    @property
    def buffer(self) -> VectorBuffer:
        segment, _ = self._load_content()
        return segment.buffer

    @property
    def details(self) -> BatchDetails | None:
        _, verdict = self._load_content()
        return verdict.details

    def is_available(self) -> bool:
        """Return False if the batch's log has been deleted."""
        return self.path is None or self.path.exists()

    def save_delivery_record(self) -> None:
        """Append to the `.state` file, as Windows cannot replace a file that a scanner reads."""
        if self.path:
            state_path = get_segment_path(self.path, ".state")
            with open(state_path, "ab", buffering=0, opener=open_private) as file:
                file.write(encode_record(self.delivery_record))

    def read_part(self, start: int) -> tuple[Vectors, int | None]:
        """Return a chunk of the kept vectors, and the `start` of the next chunk if there is one.

        `start` is a byte offset in the keep mask, 0 for the first chunk. The last chunk is empty
        only if no vector was kept.
        """
        segment, verdict = self._load_content()
        stop = start + math.ceil(segment.buffer.rows_per_chunk / 8)
        keep_bits = np.frombuffer(verdict.keep_bits[start:stop], np.uint8)
        row_indices = np.flatnonzero(np.unpackbits(keep_bits)) + 8 * start
        vectors = segment.buffer.take_rows(row_indices)
        if self.completion.repaired_count and verdict.details:
            self._repairing_bounds = self._repairing_bounds or verdict.details.load_bounds()
            assert self._repairing_bounds
            vectors = repair_vectors(vectors, self._repairing_bounds.repair_block)
        indices_in_batch = row_indices - self.get_deferred_rows().searchsorted(row_indices)
        vectors.index = view_bytes(indices_in_batch, "<i8")
        vectors.batch_number = self.number
        has_more_rows = bool(verdict.keep_bits[stop:].lstrip(b"\0"))
        return vectors, stop if has_more_rows else None

    def iter_parts(self) -> Iterator[Vectors]:
        """Yield all kept vectors, in chunks."""
        start: int | None = 0
        while start is not None:
            vectors, start = self.read_part(start)
            yield vectors

    def iter_received_chunks(self) -> Iterator[Vectors]:
        """Return all vectors of the batch as they were received, kept or discarded."""
        return self.buffer.iter_chunks(self.get_row_indices())

    def get_row_indices(self) -> IndexArray:
        """Return the indices in `buffer` of all rows of the batch, kept or discarded."""
        deferred_rows = self.get_deferred_rows()
        return np.delete(np.arange(self.completion.received + len(deferred_rows)), deferred_rows)

    def get_keep_mask(self) -> BoolArray:
        """Return, for each row of `get_row_indices`, whether it was kept."""
        _, verdict = self._load_content()
        bits = np.unpackbits(np.frombuffer(verdict.keep_bits, np.uint8))
        return bits[self.get_row_indices()].astype(bool)

    def release_files(self) -> None:
        if self._content:
            segment, _ = self._content
            segment.release_files()

    def unload_content(self) -> None:
        """Release the files, and free the times, labels and groups if they can be reloaded."""
        self.release_files()
        if self.path:
            self._content = None
            self._repairing_bounds = None

    def get_deferred_rows(self) -> Array:
        """Return the indices in `buffer` of the rows that were left for the next batch."""
        _, verdict = self._load_content()
        return np.frombuffer(verdict.deferred_rows, "<i8")

    def _load_content(self) -> tuple[Segment, VerdictRecord]:
        if self._content is None:
            assert self.path
            replayed = replay_segment(self.path)
            if not (replayed and replayed.verdict and replayed.verdict.token == self.token):
                raise OSError(f"the files of batch {self.number} are damaged: {self.path}")
            self._content = replayed.segment, replayed.verdict
        return self._content


def format_iso_timestamp(unix_time: float) -> str:
    """Format `unix_time` in ISO 8601, as local time with its UTC offset."""
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")
