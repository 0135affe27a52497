"""Filter EEG and cut it into windows.

A recording is processed as a stream of one chunk, so offline and online results are identical.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.types import Array, FloatArray, IndexArray
from ..core.epochs import EpochMeasure, compute_amplitudes
from ..core.labels import Label
from ..recording import BadSpan, Event, Recording
from .channels import MIN_AVERAGE_REFERENCE_CHANNELS, apply_reference, find_channel_indices
from .features import FeatureSettings
from .filters import FilterBank, make_band_pass_filter, make_mains_notch_filter

# The length and step of the unfiltered windows in which bad channels are detected.
CHANNEL_CHECK_WINDOW_SECONDS = 1.0
CHANNEL_CHECK_STEP_SECONDS = 0.5
# A bad span that only touches a window, within rounding error, does not overlap it.
OVERLAP_TOLERANCE_SECONDS = 1e-6
TRUNCATED_REASON = "cut short by a pause or an end of the recording"


class SampleBuffer:
    """The latest chunk of a stream, and the `history_length` samples before it.

    Samples are addressed by their index in the stream. `end_index` is the number received so far.
    """

    def __init__(self, history_length: int) -> None:
        self._history_length = history_length
        self._samples: FloatArray = np.empty((0, 0))
        self.end_index = 0

    @property
    def start_index(self) -> int:
        """The index of the oldest buffered sample."""
        return self.end_index - int(self._samples.shape[-1])

    def add_chunk(self, chunk: FloatArray) -> None:
        """Append `chunk`, shape (..., samples)."""
        if self.end_index:
            history = self._samples[..., -self._history_length :]
            self._samples = np.concatenate([history, chunk], axis=-1)
        else:
            self._samples = chunk
        self.end_index += chunk.shape[-1]

    def get_window(self, start: int, length: int) -> FloatArray:
        """Return a view of `length` samples from the stream index `start`."""
        offset = start - self.start_index
        return self._samples[..., offset : offset + length]


class SegmentFilter:
    """Filters one continuous segment chunk by chunk, and serves windows of the latest samples.

    `history_seconds` is how long before the latest chunk a requested window may end.

    Attributes
    ----------
    window_length : int
        In samples.
    channel_indices : list of int
        The index in `channels` of each channel that `settings` selects.
    filtered : SampleBuffer
        The band-passed samples of those channels. A filter bank adds an axis of bands.
    """

    def __init__(
        self,
        settings: FeatureSettings,
        rate: float,
        channels: Sequence[str],
        history_seconds: float = 0.0,
    ) -> None:
        self.window_length = round(settings.window_seconds * rate)
        min_window_length = max(2, settings.features_per_channel) if settings.is_erp else 2
        if self.window_length < min_window_length or settings.step * rate < 1:
            raise InputError(
                f"at {rate:g} Hz, a window needs {min_window_length} samples and a step needs one; "
                f"got {self.window_length} and {settings.step * rate:g}"
            )
        self.channel_indices = find_channel_indices(channels, settings.channels)
        channel_count = len(self.channel_indices)
        if settings.reference == "average" and channel_count < MIN_AVERAGE_REFERENCE_CHANNELS:
            raise InputError(
                f"an average reference needs three channels, got {channel_count}; "
                'set features.reference = "none"'
            )
        self._settings = settings
        self._band_pass = (
            FilterBank(settings.bands, settings.order, rate)
            if settings.bands
            else make_band_pass_filter(settings.band, settings.order, rate)
        )
        self._notch = make_mains_notch_filter(rate)
        history_length = self.window_length + round(history_seconds * rate)
        self.filtered = SampleBuffer(history_length)
        self._broadband = SampleBuffer(history_length)

    def add_chunk(self, chunk: Array) -> None:
        """Filter the next samples of all channels, shape (channels, samples)."""
        selected = np.asarray(chunk, np.float64)[self.channel_indices]
        self.filtered.add_chunk(self._band_pass.filter_chunk(selected))
        if not self._settings.is_erp:
            self._broadband.add_chunk(self._notch.filter_chunk(selected))

    def get_window(self, start: int) -> FloatArray:
        """Return the band-passed window at sample `start`, before re-referencing."""
        return self.filtered.get_window(start, self.window_length)

    def measure_amplitudes(
        self, start: int, referenced_window: FloatArray, measure: EpochMeasure
    ) -> FloatArray:
        """Return each channel's amplitude in µV, in the window at sample `start`.

        An ERP epoch is measured in `referenced_window`, as the classifier sees it. A band such as
        8–30 Hz would hide blinks, so a band-power window is measured with only the mains removed.
        """
        if self._settings.is_erp:
            window = referenced_window
        else:
            broadband = self._broadband.get_window(start, self.window_length)
            window = broadband - broadband.mean(axis=1, keepdims=True)
        return np.asarray(compute_amplitudes(window[None], measure)[0])


@dataclass(frozen=True)
class CuedWindows:
    """The windows that follow a recording's cues, in time order.

    Attributes
    ----------
    signals : list of ndarray, each of shape (channels, samples)
        Filtered and re-referenced, in µV. A filter bank gives (channels, bands, samples).
    references : list of ndarray, each of shape (1, samples)
        The signal that re-referencing subtracted.
    amplitudes : ndarray, shape (windows, channels)
        In µV.
    end_times : ndarray, shape (windows,)
        In seconds.
    labels, trial_indices : ndarray, shape (windows,)
    excluded_trials : Counter
        The number of trials that have no window, by reason.
    bad_span_windows : Counter
        The number of windows that were excluded for overlapping a bad span, by its reason.
    cue_counts : Counter
        The number of trials of each class, including the excluded ones.
    """

    signals: list[FloatArray]
    references: list[FloatArray]
    amplitudes: FloatArray
    end_times: FloatArray
    labels: Array
    trial_indices: IndexArray
    excluded_trials: Counter[str]
    bad_span_windows: Counter[str]
    cue_counts: Counter[Label]


class _WindowPosition(NamedTuple):
    start: int  # sample index
    trial_index: int


class _WindowPlan(NamedTuple):
    positions: list[_WindowPosition]
    excluded_trials: Counter[str]
    bad_span_windows: Counter[str]


def extract_cued_windows(
    recording: Recording, settings: FeatureSettings, measure: EpochMeasure = "peak_to_peak"
) -> CuedWindows:
    """Cut the windows after each cue, except those that cross a joint, an end or a bad span."""
    cue_classes = settings.cue_classes
    cues = settings.select_cues(recording.events)
    if not cues:
        event_names = format_list(sorted({event.name for event in recording.events}))
        event_names = event_names or "none; for a text file, name their column in source.label"
        raise InputError(
            f"the recording has none of the cues {format_list(list(cue_classes))}; "
            f"its events: {event_names}"
        )
    duration_seconds = recording.signal.shape[1] / recording.rate
    if not any(0 <= cue.time < duration_seconds for cue in cues):
        raise InputError(
            f"every cue lies outside the signal: the cues are at {cues[0].time:g} to "
            f"{cues[-1].time:g} s, and the signal lasts {duration_seconds:g} s; "
            "check that both have the same clock"
        )
    plan = _plan_windows(recording, cues, settings)
    window_length = round(settings.window_seconds * recording.rate)
    segment_edges = [0, *recording.joints, recording.signal.shape[1]]

    def find_segment_index(position: _WindowPosition) -> int:
        return bisect(segment_edges, position.start) - 1

    signals = []
    references = []
    amplitudes = []
    for segment_index, positions in groupby(plan.positions, find_segment_index):
        segment_start, segment_end = segment_edges[segment_index : segment_index + 2]
        segment_filter = SegmentFilter(settings, recording.rate, recording.channels)
        segment_filter.add_chunk(recording.signal[:, segment_start:segment_end])
        filtered = segment_filter.filtered.get_window(0, segment_end - segment_start)
        referenced = apply_reference(filtered, settings.reference)
        reference = filtered[:1] - referenced[:1]
        for position in positions:
            start = position.start - segment_start
            window = referenced[..., start : start + window_length]
            signals.append(window)
            references.append(reference[..., start : start + window_length])
            amplitudes.append(segment_filter.measure_amplitudes(start, window, measure))

    starts, trial_indices = np.array(plan.positions, np.intp).reshape(-1, 2).T
    channel_count = len(settings.channels or recording.channels)
    return CuedWindows(
        signals=signals,
        references=references,
        amplitudes=np.reshape(amplitudes, (len(signals), channel_count)),
        end_times=(starts + window_length) / recording.rate,
        labels=np.array([cue_classes[cue.name] for cue in cues])[trial_indices],
        trial_indices=trial_indices,
        excluded_trials=plan.excluded_trials,
        bad_span_windows=plan.bad_span_windows,
        cue_counts=Counter(cue_classes[cue.name] for cue in cues),
    )


def find_bad_span_reason(bad_spans: Iterable[BadSpan], start: float, stop: float) -> str | None:
    """Return the reason of the first bad span that overlaps `start` to `stop` seconds, if any."""
    start += OVERLAP_TOLERANCE_SECONDS
    stop -= OVERLAP_TOLERANCE_SECONDS
    return next(
        (span.reason for span in bad_spans if start < span.stop and stop > span.start), None
    )


def _plan_windows(
    recording: Recording, cues: Sequence[Event], settings: FeatureSettings
) -> _WindowPlan:
    """Find the usable windows in time order, and count the excluded ones."""
    rate = recording.rate
    pauses = recording.pauses
    window_length = round(settings.window_seconds * rate)
    onsets = [round(cue.time * rate) for cue in cues]
    offsets = np.rint(settings.window_offsets * rate).astype(int).tolist()
    candidates = sorted(
        _WindowPosition(onset + offset, trial_index)
        for trial_index, onset in enumerate(onsets)
        for offset in offsets
    )

    positions = []
    reason_by_trial: dict[int, str] = {}
    bad_span_windows: Counter[str] = Counter()
    for position in candidates:
        start, trial_index = position
        end = start + window_length
        is_in_recording = start >= 0 and end <= recording.signal.shape[1]
        has_pause_since_cue = bisect(pauses, start) != bisect(pauses, onsets[trial_index])
        if not is_in_recording or has_pause_since_cue:
            reason_by_trial.setdefault(trial_index, TRUNCATED_REASON)
            continue
        bad_span_reason = find_bad_span_reason(recording.bad_spans, start / rate, end / rate)
        if bad_span_reason:
            reason_by_trial[trial_index] = bad_span_reason
            bad_span_windows[bad_span_reason] += 1
        elif bisect(recording.joints, start) != bisect(recording.joints, end - 1):
            reason_by_trial.setdefault(trial_index, TRUNCATED_REASON)
        else:
            positions.append(position)

    used_trials = {position.trial_index for position in positions}
    excluded_trials = Counter(
        reason for trial_index, reason in reason_by_trial.items() if trial_index not in used_trials
    )
    return _WindowPlan(positions, excluded_trials, bad_span_windows)
