"""A client's sockets, and single requests to the control port."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import closing
from time import monotonic
from typing import Any, NamedTuple, TypedDict, Unpack

import msgspec
import zmq

from ..._utils.errors import InvalidParameterError
from ..._utils.formatting import escape_control_characters
from ..._utils.types import PathLike
from ...core import RuleLike
from ...core.table import ColumnName
from ..protocol.codec import encode_json
from ..protocol.control import (
    AnyReply,
    CommandAck,
    Reprune,
    RepruneAck,
    ResendAck,
    ResendRequest,
    Restore,
    SetRule,
    StatusRequest,
    make_rule_fields,
)
from ..protocol.endpoints import DEFAULT_PORT, LOOPBACK, Endpoint
from ..protocol.errors import NoAnswerError, RefusedError, StorageError
from ..protocol.identifiers import ClientRole, generate_client_id, make_routing_id
from ..protocol.keys import load_client_options
from ..protocol.messages import Completion, Error, Message, Reset, SetAside
from ..protocol.sockets import (
    POLLIN,
    POLLOUT,
    Socket,
    SocketOptions,
    bind_or_connect,
    create_socket,
    is_ready,
    reconnect_socket,
    try_send,
)

RECONNECT_INTERVAL_SECONDS = 2.0
CONNECT_TIMEOUT_SECONDS = 3.0
PRUNING_TIMEOUT_SECONDS = 600.0  # for a command that reads a whole batch
# Between two polls, Windows delivers Ctrl-C and a `Receiver` call detects that it was superseded.
POLL_INTERVAL_SECONDS = 0.1

_RCVMORE = int(zmq.RCVMORE)
_decode_reply = msgspec.json.Decoder(AnyReply).decode


class ConnectionOptions(TypedDict, total=False):
    """The address and the keys of a box's control port, as `Receiver` documents them."""

    port: int
    host: str
    control: str | None
    key: PathLike | None
    box_key: PathLike | None


class Response(NamedTuple):
    """A decoded reply, and the binary frames that follow it in the same multipart message."""

    reply: AnyReply
    frames: list[memoryview]


class Connection:
    """A ZeroMQ context with a DEALER `socket` to the control port at `address`.

    With a `role`, the box tracks the client by `client_id`; without one, it only serves requests.
    """

    def __init__(
        self,
        role: ClientRole | None = None,
        port: int = DEFAULT_PORT,
        host: str = LOOPBACK,
        control: str | None = None,
        key: PathLike | None = None,
        box_key: PathLike | None = None,
        consumer: str = "",
    ) -> None:
        self._curve_options = load_client_options(key, box_key)
        endpoint = Endpoint.parse("control", control, host, port)
        self.address = endpoint.address
        self.client_id = generate_client_id()
        self._context: zmq.Context[Socket] = zmq.Context()
        self._endpoints: dict[Socket, Endpoint] = {}
        self._connect_times: dict[Socket, float] = {}
        options: SocketOptions = {}
        if role is not None:
            options = {
                zmq.ROUTING_ID: make_routing_id(role, self.client_id, consumer),
                zmq.PROBE_ROUTER: 1,
                # IMMEDIATE discards replies that a box sent just before it stopped. A sender
                # needs those.
                zmq.IMMEDIATE: role is not ClientRole.SENDER,
            }
        self.socket = self.open_socket(zmq.DEALER, endpoint, options)

    def open_socket(self, socket_type: int, endpoint: Endpoint, options: SocketOptions) -> Socket:
        """Return a socket on the client's side of `endpoint`, which `close` also closes."""
        socket = create_socket(self._context, socket_type, {**self._curve_options, **options})
        self._endpoints[socket] = endpoint
        self._connect_times[socket] = monotonic()
        try:
            bind_or_connect(socket, endpoint, is_box=False)
        except OSError:
            self.close()
            raise
        return socket

    def wait_until_connected(self, timeout: float) -> bool:
        """Return whether the control socket became writable within `timeout` seconds."""
        return bool(self.socket.poll(to_milliseconds(timeout), POLLOUT))

    def send_message(self, message: Message) -> bool:
        """Send `message` without blocking. Return False if no box is connected."""
        return try_send(self.socket, encode_json(message))

    def receive_response(
        self, timeout: float = 0.0, check_cancelled: Callable[[], None] = lambda: None
    ) -> Response | None:
        """Return the next response, or None if none arrives within `timeout` seconds.

        If `check_cancelled` raises after the wait, the response stays in the socket.
        """
        while self.socket.get(_RCVMORE):  # the rest of a response that Ctrl-C interrupted
            self.socket.recv(copy=False)
        is_readable = zmq.zmq_poll([(self.socket, POLLIN)], to_milliseconds(timeout))
        check_cancelled()
        if not is_readable:
            self.reconnect_if_disconnected(self.socket)
            return None
        frames = [self.socket.recv(copy=False)]
        while frames[-1].more:
            frames.append(self.socket.recv(copy=False))
        return Response(_decode_reply(frames[0].buffer), [frame.buffer for frame in frames[1:]])

    def send_request(
        self, message: Message, timeout: float, check_cancelled: Callable[[], None] = lambda: None
    ) -> list[bytes]:
        """Send `message` and return the frames of the reply, or raise NoAnswerError.

        After that error the reply may still arrive, so the connection must not be reused.
        """
        connect_timeout = min(timeout, CONNECT_TIMEOUT_SECONDS)  # only the reply can take long
        if not (self.wait_until_connected(connect_timeout) and self.send_message(message)):
            raise NoAnswerError(self.format_timeout_message(connect_timeout))
        deadline = monotonic() + timeout
        while not self.socket.poll(
            to_milliseconds(min(deadline - monotonic(), POLL_INTERVAL_SECONDS))
        ):
            check_cancelled()
            if monotonic() >= deadline:
                raise NoAnswerError(self.format_timeout_message(timeout))
        return self.socket.recv_multipart()

    def format_timeout_message(self, timeout: float) -> str:
        """Describe the possible causes of `timeout` seconds without any reply."""
        key_problem = "has other keys" if self._curve_options else "needs keys"
        return (
            f"no answer from {self.address} in {timeout:g} s; "
            f"the box is not running, or {key_problem}"
        )

    def reconnect_if_disconnected(self, socket: Socket) -> None:
        """Reconnect an idle `socket` without a peer, at most once per reconnect interval.

        ZeroMQ never retries a box with the wrong security mechanism, although that box may be
        restarted with the right one.
        """
        now = monotonic()
        if now <= self._connect_times[socket] + RECONNECT_INTERVAL_SECONDS:
            return
        self._connect_times[socket] = now
        endpoint = self._endpoints[socket]
        if not (endpoint.box_connects or is_ready(socket, POLLOUT)):
            reconnect_socket(socket, endpoint.address)

    def close(self) -> None:
        """Close all sockets and the context."""
        for socket in self._endpoints:
            socket.close()
        self._context.term()


def request_status(timeout: float = 3.0, **options: Unpack[ConnectionOptions]) -> dict[str, Any]:
    """Return the status of a running box, as the JSON object of docs/protocol.md."""
    status: dict[str, Any] = msgspec.json.decode(_request_once(StatusRequest(), timeout, options))
    return status


def request_reset(timeout: float = 30.0, **options: Unpack[ConnectionOptions]) -> SetAside:
    """Make a running box move its buffered vectors to a set-aside file."""
    reply = _decode_reply(_request_once(Reset(), timeout, options))
    if isinstance(reply, Error):
        cause = escape_control_characters(reply.message)
        raise StorageError(f"the box cannot set its buffer aside: {cause}")
    assert isinstance(reply, SetAside)
    return reply


def request_resend(
    batch_number: int, timeout: float = 30.0, **options: Unpack[ConnectionOptions]
) -> str:
    """Make a running box offer a batch again, and return its confirmation message."""
    reply = send_command(ResendRequest(batch_number), ResendAck, timeout, options)
    return escape_control_characters(reply.message)


def request_set_rule(
    rule: RuleLike | None = None,
    *,
    exempt: Sequence[ColumnName] | None = None,
    per_class: bool | None = None,
    whole_groups: bool | None = None,
    timeout: float = 30.0,
    **options: Unpack[ConnectionOptions],
) -> str:
    """Change the pruning settings of a running box, and return its confirmation message."""
    request = SetRule(**make_rule_fields(rule, exempt, per_class, whole_groups))
    return escape_control_characters(send_command(request, CommandAck, timeout, options).message)


def request_reprune(
    batch_number: int,
    rule: RuleLike | None = None,
    *,
    exempt: Sequence[ColumnName] | None = None,
    per_class: bool | None = None,
    whole_groups: bool | None = None,
    timeout: float = PRUNING_TIMEOUT_SECONDS,
    **options: Unpack[ConnectionOptions],
) -> Completion:
    """Make a running box prune a batch again, and return the completion of the new batch."""
    fields = make_rule_fields(rule, exempt, per_class, whole_groups)
    request = Reprune(batch_number=operator.index(batch_number), **fields)
    return send_command(request, RepruneAck, timeout, options).completion


def request_restore(
    path: PathLike, timeout: float = PRUNING_TIMEOUT_SECONDS, **options: Unpack[ConnectionOptions]
) -> str:
    """Make a running box add one of its set-aside files to the open batch. Return its message."""
    reply = send_command(Restore(str(path)), CommandAck, timeout, options)
    return escape_control_characters(reply.message)


def send_command[R](
    message: Message, reply_type: type[R], timeout: float, options: ConnectionOptions
) -> R:
    """Send `message` on a new connection, and return the reply or raise RefusedError."""
    return parse_reply(_request_once(message, timeout, options), reply_type)


def parse_reply[R](frame: bytes, reply_type: type[R]) -> R:
    """Decode a reply of `reply_type`, or raise RefusedError for an error reply."""
    reply = _decode_reply(frame)
    if isinstance(reply, Error):
        raise RefusedError(escape_control_characters(reply.message))
    assert isinstance(reply, reply_type)
    return reply


def _request_once(message: Message, timeout: float, options: ConnectionOptions) -> bytes:
    with closing(Connection(**options)) as connection:
        return connection.send_request(message, timeout)[0]


def validate_session_name(session: str | int | None, parameter: str = "session") -> str:
    """Return `session` as its wire text, which is empty for None."""
    if session is None:
        return ""
    name = str(session)
    if not name.strip() or not name.isprintable():
        raise InvalidParameterError(
            parameter, f"must be a printable name such as 'S01', or None, got {session!r}"
        )
    return name


def is_clean_exit(error: BaseException | None) -> bool:
    """Return whether a `with` block ended without an exception, or with `sys.exit(0)`."""
    return error is None or (isinstance(error, SystemExit) and not error.code)


def to_milliseconds(seconds: float) -> int:
    """Convert a timeout for `zmq_poll`, to which a negative value would mean no limit."""
    return max(math.ceil(1000 * seconds), 0)
