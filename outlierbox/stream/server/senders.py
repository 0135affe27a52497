"""The control port's handling of `Sender` clients: connections and acknowledgements."""

import math
from collections.abc import Callable

from ..engine.delivery import BackpressureError
from ..engine.state_machine import BoxStateMachine
from ..protocol.control import (
    NO_REQUEST_ID,
    Acknowledgement,
    DisconnectAck,
    InputStalled,
    SenderDisconnect,
    SenderRequest,
)
from ..protocol.identifiers import (
    ClientRole,
    make_routing_id,
    parse_client_id,
    promises_disconnect,
)

# A sender's control connection may open this much later than its data connection.
CONTROL_CONNECT_TIMEOUT_SECONDS = 1.0


class ConnectedSenders:
    """`send_reply` and each `input_error` are those of `ControlPort`."""

    def __init__(self, machine: BoxStateMachine, send_reply: Callable[..., None]) -> None:
        self._machine = machine
        self._send_reply = send_reply
        self._routing_ids: set[bytes] = set()
        # The last sender that was due an acknowledgement and had no control connection.
        self._expected_routing_id = b""
        self._connect_deadline = -math.inf

    def handle_request(
        self,
        routing_id: bytes,
        request: SenderRequest | None,
        input_error: OSError | None,
        now: float,
    ) -> None:
        """`request` is None for the empty probe that ZeroMQ sends on each new connection."""
        if isinstance(request, SenderDisconnect):
            self._disconnect_sender(routing_id, now, failed=request.failed)
            self._send_reply([routing_id], now, DisconnectAck(request.id))
            return
        if routing_id not in self._routing_ids:
            self._machine.connect_producer(parse_client_id(routing_id), now)
            self._routing_ids.add(routing_id)
        request_id = NO_REQUEST_ID if request is None else request.id
        self._send_ack(routing_id, request_id, input_error, now)

    def handle_connection_loss(self, routing_id: bytes, now: float) -> None:
        """Remove a sender whose connection closed without a `SenderDisconnect`."""
        was_killed = promises_disconnect(parse_client_id(routing_id))
        self._disconnect_sender(routing_id, now, failed=was_killed)

    def send_pending_acks(self, input_error: OSError | None, now: float) -> None:
        """Acknowledge new frames. Unless there is an `input_error`, commit the journal first."""
        for sender_id in self._machine.pop_unacknowledged_senders():
            routing_id = make_routing_id(ClientRole.SENDER, sender_id)
            if routing_id not in self._routing_ids:
                self._expected_routing_id = routing_id
                self._connect_deadline = now + CONTROL_CONNECT_TIMEOUT_SECONDS
            self._send_ack(routing_id, NO_REQUEST_ID, input_error, now)

    def is_awaiting_connection(self, now: float) -> bool:
        """Return whether a sender is due an acknowledgement, and may be about to connect."""
        return self._expected_routing_id not in self._routing_ids and now < self._connect_deadline

    def _disconnect_sender(self, routing_id: bytes, now: float, failed: bool) -> None:
        self._routing_ids.discard(routing_id)
        self._machine.disconnect_producer(parse_client_id(routing_id), now, failed)
        if routing_id == self._expected_routing_id:
            self._connect_deadline = -math.inf

    def _send_ack(
        self, routing_id: bytes, request_id: int, input_error: OSError | None, now: float
    ) -> None:
        """Echo `request_id` only while input is read, as the sender may then retransmit."""
        is_storage_error = bool(input_error) and not isinstance(input_error, BackpressureError)
        stall_reason = ""
        if input_error:
            stall_reason = str(input_error)
        elif self._machine.is_pruning:
            stall_reason = "the box is pruning a batch"
        if not is_storage_error:
            state = self._machine.get_sender_state(parse_client_id(routing_id))
            ack = Acknowledgement(NO_REQUEST_ID if stall_reason else request_id, state)
            self._send_reply([routing_id], now, ack)
        if stall_reason:
            stall = InputStalled(request_id, stall_reason, is_storage_error)
            self._send_reply([routing_id], now, stall)
