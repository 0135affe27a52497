"""The `prune` command that a report shows, and to which it appends a rule."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..formats.tables.output import STANDARD_STREAM


def format_prune_command(
    input_path: Path,
    paths_by_option: Mapping[str, Path | None],
    other_arguments: Iterable[str] = (),
) -> str:
    """Return the shell command that rewrites every output in `paths_by_option`."""
    import oslex

    arguments = ["outlierbox", "prune", _format_path(input_path)]
    for option, path in paths_by_option.items():
        if path is not None:
            arguments += ["-o" if option == "--output" else option, _format_path(path)]
    return str(oslex.join([*arguments, *other_arguments]))


def _format_path(path: Path) -> str:
    """Prefix `./` to a path that would be parsed as an option."""
    return f"./{path}" if str(path).startswith("-") and path != STANDARD_STREAM else str(path)
