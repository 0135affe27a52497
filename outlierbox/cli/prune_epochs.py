"""`outlierbox prune` on a file of epochs."""

from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Any, override

import click

from .._utils.errors import InputError
from .._utils.formatting import format_option
from ..core import Bounds, RuleLike
from ..formats.tables.output import STANDARD_STREAM
from .options import RULE_PARAMETERS, get_explicit_parameters, print_json
from .output_paths import validate_output_paths
from .prune_command import format_prune_command
from .table_options import TABLE_PATH

INPUT_SUFFIXES = (".fif", ".fif.gz", ".set")
OUTPUT_SUFFIXES = ("-epo.fif", "_epo.fif", "-epo.fif.gz", "_epo.fif.gz")
OUTPUT_PARAMETERS = ("output", "discarded", "save_bounds", "report")
FIT_PARAMETERS = (*RULE_PARAMETERS, "per_class", "exempt")
SUPPORTED_PARAMETERS = ("table", "bounds", "as_json", *OUTPUT_PARAMETERS, *FIT_PARAMETERS)


class _TableOrEpochsPath(click.Path):
    """A path type that accepts the formats that can hold epochs, and otherwise only tables."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        convert = super().convert if _can_hold_epochs(value) else TABLE_PATH.convert
        return convert(value, param, ctx)


TABLE_OR_EPOCHS_PATH = _TableOrEpochsPath(exists=True, path_type=Path)


def accept_epoch_files(prune_table: Callable[..., None]) -> Callable[..., None]:
    """Make the `prune` command call `prune_table` only if its input is not a file of epochs."""

    @wraps(prune_table)
    def dispatch_by_format(table: Path, **arguments: Any) -> None:
        if _can_hold_epochs(table):
            _validate_arguments(table, arguments)
            _prune_epochs_file(table, **arguments)
        else:
            prune_table(table, **arguments)

    return dispatch_by_format


def _can_hold_epochs(path: str | Path) -> bool:
    return str(path).lower().endswith(INPUT_SUFFIXES)


def _validate_arguments(path: Path, arguments: dict[str, Any]) -> None:
    for name in get_explicit_parameters(*arguments):
        if name not in SUPPORTED_PARAMETERS:
            raise InputError(
                f"{format_option(name)} applies to tables, not to the epochs of {path}"
            )
    conflicts = get_explicit_parameters(*FIT_PARAMETERS)
    if arguments["bounds"] and conflicts:
        option = format_option(conflicts[0])
        raise InputError(f"--bounds already holds the limits; leave out {option}")
    output_paths = {format_option(name): arguments[name] for name in OUTPUT_PARAMETERS}
    if STANDARD_STREAM in output_paths.values():
        raise InputError("epochs and their results cannot go to standard output; give a file name")
    suffixes_by_option = dict.fromkeys(["--output", "--discarded"], OUTPUT_SUFFIXES)
    for input_path in filter(None, (path, arguments["bounds"])):
        validate_output_paths(input_path, output_paths, suffixes_by_option)


def _prune_epochs_file(
    path: Path,
    *,
    output: Path | None,
    discarded: Path | None,
    save_bounds: Path | None,
    report: Path | None,
    bounds: Path | None,
    rule: RuleLike,
    per_class: bool,
    exempt: list[str],
    as_json: bool,
    **_table_arguments: Any,
) -> None:
    from ..adapters.mne.log_builder import build_reject_log
    from ..adapters.mne.rejector import apply_reject_log, check_epochs, fit_verdict
    from ..formats.epochs import read_epochs_file, write_epochs_file
    from ..report import Report

    epochs = read_epochs_file(path)
    if bounds:
        verdict = check_epochs(epochs, Bounds.load(bounds))
    else:
        rule = rule if get_explicit_parameters(*RULE_PARAMETERS) else "amplitude"
        verdict = fit_verdict(epochs, rule, "data", per_class, exempt)
    reject_log = build_reject_log(epochs, verdict, interpolate=False)

    if save_bounds:
        verdict.bounds.save(save_bounds)
    if discarded:
        write_epochs_file(epochs[verdict.discarded], discarded)
    if output:
        apply_reject_log(epochs, reject_log)
        write_epochs_file(epochs, output)
    if report:
        output_paths = {
            "--output": output or Path(f"{path.name.partition('.')[0]}-kept-epo.fif"),
            "--discarded": discarded,
            "--save-bounds": save_bounds,
            "--report": report,
        }
        command = format_prune_command(path, output_paths)
        Report(verdict, title=path.name, command=command, times=reject_log.onsets).save(report)
    summary = verdict.summary()
    if as_json:
        print_json(
            {
                "rule": summary.rule,
                "received": summary.received,
                "kept": summary.kept,
                "classes": [asdict(count) for count in summary.classes],
                "warnings": summary.warnings,
                "columns": list(verdict.bounds.names),
                "bad_channels": verdict.bad_channels,
                "discarded": verdict.discarded,
            }
        )
    else:
        click.echo(str(summary))
