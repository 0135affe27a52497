"""The `outlierbox` command. The subcommand NAME is the function NAME in the module NAME."""

import atexit
import gc
import io
import logging
import sys
from importlib import import_module
from typing import NoReturn, override

import click

from .._utils.errors import InputError, use_option_spelling
from .._utils.optional_dependencies import MissingExtraError
from .._utils.versioning import VERSION

COMMANDS = {
    "demo": "Send a table through a real box, prune it and train LDA.",
    "serve": "Run the box on ZeroMQ.",
    "status": "Show the state and the counters of a running box.",
    "monitor": "Watch a running box on a live page.",
    "set-rule": "Change the rule of a running box.",
    "batches": "List, resend, reprune, restore, save or delete a box's batches.",
    "reset": "Set a running box's buffer aside.",
    "keygen": "Generate a key pair for connections between machines.",
    "prune": "Remove outliers from a table file.",
    "compare": "Measure held-out LDA scores under each rule.",
    "run": "Run a scenario, from recording to classifier.",
    "images": "Find outlying images in a directory.",
}

GC_THRESHOLD = 100_000  # allocations; imports create many objects that are never garbage
EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT


class _LazyGroup(click.Group):
    """Imports a subcommand only when it runs, so that the others cost no start-up time."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f".{name}", __name__), name)
        return command

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION)
def outlierbox() -> None:
    """Remove outliers from training data."""


def main() -> NoReturn:
    """Run the command line.

    A user error prints one line and exits with status 2. Any other exception, including a
    `ValueError` that is no `InputError`, is a bug and keeps its traceback.
    """
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collection at exit
    _configure_output()
    use_option_spelling()
    try:
        # Patterns such as --columns "C*" select columns, so Click must not expand them to files.
        exit_status = outlierbox.main(
            prog_name="outlierbox", standalone_mode=False, windows_expand_args=False
        )
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(0)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    except click.ClickException as error:
        _exit_with_error(error.format_message())
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (InputError, MissingExtraError) as error:
        _exit_with_error(str(error))
    sys.exit(exit_status)


def _configure_output() -> None:
    """Write UTF-8 to the standard streams, and send the package's log to standard error."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a pipe has the legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("outlierbox")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def _exit_with_error(message: str) -> NoReturn:
    click.echo(f"outlierbox: {' '.join(message.splitlines())}", err=True)
    sys.exit(EXIT_USER_ERROR)
