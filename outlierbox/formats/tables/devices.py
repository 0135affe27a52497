"""Column roles in the exports of headsets whose files have no header, or an ambiguous one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from ..column_roles import Role, normalize_name
from .layout import Row
from .numbers import is_number


@dataclass(frozen=True)
class BoardLayout:
    """The indices of a board's EEG columns and of its packet counter.

    `integer_columns` hold raw bytes or a trigger. They distinguish boards of the same width.
    """

    eeg_columns: range
    counter_column: int = 0
    integer_columns: Sequence[int] = ()


UNICORN_LAYOUT = BoardLayout(range(8), counter_column=15)
# BrainFlow ends each row with a Unix time and a marker. These are the boards by the time's index,
# from its `brainflow_boards.cpp`. The first whose `integer_columns` match decides.
BRAINFLOW_LAYOUTS = {
    6: [BoardLayout(range(1, 5))],  # Muse 2 and S
    13: [BoardLayout(range(1, 5))],  # Ganglion
    17: [UNICORN_LAYOUT],
    22: [BoardLayout(range(1, 9))],  # Cyton
    23: [
        BoardLayout(range(1, 5), integer_columns=range(8, 15)),  # Ganglion with the Wi-Fi shield
        BoardLayout(range(1, 9)),  # NTL Wi-Fi
    ],
    30: [
        BoardLayout(range(1, 17), integer_columns=range(20, 27)),  # Cyton with Daisy
        BoardLayout(range(1, 25), integer_columns=[29]),  # ANT Neuro EE511
        BoardLayout(range(1, 17)),  # the synthetic board, whose column 29 is a battery level
    ],
}
OPENBCI_CHANNEL_COUNTS = (4, 8, 16)
OPENBCI_OTHER_COLUMNS = 4  # a counter and three accelerometer axes

SAMPLE_ROWS = 10
MIN_UNICORN_ROWS = 5
MAX_UNIX_SECONDS = 1e10
_UNIX_TIME = re.compile(r"[12]\d{9}(\d{3})?([.,]\d*)?|[12][.,]\d+e\+?(0?9|12)", re.IGNORECASE)
_INTEGER = re.compile(r"\d+([.,]0*)?|\d[.,]\d+e\+0\d")


@dataclass(frozen=True)
class ExportSample:
    """The first data `rows` of a text file without column names, and the text above them."""

    rows: Sequence[Row]
    preamble: str
    separator: str

    @property
    def time_column(self) -> int | None:
        """The index of the last column that holds a Unix time."""
        matches = [index for index, cell in enumerate(self.rows[-1]) if _UNIX_TIME.fullmatch(cell)]
        return matches[-1] if matches else None


def detect_openbci_gui(sample: ExportSample) -> BoardLayout | None:
    """Match OpenBCI's preamble. Without a stated channel count, use the largest that fits."""
    if "OpenBCI" not in sample.preamble:
        return None
    match = re.search(r"Number of channels = (\d{1,3})", sample.preamble)
    if match:
        channel_count = int(match[1])
    else:
        max_count = len(sample.rows[-1]) - OPENBCI_OTHER_COLUMNS
        channel_count = max((n for n in OPENBCI_CHANNEL_COUNTS if n <= max_count), default=0)
    return BoardLayout(range(1, channel_count + 1))


def detect_brainflow(sample: ExportSample) -> BoardLayout | None:
    """Match rows of numbers that end with a Unix time in seconds and an optional marker."""
    row = sample.rows[-1]
    time_column = sample.time_column
    if time_column is None or time_column not in BRAINFLOW_LAYOUTS or time_column < len(row) - 2:
        return None
    # The narrowest layout is weak evidence, so it also requires BrainFlow's own separator.
    if time_column == min(BRAINFLOW_LAYOUTS) and sample.separator != "\t":
        return None
    if all(map(is_number, row)) and float(row[time_column].replace(",", ".")) < MAX_UNIX_SECONDS:
        for layout in BRAINFLOW_LAYOUTS[time_column]:
            cells = [cells[index] for cells in sample.rows for index in layout.integer_columns]
            if all(map(_is_unsigned_integer, cells)):
                return layout
    return None


def detect_unicorn_recorder(sample: ExportSample) -> BoardLayout | None:
    """Match rows that end with a consecutive counter and a validation indicator of 1."""
    row_ends = [row[UNICORN_LAYOUT.counter_column :] for row in sample.rows]
    if len(row_ends) < MIN_UNICORN_ROWS:
        return None
    if not all(len(cells) == 2 and all(map(_INTEGER.fullmatch, cells)) for cells in row_ends):
        return None
    counter, validation = np.strings.replace(np.array(row_ends), ",", ".").astype(float).T
    return UNICORN_LAYOUT if (np.diff(counter) == 1).all() and (validation == 1).all() else None


BOARD_RULES: Sequence[Callable[[ExportSample], BoardLayout | None]] = (  # the first match decides
    detect_openbci_gui,
    detect_brainflow,
    detect_unicorn_recorder,
)


def parse_emotiv_names(preamble: Sequence[str]) -> list[str] | None:
    """Return the column names that older Emotiv files list in one cell of their `preamble`."""
    match = re.search(r"^title:.*\blabels: *([^,;\t\n]+)", "\n".join(preamble), re.MULTILINE)
    return match[1].split() if match else None


def detect_device_roles(
    frame: pl.DataFrame, preamble: Sequence[str], separator: str
) -> dict[int, Role]:
    """Return the roles that a known headset layout defines, by column index; else {}."""
    unnamed_indices = [index for index, name in enumerate(frame.columns) if name.isdecimal()]
    # One named column is allowed: the index that pandas adds.
    if frame.is_empty() or len(unnamed_indices) < max(frame.width - 1, 1):
        # Version 5 of the OpenBCI GUI names its marker column, which follows the time, Other.
        name_pairs = enumerate(pairwise(map(normalize_name, frame.columns)), 1)
        return {index: Role.MARKER for index, pair in name_pairs if pair == ("timestamp", "other")}
    rows = [
        [str(row[index]).strip() for index in unnamed_indices]
        for row in frame.head(SAMPLE_ROWS).rows()
    ]
    roles = _detect_board_roles(ExportSample(rows, "\n".join(preamble), separator))
    return {unnamed_indices[index]: role for index, role in roles.items()}


def _is_unsigned_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell)) and float(cell.replace(",", ".")).is_integer()


def _detect_board_roles(sample: ExportSample) -> dict[int, Role]:
    layout = next(filter(None, (rule(sample) for rule in BOARD_RULES)), None)
    row = sample.rows[-1]
    if layout is None or not layout.eeg_columns:
        return {}
    if not _INTEGER.fullmatch(row[layout.counter_column]):
        return {}
    time_column = sample.time_column
    roles = {}
    for index, cell in enumerate(row):
        if index == layout.counter_column:
            roles[index] = Role.COUNTER
        elif index == time_column or ":" in cell:
            roles[index] = Role.CLOCK
        elif index - 1 == time_column:
            roles[index] = Role.MARKER
        else:
            roles[index] = Role.SIGNAL if index in layout.eeg_columns else Role.SENSOR
    return roles
