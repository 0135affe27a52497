"""Classify the channels of a file or stream as EEG, trigger or other, and interpret their units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._utils.types import Array
from ...recording import Event
from ..column_roles import (
    Role,
    infer_role_from_name,
    infer_role_from_values,
    is_eeg_name,
    normalize_name,
    strip_type_prefix,
)
from ..openvibe.streams import make_unique_names

# Channel kinds. Any other kind is the text that tells the user why the channel is excluded.
EEG = Role.SIGNAL.value
TRIGGER = Role.MARKER.value
OTHER_SENSOR = Role.SENSOR.value
MARKER_METADATA = "marker metadata"

# Matches the normalized name of a marker field that holds no cue, such as Emotiv's MarkerIndex.
MARKER_METADATA_PATTERN = re.compile(r".* (index|type|date|duration)")

MICROVOLTS_PER_UNIT = {"v": 1e6, "mv": 1e3, "uv": 1.0, "nv": 1e-3, "": 1.0}
# Heuristic: EEG decreases about as often as it increases, unlike a counter or codes. A channel
# that decreases at this fraction of its first samples is EEG without a scan of the rest.
QUICK_TEST_SAMPLE_COUNT = 500
MIN_DECREASING_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class RawChannel:
    """One channel as its source stores it.

    Attributes
    ----------
    label : str
        The source's name for the channel. It may be empty or repeated.
    kind : str
        `EEG`, `TRIGGER`, or another reason for exclusion.
    values : ndarray, shape (sample_count,)
        May be empty for an excluded channel.
    rate : float
        Sampling rate in Hz.
    scale, offset : float
        The EEG in µV is `(values + offset) * scale`.
    is_requested : bool
        The user named the channel, so its values do not decide its kind.
    """

    label: str
    kind: str
    values: Array
    rate: float
    scale: float = 1.0
    offset: float = 0.0
    is_requested: bool = False


def infer_channel_kinds(labels: Sequence[str], declared_types: Sequence[str] = ()) -> list[str]:
    """Return each channel's kind from its label and the type that its source declares."""
    declared_roles = [infer_role_from_name("", declared) for declared in declared_types]
    if not declared_types:
        declared_types = [""] * len(labels)
    elif Role.SIGNAL not in declared_roles:
        # The source's vocabulary is unknown, so an unrecognized type does not imply a sensor.
        declared_types = [
            declared if role is Role.MARKER else ""
            for declared, role in zip(declared_types, declared_roles, strict=True)
        ]
    kinds = [
        infer_role_from_name(label, declared).value
        for label, declared in zip(labels, declared_types, strict=True)
    ]
    return [
        MARKER_METADATA if kind == TRIGGER and is_marker_metadata(label) else kind
        for label, kind in zip(labels, kinds, strict=True)
    ]


def is_marker_metadata(label: str) -> bool:
    """Return whether the marker channel `label` describes markers, and holds no cue itself."""
    return MARKER_METADATA_PATTERN.fullmatch(normalize_name(label)) is not None


def normalize_label(label: str) -> str:
    """Return the form in which labels are compared: `EEG C3..` and `c3` are equal."""
    return strip_type_prefix(label).casefold()


def infer_kind_from_values(channel: RawChannel) -> str:
    """Return `channel.kind`, unless a label such as `Channel 9` holds a counter, clock or codes.

    A constant channel stays EEG, so that it can be reported as flat.
    """
    if channel.kind != EEG or channel.is_requested or is_eeg_name(channel.label):
        return channel.kind
    first_values = channel.values[:QUICK_TEST_SAMPLE_COUNT]
    decrease_count = np.count_nonzero(first_values[1:] < first_values[:-1])
    if decrease_count >= MIN_DECREASING_FRACTION * len(first_values):
        return EEG
    microvolts = (channel.values + np.float64(channel.offset)) * channel.scale
    role = infer_role_from_values(np.round(microvolts, 6))
    return role.value if channel.values.min() < channel.values.max() else EEG


def make_channel_names(labels: Sequence[str]) -> list[str]:
    """Return a unique, non-empty name for each label, without a type prefix such as `EEG `."""
    return make_unique_names(map(strip_type_prefix, labels), "Channel")


def decode_int24(sample_bytes: Array, is_signed: bool = True) -> Array:
    """Return the little-endian 24-bit integers in the uint8 array `sample_bytes`, flattened."""
    # Read four bytes at every third one, and shift out the byte of the preceding sample.
    padded = np.empty(sample_bytes.size + 1, np.uint8)
    padded[1:].reshape(sample_bytes.shape)[...] = sample_bytes
    dtype = "<i4" if is_signed else "<u4"
    if not sample_bytes.size:
        return np.empty(0, dtype)
    return np.ndarray(sample_bytes.size // 3, dtype, padded, strides=3) >> 8


def parse_voltage_unit(unit: str) -> float | None:
    """Return the µV per `unit`, or None if it is not a voltage. An empty `unit` means µV."""
    symbol = re.sub("volts?", "v", unit.strip().lower())
    # The last alternative is the UTF-8 micro sign, decoded as Latin-1 and lower-cased.
    symbol = re.sub(r"micro|\xb5|\u03bc|\xe2\xb5", "u", symbol)
    return MICROVOLTS_PER_UNIT.get(symbol.replace("milli", "m").replace("nano", "n"))


def parse_lsl_unit(unit: str) -> float:
    """Return the µV per `unit` of an LSL channel, or 1 if the unit is unknown.

    mne-lsl writes the unit as a power of ten, so `"0"` means volts.
    """
    if re.fullmatch(r"0|-[369]", unit.strip()):
        return 10.0 ** (int(unit) + 6)
    return parse_voltage_unit(unit) or 1.0


def format_marker(marker: str | float) -> str:
    """Return the event name of `marker`: its text, or its decimal digits without a trailing .0."""
    if isinstance(marker, str):
        return marker
    return np.format_float_positional(marker, trim="-") if marker % 1 else str(int(marker))


def extract_trigger_events(channel: RawChannel) -> list[Event]:
    """Return an event for each rising edge of any bit: codes 1, 129, 1 give events 1 and 129."""
    finite_values = np.nan_to_num(channel.values, posinf=0, neginf=0)
    codes = np.rint(finite_values.clip(-(2**62), 2**62))  # must fit in int64
    change_indices = np.flatnonzero(np.diff(codes, prepend=0))
    new_codes = codes[change_indices].astype(np.int64)
    previous_codes = np.concatenate([[0], new_codes[:-1]])
    has_rising_bit = (new_codes & ~previous_codes) != 0
    return [
        Event(index / channel.rate, str(code))
        for index, code in zip(
            change_indices[has_rising_bit].tolist(), new_codes[has_rising_bit].tolist(), strict=True
        )
    ]
