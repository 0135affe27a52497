"""The argument and the options of every command that reads a table."""

from dataclasses import fields
from pathlib import Path
from typing import Any, override

import click

from .._utils.errors import InputError
from ..formats.recordings import is_recording
from ..formats.tables import ReadOptions
from .options import combine_options, split_comma_separated


class _TablePath(click.Path):
    """A path type that rejects EEG recordings."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = super().convert(value, param, ctx)
        if is_recording(value):
            raise InputError(
                f"{value}: the file is a recording, not a table; "
                "use `outlierbox run SCENARIO --source FILE`"
            )
        return path


TABLE_PATH = _TablePath(exists=True, allow_dash=True, path_type=Path)

# The parameter names are the fields of `ReadOptions`.
table_options = combine_options(
    click.option("--label", metavar="COLUMN", help="The class of each row.  [default: label, y]"),
    click.option("--group", metavar="COLUMN", help="The trial of each row.  [default: trial]"),
    click.option(
        "--columns",
        multiple=True,
        metavar="COLUMNS",
        callback=split_comma_separated,
        help="Use only these as features: names, patterns ('C*'), indices from 0, ranges (1-8).",
    ),
    click.option(
        "--ignore",
        multiple=True,
        metavar="COLUMNS",
        callback=split_comma_separated,
        help="Columns that are not features.",
    ),
    click.option("--sheet", help="The sheet of a workbook.  [default: the one with most numbers]"),
    click.option(
        "--separator", metavar="MARK", help="The delimiter of a text file: ',', ';', tab, space."
    ),
    click.option(
        "--header",
        type=click.IntRange(0),
        metavar="ROW",
        help="The row that names the columns, from 1; 0 if there is none.",
    ),
    click.option("--variable", metavar="NAME", help="The matrix in .mat or .npz, such as data.X."),
    click.option(
        "--transpose/--no-transpose",
        default=None,
        help="Whether the file is channels × samples, with its examples on the last axis.",
    ),
)


def format_table_options(options: ReadOptions) -> list[str]:
    """Return the command-line arguments that reproduce `options`."""
    arguments = []
    for field in fields(options):
        value = getattr(options, field.name)
        if isinstance(value, bool):
            arguments.append(f"--{field.name}" if value else f"--no-{field.name}")
        elif isinstance(value, str | int):
            arguments.append(f"--{field.name}={value}")
        elif value and field.name != "expected_columns":
            arguments.append(f"--{field.name}={','.join(map(str, value))}")
    return arguments
