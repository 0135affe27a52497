"""Read the bounding boxes of image files from YOLO, Pascal VOC, COCO and Hugging Face files.

A *manifest* is a file that annotates many images: a COCO file or a `metadata.jsonl`. YOLO and
Pascal VOC have one label file per image.
"""

import glob
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from ..._utils.errors import InputError
from ..._utils.types import PathLike
from ...core.labels import Label
from .directories import SPLIT_PATTERN
from .label_files import is_pose_dataset, read_label_file

type PathParts = tuple[str, ...]

MANIFEST_PATTERNS = ("metadata.jsonl", "*annotations*.json", "*coco*.json", "labels.json")
# By suffix, the directory that replaces `images` or `JPEGImages` in the path of a label file.
LABEL_DIRECTORIES = {".txt": ("labels",), ".xml": ("Annotations", "annotations")}
SUPPORTED_FORMATS_HINT = (
    "expected a COCO file, a Hugging Face metadata.jsonl or a directory of YOLO or VOC labels"
)


class AnnotationFinder:
    """Finds each image's boxes in `annotations_path`, or near the image if that is None."""

    def __init__(self, annotations_path: PathLike | None = None) -> None:
        path = None if annotations_path is None else Path(annotations_path)
        self._annotations_path = path
        self._get_manifests = cache(self._find_manifests)
        self._get_targets = cache(_read_manifest)
        self._is_pose_dataset = cache(is_pose_dataset)
        self._image_by_entry: dict[tuple[Path, PathParts], Path] = {}
        if path and not path.is_dir() and not self._get_targets(path):
            raise InputError(f"{path} holds no boxes; {SUPPORTED_FORMATS_HINT}")

    def find_target(self, image_path: Path) -> Any:
        """Return a target that `parse_boxes` accepts, or None if the image is not annotated."""
        image_path = Path(os.path.normpath(image_path.absolute()))
        for manifest_path in self._get_manifests(image_path.parent):
            targets = self._get_targets(manifest_path)
            for start in range(len(image_path.parts)):  # longest path suffix first
                entry_name = image_path.parts[start:]
                if entry_name in targets:
                    self._assign_entry(image_path, manifest_path, entry_name)
                    return targets[entry_name]
        for suffix, directory_names in LABEL_DIRECTORIES.items():
            for label_path in self._iterate_label_paths(image_path, suffix, directory_names):
                if not label_path.is_file():
                    continue
                boxes = read_label_file(label_path, self._is_pose_dataset(label_path.parent))
                if boxes is not None:
                    self._assign_entry(image_path, label_path)
                    return boxes
        return None

    def _assign_entry(
        self, image_path: Path, annotation_path: Path, entry_name: PathParts = ()
    ) -> None:
        """Record which image uses an entry, and reject its use from a second directory.

        Splits often reuse file names, and one image's boxes must not be measured on another.
        """
        first_image = self._image_by_entry.setdefault((annotation_path, entry_name), image_path)
        if first_image.parent != image_path.parent:
            raise InputError(
                f"the matching boxes in {annotation_path} could also be those of {first_image}; "
                "give only the directory of images that they describe"
            )

    def _find_manifests(self, image_directory: Path) -> list[Path]:
        """Return the files that may annotate the images in `image_directory`, best first."""
        if self._annotations_path:
            if self._annotations_path.is_dir():
                return _select_manifests(image_directory, self._annotations_path)
            return [self._annotations_path]
        manifest_paths = []
        for directory in [image_directory, *image_directory.parents[:2]]:
            for pattern in (f"{glob.escape(image_directory.name)}.json", *MANIFEST_PATTERNS):
                manifest_paths += sorted(directory.glob(pattern))
            manifest_paths += _select_manifests(image_directory, directory / "annotations")
        return manifest_paths

    def _iterate_label_paths(
        self, image_path: Path, suffix: str, directory_names: Sequence[str]
    ) -> Iterator[Path]:
        """Yield the paths at which the image's label file with `suffix` may be, best first."""
        parts = image_path.with_suffix(suffix).parts
        if self._annotations_path:
            for start in range(1, len(parts)):
                yield self._annotations_path.joinpath(*parts[start:])
            return
        for index in reversed(range(len(parts) - 1)):
            if parts[index].lower() in ("images", "jpegimages"):
                for name in directory_names:
                    yield Path(*parts[:index], name, *parts[index + 1 :])
        yield Path(*parts)


# The field names of these structs are the keys of the COCO format.
class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    bbox: list[float] = []
    category_id: int | str | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation] = []
    categories: list[_CocoCategory] = []


def _select_manifests(image_directory: Path, annotation_directory: Path) -> list[Path]:
    """Return the JSON file named after `image_directory`, or else all that may apply to it.

    For example, `instances_val2017.json` is named after `val2017`.
    """
    paths = sorted(
        annotation_directory.glob("*.json"),
        key=lambda path: (not path.name.startswith("instances"), path),
    )
    for path in paths:
        if image_directory.name in path.stem:
            return [path]
    if SPLIT_PATTERN.fullmatch(image_directory.name):  # skip the files of other splits
        return [path for path in paths if not SPLIT_PATTERN.fullmatch(path.stem)]
    return paths


def _read_manifest(manifest_path: Path) -> dict[PathParts, Any]:
    """Return each image's target, keyed by its absolute path if that exists, else as listed."""
    parse = _parse_metadata_jsonl if manifest_path.suffix.lower() == ".jsonl" else _parse_coco
    try:
        targets_by_name = parse(manifest_path.read_text("utf-8-sig"))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{manifest_path} cannot be read ({error}); {SUPPORTED_FORMATS_HINT}"
        ) from None
    targets = {}
    for name, target in targets_by_name.items():
        listed_path = Path(name.replace("\\", "/"))
        absolute_path = Path(os.path.normpath(manifest_path.absolute().parent / listed_path))
        key_path = absolute_path if absolute_path.exists() else listed_path
        targets[key_path.parts] = target
    return targets


def _parse_coco(text: str) -> dict[str, Any]:
    """Return targets by file name; none for other JSON, or for COCO captions, which lack boxes."""
    # An empty file may be the target of a shell redirection of this command's own output.
    document = msgspec.json.decode(text or "{}", type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    if "images" not in document:
        return {}
    coco = msgspec.json.decode(text, type=_CocoFile, strict=False)
    if not any(annotation.bbox for annotation in coco.annotations):
        return {}
    category_names: dict[Any, Label] = {category.id: category.name for category in coco.categories}
    targets_by_id: dict[int | str, dict[str, list[Any]]] = {
        image.id: {"bbox": [], "labels": []} for image in coco.images
    }
    for annotation in coco.annotations:
        target = targets_by_id.get(annotation.image_id)
        if annotation.bbox and target is not None:
            category_id = annotation.category_id
            target["bbox"].append(annotation.bbox)
            target["labels"].append(category_names.get(category_id, category_id))
    return {image.file_name: targets_by_id[image.id] for image in coco.images}


def _parse_metadata_jsonl(text: str) -> dict[str, Any]:
    """Return the Hugging Face records that have `objects`, by file name."""
    records = msgspec.json.Decoder(dict[str, Any]).decode_lines(text)
    return {str(record.get("file_name")): record for record in records if "objects" in record}
