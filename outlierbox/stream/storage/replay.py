"""Reads the valid prefix of one segment, without modifying its files."""

import re
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_intdigest as compute_checksum

from ..._utils.errors import InputError, format_parameter
from ..protocol.messages import Vectors
from .append_files import AppendBuffer, AppendFile
from .buffer import VectorBuffer
from .journal import JOURNAL_VERSION, Segment
from .records import (
    BatchMetadata,
    Record,
    RowsRecord,
    Tombstone,
    VerdictRecord,
    iter_valid_records,
)

TOMBSTONE_SEARCH_BYTES = 64  # a tombstone is always at the end of a log


@dataclass
class ReplayedSegment:
    """The state that the first `valid_log_size` bytes of a log describe.

    Attributes
    ----------
    verdict : VerdictRecord or None
        Set only if it is the last valid record, since any later record supersedes it.
    has_torn_tail : bool
        Whether the log or the values file continues beyond the valid prefix.
    is_corrupt : bool
        Whether valid records follow the damage, which a torn write cannot cause.
    """

    segment: Segment
    valid_log_size: int = 0
    metadata: BatchMetadata | None = None
    verdict: VerdictRecord | None = None
    has_torn_tail: bool = False
    is_corrupt: bool = False


def replay_segment(log_path: Path) -> ReplayedSegment | None:
    """Replay the log at `log_path`. Return None if it ends with a tombstone."""
    log_content = log_path.read_bytes()
    first_record_offset = _parse_signature(log_content, log_path)
    last_records = iter_valid_records(log_content[-TOMBSTONE_SEARCH_BYTES:])
    if any(isinstance(record, Tombstone) for _, _, record in last_records):
        return None

    values_path = log_path.with_suffix(".values")
    values_size = values_path.stat().st_size if values_path.exists() else 0
    values = memoryview(AppendFile(values_path, values_size).view_bytes())
    values_offset = 0
    buffer = VectorBuffer(AppendBuffer())
    replayed = ReplayedSegment(Segment(buffer), first_record_offset)
    records = iter_valid_records(log_content)
    for start, end, record in records:
        if start != replayed.valid_log_size:
            replayed.is_corrupt = True
            break
        if isinstance(record, RowsRecord):
            vectors = _read_vectors(record, values, values_offset)
            if vectors is None or not buffer.is_compatible(vectors):
                replayed.is_corrupt = any(records)
                break
            buffer.append_metadata(vectors)
            values_offset += len(vectors.values)
        _apply_record(replayed, record)
        replayed.valid_log_size = end

    log_size = replayed.valid_log_size
    replayed.has_torn_tail = log_size < len(log_content) or values_offset < values_size
    buffer.store = AppendFile(values_path, values_offset)
    replayed.segment = Segment(buffer, AppendFile(log_path, log_size))
    return replayed


def _parse_signature(log_content: bytes, log_path: Path) -> int:
    """Return the length of the signature line, or 0 if it is missing. Check its version."""
    signature = re.match(rb"outlierbox journal (\d{1,9})\n", log_content)
    if not signature:
        return 0
    version = int(signature[1])
    if version > JOURNAL_VERSION:
        raise InputError(
            f"{log_path} is a journal of version {version}, but this outlierbox reads up to "
            f"version {JOURNAL_VERSION}; upgrade outlierbox, or pass another "
            f"{format_parameter('journal')}"
        )
    return signature.end()


def _read_vectors(record: RowsRecord, all_values: memoryview, offset: int) -> Vectors | None:
    """Return the vectors of `record`, or None if their values are truncated or damaged."""
    size = record.row_count * record.column_count * record.itemsize
    values = all_values[offset : offset + size]
    if len(values) != size or compute_checksum(values) != record.checksum:
        return None
    return Vectors(
        values,
        record.row_count,
        record.column_count,
        record.itemsize,
        record.times,
        record.labels,
        record.groups,
        is_binary=record.is_binary,
    )


def _apply_record(replayed: ReplayedSegment, record: Record) -> None:
    metadata = replayed.metadata
    replayed.verdict = record if isinstance(record, VerdictRecord) else None
    if isinstance(record, BatchMetadata):
        if metadata:  # later records hold only the changed entries of these two mappings
            metadata.sender_states.update(record.sender_states)
            metadata.rejected_counts.update(record.rejected_counts)
            record.sender_states = metadata.sender_states
            record.rejected_counts = metadata.rejected_counts
        replayed.metadata = record
    elif isinstance(record, RowsRecord) and metadata and record.sender_id:
        sender_state = metadata.touch_sender_state(record.sender_id)
        sender_state.sequence = record.sequence
        sender_state.has_buffered_vectors = True
        sender_state.session_id = metadata.session_id
