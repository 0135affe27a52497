"""Wrap a Dask array as a `Table`. Each pass over the table runs one task per partition."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from .. import core
from .._utils.errors import InputError
from .._utils.optional_dependencies import require_extra
from .._utils.types import Array
from ..core.epochs import EpochMeasure, compute_amplitudes

with require_extra("dask"):
    import dask.array as da
    from dask.base import compute
    from dask.delayed import delayed


class DaskStore:
    """A table store whose partitions are the non-empty row chunks of `array`.

    `array` must have a single chunk of columns. The current Dask scheduler runs the tasks, and
    recomputes those of a lost worker.
    """

    def __init__(self, array: Any) -> None:
        row_counts = array.chunks[0]
        chunk_indices = np.flatnonzero(row_counts).tolist() or [0]
        self._partitions = array.to_delayed()[chunk_indices, 0]
        self.partition_edges = [0, *accumulate(row_counts[index] for index in chunk_indices)]

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        """Apply each of `functions` to the partition whose index is its key."""
        tasks = [
            delayed(function, pure=False)(self._partitions[index])
            for index, function in functions.items()
        ]
        return list(compute(*tasks))  # type: ignore[no-untyped-call]


def as_table(X: Any, epoch_measure: EpochMeasure = "peak_to_peak") -> core.Table:
    """Wrap a Dask array or data frame without loading it into memory.

    Parameters
    ----------
    X : dask array or data frame
        Shape (row_count, column_count), or (epoch_count, channel_count, sample_count).
        Masked values become NaN.
    epoch_measure : {"peak_to_peak", "peak"}
        The amplitude that represents one channel of an epoch.

    Returns
    -------
    Table

    Raises
    ------
    ValueError
        If `X` is not numeric, or has another number of dimensions.
    """
    names = getattr(X, "columns", None)
    array = da.asarray(X.to_dask_array() if hasattr(X, "to_dask_array") else X)  # type: ignore[no-untyped-call]
    if np.isnan(array.shape).any():  # as after boolean indexing
        array = copy.copy(array).compute_chunk_sizes()  # the method mutates its array
    if array.ndim not in (2, 3):
        # Raises the same error as for an in-memory array of this shape.
        core.as_table(np.broadcast_to(0, array.shape or (1,)))
    if isinstance(array._meta, np.ma.MaskedArray):
        array = da.where(da.ma.getmaskarray(array), np.nan, da.ma.getdata(array))
    if array.dtype.kind in "OUS":
        raise InputError(
            f"some columns of X are not numeric (dtype {array.dtype}); "
            "pass only the feature columns"
        )
    is_epochs = array.ndim == 3
    if is_epochs:
        epochs = array.rechunk({1: -1, 2: -1})
        amplitudes = epochs.map_blocks(
            compute_amplitudes, epoch_measure, drop_axis=2, meta=np.empty((0, 0))
        )
        array = amplitudes.persist()  # it is small, and each pass would read every sample again
    empty_table = core.as_table(np.empty((0, array.shape[1]), array.dtype), names)
    return replace(empty_table, store=DaskStore(array.rechunk({1: -1})), is_epochs=is_epochs)
