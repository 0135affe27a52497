"""Warnings about an evaluation. Each `check_*` function yields zero or more messages."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from .._utils.errors import format_parameter
from .._utils.formatting import format_list
from ..core import Verdict
from ..core.rules import IQR, Chain, Rule, ZScore
from .io.targets import BOX_FORMATS
from .metric_table import MetricTable
from .stats import ImageStats

# Rows, derived: of two values, neither is further from the centre than the other.
MIN_SAMPLE_SIZE = 3
# Tuned: the least number of flagged items in a class, and its least flag rate relative to the rest.
MIN_CLASS_FLAG_COUNT = 5
MIN_CLASS_RATE_RATIO = 3
# Fraction of the boxes, tuned: more invalid boxes than this suggest a wrong `box_format`.
MAX_INVALID_BOX_FRACTION = 0.2


def check_sample_size(
    table: MetricTable, rule: Rule | Chain, per_class: bool, verdict: Verdict
) -> Iterator[str]:
    """Warn if the table or a class has too few rows for `rule` to flag any value."""
    min_row_count = MIN_SAMPLE_SIZE
    if isinstance(rule, ZScore):  # Samuelson's inequality: |z| <= sqrt(n - 1) among n values
        # An open side is NaN here; the appended value keeps the minimum finite.
        min_threshold = np.nanmin(np.append(np.array(rule.threshold, float), 1e6))
        min_row_count = int(min_threshold**2) + 2
    requirement = f"{rule} needs at least {min_row_count} {table.kind} to flag one"
    if per_class:
        small_classes = [
            count.label for count in verdict.summary().classes if count.received < min_row_count
        ]
        if small_classes:
            yield f"{requirement}, and class {format_list(small_classes)} has fewer."
    elif 0 < len(table.values) < min_row_count:
        yield f"{requirement}, and has {len(table.values)}."


def check_zero_iqr(table: MetricTable, rule: Rule | Chain, verdict: Verdict) -> Iterator[str]:
    """Warn if `rule` is `iqr` and leaves a varying metric unbounded."""
    if not isinstance(rule, IQR) or not len(table.values):
        return
    varies = np.fmin.reduce(table.values) < np.fmax.reduce(table.values)
    is_unbounded = np.isinf(verdict.bounds.low) & np.isinf(verdict.bounds.high)
    names = [table.metric_names[column] for column in np.flatnonzero(varies & is_unbounded)]
    if names:
        yield (
            f"iqr cannot evaluate {format_list(names)}: the interquartile range is 0. "
            "The default method can."
        )


def check_flag_concentration(
    table: MetricTable, verdict: Verdict, per_class: bool
) -> Iterator[str]:
    """Warn if one class has most of the flagged items, at a much higher rate than the others.

    The class-imbalance test of `core.diagnostics` does not apply here. It requires a difference
    of 15 percentage points, and image checks typically flag a few percent at most.
    """
    flag_counts = Counter(table.labels[row] for row in verdict.discarded)
    if not flag_counts:
        return
    label, class_flag_count = flag_counts.most_common(1)[0]
    total_flag_count = flag_counts.total()
    other_flag_count = total_flag_count - class_flag_count
    if label is None or class_flag_count < max(MIN_CLASS_FLAG_COUNT, other_flag_count + 1):
        return
    class_size = table.labels.count(label)
    other_size = len(table.labels) - class_size
    if class_flag_count * other_size > MIN_CLASS_RATE_RATIO * other_flag_count * class_size:
        hint = f"; {format_parameter('per_class', True)} evaluates each class separately"
        yield (
            f"{class_flag_count:,} of the {total_flag_count:,} flagged {table.kind} are of class "
            f"{format_list([label])}, which would lose {class_flag_count / class_size:.1%}. "
            f"Check that this is not just how that class looks{'' if per_class else hint}."
        )


def check_box_annotations(dataset_stats: Sequence[ImageStats]) -> Iterator[str]:
    """Warn if there are no boxes, or if many are broken or extend beyond their image."""
    box_stats = [stats.boxes for stats in dataset_stats if stats.boxes is not None]
    box_count = sum(len(boxes.keys) for boxes in box_stats)
    invalid_count = sum(boxes.overshoot_count + len(boxes.broken) for boxes in box_stats)
    if not box_count:
        yield (
            "No boxes were found. They are read from the data set's targets, from YOLO or VOC "
            "labels, COCO annotations or metadata.jsonl near the images, or from "
            f"{format_parameter('annotations')}."
        )
    elif invalid_count / box_count > MAX_INVALID_BOX_FRACTION:
        yield (
            f"{invalid_count:,} of {box_count:,} boxes are broken or leave their image. If their "
            f"coordinates were misread, set {format_parameter('box_format')} to one of "
            f"{', '.join(BOX_FORMATS)}."
        )
