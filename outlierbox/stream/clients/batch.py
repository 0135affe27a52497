"""`Batch`, and its assembly from chunks of kept vectors."""

# Lets `inspect.signature` work, although some annotations are imported only for type checking.
from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..._utils.formatting import (
    escape_control_characters,
    format_kept_count,
    format_list,
    format_preview,
)
from ..._utils.types import Array, FloatArray, IndexArray
from ...core import Bounds
from ..protocol.batch_details import BatchDetails
from ..protocol.identifiers import GATE_BATCH_NUMBER
from ..protocol.messages import FLOAT_DTYPES, BatchPart, Completion, Drop, LabelOrGroup, Vectors

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

PREVIEW_ROW_COUNT = 5
PREVIEW_COLUMN_COUNT = 8


@dataclass(frozen=True, eq=False)
class Batch:
    """The vectors that a box kept, in the order in which they arrived.

    Attributes
    ----------
    values : ndarray, shape (row_count, column_count)
        The kept vectors: float32 if all were sent as float32, otherwise float64.
    labels : ndarray, shape (row_count,), or None
        The class of each row; None if no vector had a label.
    times : ndarray of float64, shape (row_count,), or None
        The time of each row, NaN for a row without one; None if no vector had a time.
    groups : ndarray, shape (row_count,), or None
        The trial or run of each row; None if no vector had a group.
    index : ndarray of int64, shape (row_count,)
        The index of each row among the received vectors.
    received : int
        The number of vectors in the batch before pruning. For gate output, the number of vectors
        that the gate has received so far.
    number : int
        The batch number, from 1; 0 for gate output.
    dropped : sequence of Drop
        For gate output, the vectors that did not pass, each with its `index`, `reason`, `time`,
        `label` and `group`.
    session : str or None
        The session name; None for an unnamed session.
    closed : datetime or None
        When the trigger closed the batch; None for gate output.
    rule, selected_rule : str or None
        The rule that the batch was pruned with, and the rule that it applied: `cv` selects another.
    names : list of str or None
        The column names, from the box's `names` or from a data frame.
    warnings : sequence of str
        The warnings of the batch.
    repaired : ndarray of int
        The indices in `values` of the rows that the rule changed.
    source_batch : int or None
        The number of the batch from which this one was pruned again.
    parts : sequence of BatchPart
        If the batch joins successive unnamed producers, the `count` of each and the `gap` before
        it in seconds.
    """

    values: Array
    labels: Array | None
    times: FloatArray | None
    groups: Array | None
    index: Array
    received: int
    number: int
    dropped: Sequence[Drop] = ()
    session: str | None = None
    closed: datetime | None = None
    rule: str | None = None
    selected_rule: str | None = None
    names: list[str] | None = None
    warnings: Sequence[str] = ()
    repaired: IndexArray = field(default_factory=lambda: np.empty(0, np.intp))
    source_batch: int | None = None
    parts: Sequence[BatchPart] = ()
    _details: BatchDetails | None = None

    @cached_property
    def bounds(self) -> Bounds | None:
        """The bounds that the batch was pruned with; None for gate output and for `mislabelled`."""
        return self._details.load_bounds() if self._details else None

    def __str__(self) -> str:
        kept_count = len(self.values)
        if self.number == GATE_BATCH_NUMBER:
            return f"Batch: passed {kept_count:,}, dropped {len(self.dropped):,}"
        text = f"Batch {self.number}: {format_kept_count(kept_count, self.received)}"
        if self.session:
            text += f", session {escape_control_characters(self.session)}"
        if self.closed:
            text += f", closed {self.closed:%Y-%m-%d %H:%M:%S}"
        if self.parts:
            text += f", in parts of {format_list([part.count for part in self.parts])}"
        return text

    def __repr__(self) -> str:
        columns = self._get_columns(slice(PREVIEW_ROW_COUNT))
        header = [escape_control_characters(name) for name in columns][:PREVIEW_COLUMN_COUNT]
        rows = [
            [
                f"{cell:.4g}" if isinstance(cell, float) else escape_control_characters(cell)
                for cell in row
            ]
            for row in zip(
                *[column.tolist() for column in columns.values()][: len(header)], strict=True
            )
        ]
        return "\n".join(
            [str(self), *(format_preview(header, rows, len(self.values)) if rows else ())]
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return one row per kept vector.

        Returns
        -------
        pandas.DataFrame
            The columns `time`, `label` and `group` if there are any, then the values under `names`
            or their column indices. The frame's index is `index`.
        """
        import pandas as pd

        return pd.DataFrame(self._get_columns(slice(None)), index=self.index)

    def to_polars(self) -> pl.DataFrame:
        """Return the columns of `to_pandas` as a `polars.DataFrame`."""
        import polars as pl

        columns = self._get_columns(slice(None)).items()
        return pl.DataFrame(
            {name: array.tolist() if array.dtype == object else array for name, array in columns}
        )

    def _get_columns(self, rows: slice) -> dict[str, Array]:
        names = self.names or [str(index) for index in range(self.values.shape[1])]
        metadata = {"time": self.times, "label": self.labels, "group": self.groups}
        columns = {
            f"_{name}" if name in names else name: array[rows]
            for name, array in metadata.items()
            if array is not None
        }
        return columns | dict(zip(names, self.values[rows].T, strict=False))


class BatchBuilder:
    """Copies chunks with `row_count` rows in total into arrays that the caller owns.

    `template` determines the column count and the dtype.
    """

    def __init__(self, row_count: int, template: Vectors) -> None:
        self._values = np.empty((row_count, template.column_count), FLOAT_DTYPES[template.itemsize])
        self._index = np.empty(row_count, np.int64)
        self._times: FloatArray | None = None
        self._labels: list[LabelOrGroup] | None = None
        self._groups: list[LabelOrGroup] | None = None
        self._is_repaired = np.zeros(row_count, bool)
        self._filled_count = 0

    def add_chunk(self, chunk: Vectors) -> None:
        """Copy `chunk` behind the rows that were added before."""
        total_count = len(self._index)
        rows = slice(self._filled_count, self._filled_count + chunk.row_count)
        self._filled_count = rows.stop
        self._values[rows] = chunk.to_array()
        self._index[rows] = np.frombuffer(chunk.index or b"", "<i8")
        if chunk.repaired:
            self._is_repaired[rows] = chunk.repaired
        if chunk.times is not None:
            if self._times is None:
                self._times = np.full(total_count, np.nan)
            self._times[rows] = chunk.get_times()
        if chunk.labels is not None:
            self._labels = self._labels or [None] * total_count
            self._labels[rows] = chunk.labels
        if chunk.groups is not None:
            self._groups = self._groups or [None] * total_count
            self._groups[rows] = chunk.groups

    def build_closed_batch(self, completion: Completion, details: BatchDetails | None) -> Batch:
        """Return the batch that `completion` describes."""
        return Batch(
            *self._get_arrays(),
            received=completion.received,
            number=completion.batch,
            session=completion.session,
            closed=datetime.fromisoformat(completion.closed) if completion.closed else None,
            rule=completion.rule or None,
            selected_rule=completion.selected_rule or completion.rule or None,
            names=(details.names or None) if details else None,
            warnings=details.warnings if details else [*filter(None, [completion.warning])],
            repaired=np.flatnonzero(self._is_repaired),
            source_batch=completion.source_batch,
            parts=completion.parts,
            _details=details,
        )

    def build_gate_batch(self, received_count: int, drops: Sequence[Drop], session: str) -> Batch:
        """Return the rows as gate output."""
        return Batch(
            *self._get_arrays(),
            received=received_count,
            number=GATE_BATCH_NUMBER,
            dropped=drops,
            session=session or None,
            repaired=np.flatnonzero(self._is_repaired),
        )

    def _get_arrays(self) -> tuple[Array, Array | None, FloatArray | None, Array | None, Array]:
        labels = _to_label_array(self._labels)
        groups = _to_label_array(self._groups)
        return self._values, labels, self._times, groups, self._index


def assemble_batch(
    completion: Completion, chunks: Iterable[Vectors], details: BatchDetails | None = None
) -> Batch:
    """Return the batch that consists of `chunks`, which are consumed one at a time."""
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks, Vectors(b"", 0, 0))
    builder = BatchBuilder(completion.count, first_chunk)
    builder.add_chunk(first_chunk)
    for chunk in remaining_chunks:
        builder.add_chunk(chunk)
    return builder.build_closed_batch(completion, details)


def _to_label_array(labels: list[LabelOrGroup] | None) -> Array | None:
    if labels is None:
        return None
    label_types = set(map(type, labels))
    if label_types <= {int}:
        return np.array(labels, np.int64)
    return np.array(labels, str if label_types == {str} else object)
