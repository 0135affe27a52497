"""Detection of the example axis of a matrix. With the wrong axis, channels would be discarded."""

from collections.abc import Collection

import numpy as np

from ..._utils.errors import InputError, format_parameter
from ..._utils.types import Array

# Tuned: the shapes that may be channels × samples.
MAX_CHANNELS = 256
MIN_SAMPLES = 128
MIN_ASPECT_RATIO = 10  # columns per row

TRANSPOSED_NOTE = "transposed: each row of the file is a feature"


def reject_ambiguous_orientation(shape: tuple[int, ...], first_columns: Array) -> None:
    """Raise if a matrix of `shape` resembles channels × samples.

    A few dozen embeddings have a similar shape, but their `first_columns` are not continuous.
    """
    row_count, column_count = shape
    min_column_count = max(MIN_ASPECT_RATIO * row_count, MIN_SAMPLES)
    is_wide = 0 < row_count <= MAX_CHANNELS and column_count >= min_column_count
    if is_wide and (column_count >= row_count**2 or _has_continuous_rows(first_columns)):
        raise InputError(
            f"the matrix has {row_count} rows of {column_count:,} values: "
            f"set {format_parameter('transpose', True)} if each row is a channel, "
            f"or {format_parameter('transpose', False)} if each row is an example"
        )


def infer_axis_order(
    array: Array,
    metadata_lengths: Collection[int],
    name_count: int | None,
    transpose: bool | None,
) -> tuple[int, ...]:
    """Return the axes of `array` for (examples, features), or for (epochs, channels, samples).

    `metadata_lengths` are the lengths of the label and group vectors, and `name_count` is the
    number of feature names. `transpose` is whether the examples are on the last axis, if known.
    """
    shape = array.shape
    if array.ndim == 2:
        if transpose is None:
            transpose = _is_matrix_transposed(array, metadata_lengths, name_count)
        return (1, 0) if transpose else (0, 1)
    if transpose is None:
        transpose = shape[0] not in metadata_lengths and (
            shape[-1] in metadata_lengths or name_count == shape[0]
        )
    epoch_axis, channel_axis, sample_axis = (2, 0, 1) if transpose else (0, 1, 2)
    if shape[sample_axis] == name_count != shape[channel_axis]:
        channel_axis, sample_axis = sample_axis, channel_axis
    return epoch_axis, channel_axis, sample_axis


def _is_matrix_transposed(
    matrix: Array, metadata_lengths: Collection[int], name_count: int | None
) -> bool:
    row_count, column_count = matrix.shape
    if name_count in matrix.shape:
        return bool(name_count != column_count)
    if row_count in metadata_lengths:
        return False
    if column_count in metadata_lengths and column_count > row_count:
        return True
    reject_ambiguous_orientation(matrix.shape, matrix[:, :MIN_SAMPLES])
    return False


def _has_continuous_rows(matrix: Array) -> bool:
    """Return whether adjacent columns correlate by 0.5 or more, as the samples of a signal do."""
    values = np.nan_to_num(matrix.astype(np.float64), posinf=0, neginf=0)
    values -= np.median(values, axis=0)
    return bool(np.abs(np.diff(values)).mean() <= np.abs(values).mean())
