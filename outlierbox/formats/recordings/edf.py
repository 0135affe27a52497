"""Read EDF and BDF without MNE, whose import takes longer than reading and training.

edfio parses the header. The records are viewed in place, which is several times faster.
"""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError, translate_read_errors
from ..._utils.optional_dependencies import require_extra
from ..._utils.parallel import map_parallel
from ..._utils.types import Array, FloatArray
from ..column_roles import is_eeg_name, strip_type_prefix
from ..decoding import decode_text
from .annotations import Annotation
from .assembly import RawRecording, find_eeg_rate
from .channels import (
    EEG,
    OTHER_SENSOR,
    TRIGGER,
    RawChannel,
    decode_int24,
    infer_channel_kinds,
    parse_voltage_unit,
)
from .timing import SampleClock

with require_extra("eeg"):
    import edfio

type EdfioSignal = edfio.EdfSignal | edfio.BdfSignal

HEADER_BLOCK_BYTES = 256  # the size of the fixed header, and of each signal's header
RECORD_COUNT_FIELD = slice(236, 244)
SIGNAL_COUNT_FIELD = slice(252, 256)
SAMPLES_PER_RECORD_OFFSET = 216  # bytes per signal that precede this field
UNKNOWN_RECORD_COUNTS = (-1, 0)  # in a file that was never closed
# Bits of BioSemi's status channel.
TRIGGER_BITS = 0xFFFF
RESUMED_BIT = 1 << 16
# An EDF+ time-stamped annotation list (TAL): onset, optional duration, texts.
# Nihon Kohden writes no NUL between a record's onset and its first annotation.
ANNOTATION_LIST_PATTERN = re.compile(
    rb"([+-][\d.]+)(?:\x15([\d.]*))?\x14(\x14(?=\+[\d.]+[\x14\x15])|[^\0]*)"
)


def read_edf(path: Path) -> RawRecording:
    """Read an EDF, EDF+, BDF or BDF+ file."""
    data = np.fromfile(path, np.uint8)
    with translate_read_errors("EDF or BDF"), warnings.catch_warnings(action="ignore"):
        header = _extract_header(data)
        is_bdf = header.startswith(b"\xffBIOSEMI")
        read_file = edfio.read_bdf if is_bdf else edfio.read_edf
        file = read_file(header, header_encoding="latin-1")
        if file.bytes_in_header_record != len(header):
            raise InputError(
                f"the header declares {file.bytes_in_header_record:,} bytes, "
                f"but its signal count needs {len(header):,}"
            )
        digital_signals, annotation_signals = _split_records(data, header, is_bdf)
        channels = _convert_signals(file.signals, digital_signals, is_bdf)
        joints = _find_resume_indices(file.signals, digital_signals) if is_bdf else []
        record_onsets, annotations = _parse_annotations(annotation_signals)
    clock = None
    is_discontinuous = file.reserved[3:5] == "+D"
    if is_discontinuous and len(record_onsets) and channels:
        clock = _make_sample_clock(record_onsets, file.data_record_duration, channels)
    return RawRecording(channels, annotations, clock, joints)


def _extract_header(data: Array) -> bytes:
    signal_count = int(data[SIGNAL_COUNT_FIELD].tobytes().strip(b"\0"))
    header_size = HEADER_BLOCK_BYTES * (1 + signal_count)
    if not HEADER_BLOCK_BYTES < header_size <= len(data):
        raise InputError(f"a header for {signal_count:,} signals does not fit the file")
    # Some writers pad with NUL, where the standard has spaces.
    return bytes(data[:header_size]).replace(b"\0", b" ")


def _split_records(data: Array, header: bytes, is_bdf: bool) -> tuple[list[Array], list[Array]]:
    """Return each ordinary signal's digital values, and each annotation signal's bytes."""
    signal_count = int(header[SIGNAL_COUNT_FIELD])
    labels = np.frombuffer(header, "S16", signal_count, HEADER_BLOCK_BYTES)
    counts_offset = HEADER_BLOCK_BYTES + SAMPLES_PER_RECORD_OFFSET * signal_count
    sample_counts = np.frombuffer(header, "S8", signal_count, counts_offset).astype(int)
    sizes = sample_counts * (3 if is_bdf else 2)
    records = _reshape_records(
        data[len(header) :], int(sizes.sum()), int(header[RECORD_COUNT_FIELD])
    )
    sample_bytes: list[Array] = []
    annotation_signals: list[Array] = []
    for label, signal_bytes in zip(labels, np.hsplit(records, sizes.cumsum()[:-1]), strict=True):
        is_annotation = label[1:].strip() == b"DF Annotations"  # after E or B
        (annotation_signals if is_annotation else sample_bytes).append(signal_bytes)
    decode_samples = decode_int24 if is_bdf else _decode_int16
    return map_parallel(decode_samples, sample_bytes), annotation_signals


def _reshape_records(body: Array, record_size: int, declared_count: int) -> Array:
    """Return `body` with a row per record. Raise if it is truncated."""
    record_count, remaining_bytes = divmod(len(body), record_size)
    if declared_count in UNKNOWN_RECORD_COUNTS:
        if remaining_bytes:
            raise InputError("the last record is incomplete")
    elif declared_count != record_count:
        raise InputError(
            f"the header declares {declared_count:,} records, but the file has {record_count:,}"
        )
    return body[: record_count * record_size].reshape(record_count, record_size)


def _decode_int16(signal_bytes: Array) -> Array:
    return signal_bytes.ravel().view("<i2")


def _is_status_signal(signal: EdfioSignal) -> bool:
    return signal.label.lower() == "status"


def _find_resume_indices(
    signals: Sequence[EdfioSignal], digital_signals: Sequence[Array]
) -> list[int]:
    """Return each sample at which BioSemi's status channel shows that recording resumed."""
    status_indices = [index for index, signal in enumerate(signals) if _is_status_signal(signal)]
    if not status_indices:
        return []
    is_rising = np.diff(digital_signals[status_indices[-1]] & RESUMED_BIT) > 0
    return list((np.flatnonzero(is_rising) + 1).tolist())


def _convert_signals(
    signals: Sequence[EdfioSignal], digital_signals: Sequence[Array], is_bdf: bool
) -> list[RawChannel]:
    channels = []
    kinds = _infer_signal_kinds([signal.label for signal in signals])
    for signal, digital, kind in zip(signals, digital_signals, kinds, strict=True):
        label = signal.label
        rate = signal.sampling_frequency
        microvolts_per_unit = parse_voltage_unit(signal.physical_dimension)
        calibration = _compute_calibration(signal)
        gain, offset = calibration or (1.0, 0.0)
        if is_bdf and _is_status_signal(signal):
            channel = RawChannel(label, kind, digital & TRIGGER_BITS, rate)
        elif kind == TRIGGER:
            channel = RawChannel(label, kind, (digital + offset) * gain, rate)
        elif microvolts_per_unit and calibration:
            channel = RawChannel(label, kind, digital, rate, gain * microvolts_per_unit, offset)
        else:
            reason = "no range to scale it by" if microvolts_per_unit else OTHER_SENSOR
            channel = RawChannel(label, reason if kind == EEG else kind, np.empty(0), rate)
        channels.append(channel)
    return channels


def _infer_signal_kinds(labels: Sequence[str]) -> list[str]:
    """EDF+ starts a label with its type. If most start with EEG, the others need an EEG name."""
    kinds = infer_channel_kinds(labels)
    has_prefix = [strip_type_prefix(label) != label.strip(". ") for label in labels]
    if 2 * sum(has_prefix) > len(labels):
        for index, label in enumerate(labels):
            if kinds[index] == EEG and not (has_prefix[index] or is_eeg_name(label)):
                kinds[index] = OTHER_SENSOR
    return kinds


def _compute_calibration(signal: EdfioSignal) -> tuple[float, float] | None:
    """Return the `gain` and `offset` of `(digital + offset) * gain`; None if a range is invalid."""
    with suppress(ValueError, ZeroDivisionError):
        physical_range = signal.physical_max - signal.physical_min
        gain = physical_range / (signal.digital_max - signal.digital_min)
        offset = signal.physical_max / gain - signal.digital_max
        if math.isfinite(offset):
            return gain, offset
    return None


def _parse_annotations(annotation_signals: Sequence[Array]) -> tuple[FloatArray, list[Annotation]]:
    """Return each record's onset and the annotations, in seconds from the first record.

    edfio does not expose the onsets, and accepts only UTF-8 text.
    """
    if not (annotation_signals and len(annotation_signals[0])):
        return np.empty(0), []
    record_onsets = []
    intervals = []
    encoded_names = []
    for record_number, record in enumerate(np.hstack(annotation_signals), 1):
        record_bytes = record.tobytes()
        annotation_lists = ANNOTATION_LIST_PATTERN.findall(record_bytes)
        if not annotation_lists and any(record_bytes):
            raise InputError(f"record {record_number:,} holds no valid annotation")
        record_onsets.append(float(annotation_lists[0][0]) if annotation_lists else math.nan)
        for onset, duration, texts in annotation_lists:
            for text in filter(None, texts.split(b"\x14")):
                intervals.append((float(onset), float(duration or 0)))
                encoded_names.append(text)
    origin = 0.0 if math.isnan(record_onsets[0]) else record_onsets[0]
    # Decode all names together, so that one encoding is chosen for the whole file.
    names = decode_text(b"\x14".join(encoded_names)).split("\x14") if encoded_names else []
    annotations = [
        Annotation(round(onset - origin, 12), name, duration)
        for (onset, duration), name in zip(intervals, names, strict=True)
    ]
    return np.array(record_onsets) - origin, annotations


def _make_sample_clock(
    record_onsets: FloatArray, record_seconds: float, channels: Sequence[RawChannel]
) -> SampleClock | None:
    """Return the sample times of an EDF+D file, or None if its records are contiguous."""
    rate = find_eeg_rate(channels)
    samples_per_record = round(rate * record_seconds)
    has_gap = np.abs(np.diff(record_onsets) - record_seconds) > 1 / rate
    if not has_gap.any():
        return None
    timestamps = record_onsets[:, None] + np.arange(samples_per_record) / rate
    joints = (np.flatnonzero(has_gap) + 1) * samples_per_record
    return SampleClock(timestamps.ravel(), joints.tolist())
