"""Windows of eegmmidb recordings with known artifacts: simulated ones, and real blinks."""

from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
from scipy.signal import butter, filtfilt, find_peaks, iirnotch, sosfiltfilt

from benchmarks.support.artifacts import add_artifacts
from outlierbox.formats.recordings import read_recording

SAMPLE_RATE = 160
WINDOWS_PER_TRIAL = 11
MOTOR_CHANNELS = ["fc3", "fcz", "fc4", "c3", "cz", "c4", "cp3", "cpz", "cp4"]
EYE_CHANNELS = ["fp1", "fpz", "fp2"]
# Labels of `extract_blink_windows`.
AMBIGUOUS = -1
CLEAN = 0
BLINK = 1

mne.set_log_level("error")


@dataclass(frozen=True)
class Case:
    """`windows` (windows, channels, samples) in µV, and which overlap an added artifact."""

    windows: np.ndarray
    labels: np.ndarray
    is_contaminated: np.ndarray


def iter_subjects(directory):
    """Yield each subject's name and runs, from files named like S002R04.edf."""
    paths = sorted(Path(directory).glob("S*R*.edf"))
    for name in dict.fromkeys(path.name[:4] for path in paths):
        yield name, [read_recording(path) for path in paths if path.name.startswith(name)]


def find_channels(run, names):
    channels = [name.strip(".").lower() for name in run.channels]
    return [channels.index(name) for name in names]


def apply_band_pass(signal, low, high):
    return sosfiltfilt(butter(4, [low, high], "bandpass", fs=SAMPLE_RATE, output="sos"), signal)


def find_cued_windows(run):
    """Return the first sample and the label of each one-second window of each trial."""
    trials = [event for event in run.events if event.name in ("T1", "T2")]
    start_times = np.add.outer([event.time for event in trials], np.arange(0.5, 3.1, 0.25))
    starts = np.rint(start_times.ravel() * SAMPLE_RATE)
    labels = np.repeat([event.name for event in trials], WINDOWS_PER_TRIAL)
    is_complete = starts + SAMPLE_RATE <= run.signal.shape[1]
    return starts[is_complete].astype(int), labels[is_complete]


def extract_windows(signal, starts):
    return signal[..., starts[:, None] + np.arange(SAMPLE_RATE)].swapaxes(0, -2)


def make_case(runs, artifact_signals):
    """Add one artifact signal to each run, then apply an average reference and 8-30 Hz."""
    parts = []
    for run, artifact_signal in zip(runs, artifact_signals, strict=True):
        signal = run.signal + artifact_signal
        starts, labels = find_cued_windows(run)
        filtered = apply_band_pass(signal - signal.mean(axis=0), 8, 30).astype(np.float32)
        is_contaminated = extract_windows(artifact_signal.any(axis=0), starts).any(axis=1)
        parts.append((extract_windows(filtered, starts), labels, is_contaminated))
    return Case(*map(np.concatenate, zip(*parts, strict=True)))


def make_recorded_case(runs):
    return make_case(runs, [np.zeros_like(run.signal) for run in runs])


def make_artifact_case(runs, seed):
    """Add muscle bursts of 40-200 µV and pops of 200-2,000 µV to a tenth of the windows."""
    artifact_signals = []
    for index, run in enumerate(runs):
        starts, _ = find_cued_windows(run)
        contaminated, _ = add_artifacts(run, starts / SAMPLE_RATE + 1, [seed, index])
        artifact_signals.append((contaminated.signal - run.signal) / 4)
    return make_case(runs, artifact_signals)


def make_loose_electrode_case(runs, seed):
    """Give one motor channel 5 to 12 times its 8-30 Hz amplitude in the last 25-40 %."""
    rng = np.random.default_rng(seed)
    channel = rng.choice(find_channels(runs[0], MOTOR_CHANNELS))
    lengths = [run.signal.shape[1] for run in runs]
    referenced = runs[0].signal[channel] - runs[0].signal.mean(axis=0)
    baseline_std = apply_band_pass(referenced, 8, 30).std()
    artifact_signal = np.zeros((len(runs[0].signal), sum(lengths)))
    sample_count = round(rng.uniform(0.25, 0.4) * sum(lengths))
    noise = apply_band_pass(rng.standard_normal(sample_count), 8, 30)
    noise_std = baseline_std * rng.uniform(5, 12)
    artifact_signal[channel, -sample_count:] = noise / noise.std() * noise_std
    return make_case(runs, np.split(artifact_signal, np.cumsum(lengths)[:-1], axis=1))


def make_class_artifact_case(runs, seed):
    """Add muscle activity of 100-300 µV near one ear, throughout 30 % of the left-hand trials."""
    rng = np.random.default_rng(seed)
    channel_names = ["t7", "c5", "ft7", "tp7", "fc5", "cp5", "c3", "fc3", "cp3"]
    topography = np.array([[1, 0.6, 0.6, 0.6, 0.5, 0.5, 0.3, 0.25, 0.25]]).T
    artifact_signals = []
    for run in runs:
        artifact_signal = np.zeros_like(run.signal)
        left_starts = [round(e.time * SAMPLE_RATE) for e in run.events if e.name == "T1"]
        channels = find_channels(run, channel_names)
        for start in rng.choice(left_starts, round(0.3 * len(left_starts)), replace=False):
            burst = apply_band_pass(rng.standard_normal(4 * SAMPLE_RATE), 20, 75)
            burst = burst[: artifact_signal.shape[1] - start]
            gain = rng.uniform(100, 300) / burst.std()
            artifact_signal[channels, start : start + len(burst)] = topography * burst * gain
        artifact_signals.append(artifact_signal)
    return make_case(runs, artifact_signals)


def extract_blink_windows(runs):
    """Return notch-filtered one-second windows without `EYE_CHANNELS`, and their labels.

    A formula on Fp1 and Fp2 gives the labels: `BLINK` for a peak of 120 µV or more, `CLEAN` for
    a peak-to-peak amplitude under 70 µV, and `AMBIGUOUS` otherwise.
    """
    half_second = SAMPLE_RATE // 2
    windows = []
    labels = []
    for run in runs:
        sample_count = np.flatnonzero(run.signal.any(axis=0))[-1] + 1
        signal = run.signal[:, :sample_count]
        starts = np.arange(0, sample_count - SAMPLE_RATE + 1, SAMPLE_RATE)
        eog = apply_band_pass(signal[find_channels(run, ["fp1", "fp2"])].mean(axis=0), 0.5, 8)
        peaks, _ = find_peaks(eog, prominence=120, width=(None, half_second), wlen=2 * SAMPLE_RATE)
        segments = np.lib.stride_tricks.sliding_window_view(
            extract_windows(eog, starts), half_second, axis=1
        )
        run_labels = np.where(np.ptp(segments, axis=2).max(axis=1) >= 70, AMBIGUOUS, CLEAN)
        run_labels[np.isin(starts // SAMPLE_RATE, peaks // SAMPLE_RATE)] = BLINK
        eeg = np.delete(signal, find_channels(run, EYE_CHANNELS), axis=0)
        windows.append(extract_windows(filtfilt(*iirnotch(60, 30, SAMPLE_RATE), eeg), starts))
        labels.append(run_labels)
    return np.concatenate(windows), np.concatenate(labels)
