"""Append-only byte stores, in memory or in a file. Appended bytes are stored only by `flush`."""

import mmap
import os
from pathlib import Path
from typing import override

from ..._utils.filesystem import open_private
from ..protocol.messages import BytesLike


class AppendBuffer:
    """An append-only store in memory.

    Attributes
    ----------
    stored_size : int
        Bytes that have been flushed.
    pending_size : int
        Bytes that have been appended but not flushed.
    """

    def __init__(self) -> None:
        self.stored_size = 0
        self.pending_size = 0
        self._pending_chunks: list[BytesLike] = []
        self._stored_chunks: list[bytes] = []

    def append(self, data: BytesLike) -> None:
        self._pending_chunks.append(data)
        self.pending_size += len(data)

    def flush(self) -> None:
        """Store the pending bytes. After an OSError they are still pending, so retrying is safe."""
        chunks = self._pending_chunks
        if not chunks:
            return
        self._write_bytes(chunks[0] if len(chunks) == 1 else b"".join(chunks))
        self.stored_size += self.pending_size
        self._pending_chunks = []
        self.pending_size = 0

    def view_bytes(self) -> BytesLike | mmap.mmap:
        """Return all bytes, including pending ones that cannot be flushed to a full disk."""
        try:
            self.flush()
        except OSError:
            return b"".join([self._view_stored_bytes(), *self._pending_chunks])
        return self._view_stored_bytes()

    def is_deleted(self) -> bool:
        """Return whether another program has deleted the underlying file."""
        return False

    def release_file(self) -> None:
        """Close the file descriptor and the memory map. They are reopened on demand."""

    def _write_bytes(self, data: BytesLike) -> None:
        self._stored_chunks.append(bytes(data))

    def _view_stored_bytes(self) -> BytesLike | mmap.mmap:
        self._stored_chunks = [b"".join(self._stored_chunks)]
        return self._stored_chunks[0]


class AppendFile(AppendBuffer):
    """An append-only file that only its owner can read.

    The first `stored_size` bytes at `path` are valid. The next write truncates any further ones.
    """

    def __init__(self, path: Path, stored_size: int = 0) -> None:
        super().__init__()
        self.path = path
        self.stored_size = stored_size
        self._descriptor: int | None = None
        self._memory_map: mmap.mmap | None = None
        self._may_have_torn_write = True

    def open_descriptor(self) -> int:
        """Open the file if necessary. While it is open, its content survives an unlink."""
        if self._descriptor is None:
            self._descriptor = open_private(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        return self._descriptor

    @override
    def is_deleted(self) -> bool:
        is_unlinked = self._descriptor is not None and not os.fstat(self._descriptor).st_nlink
        return is_unlinked and not self.path.exists()  # some file systems always report 0 links

    @override
    def release_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._memory_map = None

    @override
    def _write_bytes(self, data: BytesLike) -> None:
        try:
            descriptor = self.open_descriptor()
            if self._may_have_torn_write and os.fstat(descriptor).st_size > self.stored_size:
                self._memory_map = None  # Windows cannot truncate a mapped file
                os.ftruncate(descriptor, self.stored_size)
            self._may_have_torn_write = True
            remaining = memoryview(data)
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]
            self._may_have_torn_write = False
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    @override
    def _view_stored_bytes(self) -> BytesLike | mmap.mmap:
        size = self.stored_size
        if not size:
            return b""
        if self._memory_map is None or len(self._memory_map) != size:
            source = self.path if self._descriptor is None else self._descriptor
            with open(source, "rb", closefd=self._descriptor is None) as file:
                self._memory_map = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        return self._memory_map
