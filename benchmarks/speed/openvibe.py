"""CPU time in OpenViBE's player: the script with `outlierbox serve`, against Outlier removal.

PLAYER is an `openvibe-scenario-player` that has the Outlier removal box, and the Python 3 scripting
box with pyzmq. Every route fast-forwards a variant of examples/openvibe/outlier-removal.xml over
the same simulated vectors. The routes take turns, so that a change in load affects them alike.
"""

import argparse
import os
import resource
import runpy
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil

from benchmarks.support.servers import make_temporary_directory, run_server
from benchmarks.support.tables import print_heading, print_row
from outlierbox.formats import openvibe
from tests.support.scripting_box import EXAMPLE_DIRECTORY, find_scripting_box

COLUMN_COUNT = 64
OUTLIER_REMOVAL_CLASS_ID = "(0x09e41b92, 0x4291b612)"
FEATURE_VECTOR_TYPE_ID = "(0x17341935, 0x152ff448)"
FLOAT_TYPE_ID = "(0x512a166f, 0x5c3ef83f)"
# The least that a script must do. Chunks that stay in a port would cost garbage collection time.
EMPTY_SCRIPT = """
class EmptyBox(OVBox):
    def process(self):
        for port in self.input:
            while port:
                port.pop()

box = EmptyBox()
"""


def load_example(**settings):
    """Return the example scenario, with `settings` of its scripting box replaced."""
    scenario = ElementTree.parse(EXAMPLE_DIRECTORY / "outlier-removal.xml")
    for setting in find_scripting_box(scenario).iter("Setting"):
        value = setting.find("Value")
        value.text = str(settings.get(setting.findtext("Name"), value.text))
    return scenario


def make_original_scenario():
    """Return the example with an Outlier removal box, which needs no Feature aggregator."""
    scenario = load_example()
    box = find_scripting_box(scenario)
    box.find("AlgorithmClassIdentifier").text = OUTLIER_REMOVAL_CLASS_ID
    for ports in box.find("Inputs"), box.find("Outputs"):
        ports[1].find("TypeIdentifier").text = FEATURE_VECTOR_TYPE_ID
    settings = box.find("Settings")
    del settings[3:]
    for setting, quantile in zip(settings[:2], ["0.01", "0.99"], strict=True):
        setting.find("TypeIdentifier").text = FLOAT_TYPE_ID
        setting.find("Value").text = quantile

    aggregator = scenario.find("Boxes/Box[Name='Feature aggregator']")
    aggregator_id = aggregator.findtext("Identifier")
    links = scenario.find("Links")
    incoming = links.find(f"Link/Target[BoxIdentifier='{aggregator_id}']/..")
    outgoing = links.find(f"Link/Source[BoxIdentifier='{aggregator_id}']/..")
    incoming.find("Target")[:] = outgoing.find("Target")
    links.remove(outgoing)
    scenario.find("Boxes").remove(aggregator)
    return scenario


def measure_player(player, scenario, directory, max_seconds):
    """Play `scenario` for at most `max_seconds` of player time, and return the CPU seconds."""
    path = directory / "scenario.xml"
    scenario.write(path)
    command = [player, "--mode=x", "--play-mode=ff", f"--max-time={max_seconds}"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    # With a virtual environment on PATH, the embedded Python would look for pyzmq there.
    environment = os.environ | {"PATH": os.defpath}
    subprocess.run(
        [*command, f"--scenario-file={path}"], check=True, capture_output=True, env=environment
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_routes(player, directory, max_seconds):
    """Play each route once. Return the CPU seconds by description."""

    def measure_playback(scenario):
        return measure_player(player, scenario, directory, max_seconds)

    original_seconds = measure_playback(make_original_scenario())
    expected = openvibe.read_features(directory / "kept.ov")
    floor_seconds = measure_playback(load_example(Script=directory / "empty.py"))
    with run_server() as server:
        process = psutil.Process(server.process.pid)
        startup_seconds = sum(process.cpu_times()[:2])
        player_seconds = measure_playback(load_example(Port=server.port))
        serve_seconds = sum(process.cpu_times()[:2]) - startup_seconds
    kept = openvibe.read_features(directory / "kept.ov")
    assert len(kept) and kept.equals(expected), "the script and the original keep different vectors"
    return {
        "Outlier removal box": original_seconds,
        "Empty script": floor_seconds,
        "Script and `serve`": player_seconds + serve_seconds,
        "of which the player": player_seconds,
        "of which `serve`": serve_seconds,
        "Starting `serve`, once": startup_seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("player", metavar="PLAYER", type=Path)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    example = runpy.run_path(EXAMPLE_DIRECTORY / "make_features.py")
    X = np.random.default_rng(0).standard_normal((arguments.rows, COLUMN_COUNT))
    max_seconds = arguments.rows // example["VECTORS_PER_SECOND"] + 4  # just past the completion
    results = defaultdict(list)
    with make_temporary_directory() as directory:
        example["write_feature_file"](directory / "features.ov", X)
        shutil.copy(EXAMPLE_DIRECTORY / "outlier_removal.py", directory)
        (directory / "empty.py").write_text(EMPTY_SCRIPT)
        for _ in range(arguments.repeats):
            for route, seconds in measure_routes(arguments.player, directory, max_seconds).items():
                results[route].append(seconds)
    print_heading(f"CPU seconds for {len(X):,} × {COLUMN_COUNT}", "Route", "Median", "Range")
    for route, seconds in results.items():
        print_row(route, f"{np.median(seconds):.2f}", f"{min(seconds):.2f} to {max(seconds):.2f}")


if __name__ == "__main__":
    main()
