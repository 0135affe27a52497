"""A sender's unacknowledged frames, with go-back-N retransmission. No sockets and no clock."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from ..._utils.formatting import escape_control_characters
from ..protocol.codec import decode_binary, encode_binary, write_sequence_header
from ..protocol.control import NO_REQUEST_ID, Acknowledgement, AckRequest, SenderState
from ..protocol.errors import BoxError, RefusedError, SetAsideError, StorageError
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS
from ..protocol.messages import Calibrate, Reset, Trigger, Vectors

ACK_TIMEOUT_SECONDS = 0.1  # without progress, before an acknowledgement is requested
IDLE_ACK_INTERVAL_SECONDS = 1.0  # so that a restarted box learns of an idle sender


@dataclass(slots=True)
class _QueuedFrame:
    """`command` is the message that `frame` encodes, or None for a frame of vectors."""

    frame: bytearray
    enqueue_time: float
    command: Trigger | Reset | Calibrate | None
    was_sent: bool = False


class RetransmitQueue:
    """Numbers the frames of `sender_id`, and keeps each until the box has acknowledged it.

    Attributes
    ----------
    unacknowledged_bytes
        Total size of the queued frames.
    last_progress_time
        When a frame was last acknowledged, or added to an empty queue.
    pending_errors
        Errors and warnings for the caller, which removes each one as it reports it.
    reset_path
        The set-aside file of this sender's last reset; None if the buffer was empty.
    """

    def __init__(self, sender_id: int, now: float) -> None:
        self.unacknowledged_bytes = 0
        self.last_progress_time = now
        self.pending_errors: deque[BoxError | Warning] = deque()
        self.reset_path: Path | None = None
        self._sender_id = sender_id
        self._frames: deque[_QueuedFrame] = deque()
        self._in_flight_count = 0  # of the frames at the start of `_frames`
        self._state = SenderState()
        self._last_request_id = NO_REQUEST_ID
        self._last_reply_id = NO_REQUEST_ID
        self._last_request_time = now
        self._sequence_at_request: int | None = None  # None if no frame was in flight

    @property
    def has_unsent_frames(self) -> bool:
        return self._in_flight_count < len(self._frames)

    @property
    def is_blocked(self) -> bool:
        """Whether frames are queued and the socket has accepted none of them."""
        return self.has_unsent_frames and not self._in_flight_count

    @property
    def has_vectors_in_open_batch(self) -> bool:
        return self._state.has_buffered_vectors

    @property
    def is_last_request_answered(self) -> bool:
        return self._last_reply_id == self._last_request_id

    @property
    def next_request_time(self) -> float:
        """When to send the next `AckRequest`."""
        interval = ACK_TIMEOUT_SECONDS if self._frames else IDLE_ACK_INTERVAL_SECONDS
        return max(self.last_progress_time, self._last_request_time) + interval

    def enqueue(self, message: bytearray | Trigger | Reset | Calibrate, now: float) -> None:
        """Append an encoded frame of vectors, or a command.

        A trigger is discarded while the caller has not been told that the batch is incomplete.
        """
        if isinstance(message, Trigger):
            errors = self.pending_errors.copy()  # the caller's thread may remove items
            if any(isinstance(error, SetAsideError | StorageError) for error in errors):
                return
            message.acknowledged_quarantine_path = self._state.quarantine_path
        if not self._frames:
            self.last_progress_time = now
        if isinstance(message, bytearray):
            queued = _QueuedFrame(message, now, None)
        else:
            queued = _QueuedFrame(encode_binary(message), now, message)
        self._frames.append(queued)
        self.unacknowledged_bytes += len(queued.frame)

    def transmit(self, send: Callable[[bytearray], bool], now: float) -> None:
        """Pass each frame that is not in flight to `send`, until that returns False."""
        for queued in islice(self._frames, self._in_flight_count, None):
            if queued.was_sent:  # ZeroMQ may still be reading the old buffer
                queued.frame = bytearray(queued.frame)
                queued.was_sent = False
            sequence = self._state.sequence + self._in_flight_count + 1
            is_late = now - queued.enqueue_time > MAX_VECTOR_AGE_SECONDS
            write_sequence_header(queued.frame, self._sender_id, sequence, is_late)
            if not send(queued.frame):
                return
            queued.was_sent = True
            self._in_flight_count += 1

    def make_ack_request(self, now: float) -> AckRequest:
        """Return the next request, and record it as sent."""
        self._last_request_id += 1
        self._last_request_time = now
        self._sequence_at_request = self._state.sequence if self._in_flight_count else None
        return AckRequest(self._last_request_id)

    def handle_ack(self, ack: Acknowledgement, now: float) -> None:
        """Remove acknowledged frames, record reported errors, and go back if a frame was lost."""
        old_state = self._state
        new_state = ack.sender_state
        self._state = new_state
        self._last_reply_id = max(self._last_reply_id, ack.id)
        if new_state.sequence < old_state.sequence:
            self._handle_journal_loss(old_state.has_buffered_vectors)
            return
        acknowledged_count = min(new_state.sequence - old_state.sequence, len(self._frames))
        acknowledged = [self._pop_frame(now) for _ in range(acknowledged_count)]
        includes_reset = any(isinstance(queued.command, Reset) for queued in acknowledged)
        self._record_state_changes(old_state, new_state, includes_reset)
        answers_last_request = ack.id != NO_REQUEST_ID and ack.id == self._last_request_id
        if answers_last_request and new_state.sequence == self._sequence_at_request:
            self._in_flight_count = 0  # the box is reading input, but the next frame never arrived

    def iter_unacknowledged_batches(self) -> Iterator[list[Vectors]]:
        """Yield the queued vectors, split at each trigger or reset."""
        for are_vectors, run in groupby(self._frames, lambda queued: queued.command is None):
            if are_vectors:
                yield [decode_binary(queued.frame) for queued in run]

    def _pop_frame(self, now: float) -> _QueuedFrame:
        queued = self._frames.popleft()
        self.unacknowledged_bytes -= len(queued.frame)
        self._in_flight_count = max(self._in_flight_count - 1, 0)
        self.last_progress_time = now
        return queued

    def _record_state_changes(
        self, old_state: SenderState, new_state: SenderState, includes_reset: bool
    ) -> None:
        """Add to `pending_errors`. The set-aside file of the sender's own reset is no error."""
        is_new_path = new_state.quarantine_path != old_state.quarantine_path
        quarantine_path = new_state.quarantine_path if is_new_path else ""
        rejection_count = new_state.rejection_count - old_state.rejection_count
        if is_new_path and not quarantine_path:  # the file was restored
            for error in self.pending_errors.copy():
                if isinstance(error, SetAsideError):
                    with suppress(ValueError):  # the caller's thread has just removed it
                        self.pending_errors.remove(error)
        if includes_reset:
            self.reset_path = Path(quarantine_path) if quarantine_path else None
        if quarantine_path and not includes_reset:
            self.pending_errors.append(
                SetAsideError(
                    f"the box has set this Sender's earlier vectors aside in {quarantine_path}, so "
                    "the batch is incomplete; `outlierbox batches restore FILE` loads them again"
                )
            )
        elif rejection_count > 0:
            reason = escape_control_characters(new_state.last_rejection_reason)
            if rejection_count == 1:
                message = f"the box refused a message: {reason}"
            else:
                message = f"the box refused {rejection_count:,} messages, the last because {reason}"
            self.pending_errors.append(RefusedError(message))
        if new_state.warning not in ("", old_state.warning):
            self.pending_errors.append(UserWarning(escape_control_characters(new_state.warning)))

    def _handle_journal_loss(self, had_buffered_vectors: bool) -> None:
        """Retransmit to a box that lost its journal; drop the triggers if it lost vectors."""
        self._in_flight_count = 0
        if not had_buffered_vectors:
            return
        self.pending_errors.append(
            StorageError(
                "the box has started again without the vectors that it had from this "
                "Sender, so the batch is incomplete; call reset() and send the batch again"
            )
        )
        self._frames = deque(
            queued for queued in self._frames if not isinstance(queued.command, Trigger)
        )
        self.unacknowledged_bytes = sum(len(queued.frame) for queued in self._frames)
