"""The summary, JSON output and files of a training run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..._utils.errors import format_parameter
from ..._utils.filesystem import write_atomically
from ..._utils.formatting import (
    capitalize_first,
    escape_control_characters,
    format_count,
    format_list,
)
from ..._utils.types import BoolArray
from ...bci.cross_validation import HeldOutPredictions
from ...bci.dataset import TrainingEeg, TrainingSet
from ...bci.pipeline import TrainingResult
from ...bci.rule_input import CSP_TRAINING_RULE, GATE_RULE
from ...core import PruneOptions, as_table
from ...core.class_artifacts import find_class_artifacts
from ...core.labels import Label, Labels
from ...core.summary import ClassCount
from .methods_text import format_bad_channel, format_methods_paragraph
from .result import RunResult

# Significance level of the chi-squared test that blinks are independent of the class.
BLINK_TEST_ALPHA = 0.01
CHANCE_AUC = 0.5
CLASS_ARTIFACT_PREFIX = "Artifacts follow the class"


class _Score(NamedTuple):
    name: str
    pruned: float
    unpruned: float
    chance: float


class TrainingOutput:
    """Derives counts and warnings from a training `result`, and presents them in each format."""

    def __init__(self, dataset: TrainingSet, result: TrainingResult, options: PruneOptions) -> None:
        self._dataset = dataset
        self._result = result
        self._summary = result.verdict.summary()
        self._bad_channels = dataset.eeg.bad_channels if dataset.eeg else []
        self._chance_limit = result.scores.compute_chance_limit(dataset.trials)
        fold_count = len(result.scores.accuracy.per_fold)
        self._validation_text = f"{fold_count} folds, held out by {result.hold_out_unit}"

        received = _count_trials(dataset, np.ones(len(dataset.labels), bool))
        kept = _count_trials(dataset, result.verdict.keep)
        self._trial_counts = [ClassCount(label, received[label], kept[label]) for label in received]
        self._blink_trial_counts: dict[Label, int] = {}
        if result.amplitude_verdict and not dataset.is_erp:
            self._blink_trial_counts = _count_trials(dataset, ~result.amplitude_verdict.keep)

        self._methods_text = format_methods_paragraph(dataset, result, options, self._trial_counts)
        self._warnings = list(self._generate_warnings())

    def write_files(self, paths: Mapping[str, Path], title: str, command: str) -> None:
        """Write the `paths` of `get_training_output_paths`. The report shows the other two."""
        model = self._result.model
        model.save(paths["model"])
        model.bounds.save(paths["bounds"])
        with write_atomically(paths["methods"]) as temporary_path:
            temporary_path.write_text(self._methods_text + "\n", "utf-8")
        if "openvibe" in paths:
            from ...formats.openvibe import write_lda

            lda = model.classifier.lda
            write_lda(paths["openvibe"], lda.classes.tolist(), lda.weights, lda.biases)
        if "report" in paths:
            self._write_report(paths["report"], title, command)

    def make_run_result(self, paths: dict[str, Path]) -> RunResult:
        """Return the summary, which lists `paths` as written."""
        lines = [*self._format_lines(), *(f"wrote {path}" for path in paths.values())]
        return RunResult("\n".join(lines), self._make_json_object() | {"files": paths})

    def _list_scores(self) -> list[_Score]:
        pruned = self._result.scores
        unpruned = self._result.unpruned_scores
        scores = [
            _Score(
                "balanced accuracy",
                pruned.balanced_accuracy,
                unpruned.balanced_accuracy,
                pruned.chance,
            )
        ]
        if pruned.auc is not None and unpruned.auc is not None:
            scores.append(_Score("AUC", pruned.auc, unpruned.auc, CHANCE_AUC))
        return scores

    def _format_lines(self) -> Iterator[str]:
        if self._dataset.eeg:
            yield from _format_exclusions(self._dataset.eeg)
        if self._result.csp_row_count is not None:
            yield (
                f"fitted CSP on the {self._result.csp_row_count:,} of {self._summary.received:,} "
                f"windows that {CSP_TRAINING_RULE} keeps"
            )
        yield str(self._summary)
        if self._result.model.bounds.rule != self._result.verdict.bounds.rule:
            yield f"online, the gate rejects the vectors outside the limits of {GATE_RULE}"
        if self._blink_trial_counts:
            counts = ", ".join(
                f"{self._blink_trial_counts[count.label]:,} of {count.received:,} "
                f"in class {escape_control_characters(count.label)}"
                for count in self._trial_counts
            )
            yield f"trials with blinks or other large swings (kept): {counts}"
        yield f"in {self._validation_text}:"
        for score in self._list_scores():
            yield (
                f"  {score.name} {score.pruned:.1%} "
                f"(without pruning {score.unpruned:.1%}, chance {score.chance:.1%})"
            )
        for run in self._list_run_scores():
            yield (
                f"  {escape_control_characters(run['path'])}: balanced accuracy "
                f"{run['balanced_accuracy']:.1%} "
                f"(without pruning {run['balanced_accuracy_without_pruning']:.1%})"
            )
        yield from self._warnings

    def _list_run_scores(self) -> list[dict[str, Any]]:
        """Return the held-out scores of each file that has any, if there are several files."""
        if len(self._dataset.run_names) < 2:
            return []
        pruned = self._result.scores
        runs = self._dataset.runs[pruned.row_indices]
        return [
            {
                "path": self._dataset.run_names[run],
                "scored": int(np.count_nonzero(runs == run)),
                "balanced_accuracy": _compute_balanced_accuracy(pruned, runs == run),
                "balanced_accuracy_without_pruning": _compute_balanced_accuracy(
                    self._result.unpruned_scores, runs == run
                ),
            }
            for run in np.unique(runs).tolist()
        ]

    def _make_json_object(self) -> dict[str, Any]:
        eeg = self._dataset.eeg
        summary = self._summary
        pruned = self._result.scores
        unpruned = self._result.unpruned_scores
        auc_fields = {}
        if pruned.auc is not None:
            auc_fields = {"auc": pruned.auc, "auc_without_pruning": unpruned.auc}
        return {
            "rule": summary.rule,
            "selected_rule": summary.selected_rule,
            "selections": msgspec.to_builtins(summary.selections),
            "repaired": summary.repaired,
            "received": summary.received,
            "kept": summary.kept,
            "discarded": self._result.verdict.discarded,
            "trials": [
                {"label": count.label, "received": count.received, "kept": count.kept}
                for count in self._trial_counts
            ],
            "trials_left_out": dict(eeg.excluded_trials) if eeg else {},
            "blinks": {str(label): count for label, count in self._blink_trial_counts.items()},
            "bad_channels": [channel.to_dict() for channel in self._bad_channels],
            "balanced_accuracy": pruned.balanced_accuracy,
            "balanced_accuracy_without_pruning": unpruned.balanced_accuracy,
            **auc_fields,
            "chance": pruned.chance,
            "chance_limit": self._chance_limit,
            "accuracy": pruned.accuracy.mean,
            "accuracy_per_fold": pruned.accuracy.per_fold,
            "accuracy_without_pruning": unpruned.accuracy.mean,
            "runs": self._list_run_scores(),
            "held_out": self._result.hold_out_unit.value,
            "methods": self._methods_text,
            "warnings": [*summary.warnings, *self._warnings],
        }

    def _write_report(self, path: Path, title: str, command: str) -> None:
        from ...report import HeldOutScore, Report, TrainingSummary

        scores = [
            HeldOutScore(capitalize_first(score.name), score.pruned, score.unpruned, score.chance)
            for score in self._list_scores()
        ]
        gain = self._result.scores.compute_balanced_accuracy_gain(self._result.unpruned_scores)
        scores[0] = replace(scores[0], noise=gain.noise, chance_limit=self._chance_limit)
        trial_counts = self._trial_counts
        if self._dataset.eeg:  # include the trials that had no window
            cue_counts = self._dataset.eeg.cue_counts
            trial_counts = [
                replace(count, received=cue_counts[count.label]) for count in trial_counts
            ]
        training = TrainingSummary(
            scores,
            self._validation_text,
            trial_counts,
            [format_bad_channel(channel) for channel in self._bad_channels],
            self._methods_text,
            self._blink_trial_counts,
            self._warnings,
        )
        report = Report(
            self._result.verdict,
            title=title,
            command=command,
            times=self._dataset.times,
            training=training,
        )
        report.save(path)

    def _generate_warnings(self) -> Iterator[str]:
        if not self._result.scores.balanced_accuracy > self._chance_limit:
            yield (
                "This may be chance: with this many trials, guessing can reach "
                f"{self._chance_limit:.1%}."
            )
        blink_class = self._find_blink_class()
        if blink_class is not None:
            yield (
                f"Blinks follow class {escape_control_characters(blink_class)}, so the classifier "
                f"may learn them. {format_parameter('rule', 'amplitude')} discards them."
            )
        else:
            yield from self._generate_class_artifact_warning()
        if self._result.task_channels:
            yield (
                "The gate sets no limit on the amplitude of "
                f"{format_list(self._result.task_channels)}, where one class is larger "
                "throughout. Check that this comes from the task, and is no artifact."
            )

    def _generate_class_artifact_warning(self) -> Iterator[str]:
        """Test the features and the amplitudes, because the summary tests only the rule's input."""
        eeg = self._dataset.eeg
        has_warning = any(text.startswith(CLASS_ARTIFACT_PREFIX) for text in self._summary.warnings)
        if not eeg or has_warning:
            return
        labels = Labels.from_values(self._dataset.labels, len(eeg.amplitudes))
        for values in self._dataset.features, eeg.amplitudes:
            artifacts = find_class_artifacts(as_table(values), labels, groups=None)
            if artifacts:
                yield str(artifacts)
                return

    def _find_blink_class(self) -> Label | None:
        """Return the class with the highest blink rate, if the rates differ significantly."""
        totals = np.array([count.received for count in self._trial_counts])
        blinks = np.array(
            [self._blink_trial_counts.get(count.label, 0) for count in self._trial_counts]
        )
        contingency_table = np.column_stack([blinks, totals - blinks])
        if not contingency_table.sum(axis=0).all():
            return None
        from scipy.stats import chi2_contingency

        if chi2_contingency(contingency_table).pvalue > BLINK_TEST_ALPHA:
            return None
        return self._trial_counts[np.argmax(blinks / totals)].label


def _format_exclusions(eeg: TrainingEeg) -> Iterator[str]:
    """Yield a line for each channel, and each kind of trial or window, excluded before pruning."""
    for channel in eeg.bad_channels:
        yield f"left out channel {format_bad_channel(channel)}"
    for reason, count in eeg.excluded_trials.items():
        yield f"left out {format_count(count, 'trial')}: {escape_control_characters(reason)}"
    # With one window per trial, the trial counts above already say this.
    if eeg.bad_span_windows and len(eeg.signal.features.window_offsets) > 1:
        yield f"left out {format_count(eeg.bad_span_windows.total(), 'window')} in bad spans"


def _compute_balanced_accuracy(predictions: HeldOutPredictions, mask: BoolArray) -> float:
    """Return the mean recall of the classes among the test rows in `mask`."""
    correct, codes = predictions.correct[mask], predictions.class_codes[mask]
    return float(np.mean([correct[codes == code].mean() for code in np.unique(codes)]))


def _count_trials(dataset: TrainingSet, row_mask: BoolArray) -> dict[Label, int]:
    """Count, per class, the trials with a row in `row_mask`. A row without a trial is one."""
    unique_negative_ids = -1.0 - np.arange(len(row_mask))
    trial_ids = np.where(np.isnan(dataset.trials), unique_negative_ids, dataset.trials)
    return {
        label: len(np.unique(trial_ids[row_mask & (dataset.labels == label)]))
        for label in np.unique(dataset.labels).tolist()
    }
