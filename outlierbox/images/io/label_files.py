"""Parse the annotation files that describe one image each: YOLO labels and Pascal VOC XML."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray
from ...core.labels import Label
from .targets import Boxes

VOC_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
# Ultralytics keeps a data set's YAML file at its root, as in root/labels/train/NAME.txt.
MAX_DATASET_ROOT_DEPTH = 3
# Heuristic: a key point may lie this far outside its box, as a fraction of the box's size.
KEYPOINT_MARGIN_FRACTION = 0.1


def read_label_file(label_path: Path, has_keypoints: bool) -> Boxes | None:
    """Return the boxes in a `.txt` or `.xml` file, or None for XML that is not Pascal VOC.

    With `has_keypoints`, no line of a YOLO file is a polygon.
    """
    return (
        _read_voc(label_path)
        if label_path.suffix == ".xml"
        else _read_yolo(label_path, has_keypoints)
    )


def _read_voc(label_path: Path) -> Boxes | None:
    try:
        root = ElementTree.parse(label_path).getroot()
        objects = [item for item in root.iterfind("object") if item.find("bndbox") is not None]
        corners = [
            [float(item.findtext(f"bndbox/{tag}", f"no {tag}")) for tag in VOC_CORNER_TAGS]
            for item in objects
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{label_path} cannot be read as Pascal VOC ({error})") from None
    if root.tag != "annotation":
        return None
    labels: list[Label | None] = [item.findtext("name", "").strip() or None for item in objects]
    return Boxes(np.array(corners, float).reshape(-1, 4), labels, "xyxy")


def _read_yolo(label_path: Path, has_keypoints: bool) -> Boxes:
    """Read lines of a class ID, a box or polygon, and optional key points, score and track ID."""
    rows = []
    labels: list[Label | None] = []
    lines = label_path.read_text("utf-8-sig", "replace").splitlines()
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            class_id, x, y, width, height, *other_values = map(
                float, line.replace(",", " ").split()
            )
            labels.append(int(class_id))
        except ValueError, OverflowError:
            raise InputError(
                f"{label_path}, line {line_number}: YOLO labels are `class x y width height`"
            ) from None
        rows.append(np.array([x, y, width, height, *other_values]))
    # Coordinates are at most 1, so the track ID 1 is recognized only beside a greater one.
    has_track_ids = any(values[-1] > 1 for values in rows) and all(
        values[-1] >= 1 and values[-1].is_integer() for values in rows
    )
    boxes = [
        values[:4]
        if has_keypoints or _starts_with_box(values)
        else _compute_polygon_box(values[:-1] if has_track_ids else values)
        for values in rows
    ]
    return Boxes(np.array(boxes, float).reshape(-1, 4), labels, "yolo")


def _starts_with_box(values: FloatArray) -> bool:
    """Return whether the numbers after the class ID are a box and its extras, not a polygon."""
    count = len(values)
    has_score_and_track = count == 6 and values[5] >= 1 and values[5].is_integer()
    if count < 6 or has_score_and_track:
        return True
    extras = values[4:]
    if len(extras) % 3 == 0:
        has_visibilities = set(extras[2::3].tolist()) <= {0, 1, 2}
        has_confidences = count % 2 == 1 and _contains_points(values, extras.reshape(-1, 3)[:, :2])
        if has_visibilities or has_confidences:
            return True
    # As a polygon, (width, height) is the second vertex, which lies among the other vertices.
    points = extras[: len(extras) // 2 * 2].reshape(-1, 2)
    return _contains_points(values, points) and not _contains_points(values, values[None, 2:4])


def _contains_points(box: FloatArray, points: FloatArray) -> bool:
    """Return whether all `points`, except the unlabelled ones at (0, 0), are within `box`."""
    offsets = np.abs(points[points.any(axis=1)] - box[:2])
    return bool((offsets <= (0.5 + KEYPOINT_MARGIN_FRACTION) * box[2:4]).all())


def _compute_polygon_box(values: FloatArray) -> FloatArray:
    """Return the bounding box of a polygon. A score may follow its vertices."""
    points = values[: len(values) // 2 * 2].reshape(-1, 2)
    return np.concatenate([(points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)])


def is_pose_dataset(label_directory: Path) -> bool:
    """Return whether a YAML file near `label_directory` has Ultralytics' key `kpt_shape`."""
    directories = [label_directory, *label_directory.parents[: MAX_DATASET_ROOT_DEPTH - 1]]
    return any(
        b"kpt_shape:" in path.read_bytes()
        for directory in directories
        for path in directory.glob("*.y*ml")
    )
