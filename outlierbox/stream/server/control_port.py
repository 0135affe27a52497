"""The control port: it serves single requests, and dispatches those of senders and receivers."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec
import zmq

from ..engine.state_machine import BoxStateMachine
from ..engine.status import BoxState
from ..protocol.codec import encode_binary, encode_json
from ..protocol.control import (
    NO_REQUEST_ID,
    Command,
    Peek,
    Ping,
    ReceiverDisconnect,
    ReceiverRequest,
    Request,
    ResendAck,
    ResendRequest,
    SenderDisconnect,
    SenderRequest,
    StatusRequest,
    SummaryReply,
    SummaryRequest,
)
from ..protocol.identifiers import ClientRole, has_role
from ..protocol.messages import BytesLike, Error, Message
from ..protocol.sockets import (
    NOBLOCK,
    POLLIN,
    UNKNOWN_DESCRIPTOR,
    MonitoredSocket,
    get_source_descriptor,
    is_ready,
)
from .receivers import ConnectedReceivers
from .senders import ConnectedSenders
from .set_aside_listing import SetAsideListing

MAX_REQUESTS_PER_ITERATION = 64
MAX_REPLY_ERROR_LENGTH = 1000  # characters
MAX_PENDING_COMMANDS = 1000

type Envelope = list[bytes]
"""The frames before a request's body, which route its reply. The first is the routing ID."""

_decode_request = msgspec.json.Decoder(Request).decode


class ControlPort:
    """Serves the ROUTER socket. `addresses` and `journal_directory` are reported in the status.

    `input_error` is the storage error or backpressure that currently pauses the input, if any.
    The event loop runs `pending_commands`, and replies to each.
    """

    def __init__(
        self,
        machine: BoxStateMachine,
        router: MonitoredSocket,
        has_raw_consumer: Callable[[], bool],
        addresses: dict[str, str],
        journal_directory: Path | None,
    ) -> None:
        self.router = router
        self.senders = ConnectedSenders(machine, self.send_reply)
        self.receivers = ConnectedReceivers(machine, self.send_reply, has_raw_consumer)
        self.input_error: OSError | None = None
        self.pending_commands: deque[tuple[Envelope, Command]] = deque()
        self._machine = machine
        self._socket = router.socket
        self._addresses = addresses
        self._journal_directory = journal_directory
        self._client_descriptors: dict[bytes, int] = {}  # by routing ID, of senders and receivers
        self._set_aside_listing = SetAsideListing(machine.owner_directory)

    def serve_requests(self, now: float) -> None:
        """Handle the queued requests and connection events."""
        for _ in range(MAX_REQUESTS_PER_ITERATION):
            if not is_ready(self._socket, POLLIN):
                break
            *envelope_frames, body = self._socket.recv_multipart(copy=False)
            envelope = [frame.bytes for frame in envelope_frames]
            descriptor = get_source_descriptor(body)
            self._remove_disconnected_clients(now)  # the system may just have reused `descriptor`
            try:
                request = _decode_request(body.buffer) if len(body) else None
                self._dispatch_request(envelope, request, descriptor, now)
            except (msgspec.MsgspecError, ValueError, RecursionError, OSError) as error:
                self.send_error(envelope, error, now)
        self._remove_disconnected_clients(now)

    def send_error(self, envelope: Envelope, error: Exception, now: float) -> None:
        """Reply with the message of `error`, which may quote the request."""
        message = str(error).encode(errors="replace").decode()
        self.send_reply(envelope, now, Error(message[:MAX_REPLY_ERROR_LENGTH]))

    def _dispatch_request(
        self, envelope: Envelope, request: Request | None, descriptor: int, now: float
    ) -> None:
        """`request` is None for the empty probe that ZeroMQ sends on each new connection."""
        routing_id = envelope[0]
        if isinstance(request, StatusRequest):
            self.send_reply(envelope, now, self._encode_status())
        elif isinstance(request, Command):
            if len(self.pending_commands) >= MAX_PENDING_COMMANDS:
                raise ValueError(f"{MAX_PENDING_COMMANDS:,} other commands are waiting")
            self.pending_commands.append((envelope, request))
        elif isinstance(request, SummaryRequest):
            summary = self._machine.get_summary(request.sender_id)
            self.send_reply(envelope, now, SummaryReply(summary))
        elif isinstance(request, ResendRequest):
            message = self._machine.delivery.resend_batch(request.batch_number, now)
            self.send_reply(envelope, now, ResendAck(message))
        elif isinstance(request, Peek):
            reply, vectors = self._machine.peek_rows(request.batch_number, request.start)
            reply.id = request.id
            frames = [encode_binary(vectors)] if vectors and vectors.row_count else []
            self.send_reply(envelope, now, reply, *frames)
        elif _is_from(envelope, ClientRole.SENDER) and isinstance(request, SenderRequest | None):
            self._track_connection(routing_id, request, descriptor)
            self.senders.handle_request(routing_id, request, self.input_error, now)
        elif _is_from(envelope, ClientRole.RECEIVER) and isinstance(
            request, ReceiverRequest | None
        ):
            self._track_connection(routing_id, request, descriptor)
            if descriptor == UNKNOWN_DESCRIPTOR:  # a killed receiver must not compete with this one
                self._ping_unidentified_clients(now)
            self.receivers.handle_request(routing_id, request, now)
        elif request is not None:
            raise ValueError("this type of request needs the routing ID of a Sender or a Receiver")
        if descriptor != UNKNOWN_DESCRIPTOR and descriptor not in self.router.open_descriptors:
            self._remove_client(routing_id, now)  # it disconnected after sending the request

    def _encode_status(self) -> bytes:
        status = self._machine.get_status()
        status.set_aside_files = [
            file
            for file in self._set_aside_listing.list_files()
            if Path(file.path).name not in self._machine.restored_file_names
        ]
        status.endpoints = self._addresses
        if self._journal_directory is not None:
            status.journal_directory = str(self._journal_directory)
        if self.input_error:
            status.state = BoxState.PAUSED
            status.last_error = str(self.input_error)
        return status.to_json()

    def _track_connection(
        self, routing_id: bytes, request: Request | None, descriptor: int
    ) -> None:
        if isinstance(request, SenderDisconnect | ReceiverDisconnect):
            self._client_descriptors.pop(routing_id, None)
        else:
            self._client_descriptors[routing_id] = descriptor

    def _remove_disconnected_clients(self, now: float) -> None:
        events = self.router.read_events(now)
        closed_descriptors = {descriptor for descriptor, is_open in events if not is_open}
        for routing_id, descriptor in list(self._client_descriptors.items()):
            if descriptor in closed_descriptors:
                self._remove_client(routing_id, now)
        if closed_descriptors:
            self._ping_unidentified_clients(now)

    def _ping_unidentified_clients(self, now: float) -> None:
        """Remove disconnected clients whose frames name no connection, as on macOS with ipc://."""
        for routing_id, descriptor in list(self._client_descriptors.items()):
            if descriptor == UNKNOWN_DESCRIPTOR:
                self.send_reply([routing_id], now, Ping(NO_REQUEST_ID))

    def _remove_client(self, routing_id: bytes, now: float) -> None:
        if self._client_descriptors.pop(routing_id, None) is None:
            return
        if has_role(routing_id, ClientRole.SENDER):
            self.senders.handle_connection_loss(routing_id, now)
        else:
            self.receivers.remove_receiver(routing_id)

    def send_reply(self, envelope: Envelope, now: float, *parts: Message | BytesLike) -> None:
        """Send `parts` as one multipart message, without blocking."""
        frames = [encode_json(part) if isinstance(part, Message) else part for part in parts]
        try:
            self._socket.send_multipart([*envelope, *frames], NOBLOCK, copy=False)
        except zmq.Again:
            pass  # the client's queue is full; it can repeat its request
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self._remove_client(envelope[0], now)


def _is_from(envelope: Envelope, role: ClientRole) -> bool:
    """Return whether the request came directly from a DEALER socket with `role`."""
    return len(envelope) == 1 and has_role(envelope[0], role)
