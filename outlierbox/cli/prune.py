"""`outlierbox prune`: remove outliers from a table file."""

import logging
from pathlib import Path
from typing import Any

import click

from .._utils.errors import InputError
from .._utils.formatting import format_option
from ..core import Bounds, RuleLike, as_rule
from ..core.bounds import NOT_REUSABLE_MESSAGE
from ..formats.tables import ReadOptions, open_table
from ..formats.tables.output import OUTPUT_SUFFIXES, STANDARD_STREAM
from ..formats.tables.pruning import PrunedTable, check_table, prune_table
from ..formats.tables.writing import write_discarded_rows, write_kept_rows
from .options import (
    EXISTING_FILE,
    OUTPUT_FILE,
    RULE_PARAMETERS,
    get_explicit_parameters,
    json_option,
    print_json,
    rule_options,
    whole_groups_option,
)
from .output_paths import validate_output_paths
from .prune_command import format_prune_command
from .prune_epochs import TABLE_OR_EPOCHS_PATH, accept_epoch_files
from .table_options import format_table_options, table_options

logger = logging.getLogger(__name__)


@click.command()
@click.argument("table", type=TABLE_OR_EPOCHS_PATH)
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write the kept rows; - is standard output.")
@click.option("--discarded", type=OUTPUT_FILE, help="Write the discarded rows, with their reasons.")
@click.option(
    "--save-bounds", type=OUTPUT_FILE, help="Write the limits as JSON, for a gate or new data."
)
@click.option("--report", type=OUTPUT_FILE, help="Write an HTML report on the discarded rows.")
@click.option("--scores", metavar="COLUMN", help="Add a column with each row's outlier score.")
@click.option("--bounds", type=EXISTING_FILE, help="Apply saved limits instead of a rule.")
@rule_options
@whole_groups_option
@table_options
@json_option
@accept_epoch_files
def prune(
    table: Path,
    output: Path | None,
    discarded: Path | None,
    save_bounds: Path | None,
    report: Path | None,
    scores: str | None,
    bounds: Path | None,
    rule: RuleLike,
    per_class: bool,
    exempt: list[str],
    whole_groups: bool,
    as_json: bool,
    **table_arguments: Any,
) -> None:
    """Remove outliers from a table file.

    TABLE is CSV or TSV, .npy, .npz, .mat, .xlsx, ARFF, Parquet (a file or a directory), an OpenViBE
    feature file, or - for standard input. An output's suffix selects its format. Labels, clocks,
    counters, markers and other sensors pass through, and the summary names them.

    TABLE may also hold epochs (-epo.fif, or EEGLAB's .set). The rule then defaults to amplitude,
    and -o writes -epo.fif.
    """
    output_paths = {
        "--output": output,
        "--discarded": discarded,
        "--save-bounds": save_bounds,
        "--report": report,
    }
    validate_output_paths(table, output_paths | {"--json": STANDARD_STREAM if as_json else None})
    if save_bounds and not as_rule(rule).is_reusable:
        raise InputError(NOT_REUSABLE_MESSAGE)
    if scores and not (output or discarded or as_json):
        raise InputError("--scores adds a column to the rows written; give -o or --discarded too")
    saved_bounds = None
    if bounds:
        _reject_rule_options()
        validate_output_paths(bounds, output_paths)
        saved_bounds = Bounds.load(bounds)

    expected_columns = saved_bounds.names if saved_bounds else ()
    read_options = ReadOptions(**table_arguments, expected_columns=expected_columns)
    reader = open_table(table, read_options)
    if scores and scores in reader.column_names:
        raise InputError(f"--scores {scores}: the table has such a column; choose another name")
    if saved_bounds:
        result = check_table(reader, saved_bounds, whole_groups=whole_groups)
    else:
        result = prune_table(
            reader, rule, per_class=per_class, whole_groups=whole_groups, exempt=exempt
        )

    # Computed before any file is written, because a rule without scores raises here.
    score_fields = {"scores": result.verdict.scores} if scores else {}
    if output:
        write_kept_rows(reader, output, result.verdict, scores)
    if discarded:
        write_discarded_rows(reader, discarded, result.verdict, scores)
    if save_bounds:
        result.verdict.bounds.save(save_bounds)
    if report:
        command = format_prune_command(
            table,
            output_paths | {"--output": output or _make_default_output_path(table)},
            format_table_options(read_options) + ([f"--scores={scores}"] if scores else []),
        )
        _write_report(result, report, table.name, command)
    if as_json:
        print_json(result.to_dict() | score_fields)
    else:
        click.echo(str(result), err=STANDARD_STREAM in (output, discarded))


def _reject_rule_options() -> None:
    conflicts = get_explicit_parameters(*RULE_PARAMETERS, "per_class", "exempt")
    if conflicts:
        raise InputError(
            f"--bounds already holds the limits; leave out {format_option(conflicts[0])}"
        )


def _write_report(result: PrunedTable, path: Path, title: str, command: str) -> None:
    from ..report import Report

    times = result.reader.features.times
    time_column = result.reader.get_column_name(result.reader.roles.time_index)
    if times is None and time_column is not None:
        logger.warning("%r cannot be parsed as times; the report uses row indices", time_column)
    Report(result.verdict, title=title, command=command, times=times).save(path)


def _make_default_output_path(table: Path) -> Path:
    if table.is_dir():
        suffix = ".parquet"
    else:
        suffix = table.suffix if table.suffix.lower() in OUTPUT_SUFFIXES else ".csv"
    stem = "table" if table == STANDARD_STREAM else table.stem
    return Path(f"{stem}-kept{suffix}")
