"""Selection of the feature, label, group and time columns of a table."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..._utils.errors import InputError, InvalidParameterError, format_parameter
from ..._utils.formatting import format_list
from ...core.table import ColumnName, find_column_index, validate_column_names
from ..column_roles import Role, infer_role_from_name, normalize_name

# The normalized names of the columns that are used by default.
DEFAULT_LABEL_PATTERN = "labels?|class|class ?label|y"
DEFAULT_GROUP_PATTERN = "trials?|trial ?(id|number|no|index)|groups?"
DEFAULT_TIME_PATTERN = (
    r"(times?|time ?stamps?|start ?time|onset|t)( (s|ms|us|ns|secs?|seconds|\d+( hz)?))?"
)

METADATA_ROLES = (Role.LABEL, Role.ID, Role.CLOCK, Role.COUNTER, Role.MARKER)
MAX_NAMES_IN_MESSAGE = 12


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is unset is inferred from the file.

    Attributes
    ----------
    label, group, columns, ignore, sheet, separator, header, variable, transpose
        As for `read_table`.
    expected_columns : sequence of str or int
        The features of saved bounds. They replace an empty `columns` if the table has them all.
    """

    label: str | None = None
    group: str | None = None
    columns: Sequence[ColumnName] = ()
    ignore: Sequence[ColumnName] = ()
    sheet: str | None = None
    separator: str | None = None
    header: int | None = None
    variable: str | None = None
    transpose: bool | None = None
    expected_columns: Sequence[ColumnName] = ()


@dataclass(frozen=True)
class RoleAssignment:
    """Indices into a table's columns. `passthrough_roles` has every column that is no feature."""

    feature_indices: list[int]
    label_index: int | None
    group_index: int | None
    time_index: int | None
    passthrough_roles: dict[int, Role]


def is_metadata_name(name: ColumnName) -> bool:
    """Return whether `name` is that of a label, id, clock, counter or marker column."""
    return infer_role_from_name(str(name)) in METADATA_ROLES


def find_column_indices(names: Sequence[ColumnName], selectors: Sequence[ColumnName]) -> list[int]:
    """Return the sorted indices of the `names` that match any of the `selectors`.

    A selector is tried as an exact name, a case-insensitive name or glob pattern, an inclusive
    range, and an index, in this order.
    """
    index_by_name = {str(name): index for index, name in enumerate(names)}
    folded_names = [_fold_case(name) for name in names] if selectors else []

    def match_selector(selector: ColumnName) -> Sequence[int]:
        if str(selector) in index_by_name:
            return [index_by_name[str(selector)]]
        pattern = _fold_case(selector)
        matches = [
            index
            for index, name in enumerate(folded_names)
            if name == pattern or fnmatchcase(name, pattern)
        ]
        if matches:
            return matches
        ends = [end.strip() for end in re.split("[-–]", pattern)]
        if len(ends) == 2 and all(end.isdecimal() or end in folded_names for end in ends):
            first, last = (match_selector(end)[0] for end in ends)
            if first > last:
                raise InputError(f"the column range {selector} ends before it starts")
            return range(first, last + 1)
        return [find_column_index(names, selector)]

    return sorted({index for selector in selectors for index in match_selector(selector)})


def find_column_names(
    names: Sequence[ColumnName], selectors: Sequence[ColumnName]
) -> list[ColumnName]:
    """Return the `names` that `find_column_indices` selects."""
    return [names[index] for index in find_column_indices(names, selectors)]


def assign_roles(
    names: Sequence[ColumnName], options: ReadOptions, inferred_roles: Sequence[Role]
) -> RoleAssignment:
    """Assign a role to each column. `options` take precedence over `inferred_roles`."""
    selected = set(find_column_indices(names, _get_feature_selectors(names, options)))
    ignored = set(find_column_indices(names, options.ignore))
    candidates = {
        index: role
        for index, role in enumerate(inferred_roles)
        if role is not Role.SIGNAL and index not in selected and index not in ignored
    }

    if options.label is None:
        label_index = _find_default_column(names, candidates, DEFAULT_LABEL_PATTERN, Role.CLASS)
        label_indices = [index for index, role in candidates.items() if role is Role.LABEL]
        if label_index is None and len(label_indices) == 1:
            label_index = label_indices[0]
    else:
        label_index = _find_single_column(names, "label", options.label)
    if options.group is None:
        group_index = _find_default_column(names, candidates, DEFAULT_GROUP_PATTERN)
    else:
        group_index = _find_single_column(names, "group", options.group)
    time_index = _find_default_column(names, candidates, DEFAULT_TIME_PATTERN, Role.CLOCK)

    def resolve_role(index: int, inferred_role: Role) -> Role:
        if index == label_index:
            return Role.LABEL
        if index == group_index:
            return Role.ID
        if index in ignored:
            return Role.EXCLUDED
        if index in selected:
            return Role.SIGNAL
        return Role.EXCLUDED if selected and inferred_role is Role.SIGNAL else inferred_role

    roles = [resolve_role(index, role) for index, role in enumerate(inferred_roles)]
    feature_indices = [index for index, role in enumerate(roles) if role is Role.SIGNAL]
    passthrough_roles: dict[int, Role] = {
        index: role for index, role in enumerate(roles) if role is not Role.SIGNAL
    }
    if not feature_indices:
        raise _make_no_features_error(names, passthrough_roles)
    return RoleAssignment(feature_indices, label_index, group_index, time_index, passthrough_roles)


def format_columns_by_role(
    names: Sequence[ColumnName], roles: Mapping[int, Role], max_names_per_role: int
) -> str:
    """Return text such as "time (clock); AccX, AccY (other sensor)"."""
    names_by_role: dict[Role, list[ColumnName]] = {}
    for index, role in roles.items():
        names_by_role.setdefault(role, []).append(names[index])
    parts = []
    for role, role_names in names_by_role.items():
        max_names = MAX_NAMES_IN_MESSAGE if role is Role.EXCLUDED else max_names_per_role
        parts.append(f"{format_list(role_names, max_names)} ({role.value})")
    return "; ".join(parts)


def validate_frame_names(names: Sequence[str]) -> None:
    """Reject duplicate `names`, and those that Polars would interpret as a pattern."""
    validate_column_names(names, len(names))
    for name in names:
        if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL):
            raise InputError(f"a column cannot be named {name!r}; rename it")


def make_unique_name(name: str, existing_names: Sequence[ColumnName]) -> str:
    """Append underscores to `name` until it is not in `existing_names`."""
    while name in existing_names:
        name += "_"
    return name


def _get_feature_selectors(
    names: Sequence[ColumnName], options: ReadOptions
) -> Sequence[ColumnName]:
    if options.columns:
        return options.columns
    expected = options.expected_columns
    if isinstance(expected, range):  # unnamed bounds identify no columns in a wider table
        return expected if list(expected) == list(names) else ()
    return expected if set(expected) <= set(names) else ()


def _find_default_column(
    names: Sequence[ColumnName],
    candidates: Mapping[int, Role],
    pattern: str,
    fallback_role: Role | None = None,
) -> int | None:
    """Return the first of the `candidates` that matches `pattern`, else that has the role."""
    for index in candidates:
        if re.fullmatch(pattern, normalize_name(str(names[index]))):
            return index
    return next((index for index, role in candidates.items() if role is fallback_role), None)


def _find_single_column(names: Sequence[ColumnName], parameter: str, selector: str) -> int:
    indices = find_column_indices(names, [selector])
    if len(indices) > 1:
        raise InvalidParameterError(
            parameter, f"must match one column, but {selector!r} matches {len(indices)} columns"
        )
    return indices[0]


def _make_no_features_error(names: Sequence[ColumnName], roles: Mapping[int, Role]) -> InputError:
    if list(roles.values()) == [Role.TEXT]:
        fix = f"set {format_parameter('separator')} if the file has another delimiter"
    else:
        fix = f"select the features with {format_parameter('columns')}"
    description = format_columns_by_role(names, roles, MAX_NAMES_IN_MESSAGE)
    return InputError(f"no column is left as a numeric feature among {description}; {fix}")


def _fold_case(name: ColumnName) -> str:
    return unicodedata.normalize("NFKC", str(name)).casefold()
