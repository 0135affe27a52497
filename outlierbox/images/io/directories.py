"""Find the image files below a directory, and infer class and split from subdirectory names."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ..._utils.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
    | {".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".heic", ".heif"}
)
# Matches names such as `train`, `seg_test` and `val2017`.
SPLIT_PATTERN = re.compile(
    r"(.*[-_ ])?(train|training|val|valid|validation|dev|eval|test|testing)"
    r"[-_ ]?(\d*|set|data|images)",
    re.IGNORECASE,
)


class ImageFile(NamedTuple):
    path: Path
    label: str | None = None
    split: str | None = None


def find_image_files(root: Path) -> list[ImageFile]:
    """Return the images below `root` in sorted order, or `root` itself if it is a file.

    An image's label is the name of its subdirectory below any split level.
    """
    if not root.is_dir():
        root.stat()  # raises if the path does not exist
        return [ImageFile(root)]
    paths = sorted(_collect_image_paths(root), key=lambda path: path.parts)
    if not paths:
        raise InputError(f"{root} holds no image files ({' '.join(sorted(IMAGE_SUFFIXES))})")
    subdirectories = [path.parts[len(root.parts) : -1] for path in paths]
    unique_subdirectories = set(subdirectories)
    class_depth = _find_class_depth(unique_subdirectories)
    label_and_split = {}
    for parts in unique_subdirectories:
        label = parts[min(class_depth, len(parts) - 1)] if parts else None
        split = next(filter(SPLIT_PATTERN.fullmatch, parts), None)
        label_and_split[parts] = label, split
    return [
        ImageFile(path, *label_and_split[parts])
        for path, parts in zip(paths, subdirectories, strict=True)
    ]


def _find_class_depth(subdirectories: Collection[tuple[str, ...]]) -> int:
    """Return the path depth that holds class names.

    A depth is a split level only if more than half of its directory names match `SPLIT_PATTERN`:
    a single `train` beside `car` and `bus` is a class.
    """
    class_depth = 0
    for depth in range(max(map(len, subdirectories))):
        names = {parts[depth] for parts in subdirectories if len(parts) > depth}
        split_count = sum(bool(SPLIT_PATTERN.fullmatch(name)) for name in names)
        is_images_below_split = class_depth > 0 and names == {"images"}
        if split_count > len(names) / 2 or is_images_below_split:
            class_depth = depth + 1
        elif len(names) > 1:
            break
    return class_depth


def _collect_image_paths(root: Path) -> list[Path]:
    """Return the image paths below `root`, and any directories that cannot be listed.

    The latter are included so that they are reported as unreadable.
    """
    paths: list[Path] = []

    def record_listing_error(error: OSError) -> None:
        paths.append(Path(error.filename))

    for directory, subdirectory_names, file_names in root.walk(
        on_error=record_listing_error, follow_symlinks=True
    ):
        ancestors = directory, *directory.parents[: len(directory.parts) - len(root.parts)]
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and not _is_symlink_cycle(directory / name, ancestors)
        ]
        paths += [
            directory / name
            for name in file_names
            if not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES
        ]
    return paths


def _is_symlink_cycle(directory: Path, ancestors: Iterable[Path]) -> bool:
    """Return True if `directory` is a symbolic link to one of `ancestors`, or above one."""
    return directory.is_symlink() and any(
        ancestor.resolve().is_relative_to(directory.resolve()) for ancestor in ancestors
    )
