"""Events in array files: marker channels in the matrix, and event positions beside it."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ..._utils.types import Array
from ..column_roles import (
    MAX_CODE_COUNT,
    MAX_MANUAL_CODE_COLUMNS,
    MAX_MARKER_FRACTION,
    MIN_VALUE_COUNT,
    normalize_name,
)
from .reader import compute_partition_edges

MAX_CHANGE_FRACTION = 2 * MAX_MARKER_FRACTION  # of the rows; a pulse is two changes
MAX_MARKER_MAGNITUDE = 2**24  # BioSemi's Status has 24 bits
HEAD_ROWS = 256

_POSITION_NAME = re.compile(
    r"(.* )?(e?pos(itions?)?|events?|onsets?|latenc(y|ies)|idx|index|indices|trials?)"
)


def find_marker_columns(matrix: Array) -> list[int]:
    """Return the columns of integer codes that change rarely, if the others are mostly signals."""
    head = matrix[:HEAD_ROWS]
    if len(head) < MIN_VALUE_COUNT:
        return []
    # The first rows exclude the signals, so that most matrices need no pass over all rows.
    candidates = np.flatnonzero(_count_code_changes(head) <= len(head) / 2)
    signal_count = matrix.shape[1] - len(candidates)
    if not len(candidates) or not signal_count:
        return []
    level_counts = [len(np.unique(column)) for column in np.delete(head, candidates, axis=1).T]
    if np.median(level_counts) <= MAX_CODE_COUNT:
        return []  # the other columns are categories too, even if scaled to non-integers
    change_counts = sum(
        _count_code_changes(matrix[start : stop + 1, candidates])
        for start, stop in pairwise(compute_partition_edges(*matrix.shape))
    )
    is_varying = np.isfinite(change_counts) & (change_counts > 0)
    if np.count_nonzero(is_varying) > min(MAX_MANUAL_CODE_COLUMNS, signal_count - 1):
        return []  # a table of counts or categories
    is_marker = is_varying & (change_counts <= MAX_CHANGE_FRACTION * len(matrix))
    return [int(index) for index in candidates[is_marker]]


def iter_position_names(variables: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of each variable whose name or values suggest row positions."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from iter_position_names(value, f"{prefix}{name}.")
        elif _POSITION_NAME.fullmatch(normalize_name(name)) or _has_ascending_vector(value):
            yield prefix + name


def _count_code_changes(block: Array) -> Array:
    """Count the changes in each column of `block`; infinity unless it holds integer codes."""
    values = block.astype(np.float64)
    is_nan = np.isnan(values)
    values[is_nan & (is_nan.mean(axis=0) > 0.5)] = 0  # a column that is NaN between its markers
    is_code = is_nan | (values == np.rint(values)) & (np.abs(values) <= MAX_MARKER_MAGNITUDE)
    is_change = (values[1:] < values[:-1]) | (values[1:] > values[:-1])  # False for other NaN
    return np.where(is_code.all(axis=0), is_change.sum(axis=0), np.inf)


def _has_ascending_vector(value: Any) -> bool:
    """Return whether `value`, or a row or column of a narrow matrix, ascends from 0 or more."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf":
        return False
    if value.ndim > 2 or value.size < 2:
        return False
    matrix = np.atleast_2d(value)
    vectors = matrix if matrix.shape[0] < matrix.shape[1] else matrix.T
    return bool(((vectors[:, 0] >= 0) & (vectors[:, 1:] > vectors[:, :-1]).all(axis=1)).any())
