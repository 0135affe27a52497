"""The reader for a pandas, Polars or Arrow frame, whose columns get the roles of a file's."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import polars as pl

from ..._utils.errors import InputError
from ..._utils.types import Array
from ...core.table import ColumnName, find_column_index, get_frame_names, validate_column_names
from .columns import ReadOptions
from .frames import FrameReader, PartitionedFrame


class _InMemoryReader(FrameReader):
    @override
    def _split_event_rows(self, values: Array) -> Array:
        """Keep every row, so that a keep-mask indexes the caller's frame."""
        return values


@dataclass(frozen=True)
class SplitFrame:
    """The arguments of `prune` that a data frame supplies, and `notes` on its other columns."""

    values: Any
    names: list[ColumnName]
    exempt: list[ColumnName]
    labels: Array | None
    groups: Array | None
    notes: list[str]


def split_data_frame(
    frame: Any, exempt: Iterable[ColumnName], *, needs_whole_groups: bool
) -> SplitFrame:
    """Separate the features of `frame` from its labels, groups and other columns.

    `exempt` has names or indices of any columns of `frame`; the result has those that are features.
    A Dask frame stays lazy, and its roles are inferred from its first partition. It supplies no
    groups.
    """
    keys = list(get_frame_names(frame))
    names = validate_column_names(keys, len(keys))
    validate_column_names(map(str, keys), len(keys))  # 1 and "1" would collide in Polars
    is_lazy = hasattr(frame, "__dask_graph__")
    reader = _open_reader(frame.partitions[0].compute() if is_lazy else frame, keys)
    values, labels, groups = reader.features.values, reader.features.labels, reader.features.groups
    feature_indices, label_index = reader.roles.feature_indices, reader.roles.label_index
    if is_lazy:
        values = frame[[keys[index] for index in feature_indices]]
        labels = None if label_index is None else np.asarray(frame[keys[label_index]].compute())
        groups = None
    elif label_index is not None and np.asarray(frame[keys[label_index]]).dtype == bool:
        labels = np.asarray(frame[keys[label_index]])  # the reader would return them as text
    if needs_whole_groups:
        reader.reject_restarting_groups()

    exempt_keys = [exempt] if isinstance(exempt, ColumnName) else exempt
    exempt_indices = {find_column_index(names, key) for key in exempt_keys}
    return SplitFrame(
        values=values,
        names=[names[index] for index in feature_indices],
        exempt=[names[index] for index in feature_indices if index in exempt_indices],
        labels=labels,
        groups=groups,
        notes=list(filter(None, [reader.format_passthrough_columns(), *reader.notes])),
    )


def _open_reader(frame: Any, keys: list[Any]) -> FrameReader:
    columns = pl.DataFrame([_convert_column(frame[key]).alias(str(key)) for key in keys])
    try:
        return _InMemoryReader(PartitionedFrame.from_frame(columns), ReadOptions())
    except InputError as error:
        cause = str(error).partition("; select the features")[0]
        raise InputError(f"{cause}; to evaluate every column, pass names=X.columns") from None


def _convert_column(column: Any) -> pl.Series:
    """Convert one column. Polars' own conversion from pandas would need PyArrow."""
    if not hasattr(column, "iloc"):
        return pl.Series(column)
    column = column.infer_objects()
    if column.dtype.name == "category":
        column = column.astype(object).infer_objects()
    if column.dtype.kind in "iuf":
        if column.hasnans and not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"):
            column = column.astype(float)
        return pl.Series(np.asarray(column), nan_to_null=True)
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    texts = [None if is_missing else str(cell) for cell, is_missing in cells]
    return pl.Series(texts, dtype=pl.String)
