"""Rows in a temporary file. They are read in blocks, as a memory map would stay resident."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from .._utils.arrays import view_bytes
from .._utils.types import Array
from ..core import Table, as_table
from ..core.table import BLOCK_VALUES, MIN_BLOCK_ROWS


class ValueFile:
    """An append-only table that any thread may read. It leaves no file behind."""

    def __init__(self, column_count: int, dtype: DTypeLike) -> None:
        self.column_count = column_count
        self.dtype = np.dtype(dtype)
        self.row_count = 0
        self.rows_per_block = max(BLOCK_VALUES // column_count, MIN_BLOCK_ROWS)
        self._lock = threading.Lock()  # guards the file position
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed when this object is collected)
        weakref.finalize(self, self._file.close)

    def append_rows(self, values: Array) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._file.write(view_bytes(values, self.dtype))
            self.row_count += len(values)

    def read_rows(self, start: int, stop: int) -> Array:
        """Return rows `start:stop`, which must exist."""
        row_bytes = self.column_count * self.dtype.itemsize
        with self._lock:
            self._file.seek(start * row_bytes)
            content = self._file.read((stop - start) * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(-1, self.column_count)

    def get_table(self, start: int = 0) -> Table:
        """Return the current rows from index `start` on. Later rows do not affect the result."""
        if self.row_count - start <= self.rows_per_block:
            return as_table(self.read_rows(start, self.row_count))
        return Table(_FileStore(self, start), range(self.column_count), self.dtype)


class _FileStore:
    """A `Store` of the rows of `file` from index `start` on, which reads one block at a time."""

    def __init__(self, file: ValueFile, start: int) -> None:
        row_count = file.row_count - start
        self.partition_edges = [*range(0, row_count, file.rows_per_block), row_count]
        self._file = file
        self._start = start

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        edges = [self._start + edge for edge in self.partition_edges]
        return [
            function(self._file.read_rows(edges[index], edges[index + 1]))
            for index, function in functions.items()
        ]
