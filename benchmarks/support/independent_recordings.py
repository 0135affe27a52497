"""Epochs, features and folds of the recordings that `accuracy.independent_eeg` scores.

Each .npz file has `signal` (channels × samples), `scale` (to µV), `rate`, `paradigm` ("erp" or
"ssvep"), `run_edges` (sample indices) and `events` (rows of sample index and class code).
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import signal

FOLD_COUNT = 3
ERP_SAMPLES_PER_FEATURE = 4
SSVEP_FREQUENCIES = 13, 17, 21, 26, 34, 42  # the stimuli and their second harmonics, in Hz
SSVEP_HALF_BANDWIDTH = 0.5


@dataclass(frozen=True)
class Paradigm:
    band: tuple[float, float]
    offsets_seconds: tuple[float, ...]
    duration_seconds: float


PARADIGMS = {"erp": Paradigm((1, 30), (0,), 0.8125), "ssvep": Paradigm((1, 45), (1.5, 3.5), 2)}


@dataclass(frozen=True)
class EpochedRecording:
    rate: int
    band: tuple[float, float]
    epochs: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]


def read_recording(path):
    """Test on whole runs, or on thirds of a short ERP recording, with no overlap in training."""
    stored = dict(np.load(path))
    rate, is_erp = int(stored["rate"]), stored["paradigm"] == "erp"
    paradigm = PARADIGMS[str(stored["paradigm"])]
    sample_count = int(paradigm.duration_seconds * rate)
    sos = signal.butter(4, paradigm.band, "bandpass", fs=rate, output="sos")

    trials = []
    for run, (run_start, run_stop) in enumerate(pairwise(stored["run_edges"])):
        microvolts = stored["signal"][:, run_start:run_stop] * float(stored["scale"])
        filtered = signal.sosfiltfilt(sos, microvolts)
        for onset, code in stored["events"]:
            for offset_seconds in paradigm.offsets_seconds:
                start = onset + int(offset_seconds * rate)
                if run_start <= onset and start + sample_count <= run_stop:
                    epoch = filtered[:, start - run_start :][:, :sample_count]
                    trials.append((epoch, code, run, start))
    epochs, labels, runs, starts = map(np.array, zip(*trials, strict=True))

    if is_erp and len(stored["run_edges"]) <= FOLD_COUNT:
        folds = np.arange(len(labels)) * FOLD_COUNT // len(labels)
    else:
        folds = runs % FOLD_COUNT
    splits = []
    for fold in np.unique(folds):
        test_rows = np.flatnonzero(folds == fold)
        gaps = np.abs(np.subtract.outer(starts, starts[test_rows])).min(axis=1)
        splits.append((np.flatnonzero(gaps >= sample_count), test_rows))
    features = compute_erp_features(epochs) if is_erp else compute_ssvep_features(epochs, rate)
    return EpochedRecording(rate, paradigm.band, epochs, features, labels, splits)


def compute_erp_features(epochs):
    return epochs.reshape(len(epochs), -1, ERP_SAMPLES_PER_FEATURE).mean(axis=-1)


def compute_ssvep_features(epochs, rate):
    frequencies, spectra = signal.periodogram(epochs, rate)
    powers = [
        spectra[..., np.abs(frequencies - frequency) <= SSVEP_HALF_BANDWIDTH].mean(axis=-1)
        for frequency in SSVEP_FREQUENCIES
    ]
    return np.log(np.stack(powers, axis=-1)).reshape(len(epochs), -1)
