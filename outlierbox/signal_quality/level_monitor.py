"""Detection of a change in most channels at once, in the whole stream or in one class."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import NamedTuple

from .._utils.formatting import format_clock_time
from .alarms import CLASS_LEVEL_CAUSE, LEVEL_CAUSE, Alarm, FaultPeriod
from .channel_monitor import (
    AMBIGUOUS_FAILURE_SECONDS,
    DEFINITE_FAILURE_SECONDS,
    PERSISTENT_FRACTION,
    RECOVERY_SECONDS,
)
from .channel_states import NOISY_THRESHOLD

# A class is judged by less than one trial of 4 s, as its next trial may be 15 s away.
CLASS_WINDOW_SECONDS = DEFINITE_FAILURE_SECONDS
# A class is blamed only after another class, or unlabelled vectors, were normal for this long.
MIN_CONTRAST_SECONDS = 1.0
# They must not have been abnormal since this long before the class's window.
CONTRAST_LOOKBACK_SECONDS = 15.0
# A longer interval between two samples, such as a pause between trials, counts as this long.
MAX_SAMPLE_SECONDS = 1.5
MIN_WINDOW_SAMPLES = 3


class _Sample(NamedTuple):
    time: float
    duration: float
    level_change: float

    @property
    def is_abnormal(self) -> bool:
        return abs(self.level_change) > NOISY_THRESHOLD


class _History:
    """The most recent samples of one class, or of the whole stream."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=128)  # more than the longest window holds

    def add_sample(self, sample: _Sample) -> None:
        self._samples.append(sample)

    def find_persistent_window(self, duration_seconds: float, is_abnormal: bool) -> list[_Sample]:
        """Return the samples of the last `duration_seconds` that match `is_abnormal`, newest first.

        The result is empty unless they are at least `PERSISTENT_FRACTION` of that window.
        """
        if not self._samples or self._samples[-1].is_abnormal != is_abnormal:
            return []
        matches = []
        for count, sample in enumerate(reversed(self._samples), 1):
            if sample.is_abnormal == is_abnormal:
                matches.append(sample)
            duration_seconds -= sample.duration
            if duration_seconds < 1e-6 and count >= MIN_WINDOW_SAMPLES:
                return matches if len(matches) >= PERSISTENT_FRACTION * count else []
        return []

    def has_abnormal_window(self, start_time: float) -> bool:
        """Return whether the abnormal samples after `start_time` last `MIN_CONTRAST_SECONDS`."""
        recent_samples = (sample for sample in self._samples if sample.time > start_time)
        abnormal_seconds = sum(sample.duration for sample in recent_samples if sample.is_abnormal)
        return abnormal_seconds > MIN_CONTRAST_SECONDS


class LevelMonitor:
    """Raises an alarm while most channels are far from their baseline, as with a loose reference.

    The alarm names a class if other vectors are normal meanwhile.

    Attributes
    ----------
    fault_periods : list of FaultPeriod
        One for each alarm that has cleared.
    """

    def __init__(self) -> None:
        self.fault_periods: list[FaultPeriod] = []
        self._stream_history = _History()
        self._class_histories: defaultdict[str | None, _History] = defaultdict(_History)
        self._alarms: dict[str | None, Alarm] = {}  # by label; None is the whole stream
        self._last_time = 0.0

    @property
    def active_alarms(self) -> list[Alarm]:
        return list(self._alarms.values())

    def add_sample(self, time: float, level_change: float, label: str | None) -> list[Alarm]:
        """Record a result of `Baseline.compute_level_changes`; return raised and cleared alarms."""
        sample = _Sample(time, min(time - self._last_time, MAX_SAMPLE_SECONDS), level_change)
        self._last_time = time
        self._stream_history.add_sample(sample)
        self._class_histories[label].add_sample(sample)
        if sample.is_abnormal:
            window = self._stream_history.find_persistent_window(AMBIGUOUS_FAILURE_SECONDS, True)
            # Two trials of a class that has an alarm already may follow each other.
            is_explained = label is not None and label in self._alarms
            return [] if is_explained else self._raise_alarm(None, window)

        alarms = []
        history = self._class_histories[label]
        if None in self._alarms:
            window = self._stream_history.find_persistent_window(RECOVERY_SECONDS, False)
            alarms += self._clear_alarm(None, window)
        if label is not None and label in self._alarms:
            window = history.find_persistent_window(CLASS_WINDOW_SECONDS, False)
            alarms += self._clear_alarm(label, window)
        return alarms + self._check_other_classes(label)

    def _check_other_classes(self, normal_label: str | None) -> list[Alarm]:
        """Raise the alarm of each class whose latest samples are abnormal."""
        alarms = []
        for label, history in self._class_histories.items():
            if label is None or label in self._alarms:
                continue
            window = history.find_persistent_window(CLASS_WINDOW_SECONDS, True)
            normal_history = self._class_histories[normal_label]
            # If the other class was abnormal too, then the fault was shared, and has ended.
            if (
                window
                and normal_history.find_persistent_window(MIN_CONTRAST_SECONDS, False)
                and not normal_history.has_abnormal_window(
                    window[-1].time - CONTRAST_LOOKBACK_SECONDS
                )
            ):
                alarms += self._raise_alarm(label, window)
        return alarms

    def _raise_alarm(self, label: str | None, window: list[_Sample]) -> list[Alarm]:
        if not window or label in self._alarms:
            return []
        onset = window[-1].time
        direction = "high" if sum(sample.level_change for sample in window) > 0 else "low"
        subject = "most channels" if label is None else f"class {label}"
        message = f"{subject} too {direction} since {format_clock_time(onset)}"
        cause = LEVEL_CAUSE if label is None else CLASS_LEVEL_CAUSE
        self._alarms[label] = Alarm(message, cause, label, onset)
        return [self._alarms[label]]

    def _clear_alarm(self, label: str | None, window: list[_Sample]) -> list[Alarm]:
        if not window:
            return []
        alarm = self._alarms.pop(label)
        self.fault_periods.append(FaultPeriod(alarm.since, window[-1].time))
        subject = "the channels have" if label is None else f"class {label} has"
        message = f"{subject} recovered at {format_clock_time(window[0].time)}"
        return [replace(alarm, message=message, active=False)]
