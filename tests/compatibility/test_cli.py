"""The options and `--json` outputs of release 0.2.0. Keys may be added, not removed or changed.

The snapshots in data/cli were written by 0.2.0 and must not be regenerated.
"""

import json
import re
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import outlierbox as ob
from outlierbox.cli import outlierbox

DATA_DIRECTORY = Path(__file__).parent / "data" / "cli"
TABLE_PATH = DATA_DIRECTORY / "table.csv"
TIMEOUT_SECONDS = 30

# Values that differ between runs. Only their type is compared.
VOLATILE_KEYS = {"path", "journal", "closed", "buffer_id", "endpoints"}

TABLE_COMMANDS = {
    "prune-default": "prune",
    "prune-options": "prune --rule zscore:2.5 --per-class --whole-groups --exempt Cz --scores s",
    "prune-warnings": "prune --rule quantile:0.2,0.8",
    "prune-step-change": "prune --rule auto --ignore Cz",
    "compare-default": "compare",
    "compare-options": "compare --rule auto --rule zscore:2 --per-class --exempt Cz --ignore trial",
}


def mask_volatile_values(value, key=None):
    if isinstance(value, dict):
        return {
            name: mask_volatile_values(item, key if key in VOLATILE_KEYS else name)
            for name, item in value.items()
        }
    if key in VOLATILE_KEYS and value is not None:
        return f"<{type(value).__name__}>"
    if isinstance(value, list):
        return [mask_volatile_values(item) for item in value]
    return value


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` equals `expected`, except for additional dictionary keys."""
    assert type(actual) is type(expected), path
    if isinstance(expected, dict):
        assert not expected.keys() - actual.keys(), path
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9), path
    else:
        assert actual == expected, path


def mask_prose(value, key=None):
    """Replace the messages for people, whose wording is not part of the format."""
    if isinstance(value, dict):
        return {name: mask_prose(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [mask_prose(item, key) for item in value]
    is_prose = key in ("message", "warnings", "notes", "last_error", "no_preview")
    return "<text>" if is_prose and isinstance(value, str) and value else value


def assert_matches_snapshot(actual, name):
    expected = json.loads((DATA_DIRECTORY / f"{name}.json").read_text("utf-8"))
    assert_contains(actual, expected)


def run_json_command(*arguments):
    arguments = [*map(str, arguments), "--json"]
    result = CliRunner().invoke(outlierbox, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return mask_prose(mask_volatile_values(json.loads(result.stdout)))


def describe_parameter(parameter):
    info = parameter.to_info_dict()
    description = {key: info.get(key) for key in ("required", "nargs", "multiple", "is_flag")}
    description["default"] = info["default"]
    description |= {key: info["type"].get(key) for key in ("choices", "min", "max")}
    if isinstance(parameter, click.Option):
        documented_default = re.search(r"\[default: ([\d.]+[MG]?)[],]", parameter.help or "")
        description["documented_default"] = documented_default and documented_default[1]
    return description


def describe_command(command):
    description = {"arguments": [], "options": {}, "commands": {}}
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            description["arguments"].append(describe_parameter(parameter))
        else:
            for name in parameter.opts + parameter.secondary_opts:
                description["options"][name] = describe_parameter(parameter)
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            description["commands"][name] = describe_command(command.get_command(None, name))
    return json.loads(json.dumps(description))


def load_vectors():
    return np.genfromtxt(TABLE_PATH, delimiter=",", skip_header=1, usecols=(3, 4, 5))[:120]


def test_options_and_defaults_are_unchanged():
    pytest.importorskip("PIL")  # for the images command
    assert_matches_snapshot(describe_command(outlierbox), "options")


@pytest.mark.parametrize("name", TABLE_COMMANDS)
def test_table_command_json_is_unchanged(name):
    command, *options = TABLE_COMMANDS[name].split()

    output = run_json_command(command, TABLE_PATH, *options)

    if name == "compare-default":  # the snapshot predates these two rules
        *output["results"], repair, cv = output["results"]
        assert (repair["rule"], cv["rule"]) == ("repair", "cv")
    assert_matches_snapshot(output, name)


def test_idle_status_json_is_unchanged():
    with ob.Box(port=0) as box:
        assert_matches_snapshot(run_json_command("status", "--port", box.port), "status-idle")


def test_status_reset_and_batches_json_are_unchanged():
    vectors = load_vectors()
    labels = np.resize(["left", "right"], len(vectors))
    groups = np.arange(len(vectors)) // 4
    box = ob.Box(
        port=0,
        rule="zscore:2.5",
        per_class=True,
        exempt=["Cz"],
        names=["C3", "Cz", "C4"],
        settle=0.1,
        stale_after=900.0,
        session_gap=7.0,
        offer_for=200.0,
        history=5,
        encoding="json",
        max_width=99,
    )
    with box:
        for session in "S01", "S02":
            with ob.Sender(box.port, session=session) as sender:
                sender.send(vectors, labels=labels, groups=groups)
                sender.trigger()
        with ob.Receiver(box.port) as receiver:
            receiver.receive(TIMEOUT_SECONDS)
        with ob.Sender(box.port, session="S03") as sender:
            sender.send(vectors[:80], labels=labels[:80], groups=groups[:80])

        assert_matches_snapshot(run_json_command("status", "--port", box.port), "status-buffering")
        assert_matches_snapshot(run_json_command("batches", "--port", box.port), "batches-open")
        assert_matches_snapshot(run_json_command("reset", "--port", box.port), "reset")
        assert_matches_snapshot(run_json_command("batches", "--port", box.port), "batches-reset")


def test_gate_status_json_is_unchanged():
    vectors = load_vectors()
    with ob.Box(port=0, gate=ob.prune(vectors[:100], "auto").bounds, follow=True) as box:
        with ob.Sender(box.port) as sender:
            sender.send(vectors)

        assert_matches_snapshot(run_json_command("status", "--port", box.port), "status-gate")


@pytest.mark.parametrize("actual", [{"renamed": 1}, {"kept": 2}, {"kept": "1"}])
def test_snapshot_comparison_detects_changes(actual):
    assert_contains({"kept": 1, "added": 2}, {"kept": 1})
    with pytest.raises(AssertionError):
        assert_contains(actual, {"kept": 1})
