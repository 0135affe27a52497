"""Read and write OpenViBE's feature vectors as a Polars data frame."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from ..._utils.errors import InputError, prefix_errors
from ..._utils.filesystem import write_atomically
from ..._utils.formatting import format_list
from ..._utils.types import BoolArray, FloatArray, PathLike
from . import ov_file
from .csv_file import CsvTable, parse_event_cells, read_csv_table
from .streams import (
    END_TIME_COLUMN,
    EVENT_COLUMNS,
    TIME_COLUMN,
    StimulationEvent,
    make_unique_names,
)

TIME_COLUMNS = (TIME_COLUMN, END_TIME_COLUMN)
RESERVED_COLUMNS = (*TIME_COLUMNS, *EVENT_COLUMNS)

logger = logging.getLogger("outlierbox")


def read_features(path: PathLike) -> pl.DataFrame:
    """Read the feature vectors of an `.ov` file, or of a CSV file in the current or older layout.

    Parameters
    ----------
    path : str or Path
        Any suffix other than `.ov` means CSV.

    Returns
    -------
    polars.DataFrame
        One row per vector. The columns are `Time` and `End Time` in seconds, the features, and
        `Event Id`, `Event Date` and `Event Duration`. The event columns are text, and null in a
        row without events. `End Time` and the event columns are absent if the file has none.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, or does not hold exactly one feature stream.
    """
    path = Path(path)
    with prefix_errors(path):
        return _read_ov(path) if path.suffix.lower() == ".ov" else _read_csv(path)


def write_features(frame: pl.DataFrame, path: PathLike, keep: ArrayLike | None = None) -> None:
    """Write the kept rows of `frame`, with the events of all rows, as an OpenViBE feature file.

    Parameters
    ----------
    frame : polars.DataFrame
        As `read_features` returns it. Every column other than the times and events is a feature,
        and must be numeric. Without `Time`, row n lasts from n to n + 1 seconds.
    path : str or Path
        Replaced atomically. Any suffix other than `.ov` means CSV, which has the older layout
        if `frame` has `Time` but neither `End Time` nor event columns.
    keep : array-like of bool, shape (row_count,), optional
        The rows to write; by default all. In CSV, the events of a discarded row move to the next
        kept row, or else to the last. OpenViBE does not play an event that is dated after the
        last row of a CSV file, so a warning is logged for those.

    Raises
    ------
    ValueError
        If `keep` or a column is invalid, or if a CSV file would have events but no row.
    """
    path = Path(path)
    with prefix_errors(f"cannot write {path}"):
        keep_mask = _validate_keep_mask(keep, len(frame))
        features = _select_feature_columns(frame)
        labels = features.columns
        values = features.cast(pl.Float64).to_numpy()[keep_mask]
        times = _extract_times(frame)[keep_mask]
        event_rows, stimulations = _extract_stimulations(frame)
        with write_atomically(path) as temporary_path:
            if path.suffix.lower() == ".ov":
                with temporary_path.open("wb") as file:
                    file.writelines(ov_file.encode_features(labels, times, values, stimulations))
            elif set(RESERVED_COLUMNS) & set(frame.columns) == {TIME_COLUMN}:
                _write_legacy_csv(temporary_path, labels, times, values)
            elif stimulations and not len(values):
                raise InputError("no row is left to hold the events; an .ov file can hold them")
            else:
                # The number of kept rows before a row is the output index of the next kept one.
                output_rows = np.cumsum(keep_mask)[event_rows] - keep_mask[event_rows]
                events = _make_event_columns(output_rows, stimulations, len(times))
                _write_current_csv(temporary_path, labels, times, values, events)
                _warn_about_unplayable_events(path, times, stimulations)


def _warn_about_unplayable_events(
    path: Path, times: FloatArray, stimulations: Sequence[StimulationEvent]
) -> None:
    """No change of the CSV helps: OpenViBE sends an event ahead of the row that covers it."""
    late_events = [event for event in stimulations if event.date > times[-1, 1]]
    if late_events:
        logger.warning(
            "%s: OpenViBE's CSV reader does not play events after the last row, which ends at "
            "%g s: %s. If one is the trigger, no classifier is trained. Write an .ov file instead",
            path,
            times[-1, 1],
            format_list([f"{event.code} at {event.date:g} s" for event in late_events]),
        )


def _read_ov(path: Path) -> pl.DataFrame:
    stream, stimulations = ov_file.read_stream(path, ov_file.StreamType.FEATURES)
    times = np.array(stream.chunk_times).reshape(-1, 2)
    # As in OpenViBE, an event goes on the first row that ends after its date.
    dates = [stimulation.date for stimulation in stimulations]
    event_rows = np.searchsorted(np.maximum.accumulate(times[:, 1]), dates, side="right")
    events = _make_event_columns(event_rows, stimulations, len(times))
    return _make_frame(times, stream.labels, stream.to_array()).hstack(events)


def _read_csv(path: Path) -> pl.DataFrame:
    table = read_csv_table(path)
    start = _count_time_columns(table)
    stop = table.data_column_count
    if stop <= start:
        raise InputError("the file has no feature column")
    times = table.parse_numbers(0, start)
    frame = _make_frame(times, table.header[start:stop], table.parse_numbers(start, stop))
    if not table.has_events:
        return frame
    table.parse_stimulations()  # validates the cells, which stay text
    events = table.cells[:, stop : stop + len(EVENT_COLUMNS)]
    return frame.hstack(events.rename(dict(zip(events.columns, EVENT_COLUMNS, strict=True))))


def _count_time_columns(table: CsvTable) -> int:
    """Return 2 for the current feature layout and 1 for the legacy one. Raise for any other."""
    header = table.lowercase_header
    declared_count = re.fullmatch(r"time:(\d+)", header[0])
    if declared_count and header[1:2] == ["end time"]:
        feature_count = table.data_column_count - 2
        if int(declared_count[1]) != feature_count:
            raise InputError(
                f"the header declares {declared_count[1]} features and names {feature_count}; "
                "OpenViBE's layout is Time:N, End Time, N features, "
                f"then {format_list(EVENT_COLUMNS)}"
            )
        return 2
    if header[0] == "time (s)" and header[-1] != "sampling rate" and header[1:2] != ["identifier"]:
        return 1
    raise InputError("the file holds no feature vectors, but a signal, a matrix or stimulations")


def _make_frame(times: FloatArray, labels: list[str], values: FloatArray) -> pl.DataFrame:
    """`times` has shape (row_count, 1) or (row_count, 2); `values` has one column per label."""
    feature_names = make_unique_names(labels, "Feature", RESERVED_COLUMNS)
    names = [*TIME_COLUMNS[: times.shape[1]], *feature_names]
    return pl.DataFrame(dict(zip(names, [*times.T, *values.T], strict=True)))


def _make_event_columns(
    event_rows: ArrayLike, stimulations: Sequence[StimulationEvent], row_count: int
) -> pl.DataFrame:
    """Put each stimulation on its row of `event_rows`, or on the last row if that is larger."""
    events_by_row = defaultdict(list)
    clipped_rows = np.minimum(event_rows, row_count - 1).tolist()
    for row, stimulation in zip(clipped_rows, stimulations, strict=True):
        events_by_row[row].append(stimulation)
    columns = {}
    for field_index, name in enumerate(EVENT_COLUMNS):
        cells = {
            row: ":".join(str(event[field_index]) for event in events)
            for row, events in events_by_row.items()
        }
        columns[name] = [cells.get(row) for row in range(row_count)]
    return pl.DataFrame(columns, dict.fromkeys(EVENT_COLUMNS, pl.String))


def _validate_keep_mask(keep: ArrayLike | None, row_count: int) -> BoolArray:
    keep_mask = np.ones(row_count, bool) if keep is None else np.asarray(keep)
    if keep_mask.dtype != bool or keep_mask.shape != (row_count,):
        raise InputError(
            f"keep needs one bool for each of the {row_count:,} rows, "
            f"got {keep_mask.dtype} of shape {keep_mask.shape}"
        )
    return keep_mask


def _select_feature_columns(frame: pl.DataFrame) -> pl.DataFrame:
    features = frame.drop(RESERVED_COLUMNS, strict=False)
    non_numeric_names = [name for name, dtype in features.schema.items() if not dtype.is_numeric()]
    if non_numeric_names:
        raise InputError(
            f"OpenViBE's features must be numeric, but {format_list(non_numeric_names)} is not"
        )
    if not features.width:
        raise InputError("frame has no feature column")
    return features


def _extract_times(frame: pl.DataFrame) -> FloatArray:
    """Return each row's start and end in seconds, shape (row_count, 2)."""
    if TIME_COLUMN not in frame.columns:
        return np.add.outer(np.arange(len(frame), dtype=float), [0.0, 1.0])
    columns = [frame[name if name in frame.columns else TIME_COLUMN] for name in TIME_COLUMNS]
    if all(column.dtype.is_numeric() for column in columns):
        times = np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns])
        if np.isfinite(times).all():
            return times
    raise InputError(f"{TIME_COLUMN} and {END_TIME_COLUMN} need a number of seconds in every row")


def _extract_stimulations(frame: pl.DataFrame) -> tuple[list[int], list[StimulationEvent]]:
    """Return the row index of each event in `frame`, and the events."""
    present_columns = set(EVENT_COLUMNS) & set(frame.columns)
    if not present_columns:
        return [], []
    if len(present_columns) < len(EVENT_COLUMNS):
        raise InputError(f"events need all of the columns {format_list(EVENT_COLUMNS)}")
    event_cells = frame.select(pl.col(EVENT_COLUMNS).cast(pl.String).replace("", None))
    has_event = pl.any_horizontal(pl.col(EVENT_COLUMNS).is_not_null())
    event_rows = []
    stimulations = []
    for row, *cells in event_cells.with_row_index().filter(has_event).iter_rows():
        row_events = parse_event_cells(cells, line_number=row + 2)  # line 1 is the header
        event_rows += [row] * len(row_events)
        stimulations += row_events
    return event_rows, stimulations


def _write_current_csv(
    path: Path, labels: Sequence[str], times: FloatArray, values: FloatArray, events: pl.DataFrame
) -> None:
    header = [f"Time:{len(labels)}", END_TIME_COLUMN, *_sanitize_labels(labels), *EVENT_COLUMNS]
    rows = pl.DataFrame(np.hstack([times, values]), orient="row").hstack(events.fill_null(""))
    with path.open("wb") as file:
        file.write(f"{','.join(header)}\n".encode())
        rows.fill_nan(None).write_csv(
            file, include_header=False, null_value="nan", quote_style="never"
        )


def _write_legacy_csv(
    path: Path, labels: Sequence[str], times: FloatArray, values: FloatArray
) -> None:
    header = ";".join(["Time (s)", *_sanitize_labels(labels)])
    with path.open("wb") as file:
        file.write(f"{header}\n".encode())
        for row in np.hstack([times[:, :1], values]):
            cells = (np.format_float_scientific(value, min_digits=10) for value in row)
            file.write(f"{';'.join(cells)}\n".encode())


def _sanitize_labels(labels: Sequence[str]) -> list[str]:
    """Restrict `labels` to what OpenViBE accepts: ASCII letters, digits, spaces and underscores."""
    sanitized = (re.sub(r"[^A-Za-z0-9_ ]", "_", _strip_accents(label)).strip() for label in labels)
    return make_unique_names(sanitized, "Feature", RESERVED_COLUMNS)


def _strip_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(character for character in decomposed if not unicodedata.combining(character))
