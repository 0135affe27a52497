"""Validation of the output paths of `outlierbox prune`, before anything is read or written."""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from .._utils.errors import InputError
from .._utils.filesystem import check_writable, is_same_file
from ..formats.tables.output import EXTENSIBLE_SUFFIXES, OUTPUT_SUFFIXES, STANDARD_STREAM

_SUFFIXES_BY_OPTION = {"--output": OUTPUT_SUFFIXES, "--discarded": EXTENSIBLE_SUFFIXES}


def validate_output_paths(
    input_path: Path,
    paths_by_option: Mapping[str, Path | None],
    suffixes_by_option: Mapping[str, Collection[str]] = _SUFFIXES_BY_OPTION,
) -> None:
    """Reject a path that is repeated, unwritable, part of the input, or of an unknown format."""
    option_by_path: dict[Path, str] = {}
    for option, path in paths_by_option.items():
        if path is None:
            continue
        first_option = option_by_path.setdefault(path.resolve(), option)
        if first_option != option:
            raise InputError(
                f"{first_option} and {option} both write to {path}; give each its own file"
            )
        if path == STANDARD_STREAM:
            continue
        check_writable(path)
        if _is_part_of_input(path, input_path):
            raise InputError(f"{option} {path} would change the input; choose another file")
        suffixes = suffixes_by_option.get(option)
        if suffixes and not path.name.lower().endswith(tuple(suffixes)):
            raise InputError(f"{option} {path}: end the name in one of {', '.join(suffixes)}")


def _is_part_of_input(path: Path, input_path: Path) -> bool:
    """Return whether `path` is the input file, is in the input directory, or is standard input."""
    if input_path != STANDARD_STREAM:
        return any(is_same_file(part, input_path) for part in (path, *path.resolve().parents))
    with suppress(OSError):  # a path that does not exist is not the input
        stdin_stat = os.fstat(sys.stdin.fileno())
        return bool(stdin_stat.st_ino) and os.path.samestat(path.stat(), stdin_stat)
    return False
