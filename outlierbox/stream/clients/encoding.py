"""Validation of the arguments of `Sender.send`, and their encoding into binary frames."""

from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import make_slices, view_bytes
from ..._utils.errors import InputError, InvalidParameterError
from ..._utils.types import Array
from ...core.table import as_table
from ..protocol.codec import encode_binary
from ..protocol.messages import (
    FLOAT_DTYPES,
    INT64_RANGE,
    BytesLike,
    LabelOrGroup,
    Vectors,
    describe_column_mismatch,
    normalize_labels,
)

type CopiedRow = tuple[bytes, int, int, float | None, LabelOrGroup, LabelOrGroup]
"""One vector: values, column count, itemsize, time, label and group. A tuple, for speed."""

MAX_FRAME_BYTES = 1 << 19
MAX_FRAME_ROWS = 4096
MIN_FRAME_ROWS = 32  # fewer rows are queued singly, so that they can share a frame with others
MAX_CACHED_LABELS = 4096

_WIRE_DTYPES = frozenset(FLOAT_DTYPES.values())
_SCALAR_TIME_TYPES = frozenset([NoneType, float, int, np.float64, np.float32, np.int64, np.int32])
_SCALAR_TYPES = (int, float, str, np.generic)


class ValidatedVectors(NamedTuple):
    """A 2-D float array, and lists with one entry per row where they were given."""

    values: Array
    times: list[float | None] | None
    labels: list[LabelOrGroup] | None
    groups: list[LabelOrGroup] | None


class FrameEncoder:
    """Encodes the vectors of one `session`.

    `copy_single_row` and `copy_chunks` run in the caller's thread and raise all validation errors,
    so that `encode_rows` cannot fail in the transmitter's thread.
    """

    def __init__(self, session: str) -> None:
        self._session = session
        self._names: list[str] | None = None  # of the first data frame
        self._label_cache = _LabelCache("label")
        self._group_cache = _LabelCache("group")

    def copy_single_row(self, X: Any, times: Any, labels: Any, groups: Any) -> CopiedRow | None:
        """Copy one float vector with scalar metadata; return None for any other input.

        This is the fast path of `copy_chunks`, at about a tenth of its CPU time per vector.
        """
        if type(X) is list and X and type(X[0]) is float:
            X = np.array(X)
        is_float_vector = type(X) is np.ndarray and X.ndim == 1 and X.dtype in _WIRE_DTYPES
        if not is_float_vector or type(times) not in _SCALAR_TIME_TYPES:
            return None
        try:
            label = self._label_cache[labels]
            group = self._group_cache[groups]
        except TypeError:  # a list or an array is unhashable
            return None
        column_count = len(X)
        if not column_count:
            return None
        time = None if times is None else float(times)
        return X.tobytes(), column_count, X.itemsize, time, label, group

    def copy_chunks(
        self, X: Any, times: Any, labels: Any, groups: Any
    ) -> Iterator[tuple[Sequence[CopiedRow | bytearray], int]]:
        """Copy any input a chunk at a time. Yield its rows or its frame, and its size in bytes."""
        values, *metadata = validate_vectors(X, labels, times, groups)
        names = _get_column_names(X)
        if names:
            values = self._align_columns(values, names)
        row_count, column_count = values.shape
        itemsize = values.itemsize
        for rows in make_slices(row_count, _compute_rows_per_frame(column_count, itemsize)):
            chunk = values[rows]
            chunk_metadata: list[Any] = [entries and entries[rows] for entries in metadata]
            if len(chunk) < MIN_FRAME_ROWS:
                row_fields = (
                    map(np.ndarray.tobytes, chunk),
                    repeat(column_count),
                    repeat(itemsize),
                    *[entries or repeat(None) for entries in chunk_metadata],
                )
                yield list(zip(*row_fields, strict=False)), chunk.nbytes
            else:
                chunk_bytes = view_bytes(chunk, chunk.dtype)
                frame = self._encode_frame(chunk_bytes, column_count, itemsize, *chunk_metadata)
                yield [frame], chunk.nbytes

    def encode_rows(self, rows: Sequence[CopiedRow]) -> Iterator[bytearray]:
        """Merge consecutive `rows` with the same column count and itemsize into frames."""
        for (column_count, itemsize), run in groupby(rows, itemgetter(1, 2)):
            run_rows = list(run)
            rows_per_frame = _compute_rows_per_frame(column_count, itemsize)
            for frame_rows in make_slices(len(run_rows), rows_per_frame):
                values, _, _, *metadata = zip(*run_rows[frame_rows], strict=True)
                times, labels, groups = (
                    None if entries.count(None) == len(entries) else list(entries)
                    for entries in metadata
                )
                yield self._encode_frame(
                    b"".join(values), column_count, itemsize, times, labels, groups
                )

    def _align_columns(self, values: Array, names: list[str]) -> Array:
        """Return the columns of `values` in the order of the first data frame's."""
        if len(set(names)) < len(names):
            raise InputError("the columns of X must have distinct names")
        expected_names = self._names = self._names or names
        if names == expected_names:
            return values
        if set(names) != set(expected_names):
            raise InputError(describe_column_mismatch(names, expected_names))
        index_by_name = {name: index for index, name in enumerate(names)}
        return values[:, [index_by_name[name] for name in expected_names]]

    def _encode_frame(
        self,
        values: BytesLike,
        column_count: int,
        itemsize: int,
        times: list[float | None] | None,
        labels: list[LabelOrGroup] | None,
        groups: list[LabelOrGroup] | None,
    ) -> bytearray:
        row_count = len(values) // (column_count * itemsize)
        vectors = Vectors(values, row_count, column_count, itemsize, None, labels, groups)
        vectors.session = self._session
        if self._names and len(self._names) == column_count:
            vectors.names = self._names
        if times:
            time_array = np.array(times, FLOAT_DTYPES[8])  # None becomes NaN
            vectors.times = view_bytes(time_array, FLOAT_DTYPES[8])
        return encode_binary(vectors)


class _LabelCache(dict[Any, LabelOrGroup]):
    """Maps a scalar label or group to its wire value, and validates each distinct one once."""

    def __init__(self, field_name: str) -> None:
        self._field_name = field_name

    def __missing__(self, value: Any) -> LabelOrGroup:
        if len(self) >= MAX_CACHED_LABELS:
            self.clear()
        label = _validate_labels(value, 1, self._field_name)[0]
        self[value] = label
        return label


def validate_vectors(
    X: Any, labels: Any = None, times: Any = None, groups: Any = None
) -> ValidatedVectors:
    """Convert the arguments of `Sender.send` to their wire types, or raise InputError."""
    values = _to_float_array(X)
    row_count = len(values)
    return ValidatedVectors(
        values,
        None if times is None else _validate_times(times, row_count),
        None if labels is None else _validate_labels(labels, row_count, "label"),
        None if groups is None else _validate_labels(groups, row_count, "group"),
    )


def _get_column_names(X: Any) -> list[str] | None:
    """Return the column names of a data frame or of a pandas row; None unless all are text."""
    names = getattr(X, "columns", None)
    if names is None and hasattr(X, "iloc"):
        names = X.index
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    return [str(name) for name in names]


def _compute_rows_per_frame(column_count: int, itemsize: int) -> int:
    row_bytes = max(column_count * itemsize, 1)
    return max(min(MAX_FRAME_BYTES // row_bytes, MAX_FRAME_ROWS), 1)


def _to_float_array(X: Any) -> Array:
    """Return `X` as float32 or float64, shape (row_count, column_count)."""
    if type(X) is np.ndarray and X.dtype in _WIRE_DTYPES and X.ndim in (1, 2):
        floats: Array = X[None] if X.ndim == 1 else X
    else:
        dimension_count = np.ndim(X)
        if dimension_count > 2:
            raise InputError(f"X must have 1 or 2 dimensions, got {dimension_count}")
        values = as_table([X] if dimension_count == 1 and len(X) else X).to_array()
        floats = np.asarray(values, FLOAT_DTYPES[4 if values.dtype == np.float32 else 8])
        if values.dtype.kind in "iu" and (np.abs(floats) > 2**53).any():
            raise InputError("X has integers beyond 2**53, which float64 cannot represent exactly")
    if len(floats) and not floats.shape[1]:
        raise InputError(f"X must have at least one value per vector, got shape {floats.shape}")
    return floats


def _validate_times(times: Any, row_count: int) -> list[float | None]:
    entries = _broadcast_to_rows(times, row_count, "times")
    return [None if time is None else float(time) for time in entries]


def _validate_labels(values: Any, row_count: int, field_name: str) -> list[LabelOrGroup]:
    labels = normalize_labels(_broadcast_to_rows(values, row_count, f"{field_name}s"), field_name)
    for label in set(labels):
        if isinstance(label, str):
            label.encode()  # raises UnicodeEncodeError for a lone surrogate
        elif label is not None and label not in INT64_RANGE:
            raise InputError(f"an integer {field_name} must fit in 64 bits, got {label}")
    return labels


def _broadcast_to_rows(values: Any, row_count: int, parameter: str) -> list[Any]:
    if isinstance(values, _SCALAR_TYPES):
        return [values.item() if isinstance(values, np.generic) else values] * row_count
    entries = list(values) if isinstance(values, list | tuple) else np.ravel(values).tolist()
    if len(entries) != row_count:
        raise InvalidParameterError(
            parameter, f"must have one entry per row, got {len(entries):,} for {row_count:,} rows"
        )
    return entries
