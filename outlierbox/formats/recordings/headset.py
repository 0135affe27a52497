"""Read a headset's text file, which has one row per sample: Muse, OpenBCI, BrainFlow and others."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError
from ..._utils.types import Array, FloatArray
from ..column_roles import Role, normalize_name
from ..tables import ReadOptions, TableReader, open_table
from .annotations import Annotation
from .assembly import RawRecording
from .channels import EEG, RawChannel, format_marker, is_marker_metadata
from .timing import SampleClock, estimate_median_step

# Heuristic: rows that are further apart than `MAX_PERIOD_RATIO` sampling periods, even at the
# lowest rate of raw EEG, are periodic summaries and not samples.
MIN_EEG_RATE_HZ = 50
MAX_PERIOD_RATIO = 1.5
STEP_WINDOW_SAMPLES = 256  # the window over which the step of a clock or counter is measured
DECLARED_RATE_PATTERN = re.compile(
    r"(?:sampl(?:e|ing) ?rate|sampling)[ .]*[=:] *(?:eeg_)?(\d{1,6}(?:\.\d+)?)", re.IGNORECASE
)
RAW_PREFIX_PATTERN = re.compile(r"^raw[ _](?=[a-z]+\d)", re.IGNORECASE)  # Mind Monitor's RAW_TP9
# Matches the result of `normalize_name`.
BAND_POWER_PATTERN = re.compile(r"\b(delta|theta|alpha|beta|gamma|pow)\b")
RATE_ADVICE = "pass rate, or set source.rate in a scenario"


def read_headset(path: Path, user_rate: float | None, options: ReadOptions) -> RawRecording:
    """Read a text file of samples in µV. `user_rate`, in Hz, overrides the file's rate."""
    table = open_table(path, options)
    names = [RAW_PREFIX_PATTERN.sub("", str(name)) for name in table.column_names]
    exclusion_reasons = {index: role.value for index, role in table.passthrough_roles.items()}
    eeg_columns = {}
    signal_columns = np.asarray(table.features.values).T
    for index, values in zip(table.roles.feature_indices, signal_columns, strict=True):
        if BAND_POWER_PATTERN.search(normalize_name(names[index])):
            exclusion_reasons[index] = "band power"
        else:
            eeg_columns[index] = values
    if not eeg_columns:
        raise InputError(
            "the file holds band powers and no raw EEG; train on it without [features]"
        )
    if not len(table.features.values):
        raise InputError("the file holds no samples")

    rate, joints = _infer_rate_and_dropouts(table, names, user_rate)
    channels = [
        # Without a header, use the names of OpenBCI's header, so that one model fits both files.
        RawChannel(names[index] if table.has_header else f"EXG Channel {number}", EEG, values, rate)
        for number, (index, values) in enumerate(eeg_columns.items())
    ]
    channels += [
        RawChannel(names[index], reason, _read_sensor_values(table, index), rate)
        for index, reason in sorted(exclusion_reasons.items())
    ]
    annotations = [
        Annotation(row / rate, name, source=source)
        for source, events in enumerate(_extract_events(table, names))
        for row, name in events
    ]
    return RawRecording(channels, annotations, joints=joints)


def _read_sensor_values(table: TableReader, index: int) -> Array:
    """Return the values of a sensor that the user may request as EEG; of other columns, none."""
    if table.passthrough_roles.get(index) is Role.SENSOR:
        values = table.read_column(index)
        if values.dtype.kind in "iuf":
            return values
    return np.empty(0)


def _find_columns(table: TableReader, role: Role) -> list[int]:
    return [index for index, column_role in table.passthrough_roles.items() if column_role is role]


def _infer_rate_and_dropouts(
    table: TableReader, names: Sequence[str], user_rate: float | None
) -> tuple[float, list[int]]:
    """Return the sampling rate and the dropouts, from the clock or else from a packet counter."""
    rate_match = DECLARED_RATE_PATTERN.search("\n".join(table.preamble))
    declared_rate = float(rate_match[1]) if rate_match else None
    nominal_rate = user_rate or declared_rate

    clock = _make_sample_clock(_interpolate_missing(table.features.times), nominal_rate)
    if clock is not None:
        return user_rate or clock.estimate_rate(declared_rate), list(clock.joints)
    if nominal_rate:
        counters = [table.read_column(index) for index in _find_columns(table, Role.COUNTER)]
        return nominal_rate, _find_counter_dropouts(counters, nominal_rate)

    clock_indices = _find_columns(table, Role.CLOCK)
    if clock_indices and table.features.times is None:
        raise InputError(
            f"column {names[clock_indices[0]]} holds something other than seconds or times such "
            f"as 2031-03-04 10:00:00.004; correct it, or {RATE_ADVICE}"
        )
    raise InputError(f"the file has no clock and declares no sampling rate; {RATE_ADVICE}")


def _make_sample_clock(timestamps: FloatArray, nominal_rate: float | None) -> SampleClock | None:
    """Return the clock of `timestamps`, or None if they are empty or do not increase."""
    step = estimate_median_step(timestamps, STEP_WINDOW_SAMPLES)
    if not step > 0:
        return None
    is_in_milliseconds = nominal_rate and 900 < step * nominal_rate < 1100
    if is_in_milliseconds:
        timestamps = timestamps / 1000
        step /= 1000
    longest_period = 1 / min(MIN_EEG_RATE_HZ, nominal_rate or np.inf)
    if step > longest_period * MAX_PERIOD_RATIO:
        advice = "" if nominal_rate else f"; for a clock in milliseconds, {RATE_ADVICE}"
        raise InputError(
            f"the rows are {step:.3g} s apart, but a recording has a row for every sample "
            f'(in Mind Monitor, the recording interval "Constant"){advice}'
        )
    return SampleClock.from_timestamps(timestamps, nominal_rate or 1 / step)


def _find_counter_dropouts(counters: Sequence[Array], rate: float) -> list[int]:
    """Return the dropouts that the first increasing packet counter shows. It may wrap around."""
    for counter in map(_interpolate_missing, counters):
        if not len(counter):
            continue
        modulus = np.ptp(counter) + 1
        unwrapped = np.cumsum(np.diff(counter, prepend=counter[0]) % modulus)
        step = estimate_median_step(unwrapped, STEP_WINDOW_SAMPLES)
        if step > 0:
            return list(SampleClock.from_timestamps(unwrapped / step / rate, rate).joints)
    return []


def _interpolate_missing(column: Array | None) -> FloatArray:
    """Return `column` with empty cells linearly interpolated; empty if it has no numbers."""
    if column is None or column.dtype.kind not in "iuf" or not np.isfinite(column).any():
        return np.empty(0)
    finite_rows = np.flatnonzero(np.isfinite(column))
    return np.interp(np.arange(len(column)), finite_rows, column[finite_rows])


def _extract_events(table: TableReader, names: Sequence[str]) -> list[list[tuple[int, str]]]:
    """Return `(row, name)` pairs per source: the event lines, and each marker or label column."""
    sources = [list(table.event_rows)]
    for index, role in table.passthrough_roles.items():
        is_label = role is Role.LABEL or index == table.roles.label_index
        if is_label or (role is Role.MARKER and not is_marker_metadata(names[index])):
            changes = _find_value_changes(table.read_column(index))
            # 0 means "no marker", but it is a valid class label.
            sources.append([(row, name) for row, name in changes if is_label or name != "0"])
    return sources


def _find_value_changes(column: Array) -> list[tuple[int, str]]:
    """Return `(row, text)` for each non-empty cell of `column` that differs from the one above."""
    is_changed = np.concatenate([[True], column[1:] != column[:-1]])
    is_not_nan = column == column  # `np.isnan` rejects a column of objects
    rows = np.flatnonzero(is_changed & is_not_nan).tolist()
    changes = [(row, format_marker(column[row])) for row in rows if column[row] is not None]
    return [(row, text) for row, text in changes if text]
