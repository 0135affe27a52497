"""Creation of the box's sockets, with the options that each type needs."""

from contextlib import ExitStack

import zmq

from ..protocol.endpoints import Endpoint
from ..protocol.keys import KeyAuthenticator
from ..protocol.limits import MIB
from ..protocol.sockets import (
    MonitoredSocket,
    Socket,
    SocketOptions,
    bind_or_connect,
    create_socket,
)
from .inputs import RECEIVE_HIGH_WATER_MARK
from .raw_outputs import OutputSocket

LINGER_MILLISECONDS = 200
SEND_HIGH_WATER_MARK = 64  # messages
MAX_REQUEST_BYTES = 1 << 16
MAX_SUBSCRIPTION_BYTES = 4096
MIN_DISCONNECT_MESSAGE_BYTES = 256 * MIB


class SocketFactory:
    """Opens sockets in a new ZeroMQ context, and registers their cleanup with `resources`."""

    def __init__(self, resources: ExitStack, authenticator: KeyAuthenticator | None) -> None:
        self._resources = resources
        self._context: zmq.Context[Socket] = zmq.Context()
        resources.callback(self._context.term)
        self._curve_options: SocketOptions = {}
        if authenticator:
            self._curve_options = authenticator.socket_options
            authenticator.start_thread(self._context)

    def open_input(self, endpoint: Endpoint, max_message: int) -> MonitoredSocket:
        """Return a PULL or SUB socket for messages of up to `max_message` bytes."""
        # ZeroMQ enforces its limit by disconnecting silently. It is set far above `max_message`,
        # which the decoder enforces with an error message.
        disconnect_bytes = max(MIN_DISCONNECT_MESSAGE_BYTES, 4 * max_message)
        # When an ipc:// peer closes while the queue is full, ZeroMQ drops the peer's last messages
        # (zeromq/libzmq#4660). 0 means no limit.
        high_water_mark = 0 if endpoint.address.startswith("ipc://") else RECEIVE_HIGH_WATER_MARK
        options = {zmq.RCVHWM: high_water_mark, zmq.MAXMSGSIZE: disconnect_bytes}
        if endpoint.is_pub_sub:
            return self._open_socket(zmq.SUB, endpoint, {**options, zmq.SUBSCRIBE: b""})
        return self._open_socket(zmq.PULL, endpoint, options)

    def open_output(self, endpoint: Endpoint) -> OutputSocket:
        """Return a PUSH socket, or an XPUB socket that never drops a message."""
        options = {
            zmq.LINGER: LINGER_MILLISECONDS,
            zmq.SNDHWM: SEND_HIGH_WATER_MARK,
            zmq.MAXMSGSIZE: MAX_SUBSCRIPTION_BYTES,
        }
        if endpoint.is_pub_sub:
            options[zmq.XPUB_NODROP] = 1
        socket_type = zmq.XPUB if endpoint.is_pub_sub else zmq.PUSH
        return OutputSocket(self._open_socket(socket_type, endpoint, options))

    def open_router(self, endpoint: Endpoint) -> MonitoredSocket:
        """Return the socket of the control port."""
        options = {
            zmq.ROUTER_MANDATORY: 1,
            zmq.ROUTER_HANDOVER: 1,
            zmq.LINGER: LINGER_MILLISECONDS,
            zmq.MAXMSGSIZE: MAX_REQUEST_BYTES,
        }
        return self._open_socket(zmq.ROUTER, endpoint, options)

    def connect_in_process(self, router: MonitoredSocket) -> Socket:
        """Return a socket for requests to `router` from this process, which needs no key."""
        router.socket.bind("inproc://control")
        options = {zmq.REQ_RELAXED: 1, zmq.REQ_CORRELATE: 1}  # Ctrl-C may interrupt a request
        socket = self._resources.enter_context(create_socket(self._context, zmq.REQ, options))
        socket.connect("inproc://control")
        return socket

    def open_stop_pair(self) -> tuple[Socket, Socket]:
        """Return a connected reader and writer, with which another thread stops the event loop."""
        reader = self._resources.enter_context(self._context.socket(zmq.PAIR))
        writer = self._resources.enter_context(self._context.socket(zmq.PAIR))
        reader.bind("inproc://stop")
        writer.connect("inproc://stop")
        return reader, writer

    def _open_socket(
        self, socket_type: int, endpoint: Endpoint, options: SocketOptions
    ) -> MonitoredSocket:
        socket = create_socket(self._context, socket_type, {**self._curve_options, **options})
        self._resources.enter_context(socket)
        monitored = MonitoredSocket(socket, endpoint)
        self._resources.callback(monitored.close)
        bind_or_connect(socket, endpoint, is_box=True)
        return monitored
