"""Quarantine files, which the manual calls set-aside files: vectors that are in no batch.

Each is an `.npz` that `outlierbox prune` and `resume` can read. docs/reliability.md specifies it.
"""

import math
import os
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..._utils.arrays import make_slices, view_bytes
from ..._utils.errors import InputError
from ..._utils.filesystem import make_private_directory, write_atomically
from ..._utils.npz import read_npz_blocks, write_npz
from ..._utils.types import Array, IndexArray, PathLike
from ...core.labels import NO_LABEL, Labels
from ..protocol.limits import GIB, MIB
from ..protocol.messages import Vectors
from .append_files import AppendBuffer
from .buffer import CHUNK_BYTES, VectorBuffer
from .directories import get_quarantine_directory

QUARANTINE_VERSION = 2  # adds `outlierbox_names`; a file without it is written as version 1
NPZ_READ_ERRORS = (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile)

# The quota for the rejected vectors of one batch.
MAX_FILE_COUNT = 64
MAX_FILE_BYTES = 16 * MIB
QUOTA_DESCRIPTION = f"{MAX_FILE_COUNT} files or {MAX_FILE_COUNT * MAX_FILE_BYTES // GIB} GiB"


class QuarantineKind(StrEnum):
    """Why vectors were quarantined. The value is the prefix of the file name."""

    CALIBRATION = "calibration"  # an unfinished or undelivered batch
    REJECTED = "refused"  # vectors that failed validation
    UNSENT = "unsent"  # vectors of a `Sender` that the box never acknowledged


def make_quarantine_path(kind: str, directory: Path | None = None) -> Path:
    """Return a unique path in `directory`, by default the quarantine directory."""
    name = f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.npz"
    return (directory or get_quarantine_directory()) / name


def write_quarantine_file(
    buffer: VectorBuffer,
    path: Path,
    session_name: str,
    owner_directory: Path | None,
    row_indices: IndexArray | None = None,
    names: Sequence[str] = (),
) -> None:
    """Write the rows of `buffer` at `row_indices`, by default all, to `path`.

    The file is synced to disk, so the caller may then delete the journal's copy.
    `owner_directory` is the journal directory of the box for which the vectors were intended.
    """
    values = buffer.view_values()
    times = buffer.copy_times()
    selected_rows = np.arange(buffer.row_count) if row_indices is None else row_indices
    other_arrays: dict[str, Array] = {
        "binary": np.array(buffer.is_binary),
        "outlierbox_version": np.array(QUARANTINE_VERSION if names else 1),
    }
    if session_name:
        other_arrays["outlierbox_session"] = np.array(session_name)
    if names:
        other_arrays["outlierbox_names"] = np.array(names)
    if owner_directory:
        other_arrays["outlierbox_journal"] = np.array(str(owner_directory))
    if times is not None:
        other_arrays["time"] = times[selected_rows]
    chunks = (
        values[chunk if row_indices is None else row_indices[chunk]]
        for chunk in make_slices(len(selected_rows), buffer.rows_per_chunk)
    )
    make_private_directory(path.parent)
    with write_atomically(path, private=True) as temporary_path, temporary_path.open("w+b") as file:
        write_npz(file, chunks, len(selected_rows), other_arrays)
        for key, column in ("y", buffer.labels), ("trial", buffer.groups):
            labels = column.to_labels(buffer.row_count)
            if labels:
                _append_label_array(file, key, labels.select_rows(selected_rows))
        file.flush()
        os.fsync(file.fileno())


def read_quarantine_file(path: PathLike) -> Iterator[Vectors]:
    """Yield, in chunks, the vectors of a quarantine file or of any `.npz` with an array `X`."""
    try:
        with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
            version = int(arrays.get("outlierbox_version", QUARANTINE_VERSION))
            if version > QUARANTINE_VERSION:
                raise InputError(f"the file has version {version}; upgrade outlierbox")
            columns = [arrays.get(key) for key in ("time", "y", "trial")]
            is_binary = bool(arrays.get("binary", False))
            session_name = str(arrays.get("outlierbox_session", ""))
            names = [str(name) for name in arrays.get("outlierbox_names", ())] or None
            start = 0
            for block, row_count in read_npz_blocks(archive, "X"):
                if any(column is not None and column.shape != (row_count,) for column in columns):
                    raise InputError("time, y and trial need one entry per row of X")
                rows = slice(start, start + len(block))
                start = rows.stop
                times, labels, groups = (_slice_column(column, rows) for column in columns)
                vectors = Vectors.from_array(block, times, labels, groups)
                vectors.is_binary = is_binary
                vectors.session = session_name
                if names and not len(names) == len(set(names)) == vectors.column_count:
                    raise InputError("outlierbox_names needs one distinct name per column of X")
                vectors.names = names
                yield vectors
    except NPZ_READ_ERRORS as error:
        raise InputError(f"{path} cannot be resumed: {error}") from None


def quarantine_vectors(
    kind: str, vectors: Iterable[Vectors], owner_directory: Path | None
) -> list[Path]:
    """Write `vectors` to one quarantine file per shape and session, and return the paths."""
    writer = QuarantineWriter(kind, owner_directory, has_quota=False)
    paths = [writer.add_vectors(chunk) for chunk in vectors if chunk.row_count]
    writer.write_files()
    return [path for path in dict.fromkeys(paths) if path]


@dataclass
class _Partition:
    """The vectors of one quarantine file."""

    path: Path
    session_name: str
    names: list[str] | None
    buffer: VectorBuffer
    written_row_count: int = 0


class QuarantineWriter:
    """Partitions vectors by session, shape and type, so that each file is a single table."""

    def __init__(self, kind: str, owner_directory: Path | None, has_quota: bool = True) -> None:
        self._kind = kind
        self._owner_directory = owner_directory
        self._remaining_file_count = MAX_FILE_COUNT if has_quota else math.inf
        self._max_file_bytes = MAX_FILE_BYTES if has_quota else math.inf
        self._partitions: list[_Partition] = []

    def add_vectors(self, vectors: Vectors) -> Path | None:
        """Return the path to which `write_files` will write `vectors`; None if over the quota.

        Labels or groups that mix integers and text are converted to text in place.
        """
        for column in vectors.labels, vectors.groups:
            if column and {int, str} <= set(map(type, column)):
                column[:] = [None if value is None else str(value) for value in column]
        partition = self._find_partition(vectors)
        if partition is None:
            if not self._remaining_file_count:
                return None
            path = make_quarantine_path(self._kind)
            partition = _Partition(
                path, vectors.session, vectors.names, VectorBuffer(AppendBuffer())
            )
            self._partitions.append(partition)
            self._remaining_file_count -= 1
        partition.buffer.append_vectors(vectors)
        return partition.path

    def write_files(self) -> None:
        """Rewrite each file that has new rows, and free the partitions that are full."""
        for partition in self._partitions:
            if partition.written_row_count < partition.buffer.row_count:
                write_quarantine_file(
                    partition.buffer,
                    partition.path,
                    partition.session_name,
                    self._owner_directory,
                    names=partition.names or (),
                )
                partition.written_row_count = partition.buffer.row_count
        self._partitions = list(filter(self._has_capacity, self._partitions))

    def _find_partition(self, vectors: Vectors) -> _Partition | None:
        for partition in self._partitions:
            if (
                partition.session_name == vectors.session
                and partition.names == vectors.names
                and partition.buffer.itemsize == vectors.itemsize
                and partition.buffer.is_compatible(vectors)
                and self._has_capacity(partition)
            ):
                return partition
        return None

    def _has_capacity(self, partition: _Partition) -> bool:
        return partition.buffer.byte_count < self._max_file_bytes


def _append_label_array(file: IO[bytes], key: str, labels: Labels) -> None:
    """Add `labels` to the `.npz` in `file` without pickle: NaN or "" stands for a missing value.

    NumPy pads every string to the longest one, so the array is compressed and written in chunks.
    """
    categories: list[Any] = list(labels.classes)
    if (labels.codes == NO_LABEL).any():  # NO_LABEL is -1, and so indexes the last category
        is_text = not categories or isinstance(categories[0], str)
        categories.append("" if is_text else np.nan)
    category_array = np.array(categories)
    dtype = category_array.dtype
    header = {"descr": dtype.str, "fortran_order": False, "shape": labels.codes.shape}
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{key}.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        for chunk in make_slices(len(labels.codes), CHUNK_BYTES // dtype.itemsize):
            member.write(view_bytes(category_array[labels.codes[chunk]], dtype))


def _slice_column(column: Array | None, rows: slice) -> Any:
    """Return the `rows` of `column`, with None for each empty string."""
    if column is None:
        return None
    if column.dtype.kind == "U":
        return [text or None for text in column[rows].tolist()]
    return column[rows]
