"""An append-only journal of an LSL calibration, for recovery after a crash.

The file is one line of JSON (`JournalHeader`), followed by records. Each record is its payload's
length and CRC-32, as little-endian uint32, and then a `_StoredChunk` in MessagePack.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

import msgspec
import numpy as np

from ..._utils.errors import make_damaged_file_error, prefix_errors
from ..._utils.filesystem import write_atomically
from ..._utils.types import FloatArray
from ..._utils.versioning import VersionedFile, decode_versioned_json
from ...recording import Event

FORMAT_NAME = "outlierbox-lsl-journal"
FORMAT_VERSION = 1
RECORD_HEADER = struct.Struct("<II")
STORED_DTYPE = np.dtype("<f8")


class JournalHeader(VersionedFile):
    """Identifies the stream. LSL assigns a new `uid` each time an outlet is created."""

    uid: str = msgspec.field(name="uid")
    carries: str = msgspec.field(name="carries")
    rate: float = msgspec.field(name="rate")
    channels: list[str] = msgspec.field(name="channels")


class _StoredChunk(msgspec.Struct, array_like=True):
    """Stored by position, like each `Event`: never reorder the fields."""

    values: bytes
    times: bytes
    events: list[Event]


class LslJournal:
    """A journal file with a copy of its content in memory. Use `create_file` or `read_file`."""

    def __init__(self, path: Path, header: JournalHeader) -> None:
        self.path = path
        self.header = header
        self.sample_count = 0
        self.events: list[Event] = []
        self._chunks: list[_StoredChunk] = []
        self._valid_size = 0  # in bytes, up to the end of the last valid record

    @classmethod
    def create_file(
        cls, path: Path, uid: str, carries: str, rate: float, channels: list[str]
    ) -> Self:
        """Write an empty journal, replacing any file at `path`."""
        header = JournalHeader(FORMAT_NAME, FORMAT_VERSION, uid, carries, rate, channels)
        journal = cls(path, header)
        with write_atomically(path, private=True) as temporary_path:
            journal._valid_size = temporary_path.write_bytes(msgspec.json.encode(header) + b"\n")
        return journal

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read a journal up to its first truncated or corrupt record."""
        with path.open("rb") as file, prefix_errors(path):
            try:
                header = decode_versioned_json(
                    file.readline(), JournalHeader, FORMAT_NAME, FORMAT_VERSION
                )
            except msgspec.DecodeError as error:
                raise make_damaged_file_error("an LSL journal", error) from None
            journal = cls(path, header)
            journal._valid_size = file.tell()
            for payload in _read_valid_payloads(file):
                journal._cache_chunk(msgspec.msgpack.decode(payload, type=_StoredChunk))
                journal._valid_size = file.tell()
        return journal

    @property
    def values(self) -> FloatArray:
        """All samples, shape (samples, channels)."""
        values = np.frombuffer(b"".join(chunk.values for chunk in self._chunks), STORED_DTYPE)
        return values.reshape(-1, len(self.header.channels))

    @property
    def times(self) -> FloatArray:
        """The LSL timestamp of each sample, in seconds."""
        return np.frombuffer(b"".join(chunk.times for chunk in self._chunks), STORED_DTYPE)

    def append_chunk(self, values: FloatArray, times: FloatArray, events: list[Event]) -> None:
        """Append `values`, shape (samples, channels), with their `times` and the new `events`."""
        chunk = _StoredChunk(
            values.astype(STORED_DTYPE).tobytes(), times.astype(STORED_DTYPE).tobytes(), events
        )
        self._cache_chunk(chunk)
        payload = msgspec.msgpack.encode(chunk)
        record = RECORD_HEADER.pack(len(payload), zlib.crc32(payload)) + payload
        with self.path.open("r+b") as file:
            file.seek(self._valid_size)
            file.truncate()  # remove a partial record that a crash left
            self._valid_size += file.write(record)

    def _cache_chunk(self, chunk: _StoredChunk) -> None:
        self.sample_count += len(chunk.times) // STORED_DTYPE.itemsize
        self.events += chunk.events
        self._chunks.append(chunk)


def _read_valid_payloads(file: IO[bytes]) -> Iterator[bytes]:
    while True:
        record_header = file.read(RECORD_HEADER.size)
        if len(record_header) < RECORD_HEADER.size:
            return
        length, checksum = RECORD_HEADER.unpack(record_header)
        payload = file.read(length)
        if not length or zlib.crc32(payload) != checksum:
            return
        yield payload
