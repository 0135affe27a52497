"""The input and output messages of the box. docs/protocol.md is the specification.

Tags and `field(name=...)` values are the wire format, and are independent of the Python names.
Journals also store `Completion`.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ..._utils.arrays import view_bytes
from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.types import Array, FloatArray, IndexArray
from .stimulations import ARTIFACT, STIMULATION_CODES

type BytesLike = bytes | bytearray | memoryview
type LabelOrGroup = int | str | None
"""The label or the group of one vector; None if it has none."""

LABEL_TYPES = frozenset([int, str, NoneType])
INT64_RANGE = range(-(2**63), 2**63)
FLOAT_DTYPES: dict[int, np.dtype[Any]] = {4: np.dtype("<f4"), 8: np.dtype("<f8")}  # by itemsize


class Vectors(Struct, gc=False):
    """One or more feature vectors, with their arrays as little-endian buffers.

    Attributes
    ----------
    values
        Row-major floats, shape (row_count, column_count), of `itemsize` bytes each.
    times
        One float64 per row, NaN for a row without a time; None if no row has one.
    labels, groups
        One entry per row; None if no row has one.
    index, batch_number
        On output: one int64 per row with its index among the received vectors, and their batch.
    is_binary
        Whether the vectors arrived as a binary message, and not as JSON.
    is_late
        Whether the vectors are too old to pass a gate.
    session
        The session name; empty for an unnamed session.
    row_errors
        By row index, why the label or group of that row is invalid.
    names
        On input: the column names, if the producer gave them.
    repaired
        On output: for each row, whether the rule changed its values. None if it changed none.
    """

    values: BytesLike
    row_count: int
    column_count: int
    itemsize: int = 8
    times: BytesLike | None = None
    labels: list[LabelOrGroup] | None = None
    groups: list[LabelOrGroup] | None = None
    index: BytesLike | None = None
    batch_number: int = 0
    is_binary: bool = True
    is_late: bool = False
    session: str = ""
    row_errors: dict[int, str] | None = None
    names: list[str] | None = None
    repaired: list[bool] | None = None

    @classmethod
    def from_array(
        cls, array: Array, times: Any = None, labels: Any = None, groups: Any = None
    ) -> Self:
        """Wrap a 2-D `array`. `times`, `labels` and `groups` have one entry per row."""
        itemsize = 4 if array.dtype.kind == "f" and array.itemsize <= 4 else 8
        return cls(
            view_bytes(array, FLOAT_DTYPES[itemsize]),
            len(array),
            array.shape[1],
            itemsize,
            None if times is None else view_bytes(times, FLOAT_DTYPES[8]),
            None if labels is None else normalize_labels(labels, "label"),
            None if groups is None else normalize_labels(groups, "group"),
        )

    @property
    def message_count(self) -> int:
        """The number of wire messages that carried these vectors."""
        return 1 if self.is_binary else self.row_count

    def to_array(self) -> Array:
        """Return a view of the values, shape (row_count, column_count)."""
        shape = self.row_count, self.column_count
        return np.ndarray(shape, FLOAT_DTYPES[self.itemsize], self.values)

    def get_times(self) -> FloatArray | None:
        """Return a view of the times, shape (row_count,), or None if no row has one."""
        return None if self.times is None else np.frombuffer(self.times, FLOAT_DTYPES[8])

    def get_row_metadata(
        self,
    ) -> tuple[list[float | None], list[LabelOrGroup], list[LabelOrGroup]]:
        """Return the times, labels and groups, one per row, with None for a missing entry."""
        missing: list[Any] = [None] * self.row_count
        times = missing
        if self.times is not None:
            unpacked_times = struct.unpack(f"<{self.row_count}d", self.times)
            times = [None if math.isnan(time) else time for time in unpacked_times]
        return times, self.labels or missing, self.groups or missing

    def to_float64(self) -> Self:
        """Return the same vectors with float64 values."""
        with np.errstate(invalid="ignore"):  # casting a signalling NaN would warn
            return replace(self, values=view_bytes(self.to_array(), FLOAT_DTYPES[8]), itemsize=8)

    def replace_values(self, array: Array) -> Self:
        """Return the same rows with the values of `array`, which has the same shape."""
        itemsize = 4 if array.itemsize == 4 else 8
        return replace(self, values=view_bytes(array, FLOAT_DTYPES[itemsize]), itemsize=itemsize)

    def drop_rows(self, row_indices: Iterable[int]) -> Vectors:
        """Return `take` of all rows except `row_indices`."""
        return self.take(np.delete(np.arange(self.row_count), list(row_indices)))

    def take(self, row_indices: IndexArray) -> Vectors:
        """Return a copy of the rows at `row_indices`, without `index` and `row_errors`."""
        selected_rows = row_indices.tolist()
        times = self.get_times()
        return Vectors(
            view_bytes(self.to_array()[row_indices], FLOAT_DTYPES[self.itemsize]),
            len(selected_rows),
            self.column_count,
            self.itemsize,
            None if times is None else view_bytes(times[row_indices], FLOAT_DTYPES[8]),
            self.labels and [self.labels[row] for row in selected_rows],
            self.groups and [self.groups[row] for row in selected_rows],
            is_binary=self.is_binary,
            is_late=self.is_late,
            session=self.session,
            names=self.names,
        )


class Message(Struct, tag_field="type", omit_defaults=True):
    """Base class of JSON messages, which are objects with a `type` key."""


class Trigger(Message, tag="trigger"):
    """Input: close the open batch, whichever stimulation is configured as the trigger.

    `acknowledged_quarantine_path` is the last `SenderState.quarantine_path` that the `Sender` has
    reported to its caller. If the box has a newer one, it ignores the trigger.
    """

    count: int | None = field(name="count", default=None)
    time: float | None = field(name="time", default=None)
    acknowledged_quarantine_path: str = field(name="seen", default="")
    session: str | int | None = field(name="session", default=None)


class Stimulation(Trigger, tag="stimulation"):
    """Input: an OpenViBE stimulation, which acts as a trigger if it is the configured one."""

    name: str | None = field(name="name", default=None)
    code: int | None = field(name="code", default=None)


class Reset(Message, tag="reset"):
    """Input: move the buffered vectors to a set-aside file. See `Command` for `buffer_id`.

    Under `then_gate`, `session` calibrates again: by default the producer's, or the current one.
    """

    buffer_id: int | None = field(name="buffer_id", default=None)
    session: str | int | None = field(name="session", default=None)


class Calibrate(Message, tag="calibrate", forbid_unknown_fields=True):
    """Input: under `then_gate`, the next vectors of `session` are a new calibration."""

    session: str | int | None = field(name="session", default=None)


class Malformed(Struct):
    """An invalid input message.

    `row_count` estimates how many vectors it was meant to carry. `session` is their session name,
    if that is readable.
    """

    reason: str
    row_count: int = 0
    session: str = ""


type InputMessage = Vectors | Trigger | Reset | Calibrate | Malformed


class BatchPart(Struct, frozen=True):
    """The `count` vectors that began after a `gap` in seconds without a connected producer."""

    count: int = field(name="count")
    gap: float = field(name="gap")


class Completion(Message, tag="stimulation"):
    """Output: batch number `batch` is complete, with `count` of its `received` vectors kept.

    `name` and `code` are the trigger's. `closed` is an ISO 8601 date and time with a UTC offset.
    `selected_rule` and `scores` are set if `rule` selects among candidates. `source_batch` is set
    if the batch is another one pruned again, and `parts` if it joins unnamed producers.
    """

    name: str | None = field(name="name")
    code: int = field(name="code")
    batch: int = field(name="batch")
    received: int = field(name="received")
    count: int = field(name="count")
    warning: str = field(name="warning", default="")
    session: str | None = field(name="session", default=None)
    closed: str = field(name="closed", default="")
    rule: str = field(name="rule", default="")
    selected_rule: str = field(name="selected_rule", default="")
    scores: dict[str, float | None] = field(name="scores", default_factory=dict)
    repaired_count: int = field(name="repaired", default=0)
    source_batch: int | None = field(name="source_batch", default=None)
    parts: list[BatchPart] = field(name="parts", default_factory=list)


class Error(Message, tag="error"):
    """Output: a message was rejected, or a trigger or a request failed."""

    message: str = field(name="message")


class SetAside(Message, tag="reset"):
    """Output: `count` buffered vectors of `session` were moved to the file `path`.

    `path` is None if the buffer was empty. `requested` is True if the cause was a `Reset`.
    """

    message: str = field(name="message")
    count: int = field(name="count")
    path: str | None = field(name="path")
    session: str | None = field(name="session", default=None)
    requested: bool = field(name="requested", default=False)


class AlarmNotice(Message, tag="alarm"):
    """Output: a signal-quality alarm has become `active`, or has cleared."""

    message: str = field(name="message")
    cause: str = field(name="cause")
    name: str | None = field(name="name")
    since: float = field(name="since")
    active: bool = field(name="active")


class Drop(Message, tag="stimulation"):
    """A vector that the gate did not pass.

    Attributes
    ----------
    name, code : str, int
        The stimulation `OVTK_StimulationId_Artifact`.
    index : int
        Index of the vector among all that the gate has received, from 0.
    reason : str
        Why it was dropped, such as "Fp1 = 500 is above 98".
    time, label, group
        Those of the vector, or None.
    """

    name: str = field(name="name")
    code: int = field(name="code")
    index: int = field(name="index")
    reason: str = field(name="reason")
    time: float | None = field(name="time", default=None)
    label: LabelOrGroup = field(name="label", default=None)
    group: LabelOrGroup = field(name="group", default=None)

    @classmethod
    def for_vector(
        cls, index: int, reason: str, time: float | None, label: LabelOrGroup, group: LabelOrGroup
    ) -> Self:
        """Return a drop with the name and code of the artifact stimulation."""
        return cls(ARTIFACT, STIMULATION_CODES[ARTIFACT], index, reason, time, label, group)


def describe_column_mismatch(names: Sequence[str], expected_names: Sequence[str | int]) -> str:
    """Return an error message for vectors whose `names` are not a permutation of the expected."""
    given, expected = set(names), set(expected_names)
    missing = [name for name in expected_names if name not in given]
    unknown = [name for name in names if name not in expected]
    problems = [
        f"{kind} {format_list(columns)}"
        for kind, columns in (("missing", missing), ("unknown", unknown))
        if columns
    ]
    return f"the columns differ from those expected: {'; '.join(problems)}"


def normalize_labels(values: Any, field_name: str) -> list[LabelOrGroup]:
    """Convert labels or groups to `int`, `str` and None: 2.0 becomes 2, and NaN becomes None.

    `field_name` is "label" or "group", for the InputError that any other value raises.
    """
    labels: list[Any] = values if isinstance(values, list) else np.asarray(values).tolist()
    if set(map(type, labels)) <= LABEL_TYPES:
        return labels
    return [_normalize_label(label, field_name) for label in labels]


def _normalize_label(label: Any, field_name: str) -> LabelOrGroup:
    if isinstance(label, np.generic):
        label = label.item()
    is_float = isinstance(label, float)
    if label is None or str(label) == "<NA>" or (is_float and math.isnan(label)):  # pandas.NA
        return None
    if isinstance(label, int) or (is_float and label.is_integer()):
        return int(label)
    if isinstance(label, str):
        return str.__str__(label)  # the builtin value of a subclass, such as an enumeration
    raise InputError(f"a {field_name} must be an integer or text, got {label!r:.60}")
