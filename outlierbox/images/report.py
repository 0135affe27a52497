"""The HTML report: thumbnails grouped by reason, in one self-contained page."""

import base64
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from .._utils.parallel import map_parallel
from ..report.rendering import render_template
from .flags import ItemKey
from .io.decoding import Unreadable
from .io.sources import ImageItem, ImageSource
from .metric_table import ItemKind
from .metrics.measurement import composite_alpha
from .pixel_scale import normalize_values
from .stats import ImageStats, escape_surrogates
from .summary import get_flag_sections, get_input_error_sections

if TYPE_CHECKING:
    from .result import ImageResult

MAX_THUMBNAILS_PER_SECTION = 48
MAX_BORDERLINE_THUMBNAILS = 24  # the least severe of a longer section
MAX_TABLE_ROWS_PER_SECTION = 2000
MAX_UNFLAGGED_THUMBNAILS = 12
MAX_COPY_GROUPS = 24
MAX_THUMBNAILS_PER_COPY_GROUP = 6
THUMBNAIL_BATCH_SIZE = 8  # images that are in memory at once

THUMBNAIL_SIDE_PIXELS = 256
# For an image whose file a browser cannot open, the thumbnail is also the enlarged view.
PREVIEW_SIDE_PIXELS = 1024
BROWSER_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp"}


@dataclass(frozen=True)
class Thumbnail:
    data_uri: str
    original_uri: str  # empty unless a browser can open the original file
    original_width: int
    original_height: int


def render_report(result: ImageResult, title: str) -> str:
    """Return the HTML page for `result`."""
    flag_sections = get_flag_sections(result)
    kept_keys = [
        key for key, keep in zip(result.iterate_image_keys(), result.keep, strict=True) if keep
    ]
    step = max(len(kept_keys) // MAX_UNFLAGGED_THUMBNAILS, 1)
    unflagged_keys = kept_keys[::step][:MAX_UNFLAGGED_THUMBNAILS]

    thumbnail_keys = set(unflagged_keys)
    for descriptions in flag_sections.values():
        keys = list(descriptions)
        thumbnail_keys.update(keys[:MAX_THUMBNAILS_PER_SECTION], keys[-MAX_BORDERLINE_THUMBNAILS:])
    for group in result.copies[:MAX_COPY_GROUPS]:
        thumbnail_keys.update(group.keys[:MAX_THUMBNAILS_PER_COPY_GROUP])

    list_entries, unlisted_names = _make_list_entries(result)
    list_indices = {key: index for index, key in enumerate(list_entries)}
    list_indices |= {flag.key: list_indices.get(flag.image, -1) for flag in result.flags}

    return render_template(
        "images/images.html",
        title=title,
        result=result,
        image_verdict=result.verdicts.get(ItemKind.IMAGES),
        box_verdict=result.verdicts.get(ItemKind.BOXES),
        flag_sections=flag_sections,
        sections=flag_sections | get_input_error_sections(result),
        list_entries=list(list_entries.values()),
        list_indices=list_indices,
        unlisted_names=unlisted_names,
        unflagged_keys=unflagged_keys,
        path_prefix=_find_common_directory(result),
        thumbnails=_make_thumbnails(result, thumbnail_keys),
        max_thumbnails_per_section=MAX_THUMBNAILS_PER_SECTION,
        max_borderline_thumbnails=MAX_BORDERLINE_THUMBNAILS,
        max_table_rows=MAX_TABLE_ROWS_PER_SECTION,
        max_copy_groups=MAX_COPY_GROUPS,
        max_thumbnails_per_copy_group=MAX_THUMBNAILS_PER_COPY_GROUP,
    )


def _make_list_entries(result: ImageResult) -> tuple[dict[ItemKey, dict[str, Any]], list[str]]:
    """Return the page's list of files, and the names that a line of text cannot hold.

    The list has the images of `save_list`, and the surplus copies with `is_rejected` false. Of a
    set of copies, the first that is not rejected is no surplus.
    """
    rejected_keys = set(result.list_rejected_keys())
    listed_keys = set(rejected_keys)
    for group in result.copies:
        listed_keys.update([key for key in group.keys if key not in rejected_keys][1:])
    entries = {}
    unlisted_names = []
    for key in filter(listed_keys.__contains__, result.iterate_image_keys()):
        name = result.name(key)
        if "\n" in name or "\r" in name or name != (result.get_path(key) or name):
            unlisted_names.append(repr(name))
        else:
            entries[key] = {"path": name, "is_rejected": key in rejected_keys}
    return entries, unlisted_names


def _find_common_directory(result: ImageResult) -> str:
    """Return the directory prefix of all image paths, with its separator, or "" if none."""
    directories = {
        Path(path or "").parent for stats in result.dataset_stats for path in stats.paths
    }
    with suppress(ValueError):  # no paths, or paths on different drives
        common_path = os.path.commonpath(directories)
        if common_path:
            return escape_surrogates(common_path.removesuffix(os.sep) + os.sep)
    return ""


def _make_thumbnails(
    result: ImageResult, keys: Iterable[ItemKey]
) -> dict[ItemKey, Thumbnail | None]:
    """Return a thumbnail for each of `keys`, or None where the pixels are unavailable."""
    sources = {
        dataset_index: ImageSource(dataset, result.read_options.get("channel_axis"))
        for dataset_index, dataset in enumerate(result.datasets)
        if not isinstance(dataset, ImageStats | str | Path)
    }

    def get_item(key: ItemKey) -> ImageItem:
        dataset_index, image_index, _ = result.unpack_key(key)
        if dataset_index in sources and sources[dataset_index].is_indexable:
            return sources[dataset_index].get_item(image_index)
        path = result.get_path(key)
        return ImageItem(Path(path) if path else Unreadable("the data set cannot be read again"))

    thumbnails: dict[ItemKey, Thumbnail | None] = {}
    for batch_keys in batched(keys, THUMBNAIL_BATCH_SIZE, strict=False):
        # A data set need not be thread-safe, so it is indexed here; only files are read in workers.
        keyed_items = [(key, get_item(key)) for key in batch_keys]
        batch_thumbnails = map_parallel(lambda pair: _make_thumbnail(result, *pair), keyed_items)
        thumbnails.update(zip(batch_keys, batch_thumbnails, strict=True))
    return thumbnails


def _make_thumbnail(result: ImageResult, key: ItemKey, item: ImageItem) -> Thumbnail | None:
    pixels = item.load_pixels()
    if isinstance(pixels, Unreadable):
        return None
    dataset_index, image_index, box_index = result.unpack_key(key)
    stats = result.dataset_stats[dataset_index]
    if box_index is not None and stats.boxes is not None:
        corners = stats.boxes.corners[stats.boxes.keys.index((image_index, box_index))]
        left, top, right, bottom = np.sort(corners.reshape(2, 2), axis=0).clip(0, 2**31).ravel()
        pixels = pixels[:, int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
    if not pixels.size:
        return None

    step = max(max(pixels.shape[1:]) // PREVIEW_SIDE_PIXELS, 1)
    channels = composite_alpha(pixels[:, ::step, ::step], result.read_options.get("alpha", True))
    rgb = channels[:3] if len(channels) >= 3 else channels[[0, 0, 0]]
    rgb = np.nan_to_num(normalize_values(rgb, stats.scale.get_range(pixels.dtype)))
    image = Image.fromarray((rgb * 255).round().astype(np.uint8).transpose(1, 2, 0))

    path = Path(result.get_path(key) or "")
    can_link_original = box_index is None and path.suffix.lower() in BROWSER_SUFFIXES
    side = THUMBNAIL_SIDE_PIXELS if can_link_original else PREVIEW_SIDE_PIXELS
    image.thumbnail((side, side))
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return Thumbnail(
        data_uri=f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode('ascii')}",
        original_uri=path.absolute().as_uri() if can_link_original else "",
        original_width=pixels.shape[2],
        original_height=pixels.shape[1],
    )
