"""Read GDF 1 and 2.

MNE is not used: it rejects files with header tags or without events, and reads volts as µV.
"""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError, translate_read_errors
from ..._utils.types import Array
from ...recording import BadSpan
from .annotations import Annotation
from .assembly import RawRecording
from .channels import (
    EEG,
    OTHER_SENSOR,
    TRIGGER,
    RawChannel,
    decode_int24,
    infer_channel_kinds,
    parse_voltage_unit,
)

INT24_CODE = 279
UINT24_CODE = 535
DTYPES_BY_CODE = {
    1: "i1",
    2: "u1",
    3: "<i2",
    4: "<u2",
    5: "<i4",
    6: "<u4",
    7: "<i8",
    8: "<u8",
    16: "<f4",
    17: "<f8",
    INT24_CODE: "3u1",
    UINT24_CODE: "3u1",
}
UNITS_BY_CODE = {4256: "V", 4274: "mV", 4275: "uV", 4276: "nV", 512: ""}  # 512 is dimensionless
ARTIFACT_CODES = range(0x101, 0x110)
EVENT_END_BIT = 0x8000
ALL_CHANNELS = 0  # an event's channel number; the signals count from 1
UNKNOWN_RECORD_COUNT = -1  # in a file that was never closed
HEADER_BLOCK_BYTES = 256  # the size of the fixed header, and of each signal's header
EVENT_HEADER_BYTES = 8
# The versions at which the layout changed.
GDF2_HEADER_VERSION = 1.9
GDF2_EVENT_TABLE_VERSION = 1.94
FLOAT_DURATION_VERSION = 2.21


@dataclass(frozen=True)
class _FileHeader:
    """The fixed header. `size` counts the bytes of all headers, up to the first record."""

    version: float
    size: int
    record_count: int
    record_seconds: float
    signal_count: int


@dataclass(frozen=True, eq=False)
class _SignalHeaders:
    """One entry per signal. A value in its unit is `digital value * gain + offset`."""

    labels: list[str]
    units: list[str]
    gains: Array
    offsets: Array
    digital_minima: Array
    digital_maxima: Array
    samples_per_record: list[int]
    type_codes: list[int]


def read_gdf(path: Path) -> RawRecording:
    """Read a GDF file. Artifact events that have a duration become bad spans."""
    data = path.read_bytes()
    with translate_read_errors("GDF"):
        header = _parse_file_header(data)
        signals = _parse_signal_headers(data, header)
    unsupported_codes = set(signals.type_codes) - DTYPES_BY_CODE.keys()
    if unsupported_codes:
        raise InputError(
            f"GDF sample type {min(unsupported_codes)} is not supported; "
            "save the samples as 16 or 32 bits"
        )
    with translate_read_errors("GDF"):
        records = _parse_records(data, header, signals)
        channels = _convert_records(records, signals, header.record_seconds)
        max_rate = max(channel.rate for channel in channels)
        event_table = data[header.size + records.nbytes :]
        annotations, channel_numbers = _parse_event_table(event_table, header.version, max_rate)
    other_channel_numbers = {n for n, channel in enumerate(channels, 1) if channel.kind != EEG}
    artifact_spans = [
        BadSpan(time, time + duration, f"artifact ({code})")
        for (time, code, duration, _), number in zip(annotations, channel_numbers, strict=True)
        if duration and int(code) in ARTIFACT_CODES and number not in other_channel_numbers
    ]
    return RawRecording(channels, annotations, bad_spans=artifact_spans)


def _parse_file_header(data: bytes) -> _FileHeader:
    if not data.startswith(b"GDF"):
        raise InputError("the file does not start with 'GDF'")
    version = float(data[4:8])
    is_gdf1 = version < GDF2_HEADER_VERSION
    layout = "<184xq44xqIII" if is_gdf1 else "<184xH50xqIIH"
    size, record_count, numerator, denominator, signal_count = struct.unpack_from(layout, data)
    if version < FLOAT_DURATION_VERSION:
        record_seconds = numerator / denominator
    else:
        record_seconds = struct.unpack_from("<d", data, 244)[0]
    if not is_gdf1:
        size *= HEADER_BLOCK_BYTES
    if not HEADER_BLOCK_BYTES * (signal_count + 1) <= size <= len(data):
        raise InputError(
            f"a header of {size:,} bytes for {signal_count:,} signals "
            f"does not fit a file of {len(data):,} bytes"
        )
    return _FileHeader(version, size, record_count, record_seconds, signal_count)


def _parse_signal_headers(data: bytes, header: _FileHeader) -> _SignalHeaders:
    """Each field is an array over all signals, so `offset` counts bytes per signal."""

    def read_field(offset: int, dtype: str) -> Array:
        count = header.signal_count
        return np.frombuffer(data, dtype, count, HEADER_BLOCK_BYTES + offset * count)

    def read_text_field(offset: int, size: int) -> list[str]:
        entries = read_field(offset, f"S{size}").tolist()
        return [entry.partition(b"\0")[0].decode("latin-1").strip() for entry in entries]

    if header.version < GDF2_HEADER_VERSION:
        digital_dtype = "<i8"
        units = read_text_field(96, 8)
    else:
        digital_dtype = "<f8"
        unit_codes = read_field(102, "<u2").tolist()
        units = [
            UNITS_BY_CODE.get(code, "?") if code else text
            for code, text in zip(unit_codes, read_text_field(96, 6), strict=True)
        ]
    physical_min = read_field(104, "<f8")
    physical_max = read_field(112, "<f8")
    digital_min = read_field(120, digital_dtype).astype(float)
    digital_max = read_field(128, digital_dtype).astype(float)
    with np.errstate(all="ignore"):
        gains = (physical_max - physical_min) / (digital_max - digital_min)
        offsets = physical_min - gains * digital_min
    return _SignalHeaders(
        labels=read_text_field(0, 16),
        units=units,
        gains=gains,
        offsets=offsets,
        digital_minima=digital_min,
        digital_maxima=digital_max,
        samples_per_record=read_field(216, "<u4").tolist(),
        type_codes=read_field(220, "<u4").tolist(),
    )


def _parse_records(data: bytes, header: _FileHeader, signals: _SignalHeaders) -> Array:
    """Return the records as a structured array, with the field `f{index}` for each signal."""
    layouts = zip(signals.type_codes, signals.samples_per_record, strict=True)
    record_dtype = np.dtype([("", DTYPES_BY_CODE[code], (count,)) for code, count in layouts])
    available_count, remaining_bytes = divmod(len(data) - header.size, record_dtype.itemsize)
    record_count = header.record_count
    if record_count == UNKNOWN_RECORD_COUNT and not remaining_bytes:
        record_count = available_count
    if not 0 <= record_count <= available_count:
        raise InputError(
            f"the header declares {record_count:,} records, but the file has {available_count:,}"
        )
    return np.frombuffer(data, record_dtype, record_count, header.size)


def _convert_records(
    records: Array, signals: _SignalHeaders, record_seconds: float
) -> list[RawChannel]:
    channels = []
    for index, kind in enumerate(infer_channel_kinds(signals.labels)):
        unit = signals.units[index]
        scale = parse_voltage_unit("" if unit in ("-", "unknown") else unit)
        if kind == EEG and scale is None:
            kind = OTHER_SENSOR
        digital = records[f"f{index}"]
        type_code = signals.type_codes[index]
        if type_code in (INT24_CODE, UINT24_CODE):
            digital = decode_int24(digital, is_signed=type_code == INT24_CODE)
        digital = digital.ravel()
        with np.errstate(all="ignore"):
            values = digital * signals.gains[index] + signals.offsets[index]
        if kind != TRIGGER and digital.dtype.kind != "f":
            # As in BioSig, a count at the end of the digital range is an overflow or a gap.
            is_missing = digital <= signals.digital_minima[index]
            is_missing |= digital >= signals.digital_maxima[index]
            values[is_missing] = np.nan
        rate = signals.samples_per_record[index] / record_seconds
        channels.append(RawChannel(signals.labels[index], kind, values, rate, scale or 1.0))
    return channels


def _parse_event_table(
    table: bytes, version: float, signal_rate: float
) -> tuple[list[Annotation], list[int]]:
    """Return the events, named by their codes, and the channel number of each.

    `signal_rate` applies if `table` has no rate.
    """
    if not table:
        return [], []
    has_durations = bool(table[0] & 2)
    three_byte_field = int.from_bytes(table[1:4], "little")
    rate: float
    if version < GDF2_EVENT_TABLE_VERSION:
        rate = three_byte_field
        event_count = struct.unpack_from("<I", table, 4)[0]
    else:
        event_count = three_byte_field
        rate = struct.unpack_from("<f", table, 4)[0]
    if not rate > 0:
        rate = signal_rate
    if len(table) < EVENT_HEADER_BYTES + event_count * (12 if has_durations else 6):
        raise InputError("the event table is incomplete")

    def read_column(offset: int, dtype: str) -> Array:
        return np.frombuffer(table, dtype, event_count, EVENT_HEADER_BYTES + offset * event_count)

    times = (read_column(0, "<u4") - 1.0) / rate  # positions count from 1
    codes = read_column(4, "<u2")
    if has_durations:
        sample_counts = read_column(8, "<u4")
        durations = np.where(sample_counts > 1, sample_counts / rate, 0)
        channel_numbers = read_column(6, "<u2").tolist()
    else:
        durations = _pair_artifact_events(times, codes)
        channel_numbers = [ALL_CHANNELS] * event_count
    names = map(str, codes.tolist())
    annotations = list(map(Annotation, times.tolist(), names, durations.tolist(), strict=True))
    return annotations, channel_numbers


def _pair_artifact_events(times: Array, codes: Array) -> Array:
    """Return the events' durations in a table of mode 1, where `code | EVENT_END_BIT` ends `code`.

    OpenViBE's own codes have that bit too, so codes are paired only if their counts are equal.
    """
    durations = np.zeros(len(codes))
    order = np.argsort(times, kind="stable")
    for code in ARTIFACT_CODES:
        starts = order[codes[order] == code]
        ends = order[codes[order] == code | EVENT_END_BIT]
        if len(starts) == len(ends):
            durations[starts] = np.maximum(times[ends] - times[starts], 0)
    return durations
