"""Read EEGLAB's continuous `.set` files."""

import re
from pathlib import Path
from typing import Any

from ..._utils.optional_dependencies import require_extra
from .assembly import RawRecording
from .mne_io import read_with_mne

with require_extra("eeg"):
    import mne


def read_eeglab(path: Path) -> RawRecording:
    """Read the continuous recording in the `.set` file at `path`."""
    return read_with_mne("EEGLAB", _open_raw, path, scales_all_channels=True)


def _open_raw(path: Path) -> Any:
    raw = mne.io.read_raw_eeglab(path, preload=True)
    # MATLAB stores a numeric event type as a double, which MNE names "1.0".
    codes = {name for name in raw.annotations.description if re.fullmatch(r"-?\d+\.0", name)}
    raw.annotations.rename({code: code.removesuffix(".0") for code in codes})
    return raw
