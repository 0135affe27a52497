"""The two output sockets, for consumers that use raw ZeroMQ. No call here blocks."""

import math
from collections import deque
from contextlib import suppress

import zmq

from ..engine.gate import GateOutput
from ..engine.gate_queue import RAW_READER
from ..engine.notifications import Notification
from ..engine.state_machine import BoxStateMachine
from ..protocol.codec import MAGIC, decode_binary, encode_binary, encode_json, encode_json_rows
from ..protocol.messages import BytesLike, Completion, Drop, Vectors
from ..protocol.sockets import POLLIN, POLLOUT, MonitoredSocket, Socket, is_ready, try_send
from ..storage.closed_batch import ClosedBatch

# ZeroMQ has no poll event for a frame that has been written, or for a subscriber's free capacity.
TRACKER_POLL_INTERVAL_SECONDS = 0.01
SUBSCRIBER_POLL_INTERVAL_SECONDS = 0.001
# A consumer's socket prefetches all it can. So a consumer that finds several batches gets only the
# first, and the others if it is still connected this long after the first was sent.
BATCH_DEFERRAL_SECONDS = 1.5
# A consumer may connect just before its predecessor's disconnection is seen.
CONSUMER_OVERLAP_SECONDS = 0.5
# For ZeroMQ's I/O thread to report a frame as written, after its consumer has disconnected.
TRACKER_TIMEOUT_SECONDS = 0.25
# ZeroMQ reports a disconnection before PUSH stops distributing frames to it, which are then lost.
DISCONNECT_PAUSE_SECONDS = 0.25
JSON_VECTOR_PREFIX = b'{"type":"features","values":['
_SUBSCRIBE_EVENT = b"\1"


class OutputSocket:
    """A PUSH socket, or an XPUB socket that waits for subscribers as PUSH waits for peers.

    `resume_time` is when the pause after a disconnection ends; None if there is no pause.
    """

    def __init__(self, monitored: MonitoredSocket) -> None:
        self.monitored = monitored
        self.socket = monitored.socket
        self.is_publisher = self.socket.get(zmq.TYPE) == zmq.XPUB
        self.resume_time: float | None = None
        self._topics: set[bytes] = set()

    def can_send(self, *frame_prefixes: bytes) -> bool:
        """Return whether a consumer is connected that accepts a frame.

        For PUSH, it must have free capacity. For XPUB, its topic must match one of
        `frame_prefixes`, if any are given.
        """
        if not self.is_publisher:
            has_consumer = bool(self.monitored.open_descriptors)
            return has_consumer and self.resume_time is None and is_ready(self.socket, POLLOUT)
        self.read_subscriptions()
        if not frame_prefixes:
            return bool(self._topics)
        return any(prefix.startswith(topic) for topic in self._topics for prefix in frame_prefixes)

    def read_events(self, now: float) -> list[tuple[int, bool]]:
        """Like `MonitoredSocket.read_events`. Pause PUSH if a consumer has disconnected."""
        previous_count = self.monitored.disconnect_count
        events = self.monitored.read_events(now)
        if self.monitored.disconnect_count > previous_count and not self.is_publisher:
            self.resume_time = now + DISCONNECT_PAUSE_SECONDS
        return events

    def read_subscriptions(self) -> None:
        """Apply the queued subscribe and unsubscribe events of an XPUB socket."""
        while is_ready(self.socket, POLLIN):
            event = self.socket.recv()
            if event.startswith(_SUBSCRIBE_EVENT):
                self._topics.add(event[1:])
            else:
                self._topics.discard(event[1:])


class RawOutputs:
    """Sends the state machine's vectors and notifications.

    If `features` and `stimulations` are the same socket, both kinds of message stay in order.
    """

    def __init__(
        self, machine: BoxStateMachine, features: OutputSocket, stimulations: OutputSocket
    ) -> None:
        self._delivery = machine.delivery
        self._gate_outputs = machine.delivery.gate_outputs
        self._notifications = machine.notifications
        self._encoding = machine.settings.encoding
        self._features = features
        self._stimulations = stimulations
        self._is_shared = features is stimulations
        self._outputs = [features] if self._is_shared else [features, stimulations]
        self._publishers = [output for output in self._outputs if output.is_publisher]
        self._subscription_poll_items = [(output.socket, POLLIN) for output in self._publishers]
        self.monitored_sockets = [output.monitored for output in self._outputs]
        # Encoded frames for the feature output. Those of the gate expire.
        self._frames: deque[BytesLike] = deque()
        self._frames_expiry_time = math.inf
        # The batch being sent, and the start of its next chunk: None after the last one.
        self._current_batch: ClosedBatch | None = None
        self._next_start: int | None = None
        # Batches whose last frame is still in ZeroMQ's queue.
        self._in_flight: deque[tuple[ClosedBatch, zmq.MessageTracker]] = deque()
        self._deferred_batch_numbers: set[int] = set()
        self._deferral_deadline = math.inf
        self._was_batch_interrupted = False
        self._consumer_descriptors: list[int] = []  # of the feature output, oldest first
        self._conflict_report_time = math.inf

    @property
    def is_sending(self) -> bool:
        """Whether a batch has been started and is not yet completely written."""
        return bool(self._current_batch or self._in_flight)

    def has_consumer(self) -> bool:
        """Return whether a consumer of vectors is connected, or is being sent a batch."""
        return self.is_sending or self._features.can_send(MAGIC, JSON_VECTOR_PREFIX)

    def update_connections(self, now: float) -> None:
        """Handle consumers that connected or disconnected."""
        for output in self._outputs:
            consumer_count = len(output.monitored.open_descriptors)
            for descriptor, is_open in output.read_events(now):
                consumer_count += 1 if is_open else -1
                if is_open and consumer_count == 1:
                    self._handle_first_connect(output, now)
                if output is self._features:
                    self._handle_feature_event(descriptor, is_open, now)
                elif consumer_count == 0 and self._delivery.undelivered_count:
                    self._delivery.announce_offers()  # it may have read their completions

    def send_pending(self, now: float) -> None:
        """Send the vectors and notifications that the sockets accept."""
        for output in self._publishers:
            output.read_subscriptions()
        for output in self._outputs:
            if output.resume_time is not None and output.resume_time <= now:
                output.resume_time = None
        if self._conflict_report_time <= now:
            self._conflict_report_time = math.inf
            self._notifications.report_error(
                "several consumers are connected to the feature output, and each would get a part "
                "of the vectors; the output waits until one is left",
                now,
            )
        if self._is_idle():
            return
        if self._frames_expiry_time <= now:
            self._gate_outputs.expired_count += sum(map(_count_vectors, self._frames))
            self._frames.clear()
            self._frames_expiry_time = math.inf
        if self._deferred_batch_numbers and self.is_sending:
            self._deferral_deadline = now + BATCH_DEFERRAL_SECONDS
        elif self._deferral_deadline <= now:
            self._deferred_batch_numbers = set()
            self._deferral_deadline = math.inf
        self._send_vectors(now)
        self.send_notifications(now)
        while self._in_flight and self._in_flight[0][1].done:
            if self._features.monitored.has_unreceived_output():
                break
            batch, _ = self._in_flight.popleft()
            self._delivery.finish_sending(batch)

    def send_notifications(self, now: float) -> None:
        """Send the queued notifications, except those that a shared socket sends with vectors."""
        while notification := self._peek_notification(now):
            is_sent_with_vectors = self._is_shared and isinstance(notification, Completion | Drop)
            if not is_sent_with_vectors:
                if not self._stimulations.can_send():
                    return
                if isinstance(notification, Completion):
                    self.update_connections(now)  # the socket may have a consumer not yet seen
                    is_still_first = notification is self._peek_notification(now)
                    if not (is_still_first and self._stimulations.can_send()):
                        continue
                if not try_send(self._stimulations.socket, encode_json(notification)):
                    return
            self._notifications.drop_first()

    def prepare_poll(self, now: float) -> tuple[list[tuple[Socket | int, int]], float]:
        """Return the poll items and the deadline at which `send_pending` has work."""
        poll_items: list[tuple[Socket | int, int]] = [*self._subscription_poll_items]
        if self._in_flight:
            deadline = now + TRACKER_POLL_INTERVAL_SECONDS
        else:
            deadline = min(self._frames_expiry_time, self._deferral_deadline)
        deadline = min(deadline, self._conflict_report_time)
        for output in self._outputs:
            if output.resume_time is not None:
                deadline = min(deadline, output.resume_time)
        if self._is_idle():
            return poll_items, deadline
        if self._has_vectors() and not self._has_conflict and self._features.resume_time is None:
            if not self._features.is_publisher:
                poll_items.append((self._features.socket, POLLOUT))
            elif self._can_send_vectors():
                deadline = now + SUBSCRIBER_POLL_INTERVAL_SECONDS
        if self._peek_notification(now) and self._stimulations.resume_time is None:
            if not self._stimulations.is_publisher:
                poll_items.append((self._stimulations.socket, POLLOUT))
            elif self._stimulations.can_send():
                deadline = now + SUBSCRIBER_POLL_INTERVAL_SECONDS
        return poll_items, deadline

    def _is_idle(self) -> bool:
        if self._frames or self._current_batch or self._in_flight:
            return False
        is_deferring = self._deferral_deadline < math.inf
        if is_deferring or self._delivery.undelivered_count or not self._notifications.is_empty:
            return False
        return not self._gate_outputs.peek_output(RAW_READER)

    @property
    def _has_conflict(self) -> bool:
        """Whether PUSH would distribute the vectors among several consumers."""
        return len(self._consumer_descriptors) > 1 and not self._features.is_publisher

    def _handle_feature_event(self, descriptor: int, is_open: bool, now: float) -> None:
        descriptors = self._consumer_descriptors
        had_conflict = self._has_conflict
        if is_open:
            descriptors.append(descriptor)
            self._gate_outputs.add_reader(RAW_READER)
        elif descriptor in descriptors:
            was_served = descriptor == descriptors[0] and not self._features.is_publisher
            descriptors.remove(descriptor)
            if was_served or not descriptors:
                self._handle_consumer_disconnect()
            if not descriptors:
                self._gate_outputs.remove_reader(RAW_READER)
        if self._has_conflict != had_conflict:
            self._conflict_report_time = (
                math.inf if had_conflict else now + CONSUMER_OVERLAP_SECONDS
            )

    def _handle_first_connect(self, output: OutputSocket, now: float) -> None:
        if sum(len(other.monitored.open_descriptors) for other in self._outputs) <= 1:
            self._delivery.expire_repeated_trigger()
        if output is self._stimulations and self._was_batch_interrupted:
            self._delivery.announce_offers()  # the previous consumer may have read completions
            self._was_batch_interrupted = False
        is_deferring = self._deferred_batch_numbers and self._features.monitored.open_descriptors
        if output is self._features or not is_deferring:
            offered = self._delivery.list_offered_batches()
            deferred = offered if self.is_sending else offered[1:]
            self._deferred_batch_numbers = {batch.completion.batch for batch in deferred}
            self._deferral_deadline = now + BATCH_DEFERRAL_SECONDS if deferred else math.inf

    def _handle_consumer_disconnect(self) -> None:
        """Abort the unwritten batches, so that the next consumer receives them from the start."""
        unfinished_batches: list[ClosedBatch] = []
        while self._in_flight:
            batch, tracker = self._in_flight.popleft()
            with suppress(zmq.NotDone):
                tracker.wait(0 if unfinished_batches else TRACKER_TIMEOUT_SECONDS)
            if tracker.done:
                self._delivery.finish_sending(batch)
            else:
                unfinished_batches.append(batch)
        if self._current_batch:
            unfinished_batches.append(self._current_batch)
            self._frames.clear()
        self._delivery.handle_consumer_disconnect(*unfinished_batches)
        self._was_batch_interrupted |= bool(unfinished_batches)
        self._current_batch = None

    def _peek_notification(self, now: float) -> Notification | None:
        notification = self._notifications.peek_first(now)
        if isinstance(notification, Completion) and not self._is_shared:
            return None if notification.batch in self._deferred_batch_numbers else notification
        return notification

    def _get_next_batch(self) -> ClosedBatch | None:
        batch = None if self._delivery.is_reserved else self._delivery.get_next_batch()
        if batch and batch.completion.batch in self._deferred_batch_numbers:
            return None
        return batch

    def _has_vectors(self) -> bool:
        if self._frames or self._current_batch:
            return True
        delivery = self._delivery
        if delivery.undelivered_count and not delivery.is_reserved and delivery.get_next_batch():
            return self._get_next_batch() is not None  # gate output waits even for a deferred one
        return self._gate_outputs.peek_output(RAW_READER) is not None

    def _can_send_vectors(self) -> bool:
        if self._has_conflict:
            return False
        if self._features.is_publisher:
            batch = self._current_batch or self._get_next_batch()
            if batch:
                is_binary = self._should_encode_binary(batch.is_binary)
                return self._features.can_send(MAGIC if is_binary else JSON_VECTOR_PREFIX)
        return self._features.can_send(MAGIC, JSON_VECTOR_PREFIX)

    def _should_encode_binary(self, arrived_as_binary: bool) -> bool:
        return self._encoding == "binary" or (self._encoding == "auto" and arrived_as_binary)

    def _send_vectors(self, now: float) -> None:
        """Send at most one chunk of a batch, so that input and control are not starved."""
        while self._has_vectors() and self._can_send_vectors():
            if self._delivery.undelivered_count:
                self.update_connections(now)  # the consumer may just have been replaced
                if not (self._has_vectors() and self._can_send_vectors()):
                    return
            if not self._frames:
                self._enqueue_next_chunk(now)
            if not self._send_frames():
                return
            self._frames_expiry_time = math.inf
            if self._current_batch:
                return

    def _send_frames(self) -> bool:
        """Return whether all frames were sent. The last of a batch is tracked until written."""
        frames = self._frames
        socket = self._features.socket
        is_last_chunk = self._current_batch is not None and self._next_start is None
        tracked_count = 1 if is_last_chunk else 0
        while len(frames) > tracked_count:
            if not try_send(socket, frames[0]):
                return False
            frames.popleft()
        if frames:
            last_frame = zmq.Frame(frames[0], track=True, copy=False)
            if not try_send(socket, last_frame):
                return False
            frames.popleft()
            self._mark_batch_in_flight(last_frame.tracker)
        return True

    def _enqueue_next_chunk(self, now: float) -> None:
        """Encode the next chunk of the current or the next batch, or else the next gate output."""
        if not self._current_batch:
            batch = self._get_next_batch()
            if not batch:
                self._enqueue_gate_output(self._gate_outputs.pop_output(RAW_READER))
                return
            self._delivery.begin_sending(batch)
            self._current_batch = batch
            self._next_start = 0
        assert self._next_start is not None
        chunk = self._delivery.read_part(self._current_batch, self._next_start, now)
        if not chunk:
            self._current_batch = None
            return
        vectors, self._next_start = chunk
        self._enqueue_vectors(vectors)
        if self._next_start is None:
            if self._is_shared:
                self._frames.append(encode_json(self._current_batch.completion))
            if not self._frames:
                self._mark_batch_in_flight(zmq.MessageTracker())  # an empty tracker is `done`

    def _mark_batch_in_flight(self, tracker: zmq.MessageTracker | None) -> None:
        assert self._current_batch and tracker is not None
        self._in_flight.append((self._current_batch, tracker))
        self._current_batch = None
        self._was_batch_interrupted = False

    def _enqueue_vectors(self, vectors: Vectors) -> None:
        if not vectors.row_count:
            return
        if self._should_encode_binary(vectors.is_binary):
            self._frames.append(encode_binary(vectors))
        else:
            self._frames.extend(encode_json_rows(vectors))

    def _enqueue_gate_output(self, output: GateOutput) -> None:
        self._frames_expiry_time = output.expiry_time
        self._enqueue_vectors(output.passed)
        if self._is_shared:  # interleave the drops with the passed vectors, by index
            first_index = output.received_count - output.passed.row_count - len(output.drops)
            for drop in output.drops:
                self._frames.insert(drop.index - first_index, encode_json(drop))


def _count_vectors(frame: BytesLike) -> int:
    """Return the number of vectors in an output frame, which is 0 for a notification."""
    if frame[: len(MAGIC)] == MAGIC:
        return decode_binary(frame).row_count
    return int(frame[: len(JSON_VECTOR_PREFIX)] == JSON_VECTOR_PREFIX)
