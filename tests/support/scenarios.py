"""Run `outlierbox run` in this process, and prepare its inputs in the working directory."""

import csv
import json
import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from outlierbox.cli.run import run
from tests.support.commands import invoke_command

SCENARIO_DIRECTORY = Path(__file__).resolve().parents[2] / "scenarios"
NO_REPORT = "[output]", "[output]\nreport = false"
"""A replacement for `copy_scenario` that disables the report."""


def run_text(scenario_path, *arguments):
    """Return the standard output of `outlierbox run`. Errors are raised."""
    return invoke_command(run, scenario_path, *arguments).stdout


def run_json(scenario_path, *arguments):
    return json.loads(run_text(scenario_path, *arguments, "--json"))


def copy_scenario(name, *replacements):
    """Copy a file from scenarios/ to the working directory, applying (old, new) `replacements`."""
    text = (SCENARIO_DIRECTORY / name).read_text("utf-8")
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text, "utf-8")
    return name


def start_in_thread(function, *arguments):
    """Return a future of the call. Its thread is a daemon, so a failed test cannot hang on it."""
    future = Future()

    def resolve_future():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def read_decisions(result):
    """Return the rows of the CSV file that the JSON `result` of a run names."""
    with Path(result["files"]["decisions"]).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_fif(stem, recording, **changes):
    """Save `recording` with `changes` to its fields, and return the path."""
    pytest.importorskip("mne")
    from outlierbox.formats.recordings.mne_io import save_fif

    path = Path(f"{stem}_raw.fif")
    save_fif(replace(recording, **changes), path)
    return path


def inject_channel_fault(recording, channel, fault, start, stop=None):
    """Return the signal with `channel` flat, railed or noisy from `start` to `stop` seconds."""
    signal = recording.signal.copy()
    stop_index = None if stop is None else round(stop * recording.rate)
    samples = signal[recording.channels.index(channel), round(start * recording.rate) : stop_index]
    noise = np.random.default_rng(0).normal(0, 150, len(samples))
    samples[:] = {"flat": 0, "railed": 3200 * np.sign(noise), "noisy": samples + noise}[fault]
    return signal
