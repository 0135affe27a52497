"""Read EEGLAB's epoched `.set` files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.optional_dependencies import require_extra
from .recordings.channels import EEG, infer_channel_kinds
from .tables.matlab import get_members, read_matlab_variables

with require_extra("eeg"):
    import mne

UNKNOWN_EVENT_NAME = "unknown"  # as in MNE


def read_eeglab_epochs(path: Path) -> Any:
    """Return `mne.Epochs` that are named by their time-locking events.

    MNE's own names join all events of an epoch, so that a response splits a class in two. A channel
    whose name is that of a trigger or another sensor gets the type "misc".
    """
    samples, names = _read_time_locking_events(path)
    event_id = {name: code for code, name in enumerate(dict.fromkeys(names), start=1)}
    events = np.array([samples, [0] * len(names), [event_id[name] for name in names]], int).T
    epochs = mne.read_epochs_eeglab(path, events=events, event_id=event_id)
    kinds = infer_channel_kinds(epochs.ch_names)
    channels = zip(epochs.ch_names, epochs.get_channel_types(), kinds, strict=True)
    misc_names = [name for name, mne_type, kind in channels if mne_type == "eeg" and kind != EEG]
    return epochs.set_channel_types(dict.fromkeys(misc_names, "misc"), on_unit_change="ignore")


def _read_time_locking_events(path: Path) -> tuple[list[int], list[str]]:
    """Return each epoch's sample of time 0, and the name of the events that are nearest to it."""
    variables, _ = read_matlab_variables(path)
    header = variables.get("EEG", variables)
    epoch_count, sample_count = (int(header[key].item()) for key in ("trials", "pnts"))
    if epoch_count < 2:
        return [], []  # MNE refuses a continuous file
    zero_offset = round(-header["xmin"].item() * header["srate"].item())
    samples = [index * sample_count + zero_offset for index in range(epoch_count)]

    events_by_epoch = defaultdict(list)
    fields = [_get_field(header.get("event"), name) for name in ("type", "latency")]
    for event_type, latency in zip(*fields, strict=True):
        if event_type is not None and latency is not None:
            sample = round(latency - 1)  # latencies count the concatenated epochs from 1
            index = min(max(sample // sample_count, 0), epoch_count - 1)
            distance = abs(sample - samples[index])
            events_by_epoch[index].append((distance, str(event_type).removesuffix(".0")))
    names = []
    for index in range(epoch_count):
        events = sorted(set(events_by_epoch[index])) or [(0, UNKNOWN_EVENT_NAME)]
        names.append("/".join(name for distance, name in events if distance == events[0][0]))
    return samples, names


def _get_field(struct_array: Any, name: str) -> list[Any]:
    """Return the field `name` of each element, with None where it is empty."""
    if isinstance(struct_array, dict):  # a single element, or any number in MATLAB 7.3
        cells = list(np.ravel(struct_array.get(name, [])))
    else:
        cells = [element[name] for element in get_members(struct_array).values()]
    return [np.ravel(cell).tolist()[0] if np.size(cell) else None for cell in cells]
