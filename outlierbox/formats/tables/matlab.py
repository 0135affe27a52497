"""Reading and writing of MATLAB .mat files. Structs become dicts, and text NumPy strings."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.io import matlab

from ..._utils.errors import InputError, translate_read_errors
from ..._utils.types import Array
from .columns import make_unique_name

HDF5_MAJOR_VERSION = 2  # SciPy's number for the format of MATLAB 7.3


def read_matlab_variables(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the variables of a .mat file by name, and the names of the objects left out."""
    with path.open("rb") as file, translate_read_errors("a MATLAB file"):
        if matlab.matfile_version(file)[0] != HDF5_MAJOR_VERSION:
            stored = matlab.loadmat(file)
            # MATLAB stores doubles and logicals as small integers to save space. `mat_dtype`
            # restores their class, but would drop the imaginary part of a complex array.
            integer_names = [
                name
                for name, value in stored.items()
                if isinstance(value, np.ndarray) and value.dtype.kind in "iu"
            ]
            stored |= matlab.loadmat(file, mat_dtype=True, variable_names=integer_names)
            variables = _convert_from_matlab({k: v for k, v in stored.items() if k[0] != "_"})
            return variables, _remove_objects(variables)
    return _read_hdf5_variables(path), []


def write_matlab(file: IO[bytes], variables: Mapping[str, Any]) -> None:
    """Write `variables` in the format of MATLAB 5."""
    try:
        variables = _convert_to_matlab(variables)
        matlab.savemat(file, variables, oned_as="column", long_field_names=True)
    except (matlab.MatWriteError, TypeError, ValueError) as error:
        raise InputError(
            f"a .mat file cannot hold this table ({error}); write .npz instead"
        ) from None


def get_members(value: Any) -> dict[str, Any]:
    """Return a struct's fields, or the elements of a cell or struct array by number from 1."""
    if isinstance(value, dict):
        return value
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        cells = (np.asarray(cell) if isinstance(cell, np.void) else cell for cell in value.T.flat)
        return {str(number): _convert_from_matlab(cell) for number, cell in enumerate(cells, 1)}
    return {}


def _remove_objects(struct: dict[str, Any], prefix: str = "") -> list[str]:
    """Remove the MATLAB objects from `struct`, and return their dotted names."""
    names = []
    for name, value in list(struct.items()):
        if isinstance(value, dict):
            names += _remove_objects(value, f"{prefix}{name}.")
        elif isinstance(value, matlab.MatlabOpaque):
            names.append(prefix + name)
            del struct[name]
    return names


def _read_hdf5_variables(path: Path) -> dict[str, Any]:
    try:
        from pymatreader import read_mat
    except ModuleNotFoundError:
        raise InputError(
            "MATLAB 7.3 files need pymatreader, which is not installed on Python 3.15 because its "
            "dependency h5py has no build for it; use Python 3.14, or save the file with -v7"
        ) from None
    # pymatreader warns about MATLAB objects, which are never the feature matrix.
    with translate_read_errors("a MATLAB file"), warnings.catch_warnings(action="ignore"):
        return {name: _convert_from_matlab(value) for name, value in sorted(read_mat(path).items())}


def _convert_from_matlab(value: Any) -> Any:
    """Convert a `value` from SciPy or pymatreader to an array, or a struct to a dict."""
    match value:
        case dict():
            return {name: _convert_from_matlab(field) for name, field in value.items()}
        case list() if not all(isinstance(cell, str | int | float) for cell in value):
            cells = np.empty(len(value), object)
            for index, cell in enumerate(value):
                cells[index] = _convert_from_matlab(cell)
            return cells
        case np.ndarray():
            return _convert_matlab_array(value)
        case str() | int() | float() | list():
            return _convert_matlab_array(np.array(value))
        case None:
            return np.empty(0)
        case _:
            return value


def _convert_matlab_array(array: Array) -> Any:
    # Subclasses of ndarray are MATLAB objects, not structs.
    if array.dtype.names and array.size == 1 and type(array) is np.ndarray:
        return {name: _convert_from_matlab(array[name].item()) for name in array.dtype.names}
    if array.dtype.kind == "U":
        return np.strings.rstrip(array) if array.size != 1 else array.reshape(())
    if array.dtype == object and all(map(_is_string_cell, array.flat)):
        return np.array(["".join(cell.flat) for cell in array.flat], str).reshape(array.shape)
    return array


def _is_string_cell(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size <= 1


def _convert_to_matlab(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return `variables` with valid MATLAB identifiers, and with strings and dates as cells."""
    converted: dict[str, Any] = {}
    for name, value in variables.items():
        identifier = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))
        if isinstance(value, dict):
            value = _convert_to_matlab(value)
        elif value.dtype.kind in "mMU":
            value = value.astype(str).astype(object) if value.ndim else str(value)
        converted[make_unique_name(identifier, list(converted))] = value
    return converted
