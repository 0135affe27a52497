"""The reader for delimited text, such as CSV and TSV."""

import codecs
import csv
import io
import mmap
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import override

import numpy as np
import polars as pl

from ..._utils.arrays import make_slices
from ..._utils.errors import InputError
from ..._utils.parallel import map_parallel
from ..._utils.types import BoolArray, IndexArray
from ..decoding import decode_text
from ..openvibe import is_feature_file
from .body import extract_body
from .columns import ReadOptions, is_metadata_name
from .devices import detect_device_roles, parse_emotiv_names
from .edits import CellEdits
from .frames import FrameReader, PartitionedFrame
from .layout import HEAD_ROWS, Layout, Row, detect_layout, make_column_names
from .numbers import is_number
from .openvibe import OpenvibeReader
from .output import STANDARD_STREAM, choose_output_separator, open_output
from .separators import detect_separator, parse_separator

# The head of a very wide table ends at this size, once it has this many lines below the header.
MAX_HEAD_BYTES = 1 << 18
MIN_HEAD_LINES = 10

# Almost any bytes decode as Windows-1252, so binary files are recognized by their NUL bytes.
BINARY_PROBE_BYTES = 256
MAX_NUL_BYTES = 4

MIN_MAPPED_BYTES = 1 << 20  # a smaller file is copied into memory
SEARCH_CHUNK_BYTES = 1 << 20

_NOT_TEXT_MESSAGE = (
    "the file is not text in UTF-8, UTF-16 or Windows-1252; unpack an archive, and give other "
    "tables their suffix: .npy, .npz, .mat, .parquet, .xlsx, .arff or .ov"
)

type Text = bytes | mmap.mmap


class TextReader(FrameReader):
    """Delimited text. Native output copies the input's lines, and changes only edited cells."""

    separator: str

    def __init__(self, data: Text, options: ReadOptions, path: Path | None = None) -> None:
        self._byte_order_mark, self._original_text = _transcode_to_utf8(data)
        lines = _read_head_lines(self._original_text, options.header)
        if options.separator:
            self.separator = parse_separator(options.separator)
        else:
            self.separator = detect_separator(lines)
        self._parser_input = self._original_text
        if self.separator == " ":  # Polars would split at every space between aligned columns
            self._parser_input = re.sub(rb"(?m)^ +| +(?= )", b"", self._original_text)
            lines = _read_head_lines(self._parser_input, options.header)
        # Polars maps a file itself, which saves a copy if the text needed no conversion.
        self._parser_path = path if self._parser_input is data else None

        head_rows, line_offsets = _parse_head_rows(lines, self.separator)
        layout = detect_layout(head_rows, options.header)
        self._skipped_line_count = line_offsets[layout.data_start]
        self.preamble = [line.strip() for line in lines[: self._skipped_line_count] if line.strip()]
        if layout.header is None:
            layout = Layout(layout.data_start, parse_emotiv_names(self.preamble))

        # Rows may be longer than the header, provided that the surplus cells are empty.
        data_rows = head_rows[layout.data_start :]
        column_count = len(layout.header or data_rows[0])
        names = make_column_names(layout.header, max([column_count, *map(len, data_rows)]))
        cells = self._parse_cells(names, data_rows, column_count)
        body = extract_body(cells, layout, options)
        body_names = set(body.frame.columns)
        self._cell_indices = [i for i, name in enumerate(names) if name in body_names]
        self._record_count = cells.height
        self._record_indices = body.source_indices
        self.has_header = body.has_header
        self.notes = body.notes
        fixed_roles = {}
        if body.source_indices is not None:
            if set(names[column_count:]) & body_names:
                raise self._make_malformed_row_error(column_count)
            fixed_roles = detect_device_roles(body.frame, self.preamble, self.separator)
        super().__init__(
            PartitionedFrame.from_frame(body.frame),
            options,
            fixed_roles=fixed_roles,
            has_untyped_cells=True,
            row_numbers=body.row_numbers,
        )

    @override
    def read_raw_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        return super().read_frame(row_indices)

    @override
    def read_frame(self, row_indices: IndexArray) -> pl.DataFrame:
        column_indices = range(len(self.column_names))
        return pl.DataFrame([self._read_series(i).gather(row_indices) for i in column_indices])

    @override
    def try_write_native(self, path: Path, keep: BoolArray, edits: CellEdits) -> bool:
        output_separator = choose_output_separator(path, self.separator)
        if self._record_indices is None or output_separator != self.separator:
            return False
        offsets = self._find_record_offsets()
        is_copied = np.zeros(len(offsets) - 1, bool)
        is_copied[self._record_indices[self._include_event_rows(keep)]] = True
        text = memoryview(self._original_text)
        record_by_row = self._record_indices[self._get_file_rows()]
        pieces: dict[int, bytes | memoryview] = {}  # by first record
        for row, new_cells in edits.iter_text_edits(keep):
            record = int(record_by_row[row])
            is_copied[record] = False
            old_text = bytes(text[offsets[record] : offsets[record + 1]])
            pieces[record] = self._edit_record(old_text.decode(), new_cells).encode()
        # With False on both ends, consecutive changes of the mask delimit runs of copied records.
        runs = np.flatnonzero(np.diff(is_copied, prepend=False, append=False)).reshape(-1, 2)
        for record, (start, stop) in zip(runs[:, 0].tolist(), offsets[runs].tolist(), strict=True):
            pieces[record] = text[start:stop]
        with open_output(path) as file:
            file.write(self._byte_order_mark + text[: offsets[0]])
            file.writelines(pieces[record] for record in sorted(pieces))
        return True

    def _edit_record(self, record: str, new_cells: Mapping[int, str]) -> str:
        """Replace cells of `record`, given by column index, and retain all of its other text."""
        content = record.rstrip("\r\n")
        cells = content.split(self.separator)
        if '"' in content:  # a separator between quotes is part of a cell
            parts, cells = cells[1:], cells[:1]
            for part in parts:
                if cells[-1].count('"') % 2:
                    cells[-1] += self.separator + part
                else:
                    cells.append(part)
        positions: Sequence[int] = range(len(cells))
        if self.separator == " ":
            positions = [position for position in positions if cells[position]]
        for index, cell in new_cells.items():
            quoted_cell = f'"{cell}"' if self.separator in cell else cell
            cells[positions[self._cell_indices[index]]] = quoted_cell
        return self.separator.join(cells) + record[len(content) :]

    def _parse_cells(
        self, names: list[str], data_rows: Sequence[Row], column_count: int
    ) -> pl.DataFrame:
        """Parse all records: as floats where the first `data_rows` allow it, else as strings."""
        string_schema = dict.fromkeys(names, pl.String)
        if not data_rows:
            return pl.DataFrame(schema=string_schema)
        float_schema = dict.fromkeys(self._find_float_columns(names, data_rows), pl.Float64)
        # Polars takes a leading `x^` for the signature of zlib, so an empty line goes before it.
        padding = b"\n" if self._parser_input[:1] == b"x" else b""
        source = (not padding and self._parser_path) or padding + self._parser_input[:]
        for schema in (string_schema | float_schema, string_schema):
            with suppress(pl.exceptions.PolarsError):
                return pl.read_csv(
                    source,
                    glob=False,
                    has_header=False,
                    separator=self.separator,
                    skip_lines=self._skipped_line_count + len(padding),
                    schema=schema,
                    missing_columns="insert",
                )
        raise self._make_malformed_row_error(column_count)

    def _find_float_columns(self, names: list[str], data_rows: Sequence[Row]) -> list[str]:
        if any("," in cell for row in data_rows for cell in row):  # may be a decimal comma
            return []
        text = self._parser_input
        if text[-3:].rstrip().endswith(b'"') and len(_find_byte_offsets(text, b'"')) % 2:
            return []  # Polars panics when it parses an unmatched final quote as a number
        return [
            name
            for name, *cells in zip_longest(names, *data_rows[:3], fillvalue="")
            if not is_metadata_name(name) and any("." in cell and is_number(cell) for cell in cells)
        ]

    def _make_malformed_row_error(self, column_count: int) -> InputError:
        """Locate the first row with too many cells or an unmatched quote; Polars does not."""
        lines = io.TextIOWrapper(io.BytesIO(self._parser_input), "utf-8", newline="\n")
        data_lines = islice(lines, self._skipped_line_count, None)
        reader = csv.reader(data_lines, delimiter=self.separator, strict=True)
        line_number = self._skipped_line_count + 1
        with suppress(csv.Error):
            for row in reader:
                if len(row) > column_count:
                    return InputError(
                        f"row {line_number} has {len(row)} cells, but the table has {column_count} "
                        f"columns; put a cell that holds {self.separator!r} in double quotes"
                    )
                if sum(cell.count('"') for cell in row) % 2:
                    break
                line_number = self._skipped_line_count + reader.line_num + 1
        return InputError(
            f'row {line_number} has an unmatched quote; write a " inside a quoted cell as ""'
        )

    def _find_record_offsets(self) -> IndexArray:
        """Return the byte offset of each record in the original text, then of the last's end."""
        text = self._original_text
        line_offsets = np.concatenate([[0], _find_byte_offsets(text, b"\n") + 1])
        offsets = line_offsets[self._skipped_line_count :]
        if (
            len(offsets) and text.find(b'"', 0) >= 0
        ):  # a line break between quotes is part of a cell
            quote_counts = _find_byte_offsets(text, b'"').searchsorted(offsets)
            offsets = offsets[(quote_counts - quote_counts[0]) % 2 == 0]
        offsets = np.append(offsets, len(text))[: self._record_count + 1]
        if len(offsets) <= self._record_count or text[offsets[-1] :].strip():
            raise self._make_malformed_row_error(len(self.column_names))
        return offsets


def open_reader(path: Path, options: ReadOptions) -> FrameReader:
    if path.is_file() and (path.suffix.lower() == ".ov" or is_feature_file(path)):
        return OpenvibeReader(path, options)
    try:
        if path == STANDARD_STREAM:
            return TextReader(sys.stdin.buffer.read(), options)
        if not path.is_file() or path.stat().st_size < MIN_MAPPED_BYTES:
            return TextReader(path.read_bytes(), options)
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return TextReader(data, options, path.resolve())
    except csv.Error as error:
        raise InputError(f"the file is not a table of delimited text ({error})") from None


def _transcode_to_utf8(data: Text) -> tuple[bytes, Text]:
    """Return the byte-order mark for the output, and `data` as UTF-8 without one.

    The mark is empty if `data` is unmarked UTF-8. Otherwise Excel needs it to read the output.
    """
    text = data
    byte_order_mark = b""
    if np.frombuffer(data, np.int8).min(initial=0) < 0:  # not ASCII
        try:
            transcoded = decode_text(data[:]).encode()
        except InputError:
            raise InputError(_NOT_TEXT_MESSAGE) from None
        if transcoded != data[:]:
            byte_order_mark, text = codecs.BOM_UTF8, transcoded
    if text[:BINARY_PROBE_BYTES].count(b"\0") > MAX_NUL_BYTES:
        raise InputError(_NOT_TEXT_MESSAGE)
    has_cr_line_endings = text.find(b"\n", 0, -1) < 0 and text.find(b"\r", 0, -2) >= 0
    return byte_order_mark, text[:].replace(b"\r", b"\n") if has_cr_line_endings else text


def _read_head_lines(text: Text, header: int | None) -> list[str]:
    """Return the lines of `text` up to the row number `header`, and up to `HEAD_ROWS` more."""
    header_line_count = header or 0
    lines = []
    for match in islice(re.finditer(rb".*\n|.+", text), header_line_count + HEAD_ROWS):
        lines.append(match[0].decode())
        byte_count = match.end()
        if byte_count > MAX_HEAD_BYTES and len(lines) > header_line_count + MIN_HEAD_LINES:
            break
    return lines


def _parse_head_rows(lines: list[str], separator: str) -> tuple[list[Row], list[int]]:
    """Return the rows of `lines`, and the line index of each row and of the last row's end."""
    uncommented = (line.removeprefix("# ") for line in lines)  # `numpy.savetxt` comments its header
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line_offsets = [0]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        line_offsets.append(reader.line_num)
    return rows, line_offsets


def _find_byte_offsets(data: Text, character: bytes) -> IndexArray:
    codes = np.frombuffer(data, np.uint8)

    def search_chunk(chunk: slice) -> IndexArray:
        return np.flatnonzero(codes[chunk] == character[0]) + int(chunk.start)

    return np.concatenate(map_parallel(search_chunk, make_slices(len(codes), SEARCH_CHUNK_BYTES)))
