"""The reply to a status request. Its JSON keys are part of the protocol (docs/protocol.md)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from ..protocol.messages import BatchPart


class BoxState(StrEnum):
    """The state of a box. state_machine.py lists the transitions."""

    IDLE = "idle"
    BUFFERING = "buffering"
    TRIGGERED = "triggered"
    PRUNING = "pruning"
    GATING = "gating"
    PAUSED = "paused"  # reported by the server while it reads no input


class BatchStatus(Struct, kw_only=True):
    """A closed batch. `closed` is a time in ISO 8601, and `state` is its delivery state."""

    number: int = field(name="number")
    session: str | None = field(name="session")
    closed: str = field(name="closed")
    received_count: int = field(name="received")
    kept_count: int = field(name="kept")
    state: str = field(name="state")
    rule: str | None = field(name="rule", default=None)
    source_batch: int | None = field(name="source_batch", default=None)


class SetAsideStatus(Struct):
    """A set-aside calibration. `closed` is the time of the file, in ISO 8601."""

    path: str = field(name="path")
    session: str | None = field(name="session")
    row_count: int = field(name="count")
    closed: str = field(name="closed")


class AlarmStatus(Struct):
    """An active alarm, with the fields of `signal_quality.alarms.Alarm`."""

    message: str = field(name="message")
    cause: str = field(name="cause")
    name: str | None = field(name="name")
    since: float = field(name="since")
    active: bool = field(name="active")


class GateStatus(Struct, kw_only=True):
    """Vector counts of a gate. An expired vector passed, but no consumer took it in time."""

    received_count: int = field(name="received")
    passed_count: int = field(name="passed")
    dropped_count: int = field(name="dropped")
    expired_count: int = field(name="expired")


class SettingsStatus(Struct, kw_only=True):
    """The fields of `Settings` as JSON values, in which an infinite limit is None.

    The field names are the public keywords of `Box`, and also the JSON keys.
    """

    max_message: int | float | None
    max_width: int | float | None
    max_label: int | float | None
    max_nesting: int | float | None
    rule: str
    per_class: bool
    whole_groups: bool
    exempt: list[str | int]
    names: list[str]
    width: int | None
    trigger: str | int
    accumulate: bool
    settle: int | float
    stale_after: int | float | None
    session_gap: int | float
    offer_for: int | float
    history: int
    encoding: str
    save_bounds: str | None
    discarded: str | None
    gate: str | None
    then_gate: bool
    follow: bool
    max_buffer: int | float | None
    max_undelivered: int | float | None


class BoxStatus(Struct, tag_field="type", tag="status", kw_only=True):
    """A snapshot of a box.

    Attributes
    ----------
    batch_number : int
        The number of the open batch.
    buffer_id : int
        Changes whenever the open batch or the gate restarts, so that a reader can discard its copy.
    closed_batches : list of BatchStatus
        The most recent batches that the box still stores, oldest first.
    rejected_count : int
        The number of rejected messages since the box started.
    gate : GateStatus or None
        None unless the box is gating.
    parts : list of BatchPart
        Empty unless the open batch joins the vectors of successive unnamed producers.
    endpoints, journal_directory, set_aside_files
        Set by the server, as the engine does not know them.
    """

    state: BoxState = field(name="state")
    session: str | None = field(name="session")
    batch_number: int = field(name="batch")
    buffer_id: int = field(name="buffer_id")
    buffered_count: int = field(name="buffered")
    column_count: int | None = field(name="width")
    closed_batch_count: int = field(name="batches")
    undelivered_count: int = field(name="undelivered")
    closed_batches: list[BatchStatus] = field(name="finished")
    last_kept_fraction: float | None = field(name="last_kept_share")
    rejected_count: int = field(name="refused")
    last_error: str | None = field(name="last_error")
    alarms: list[AlarmStatus] = field(name="alarms")
    gate: GateStatus | None = field(name="gate")
    settings: SettingsStatus = field(name="settings")
    endpoints: dict[str, str] = field(name="endpoints", default_factory=dict)
    journal_directory: str | None = field(name="journal", default=None)
    set_aside_files: list[SetAsideStatus] = field(name="set_aside", default_factory=list)
    parts: list[BatchPart] = field(name="parts", default_factory=list)
    consumers: list[str] = field(name="consumers", default_factory=list)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Convert a decoded status reply. Raise msgspec.ValidationError if it does not match."""
        return msgspec.convert(document, cls)

    def to_json(self) -> bytes:
        return _encode_json(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the status as a client decodes it."""
        document: dict[str, Any] = msgspec.json.decode(self.to_json())
        return document


def _convert_unsupported_value(value: object) -> object:
    """Convert a NumPy scalar to a builtin value, and anything else to text."""
    to_builtin = getattr(value, "item", None)
    return to_builtin() if to_builtin else str(value)


_encode_json = msgspec.json.Encoder(enc_hook=_convert_unsupported_value).encode
