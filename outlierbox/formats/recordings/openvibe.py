"""Read OpenViBE's signal files as recordings."""

from pathlib import Path

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import FloatArray, PathLike
from ..openvibe import csv_file, ov_file
from ..openvibe.events import read_stimulations
from .annotations import Annotation
from .assembly import RawRecording
from .channels import RawChannel, infer_channel_kinds
from .timing import SampleClock


def read_openvibe(
    path: Path, stream_index: str | None, events_path: PathLike | None
) -> RawRecording:
    """Read an `.ov` file or a signal CSV. Stimulations in `events_path` replace those in `path`."""
    if path.suffix.lower() == ".ov":
        signal = ov_file.read_signal(path, stream_index)
    else:
        signal = csv_file.read_signal(path)
        sidecar_path = path.with_name(f"{path.stem}-stimulations.csv")
        if events_path is None and sidecar_path.exists():
            events_path = sidecar_path
    stimulations = signal.stimulations if events_path is None else read_stimulations(events_path)
    kinds = infer_channel_kinds(signal.labels)
    channels = [
        RawChannel(label, kind, values, signal.rate)
        for label, kind, values in zip(signal.labels, kinds, signal.values, strict=True)
    ]
    joints = _find_time_gaps(signal.times, signal.rate)
    origin = signal.times[0].item()
    annotations = [
        Annotation(date - origin, str(code), duration) for code, date, duration in stimulations
    ]
    clock = SampleClock(signal.times - origin, joints) if joints else None
    return RawRecording(channels, annotations, clock)


def _find_time_gaps(times: FloatArray, rate: float) -> list[int]:
    """Return each sample that follows a gap in `times`. Raise if `times` do not increase."""
    steps_in_samples = np.diff(times) * rate
    backward_indices = np.flatnonzero(steps_in_samples < 0.5)
    if len(backward_indices):
        index = backward_indices[0]
        raise InputError(
            f"the time goes from {times[index]:g} s back to {times[index + 1]:g} s; "
            "save the signal before it is cut into epochs that overlap"
        )
    return list((np.flatnonzero(steps_in_samples > 1.5) + 1).tolist())
