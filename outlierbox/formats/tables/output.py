"""Output files: the supported suffixes, their separators, and atomic writing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..._utils.filesystem import write_atomically

STANDARD_STREAM = Path("-")
BUFFER_BYTES = 1 << 20

# The formats that can hold added columns, such as the reason for a discard.
EXTENSIBLE_SUFFIXES = (".csv", ".tsv", ".txt", ".npz", ".parquet", ".mat", ".xlsx")
OUTPUT_SUFFIXES = (*EXTENSIBLE_SUFFIXES, ".npy", ".ov", ".arff")


def choose_output_separator(path: Path, input_separator: str | None) -> str | None:
    """Return the separator for `path`: `input_separator` if the suffix allows; None if not text."""
    if path == STANDARD_STREAM:
        return input_separator or ","
    separator_by_suffix = {
        ".csv": ";" if input_separator == ";" else ",",
        ".tsv": "\t",
        ".txt": input_separator or "\t",
    }
    return separator_by_suffix.get(path.suffix.lower())


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Open standard output for the `path` `-`, or else a file that is replaced atomically."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("wb", buffering=BUFFER_BYTES) as file,
        ):
            yield file
