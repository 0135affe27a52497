"""Read FIF, the format of MNE and Neuromag."""

import gzip
import struct
from pathlib import Path
from typing import Any

from ..._utils.errors import InputError
from ..._utils.optional_dependencies import require_extra
from .assembly import RawRecording
from .mne_io import read_with_mne

with require_extra("eeg"):
    import mne

# Kind and type (skipped), payload size, and the next tag's offset: 0 if adjacent, negative if none.
TAG_HEADER = struct.Struct(">8xii")


def read_fif(path: Path) -> RawRecording:
    """Read the continuous recording in the `.fif` or `.fif.gz` file at `path`."""
    return read_with_mne("FIF", _open_raw, path)


def _open_raw(path: Path) -> Any:
    check_tag_chain(path)
    if path.suffix == ".gz" or path.suffix.lower() == ".fif":
        return mne.io.read_raw_fif(path)
    with gzip.open(path) as file:  # MNE does not recognize ".GZ"
        return mne.io.read_raw_fif(file, preload=True)


def check_tag_chain(path: Path) -> None:
    """Raise if the linked list of tags has a cycle, on which MNE would loop forever."""
    visited_offsets = set()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while True:
            header = file.read(TAG_HEADER.size)
            if len(header) < TAG_HEADER.size:
                return
            payload_offset = file.tell()
            if payload_offset in visited_offsets:
                raise InputError(f"the tags form a cycle at byte {payload_offset:,}")
            visited_offsets.add(payload_offset)
            payload_size, next_offset = TAG_HEADER.unpack(header)
            if next_offset < 0:
                file.read(1)  # gzip verifies its checksum at the end of the file
                return
            file.seek(next_offset or payload_offset + payload_size)
