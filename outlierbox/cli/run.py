"""`outlierbox run`."""

import glob
from pathlib import Path

import click
import oslex

from ..scenario import read_scenario, run_scenario, serve_openvibe
from ..scenario.config import apply_overrides
from ..scenario.config.schema import MAX_FIRST_PORT
from ..scenario.live_page import LivePage
from .box_options import monitor_option, monitor_port_option
from .options import EXISTING_FILE, json_option, per_class_option, print_json, whole_groups_option

OPENVIBE_SUFFIXES = (".xml", ".mxs")


@click.command()
@click.argument("scenario", type=EXISTING_FILE)
# A shell expands `--source *.edf` to one option value followed by positional arguments.
@click.argument("more_sources", nargs=-1, metavar="")
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="FILE",
    help="A recording or a feature table; may be repeated.",
)
@click.option(
    "-o", "--output", "output_directory", metavar="DIRECTORY", help="The output directory."
)
@click.option("--model", metavar="FILE", help="The saved model to classify with.")
@click.option(
    "--follow/--no-follow", default=None, help="Whether the model's gate follows slow drift."
)
@click.option("--rule", metavar="RULE", help="The rule to prune with, such as auto or zscore:2.5.")
@per_class_option
@whole_groups_option
@click.option(
    "--port",
    type=click.IntRange(0, MAX_FIRST_PORT),
    metavar="P",
    help="The first of the box's five ports.",
)
@monitor_option
@monitor_port_option
@json_option
def run(
    scenario: Path,
    more_sources: tuple[str, ...],
    sources: tuple[str, ...],
    output_directory: str | None,
    model: str | None,
    follow: bool | None,
    rule: str | None,
    per_class: bool,
    whole_groups: bool,
    port: int | None,
    monitor: bool,
    monitor_port: int,
    as_json: bool,
) -> None:
    """Run a scenario, from recording to classifier.

    SCENARIO is a TOML file, whose settings the options replace. Given an OpenViBE scenario (.xml
    or .mxs), this serves a box with the settings of its Outlier removal box.
    """
    monitor = monitor or bool(monitor_port)
    source_paths = [path for pattern in sources + more_sources for path in _expand_glob(pattern)]
    if scenario.suffix.lower() in OPENVIBE_SUFFIXES:
        toml_options = [source_paths, output_directory, model, rule, per_class, whole_groups]
        if any(toml_options) or follow is not None:
            raise click.UsageError("an OpenViBE scenario takes only --port and --monitor")
        result = serve_openvibe(scenario, port, LivePage(monitor, monitor_port))
    else:
        settings = apply_overrides(
            read_scenario(scenario),
            source_paths=source_paths,
            port=port,
            model=model,
            follow=follow,
            output_directory=output_directory,
            rule=rule,
            per_class=per_class,
            whole_groups=whole_groups,
        )
        command = _build_command(scenario, source_paths, output_directory)
        result = run_scenario(
            settings,
            scenario_path=scenario,
            command=oslex.join(command),
            on_decision=None if as_json else click.echo,
            monitor=LivePage(monitor, monitor_port, command),
        )
    if as_json:
        print_json(result.facts)
    elif result.text:
        click.echo(result.text)


def _expand_glob(pattern: str) -> list[str]:
    """Expand a `pattern` such as *.edf, which Windows shells pass on unexpanded."""
    if Path(pattern).exists():
        return [pattern]
    return sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207


def _build_command(
    scenario_path: Path, source_paths: list[str], output_directory: str | None
) -> list[str]:
    """Return the command that repeats this run. The pages append the pruning options."""
    command = ["outlierbox", "run", str(scenario_path)]
    for path in source_paths:
        command += ["--source", path]
    if output_directory:
        command += ["--output", output_directory]
    return command
