"""Feature tables in files: delimited text, NumPy, MATLAB, Parquet, workbooks and ARFF."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from ..._utils.errors import InputError, InvalidParameterError, prefix_errors
from ..._utils.types import PathLike
from .columns import ReadOptions
from .output import STANDARD_STREAM
from .reader import FeatureTable, TableReader

__all__ = ["FeatureTable", "ReadOptions", "TableReader", "open_table", "read_table"]

# Each module defines `open_reader(path, options)`. It is imported on first use, so that NumPy
# files do not load Polars. Any other suffix is read by the module `text`.
_MODULE_BY_SUFFIX = {
    **dict.fromkeys([".npy", ".npz", ".mat"], "arrays"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "workbook"),
    ".arff": "arff",
}
# Option name: the modules that support it, and their description for the error message.
_FORMAT_SPECIFIC_OPTIONS = {
    "separator": (["text"], "a text file"),
    "header": (["text", "workbook"], "a text file or a workbook"),
    "variable": (["arrays"], "an .npz or .mat file"),
    "transpose": (["arrays", "text", "workbook"], "a matrix, a text file or a workbook"),
}


def read_table(
    path: PathLike,
    *,
    label: str | None = None,
    group: str | None = None,
    columns: Iterable[str | int] = (),
    ignore: Iterable[str | int] = (),
    sheet: str | None = None,
    separator: str | None = None,
    header: int | None = None,
    variable: str | None = None,
    transpose: bool | None = None,
) -> FeatureTable:
    """Read the features, labels, groups and times of a table file.

    Parameters
    ----------
    path : str or path-like
        A file, whose suffix selects the format; a directory of Parquet files; or ``-`` for
        standard input.
    label : str, optional
        The column of class labels. By default `label`, `class` or `y`, if present.
    group : str, optional
        The column of trials or runs. By default `trial` or `group`, if present.
    columns : iterable of str or int, optional
        The feature columns: names in any letter case, patterns such as ``C*``, indices from 0,
        or inclusive ranges such as ``1-8``. By default, inferred from the names and values.
    ignore : iterable of str or int, optional
        Columns that are not features, in the same notation as `columns`.
    sheet : str, optional
        The sheet of a workbook. By default, the visible sheet with the most numbers.
    separator : str, optional
        The delimiter of a text file: one character, ``tab`` or ``space``. Detected by default.
    header : int, optional
        The row of column names, counted from 1, or 0 if there is none. Detected by default.
    variable : str, optional
        The matrix in an .npz or .mat file, such as ``train``, ``data.X`` or ``data{2}.X``.
    transpose : bool, optional
        Whether the examples are on the last axis, as in channels × samples. Detected by default.

    Returns
    -------
    FeatureTable

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous, or an argument does not apply to it.
    OSError
        If the file cannot be opened.
    """
    options = ReadOptions(
        label=label,
        group=group,
        columns=tuple(columns),
        ignore=tuple(ignore),
        sheet=sheet,
        separator=separator,
        header=header,
        variable=variable,
        transpose=transpose,
    )
    return open_table(path, options).features


def open_table(path: PathLike, options: ReadOptions) -> TableReader:
    """Open a table like `read_table`, but keep all columns, so that its rows can be written.

    Parameters
    ----------
    path : str or path-like
        As for `read_table`.
    options : ReadOptions

    Returns
    -------
    TableReader
    """
    path = Path(path)
    module_name = "parquet" if path.is_dir() else _MODULE_BY_SUFFIX.get(path.suffix.lower(), "text")
    with prefix_errors("standard input" if path == STANDARD_STREAM else path):
        if path.is_file() and not path.stat().st_size:
            raise InputError("the file is empty")
        for name, (module_names, description) in _FORMAT_SPECIFIC_OPTIONS.items():
            if getattr(options, name) is not None and module_name not in module_names:
                raise InvalidParameterError(name, f"is only for {description}")
        try:
            module = import_module(f".{module_name}", __name__)
            reader: TableReader = module.open_reader(path, options)
        except MemoryError as error:
            raise InputError(
                f"the table is too large for memory, or the file states a false size ({error})"
            ) from None
    return reader
