"""Read BrainVision recordings: a header file that names a data file and a marker file."""

import re
import shutil
import warnings
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._utils.errors import InputError
from ..._utils.optional_dependencies import require_extra
from ..decoding import decode_text
from .assembly import RawRecording
from .mne_io import OMITTED_MARKERS_PATTERN, read_with_mne

with require_extra("eeg"):
    import mne

# Bytes per value, by MNE's `Raw.orig_format`.
VALUE_SIZES = {"short": 2, "int": 4, "single": 4}


def read_brainvision(path: Path) -> RawRecording:
    """Read the recording whose `.vhdr` header is at `path`."""
    return read_with_mne("BrainVision", _open_raw, path)


def _open_raw(path: Path) -> Any:
    warnings.filterwarnings("error", OMITTED_MARKERS_PATTERN)  # `read_with_mne` restores filters
    header = decode_text(path.read_bytes())
    with ExitStack() as cleanup:
        overrides = {"data_fname": _find_linked_file(path, header, "DataFile")}
        marker_path = _find_linked_file(path, header, "MarkerFile")
        if marker_path is not None:
            overrides["marker_fname"] = _ensure_suffix(marker_path, ".vmrk", cleanup)
        header_path = _ensure_suffix(path, ".vhdr", cleanup)
        raw = mne.io.read_raw_brainvision(header_path, overrides=overrides)
    _check_data_length(raw, header)
    return raw


def _check_data_length(raw: Any, header: str) -> None:
    """Raise if the data file of `raw` is truncated, which MNE does not check."""
    declared_count = re.search(r"^DataPoints=(\d+)", header, re.MULTILINE)
    if declared_count and int(declared_count[1]) > raw.n_times:
        raise InputError(
            f"the header declares {declared_count[1]} samples, but the data file has {raw.n_times}"
        )
    file_size = Path(raw.filenames[0]).stat().st_size
    sample_size = VALUE_SIZES[raw.orig_format] * len(raw.ch_names)
    if "DataFormat=ASCII" not in header and file_size % sample_size:
        raise InputError("the data file ends in the middle of a sample")


def _ensure_suffix(path: Path, suffix: str, cleanup: ExitStack) -> Path:
    """Return `path`, or a temporary copy named with `suffix`: MNE accepts only lower case."""
    if path.suffix == suffix:
        return path
    directory = cleanup.enter_context(TemporaryDirectory())
    return shutil.copyfile(path, Path(directory, f"copy{suffix}"))


def _find_linked_file(header_path: Path, header: str, key: str) -> Path | None:
    """Return the file that entry `key` of `header` names, or None if there is no such entry.

    The file may differ in letter case, or may have been renamed together with `header_path`.
    """
    entry = re.search(rf"^{key}=(.*\S)", header, re.MULTILINE)
    if entry is None:
        return None
    directory = header_path.absolute().parent
    linked_path = directory / entry[1]
    if linked_path.exists():
        return linked_path
    siblings = {sibling.name.lower(): sibling for sibling in directory.iterdir()}
    for name in (linked_path.name, f"{header_path.stem}{linked_path.suffix}"):
        if name.lower() in siblings:
            return siblings[name.lower()]
    raise FileNotFoundError(f"{header_path}: {key} {entry[1]!r} is not in the header's directory")
