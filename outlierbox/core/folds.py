"""Stratified cross-validation folds that overlapping windows cannot leak across, and the AUC."""

import numpy as np

from .._utils.types import BoolArray, FloatArray, IndexArray
from .labels import NO_LABEL, Labels

FOLD_COUNT = 5


def assign_folds(
    labels: Labels, groups: Labels | None = None, fold_count: int = FOLD_COUNT
) -> IndexArray:
    """Return each row's fold index, with each class distributed evenly over the folds.

    Groups are assigned round-robin and never split. Rows without a group are cut into contiguous
    segments and never shuffled, because adjacent windows of a recording overlap.
    """
    folds = np.empty(len(labels.codes), np.intp)
    for _, class_rows in labels.split_by_class():
        folds[class_rows] = np.arange(len(class_rows)) * fold_count // len(class_rows)
    if groups is not None:
        grouped_rows = np.flatnonzero(groups.codes != NO_LABEL)
        _, first_indices, group_indices = np.unique(
            groups.codes[grouped_rows], return_index=True, return_inverse=True
        )
        group_classes = labels.codes[grouped_rows[first_indices]]
        group_ranks = np.lexsort((first_indices, group_classes)).argsort()
        folds[grouped_rows] = group_ranks[group_indices] % fold_count
    return folds


def compute_placements(margins: FloatArray, is_positive: BoolArray) -> FloatArray:
    """Return DeLong's placement values, whose mean within either class is the AUC.

    High `margins` predict the positive class.
    """
    placements = np.full(len(margins), np.nan)
    if is_positive.all() or not is_positive.any():
        return placements
    for in_class, scores in (is_positive, margins), (~is_positive, -margins):
        other_scores = np.sort(scores[~in_class])
        below_count = other_scores.searchsorted(scores[in_class])
        at_or_below_count = other_scores.searchsorted(scores[in_class], "right")
        placements[in_class] = (below_count + at_or_below_count) / (2 * len(other_scores))
    return placements
