"""ZeroMQ socket creation, connection monitoring and non-blocking I/O."""

import errno
import math
import os
import socket as system_socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq

from ..._utils.errors import format_parameter
from .endpoints import Endpoint
from .messages import BytesLike

type Socket = zmq.Socket[bytes]
type SocketOptions = Mapping[Any, Any]

# Builtin integers, because each use of a pyzmq enumeration costs about a microsecond.
NOBLOCK = int(zmq.NOBLOCK)
POLLIN = int(zmq.POLLIN)
POLLOUT = int(zmq.POLLOUT)
_SOURCE_DESCRIPTOR = int(zmq.SRCFD)
_EVENTS_OPENED = int(zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED)
_EVENT_CLOSED = int(zmq.EVENT_DISCONNECTED)
_EVENT_HANDSHAKE_FAILED = int(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
_EVENT_HANDSHAKE_SUCCEEDED = int(zmq.EVENT_HANDSHAKE_SUCCEEDED)
_PEER_TYPES = {
    zmq.PULL: "PUSH",
    zmq.PUSH: "PULL",
    zmq.SUB: "PUB",
    zmq.XPUB: "SUB",
    zmq.ROUTER: "REQ or DEALER",
}

_DEFAULT_OPTIONS: SocketOptions = {
    zmq.LINGER: 0,
    zmq.IMMEDIATE: 1,  # queue nothing for a peer that is not connected
    zmq.RECONNECT_IVL: 25,
    zmq.TCP_KEEPALIVE: 1,  # detects a dead peer; ZMTP heartbeats would also disconnect a slow one
    zmq.TCP_KEEPALIVE_IDLE: 10,
    zmq.TCP_KEEPALIVE_INTVL: 5,
    zmq.TCP_KEEPALIVE_CNT: 2,
}
# Keepalive is suspended while data is unacknowledged, and TCP retransmits for 16 minutes. Only the
# control port shortens that: on a data socket it would also disconnect a peer that reads slowly.
TCP_RETRANSMIT_TIMEOUT_SECONDS = 20.0
RECONNECT_DELAY_SECONDS = 0.1
MIN_ZERO_COPY_BYTES = 1 << 16
UNKNOWN_DESCRIPTOR = -1


class AddressInUseError(OSError):
    """Another program has bound the address."""


def create_socket(context: zmq.Context[Socket], socket_type: int, options: SocketOptions) -> Socket:
    """Return a new socket with the default options, overridden by `options`."""
    socket = context.socket(socket_type)
    for option, value in {**_DEFAULT_OPTIONS, **options}.items():
        socket.set(option, value)
    return socket


def bind_or_connect(socket: Socket, endpoint: Endpoint, is_box: bool) -> None:
    """Attach `socket` to the box's or the client's side of `endpoint`; close it on OSError."""
    socket.set(zmq.IPV6, "[" in endpoint.address)
    # Only a remote host can become unreachable. On a system without TCP_MAXRT, setting it makes
    # ZeroMQ drop every peer.
    if socket.type in (zmq.ROUTER, zmq.DEALER) and not endpoint.is_local:
        socket.set(zmq.TCP_MAXRT, round(1000 * TCP_RETRANSMIT_TIMEOUT_SECONDS))
    should_bind = is_box != endpoint.box_connects
    try:
        if endpoint.address.startswith("ipc://"):
            _check_ipc_path(Path(endpoint.address.removeprefix("ipc://")), should_bind)
        if should_bind:
            socket.bind(endpoint.address)
        else:
            socket.connect(endpoint.address)
    except (zmq.ZMQError, OSError) as error:
        socket.close()
        if error.errno in (zmq.EADDRINUSE, errno.EADDRINUSE):
            raise AddressInUseError(
                f"{endpoint.address} is already in use; stop the box or program that has bound it, "
                f"or choose another {format_parameter('port')} (a box uses five consecutive ports)"
            ) from None
        action = "listen on" if should_bind else "connect to"
        cause = error.strerror if isinstance(error, OSError) else zmq.strerror(error.errno or 0)
        raise OSError(f"cannot {action} {endpoint.address}: {cause}") from None


def _check_ipc_path(path: Path, should_bind: bool) -> None:
    """Allow binding only to a free path or a stale socket file, since ZeroMQ deletes the path."""
    if not (zmq.has("ipc") and hasattr(system_socket, "AF_UNIX")):
        raise OSError(errno.EPROTONOSUPPORT, "this system has no ipc://; use tcp://127.0.0.1:PORT")
    if not (should_bind and os.path.lexists(path)):
        return
    if not path.is_socket():
        raise OSError(errno.EEXIST, "a file of that name exists; choose another path")
    with system_socket.socket(system_socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
        probe.settimeout(1)
        probe.connect(str(path))
        raise OSError(errno.EADDRINUSE, "in use")


class MonitoredSocket:
    """A socket of the box, with the file descriptors of its open connections.

    Create it before `bind_or_connect`, and close it before the socket. Call `read_events` when
    `event_descriptor` is readable, and at `reconnect_time`.

    Attributes
    ----------
    is_connector
        Whether the socket connects, and does not bind.
    disconnect_count
        The number of connections that have closed after a successful handshake.
    event_descriptor
        Readable when a connection has opened or closed. It is much cheaper to poll than the
        monitor socket, and equivalent as long as `read_events` leaves no event unread.
    open_descriptors
        One per connection, as `get_source_descriptor` returns for its frames.
    reconnect_time
        When to reconnect after a peer with the wrong socket type or security mechanism, which
        ZeroMQ would never retry.
    """

    def __init__(self, socket: Socket, endpoint: Endpoint) -> None:
        self.socket = socket
        self.is_connector = endpoint.box_connects
        self.open_descriptors: set[int] = set()
        self.disconnect_count = 0
        self.reconnect_time = math.inf
        self._address = endpoint.address
        self._handshaking_descriptors: list[int] = []
        self._handshake_error = ""
        self._has_reported_handshake = False  # a peer retries many times a second
        events = (
            _EVENTS_OPENED | _EVENT_CLOSED | _EVENT_HANDSHAKE_FAILED | _EVENT_HANDSHAKE_SUCCEEDED
        )
        self._monitor = socket.get_monitor_socket(events)
        self.event_descriptor = int(self._monitor.fileno())
        is_ready(self._monitor, POLLIN)  # the descriptor signals only after one empty poll

    def read_events(self, now: float) -> list[tuple[int, bool]]:
        """Return `(descriptor, is_open)` for each change since the last call; reconnect if due."""
        changes = []
        while is_ready(self._monitor, POLLIN):
            event, descriptor = struct.unpack("=HI", self._monitor.recv_multipart()[0])
            if event == _EVENT_HANDSHAKE_FAILED:
                if self.is_connector:
                    self.reconnect_time = now + RECONNECT_DELAY_SECONDS
            elif event == _EVENT_HANDSHAKE_SUCCEEDED:  # this event names no descriptor
                del self._handshaking_descriptors[-1:]
                self._has_reported_handshake = False
            elif event == _EVENT_CLOSED:
                if descriptor in self._handshaking_descriptors:
                    self._handle_failed_handshake(descriptor, now)
                else:
                    self.disconnect_count += 1
                self.open_descriptors.discard(descriptor)
                changes.append((descriptor, False))
            else:
                self.open_descriptors.add(descriptor)
                self._handshaking_descriptors.append(descriptor)
                changes.append((descriptor, True))
        if now >= self.reconnect_time:
            if not self.open_descriptors:
                reconnect_socket(self.socket, self._address)
            self.reconnect_time = math.inf
        return changes

    def pop_handshake_error(self) -> str:
        """Return an error message once after a peer has failed to connect, and otherwise ""."""
        message, self._handshake_error = self._handshake_error, ""
        return message

    def has_unreceived_output(self) -> bool:
        """Return whether the kernel holds bytes for a peer on ipc://; known only on Linux.

        If the box closes the socket, ZeroMQ makes a peer with a full queue drop those bytes.
        """
        if sys.platform == "linux" and self._address.startswith("ipc://"):
            import fcntl
            import termios

            for descriptor in self.open_descriptors:
                with suppress(OSError):  # it has just closed
                    if any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4))):
                        return True
        return False

    def has_unread_data(self) -> bool:
        """Return whether the kernel has buffered bytes, or ZeroMQ has queued messages."""
        poll_items = [(descriptor, POLLIN) for descriptor in self.open_descriptors]
        with suppress(zmq.ZMQError):  # raised on Windows for a descriptor that has just closed
            if poll_items and zmq.zmq_poll(poll_items, 0):
                return True
        return is_ready(self.socket, POLLIN)

    def close(self) -> None:
        """Stop monitoring. The socket itself stays open."""
        if not self.socket.closed:
            self.socket.disable_monitor()
        self._monitor.close(0)

    def _handle_failed_handshake(self, descriptor: int, now: float) -> None:
        self._handshaking_descriptors.remove(descriptor)
        if self.is_connector:
            self.reconnect_time = now + RECONNECT_DELAY_SECONDS
        if not self._has_reported_handshake:
            self._has_reported_handshake = True
            keys = "an allowed key" if self.socket.get(zmq.CURVE_SERVER) else "no keys"
            self._handshake_error = (
                f"a peer left {self._address} during the handshake; unless it exited, it "
                f"needs a {_PEER_TYPES[zmq.SocketType(int(self.socket.type))]} socket with {keys}"
            )


def reconnect_socket(socket: Socket, address: str) -> None:
    """Replace the connection attempt to `address`, which ZeroMQ may have abandoned."""
    with suppress(zmq.ZMQError):
        socket.disconnect(address)
    socket.connect(address)


def get_source_descriptor(frame: zmq.Frame) -> int:
    """Return the descriptor of the connection that `frame` came on, or `UNKNOWN_DESCRIPTOR`."""
    try:
        return frame.get(_SOURCE_DESCRIPTOR)
    except zmq.ZMQError:
        return UNKNOWN_DESCRIPTOR


def is_ready(socket: Socket, event: int) -> bool:
    """Return whether `socket` is readable (`POLLIN`) or writable (`POLLOUT`) now."""
    return bool(zmq.zmq_poll([(socket, event)], 0))


def try_send(socket: Socket, frame: BytesLike | zmq.Frame) -> bool:
    """Send `frame` without blocking, and return whether it was queued.

    A frame of at least `MIN_ZERO_COPY_BYTES` is not copied, and must not be modified afterwards.
    """
    try:
        socket.send(frame, NOBLOCK, len(frame) < MIN_ZERO_COPY_BYTES)
    except zmq.Again:
        return False
    return True
