"""The vectors of one batch: values in a file or in memory; times, labels and groups in memory."""

import struct
from array import array
from collections.abc import Iterator

import numpy as np

from ..._utils.arrays import view_bytes
from ..._utils.types import Array, FloatArray, IndexArray
from ...core.labels import Labels
from ..protocol.messages import FLOAT_DTYPES, LabelOrGroup, Vectors
from .append_files import AppendBuffer

CHUNK_BYTES = 1 << 21  # bytes of values that are copied in one step
MISSING_TIME = struct.pack("<d", np.nan)
CODE_BYTES = 4
CATEGORY_OVERHEAD_BYTES = 128  # estimated memory of a distinct label or group, without its text


class CategoricalColumn:
    """Dictionary-encoded labels or groups. Code 0 is a missing value.

    Missing values at the end of the column are not stored, so readers pass the `row_count`.

    Attributes
    ----------
    field_name : str
        "label" or "group", for error messages.
    value_type : type or None
        `int` or `str`; None while every value is missing.
    """

    def __init__(self, field_name: str) -> None:
        self.field_name = field_name
        self.value_type: type | None = None
        self._code_by_category: dict[LabelOrGroup, int] = {None: 0}
        self._categories: list[LabelOrGroup] = [None]
        self._codes = array("i")

    def is_compatible(self, values: list[LabelOrGroup] | None) -> bool:
        """Return whether the column would still be all integers or all text with `values`."""
        return not values or not {int, str} <= {self.value_type, *map(type, values)}

    def append_values(self, start_row: int, values: list[LabelOrGroup]) -> int:
        """Store `values` from `start_row` on, and return the memory that they use, in bytes."""
        size = CODE_BYTES * len(values)
        for category in set(values).difference(self._code_by_category):
            self._code_by_category[category] = len(self._categories)
            self._categories.append(category)
            self.value_type = type(category)
            size += CATEGORY_OVERHEAD_BYTES + len(str(category))
        self._pad_codes(start_row)
        self._codes.fromlist([*map(self._code_by_category.__getitem__, values)])
        return size

    def take_values(self, row_indices: IndexArray, row_count: int) -> list[LabelOrGroup] | None:
        """Return the values at `row_indices`, or None if the column has no values at all."""
        if not self.value_type:
            return None
        codes = self._view_codes(row_count)[row_indices]
        return [self._categories[code] for code in codes.tolist()]

    def to_labels(self, row_count: int) -> Labels | None:
        """Return the first `row_count` values, or None if the column has no values at all."""
        if not self.value_type:
            return None
        categories = Labels.from_values(np.array(self._categories, object), len(self._categories))
        return categories.select_rows(self._view_codes(row_count))

    def _view_codes(self, row_count: int) -> Array:
        self._pad_codes(row_count)
        return np.frombuffer(self._codes, np.intc, row_count)

    def _pad_codes(self, row_count: int) -> None:
        if row_count > len(self._codes):
            self._codes.frombytes(bytes(CODE_BYTES * (row_count - len(self._codes))))


class VectorBuffer:
    """Vectors with one column count and one precision, whose values are kept in `store`.

    Attributes
    ----------
    byte_count : int
        The size of the values, times, labels and groups.
    is_binary : bool
        Whether every vector arrived in a binary message.
    """

    def __init__(self, store: AppendBuffer) -> None:
        self.store = store
        self.row_count = 0
        self.column_count = 0
        self.byte_count = 0
        self.itemsize = 8
        self.is_binary = True
        self.labels = CategoricalColumn("label")
        self.groups = CategoricalColumn("group")
        self._times = bytearray()

    @property
    def rows_per_chunk(self) -> int:
        return max(CHUNK_BYTES // max(self.column_count * self.itemsize, 64), 1)

    def is_compatible(self, vectors: Vectors) -> bool:
        """Return whether `vectors` match the column count and the label and group types."""
        if self.row_count and vectors.column_count != self.column_count:
            return False
        has_compatible_labels = self.labels.is_compatible(vectors.labels)
        return has_compatible_labels and self.groups.is_compatible(vectors.groups)

    def append_vectors(self, vectors: Vectors) -> None:
        self.store.append(vectors.values)
        self.append_metadata(vectors)

    def append_metadata(self, vectors: Vectors) -> None:
        """Add the rows of `vectors` without writing their values to `store`."""
        self.column_count = vectors.column_count
        self.itemsize = vectors.itemsize
        self.is_binary &= vectors.is_binary
        self.byte_count += len(vectors.values)
        if vectors.times is not None:
            self._pad_times()
            self._times += vectors.times
            self.byte_count += len(vectors.times)
        if vectors.labels:
            self.byte_count += self.labels.append_values(self.row_count, vectors.labels)
        if vectors.groups:
            self.byte_count += self.groups.append_values(self.row_count, vectors.groups)
        self.row_count += vectors.row_count

    def view_values(self) -> Array:
        """Return a read-only view of shape (row_count, column_count); of a file, a memory map."""
        flat_values = np.frombuffer(self.store.view_bytes(), FLOAT_DTYPES[self.itemsize])
        return flat_values.reshape(self.row_count, self.column_count)

    def copy_times(self, start_row: int = 0) -> FloatArray | None:
        """Return the times from `start_row` on, or None if no vector has a time."""
        times = self._view_times()
        return None if times is None else times[start_row:].copy()

    def take_rows(self, row_indices: IndexArray, with_values: bool = True) -> Vectors:
        """Copy the rows at `row_indices`; without `with_values`, only their metadata."""
        times = self._view_times()
        dtype = FLOAT_DTYPES[self.itemsize]
        return Vectors(
            view_bytes(self.view_values().take(row_indices, axis=0), dtype) if with_values else b"",
            len(row_indices),
            self.column_count,
            self.itemsize,
            None if times is None else view_bytes(times[row_indices], FLOAT_DTYPES[8]),
            self.labels.take_values(row_indices, self.row_count),
            self.groups.take_values(row_indices, self.row_count),
            is_binary=self.is_binary,
        )

    def iter_chunks(self, row_indices: IndexArray) -> Iterator[Vectors]:
        """Yield the rows at `row_indices`, `rows_per_chunk` at a time."""
        for start in range(0, len(row_indices), self.rows_per_chunk):
            yield self.take_rows(row_indices[start : start + self.rows_per_chunk])

    def _view_times(self) -> FloatArray | None:
        if not self._times:
            return None
        self._pad_times()
        return np.frombuffer(self._times, FLOAT_DTYPES[8])

    def _pad_times(self) -> None:
        missing_count = self.row_count - len(self._times) // len(MISSING_TIME)
        if missing_count:
            self._times += MISSING_TIME * missing_count
