"""The range of pixel values from black to white: declared, implied by the dtype, or inferred."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._utils.errors import InputError, InvalidParameterError, format_parameter
from .._utils.types import Array

type ValueRange = tuple[float, float]  # (black, white)

UNIT_RANGE = (0.0, 1.0)
UINT8_RANGE = (0.0, 255.0)
# The white values that inference tries, in order.
FLOAT_WHITE_CANDIDATES = (1, 255)
INTEGER_WHITE_CANDIDATES = (255, 65535)
# Fraction of the range, tuned: resampling causes ringing slightly beyond black and white.
MAX_OVERSHOOT_FRACTION = 0.25
SAMPLED_VALUES_PER_IMAGE = 4096


@dataclass(frozen=True)
class PixelScale:
    """The value ranges of one data set.

    `declared_range` applies to every dtype. Without it, bool, uint8 and uint16 span their type,
    and all other dtypes use `float_range` or `integer_range`.
    """

    declared_range: ValueRange | None = None
    float_range: ValueRange = UNIT_RANGE
    integer_range: ValueRange = UINT8_RANGE

    @classmethod
    def from_declared_range(cls, value_range: Any) -> Self:
        """Validate the user's `value_range`."""
        try:
            black, white = map(float, value_range)
        except TypeError, ValueError:
            black = white = math.nan
        if not -math.inf < black < white < math.inf:
            raise InvalidParameterError(
                "value_range",
                "must be two finite, increasing values (black, then white), such as 0 and 4095; "
                f"got {value_range!r}",
            )
        return cls((black, white))

    @classmethod
    def from_samples(cls, samples: Iterable[Array], sampled_image_count: int) -> Self:
        """Infer the narrowest standard ranges that hold the median image of `samples`.

        `sampled_image_count` also counts the sampled images that the caller did not decode.
        """
        float_extents: list[Array] = []
        integer_extents: list[Array] = []
        for pixels in samples:
            if _has_implied_range(pixels.dtype):
                continue
            values = pixels.flat[:: pixels.size // SAMPLED_VALUES_PER_IMAGE | 1]
            values = values[np.isfinite(values)]
            if values.any():
                extents = float_extents if pixels.dtype.kind == "f" else integer_extents
                extents.append(np.quantile(values.astype(float), [0.01, 0.99]))
        return cls(
            None,
            _select_range(float_extents, sampled_image_count, FLOAT_WHITE_CANDIDATES),
            _select_range(integer_extents, sampled_image_count, INTEGER_WHITE_CANDIDATES),
        )

    def get_range(self, dtype: np.dtype[Any]) -> ValueRange:
        if self.declared_range:
            return self.declared_range
        if _has_implied_range(dtype):
            return UNIT_RANGE if dtype.kind == "b" else (0.0, 256.0**dtype.itemsize - 1)
        return self.float_range if dtype.kind == "f" else self.integer_range


def compute_bit_depth(value_range: ValueRange) -> int:
    """Return the bits that `value_range` needs: 1 for (0, 1), and 8 for (0, 255)."""
    return math.ceil(math.log2(value_range[1] - value_range[0] + 1))


def normalize_values(values: Array, value_range: ValueRange) -> Array:
    """Map `value_range` to [0, 1] in float64, and clip. Infinite values become NaN."""
    normalized = np.subtract(values, value_range[0], dtype=np.float64)
    normalized /= value_range[1] - value_range[0]
    normalized[np.isinf(normalized)] = np.nan
    return np.asarray(normalized.clip(0, 1, out=normalized))


def find_out_of_range_images(stack: Array, value_range: ValueRange) -> dict[int, str]:
    """Return a message for each image of `stack` with values outside `value_range`, by index."""
    if _has_implied_range(stack.dtype) and value_range == PixelScale().get_range(stack.dtype):
        return {}
    black, white = value_range
    minima = np.fmin.reduce(stack, axis=(1, 2, 3)).astype(float)
    maxima = np.fmax.reduce(stack, axis=(1, 2, 3)).astype(float)
    return {
        index: (
            f"values from {minima[index]:g} to {maxima[index]:g} "
            f"exceed the range {black:g} to {white:g}"
        )
        for index in np.flatnonzero((minima < black) | (maxima > white)).tolist()
    }


def _has_implied_range(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "bu" and dtype.itemsize <= 2


def _select_range(
    extents: list[Array], sampled_image_count: int, white_candidates: tuple[int, ...]
) -> ValueRange:
    """Return the first candidate range that holds the median of the (low, high) `extents`."""
    low, high = np.quantile(extents, 0.5, axis=0, method="higher") if extents else (0, 0)
    for white in white_candidates:
        # Values within a few units on both sides of 0 are standardised, not a very dark image.
        min_low = -MAX_OVERSHOOT_FRACTION * min(white, high)
        if low >= min_low and high <= white * (1 + MAX_OVERSHOOT_FRACTION):
            return 0.0, float(white)
    # A minority of such images must not stop the run; `find_out_of_range_images` reports them.
    if 2 * len(extents) <= sampled_image_count:
        return 0.0, float(white_candidates[0])
    raise InputError(
        f"pixel values from about {low:g} to {high:g} fit no standard range; "
        f"set {format_parameter('value_range')} to the values of black and white"
    )
