"""Compare pruning rules by the held-out scores of LDA."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from .._utils.errors import InputError, format_parameter
from .._utils.formatting import format_list, format_table
from .._utils.types import Array, BoolArray, IndexArray
from ..core import Bounds, RuleLike, Verdict, as_rule, as_table, detect_outliers
from ..core.labels import NO_LABEL, Label, Labels
from ..core.lda import CannotTrain, Lda, fit_lda
from ..core.rules import COMPARED_RULES, RULES, NoPruning
from ..core.table import ColumnName
from .cross_validation import Accuracy, HeldOutPredictions, Split, make_splits, predict_held_out

type Pruner = Callable[[IndexArray], BoolArray | Verdict]
"""Maps the ascending indices of a fold's training rows to their keep mask, or to their verdict."""

NO_PRUNING = NoPruning.name


@dataclass(frozen=True)
class RuleResult:
    """The scores of one rule over all folds, as fractions of 1.

    The scores are None if the rule left too few rows to train some fold. Those of the AUC are
    also None unless there are two classes.

    Attributes
    ----------
    rule : str
        The rule's text, or "none".
    kept : float
        The fraction of the training rows that the rule kept.
    kept_per_class : dict
        That fraction for each class label.
    emptied : list
        The classes of which the rule kept no row in some fold.
    chance : float
        The expected balanced accuracy of guessing.
    accuracy : Accuracy or None
    balanced_accuracy, auc : float or None
    gain, auc_gain : float or None
        The change in `balanced_accuracy` and `auc` from no pruning.
    noise, auc_noise : float or None
        The margin of error of `gain` and `auc_gain`.
    beats_chance : bool
        Whether `balanced_accuracy` exceeds the comparison's `chance_limit`.
    """

    rule: str
    kept: float
    kept_per_class: dict[Label, float]
    emptied: list[Label]
    chance: float
    accuracy: Accuracy | None = None
    balanced_accuracy: float | None = None
    gain: float | None = None
    noise: float | None = None
    auc: float | None = None
    auc_gain: float | None = None
    auc_noise: float | None = None
    beats_chance: bool = False

    @property
    def is_improvement(self) -> bool:
        """Whether one gain exceeds its noise, none is negative, and the classifier is usable."""
        gains = [
            (gain, noise)
            for gain, noise in [(self.gain, self.noise), (self.auc_gain, self.auc_noise)]
            if gain is not None and noise is not None
        ]
        return (
            any(gain > noise for gain, noise in gains)
            and all(gain >= 0 for gain, _ in gains)
            and self.beats_chance
            and not self.emptied
        )

    def to_dict(self) -> dict[str, Any]:
        """Return this rule's entry under `results` in the JSON output."""
        return {
            "rule": self.rule,
            "kept": self.kept,
            "kept_per_class": self.kept_per_class,
            "emptied": self.emptied,
            "chance": self.chance,
            "accuracy": self.accuracy.to_dict() if self.accuracy else None,
            "balanced_accuracy": self.balanced_accuracy,
            "gain": self.gain,
            "noise": self.noise,
            "auc": self.auc,
            "auc_gain": self.auc_gain,
            "auc_noise": self.auc_noise,
            "beats_chance": self.beats_chance,
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table, and `comparison[rule]` is a `RuleResult`.

    Attributes
    ----------
    results : list of RuleResult
        The first is that of no pruning.
    recommended : str
        The text of the best rule that is a significant improvement, or "none".
    row_count : int
        The number of rows that were scored.
    left_out_count : int
        The number of rows with a non-finite value or no label.
    fold_count : int
    grouped : bool
        Whether the folds follow groups rather than row order.
    chance_limit : float
        The balanced accuracy that guessing exceeds with a probability of 5 %.
    notes : sequence of str
        How the columns of a data frame were interpreted.
    """

    results: list[RuleResult]
    recommended: str
    row_count: int
    left_out_count: int
    fold_count: int
    grouped: bool
    chance_limit: float
    notes: Sequence[str] = ()

    def __getitem__(self, rule: str) -> RuleResult:
        return {result.rule: result for result in self.results}[rule]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `outlierbox compare`, without `columns`."""
        return {
            "results": [result.to_dict() for result in self.results],
            "recommended": self.recommended,
            "rows": self.row_count,
            "left_out": self.left_out_count,
            "folds": self.fold_count,
            "grouped": self.grouped,
            "chance_limit": self.chance_limit,
        }

    def __repr__(self) -> str:
        split_method = "groups kept whole" if self.grouped else "cut in row order"
        heading = (
            f"Held-out LDA accuracy on {self.row_count:,} rows in {self.fold_count} folds, "
            f"{split_method}"
        )
        header = ["rule", "kept", "worst class", "balanced accuracy", "gain", "noise"]
        if self.results[0].auc is not None:
            header += ["AUC", "gain", "noise"]
        rows = [_format_result_cells(result)[: len(header)] for result in self.results]
        table = format_table([header, *rows], "<".ljust(len(header), ">"))
        return "\n".join([heading, "", *table, "", *self._format_notes()])

    def _format_notes(self) -> Iterator[str]:
        yield from self.notes
        yield (
            f"Chance is {self.results[0].chance:.1%}; with this much data, guessing can reach "
            f"{self.chance_limit:.1%}."
        )
        for result in self.results:
            if result.emptied:
                classes = format_list(result.emptied)
                yield f"{result.rule} left no row of class {classes} in some fold."
        if self.left_out_count:
            yield f"Rows left out for NaN, infinity or a missing label: {self.left_out_count:,}."
        if not self.grouped:
            parameter = format_parameter("groups")
            yield f"If rows share a trial, pass it as {parameter} so that no fold splits it."
        if self.recommended == NO_PRUNING:
            yield "Recommended: no pruning. No rule beats it by more than the noise."
        else:
            yield f"Recommended: {self.recommended}. It beats no pruning by more than the noise."


def compare(
    X: Any,
    labels: Any,
    *,
    groups: Any = None,
    rules: Iterable[RuleLike] | RuleLike = COMPARED_RULES,
    names: Iterable[ColumnName] | None = None,
    per_class: bool = False,
    exempt: Iterable[ColumnName] = (),
) -> Comparison:
    """Run `outlierbox.compare` on a table of which every column is a feature."""
    if labels is None:
        raise InputError(f"comparing rules needs labels; pass {format_parameter('labels')}")
    table = as_table(X, names)
    exempt = [exempt] if isinstance(exempt, ColumnName) else list(exempt)
    label_array = np.asarray(labels)
    group_array = None if groups is None else np.asarray(groups)

    def prune_rows(rule: RuleLike, row_indices: IndexArray) -> Verdict:
        return detect_outliers(
            table.select_rows(row_indices),
            rule,
            labels=label_array[row_indices],
            groups=None if group_array is None else group_array[row_indices],
            per_class=per_class,
            exempt=exempt,
        )

    rule_list = [rules] if isinstance(rules, RuleLike) else list(rules)
    if table.is_epochs and rule_list == list(COMPARED_RULES):
        rule_list = list(RULES)  # the others need a table of features
    pruners = {
        str(rule): partial(prune_rows, as_rule(rule))
        for rule in rule_list
        if as_rule(rule) != NoPruning()
    }
    return compare_pruners(table, label_array, group_array, pruners)


def compare_pruners(X: Any, labels: Any, groups: Any, pruners: Mapping[str, Pruner]) -> Comparison:
    """Run `compare` on arbitrary `pruners`, keyed by the name to report."""
    values = as_table(X).to_array()
    encoded_labels = Labels.from_values(labels, len(values))
    class_codes = encoded_labels.codes
    usable_rows = np.flatnonzero(np.isfinite(values).all(axis=1) & (class_codes != NO_LABEL))
    if not len(usable_rows):
        raise InputError("no row has both a label and finite values in every column")
    group_codes = None
    if groups is not None:
        group_codes = Labels.from_values(groups, len(values), "groups").to_float_codes()
    usable_groups = None if group_codes is None else group_codes[usable_rows]
    splits = [
        (usable_rows[train_rows], usable_rows[test_rows])
        for train_rows, test_rows in make_splits(class_codes[usable_rows], usable_groups)
    ]

    trainer = _FoldTrainer(values, class_codes)
    baseline = trainer.predict_held_out(splits, [None] * len(splits))
    chance_limit = baseline.compute_chance_limit(group_codes)
    unpruned = _count_kept_rows(NO_PRUNING, encoded_labels, splits, splits, baseline.chance)
    results = [_add_scores(unpruned, baseline, baseline, chance_limit)]
    for name, pruner in tqdm(pruners.items(), unit="rule", delay=2, leave=False, disable=None):
        pruned_splits = []
        fold_bounds: list[Bounds | None] = []
        for train_rows, test_rows in splits:
            outcome = pruner(train_rows)
            keep_mask, bounds = (
                (outcome.keep, outcome.bounds) if isinstance(outcome, Verdict) else (outcome, None)
            )
            pruned_splits.append((train_rows[keep_mask], test_rows))
            fold_bounds.append(bounds if bounds and bounds.repairs else None)
        result = _count_kept_rows(name, encoded_labels, splits, pruned_splits, baseline.chance)
        with suppress(CannotTrain):
            predictions = trainer.predict_held_out(pruned_splits, fold_bounds)
            result = _add_scores(result, predictions, baseline, chance_limit)
        results.append(result)

    improvements = [result for result in results if result.is_improvement]
    return Comparison(
        results=results,
        recommended=max(improvements, key=_get_ranking_key, default=results[0]).rule,
        row_count=len(usable_rows),
        left_out_count=len(values) - len(usable_rows),
        fold_count=len(splits),
        grouped=group_codes is not None,
        chance_limit=chance_limit,
    )


class _FoldTrainer:
    """Trains LDA once for each distinct training set, since many rules keep the same rows."""

    def __init__(self, values: Array, class_codes: Array) -> None:
        self._values = values
        self._class_codes = class_codes
        self._classifiers: dict[bytes, Lda] = {}

    def predict_held_out(
        self, splits: Sequence[Split], fold_bounds: Sequence[Bounds | None]
    ) -> HeldOutPredictions:
        """Cross-validate. Where a fold has bounds, they transform its training and test rows."""
        remaining_bounds = iter(fold_bounds)

        def fit_fold(train_rows: IndexArray, test_rows: IndexArray) -> tuple[Lda, Array]:
            bounds = next(remaining_bounds)
            values, class_codes = self._values, self._class_codes[train_rows]
            if bounds:
                values = bounds.transform_block(values)
                return fit_lda(values[train_rows], class_codes), values[test_rows]
            key = train_rows.tobytes()
            if key not in self._classifiers:
                self._classifiers[key] = fit_lda(values[train_rows], class_codes)
            return self._classifiers[key], values[test_rows]

        return predict_held_out(self._class_codes, splits, fit_fold)


def _count_kept_rows(
    rule: str,
    labels: Labels,
    splits: Sequence[Split],
    pruned_splits: Sequence[Split],
    chance: float,
) -> RuleResult:
    """Return a result with the kept fractions but no scores."""

    def count_training_rows(folds: Sequence[Split]) -> Array:
        return np.array([labels.select_rows(rows).count_per_class() for rows, _ in folds])

    received = count_training_rows(splits)  # shape (folds, classes)
    kept = count_training_rows(pruned_splits)
    kept_per_class = {
        label: float(kept[:, code].sum() / received[:, code].sum())
        for code, label in enumerate(labels.classes)
        if received[:, code].any()
    }
    is_emptied = ((received > 0) & (kept == 0)).any(axis=0)
    emptied = [labels.classes[code] for code in np.flatnonzero(is_emptied)]
    return RuleResult(rule, float(kept.sum() / received.sum()), kept_per_class, emptied, chance)


def _add_scores(
    result: RuleResult,
    predictions: HeldOutPredictions,
    baseline: HeldOutPredictions,
    chance_limit: float,
) -> RuleResult:
    gain, noise = predictions.compute_balanced_accuracy_gain(baseline)
    auc_gain, auc_noise = predictions.compute_auc_gain(baseline) or (None, None)
    return replace(
        result,
        accuracy=predictions.accuracy,
        balanced_accuracy=predictions.balanced_accuracy,
        gain=gain,
        noise=noise,
        auc=predictions.auc,
        auc_gain=auc_gain,
        auc_noise=auc_noise,
        beats_chance=predictions.balanced_accuracy > chance_limit,
    )


def _get_ranking_key(result: RuleResult) -> tuple[float, float]:
    """Rank by total gain, and break ties by the kept fraction."""
    return (result.gain or 0) + (result.auc_gain or 0), result.kept


def _format_result_cells(result: RuleResult) -> list[str]:
    def format_score(score: float | None, gain: float | None, noise: float | None) -> list[str]:
        if score is None or gain is None or noise is None:
            return ["", "", ""]
        if result.rule == NO_PRUNING:
            return [f"{score:.1%}", "", ""]
        return [f"{score:.1%}", f"{100 * gain:+.1f}", f"{100 * noise:.1f}"]

    accuracy_cell, *gain_cells = format_score(result.balanced_accuracy, result.gain, result.noise)
    return [
        result.rule,
        f"{result.kept:.1%}",
        f"{min(result.kept_per_class.values()):.1%}",
        accuracy_cell or "too few rows",
        *gain_cells,
        *format_score(result.auc, result.auc_gain, result.auc_noise),
    ]
