"""Operator alarms, and the monitor of a filter's rejection rate."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._utils.formatting import format_column_name, format_duration
from ..core.table import ColumnName

# The values of `Alarm.cause`. They are part of the protocol.
CHANNEL_CAUSES = ("flat", "railed", "noisy", "nan")
REJECTION_CAUSE = "rejecting"
LEVEL_CAUSE = "level"
CLASS_LEVEL_CAUSE = "class_level"
CLASS_MISSING_CAUSE = "class_missing"
CONTAMINATION_CAUSE = "contaminated"

# By cause, for an alarm that has a name, and for one that has none.
_NAMED_ADVICE = {
    "flat": "Check that the lead of {name} is plugged in.",
    "railed": "Check the contact of {name}, and add gel.",
    "noisy": "Check the contact of {name}, and add gel.",
    "nan": "Check how the producer computes {name}: it sends NaN.",
    REJECTION_CAUSE: "Check the contact of {name}. If it is good, calibrate again.",
    CLASS_LEVEL_CAUSE: "Check that the subject does not move or tense up during class {name}.",
    CLASS_MISSING_CAUSE: "Check that the cues of class {name} are still shown and labelled.",
    CONTAMINATION_CAUSE: "Exempt {name} and leave it out of the classifier, or start over.",
}
_UNNAMED_ADVICE = {
    REJECTION_CAUSE: "Check the reference and the ground. If they are good, calibrate again.",
    LEVEL_CAUSE: "Check the reference and the ground. If you have just mended them, start over.",
    CONTAMINATION_CAUSE: "Start over, or record on until most of the batch is clean.",
}

WINDOW_SECONDS = 10.0
# Rejected fractions of the window, with hysteresis. Tuned: a run of blinks can reject half of
# the vectors, and must raise no alarm.
RAISE_THRESHOLD = 0.7
CLEAR_THRESHOLD = 0.4
MIN_VECTOR_COUNT = 5


@dataclass(frozen=True)
class Alarm:
    """A signal quality problem, or the notification that it has ended.

    Attributes
    ----------
    message : str
        Text for the operator.
    cause : str
        "flat", "railed", "noisy" or "nan" for a channel, "level" for most channels at once,
        "class_level" or "class_missing" for a class, "contaminated" for a batch, and "rejecting"
        for a gate.
    name : str or None
        The channel or the class that is responsible, if there is one.
    since : float
        Onset, in seconds from the start of the stream.
    active : bool
        False if the problem has ended.
    """

    message: str
    cause: str
    name: str | None
    since: float
    active: bool = True

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        """Return the alarm under the keys of the protocol and of the JSON output."""
        return {
            "message": self.message,
            "cause": self.cause,
            "name": self.name,
            "since": self.since,
            "active": self.active,
        }


class FaultPeriod(NamedTuple):
    """A fault that has ended. `start` and `stop` are in seconds from the start of the stream.

    `column` is the index of its channel, or None if it affected most channels.
    """

    start: float
    stop: float
    column: int | None = None


def format_advice(cause: str, name: str | None) -> str:
    """Return what the operator should do first about an alarm, or "" for an unknown `cause`."""
    templates = _UNNAMED_ADVICE if name is None else _NAMED_ADVICE
    return templates.get(cause, "").format(name=name)


class _Observation(NamedTuple):
    time: float
    received_count: int
    kept_count: int
    worst_column: ColumnName | None


@dataclass
class _Counts:
    received: int = 0
    kept: int = 0

    @property
    def rejected_fraction(self) -> float:
        return 1 - self.kept / self.received

    def add_vectors(self, received_count: int, kept_count: int) -> None:
        self.received += received_count
        self.kept += kept_count


class RejectionMonitor:
    """Raises an alarm while a filter rejects most vectors of a sliding window.

    Attributes
    ----------
    active_alarm : Alarm or None
    """

    def __init__(self) -> None:
        self.active_alarm: Alarm | None = None
        self._window: deque[_Observation] = deque()
        self._window_counts = _Counts()
        self._counts_since_onset = _Counts()

    def add_counts(
        self,
        time: float,
        kept_count: int,
        worst_column: ColumnName | None = None,
        received_count: int = 1,
    ) -> list[Alarm]:
        """Record that `kept_count` of `received_count` vectors passed at `time` seconds.

        `worst_column` is the column to which the rejections are attributed. Return the alarm
        if these vectors raise or clear it, and otherwise an empty list.
        """
        self._slide_window(_Observation(time, received_count, kept_count, worst_column))
        window_start = self._window[0].time
        if time - window_start < WINDOW_SECONDS or self._window_counts.received < MIN_VECTOR_COUNT:
            return []

        rejected_fraction = self._window_counts.rejected_fraction
        alarm = self.active_alarm
        if alarm and rejected_fraction < CLEAR_THRESHOLD:
            self.active_alarm = None
            return [replace(alarm, message="the gate passes most vectors again", active=False)]
        if alarm:
            self._counts_since_onset.add_vectors(received_count, kept_count)
            self.active_alarm = self._make_alarm(alarm.since, time)
        elif rejected_fraction > RAISE_THRESHOLD:
            self._counts_since_onset = replace(self._window_counts)
            self.active_alarm = self._make_alarm(window_start, time)
            return [self.active_alarm]
        return []

    def _slide_window(self, newest: _Observation) -> None:
        window = self._window
        # Restart after a pause in the stream, or after the clock was set back.
        if window and not 0 <= newest.time - window[-1].time <= WINDOW_SECONDS:
            window.clear()
            self._window_counts = _Counts()
        window.append(newest)
        self._window_counts.add_vectors(newest.received_count, newest.kept_count)
        while len(window) > MIN_VECTOR_COUNT and window[1].time <= newest.time - WINDOW_SECONDS:
            oldest = window.popleft()
            self._window_counts.add_vectors(-oldest.received_count, -oldest.kept_count)

    def _make_alarm(self, onset: float, now: float) -> Alarm:
        rejected_fraction = self._counts_since_onset.rejected_fraction
        duration = format_duration(now - onset)
        message = f"the gate has rejected {rejected_fraction:.0%} for {duration}"
        column_counts = Counter(
            entry.worst_column for entry in self._window if entry.worst_column is not None
        )
        if not column_counts:
            return Alarm(message, REJECTION_CAUSE, None, onset)
        column, count = column_counts.most_common(1)[0]
        name = format_column_name(column)
        frequency = "mostly" if 2 * count > column_counts.total() else "most often"
        return Alarm(f"{message}, {frequency} for {name}", REJECTION_CAUSE, name, onset)
