"""The gate: applies an `OnlineFilter` to each message, and numbers and counts the vectors."""

import struct
from itertools import compress, count
from typing import Any

import numpy as np
from msgspec import Struct

from ..._utils.types import BoolArray
from ...core import Bounds, Verdict
from ...signal_quality.drift import require_drift_reference
from ...signal_quality.online_filter import OnlineFilter
from ..protocol.batch_details import repair_vectors
from ..protocol.identifiers import GATE_BATCH_NUMBER
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS
from ..protocol.messages import Drop, Vectors
from .alarm_monitor import AlarmMonitor, ObservedMessage, RecentMessages, concatenate_messages

LATE_VECTOR_REASON = "it reached the gate more than a second after it was sent"


class GateOutput(Struct):
    """The result for one message.

    Attributes
    ----------
    received_count : int
        The number of vectors that the gate has received, including this message.
    expiry_time : float
        The monotonic time after which the output must not be delivered.
    drop_verdict : Verdict or None
        Has one row for each of `drops`. None if there are none, or if the message was late.
    """

    passed: Vectors
    drops: list[Drop]
    received_count: int
    expiry_time: float
    drop_verdict: Verdict | None
    was_read: bool = False


class Gate:
    """Passes or drops each vector immediately, by `bounds`.

    The gate resets `alarm_monitor` to its filter. The monitor updates the rejection alarm and,
    with `track_drift`, the limits, outside the latency-critical path.
    """

    def __init__(
        self, bounds: Bounds, alarm_monitor: AlarmMonitor, track_drift: bool = False
    ) -> None:
        if track_drift:
            require_drift_reference(bounds)
        self.received_count = 0
        self.passed_count = 0
        self._filter = OnlineFilter(bounds, track_drift=track_drift)
        self._column_count = len(bounds.names)
        self._repairs = bounds.repairs
        self._alarm_monitor = alarm_monitor
        self._recent = RecentMessages()
        # The bounds at the last peek, and `received_count` at the first peek that saw them.
        self._peeked_bounds = self._filter.bounds
        self._peeked_bounds_index = 0
        alarm_monitor.reset_state(self._filter)

    def find_message_error(self, vectors: Vectors) -> str:
        """Return why `vectors` cannot be filtered, or "" if they can."""
        if vectors.column_count == self._column_count:
            return ""
        return (
            f"vector has {vectors.column_count} values, but the gate's bounds have "
            f"{self._column_count} per vector"
        )

    def filter_vectors(self, vectors: Vectors, now: float) -> GateOutput:
        """Split `vectors` into passed rows and drops. A late message is dropped entirely."""
        if vectors.is_late:
            keep_mask = np.zeros(vectors.row_count, bool)
        else:
            keep_mask = self._filter.compute_keep_mask(vectors.to_array(), vectors.labels)
        passed_indices = list(compress(count(self.received_count), keep_mask.tolist()))
        passed = vectors
        drops: list[Drop] = []
        drop_verdict = None
        if len(passed_indices) < vectors.row_count:
            drops, drop_verdict = self._make_drops(vectors, ~keep_mask)
            passed = vectors.take(keep_mask.nonzero()[0])
        if self._repairs:
            passed = repair_vectors(passed, self._filter.repair_vectors)
        passed.names = None
        passed.index = struct.pack(f"<{len(passed_indices)}q", *passed_indices)
        passed.batch_number = GATE_BATCH_NUMBER

        message = ObservedMessage(vectors, now, keep_mask)
        self._recent.append(message)
        self._alarm_monitor.observe_message(message)
        self.received_count += vectors.row_count
        self.passed_count += passed.row_count
        expiry_time = now + MAX_VECTOR_AGE_SECONDS
        return GateOutput(passed, drops, self.received_count, expiry_time, drop_verdict)

    def peek_rows(self, start: int) -> tuple[int, Vectors, dict[str, Any]]:
        """Return the recent messages that contain the vectors from index `start` on.

        Returns
        -------
        first_index : int
            The index of the first returned vector, which can differ from `start`.
        vectors : Vectors
        details : dict
            The `gate` object of a peek reply: "dropped" lists rows of `vectors`, and "bounds" is
            present unless a reader that has reached `start` already has the current bounds.
        """
        messages = []
        first_index = self.received_count
        for message in reversed(self._recent.messages):
            if first_index <= start:
                break
            messages.append(message)
            first_index -= message.vectors.row_count
        messages.reverse()

        bounds = self._filter.bounds
        if self._peeked_bounds is not bounds:
            self._peeked_bounds = bounds
            self._peeked_bounds_index = self.received_count
        details: dict[str, Any] = {"dropped": []}
        if start == 0 or (messages and start <= self._peeked_bounds_index):
            details["bounds"] = bounds.to_json().decode()
        if not messages:
            return first_index, Vectors(b"", 0, 0), details

        values, timestamps, keep_mask = concatenate_messages(messages)
        details["dropped"] = np.flatnonzero(~keep_mask).tolist()
        labels = None
        if bounds.classes:
            labels = [
                label
                for message in messages
                for label in message.vectors.labels or [None] * message.vectors.row_count
            ]
        return first_index, Vectors.from_array(values, timestamps, labels), details

    def _make_drops(
        self, vectors: Vectors, drop_mask: BoolArray
    ) -> tuple[list[Drop], Verdict | None]:
        rows = drop_mask.nonzero()[0]
        dropped = vectors.take(rows)
        if vectors.is_late:
            verdict = None
            reasons = [LATE_VECTOR_REASON] * dropped.row_count
        else:
            verdict = self._filter.check_vectors(dropped.to_array(), dropped.labels)
            reasons = list(verdict.explain().values())
        indices = (rows + self.received_count).tolist()
        times, labels, groups = dropped.get_row_metadata()
        drops = map(Drop.for_vector, indices, reasons, times, labels, groups, strict=False)
        return list(drops), verdict
