"""Inference of the role of a table column or a recording channel, from its name and its values.

There are three ordered lists of rules: `NAME_RULES`, `VALUE_RULES` and `TABLE_RULES`. Unless a
comment derives it, each threshold is tuned so that a measurement keeps the role `SIGNAL`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from .._utils.timestamps import detect_unix_tick_rate
from .._utils.types import Array
from . import name_patterns

MIN_VALUE_COUNT = 20  # fewer values may increase or repeat by chance

# A long column is sampled in evenly spaced segments of consecutive values.
SEGMENT_COUNT = 16
SEGMENT_LENGTH = 256
SAMPLE_SIZE = SEGMENT_COUNT * SEGMENT_LENGTH

# Clocks and counters
MAX_DECREASING_FRACTION = 0.25  # of the steps; allows for restarts
MIN_REGULAR_FRACTION = 0.8  # of the steps; allows for lost packets
STEP_SIZE_TOLERANCE = 0.26  # relative to the median; allows for rounded times
STEP_INTERVAL_TOLERANCE = 0.02  # relative to the median
MIN_UNIX_TIME_SECONDS = 1e9

# Categorical codes
MAX_CODE_COUNT = 12  # distinct values
MIN_ROWS_PER_CODE = 5
MAX_MARKER_FRACTION = 0.05  # of the rows that are not 0
MAX_CODE_MAGNITUDE = 1 << 16
MAX_MANUAL_CODE_COLUMNS = 3  # a device may log many code columns; a person adds a few


class Role(Enum):
    """What a column holds. Only a `SIGNAL` is a feature. The values appear in outputs."""

    SIGNAL = "signal"
    MARKER = "marker"
    LABEL = "label"
    ID = "id"
    CLOCK = "clock"
    COUNTER = "counter"
    SENSOR = "other sensor"
    STATUS = "device status"
    CODES = "a few whole-number codes"
    SPARSE = "mostly empty"
    TEXT = "not numbers"
    CLASS = "class"  # a label that the file format declares
    AUXILIARY_ARRAY = "beside the matrix"
    EXCLUDED = "not chosen"


# Rules by name

NAME_RULES = {  # the first match decides
    Role.CLOCK: re.compile("|".join(name_patterns.CLOCK_NAMES)),
    Role.COUNTER: re.compile("|".join(name_patterns.COUNTER_NAMES)),
    Role.MARKER: re.compile("|".join(name_patterns.MARKER_NAMES)),
    Role.LABEL: re.compile("|".join(name_patterns.LABEL_NAMES)),
    Role.ID: re.compile("|".join(name_patterns.ID_NAMES)),
    Role.STATUS: re.compile("|".join(name_patterns.STATUS_NAMES)),
    Role.SENSOR: re.compile("|".join(name_patterns.SENSOR_NAMES)),
}
_EEG_WORD = re.compile(rf"\b({'|'.join(name_patterns.EEG_WORDS)})\b")
_NUMBERED_CHANNEL = re.compile(r"(ch|chan|channel|electrode) \d+( .*)?")
_TYPE_PREFIX = re.compile(r"^EEG[ .:_-]+(?=[A-Za-z])")
_TRAILING_UNIT = re.compile(r"(?<=\S)\s*[(\[][^(\[]*[)\]]$")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])|[\W_]+")
_SIGNAL_TYPES = ("", "eeg", "signal", "exg")


@lru_cache(1 << 15)
def normalize_name(name: str) -> str:
    """Split `name` into lower-case words and drop its unit: `EEG.RawCq (%)` gives `eeg raw cq`."""
    name_without_unit = _TRAILING_UNIT.sub("", name.strip())
    return " ".join(_WORD_BOUNDARY.sub(" ", name_without_unit).lower().split())


def strip_type_prefix(label: str) -> str:
    """Return `Fp1` for the channel `label` `EEG Fp1` or `EEG.Fp1`. `EEG 1` is unchanged."""
    return _TYPE_PREFIX.sub("", label.strip(". "))


def is_eeg_name(name: str) -> bool:
    """Return whether `name` contains an electrode, a frequency band or the word EEG."""
    return _EEG_WORD.search(normalize_name(name)) is not None


@lru_cache(1 << 15)
def infer_role_from_name(name: str, declared_type: str = "") -> Role:
    """Return the role that `name` implies, or `SIGNAL`.

    `declared_type` is the channel type that a recording or a stream states, such as `EEG`.
    """
    if name.startswith("POL $"):  # Nihon Kohden's record of which reference is in use
        return Role.STATUS
    role = _match_name_rules(name)
    if role is Role.MARKER or normalize_name(declared_type) in _SIGNAL_TYPES:
        return role
    return Role.MARKER if infer_role_from_name(declared_type) is Role.MARKER else Role.SENSOR


def _match_name_rules(name: str) -> Role:
    # Mixed case may mark word boundaries, as in VideoID, or may not, as in SpO2.
    spellings = {
        re.sub("^(eeg|pol) (?=[a-z])", "", normalize_name(text)) for text in (name, name.lower())
    }
    for role, pattern in NAME_RULES.items():
        if any(map(pattern.fullmatch, spellings)):
            return role
    return Role.SIGNAL


# Rules by values


class ColumnSample:
    """A `column`, and in `values` its finite values: all, or those of evenly spaced segments."""

    def __init__(self, column: Array) -> None:
        self.column = column
        values = column
        if len(column) > SAMPLE_SIZE:
            starts = np.linspace(0, len(column) - SEGMENT_LENGTH, SEGMENT_COUNT).astype(np.intp)
            values = column[(starts[:, None] + np.arange(SEGMENT_LENGTH)).ravel()]
        self.values = values[np.isfinite(values)].astype(np.float64, copy=False)
        self.steps = np.diff(self.values)
        self.is_integer = bool((self.values == np.rint(self.values)).all())
        decrease_count = np.count_nonzero(self.steps < 0)
        self.is_mostly_increasing = decrease_count < MAX_DECREASING_FRACTION * len(self.steps)

    @cached_property
    def distinct_count(self) -> int:
        return len(np.unique(self.values))


def detect_unix_times(sample: ColumnSample) -> Role | None:
    """Match increasing values of the magnitude of a Unix time."""
    if sample.is_mostly_increasing and detect_unix_tick_rate(sample.values):
        return Role.CLOCK
    return None


def detect_steady_increase(sample: ColumnSample) -> Role | None:
    """Match values that increase at a constant rate: a counter if integers, else a clock."""
    if not sample.is_mostly_increasing:
        return None
    is_sorted = (sample.steps >= 0).all()
    if _has_regular_steps(sample.steps) or (is_sorted and _is_linear(sample.column)):
        return Role.COUNTER if sample.is_integer else Role.CLOCK
    return None


def detect_row_numbers(sample: ColumnSample) -> Role | None:
    """Match distinct integers that fill their range densely, even if filtered or shuffled."""
    if not sample.is_integer or sample.distinct_count < len(sample.values):
        return None
    # Birthday problem: n random integers in a range r have n² / 2r equal pairs; here over 10.
    return Role.COUNTER if sample.distinct_count**2 > 20 * np.ptp(sample.values) else None


def detect_codes(sample: ColumnSample) -> Role | None:
    """Match small integers that take few distinct values, or that are nearly always 0."""
    if not sample.is_integer:
        return None
    value_count = len(sample.values)
    has_few_values = sample.distinct_count <= min(MAX_CODE_COUNT, value_count // MIN_ROWS_PER_CODE)
    is_mostly_zero = np.count_nonzero(sample.values) <= MAX_MARKER_FRACTION * value_count
    if not (has_few_values or is_mostly_zero):
        return None
    magnitude = max(np.nanmax(sample.column), -float(np.nanmin(sample.column)))
    return Role.CODES if magnitude <= MAX_CODE_MAGNITUDE else None


VALUE_RULES: Sequence[Callable[[ColumnSample], Role | None]] = (  # the first match decides
    detect_unix_times,
    detect_steady_increase,
    detect_row_numbers,
    detect_codes,
)


def infer_role_from_values(values: Array) -> Role:
    """Return `CLOCK`, `COUNTER`, `CODES` or `SIGNAL` for consecutive `values`, ignoring NaN."""
    if _is_noisy(values[:MIN_VALUE_COUNT].tolist()):  # the fast path for most signals
        return Role.SIGNAL
    sample = ColumnSample(values)
    if len(sample.values) >= MIN_VALUE_COUNT:
        for rule in VALUE_RULES:
            role = rule(sample)
            if role is not None:
                return role
    return Role.SIGNAL


def _is_noisy(first_values: list[float]) -> bool:
    """Return whether `first_values` often decrease and include a non-integer that is no time."""
    decrease_count = sum(previous > value for previous, value in pairwise(first_values))
    return decrease_count > MAX_DECREASING_FRACTION * MIN_VALUE_COUNT and any(
        value % 1 > 0 and value < MIN_UNIX_TIME_SECONDS for value in first_values
    )


def _has_regular_steps(steps: Array) -> bool:
    """Return whether most non-zero `steps` have the same positive size and the same spacing.

    A sorted measurement also increases, but by uneven steps or after uneven runs of equal values.
    """
    change_indices = np.flatnonzero(steps)
    if len(change_indices) < MIN_VALUE_COUNT - 1:
        return False
    if 2 * np.count_nonzero(steps > 0) <= len(change_indices):
        return False
    return _is_mostly_constant(steps[change_indices], STEP_SIZE_TOLERANCE) and _is_mostly_constant(
        np.diff(change_indices), STEP_INTERVAL_TOLERANCE
    )


def _is_mostly_constant(values: Array, relative_tolerance: float) -> bool:
    median = np.median(values)
    is_close = np.abs(values - median) <= relative_tolerance * median
    return bool(is_close.mean() >= MIN_REGULAR_FRACTION)


def _is_linear(values: Array) -> bool:
    """Return whether `values` increase more evenly than a sorted sample, like a jittery clock."""
    values = values[np.isfinite(values)].astype(np.float64)
    steps = np.diff(values)
    value_range = values[-1] - values[0]
    if value_range <= 0 or np.count_nonzero(steps) < MIN_VALUE_COUNT - 1:
        return False
    standard_error = 1 / np.sqrt(len(values))
    max_deviation = np.abs(values - np.linspace(values[0], values[-1], len(values))).max()
    # Kolmogorov-Smirnov: 1 in 10¹² uniform samples is this close to a straight line.
    is_straight = max_deviation < 0.2 * standard_error * value_range
    # The gaps of a sorted sample are exponential, so their standard deviation equals their mean.
    is_steady = steps.std() < (1 - 5 * standard_error) * steps.mean()
    return bool(is_straight or is_steady)


# Rules that compare the columns of a table


class TableColumns:
    """The numeric columns of a table. `roles` start as the names imply; `TABLE_RULES` edit them."""

    def __init__(self, names: Sequence[str], columns: Sequence[Array]) -> None:
        self.names = [normalize_name(name) for name in names]
        self.columns = columns
        self.roles = [infer_role_from_name(name) for name in names]
        self.eeg_indices = {i for i in self.find_indices(Role.SIGNAL) if is_eeg_name(names[i])}
        if _is_numbered_series([self.names[i] for i in self.eeg_indices]):
            self.eeg_indices = set()
        self.candidate_indices: list[int] = []  # the signals before `apply_value_rules`

    def find_indices(self, *roles: Role) -> list[int]:
        return [index for index, role in enumerate(self.roles) if role in roles]

    def mark_as_signals(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.roles[index] = Role.SIGNAL


def restore_sensors_without_eeg(table: TableColumns) -> None:
    """Treat other sensors as signals if no column is an EEG channel. Prefer `EXG n` columns."""
    signal_names = [table.names[i] for i in table.find_indices(Role.SIGNAL)]
    if table.eeg_indices or any(map(_NUMBERED_CHANNEL.fullmatch, signal_names)):
        return
    sensor_indices = table.find_indices(Role.SENSOR)
    exg_indices = [i for i in sensor_indices if re.match(r"exg \d", table.names[i])]
    table.mark_as_signals(exg_indices or sensor_indices)


def restore_y_coordinate(table: TableColumns) -> None:
    """Treat `y` as a signal, not a label, if there is an `x` or `z` and `y` holds no codes."""
    if any(re.fullmatch("(.* )?[xz]", table.names[i]) for i in table.find_indices(Role.SIGNAL)):
        table.mark_as_signals(
            i
            for i in table.find_indices(Role.LABEL)
            if table.names[i] == "y" and infer_role_from_values(table.columns[i]) is not Role.CODES
        )


def apply_value_rules(table: TableColumns) -> None:
    """Classify each signal by its values. An EEG channel is exempt, unless sparse or binary."""
    table.candidate_indices = table.find_indices(Role.SIGNAL)
    filled_counts = {
        i: np.count_nonzero(~np.isnan(table.columns[i])) for i in table.candidate_indices
    }
    max_filled_count = max(filled_counts.values(), default=0)
    for index, filled_count in filled_counts.items():
        column = table.columns[index]
        if max_filled_count >= MIN_VALUE_COUNT and 2 * filled_count < max_filled_count:
            table.roles[index] = Role.SPARSE
        elif index not in table.eeg_indices or _is_binary(column):
            table.roles[index] = infer_role_from_values(column)


def restore_ordinal_features(table: TableColumns) -> None:
    """Treat code columns as signals if a table without EEG has many, as in a survey of ratings."""
    code_indices = table.find_indices(Role.CODES)
    if not code_indices or table.eeg_indices:
        return
    distinct_counts = {
        i: len(np.unique(table.columns[i][:SAMPLE_SIZE]))
        for i in table.find_indices(Role.CODES, Role.SIGNAL)
    }
    discrete_count = sum(1 < count <= MAX_CODE_COUNT for count in distinct_counts.values())
    max_discrete_count = sum(
        distinct_counts[i] > MAX_CODE_COUNT for i in table.find_indices(Role.SIGNAL)
    )
    is_device_log = bool(table.find_indices(Role.CLOCK, Role.COUNTER))
    if not is_device_log:
        max_discrete_count = min(max_discrete_count, MAX_MANUAL_CODE_COLUMNS)
    if discrete_count > max_discrete_count:
        table.mark_as_signals(code_indices)


def restore_candidates_without_signal(table: TableColumns) -> None:
    """Undo the value rules if they left no signal. Sparse columns stay excluded."""
    if not table.find_indices(Role.SIGNAL):
        table.mark_as_signals(
            i for i in table.candidate_indices if table.roles[i] is not Role.SPARSE
        )


TABLE_RULES: Sequence[Callable[[TableColumns], None]] = (  # all apply, in this order
    restore_sensors_without_eeg,
    restore_y_coordinate,
    apply_value_rules,
    restore_ordinal_features,
    restore_candidates_without_signal,
)


def infer_column_roles(names: Sequence[str], columns: Sequence[Array]) -> list[Role]:
    """Return the role of each of a table's numeric `columns`, in which NaN is an empty cell.

    Unlike a recording, a table need not hold EEG, so a role also depends on the other columns.
    """
    table = TableColumns(names, columns)
    for rule in TABLE_RULES:
        rule(table)
    return table.roles


def _is_numbered_series(normalized_names: Sequence[str]) -> bool:
    """Return whether the names only count from 1, as in f1, f2, f3, which no EEG montage does."""
    matches = [re.match(r"([fctp]) \d+\b", name) for name in normalized_names]
    letters_from_one = {match[1] for match in matches if match and match[0].endswith(" 1")}
    return all(match and match[1] in letters_from_one for match in matches)


def _is_binary(values: Array) -> bool:
    return len(values) > 0 and values[0] in (0, 1) and np.unique(values).tolist() == [0, 1]
