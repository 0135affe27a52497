"""The reader for Weka's ARFF files.

The tokens are Weka's. SciPy and liac-arff both reject valid files, such as those with a default
date format, cells separated by spaces or a comment after a row, and SciPy ignores surplus cells.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, compress
from pathlib import Path
from typing import override

import numpy as np
import polars as pl

from ..._utils.errors import InputError
from ..._utils.types import BoolArray
from ..column_roles import Role
from ..decoding import decode_text
from .columns import ReadOptions, validate_frame_names
from .edits import CellEdits
from .frames import FrameReader, PartitionedFrame
from .output import open_output

MAX_SPARSE_CELLS = 1 << 25  # after the omitted zeros are filled in

# A quoted string, a comment, a word, or else a brace or an unmatched quote.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[^\s,{}%'"]+|[^\s,]""")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC_TYPES = ("numeric", "real", "integer")
_OTHER_TYPES = ("string", "date")
_DEFAULT_DATE_FORMAT = "yyyy-MM-dd'T'HH:mm:ss"
_DATE_DIRECTIVES = {  # Java's, and their equivalents in Polars
    "yyyy": "%Y",
    "yy": "%y",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%3f",
}


@dataclass(frozen=True)
class Attribute:
    """`arguments` are the values of a nominal attribute, or the format of a date."""

    name: str
    type: str
    arguments: list[str]


class ArffReader(FrameReader):
    """Only numeric attributes are features. If the last attribute is nominal, it is the class."""

    def __init__(self, text: str, options: ReadOptions) -> None:
        self._lines = [line.strip() for line in re.split(r"\r\n?|\n", text)]
        statements = _iter_statements(self._lines)
        self._attributes, self._header_line_count = _parse_header(statements)
        names = [attribute.name for attribute in self._attributes]
        validate_frame_names(names)

        tokens_by_line = dict(statements)
        self._line_numbers = list(tokens_by_line)
        is_sparse = any(tokens[0] == "{" for tokens in tokens_by_line.values())
        if is_sparse and len(tokens_by_line) * len(names) > MAX_SPARSE_CELLS:
            raise InputError(f"a sparse ARFF file may expand to at most {MAX_SPARSE_CELLS:,} cells")
        rows = [_parse_row(*statement, self._attributes)[0] for statement in tokens_by_line.items()]
        columns = [
            _parse_column(attribute, [row[index] for row in rows], self._line_numbers)
            for index, attribute in enumerate(self._attributes)
        ]
        fixed_roles = {
            index: Role.CLOCK if attribute.type == "date" else Role.TEXT
            for index, attribute in enumerate(self._attributes)
            if attribute.type not in _NUMERIC_TYPES
        }
        if self._attributes[-1].type == "nominal":
            fixed_roles[len(names) - 1] = Role.CLASS
        super().__init__(
            PartitionedFrame.from_frame(pl.DataFrame(columns)),
            options,
            fixed_roles=fixed_roles,
            has_untyped_cells=True,
            row_numbers=np.array(self._line_numbers),
        )

    @override
    def try_write_native(self, path: Path, keep: BoolArray, edits: CellEdits) -> bool:
        if path.suffix.lower() != ".arff":
            return False
        data_lines = [self._lines[number - 1] for number in self._line_numbers]
        file_rows = self._get_file_rows()
        for row, new_cells in edits.iter_text_edits(keep):
            index = file_rows[row]
            tokens = _tokenize_line(data_lines[index])
            cells, weight = _parse_row(self._line_numbers[index], tokens, self._attributes)
            cells = [new_cells.get(column, cell) for column, cell in enumerate(cells)]
            data_lines[index] = ",".join(cells + weight)
        kept_lines = compress(data_lines, self._include_event_rows(keep))
        header_lines = self._lines[: self._header_line_count]
        with open_output(path) as file:
            file.writelines(f"{line}\n".encode() for line in [*header_lines, *kept_lines])
        return True


def open_reader(path: Path, options: ReadOptions) -> ArffReader:
    return ArffReader(decode_text(path.read_bytes()), options)


def _tokenize_line(line: str) -> list[str]:
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _iter_statements(lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the number, from 1, and the tokens of each line that has any. Quotes are retained."""
    for line_number, tokens in enumerate(map(_tokenize_line, lines), 1):
        if "'" in tokens or '"' in tokens:
            raise InputError(f"line {line_number} has an unmatched quote")
        if tokens:
            yield line_number, tokens


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), token[1:-1])


def _parse_header(statements: Iterator[tuple[int, list[str]]]) -> tuple[list[Attribute], int]:
    """Consume `statements` up to `@data`. Return the attributes, and the number of that line."""
    attributes: list[Attribute] = []
    for line_number, (keyword, *tokens) in statements:
        match keyword.lower():
            case "@attribute":
                attributes.append(_parse_attribute(line_number, tokens))
            case "@data" if attributes and not tokens:
                return attributes, line_number
            case "@relation":
                pass
            case _:
                raise InputError(
                    f"line {line_number} starts with {keyword[:60]!r}, but an ARFF header has "
                    "@relation, then @attribute lines, then @data on a line of its own"
                )
    raise InputError("the ARFF file has no @data line")


def _parse_attribute(line_number: int, tokens: list[str]) -> Attribute:
    match tokens:
        case [name, "{", *values, "}"]:
            return Attribute(_unquote_token(name), "nominal", list(map(_unquote_token, values)))
        case [name, type_name, *arguments] if type_name.lower() in _NUMERIC_TYPES + _OTHER_TYPES:
            return Attribute(
                _unquote_token(name), type_name.lower(), list(map(_unquote_token, arguments))
            )
        case [name, type_name] if type_name.lower() == "relational":
            raise InputError(
                f"line {line_number}: attribute {name} is relational, with a table in each row; "
                "convert the file to one value per cell"
            )
    raise InputError(
        f"line {line_number}: @attribute needs a name, in quotes if it has spaces, and then "
        "numeric, string, date or {values}"
    )


def _parse_row(
    line_number: int, tokens: list[str], attributes: Sequence[Attribute]
) -> tuple[list[str], list[str]]:
    """Return one token per attribute, and a list with the row's weight if it has one."""
    weight = []
    if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
        tokens, weight = tokens[:-3], ["".join(tokens[-3:])]
    if tokens[0] == "{":
        return _expand_sparse_row(line_number, tokens, attributes), weight
    if len(tokens) != len(attributes):
        raise InputError(
            f"line {line_number} has {len(tokens)} values, but the header declares "
            f"{len(attributes)} attributes; write numbers like -1234.5, a missing value as ?, "
            "and text with spaces or commas in quotes"
        )
    return tokens, weight


def _expand_sparse_row(
    line_number: int, tokens: list[str], attributes: Sequence[Attribute]
) -> list[str]:
    """Expand `{index value, ...}`. An omitted value is 0, or a nominal attribute's first."""
    pairs = list(batched(tokens[1:-1], 2, strict=False))
    has_valid_pairs = all(
        len(pair) == 2 and pair[0].isdecimal() and int(pair[0]) < len(attributes) for pair in pairs
    )
    if tokens[-1] != "}" or not has_valid_pairs:
        raise InputError(
            f"line {line_number}: a sparse row is {{index value, ...}}, "
            f"with indices from 0 to {len(attributes) - 1}"
        )
    cells = list(map(_get_omitted_token, attributes))
    for index, token in pairs:
        cells[int(index)] = token
    return cells


def _get_omitted_token(attribute: Attribute) -> str:
    if attribute.type == "nominal" and attribute.arguments:
        return "'" + re.sub(r"(['\\])", r"\\\1", attribute.arguments[0]) + "'"
    return "0" if attribute.type in _NUMERIC_TYPES else "?"


def _parse_column(attribute: Attribute, tokens: list[str], line_numbers: list[int]) -> pl.Series:
    cells = [None if token == "?" else _unquote_token(token) for token in tokens]
    column = pl.Series(attribute.name, cells, pl.String)
    if attribute.type in _NUMERIC_TYPES:
        parsed = column.cast(pl.Float64, strict=False)
        is_invalid = parsed.is_null() & column.is_not_null()
        expected = "a number"
    elif attribute.type == "nominal":
        parsed = column
        is_invalid = ~column.is_in(attribute.arguments)
        expected = "one of its declared values"
    else:
        return _parse_dates(column, attribute) if attribute.type == "date" else column
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise InputError(
            f"line {line_numbers[row]}, attribute {attribute.name!r} holds {column[row][:60]!r}, "
            f"which is not {expected}"
        )
    return parsed


def _parse_dates(column: pl.Series, attribute: Attribute) -> pl.Series:
    """Parse `column` as dates. It stays text if the format has no equivalent in Polars."""
    date_format = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda match: match[1] or _DATE_DIRECTIVES.get(match[0], match[0]),
        (attribute.arguments or [_DEFAULT_DATE_FORMAT])[0].replace("%", "%%"),
    )
    try:
        return column.str.to_datetime(date_format, time_unit="ms")
    except pl.exceptions.PolarsError:
        return column
