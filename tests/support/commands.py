"""Commands of `outlierbox`, invoked in this process, which is much faster than `run_cli`."""

import json
import shlex

from click.testing import CliRunner

from outlierbox._utils.errors import use_option_spelling
from outlierbox.cli.prune import prune


def invoke_command(command, *arguments, **options):
    """Return Click's result for a `command` that must succeed.

    An input error propagates as an exception, and names options as the command line does.
    """
    use_option_spelling()
    try:
        arguments = [str(argument) for argument in arguments]
        result = CliRunner().invoke(command, arguments, catch_exceptions=False, **options)
    finally:
        use_option_spelling(False)
    assert result.exit_code == 0, result.output
    return result


def run_prune(command_line, **options):
    """Invoke `outlierbox prune` with a shell-style string or a list of arguments."""
    arguments = shlex.split(command_line) if isinstance(command_line, str) else command_line
    return invoke_command(prune, *arguments, **options)


def run_prune_json(command_line):
    return json.loads(run_prune(f"{command_line} --json").stdout)
