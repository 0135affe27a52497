"""Conversion of a time column to seconds."""

import re
from typing import TYPE_CHECKING

import numpy as np

from ..._utils.timestamps import detect_unix_tick_rate
from ..._utils.types import Array

if TYPE_CHECKING:
    import polars as pl

SECONDS_PER_DAY = 86_400
SAMPLE_SIZE = 1000
_TICKS_PER_SECOND = {  # by unit pattern
    "ms|msecs?|millis(econds)?": 1e3,
    "us|µs|μs|micros(econds)?": 1e6,
    "ns": 1e9,
}


def convert_to_seconds(times: Array, column_name: str) -> Array | None:
    """Scale `times` by the unit in `column_name`, as in `time (ms)`, or by Unix time magnitude.

    Returns None if `times` holds no finite number.
    """
    if times.dtype.kind not in "iuf" or not np.isfinite(times).any():
        return None
    for unit_pattern, ticks_per_second in _TICKS_PER_SECOND.items():
        if re.search(rf"[\W_]({unit_pattern})\W?$", column_name, re.IGNORECASE):
            return times / ticks_per_second
    sample = times[:: len(times) // SAMPLE_SIZE + 1]
    tick_rate = detect_unix_tick_rate(sample[np.isfinite(sample)]) or 1
    return times if tick_rate == 1 else times / tick_rate


def parse_time_column(column: pl.Series) -> Array:
    """Return numbers unchanged, ISO 8601 timestamps and times of day in seconds, else NaN."""
    import polars as pl

    if column.dtype == pl.String:
        column = _parse_time_strings(column)
    if column.dtype == pl.Datetime:
        return np.asarray(column.dt.epoch("us").to_numpy() / 1e6)
    if column.dtype == pl.Time:
        seconds = column.to_physical().to_numpy() / 1e9
        is_past_midnight = np.diff(seconds, prepend=seconds[:1]) < -SECONDS_PER_DAY / 2
        return np.asarray(seconds + SECONDS_PER_DAY * np.cumsum(is_past_midnight))
    return column.to_numpy() if column.dtype.is_numeric() else np.full(len(column), np.nan)


def _parse_time_strings(column: pl.Series) -> pl.Series:
    """Parse `column` in the format of its first cell; return it unchanged if that is unknown."""
    first_cell = str(column.drop_nulls().first())
    iso_match = re.fullmatch(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:[\d.]+", first_cell)
    if iso_match:
        return column.str.to_datetime(f"%Y-%m-%d{iso_match[1]}%H:%M:%S%.f", strict=False)
    # A date such as 03/04 is ambiguous, so only its time of day is used.
    if re.search(r"\d:\d\d:\d\d", first_cell):
        times = column.str.extract(r"(?i)(\d\d?:\d\d:\d\d([.,]\d+)?( [ap]m)?)")
        is_12_hour = re.search(r"(?i)\d [ap]m", first_cell)
        time_format = "%I:%M:%S%.f %p" if is_12_hour else "%H:%M:%S%.f"
        return times.str.replace(",", ".", literal=True).str.to_time(time_format, strict=False)
    return column
