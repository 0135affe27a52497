"""Present directories, paths, arrays and data set objects as one sequence of `ImageItem`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..._utils.errors import InputError, InvalidParameterError
from ..._utils.types import Array
from .decoding import (
    MAX_INFERRED_CHANNEL_COUNT,
    Unreadable,
    convert_array,
    convert_pillow_image,
    read_image_file,
)
from .directories import ImageFile, find_image_files

# A record with any of these keys is itself the target.
BOX_KEYS = ("boxes", "bbox", "objects", "annotations")


@dataclass(slots=True)
class ImageItem:
    """One image of a data set."""

    image: Path | Array | Unreadable  # a file that is not decoded yet, or the decoding result
    target: Any = None  # the label or the boxes
    path: Path | None = None  # the file to name in results
    split: str | None = None

    def load_pixels(self) -> Array | Unreadable:
        """Return an array of shape (channels, height, width), decoding the file if necessary."""
        return read_image_file(self.image) if isinstance(self.image, Path) else self.image


class ImageSource:
    """Lazy access to one data set. `image_count` is None if `images` has no length."""

    def __init__(self, images: Any, channel_axis: int | None = None) -> None:
        if channel_axis not in (None, 0, 2, -1):
            raise InvalidParameterError(
                "channel_axis", f"must be 0 (first) or -1 (last), got {channel_axis!r}"
            )
        self._channel_axis = channel_axis
        if isinstance(images, str | os.PathLike):
            images = find_image_files(Path(images))
        elif isinstance(images, Image.Image) or self._is_single_image_array(images):
            images = [images]
        elif isinstance(images, Mapping | bytes) or not (
            isinstance(images, Iterable) or hasattr(images, "__getitem__")
        ):
            raise InvalidParameterError(
                "images",
                f"must be a directory, paths, arrays or a data set, got {type(images).__name__}",
            )
        self._entries = images
        self._hugging_face_column = _find_hugging_face_column(images)
        if self._hugging_face_column and not _has_custom_transform(images):
            # Hugging Face's own decoding hides the path, and a damaged file would end iteration.
            self._image_feature = images.features[self._hugging_face_column]
            self._entries = images.cast_column(
                self._hugging_face_column, replace(self._image_feature, decode=False)
            )
        self.image_count = len(images) if isinstance(images, Sized) else None
        self.is_indexable = self.image_count is not None and hasattr(images, "__getitem__")
        # A video reader, for example, writes every frame into the same buffer.
        self._may_reuse_buffer = not isinstance(images, list | tuple | np.ndarray)

    def __iter__(self) -> Iterator[ImageItem]:
        prefers_iteration = isinstance(self._entries, Iterable) and not self._hugging_face_column
        if self.image_count is None or prefers_iteration:
            return (self._convert_entry(index, entry) for index, entry in enumerate(self._entries))
        return map(self.get_item, range(self.image_count))

    def get_item(self, index: int) -> ImageItem:
        """Return the item at `index`. Requires `is_indexable`."""
        try:
            entry = getattr(self._entries, "iloc", self._entries)[index]
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            item = ImageItem(Unreadable.from_error(error))  # the data set opens files itself
        else:
            item = self._convert_entry(index, entry)
        item.path = item.path or _find_torchvision_path(self._entries, index)
        return item

    def _convert_entry(self, index: int, entry: Any) -> ImageItem:
        if isinstance(entry, ImageFile):
            return ImageItem(entry.path, entry.label, entry.path, entry.split)
        try:
            image, target = (entry, None) if type(entry) is np.ndarray else self._split_entry(entry)
            if image is None:  # OpenCV returns None for a damaged file
                return ImageItem(Unreadable("got None instead of an image"), target)
            if isinstance(image, Unreadable):
                return ImageItem(image, target)
            if isinstance(image, str | os.PathLike):
                return ImageItem(Path(image), target, Path(image))
            if isinstance(image, Image.Image):
                path = _to_path(getattr(image, "filename", None))
                return ImageItem(convert_pillow_image(image), target, path)
            pixels = convert_array(image, self._channel_axis)
        except ValueError as error:
            raise InputError(f"image {index}: {error}") from None
        if self._may_reuse_buffer and not isinstance(pixels, Unreadable):
            pixels = pixels.copy()
        return ImageItem(pixels, target)

    def _split_entry(self, entry: Any) -> tuple[Any, Any]:
        """Return the image and the target of a bare image, a tuple or a record."""
        if isinstance(entry, tuple | list) and entry:
            if isinstance(entry[0], list | int | float):  # pixels as nested lists
                return entry, None
            return entry[0], entry[1] if len(entry) > 1 else None
        if not isinstance(entry, Mapping):
            return entry, None
        image_keys = [key for key in (self._hugging_face_column, "image", "img") if key in entry]
        if not image_keys:
            raise InputError(f"a record needs the key 'image', got the keys {list(entry)}")
        image = entry[image_keys[0]]
        if self._hugging_face_column and isinstance(image, Mapping):
            image = self._decode_hugging_face_image(image)
        has_boxes = any(key in entry for key in BOX_KEYS)
        return image, entry if has_boxes else entry.get("label", entry.get("labels"))

    def _decode_hugging_face_image(self, encoded: Mapping[str, Any]) -> Any:
        """Return the path of a local file, or else a Pillow image or `Unreadable`."""
        if encoded["bytes"] is None and "://" not in str(encoded["path"]):
            return encoded["path"]
        try:
            return replace(self._image_feature, decode=True).decode_example(encoded)
        except Exception as error:  # a damaged file makes Pillow raise almost any type
            cause = Unreadable.from_error(error).cause
            return Unreadable(f"{encoded['path']}: {cause}" if encoded["path"] else cause)

    def _is_single_image_array(self, images: Any) -> bool:
        """Distinguish one image from a stack of grey images, which also has three dimensions."""
        shape: tuple[int, ...] = getattr(images, "shape", ())
        if not hasattr(images, "__array__") or len(shape) not in (2, 3):
            return False
        has_channel_axis = (
            self._channel_axis is not None or min(shape[0], shape[-1]) <= MAX_INFERRED_CHANNEL_COUNT
        )
        return len(shape) == 2 or (has_channel_axis and shape[0] > 0)


def _find_hugging_face_column(dataset: Any) -> str | None:
    """Return the image column of a Hugging Face data set, or None for any other object."""
    if not hasattr(dataset, "cast_column"):
        return None
    features = dataset.features or {}
    names = [name for name, feature in features.items() if type(feature).__name__ == "Image"]
    return "image" if "image" in names else next(iter(names), None)


def _has_custom_transform(dataset: Any) -> bool:
    return bool(getattr(dataset, "format", {}).get("type") == "custom")


def _find_torchvision_path(dataset: Any, index: int) -> Path | None:
    """Return an item's file from the attributes of `Subset`, `CocoDetection` or `ImageFolder`."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return _find_torchvision_path(dataset.dataset, int(dataset.indices[index]))
    if hasattr(dataset, "coco") and hasattr(dataset, "ids") and hasattr(dataset, "root"):
        return Path(dataset.root, dataset.coco.imgs[dataset.ids[index]]["file_name"])
    samples = getattr(dataset, "samples", None)
    if isinstance(samples, list) and len(samples) == len(dataset):
        sample = samples[index]
        return _to_path(sample[0] if isinstance(sample, tuple | list) else sample)
    return None


def _to_path(value: Any) -> Path | None:
    return Path(value) if isinstance(value, str | os.PathLike) and value else None
