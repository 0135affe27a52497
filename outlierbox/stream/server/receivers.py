"""The control port's handling of `Receiver` clients: batches, and the output of the gate.

A `Receiver` requests each chunk of a batch. So a crash on either side leaves no transfer state to
repair, and no other consumer can get some of the chunks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..._utils.formatting import format_list
from ..engine.delivery import ANY_SESSION
from ..engine.state_machine import BoxStateMachine
from ..protocol.codec import encode_binary
from ..protocol.control import (
    NO_REQUEST_ID,
    NO_TOKEN,
    BatchChunk,
    BatchesExpired,
    ConnectAck,
    DisconnectAck,
    FetchBatch,
    FetchGated,
    FetchTimeout,
    GatedReply,
    ReceiverDisconnect,
    ReceiverRequest,
    Rejection,
)
from ..protocol.identifiers import parse_client_id, parse_consumer_name
from ..protocol.messages import BytesLike, Completion, Message
from ..storage.catalog import UnknownBatchError
from ..storage.closed_batch import ClosedBatch

MAX_GATED_REPLY_BYTES = 1 << 22
FRAME_OVERHEAD_BYTES = 1000  # counted per frame, to limit the number of small frames in a reply
MAX_EXPIRED_BATCHES_SHOWN = 5

type ReplyFrames = Sequence[Message | BytesLike]
"""The frames of a reply; empty while the request stays open."""


@dataclass
class _ReceiverState:
    """The box's record of one `Receiver`.

    Attributes
    ----------
    consumer
        Its name; empty for the default consumer.
    has_received_batch
        Only with its first batch is it told that a newer one waits.
    open_request, request_deadline
        The unanswered request, and when it times out.
    last_request_id
        A repeated request, with an ID up to this one, is not answered twice.
    last_confirmation
        The `confirmed_token` and `delivery_request_id` that were last applied.
    reported_expired_tokens
        The expired batches of which the receiver has been notified.
    """

    consumer: str
    has_received_batch: bool = False
    open_request: FetchBatch | FetchGated | None = None
    request_deadline: float = math.inf
    last_request_id: int = NO_REQUEST_ID
    last_confirmation: tuple[int, int] = NO_TOKEN, NO_REQUEST_ID
    reported_expired_tokens: set[int] = field(default_factory=set)

    def clear_request(self) -> None:
        self.open_request = None
        self.request_deadline = math.inf


class ConnectedReceivers:
    """`send_reply` is that of `ControlPort`. `has_raw_consumer` checks the feature output."""

    def __init__(
        self,
        machine: BoxStateMachine,
        send_reply: Callable[..., None],
        has_raw_consumer: Callable[[], bool],
    ) -> None:
        self._machine = machine
        self._delivery = machine.delivery
        self._send_reply = send_reply
        self._has_raw_consumer = has_raw_consumer
        self._receivers: dict[bytes, _ReceiverState] = {}

    def handle_request(
        self, routing_id: bytes, request: ReceiverRequest | None, now: float
    ) -> None:
        """`request` is None for the empty probe that ZeroMQ sends on each new connection."""
        is_new = routing_id not in self._receivers
        if is_new:
            consumer = parse_consumer_name(routing_id)
            self._delivery.attach_receiver(parse_client_id(routing_id), consumer)
            self._receivers[routing_id] = _ReceiverState(consumer)
        receiver = self._receivers[routing_id]
        if isinstance(request, FetchBatch | ReceiverDisconnect):
            self._apply_confirmation(receiver, request)
        if isinstance(request, ReceiverDisconnect):
            self.remove_receiver(routing_id)
            self._send_reply([routing_id], now, DisconnectAck(request.id))
            return
        if request is None:
            receiver.clear_request()
            receiver.last_request_id = NO_REQUEST_ID
        elif request.id > receiver.last_request_id:
            self._open_request(routing_id, receiver, request, now)
        if is_new or request is None:
            self._send_reply([routing_id], now, ConnectAck(NO_REQUEST_ID))

    def remove_receiver(self, routing_id: bytes) -> None:
        """Discard the state of a receiver that has disconnected."""
        self._receivers.pop(routing_id, None)
        self._delivery.detach_receiver(parse_client_id(routing_id))

    def reply_to_open_requests(self, now: float) -> None:
        """Reply to each open request that can be served, or has timed out."""
        for routing_id, receiver in list(self._receivers.items()):
            if receiver.open_request is None or routing_id not in self._receivers:
                continue
            has_timed_out = now >= receiver.request_deadline
            frames = self._build_reply(routing_id, receiver.open_request, has_timed_out, now)
            if frames:
                receiver.clear_request()
                self._send_reply([routing_id], now, *frames)

    def get_deadline(self) -> float:
        """Return when the next open request times out."""
        return min([math.inf] + [state.request_deadline for state in self._receivers.values()])

    def _apply_confirmation(
        self, receiver: _ReceiverState, request: FetchBatch | ReceiverDisconnect
    ) -> None:
        """Ignore a repeated confirmation, since the batch may have been resent in between."""
        confirmation = request.confirmed_token, request.delivery_request_id
        if request.confirmed_token != NO_TOKEN and confirmation != receiver.last_confirmation:
            self._delivery.confirm_batch(request.confirmed_token, receiver.consumer)
            receiver.last_confirmation = confirmation

    def _open_request(
        self,
        routing_id: bytes,
        receiver: _ReceiverState,
        request: FetchBatch | FetchGated,
        now: float,
    ) -> None:
        receiver.open_request = request
        receiver.last_request_id = request.id
        receiver.request_deadline = math.inf if request.timeout is None else now + request.timeout
        if isinstance(request, FetchGated):
            self._delivery.mark_gate_reader(parse_client_id(routing_id))
            return
        self._delivery.set_session_filter(parse_client_id(routing_id), request.session)
        if not request.session and request.start == 0:
            self._report_expired_batches(routing_id, receiver, now)

    def _report_expired_batches(
        self, routing_id: bytes, receiver: _ReceiverState, now: float
    ) -> None:
        batches = [
            batch
            for batch in self._delivery.list_missed_batches(receiver.consumer, now)
            if batch.token not in receiver.reported_expired_tokens
        ]
        if not batches:
            return
        receiver.reported_expired_tokens.update(batch.token for batch in batches)
        titles = [_format_batch_title(batch.completion) for batch in reversed(batches)]
        message = (
            "passed over untaken batches whose offer has expired: "
            f"{format_list(titles, MAX_EXPIRED_BATCHES_SHOWN)}; "
            "`outlierbox batches resend N` puts one on offer again"
        )
        batch_numbers = [batch.completion.batch for batch in batches]
        self._send_reply([routing_id], now, BatchesExpired(NO_REQUEST_ID, batch_numbers, message))

    def _build_reply(
        self, routing_id: bytes, request: FetchBatch | FetchGated, has_timed_out: bool, now: float
    ) -> ReplyFrames:
        receiver_id = parse_client_id(routing_id)
        if isinstance(request, FetchGated):
            return self._build_gated_reply(receiver_id, request, has_timed_out)
        receiver = self._receivers[routing_id]
        has_raw_consumer = not receiver.consumer and self._has_raw_consumer()
        if has_raw_consumer or self._delivery.has_competing_receiver(receiver_id):
            competitor = "a raw consumer" if has_raw_consumer else "another Receiver"
            message = (
                f"{competitor} is connected to this box too, and a batch goes to one consumer "
                "only; close one of them, and the other will receive the complete batch, or give "
                "each Receiver its own consumer name"
            )
            return [Rejection(request.id, message, is_transient=True)]
        return self._build_batch_reply(receiver_id, receiver, request, has_timed_out, now)

    def _build_batch_reply(
        self,
        receiver_id: int,
        receiver: _ReceiverState,
        request: FetchBatch,
        has_timed_out: bool,
        now: float,
    ) -> ReplyFrames:
        delivery = self._delivery
        start = request.start
        batch = delivery.find_by_token(request.token) if start else None
        if batch is None and request.batch_number is not None:
            batch = delivery.find_by_number(request.batch_number)
            start = 0
            if batch is None:
                return [Rejection(request.id, str(UnknownBatchError(request.batch_number)))]
        elif batch is None:
            if receiver.consumer:
                batch = next(
                    delivery.iter_named_batches(receiver.consumer, request.session, now), None
                )
            else:
                batch = delivery.get_next_batch(request.session)
            start = 0
        chunk = delivery.read_part(batch, start, now) if batch else None
        if batch and chunk:
            vectors, next_start = chunk
            is_redelivery = delivery.assign_batch(batch, receiver_id)
            header = BatchChunk(
                request.id, batch.token, batch.completion, start, next_start, is_redelivery
            )
            header.details = None if start else batch.details
            if not (receiver.has_received_batch or request.session or request.batch_number):
                header.newer_batch_number = self._find_newer_batch(batch, receiver.consumer, now)
            receiver.has_received_batch = True
            return [header, encode_binary(vectors)]
        if self._machine.settings.gate is not None:
            return [Rejection(request.id, "a gate makes no batches; use passed()")]
        failure = delivery.get_failure(request.session, now, receiver.consumer)
        if failure:
            return [Rejection(request.id, failure.message, token=failure.token)]
        return [FetchTimeout(request.id)] if has_timed_out else []

    def _find_newer_batch(self, batch: ClosedBatch, consumer: str, now: float) -> int | None:
        """Return the number of the newest batch that awaits `consumer` from another session."""
        delivery = self._delivery
        waiting_batches = (
            delivery.iter_named_batches(consumer, ANY_SESSION, now)
            if consumer
            else delivery.list_offered_batches()
        )
        numbers = [other.number for other in waiting_batches if other.session != batch.session]
        return max(numbers, default=None)

    def _build_gated_reply(
        self, receiver_id: int, request: FetchGated, has_timed_out: bool
    ) -> ReplyFrames:
        """A reply has the output of one session only."""
        if not (self._machine.is_gating or self._machine.settings.then_gate):
            return [Rejection(request.id, "this box is not a gate; use receive()")]
        outputs = self._delivery.gate_outputs
        output = outputs.peek_output(receiver_id, request.session)
        if not (output or has_timed_out):
            return []
        reply = GatedReply(request.id, 0, [], output.passed.session if output else "")
        frames: list[BytesLike] = []
        reply_bytes = 0
        while (
            output
            and output.passed.session == reply.session
            and reply_bytes < MAX_GATED_REPLY_BYTES
        ):
            outputs.pop_output(receiver_id)
            reply.received_count = output.received_count
            reply.drops += output.drops
            frames.append(encode_binary(output.passed))
            reply_bytes += len(frames[-1]) + FRAME_OVERHEAD_BYTES
            output = outputs.peek_output(receiver_id, request.session)
        return [reply, *frames]


def _format_batch_title(completion: Completion) -> str:
    session = f" of session {completion.session}" if completion.session else ""
    closed = completion.closed[: len("YYYY-MM-DDThh:mm")].replace("T", " ")
    return f"batch {completion.batch}{session} (closed {closed})"
