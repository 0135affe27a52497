"""`outlierbox reset`: move the buffer of a running box to a quarantine file."""

from typing import Unpack

import click

from ..stream.clients.connection import ConnectionOptions, request_reset
from .box_options import client_options
from .options import json_option, print_json


@click.command()
@client_options
@click.option(
    "--timeout",
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the file.",
)
@json_option
def reset(timeout: float, as_json: bool, **connection_options: Unpack[ConnectionOptions]) -> None:
    """Set a running box's buffer aside in an .npz file, and start an empty batch."""
    response = request_reset(timeout, **connection_options)
    if as_json:
        print_json(response)
    else:
        click.echo(response.message)
