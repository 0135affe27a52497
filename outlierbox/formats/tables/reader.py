"""The interface of an opened table: its features for the rules, and its rows for the writers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..._utils.formatting import format_column_name, format_list
from ..._utils.types import Array, BoolArray, IndexArray
from ...core.table import ColumnName, Table
from ..column_roles import Role, normalize_name
from .columns import (
    DEFAULT_LABEL_PATTERN,
    ReadOptions,
    RoleAssignment,
    find_column_indices,
    format_columns_by_role,
)
from .groups import find_restart_row, is_enclosing_name, is_trial_name, qualify_trials
from .labels import cast_to_integers, is_continuous, merge_label_spellings
from .timestamps import convert_to_seconds

if TYPE_CHECKING:
    import polars as pl

    from .edits import CellEdits

PARTITION_VALUES = 1 << 22  # the number of values that are read or written at a time
MAX_IN_MEMORY_VALUES = 1 << 24  # larger feature matrices stay on disk, if the format allows
MAX_PRELOADED_VALUES = 1 << 26  # a larger Parquet data set is decoded again in each pass
MAX_NAMES_PER_ROLE = 500  # in the summary of the columns that are passed through


@dataclass(frozen=True)
class FeatureTable:
    """The contents of a table file.

    Attributes
    ----------
    values : ndarray or Table, shape (row_count, column_count)
        The features, with NaN for a missing cell. Epochs have the shape (epoch_count,
        channel_count, sample_count). A large Parquet data set is a `Table` that reads on demand.
    names : list of str or int, or None
        The names of the features; None if they are only numbered from 0.
    labels, groups : ndarray, shape (row_count,), or None
        The class and the trial of each row.
    times : ndarray, shape (row_count,), or None
        The time of each row, in seconds.
    """

    values: Array | Table
    names: list[ColumnName] | None
    labels: Array | None
    groups: Array | None
    times: Array | None


class TableReader(ABC):
    """An opened table file.

    Every `row_indices` argument is ascending. For a table that may exceed memory, it also lies
    within one partition.

    Attributes
    ----------
    column_names : list of str or int
        Of all columns, including those that are no features. An unnamed column has its index.
    partition_edges : list of int
        Partition `i` has the rows from `partition_edges[i]` up to `partition_edges[i + 1]`.
    roles : RoleAssignment
    features : FeatureTable
    sheet : str or None
        The sheet that was read, for a workbook.
    separator : str or None
        The delimiter, for a text file.
    has_decimal_comma, has_header : bool
    matrix_name : str
        The name of the matrix in an .npz or .mat output.
    is_stored_as_rows : bool
        False for epochs and for a transposed matrix.
    preamble : sequence of str
        The lines above the data.
    event_rows : sequence of (int, str)
        For each row that holds only an event: the index of the next data row, and the event.
    notes : sequence of str
        Messages for the user about how the table was interpreted.
    """

    column_names: list[ColumnName]
    partition_edges: list[int]
    roles: RoleAssignment
    features: FeatureTable
    sheet: str | None = None
    separator: str | None = None
    has_decimal_comma = False
    has_header = True
    matrix_name = "X"
    is_stored_as_rows = True
    preamble: Sequence[str] = ()
    event_rows: Sequence[tuple[int, str]] = ()
    notes: Sequence[str] = ()
    _is_group_inferred = False

    @abstractmethod
    def read_column(self, column_index: int) -> Array:
        """Return all values of a column: numbers, or objects with None for an empty cell."""

    @abstractmethod
    def read_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        """Return all columns of the given rows."""

    @abstractmethod
    def read_matrix(self, row_indices: IndexArray) -> Array:
        """Return the given rows as the matrix of an .npy, .npz or .mat file."""

    @abstractmethod
    def read_other_arrays(self, row_indices: IndexArray) -> dict[str, Any]:
        """Return the arrays other than the matrix for an .npz or .mat file of the given rows."""

    def nest_variables(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Return the matrix and the other arrays in the structs that held them in the input."""
        return variables

    def find_position_arrays(self) -> list[str]:
        """Return the names of the unfiltered arrays that may hold positions of rows."""
        return []

    def read_raw_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        """Return the same as `read_frame`, without converting text cells to numbers."""
        return self.read_frame(row_indices)

    def try_write_native(self, path: Path, keep: BoolArray, edits: CellEdits) -> bool:
        """Write the kept rows in the input's layout; return False if `path` has another format."""
        return False

    def get_column_name(self, column_index: int | None) -> ColumnName | None:
        return None if column_index is None else self.column_names[column_index]

    @property
    def matrix_column_indices(self) -> Sequence[int]:
        """The columns that `read_matrix` returns."""
        return self.roles.feature_indices

    @property
    def passthrough_roles(self) -> dict[int, Role]:
        """The role of each column that is no feature, by column index."""
        return self.roles.passthrough_roles

    def format_passthrough_columns(self) -> str:
        """Return a line that lists `passthrough_roles`, or "" if all columns are features."""
        text = format_columns_by_role(self.column_names, self.passthrough_roles, MAX_NAMES_PER_ROLE)
        return f"passed through: {text}" if text else ""

    def reject_restarting_groups(self) -> None:
        """Raise if the inferred group's numbers start again, and no column tells them apart."""
        groups = self.features.groups
        row = find_restart_row(groups) if self._is_group_inferred and groups is not None else None
        if row is not None:
            name = self.get_column_name(self.roles.group_index)
            raise InputError(
                f"the numbers in column {name!r} start again at row index {row}; add a column "
                "named session or participant if they are new trials, or set "
                f"{format_parameter('groups', name)} if equal numbers are one trial"
            )

    def _build_feature_table(
        self, values: Array | Table, options: ReadOptions, times: Array | None
    ) -> FeatureTable:
        if isinstance(values, Table) and len(values) * values.column_count <= MAX_IN_MEMORY_VALUES:
            values = values.to_array()
        labels = self._read_labels(options)
        groups = self._read_groups(options)
        if times is not None:
            times = convert_to_seconds(times, str(self.get_column_name(self.roles.time_index)))
        names = [self.column_names[index] for index in self.roles.feature_indices]
        is_unnamed = names == list(range(len(names)))
        return FeatureTable(values, None if is_unnamed else names, labels, groups, times)

    def _read_groups(self, options: ReadOptions) -> Array | None:
        """Read the group column. Equal trial numbers of two sessions become two groups."""
        group_index = self.roles.group_index
        if group_index is None:
            return None
        self._is_group_inferred = options.group is None
        groups = cast_to_integers(self.read_column(group_index))
        name = self.column_names[group_index]
        if not is_trial_name(name):
            return groups
        ignored_indices = find_column_indices(self.column_names, options.ignore)
        enclosing_columns = {
            str(self.column_names[index]): cast_to_integers(self.read_column(index))
            for index in self.passthrough_roles
            if is_enclosing_name(self.column_names[index]) and index not in ignored_indices
        }
        groups, enclosing_names = qualify_trials(groups, enclosing_columns)
        if enclosing_names:
            note = f"{name} numbers recur, so they count within each {format_list(enclosing_names)}"
            self.notes = [*self.notes, note]
        return groups

    def _read_labels(self, options: ReadOptions) -> Array | None:
        """Read the label column. If it is continuous and was only inferred, unset it instead."""
        label_index = self.roles.label_index
        if label_index is None:
            if list(self.passthrough_roles.values()).count(Role.LABEL) > 1:
                note = (
                    f"several columns may be the label; select one with {format_parameter('label')}"
                )
                self.notes = [*self.notes, note]
            return None
        labels = cast_to_integers(self.read_column(label_index))
        # A column such as `target` may hold the integers of a regression.
        normalized_name = normalize_name(str(self.column_names[label_index]))
        is_certain = options.label or re.fullmatch(DEFAULT_LABEL_PATTERN, normalized_name)
        if not is_continuous(labels, include_integers=not is_certain):
            return merge_label_spellings(labels)
        name = format_column_name(self.column_names[label_index])
        problem = f"{name} holds measurements, not classes"
        if options.label is not None:
            raise InvalidParameterError("label", f"{problem}: most rows have a distinct value")
        self.notes = [*self.notes, problem]
        self.roles = replace(self.roles, label_index=None)
        return None


def compute_partition_edges(row_count: int, column_count: int) -> list[int]:
    """Return the edges of at least one partition, each of about `PARTITION_VALUES` values."""
    rows_per_partition = max(PARTITION_VALUES // max(column_count, 1), 1)
    return [*range(0, max(row_count, 1), rows_per_partition), row_count]
