"""Encoding and decoding of JSON and binary frames, as docs/protocol.md specifies them.

`decode_frame` and `decode_frames` never raise: an invalid frame becomes a `Malformed` message.
"""

import json
import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, repeat, starmap
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from ..._utils.errors import format_parameter
from .identifiers import GATE_BATCH_NUMBER, NO_SENDER
from .limits import MessageLimits
from .messages import (
    FLOAT_DTYPES,
    INT64_RANGE,
    LABEL_TYPES,
    BytesLike,
    Calibrate,
    InputMessage,
    LabelOrGroup,
    Malformed,
    Message,
    Reset,
    Stimulation,
    Trigger,
    Vectors,
    normalize_labels,
)
from .stimulations import find_stimulation_code

MAGIC = b"OBX"
FORMAT_VERSION = 1
# magic, version, itemsize, flags, row count, column count, batch number, sender ID, sequence
HEADER = struct.Struct("<3sBBBxxIIQQQ")
SEQUENCE_HEADER = struct.Struct("<QQ")  # the last two fields of HEADER
VERSION_OFFSET = 3
FLAGS_OFFSET = 5
SEQUENCE_HEADER_OFFSET = 24

FLAG_HAS_TIMES = 1
FLAG_HAS_INDEX = 2
FLAG_LATE = 4
ALL_FLAGS = FLAG_HAS_TIMES | FLAG_HAS_INDEX | FLAG_LATE

MAX_ERROR_LENGTH = 300  # characters; an error message may quote the input

encode_json = msgspec.json.Encoder().encode


class _JsonVector(Message, tag="features", gc=False):
    # MATLAB encodes a vector of one value as a scalar.
    values: list[float | None] | float = field(name="values")
    time: float | None = field(name="time", default=None)
    label: int | float | str | None = field(name="label", default=None)
    group: int | float | str | None = field(name="group", default=None)
    session: str | int | None = field(name="session", default=None)


# These reject unknown fields, so that a message with any goes through `_check_json_nesting`.
class _StrictJsonVector(_JsonVector, tag="features", forbid_unknown_fields=True):
    pass


class _StrictTrigger(Trigger, tag="trigger", forbid_unknown_fields=True):
    pass


class _OutputJsonVector(Message, tag="features", gc=False):
    values: Sequence[Any] = field(name="values")
    time: float | None = field(name="time", default=None)
    label: LabelOrGroup = field(name="label", default=None)
    group: LabelOrGroup = field(name="group", default=None)
    index: int | None = field(name="index", default=None)
    batch_number: int = field(name="batch", default=0)
    repaired: bool = field(name="repaired", default=False)
    session: str = field(name="session", default="")


class _BinaryTrailer(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The optional JSON object after the arrays of a binary frame."""

    labels: list[Any] | None = field(name="label", default=None)
    groups: list[Any] | None = field(name="group", default=None)
    session: str | int | None = field(name="session", default=None)
    names: list[str] | None = field(name="names", default=None)
    repaired: list[bool] | None = field(name="repaired", default=None)


type _JsonMessage = _JsonVector | Trigger | Reset | Calibrate

_decode_strict_json = msgspec.json.Decoder(_StrictJsonVector | _StrictTrigger | Reset).decode
_decode_trailer = msgspec.json.Decoder(_BinaryTrailer).decode
_JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SESSION_PATTERN = re.compile(rb'"session"\s*+:\s*+"([^"\\]{1,256}+)"')
_SESSION_MESSAGE_TYPES = Vectors, Trigger, Reset, Calibrate  # a tuple, as a union is slow to build
_PLURAL_FIELDS = {"labels": "label", "times": "time", "groups": "group"}  # as `Sender.send` has
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[]{}"))
# JSON has no literal for infinity, but parsers overflow to it.
_INFINITY_LITERALS = {math.inf: msgspec.Raw(b"1e999"), -math.inf: msgspec.Raw(b"-1e999")}


def decode_frame(frame: BytesLike, limits: MessageLimits) -> InputMessage:
    """Decode and validate one input frame, JSON or binary."""
    try:
        if len(frame) > limits.max_message:
            raise _make_limit_error(f"message has {len(frame):,} bytes", "max_message", limits)
        if frame[: len(MAGIC)] != MAGIC:
            return _validate_message(_decode_json(frame, limits), limits)
        vectors = decode_binary(frame)
        if vectors.column_count:
            return _validate_message(vectors, limits)
        return _validate_message(_decode_json(frame[HEADER.size :], limits), limits)
    except (ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        reason = str(error)[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
        return Malformed(reason, _estimate_row_count(frame), _find_session_name(frame, limits))


def decode_frames(
    frames: Iterable[BytesLike | Malformed], limits: MessageLimits
) -> Iterator[tuple[InputMessage, int, int]]:
    """Yield `(message, sender_id, sequence)` for `frames`, in order.

    Consecutive JSON vectors with the same layout are merged into one `Vectors`, which takes less
    than half the CPU time of `decode_frame` on each.
    """
    # A frame up to this size cannot exceed either limit, as a value takes at least 2 bytes.
    max_mergeable_bytes = min(limits.max_message, 2 * limits.max_width)
    run: list[_JsonVector] = []
    run_layout = None
    for frame in frames:
        layout = None
        if (
            not isinstance(frame, Malformed)
            and 0 < len(frame) <= max_mergeable_bytes
            and frame[0] != MAGIC[0]
        ):
            try:
                vector: Any = _decode_strict_json(frame)
                if vector.values:
                    layout = (
                        len(vector.values),
                        type(vector.label),
                        type(vector.group),
                        vector.time is None,
                        vector.session,
                    )
            except ValueError, TypeError, AttributeError, msgspec.MsgspecError:
                pass  # not a strict JSON vector with a list of values: left to `decode_frame`
        if run and layout != run_layout:
            yield _validate_message(_merge_json_vectors(run), limits), NO_SENDER, 0
            run = []
        if layout:
            run.append(vector)
            run_layout = layout
        elif isinstance(frame, Malformed):
            yield frame, NO_SENDER, 0
        else:
            yield decode_frame(frame, limits), *read_sequence_header(frame)
    if run:
        yield _validate_message(_merge_json_vectors(run), limits), NO_SENDER, 0


def read_sequence_header(frame: BytesLike) -> tuple[int, int]:
    """Return the sender ID and sequence number of `frame`, or `(NO_SENDER, 0)` without them."""
    has_header = frame[: len(MAGIC)] == MAGIC and len(frame) >= HEADER.size
    if has_header and frame[VERSION_OFFSET] == FORMAT_VERSION:
        return SEQUENCE_HEADER.unpack_from(frame, SEQUENCE_HEADER_OFFSET)
    return NO_SENDER, 0


def write_sequence_header(frame: bytearray, sender_id: int, sequence: int, is_late: bool) -> None:
    """Set the sender ID and sequence number of a binary `frame`, and `FLAG_LATE` if `is_late`."""
    SEQUENCE_HEADER.pack_into(frame, SEQUENCE_HEADER_OFFSET, sender_id, sequence)
    if is_late:
        frame[FLAGS_OFFSET] |= FLAG_LATE


def encode_binary(message: Vectors | Message) -> bytearray:
    """Encode vectors as a binary frame, or a JSON message behind a header of 0 rows and columns."""
    if isinstance(message, Message):
        header = HEADER.pack(MAGIC, FORMAT_VERSION, 8, 0, 0, 0, 0, NO_SENDER, 0)
        return bytearray(header + encode_json(message))
    flags = 0
    if message.times is not None:
        flags |= FLAG_HAS_TIMES
    if message.index is not None:
        flags |= FLAG_HAS_INDEX
    header = HEADER.pack(
        MAGIC,
        FORMAT_VERSION,
        message.itemsize,
        flags,
        message.row_count,
        message.column_count,
        message.batch_number,
        NO_SENDER,
        0,
    )
    fields = message.labels, message.groups, message.session or None, message.names
    has_trailer = message.repaired or fields != (None, None, None, None)
    trailer = encode_json(_BinaryTrailer(*fields, message.repaired)) if has_trailer else b""
    sections = [header, message.values, message.times or b"", message.index or b"", trailer]
    return bytearray().join(sections)


def decode_binary(frame: BytesLike) -> Vectors:
    """Decode a binary frame into views of it, or raise ValueError. Labels are not validated.

    A header of 0 rows and 0 columns gives empty vectors, and what follows it is not read.
    """
    if len(frame) < HEADER.size:
        raise ValueError(f"binary message has {len(frame)} bytes; its header needs {HEADER.size}")
    header = HEADER.unpack_from(frame)
    _, version, itemsize, flags, row_count, column_count, batch_number, _, _ = header
    if version != FORMAT_VERSION:
        raise ValueError(f"binary message has version {version}, expected {FORMAT_VERSION}")
    if itemsize not in FLOAT_DTYPES or flags > ALL_FLAGS:
        raise ValueError(
            f"binary message has {itemsize} bytes per value and flags {flags}, "
            f"expected 4 or 8 bytes and flags up to {ALL_FLAGS}"
        )
    if not (row_count or column_count):
        return Vectors(b"", 0, 0, itemsize)
    times_offset = HEADER.size + row_count * column_count * itemsize
    index_offset = times_offset + (8 * row_count if flags & FLAG_HAS_TIMES else 0)
    trailer_offset = index_offset + (8 * row_count if flags & FLAG_HAS_INDEX else 0)
    if len(frame) < trailer_offset or not column_count:
        raise ValueError(
            f"binary message of {len(frame):,} bytes cannot hold {row_count:,}×{column_count:,}"
        )
    view = memoryview(frame)
    try:
        has_trailer = len(frame) > trailer_offset
        trailer = _decode_trailer(view[trailer_offset:]) if has_trailer else _BinaryTrailer()
    except msgspec.MsgspecError as error:
        raise ValueError(
            f"bad labels after the {row_count:,}×{column_count:,} values: {error}"
        ) from None
    for entries in trailer.labels, trailer.groups:
        if entries is not None and len(entries) != row_count:
            raise ValueError(
                f"binary message has {len(entries):,} labels or groups for {row_count:,} rows"
            )
    names = trailer.names
    if names is not None and not len(names) == len(set(names)) == column_count:
        raise ValueError(f"binary message needs {column_count:,} distinct names, one per column")
    return Vectors(
        view[HEADER.size : times_offset],
        row_count,
        column_count,
        itemsize,
        view[times_offset:index_offset] if flags & FLAG_HAS_TIMES else None,
        trailer.labels,
        trailer.groups,
        view[index_offset:trailer_offset] if flags & FLAG_HAS_INDEX else None,
        batch_number,
        is_late=bool(flags & FLAG_LATE),
        session=_format_session(trailer.session),
        names=names,
        repaired=trailer.repaired,
    )


def encode_json_rows(vectors: Vectors) -> Iterator[bytes]:
    """Return one JSON frame per row of output `vectors`, which must have an `index`."""
    assert vectors.index is not None
    row_format = f"<{vectors.column_count}{FLOAT_DTYPES[vectors.itemsize].char}"
    rows = struct.iter_unpack(row_format, vectors.values)
    indices = struct.unpack(f"<{vectors.row_count}q", vectors.index)
    if np.isinf(vectors.to_array()).any():
        rows = (tuple(_INFINITY_LITERALS.get(value, value) for value in row) for row in rows)
    times, labels, groups = vectors.get_row_metadata()
    # A batch has its session name in the completion.
    session = vectors.session if vectors.batch_number == GATE_BATCH_NUMBER else ""
    flags = vectors.repaired or repeat(False)
    fields = rows, times, labels, groups, indices, repeat(vectors.batch_number), flags
    return map(encode_json, map(_OutputJsonVector, *fields, repeat(session), strict=False))


def _decode_json(frame: BytesLike, limits: MessageLimits) -> InputMessage:
    max_comma_count = limits.max_width + 2 * limits.max_label + 64
    # Count before parsing, because a parsed number can take 16 times the memory of its text.
    if len(frame) > 2 * max_comma_count:
        comma_count = bytes(frame).count(b",")
        if comma_count > max_comma_count:
            problem = f"message has about {comma_count:,} values"
            raise _make_limit_error(problem, "max_width", limits)
    try:
        message: _JsonMessage = _decode_strict_json(frame)
    except msgspec.MsgspecError:
        message = _decode_lenient_json(bytes(frame), limits)
    if isinstance(message, _JsonVector):
        return _merge_json_vectors([message])
    if isinstance(message, Trigger):
        _normalize_trigger(message)
    return message


def _decode_lenient_json(text: bytes, limits: MessageLimits) -> _JsonMessage:
    """Decode what `_decode_strict_json` rejects: unknown fields, NaN and Infinity.

    This takes about 10 times as long, so it is only the fallback.
    """
    _check_json_nesting(text, limits)
    try:
        parsed = json.loads(text)
    except ValueError as error:
        raise ValueError(f"message is neither JSON nor binary ({error}): {text[:40]!r}") from None
    if isinstance(parsed, dict):
        for key in "count", "code":  # languages without an integer type write 2000.0
            if isinstance(parsed.get(key), float) and parsed[key].is_integer():
                parsed[key] = int(parsed[key])
        for plural in _PLURAL_FIELDS.keys() & parsed.keys():
            entry = parsed[plural]
            if isinstance(entry, list) and len(entry) == 1:
                (entry,) = entry
            if isinstance(entry, list | dict) and _PLURAL_FIELDS[plural] not in parsed:
                raise ValueError(f'"{plural}" must be one value, as a JSON message is one vector')
            parsed.setdefault(_PLURAL_FIELDS[plural], entry)
    try:
        message: _JsonMessage = msgspec.convert(
            parsed, _JsonVector | Stimulation | Trigger | Reset | Calibrate
        )
    except msgspec.ValidationError as error:
        raise ValueError(f"message is not features, a stimulation or a reset: {error}") from None
    return message


def _check_json_nesting(text: bytes, limits: MessageLimits) -> None:
    """Limit the depth and the number of arrays and objects in `text`, without parsing it."""
    brackets = _JSON_STRING_PATTERN.sub(b"", text).translate(None, _NON_BRACKET_BYTES)
    max_bracket_count = 2 * limits.max_width + 64
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets[:max_bracket_count])
    if any(depth > limits.max_nesting for depth in depths):
        raise _make_limit_error("JSON is nested too deeply", "max_nesting", limits)
    if len(brackets) > max_bracket_count:
        problem = f"message has about {len(brackets) // 2:,} lists"
        raise _make_limit_error(problem, "max_width", limits)


def _merge_json_vectors(run: list[Any]) -> Vectors:
    """Merge a `run` of `_JsonVector` with the same layout. Labels are not validated."""
    first = run[0]
    rows = [vector.values for vector in run] if isinstance(first.values, list) else [[first.values]]
    column_count = len(rows[0])
    if not column_count:
        raise ValueError("vector has no values")
    try:
        values = b"".join(starmap(struct.Struct(f"<{column_count}d").pack, rows))
    except struct.error:
        values = np.array(rows, "<f8").tobytes()  # null becomes NaN
    times = None
    if first.time is not None:
        times = struct.pack(f"<{len(run)}d", *[vector.time for vector in run])
    return Vectors(
        values,
        len(run),
        column_count,
        8,
        times,
        None if first.label is None else [vector.label for vector in run],
        None if first.group is None else [vector.group for vector in run],
        is_binary=False,
        session=_format_session(first.session),
    )


def _format_session(session: str | int | None) -> str:
    return "" if session is None else str(session)


def _normalize_trigger(trigger: Trigger) -> None:
    """Validate `count`, and set the `code` of a stimulation that has only a `name`."""
    if trigger.count is not None and not 0 <= trigger.count < 2**63:
        raise ValueError(f"count must be a number of vectors, not {trigger.count}")
    if not isinstance(trigger, Stimulation):
        return
    if trigger.name is None and trigger.code is None:
        raise ValueError("a stimulation needs a name or a code")
    expected_code = find_stimulation_code(trigger.name or "")
    if trigger.code is None:
        trigger.code = expected_code
    elif expected_code is not None and trigger.code != expected_code:
        raise ValueError(f"{trigger.name} has the code {expected_code}, not {trigger.code}")


def _validate_message(message: InputMessage, limits: MessageLimits) -> InputMessage:
    """Apply `limits` to the session name, the column count, and the labels and groups."""
    if isinstance(message, _SESSION_MESSAGE_TYPES) and message.session is not None:
        message.session = _format_session(message.session)
        if message.session:
            _, error = _validate_label(message.session, "session", limits)
            if error:
                return Malformed(error, message.row_count if isinstance(message, Vectors) else 0)
    if isinstance(message, Vectors):
        if message.column_count > limits.max_width:
            problem = f"vector has {message.column_count:,} values"
            raise _make_limit_error(problem, "max_width", limits)
        message.repaired = None  # only the box sets it
        if message.names and max(map(len, map(str.encode, message.names))) > limits.max_label:
            raise _make_limit_error("a column name has too many bytes", "max_label", limits)
        for field_name, entries in ("label", message.labels), ("group", message.groups):
            if entries and not _are_labels_valid(entries, limits):
                row_errors = _normalize_labels_inplace(entries, field_name, limits)
                message.row_errors = (message.row_errors or {}) | row_errors
    return message


def _are_labels_valid(labels: list[Any], limits: MessageLimits) -> bool:
    if not set(map(type, labels)) <= LABEL_TYPES:
        return False
    return not any(_validate_label(label, "", limits)[1] for label in set(labels))


def _normalize_labels_inplace(
    labels: list[Any], field_name: str, limits: MessageLimits
) -> dict[int, str]:
    """Apply `_validate_label` to each entry, and return the errors by row index."""
    row_errors = {}
    for row, label in enumerate(labels):
        labels[row], error = _validate_label(label, field_name, limits)
        if error:
            row_errors[row] = error
    return row_errors


def _validate_label(label: Any, field_name: str, limits: MessageLimits) -> tuple[LabelOrGroup, str]:
    """Return the normalized `label` and "", or its truncated text and the validation error."""
    try:
        if type(label) not in (int, str):
            (label,) = normalize_labels([label], field_name)
        if type(label) is str:
            byte_count = len(label.encode())
            if byte_count > limits.max_label:
                problem = f"{field_name} has {byte_count:,} bytes"
                raise _make_limit_error(problem, "max_label", limits)
        elif type(label) is int and label not in INT64_RANGE:
            raise ValueError(f"an integer {field_name} must fit in 64 bits")
    except ValueError as error:
        truncated = str(label).encode(errors="replace")[: limits.max_label]
        return truncated.decode(errors="ignore"), str(error)
    return label, ""


def _estimate_row_count(frame: BytesLike) -> int:
    """Return how many vectors a malformed `frame` uses up of a trigger's `count`."""
    if frame[: len(MAGIC)] != MAGIC:
        return int(re.search(b'"features"', frame) is not None)
    if len(frame) < HEADER.size:
        return 0
    declared_row_count: int = HEADER.unpack_from(frame)[4]
    return min(declared_row_count, len(frame) // 4)  # a row takes at least 4 bytes


def _find_session_name(frame: BytesLike, limits: MessageLimits) -> str:
    """Return the session name of a malformed `frame`, or "" if it has no readable one."""
    match = _SESSION_PATTERN.search(frame)
    return match[1].decode(errors="ignore") if match and len(match[1]) <= limits.max_label else ""


def _make_limit_error(problem: str, limit_name: str, limits: MessageLimits) -> ValueError:
    limit = getattr(limits, limit_name)
    return ValueError(f"{problem}, but the limit is {limit:,} ({format_parameter(limit_name)})")
