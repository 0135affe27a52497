"""Parse the target that a data set gives with an image: a class label or bounding boxes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray
from ...core.labels import Label

_CENTRE_TO_CORNERS = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
# For each format, the matrix that maps a box's four coordinates to (x0, y0, x1, y1).
BOX_FORMATS: dict[str, Any] = {
    "xyxy": np.eye(4),
    "xywh": [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]],
    "cxcywh": _CENTRE_TO_CORNERS,
    "yolo": _CENTRE_TO_CORNERS,  # in fractions of the image size; the others are in pixels
}
LABEL_FIELDS = ("labels", "label", "category", "categories", "category_id")


@dataclass(frozen=True)
class Boxes:
    """The bounding boxes of one image, in their original format."""

    coordinates: FloatArray  # shape (box_count, 4)
    labels: list[Label | None]
    box_format: str  # a key of `BOX_FORMATS`

    def compute_corners(self, image_width: float, image_height: float) -> FloatArray:
        """Return rows of (x0, y0, x1, y1) in pixels."""
        with np.errstate(invalid="ignore"):
            corners: FloatArray = self.coordinates @ BOX_FORMATS[self.box_format]
        if self.box_format == "yolo":
            return corners * [image_width, image_height, image_width, image_height]
        return corners


def parse_label(target: Any) -> Label | None:
    """Return the class of a scalar or one-hot target, or the class that all its boxes share."""
    if target is None or type(target) in (int, str):
        return target  # type: ignore[no-any-return]
    if isinstance(target, Mapping) and np.isscalar(target.get("label")):
        return parse_label(target["label"])
    try:
        boxes = parse_boxes(target)
    except ValueError:  # malformed boxes are an error only with `per_box`
        return None
    if boxes is not None:
        box_classes = set(boxes.labels)
        return box_classes.pop() if len(box_classes) == 1 else None
    values = np.asarray(target)
    if values.size == 1:
        return to_label(values.item())
    is_one_hot = values.ndim == 1 and values.size > 1 and values.dtype.kind in "biuf"
    return int(values.argmax()) if is_one_hot else None


def to_label(value: Any) -> Label | None:
    """Return `value` if it is text or a number other than NaN, and otherwise None."""
    return value if isinstance(value, Label) and value == value else None


def parse_boxes(target: Any, box_format: str | None = None) -> Boxes | None:
    """Return the boxes of `target`, or None if it has no box field.

    Without `box_format`, a field `boxes` is read as xyxy, and a field `bbox` as COCO's xywh.
    """
    if isinstance(target, Boxes):
        return target
    nested_target = _get_field(target, "objects", "annotations")
    if nested_target is not None:
        target = nested_target
    if isinstance(target, list | tuple) and target and _get_field(target[0], "bbox") is not None:
        target = {  # from one record per box to one list per field
            "bbox": [_get_field(record, "bbox") for record in target],
            "labels": [_get_field(record, *LABEL_FIELDS) for record in target],
        }

    raw_boxes = _get_field(target, "boxes")
    if raw_boxes is not None:  # torchvision's `BoundingBoxes` declare their format
        default_format = getattr(getattr(raw_boxes, "format", None), "name", "xyxy").lower()
    else:
        raw_boxes = _get_field(target, "bbox")
        default_format = "xywh"
    if raw_boxes is None:
        return None

    coordinates = np.atleast_2d(np.asarray(raw_boxes, float))
    if not coordinates.size:
        return Boxes(np.empty((0, 4)), [], "xyxy")
    if coordinates.ndim != 2 or coordinates.shape[1] != 4:
        raise InputError(f"boxes are rows of four numbers, got shape {coordinates.shape}")
    labels = _get_field(target, *LABEL_FIELDS)
    if labels is None or np.isscalar(labels):
        labels = [labels] * len(coordinates)
    if len(labels) != len(coordinates):
        raise InputError(f"got {len(labels)} labels for {len(coordinates)} boxes")
    parsed_labels = [parse_label(label) for label in labels]
    return Boxes(coordinates, parsed_labels, box_format or default_format)


def _get_field(target: Any, *names: str) -> Any:
    """Return the first of the keys or attributes `names` whose value is not None."""
    for name in names:
        value = target.get(name) if isinstance(target, Mapping) else getattr(target, name, None)
        if value is not None:
            return value
    return None
