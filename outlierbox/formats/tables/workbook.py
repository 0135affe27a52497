"""Reading and writing of spreadsheets. Formulas are read as their cached values, never written."""

import logging
import math
import re
import zipfile
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any, override

import fastexcel
import numpy as np
import polars as pl

from ..._utils.errors import InputError, InvalidParameterError, translate_read_errors
from ..._utils.formatting import format_list
from .body import extract_body
from .columns import ReadOptions
from .frames import FrameReader, PartitionedFrame
from .layout import HEAD_ROWS, Row, detect_layout, make_column_names
from .numbers import is_number, parse_if_lossless

# Excel's limits. One further row is the header.
MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
MAX_EXACT_INTEGER = 2**53  # a sheet stores numbers as float64

# A sheet may span this many cells, or one cell per byte of its XML if that is more.
MAX_SPARSE_SHEET_CELLS = 1 << 23
MAX_ALWAYS_SCANNED_BYTES = 1 << 20  # the stated extent of a larger sheet is trusted

_NUMBER_FORMATS = {
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
    datetime: "yyyy-mm-dd hh:mm:ss",
}

logger = logging.getLogger(__name__)
# Without a handler, Python would print these libraries' remarks on empty columns and chart sheets.
for _library_name in ("fastexcel", "calamine"):
    logging.getLogger(_library_name).addHandler(logging.NullHandler())


def open_reader(path: Path, options: ReadOptions) -> FrameReader:
    _reject_distant_cells(path)
    with translate_read_errors("a workbook"):
        workbook = fastexcel.read_excel(path.read_bytes())
    sheet, head_rows = _select_sheet(workbook, options)
    layout = detect_layout(head_rows, options.header)

    cells = _load_cells(workbook, sheet, layout.data_start)
    cells.columns = make_column_names(layout.header, cells.width)
    body = extract_body(pl.DataFrame(list(map(_narrow_dtype, cells))), layout, options)
    frame = body.frame
    if body.source_indices is None:  # transposing converted every cell to a string
        frame = pl.DataFrame([parse_if_lossless(column, False) for column in frame])
    reader = FrameReader(
        PartitionedFrame.from_frame(frame),
        options,
        has_untyped_cells=True,
        row_numbers=body.row_numbers,
    )
    reader.sheet = sheet
    reader.has_header = body.has_header
    reader.notes = [*body.notes, *reader.notes]
    return reader


def write_workbook(
    file: IO[bytes], frames: Iterable[pl.DataFrame], row_count: int, include_header: bool
) -> None:
    """Write `frames`, which have `row_count` rows in total, to one sheet of an .xlsx `file`."""
    from xlsxwriter import Workbook

    with Workbook(file, {"constant_memory": True, "remove_timezone": True}) as workbook:
        sheet = workbook.add_worksheet()
        cell_formats = {
            cell_type: workbook.add_format({"num_format": number_format})
            for cell_type, number_format in _NUMBER_FORMATS.items()
        }
        row_index = 0
        for frame in frames:
            if row_count > MAX_ROWS or frame.width > MAX_COLUMNS:
                raise InputError(
                    f"a sheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, not "
                    f"{row_count:,} of {frame.width:,}; write .csv or .parquet instead"
                )
            header = [frame.columns] if include_header and row_index == 0 else []
            for cells in chain(header, frame.iter_rows()):
                for column_index, cell in enumerate(cells):
                    _write_cell(sheet, row_index, column_index, cell, cell_formats)
                row_index += 1


def _select_sheet(workbook: fastexcel.ExcelReader, options: ReadOptions) -> tuple[str, list[Row]]:
    """Return the name and head of `options.sheet`, or of the visible one with the most numbers."""
    if options.sheet is not None and options.sheet not in workbook.sheet_names:
        raise InvalidParameterError(
            "sheet", f"must be one of {format_list(workbook.sheet_names)}, got {options.sheet!r}"
        )
    head_row_count = HEAD_ROWS + (options.header or 0)
    heads: dict[str, list[Row]] = {}
    number_counts = {}
    for name in [options.sheet] if options.sheet else workbook.sheet_names:
        with translate_read_errors("a workbook"):
            head = workbook.load_sheet(
                name, header_row=None, skip_rows=0, n_rows=head_row_count, dtypes="string"
            )
            rows = head.to_polars().rows()
        heads[name] = [[(cell or "").strip() for cell in row] for row in rows]
        if options.sheet or head.visible == "visible":
            number_counts[name] = sum(map(is_number, chain(*heads[name])))
    sheet = max(number_counts or heads, key=lambda name: number_counts.get(name, 0))
    other_sheets = [name for name, count in number_counts.items() if name != sheet and count]
    if other_sheets:
        logger.warning("reading sheet %r; %s also hold numbers", sheet, format_list(other_sheets))
    return sheet, heads[sheet]


def _load_cells(workbook: fastexcel.ExcelReader, sheet: str, data_start: int) -> pl.DataFrame:
    def load_sheet(**options: Any) -> pl.DataFrame:
        with translate_read_errors("a workbook"):
            loaded = workbook.load_sheet(sheet, header_row=None, skip_rows=data_start, **options)
            return pl.DataFrame(loaded.to_polars())

    cells = load_sheet(schema_sample_rows=None)
    if any(map(_has_numeric_strings, cells)):
        floats = load_sheet(dtypes="float")
        return pl.DataFrame(list(map(_restore_precision, cells, floats, strict=False)))
    return cells


def _has_numeric_strings(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.cast(pl.Float64, strict=False).count() > 0


def _restore_precision(column: pl.Series, floats: pl.Series) -> pl.Series:
    """Take numbers from `floats`: in a mixed `column`, fastexcel rounds them to nine decimals."""
    if column.dtype != pl.String:
        return column
    is_rounded = (column.cast(pl.Float64, strict=False) != floats).fill_null(False)
    return floats.cast(pl.String).zip_with(is_rounded, column)


def _narrow_dtype(column: pl.Series) -> pl.Series:
    """Recover integers and dates, which a sheet stores as floats and as midnights."""
    if column.dtype == pl.Float64:
        if ((column % 1 == 0) & (column.abs() < MAX_EXACT_INTEGER)).all():
            return column.cast(pl.Int64)
    elif column.dtype == pl.Datetime and (column.dt.time() == time()).all():
        return column.dt.date()
    return column


def _reject_distant_cells(path: Path) -> None:
    """Raise for a huge, nearly empty sheet: fastexcel allocates every cell up to the farthest."""
    if not zipfile.is_zipfile(path):
        return
    with translate_read_errors("a workbook"), zipfile.ZipFile(path) as archive:
        distant_cells = [
            _find_distant_cell(archive, member)
            for member in archive.infolist()
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename)
        ]
    for cell in filter(None, distant_cells):
        raise InputError(f"a sheet is nearly empty but reaches cell {cell}; clear that cell")


def _find_distant_cell(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str | None:
    """Return the reference of the last cell of the sheet `member`, if its extent is too large."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    def is_too_large(references: list[bytes]) -> bool:
        extent = np.max([xl_cell_to_rowcol(cell.decode()) for cell in references], axis=0) + 1
        return bool(extent.prod() > max(MAX_SPARSE_SHEET_CELLS, member.file_size))

    def get_column_sort_key(reference: bytes) -> tuple[int, bytes]:
        letters = reference.rstrip(b"0123456789")
        return len(letters), letters

    with archive.open(member) as file:
        stated_corner = re.findall(rb'dimension ref="\w+:([A-Z]{1,3}\d{1,7})"', file.read(4096))
    is_trusted = stated_corner and member.file_size > MAX_ALWAYS_SCANNED_BYTES
    if is_trusted and not is_too_large(stated_corner):
        return None
    # The stated extent includes cells that only have a format, so search for those with a value.
    references = re.findall(rb'\br="([A-Z]{1,3}\d{1,7})"[^>/]*>', archive.read(member))
    if references and is_too_large([max(references, key=get_column_sort_key), references[-1]]):
        return str(references[-1].decode())
    return None


class _FullPrecisionFloat(float):
    """A float that ignores XlsxWriter's format of 16 digits, because a float64 can need 17."""

    @override
    def __format__(self, format_spec: str) -> str:
        return float.__repr__(self)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, formats: dict[type, Any]) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, float | Decimal) and math.isfinite(cell):
        sheet.write_number(row, column, _FullPrecisionFloat(cell))
    elif isinstance(cell, int) and abs(cell) <= MAX_EXACT_INTEGER:
        sheet.write_number(row, column, cell)
    elif isinstance(cell, date | time | timedelta):
        sheet.write_datetime(row, column, cell, formats[type(cell)])
    elif cell is not None:
        text = str(cell)
        if len(text) > MAX_CELL_CHARACTERS:
            raise InputError(f"row {row + 1} has text too long for a sheet; write .csv instead")
        sheet.write_string(row, column, text)  # `sheet.write` would turn "=..." into a formula
