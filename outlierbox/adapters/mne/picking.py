"""Read channels and units from MNE's `Epochs`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray

with require_extra("eeg"):
    import mne

VOLTAGE_TYPES = ("eeg", "eog", "ecg", "emg", "seeg", "ecog", "dbs")
UNITS_BY_TYPE = dict.fromkeys(VOLTAGE_TYPES, "V") | {"mag": "T", "grad": "T/m"}


def read_epochs(epochs: Any, picks: Any = "data") -> tuple[FloatArray, list[str], list[str]]:
    """Return the data, names and SI units of the picked channels, without changing `epochs`."""
    epochs = load_epochs(epochs)
    names = pick_channels(epochs, picks)
    return get_data(epochs)[:, find_channel_indices(epochs, names)], names, get_units(epochs, names)


def require_epochs(epochs: Any) -> None:
    """Raise `InputError` unless `epochs` is an instance of MNE's `Epochs`."""
    if not isinstance(epochs, mne.BaseEpochs):
        raise InputError(f"epochs must be mne.Epochs, got {type(epochs).__name__}")


def load_epochs(epochs: Any) -> Any:
    """Return `epochs` if it is preloaded, and otherwise a loaded copy.

    Loading applies the epochs' own `reject` and `flat`, which must not change the caller's object.
    """
    require_epochs(epochs)
    with mne.use_log_level("warning"):
        return epochs if epochs.preload else epochs.copy().load_data()


def get_data(epochs: Any) -> FloatArray:
    """Return a view of all channels of preloaded `epochs`."""
    data: FloatArray = epochs.get_data(copy=False, verbose="error")
    return data


def get_recording_rate(epochs: Any) -> float:
    """Return the rate, in Hz, at which `epochs.events` counts samples."""
    # After `decimate` or `resample`, only this attribute holds it; `read_epochs` makes it an array.
    return float(np.asarray(epochs._raw_sfreq).item())


def pick_channels(epochs: Any, picks: Any) -> list[str]:
    """Return the names that `picks` selects, in channel order. A type excludes `info["bads"]`."""
    picks = "data" if picks is None else picks
    indices_by_type = mne.channel_indices_by_type(epochs.info, picks, exclude="bads")
    indices = sorted(chain.from_iterable(indices_by_type.values()))
    if not indices:
        raise InputError(f"picks={picks!r} selects no good channel")
    return [epochs.ch_names[index] for index in indices]


def find_channel_indices(epochs: Any, names: Sequence[str]) -> list[int]:
    """Return the index of each of `names` in `epochs`."""
    indices_by_name = {name: index for index, name in enumerate(epochs.ch_names)}
    missing_names = [name for name in names if name not in indices_by_name]
    if missing_names:
        raise InputError(
            f"epochs lacks the channels {format_list(missing_names)}; "
            "fit again on the channels that all epochs have"
        )
    return [indices_by_name[name] for name in names]


def get_units(epochs: Any, names: Sequence[str]) -> list[str]:
    """Return the SI unit of each named channel, or "" if its type has none."""
    channel_types = epochs.get_channel_types(find_channel_indices(epochs, names))
    return [UNITS_BY_TYPE.get(channel_type, "") for channel_type in channel_types]
