"""Assemble a `Recording` from channels and annotations, in the same way for every source."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.parallel import map_parallel
from ..._utils.types import BoolArray, FloatArray
from ...recording import MARKED_BAD, MISSING_SAMPLES, BadSpan, Event, Recording
from .annotations import Annotation, find_bad_spans, find_joint_times
from .channels import (
    EEG,
    TRIGGER,
    RawChannel,
    extract_trigger_events,
    infer_kind_from_values,
    make_channel_names,
    normalize_label,
)
from .events import merge_events
from .timing import SampleClock

logger = logging.getLogger(__name__)

# In samples. EEGLAB dates a joint half a sample before the first sample after it, and this
# offset rounds such a time up despite floating-point error.
JOINT_ROUNDING_OFFSET = 0.51
# A channel is tested for missing values at up to this many evenly spaced samples.
MISSING_TEST_SAMPLE_COUNT = 1000


@dataclass(frozen=True, eq=False)
class RawRecording:
    """A recording as its source stores it.

    Attributes
    ----------
    channels : sequence of RawChannel
        All channels of the source.
    annotations : sequence of Annotation
        Timed on `clock`, or without one in seconds from the first sample.
    clock : SampleClock, optional
        The source's timestamps.
    joints, bad_spans : sequence
        Added to those that `annotations`, `clock` and non-finite samples give.
    out : ndarray, shape (channel_count, sample_count), optional
        The array whose rows are the values of `channels`. It is overwritten with the signal,
        which saves a copy.
    sidecar_annotations : sequence of Annotation
        In seconds from the first sample. They replace the source's events of the same names.
    """

    channels: Sequence[RawChannel]
    annotations: Sequence[Annotation]
    clock: SampleClock | None = None
    joints: Sequence[int] = ()
    bad_spans: Sequence[BadSpan] = ()
    out: FloatArray | None = None
    sidecar_annotations: Sequence[Annotation] = ()


def assemble_recording(raw: RawRecording, requested_channels: Sequence[str] = ()) -> Recording:
    """Select the EEG channels, scale them to µV, and derive events, joints and bad spans.

    `requested_channels` count as EEG, whatever their names or types imply.
    """
    channels = _mark_requested_channels(raw.channels, requested_channels)
    kinds, rate = _classify_channels(channels)
    eeg_channels = [channel for channel, kind in zip(channels, kinds, strict=True) if kind == EEG]
    sample_count = len(eeg_channels[0].values)
    if not (0 < rate < math.inf and sample_count):
        raise InputError(f"the signal has {sample_count:,} samples at a rate of {rate:g} Hz")

    # Read the triggers first, since their rows of `out` may be overwritten.
    event_sources = [
        extract_trigger_events(channel) for channel in channels if channel.kind == TRIGGER
    ]
    eeg_count = len(eeg_channels)
    signal = np.empty((eeg_count, sample_count)) if raw.out is None else raw.out[:eeg_count]
    missing_runs = _write_microvolts(signal, eeg_channels, is_in_place=raw.out is not None)

    annotations = [annotation for annotation in raw.annotations if math.isfinite(annotation.time)]
    all_joints = {*raw.joints, *chain.from_iterable(missing_runs)}
    if raw.clock is not None:
        annotations = _align_annotations(annotations, raw.clock, rate)
        all_joints.update(raw.clock.joints)
    event_sources += _group_by_source(annotations)
    annotations = list(dict.fromkeys([*annotations, *raw.sidecar_annotations]))
    all_joints.update(
        math.floor(min(time * rate, sample_count) + JOINT_ROUNDING_OFFSET)
        for time in find_joint_times(annotations)
    )
    all_spans = [*raw.bad_spans, *find_bad_spans(annotations)]
    all_spans += [
        BadSpan(start / rate, stop / rate, MISSING_SAMPLES) for start, stop in missing_runs
    ]
    sidecar_names = {annotation.name for annotation in raw.sidecar_annotations}
    event_sources = [
        [event for event in source if event.name not in sidecar_names] for source in event_sources
    ]
    event_sources += _group_by_source(raw.sidecar_annotations)

    eeg_names, excluded_channels = _name_channels(channels, kinds)
    recording = Recording(
        signal,
        float(rate),
        eeg_names,
        merge_events(event_sources),
        joints=sorted(int(joint) for joint in all_joints if 0 < joint < sample_count),
        bad_spans=sorted({_round_span(span, rate, sample_count) for span in all_spans}),
        left_out=excluded_channels,
    )
    _log_exclusions_and_joints(recording)
    return recording


def assemble_live_recording(
    values: FloatArray,
    timestamps: FloatArray,
    rate: float,
    channels: Sequence[str],
    events: Iterable[Event],
) -> Recording:
    """Assemble a `Recording` from the samples that a live stream delivered.

    Parameters
    ----------
    values : ndarray, shape (sample_count, channel_count)
        In µV.
    timestamps : ndarray, shape (sample_count,)
        In seconds. They may jitter.
    rate : float
        The stream's nominal sampling rate in Hz.
    channels : sequence of str
        The channel names.
    events : iterable of Event
        On the clock of `timestamps`. Those outside its range are ignored.
    """
    clock = SampleClock.from_timestamps(timestamps, rate)
    rate = clock.estimate_rate(rate)
    eeg_channels = [
        RawChannel(name, EEG, channel_values, rate)
        for name, channel_values in zip(channels, values.T, strict=True)
    ]
    annotations = [
        Annotation(event.time, event.name)
        for event in events
        if timestamps[0] <= event.time <= timestamps[-1]
    ]
    return assemble_recording(RawRecording(eeg_channels, annotations, clock))


def find_eeg_rate(channels: Sequence[RawChannel]) -> float:
    """Return the sampling rate, in Hz, that a recording of `channels` will have."""
    _, rate = _classify_channels(channels)
    return rate


def _mark_requested_channels(
    channels: Sequence[RawChannel], requested_channels: Sequence[str]
) -> list[RawChannel]:
    """Mark the requested channels as EEG, except those that are marked bad or have no values."""
    requested_labels = set(map(normalize_label, requested_channels))
    return [
        replace(channel, kind=EEG, is_requested=True)
        if normalize_label(channel.label) in requested_labels
        and channel.kind != MARKED_BAD
        and len(channel.values)
        else channel
        for channel in channels
    ]


def _group_by_source(annotations: Iterable[Annotation]) -> list[list[Event]]:
    events_by_source = defaultdict(list)
    for annotation in annotations:
        events_by_source[annotation.source].append(Event(annotation.time, annotation.name))
    return list(events_by_source.values())


def _classify_channels(channels: Sequence[RawChannel]) -> tuple[list[str], float]:
    """Return each channel's kind given its values, and the most common rate of the EEG channels."""
    kinds = [infer_kind_from_values(channel) for channel in channels]
    if EEG not in kinds:
        kinds = [channel.kind for channel in channels]
    kinds = [
        MISSING_SAMPLES if kind == EEG and _is_mostly_missing(channel) else kind
        for channel, kind in zip(channels, kinds, strict=True)
    ]
    classified = list(zip(channels, kinds, strict=True))
    rate_counts = Counter(channel.rate for channel, kind in classified if kind == EEG)
    if not rate_counts:
        contents = format_list([f"{channel.label} ({kind})" for channel, kind in classified])
        raise InputError(f"the recording has no EEG channel, only {contents or 'annotations'}")
    eeg_rate = max(rate_counts, key=lambda rate: (rate_counts[rate], rate))
    kinds = [
        f"sampled at {channel.rate:g} Hz" if kind == EEG and channel.rate != eeg_rate else kind
        for channel, kind in classified
    ]
    return kinds, eeg_rate


def _is_mostly_missing(channel: RawChannel) -> bool:
    subsample = channel.values[:: len(channel.values) // MISSING_TEST_SAMPLE_COUNT + 1]
    return bool(2 * np.count_nonzero(np.isfinite(subsample)) < len(subsample))


def _name_channels(
    channels: Sequence[RawChannel], kinds: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the names of the EEG channels, and the name and kind of each other channel."""
    # EEG is named first, so that an excluded channel with the same label never renames it.
    order = sorted(range(len(channels)), key=lambda index: kinds[index] != EEG)
    names = make_channel_names([channels[index].label for index in order])
    kinds_by_name = {name: kinds[index] for name, index in zip(names, order, strict=True)}
    eeg_names = [name for name, kind in kinds_by_name.items() if kind == EEG]
    return eeg_names, {name: kind for name, kind in kinds_by_name.items() if kind != EEG}


def _align_annotations(
    annotations: Sequence[Annotation], clock: SampleClock, rate: float
) -> list[Annotation]:
    """Convert times on `clock` to sample times, and durations to the samples that they cover.

    An annotation that starts in a gap is dropped, unless it is a bad span that covers samples.
    """
    times = np.array([annotation.time for annotation in annotations])
    positions = clock.locate_samples(times, rate).tolist()
    aligned = []
    dropped_names = []
    for annotation, position in zip(annotations, positions, strict=True):
        duration = 0.0
        if annotation.duration:
            stop_time = annotation.time + annotation.duration
            start, stop = clock.timestamps.searchsorted([annotation.time, stop_time])
            duration = float(stop - start) / rate
            if math.isnan(position) and duration and find_bad_spans([annotation]):
                position = float(start)
        if math.isnan(position):
            dropped_names.append(annotation.name)
        else:
            aligned.append(annotation._replace(time=round(position, 4) / rate, duration=duration))
    if dropped_names:
        logger.warning(
            "Events left out, as no sample was recorded at their time: %s",
            format_list(dropped_names),
        )
    return aligned


def _round_span(span: BadSpan, rate: float, sample_count: int) -> BadSpan:
    """Round `span` to a tenth of a sample, and clip it to `sample_count`.

    FIF stores times in single precision, so an unrounded span could overlap the adjacent window.
    """
    start = round(min(span.start * rate, sample_count), 1) / rate
    stop = round(min(span.stop * rate, sample_count), 1) / rate
    return BadSpan(start, stop, span.reason)


def _write_microvolts(
    signal: FloatArray, eeg_channels: Sequence[RawChannel], is_in_place: bool
) -> list[list[int]]:
    """Write `eeg_channels` to `signal` in µV, with 0 for each non-finite value.

    Return `[start, stop]` for each run of samples in which some channel was not finite.
    """

    def write_channel(index: int) -> BoolArray | None:
        channel = eeg_channels[index]
        row = signal[index]
        values = channel.values
        if channel.offset:
            values = np.add(values, channel.offset, out=row, dtype=np.float64)
        np.multiply(values, channel.scale, out=row, dtype=np.float64)
        is_finite: BoolArray = np.isfinite(row)
        if is_finite.all():
            return None
        row[~is_finite] = 0
        return ~is_finite

    indices = range(len(eeg_channels))
    # In place, a row may be the source of an earlier one, so the order matters.
    masks = map(write_channel, indices) if is_in_place else map_parallel(write_channel, indices)
    is_missing = np.zeros(signal.shape[1], bool)
    for mask in masks:
        if mask is not None:
            is_missing |= mask
    run_edges = np.flatnonzero(np.diff(is_missing, prepend=False, append=False))
    return list(run_edges.reshape(-1, 2).tolist())


def _log_exclusions_and_joints(recording: Recording) -> None:
    names_by_reason = defaultdict(list)
    for name, reason in recording.left_out.items():
        names_by_reason[reason].append(name)
    if names_by_reason:
        groups = [f"{format_list(names)} ({reason})" for reason, names in names_by_reason.items()]
        logger.info("Channels left out: %s", "; ".join(groups))
    if recording.joints:
        times = dict.fromkeys(f"{joint / recording.rate:.1f} s" for joint in recording.joints)
        logger.info("The signal is not continuous at %s", format_list(list(times)))
