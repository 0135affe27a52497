"""Save a live session to a new file that only its owner can read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.filesystem import write_atomically
from ..._utils.npz import fill_missing_cells
from ..._utils.types import Array
from ...recording import Recording
from ..output.paths import make_timestamped_path


def save_vector_session(
    directory: Path,
    names: Sequence[str],
    values: Array,
    *,
    labels: Array | None,
    trials: Array | None,
    times: Array | None,
) -> Path:
    """Write feature vectors as an `.npz` file without pickles, and return its path."""
    arrays: dict[str, Any] = {"names": np.array(names)} if names else {}
    for key, array in {"X": values, "y": labels, "trial": trials, "time": times}.items():
        if array is not None:
            arrays[key] = fill_missing_cells(array.tolist()) if array.dtype.hasobject else array
    path = make_timestamped_path(directory, "session", ".npz")
    with write_atomically(path, private=True) as temporary_path:
        np.savez(temporary_path, **arrays)
    return path


def save_eeg_session(directory: Path, recording: Recording) -> Path:
    """Write `recording` as a FIF file, and return its path."""
    from ...formats.recordings.mne_io import save_fif

    path = make_timestamped_path(directory, "session", "_raw.fif")
    with write_atomically(path, private=True) as temporary_path:
        save_fif(recording, temporary_path)
    return path
