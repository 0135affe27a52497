"""A rule that selects among other rules by the held-out AUC of linear discriminant analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray, IndexArray
from ..folds import assign_folds, compute_placements
from ..labels import NO_LABEL
from ..lda import CannotTrain, fit_lda
from ..limits import Ranges
from ..rule_selection import RuleSelection
from .auto import Auto
from .base import Rule, StageResult, TrainingRows
from .no_pruning import NoPruning

DEFAULT_CANDIDATES = ("none", "auto", "repair")
SELECTION_FOLD_COUNT = 3
# A class with fewer rows is not scored: each fold needs some to train on and to test.
MIN_CLASS_ROWS = 2 * SELECTION_FOLD_COUNT
# A resource limit: each LDA fit is cubic in the column count.
MAX_COLUMNS = 4096

# Tuned on the development recordings of benchmarks/accuracy/independent_eeg.py, where taking the
# highest of the noisy scores lost a quarter of the gain. A candidate must lead the preferred one by
# this many standard errors of the paired difference,
MAX_MARGIN_ERRORS = 2
# and by proportionally fewer where that standard error is below this AUC.
FULL_MARGIN_ERROR = 0.01
# Tuned: from this AUC up there is little to gain, and the AUC hardly reflects a loss of accuracy.
# So `none` is preferred if it reaches it, and the full margin applies.
SATURATED_AUC = 0.98

type _Split = tuple[IndexArray, IndexArray]


@dataclass(frozen=True, init=False)
class CrossValidated(Rule):
    """Apply the candidate under which shrinkage LDA has the best cross-validated AUC.

    Folds follow `groups`, or else the row order, and all test rows are scored. `none` is
    preferred if its AUC is at least 0.98, otherwise `repair`; failing both, the first candidate.
    Another candidate must lead by more than the noise, which is up to two standard errors. An exact
    tie goes to `none`.

    Without labels, with too few rows or classes, and for epochs, `auto` is applied. Non-finite rows
    are always discarded.

    Train on `verdict.get_values()`, and pass test and online rows through `bounds.transform`.

    Parameters
    ----------
    candidates : sequence of Rule or str, default ("none", "auto", "repair")

    Raises
    ------
    ValueError
        If `candidates` is empty, or includes a chain, `mislabelled` or `cv`.
    """

    name = "cv"
    supports_drift_tracking = True

    candidates: tuple[Rule, ...]

    def __init__(self, candidates: Sequence[Rule | str] = DEFAULT_CANDIDATES) -> None:
        from . import as_rule  # the registry imports this module

        rules: dict[str, Rule] = {}
        for candidate in [candidates] if isinstance(candidates, Rule | str) else candidates:
            rule = as_rule(candidate)
            if not isinstance(rule, Rule) or not rule.is_reusable or rule.name == self.name:
                raise InputError(
                    f"a candidate of cv cannot be a chain, mislabelled or cv, got {str(rule)!r}; "
                    "chain it with cv instead, as in 'cv+mislabelled'"
                )
            rules[str(rule)] = rule
        if not rules:
            raise InputError("cv needs at least one candidate")
        # With `none` first, the text form cannot mistake it for an argument of another candidate.
        ordered = sorted(rules.values(), key=lambda rule: not isinstance(rule, NoPruning))
        object.__setattr__(self, "candidates", tuple(ordered))

    def __str__(self) -> str:
        texts = tuple(map(str, self.candidates))
        return self.name if texts == DEFAULT_CANDIDATES else f"{self.name}:{','.join(texts)}"

    @property
    @override
    def can_repair(self) -> bool:
        return any(candidate.can_repair for candidate in self.candidates)

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        try:
            rule, scores, reason = self._select_rule(examples, per_class)
        except CannotTrain as error:
            rule, scores, reason = Auto(), {}, f"It cannot cross-validate: {error}."
        result = rule.fit_stage(examples, per_class)
        stage = replace(result.stage, selection=RuleSelection(str(self), str(rule), scores, reason))
        if stage.shared_limits is not None or stage.class_limits:
            return replace(result, stage=stage)
        # The candidates were scored on finite rows, and a classifier can use no others.
        unbounded = Ranges.make_unbounded(examples.table.column_count)
        stage = replace(stage, shared_limits=unbounded)
        return StageResult(stage, examples.compute_keep_mask(unbounded))

    def _select_rule(
        self, examples: TrainingRows, per_class: bool
    ) -> tuple[Rule, dict[str, float | None], str]:
        """Return the best candidate, all scores and the reason, or raise `CannotTrain`."""
        sample = _sample_scored_rows(examples)
        splits = _make_splits(sample)
        rules = {str(rule): rule for rule in self.candidates}
        results = {
            text: _cross_validate(rule, sample, splits, per_class) for text, rule in rules.items()
        }
        scores = {text: result.auc if result else None for text, result in results.items()}
        trained = {text: result for text, result in results.items() if result}
        if not trained:
            raise CannotTrain("every candidate leaves too few rows to train on")

        preferred = trained[max(trained, key=lambda text: rules[text].can_repair)]
        unpruned = trained.get(NoPruning.name)
        if unpruned and unpruned.auc >= SATURATED_AUC:
            preferred = unpruned
        selected = max(
            trained, key=lambda text: trained[text].auc - trained[text].compute_margin(preferred)
        )
        best = max(trained, key=lambda text: trained[text].auc)
        lead = trained[best].auc - trained[selected].auc
        if lead > 0:
            reason = (
                f"In {len(splits)} held-out folds {best} leads by {100 * lead:.2g} points, which "
                "is within the noise."
            )
        else:
            is_tie = list(scores.values()).count(trained[best].auc) > 1
            rank = "ties for" if is_tie else "has"
            reason = f"It {rank} the highest score in {len(splits)} held-out folds."
        return rules[selected], scores, reason


@dataclass(frozen=True)
class _HeldOutResult:
    """DeLong's placement value of each test row, and its weight in the macro-averaged AUC."""

    placements: FloatArray
    weights: FloatArray

    @property
    def auc(self) -> float:
        return float(np.average(self.placements, weights=self.weights))

    def compute_margin(self, preferred: _HeldOutResult) -> float:
        """Return the lead in AUC that this candidate needs over the `preferred` one.

        Under a normal prior that favours `preferred`, the posterior mean of the difference changes
        sign at a lead proportional to its sampling variance. So a precise score decides alone.
        """
        deviations = self.placements - preferred.placements - (self.auc - preferred.auc)
        # A row counts twice: as a positive of its class, and as a negative of the others.
        standard_error = 2 * float(np.linalg.norm(deviations * self.weights) / self.weights.sum())
        margin = MAX_MARGIN_ERRORS * standard_error
        if preferred.auc >= SATURATED_AUC:
            return margin
        return margin * min(standard_error / FULL_MARGIN_ERROR, 1)


def _sample_scored_rows(examples: TrainingRows) -> TrainingRows:
    """Return a sample of the finite rows of the large classes, or raise `CannotTrain`."""
    if examples.table.is_epochs:
        raise CannotTrain("it needs a table of features, not epochs")
    if not examples.labels or (examples.labels.codes == NO_LABEL).all():
        raise CannotTrain("there are no labels")
    if not 0 < examples.table.column_count <= MAX_COLUMNS:
        raise CannotTrain(
            f"it takes 1 to {MAX_COLUMNS:,} columns, not {examples.table.column_count:,}"
        )
    if np.count_nonzero(examples.labels.count_per_class()) < 2:
        raise CannotTrain("there is only one class")
    sample = examples.sample_finite_rows()
    assert sample.labels
    classes = np.flatnonzero(sample.labels.count_per_class() >= MIN_CLASS_ROWS)
    if len(classes) < 2:
        raise CannotTrain(f"fewer than two classes have {MIN_CLASS_ROWS} finite rows")
    return sample.select_rows(np.flatnonzero(np.isin(sample.labels.codes, classes)))


def _make_splits(sample: TrainingRows) -> list[_Split]:
    """Return the training and test rows of each fold whose two sides share two or more classes."""
    assert sample.labels
    codes = sample.labels.codes
    # One group, such as a single run, cannot be held out, so the row order decides.
    has_groups = sample.groups and np.count_nonzero(sample.groups.count_per_class()) > 1
    folds = assign_folds(sample.labels, sample.groups if has_groups else None, SELECTION_FOLD_COUNT)
    splits = []
    for fold in range(SELECTION_FOLD_COUNT):
        is_train = folds != fold
        is_test = ~is_train & np.isin(codes, codes[is_train])
        if len(np.unique(codes[is_test])) > 1:
            splits.append((np.flatnonzero(is_train), np.flatnonzero(is_test)))
    if not splits:
        raise CannotTrain("there are too few groups per class to hold some out")
    return splits


def _cross_validate(
    rule: Rule, sample: TrainingRows, splits: Sequence[_Split], per_class: bool
) -> _HeldOutResult | None:
    """Score every test row, or return None if `rule` leaves too few rows in some fold."""
    assert sample.labels
    values, codes = sample.table.to_array(), sample.labels.codes
    # Limits that all classes share only select training rows, so they are fitted once, for speed.
    # What is fitted to each class would carry the labels of the test rows into the classifier.
    shared_result = None if rule.can_repair or per_class else rule.fit_stage(sample, per_class)
    placements = []
    weights = []
    for train_rows, test_rows in splits:
        if shared_result:
            kept_rows, transform = train_rows[shared_result.keep_mask[train_rows]], None
        else:
            result = rule.fit_stage(sample.select_rows(train_rows), per_class)
            kept_rows, transform = train_rows[result.keep_mask], result.stage.transform
        train_values, test_values = values[kept_rows], values[test_rows]
        if transform:
            train_values = transform.transform(train_values)
            test_values = transform.transform(test_values)
        try:
            lda = fit_lda(train_values, codes[kept_rows])
        except CannotTrain:
            return None
        if not np.isin(codes[test_rows], lda.classes).all():
            return None
        class_indices = lda.classes.searchsorted(codes[test_rows])
        placements.append(
            _compute_class_placements(lda.decision_function(test_values), class_indices)
        )
        class_counts = np.bincount(class_indices)
        weights.append(1 / (class_counts[class_indices] * np.count_nonzero(class_counts)))
    return _HeldOutResult(np.concatenate(placements), np.concatenate(weights))


def _compute_class_placements(class_scores: FloatArray, class_indices: IndexArray) -> FloatArray:
    """Return each row's placement value in the ROC analysis of its class against the rest."""
    # The log-sum of the other classes' scores, from prefix and suffix sums: linear in the classes.
    padded = np.pad(class_scores, ((0, 0), (1, 1)), constant_values=-np.inf)
    prefix_sums = np.logaddexp.accumulate(padded[:, :-2], axis=1)
    suffix_sums = np.logaddexp.accumulate(padded[:, :1:-1], axis=1)[:, ::-1]
    margins = class_scores - np.logaddexp(prefix_sums, suffix_sums)
    placements = np.empty(len(class_indices))
    for index in np.unique(class_indices):
        is_positive = class_indices == index
        placements[is_positive] = compute_placements(margins[:, index], is_positive)[is_positive]
    return placements
