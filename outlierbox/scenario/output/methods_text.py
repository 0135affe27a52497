"""Describe a training run in a paragraph for the methods section of a paper."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.formatting import escape_control_characters, format_column_name, format_count
from ..._utils.types import FloatArray
from ...bci.dataset import MARKED_CHANNEL_CAUSES, TrainingEeg, TrainingSet
from ...bci.pipeline import HoldOutUnit, TrainingResult
from ...bci.rule_input import CSP_TRAINING_RULE
from ...core import VERSION, Bounds, PruneOptions, Summary, as_rule
from ...core.labels import Label
from ...core.rule_selection import RuleSelection
from ...core.summary import ClassCount
from ...signal_quality.channel_monitor import BadChannel

# With more columns, the paragraph gives only the range of the limits.
MAX_LISTED_LIMITS = 8
# Only the rules that are specific to outlierbox need a description.
RULE_DESCRIPTIONS = {
    "auto": "The rule auto sets limits from robust estimates of each column's centre and spread, "
    "and also discards a value that lies far from what the other columns predict.",
    "repair": "The rule repair clips each value to a robust range around the class medians, and "
    "scales {rows} that remain outlying towards the centre. Held-out {rows} get the same "
    "transform.",
    "amplitude": "The rule amplitude sets an upper limit per channel from the spread of its "
    "quieter {rows}, and a lower one for flat signal.",
}
HOLD_OUT_DESCRIPTIONS = {
    HoldOutUnit.RUN: "whole runs",
    HoldOutUnit.TRIAL: "whole trials",
    HoldOutUnit.ROW_SEGMENT: "stretches of consecutive vectors",
}


class _RuleInputTerms(NamedTuple):
    rows: str  # "vectors", "windows" or "epochs"
    quantity: str  # what the rule was applied to
    unit_suffix: str  # of the limits, with a leading space


def format_methods_paragraph(
    dataset: TrainingSet,
    result: TrainingResult,
    options: PruneOptions,
    trial_counts: Sequence[ClassCount],
) -> str:
    """Describe the preprocessing, the rule and its limits, the classifier and its scores."""
    bounds = result.verdict.bounds
    summary = result.verdict.summary()
    terms = _get_rule_input_terms(dataset, result)
    sentences = _describe_preprocessing(dataset.eeg) if dataset.eeg else []
    if result.csp_row_count is not None:
        sentences.append(
            f"Common spatial patterns were fitted on the {result.csp_row_count:,} windows that the "
            f"rule {CSP_TRAINING_RULE} kept by each channel's band power."
        )
    sentences += _describe_rule(summary, options, terms)
    sentences += _describe_limits(
        bounds, terms.unit_suffix, [count.label for count in trial_counts]
    )
    sentences.append(_describe_kept_rows(dataset, summary, trial_counts, terms.rows))
    if bounds.repairs:
        sentences.append(f"Of the kept {terms.rows}, {summary.repaired:,} were repaired.")
    sentences.append(_describe_classifier(dataset))
    sentences.append(_describe_scores(dataset, result))
    return " ".join(sentences)


def format_bad_channel(channel: BadChannel) -> str:
    """Name `channel` and the cause, with the onset time unless the file marked it as bad."""
    if channel.cause in MARKED_CHANNEL_CAUSES:
        return escape_control_characters(f"{channel.name} ({channel.cause})")
    return escape_control_characters(channel)


def _get_rule_input_terms(dataset: TrainingSet, result: TrainingResult) -> _RuleInputTerms:
    if dataset.eeg is None:
        features = format_count(len(dataset.names), "feature")
        return _RuleInputTerms("vectors", f"their {features}", "")
    rows = "epochs" if dataset.is_erp else "windows"
    if dataset.rule_input is dataset.eeg.amplitudes:
        measure = result.verdict.bounds.epoch_measure.replace("_", "-")
        return _RuleInputTerms(rows, f"each channel's {measure} amplitude", " µV")
    if dataset.is_erp:
        return _RuleInputTerms(rows, "those means", " µV")
    power = f"each {'channel' if result.csp_row_count is None else 'pattern'}'s band power"
    if dataset.eeg.signal.features.power == "log":
        return _RuleInputTerms(rows, f"the natural logarithm of {power} in µV²", "")
    return _RuleInputTerms(rows, power, " µV²")


def _describe_preprocessing(eeg: TrainingEeg) -> list[str]:
    settings = eeg.signal.features
    reference = " and re-referenced to their average" if settings.reference == "average" else ""
    bands = _join_phrases(f"{low:g}–{high:g}" for low, high in settings.bands or [settings.band])
    sentences = [
        f"The EEG ({format_count(len(settings.channels), 'channel')} at {eeg.signal.rate:g} Hz) "
        f"was band-passed at {bands} Hz (causal Butterworth "
        f"filter of order {settings.order}){reference}."
    ]
    if eeg.bad_channels:
        channels = _join_phrases(
            escape_control_characters(f"{channel.name} ({channel.cause})")
            for channel in eeg.bad_channels
        )
        sentences.append(f"Before that, {channels} had been excluded from all runs.")
    else:
        sentences.append("No channel was excluded.")

    interval = f"from {settings.start:g} to {settings.stop:g} s after each cue"
    if settings.is_erp:
        sentences.append(
            f"Epochs ran {interval}, and were reduced to "
            f"{settings.features_per_channel} means per channel."
        )
    else:
        sentences.append(
            f"Windows of {settings.window:g} s were taken every {settings.step:g} s {interval}."
        )
    if eeg.excluded_trials:
        counts = _join_phrases(
            f"{count:,} ({escape_control_characters(reason)})"
            for reason, count in eeg.excluded_trials.items()
        )
        sentences.append(f"The trials excluded beforehand were {counts}.")
    return sentences


def _describe_rule(summary: Summary, options: PruneOptions, terms: _RuleInputTerms) -> list[str]:
    scope = " within each class" if options.per_class else ""
    treatment = "treated" if as_rule(summary.rule).can_repair else "discarded"
    sentence = (
        f"Outlying {terms.rows} were {treatment} with outlierbox {VERSION}, by applying the rule "
        f"{summary.rule}{scope} to {terms.quantity}"
    )
    if options.whole_groups:
        sentence += f", and a trial was discarded with any of its {terms.rows}"
    if summary.rule == "none":
        return [f"No {terms.rows} were discarded as outliers (outlierbox {VERSION})."]
    steps = as_rule(summary.selected_rule).get_steps()
    fitted_rules = [step.name for step in steps if not step.is_fixed]
    descriptions = [
        description.format(rows=terms.rows)
        for name, description in RULE_DESCRIPTIONS.items()
        if name in fitted_rules
    ]
    return [f"{sentence}.", *map(_describe_selection, summary.selections), *descriptions]


def _describe_selection(selection: RuleSelection) -> str:
    if not selection.scores:
        return f"The rule cv could not cross-validate, and applied {selection.selected_rule}."
    return (
        f"The rule cv selected {selection.selected_rule} from {_join_phrases(selection.scores)}, "
        "by the cross-validated AUC within the training data."
    )


def _describe_limits(bounds: Bounds, unit_suffix: str, labels: Sequence[Label]) -> list[str]:
    sentences = []
    for label in labels if bounds.classes else [None]:
        low, high = (np.asarray(limits, float) for limits in bounds.range(label))
        if len(bounds.names) <= MAX_LISTED_LIMITS:
            phrases = [
                f"{_format_interval(lower, upper)}{unit_suffix} for {format_column_name(name)}"
                for name, lower, upper in zip(bounds.names, low, high, strict=True)
                if np.isfinite(lower) or np.isfinite(upper)
            ]
        else:
            phrases = _summarize_limits(low, high, unit_suffix)
        if phrases:
            scope = "" if label is None else f" for class {escape_control_characters(label)}"
            sentences.append(f"The limits{scope} were {_join_phrases(phrases)}.")
    return sentences


def _summarize_limits(low: FloatArray, high: FloatArray, unit_suffix: str) -> list[str]:
    finite_limits = {"lower": low[np.isfinite(low)], "upper": high[np.isfinite(high)]}
    return [
        f"between {limits.min():.4g} and {limits.max():.4g}{unit_suffix} at the {side} end"
        for side, limits in finite_limits.items()
        if len(limits)
    ]


def _describe_kept_rows(
    dataset: TrainingSet, summary: Summary, trial_counts: Sequence[ClassCount], rows: str
) -> str:
    total = f"This kept {summary.kept:,} of {summary.received:,} {rows}"
    per_class = _join_phrases(
        f"{count.kept:,} of {count.received:,} for class {escape_control_characters(count.label)}"
        for count in trial_counts
    )
    if dataset.has_trials and not dataset.is_erp:
        return f"{total}. Of the trials, {per_class} kept at least one."
    return f"{total}: {per_class}."


def _describe_classifier(dataset: TrainingSet) -> str:
    sentence = (
        "The classifier was linear discriminant analysis with Ledoit-Wolf shrinkage "
        "and equal priors"
    )
    if dataset.eeg and dataset.eeg.signal.features.csp:
        patterns = format_count(dataset.eeg.signal.features.csp, "common spatial pattern")
        sentence += f", on the band power of {patterns}"
    return f"{sentence}."


def _describe_scores(dataset: TrainingSet, result: TrainingResult) -> str:
    scores = result.scores
    held_out = HOLD_OUT_DESCRIPTIONS[result.hold_out_unit]
    if dataset.is_erp and result.hold_out_unit is HoldOutUnit.TRIAL:
        held_out = "stretches of consecutive trials"
    step = "repeated the selection on" if result.verdict.bounds.selections else "pruned"
    auc = "" if scores.auc is None else f" and the AUC {scores.auc:.3f}"
    return (
        f"In a {len(scores.accuracy.per_fold)}-fold cross-validation that held out {held_out} "
        f"and {step} only the training part of each fold, the balanced accuracy was "
        f"{scores.balanced_accuracy:.1%} (chance {scores.chance:.1%}){auc}."
    )


def _format_interval(low: float, high: float) -> str:
    """Format an interval that has at least one finite end."""
    if not np.isfinite(low):
        return f"at most {high:.4g}"
    return f"{low:.4g} to {high:.4g}" if np.isfinite(high) else f"at least {low:.4g}"


def _join_phrases(phrases: Iterable[str]) -> str:
    """Join one or more `phrases` as "a, b and c"."""
    *leading, last = phrases
    return f"{', '.join(leading)} and {last}" if leading else last
