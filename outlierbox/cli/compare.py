"""`outlierbox compare`: cross-validate LDA under each rule."""

from pathlib import Path
from typing import Any

import click

from .._utils.formatting import format_list
from ..bci import comparison
from ..core import as_table
from ..core.rules import COMPARED_RULES
from ..formats.tables import ReadOptions, open_table
from ..formats.tables.columns import find_column_names
from .options import json_option, print_json, scope_options
from .table_options import TABLE_PATH, table_options


@click.command()
@click.argument("table", type=TABLE_PATH)
@table_options
@click.option(
    "--rule",
    "rules",
    multiple=True,
    metavar="RULE",
    default=COMPARED_RULES,
    help="A rule to try, such as zscore:2.5 or auto+mislabelled; may be repeated.  "
    "[default: every rule but amplitude]",
)
@scope_options
@json_option
def compare(
    table: Path,
    rules: list[str],
    per_class: bool,
    exempt: list[str],
    as_json: bool,
    **table_arguments: Any,
) -> None:
    """Measure held-out LDA scores under each rule, and under none.

    Only training folds are pruned. Give --group when rows share a trial, so that its
    overlapping windows stay in one fold. TABLE is any file that `outlierbox prune` reads.
    """
    reader = open_table(table, ReadOptions(**table_arguments))
    features = reader.features
    values = as_table(features.values, features.names)
    result = comparison.compare(
        values,
        features.labels,
        groups=features.groups,
        rules=rules,
        per_class=per_class,
        exempt=find_column_names(values.names, exempt),
    )
    if as_json:
        print_json(result.to_dict() | {"columns": list(values.names)})
        return
    lines = [
        f"Features ({values.column_count:,}): {format_list(values.names)}",
        reader.format_passthrough_columns(),
        *reader.notes,
        str(result),
    ]
    click.echo("\n".join(filter(None, lines)))
