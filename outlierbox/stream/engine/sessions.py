"""Assigns vectors to sessions, and decides when a session ends.

A session is one recording of one subject. A named session ends when a vector of another session
arrives. An unnamed one also ends by timeout: see `SessionTracker.has_ended`.

A vector *preempts* a session if it arrives while that session has buffered vectors and no trigger.
A batch is *resumed* if it begins with the vectors of a set-aside file.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..protocol.identifiers import (
    NO_SESSION,
    UNKNOWN_PRODUCER,
    SessionId,
    is_named_session,
    is_raw_producer,
)
from ..storage.records import MAX_TRACKED_SENDERS, SessionLiveness, generate_token
from .settings import Settings

HEARTBEAT_INTERVAL_SECONDS = 5.0  # between two checkpoints of a box that is in use
# The longest outage after which a raw-socket producer continues its session. An outage is
# measured from the last checkpoint, so the documented five minutes get one heartbeat as a margin.
MAX_RAW_PRODUCER_OUTAGE_SECONDS = 300.0 + HEARTBEAT_INTERVAL_SECONDS
# A producer is throttled after this many preemptions, each within the window of the one before.
MAX_PREEMPTIONS = 5
PREEMPTION_WINDOW_SECONDS = 10.0


class _PreemptionStreak(NamedTuple):
    length: int
    last_time: float


class SessionTracker:
    """Tracks the producers, and the session of each.

    Attributes
    ----------
    current_session : str or int
        The session of the last vector. Its producers are those that have sent it a vector.
    last_vector_time : float
        The monotonic time of the last vector.
    """

    def __init__(self, settings: Settings) -> None:
        self._session_gap = settings.session_gap
        self._stale_after = settings.stale_after
        self.current_session: SessionId = NO_SESSION
        self.last_vector_time = -math.inf
        self._connected_producers: set[int] = set()
        self._session_by_producer: dict[int, SessionId] = {}
        # The producers of an unnamed session that ended while they were connected but idle.
        self._superseded_producers: set[int] = set()
        # Those that have sent a vector to the current session since the box started.
        self._active_producers: set[int] = set()
        self._connect_times: dict[int, float] = {}
        self._grace_deadlines: dict[int, float] = {}  # of each disconnected producer
        self._preemptions: dict[tuple[int, str], _PreemptionStreak] = {}  # by producer and name
        # When the first producer of the current session connected.
        self._session_start_time = -math.inf
        # Until when new producers join the current session while none of its own is connected.
        self._grace_deadline = -math.inf
        # After a crash: until when a raw-socket connection counts as the previous producer.
        self._raw_reconnect_deadline = -math.inf
        self._restore_time = -math.inf

    def restore_state(
        self,
        current_session: SessionId,
        session_by_sender: Mapping[int, SessionId],
        liveness: SessionLiveness,
        outage_seconds: float,
        now: float,
    ) -> None:
        """Continue from a checkpoint, so that a crash of the box does not end the session."""
        self.current_session = current_session
        self._session_by_producer = dict(session_by_sender)
        self._restore_time = now
        self.last_vector_time = now - liveness.idle_seconds
        self._grace_deadline = now + liveness.grace_seconds - outage_seconds
        if liveness.has_raw_producer and outage_seconds <= MAX_RAW_PRODUCER_OUTAGE_SECONDS:
            # It has no persistent identifier, so only a prompt reconnection identifies it.
            self._raw_reconnect_deadline = now + self._session_gap

    def get_liveness(self, now: float, wall_time: float) -> SessionLiveness:
        """Return the snapshot that `restore_state` needs."""
        producers = self._list_current_producers()
        is_awaiting_reconnect = now < self._raw_reconnect_deadline
        has_raw_producer = is_awaiting_reconnect or any(map(is_raw_producer, producers))
        if producers:
            grace_seconds = self._session_gap
        else:
            grace_seconds = max(self._grace_deadline, self._raw_reconnect_deadline) - now
        idle_seconds = now - self.last_vector_time
        return SessionLiveness(wall_time, idle_seconds, grace_seconds, has_raw_producer)

    def get_connected_sessions(self) -> set[SessionId]:
        """Return the sessions that have a connected producer."""
        return set(map(self.get_producer_session, self._connected_producers)) - {NO_SESSION}

    def get_producer_session(self, producer_id: int) -> SessionId:
        """Return the session of the last vector from `producer_id`, or `NO_SESSION`."""
        return self._session_by_producer.get(producer_id, NO_SESSION)

    def is_stale(self, now: float) -> bool:
        """Return whether the last vector is older than `stale_after`."""
        return now - self.last_vector_time > self._stale_after

    def has_ended(self, now: float, new_producer_id: int = UNKNOWN_PRODUCER) -> bool:
        """Return whether an unnamed vector from a new producer would start a new session.

        That is so after the `stale_after` timeout, or when all producers of the session have
        disconnected and their grace period, `session_gap`, is over.
        """
        deadline = self._grace_deadline
        if is_raw_producer(new_producer_id):
            deadline = max(deadline, self._raw_reconnect_deadline)
        return self.is_stale(now) or (now >= deadline and not self._list_current_producers())

    def predates_session(self, producer_id: int) -> bool:
        """Return whether `producer_id` had left before the current session started.

        Its vectors can still be queued in the socket.
        """
        has_left = self._grace_deadlines.get(producer_id, math.inf) < self._session_start_time
        return has_left and self.get_producer_session(producer_id) != self.current_session

    def connect_producer(self, producer_id: int, now: float) -> None:
        self._connected_producers.add(producer_id)
        _set_with_eviction(self._connect_times, producer_id, now)
        self._grace_deadlines.pop(producer_id, None)
        if is_raw_producer(producer_id) and now < self._raw_reconnect_deadline:
            self._assign_producer(producer_id, self.current_session)

    def disconnect_producer(self, producer_id: int, now: float, failed: bool) -> None:
        """Start the grace period of `producer_id`. A producer that `failed` gets none."""
        self._connected_producers.discard(producer_id)
        deadline = now if failed else now + self._session_gap
        _set_with_eviction(self._grace_deadlines, producer_id, deadline)
        if self.get_producer_session(producer_id) == self.current_session:
            self._grace_deadline = deadline
            if not self._list_current_producers():
                self._raw_reconnect_deadline = min(self._raw_reconnect_deadline, deadline)

    def unassign_producer(self, producer_id: int) -> bool:
        """Remove `producer_id` from its session, and return whether it had one."""
        self._active_producers.discard(producer_id)
        return self._session_by_producer.pop(producer_id, NO_SESSION) != NO_SESSION

    def resolve_session(self, producer_id: int, session_name: str, now: float) -> SessionId:
        """Return the session of a vector, which may be a new one. Change no state."""
        if session_name:
            return session_name
        current_session = self.current_session
        if current_session == NO_SESSION or is_named_session(current_session) or self.is_stale(now):
            return generate_token()
        if self._session_by_producer.get(producer_id) == current_session:
            return current_session
        if (
            self.has_ended(now, producer_id)
            or self.predates_session(producer_id)
            or (self._has_connected_after_gap(producer_id) and self._list_current_producers())
            or producer_id in self._superseded_producers
        ):
            return generate_token()
        return current_session

    def find_join_gap(self, producer_id: int, now: float) -> float | None:
        """Return the seconds since the last vector, if `producer_id` may be another subject's.

        That is so if it is new to the current unnamed session, and no other producer of that
        session is connected.
        """
        if producer_id in self._active_producers or is_named_session(self.current_session):
            return None
        is_known = self.get_producer_session(producer_id) == self.current_session
        if is_known and not is_raw_producer(producer_id):
            return None
        if not self._active_producers.isdisjoint(self._connected_producers):
            return None
        return now - self.last_vector_time

    def throttle_preemption(self, producer_id: int, session_name: str, now: float) -> bool:
        """Return whether this producer must not preempt the current session again.

        Without the limit, two interleaved sessions would create a quarantine file per vector.
        A throttled attempt extends the streak.
        """
        is_throttled = self._count_preemptions(producer_id, session_name, now) >= MAX_PREEMPTIONS
        if is_throttled:
            self.record_preemption(producer_id, session_name, now)
        return is_throttled

    def record_preemption(self, producer_id: int, session_name: str, now: float) -> None:
        """Count that a vector has displaced the open batch of another session."""
        if session_name or is_named_session(self.current_session):
            length = self._count_preemptions(producer_id, session_name, now) + 1
            streak = _PreemptionStreak(length, now)
            _set_with_eviction(self._preemptions, (producer_id, session_name), streak)

    def clear_current_session(self, now: float) -> None:
        """Have no session until the next vector, because the open batch was resumed from a file."""
        self.current_session = NO_SESSION
        self._active_producers = set()
        self.last_vector_time = now
        self._raw_reconnect_deadline = -math.inf

    def end_session_at_shutdown(self, now: float) -> None:
        """End the session at a clean shutdown, which a crash does not do."""
        self._connected_producers = set()
        self._grace_deadline = now
        self._raw_reconnect_deadline = -math.inf

    def record_vector(self, producer_id: int, session_id: SessionId, now: float) -> bool:
        """Make `session_id` the current session. Return whether `producer_id` is new to it."""
        if session_id != self.current_session:
            is_superseding = producer_id in self._superseded_producers or (
                self._has_connected_after_gap(producer_id) and not self.is_stale(now)
            )
            self._superseded_producers = set(
                self._list_current_producers() if is_superseding else ()
            )
            self._active_producers = set()
            self.current_session = session_id
            self._grace_deadline = now
            self._raw_reconnect_deadline = -math.inf
            self._session_start_time = self._connect_times.get(producer_id, now)
        self.last_vector_time = now
        if producer_id in self._active_producers:
            return False
        if len(self._active_producers) > MAX_TRACKED_SENDERS:
            self._active_producers &= self._connected_producers
        self._active_producers.add(producer_id)
        self._assign_producer(producer_id, session_id)
        if producer_id not in self._connected_producers:
            # The vector was read before the connect event, or after the disconnect event.
            deadline = self._grace_deadlines.get(producer_id, now + self._session_gap)
            self._grace_deadline = max(self._grace_deadline, deadline)
        return True

    def reset_idle_timer(self, now: float) -> None:
        """Set `last_vector_time`, so that time spent blocked does not count for `stale_after`."""
        self.last_vector_time = now

    def _has_connected_after_gap(self, producer_id: int) -> bool:
        """Return whether `producer_id` connected more than `session_gap` after the last vector.

        The time for which a crashed box was down does not count.
        """
        connect_time = self._connect_times.get(producer_id, -math.inf)
        return connect_time > max(self.last_vector_time, self._restore_time) + self._session_gap

    def _count_preemptions(self, producer_id: int, session_name: str, now: float) -> int:
        streak = self._preemptions.get((producer_id, session_name))
        if streak and now - streak.last_time < PREEMPTION_WINDOW_SECONDS:
            return streak.length
        return 0

    def _assign_producer(self, producer_id: int, session_id: SessionId) -> None:
        """Also evict the oldest disconnected producer if too many are tracked."""
        sessions = self._session_by_producer
        connected = self._connected_producers
        sessions[producer_id] = session_id
        if len(sessions) > 2 * MAX_TRACKED_SENDERS + len(connected):
            del sessions[next(producer for producer in sessions if producer not in connected)]

    def _list_current_producers(self) -> list[int]:
        """Return the connected producers of the current session."""
        if self.current_session == NO_SESSION:
            return []
        return [
            producer_id
            for producer_id in self._connected_producers
            if self.get_producer_session(producer_id) == self.current_session
        ]


def have_conflicting_names(first: SessionId, second: SessionId) -> bool:
    """Return whether both sessions are named, and their names differ."""
    return is_named_session(first) and is_named_session(second) and first != second


def _set_with_eviction[K, V](mapping: dict[K, V], key: K, value: V) -> None:
    """Set `key`, and evict the least recently set key beyond `MAX_TRACKED_SENDERS`."""
    mapping.pop(key, None)
    mapping[key] = value
    if len(mapping) > MAX_TRACKED_SENDERS:
        del mapping[next(iter(mapping))]
