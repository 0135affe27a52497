"""Read epochs from FIF and EEGLAB files, and write them as FIF."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._utils.errors import InputError, prefix_errors, translate_read_errors
from .._utils.filesystem import write_atomically
from .._utils.optional_dependencies import require_extra
from .eeglab_epochs import read_eeglab_epochs
from .recordings.fif import check_tag_chain
from .recordings.mne_io import DATA_LOSS_PATTERN

with require_extra("eeg"):
    import mne

# Parts of MNE's messages for a valid file without epochs.
NO_EPOCHS_MESSAGES = (
    "Could not find processed data",
    "Could not find event data",
    "Could not find epochs data",
    "trials less than 2",
)


def read_epochs_file(path: Path) -> Any:
    """Return the preloaded `mne.Epochs` of a FIF file or an epoched EEGLAB `.set` file."""
    is_eeglab = path.suffix.lower() == ".set"
    with (
        prefix_errors(path),
        warnings.catch_warnings(action="ignore"),
        mne.use_log_level("warning"),
    ):
        warnings.filterwarnings("error", DATA_LOSS_PATTERN)
        try:
            with translate_read_errors("EEGLAB" if is_eeglab else "FIF"):
                if is_eeglab:
                    return read_eeglab_epochs(path)
                check_tag_chain(path)
                # Inactive projectors stay inactive, so that the kept epochs are written unchanged.
                return mne.read_epochs(path, proj=False)
        except InputError as error:
            if any(message in str(error) for message in NO_EPOCHS_MESSAGES):
                raise InputError(
                    "the file is a recording or an average, not a table or epochs; for a "
                    "recording, use `outlierbox run SCENARIO --source FILE`"
                ) from None
            raise


def write_epochs_file(epochs: Any, path: Path) -> None:
    """Write `epochs` as FIF in double precision, replacing an existing file.

    MNE splits a file at 2 GB into parts that name each other, so all are written under their final
    names in a temporary directory, and then moved.
    """
    with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        epochs.save(Path(directory, path.name), fmt="double", verbose="error")
        for part in Path(directory).iterdir():
            with write_atomically(path.with_name(part.name)) as temporary_path:
                part.replace(temporary_path)
