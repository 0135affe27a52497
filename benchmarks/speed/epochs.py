"""`drop_outliers` against autoreject's global threshold, on simulated epochs with artifacts."""

import mne
import numpy as np
from autoreject import get_rejection_threshold

from benchmarks.support.tables import format_shape, print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time
from outlierbox.adapters.mne import drop_outliers

SHAPES = [(100, 64, 640), (500, 64, 250), (1000, 32, 250)]  # epochs, channels, samples
CONTAMINATED_FRACTION = 0.05


def simulate_epochs(shape):
    """Return noise of 10 µV, and the epochs that have an electrode pop of 2 mV on one channel."""
    rng = np.random.default_rng(0)
    epoch_count, channel_count, sample_count = shape
    signals = rng.normal(0, 1e-5, shape)
    indices = rng.choice(epoch_count, round(CONTAMINATED_FRACTION * epoch_count), replace=False)
    onset = sample_count // 2
    pop = 2e-3 * np.exp(-np.arange(sample_count - onset) / 12)
    signals[indices, rng.integers(channel_count, size=len(indices)), onset:] += pop
    return signals, set(indices.tolist())


def compare_methods(shape):
    """Print the times, and return the number of clean epochs that each method drops."""
    signals, contaminated = simulate_epochs(shape)
    epochs = mne.EpochsArray(signals, mne.create_info(shape[1], 250, "eeg"))
    # drop_outliers modifies its argument, so each timed call gets its own copy.
    copies = [epochs.copy() for _ in range(5)]
    seconds, verdict = measure_best_time(lambda: drop_outliers(copies.pop()), max_repeats=5)
    peer_seconds, thresholds = measure_best_time(
        lambda: get_rejection_threshold(epochs, random_state=0, verbose=False)
    )
    dropped_by_method = {
        "drop_outliers": set(verdict.discarded.tolist()),
        "autoreject": set(range(shape[0])) - set(epochs.drop_bad(thresholds).selection.tolist()),
    }
    for method, dropped in dropped_by_method.items():
        assert contaminated <= dropped, f"{method} kept an epoch with an artifact"
    peer_name = "autoreject's `get_rejection_threshold`"
    print_timing_row(format_shape(shape), seconds, peer_name, peer_seconds)
    return {method: len(dropped - contaminated) for method, dropped in dropped_by_method.items()}


def main():
    mne.set_log_level("error")
    print_timing_heading("`drop_outliers` on simulated epochs (epochs × channels × samples)")
    false_positives = {format_shape(shape): compare_methods(shape) for shape in SHAPES}
    print(f"\nBoth drop every epoch with an artifact. Clean epochs dropped: {false_positives}.")


if __name__ == "__main__":
    main()
