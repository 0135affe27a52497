"""Box processes for benchmarks, each with a temporary state directory."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.boxes import ServerProcess, find_free_port


@contextmanager
def make_temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@contextmanager
def run_server(*arguments, single_output=False):
    """Run `outlierbox serve`. With `single_output`, completions share the vectors' socket."""
    port = find_free_port()
    if single_output:
        arguments += ("--stimulations-out", f"tcp://127.0.0.1:{port + 2}")
    with make_temporary_directory() as directory:
        environment = os.environ | {"OUTLIERBOX_STATE": str(directory)}
        server = ServerProcess(directory / "log", *arguments, port=port, env=environment)
        try:
            yield server
        finally:
            server.kill()


def prune_through_box(messages, sender, receiver):
    """Send `messages` as one batch, and return the kept vectors."""
    for message in messages:
        sender.send(message)
    sender.trigger()
    return receiver.receive(timeout=120).values
