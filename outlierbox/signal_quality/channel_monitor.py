"""Detection of flat, railed and noisy channels, in a stream or in a calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils.formatting import format_clock_time, format_column_name
from .._utils.types import Array, FloatArray
from ..core.statistics import compute_column_quantiles
from ..core.table import ColumnName
from .alarms import Alarm, FaultPeriod
from .baseline import MIN_COMPARABLE_COLUMNS, Baseline
from .channel_states import (
    IS_ABNORMAL,
    IS_DEFINITE_FAILURE,
    IS_SEVERE,
    NOISY_THRESHOLD,
    ChannelState,
    classify_channels,
    find_main_cause,
)
from .log_power import compute_baseline_log_powers

SAMPLE_INTERVAL_SECONDS = 0.2
ROWS_PER_BLOCK = 128

# How long a state must persist to raise or clear an alarm. All are tuned.
DEFINITE_FAILURE_SECONDS = 3.0
AMBIGUOUS_FAILURE_SECONDS = 8.0  # mild noise, or noise on several channels, as from muscles
INTERMITTENT_FAILURE_SECONDS = 30.0
RECOVERY_SECONDS = 5.0  # multiplied by the number of times that the channel has failed
PERSISTENT_FRACTION = 0.9  # of the rows within such a duration
INTERMITTENT_FRACTION = 0.25
MIN_HISTORY_ROWS = 4

# Without a calibration, the baseline is estimated from the first rows of the stream.
MIN_BASELINE_ROWS = 8
MAX_BASELINE_ROWS = 600
# From this many rows on, the baseline is no longer dominated by a filter's start-up transient.
MIN_SETTLED_BASELINE_ROWS = 28

# Fractions of a calibration's windows from which a channel is excluded. Below them, discarding
# those windows loses less data. Tuned.
MIN_EXCLUDED_FRACTION = 0.1
MIN_EXCLUDED_FRACTION_WITHOUT_ALARM = 0.2


@dataclass(frozen=True)
class BadChannel:
    """A channel that has failed.

    Attributes
    ----------
    column : int
        Its index.
    name : str
    cause : str
        Such as "flat", "railed" or "noisy".
    since : float
        Onset, in seconds from the start of the stream.
    """

    column: int
    name: str
    cause: str
    since: float

    def __str__(self) -> str:
        state = "NaN" if self.cause == "nan" else self.cause
        return f"{self.name} {state} since {format_clock_time(self.since)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the channel under the keys of the JSON output."""
        return {"name": self.name, "cause": self.cause, "since": round(self.since, 3)}

    def to_alarm(self) -> Alarm:
        """Return the active alarm that reports this channel."""
        return Alarm(str(self), self.cause, self.name, self.since)


def find_bad_channels(
    log_powers: FloatArray, times: FloatArray, names: Sequence[ColumnName]
) -> list[BadChannel]:
    """Return the channels to exclude from a calibration.

    Parameters
    ----------
    log_powers : ndarray, shape (window_count, channel_count)
        The result of `compute_log_powers`.
    times : ndarray, shape (window_count,)
        In seconds.
    names : sequence, length channel_count
    """
    if not len(log_powers):
        return []
    baseline_log_powers = compute_baseline_log_powers(log_powers)
    all_states = classify_channels(Baseline.from_log_powers(baseline_log_powers), log_powers)
    alarms = ChannelMonitor(names, baseline_log_powers).add_rows(log_powers, times)
    first_onsets = {alarm.name: alarm.since for alarm in reversed(alarms)}

    bad_channels = []
    for column, name in enumerate(map(format_column_name, names)):
        states = all_states[:, column]
        is_abnormal = IS_ABNORMAL[states]
        has_long_alarm = name in first_onsets and is_abnormal.mean() >= MIN_EXCLUDED_FRACTION
        fails_often = IS_DEFINITE_FAILURE[states].mean() >= MIN_EXCLUDED_FRACTION_WITHOUT_ALARM
        if has_long_alarm or fails_often:
            onset = first_onsets.get(name, float(times[is_abnormal.argmax()]))
            bad_channels.append(BadChannel(column, name, find_main_cause(states), onset))
    return bad_channels


class ChannelMonitor:
    """Raises an alarm when a channel of a stream fails, and clears it when the channel recovers.

    Its input is the result of `compute_log_powers`. For feature vectors, use `for_features`.

    Parameters
    ----------
    names : sequence, length channel_count
    baseline_log_powers : ndarray, shape (channel_count,), optional
        The result of `compute_baseline_log_powers` for a calibration. By default, the baseline
        is estimated from the first two minutes of the stream.

    Attributes
    ----------
    fault_periods : list of FaultPeriod
        One for each alarm that has cleared.
    """

    def __init__(
        self, names: Sequence[ColumnName], baseline_log_powers: FloatArray | None = None
    ) -> None:
        channel_count = len(names)
        self._names = [format_column_name(name) for name in names]
        self._takes_features = False
        self._is_abnormal = IS_ABNORMAL

        self._baseline: Baseline | None = None
        # The rows from which the baseline is being estimated; None once it is final.
        self._baseline_rows: FloatArray | None = np.empty((0, channel_count))
        self._next_fit_row_count = MIN_BASELINE_ROWS
        if baseline_log_powers is not None:
            self._fix_baseline(Baseline.from_log_powers(np.asarray(baseline_log_powers, float)))

        self.fault_periods: list[FaultPeriod] = []
        self._bad_channels: dict[int, BadChannel] = {}
        self._failure_counts = np.zeros(channel_count, np.intp)

        # The history of the sampled rows. Observed time excludes pauses in the stream.
        self._states: Array = np.empty((0, channel_count), np.int8)
        self._timestamps: FloatArray = np.empty(0)
        self._observed_times: FloatArray = np.empty(0)
        self._last_timestamp = -math.inf
        self._last_observed_time = 0.0

    @classmethod
    def for_features(cls, names: Sequence[ColumnName], quartiles: FloatArray | None = None) -> Self:
        """Create a monitor of feature vectors: powers, log powers or amplitudes.

        `quartiles`, shape (3, channel_count), are those of a calibration, if there is one.
        """
        monitor = cls(names)
        monitor._takes_features = True
        if len(names) < MIN_COMPARABLE_COLUMNS:  # their median varies too much to show mild noise
            monitor._is_abnormal = IS_SEVERE
        if quartiles is not None:
            monitor._fix_baseline(Baseline.from_quartiles(quartiles))
        return monitor

    @property
    def bad_channels(self) -> list[BadChannel]:
        """The channels that have an active alarm, in column order."""
        return [self._bad_channels[column] for column in sorted(self._bad_channels)]

    @property
    def settled_baseline(self) -> Baseline | None:
        """The baseline, once it rests on at least `MIN_SETTLED_BASELINE_ROWS` rows."""
        rows = self._baseline_rows
        return self._baseline if rows is None or len(rows) >= MIN_SETTLED_BASELINE_ROWS else None

    def add_rows(self, rows: Array, times: ArrayLike) -> list[Alarm]:
        """Return the alarms that `rows`, shape (row_count, channel_count), raise or clear.

        `times`, shape (row_count,), are in seconds.
        """
        timestamps = np.asarray(times, float)
        sample_rows, observed_times = self._sample_rows(timestamps)
        alarms = []
        start = 0
        while start < len(sample_rows):
            stop = start + self._get_block_size()
            block_rows = sample_rows[start:stop]
            block = np.asarray(rows, np.float64)[block_rows]
            alarms += self._process_block(block, timestamps[block_rows], observed_times[start:stop])
            start = stop
        return alarms

    def _sample_rows(self, timestamps: FloatArray) -> tuple[list[int], list[float]]:
        """Return the index and the observed time of one row per sample interval."""
        sample_rows = []
        observed_times = []
        for row, timestamp in enumerate(timestamps.tolist()):
            is_due = timestamp >= self._last_timestamp + SAMPLE_INTERVAL_SECONDS
            has_clock_restarted = timestamp < self._last_timestamp - DEFINITE_FAILURE_SECONDS
            if is_due or has_clock_restarted:
                interval = max(timestamp - self._last_timestamp, SAMPLE_INTERVAL_SECONDS)
                self._last_observed_time += min(interval, DEFINITE_FAILURE_SECONDS / 2)
                self._last_timestamp = timestamp
                sample_rows.append(row)
                observed_times.append(self._last_observed_time)
        return sample_rows, observed_times

    def _get_block_size(self) -> int:
        """Return how many rows can be classified by the current baseline."""
        if self._baseline_rows is None:
            return ROWS_PER_BLOCK
        return self._next_fit_row_count - len(self._baseline_rows)

    def _process_block(
        self, rows: FloatArray, timestamps: FloatArray, observed_times: list[float]
    ) -> list[Alarm]:
        oldest_time = observed_times[0] - INTERMITTENT_FAILURE_SECONDS
        history_start = max(int(self._observed_times.searchsorted(oldest_time, "right")) - 1, 0)
        self._timestamps = np.concatenate([self._timestamps[history_start:], timestamps])
        self._observed_times = np.concatenate(
            [self._observed_times[history_start:], observed_times]
        )
        if self._baseline is None:
            self._update_baseline(rows)
            return []

        was_bad = np.zeros(rows.shape[1], bool)
        was_bad[list(self._bad_channels)] = True
        states = classify_channels(self._baseline, rows, was_bad)
        self._states = np.concatenate([self._states[history_start:], states])
        is_abnormal = self._is_abnormal[states]
        is_excluded = is_abnormal & (rows != 0)
        if self._takes_features and self._baseline_rows is not None and self.settled_baseline:
            # Otherwise the baseline would follow a fault of all channels.
            is_excluded[np.abs(self._baseline.compute_level_changes(rows)) > NOISY_THRESHOLD] = True
        self._update_baseline(np.where(is_excluded, np.nan, rows))

        alarms = []
        block_start = len(self._states) - len(rows)
        may_change = np.logical_or.accumulate(is_abnormal) | was_bad
        for row, column in np.argwhere(may_change).tolist():
            stop = block_start + row + 1
            is_bad = column in self._bad_channels
            if is_bad and not is_abnormal[row, column]:
                alarms += self._detect_recovery(column, stop)
            elif not is_bad and is_abnormal[row, column]:
                alarms += self._detect_failure(column, stop)
        return alarms

    def _fix_baseline(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._baseline_rows = None

    def _update_baseline(self, new_rows: FloatArray) -> None:
        """Estimate the baseline again each time that its rows have grown by an eighth."""
        if self._baseline_rows is None:
            return
        rows = np.concatenate([self._baseline_rows, new_rows])
        self._baseline_rows = rows
        if len(rows) < self._next_fit_row_count:
            return
        if self._takes_features:
            baseline = Baseline.from_quartiles(compute_column_quantiles(rows), len(rows))
        else:
            baseline = Baseline.from_log_powers(compute_baseline_log_powers(rows))
        if self._baseline is None:  # the first rows could not be classified until now
            self._states = classify_channels(baseline, rows)
        self._baseline = baseline
        self._next_fit_row_count = len(rows) + len(rows) // 8 + 1
        if len(rows) >= MAX_BASELINE_ROWS:
            self._fix_baseline(baseline)

    def _get_recent_states(self, column: int, duration_seconds: float, stop: int) -> Array:
        """Return the states of `column` that span at least `duration_seconds` before row `stop`.

        The result is empty if the history is too short.
        """
        start_time = self._observed_times[stop - 1] - duration_seconds + 1e-6  # for rounding
        start = int(self._observed_times.searchsorted(start_time, "right")) - 1
        start = min(start, stop - MIN_HISTORY_ROWS)
        return self._states[start if start >= 0 else stop : stop, column]

    def _detect_failure(self, column: int, stop: int) -> list[Alarm]:
        """Raise the alarm of `column` if its history before row `stop` meets a criterion."""
        criteria = (
            (DEFINITE_FAILURE_SECONDS, PERSISTENT_FRACTION, IS_DEFINITE_FAILURE),
            (AMBIGUOUS_FAILURE_SECONDS, PERSISTENT_FRACTION, self._is_abnormal),
            (INTERMITTENT_FAILURE_SECONDS, INTERMITTENT_FRACTION, IS_DEFINITE_FAILURE),
        )
        for duration_seconds, min_fraction, is_failure in criteria:
            states = self._get_recent_states(column, duration_seconds, stop)
            has_failed = is_failure[states]
            if len(states) and np.count_nonzero(has_failed) >= min_fraction * len(states):
                onset = float(self._timestamps[stop - len(states) + has_failed.argmax()])
                channel = BadChannel(column, self._names[column], find_main_cause(states), onset)
                self._bad_channels[column] = channel
                self._failure_counts[column] += 1
                return [channel.to_alarm()]
        return []

    def _detect_recovery(self, column: int, stop: int) -> list[Alarm]:
        """Clear the alarm of `column` if it has been normal for long enough before row `stop`."""
        backoff_seconds = RECOVERY_SECONDS * self._failure_counts[column]
        duration_seconds = min(backoff_seconds, INTERMITTENT_FAILURE_SECONDS)
        states = self._get_recent_states(column, duration_seconds, stop)
        normal_count = int(np.count_nonzero(states == ChannelState.NORMAL))
        if not len(states) or normal_count < PERSISTENT_FRACTION * len(states):
            return []
        self._states[:stop, column] = ChannelState.NORMAL  # or the old failure would alarm again
        channel = self._bad_channels.pop(column)
        recovery_time = float(self._timestamps[stop - normal_count])
        self.fault_periods.append(FaultPeriod(channel.since, recovery_time, column))
        message = f"{channel.name} has recovered at {format_clock_time(self._timestamps[stop - 1])}"
        return [Alarm(message, channel.cause, channel.name, channel.since, active=False)]
