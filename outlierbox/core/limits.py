"""Fitted limits, and the violations for which they reject a row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._utils.arrays import map_row_chunks, multiply_chunked
from .._utils.formatting import MAX_PREVIEW_ROWS, format_count, format_preview
from .._utils.types import Array, BoolArray, FloatArray, IndexArray

# The lower and upper limit of an unbounded range, broadcastable to shape (2, column_count).
UNBOUNDED = np.array([[-np.inf], [np.inf]])
# From this magnitude on, float64 cannot represent every integer.
MAX_EXACT_FLOAT_INTEGER = 2**53


class ScoreColumn(IntEnum):
    """Values of `Violations.column` for a violation by a whole row rather than by one feature.

    They are negative, so that they index `[*column_names, *SCORE_NAMES]` from the end.
    """

    WHOLE_GROUP = -3
    MAHALANOBIS = -2
    MISLABELLED = -1


SCORE_NAMES = ("whole_group", "mahalanobis", "mislabelled")


class Violation(NamedTuple):
    """One entry of `Violations`."""

    row: int
    column: int
    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Violations:
    """Parallel arrays with one entry per value that is out of range or not finite.

    Iteration yields named tuples, so `pandas.DataFrame(violations)` has these five columns.

    Attributes
    ----------
    row : ndarray of int, shape (violation_count,)
        Row indices, ascending.
    column : ndarray of int, shape (violation_count,)
        Column indices. A negative value is a `ScoreColumn`.
    value : ndarray, shape (violation_count,)
        The offending value or score.
    low, high : ndarray, shape (violation_count,)
        The inclusive range that `value` had to lie in.
    """

    row: IndexArray
    column: IndexArray
    value: Array
    low: Array
    high: Array

    def __len__(self) -> int:
        return len(self.row)

    def __iter__(self) -> Iterator[Violation]:
        return map(Violation, *(array.tolist() for array in self._get_arrays()), strict=True)

    def __repr__(self) -> str:
        rows = [
            [str(row), str(column), *(f"{number:.5g}" for number in numbers)]
            for row, column, *numbers in self[np.arange(min(len(self), MAX_PREVIEW_ROWS))]
        ]
        table = format_preview(Violation._fields, rows, len(self))
        return "\n  ".join([format_count(len(self), "violation"), *table])

    def __getitem__(self, key: IndexArray | BoolArray) -> Violations:
        return Violations(*[array[key] for array in self._get_arrays()])

    @property
    def is_feature(self) -> BoolArray:
        """True where `column` is a column index, and False where it is a `ScoreColumn`."""
        return self.column >= 0

    def compute_excess(self) -> FloatArray:
        """Return each value's distance from its range, relative to the width of the range.

        For a one-sided range, the unit is the magnitude of the finite limit.
        """
        value = self.value.astype(np.float64)
        low = self.low.astype(np.float64)
        high = self.high.astype(np.float64)
        with np.errstate(all="ignore"):
            unit = np.where(np.isfinite(high - low), high - low, np.fmin(abs(low), abs(high)))
            distance = np.maximum(low - value, value - high)
            return np.asarray(np.nan_to_num(distance / unit, nan=np.inf))

    def remap_rows(self, row_indices: IndexArray) -> Violations:
        """Convert `row` from indices into the subset `row_indices` to indices into the table."""
        return Violations(row_indices[self.row], self.column, self.value, self.low, self.high)

    @classmethod
    def from_scores(
        cls, column: ScoreColumn, row_indices: IndexArray, scores: Array, low: Any, high: Any
    ) -> Self:
        """Create one violation per row. `low` and `high` are scalars or one value per row."""
        ones = np.ones(len(row_indices), np.intp)
        return cls(row_indices, column.value * ones, scores, low * ones, high * ones)

    @staticmethod
    def concatenate(parts: Sequence[Violations]) -> Violations:
        """Merge `parts`, each of which is sorted by row, into one that is sorted by row."""
        if not parts:
            no_indices = np.empty(0, np.intp)
            return Violations(no_indices, no_indices.copy(), np.empty(0), np.empty(0), np.empty(0))
        if len(parts) == 1:
            return parts[0]
        arrays_by_field = zip(*(part._get_arrays() for part in parts), strict=True)
        merged = Violations(*map(np.concatenate, arrays_by_field))
        return merged[merged.row.argsort(kind="stable")]

    def _get_arrays(self) -> tuple[Array, ...]:
        return self.row, self.column, self.value, self.low, self.high


class Limits(Protocol):
    """The acceptance region that a rule has fitted.

    Each `block` has shape (row_count, column_count). With `ignore_nan`, NaN is not a violation.
    """

    @property
    def ranges(self) -> Ranges:
        """The range of each column that holds regardless of the other columns."""

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Limits:
        """Return limits that accept `x * scale + offset` exactly when these accept `x`."""

    def check_block(self, block: Array, ignore_nan: bool) -> BoolArray:
        """Return True for each accepted row."""

    def compute_scores(self, block: Array, ignore_nan: bool) -> FloatArray:
        """Return one score per row: 0 at the centre, and above 1 exactly for rejected rows."""

    def compute_margins(self, block: Array) -> FloatArray:
        """Return by how many standard deviations each row passes the multivariate test.

        The margin is negative if the row fails, and infinite if there is no test beyond `ranges`.
        """

    def find_violations(self, block: Array, ignore_nan: bool) -> Violations:
        """Return at least one violation for each rejected row."""


class _ScoreScale(NamedTuple):
    """Per column, the piecewise linear map that takes `centre` to 0 and each limit to 1."""

    is_logarithmic: BoolArray
    centre: FloatArray
    distance_to_low: FloatArray
    distance_to_high: FloatArray


@dataclass(frozen=True)
class Ranges:
    """`Limits` that are one inclusive range per column. Only finite values are accepted.

    Parameters
    ----------
    low, high : ndarray, shape (column_count,)
        The limits. An open side is infinite.
    centre : ndarray, shape (column_count,), optional
        Each column's typical value, which gets the score 0. It affects only scores, and defaults
        to the midpoint of the range.
    """

    low: Array
    high: Array
    centre: FloatArray | None = None
    _limits_by_dtype: dict[Any, tuple[Array, Array]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def make_unbounded(cls, column_count: int) -> Self:
        """Create ranges that accept every finite value."""
        return cls(np.full(column_count, -np.inf), np.full(column_count, np.inf))

    @property
    def ranges(self) -> Ranges:
        return self

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Ranges:
        centre = None if self.centre is None else self.centre * scale + offset
        return Ranges(self.low * scale + offset, self.high * scale + offset, centre)

    def round_to_dtype(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """Return the smallest and largest finite value of `dtype` within each range.

        Comparing a block with these is exact, and needs no cast of the block.
        """
        if dtype not in self._limits_by_dtype:
            round_inward = _round_to_floats if dtype.kind == "f" else _round_to_integers
            self._limits_by_dtype[dtype] = round_inward(self.low, self.high, dtype)
        return self._limits_by_dtype[dtype]

    def check_block(self, block: Array, ignore_nan: bool) -> BoolArray:
        return np.asarray(self._check_values(block, ignore_nan).all(axis=1))

    def find_violations(self, block: Array, ignore_nan: bool) -> Violations:
        flat_indices = np.flatnonzero(~self._check_values(block, ignore_nan))
        row, column = divmod(flat_indices, block.shape[1])
        return Violations(row, column, block[row, column], self.low[column], self.high[column])

    def compute_margins(self, block: Array) -> FloatArray:
        return np.full(len(block), np.inf)

    def compute_scores(self, block: Array, ignore_nan: bool) -> FloatArray:
        scale = self._score_scale
        offsets = _apply_log(block.astype(np.float64, copy=False), scale.is_logarithmic)
        offsets = offsets - scale.centre
        value_scores = offsets / scale.distance_to_high
        offsets /= -scale.distance_to_low
        np.fmax(value_scores, offsets, out=value_scores)
        value_scores[np.isnan(value_scores)] = 0
        row_scores = abs(value_scores.max(axis=1, initial=0))  # `abs` turns -0.0 into 0.0
        scores = np.where(_check_finite_rows(block, ignore_nan), row_scores, np.inf)
        return clamp_scores(scores, self.check_block(block, ignore_nan))

    @cached_property
    def _score_scale(self) -> _ScoreScale:
        # On a linear scale, ordinary small powers would score close to their lower limit.
        is_logarithmic = (self.low > 0) & (self.high < np.inf)
        low = _apply_log(self.low.astype(np.float64), is_logarithmic)
        high = _apply_log(self.high.astype(np.float64), is_logarithmic)
        with np.errstate(invalid="ignore"):
            fallback_distance = np.fmin(np.abs(low), np.abs(high))
            fallback_distance[(fallback_distance == 0) | (fallback_distance == np.inf)] = 1
            # The centre is, by priority: the fitted one, the midpoint, or for a one-sided range
            # `fallback_distance` inside the finite limit.
            centre = np.where(np.isfinite(low), low + fallback_distance, high - fallback_distance)
            midpoint = low / 2 + high / 2
            centre = np.where(np.isfinite(midpoint), midpoint, centre)
            if self.centre is not None:
                fitted = _apply_log(self.centre, is_logarithmic)
                centre = np.where((low < fitted) & (fitted < high), fitted, centre)
            centre[~np.isfinite(centre)] = 0
        distance_to_low, distance_to_high = (
            np.where(distance > 0, distance, fallback_distance)
            for distance in (centre - low, high - centre)
        )
        return _ScoreScale(is_logarithmic, centre, distance_to_low, distance_to_high)

    def _check_values(self, block: Array, ignore_nan: bool) -> BoolArray:
        is_accepted = check_in_range(block, *self.round_to_dtype(block.dtype))
        if ignore_nan:
            is_accepted |= np.isnan(block)
        return is_accepted


@dataclass(frozen=True)
class Ellipsoid:
    """`Limits` that accept a finite row if `norm((row - centre) @ whitening) <= radius`.

    Attributes
    ----------
    centre : ndarray, shape (column_count,)
    whitening : ndarray, shape (column_count, component_count)
    radius : float
        The largest accepted Mahalanobis distance.
    """

    centre: FloatArray
    whitening: FloatArray
    radius: float

    @property
    def ranges(self) -> Ranges:
        return Ranges.make_unbounded(len(self.centre))

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Ellipsoid:
        return Ellipsoid(self.centre * scale + offset, self.whitening / scale[:, None], self.radius)

    def check_block(self, block: Array, ignore_nan: bool) -> BoolArray:
        def check_chunk(chunk: Array) -> BoolArray:
            is_finite = np.isfinite(chunk)
            is_inside = self._compute_distances(chunk, is_finite) <= self.radius
            if is_finite.all():
                return is_inside
            return is_inside & _check_finite_rows(chunk, ignore_nan)

        return map_row_chunks(check_chunk, block)

    def find_violations(self, block: Array, ignore_nan: bool) -> Violations:
        distances = self._compute_distances(block, np.isfinite(block))
        distant_rows = np.flatnonzero(~(distances <= self.radius))
        distance_violations = Violations.from_scores(
            ScoreColumn.MAHALANOBIS, distant_rows, distances[distant_rows], 0, self.radius
        )
        non_finite_values = self.ranges.find_violations(block, ignore_nan)
        return Violations.concatenate([non_finite_values, distance_violations])

    def compute_margins(self, block: Array) -> FloatArray:
        return self.radius - self._compute_distances(block, np.isfinite(block))

    def compute_scores(self, block: Array, ignore_nan: bool) -> FloatArray:
        unit = self.radius if 0 < self.radius < np.inf else 1
        distances = self._compute_distances(block, np.isfinite(block))
        scores = np.maximum(distances / unit, self.ranges.compute_scores(block, ignore_nan))
        scores[np.isnan(scores)] = np.inf
        return clamp_scores(scores, self.check_block(block, ignore_nan))

    def _compute_distances(self, block: Array, is_finite: BoolArray) -> FloatArray:
        """Return Mahalanobis distances, with non-finite values imputed by `centre`."""
        offsets = block - self.centre
        if not is_finite.all():
            offsets[~is_finite] = 0
        whitened = multiply_chunked(offsets, self.whitening)
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", whitened, whitened)))


def check_in_range(block: Array, low: Array, high: Array) -> BoolArray:
    """Return True for each value of `block` that lies in its column's inclusive range."""
    is_in_range = block >= low
    is_in_range &= block <= high
    return is_in_range


def clamp_scores(scores: FloatArray, keep_mask: BoolArray) -> FloatArray:
    """Correct rounding errors, so that a score is above 1 exactly where `keep_mask` is False."""
    return np.where(keep_mask, np.minimum(scores, 1), np.maximum(scores, np.nextafter(1, 2)))


def cast_losslessly(values: Array) -> Array:
    """Return `values` as float64, or as Python numbers if float64 would round an integer."""
    floats = values.astype(np.float64)
    if values.dtype.kind == "f":
        return floats
    is_lossy = (np.abs(floats[np.isfinite(floats)]) >= MAX_EXACT_FLOAT_INTEGER).any()
    return values.astype(object) if is_lossy else floats


def _check_finite_rows(block: Array, ignore_nan: bool) -> BoolArray:
    is_valid = ~np.isinf(block) if ignore_nan else np.isfinite(block)
    return np.asarray(is_valid.all(axis=1))


def _apply_log(values: FloatArray, is_logarithmic: BoolArray) -> FloatArray:
    """Take logarithms in the `is_logarithmic` columns, after clipping to a positive minimum."""
    if not is_logarithmic.any():
        return values
    logs = np.maximum(values, np.finfo(np.float64).tiny)
    np.log(logs, out=logs)
    return logs if is_logarithmic.all() else np.where(is_logarithmic, logs, values)


def _round_to_floats(low: Array, high: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    if dtype.itemsize >= 8:
        cast_low = low.astype(dtype)
        cast_high = high.astype(dtype)
    else:
        with np.errstate(over="ignore"):
            cast_low = low.astype(dtype)
            cast_high = high.astype(dtype)
            cast_low = np.where(cast_low < low, np.nextafter(cast_low, np.inf), cast_low)
            cast_high = np.where(cast_high > high, np.nextafter(cast_high, -np.inf), cast_high)
    max_finite = np.finfo(dtype).max
    return np.maximum(cast_low, -max_finite), np.minimum(cast_high, max_finite)


def _round_to_integers(low: Array, high: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    info = np.iinfo(dtype)
    empty_range = (1, 0)
    ranges = [
        (math.ceil(max(lower, info.min)), math.floor(min(upper, info.max)))
        if lower <= info.max and upper >= info.min
        else empty_range
        for lower, upper in zip(low.tolist(), high.tolist(), strict=True)
    ]
    cast_low, cast_high = np.array(ranges, dtype).reshape(-1, 2).T.copy()
    return cast_low, cast_high
