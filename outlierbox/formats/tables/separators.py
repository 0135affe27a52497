"""The delimiter of a text file: parsed from an option, or detected."""

from collections.abc import Sequence

from ..._utils.errors import InvalidParameterError
from .numbers import is_number

SAMPLE_CHARACTERS = 1 << 12
CANDIDATE_SEPARATORS = ",;\t|"
SEPARATOR_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def parse_separator(text: str) -> str:
    """Return the character that `text` is or names."""
    separator = SEPARATOR_BY_NAME.get(text.lower(), text)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise InvalidParameterError(
            "separator", f"must be one character, tab or space, got {text!r}"
        )
    return separator


def detect_separator(head_lines: Sequence[str]) -> str:
    """Detect the separator from the end of `head_lines`, which is below any title."""
    lines = [line.strip(" \r\n")[:SAMPLE_CHARACTERS] for line in head_lines if line.strip()] or [""]
    if _is_space_separated(lines[-2:]):
        return " "
    line_count = max(SAMPLE_CHARACTERS // max(len(lines[-1]), 1), 2)
    sample = "\n".join(lines[-line_count:]).replace("\0", "")
    candidates = [separator for separator in CANDIDATE_SEPARATORS if separator in sample] or [","]
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv  # the import takes longer than reading most files

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return str(dialect.delimiter) if dialect and dialect.delimiter else candidates[0]


def _is_space_separated(lines: Sequence[str]) -> bool:
    """Return whether only spaces separate numbers. CleverCSV splits `1,23 4,56` at the commas."""
    cells = " ".join(lines).split(" ")
    text_cells = [cell for cell in cells if not is_number(cell) or cell.endswith(",")]
    return (
        " " in lines[-1]
        and any(map(is_number, lines[-1].split()))
        and set(CANDIDATE_SEPARATORS).isdisjoint("".join(text_cells))
    )
