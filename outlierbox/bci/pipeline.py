"""The training pipeline: prune, fit CSP and LDA on the kept rows, and cross-validate."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.types import Array, FloatArray, IndexArray
from ..core import Bounds, PruneOptions, RuleLike, Verdict, as_rule, detect_outliers
from ..core.statistics import compute_column_quantiles
from .cross_validation import HeldOutPredictions, Split, make_splits, predict_held_out
from .csp import fit_csp
from .dataset import TrainingEeg, TrainingSet
from .model import ChannelBaseline, Classifier, Model
from .rule_input import (
    CSP_TRAINING_RULE,
    GATE_RULE,
    get_rule_columns,
    includes_amplitude_rule,
    needs_gate_limits,
    takes_csp_outputs,
    takes_lda_input,
)
from .training import CannotTrain, Lda, fit_lda

HoldOutSetting = Literal["auto", "run", "trial"]

MAX_COVARIANCE_WINDOWS = 500
# Tuned, dimensionless. A channel's amplitude depends on the task if one class's lower quartile
# exceeds another's median by this factor. benchmarks/accuracy/scenario_gate.py lists the channels.
TASK_AMPLITUDE_RATIO = 1.5


class HoldOutUnit(StrEnum):
    """What cross-validation keeps within one fold. The values appear in the JSON output."""

    RUN = "run"
    TRIAL = "trial"
    ROW_SEGMENT = "stretch of rows"


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train_model`.

    Attributes
    ----------
    model : Model
    verdict : Verdict
        The rule's verdict on the whole training set.
    amplitude_verdict : Verdict or None
        That of the `amplitude` rule, on EEG that another rule has pruned. It discards no training
        rows: it counts blinks, and provides `model.amplitude_bounds`.
    task_channels : list of str
        The channels that are exempt from `amplitude_verdict`, because one class has a
        consistently larger amplitude there.
    scores, unpruned_scores : HeldOutPredictions
        With and without pruning of the training folds.
    hold_out_unit : HoldOutUnit
    csp_row_count : int or None
        The number of windows that CSP was fitted on, if the rule was applied to its outputs.
    """

    model: Model
    verdict: Verdict
    amplitude_verdict: Verdict | None
    task_channels: list[str]
    scores: HeldOutPredictions
    unpruned_scores: HeldOutPredictions
    hold_out_unit: HoldOutUnit
    csp_row_count: int | None = None


class PipelineFit(NamedTuple):
    """The result of `fit_pipeline`. `lda_rows` are the rows that LDA was trained on."""

    verdict: Verdict
    classifier: Classifier
    lda_rows: IndexArray
    csp_row_count: int | None = None


def train_model(
    dataset: TrainingSet, options: PruneOptions, hold_out: HoldOutSetting = "auto"
) -> TrainingResult:
    """Train on every row that the rule keeps.

    For the scores, each fold fits the rule, any selection, CSP and LDA on its own training rows.
    """
    hold_out_unit, fold_groups = select_fold_groups(dataset, hold_out)
    if options.whole_groups and not dataset.has_trials:
        raise InputError("prune.whole_groups: needs the trial of each vector; set source.group")
    rule = _remove_bad_channel_settings(options.rule, dataset)
    options = replace(options, rule=rule, names=dataset.names)
    fit = fit_pipeline(dataset, options, np.arange(len(dataset.labels)))

    eeg = dataset.eeg
    task_channels: list[str] = []
    amplitude_verdict = None
    if eeg and not includes_amplitude_rule(rule):
        channels = eeg.signal.features.channels
        task_channels = _find_task_channels(eeg, dataset.labels)
        if len(task_channels) < len(channels):
            amplitude_verdict = detect_outliers(
                eeg.amplitudes, "amplitude", names=channels, exempt=task_channels
            )
    baseline = None
    if eeg and len(eeg.baseline_log_powers):
        clean_rows = fit.lda_rows
        if amplitude_verdict and takes_lda_input(rule):  # the kept rows may include artifacts
            low_amplitude_rows = clean_rows[amplitude_verdict.keep[clean_rows]]
            clean_rows = low_amplitude_rows if len(low_amplitude_rows) else clean_rows
        baseline = ChannelBaseline(eeg.baseline_log_powers, _estimate_covariance(eeg, clean_rows))
    bounds = fit.verdict.bounds
    if not amplitude_verdict and needs_gate_limits(bounds):
        bounds = _add_gate_limits(fit.verdict, dataset, options)
    if dataset.is_erp and takes_lda_input(rule):
        # A band-passed waveform has no level that could drift; its quartiles only measure noise.
        bounds = replace(bounds, quartiles=None)

    def fit_fold(train_rows: IndexArray, test_rows: IndexArray) -> tuple[Lda, Array]:
        verdict, classifier, *_ = fit_pipeline(dataset, options, train_rows)
        test_input = compute_lda_input(dataset, test_rows, classifier.filters)
        return classifier.lda, verdict.bounds.transform_block(test_input)

    model = Model(
        classifier=fit.classifier,
        bounds=bounds,
        signal=eeg.signal if eeg else None,
        amplitude_bounds=amplitude_verdict.bounds if amplitude_verdict else None,
        channel_baseline=baseline,
    )
    return TrainingResult(
        model=model,
        verdict=fit.verdict,
        amplitude_verdict=amplitude_verdict,
        task_channels=task_channels,
        scores=predict_held_out(dataset.labels, _split_finite_rows(dataset, fold_groups), fit_fold),
        unpruned_scores=cross_validate(dataset, fold_groups, lambda rows: rows),
        hold_out_unit=hold_out_unit,
        csp_row_count=fit.csp_row_count,
    )


def cross_validate(
    dataset: TrainingSet, groups: Array | None, select_rows: Callable[[IndexArray], IndexArray]
) -> HeldOutPredictions:
    """Score every finite test row. `select_rows` maps a fold's training rows to the kept ones."""

    def fit_fold(train_rows: IndexArray, test_rows: IndexArray) -> tuple[Lda, Array]:
        classifier = fit_classifier(dataset, select_rows(train_rows))
        return classifier.lda, compute_lda_input(dataset, test_rows, classifier.filters)

    return predict_held_out(dataset.labels, _split_finite_rows(dataset, groups), fit_fold)


def fit_classifier(dataset: TrainingSet, row_indices: IndexArray) -> Classifier:
    """Fit CSP, if the settings enable it, and LDA on `row_indices` only."""
    filters = _fit_filters(dataset, row_indices)
    lda_input = compute_lda_input(dataset, row_indices, filters)
    return Classifier(fit_lda(lda_input, dataset.labels[row_indices]), filters)


def compute_lda_input(
    dataset: TrainingSet, row_indices: IndexArray, filters: FloatArray | None
) -> Array:
    """Return the features of `row_indices`, or with CSP `filters`, the power of their outputs."""
    if dataset.eeg is None or filters is None:
        return np.asarray(dataset.features[row_indices])
    windows = [dataset.eeg.windows[index] for index in row_indices]
    return dataset.eeg.signal.features.extract_features(windows, filters)


def select_fold_groups(
    dataset: TrainingSet, hold_out: HoldOutSetting
) -> tuple[HoldOutUnit, Array | None]:
    """Resolve `hold_out` to a unit and each row's group; None splits the rows in their order."""
    runs = np.unique(dataset.runs)
    if hold_out == "run":
        if len(runs) < 2:
            raise InputError(f'train.hold_out: "run" needs two or more files, got {len(runs)}')
        return HoldOutUnit.RUN, dataset.runs
    if hold_out == "auto" and len(runs) > 1:
        class_count = len(np.unique(dataset.labels))
        if all(len(np.unique(dataset.labels[dataset.runs == run])) == class_count for run in runs):
            return HoldOutUnit.RUN, dataset.runs
    if dataset.is_erp:  # neighbouring epochs overlap, so consecutive ones stay together
        return HoldOutUnit.TRIAL, None
    if dataset.has_trials:
        return HoldOutUnit.TRIAL, dataset.trials
    if hold_out == "trial":
        raise InputError('train.hold_out: "trial" needs the trial of each vector; set source.group')
    return HoldOutUnit.ROW_SEGMENT, None


def fit_pipeline(dataset: TrainingSet, options: PruneOptions, rows: IndexArray) -> PipelineFit:
    """Fit the rule, CSP and LDA on `rows` only."""
    if not takes_lda_input(options.rule):
        verdict, kept_rows = _apply_rule(dataset, options, rows, dataset.rule_input[rows])
        return PipelineFit(verdict, fit_classifier(dataset, kept_rows), kept_rows)

    filters = csp_row_count = None
    if dataset.eeg and takes_csp_outputs(options.rule, dataset.eeg.signal.features):
        # One large artifact can dominate a covariance, which no later repair would undo.
        csp_options = replace(options, rule=CSP_TRAINING_RULE, whole_groups=False)
        _, csp_rows = _apply_rule(dataset, csp_options, rows, dataset.features[rows])
        filters, csp_row_count = _fit_filters(dataset, csp_rows), len(csp_rows)
        options = replace(
            options, names=get_rule_columns(options.rule, dataset.eeg.signal.features)
        )
    lda_input = compute_lda_input(dataset, rows, filters)
    verdict, kept_rows = _apply_rule(dataset, options, rows, lda_input)
    repaired_input = verdict.bounds.transform_block(lda_input[rows.searchsorted(kept_rows)])
    lda = fit_lda(repaired_input, dataset.labels[kept_rows])
    return PipelineFit(verdict, Classifier(lda, filters), kept_rows, csp_row_count)


def _apply_rule(
    dataset: TrainingSet, options: PruneOptions, rows: IndexArray, values: Array
) -> tuple[Verdict, IndexArray]:
    """Return the verdict on the `values` of `rows`, and the kept rows that have finite features."""
    labels = dataset.labels[rows]
    # Without groups, `cv` holds out consecutive rows, as the overlapping epochs of an ERP need.
    groups = None if dataset.is_erp and not options.whole_groups else dataset.trials[rows]
    verdict = options.detect_outliers(values, labels=labels, groups=groups)
    is_usable = verdict.keep & np.isfinite(dataset.features[rows]).all(axis=1)
    emptied_classes = np.setdiff1d(labels, labels[is_usable]).tolist()
    # A fold may lose a rare class, whose test rows then count as errors.
    if emptied_classes and len(rows) == len(dataset.labels):
        warnings = " ".join(verdict.summary().warnings)
        raise CannotTrain(
            f"pruning left nothing to train class {format_list(emptied_classes)} on. {warnings}"
        )
    return verdict, rows[is_usable]


def _add_gate_limits(verdict: Verdict, dataset: TrainingSet, options: PruneOptions) -> Bounds:
    """Return the bounds of `verdict`, preceded by the limits that `GATE_RULE` fits to its input."""
    bounds = verdict.bounds
    gate_options = replace(options, rule=GATE_RULE, names=bounds.names, whole_groups=False)
    gate_verdict = gate_options.detect_outliers(
        verdict.table.to_array(), labels=dataset.labels, groups=dataset.trials
    )
    return replace(bounds, stages=[*gate_verdict.bounds.stages, *bounds.stages])


def _fit_filters(dataset: TrainingSet, rows: IndexArray) -> FloatArray | None:
    """Fit CSP on `rows`; return None unless the settings enable it."""
    if not (dataset.eeg and dataset.eeg.signal.features.csp):
        return None
    windows = [dataset.eeg.windows[row] for row in rows]
    return fit_csp(windows, dataset.labels[rows], dataset.eeg.signal.features.csp)


def _split_finite_rows(dataset: TrainingSet, groups: Array | None) -> list[Split]:
    is_finite = np.asarray(np.isfinite(dataset.features).all(axis=1))
    return [
        (train_rows[is_finite[train_rows]], test_rows[is_finite[test_rows]])
        for train_rows, test_rows in make_splits(dataset.labels, groups)
        if is_finite[test_rows].any()
    ]


def _remove_bad_channel_settings(rule: RuleLike, dataset: TrainingSet) -> str:
    """Return the text of `rule` without settings such as `C3=2` for excluded channels."""
    rule_text = str(as_rule(rule))
    if dataset.eeg:
        for channel in dataset.eeg.bad_channels:
            rule_text = re.sub(rf",{re.escape(channel.name)}=[^,+]*", "", rule_text)
    return rule_text


def _find_task_channels(eeg: TrainingEeg, labels: Array) -> list[str]:
    """Return the channels whose amplitude depends on the class, as alpha does on closed eyes."""
    class_quartiles = [
        compute_column_quantiles(eeg.amplitudes[labels == label]) for label in np.unique(labels)
    ]
    lower_quartiles, medians, _ = np.stack(class_quartiles, axis=1)
    is_task_channel = lower_quartiles.max(axis=0) > TASK_AMPLITUDE_RATIO * medians.min(axis=0)
    return list(compress(eeg.signal.features.channels, is_task_channel))


def _estimate_covariance(eeg: TrainingEeg, row_indices: IndexArray) -> FloatArray:
    """Estimate the filtered channels' covariance before re-referencing, from a regular sample."""
    sampled_rows = row_indices[:: len(row_indices) // MAX_COVARIANCE_WINDOWS + 1]
    channel_count = len(eeg.signal.features.channels)
    windows = (
        (eeg.windows[row] + eeg.references[row]).reshape(channel_count, -1) for row in sampled_rows
    )
    total = sum(window @ window.T / window.shape[1] for window in windows)
    return np.asarray(total / len(sampled_rows))
