"""Trial numbers that restart for each participant, session or run."""

import re
from collections.abc import Mapping

import numpy as np

from ..._utils.types import Array, IndexArray
from ...core.table import ColumnName
from ..column_roles import MAX_DECREASING_FRACTION, normalize_name

_TRIAL_NAME = re.compile(r"(trials?|epoch)( ?(id|number|num|nr|no|index|idx))?")
_ENCLOSING_NAME = re.compile(
    r"(sub|subj|subject|participant|patient|person|user|ses|session|day|recording|file|run|block)"
    r"( ?(id|number|num|nr|no|index|idx|name|code))?"
)


def is_trial_name(name: ColumnName) -> bool:
    return _TRIAL_NAME.fullmatch(normalize_name(str(name))) is not None


def is_enclosing_name(name: ColumnName) -> bool:
    """Return whether `name` is that of a unit that contains trials, such as a session."""
    return _ENCLOSING_NAME.fullmatch(normalize_name(str(name))) is not None


def qualify_trials(trials: Array, enclosing: Mapping[str, Array]) -> tuple[Array, list[str]]:
    """Prefix `trials` with each `enclosing` column in which their numbers recur, as in `p1/3`.

    Returns the groups and the names of those columns. A missing trial stays missing.
    """
    if not enclosing:
        return trials, []
    is_known = np.not_equal(trials, np.array(None)) & (trials == trials)
    codes, first_rows = _encode_values(trials[is_known])
    used_names = []
    for name, column in enclosing.items():
        column_codes, _ = _encode_values(column[is_known])
        if (column_codes != column_codes[first_rows][codes]).any():
            codes, first_rows = _encode_values(codes * len(codes) + column_codes)
            used_names.append(name)
    if not used_names:
        return trials, []
    columns = [*(enclosing[name] for name in used_names), trials]
    parts = zip(*(column[is_known][first_rows].tolist() for column in columns), strict=True)
    groups = np.full(len(trials), None, object)
    groups[is_known] = np.array(["/".join(map(str, part)) for part in parts], object)[codes]
    return groups, used_names


def find_restart_row(groups: Array) -> int | None:
    """Return the first row at which ascending group numbers start again, or None."""
    if groups.dtype.kind not in "iuf" or not len(groups):
        return None
    run_starts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
    run_starts = run_starts[np.isfinite(groups[run_starts])]
    numbers = groups[run_starts]
    restart_rows = run_starts[1:][numbers[1:] < numbers[:-1]]
    is_shuffled = len(restart_rows) > MAX_DECREASING_FRACTION * len(numbers)
    if is_shuffled or not len(restart_rows) or len(np.unique(numbers)) == len(numbers):
        return None
    return int(restart_rows[0])


def _encode_values(values: Array) -> tuple[IndexArray, IndexArray]:
    """Return a code for each of `values`, and the first index of each code."""
    sortable = values.astype(str) if values.dtype.hasobject else values
    _, first_indices, codes = np.unique(sortable, return_index=True, return_inverse=True)
    return codes, first_indices
