"""Convert a file, a Pillow image or an array to an array of shape (channels, height, width)."""

import stat
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from ..._utils.errors import InputError
from ..._utils.types import Array

# A longer axis is taken to be spatial, unless `channel_axis` names it.
MAX_INFERRED_CHANNEL_COUNT = 4
# Pillow would run an external program to rasterize these.
VECTOR_FORMATS = ("EPS", "WMF")
RAW_MODES_16_BIT = ("RGB;16", "RGBA;16", "RGBX;16")
TIFF_SEPARATE_PLANES = 2  # a value of the PlanarConfiguration tag

JPEG_SIGNATURE = b"\xff\xd8"
EXIF_MARKER = b"Exif\0\0"
MAX_EXIF_BYTES = 1 << 16  # the size limit of a JPEG segment
MAX_PATCHED_JPEG_BYTES = 1 << 28  # `_open_image` holds such a file in memory


@dataclass(frozen=True)
class Unreadable:
    """Takes the place of the pixels of an image that cannot be decoded."""

    cause: str

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        if isinstance(error, UnidentifiedImageError):
            return cls("not an image that Pillow can read")
        if isinstance(error, Image.DecompressionBombError | MemoryError):
            return cls(f"too large: {str(error).partition(', could')[0] or 'out of memory'}")
        return cls(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def read_image_file(path: Path) -> Array | Unreadable:
    """Decode the first frame of a file. Every failure is returned, not raised."""
    try:
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):
            return Unreadable("not a file, or a directory that cannot be listed")
        if not file_status.st_size:
            return Unreadable("the file is empty")
        with _open_image(path) as image:
            low_bytes = _read_low_bytes(path, image)
            pixels = _extract_pixels(image, in_place=True)
        return pixels if low_bytes is None else pixels.astype(np.uint16) << 8 | low_bytes
    except Exception as error:  # a damaged file makes Pillow raise almost any type
        return Unreadable.from_error(error)


def needs_range_inference(path: Path) -> bool:
    """Return True if the header declares floats or 32-bit integers, which imply no value range."""
    with suppress(Exception):  # `read_image_file` reports the cause later
        if path.is_file():
            with Image.open(path) as image:
                return image.mode in ("F", "I")
    return False


def convert_pillow_image(image: Image.Image) -> Array | Unreadable:
    """Return the pixels of `image` without modifying it."""
    try:
        return _extract_pixels(image, in_place=False)
    except Exception as error:  # Pillow loads lazily, so a damaged file may fail only now
        return Unreadable.from_error(error)


def convert_array(image: Any, channel_axis: int | None) -> Array | Unreadable:
    """Return a channels-first view of an array-like, or raise if it cannot be an image."""
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"a {type(image).__name__} of dtype {pixels.dtype} is not an image")
    if pixels.ndim not in (2, 3):
        raise InputError(f"an image has 2 or 3 dimensions, got shape {pixels.shape}")
    if not pixels.size:
        return Unreadable("the array has no pixels")
    if isinstance(image, np.ma.MaskedArray) and np.ma.is_masked(image):
        raise InputError("a masked array needs NaN for its mask: use .astype(float).filled(nan)")
    if pixels.ndim == 2:
        return pixels[None]
    channels_first = _is_channels_first(pixels.shape) if channel_axis is None else channel_axis == 0
    return pixels if channels_first else pixels.transpose(2, 0, 1)


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    can_be_first = shape[0] <= MAX_INFERRED_CHANNEL_COUNT
    can_be_last = shape[2] <= MAX_INFERRED_CHANNEL_COUNT
    if can_be_first != can_be_last:
        return can_be_first
    if shape[1] == 1 and 1 in (shape[0], shape[2]):  # a single pixel
        return shape[2] == 1
    raise InputError(
        f"shape {shape} could have its channels first or last; "
        "pass channel_axis=0 or channel_axis=-1"
    )


def _open_image(path: Path) -> Image.Image:
    """Open a file with Pillow, including a JPEG whose malformed EXIF makes `Image.open` fail.

    Such a file is opened with its EXIF marker zeroed, and the EXIF data is attached afterwards.
    """
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if path.stat().st_size > MAX_PATCHED_JPEG_BYTES:
            raise
        data = path.read_bytes()
        if not data.startswith(JPEG_SIGNATURE):
            raise
    before, marker, after = data.partition(EXIF_MARKER)
    image = Image.open(BytesIO(before + bytes(len(marker)) + after))
    image.info["exif"] = marker + after[:MAX_EXIF_BYTES]
    return image


def _extract_pixels(image: Image.Image, in_place: bool) -> Array:
    """Apply the EXIF rotation, and return the pixels as grey or RGB, with any alpha channel."""
    if image.format in VECTOR_FORMATS:
        raise InputError(f"{image.format} is a vector format, not a raster image")
    tiff_tags = getattr(image, "tag_v2", {})
    has_separate_planes = tiff_tags.get(PLANAR_CONFIGURATION) == TIFF_SEPARATE_PLANES
    if has_separate_planes and tiff_tags.get(BITSPERSAMPLE, ())[1:2] == (16,):
        raise InputError("Pillow misreads 16-bit TIFF with a plane per colour; pass it as an array")
    is_16_bit_pgm = image.format == "PPM" and image.mode == "I"
    image.load()
    if not in_place:
        image = image.copy()
    with suppress(Exception):  # malformed EXIF does not affect the pixels
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("1", "L", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image, np.uint16 if is_16_bit_pgm else None)[None]
    if image.mode not in ("RGB", "RGBA", "LA"):
        colour_mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("LA" if image.mode == "La" else colour_mode)
    planar_bytes = b"".join(
        image.tobytes("raw", band) if image.mode != "LA" else image.getchannel(band).tobytes()
        for band in image.getbands()
    )
    return np.frombuffer(planar_bytes, np.uint8).reshape(-1, image.height, image.width)


def _read_low_bytes(path: Path, image: Any) -> Array | None:
    """Return the low byte of each value of a 16-bit colour file, or None for any other file.

    Pillow keeps only the high byte. Decoding with the opposite byte order yields the low byte.
    """
    swapped_tiles = []
    for tile in image.tile:
        raw_mode, *other_arguments = tile.args if isinstance(tile.args, tuple) else [tile.args]
        if not str(raw_mode).startswith(RAW_MODES_16_BIT):
            return None
        is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and not np.little_endian)
        swapped_mode = raw_mode[:-1] + ("L" if is_big_endian else "B")
        swapped_tiles.append(tile._replace(args=(swapped_mode, *other_arguments)))
    if not swapped_tiles:
        return None
    with Image.open(path) as swapped_image:
        swapped_image.tile = swapped_tiles
        return _extract_pixels(swapped_image, in_place=True)
