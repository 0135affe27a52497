"""Requests and replies of the control port.

Tags and `field(name=...)` values are the wire format, and are independent of the Python names.
The routing ID tells the box whether a client is a `Sender` or a `Receiver` (see `identifiers`).
"""

import operator
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from ...core import RuleLike, as_rule
from ...core.table import ColumnName
from .batch_details import BatchDetails, BatchSummary
from .identifiers import NO_SESSION, SessionId
from .messages import Calibrate, Completion, Drop, Error, Message, Reset, SetAside

NO_REQUEST_ID = 0  # in a reply: unsolicited; in a request: not yet assigned
NO_TOKEN = 0  # tokens identify closed batches and failed triggers, and are positive

type Count = Annotated[int, Meta(ge=0, le=2**48)]
type Seconds = Annotated[float, Meta(ge=0)]


class SenderState(Struct, array_like=True):
    """The box's record of one `Sender`.

    It is encoded as an array, on the wire and in journals: never reorder the fields.

    Attributes
    ----------
    sequence
        Sequence number of the last frame that the box accepted from the sender.
    has_buffered_vectors
        Whether the open batch contains vectors from the sender.
    rejection_count, last_rejection_reason
        How many of the sender's messages were rejected, and why the last one was.
    quarantine_path
        The last set-aside file that received vectors of this sender.
    warning
        Names the set-aside file of another session that this sender's vectors displaced.
    session_id
        The session of the sender's last vector.
    """

    sequence: int = 0
    has_buffered_vectors: bool = False
    rejection_count: int = 0
    last_rejection_reason: str = ""
    quarantine_path: str = ""
    warning: str = ""
    session_id: SessionId = NO_SESSION


class StatusRequest(Message, tag="status"):
    """Any client: return the status of the box."""


class Peek(Message, tag="peek"):
    """Any client: read the received rows of a batch, or of the gate, from index `start`."""

    id: int = field(name="id")
    batch_number: Count = field(name="batch")
    start: Count = field(name="start", default=0)


class ResendRequest(Message, tag="resend", forbid_unknown_fields=True):
    """Any client: offer a closed batch to consumers again."""

    batch_number: int = field(name="number")


class RuleChange(Message, kw_only=True, forbid_unknown_fields=True):
    """Base class of requests that change pruning settings. None leaves a setting as it is."""

    rule: str | None = field(name="rule", default=None)
    exempt: list[str | int] | None = field(name="exempt", default=None)
    per_class: bool | None = field(name="per_class", default=None)
    whole_groups: bool | None = field(name="whole_groups", default=None)


class SetRule(RuleChange, tag="set_rule", kw_only=True):
    """Any client: prune the open batch and later ones with these settings."""

    buffer_id: int | None = field(name="buffer_id", default=None)


class Reprune(RuleChange, tag="reprune", kw_only=True):
    """Any client: prune the received vectors of a closed batch again, as a new batch.

    With a `session`, a batch of any other session is refused.
    """

    batch_number: int = field(name="number")
    session: str = field(name="session", default="")
    buffer_id: int | None = field(name="buffer_id", default=None)


class Restore(Message, tag="restore", forbid_unknown_fields=True):
    """Any client: add the vectors of a set-aside file to the open batch."""

    path: str = field(name="path")
    buffer_id: int | None = field(name="buffer_id", default=None)


class SummaryRequest(Message, tag="summary"):
    """Any client: return the outcome of the last trigger of a `Sender`."""

    sender_id: int = field(name="sender")


class AckRequest(Message, tag="ask"):
    """Sender: request an `Acknowledgement`."""

    id: int = field(name="id")


class SenderDisconnect(Message, tag="goodbye"):
    """Sender: it is closing. `failed` is True after an error, or with unacknowledged frames."""

    id: int = field(name="id")
    failed: bool = field(name="failed", default=False)


class FetchBatch(Message, tag="fetch"):
    """Receiver: request one chunk of a batch, and optionally confirm the previous batch.

    Attributes
    ----------
    confirmed_token, delivery_request_id
        The token to confirm, and the ID of the request that delivered it. The pair distinguishes
        a repeated confirmation from the confirmation of a resent batch.
    token, start
        The batch and the row index to continue from. With `start` 0, the next batch is requested.
    session
        If not empty, only batches of this session are delivered.
    timeout
        Seconds for which the request stays open; None for no limit.
    batch_number
        If set, this batch is requested instead of the next one.
    """

    id: int = field(name="id")
    confirmed_token: int = field(name="done", default=NO_TOKEN)
    token: int = field(name="token", default=NO_TOKEN)
    start: Count = field(name="start", default=0)
    session: str = field(name="session", default="")
    timeout: Seconds | None = field(name="wait", default=None)
    delivery_request_id: int = field(name="taken_by", default=NO_REQUEST_ID)
    batch_number: int | None = field(name="number", default=None)


class FetchGated(Message, tag="follow"):
    """Receiver: request the gate's output, and wait up to `timeout` seconds for some."""

    id: int = field(name="id")
    timeout: Seconds = field(name="wait")
    session: str = field(name="session", default="")


class ReceiverDisconnect(Message, tag="leave"):
    """Receiver: it is closing. The confirmation fields are those of `FetchBatch`."""

    id: int = field(name="id")
    confirmed_token: int = field(name="done", default=NO_TOKEN)
    delivery_request_id: int = field(name="taken_by", default=NO_REQUEST_ID)


class Reply(Message):
    """Base class of replies. `id` is that of the request, or `NO_REQUEST_ID` if unsolicited."""

    id: int = field(name="id")


class Acknowledgement(Reply, tag="receipt"):
    """To a sender: all frames up to `sender_state.sequence` are in the journal."""

    sender_state: SenderState = field(name="position")


class InputStalled(Reply, tag="stalled"):
    """To a sender: the box is not reading input.

    If `is_storage_error`, the cause needs an operator's action, as a full disk does.
    """

    message: str = field(name="message")
    is_storage_error: bool = field(name="fault")


class ConnectAck(Reply, tag="hello"):
    """To a receiver that has connected. It repeats its request, as the box may have restarted."""


class Ping(Reply, tag="ping"):
    """To any client, which ignores it. Sending fails if the client has disconnected."""


class BatchesExpired(Reply, tag="passed over"):
    """To a receiver: the offers of these batches expired. Each is reported once per receiver."""

    batch_numbers: list[int] = field(name="numbers")
    message: str = field(name="message")


class BatchChunk(Reply, tag="part"):
    """To a receiver: one binary frame follows, with the chunk of a batch that begins at `start`.

    `next_start` is None for the last chunk. `is_redelivery` is True if another receiver was given
    this batch and did not confirm it. The first chunk has the `details`, and `newer_batch_number`
    if a later batch of another session is on offer too.
    """

    token: int = field(name="token")
    completion: Completion = field(name="completion")
    start: int = field(name="start")
    next_start: int | None = field(name="next")
    is_redelivery: bool = field(name="again", default=False)
    details: BatchDetails | None = field(name="details", default=None)
    newer_batch_number: int | None = field(name="newer", default=None)


class FetchTimeout(Reply, tag="no batch"):
    """To a receiver: no batch became available within the `timeout` of its `FetchBatch`."""


class GatedReply(Reply, tag="passed"):
    """To a receiver: one binary frame follows for each input message that the gate checked."""

    received_count: int = field(name="received")
    drops: list[Drop] = field(name="drops")
    session: str = field(name="session", default="")


class PeekReply(Reply, tag="peeked"):
    """The batch has `row_count` rows. A binary frame follows if any lie at or after `start`.

    For a closed batch, `discarded` indexes the rows of that frame, and `details` come at `start` 0.
    """

    batch_number: int = field(name="batch")
    start: int = field(name="start")
    row_count: int = field(name="rows")
    gate: dict[str, Any] | None = field(name="gate", default=None)
    details: BatchDetails | None = field(name="details", default=None)
    discarded: list[int] = field(name="discarded", default_factory=list)


class Rejection(Reply, tag="refusal"):
    """To a receiver: its request cannot be served.

    If `is_transient`, the cause may be a consumer whose disconnection the box has not yet seen.
    A failed trigger has a `token`, and is reported to receivers until one confirms that token.
    """

    message: str = field(name="message")
    is_transient: bool = field(name="passing", default=False)
    token: int = field(name="token", default=NO_TOKEN)


class DisconnectAck(Reply, tag="left"):
    """The reply to `SenderDisconnect` and `ReceiverDisconnect`."""


class ResendAck(Message, tag="resent"):
    """The reply to a successful `ResendRequest`."""

    message: str = field(name="message")


class CommandAck(Message, tag="done"):
    """The reply to a successful `SetRule`, `Restore` or `Calibrate`."""

    message: str = field(name="message")


class RepruneAck(Message, tag="repruned"):
    """The reply to a successful `Reprune`, with the completion of the new batch."""

    completion: Completion = field(name="completion")


class SummaryReply(Message, tag="summarized"):
    """The reply to `SummaryRequest`. `summary` is None while the trigger is pending."""

    summary: BatchSummary | None = field(name="summary", default=None)


def make_rule_fields(
    rule: RuleLike | None,
    exempt: Sequence[ColumnName] | None,
    per_class: bool | None,
    whole_groups: bool | None,
) -> dict[str, Any]:
    """Convert Python arguments to the fields of a `RuleChange`, or raise InputError."""
    if isinstance(exempt, str):
        exempt = [exempt]
    return {
        "rule": None if rule is None else str(as_rule(rule)),
        "exempt": None
        if exempt is None
        else [str(name) if isinstance(name, str) else operator.index(name) for name in exempt],
        "per_class": None if per_class is None else bool(per_class),
        "whole_groups": None if whole_groups is None else bool(whole_groups),
    }


# Not `type` aliases, because `isinstance` needs the unions themselves.
SenderRequest = AckRequest | SenderDisconnect
ReceiverRequest = FetchBatch | FetchGated | ReceiverDisconnect
# A command changes the open batch, so it waits for the vectors that were sent before it.
# One with a `buffer_id` is refused unless that is then still the one of the status.
Command = Reset | SetRule | Reprune | Restore | Calibrate
_Query = StatusRequest | Peek | SummaryRequest
Request = _Query | Command | ResendRequest | SenderRequest | ReceiverRequest

_SenderReply = Acknowledgement | InputStalled
_ReceiverReply = ConnectAck | BatchesExpired | BatchChunk | FetchTimeout | GatedReply | Rejection
_CommandReply = SetAside | CommandAck | RepruneAck | ResendAck
_QueryReply = PeekReply | SummaryReply
AnyReply = (
    _SenderReply | _ReceiverReply | _CommandReply | _QueryReply | DisconnectAck | Ping | Error
)
