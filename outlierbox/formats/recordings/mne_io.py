"""Convert between MNE's `Raw` and `Recording`."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.errors import InputError, translate_read_errors
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray
from ...recording import MARKED_BAD, Recording
from .annotations import JOINT_PATTERN, Annotation
from .assembly import RawRecording
from .channels import EEG, TRIGGER, RawChannel, infer_channel_kinds

with require_extra("eeg"):
    import mne

MICROVOLTS_PER_VOLT = 1e6
# Warnings after which MNE continues with part of the data. They are raised as errors here.
DATA_LOSS_PATTERN = "Invalid tag|FIF tag directory missing|FIF raw buffer"
OMITTED_MARKERS_PATTERN = r"Omitted \d+ annotation"
# If a file has one of these channels, its other stim channels are the individual bits.
COMPOSITE_TRIGGER_LABELS = {"STI101", "STI 014"}
# Patterns of MNE's error messages, and the messages that replace them.
ERROR_TRANSLATIONS = {
    "number of trials is|No raw data": (
        "the file holds epochs or averages, not a continuous recording; "
        "`outlierbox prune` takes epochs"
    ),
    OMITTED_MARKERS_PATTERN: (
        "the markers continue past the end of the data file, which may be cut short"
    ),
    "Could not find measurement data": "the file holds no signal",
}


def read_with_mne(
    format_name: str,
    open_raw: Callable[[Path], Any],
    path: Path,
    *,
    scales_all_channels: bool = False,
) -> RawRecording:
    """Convert the `mne.io.Raw` that `open_raw(path)` returns. Errors name `format_name`.

    `scales_all_channels` says that MNE converts every channel from µV to V, not only EEG.
    """
    try:
        with (
            translate_read_errors(format_name),
            warnings.catch_warnings(action="ignore"),
            mne.use_log_level("warning"),
        ):
            warnings.filterwarnings("error", DATA_LOSS_PATTERN)
            raw = open_raw(path)
            data = raw.get_data()
    except ValueError as error:
        for pattern, message in ERROR_TRANSLATIONS.items():
            if re.search(pattern, str(error)):
                raise InputError(message) from None
        raise
    annotations = _convert_annotations(raw)
    channels = _convert_channels(raw, data, scales_all_channels)
    # A view of `data` would keep all other channels in memory, such as those of an MEG.
    is_mostly_eeg = 2 * sum(channel.kind == EEG for channel in channels) > len(channels)
    return RawRecording(channels, annotations, out=data if is_mostly_eeg else None)


def save_fif(recording: Recording, path: Path) -> None:
    """Write `recording` to `path` as FIF, with events, joints and bad spans as annotations.

    Both MNE and `read_recording` interpret the annotations. An existing file is overwritten.
    """
    entries = [
        (time, 0.0, name) for time, name in recording.events if not JOINT_PATTERN.fullmatch(name)
    ]
    for start, stop, reason in recording.bad_spans:
        entries.append((start, stop - start, f"BAD_{reason}"))
    for joint in recording.joints:
        entries.append((joint / recording.rate, 0.0, "BAD boundary"))
        entries.append((joint / recording.rate, 0.0, "EDGE boundary"))
    with mne.use_log_level("error"):
        info = mne.create_info(recording.channels, recording.rate, "eeg")
        raw = mne.io.RawArray(recording.signal / MICROVOLTS_PER_VOLT, info)
        if entries:
            onsets, durations, descriptions = zip(*entries, strict=True)
            raw.set_annotations(mne.Annotations(onsets, durations, descriptions))
        raw.save(path, fmt="double", overwrite=True)


def _convert_annotations(raw: Any) -> list[Annotation]:
    """A duration of one sample, which some formats give to every marker, becomes 0."""
    source = raw.annotations
    times = source.onset - raw.first_time
    durations = np.where(source.duration * raw.info["sfreq"] > 1.001, source.duration, 0)
    names = map(str, source.description)
    return list(map(Annotation, times.tolist(), names, durations.tolist(), strict=True))


def _restore_codes(volts: FloatArray) -> FloatArray:
    """Undo MNE's scaling of codes from µV to V, unless MNE's export had scaled them to µV."""
    is_integral = np.allclose(volts, np.rint(volts), rtol=1e-6, atol=1e-9)
    return volts if is_integral else volts * MICROVOLTS_PER_VOLT


def _convert_channels(raw: Any, data: FloatArray, scales_all_channels: bool) -> list[RawChannel]:
    labels = raw.ch_names
    mne_types = raw.get_channel_types()
    # Append a dummy EEG channel, so that MNE's types are trusted even if none of them is EEG.
    kinds = infer_channel_kinds([*labels, ""], [*mne_types, "eeg"])[:-1]
    composite_labels = COMPOSITE_TRIGGER_LABELS.intersection(labels)
    channels = []
    for label, mne_type, kind, values in zip(labels, mne_types, kinds, data, strict=True):
        if kind == TRIGGER and composite_labels and label not in composite_labels:
            kind = f"part of {min(composite_labels)}"
        elif kind == TRIGGER and (mne_type == "eeg" or scales_all_channels):
            values = _restore_codes(values)
        elif kind == EEG and label in raw.info["bads"]:
            kind = MARKED_BAD
        channels.append(RawChannel(label, kind, values, raw.info["sfreq"], MICROVOLTS_PER_VOLT))
    return channels
