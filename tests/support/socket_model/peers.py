"""A box process on TCP or IPC, and the model's clients that use only pyzmq, JSON and struct."""

import json
import os
import struct
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import zmq

import outlierbox as ob
from tests.support.boxes import ServerProcess, find_free_port

TIMEOUT_SECONDS = 15
SOCKET_ROLES = ["features_in", "stimulations_in", "features_out", "stimulations_out", "control"]
RECONNECT_INTERVAL_MILLISECONDS = 5
CAN_LIMIT_FILE_SIZE = sys.platform == "linux"

# "Binary messages" in docs/protocol.md.
BINARY_HEADER = struct.Struct("<3sBBB2xIIQQQ")
HAS_TIMES = 1


class ModelBox:
    """An `outlierbox serve` process with its own state directory.

    Attributes
    ----------
    expected_refusal_count : int
        The number of messages since the last start that the box must have refused.
    """

    def __init__(self, directory, transport, *arguments):
        port = find_free_port()
        self.addresses = {
            role: f"ipc://{directory}/{offset}"
            if transport == "ipc"
            else f"tcp://127.0.0.1:{port + offset}"
            for offset, role in enumerate(SOCKET_ROLES)
        }
        for role, address in self.addresses.items():
            arguments += (f"--{role.replace('_', '-')}", address)
        self.state_directory = directory / "state"
        self.expected_refusal_count = 0
        environment = os.environ | {"OUTLIERBOX_STATE": str(self.state_directory)}
        self._server = ServerProcess(directory / "log", *arguments, port=port, env=environment)
        self._control = RawClient(self, zmq.REQ, ["control"])

    def send_request(self, **message):
        """Send `message` to the control port, and return the reply."""
        socket = self._control.sockets["control"]
        socket.send_json(message)
        return socket.recv_json()

    def get_status(self):
        return self.send_request(type="status")

    def open_sender(self, session):
        addresses = {role: self.addresses[role] for role in ("features_in", "control")}
        return ob.Sender(session=session, timeout=TIMEOUT_SECONDS, **addresses)

    def open_receiver(self, **options):
        return ob.Receiver(control=self.addresses["control"], **options)

    def restart(self, is_clean):
        """Stop the box with Ctrl-C or else kill it, and start it again."""
        self._control.close()
        if is_clean:
            assert self._server.stop() == 0, self.read_log()
        else:
            self._server.kill()
        self._server.start()
        self._control = RawClient(self, zmq.REQ, ["control"])
        self.expected_refusal_count = 0

    @contextmanager
    def suspend_process(self):
        """Let input accumulate in all sockets, as when the system deschedules the box."""
        process = psutil.Process(self._server.process.pid)
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    @contextmanager
    def limit_file_size(self, max_bytes):
        """Simulate a full disk: every write past `max_bytes` of a file fails."""
        process = psutil.Process(self._server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (max_bytes, psutil.RLIM_INFINITY))
        try:
            yield
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))

    def read_log(self):
        return self._server.log_path.read_text("utf-8", "replace")

    def close(self):
        self._control.close()
        self._server.kill()


class RawClient:
    """Sockets that connect in the order of `roles`, and are disconnected when `close` returns."""

    def __init__(self, box, socket_type, roles, **options):
        self._context = zmq.Context()
        self.sockets = {}
        for role in roles:
            socket = self._context.socket(socket_type)
            socket.rcvtimeo = socket.sndtimeo = 1000 * TIMEOUT_SECONDS
            socket.reconnect_ivl = RECONNECT_INTERVAL_MILLISECONDS
            for name, value in options.items():
                setattr(socket, name, value)
            socket.connect(box.addresses[role])
            self.sockets[role] = socket

    def close(self, linger_seconds=0):
        self._context.destroy(linger=1000 * linger_seconds)


class RawProducer(RawClient):
    """With `is_immediate`, the constructor waits for the handshakes."""

    def __init__(self, box, rng, is_binary, is_immediate=False):
        roles = rng.sample(["features_in", "stimulations_in"], 2)
        super().__init__(box, zmq.PUSH, roles, sndhwm=0, immediate=is_immediate)
        self._rng = rng
        self._is_binary = is_binary
        for socket in self.sockets.values():
            assert socket.poll(1000 * TIMEOUT_SECONDS, zmq.POLLOUT), "the box did not accept"

    def send_message(self, role, **fields):
        """Send one JSON message, without the fields that are None."""
        message = {name: value for name, value in fields.items() if value is not None}
        self.sockets[role].send(json.dumps(message).encode())

    def send_vectors(self, X, times, session):
        if not self._is_binary:
            for values, time in zip(X.tolist(), times.tolist(), strict=True):
                self.send_message(
                    "features_in", type="features", values=values, time=time, session=session
                )
            return
        rows_per_frame = self._rng.choice([1, 16, 1000])
        metadata = json.dumps({"session": session}).encode() if session else b""
        for start in range(0, len(X), rows_per_frame):
            rows = slice(start, start + rows_per_frame)
            header = BINARY_HEADER.pack(b"OBX", 1, 8, HAS_TIMES, *X[rows].shape, 0, 0, 0)
            frame = header + X[rows].tobytes() + times[rows].tobytes() + metadata
            self.sockets["features_in"].send(frame)


class RawConsumer(RawClient):
    """`handle_notification` is called with each message on P+3 that is not a completion."""

    def __init__(self, box, roles, handle_notification):
        super().__init__(box, zmq.PULL, roles)
        self._handle_notification = handle_notification

    def read_notification(self):
        message = self.sockets["stimulations_out"].recv_json()
        if "batch" not in message:
            self._handle_notification(message)
        return message

    def read_completion(self):
        message = self.read_notification()
        while "batch" not in message:
            message = self.read_notification()
        return message

    def read_vectors(self, count):
        """Return the batch numbers, the indices and the values of the next `count` vectors."""
        batch_numbers, indices, rows = [], [], []
        while len(rows) < count and len(set(batch_numbers)) <= 1:
            batch_number, frame_indices, frame_rows = decode_output_frame(
                self.sockets["features_out"].recv()
            )
            batch_numbers.append(batch_number)
            indices += frame_indices
            rows += frame_rows
        return set(batch_numbers), indices, rows


def decode_output_frame(frame):
    """Return the batch number, the indices and the rows of a JSON or binary frame, as lists."""
    if not frame.startswith(b"OBX"):
        message = json.loads(frame)
        return message.get("batch"), [message["index"]], [message["values"]]
    _, _, _, flags, row_count, column_count, batch_number, _, _ = BINARY_HEADER.unpack_from(frame)
    values = np.frombuffer(frame, "<f8", row_count * column_count, BINARY_HEADER.size)
    index_offset = BINARY_HEADER.size + values.nbytes + 8 * row_count * (flags & HAS_TIMES)
    indices = np.frombuffer(frame, "<i8", row_count, index_offset)
    return batch_number, indices.tolist(), values.reshape(row_count, column_count).tolist()
