"""Detection of a class that has stopped arriving while other vectors go on."""

from dataclasses import dataclass, replace

from .._utils.formatting import format_clock_time
from .alarms import CLASS_MISSING_CAUSE, Alarm

# A class is missing once its absence is this many times its longest earlier gap,
GAP_FACTOR = 3.0
# and at least this long,
MIN_ABSENCE_SECONDS = 10.0
# if it has returned this many times before. So a design with one block per class raises no alarm.
MIN_RETURN_COUNT = 2
# A longer pause of the whole stream counts as this long.
MAX_PAUSE_SECONDS = 1.5


@dataclass
class _ClassRecord:
    """`observed_time` and `longest_gap` are in seconds that exclude pauses of the stream."""

    time: float
    observed_time: float
    longest_gap: float = 0.0
    return_count: int = 0

    @property
    def timeout(self) -> float:
        return max(GAP_FACTOR * self.longest_gap, MIN_ABSENCE_SECONDS)


class ClassMonitor:
    """Raises an alarm when a class is overdue by the measure of its own earlier gaps."""

    def __init__(self) -> None:
        self._records: dict[str, _ClassRecord] = {}
        self._alarms: dict[str, Alarm] = {}
        self._last_label: str | None = None
        self._last_time = 0.0
        self._observed_time = 0.0

    @property
    def active_alarms(self) -> list[Alarm]:
        return list(self._alarms.values())

    def add_sample(self, time: float, label: str | None) -> list[Alarm]:
        """Record a vector of `label` at `time` seconds; return the raised and cleared alarms."""
        self._observed_time += min(time - self._last_time, MAX_PAUSE_SECONDS)
        alarms = [] if label is None else self._record_arrival(time, label)
        self._last_time = time
        self._last_label = label
        for other_label, record in self._records.items():
            is_overdue = self._observed_time - record.observed_time > record.timeout
            is_recurring = record.return_count >= MIN_RETURN_COUNT
            if is_overdue and is_recurring and other_label not in self._alarms:
                message = f"class {other_label} missing since {format_clock_time(record.time)}"
                alarm = Alarm(message, CLASS_MISSING_CAUSE, other_label, record.time)
                self._alarms[other_label] = alarm
                alarms.append(alarm)
        return alarms

    def _record_arrival(self, time: float, label: str) -> list[Alarm]:
        record = self._records.get(label)
        if record is None:
            self._records[label] = _ClassRecord(time, self._observed_time)
            return []
        gap = self._observed_time - record.observed_time
        if label != self._last_label:
            record.return_count += 1
            is_outage = label in self._alarms and gap > 2 * record.timeout
            if not is_outage:
                record.longest_gap = max(record.longest_gap, gap)
        record.time = time
        record.observed_time = self._observed_time
        if label not in self._alarms:
            return []
        message = f"class {label} is back at {format_clock_time(time)}"
        return [replace(self._alarms.pop(label), message=message, active=False)]
