"""A sender's I/O thread, the only thread that uses its sockets and its retransmit queue.

Python raises KeyboardInterrupt in the main thread only. That thread merely appends to `inbox` and
waits, so wherever it is interrupted, each vector is either completely queued or not at all.
"""

import math
import os
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import zmq

from ..protocol.control import Acknowledgement, DisconnectAck, InputStalled, SenderDisconnect
from ..protocol.endpoints import Endpoint
from ..protocol.errors import BoxError, NoAnswerError, StorageError
from ..protocol.messages import Calibrate, Reset, Trigger
from ..protocol.sockets import POLLIN, POLLOUT, is_ready, try_send
from ..storage.directories import get_journal_directory
from ..storage.quarantine import QuarantineKind, quarantine_vectors
from .connection import POLL_INTERVAL_SECONDS, Connection, to_milliseconds
from .encoding import CopiedRow, FrameEncoder
from .retransmit_queue import RetransmitQueue

BURST_POLL_INTERVAL_SECONDS = 0.001  # between reads of the inbox while vectors keep arriving
OPTIONAL_REPLY_TIMEOUT_SECONDS = 1.0  # for a reply whose absence is no error


@dataclass
class FlushRequest:
    """A caller's wait until at most `max_unacknowledged_bytes` remain queued.

    Attributes
    ----------
    timeout
        Seconds without progress after which the wait fails.
    ends_burst
        Whether no further `send` is expected at once, so that the thread may go idle.
    is_final, caller_failed
        Whether the sender closes afterwards, and whether an exception is the reason.
    result
        Receives None when the wait is over, or the error to raise.
    """

    max_unacknowledged_bytes: int
    timeout: float
    ends_burst: bool = True
    is_final: bool = False
    caller_failed: bool = False
    start_time: float = field(default_factory=monotonic)
    result: SimpleQueue[BoxError | None] = field(default_factory=SimpleQueue)


class Transmitter:
    """Moves the entries of `inbox` through `queue` to the box.

    A caller that appends to `inbox` while `is_idle` must then call `wait_for_flush`, which wakes
    the thread.
    """

    def __init__(
        self, connection: Connection, features_in: Endpoint, encoder: FrameEncoder
    ) -> None:
        self._connection = connection
        self._encoder = encoder
        self._features_address = features_in.address
        socket_type = zmq.PUB if features_in.is_pub_sub else zmq.PUSH
        self._socket = connection.open_socket(socket_type, features_in, {})
        self._send_frame = partial(try_send, self._socket)
        self.inbox: deque[CopiedRow | bytearray | Trigger | Reset | Calibrate | FlushRequest] = (
            deque()
        )
        self.queue = RetransmitQueue(connection.client_id, monotonic())
        self.is_idle = True
        self._is_closed = False
        self._flush_requests: list[FlushRequest] = []
        self._stall: InputStalled | None = None
        self._stall_time = -math.inf
        self._state_check_deadline = -math.inf
        self._wakeup_writer, self._wakeup_reader = _create_wakeup_sockets()
        self._process_id = os.getpid()
        self._thread = threading.Thread(
            target=self._run_thread, name="outlierbox sender", daemon=True
        )
        self._thread.start()

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def wait_for_flush(self, request: FlushRequest) -> None:
        """Block the caller until the thread has read the inbox and `request` is satisfied."""
        if os.getpid() != self._process_id:
            raise ValueError("this Sender belongs to the parent process; make one in the child")
        if self._is_closed or not self._submit_and_wait(request):
            raise ValueError("this Sender is closed")

    def close(self, timeout: float, caller_failed: bool) -> None:
        """Flush, save the unacknowledged vectors, and end the thread. Ctrl-C skips the flush."""
        if self._is_closed or os.getpid() != self._process_id:
            return
        try:
            self._submit_and_wait(
                FlushRequest(0, timeout, is_final=True, caller_failed=caller_failed)
            )
        except KeyboardInterrupt:
            self._submit_and_wait(FlushRequest(0, 0, is_final=True, caller_failed=True))
            raise

    def _submit_and_wait(self, request: FlushRequest) -> bool:
        """Return False if the thread ended without a result for `request`."""
        self.inbox.append(request)
        with suppress(OSError):  # a wakeup is already pending, or the thread has just ended
            self._wakeup_writer.send(b"\0")
        while not (self._is_closed and request.result.empty()):
            try:
                error = request.result.get(timeout=POLL_INTERVAL_SECONDS)
            except Empty:
                continue
            if error:
                raise error
            return True
        return False

    def _run_thread(self) -> None:
        caller_failed = True
        cause = "the Sender's thread has failed"
        try:
            outcome = None
            while outcome is None:
                outcome = self._run_iteration()
            caller_failed, cause = outcome
        finally:
            self._shut_down(caller_failed, cause)

    def _shut_down(self, caller_failed: bool, cause: str) -> None:
        self.is_idle = True
        try:
            self._drain_inbox(monotonic())
            self._save_unacknowledged_vectors(cause)
            self._send_disconnect(caller_failed or self.queue.unacknowledged_bytes > 0)
        finally:
            self._connection.close()
            self._wakeup_writer.close()
            self._wakeup_reader.close()
            self._is_closed = True
            for request in self._flush_requests:
                if request.is_final:
                    request.result.put(None)

    def _run_iteration(self) -> tuple[bool, str] | None:
        """Do all pending work, then poll.

        Once the final request is over, return its `caller_failed` and the cause of closing.
        """
        queue = self.queue
        now = monotonic()
        if queue.pending_errors:  # a reply may withdraw one, and so let a trigger through
            self._read_replies(now)
        is_in_burst = self._drain_inbox(now)
        queue.transmit(self._send_frame, now)
        self._read_replies(now)
        queue.transmit(self._send_frame, now)
        if now >= queue.next_request_time:
            self._connection.send_message(queue.make_ack_request(now))
            if queue.is_blocked:
                self._connection.reconnect_if_disconnected(self._socket)
        for request in self._flush_requests.copy():
            error = self._find_flush_error(request, now)
            if error or self._is_flushed(request, now):
                if request.is_final:
                    return request.caller_failed, str(error or "this Sender was closed")
                self._flush_requests.remove(request)
                request.result.put(error)
        if is_in_burst:
            self._poll_sockets(BURST_POLL_INTERVAL_SECONDS)
        elif self._flush_requests:
            self._poll_sockets(POLL_INTERVAL_SECONDS / 4)
        else:
            self._poll_sockets(queue.next_request_time - now)
        return None

    def _drain_inbox(self, now: float) -> bool:
        """Return whether the caller is in a burst, whose next vectors come without a wakeup."""
        entries: list[Any] = [self.inbox.popleft() for _ in range(len(self.inbox))]
        for entry_type, run in groupby(entries, type):
            run_entries = list(run)
            if entry_type is tuple:  # `CopiedRow`
                run_entries = list(self._encoder.encode_rows(run_entries))
            for entry in run_entries:
                if entry_type is FlushRequest:
                    self._begin_flush(entry, now)
                else:
                    self.queue.enqueue(entry, now)
        if not entries:
            return False
        return not (isinstance(entries[-1], FlushRequest) and entries[-1].ends_burst)

    def _read_replies(self, now: float) -> None:
        while response := self._connection.receive_response():
            if isinstance(response.reply, Acknowledgement):
                self.queue.handle_ack(response.reply, now)
                self._stall = None
            elif isinstance(response.reply, InputStalled):
                self._stall = response.reply
                self._stall_time = now

    def _begin_flush(self, request: FlushRequest, now: float) -> None:
        """Register `request`. A full flush of an empty queue checks that the batch is intact."""
        self._flush_requests.append(request)
        queue = self.queue
        if request.max_unacknowledged_bytes or queue.unacknowledged_bytes:
            return
        if queue.has_vectors_in_open_batch and is_ready(self._socket, POLLOUT):
            self._connection.send_message(queue.make_ack_request(now))
            self._state_check_deadline = now + min(OPTIONAL_REPLY_TIMEOUT_SECONDS, request.timeout)

    def _is_flushed(self, request: FlushRequest, now: float) -> bool:
        if self.queue.unacknowledged_bytes > request.max_unacknowledged_bytes:
            return False
        return (
            request.max_unacknowledged_bytes > 0
            or self.queue.is_last_request_answered
            or now >= self._state_check_deadline
        )

    def _find_flush_error(self, request: FlushRequest, now: float) -> BoxError | None:
        if self.queue.unacknowledged_bytes <= request.max_unacknowledged_bytes:
            return None
        stall = self._stall
        if stall and stall.is_storage_error and self._stall_time > request.start_time:
            return StorageError(f"the box {stall.message}")
        if now - max(self.queue.last_progress_time, request.start_time) < request.timeout:
            return None
        cause = stall.message if stall else self._connection.format_timeout_message(request.timeout)
        return NoAnswerError(f"the box has not confirmed all that was sent: {cause}")

    def _poll_sockets(self, timeout: float) -> None:
        self.is_idle = timeout > BURST_POLL_INTERVAL_SECONDS
        if self.is_idle and self.inbox:  # appended before the caller could see `is_idle`
            timeout = 0
        poll_items: list[tuple[Any, int]] = [(self._wakeup_reader, POLLIN)]
        if self._flush_requests:  # otherwise an acknowledgement can wait for the next iteration
            poll_items.append((self._connection.socket, POLLIN))
        if self.queue.has_unsent_frames:  # never true for PUB, which drops and does not block
            poll_items.append((self._socket, POLLOUT))
        ready = dict(zmq.zmq_poll(poll_items, to_milliseconds(timeout)))
        if self._wakeup_reader.fileno() in ready:
            self._wakeup_reader.recv(4096)

    def _save_unacknowledged_vectors(self, cause: str) -> None:
        """Write one file per queued batch, and add an error with `cause` that names the files."""
        if not self.queue.unacknowledged_bytes:
            return
        batches = list(self.queue.iter_unacknowledged_batches())
        row_count = sum(vectors.row_count for batch in batches for vectors in batch)
        paths: list[Path] = []
        try:
            for batch in batches:
                owner_directory = get_journal_directory(self._features_address)
                paths += quarantine_vectors(QuarantineKind.UNSENT, batch, owner_directory)
            outcome = (
                f"{row_count:,} vectors are saved in {', '.join(map(str, paths))}, which "
                "`outlierbox serve --resume FILE` loads"
            )
        except OSError as error:
            outcome = f"{row_count:,} vectors cannot be saved either: {error}"
        if not row_count:
            outcome = "no trigger was confirmed"
        error_type = StorageError if self._stall and self._stall.is_storage_error else NoAnswerError
        self.queue.pending_errors.append(error_type(f"{cause}; {outcome}"))

    def _send_disconnect(self, failed: bool) -> None:
        """Wait for the reply, so that the box sees this before the caller's next `Sender`."""
        is_box_connected = self._stall or is_ready(self._socket, POLLOUT)
        if is_box_connected and self._connection.send_message(SenderDisconnect(1, failed)):
            deadline = monotonic() + OPTIONAL_REPLY_TIMEOUT_SECONDS
            while response := self._connection.receive_response(deadline - monotonic()):
                if isinstance(response.reply, DisconnectAck):
                    return


def _create_wakeup_sockets() -> tuple[socket.socket, socket.socket]:
    """Return a connected writer and reader. Unlike a ZeroMQ socket, the writer is thread-safe."""
    writer, reader = socket.socketpair()
    writer.setblocking(False)
    if writer.family == socket.AF_INET:  # Windows emulates the pair with TCP
        writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return writer, reader
