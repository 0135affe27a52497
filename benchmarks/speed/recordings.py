"""Reading a simulated recording of 64 channels at 256 Hz, beside MNE."""

import argparse
from functools import partial

import edfio
import mne
import numpy as np

from benchmarks.support.servers import make_temporary_directory
from benchmarks.support.tables import print_timing_heading, print_timing_row
from benchmarks.support.timing import measure_best_time
from outlierbox.formats.recordings import read_recording

SAMPLE_RATE = 256
CHANNELS = [f"E{number}" for number in range(64)]


def write_recordings(directory, duration_seconds):
    eeg = np.random.default_rng(0).normal(0, 20, (len(CHANNELS), SAMPLE_RATE * duration_seconds))
    cues = [edfio.EdfAnnotation(time, None, "T1") for time in range(0, duration_seconds, 4)]
    for file_name, file_class, signal_class in (
        ("a.edf", edfio.Edf, edfio.EdfSignal),
        ("a.bdf", edfio.Bdf, edfio.BdfSignal),
    ):
        signals = [
            signal_class(samples, SAMPLE_RATE, label=label, physical_dimension="uV")
            for label, samples in zip(CHANNELS, eeg, strict=True)
        ]
        file_class(signals, annotations=cues).write(directory / file_name)
    info = mne.create_info(CHANNELS, SAMPLE_RATE, "eeg")
    mne.io.RawArray(eeg / 1e6, info).save(directory / "a_raw.fif")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="duration of the recording")
    duration_seconds = parser.parse_args().seconds
    mne.set_log_level("error")
    print_timing_heading(f"`read_recording`, {duration_seconds} s of 64 channels")
    with make_temporary_directory() as directory:
        write_recordings(directory, duration_seconds)
        for path in sorted(directory.iterdir()):
            seconds, _ = measure_best_time(partial(read_recording, path))
            peer_seconds, _ = measure_best_time(partial(mne.io.read_raw, path, preload=True))
            print_timing_row(path.suffix, seconds, "`mne.io.read_raw`", peer_seconds)


if __name__ == "__main__":
    main()
