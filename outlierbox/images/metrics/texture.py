"""Metrics of spatial variation: sharpness, blur and noise.

A *stack* has shape (image_count, channels, height, width), and *planes* have shape
(image_count, height, width). Sizes and lags are in pixels, and values on a scale of 0 to 255.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._utils.arrays import make_slices
from ..._utils.types import Array, FloatArray
from ..pixel_scale import UINT8_RANGE, ValueRange, normalize_values

type Direction = tuple[int, int]  # (row step, column step)

# Pixels that are filtered at once, so that they stay in the CPU cache.
STRIP_PIXEL_COUNT = 1 << 17
# Derived: the doubled edge response, at most 16 × 255 per channel, must fit in int16.
MAX_INT16_CHANNEL_COUNT = 7
# Derived: the mean absolute second difference of Gaussian white noise with σ = 1.
WHITE_NOISE_SECOND_DIFFERENCE = (6 * 2 / np.pi) ** 0.5

# The constants below are tuned, and define the metrics that docs/images.md describes. Changing
# one makes saved statistics and bounds incomparable; benchmarks/accuracy/images.py scores them.
MIN_DOWNSAMPLED_SIDE = 384
SAMPLED_LINE_COUNT = 128  # larger images are subsampled to about this many rows
EDGE_LAG = 12
# Below this side length, the content of an image is as fine as blur and noise.
SMALL_IMAGE_SIDE = 48
SOFTNESS_DIRECTION_WEIGHTS = {(0, 1): 1.0, (1, 0): 1.0, (1, 1): 1.8, (1, -1): 1.8}
SOFTNESS_PEAK_EXPONENT = 0.4
SOFTNESS_PEAK_OFFSET = 4  # added to the denominators, per channel
SOFTNESS_MEAN_OFFSET = 0.15
GRAIN_PATCH_SIDE = 12
GRAIN_PATCHES_PER_SIDE = 12
NOISE_WINDOW_SIDE = 256


class TextureAnalyzer:
    """Computes texture metrics of one stack. Each method returns shape (image_count,)."""

    def __init__(self, stack: Array, value_range: ValueRange) -> None:
        self._channel_count = stack.shape[1]
        is_uint8 = stack.dtype == np.uint8 and value_range == UINT8_RANGE
        self._stack = stack if is_uint8 else normalize_values(stack, value_range) * 255
        self._fits_int16 = is_uint8 and self._channel_count <= MAX_INT16_CHANNEL_COUNT

    @cached_property
    def channel_sum(self) -> Array:
        """Grey planes. Unlike the mean of the channels, their sum is exact in integers."""
        dtype = np.int16 if self._fits_int16 else np.float64
        total: Array = self._stack[:, 0].astype(dtype, order="C")
        for channel in range(1, self._channel_count):
            total += self._stack[:, channel]
        return total

    @cached_property
    def _downsampled_sum(self) -> Array:
        """`channel_sum`, downsampled if large, because few photos are sharp at the pixel level."""
        factor = max(min(self.channel_sum.shape[1:]) // MIN_DOWNSAMPLED_SIDE, 1)
        return _downsample_planes(self.channel_sum, factor)

    def compute_sharpness(self) -> FloatArray:
        """Return the standard deviation of the clipped response to a 3 × 3 Laplacian filter."""
        padded = np.pad(self.channel_sum, [(0, 0), (1, 1), (1, 1)], "edge")
        image_count, height, width = self.channel_sum.shape
        row_stride = width + 2
        power_sums = np.zeros((3, image_count))
        for images in make_slices(image_count, STRIP_PIXEL_COUNT // (height * width)):
            for rows in make_slices(height, STRIP_PIXEL_COUNT // width):
                # Filtering the flattened strip is faster; the padding is cropped afterwards.
                strip = padded[images, rows.start : rows.stop + 2]
                flat_strip = strip.ravel()
                response = strip * 9
                vertical_sums = flat_strip[: -2 * row_stride] + flat_strip[row_stride:-row_stride]
                vertical_sums += flat_strip[2 * row_stride :]
                interior = response.ravel()[row_stride + 1 : -row_stride - 1]
                for shift in range(3):
                    interior -= vertical_sums[shift : shift + len(interior)]
                # The definition clips response + 0.5 to [0, 255]. Doubled, that is [-1, 509].
                interior += interior
                interior.clip(-self._channel_count, 509 * self._channel_count, out=interior)
                power_sums[:, images] += _compute_power_sums(response[:, 1:-1, 1:-1])
        return np.asarray(_compute_std(power_sums) / (2 * self._channel_count))

    def compute_variation(self) -> FloatArray:
        """Return the largest standard deviation of any channel, on a subsampled grid."""
        row_step, column_step = (
            max(side // SAMPLED_LINE_COUNT, 1) for side in self._stack.shape[2:]
        )
        grid = self._stack[:, :, ::row_step, ::column_step]
        channel_stds = _compute_std(_compute_power_sums(grid.reshape(-1, *grid.shape[2:])))
        return np.asarray(np.fmax.reduce(channel_stds.reshape(-1, self._channel_count), axis=1))

    def compute_blur(self) -> FloatArray:
        """Return the largest difference at `EDGE_LAG` over the largest second difference.

        The larger of the vertical and horizontal ratios counts. It is near 1 if any strong edge
        is sharp, at any exposure, and 0 for a constant image.
        """
        ratios = []
        for planes in (self._downsampled_sum, self._downsampled_sum.swapaxes(1, 2)):
            lag = min(EDGE_LAG, max(planes.shape[1] - 1, 1))
            edge_height = _compute_max_abs(_compute_difference(planes, lag))
            curvature = _compute_max_abs(_compute_second_difference(planes, 1))
            ratios.append(edge_height / (curvature + self._channel_count))
        return np.asarray(np.fmax(*ratios))

    def compute_softness(self) -> FloatArray:
        """Return the ratio of coarse to fine detail, in the direction where it is largest.

        It averages over the whole image, whereas `blur` depends on the sharpest edge, so it also
        detects slight camera shake. The constants were fitted to photos with real blur. Diagonal
        directions have their own weight because their steps are longer.
        """
        planes = self._downsampled_sum
        softness = np.zeros(len(self._stack))
        if min(planes.shape[1:]) < SMALL_IMAGE_SIDE:
            return softness
        row_step = planes.shape[1] // SAMPLED_LINE_COUNT | 1  # odd, to avoid JPEG's block grid
        for direction, weight in SOFTNESS_DIRECTION_WEIGHTS.items():
            before, _, after = _get_shifted_views(planes, direction, 4, row_step)
            difference = after - before
            fine_curvature = _compute_directional_second_difference(planes, direction, 1, row_step)
            wide_curvature = _compute_directional_second_difference(planes, direction, 2, row_step)
            peak_ratio = _compute_max_abs(difference) / (
                _compute_max_abs(wide_curvature) + SOFTNESS_PEAK_OFFSET * self._channel_count
            )
            mean_ratio = _compute_mean_abs(difference) / (
                _compute_mean_abs(fine_curvature) + SOFTNESS_MEAN_OFFSET * self._channel_count
            )
            softness = np.fmax(softness, weight * mean_ratio * peak_ratio**SOFTNESS_PEAK_EXPONENT)
        return softness

    def compute_grain(self) -> FloatArray:
        """Return the σ of white noise in the smoothest of many patches of the middle channel.

        White noise is present in every patch, and equal in each direction and at each lag.
        Textures such as grass, fur and cloth are not.
        """
        planes = self._stack[:, self._channel_count // 2]
        shape = self._stack.shape[2:]
        patch_side = GRAIN_PATCH_SIDE // 2 if min(shape) < SMALL_IMAGE_SIDE else GRAIN_PATCH_SIDE
        if min(shape) < 3 * patch_side:
            return np.zeros(len(self._stack))
        row_step, column_step = (
            max((side - patch_side) // (GRAIN_PATCHES_PER_SIDE - 1), patch_side // 2)
            for side in shape
        )
        windows = sliding_window_view(planes, (patch_side, patch_side), axis=(1, 2))
        # With the patch indices as the last axes, each operation runs over long contiguous rows.
        patches = windows[:, ::row_step, ::column_step].transpose(0, 3, 4, 1, 2)
        patches = patches.astype(np.float32, order="C")
        curvatures = np.array(
            [
                np.abs(_compute_second_difference(view, lag)).mean(axis=(1, 2))
                for view in (patches, patches.swapaxes(1, 2))
                for lag in (1, 2)
            ]
        )
        white_component = curvatures.min(axis=0) ** 2 / (curvatures.max(axis=0) + 1e-9)
        smoothest = np.fmin.reduce(white_component, axis=(1, 2))
        return np.asarray(smoothest / WHITE_NOISE_SECOND_DIFFERENCE, np.float64)

    def compute_noise(self) -> FloatArray:
        """Return Immerkær's (1996) estimate of σ, discounted where coarser detail explains it."""
        top, left = (max(side - NOISE_WINDOW_SIDE, 0) // 2 for side in self.channel_sum.shape[1:])
        window = self.channel_sum[:, top : top + NOISE_WINDOW_SIDE, left : left + NOISE_WINDOW_SIDE]
        response = _compute_second_difference(
            _compute_second_difference(window, 1).swapaxes(1, 2), 1
        )
        # Each is divided by its filter's norm, so that they are equal for white noise. In a
        # texture the coarse one is larger.
        fine = _compute_mean_abs(response) / 6
        coarse = _compute_mean_abs(_compute_second_difference(window, 2)) / 6**0.5
        discount = np.where(coarse > fine, fine / coarse, 1)
        return np.asarray(fine * discount * (np.pi / 2) ** 0.5 / self._channel_count)


TEXTURE_METRICS: dict[str, Callable[[TextureAnalyzer], FloatArray]] = {
    "sharpness": TextureAnalyzer.compute_sharpness,
    "variation": TextureAnalyzer.compute_variation,
    "blur": TextureAnalyzer.compute_blur,
    "softness": TextureAnalyzer.compute_softness,
    "noise": TextureAnalyzer.compute_noise,
    "grain": TextureAnalyzer.compute_grain,
}


def _get_shifted_views(planes: Array, direction: Direction, lag: int, row_step: int) -> list[Array]:
    """Return views of every `row_step`-th row, shifted by -lag, 0 and +lag along `direction`."""
    row_shift = lag * direction[0]
    column_shift = lag * direction[1]
    view_height = planes.shape[1] - 2 * row_shift
    view_width = planes.shape[2] - 2 * abs(column_shift)
    views = []
    for sign in (-1, 0, 1):
        top = row_shift + sign * row_shift
        left = abs(column_shift) + sign * column_shift
        views.append(planes[:, top : top + view_height : row_step, left : left + view_width])
    return views


def _compute_directional_second_difference(
    planes: Array, direction: Direction, lag: int, row_step: int
) -> Array:
    before, centre, after = _get_shifted_views(planes, direction, lag, row_step)
    second_difference = centre * -2
    second_difference += before
    second_difference += after
    return np.asarray(second_difference)


def _compute_difference(planes: Array, lag: int) -> Array:
    """Return the finite difference along axis 1."""
    return np.asarray(planes[:, lag:] - planes[:, :-lag])


def _compute_second_difference(planes: Array, lag: int) -> Array:
    return _compute_difference(_compute_difference(planes, lag), lag)


def _downsample_planes(planes: Array, factor: int) -> Array:
    """Return the mean of each block of `factor` × `factor` pixels."""
    if factor == 1:
        return planes
    for _ in range(2):  # rows, then columns
        blocks = planes[:, : planes.shape[1] // factor * factor]
        blocks = blocks.reshape(len(planes), -1, factor, planes.shape[2])
        planes = blocks.mean(axis=2, dtype=np.float32).swapaxes(1, 2)
    return planes


def _compute_max_abs(planes: Array) -> Array:
    """Return each plane's largest absolute value, without copying `planes`."""
    if not planes.size:
        return np.full(len(planes), np.nan)
    minimum = np.fmin.reduce(planes, axis=(1, 2))
    maximum = np.fmax.reduce(planes, axis=(1, 2))
    return np.asarray(np.fmax(-minimum, maximum), np.float64)


def _compute_mean_abs(planes: Array) -> FloatArray:
    """Return each plane's mean absolute value, ignoring NaN. Overwrites `planes`."""
    magnitudes = np.abs(planes, out=planes)
    pixel_count = math.prod(planes.shape[1:])
    if planes.dtype.kind == "f":
        valid_counts = pixel_count - np.isnan(magnitudes).sum(axis=(1, 2))
        return np.asarray(np.nansum(magnitudes, axis=(1, 2)) / valid_counts)
    # A row's sum fits in int32, which adds twice as fast as int64.
    return np.asarray(magnitudes.sum(axis=2, dtype=np.int32).sum(axis=1) / pixel_count)


def _compute_power_sums(planes: Array) -> FloatArray:
    """Return each plane's count, sum and sum of squares, ignoring NaN: shape (3, plane_count)."""
    values = planes.astype(np.float64, order="C")
    counts = np.full(len(values), math.prod(values.shape[1:]))
    if planes.dtype.kind == "f":
        is_missing = np.isnan(values)
        values[is_missing] = 0
        counts -= is_missing.sum(axis=(1, 2))
    # Per-row dot products are too short for BLAS to start its own threads beside the pool's.
    sums = np.vecdot(values, np.ones(values.shape[2])).sum(axis=1)
    square_sums = np.vecdot(values, values).sum(axis=1)
    return np.array([counts, sums, square_sums])


def _compute_std(power_sums: FloatArray) -> FloatArray:
    """Return the population standard deviation from the result of `_compute_power_sums`."""
    counts, sums, square_sums = power_sums
    return np.asarray(np.sqrt(np.maximum(square_sums / counts - (sums / counts) ** 2, 0)))
