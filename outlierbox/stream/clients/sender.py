"""`Sender`: ordered, exactly-once delivery of vectors and triggers to a box."""

import atexit
import logging
import math
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, Literal, Self, overload

from ..._utils.errors import InvalidParameterError
from ..._utils.types import PathLike
from ...core import RuleLike
from ...core.table import ColumnName
from ..protocol.batch_details import BatchSummary
from ..protocol.control import SummaryReply, SummaryRequest
from ..protocol.endpoints import DEFAULT_PORT, LOOPBACK, Endpoint
from ..protocol.errors import BoxError, RefusedError
from ..protocol.identifiers import ClientRole
from ..protocol.limits import MIB
from ..protocol.messages import Calibrate, Reset, Stimulation, Trigger
from ..protocol.stimulations import STIMULATION_NAMES, parse_stimulation
from .connection import (
    Connection,
    ConnectionOptions,
    is_clean_exit,
    parse_reply,
    request_set_rule,
    validate_session_name,
)
from .encoding import FrameEncoder
from .transmitter import FlushRequest, Transmitter

SEND_WINDOW_BYTES = 32 * MIB  # `send` blocks while more than this is unacknowledged
INBOX_CAPACITY_BYTES = MIB  # a burst may queue this much before `send` checks the window
ROW_OVERHEAD_BYTES = 128  # memory of an inbox entry, besides its values
BURST_INTERVAL_SECONDS = 100e-6  # calls closer together than this are merged into one frame
CLOSE_TIMEOUT_AFTER_ERROR_SECONDS = 1.0
SUMMARY_POLL_INTERVAL_SECONDS = 0.005

_CLIENTS_DIRECTORY = str(Path(__file__).parent)

logger = logging.getLogger(__name__)


class Sender:
    """Send feature vectors and triggers to a box, in order and exactly once.

    Messages are retransmitted until the box acknowledges them, also to a box that starts or
    restarts later. When `flush`, `close` or the `with` block ends without a `BoxError`, the box
    has received everything. An error that the box reports is raised by the next call. Vectors that
    are unacknowledged at closing are saved to a file, which the error names.

    Parameters
    ----------
    port : int, default 5560
        The first of the box's five ports.
    session : str, optional
        A name for this recording session of one subject. Vectors of two sessions never share a
        batch.
    host : str, default "127.0.0.1"
        The address of the box.
    timeout : float or None, default 20.0
        Seconds to wait for a box that makes no progress; None for no limit.
    features_in, control : str, optional
        The box's endpoints of these names, if it does not use the default ports.
    key, box_key : path, optional
        This client's secret key file and the box's public key file, if the box uses keys.

    Raises
    ------
    ValueError
        If a parameter is invalid.

    Examples
    --------
    >>> with Sender(session="S01") as sender:  # doctest: +SKIP
    ...     sender.send(X, labels=y)
    ...     sender.trigger()
    """

    def __init__(
        self,
        port: int = DEFAULT_PORT,
        *,
        session: str | None = None,
        host: str = LOOPBACK,
        timeout: float | None = 20.0,
        features_in: str | None = None,
        control: str | None = None,
        key: PathLike | None = None,
        box_key: PathLike | None = None,
    ) -> None:
        from multiprocessing.util import Finalize

        endpoint = Endpoint.parse("features_in", features_in, host, port)
        self._session = validate_session_name(session)
        self._timeout = _validate_timeout(timeout)
        self._encoder = FrameEncoder(self._session)
        self._options = ConnectionOptions(
            port=port, host=host, control=control, key=key, box_key=box_key
        )
        connection = Connection(ClientRole.SENDER, **self._options)
        self._sender_id = connection.client_id
        self._transmitter = Transmitter(connection, endpoint, self._encoder)
        self._inbox = self._transmitter.inbox
        self._pending_errors = self._transmitter.queue.pending_errors
        self._free_inbox_bytes = INBOX_CAPACITY_BYTES
        self._burst_deadline = -math.inf
        # Unlike weakref.finalize, this also runs when a `multiprocessing` child exits.
        arguments = self._transmitter, self._timeout
        self._finalizer = Finalize(self, _finalize_transmitter, arguments, exitpriority=0)
        atexit.register(self._finalizer)  # so that it runs before the handler of an older `Box`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if is_clean_exit(error):
            self.close()
            return
        try:
            timeout = min(self._timeout, CLOSE_TIMEOUT_AFTER_ERROR_SECONDS)
            self._close_transmitter(timeout, caller_failed=True)
        except BoxError as close_error:
            if type(close_error) is type(error):  # the same failure, now with the saved file's path
                raise close_error from None
            logger.error("%s", close_error)  # the caller's exception takes precedence

    def send(self, X: Any, *, labels: Any = None, times: Any = None, groups: Any = None) -> None:
        """Copy one or more vectors and queue them for the box.

        The call blocks only while more than 32 MiB are unacknowledged.

        Parameters
        ----------
        X : array-like, shape (column_count,) or (row_count, column_count)
            Sent as float32 if it has that or a narrower type, otherwise as float64.
            The first data frame gives the column names. Later frames are aligned to them.
        labels : int, str, or array-like of shape (row_count,), optional
            The class of each row, or one class for all rows.
        times : float, or array-like of shape (row_count,), optional
            The time of each row, or one time for all rows. Alarms and drift tracking expect
            seconds or milliseconds.
        groups : int, str, or array-like of shape (row_count,), optional
            The trial or run of each row, or one for all rows.

        Raises
        ------
        ValueError
            If an argument is invalid, a data frame has other columns, or the sender is closed.
        RefusedError, SetAsideError, StorageError
            If the box has reported a failure of earlier vectors. `X` is still queued.
        NoAnswerError
            If the call blocked and the box made no progress for `timeout` seconds. A large `X`
            is then only partly queued.
        """
        now = perf_counter()
        is_outside_burst = now > self._burst_deadline
        row = self._encoder.copy_single_row(X, times, labels, groups)
        if row:
            self._inbox.append(row)
            self._free_inbox_bytes -= len(row[0]) + ROW_OVERHEAD_BYTES
        else:
            for entries, byte_count in self._encoder.copy_chunks(X, times, labels, groups):
                if self._free_inbox_bytes < 0:
                    self._flush_to_size(SEND_WINDOW_BYTES, ends_burst=False)
                self._inbox.extend(entries)
                self._free_inbox_bytes -= byte_count + ROW_OVERHEAD_BYTES * len(entries)
            now = perf_counter()
        if (
            is_outside_burst
            or self._free_inbox_bytes < 0
            or self._transmitter.is_idle
            or self._pending_errors
        ):
            self._flush_to_size(SEND_WINDOW_BYTES, ends_burst=is_outside_burst)
            self._raise_pending_errors()
            now = perf_counter()
        self._burst_deadline = now + BURST_INTERVAL_SECONDS

    @overload
    def trigger(self, *, wait: Literal[False] = False) -> None: ...
    @overload
    def trigger(self, *, wait: Literal[True]) -> BatchSummary: ...
    def trigger(self, *, wait: bool = False) -> BatchSummary | None:
        """Close the batch, whichever stimulation is the box's trigger.

        With several senders, the others must `flush` first.

        Parameters
        ----------
        wait : bool, default False
            Block until the box has pruned the batch.

        Returns
        -------
        summary : BatchSummary or None
            With `wait`: the batch's `number`, `received`, `kept`, `classes` and `warnings`.

        Raises
        ------
        RefusedError
            If the box has rejected earlier vectors. The trigger is still sent.
            With `wait`, also if the trigger closes no batch.
        SetAsideError, StorageError
            If earlier vectors are no longer in the batch. The trigger closes no batch.
        """
        self._send_trigger(Trigger(), "trigger")
        return self._wait_for_summary() if wait else None

    def set_rule(
        self,
        rule: RuleLike | None = None,
        *,
        exempt: Sequence[ColumnName] | None = None,
        per_class: bool | None = None,
        whole_groups: bool | None = None,
    ) -> None:
        """Flush, and make the box prune the open batch and later ones with other settings.

        Parameters
        ----------
        rule, exempt, per_class, whole_groups : optional
            As for `Box`. An omitted setting stays as it is.

        Raises
        ------
        ValueError
            If `rule` is invalid.
        RefusedError
            If a setting does not suit the open batch. Nothing is changed.
        """
        self.flush()
        request_set_rule(
            rule, exempt=exempt, per_class=per_class, whole_groups=whole_groups, **self._options
        )

    def start_calibration(self) -> None:
        """Make a box with `then_gate` collect this session's next vectors as a new calibration.

        Raises
        ------
        BoxError
            As for `flush`.
        """
        self._inbox.append(Calibrate(self._session or None))
        self.flush()

    def stimulate(self, stimulation: str | int) -> None:
        """Send an OpenViBE stimulation, which the box ignores unless it is its trigger.

        Parameters
        ----------
        stimulation : str or int
            A name such as "OVTK_StimulationId_Train", or a code such as 0x8201.

        Raises
        ------
        ValueError
            If `stimulation` is neither an OpenViBE name nor a code.
        BoxError
            As for `trigger`.
        """
        code = parse_stimulation(stimulation)
        self._send_trigger(Stimulation(name=STIMULATION_NAMES.get(code), code=code), "stimulation")

    def reset(self) -> Path | None:
        """Make the box move its buffered vectors to a set-aside file.

        Returns
        -------
        path : Path or None
            The file, or None if the buffer was empty.

        Raises
        ------
        BoxError
            As for `flush`.
        """
        self.flush()
        self._inbox.append(Reset(session=self._session or None))
        self.flush()
        return self._transmitter.queue.reset_path

    def flush(self) -> None:
        """Block until the box has acknowledged everything that was sent.

        Raises
        ------
        NoAnswerError
            If the box makes no progress for `timeout` seconds. The vectors stay queued.
        RefusedError, SetAsideError, StorageError
            If the box has rejected, set aside or failed to store vectors.
        """
        self._flush_to_size(0)
        self._raise_pending_errors()

    def close(self) -> None:
        """Flush, and release the sockets and the thread.

        Raises
        ------
        BoxError
            As for `flush`. The message names the file that holds any unacknowledged vectors.
        """
        self._close_transmitter(self._timeout, caller_failed=False)

    def _wait_for_summary(self) -> BatchSummary:
        """Poll, as pruning can take any time while a box that has stopped must cause an error."""
        self.flush()
        request = SummaryRequest(self._sender_id)
        with closing(Connection(**self._options)) as connection:
            try:
                while True:
                    frame = connection.send_request(request, self._timeout)[0]
                    summary = parse_reply(frame, SummaryReply).summary
                    if summary:
                        return summary
                    sleep(SUMMARY_POLL_INTERVAL_SECONDS)
            except RefusedError:
                self.flush()  # raises the box's reason for rejecting the trigger
                raise

    def _send_trigger(self, trigger: Trigger, description: str) -> None:
        trigger.session = self._session or None
        self._inbox.append(trigger)
        self._flush_to_size(sys.maxsize)
        try:
            self._raise_pending_errors()
        except RefusedError as error:
            raise RefusedError(f"{error}; this {description} was still sent") from None
        except BoxError as error:
            raise type(error)(f"{error}; this {description} closes no batch") from None

    def _flush_to_size(self, max_unacknowledged_bytes: int, ends_burst: bool = True) -> None:
        request = FlushRequest(max_unacknowledged_bytes, self._timeout, ends_burst)
        self._transmitter.wait_for_flush(request)
        self._free_inbox_bytes = INBOX_CAPACITY_BYTES

    def _close_transmitter(self, timeout: float, caller_failed: bool) -> None:
        try:
            self._transmitter.close(timeout, caller_failed)
            self._raise_pending_errors()
        finally:
            self._finalizer()
            atexit.unregister(self._finalizer)

    def _raise_pending_errors(self) -> None:
        """Emit the pending warnings, and raise the pending errors as one exception.

        Its type is that of the last error that is more severe than a `RefusedError`, if any.
        """
        errors = []
        while self._pending_errors:
            try:
                error = self._pending_errors.popleft()
            except IndexError:  # the transmitter has just withdrawn it
                break
            if isinstance(error, Warning):
                warnings.warn(error, skip_file_prefixes=(_CLIENTS_DIRECTORY,))
            else:
                errors.append(error)
        if errors:
            severe_types = [type(error) for error in errors if type(error) is not RefusedError]
            error_type = severe_types[-1] if severe_types else RefusedError
            distinct_messages = dict.fromkeys(map(str, errors))
            raise error_type("; ".join(distinct_messages))


def _validate_timeout(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not timeout >= 0:  # also true for NaN
        raise InvalidParameterError("timeout", f"must be 0 or more seconds, or None, got {timeout}")
    return timeout


def _finalize_transmitter(transmitter: Transmitter, timeout: float) -> None:
    """Close a sender at garbage collection or exit. Errors are logged, as none can be caught."""
    if transmitter.is_current_thread:  # the garbage collector can run in any thread
        threading.Thread(
            target=_finalize_transmitter, args=[transmitter, timeout], daemon=False
        ).start()
        return
    # `sys.last_value` exists after an uncaught exception.
    caller_failed = not threading.main_thread().is_alive() and hasattr(sys, "last_value")
    if caller_failed:
        timeout = min(timeout, CLOSE_TIMEOUT_AFTER_ERROR_SECONDS)
    try:
        transmitter.close(timeout, caller_failed)
    finally:
        while transmitter.queue.pending_errors:
            logger.error("%s", transmitter.queue.pending_errors.popleft())
