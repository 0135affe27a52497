"""Checks whether vectors may join a batch. An empty error message means that they may."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..._utils.formatting import escape_control_characters
from ...core import as_rule
from ...core.table import ColumnName
from ..protocol.messages import Vectors, describe_column_mismatch
from ..storage.append_files import AppendBuffer
from ..storage.buffer import VectorBuffer
from ..storage.quarantine import read_quarantine_file
from .settings import Settings


def find_message_error(vectors: Vectors, buffer: VectorBuffer, settings: Settings) -> str:
    """Return why none of `vectors` can be appended to `buffer`."""
    width_error = _find_width_error(vectors.column_count, settings)
    if width_error:
        return width_error
    if buffer.row_count and vectors.column_count != buffer.column_count:
        return (
            f"vector has {vectors.column_count} values, but this batch has "
            f"{buffer.column_count} per vector"
        )
    if buffer.byte_count + len(vectors.values) > settings.max_buffer:
        parameter = format_parameter("max_buffer")
        return f"the buffer is at its limit of {settings.max_buffer:,} bytes ({parameter})"
    return ""


def find_row_errors(
    vectors: Vectors, buffer: VectorBuffer, settings: Settings
) -> tuple[dict[int, str], int]:
    """Return the error message of each invalid row, and the number of mismatched rows.

    A row is mismatched if its label or group is valid, but of another type than those in `buffer`.
    """
    row_errors = dict(vectors.row_errors or {})
    mismatch_count = 0
    if settings.per_class:
        labels = vectors.labels or [None] * vectors.row_count
        if None in labels:
            message = _format_missing_label_error()
            row_errors |= {row: message for row, label in enumerate(labels) if label is None}
    for column, values in (buffer.labels, vectors.labels), (buffer.groups, vectors.groups):
        if not values or column.is_compatible(values):
            continue
        type_by_row = {
            row: type(value)
            for row, value in enumerate(values)
            if value is not None and row not in row_errors
        }
        type_counts = Counter(type_by_row.values())
        majority_type = max(type_counts, key=type_counts.__getitem__, default=None)
        expected_type = column.value_type or majority_type
        invalid_rows = [row for row in type_by_row if type_by_row[row] is not expected_type]
        row_errors |= dict.fromkeys(
            invalid_rows,
            f"the {column.field_name}s of a batch are all integers or all text, but these mix them",
        )
        if column.value_type:
            mismatch_count += len(invalid_rows)
    return row_errors, mismatch_count


def find_recovered_batch_error(buffer: VectorBuffer, settings: Settings) -> str:
    """Return why `settings` would have rejected the vectors that an earlier box put in `buffer`."""
    if settings.per_class:
        labels = buffer.labels.to_labels(buffer.row_count)
        if not labels or labels.count_per_class().sum() != buffer.row_count:
            return _format_missing_label_error()
    return _find_width_error(buffer.column_count, settings)


def align_columns(vectors: Vectors, names: Sequence[ColumnName]) -> tuple[Vectors, str]:
    """Return `vectors` with their columns in the order of `names`, or why that is impossible.

    If either side has no names, columns correspond by index.
    """
    given_names = vectors.names
    if not (given_names and names and isinstance(names[0], str)) or given_names == list(names):
        return vectors, ""
    if set(given_names) != set(names):
        return vectors, describe_column_mismatch(given_names, names)
    index_by_name = {name: index for index, name in enumerate(given_names)}
    columns = [index_by_name[str(name)] for name in names]
    aligned = vectors.replace_values(vectors.to_array()[:, columns])
    aligned.names = [str(name) for name in names]
    return aligned, ""


class ResumedFiles(NamedTuple):
    """The session name and column names of set-aside files, and their vectors."""

    session_name: str
    names: list[str]
    chunks: Iterator[Vectors]


def read_resumed_files(
    paths: Sequence[str], settings: Settings, open_buffer: VectorBuffer | None = None
) -> ResumedFiles:
    """Read the files at `paths` in a common precision, as an addition to `open_buffer`.

    The iterator raises InputError when it reaches a vector that cannot join the batch.
    """
    first_chunks = [chunk for path in paths for chunk in islice(read_quarantine_file(path), 1)]
    session_names = sorted({chunk.session for chunk in first_chunks} - {""})
    if len(session_names) > 1:
        joined_names = escape_control_characters(" and ".join(session_names))
        raise InvalidParameterError("resume", f"cannot join the sessions {joined_names}")
    needs_float64 = any(chunk.itemsize == 8 for chunk in first_chunks)
    names = list(settings.names) or next((chunk.names for chunk in first_chunks if chunk.names), [])

    def iter_validated_chunks() -> Iterator[Vectors]:
        buffer = VectorBuffer(AppendBuffer())
        for path in paths:
            for chunk in read_quarantine_file(path):
                vectors, error = align_columns(chunk, names)
                for other in filter(None, (buffer, open_buffer)):
                    row_errors, _ = find_row_errors(vectors, other, settings)
                    error = error or find_message_error(vectors, other, settings)
                    error = error or next(iter(row_errors.values()), "")
                if error:
                    raise InputError(f"{path} cannot be resumed: {error}")
                buffer.append_metadata(vectors)
                yield vectors.to_float64() if needs_float64 else vectors

    return ResumedFiles(session_names[0] if session_names else "", names, iter_validated_chunks())


def check_rule_for_buffer(settings: Settings, buffer: VectorBuffer) -> None:
    """Raise InputError if the pruning settings do not apply to the vectors in `buffer`."""
    replace(settings, width=buffer.column_count or settings.width)  # validates the settings
    if not buffer.row_count:
        return
    error = find_recovered_batch_error(buffer, settings)
    if error:
        raise InputError(f"the batch does not suit this rule, as a {error}")
    if settings.whole_groups and not buffer.groups.value_type:
        raise InvalidParameterError("whole_groups", "needs groups, but the batch has none")
    if not (as_rule(settings.rule).is_reusable or buffer.labels.value_type):
        raise InputError(f"the rule {settings.rule} needs labels, but the batch has none")


def _find_width_error(column_count: int, settings: Settings) -> str:
    expected_count = settings.fixed_width
    if expected_count and column_count != expected_count:
        parameter = format_parameter("width")
        return (
            f"vector has {column_count} values, but this box takes {expected_count} ({parameter})"
        )
    return ""


def _format_missing_label_error() -> str:
    return f"vector has no label, which {format_parameter('per_class')} needs"
