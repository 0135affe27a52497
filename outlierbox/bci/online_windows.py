"""Cut windows from streamed EEG, while detecting and interpolating bad channels."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.formatting import escape_control_characters, format_list
from .._utils.types import FloatArray
from ..core.epochs import EpochMeasure
from ..core.labels import Label
from ..recording import BadSpan, Event
from ..signal_quality.channel_monitor import BadChannel, ChannelMonitor
from ..signal_quality.log_power import compute_log_powers
from .channels import ChannelInterpolator, apply_reference
from .features import FeatureSettings
from .model import ChannelBaseline, SignalSettings
from .windows import (
    CHANNEL_CHECK_STEP_SECONDS,
    CHANNEL_CHECK_WINDOW_SECONDS,
    SampleBuffer,
    SegmentFilter,
    find_bad_span_reason,
)

logger = logging.getLogger(__name__)

# How long after its samples the marker of an ERP epoch may arrive.
MAX_MARKER_DELAY_SECONDS = 5.0
# With a larger fraction of bad channels, a window is rejected instead of interpolated.
MAX_INTERPOLATED_FRACTION = 0.5


@dataclass(frozen=True)
class OnlineWindow:
    """One window of a stream.

    Attributes
    ----------
    end_time : float
        In seconds, on the source's clock.
    elapsed_seconds : float
        The duration of all signal up to the window's end, without pauses.
    true_label : int, str or None
        The class of its trial; None outside trials.
    trial_index : int
        `NO_TRIAL` outside trials.
    cue : str or None
        The name of the event that started an ERP epoch.
    signal : ndarray, shape (channels, samples)
        Filtered, interpolated and re-referenced, in µV. A filter bank adds an axis of bands.
    residual_factor : ndarray or None
        That of the `ChannelInterpolator`, re-referenced; None if no channel is interpolated.
    amplitudes : ndarray, shape (channels,)
        In µV.
    interpolated_columns : list of int
    unusable_reason : str or None
        Why the window cannot be classified, whatever its values.
    """

    end_time: float
    elapsed_seconds: float
    true_label: Label | None
    trial_index: int
    cue: str | None
    signal: FloatArray
    residual_factor: FloatArray | None
    amplitudes: FloatArray
    interpolated_columns: list[int]
    unusable_reason: str | None


class _ScheduledWindow(NamedTuple):
    start: int  # sample index in the segment
    event_index: int | None = None  # of the cue, for an ERP epoch


class _Segment:
    """The buffers and the window schedule of one continuous part of the stream."""

    def __init__(
        self,
        settings: FeatureSettings,
        rate: float,
        channels: Sequence[str],
        events: Sequence[Event],
        bad_spans: Sequence[BadSpan],
        start_seconds: float,
    ) -> None:
        history_seconds = 0.0
        if settings.is_erp:
            history_seconds = MAX_MARKER_DELAY_SECONDS + max(-settings.start, 0)
        self.filter = SegmentFilter(settings, rate, channels, history_seconds)
        self.rate = rate
        self.events = events
        self.bad_spans = bad_spans
        self._settings = settings
        self._start_seconds = start_seconds
        self._check_length = round(CHANNEL_CHECK_WINDOW_SECONDS * rate)
        self._unfiltered = SampleBuffer(self._check_length)
        self._timestamps = SampleBuffer(self.filter.window_length + round(history_seconds * rate))
        self._next_check_index = 0
        self._next_window_index = 0
        self._next_event_index = 0
        self._pending_epochs: list[_ScheduledWindow] = []

    @property
    def sample_count(self) -> int:
        return self._unfiltered.end_index

    def add_chunk(self, samples: FloatArray, timestamps: FloatArray) -> None:
        self.filter.add_chunk(samples)
        self._unfiltered.add_chunk(samples[self.filter.channel_indices])
        self._timestamps.add_chunk(timestamps[None])

    def get_elapsed_seconds(self, sample_index: int) -> float:
        """Return the duration of all signal before `sample_index`, earlier segments included."""
        return self._start_seconds + sample_index / self.rate

    def get_end_time(self, start: int) -> float:
        """Return the end of the window at sample `start`, on the source's clock."""
        last_index = start + self.filter.window_length - 1
        return float(self._timestamps.get_window(last_index, 1)[0, 0] + 1 / self.rate)

    def pop_check_windows(self, end_index: int) -> Iterator[tuple[FloatArray, float]]:
        """Yield each new unfiltered window that ends by `end_index`, with its elapsed seconds."""
        while True:
            start = round(self._next_check_index * CHANNEL_CHECK_STEP_SECONDS * self.rate)
            end = start + self._check_length
            if end > end_index:
                return
            self._next_check_index += 1
            window = self._unfiltered.get_window(start, self._check_length)
            yield window, self.get_elapsed_seconds(end)

    def pop_sliding_windows(self) -> list[_ScheduledWindow]:
        """Return the band-power windows that have become complete."""
        windows: list[_ScheduledWindow] = []
        while True:
            start = round(self._next_window_index * self._settings.step * self.rate)
            if start + self.filter.window_length > self.sample_count:
                return windows
            windows.append(_ScheduledWindow(start))
            self._next_window_index += 1

    def pop_epochs(self, cue_names: Collection[str]) -> list[_ScheduledWindow]:
        """Return the ERP epochs that have become complete."""
        self._schedule_epochs(cue_names)
        max_start = self.sample_count - self.filter.window_length
        complete = [epoch for epoch in self._pending_epochs if epoch.start <= max_start]
        self._pending_epochs = [epoch for epoch in self._pending_epochs if epoch.start > max_start]
        return complete

    def _schedule_epochs(self, cue_names: Collection[str]) -> None:
        """Match each new cue to its nearest sample, once that sample has arrived."""
        first_index = self._timestamps.start_index
        timestamps = self._timestamps.get_window(first_index, self.sample_count - first_index)[0]
        half_period = 0.5 / self.rate
        while self._next_event_index < len(self.events):
            time, name = self.events[self._next_event_index]
            if time > timestamps[-1] + half_period:
                break
            if name in cue_names:
                onset = first_index + int(np.abs(timestamps - time).argmin())
                start = onset + round(self._settings.start * self.rate)
                is_onset_buffered = time >= timestamps[0] - half_period
                if is_onset_buffered and start >= self.filter.filtered.start_index:
                    self._pending_epochs.append(_ScheduledWindow(start, self._next_event_index))
                elif first_index > 0:  # otherwise the epoch starts before the segment
                    logger.warning(
                        "The marker %s came too late for its epoch.",
                        escape_control_characters(name),
                    )
            self._next_event_index += 1


class OnlineWindowExtractor:
    """Converts chunks of EEG to windows.

    Call `start_segment` for each continuous segment, and then `add_chunk` with its samples.

    Parameters
    ----------
    signal_settings : SignalSettings
    measure : EpochMeasure
        How the amplitudes of a window are measured.
    baseline : ChannelBaseline, optional
        Without it, the baseline is learned from the stream and no channel can be interpolated.
    cue_names : collection of str
        The events that start an ERP epoch; by default the cues of `signal_settings`.

    Attributes
    ----------
    failed_channels : list of BadChannel
        Every channel that has been bad at any time, with its first failure.
    """

    def __init__(
        self,
        signal_settings: SignalSettings,
        measure: EpochMeasure,
        baseline: ChannelBaseline | None = None,
        cue_names: Collection[str] = (),
    ) -> None:
        self._signal_settings = signal_settings
        self._settings = signal_settings.features
        self._measure = measure
        self._baseline = baseline
        self._cue_names = cue_names or self._settings.cue_classes
        self._monitor = ChannelMonitor(
            self._settings.channels, baseline.log_powers if baseline else None
        )
        self._interpolator: ChannelInterpolator | None = None
        self._segment: _Segment | None = None
        self._marked_channels: list[BadChannel] = []
        self._absent_channel_count = 0
        self._elapsed_seconds = 0.0
        self.failed_channels: list[BadChannel] = []

    @property
    def bad_channels(self) -> list[BadChannel]:
        """The channels that are bad now, whether detected or marked, in column order."""
        channels = self._monitor.bad_channels + self._marked_channels
        by_column = {channel.column: channel for channel in channels}
        return [by_column[column] for column in sorted(by_column)]

    def start_segment(
        self,
        rate: float,
        channels: Sequence[str],
        events: Sequence[Event],
        bad_spans: Sequence[BadSpan] = (),
        marked_channels: Mapping[str, str] | None = None,
    ) -> None:
        """Reset the filters for a new continuous segment.

        The caller may append to `events` later. `marked_channels` maps each channel that the
        source marks as bad to the cause; such a channel is absent from `channels` and the chunks.
        """
        marked_channels = marked_channels or {}
        self._signal_settings.require_rate(rate)
        all_channels = [*channels, *marked_channels]
        self._segment = _Segment(
            self._settings, rate, all_channels, events, bad_spans, self._elapsed_seconds
        )
        self._absent_channel_count = len(marked_channels)
        self._marked_channels = [
            BadChannel(
                column,
                self._settings.channels[column],
                marked_channels[all_channels[index]],
                self._elapsed_seconds,
            )
            for column, index in enumerate(self._segment.filter.channel_indices)
            if index >= len(channels)
        ]
        self._record_failures(self._marked_channels)

    def add_chunk(self, samples: FloatArray, timestamps: FloatArray) -> Iterator[OnlineWindow]:
        """Yield the windows that `samples`, shape (channels, samples), complete.

        This is a generator, so the chunk is processed only as the caller iterates.
        """
        segment = self._segment
        assert segment, "start_segment must be called first"
        if not len(timestamps):
            return
        padding = np.zeros((self._absent_channel_count, len(timestamps)))
        segment.add_chunk(np.vstack([samples, padding]), timestamps)
        self._elapsed_seconds = segment.get_elapsed_seconds(segment.sample_count)

        if self._settings.is_erp:
            for start, event_index in segment.pop_epochs(self._cue_names):
                assert event_index is not None
                cue = segment.events[event_index].name
                label = self._settings.cue_classes.get(cue)
                yield self._make_window(segment, start, label, event_index, cue)
        else:
            yield from self._make_sliding_windows(segment)
        self._check_channels(segment, segment.sample_count)

    def _make_sliding_windows(self, segment: _Segment) -> Iterator[OnlineWindow]:
        starts = [window.start for window in segment.pop_sliding_windows()]
        if not starts:
            return
        end_times = np.array([segment.get_end_time(start) for start in starts])
        labels, trial_indices = self._settings.label_windows(end_times, segment.events)
        for start, label, trial_index in zip(starts, labels, trial_indices.tolist(), strict=True):
            yield self._make_window(segment, start, label, trial_index, cue=None)

    def _make_window(
        self, segment: _Segment, start: int, label: Label | None, trial_index: int, cue: str | None
    ) -> OnlineWindow:
        end = start + segment.filter.window_length
        # Check only up to the window's end, so that the result is independent of the chunk size.
        self._check_channels(segment, end)
        end_time = segment.get_end_time(start)
        start_time = end_time - segment.filter.window_length / segment.rate
        unusable_reason = find_bad_span_reason(segment.bad_spans, start_time, end_time)

        signal = segment.filter.get_window(start)
        residual_factor = None
        interpolated_columns: list[int] = []
        bad_channels = self.bad_channels
        if bad_channels:
            interpolator = self._get_interpolator([channel.column for channel in bad_channels])
            if interpolator:
                signal = interpolator.interpolate_window(signal)
                residual_factor = apply_reference(
                    interpolator.residual_factor, self._settings.reference
                )
                interpolated_columns = interpolator.bad_indices
            else:
                unusable_reason = format_list(bad_channels, 3)
        signal = apply_reference(signal, self._settings.reference)

        return OnlineWindow(
            end_time=end_time,
            elapsed_seconds=segment.get_elapsed_seconds(end),
            true_label=label,
            trial_index=trial_index,
            cue=cue,
            signal=signal,
            residual_factor=residual_factor,
            amplitudes=segment.filter.measure_amplitudes(start, signal, self._measure),
            interpolated_columns=interpolated_columns,
            unusable_reason=unusable_reason,
        )

    def _get_interpolator(self, bad_columns: list[int]) -> ChannelInterpolator | None:
        """Return the cached interpolator of `bad_columns`; None if they cannot be interpolated."""
        max_bad_count = MAX_INTERPOLATED_FRACTION * len(self._settings.channels)
        if not self._baseline or len(bad_columns) > max_bad_count:
            return None
        if not self._interpolator or self._interpolator.bad_indices != bad_columns:
            self._interpolator = ChannelInterpolator.from_covariance(
                self._baseline.covariance, bad_columns
            )
        return self._interpolator

    def _check_channels(self, segment: _Segment, end_index: int) -> None:
        """Pass the unfiltered windows that end by sample `end_index` to the channel monitor."""
        for window, elapsed_seconds in segment.pop_check_windows(end_index):
            log_powers = compute_log_powers([window], segment.rate)
            for alarm in self._monitor.add_rows(log_powers, [elapsed_seconds]):
                if all(alarm.name != channel.name for channel in self._marked_channels):
                    logger.warning("%s.", escape_control_characters(alarm))
                    self._record_failures(self.bad_channels)

    def _record_failures(self, channels: Iterable[BadChannel]) -> None:
        recorded_names = {channel.name for channel in self.failed_channels}
        self.failed_channels += [
            channel for channel in channels if channel.name not in recorded_names
        ]
