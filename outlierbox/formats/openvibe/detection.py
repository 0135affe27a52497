"""Distinguish OpenViBE's feature files from other tables by their first bytes."""

import re
from pathlib import Path

from ..._utils.types import PathLike

DETECTION_BYTES = 1 << 14
MAX_LINE_BYTES = 1 << 22
# These match lower-case text. Only the current layout has a feature count: `Time:2`.
HEADER_PATTERN = re.compile(
    rb'^\W{0,4}time(?::(?P<feature_count>\d{1,9})| \(s\))[ "]*'
    rb'(?P<separator>[^\w "\n])(?P<names>.*)',
    re.MULTILINE,
)
EVENT_COLUMN_NAMES = [b"event id", b"event date", b"event duration"]
LEGACY_NUMBER_PATTERN = re.compile(rb"-?(\d[.,]\d{6,}e[+-]\d{2,3}|nan|inf)")


def is_feature_file(path: PathLike) -> bool:
    """Return whether `path` is OpenViBE's feature CSV, or an `.ov` file with feature vectors.

    Parameters
    ----------
    path : str or Path
        Only the start of the file is read. It need not exist.

    Returns
    -------
    bool
        False for a CSV file whose columns were added to or reordered: that is an ordinary table.
        True for an `.ov` file with a damaged header, so that `read_features` reports the damage.
    """
    path = Path(path)
    if not path.is_file():  # reading would consume a pipe
        return False
    with path.open("rb") as file:
        first_bytes = file.read(DETECTION_BYTES)
        # Complete the header and the first row, which are long in a wide file.
        first_bytes += file.readline(MAX_LINE_BYTES) + file.readline(MAX_LINE_BYTES)
    if path.suffix.lower() == ".ov":
        from .ov_file import may_contain_features

        return may_contain_features(first_bytes)
    # Removing NUL bytes converts the ASCII characters of UTF-16.
    return _is_feature_csv(first_bytes.replace(b"\0", b"").replace(b"\r", b"\n").lower())


def _is_feature_csv(text: bytes) -> bool:
    header = HEADER_PATTERN.search(text)
    if header is None:
        return False
    names = _split_cells(header["names"], header["separator"])
    if header["feature_count"]:
        trailing_names = names[int(header["feature_count"]) + 1 :]
        expected_names = EVENT_COLUMN_NAMES if EVENT_COLUMN_NAMES[0] in names else []
        return names[0] == b"end time" and trailing_names == expected_names
    # Many other tables start with "Time (s)", but not with numbers such as 4.5000000000e+00.
    first_line = text[header.end() :].lstrip().partition(b"\n")[0]
    cells = _split_cells(first_line, header["separator"])
    has_legacy_numbers = len(cells) > 1 and all(map(LEGACY_NUMBER_PATTERN.fullmatch, cells))
    return has_legacy_numbers and b"sampling rate" not in names


def _split_cells(line: bytes, separator: bytes) -> list[bytes]:
    return [cell.strip(b' "') for cell in line.rstrip(separator + b" ").split(separator)]
