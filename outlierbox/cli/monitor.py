"""`outlierbox monitor`: serve the live page of a running box."""

import sys
import time
import webbrowser
from contextlib import suppress
from typing import Unpack

import click
from threadpoolctl import threadpool_limits

from ..monitor import watching
from ..stream.clients.connection import ConnectionOptions
from .box_options import client_options, monitor_port_option


@click.command()
@client_options
@monitor_port_option
@click.option("--open", "open_browser", is_flag=True, help="Open the page in the browser.")
# `serve --monitor` passes this, so that its child process exits when it does.
@click.option("--until-eof", is_flag=True, hidden=True)
def monitor(
    monitor_port: int,
    open_browser: bool,
    until_eof: bool,
    **connection_options: Unpack[ConnectionOptions],
) -> None:
    """Watch a running box on a live page, until Ctrl-C. The box may start later."""
    threadpool_limits(1)  # BLAS threads would busy-wait for 0.1 s after each small product
    with suppress(KeyboardInterrupt), watching(page_port=monitor_port, **connection_options) as url:
        click.echo(f"The live page is at {url}")  # `watch_in_subprocess` parses this line
        if open_browser:
            webbrowser.open(url)
        if until_eof:
            sys.stdin.read()
        else:
            while True:
                time.sleep(3600)
