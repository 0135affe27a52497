"""The write-ahead journal: one segment per batch, from which a box recovers after a crash.

A segment is a file of raw values, which can be memory-mapped, and a log of checksummed records
that describe them. The checkpoint file, `confirmed`, holds the length of the newest log, so that
recovery can distinguish lost records from a torn write. docs/reliability.md specifies the format.
"""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as compute_checksum

from ..._utils.filesystem import make_private_directory, open_private
from ..protocol.identifiers import NO_SENDER
from ..protocol.messages import Vectors
from .append_files import AppendBuffer, AppendFile
from .buffer import VectorBuffer
from .records import BatchMetadata, Record, RowsRecord, SessionLiveness, Tombstone, encode_record
from .syncing import BackgroundSyncer, sync_files

JOURNAL_VERSION = 3
LOG_SIGNATURE = b"outlierbox journal %d\n" % JOURNAL_VERSION
SEGMENT_SUFFIXES = (".log", ".values", ".state")  # in the order of deletion
CHECKPOINT_FILE_NAME = "confirmed"
# The segment number, its log size, and the fields of `SessionLiveness`. A checksum follows.
CHECKPOINT_BODY = struct.Struct("<QQddd?")


class JournalCheckpoint(NamedTuple):
    """The open segment at the last commit, and the number of bytes written to its log."""

    segment_number: int
    log_size: int
    liveness: SessionLiveness


class Segment:
    """The vectors of one batch and their log. A segment in memory has no `log`."""

    def __init__(self, buffer: VectorBuffer, log: AppendFile | None = None) -> None:
        self.buffer = buffer
        self.log = log

    @property
    def log_path(self) -> Path | None:
        return self.log.path if self.log else None

    def append_vectors(
        self, vectors: Vectors, sender_id: int = NO_SENDER, sequence: int = 0
    ) -> None:
        self.buffer.append_vectors(vectors)
        if self.log:
            record = RowsRecord(
                compute_checksum(vectors.values),
                vectors.row_count,
                vectors.column_count,
                vectors.itemsize,
                vectors.is_binary,
                None if vectors.times is None else bytes(vectors.times),
                vectors.labels,
                vectors.groups,
                sender_id,
                sequence,
            )
            self.log.append(encode_record(record))

    def append_record(self, record: Record) -> None:
        if self.log:
            self.log.append(encode_record(record))

    def flush(self) -> None:
        """Write the values before the log, so that no record refers to unwritten values."""
        self.buffer.store.flush()
        if self.log:
            self.log.flush()

    def sync_to_disk(self) -> None:
        """Force the flushed bytes to the disk. Any thread may call this."""
        if self.log:
            sync_files([self.log.path.with_suffix(".values"), self.log.path])

    def is_deleted(self) -> bool:
        return self.buffer.store.is_deleted() or bool(self.log and self.log.is_deleted())

    def release_files(self) -> None:
        self.buffer.store.release_file()
        if self.log:
            self.log.release_file()


class Journal:
    """Creates and deletes segments, and writes the checkpoint.

    Parameters
    ----------
    directory : Path, optional
        Where the segments are stored. Without it, they stay in memory.
    owner_directory : Path, optional
        Identifies the box in its quarantine files if there is no `directory`: the directory that
        its journal would have.
    """

    def __init__(self, directory: Path | None = None, owner_directory: Path | None = None) -> None:
        self.directory = directory
        self.owner_directory = directory or owner_directory
        self.last_segment_number = 0
        self._checkpoint_descriptor: int | None = None
        self._pending_deletions: list[Path] = []
        self._syncer = BackgroundSyncer()

    def create_segment(
        self,
        metadata: BatchMetadata,
        initial_chunks: Iterable[Vectors] = (),
        sync_rows: bool = False,
    ) -> Segment:
        """Create the next segment atomically.

        Recovery ignores a segment without metadata, so `metadata` follows `initial_chunks`.
        With `sync_rows`, those are on the disk afterwards, so that their source may be deleted.
        """
        self.last_segment_number += 1
        if self.directory:
            self._pending_deletions = [
                path for path in self._pending_deletions if not delete_segment_files(path)
            ]
            log_name = f"segment-{self.last_segment_number:010}.log"
            log = AppendFile(make_private_directory(self.directory) / log_name)
            log.append(LOG_SIGNATURE)
            segment = Segment(VectorBuffer(AppendFile(log.path.with_suffix(".values"))), log)
        else:
            segment = Segment(VectorBuffer(AppendBuffer()))
        try:
            for vectors in initial_chunks:
                segment.append_vectors(vectors)
                segment.flush()
            segment.append_record(metadata)
            segment.flush()
            if sync_rows and segment.buffer.row_count:
                segment.sync_to_disk()
        except BaseException:
            segment.release_files()
            self.delete_segment(segment.log_path)
            raise
        return segment

    def write_checkpoint(self, segment: Segment, liveness: SessionLiveness) -> None:
        """Record that the open `segment` has been flushed up to its current log size."""
        if not (self.directory and segment.log):
            return
        body = CHECKPOINT_BODY.pack(
            parse_segment_number(segment.log.path),
            segment.log.stored_size,
            liveness.recorded_at,
            liveness.idle_seconds,
            liveness.grace_seconds,
            liveness.has_raw_producer,
        )
        try:
            descriptor = self._checkpoint_descriptor
            if descriptor is None or not os.fstat(descriptor).st_nlink:
                self._close_checkpoint()
                path = self.directory / CHECKPOINT_FILE_NAME
                descriptor = open_private(path, os.O_WRONLY | os.O_CREAT)
                self._checkpoint_descriptor = descriptor
            os.lseek(descriptor, 0, os.SEEK_SET)
            os.write(descriptor, body + _encode_checksum(body))
        except OSError as error:
            path = self.directory / CHECKPOINT_FILE_NAME
            raise OSError(error.errno, error.strerror, str(path)) from None
        self._syncer.schedule_sync(segment.log.path, segment.buffer.store.stored_size)

    def delete_segment(self, log_path: Path | None) -> None:
        """Never raises: `create_segment` retries files that another program holds open."""
        if log_path and not delete_segment_files(log_path):
            self._pending_deletions.append(log_path)

    def release_files(self) -> None:
        self._syncer.stop_thread()
        self._close_checkpoint()

    def _close_checkpoint(self) -> None:
        if self._checkpoint_descriptor is not None:
            os.close(self._checkpoint_descriptor)
        self._checkpoint_descriptor = None


def read_checkpoint(directory: Path) -> JournalCheckpoint | None:
    """Return the checkpoint of the journal in `directory`; None if it is missing or damaged."""
    try:
        content = (directory / CHECKPOINT_FILE_NAME).read_bytes()
    except FileNotFoundError:
        return None
    body = content[: CHECKPOINT_BODY.size]
    if not content.startswith(_encode_checksum(body), CHECKPOINT_BODY.size):
        return None
    segment_number, log_size, *liveness_fields = CHECKPOINT_BODY.unpack(body)
    return JournalCheckpoint(segment_number, log_size, SessionLiveness(*liveness_fields))


def parse_segment_number(path: Path) -> int:
    """Return N of a file named `segment-N.*`, where N has ten digits."""
    return int(path.name[8:18])


def get_segment_path(log_path: Path, suffix: str) -> str:
    """Return the path of a segment's file with `suffix`; ten times faster than `with_suffix`."""
    return str(log_path).removesuffix(".log") + suffix


def delete_segment_files(log_path: Path) -> bool:
    """Return whether all files were deleted. A log that cannot be deleted gets a `Tombstone`."""
    is_deleted = True
    for suffix in SEGMENT_SUFFIXES:
        try:
            os.unlink(get_segment_path(log_path, suffix))  # noqa: PTH108
        except FileNotFoundError:
            pass
        except OSError:
            is_deleted = False
            if suffix == ".log":
                with suppress(OSError), log_path.open("ab") as file:
                    file.write(encode_record(Tombstone()))
    return is_deleted


def _encode_checksum(body: bytes) -> bytes:
    return compute_checksum(body).to_bytes(8, "little")
