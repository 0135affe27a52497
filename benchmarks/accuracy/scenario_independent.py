"""Held-out scores of the ERP and SSVEP scenarios on real EEG from three other labs.

DIRECTORY holds the recordings of `benchmarks.accuracy.independent_eeg`. The SSVEP recordings are
scored with the filter bank of ssvep.toml, and with one wide band.
"""

import argparse
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec import structs

from benchmarks.support.eeg_files import SCENARIO_DIRECTORY
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row
from outlierbox.bci.dataset import build_training_set
from outlierbox.bci.pipeline import train_model
from outlierbox.core import PruneOptions
from outlierbox.recording import Event, Recording
from outlierbox.scenario import read_scenario

WIDE_BAND = (12.0, 43.0)


def read_runs(path):
    """Return each run of a file as a named `Recording`."""
    data = np.load(path)
    rate = float(data["rate"])
    signal = data["signal"] * float(data["scale"])
    runs = []
    for start, stop in pairwise(data["run_edges"].tolist()):
        events = [
            Event((sample - start) / rate, str(code))
            for sample, code in data["events"].tolist()
            if start <= sample < stop
        ]
        runs.append(
            ("run", Recording(signal[:, start:stop], rate, [*map(str, data["channels"])], events))
        )
    return runs


def score_rule(runs, features, rule, metric):
    """Return the score without pruning and its change under `rule`, in points."""
    result = train_model(build_training_set(runs, features, rule), PruneOptions(rule=rule))
    baseline = 100 * getattr(result.unpruned_scores, metric)
    return baseline, 100 * getattr(result.scores, metric) - baseline


def print_erp_scores(paths):
    features = structs.replace(
        read_scenario(SCENARIO_DIRECTORY / "p300.toml").features, cues=[1, 2]
    )
    rows = defaultdict(list)
    for path in paths:
        runs = read_runs(path)
        baseline, cv_gain = score_rule(runs, features, "cv", "auc")
        _, amplitude_gain = score_rule(runs, features, "amplitude", "auc")
        data_set = path.stem.partition("-")[0].partition("_s")[0]
        rows[data_set].append((baseline, cv_gain, amplitude_gain))
    rows["all"] = [row for data_set_rows in rows.values() for row in data_set_rows]
    print_heading("ERP, AUC", "Data set", "Recordings", "none", "cv", "amplitude", "cv at worst")
    for data_set, data_set_rows in rows.items():
        baselines, cv_gains, amplitude_gains = np.transpose(data_set_rows)
        gains = [
            format_mean_with_error(gains) if len(gains) > 1 else f"{gains[0]:+.1f}"
            for gains in (cv_gains, amplitude_gains)
        ]
        print_row(
            data_set,
            str(len(baselines)),
            f"{baselines.mean():.1f}",
            *gains,
            f"{cv_gains.min():+.1f}",
        )


def print_ssvep_scores(paths):
    filter_bank = read_scenario(SCENARIO_DIRECTORY / "ssvep.toml").features
    wide_band = structs.replace(filter_bank, bands=[], band=WIDE_BAND)
    print_heading("SSVEP, balanced accuracy of four classes", "Features", "none", "cv")
    for name, features in {"one wide band": wide_band, "filter bank": filter_bank}.items():
        scores = [
            score_rule(read_runs(path), features, "cv", "balanced_accuracy") for path in paths
        ]
        baselines, gains = np.transpose(scores)
        print_row(name, format_mean_with_error(baselines, ""), format_mean_with_error(gains))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    paths = sorted(parser.parse_args().directory.glob("*.npz"))
    print_ssvep_scores([path for path in paths if path.stem.startswith("exo")])
    print_erp_scores([path for path in paths if not path.stem.startswith("exo")])


if __name__ == "__main__":
    main()
