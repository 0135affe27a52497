"""The two input sockets. Messages are read, decoded, and queued for the state machine."""

import math
from collections import deque
from collections.abc import Container
from itertools import groupby
from operator import itemgetter

import zmq

from ..engine.state_machine import BoxStateMachine
from ..engine.triggers import MAX_HOLD_SECONDS
from ..protocol.codec import decode_frame, decode_frames
from ..protocol.identifiers import (
    NO_SENDER,
    UNKNOWN_PRODUCER,
    generate_raw_producer_ids,
    is_sender,
)
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS, MIB
from ..protocol.messages import InputMessage, Malformed, Reset, Trigger, Vectors
from ..protocol.sockets import (
    NOBLOCK,
    UNKNOWN_DESCRIPTOR,
    MonitoredSocket,
    Socket,
    get_source_descriptor,
)
from .held_messages import HeldMessages, PendingMessage

MAX_MESSAGES_PER_ITERATION = 512
MAX_BYTES_PER_ITERATION = 2 * MIB
# Messages that ZeroMQ queues per producer, of any size. Beyond that, TCP applies backpressure.
RECEIVE_HIGH_WATER_MARK = 24
# After this many messages without an empty queue, the queue may have been full.
MIN_BURST_MESSAGES = RECEIVE_HIGH_WATER_MARK // 2
# While a queue is full, ZeroMQ's I/O thread holds bytes that it has read ahead, which no poll
# detects. These are that buffer's size per connection, and the time allowed for it to be queued.
READ_AHEAD_BYTES = 8192
QUEUE_REFILL_TIMEOUT_SECONDS = 0.1

type _ReceivedFrame = tuple[int, memoryview | Malformed]  # after its connection's descriptor


class Inputs:
    """Reads `features` and `stimulations`. The latter is None if both share one socket.

    Attributes
    ----------
    pending_reset
        A reset came on the stimulation input, and waits until the earlier vectors have been read.
    has_stale_backlog
        The vectors that are queued in the sockets are too old for a gate.
    is_stopping
        The box is shutting down, so no message is held for a trigger that has not yet arrived.
    """

    def __init__(
        self,
        machine: BoxStateMachine,
        features: MonitoredSocket,
        stimulations: MonitoredSocket | None,
    ) -> None:
        self.monitored_sockets = [features, stimulations] if stimulations else [features]
        self.pending_reset: Reset | None = None
        self.has_stale_backlog = False
        self.is_stopping = False
        self._machine = machine
        self._held = HeldMessages()
        self._features = features
        self._stimulations = stimulations
        self._sockets = [monitored.socket for monitored in self.monitored_sockets]
        self._is_lossy = features.socket.get(zmq.TYPE) == zmq.SUB
        self._pending: deque[PendingMessage] = deque()
        self._raw_producer_ids = generate_raw_producer_ids()
        self._producer_ids: dict[int, int] = {}  # by descriptor, including closed connections
        self._descriptors_without_sender: set[int] = set()  # no `Sender` frame has come on these
        self._last_opened_descriptor = UNKNOWN_DESCRIPTOR
        self._last_reported_gap = NO_SENDER, 0
        self._burst_message_count = 0  # since the queue was last empty
        self._refill_deadline = 0.0
        self._remaining_read_ahead_bytes: int | None = None  # None outside a backlog check

    @property
    def has_pending_messages(self) -> bool:
        return bool(self._pending)

    def has_queued_input(self) -> bool:
        """Return whether a message is pending here, or queued in ZeroMQ or the kernel."""
        return bool(self._pending or self._held.messages) or self._features.has_unread_data()

    def may_have_backlog(self, now: float) -> bool:
        """Like `has_queued_input`, but also True while ZeroMQ may hold older read-ahead bytes."""
        if self.has_queued_input():
            return True
        if self._remaining_read_ahead_bytes is None:
            connection_count = len(self._features.open_descriptors)
            self._remaining_read_ahead_bytes = READ_AHEAD_BYTES * connection_count
        if now < self._refill_deadline and self._remaining_read_ahead_bytes > 0:
            return True
        self._remaining_read_ahead_bytes = None
        return False

    def get_active_sockets(self) -> list[Socket]:
        """Return the sockets that `read_messages` reads; stimulations wait behind a reset."""
        sockets = self._sockets[:1] if self.pending_reset else self._sockets
        return sockets[1:] if self._held.is_full else sockets

    def get_release_time(self) -> float:
        """Return when the held messages are dispatched, unless more input arrives before."""
        if not self._held.messages:
            return math.inf
        if self.is_stopping:
            return -math.inf
        first = self._held.messages[0]
        assert isinstance(first.message, Vectors | Malformed)
        has_trigger_source = bool(self._stimulations and self._stimulations.open_descriptors)
        return self._machine.get_release_time(
            first.message.session, first.producer_id, self._held.start_time, has_trigger_source
        )

    def update_connections(self, now: float) -> None:
        """Report raw-socket producers that connected or disconnected to the state machine."""
        if self._stimulations:
            self._stimulations.read_events(now)
        self._update_producers(now)

    def read_messages(self, ready: Container[object], now: float) -> None:
        """Read a bounded number of messages from the `ready` sockets, unless any are pending."""
        if self._pending:
            return
        if self._features.socket in ready and not self._held.is_full:
            self._read_features(now)
        if self._stimulations and self._stimulations.socket in ready:
            self._read_stimulation(self._stimulations.socket, now)

    def dispatch_messages(self, now: float) -> None:
        """Pass pending messages to the state machine, up to and including the next trigger.

        A message that raises OSError stays pending, and is retried by the next call.
        """
        held = self._held
        if held.messages and now >= self.get_release_time() and not self._has_unread_trigger(now):
            held.release_into(self._pending)
        while self._pending:
            pending = self._pending[0]
            message = pending.message
            if pending.is_ordered and (
                pending.producer_id in held.last_sequences
                or (not pending.was_held and self._machine.would_displace_batch(message))
            ):
                held.add_message(self._pending.popleft(), now)
                continue
            if isinstance(message, Vectors) and (
                self.has_stale_backlog or now - pending.read_time > MAX_VECTOR_AGE_SECONDS
            ):
                message.is_late = True
            if self._is_lossy and is_sender(pending.producer_id):
                self._report_sequence_gap(pending.producer_id, pending.sequence, now)
            self._machine.handle_message(
                message, now, pending.producer_id, pending.sequence, pending.is_ordered
            )
            self._pending.popleft()
            if isinstance(message, Trigger):
                return

    def _has_unread_trigger(self, now: float) -> bool:
        """Return whether input that may close the open batch is queued, for a limited time."""
        if now > self._held.start_time + MAX_HOLD_SECONDS:
            return False
        if any(isinstance(pending.message, Trigger) for pending in self._pending):
            return True
        stimulations = self._stimulations
        return bool(stimulations and not self.pending_reset and stimulations.has_unread_data())

    def _update_producers(self, now: float) -> None:
        for descriptor, is_open in self._features.read_events(now):
            if is_open:
                self._producer_ids[descriptor] = next(self._raw_producer_ids)
                self._descriptors_without_sender.add(descriptor)
                self._last_opened_descriptor = descriptor
                self._machine.connect_producer(self._producer_ids[descriptor], now)
            elif descriptor in self._producer_ids:
                self._machine.disconnect_producer(self._producer_ids[descriptor], now)

    def _read_features(self, now: float) -> None:
        if self._machine.is_gating and not self.has_stale_backlog:
            # For low latency, each live vector passes the gate before the next one is read.
            frames, _ = self._receive_frames(1, MAX_BYTES_PER_ITERATION)
            self._decode_and_enqueue(frames, now)
            return
        message_budget = MAX_MESSAGES_PER_ITERATION
        byte_budget = MAX_BYTES_PER_ITERATION
        has_budget = True
        while has_budget:  # ZeroMQ refills its queue while the previous frames are decoded
            frames, byte_count = self._receive_frames(message_budget, byte_budget)
            self._update_producers(now)  # the system may just have reused a descriptor
            self._decode_and_enqueue(frames, now)
            message_budget -= len(frames)
            byte_budget -= byte_count
            has_budget = message_budget > 0 and byte_budget > 0
            if frames:
                self._track_read_ahead(len(frames), byte_count, now)
            if has_budget:  # so reading stopped at an empty queue
                self._burst_message_count = 0
            if len(frames) < MIN_BURST_MESSAGES:
                return

    def _track_read_ahead(self, message_count: int, byte_count: int, now: float) -> None:
        self._burst_message_count += message_count
        if self._remaining_read_ahead_bytes is not None and now < self._refill_deadline:
            self._remaining_read_ahead_bytes -= byte_count
        else:
            self._remaining_read_ahead_bytes = None
        is_burst = self._burst_message_count >= MIN_BURST_MESSAGES
        self._refill_deadline = now + QUEUE_REFILL_TIMEOUT_SECONDS if is_burst else 0.0

    def _receive_frames(self, max_count: int, max_bytes: int) -> tuple[list[_ReceivedFrame], int]:
        """Return the queued frames of the feature socket, and their total size in bytes."""
        socket = self._features.socket
        frames: list[_ReceivedFrame] = []
        byte_count = 0
        for _ in range(max_count):
            try:
                frame = socket.recv(NOBLOCK, False)
            except zmq.Again:
                break
            buffer = frame.buffer
            byte_count += len(buffer)
            content = _discard_multipart(socket) if frame.more else buffer
            frames.append((get_source_descriptor(frame), content))
            if byte_count >= max_bytes:
                break
        return frames, byte_count

    def _decode_and_enqueue(self, frames: list[_ReceivedFrame], now: float) -> None:
        for descriptor, run in groupby(frames, itemgetter(0)):
            if descriptor == UNKNOWN_DESCRIPTOR:  # as on macOS with ipc://
                descriptor = self._last_opened_descriptor
            raw_producer_id = self._producer_ids.get(descriptor, UNKNOWN_PRODUCER)
            decoded = decode_frames(map(itemgetter(1), run), self._machine.settings)
            for message, sender_id, sequence in decoded:
                producer_id = raw_producer_id if sender_id == NO_SENDER else sender_id
                self._pending.append(PendingMessage(message, now, producer_id, sequence))
                if sender_id != NO_SENDER and descriptor in self._descriptors_without_sender:
                    self._descriptors_without_sender.remove(descriptor)
                    self._machine.mark_sender_connection(raw_producer_id, now)

    def _read_stimulation(self, socket: Socket, now: float) -> None:
        if self.pending_reset:
            return
        try:
            frame = socket.recv(NOBLOCK, False)
        except zmq.Again:
            return
        if frame.more:
            message: InputMessage = _discard_multipart(socket)
        else:
            message = decode_frame(frame.buffer, self._machine.settings)
        if isinstance(message, Reset):
            self.pending_reset = Reset(session=message.session)
        else:
            self._pending.append(PendingMessage(message, now, is_ordered=False))

    def _report_sequence_gap(self, sender_id: int, sequence: int, now: float) -> None:
        expected_sequence = self._machine.get_sender_state(sender_id).sequence + 1
        gap = sender_id, expected_sequence
        if sequence > expected_sequence and gap != self._last_reported_gap:
            self._last_reported_gap = gap
            self._machine.notifications.report_error(
                f"gap in a Sender's sequence: the SUB input missed messages {expected_sequence} to "
                f"{sequence - 1}; the Sender will send them again",
                now,
            )


def _discard_multipart(socket: Socket) -> Malformed:
    """Read the remaining frames of a message whose first frame has been read."""
    frame_count = 2
    while socket.recv(copy=False).more:
        frame_count += 1
    return Malformed(f"a message must be one frame, got {frame_count:,}")
