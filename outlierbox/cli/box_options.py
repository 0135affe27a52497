"""Options for the address of a box and of its live page."""

import click

from ..stream.protocol.endpoints import DEFAULT_PORT, LOOPBACK
from .options import EXISTING_FILE, combine_options, split_comma_separated

address_options = combine_options(
    click.option(
        "--port",
        default=DEFAULT_PORT,
        show_default=True,
        metavar="P",
        help="The first of the box's five ports, P to P+4.",
    ),
    click.option(
        "--host", default=LOOPBACK, metavar="ADDRESS", show_default=True, help="The box's address."
    ),
)

monitor_option = click.option(
    "--monitor", is_flag=True, help="Serve the live page, and print its address."
)
monitor_port_option = click.option(
    "--monitor-port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="PORT",
    help="The live page's port on this machine.  [default: 8750, or a free one]",
)


def _split_optional_list(
    context: click.Context, parameter: click.Parameter, values: list[str]
) -> list[str] | None:
    return split_comma_separated(context, parameter, values) if values else None


rule_change_options = combine_options(
    click.option(
        "--exempt",
        multiple=True,
        metavar="COLUMNS",
        callback=_split_optional_list,
        help='Features that the rule does not evaluate, by name or index from 0; "" for none.',
    ),
    click.option(
        "--per-class/--no-per-class", default=None, help="Estimate limits within each class."
    ),
    click.option(
        "--whole-groups/--no-whole-groups",
        default=None,
        help="Discard a whole trial if any of its vectors is discarded.",
    ),
)

client_options = combine_options(
    address_options,
    click.option("--control", metavar="ENDPOINT", help="The box's --control, if it was given one."),
    click.option(
        "--key", type=EXISTING_FILE, help="This client's secret key, for a box that uses keys."
    ),
    click.option("--box-key", type=EXISTING_FILE, help="The box's public key."),
)
