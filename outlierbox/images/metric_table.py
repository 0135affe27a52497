"""The rows that are evaluated together: all images, or all boxes, of one or more data sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from .._utils.errors import InputError, format_parameter
from .._utils.types import Array, FloatArray
from ..core import Bounds, Verdict, detect_outliers
from ..core.labels import Label
from ..core.rules import Chain, Rule
from ..core.table import ColumnName, find_column_index
from .flags import Flag, ItemKey
from .stats import BoxStats, ImageStats

# The class of unlabelled items in per-class bounds. It is stored in bounds files.
UNLABELLED_CLASS = "(no class)"


class ItemKind(StrEnum):
    """What the rows of a table describe. Each kind has its own bounds and verdict."""

    IMAGES = "images"
    BOXES = "boxes"


def make_image_key(dataset_count: int, dataset_index: int, image_index: int) -> ItemKey:
    """Return the public key of an image, which omits the index of a single data set."""
    return image_index if dataset_count == 1 else (dataset_index, image_index)


@dataclass(frozen=True)
class MetricTable:
    """The pooled metrics of one kind of item. Unreadable images and their boxes have no row."""

    kind: ItemKind
    metric_names: list[ColumnName]
    values: FloatArray  # shape (row_count, metric_count)
    row_items: list[tuple[ItemKey, int | None]]  # the image key and box index of each row
    labels: list[Label | None]

    @classmethod
    def from_stats(
        cls, dataset_stats: Sequence[ImageStats], metric_names: list[ColumnName], kind: ItemKind
    ) -> Self:
        value_blocks = []
        row_items = []
        labels = []
        for dataset_index, stats in enumerate(dataset_stats):
            source: ImageStats | BoxStats
            keys: Sequence[tuple[int, int | None]]
            if kind is ItemKind.IMAGES:
                source = stats
                keys = [(image_index, None) for image_index in range(len(stats))]
            elif stats.boxes is not None:
                source = stats.boxes
                keys = stats.boxes.keys
            else:
                raise InputError(
                    "the statistics hold no boxes; "
                    f"measure the images with {format_parameter('per_box', True)}"
                )
            rows = [row for row, key in enumerate(keys) if key[0] not in stats.unreadable]
            columns = [find_column_index(stats.names, name) for name in metric_names]
            value_blocks.append(source.values[np.ix_(rows, columns)])
            for row in rows:
                image_index, box_index = keys[row]
                image_key = make_image_key(len(dataset_stats), dataset_index, image_index)
                row_items.append((image_key, box_index))
                labels.append(source.labels[row])
        return cls(kind, metric_names, np.concatenate(value_blocks), row_items, labels)

    def apply_rule(self, rule: Rule | Chain, per_class: bool) -> Verdict:
        """Estimate bounds with `rule`, and check the rows against them."""
        return detect_outliers(
            self.values,
            rule,
            names=self.metric_names,
            labels=self._get_label_array(UNLABELLED_CLASS if per_class else None),
            per_class=per_class,
            ignore_nan=True,
            exclude_binary_columns=False,  # `missing`, for example, may be only 0 or 1
        )

    def apply_bounds(self, bounds: Bounds) -> Verdict:
        """Check the rows against saved `bounds`."""
        fill_label = UNLABELLED_CLASS if UNLABELLED_CLASS in bounds.classes else None
        labels = self._get_label_array(fill_label)
        return bounds.check(self.values, names=self.metric_names, labels=labels)

    def iterate_flags(self, verdict: Verdict) -> Iterator[Flag]:
        """Yield a flag for each violation in `verdict`, which must be of this table."""
        violations = verdict.faults()
        arrays = (
            violations.row,
            violations.column,
            violations.value,
            violations.low,
            violations.high,
        )
        for row, column, value, low, high in zip(
            *(array.tolist() for array in arrays), strict=True
        ):
            image_key, box_index = self.row_items[row]
            yield Flag(
                image=image_key,
                box=box_index,
                label=self.labels[row],
                metric=verdict.feature_names[column],
                value=value,
                bound=low if value < low else high,
                side="low" if value < low else "high",
            )

    def _get_label_array(self, fill_label: Label | None) -> Array | None:
        """Return the labels with `fill_label` for missing ones, or None if all would be None."""
        if fill_label is None and all(label is None for label in self.labels):
            return None
        return np.array([fill_label if label is None else label for label in self.labels], object)
