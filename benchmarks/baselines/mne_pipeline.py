"""scenarios/motor-imagery.toml as a user would write it with MNE and scikit-learn, without pruning.

Run with a subject's EDF files, it trains on all of them and prints the accuracy held out by run.
"""

import json
import sys

import mne
import numpy as np
from mne.decoding import CSP
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

mne.set_log_level("error")


def read_windows(paths):
    X, y, runs = [], [], []
    for run, path in enumerate(paths):
        raw = mne.io.read_raw_edf(path, preload=True).set_eeg_reference("average")
        butterworth = {"order": 4, "ftype": "butter", "output": "sos"}
        raw.filter(8, 30, method="iir", iir_params=butterworth, phase="forward")
        events, _ = mne.events_from_annotations(raw, {"T1": 0, "T2": 1})
        epochs = mne.Epochs(raw, events, tmin=0.5, tmax=4 - 1 / 160, baseline=None, preload=True)
        trials = epochs.get_data(units="uV")
        for start in range(0, 401, 40):
            X.append(trials[:, :, start : start + 160])
            y.append(epochs.events[:, 2])
            runs.append(np.full(len(trials), run))
    return map(np.concatenate, (X, y, runs))


def make_classifier():
    return make_pipeline(
        CSP(6, reg=0.05, log=True, component_order="alternate"),
        LinearDiscriminantAnalysis("lsqr", "auto"),
    )


def main():
    X, y, runs = read_windows(sys.argv[1:])
    scores = cross_val_score(make_classifier(), X, y, groups=runs, cv=LeaveOneGroupOut())
    make_classifier().fit(X, y)
    print(json.dumps({"accuracy": scores.mean(), "accuracy_per_fold": scores.tolist()}))


if __name__ == "__main__":
    main()
