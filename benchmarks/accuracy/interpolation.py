"""`EpochRejector(interpolate=True)` against `AutoReject`, and the detection of bad channels.

Usage: python -m benchmarks.accuracy.interpolation DIRECTORY...

Each directory holds 64-channel eegmmidb subjects, as `edf/S???R*.edf` or `real/mmidb-*.npz`. The
signal is real, and the artifacts and the faulty channels are simulated. The "clean" signal is the
recording before they are added, so it includes the subject's own blinks.
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path

import mne
import numpy as np
from autoreject import AutoReject

from benchmarks.support.eeg_files import iter_motor_imagery_subjects
from benchmarks.support.tables import print_heading, print_row
from outlierbox.adapters.mne import EpochRejector

EPOCH_SECONDS = 2
CONTAMINATED_FRACTION = 0.3
MAX_CONTAMINATED_CHANNELS = 3
# An artifact's peak-to-peak amplitude, in multiples of the channel's median amplitude.
ARTIFACT_RATIOS = (2, 10)
NOISE_RATIO = 10


def make_epochs(runs, cues):
    """Return two consecutive epochs per cue, filtered from 1 to 40 Hz."""
    rate = runs[0].rate
    length = round(EPOCH_SECONDS * rate)
    segments = []
    for run in runs:
        signal = mne.filter.filter_data(run.signal.astype(float) / 1e6, rate, 1, 40)
        onsets = [round(event.time * rate) for event in run.events if event.name in cues]
        starts = [onset + offset for onset in onsets for offset in (0, length)]
        segments += [signal[:, start : start + length] for start in starts]
    info = mne.create_info([name.strip(".") for name in runs[0].channels], rate, "eeg")
    info.set_montage("colin27_1005", match_case=False)
    return mne.EpochsArray([segment for segment in segments if segment.shape[1] == length], info)


def add_channel_artifacts(epochs, rng):
    """Return a copy with electrode pops, noise bursts, slow swings and dropouts."""
    data = epochs.get_data()
    epoch_count, channel_count, sample_count = data.shape
    amplitudes = np.median(np.ptp(data, axis=2), axis=0)
    for epoch in rng.permutation(epoch_count)[: round(CONTAMINATED_FRACTION * epoch_count)]:
        count = rng.integers(MAX_CONTAMINATED_CHANNELS) + 1
        for channel in rng.permutation(channel_count)[:count]:
            times = np.linspace(0, EPOCH_SECONDS, sample_count) - rng.uniform(0.2, 1.5)
            match rng.choice(["pop", "burst", "swing", "dropout"]):
                case "pop":
                    waveform = (times > 0) * np.exp(-abs(times) / 0.1)
                case "burst":
                    waveform = rng.standard_normal(sample_count) * (abs(times) < 0.3)
                case "swing":
                    waveform = np.sin(2 * np.pi * times)
                case _:
                    data[epoch, channel] = 0
                    continue
            ratio = np.exp(rng.uniform(*np.log(ARTIFACT_RATIOS)))
            data[epoch, channel] += ratio * amplitudes[channel] * waveform / np.ptp(waveform)
    return mne.EpochsArray(data, epochs.info)


def run_rejector(rejector, epochs):
    """Return the cleaned data with NaN for each dropped epoch, and the CPU time in seconds."""
    start = time.process_time()
    cleaned, reject_log = rejector.fit_transform(epochs, return_log=True)
    seconds = time.process_time() - start
    data = np.full_like(epochs.get_data(), np.nan)
    data[~reject_log.bad_epochs] = cleaned.get_data()
    return data, seconds


def format_rms_errors(squared_errors):
    return " / ".join(f"{np.sqrt(values.mean()):.1f}" for values in squared_errors)


def compare_interpolation(subjects):
    print_heading(
        "Simulated single-channel artifacts: outlierbox / AutoReject",
        "Subject",
        "Epochs",
        "Kept",
        "RMS error in the epochs that both keep (µV)",
        "The same, in the contaminated channels alone (µV)",
        "CPU time (s)",
    )
    for name, clean in subjects.items():
        contaminated = add_channel_artifacts(clean, np.random.default_rng(list(name.encode())))
        rejectors = EpochRejector(interpolate=True), AutoReject(random_state=0, verbose=False)
        results = [run_rejector(rejector, contaminated) for rejector in rejectors]
        outputs, durations = zip(*results, strict=True)
        keep_masks = np.isfinite(outputs).all(axis=(2, 3))
        squared_errors = (1e6 * (np.array(outputs) - clean.get_data())) ** 2
        is_shared = keep_masks.all(axis=0)
        is_contaminated = (contaminated.get_data() != clean.get_data()).any(axis=2)
        print_row(
            name,
            len(clean),
            " / ".join(map(str, keep_masks.sum(axis=1))),
            format_rms_errors(squared_errors[:, is_shared]),
            format_rms_errors(squared_errors[:, is_shared[:, None] & is_contaminated]),
            " / ".join(f"{seconds:.2f}" for seconds in durations),
        )


def measure_bad_channel_detection(subjects):
    """Make each channel faulty in turn, and count the trials in which it alone is newly named."""
    rng = np.random.default_rng(0)
    faults = {
        "Flat": lambda signal: rng.normal(0, 1e-7, signal.shape),
        "Added noise": lambda signal: (
            signal + rng.normal(0, NOISE_RATIO * signal.std(), signal.shape)
        ),
        "Amplified": lambda signal: NOISE_RATIO * signal,
    }
    print_heading(
        "Faulty channels that are named alone", "Subject", *faults, "Named without a fault"
    )
    for name, clean in subjects.items():
        recorded_faults = EpochRejector().fit(clean).bad_channels_
        data = clean.get_data(copy=False)
        hit_counts = dict.fromkeys(faults, 0)
        for fault, (index, channel) in product(faults, enumerate(clean.ch_names)):
            signal = data[:, index].copy()
            data[:, index] = faults[fault](signal)
            named_channels = EpochRejector().fit(clean).bad_channels_.keys()
            hit_counts[fault] += named_channels == {channel, *recorded_faults}
            data[:, index] = signal
        cells = [f"{count} of {len(clean.ch_names)}" for count in hit_counts.values()]
        print_row(name, *cells, ", ".join(recorded_faults) or "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    arguments = parser.parse_args()
    mne.set_log_level("error")
    warnings.simplefilter("ignore")
    subjects = {
        name: make_epochs(runs, cues)
        for directory in arguments.directories
        for name, runs, cues in iter_motor_imagery_subjects(directory)
    }
    measure_bad_channel_detection(subjects)
    compare_interpolation(subjects)


if __name__ == "__main__":
    main()
