"""Detection of wrong labels by cross-validated linear discriminant analysis (LDA)."""

from dataclasses import dataclass
from typing import override

import numpy as np

from ..._utils.errors import InputError, format_parameter
from ..._utils.types import Array, FloatArray, IndexArray
from ..folds import FOLD_COUNT, assign_folds
from ..labels import NO_LABEL, Labels
from ..lda import solve_lda
from ..limits import Ranges, ScoreColumn, Violations
from ..stage import Stage
from ..statistics import NORMAL_MAD
from .base import Rule, StageResult, TrainingRows, format_number

# Tuned: a class with fewer training rows is left out of that fold.
MIN_CLASS_ROWS = 3
# Resource limits. The covariance matrix is quadratic in the column count.
MAX_COLUMNS = 8192
MAX_TRAINING_ROWS = 20_000


@dataclass(frozen=True)
class Mislabelled(Rule):
    """Discard the rows whose held-out LDA margin is negative and unusually low for their class.

    The margin is the log odds of a row's label against the best other class, from shrinkage LDA in
    five folds. The cutoff is relative to each class, so classes that overlap lose few rows. Pass
    `groups` to keep overlapping windows in one fold. The rule needs labels, so its bounds cannot be
    saved or used as a gate.

    Parameters
    ----------
    threshold : float, default 2.25
        The cutoff, in robust standard deviations below the class's median margin.

    Raises
    ------
    ValueError
        If `threshold` is negative.
    """

    name = "mislabelled"
    is_reusable = False

    threshold: float = 2.25

    def __post_init__(self) -> None:
        if not self.threshold >= 0:
            raise InputError(f"threshold must be 0 or more, got {self.threshold}")

    def __str__(self) -> str:
        return f"{self.name}:{format_number(self.threshold)}"

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        column_count = examples.table.column_count
        if examples.labels is None:
            raise InputError(f"mislabelled needs labels; pass {format_parameter('labels')}")
        if column_count > MAX_COLUMNS:
            raise InputError(
                f"mislabelled takes at most {MAX_COLUMNS:,} columns, not {column_count:,}"
            )
        unbounded = Ranges.make_unbounded(column_count)
        keep_mask = examples.compute_keep_mask(unbounded)  # discards the non-finite rows
        rows = np.flatnonzero(keep_mask & (examples.labels.codes != NO_LABEL))
        labelled = examples.select_rows(rows)
        labels = labelled.labels
        assert labels
        margins, rival_codes = _cross_validate_margins(
            labelled.table.to_array(), labels, labelled.groups
        )

        cutoffs = self._compute_cutoffs(margins, labels)
        is_wrong = margins < cutoffs
        keep_mask[rows[is_wrong]] = False
        violations = Violations.from_scores(
            ScoreColumn.MISLABELLED, rows[is_wrong], margins[is_wrong], cutoffs[is_wrong], np.inf
        )
        suggested_labels = [labels.classes[code] for code in rival_codes[is_wrong]]
        stage = Stage(self, str(self), unbounded, is_reusable=False)
        return StageResult(stage, keep_mask, violations, suggested_labels)

    def _compute_cutoffs(self, margins: FloatArray, labels: Labels) -> FloatArray:
        """Return the smallest accepted margin for each row, which is never positive."""
        cutoffs = np.full(len(margins), -np.inf)
        for _, rows in labels.split_by_class():
            class_margins = margins[rows][np.isfinite(margins[rows])]
            if len(class_margins):
                centre = np.median(class_margins)
                scale = np.median(np.abs(class_margins - centre)) / NORMAL_MAD
                cutoffs[rows] = min(centre - self.threshold * scale, 0)
        return cutoffs


def _cross_validate_margins(
    values: Array, labels: Labels, groups: Labels | None
) -> tuple[FloatArray, IndexArray]:
    """Return each row's held-out margin, or NaN, and the code of its best other class."""
    X = _standardize_columns(values)
    y = labels.codes
    margins = np.full(len(y), np.nan)
    rival_codes = np.zeros(len(y), np.intp)
    folds = assign_folds(labels, groups)
    for fold in range(FOLD_COUNT):
        train_rows = np.flatnonzero(folds != fold)
        if len(train_rows) > MAX_TRAINING_ROWS:
            rng = np.random.default_rng(0)
            train_rows = rng.choice(train_rows, MAX_TRAINING_ROWS, replace=False)
        classes = np.flatnonzero(np.bincount(y[train_rows]) >= MIN_CLASS_ROWS)
        train_rows = train_rows[np.isin(y[train_rows], classes)]
        is_test_row = (folds == fold) & np.isin(y, classes)
        if len(classes) < 2 or not is_test_row.any() or not X.size:
            continue
        class_weights = np.full(len(classes), 1 / len(classes))
        weights, biases = solve_lda(
            X[train_rows], classes.searchsorted(y[train_rows]), class_weights
        )
        scores = X[is_test_row] @ weights.T + biases
        label_cells = np.arange(len(scores)), classes.searchsorted(y[is_test_row])
        label_scores = scores[label_cells]
        scores[label_cells] = -np.inf
        margins[is_test_row] = label_scores - scores.max(axis=1)
        rival_codes[is_test_row] = classes[scores.argmax(axis=1)]
    return margins, rival_codes


def _standardize_columns(values: Array) -> FloatArray:
    """Return a finite copy with unit variance. Subtracting row 0 makes a constant exactly 0."""
    values = np.nan_to_num(values.astype(np.float64), copy=False)
    if len(values):
        values -= values[0]
        std = values.std(axis=0)
        values /= np.where(std > 0, std, 1)
    return values
