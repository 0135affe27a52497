"""Signal-quality alarms. Vectors are only queued on arrival, and analysed periodically."""

import math
import struct
from collections import deque
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..._utils.timestamps import StreamClock
from ..._utils.types import Array, BoolArray, FloatArray, IndexArray
from ...core.table import ColumnName
from ...signal_quality.alarms import Alarm
from ...signal_quality.online_filter import OnlineFilter
from ...signal_quality.stream_monitor import (
    SAMPLE_INTERVAL_SECONDS,
    StreamMonitor,
    list_evaluated_columns,
    select_sample_rows,
)
from ..protocol.messages import FLOAT_DTYPES, AlarmNotice, LabelOrGroup, Vectors
from ..storage.buffer import VectorBuffer
from .settings import Settings
from .status import AlarmStatus

# With drift tracking, the most stream time between two analyses of a faster-than-real-time replay.
MAX_DRIFT_UPDATE_INTERVAL_SECONDS = 2.0

# These bound the cost of one analysis, so that it does not reduce the throughput.
MAX_QUEUED_MESSAGES = 4096
MAX_QUEUED_BYTES = 1 << 21
REPLAYED_ROWS_PER_PART = 1024

_TIMESTAMP = struct.Struct("<d")


class ObservedMessage(Struct, gc=False):
    """A message with its arrival time. At a gate, `keep_mask` marks the rows that passed."""

    vectors: Vectors
    arrival_time: float
    keep_mask: BoolArray | None = None


class RecentMessages:
    """A ring buffer of messages, bounded by `MAX_QUEUED_MESSAGES` and `MAX_QUEUED_BYTES`."""

    def __init__(self) -> None:
        self.messages: deque[ObservedMessage] = deque()
        self._byte_count = 0

    def append(self, message: ObservedMessage) -> None:
        messages = self.messages
        while self._byte_count > MAX_QUEUED_BYTES or len(messages) >= MAX_QUEUED_MESSAGES:
            self._byte_count -= len(messages.popleft().vectors.values)
        messages.append(message)
        self._byte_count += len(message.vectors.values)


class AlarmMonitor:
    """Feeds the stream to a `StreamMonitor`, and to the `OnlineFilter` of a gate.

    Attributes
    ----------
    deadline : float
        When to call `update_alarms`.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._startup_exempt = settings.exempt
        self.reset_state()

    def reset_state(self, online_filter: OnlineFilter | None = None) -> None:
        """Start on a new stream. `online_filter` is that of the gate, if the box is gating."""
        self.deadline = math.inf
        self._filter = online_filter
        self._is_tracking_drift = online_filter is not None and online_filter.is_tracking_drift
        self._queue = RecentMessages()
        self._clock = StreamClock()
        self._row_count = 0
        self._column_count = 0
        self._monitor: StreamMonitor | None = None
        self._unreported_alarms: list[Alarm] = []
        self._last_drift_timestamp = 0.0

    def update_settings(self, settings: Settings) -> None:
        """Apply new `names` and `exempt`. The alarms of exempt columns are cleared."""
        has_same_names = settings.names == self._settings.names
        self._settings = settings
        if self._filter or not self._monitor:
            return
        _, evaluated_columns = self._get_calibration_columns(settings.exempt)
        if has_same_names and np.isin(evaluated_columns, self._monitor.columns).all():
            self._report_later(self._mute_exempt_columns(self._monitor))
        else:  # a column has no baseline yet
            self._monitor = self._create_monitor()

    def start_batch(self) -> None:
        """Clear the alarms that concern the batch which has just closed."""
        self._report_later(self._analyse_queue())
        if self._monitor:
            self._report_later(self._monitor.start_batch())

    def replay_buffer(self, buffer: VectorBuffer, now: float) -> None:
        """Analyse a recovered batch: its first and last rows, and a sample of those between."""
        self._row_count = buffer.row_count
        if not buffer.row_count:
            return
        chunk_size = min(buffer.rows_per_chunk, REPLAYED_ROWS_PER_PART, buffer.row_count)
        last_start = max(chunk_size, buffer.row_count - chunk_size)
        parts = (
            np.arange(chunk_size),
            np.arange(chunk_size, last_start, last_start // chunk_size),
            np.arange(last_start, buffer.row_count),
        )
        for rows in filter(len, parts):
            vectors = buffer.take_rows(rows)
            if vectors.times:
                self._analyse_messages([ObservedMessage(vectors, now)], rows)
        self._report_later(self._monitor.active_alarms if self._monitor else [])

    def observe_message(self, message: ObservedMessage) -> None:
        """Queue `message`, and schedule an analysis."""
        self._queue.append(message)
        self._row_count += message.vectors.row_count
        if self.deadline == math.inf:
            self.deadline = message.arrival_time + SAMPLE_INTERVAL_SECONDS
        times = message.vectors.times
        if self._is_tracking_drift and times:
            (timestamp,) = _TIMESTAMP.unpack_from(times, len(times) - _TIMESTAMP.size)
            max_ticks = MAX_DRIFT_UPDATE_INTERVAL_SECONDS * self._clock.ticks_per_second
            if abs(timestamp - self._last_drift_timestamp) > max_ticks:
                self.deadline = message.arrival_time
                self._last_drift_timestamp = timestamp

    def update_alarms(self, now: float) -> list[AlarmNotice]:
        """Analyse the queue if that is due, and return the alarms that were raised or cleared."""
        if now < self.deadline:
            return []
        self.deadline = math.inf
        alarms = self._unreported_alarms + self._analyse_queue()
        self._unreported_alarms = []
        return [
            AlarmNotice(alarm.message, alarm.cause, alarm.name, alarm.since, alarm.active)
            for alarm in alarms
        ]

    def list_active_alarms(self) -> list[AlarmStatus]:
        alarms = self._monitor.active_alarms if self._monitor else []
        if self._filter and self._filter.active_alarm:
            alarms.append(self._filter.active_alarm)
        return [
            AlarmStatus(alarm.message, alarm.cause, alarm.name, alarm.since, alarm.active)
            for alarm in alarms
        ]

    def _report_later(self, alarms: list[Alarm]) -> None:
        """Make the next call of `update_alarms` return `alarms`, and make that call due."""
        if alarms:
            self._unreported_alarms += alarms
            self.deadline = 0.0

    def _analyse_queue(self) -> list[Alarm]:
        queued_messages = self._queue.messages
        if not queued_messages:
            return []
        self._queue = RecentMessages()
        column_count = queued_messages[-1].vectors.column_count
        messages = [
            message for message in queued_messages if message.vectors.column_count == column_count
        ]
        row_count = sum(message.vectors.row_count for message in messages)
        row_indices = np.arange(self._row_count - row_count, self._row_count)
        return self._analyse_messages(messages, row_indices)

    def _analyse_messages(
        self, messages: Sequence[ObservedMessage], row_indices: IndexArray
    ) -> list[Alarm]:
        values, timestamps, keep_mask = concatenate_messages(messages)
        column_count = values.shape[1]
        if self._monitor is None or column_count != self._column_count:
            self._column_count = column_count
            self._monitor = self._create_monitor()
        times = self._clock.convert_timestamps(timestamps)
        labels = None if self._filter else _concatenate_labels(messages)
        alarms = self._monitor.add_vectors(values, times, row_indices, labels)
        if self._filter:
            alarms += self._filter.record_decisions(
                values,
                times,
                keep_mask,
                sample_rows=select_sample_rows(times, column_count),
                bad_columns=[channel.column for channel in self._monitor.bad_channels],
            )
        return alarms

    def _create_monitor(self) -> StreamMonitor:
        """Create a monitor of the columns that the rule evaluates.

        A column that was exempted after startup is monitored but muted, so that its faults are
        known if the exemption is removed.
        """
        if not self._filter:
            exempt = [name for name in self._settings.exempt if name in self._startup_exempt]
            monitor = StreamMonitor(*self._get_calibration_columns(exempt))
            self._mute_exempt_columns(monitor)
            return monitor
        bounds = self._filter.calibration_bounds
        return StreamMonitor(
            bounds.names,
            bounds.evaluated_columns,
            bounds.quartiles,
            is_gating=True,
            is_tracking_drift=self._is_tracking_drift,
        )

    def _mute_exempt_columns(self, monitor: StreamMonitor) -> list[Alarm]:
        _, evaluated_columns = self._get_calibration_columns(self._settings.exempt)
        return monitor.mute_columns(np.setdiff1d(monitor.columns, evaluated_columns).tolist())

    def _get_calibration_columns(
        self, exempt: Sequence[ColumnName]
    ) -> tuple[Sequence[ColumnName], IndexArray]:
        return list_evaluated_columns(self._column_count, self._settings.names, exempt)


def concatenate_messages(
    messages: Sequence[ObservedMessage],
) -> tuple[Array, FloatArray, BoolArray]:
    """Return the values, timestamps and keep mask of `messages`, which have one column count.

    A message without times contributes its arrival time.
    """
    chunks = [message.vectors for message in messages]
    itemsizes = {chunk.itemsize for chunk in chunks}
    if len(itemsizes) == 1:  # joining bytes is much faster than creating an array per message
        content = b"".join([chunk.values for chunk in chunks])
        flat_values = np.frombuffer(content, FLOAT_DTYPES[itemsizes.pop()])
        values = flat_values.reshape(-1, chunks[0].column_count)
    else:
        values = np.concatenate([chunk.to_array() for chunk in chunks])
    encoded_times = [
        message.vectors.times or _TIMESTAMP.pack(message.arrival_time) * message.vectors.row_count
        for message in messages
    ]
    keep_masks = [message.keep_mask for message in messages if message.keep_mask is not None]
    keep_mask = np.concatenate(keep_masks) if keep_masks else np.ones(len(values), bool)
    return values, np.frombuffer(b"".join(encoded_times), FLOAT_DTYPES[8]), keep_mask


def _concatenate_labels(messages: Sequence[ObservedMessage]) -> list[LabelOrGroup] | None:
    if not any(message.vectors.labels for message in messages):
        return None
    labels: list[LabelOrGroup] = []
    for message in messages:
        labels += message.vectors.labels or [None] * message.vectors.row_count
    return labels
