"""Training sets, and how they are built from recordings: exclude bad channels, then cut windows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from .._utils.errors import InputError, prefix_errors
from .._utils.formatting import format_list
from .._utils.types import Array, FloatArray
from ..core import as_rule
from ..core.labels import Label
from ..core.table import ColumnName
from ..recording import MARKED_BAD, MISSING_SAMPLES, Recording
from ..signal_quality.channel_monitor import BadChannel, find_bad_channels
from ..signal_quality.log_power import compute_baseline_log_powers, compute_log_powers
from .channels import MIN_AVERAGE_REFERENCE_CHANNELS, find_channel_indices, normalize_channel_name
from .features import FeatureSettings
from .model import SignalSettings
from .rule_input import takes_amplitudes
from .windows import (
    CHANNEL_CHECK_STEP_SECONDS,
    CHANNEL_CHECK_WINDOW_SECONDS,
    extract_cued_windows,
    find_bad_span_reason,
)

type NamedRun = tuple[str, Recording]
"""A recording, with the name that error messages give it."""

MARKED_CHANNEL_CAUSES = (MARKED_BAD, MISSING_SAMPLES)
"""The causes of bad channels that come from the file, not from detection."""


@dataclass(frozen=True, eq=False)
class TrainingEeg:
    """The EEG from which the rows of a `TrainingSet` were computed.

    Attributes
    ----------
    signal : SignalSettings
        Without the bad channels.
    windows, references, amplitudes
        One entry per row, like `signals`, `references` and `amplitudes` of `CuedWindows`.
    baseline_log_powers : ndarray, shape (channels,)
        Empty if the recordings are too short for the channel checks.
    bad_channels : list of BadChannel
        The channels that were excluded.
    excluded_trials, bad_span_windows, cue_counts : Counter
        As in `CuedWindows`, summed over the runs.
    """

    signal: SignalSettings
    windows: list[FloatArray]
    references: list[FloatArray]
    amplitudes: FloatArray
    baseline_log_powers: FloatArray
    bad_channels: list[BadChannel]
    excluded_trials: Counter[str]
    bad_span_windows: Counter[str]
    cue_counts: Counter[Label]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Labelled feature vectors from one or more runs.

    Attributes
    ----------
    features : ndarray, shape (rows, features)
        The input of the LDA, unless CSP is used.
    rule_input : ndarray, shape (rows, columns)
        The values to which the rule is applied: `features`, or `eeg.amplitudes`. With CSP,
        `repair` and `cv` are applied to its outputs instead.
    names : sequence
        The name of each column of `rule_input`.
    labels : ndarray, shape (rows,)
    trials : ndarray, shape (rows,)
        A trial number that is unique across runs; NaN if unknown.
    runs : ndarray, shape (rows,)
        The index of the row's run.
    times : ndarray, shape (rows,), or None
        In seconds, with the runs concatenated.
    eeg : TrainingEeg or None
        None for precomputed features.
    run_names : sequence of str
        The path of each run's file.
    """

    features: Array
    rule_input: Array
    names: Sequence[ColumnName]
    labels: Array
    trials: FloatArray
    runs: Array
    times: FloatArray | None
    eeg: TrainingEeg | None = None
    run_names: Sequence[str] = ()

    @property
    def has_trials(self) -> bool:
        """Whether the trial of any row is known."""
        return not np.isnan(self.trials).all()

    @property
    def is_erp(self) -> bool:
        """Whether the rows are ERP epochs."""
        return self.eeg is not None and self.eeg.signal.features.is_erp


def build_training_set(
    runs: Iterable[NamedRun], settings: FeatureSettings, rule: str, keep_bad_channels: bool = False
) -> TrainingSet:
    """Extract the cued windows of all `runs`, and their features.

    The first run determines the channels. A channel that is bad in one run is excluded from all;
    `keep_bad_channels` keeps the detected ones, but not those that a file marks as bad. `rule`
    determines whether `rule_input` holds amplitudes.
    """
    runs = list(runs)
    signal_settings, bad_channels, baseline_log_powers = _exclude_bad_channels(
        runs, settings, keep_bad_channels
    )
    measure = as_rule(rule).epoch_measure
    per_run = []
    for name, recording in runs:
        with prefix_errors(name):
            per_run.append(extract_cued_windows(recording, signal_settings.features, measure))

    windows = [window for run in per_run for window in run.signals]
    excluded_trials = sum((run.excluded_trials for run in per_run), Counter[str]())
    if not windows:
        reasons = format_list([f"{count:,} {reason}" for reason, count in excluded_trials.items()])
        raise InputError(f"no trial has a window ({reasons}); see features.start and features.stop")
    labels = np.concatenate([run.labels for run in per_run])
    missing_classes = set(settings.cue_classes.values()) - set(labels.tolist())
    if missing_classes:
        raise InputError(
            f"features.cues: no run has a usable class {format_list(sorted(missing_classes))}"
        )

    eeg = TrainingEeg(
        signal=signal_settings,
        windows=windows,
        references=[reference for run in per_run for reference in run.references],
        amplitudes=np.concatenate([run.amplitudes for run in per_run]),
        baseline_log_powers=baseline_log_powers,
        bad_channels=bad_channels,
        excluded_trials=excluded_trials,
        bad_span_windows=sum((run.bad_span_windows for run in per_run), Counter[str]()),
        cue_counts=sum((run.cue_counts for run in per_run), Counter[Label]()),
    )
    features = settings.extract_features(windows)
    run_starts = _compute_run_start_times(runs)
    end_times = [run.end_times + start for run, start in zip(per_run, run_starts, strict=True)]
    rule_input, names = features, signal_settings.features.feature_names
    if takes_amplitudes(rule, settings):
        rule_input, names = eeg.amplitudes, signal_settings.features.channels
    return TrainingSet(
        features=features,
        rule_input=rule_input,
        names=names,
        labels=labels,
        trials=concatenate_with_offsets([run.trial_indices for run in per_run], gap=1),
        runs=np.repeat(np.arange(len(per_run)), [len(run.signals) for run in per_run]),
        times=np.concatenate(end_times),
        eeg=eeg,
        run_names=[name for name, _ in runs],
    )


def concatenate_with_offsets(runs: Sequence[Array], gap: int = 0) -> FloatArray:
    """Concatenate numbers that restart in each run, adding the previous maximum plus `gap`."""
    offsets = np.cumsum([0.0, *(np.nanmax(run, initial=0) + gap for run in runs)])
    return np.concatenate([run + offset for run, offset in zip(runs, offsets[:-1], strict=True)])


def resolve_signal_settings(
    settings: FeatureSettings, rate: float, channels: Sequence[str]
) -> SignalSettings:
    """Return `settings` with an explicit channel list, spelled as in `channels`."""
    selected = [channels[index] for index in find_channel_indices(channels, settings.channels)]
    if settings.csp > len(selected):
        raise InputError(f"features.csp: {settings.csp} filters for only {len(selected)} channels")
    return SignalSettings(rate, structs.replace(settings, channels=selected))


def get_marked_channels(recording: Recording) -> dict[str, str]:
    """Return the cause for each EEG channel that the file itself marks as unusable."""
    return {
        name: cause for name, cause in recording.left_out.items() if cause in MARKED_CHANNEL_CAUSES
    }


def _exclude_bad_channels(
    runs: Sequence[NamedRun], settings: FeatureSettings, keep_detected: bool
) -> tuple[SignalSettings, list[BadChannel], FloatArray]:
    """Return the reduced settings, the excluded channels, and the others' baseline log powers."""
    first_name, first_recording = runs[0]
    with prefix_errors(first_name):
        all_channels = [*first_recording.channels, *get_marked_channels(first_recording)]
        signal_settings = resolve_signal_settings(settings, first_recording.rate, all_channels)
    marked = _find_marked_channels(runs, signal_settings.features.channels)
    signal_settings = _remove_channels(signal_settings, marked, previously_removed=[])

    log_powers, times = _measure_log_powers(runs, signal_settings)
    names = signal_settings.features.channels
    detected = [] if keep_detected else find_bad_channels(log_powers, times, names)
    signal_settings = _remove_channels(signal_settings, detected, previously_removed=marked)

    baseline_log_powers: FloatArray = np.empty(0)
    if len(log_powers):
        good_log_powers = np.delete(log_powers, [channel.column for channel in detected], axis=1)
        baseline_log_powers = compute_baseline_log_powers(good_log_powers)
    return signal_settings, marked + detected, baseline_log_powers


def _find_marked_channels(runs: Sequence[NamedRun], names: Sequence[str]) -> list[BadChannel]:
    """Return those of `names` that any run marks as bad, dated to the first such run's start."""
    first_marks: dict[str, tuple[str, float]] = {}
    for (_, recording), start_time in zip(runs, _compute_run_start_times(runs), strict=True):
        for name, cause in get_marked_channels(recording).items():
            first_marks.setdefault(normalize_channel_name(name), (cause, start_time))
    return [
        BadChannel(column, name, *first_marks[normalize_channel_name(name)])
        for column, name in enumerate(names)
        if normalize_channel_name(name) in first_marks
    ]


def _remove_channels(
    signal_settings: SignalSettings,
    bad_channels: list[BadChannel],
    previously_removed: list[BadChannel],
) -> SignalSettings:
    """Remove `bad_channels` from the settings; `previously_removed` is for the error message."""
    settings = signal_settings.features
    bad_columns = {channel.column for channel in bad_channels}
    remaining = [name for column, name in enumerate(settings.channels) if column not in bad_columns]
    all_removed = previously_removed + bad_channels
    min_channel_count = MIN_AVERAGE_REFERENCE_CHANNELS if settings.reference == "average" else 1
    if all_removed and len(remaining) < min_channel_count:
        message = f"{len(remaining)} channels are left without {format_list(all_removed)}"
        if remaining:
            message += '; an average reference needs three, so set features.reference = "none"'
        raise InputError(message)
    settings = structs.replace(settings, channels=remaining, csp=min(settings.csp, len(remaining)))
    return SignalSettings(signal_settings.rate, settings)


def _measure_log_powers(
    runs: Sequence[NamedRun], signal_settings: SignalSettings
) -> tuple[FloatArray, FloatArray]:
    """Return the log powers, shape (windows, channels), and end times of the channel checks.

    The windows cover each run from its first trial to its last, except for bad spans.
    """
    settings = signal_settings.features
    rate = signal_settings.rate
    length = round(CHANNEL_CHECK_WINDOW_SECONDS * rate)
    step = max(round(CHANNEL_CHECK_STEP_SECONDS * rate), 1)
    log_powers = [np.empty((0, len(settings.channels)))]
    end_times = [np.empty(0)]
    for (name, recording), run_start in zip(runs, _compute_run_start_times(runs), strict=True):
        with prefix_errors(name):
            signal_settings.require_rate(recording.rate)
            channel_indices = find_channel_indices(recording.channels, settings.channels)
        cue_times = [event.time for event in recording.events if event.name in settings.cue_classes]
        min_time = min(cue_times, default=0) + settings.start - CHANNEL_CHECK_WINDOW_SECONDS
        max_time = max(cue_times, default=0) + settings.stop
        for segment_start, segment in recording.stretches():
            starts = [
                start
                for start in range(0, segment.signal.shape[1] - length + 1, step)
                if min_time < segment_start + start / rate < max_time
                and not find_bad_span_reason(
                    segment.bad_spans, start / rate, (start + length) / rate
                )
            ]
            if starts:
                signal = segment.signal[channel_indices]
                windows = [signal[:, start : start + length] for start in starts]
                log_powers.append(compute_log_powers(windows, rate))
                end_times.append(run_start + segment_start + (np.array(starts) + length) / rate)
    return np.concatenate(log_powers), np.concatenate(end_times)


def _compute_run_start_times(runs: Sequence[NamedRun]) -> list[float]:
    """Return the start of each run in seconds, with the runs concatenated."""
    durations = [recording.signal.shape[1] / recording.rate for _, recording in runs]
    return [sum(durations[:index]) for index in range(len(runs))]
