"""Compute the statistics of a data set of any size, holding only a few images in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._utils.errors import InputError, InvalidParameterError, format_parameter
from .._utils.types import Array, FloatArray, PathLike
from ..core.labels import Label
from .duplicates import make_empty_fingerprints
from .io.annotations import AnnotationFinder
from .io.decoding import Unreadable, needs_range_inference
from .io.sources import ImageItem, ImageSource
from .io.targets import BOX_FORMATS, Boxes, parse_boxes, parse_label
from .metrics.measurement import drop_alpha_channel, measure_box, measure_images
from .metrics.names import expand_metric_names
from .pixel_scale import PixelScale, find_out_of_range_images
from .scheduling import Chunk, map_chunks, split_into_chunks
from .stats import BoxStats, ImageStats, escape_surrogates

# Decoded files are stacked up to this size, to amortize the fixed cost of each NumPy call.
MAX_BUFFERED_BYTES = 6 << 20
# The value range is inferred from this many leading images.
RANGE_SAMPLE_SIZE = 16
# Fraction of the image side, tuned: a box that overshoots by more suggests a wrong `box_format`.
MAX_BOX_OVERSHOOT_FRACTION = 0.05


def image_stats(
    images: Any,
    metrics: str | Iterable[str] = "all",
    *,
    per_box: bool = False,
    annotations: PathLike | None = None,
    box_format: str | None = None,
    copies: bool = True,
    channel_axis: int | None = None,
    value_range: tuple[float, float] | None = None,
    alpha: bool = True,
    client: Any = None,
    progress: bool = False,
) -> ImageStats:
    """Compute metrics for each image. No image is modified, and few are in memory at a time.

    Parameters
    ----------
    images : path, array, Pillow image, or an iterable or indexable data set
        A directory is searched recursively. An item of a data set is a path, an array, a Pillow
        image, `(image, target, ...)` or `{"image": ..., "label": ...}`. Arrays have shape
        (height, width), (height, width, channels) or (channels, height, width).
    metrics : str or iterable of str, default "all"
        Names from `METRICS` or `GROUPS`.
    per_box : bool, default False
        Also measure each bounding box, from the data set's targets or from annotation files.
    annotations : path, optional
        A COCO file, a `metadata.jsonl` or a directory of YOLO labels. By default, annotation files
        are searched for near the images. Requires `per_box`.
    box_format : {"xyxy", "xywh", "cxcywh", "yolo"}, optional
        Overrides the format implied by the source of the boxes, except for YOLO label files.
        "yolo" is in fractions of the image size, the others in pixels. Requires `per_box`.
    copies : bool, default True
        Compute the fingerprints that duplicate detection needs.
    channel_axis : {0, -1}, optional
        The channel axis of 3-D arrays. By default, the one of these with at most four entries.
    value_range : tuple of float, optional
        The values of black and white, such as `(0, 4095)` for 12-bit data. By default, it is
        implied by the dtype or inferred from the first 16 images.
    alpha : bool, default True
        Treat the last of two or four channels as transparency, which is not measured.
    client : distributed.Client, optional
        Read and measure the images on this Dask cluster instead of on local threads.
    progress : bool, default False
        Show a progress bar if stderr is a terminal.

    Returns
    -------
    ImageStats
        One row per image, in input order. An unreadable image has a row of NaN.

    Raises
    ------
    ValueError
        If a parameter is invalid, an item is not an image, an annotation file is malformed, or
        the value range or channel axis cannot be inferred.
    FileNotFoundError
        If `images` is a path that does not exist.
    """
    if box_format not in (None, *BOX_FORMATS):
        raise InvalidParameterError(
            "box_format", f"must be one of {', '.join(BOX_FORMATS)}, got {box_format!r}"
        )
    if (annotations or box_format) and not per_box:
        raise InvalidParameterError(
            "annotations" if annotations else "box_format",
            f"requires {format_parameter('per_box', True)}",
        )
    metadata = _MetadataCollector(per_box, annotations, box_format)
    metric_names = expand_metric_names(metrics)
    source = ImageSource(images, channel_axis)
    items = iter(source)
    if value_range is None:
        scale, items = _infer_scale(items, alpha)
    else:
        scale = PixelScale.from_declared_range(value_range)

    measurer = _ChunkMeasurer(metric_names, scale, has_alpha=alpha, with_fingerprints=copies)
    chunks = split_into_chunks(map(metadata.extract_metadata, items))
    results = [_ChunkResult.make_empty(0, len(metric_names))]  # gives the shapes without images
    disable = None if progress else True  # with None, tqdm checks for a terminal
    with tqdm(total=source.image_count, unit="image", disable=disable, leave=False) as progress_bar:
        for result in map_chunks(measurer.measure_chunk, chunks, client):
            results.append(result)
            progress_bar.update(len(result.values))

    unreadable: dict[int, str] = {}
    out_of_range: dict[int, str] = {}
    boxes: list[_BoxResult] = []
    for result in results:
        unreadable |= result.unreadable
        out_of_range |= result.out_of_range
        boxes += result.boxes
    # Appended here, because a Dask worker does not know whether the caller is the command line.
    range_hint = f"; if that range is wrong, set {format_parameter('value_range')}"
    return ImageStats(
        names=list(metric_names),
        values=np.concatenate([result.values for result in results]),
        paths=metadata.paths,
        labels=metadata.labels,
        unreadable=unreadable,
        out_of_range={index: out_of_range[index] + range_hint for index in sorted(out_of_range)},
        boxes=_build_box_stats(boxes, metadata.box_labels, len(metric_names)) if per_box else None,
        scale=scale,
        fingerprints=(
            np.concatenate([result.fingerprints for result in results]) if copies else None
        ),
        splits=metadata.splits if any(metadata.splits) else None,
    )


class _MetadataCollector:
    """Collects paths, labels and splits in the calling thread, so that workers need none."""

    def __init__(self, per_box: bool, annotations: PathLike | None, box_format: str | None) -> None:
        self._per_box = per_box
        self._box_format = box_format
        self._annotation_finder = AnnotationFinder(annotations)
        self._prefers_annotation_files = bool(annotations)
        self.paths: list[str | None] = []
        self.labels: list[Label | None] = []
        self.splits: list[str | None] = []
        self.box_labels: list[Label | None] = []

    def extract_metadata(self, item: ImageItem) -> ImageItem:
        """Record the metadata of `item`, and return an item with only its image and `Boxes`."""
        try:
            boxes = self._find_boxes(item) if self._per_box else None
            label = parse_label(boxes or item.target)
        except ValueError as error:
            image_name = item.path or f"image {len(self.paths)}"
            raise InputError(f"{image_name}: {error}") from None
        self.paths.append(str(item.path) if item.path else None)
        self.labels.append(escape_surrogates(label) if isinstance(label, str) else label)
        self.splits.append(item.split and escape_surrogates(item.split))
        if boxes:
            self.box_labels += boxes.labels
        # Dask workers have their own working directories.
        image = item.image.absolute() if isinstance(item.image, Path) else item.image
        return ImageItem(image, boxes)

    def _find_boxes(self, item: ImageItem) -> Boxes | None:
        boxes = parse_boxes(item.target, self._box_format)
        if item.path and (boxes is None or self._prefers_annotation_files):
            return parse_boxes(self._annotation_finder.find_target(item.path), self._box_format)
        return boxes


class _BoxResult(NamedTuple):
    key: tuple[int, int]  # (image index, box index)
    corners: FloatArray
    values: list[float]
    broken_cause: str | None = None
    overshoots_image: bool = False


@dataclass
class _ChunkResult:
    """The arrays have one row per item of the chunk; the keys are indices in the data set."""

    values: FloatArray
    fingerprints: Array
    unreadable: dict[int, str] = field(default_factory=dict)
    out_of_range: dict[int, str] = field(default_factory=dict)
    boxes: list[_BoxResult] = field(default_factory=list)

    @classmethod
    def make_empty(cls, image_count: int, metric_count: int) -> _ChunkResult:
        values = np.full((image_count, metric_count), np.nan)
        return cls(values, make_empty_fingerprints(image_count))


@dataclass(frozen=True)
class _ChunkMeasurer:
    """The task that runs on a thread or a Dask worker. It must be picklable."""

    metric_names: list[str]
    scale: PixelScale
    has_alpha: bool
    with_fingerprints: bool

    def measure_chunk(self, chunk: Chunk) -> _ChunkResult:
        result = _ChunkResult.make_empty(len(chunk.items), len(self.metric_names))
        # By shape and dtype, then by row: images that can be stacked and measured together.
        buffered_groups: dict[Any, dict[int, Array]] = {}

        def flush_buffer() -> None:
            for pixels_by_row in buffered_groups.values():
                self._measure_group(pixels_by_row, chunk.start_index, result)
            buffered_groups.clear()

        buffered_bytes = 0
        for row, item in enumerate(chunk.items):
            image_index = chunk.start_index + row
            pixels = item.load_pixels()
            if isinstance(pixels, Unreadable):
                result.unreadable[image_index] = pixels.cause
            else:
                buffered_groups.setdefault((pixels.shape, pixels.dtype), {})[row] = pixels
                buffered_bytes += pixels.nbytes
            if item.target:
                result.boxes += self._measure_boxes(image_index, pixels, item.target)
            if buffered_bytes >= MAX_BUFFERED_BYTES and isinstance(item.image, Path):
                flush_buffer()
                buffered_bytes = 0
        flush_buffer()
        return result

    def _measure_group(
        self, pixels_by_row: dict[int, Array], start_index: int, result: _ChunkResult
    ) -> None:
        """Measure images of one shape and dtype, and write their rows of `result`."""
        rows = list(pixels_by_row)
        arrays = list(pixels_by_row.values())
        stack = np.ascontiguousarray(np.array(arrays) if len(arrays) > 1 else arrays[0][None])
        value_range = self.scale.get_range(stack.dtype)
        result.values[rows], fingerprints = measure_images(
            stack, value_range, self.metric_names, self.has_alpha, self.with_fingerprints
        )
        if fingerprints is not None:
            result.fingerprints[rows] = fingerprints
        colour_stack = drop_alpha_channel(stack, self.has_alpha)
        for stack_index, message in find_out_of_range_images(colour_stack, value_range).items():
            result.out_of_range[start_index + rows[stack_index]] = message

    def _measure_boxes(
        self, image_index: int, pixels: Array | Unreadable, boxes: Boxes
    ) -> Iterator[_BoxResult]:
        if isinstance(pixels, Unreadable):
            for box_index, corners in enumerate(boxes.compute_corners(np.nan, np.nan)):
                values = [np.nan] * len(self.metric_names)
                yield _BoxResult((image_index, box_index), corners, values)
            return
        _, height, width = pixels.shape
        value_range = self.scale.get_range(pixels.dtype)
        for box_index, corners in enumerate(boxes.compute_corners(width, height)):
            values, broken_cause = measure_box(
                pixels, corners, value_range, self.metric_names, self.has_alpha
            )
            centre_offsets = np.abs(corners / [width, height, width, height] - 0.5)
            overshoots = bool((centre_offsets > MAX_BOX_OVERSHOOT_FRACTION + 0.5).any())
            key = image_index, box_index
            yield _BoxResult(key, corners, values, broken_cause, overshoots and not broken_cause)


def _infer_scale(
    items: Iterator[ImageItem], has_alpha: bool
) -> tuple[PixelScale, Iterator[ImageItem]]:
    """Infer the scale from the leading `items`, and return it with an iterator over all items."""
    sample = list(islice(items, RANGE_SAMPLE_SIZE))
    scale = PixelScale.from_samples(_load_sample_pixels(sample, has_alpha), len(sample))
    # `chain` keeps its arguments alive, whereas an exhausted iterator releases its list.
    return scale, chain(iter(sample), items)


def _load_sample_pixels(items: list[ImageItem], has_alpha: bool) -> Iterator[Array]:
    """Yield the pixels of `items`, without decoding files whose dtype implies their range."""
    for item in items:
        if not isinstance(item.image, Path) or needs_range_inference(item.image):
            pixels = item.load_pixels()
            if not isinstance(pixels, Unreadable):
                yield drop_alpha_channel(pixels, has_alpha)


def _build_box_stats(
    boxes: list[_BoxResult], labels: list[Label | None], metric_count: int
) -> BoxStats:
    return BoxStats(
        values=np.array([box.values for box in boxes]).reshape(-1, metric_count),
        corners=np.array([box.corners for box in boxes]).reshape(-1, 4),
        keys=[box.key for box in boxes],
        labels=labels,
        broken={row: box.broken_cause for row, box in enumerate(boxes) if box.broken_cause},
        overshoot_count=sum(box.overshoots_image for box in boxes),
    )
