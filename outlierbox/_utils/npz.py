"""Block-wise reading and writing of .npy and .npz files, for matrices larger than memory."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from .arrays import view_bytes
from .errors import InputError
from .types import Array

BLOCK_BYTES = 1 << 21


def write_npy(file: IO[bytes], blocks: Iterable[Array], row_count: int) -> None:
    """Write one or more `blocks` as a single array of `row_count` rows."""
    for index, block in enumerate(blocks):
        if index == 0:
            shape = (row_count, *block.shape[1:])
            header = {"descr": block.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(view_bytes(block, block.dtype))


def write_npz(
    file: IO[bytes],
    blocks: Iterable[Array],
    row_count: int,
    other_arrays: Mapping[str, Array],
    matrix_key: str = "X",
) -> None:
    """Write `blocks` under `matrix_key`, and each of `other_arrays` under its own key."""
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(f"{matrix_key}.npy", "w", force_zip64=True) as member:
            write_npy(member, blocks, row_count)
        for key, array in other_arrays.items():
            if array.dtype.hasobject or not isinstance(array, np.ndarray):
                raise InputError(f"an .npz cannot hold {key} without pickle; choose another format")
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz_blocks(archive: zipfile.ZipFile, key: str) -> Iterator[tuple[Array, int]]:
    """Yield each block of rows of the numeric matrix `key`, with the matrix's total row count."""
    with archive.open(f"{key}.npy") as member:
        np.lib.format.read_magic(member)
        shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(member)
        if len(shape) != 2 or not shape[1] or dtype.kind not in "biuf":
            raise InputError(
                f"{key} must be a matrix of real numbers, not {dtype} of shape {shape}"
            )
        row_count, column_count = shape
        row_bytes = column_count * dtype.itemsize
        # A column-major matrix has no contiguous rows, so it is read as one block.
        rows_per_block = max(row_count if is_column_major else BLOCK_BYTES // row_bytes, 1)
        for start in range(0, row_count, rows_per_block):
            block_rows = min(rows_per_block, row_count - start)
            values = np.frombuffer(member.read(block_rows * row_bytes), dtype)
            block = values.reshape(
                (block_rows, column_count), order="F" if is_column_major else "C"
            )
            yield block, row_count


def fill_missing_cells(cells: Sequence[Any]) -> Array:
    """Return an array that needs no pickle: None becomes "" among strings, and otherwise NaN."""
    if any(isinstance(cell, str) for cell in cells):
        return np.array(["" if cell is None else str(cell) for cell in cells])
    return np.array([np.nan if cell is None else cell for cell in cells])
