"""Read XDF, the format of Lab Streaming Layer's recorder, with pyxdf."""

import gzip
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.errors import InputError, translate_read_errors
from ..._utils.formatting import format_list
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray
from .annotations import Annotation
from .assembly import RawRecording
from .channels import RawChannel, format_marker, infer_channel_kinds, parse_lsl_unit
from .timing import SampleClock

with require_extra("eeg"):
    import pyxdf

MARKER_TYPE_KEYWORDS = ("marker", "event", "stim", "trig")
# Heuristic: a marker such as "session start" may precede the signal, but not by this much.
MAX_MARKER_DISTANCE_SECONDS = 600
MAX_TIMESTAMP_SECONDS = 2**40  # about 35,000 years: a larger magnitude means corruption


@dataclass(frozen=True, eq=False)
class _XdfStream:
    """One stream as pyxdf loads it.

    `info` and `footer` are parsed XML; `footer` is None in a truncated file. `samples` has one
    row per timestamp: an array of numbers, or a list of lists of text.
    """

    info: Any
    footer: Any
    timestamps: FloatArray
    samples: Any

    @property
    def name(self) -> str:
        return _get_child_text(self.info, "name")

    @property
    def content_type(self) -> str:
        return _get_child_text(self.info, "type").lower()

    @property
    def nominal_rate(self) -> float:
        """In Hz; 0 for an irregular stream."""
        return float(_get_child_text(self.info, "nominal_srate"))

    @property
    def has_markers(self) -> bool:
        if _get_child_text(self.info, "channel_format") == "string":
            return True
        has_marker_type = any(keyword in self.content_type for keyword in MARKER_TYPE_KEYWORDS)
        return not self.nominal_rate and has_marker_type


def read_xdf(path: Path, stream_name: str | None) -> RawRecording:
    """Read the signal named `stream_name`, or else the only EEG stream, with all marker streams."""
    with translate_read_errors("XDF"):
        streams = [stream for stream in _load_streams(path) if len(stream.timestamps)]
        annotations = [
            Annotation(float(timestamp), format_marker(sample[0]), source=index)
            for index, stream in enumerate(streams)
            if stream.has_markers
            for timestamp, sample in zip(stream.timestamps, stream.samples, strict=True)
            if sample[0] != ""
        ]
    signals = [stream for stream in streams if not stream.has_markers and stream.nominal_rate > 0]
    signal = _select_signal(signals, stream_name)
    if signal.footer is None:
        raise InputError(f"the file is cut short: stream {signal.name} has no footer")
    with translate_read_errors("XDF"):
        if not (np.abs(signal.timestamps) < MAX_TIMESTAMP_SECONDS).all():
            raise InputError("a timestamp is NaN or out of range")
        clock = SampleClock.from_timestamps(signal.timestamps, signal.nominal_rate)
        channels = _convert_channels(signal, clock.estimate_rate(signal.nominal_rate))
    _check_marker_clock(annotations, signal.timestamps)
    return RawRecording(channels, annotations, clock)


def _check_marker_clock(annotations: Sequence[Annotation], timestamps: FloatArray) -> None:
    """Raise if every marker is far from the signal, as when the streams use different clocks."""
    times = np.array([annotation.time for annotation in annotations])
    start = timestamps.min()
    stop = timestamps.max()
    distances = np.abs(times - times.clip(start, stop))
    if len(times) and (distances > MAX_MARKER_DISTANCE_SECONDS).all():
        raise InputError(
            f"all {len(times):,} markers ({times.min():.1f} to {times.max():.1f} s) lie outside "
            f"the signal's timestamps ({start:.1f} to {stop:.1f} s), so they use another clock; "
            "record every stream with LSL's local_clock"
        )


def _load_streams(path: Path) -> list[_XdfStream]:
    def raise_on_error_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise InputError(record.getMessage().partition(",")[0])
        return False

    # pyxdf only logs corruption, and then continues without the data that it cannot read.
    pyxdf_logger = logging.getLogger("pyxdf.pyxdf")
    pyxdf_logger.addFilter(raise_on_error_record)
    try:
        with path.open("rb") if path.suffix.lower() == ".xdf" else gzip.open(path) as file:
            # pyxdf's dejittering would fit one line across any dropout under 500 samples.
            entries, _ = pyxdf.load_xdf(file, dejitter_timestamps=False)
    finally:
        pyxdf_logger.removeFilter(raise_on_error_record)
    streams = [
        _XdfStream(entry["info"], entry.get("footer"), entry["time_stamps"], entry["time_series"])
        for entry in entries
    ]
    for stream in streams:
        declared_count = _get_child_text((stream.footer or {}).get("info"), "sample_count")
        if declared_count and int(declared_count) > len(stream.timestamps):
            raise InputError(
                f"stream {stream.name} declares {declared_count} samples, "
                f"but has {len(stream.timestamps)}"
            )
    return streams


def _select_signal(signals: Sequence[_XdfStream], name: str | None) -> _XdfStream:
    if not signals:
        raise InputError("the file holds no samples of a regularly sampled signal")
    if name is None:
        matches = [signal for signal in signals if signal.content_type == "eeg"] or signals
    else:
        matches = [signal for signal in signals if signal.name == name]
    if len(matches) == 1:
        return matches[0]
    names = format_list([repr(signal.name) for signal in signals])
    if name is None:
        raise InputError(f"the file holds the signals {names}; choose one with stream=NAME")
    raise InputError(f"stream={name!r} matches {len(matches) or 'none'} of the signals {names}")


def _convert_channels(stream: _XdfStream, rate: float) -> list[RawChannel]:
    columns = stream.samples.T
    channel_list = _get_child(_get_child(stream.info, "desc"), "channels")
    descriptions = channel_list.get("channel", []) if isinstance(channel_list, dict) else []
    if len(descriptions) != len(columns):
        descriptions = [None] * len(columns)
    labels = [_get_child_text(description, "label") for description in descriptions]
    declared_types = [_get_child_text(description, "type") for description in descriptions]
    units = [_get_child_text(description, "unit") for description in descriptions]
    kinds = infer_channel_kinds(labels, declared_types)
    return [
        RawChannel(label, kind, values, rate, parse_lsl_unit(unit))
        for label, kind, values, unit in zip(labels, kinds, columns, units, strict=True)
    ]


def _get_child(element: Any, tag: str) -> Any:
    """Return the first child of `element` named `tag`, or None.

    pyxdf represents an XML element as a dict of lists, or as its text if it has no children.
    """
    return (element.get(tag) or [None])[0] if isinstance(element, dict) else None


def _get_child_text(element: Any, tag: str) -> str:
    return str(_get_child(element, tag) or "").strip()
