"""Apply the BIDS sidecar files `_events.tsv` and `_channels.tsv` to a recording."""

import csv
import io
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._utils.errors import InputError, prefix_errors
from ..._utils.formatting import format_count
from ...recording import MARKED_BAD
from ..column_roles import normalize_name
from ..decoding import decode_text
from .annotations import Annotation
from .assembly import RawRecording
from .channels import (
    EEG,
    OTHER_SENSOR,
    TRIGGER,
    RawChannel,
    extract_trigger_events,
    normalize_label,
)
from .events import MAX_SOURCE_DELAY_SECONDS

logger = logging.getLogger(__name__)

DATASET_DESCRIPTION = "dataset_description.json"  # marks the root of a data set
MISSING_CELLS = ("", "n/a")
KINDS_BY_TYPE = {"eeg": EEG, "trig": TRIGGER}

type Row = dict[str, str]


def apply_sidecars(raw: RawRecording, path: Path) -> RawRecording:
    """Return `raw` with the events and channel states of the sidecars of the file at `path`."""
    channels_path = _find_sidecar(path, "channels")
    if channels_path is not None:
        with prefix_errors(channels_path.name):
            rows = _read_rows(channels_path, "name")
            raw = replace(raw, channels=_update_channels(raw.channels, rows))
    events_path = _find_sidecar(path, "events")
    if events_path is not None:
        with prefix_errors(events_path.name):
            all_rows = _read_rows(events_path, "onset")
            rows = [row for row in all_rows if "onset" in row]
            annotations = _parse_events(rows, _are_values_renumbered(rows, raw))
        if len(rows) < len(all_rows):
            untimed_count = format_count(len(all_rows) - len(rows), "row")
            logger.warning("%s: %s without an onset left out", events_path.name, untimed_count)
        if rows and not annotations:
            logger.warning("%s names no event under trial_type or value", events_path.name)
        raw = replace(raw, sidecar_annotations=annotations)
    return raw


def _find_sidecar(path: Path, suffix: str) -> Path | None:
    """Return the nearest `*_{suffix}.tsv` whose entities `path` has: BIDS's inheritance rule."""
    *entities, data_suffix = path.name.partition(".")[0].split("_")
    if data_suffix.lower() != "eeg":
        return None
    directories = list(path.absolute().parents)
    root_depth = next(
        (i for i, parent in enumerate(directories) if (parent / DATASET_DESCRIPTION).exists()), 0
    )
    for directory in directories[: root_depth + 1]:
        candidates = [
            sidecar
            for sidecar in directory.glob(f"*_{suffix}.tsv")
            if set(sidecar.stem.split("_")[:-1]) <= set(entities)
        ]
        if candidates:
            return max(candidates, key=lambda sidecar: (sidecar.stem.count("_"), sidecar))
    return None


def _read_rows(path: Path, required_column: str) -> list[Row]:
    """Return the non-empty rows, by snake_case column name, without their missing cells."""
    reader = csv.reader(
        io.StringIO(decode_text(path.read_bytes()), newline=""), "excel-tab", strict=True
    )
    try:
        lines = [[cell.strip() for cell in line] for line in reader if "".join(line).strip()]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    if not lines:
        return []
    header = [normalize_name(name).replace(" ", "_") for name in lines[0]]
    if required_column not in header:
        raise InputError(
            f"the first line must name the column {required_column!r}, with tabs between columns; "
            f"got {lines[0]}"
        )
    return [
        {
            name: cell
            for name, cell in zip(header, line, strict=False)
            if cell.lower() not in MISSING_CELLS
        }
        for line in lines[1:]
    ]


def _are_values_renumbered(rows: list[Row], raw: RawRecording) -> bool:
    """Return whether `value` gives codes another meaning than `trial_type` or the file does.

    MNE-BIDS numbers the trial types from 1, so the value "1" may belong to the trial type "2", or
    to the cue whose trigger code is 2.
    """
    named_rows = [row for row in rows if "value" in row and "trial_type" in row]
    trial_types = {row.get("trial_type") for row in rows}
    if any(_get_value(row) in trial_types - {row["trial_type"]} for row in named_rows):
        return True
    values = set(map(_get_value, named_rows))
    events = [(annotation.time, annotation.name) for annotation in raw.annotations]
    for channel in raw.channels:
        if channel.kind == TRIGGER:
            events += extract_trigger_events(channel)
    onsets = np.array([_parse_seconds(row, "onset") for row in named_rows])
    agreements = []
    for time, code in events:
        if code in values:
            indices = np.flatnonzero(np.abs(onsets - time) <= MAX_SOURCE_DELAY_SECONDS)
            if len(indices):
                agreements.append(any(_get_value(named_rows[i]) == code for i in indices))
    # A curator may have corrected a few codes, but not half of them.
    return bool(agreements) and 2 * sum(agreements) <= len(agreements)


def _get_value(row: Row) -> str:
    return row["value"].removesuffix(".0")


def _parse_events(rows: list[Row], are_values_renumbered: bool) -> list[Annotation]:
    """Return an annotation for each row's `trial_type`, and one for its `value`."""
    if are_values_renumbered:
        logger.info("_events.tsv renumbers the codes in its column value; using only trial_type")
    annotations = []
    for row in rows:
        names = [row["trial_type"]] if "trial_type" in row else []
        if "value" in row and not (names and are_values_renumbered):
            names.append(_get_value(row))
        onset = _parse_seconds(row, "onset")
        duration = _parse_seconds(row, "duration")
        annotations += [Annotation(onset, name, duration) for name in dict.fromkeys(names)]
    return annotations


def _parse_seconds(row: Row, column: str) -> float:
    text = row.get(column, "0")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{column} must be seconds with a decimal point, got {text!r}")
    return seconds


def _update_channels(channels: Iterable[RawChannel], rows: list[Row]) -> list[RawChannel]:
    rows_by_label = {normalize_label(row["name"]): row for row in rows if "name" in row}
    updated_channels = []
    for channel in channels:
        row = rows_by_label.pop(normalize_label(channel.label), {})
        kind = channel.kind
        if "type" in row and len(channel.values):
            kind = KINDS_BY_TYPE.get(row["type"].lower(), OTHER_SENSOR)
        if kind == EEG and row.get("status", "").lower() == "bad":
            kind = MARKED_BAD
        updated_channels.append(replace(channel, kind=kind))
    for row in rows_by_label.values():
        if row.get("status", "").lower() == "bad":
            raise InputError(f"the bad channel {row['name']!r} is not in the recording")
    return updated_channels
