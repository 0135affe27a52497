"""Simulated blinks, muscle bursts and electrode pops, large enough to corrupt CSP filters."""

from dataclasses import replace

import mne
import numpy as np
from scipy.signal import butter, sosfiltfilt

MUSCLE_CHANNELS = ["t7", "t8", "ft7", "ft8", "f7", "f8", "tp7", "tp8", "o1", "o2"]
SPATIAL_DECAY_METRES = 0.06


def add_artifacts(recording, end_times, seed, fraction=0.1):
    """Add artifacts until `fraction` of the 1 s windows that end at `end_times` overlap one.

    Returns the new recording, and a mask of those windows.
    """
    rng = np.random.default_rng(seed)
    rate = recording.rate
    montage = mne.channels.make_standard_montage("colin27_1005").get_positions()["ch_pos"]
    positions_by_name = {name.lower(): position for name, position in montage.items()}
    positions = np.array([positions_by_name[n.strip(".").lower()] for n in recording.channels])

    def compute_topography(source_channel):
        offsets = positions - positions_by_name[source_channel]
        return np.exp(-np.linalg.norm(offsets, axis=1, keepdims=True) / SPATIAL_DECAY_METRES)

    def draw_amplitude(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    def simulate_blink():
        topography = compute_topography("fp1") + compute_topography("fp2")
        waveform = np.hanning(round(rng.uniform(0.2, 0.4) * rate))
        return draw_amplitude(100, 300) * topography / topography.max() * waveform

    def simulate_muscle_burst():
        taper = np.hanning(round(rng.uniform(0.3, 1) * rate))
        sections = butter(4, [20, 75], "bandpass", fs=rate, output="sos")
        bursts = sosfiltfilt(sections, rng.standard_normal((2, len(taper))))
        source_channels = rng.choice(MUSCLE_CHANNELS, 2, replace=False)
        topographies = np.hstack([compute_topography(name) for name in source_channels])
        return draw_amplitude(160, 800) * topographies @ (bursts / bursts.std() * taper)

    def simulate_electrode_pop():
        time_constant = rng.uniform(0.03, 0.1) * rate
        decay = np.exp(-np.arange(round(4 * time_constant)) / time_constant)
        topography = np.eye(len(positions))[:, [rng.integers(len(positions))]]
        return rng.choice([-1, 1]) * draw_amplitude(800, 8000) * topography * decay

    simulators = (simulate_blink, simulate_muscle_burst, simulate_electrode_pop)
    cue_times = [event.time for event in recording.events if event.name in ("T1", "T2")]
    signal = recording.signal.copy()
    is_contaminated = np.zeros(len(end_times), bool)
    while is_contaminated.mean() < fraction:
        artifact = simulators[rng.integers(3)]()
        start = round((rng.choice(cue_times) + rng.uniform(0.5, 4)) * rate)
        stop = min(start + artifact.shape[1], signal.shape[1])
        signal[:, start:stop] += artifact[:, : stop - start]
        is_contaminated |= (start / rate < end_times) & (end_times - 1 < stop / rate)
    return replace(recording, signal=signal), is_contaminated
