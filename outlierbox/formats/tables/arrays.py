"""The reader for .npy, .npz and .mat files: a feature matrix, and arrays that describe its rows."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from ..._utils.errors import InputError, format_parameter, translate_read_errors
from ..._utils.formatting import format_list
from ..._utils.types import Array, IndexArray
from ...core.table import Table, as_table, validate_column_names
from ..column_roles import (
    Role,
    infer_column_roles,
    infer_role_from_name,
    is_eeg_name,
    normalize_name,
)
from .columns import ReadOptions, assign_roles, is_metadata_name, make_unique_name
from .markers import find_marker_columns, iter_position_names
from .orientation import TRANSPOSED_NOTE, infer_axis_order
from .reader import TableReader, compute_partition_edges

if TYPE_CHECKING:
    import polars as pl

# The keys of a vector of feature names, in order of precedence.
FEATURE_NAME_KEYS = (
    *("names", "channels", "ch_names", "channel_names", "channelnames", "chan_names", "chans"),
    *("channel_labels", "chanlabels", "clab", "electrodes", "feature_names", "labels", "label"),
)
AMBIGUOUS_NAME_KEYS = ("names", "labels", "label")  # these may describe the rows instead
ROW_METADATA_KEYS = ("y", "trial", "time")
MAX_STRUCT_DEPTH = 4
# Matches the split in a name such as X_train, ytest or valLabels, but not in `values`.
SPLIT_PATTERN = re.compile(r"\b[xy]?(train|test|val|eval)(?:ing|id|idation|uation)?[xy]?\b")


class ArrayReader(TableReader):
    """A table whose columns are those of a matrix, then each vector with one entry per row.

    Parameters
    ----------
    key : str
        The dotted path of the matrix in the file. In a matrix named X, every column other than a
        marker channel is a feature.
    stored_array : ndarray, 2-D or 3-D
        The matrix or the epochs, in the axis order of the file.
    other_variables : dict
        The file's other variables, by name.
    options : ReadOptions
    file_variables : dict, optional
        All variables of the file, nested as they are stored.
    """

    def __init__(
        self,
        key: str,
        stored_array: Array,
        other_variables: dict[str, Any],
        options: ReadOptions,
        file_variables: Mapping[str, Any] | None = None,
    ) -> None:
        self._other_variables = other_variables
        self._file_variables = file_variables or {}
        *self._struct_path, name = key.split(".") if key not in self._file_variables else [key]
        if not name.isdecimal():  # an element of a cell array has no name
            self.matrix_name = name
        arrays = {
            name: _flatten_vector(value)
            for name, value in other_variables.items()
            if isinstance(value, np.ndarray) and value.ndim
        }
        arrays = _remove_other_splits(arrays, key)
        names_key = _find_feature_names_key(arrays, stored_array.shape)
        names = arrays.pop(names_key).astype(str).tolist() if names_key else None
        self._orient_matrix(stored_array, arrays, len(names) if names else None, options)
        row_count, column_count = self._matrix.shape[:2]
        if self.is_stored_as_rows and options.variable is None:
            self._check_metadata_lengths(key, arrays)
        self.partition_edges = compute_partition_edges(
            row_count, int(np.prod(self._matrix.shape[1:]))
        )

        self._row_arrays = {
            name: array for name, array in arrays.items() if len(array) == row_count
        }
        if not names or len(names) != column_count:
            names = None
        self.column_names = list(validate_column_names(names, column_count))
        self._columns: list[Array] = list(self._matrix.swapaxes(0, 1))
        inferred_roles = self._infer_matrix_roles(key, options)
        inferred_roles += self._append_vector_columns()
        self.has_header = self.column_names != list(range(column_count))

        self.roles = assign_roles(self.column_names, options, inferred_roles)
        time_index = self.roles.time_index
        self.features = self._build_feature_table(
            self._select_features(key),
            options,
            None if time_index is None else self.read_column(time_index),
        )

    @property
    @override
    def matrix_column_indices(self) -> Sequence[int]:
        return range(self._matrix.shape[1])

    @override
    def read_column(self, column_index: int) -> Array:
        column = self._columns[column_index]
        if column.ndim > 1:
            name = self.column_names[column_index]
            raise InputError(f"{name} is a channel, with many values per epoch")
        return column

    @override
    def read_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        import polars as pl

        for key, array in {"X": self._columns[0], **self._row_arrays}.items():
            if array.ndim > 1:
                raise InputError(f"{key} has several values per row; write .npz or .mat instead")
        matrix = self._matrix[row_indices]
        vectors = [column[row_indices] for column in self._columns[matrix.shape[1] :]]
        named_columns = zip(map(str, self.column_names), [*matrix.T, *vectors], strict=True)
        return pl.DataFrame({name: _cast_for_polars(name, array) for name, array in named_columns})

    @override
    def read_matrix(self, row_indices: IndexArray) -> Array:
        return self._matrix[row_indices].transpose(np.argsort(self._axis_order).tolist())

    @override
    def read_other_arrays(self, row_indices: IndexArray) -> dict[str, Any]:
        filtered = {key: array[row_indices] for key, array in self._row_arrays.items()}
        variables = self._other_variables | filtered
        return {
            make_unique_name(key, [self.matrix_name]): value for key, value in variables.items()
        }

    @override
    def nest_variables(self, variables: dict[str, Any]) -> dict[str, Any]:
        structs = [dict(self._file_variables)]
        for name in self._struct_path:
            if not isinstance(structs[-1].get(name), dict):  # a cell or a struct array
                return variables
            structs[-1][name] = dict(structs[-1][name])
            structs.append(structs[-1][name])
        for name, value in variables.items():
            # An inner name hides an outer one, and an added column goes beside the matrix.
            next((s for s in reversed(structs) if name in s), structs[-1])[name] = value
        return structs[0]

    @override
    def find_position_arrays(self) -> list[str]:
        copied = {k: v for k, v in self._other_variables.items() if k not in self._row_arrays}
        return list(iter_position_names(copied)) if self._matrix.ndim == 2 else []

    def _orient_matrix(
        self,
        stored_array: Array,
        arrays: Mapping[str, Array],
        name_count: int | None,
        options: ReadOptions,
    ) -> None:
        """Set `_matrix` to a view of `stored_array` that has the examples on the first axis."""
        metadata_lengths = [
            len(array)
            for name, array in arrays.items()
            if array.ndim == 1 and _is_label_or_group(name, options)
        ]
        self._axis_order = infer_axis_order(
            stored_array, metadata_lengths, name_count, options.transpose
        )
        self._matrix: Array = stored_array.transpose(self._axis_order)
        self.is_stored_as_rows = self._axis_order == (0, 1)
        if self._matrix.ndim == 3:
            epoch_count, channel_count, sample_count = self._matrix.shape
            self.notes = [
                f"{epoch_count:,} epochs of {channel_count:,} channels × {sample_count:,} samples"
            ]
        elif not self.is_stored_as_rows:
            self.notes = [TRANSPOSED_NOTE]

    def _check_metadata_lengths(self, key: str, arrays: Mapping[str, Array]) -> None:
        row_count = len(self._matrix)
        for name in ROW_METADATA_KEYS:
            if name in arrays and len(arrays[name]) != row_count:
                raise InputError(
                    f"{name} has shape {self._other_variables[name].shape}, but {key} has "
                    f"{row_count} rows; give {name} one row per example, or set "
                    f"{format_parameter('variable', key)} to ignore it"
                )

    def _infer_matrix_roles(self, key: str, options: ReadOptions) -> list[Role]:
        names = list(map(str, self.column_names))
        if self._matrix.ndim == 2 and not _is_named_x(key):
            return infer_column_roles(names, self._columns)
        roles = [Role.SIGNAL] * len(names)
        if self._matrix.ndim == 2 and len(options.expected_columns) != len(names):
            for index in find_marker_columns(self._matrix):
                if not is_eeg_name(names[index]):
                    roles[index] = Role.MARKER
        return roles

    def _append_vector_columns(self) -> list[Role]:
        """Add a column for each vector with one entry per row, and return their roles."""
        roles: list[Role] = []
        for name, array in self._row_arrays.items():
            if array.ndim == 1:
                self._columns.append(array)
                self.column_names.append(make_unique_name(name, self.column_names))
                role = infer_role_from_name(name)
                roles.append(Role.AUXILIARY_ARRAY if role is Role.SIGNAL else role)
        return roles

    def _select_features(self, key: str) -> Array | Table:
        """Return the feature columns of the matrix, without loading a memory-mapped table."""
        indices = np.array(self.roles.feature_indices)
        column_count = self._matrix.shape[1]
        if indices[-1] >= column_count:
            raise InputError(f"{self.column_names[indices[-1]]} is not a column of {key}")
        if len(indices) == column_count:
            return self._matrix
        if self._matrix.ndim == 3:
            return self._matrix[:, indices]
        return as_table(self._matrix).select_columns(indices)


def open_reader(path: Path, options: ReadOptions) -> ArrayReader:
    is_matlab = path.suffix.lower() == ".mat"
    if is_matlab:
        from .matlab import read_matlab_variables

        variables, skipped_names = read_matlab_variables(path)
        skipped_kind = "MATLAB objects, such as a string or a table, which only MATLAB can read"
    else:
        variables, skipped_names = _read_numpy_variables(path)
        skipped_kind = "pickled objects, which are never loaded"
    for name in skipped_names:
        if name in (options.variable or "X", options.label, options.group) or not variables:
            raise InputError(f"{name} holds {skipped_kind}; save it as an array of numbers or text")
    if options.variable is None:
        _check_x_is_real(variables.get("X"))

    arrays = {}
    siblings = {}
    for key, array, other_variables in _iter_numeric_arrays(variables, "", {}):
        arrays[key] = array
        siblings[key] = other_variables
    key = select_matrix_key(arrays, options.variable)
    matrix = arrays[key]
    if matrix.ndim > 3:
        raise InputError(
            f"{key} has shape {matrix.shape}, but a table has 2 dimensions and epochs have 3"
        )
    if matrix.ndim == 3 and is_matlab and options.transpose is None:
        _reject_ambiguous_epoch_axis(key, matrix.shape, siblings[key], options)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    reader = ArrayReader(key, matrix, siblings[key], options, variables)
    if skipped_names:
        note = f"skipped {format_list(skipped_names)}, also in outputs: {skipped_kind}"
        reader.notes = [*reader.notes, note]
    return reader


# Each matrix rule returns the keys of the `arrays` that may be the feature matrix.


def find_top_level_x(arrays: Mapping[str, Array]) -> list[str]:
    return ["X"] if "X" in arrays else []


def find_nested_x(arrays: Mapping[str, Array]) -> list[str]:
    """Match X or x at any depth, such as `data.X`."""
    return [key for key in arrays if _is_named_x(key)]


def find_numeric_tables(arrays: Mapping[str, Array]) -> list[str]:
    """Match 2-D matrices that are not Boolean masks."""
    return [
        key
        for key in find_matrices(arrays)
        if arrays[key].ndim == 2 and arrays[key].dtype.kind != "b"
    ]


def find_matrices(arrays: Mapping[str, Array]) -> list[str]:
    """Match arrays with at least two axes longer than 1."""
    return [key for key, array in arrays.items() if sum(length > 1 for length in array.shape) > 1]


def find_non_metadata_arrays(arrays: Mapping[str, Array]) -> list[str]:
    return [key for key in arrays if not is_metadata_name(key)]


MATRIX_RULES: Sequence[Callable[[Mapping[str, Array]], list[str]]] = (  # the first match decides
    find_top_level_x,
    find_nested_x,
    find_numeric_tables,
    find_matrices,
    find_non_metadata_arrays,
)


def select_matrix_key(arrays: Mapping[str, Array], variable: str | None) -> str:
    """Return the key that `variable` names, or else that `MATRIX_RULES` select, if it is unique."""
    if not arrays:
        raise InputError("the file holds no dense matrix of real numbers")
    if variable is None:
        keys = next(filter(None, (rule(arrays) for rule in MATRIX_RULES)), [])
        problem = f"name the matrix with {format_parameter('variable')}"
    else:
        keys = _find_variable_keys(arrays, variable)
        problem = f"{format_parameter('variable', variable)} does not name exactly one matrix"
    if len(keys) == 1:
        return keys[0]
    descriptions = [
        f"{key} ({' × '.join(map(str, arrays[key].shape))})"
        for key in keys or find_matrices(arrays) or arrays
    ]
    raise InputError(f"{problem}; the file holds {format_list(descriptions)}")


def _find_variable_keys(arrays: Mapping[str, Array], variable: str) -> list[str]:
    """Return the key of `variable`, else of its field X, else of all matrices within it."""
    path = variable.translate(str.maketrans("{(", "..", "})"))  # data{2}.X becomes data.2.X
    for key in (path, f"{path}.X"):
        if key in arrays:
            return [key]
    return [key for key in find_matrices(arrays) if key.startswith(f"{path}.")]


def _read_numpy_variables(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the plain arrays by name, and the names of the object arrays."""
    with translate_read_errors("a NumPy file"):
        loaded = _load_plain_array(partial(np.load, path, mmap_mode="r", allow_pickle=False))
        if isinstance(loaded, np.lib.npyio.NpzFile):
            with loaded:
                arrays = {key: _load_plain_array(partial(loaded.get, key)) for key in loaded}
        else:
            arrays = {"X": loaded}
    variables = {key: np.asarray(array) for key, array in arrays.items() if array is not None}
    return variables, [key for key in arrays if key not in variables]


def _load_plain_array(load_array: Callable[[], Any]) -> Any:
    """Return the result of `load_array`, or None if NumPy refuses an array of objects."""
    try:
        return load_array()
    except ValueError as error:  # NumPy has no exception type for this
        if re.search("Object arrays|Python objects", str(error)):
            return None
        raise


def _check_x_is_real(variable: Any) -> None:
    """Reject a sparse, complex or string X, rather than fall back to another matrix."""
    if variable is None or isinstance(variable, dict):
        return
    if not isinstance(variable, np.ndarray) or variable.dtype.kind not in "biufOV":
        raise InputError(f"X must be a dense matrix of real numbers, not {variable.dtype}")


def _iter_numeric_arrays(
    variables: Mapping[str, Any], prefix: str, outer_variables: Mapping[str, Any]
) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    """Yield each real array's dotted path, the array, and the other variables in its scope."""
    for key, value in variables.items():
        siblings = {
            name: sibling
            for name, sibling in variables.items()
            if name != key and not name.isdecimal()  # numbers are the keys of cell elements
        }
        scope = {**outer_variables, **siblings}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            if value.ndim:
                yield prefix + key, value, scope
        elif prefix.count(".") < MAX_STRUCT_DEPTH and (
            isinstance(value, dict) or value.dtype.hasobject
        ):
            from .matlab import get_members

            yield from _iter_numeric_arrays(get_members(value), f"{prefix}{key}.", scope)


def _reject_ambiguous_epoch_axis(
    key: str, shape: tuple[int, ...], other_variables: Mapping[str, Any], options: ReadOptions
) -> None:
    """Raise unless the labels identify the epoch axis, for which MATLAB has no convention."""
    lengths = [
        np.size(value)
        for name, value in other_variables.items()
        if _is_label_or_group(name, options)
    ]
    if (shape[0] in lengths) == (shape[2] in lengths):
        raise InputError(
            f"{key} has shape {shape}: set {format_parameter('transpose', True)} if the last axis "
            f"counts the epochs, or {format_parameter('transpose', False)} if the first does"
        )


def _find_feature_names_key(arrays: Mapping[str, Array], shape: tuple[int, ...]) -> str | None:
    """Return the key of the vector that names the features of a matrix of `shape`, if any."""
    vector_keys = {
        key.lower(): key for key, array in arrays.items() if array.ndim == 1 and len(array) in shape
    }
    for standard_key in FEATURE_NAME_KEYS:
        if standard_key not in vector_keys:
            continue
        key = vector_keys[standard_key]
        names = arrays[key].astype(str)
        if standard_key not in AMBIGUOUS_NAME_KEYS:
            return key
        if standard_key == "names" and len(names) == shape[1]:
            return key
        if len(set(names)) == len(names) and 2 * sum(map(is_eeg_name, names)) > len(names):
            return key
    return None


def _remove_other_splits(arrays: Mapping[str, Array], matrix_key: str) -> dict[str, Array]:
    """Omit the arrays of each split that has its own matrix, as X_test and y_test beside X_train.

    Their rows are other examples, even if they are equally many.
    """

    def find_splits(name: str) -> set[str]:
        return set(SPLIT_PATTERN.findall(normalize_name(name)))

    other_splits = {
        split for name, array in arrays.items() if array.ndim > 1 for split in find_splits(name)
    } - find_splits(matrix_key)
    return {name: array for name, array in arrays.items() if not find_splits(name) & other_splits}


def _is_named_x(key: str) -> bool:
    return key.rpartition(".")[2] in ("X", "x")


def _is_label_or_group(key: str, options: ReadOptions) -> bool:
    is_selected = key in (options.label, options.group)
    return is_selected or infer_role_from_name(key) in (Role.LABEL, Role.ID)


def _cast_for_polars(name: str, column: Array) -> Array:
    kind = column.dtype.kind
    if kind not in "biufUSMm":
        raise InputError(f"{name} holds {column.dtype}; write .npz or .mat instead")
    if kind in "Mm" and np.datetime_data(column.dtype)[0] != "ns":
        return column.astype(f"{kind}8[us]")
    return column.astype(str if kind == "S" else column.dtype.newbyteorder("="))


def _flatten_vector(array: Array) -> Array:
    """Flatten a matrix of one row or one column, which is how MATLAB stores a vector."""
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array
