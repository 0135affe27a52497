"""The records of a journal, and their framing. docs/reliability.md specifies the format.

Tags, the keys given by `field(name=...)` and the field order of `array_like` structs are the
storage format. They must not change: the decoder ignores unknown keys, so state would be lost.
"""

import os
import struct
from collections.abc import Iterator
from enum import StrEnum

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest as compute_checksum

from ..protocol.batch_details import BatchDetails
from ..protocol.control import SenderState, SetRule
from ..protocol.identifiers import NO_SENDER, NO_SESSION, UNKNOWN_PRODUCER, SessionId
from ..protocol.messages import Completion, LabelOrGroup

MAX_TRACKED_SENDERS = 1024
RECORD_MARKER = b"\xffREC"
RECORD_HEADER = struct.Struct("<4sIQ")  # marker, body length, body checksum


def generate_token() -> int:
    """Return a random positive 48-bit identifier, unique in practice across boxes."""
    return int.from_bytes(os.urandom(6)) + 1


class RowsRecord(Struct, tag="rows", gc=False, omit_defaults=True):
    """Describes the next rows of the values file, and the `Sender` message that carried them."""

    checksum: int = field(name="checksum")
    row_count: int = field(name="rows")
    column_count: int = field(name="width")
    itemsize: int = field(name="itemsize", default=8)
    is_binary: bool = field(name="binary", default=False)
    times: bytes | None = field(name="times", default=None)
    labels: list[LabelOrGroup] | None = field(name="labels", default=None)
    groups: list[LabelOrGroup] | None = field(name="groups", default=None)
    sender_id: int = field(name="sender", default=NO_SENDER)
    sequence: int = field(name="sequence", default=0)


class PendingTrigger(Struct, array_like=True):
    """A trigger whose batch is still open.

    Attributes
    ----------
    received_at : float
        The monotonic time from which its timeouts run.
    count, time
        The fields of the trigger message.
    is_ordered : bool
        Whether all vectors of its batch are known to have arrived.
    checked_row_count : int
        The number of leading rows that are known to be no later than `time`.
    session_id : str or int
        `NO_SESSION` if the trigger applies to whichever batch is open.
    """

    received_at: float
    count: int | None = None
    time: float | None = None
    is_ordered: bool = False
    producer_id: int = UNKNOWN_PRODUCER
    checked_row_count: int = 0
    session_id: SessionId = NO_SESSION


class SetAsideEntry(Struct):
    """The set-aside file with the unfinished batch of a raw-socket producer's session.

    `stopped_at` is the Unix time of the clean shutdown that wrote it; None after a preemption.
    """

    path: str = field(name="path")
    row_count: int = field(name="rows")
    stopped_at: float | None = field(name="stopped")


class BoxMetadata(Struct, omit_defaults=True):
    """The persistent state that continues from one batch to the next.

    Attributes
    ----------
    rule_change : SetRule or None
        All `set_rule` requests since the last clean shutdown, merged.
    startup_rule : SetRule or None
        The settings that `rule_change` replaced. A box that starts with others ignores it.
    set_aside_entries : dict
        By session name, which is empty for an unnamed session.
    restored_names : list of str
        The names of the set-aside files that were last added to a batch.
    """

    rule_change: SetRule | None = field(name="rule", default=None)
    startup_rule: SetRule | None = field(name="startup_rule", default=None)
    set_aside_entries: dict[str, SetAsideEntry] = field(name="set_aside", default_factory=dict)
    restored_names: list[str] = field(name="restored", default_factory=list)


class BatchMetadata(Struct, tag="ledger"):
    """The persistent state of the open batch, apart from its vectors.

    Attributes
    ----------
    accumulated_row_count : int
        The number of leading rows that were also part of earlier batches, under `accumulate`.
    rejected_counts : dict
        For a row index, the number of vectors that were rejected directly before that row.
    mismatch_counts : dict
        For a property such as "width", the number of vectors that were rejected because they
        differed from the batch in it.
    resumed_files : list of str
        The files that were resumed since the last clean shutdown.
    is_unclaimed : bool
        Whether the batch holds only resumed vectors, so that no producer has joined it yet.
    discard_log_sizes : dict
        For the path of the `discarded` file, its size in bytes before this batch's lines.
    names : list of str
        The column names that a producer gave.
    restored_files, restored_session
        The files that were added to this batch, and the session name that they have.
    part_starts : list of tuple
        The row index at which an unnamed producer continued the batch of one that had left, and
        the seconds between the two.
    warnings : list of str
        For the completion.
    source_batch : int or None
        Set in the segment of a repruned batch, which is never the open one.
    """

    batch_number: int = field(name="batch", default=1)
    accumulated_row_count: int = field(name="base", default=0)
    session_id: SessionId = field(name="session", default=NO_SESSION)
    pending_triggers: list[PendingTrigger] = field(name="waiting", default_factory=list)
    rejected_counts: dict[int, int] = field(name="skips", default_factory=dict)
    mismatch_counts: dict[str, int] = field(name="misfits", default_factory=dict)
    sender_states: dict[int, SenderState] = field(name="senders", default_factory=dict)
    resumed_files: list[str] = field(name="resumed", default_factory=list)
    is_unclaimed: bool = field(name="unclaimed", default=False)
    discard_log_sizes: dict[str, int] = field(name="appending", default_factory=dict)
    names: list[str] = field(name="names", default_factory=list)
    restored_files: list[str] = field(name="restored", default_factory=list)
    restored_session: str = field(name="restored_session", default="")
    part_starts: list[tuple[int, float]] = field(name="parts", default_factory=list)
    warnings: list[str] = field(name="warnings", default_factory=list)
    source_batch: int | None = field(name="source_batch", default=None)
    box: BoxMetadata = field(name="box", default_factory=BoxMetadata)

    def touch_sender_state(self, sender_id: int) -> SenderState:
        """Get or create the state of `sender_id`, and mark it as the most recently used.

        Beyond `MAX_TRACKED_SENDERS`, the least recently used state is evicted.
        """
        states = self.sender_states
        state = states.pop(sender_id, None) or SenderState()
        states[sender_id] = state
        if len(states) > MAX_TRACKED_SENDERS:
            del states[next(iter(states))]
        return state


class VerdictRecord(Struct, tag="closed"):
    """The result of pruning a batch.

    Attributes
    ----------
    closed_at : float
        Unix time.
    keep_bits : bytes
        One bit for each row of the segment, as `numpy.packbits` packs them.
    deferred_rows : bytes
        The indices (little-endian int64) of rows that were left for the next batch, because
        their time is after the trigger's.
    details : BatchDetails or None
        None in journals of versions 1 and 2.
    """

    token: int = field(name="token")
    closed_at: float = field(name="at")
    completion: Completion = field(name="completion")
    keep_bits: bytes = field(name="keep")
    deferred_rows: bytes = field(name="later")
    details: BatchDetails | None = field(name="details", default=None)


class Tombstone(Struct, tag="void"):
    """Marks a segment as deleted, when another program prevents the deletion of its log."""


class BatchState(StrEnum):
    """The delivery state of a closed batch. engine/delivery.py has the transitions."""

    OFFERED = "offered"
    SENDING = "sending"  # to a raw-socket consumer; never stored
    EXPIRED = "untaken"
    DELIVERED = "delivered"
    RESENT = "resent"  # while no box was running: the offer begins when one starts


class DeliveryRecord(Struct, tag="standing"):
    """The delivery state of a closed batch, with all that is needed to list it.

    Attributes
    ----------
    updated_at : float
        The Unix time at which the record was written.
    expires_at : float or None
        The Unix time at which the offer ends; None while a producer of the session is connected.
    delivery_index : int
        The position of the batch in the order of delivery.
    confirmed_by, pending_consumers, missed_by : list of str
        The named consumers that have confirmed the batch, that have yet to, and whose offer has
        expired. `state` is that for the default consumer.
    """

    token: int = field(name="token")
    completion: Completion = field(name="completion")
    session_id: SessionId = field(name="session")
    byte_count: int = field(name="size")
    is_binary: bool = field(name="binary")
    updated_at: float = field(name="date")
    state: BatchState = field(name="state", default=BatchState.OFFERED)
    expires_at: float | None = field(name="until", default=None)
    delivery_index: int = field(name="rank", default=0)
    confirmed_by: list[str] = field(name="confirmed_by", default_factory=list)
    pending_consumers: list[str] = field(name="awaited_by", default_factory=list)
    missed_by: list[str] = field(name="missed_by", default_factory=list)


class SessionLiveness(Struct, frozen=True):
    """A snapshot of the current session, from which it is restored after a crash.

    Attributes
    ----------
    recorded_at : float
        The Unix time of the snapshot.
    idle_seconds : float
        The time since the last vector.
    grace_seconds : float
        The remaining time for which new producers join the session.
    has_raw_producer : bool
        Whether a raw-socket producer was connected.
    """

    recorded_at: float = 0.0
    idle_seconds: float = 0.0
    grace_seconds: float = 0.0
    has_raw_producer: bool = False


type Record = RowsRecord | BatchMetadata | VerdictRecord | Tombstone | DeliveryRecord

_encode_body = msgspec.msgpack.Encoder().encode
_decode_body = msgspec.msgpack.Decoder(Record).decode


def encode_record(record: Record) -> bytes:
    """Return the header and the MessagePack body of `record`."""
    body = _encode_body(record)
    return RECORD_HEADER.pack(RECORD_MARKER, len(body), compute_checksum(body)) + body


def iter_valid_records(content: bytes) -> Iterator[tuple[int, int, Record]]:
    """Yield the start offset, end offset and value of each valid record in `content`.

    After a damaged record, the scan resynchronizes at the next `RECORD_MARKER`.
    """
    view = memoryview(content)
    start = content.find(RECORD_MARKER)
    while 0 <= start <= len(content) - RECORD_HEADER.size:
        _, body_length, expected_checksum = RECORD_HEADER.unpack_from(content, start)
        end = start + RECORD_HEADER.size + body_length
        body = view[start + RECORD_HEADER.size : end]
        if end > len(content) or compute_checksum(body) != expected_checksum:
            start = content.find(RECORD_MARKER, start + 1)
            continue
        try:
            record = _decode_body(body)
        except msgspec.MsgspecError, ValueError, RecursionError:
            pass
        else:
            yield start, end, record
        start = content.find(RECORD_MARKER, end)
