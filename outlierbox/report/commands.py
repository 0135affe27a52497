"""The shell command and the Python call that repeat a pruning with another rule."""

from typing import Any

import oslex

from .._utils.formatting import format_option
from ..core import Verdict


def get_non_default_options(verdict: Verdict) -> dict[str, Any]:
    """Return the keyword arguments of `prune` that produced `verdict`, without the defaults."""
    bounds = verdict.bounds
    evaluated_columns = set(bounds.evaluated_columns.tolist())
    options = {
        "per_class": bounds.per_class,
        "whole_groups": verdict.whole_groups,
        "exempt": sorted(set(range(len(bounds.names))) - evaluated_columns),
    }
    return {keyword: value for keyword, value in options.items() if value}


def format_shell_command(command_prefix: str, rule: str, verdict: Verdict) -> str:
    """Append `rule`, and the options of `verdict` that it lacks, to `command_prefix`."""
    arguments = ["--rule", rule]
    for keyword, value in get_non_default_options(verdict).items():
        option = format_option(keyword)
        if option in command_prefix.split():
            continue
        if keyword == "exempt":
            names = [str(verdict.bounds.names[column]) for column in value]
            # The command finds the bad channels of epochs again, unless they are exempt.
            names = [name for name in names if name not in getattr(verdict, "bad_channels", ())]
            if not names:
                continue
            # A comma would split a name in two, so the wildcard ? takes its position.
            option += "=" + ",".join(name.replace(",", "?") for name in names)
        arguments.append(option)
    return f"{command_prefix} {oslex.join(arguments)}"


def format_python_call(rule: str, verdict: Verdict) -> str:
    """Return the call that prunes with `rule` and the options of `verdict`."""
    if verdict.bounds.units:  # only MNE's epochs have units
        per_class = ", per_class=True" if verdict.bounds.per_class else ""
        return f"drop_outliers(epochs, {rule!r}{per_class})"
    arguments = ["epochs" if verdict.table.is_epochs else "X", repr(rule)]
    names = verdict.bounds.names
    has_column_overrides = any(f"{name}=" in rule for name in names if isinstance(name, str))
    if has_column_overrides:
        arguments.append(f"names={list(names)}")
    if verdict.labels:
        arguments.append("labels=y")
    if verdict.groups and (verdict.whole_groups or "mislabelled" in rule):
        arguments.append("groups=trial")
    for keyword, value in get_non_default_options(verdict).items():
        arguments.append(f"{keyword}={value}")
    return f"ob.prune({', '.join(arguments)})"
