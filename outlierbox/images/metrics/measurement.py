"""Assemble rows of metrics for whole images and for bounding boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.types import Array, FloatArray
from ..duplicates import compute_fingerprints
from ..pixel_scale import ValueRange, compute_bit_depth
from .intensity import INTENSITY_METRICS, compute_intensity_metrics
from .texture import TEXTURE_METRICS, TextureAnalyzer

CHANNEL_COUNTS_WITH_ALPHA = (2, 4)
OPAQUE_VALUES = (1, 255, 65535)
# Heuristic, as a fraction of white: a brighter drawing would be invisible on white.
MIN_WHITE_DRAWING_BRIGHTNESS = 0.9
# Derived: rounding makes a stored box overshoot the image edge by less than half a pixel.
EDGE_TOLERANCE_PIXELS = 0.5


def drop_alpha_channel(pixels: Array, has_alpha: bool) -> Array:
    """If `has_alpha`, drop the last of two or four channels. The channel axis is -3."""
    if has_alpha and pixels.shape[-3] in CHANNEL_COUNTS_WITH_ALPHA:
        return pixels[..., :-1, :, :]
    return pixels


def composite_alpha(pixels: Array, has_alpha: bool) -> Array:
    """Like `drop_alpha_channel`, but draw each partly transparent image on a plain background.

    The background is white, or black for a nearly white drawing. An image is partly transparent
    if its alpha varies and reaches full opacity.
    """
    colours = drop_alpha_channel(pixels, has_alpha)
    if colours is pixels:
        return pixels
    alpha = pixels[..., -1:, :, :]
    image_axes = (-3, -2, -1)
    opaque = alpha.max(image_axes, keepdims=True)
    has_transparency = (alpha.min(image_axes, keepdims=True) < opaque) & np.isin(
        opaque, OPAQUE_VALUES
    )
    if not has_transparency.any():
        return colours
    opacity = np.where(has_transparency, alpha / np.maximum(opaque, 1, dtype=np.float32), 1)
    foreground = colours * opacity
    brightness = foreground.mean(image_axes, keepdims=True) / opacity.mean(
        image_axes, keepdims=True
    )
    background = np.where(brightness > MIN_WHITE_DRAWING_BRIGHTNESS * opaque, 0, opaque)
    composite: Array = foreground + background * (1 - opacity)
    return (composite if pixels.dtype.kind == "f" else composite.round()).astype(pixels.dtype)


def measure_images(
    stack: Array,
    value_range: ValueRange,
    metric_names: Sequence[str],
    has_alpha: bool,
    with_fingerprints: bool,
) -> tuple[FloatArray, Array | None]:
    """Return a row of metrics and, if requested, a fingerprint for each image of `stack`.

    `stack` is C-contiguous, with shape (image_count, channels, height, width).
    """
    colour_stack = composite_alpha(stack, has_alpha)
    texture = TextureAnalyzer(colour_stack, value_range)
    image_corners = [0, 0, stack.shape[3], stack.shape[2]]
    metrics = _compute_dimension_metrics(image_corners, stack.shape[1:], value_range)
    metrics |= _compute_content_metrics(colour_stack, texture, value_range, metric_names)
    rows = np.empty((len(stack), len(metric_names)))
    for column, name in enumerate(metric_names):
        rows[:, column] = metrics[name]
    return rows, compute_fingerprints(stack, texture.channel_sum) if with_fingerprints else None


def measure_box(
    pixels: Array,
    box: FloatArray,
    value_range: ValueRange,
    metric_names: Sequence[str],
    has_alpha: bool,
) -> tuple[list[float], str | None]:
    """Return the metrics of `box` (x0, y0, x1, y1), and why it is broken, or None if it is not."""
    if not np.isfinite(box).all():
        return [math.nan] * len(metric_names), "a corner is not a finite number"
    corners = np.sort(box.reshape(2, 2), axis=0)
    image_size = pixels.shape[:0:-1]  # (width, height)
    clipped_corners = corners.clip(0, image_size)
    is_within_tolerance = np.abs(corners - clipped_corners) < EDGE_TOLERANCE_PIXELS
    snapped_corners = np.where(is_within_tolerance, clipped_corners, corners)
    start = np.floor(snapped_corners[0])
    stop = np.ceil(snapped_corners[1])
    (left, top), (right, bottom) = np.clip([start, stop], 0, image_size).astype(int)
    crop = pixels[:, top:bottom, left:right]
    if crop.size:
        crop = composite_alpha(crop, has_alpha)

    metrics = _compute_dimension_metrics(corners.ravel().tolist(), pixels.shape, value_range)
    if crop.size:
        # Pixels outside the image are missing. For the filters, one line of NaN is equivalent.
        overshoots = zip(start[::-1] < 0, (stop > image_size)[::-1], strict=True)
        padding = np.array([(0, 0), *overshoots], int)
        if padding.any():
            crop = np.pad(crop.astype(float), padding, constant_values=np.nan)
        texture = TextureAnalyzer(crop[None], value_range)
        metrics |= _compute_content_metrics(crop[None], texture, value_range, metric_names)
        if "missing" in metrics:  # rescale the fractions from the crop to the whole box
            measured_fraction = crop[0].size / np.prod(stop - start)
            metrics["missing"] = 1 - (1 - metrics["missing"]) * measured_fraction
            metrics["zeros"] = metrics["zeros"] * measured_fraction
    metrics.setdefault("missing", 1.0)
    row = [float(np.squeeze(metrics.get(name, math.nan))) for name in metric_names]

    # These texts are values of the JSON output and of saved statistics.
    if (corners[0] == corners[1]).any():
        return row, "it has no area"
    if not crop.size:
        return row, "it lies outside the image"
    if (corners.ravel() != box).any():
        return row, "its corners are reversed"
    return row, None


def _compute_content_metrics(
    stack: Array, texture: TextureAnalyzer, value_range: ValueRange, metric_names: Sequence[str]
) -> dict[str, Any]:
    """Return at least the intensity and texture metrics among `metric_names`."""
    metrics: dict[str, Any] = {}
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if not INTENSITY_METRICS.isdisjoint(metric_names):
            metrics |= compute_intensity_metrics(stack, value_range)
        for name in TEXTURE_METRICS.keys() & metric_names:
            metrics[name] = TEXTURE_METRICS[name](texture)
    return metrics


def _compute_dimension_metrics(
    corners: Sequence[float], image_shape: tuple[int, ...], value_range: ValueRange
) -> dict[str, Any]:
    x0, y0, x1, y1 = corners
    channel_count, image_height, image_width = image_shape
    width = x1 - x0
    height = y1 - y0
    return {
        "width": width,
        "height": height,
        "size": width * height,
        "aspect_ratio": (width - height) / (max(width, height) or math.nan),
        "channels": channel_count,
        "depth": compute_bit_depth(value_range),
        "offset_x": x0,
        "offset_y": y0,
        "distance_center": math.hypot(x0 + x1 - image_width, y0 + y1 - image_height) / 2,
        "distance_edge": min(map(abs, (x0, y0, image_width - x1, image_height - y1))),
    }
