"""Options and helpers that several commands share."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from .._utils.errors import InputError
from ..core.rules import ALL_RULES, Quantile, as_rule

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]

RULE_PARAMETERS = ("rule", "lower", "upper")
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, which `--help` lists in the given order."""

    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def split_comma_separated(
    _context: click.Context, _parameter: click.Parameter, values: list[str]
) -> list[str]:
    """Flatten the `values` of a repeatable option, each a comma-separated list. A callback."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def get_explicit_parameters(*names: str) -> list[str]:
    """Return those of the parameter `names` that the user passed, even with the default value."""
    context = click.get_current_context()
    return [
        name for name in names if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    ]


def print_json(result: Any) -> None:
    """Print `result`, which may hold paths and NumPy values, on one line. NaN becomes null."""

    def convert_to_builtin(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    click.echo(msgspec.json.encode(result, enc_hook=convert_to_builtin))


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
per_class_option = click.option(
    "--per-class", is_flag=True, help="Estimate limits within each class."
)
whole_groups_option = click.option(
    "--whole-groups", is_flag=True, help="Discard a whole trial if any of its vectors is discarded."
)
scope_options = combine_options(
    per_class_option,
    click.option(
        "--exempt",
        multiple=True,
        metavar="COLUMNS",
        callback=split_comma_separated,
        help="Features that the rule does not evaluate, by name or index from 0.",
    ),
)


def rule_options(command: Command) -> Command:
    """Give `command` the arguments `rule` (parsed, with its quantiles), `per_class`, `exempt`."""

    @wraps(command)
    def call_with_rule(
        rule: str, lower: float | None, upper: float | None, **arguments: Any
    ) -> Any:
        parsed_rule = as_rule(rule)
        if lower is not None or upper is not None:
            if not isinstance(parsed_rule, Quantile):
                raise InputError(f"--lower and --upper set quantiles; they do not apply to {rule}")
            parsed_rule = replace(
                parsed_rule,
                lower=parsed_rule.lower if lower is None else lower,
                upper=parsed_rule.upper if upper is None else upper,
            )
        return command(rule=parsed_rule, **arguments)

    return combine_options(
        click.option(
            "--rule",
            metavar="RULE",
            default="quantile",
            show_default=True,
            help=f"One of {', '.join(ALL_RULES)}. "
            "Add a setting as in zscore:2.5, and chain rules with +.",
        ),
        click.option("--lower", type=float, help="Lower quantile.  [default: 0.01]"),
        click.option("--upper", type=float, help="Upper quantile.  [default: 0.99]"),
        scope_options,
    )(call_with_rule)
