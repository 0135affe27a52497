"""All checks of a stream of feature vectors: its channels, its level, its classes and its batch."""

import math
from array import array
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from .._utils.formatting import escape_control_characters, format_column_name
from .._utils.types import Array, FloatArray, IndexArray
from ..core.labels import Label
from ..core.table import ColumnName, find_column_index
from .alarms import CONTAMINATION_CAUSE, Alarm, FaultPeriod
from .channel_monitor import BadChannel, ChannelMonitor
from .class_monitor import ClassMonitor
from .level_monitor import LevelMonitor

SAMPLE_INTERVAL_SECONDS = 0.25
# These bound the cost of one call, so that the checks do not reduce a box's throughput.
MAX_SAMPLED_VALUES = 1 << 16
MAX_SAMPLED_ROWS = 4096
MAX_LABELLED_ROWS = 1 << 16
MAX_MONITORED_COLUMNS = 1024
MAX_MONITORED_CLASSES = 16

# Below this fraction of faulty vectors, they can be the majority of the kept ones only if the
# rule keeps under half of the batch, which has a warning of its own.
MIN_CONTAMINATED_FRACTION = 0.25


def select_sample_rows(times: FloatArray, column_count: int) -> IndexArray:
    """Return the first row of each sample interval, and of those only the most recent ones."""
    rows = np.flatnonzero(np.diff(times // SAMPLE_INTERVAL_SECONDS, prepend=-1))
    return rows[-min(max(MAX_SAMPLED_VALUES // column_count, 1), MAX_SAMPLED_ROWS) :]


def list_evaluated_columns(
    column_count: int, names: Sequence[ColumnName] | None, exempt: Sequence[ColumnName]
) -> tuple[Sequence[ColumnName], IndexArray]:
    """Return the names of all columns, and the indices of those that are not `exempt`."""
    if names is None or len(names) != column_count:
        names = range(column_count)
    all_columns = np.arange(column_count)
    try:
        exempt_columns = [find_column_index(list(names), name) for name in exempt]
    except ValueError:  # pruning will report the unknown column
        return names, all_columns
    return names, np.delete(all_columns, exempt_columns)


class StreamMonitor:
    """Raises and clears every alarm of a stream of feature vectors, except a gate's own.

    Parameters
    ----------
    names : sequence, length column_count
    columns : ndarray of int
        The indices of the columns to check.
    quartiles : ndarray, shape (3, len(columns)), optional
        Those of a calibration. By default, the baseline is estimated from the stream.
    is_gating : bool
        If True, there is no batch, so only the channels and the level are checked.
    is_tracking_drift : bool
        If True, the level is expected to change, and is not checked.

    Attributes
    ----------
    columns : ndarray of int
    muted_columns : collection of int
        Those of `columns` that raise no alarm. Set it with `mute_columns`.
    """

    def __init__(
        self,
        names: Sequence[ColumnName],
        columns: IndexArray,
        quartiles: FloatArray | None = None,
        *,
        is_gating: bool = False,
        is_tracking_drift: bool = False,
    ) -> None:
        self.columns = columns
        self.muted_columns: Collection[int] = ()
        self._names = names
        self._is_gating = is_gating
        self._checks_level = not is_tracking_drift
        self._channel_monitor: ChannelMonitor | None = None
        if 0 < len(columns) <= MAX_MONITORED_COLUMNS:
            monitored_names = [names[column] for column in columns.tolist()]
            self._channel_monitor = ChannelMonitor.for_features(monitored_names, quartiles)
        self._level_monitor = LevelMonitor()
        self._class_monitor = ClassMonitor()
        self._class_names: dict[Label | None, str | None] = {None: None}
        self._sampled_interval = -math.inf
        self._sampled_classes: set[str | None] = set()  # within `_sampled_interval`
        # The index in the stream of each sampled row of the batch, by its time.
        self._sample_times = array("d")
        self._sample_indices = array("d")
        self._contamination_alarm: Alarm | None = None

    @property
    def bad_channels(self) -> list[BadChannel]:
        """The channels that have an active alarm. Their `column` is an index into `names`."""
        channels = self._channel_monitor.bad_channels if self._channel_monitor else []
        channels = [replace(bad, column=int(self.columns[bad.column])) for bad in channels]
        return [channel for channel in channels if channel.column not in self.muted_columns]

    @property
    def active_alarms(self) -> list[Alarm]:
        return [
            *self._level_monitor.active_alarms,
            *(channel.to_alarm() for channel in self.bad_channels),
            *filter(None, [self._contamination_alarm]),
            *self._class_monitor.active_alarms,
        ]

    def add_vectors(
        self,
        values: Array,
        times: FloatArray,
        row_indices: IndexArray,
        labels: Sequence[Label | None] | None = None,
    ) -> list[Alarm]:
        """Check a sample of `values`, shape (row_count, column_count); return changed alarms.

        `times` are non-decreasing seconds, and `row_indices` count from the start of the stream.
        """
        rows = select_sample_rows(times, values.shape[1])
        alarms = []
        baseline = None
        if self._channel_monitor:
            sample = values[rows][:, self.columns]
            muted_names = [format_column_name(self._names[column]) for column in self.muted_columns]
            channel_alarms = self._channel_monitor.add_rows(sample, times[rows])
            alarms = [alarm for alarm in channel_alarms if alarm.name not in muted_names]
            baseline = self._channel_monitor.settled_baseline if self._checks_level else None

        samples = self._sample_classes(times, None if self._is_gating else labels, rows)
        level_changes = np.zeros(len(samples))
        if baseline and samples:
            level_changes = baseline.compute_level_changes(values[list(samples)][:, self.columns])
        for (row, label), level_change in zip(samples.items(), level_changes.tolist(), strict=True):
            alarms += self._level_monitor.add_sample(float(times[row]), level_change, label)
            alarms += self._class_monitor.add_sample(float(times[row]), label)
        if self._is_gating:
            return alarms
        self._sample_times.extend(times[rows].tolist())
        self._sample_indices.extend(row_indices[rows].tolist())
        return alarms + self._update_contamination()

    def mute_columns(self, columns: Collection[int]) -> list[Alarm]:
        """Replace `muted_columns`, and return the alarms that this raises or clears."""
        previous_channels = self.bad_channels
        self.muted_columns = columns
        alarms = [bad.to_alarm() for bad in self.bad_channels if bad not in previous_channels]
        alarms += [
            replace(bad.to_alarm(), message=f"{bad.name} is exempt", active=False)
            for bad in previous_channels
            if bad.column in columns
        ]
        return alarms + self._update_contamination()

    def start_batch(self) -> list[Alarm]:
        """Forget the classes and the fault periods of a closed batch; return the cleared alarms."""
        alarms = [
            replace(alarm, message=f"class {alarm.name} is no longer expected", active=False)
            for alarm in self._class_monitor.active_alarms
        ]
        self._class_monitor = ClassMonitor()
        del self._sample_times[:], self._sample_indices[:]
        return alarms + self._update_contamination()

    def _sample_classes(
        self, times: FloatArray, labels: Sequence[Label | None] | None, rows: IndexArray
    ) -> dict[int, str | None]:
        """Return `{row: class name}` for the first row of each class in each sample interval.

        `rows`, the first of each interval, would miss a class that alternates with another.
        """
        if labels is not None:
            start = max(int(rows[0]), len(times) - MAX_LABELLED_ROWS)
            label_array = np.array(labels[start:], object)
            changes = start + 1 + np.flatnonzero(label_array[1:] != label_array[:-1])
            rows = np.union1d(rows[rows >= start], changes)[-4 * MAX_SAMPLED_ROWS :]
        samples = {}
        intervals = (times[rows] // SAMPLE_INTERVAL_SECONDS).tolist()
        for row, interval in zip(rows.tolist(), intervals, strict=True):
            if interval != self._sampled_interval:
                self._sampled_interval = interval
                self._sampled_classes.clear()
            class_name = None if labels is None else self._get_class_name(labels[row])
            if class_name not in self._sampled_classes:
                self._sampled_classes.add(class_name)
                samples[row] = class_name
        return samples

    def _get_class_name(self, label: Label | None) -> str | None:
        """Return `label` as text, or None if it is beyond `MAX_MONITORED_CLASSES`."""
        if label not in self._class_names and len(self._class_names) <= MAX_MONITORED_CLASSES:
            self._class_names[label] = escape_control_characters(label)
        return self._class_names.get(label)

    def _update_contamination(self) -> list[Alarm]:
        """Raise or clear the alarm for the faults that have ended, but remain in the batch."""
        periods = self._list_fault_periods()
        fraction = self._compute_covered_fraction(periods) if periods else 0.0
        previous_alarm = self._contamination_alarm
        if fraction < MIN_CONTAMINATED_FRACTION:
            self._contamination_alarm = None
            if previous_alarm is None:
                return []
            message = "the checked columns of the open batch are mostly clean"
            return [replace(previous_alarm, message=message, active=False)]

        name = None
        longest_period = max(periods, key=lambda period: period.stop - period.start)
        other_periods = [period for period in periods if period.column != longest_period.column]
        if (
            longest_period.column is not None
            and self._compute_covered_fraction(other_periods) < MIN_CONTAMINATED_FRACTION
        ):
            name = format_column_name(self._names[longest_period.column])
        message = f"{name or 'the signal'} was faulty in {fraction:.0%} of the batch"
        if fraction > 0.5:
            message += ", so the limits fit the fault"
        self._contamination_alarm = Alarm(message, CONTAMINATION_CAUSE, name, periods[0].start)
        return [] if previous_alarm else [self._contamination_alarm]

    def _list_fault_periods(self) -> list[FaultPeriod]:
        """Return the periods that reach into the batch, by onset, without muted columns."""
        if not (self._channel_monitor and self._sample_times):
            return []
        periods = self._level_monitor.fault_periods + [
            period._replace(column=int(self.columns[period.column]))
            for period in self._channel_monitor.fault_periods
        ]
        return sorted(
            (
                period
                for period in periods
                if period.stop > self._sample_times[0] and period.column not in self.muted_columns
            ),
            key=lambda period: period.start,
        )

    def _compute_covered_fraction(self, periods: list[FaultPeriod]) -> float:
        """Return the fraction of the batch's vectors within `periods`, which ascend by onset."""
        indices = np.frombuffer(self._sample_indices)
        edges = [(period.start, period.stop) for period in periods]
        covered_count = 0.0
        covered_stop = -math.inf
        for start, stop in np.interp(edges, np.frombuffer(self._sample_times), indices).tolist():
            covered_count += max(stop - max(start, covered_stop), 0)
            covered_stop = max(covered_stop, stop)
        return float(covered_count / max(indices[-1] - indices[0], 1))
