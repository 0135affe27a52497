"""Chunked array operations and zero-copy views."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .errors import InputError
from .types import Array, BoolArray, FloatArray

# Multiplications up to which OpenBLAS computes a matrix product on the calling thread.
MAX_SINGLE_THREAD_PRODUCT_SIZE = 1 << 18
# Values per chunk, so that a chunk and its temporaries fit in the L2 cache.
CHUNK_VALUES = 1 << 16
MIN_CHUNK_ROWS = 256


def make_slices(length: int, step: int) -> list[slice]:
    """Split `range(length)` into slices of `step` items. Returns one slice if `length` is 0."""
    step = max(step, 1)
    if length <= step:
        return [slice(0, step)]
    return [slice(start, start + step) for start in range(0, length, step)]


def view_bytes(values: Any, dtype: Any) -> memoryview:
    """Return the bytes of `values` as `dtype`, copying only to convert or to make contiguous."""
    return np.ascontiguousarray(values, dtype).ravel().view(np.uint8).data


def decode_float_array(values: Sequence[Any], key: str, *shape: int) -> FloatArray:
    """Return the JSON `values` of `key` as floats, with NaN for null, and check their `shape`."""
    array = np.array(values, float)
    if array.shape != shape:
        raise InputError(f"{key} has shape {array.shape}, expected {shape}")
    return array


def map_row_chunks(function: Callable[[Array], Array], block: Array) -> Array:
    """Apply a multi-pass `function` to cache-sized chunks of rows, and concatenate the results."""
    chunk_rows = max(CHUNK_VALUES // max(block.shape[1], 1), MIN_CHUNK_ROWS)
    return np.concatenate([function(block[rows]) for rows in make_slices(len(block), chunk_rows)])


def count_true_per_column(mask: BoolArray) -> Array:
    """Return `mask.sum(axis=0)` as uint32, several times faster.

    This saves 10 to 20 % of the time of `iqr` and `adaptive` on 300,000 × 64 values.
    """
    if mask.flags.f_contiguous:
        bitmaps = np.packbits(mask.T, axis=1)
        return np.asarray(np.bitwise_count(bitmaps).sum(axis=1, dtype=np.uint32))
    # Summing uint8 along a long axis is fastest. Groups of 255 rows cannot overflow.
    ones = mask.view(np.uint8)
    remainder_start = len(mask) // 255 * 255
    group_sums = ones[:remainder_start].reshape(255, -1).sum(axis=0, dtype=np.uint8)
    counts = group_sums.reshape(-1, mask.shape[1]).sum(axis=0, dtype=np.uint32)
    return np.asarray(counts + ones[remainder_start:].sum(axis=0, dtype=np.uint8))


def multiply_chunked(block: Array, matrix: Array) -> Array:
    """Compute `block @ matrix` in chunks of rows that are too small for multithreaded BLAS.

    BLAS threads compete with those of `map_parallel`. On a loaded machine, waiting for them takes
    ten times as long as the multiplication.
    """
    chunk_rows = MAX_SINGLE_THREAD_PRODUCT_SIZE // max(matrix.size, 1) // 8 * 8
    if not (matrix.size and 0 < chunk_rows < len(block)):
        return np.asarray(block @ matrix)
    inner_size, column_count = matrix.shape
    remainder_start = len(block) // chunk_rows * chunk_rows
    result = np.empty((len(block), column_count))
    np.matmul(
        block[:remainder_start].reshape(-1, chunk_rows, inner_size),
        matrix,
        out=result[:remainder_start].reshape(-1, chunk_rows, column_count),
    )
    np.matmul(block[remainder_start:], matrix, out=result[remainder_start:])
    return result
