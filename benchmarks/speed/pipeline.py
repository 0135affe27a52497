"""EDF to trained LDA, as a whole process, against the MNE and scikit-learn script.

DIRECTORY holds S007R04.edf, S007R08.edf and S007R12.edf of PhysioNet's eegmmidb.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks.support.servers import make_temporary_directory
from benchmarks.support.tables import print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time, run_python

PROJECT_ROOT = Path(__file__).resolve().parents[2]
SCENARIO_PATH = PROJECT_ROOT / "scenarios" / "motor-imagery.toml"
BASELINE_PATH = PROJECT_ROOT / "benchmarks" / "baselines" / "mne_pipeline.py"


def time_process(duration_seconds, *arguments):
    seconds, output = measure_best_time(partial(run_python, *arguments), duration_seconds)
    return seconds, json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=float, default=15, help="how long to repeat each side")
    arguments = parser.parse_args()
    paths = [arguments.directory / f"S007R{run:02}.edf" for run in (4, 8, 12)]

    print_timing_heading("EDF to trained LDA")
    with make_temporary_directory() as output_directory:
        options = "--json", "-o", output_directory, "--source", *paths
        command = "-m", "outlierbox", "run", SCENARIO_PATH, *options
        seconds, result = time_process(arguments.seconds, *command)
    peer_seconds, expected = time_process(arguments.seconds, BASELINE_PATH, *paths)
    assert abs(result["accuracy_without_pruning"] - expected["accuracy"]) < 0.03
    print_timing_row("3 runs of 64 channels", seconds, "MNE and scikit-learn", peer_seconds)


if __name__ == "__main__":
    main()
