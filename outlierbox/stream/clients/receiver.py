"""`Receiver`: complete batches from a box, or the output of its gate."""

import atexit
import logging
import math
import operator
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from time import monotonic, sleep
from typing import NamedTuple, Self

from ..._utils.errors import InvalidParameterError
from ..._utils.formatting import escape_control_characters
from ..._utils.types import PathLike
from ...core import PruningWarning, RuleLike
from ...core.table import ColumnName
from ..protocol.codec import decode_binary
from ..protocol.control import (
    NO_REQUEST_ID,
    NO_TOKEN,
    BatchChunk,
    BatchesExpired,
    ConnectAck,
    FetchBatch,
    FetchGated,
    GatedReply,
    ReceiverDisconnect,
    ReceiverRequest,
    Rejection,
    Reply,
    Reprune,
    RepruneAck,
    make_rule_fields,
)
from ..protocol.endpoints import DEFAULT_PORT, LOOPBACK
from ..protocol.errors import RefusedError
from ..protocol.identifiers import MAX_CONSUMER_NAME_BYTES, ClientRole
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS
from .batch import Batch, BatchBuilder
from .connection import (
    POLL_INTERVAL_SECONDS,
    PRUNING_TIMEOUT_SECONDS,
    Connection,
    ConnectionOptions,
    Response,
    is_clean_exit,
    parse_reply,
    validate_session_name,
)

GATE_REQUEST_TIMEOUT_SECONDS = 0.25  # for which the box keeps one `FetchGated` open
REPLY_TIMEOUT_SECONDS = 2.0  # for a running box to reply
REPRUNED_BATCH_TIMEOUT_SECONDS = 30.0
MIN_TIMEOUT_SECONDS = 0.005  # so that a timeout of 0 still allows one round trip
# A transient rejection is retried, because the box may not yet know that another consumer left.
REJECTION_RETRY_DURATION_SECONDS = 0.5
REJECTION_RETRY_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class _UnconfirmedDelivery(NamedTuple):
    """A batch, or the error of a failed trigger, that the caller got and has not yet confirmed."""

    token: int = NO_TOKEN
    batch_number: int | None = None  # None for an error
    request_id: int = NO_REQUEST_ID


class _PendingGateRequest(NamedTuple):
    """A request whose reply is too old to use after `expiry_time`."""

    request: FetchGated
    expiry_time: float


# The deliveries of receivers that were garbage-collected without `close`, by address, session
# and consumer. The next `receive` of any receiver with that key in this process confirms them.
_orphaned_deliveries: dict[tuple[str, str, str], _UnconfirmedDelivery] = {}


class Receiver:
    """Receive pruned batches from a box, or the vectors that its gate passes.

    A batch is confirmed by the next `receive`, by `close`, or by leaving the `with` block without
    an exception. Until then the box keeps it on offer, so train inside the `with` block.

    Parameters
    ----------
    port : int, default 5560
        The first of the box's five ports.
    session : str, optional
        Receive only the batches of this session, including those whose offer has expired,
        and only the gate output that was sent under this name.
    consumer : str, optional
        A name for this consumer. Each name gets each batch once, independently of the others.
        Without one, this is the default consumer, to which raw sockets also belong.
    host : str, default "127.0.0.1"
        The address of the box.
    control : str, optional
        The box's control endpoint, if it does not use the default port.
    key, box_key : path, optional
        This client's secret key file and the box's public key file, if the box uses keys.

    Raises
    ------
    ValueError
        If a parameter is invalid.

    Examples
    --------
    >>> with Receiver() as receiver:  # doctest: +SKIP
    ...     batch = receiver.receive(timeout=30)
    ...     classifier.fit(batch.values, batch.labels)
    """

    def __init__(
        self,
        port: int = DEFAULT_PORT,
        *,
        session: str | None = None,
        consumer: str | None = None,
        host: str = LOOPBACK,
        control: str | None = None,
        key: PathLike | None = None,
        box_key: PathLike | None = None,
    ) -> None:
        self._session = validate_session_name(session)
        consumer = validate_session_name(consumer, "consumer")
        if len(consumer.encode()) > MAX_CONSUMER_NAME_BYTES:
            problem = f"must have at most {MAX_CONSUMER_NAME_BYTES} bytes, got {consumer!r:.60}"
            raise InvalidParameterError("consumer", problem)
        self._options = ConnectionOptions(
            port=port, host=host, control=control, key=key, box_key=box_key
        )
        connection = Connection(ClientRole.RECEIVER, consumer=consumer, **self._options)
        self._channel = _RequestChannel(connection, self._session, consumer)
        self._pending_gate_request: _PendingGateRequest | None = None
        self._finalizer = weakref.finalize(self, self._channel.close_orphaned)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._close_channel(confirm_batch=is_clean_exit(error))

    def close(self) -> None:
        """Confirm the last batch and disconnect. Any thread may call this."""
        self._close_channel(confirm_batch=True)

    def receive(self, timeout: float | None = None) -> Batch:
        """Confirm the previous batch, and return the next one.

        Parameters
        ----------
        timeout : float, optional
            Seconds to wait for the start of a batch. By default there is no limit.

        Returns
        -------
        batch : Batch
            The oldest batch on offer, complete.

        Raises
        ------
        TimeoutError
            If no batch starts within `timeout`.
        RefusedError
            If the batch cannot be pruned, a second consumer is connected, or the box is a gate.
        ValueError
            If the receiver is closed, or another thread has called it during this call.

        Warns
        -----
        PruningWarning
            If fewer than half of the vectors are kept, or a class is emptied.
        UserWarning
            If expired batches are skipped, or an earlier consumer got this batch without
            confirming it.
        """
        return self._receive_batch(timeout)

    def reprune_batch(
        self,
        number: int,
        rule: RuleLike | None = None,
        *,
        exempt: Sequence[ColumnName] | None = None,
        per_class: bool | None = None,
        whole_groups: bool | None = None,
    ) -> Batch:
        """Make the box prune the received vectors of a batch again, and return the new batch.

        Like `receive`, this confirms the previous batch. Other consumers get the new batch too.

        Parameters
        ----------
        number : int
            The number of a batch that the box still stores.
        rule, exempt, per_class, whole_groups : optional
            As for `Box`. An omitted setting is that of batch `number`.

        Returns
        -------
        batch : Batch
            A batch of the same session, with `source_batch` equal to `number`.

        Raises
        ------
        ValueError
            If `rule` is invalid.
        RefusedError
            If the box has no such batch, it is not of `session`, or a setting does not suit it.
        """
        fields = make_rule_fields(rule, exempt, per_class, whole_groups)
        request = Reprune(batch_number=operator.index(number), session=self._session, **fields)
        completion = parse_reply(
            self._channel.send_command(request, self._options), RepruneAck
        ).completion
        return self._receive_batch(REPRUNED_BATCH_TIMEOUT_SECONDS, completion.batch)

    def cancel_call(self) -> None:
        """Make a call that blocks in another thread raise ValueError. It confirms no batch."""
        self._channel.cancel_call()

    def release_batch(self) -> None:
        """Leave the last batch unconfirmed, so that the next `receive` returns it again."""
        with self._channel.begin_call():
            self._channel.unconfirmed = _UnconfirmedDelivery()

    def passed(self, timeout: float | None = None) -> Batch:
        """Return the output of the gate since the last call.

        Parameters
        ----------
        timeout : float, optional
            Seconds to wait for the gate to check a vector. By default there is no limit.

        Returns
        -------
        batch : Batch
            At least one vector, in `values` or in `dropped`. `index` counts all vectors that the
            gate has received, from 0.

        Raises
        ------
        TimeoutError
            If the gate checks no vector within `timeout`.
        RefusedError
            If the box is not a gate.
        ValueError
            If the receiver is closed, or another thread has called it during this call.
        """
        with self._channel.begin_call():
            reply, frames = self._fetch_gate_output(timeout)
        assert isinstance(reply, GatedReply)
        chunks = [decode_binary(frame) for frame in frames]
        template_chunk = max(chunks, key=lambda chunk: chunk.itemsize)
        builder = BatchBuilder(sum(chunk.row_count for chunk in chunks), template_chunk)
        for chunk in chunks:
            builder.add_chunk(chunk)
        return builder.build_gate_batch(reply.received_count, reply.drops, reply.session)

    def _receive_batch(self, timeout: float | None, batch_number: int | None = None) -> Batch:
        channel = self._channel
        with channel.begin_call():
            channel.adopt_orphaned_delivery()
            try:
                header, batch = self._fetch_batch(timeout, batch_number)
            finally:
                while channel.expiry_warnings:
                    warnings.warn(channel.expiry_warnings.pop(0), stacklevel=3)
            if header.completion.warning:
                message = escape_control_characters(header.completion.warning)
                warnings.warn(message, PruningWarning, stacklevel=3)
            if header.is_redelivery:
                warnings.warn(
                    f"{batch}: this batch was given to an earlier consumer, "
                    "which failed or did not close()",
                    stacklevel=3,
                )
            if header.newer_batch_number:
                warnings.warn(
                    f"{batch}: the newer batch {header.newer_batch_number} of another session "
                    "waits too; give session= to receive only one subject's batches",
                    stacklevel=3,
                )
            channel.unconfirmed = _UnconfirmedDelivery(header.token, batch.number, header.id)
            return batch

    def _fetch_gate_output(self, timeout: float | None) -> Response:
        channel = self._channel
        deadline = _compute_deadline(timeout)
        while True:
            # The reply to the last call's request may be in transit, and is valid until it expires.
            pending = self._pending_gate_request
            if pending is None or monotonic() > pending.expiry_time:
                request = FetchGated(NO_REQUEST_ID, GATE_REQUEST_TIMEOUT_SECONDS, self._session)
                pending = _PendingGateRequest(request, monotonic() + MAX_VECTOR_AGE_SECONDS)
                channel.send_request(request)
            self._pending_gate_request = pending
            response = channel.wait_for_reply(pending.request, min(deadline, pending.expiry_time))
            if response:
                self._pending_gate_request = None
            if response and response.frames:
                return response
            if monotonic() >= deadline:
                raise channel.make_timeout_error("vector", timeout)

    def _fetch_batch(
        self, timeout: float | None, batch_number: int | None
    ) -> tuple[BatchChunk, Batch]:
        """Return the header of the first chunk, and the batch. The box may restart at row 0."""
        channel = self._channel
        token = NO_TOKEN
        start = 0
        chunk_timeout = timeout
        while True:
            request = FetchBatch(
                NO_REQUEST_ID,
                confirmed_token=channel.unconfirmed.token,
                token=token,
                start=start,
                session=self._session,
                timeout=chunk_timeout,
                delivery_request_id=channel.unconfirmed.request_id,
                batch_number=batch_number,
            )
            channel.send_request(request)
            response = channel.wait_for_reply(request, _compute_deadline(chunk_timeout))
            if response is None or not isinstance(response.reply, BatchChunk):
                expected = f"batch of session {self._session}" if self._session else "batch"
                raise channel.make_timeout_error(expected, chunk_timeout)
            header = response.reply
            vectors = decode_binary(response.frames[0])
            if header.start == 0:
                first_header = header
                builder = BatchBuilder(header.completion.count, vectors)
            builder.add_chunk(vectors)
            if header.next_start is None:
                return first_header, builder.build_closed_batch(
                    header.completion, first_header.details
                )
            token = header.token
            start = header.next_start
            chunk_timeout = None if timeout is None else max(timeout, REPLY_TIMEOUT_SECONDS)

    def _close_channel(self, confirm_batch: bool) -> None:
        if self._finalizer.detach():
            self._channel.close(confirm_batch)


class _RequestChannel:
    """Matches a receiver's requests with their replies, across restarts of the box.

    `expiry_warnings` holds the messages of `BatchesExpired` until the receiver emits them.
    """

    def __init__(self, connection: Connection, session: str, consumer: str) -> None:
        self.unconfirmed = _UnconfirmedDelivery()
        self.expiry_warnings: list[str] = []
        self._connection = connection
        self._orphan_key = connection.address, session, consumer
        self._command_connection: Connection | None = None
        self._request_ids = count(1)
        self._has_received_reply = False
        self._is_closing = False
        self._lock = threading.RLock()
        self._newest_call = object()
        self._active_call = object()
        # Several, because the reply to a request may arrive after its timeout.
        self._confirming_request_ids: deque[int] = deque(maxlen=8)
        self._process_id = os.getpid()
        connection.wait_until_connected(0.05)  # ZeroMQ sends its probe only once a socket is used

    @contextmanager
    def begin_call(self) -> Iterator[None]:
        """Acquire the channel, and cancel a call that blocks in another thread.

        Such a call remains when asyncio cancels a task that runs `receive` in a thread.
        """
        call = object()
        self._newest_call = call
        with self._lock:
            self._active_call = call
            self._check_call_is_active()
            yield

    def cancel_call(self) -> None:
        self._newest_call = object()

    def adopt_orphaned_delivery(self) -> None:
        """Take over the confirmation that a garbage-collected receiver left, if none is pending."""
        if self.unconfirmed.token == NO_TOKEN:
            self.unconfirmed = _orphaned_deliveries.pop(self._orphan_key, _UnconfirmedDelivery())

    def send_request(self, request: ReceiverRequest) -> bool:
        """Assign a new ID to `request` and send it. Return False if no box is connected."""
        request.id = next(self._request_ids)
        if isinstance(request, FetchBatch) and request.confirmed_token != NO_TOKEN:
            self._confirming_request_ids.append(request.id)
        return self._connection.send_message(request)

    def send_command(self, request: Reprune, options: ConnectionOptions) -> bytes:
        """Return the reply to `request`. It has no request ID, so it uses a second connection."""
        with self.begin_call():
            connection = self._command_connection or Connection(**options)
            self._command_connection = None
            try:
                frames = connection.send_request(
                    request, PRUNING_TIMEOUT_SECONDS, self._check_call_is_active
                )
            except BaseException:
                connection.close()
                raise
            self._command_connection = connection
            return frames[0]

    def wait_for_reply(self, request: ReceiverRequest, deadline: float) -> Response | None:
        """Return the response to `request`, or None at `deadline`. A rejection is raised."""
        retry_deadline = math.inf
        while True:
            poll_timeout = min(deadline - monotonic(), POLL_INTERVAL_SECONDS)
            response = self._connection.receive_response(poll_timeout, self._check_call_is_active)
            if response is None:
                if monotonic() >= deadline:
                    return None
                continue
            self._has_received_reply = True
            reply = response.reply
            if isinstance(reply, Reply) and reply.id in self._confirming_request_ids:
                # Repeating the confirmation would also confirm the batch after `batches resend`.
                self.unconfirmed = _UnconfirmedDelivery()
                self._confirming_request_ids.clear()
            if isinstance(reply, ConnectAck):
                self._connection.send_message(request)
            elif isinstance(reply, BatchesExpired):
                self.expiry_warnings.append(escape_control_characters(reply.message))
            elif isinstance(reply, Reply) and reply.id == request.id:
                if not isinstance(reply, Rejection):
                    return response
                retry_deadline = min(
                    retry_deadline,
                    monotonic() + REJECTION_RETRY_DURATION_SECONDS,
                    deadline - 2 * REJECTION_RETRY_INTERVAL_SECONDS,
                )
                self._retry_or_raise(request, reply, retry_deadline)

    def make_timeout_error(self, expected: str, timeout: float | None) -> TimeoutError:
        """Return the error for `timeout` seconds without the `expected` batch or vector."""
        seconds = timeout or 0
        if not self._has_received_reply:
            return TimeoutError(self._connection.format_timeout_message(seconds))
        return TimeoutError(
            f"no {expected} came in {seconds:g} s; "
            "`outlierbox status` and `outlierbox batches` show what the box holds"
        )

    def close(self, confirm_batch: bool) -> None:
        """Disconnect. A failed trigger's error is always confirmed, since it has been raised."""
        if os.getpid() != self._process_id:  # a forked child must not use its parent's socket
            return
        self.cancel_call()
        with self._lock:
            self._is_closing = True  # no other call cancels the confirmation
            token, batch_number, request_id = self.unconfirmed
            if batch_number is not None and not confirm_batch:
                token = NO_TOKEN
            is_confirming = token != NO_TOKEN
            request = ReceiverDisconnect(NO_REQUEST_ID, token, request_id)
            try:
                if self.send_request(request) or is_confirming:
                    timeout = REPLY_TIMEOUT_SECONDS if is_confirming else POLL_INTERVAL_SECONDS
                    response = self.wait_for_reply(request, monotonic() + timeout)
                    # A late reply to an earlier confirmation may have cleared `unconfirmed`.
                    if is_confirming and self.unconfirmed.batch_number and response is None:
                        logger.warning(
                            "the box did not acknowledge the confirmation of batch %d, "
                            "and may offer it again",
                            batch_number,
                        )
            finally:
                self._connection.close()
                if self._command_connection:
                    self._command_connection.close()

    def close_orphaned(self) -> None:
        """Disconnect a garbage-collected receiver, and leave its confirmation to the next one."""
        if self.unconfirmed.batch_number is not None:
            _orphaned_deliveries[self._orphan_key] = self.unconfirmed
        self.close(confirm_batch=False)

    def _retry_or_raise(
        self, request: ReceiverRequest, rejection: Rejection, retry_deadline: float
    ) -> None:
        if not rejection.is_transient or monotonic() > retry_deadline:
            if rejection.token != NO_TOKEN:
                self.unconfirmed = _UnconfirmedDelivery(rejection.token)
            raise RefusedError(escape_control_characters(rejection.message))
        sleep(REJECTION_RETRY_INTERVAL_SECONDS)
        self.send_request(request)

    def _check_call_is_active(self) -> None:
        if self._connection.socket.closed:
            raise ValueError("this Receiver is closed")
        if self._active_call is not self._newest_call and not self._is_closing:
            raise ValueError("another thread has closed or called this Receiver during this call")


@atexit.register
def _log_orphaned_deliveries() -> None:
    for delivery in _orphaned_deliveries.values():
        logger.warning(
            "batch %d stays on offer, as its Receiver was not closed; use `with` or close()",
            delivery.batch_number,
        )


def _compute_deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else monotonic() + max(timeout, MIN_TIMEOUT_SECONDS)
