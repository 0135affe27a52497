"""Cross-validation with scores that are robust to class imbalance, and their standard errors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from .._utils.errors import InputError
from .._utils.types import Array, FloatArray, IndexArray
from ..core.folds import assign_folds, compute_placements
from ..core.labels import Labels
from ..core.lda import CannotTrain, Lda

type Split = tuple[IndexArray, IndexArray]
"""The indices of a fold's training rows and of its test rows."""

MAX_CLASS_COUNT = 1000
# A gain must exceed this many standard errors. Chosen as 3 rather than 2 to allow for multiple
# comparisons, since the best of many rules is selected.
NOISE_STANDARD_ERRORS = 3
# The conventional one-sided 95 % level.
CHANCE_LIMIT_QUANTILE = 0.95
# Derived: the two-sided 95 % quantile of Student's t by fold count, where it exceeds 3.
STUDENT_T_BY_FOLD_COUNT = {2: 12.706204736, 3: 4.302652730, 4: 3.182446305}


@dataclass(frozen=True)
class Accuracy:
    """The fraction of held-out rows that were classified correctly.

    Attributes
    ----------
    mean : float
        The mean over the folds.
    spread : float
        The sample standard deviation between the folds.
    per_fold : tuple of float
    """

    mean: float
    spread: float
    per_fold: tuple[float, ...]

    @classmethod
    def from_folds(cls, per_fold: Iterable[float]) -> Self:
        """Summarize the accuracy of each fold."""
        accuracies = tuple(map(float, per_fold))
        std = float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else 0.0
        return cls(float(np.mean(accuracies)), std, accuracies)

    def to_dict(self) -> dict[str, Any]:
        """Return the `accuracy` object of the JSON output."""
        return {"mean": self.mean, "spread": self.spread, "per_fold": self.per_fold}

    def __str__(self) -> str:
        return f"{self.mean:.1%} ± {100 * self.spread:.1f}"


class Gain(NamedTuple):
    """The change in a score, and the margin of error within which it is not significant."""

    mean: float
    noise: float


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """The outcome of a cross-validation. Each array has one entry per test row.

    Attributes
    ----------
    row_indices : ndarray
        The row's index in the table.
    fold_indices : ndarray
    class_codes : ndarray
        The index of its true class.
    correct : ndarray
        1.0 if it was classified correctly, otherwise 0.0.
    placements : ndarray
        DeLong's placement value: the fraction of the other class's rows in its fold against which
        it is ranked correctly. The mean within either class is the AUC. NaN unless the data and
        the fold have exactly two classes.
    """

    row_indices: IndexArray
    fold_indices: IndexArray
    class_codes: IndexArray
    correct: FloatArray
    placements: FloatArray

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy.from_folds(
            self.correct[self.fold_indices == fold].mean() for fold in np.unique(self.fold_indices)
        )

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall over the classes."""
        return _compute_macro_average(self.correct, self.class_codes)

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve; None unless there are two classes."""
        if np.isnan(self.placements).all():
            return None
        return _compute_macro_average(self.placements, self.class_codes)

    @property
    def chance(self) -> float:
        """The expected balanced accuracy of guessing, for any distribution of the guesses."""
        return 1 / len(np.unique(self.class_codes))

    def compute_chance_limit(self, groups: FloatArray | None = None) -> float:
        """Return the one-sided 95 % limit of guessing's balanced accuracy (normal approximation).

        `groups` has one code per row of the table, NaN if unknown. The rows of a trial count as
        one guess. If any group contains several classes, the groups are runs rather than trials,
        and each row counts as one guess.
        """
        guess_ids = self.row_indices.astype(float)
        if groups is not None:
            test_groups = groups[self.row_indices]
            trial_ids = np.where(np.isnan(test_groups), -1 - guess_ids, test_groups)
            trial_class_pairs = np.unique([trial_ids, self.class_codes], axis=1).T
            if len(trial_class_pairs) == len(np.unique(trial_ids)):
                guess_ids = trial_ids
        guess_counts = np.array(
            [
                len(np.unique(guess_ids[self.class_codes == code]))
                for code in np.unique(self.class_codes)
            ]
        )
        chance = self.chance
        standard_error = chance * np.sqrt(np.sum(chance * (1 - chance) / guess_counts))
        z_score = NormalDist().inv_cdf(CHANCE_LIMIT_QUANTILE)
        return min(float(chance + z_score * standard_error), 1.0)

    def compute_balanced_accuracy_gain(self, baseline: HeldOutPredictions) -> Gain:
        """Compare with a `baseline` that has the same test rows."""
        return self._compute_gain(self.correct - baseline.correct, class_weight=self.chance)

    def compute_auc_gain(self, baseline: HeldOutPredictions) -> Gain | None:
        """Compare with a `baseline` that has the same test rows; None if there is no AUC."""
        if self.auc is None:
            return None
        return self._compute_gain(self.placements - baseline.placements, class_weight=1.0)

    def _compute_gain(self, differences: FloatArray, class_weight: float) -> Gain:
        """Average paired `differences`, with the larger of the row-wise and fold-wise margins.

        With a `class_weight` of 1, the row-wise standard error is DeLong's. Neither margin is
        enough alone: a few folds can agree by chance, and overlapping rows vary too little.
        """
        is_defined = ~np.isnan(differences)
        differences = differences[is_defined]
        class_codes = self.class_codes[is_defined]
        fold_indices = self.fold_indices[is_defined]

        per_class = [differences[class_codes == code] for code in np.unique(class_codes)]
        variance = sum(values.var() / max(len(values) - 1, 1) for values in per_class)
        noise = NOISE_STANDARD_ERRORS * class_weight * np.sqrt(variance)

        fold_masks = [fold_indices == fold for fold in np.unique(fold_indices)]
        per_fold = [_compute_macro_average(differences[m], class_codes[m]) for m in fold_masks]
        if len(per_fold) > 1:
            factor = STUDENT_T_BY_FOLD_COUNT.get(len(per_fold), NOISE_STANDARD_ERRORS)
            noise = max(noise, factor * np.std(per_fold, ddof=1) / np.sqrt(len(per_fold)))
        return Gain(_compute_macro_average(differences, class_codes), float(noise))


def predict_held_out(
    labels: Array,
    splits: Sequence[Split],
    fit_fold: Callable[[IndexArray, IndexArray], tuple[Lda, Array]],
) -> HeldOutPredictions:
    """Train on each split and predict its test rows.

    `fit_fold(train_rows, test_rows)` returns the fitted LDA and its input for `test_rows`.
    """
    row_indices = np.concatenate([test_rows for _, test_rows in splits])
    classes, class_codes = np.unique(labels[row_indices], return_inverse=True)
    correct = []
    placements = []
    for train_rows, test_rows in splits:
        lda, test_vectors = fit_fold(train_rows, test_rows)
        correct.append(lda.predict(test_vectors) == labels[test_rows])
        if len(classes) == 2 and np.array_equal(lda.classes, classes):
            margins = np.diff(lda.decision_function(test_vectors))[:, 0]
            placements.append(compute_placements(margins, labels[test_rows] == classes[1]))
        else:
            placements.append(np.full(len(test_rows), np.nan))
    fold_indices = np.repeat(np.arange(len(splits)), list(map(len, correct)))
    return HeldOutPredictions(
        row_indices,
        fold_indices,
        class_codes,
        np.concatenate(correct, dtype=float),
        np.concatenate(placements),
    )


def make_splits(y: Any, groups: Any = None) -> list[Split]:
    """Return the splits of `assign_folds`; raise `CannotTrain` if one has too few training rows."""
    labels = Labels.from_values(y, len(y))
    class_count = len(labels.classes)
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"the labels have {class_count:,} distinct values, and LDA takes at most "
            f"{MAX_CLASS_COUNT:,} classes; check that they come from the column of classes"
        )
    if class_count < 2:
        raise CannotTrain(f"training needs two or more classes, got {class_count}")

    group_labels = None if groups is None else Labels.from_values(groups, len(y), "groups")
    fold_indices = assign_folds(labels, group_labels)
    splits = [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in np.unique(fold_indices)
    ]
    every_fold_trains = all(
        len(train_rows) > len(np.unique(labels.codes[train_rows])) > 1 for train_rows, _ in splits
    )
    any_class_spans_folds = any(np.ptp(fold_indices[rows]) for _, rows in labels.split_by_class())
    if not (every_fold_trains and any_class_spans_folds):
        unit = "rows" if groups is None else "groups (trials or runs)"
        raise CannotTrain(
            f"too few {unit} per class to hold some out: each of the {class_count:,} "
            "classes needs several"
        )
    return splits


def _compute_macro_average(values: FloatArray, class_codes: IndexArray) -> float:
    """Return the unweighted mean of the class means, ignoring NaN."""
    class_means = [np.nanmean(values[class_codes == code]) for code in np.unique(class_codes)]
    return float(np.mean(class_means))
