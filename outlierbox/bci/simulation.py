"""Simulated EEG, for the demo and for scenarios that need no recording.

Imagining one hand attenuates the contralateral mu and beta rhythms, a mental task raises frontal
theta, and a rare target evokes a P300. Background activity, alpha and artifacts are independent
of the class. Signals are in µV. The output for a seed depends on the order of the random draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import cycle, islice

import numpy as np

from .._utils.types import Array, BoolArray, FloatArray
from ..recording import Event, Recording
from .features import FeatureSettings
from .windows import extract_cued_windows

SAMPLE_RATE = 128.0
LEAD_IN_SECONDS = 2
TRIAL_SECONDS = 6.0
# The interval after the cue during which the task modulates a rhythm.
TASK_START_SECONDS = 0.4
TASK_STOP_SECONDS = 4.0
FLASH_INTERVAL_SECONDS = 0.6
TARGET_FRACTION = 1 / 6
HEADBAND_TRIAL_COUNT = 80
HEADBAND_BLINKS_PER_MINUTE = 8
# The distance over which a source's gain falls by a factor of e.
GAIN_DECAY_CM = 6
# Centimetres to the right of, and in front of, the vertex.
ELECTRODE_POSITIONS = {
    "Fp1": (-4, 13),
    "Fp2": (4, 13),
    "F3": (-5.5, 7),
    "F4": (5.5, 7),
    "T7": (-14, 0),
    "C3": (-7, 0),
    "Cz": (0, 0),
    "C4": (7, 0),
    "T8": (14, 0),
    "P3": (-5.5, -7),
    "P4": (5.5, -7),
    "Oz": (0, -14),
}
EYE_POSITION = (0, 15)
FRONTAL_THETA_POSITION = (0, 10)
P300_POSITION = (0, -5)
HEADBAND_SETTINGS = FeatureSettings(
    cues=["rest", "task"],
    channels=["T7", "Fp1", "Fp2", "T8"],
    reference="none",
    band=(2.0, 30.0),
    power="raw",
)


class _Artifact(Enum):
    BLINK = auto()  # 70-190 µV at Fp1
    LARGE_BLINK = auto()  # 105-285 µV at Fp1
    MUSCLE_BURST = auto()
    ELECTRODE_POP = auto()


_MIXED_ARTIFACTS = (
    _Artifact.BLINK,
    _Artifact.MUSCLE_BURST,
    _Artifact.BLINK,
    _Artifact.ELECTRODE_POP,
)


@dataclass(frozen=True)
class SimulatedFeatures:
    """The band powers of a simulated recording.

    Attributes
    ----------
    values : ndarray, shape (windows, channels)
    labels, groups, times : ndarray, shape (windows,)
        The class, trial index and end time in seconds of each window.
    names : list of str
        The channel names.
    contaminated : ndarray of bool, shape (windows,)
        Whether the window overlaps an artifact.
    """

    values: FloatArray
    labels: Array
    groups: Array
    times: FloatArray
    names: list[str]
    contaminated: BoolArray


def simulate_motor_imagery(seed: int = 0, trial_count: int = 80) -> tuple[Recording, BoolArray]:
    """Return a recording with the cues `left` and `right`, and its per-sample artifact mask."""
    generator = _SignalGenerator(seed, trial_count * TRIAL_SECONDS + LEAD_IN_SECONDS)
    cues = generator.make_cues(["left", "right"], trial_count)
    signal = generator.make_background()
    for channel, contralateral_hand in ("C3", "right"), ("C4", "left"):
        envelope = np.ones(generator.sample_count)
        for cue in cues:
            mean_attenuation = 0.4 if cue.name == contralateral_hand else 0.1
            envelope[_get_task_slice(cue)] -= generator.rng.normal(mean_attenuation, 0.12)
        mu = 11 * generator.make_rhythm(peak_hz=11, bandwidth_hz=1)
        beta = 5 * generator.make_rhythm(peak_hz=21, bandwidth_hz=2.5)
        signal += _compute_gains(ELECTRODE_POSITIONS[channel]) * envelope * (mu + beta)
    artifact_mask = generator.add_artifacts(signal, _MIXED_ARTIFACTS, trial_count // 2)
    return Recording(signal, SAMPLE_RATE, list(ELECTRODE_POSITIONS), cues), artifact_mask


def simulate_oddball(seed: int = 0, trial_count: int = 600) -> tuple[Recording, BoolArray]:
    """Return a recording with the cues `target` and `nontarget`, and its artifact mask."""
    generator = _SignalGenerator(seed, trial_count * FLASH_INTERVAL_SECONDS + 2 * LEAD_IN_SECONDS)
    rng = generator.rng
    is_target = rng.permutation(trial_count) < trial_count * TARGET_FRACTION
    onset_times = LEAD_IN_SECONDS + FLASH_INTERVAL_SECONDS * np.arange(trial_count)
    onsets = np.rint(onset_times * SAMPLE_RATE).astype(int)
    signal = generator.make_background() / 2
    response_times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    for onset in onsets[is_target]:
        latency = rng.normal(0.35, 0.03)
        amplitude = rng.normal(28, 6)
        waveform = np.exp(-0.5 * ((response_times - latency) / 0.07) ** 2)
        response = amplitude * _compute_gains(P300_POSITION) * waveform
        signal[:, onset : onset + len(waveform)] += response
    cue_names = np.where(is_target, "target", "nontarget").tolist()
    cues = list(map(Event, (onsets / SAMPLE_RATE).tolist(), cue_names, strict=True))
    artifact_mask = generator.add_artifacts(signal, _MIXED_ARTIFACTS, trial_count // 15)
    return Recording(signal, SAMPLE_RATE, list(ELECTRODE_POSITIONS), cues), artifact_mask


def simulate_headband_features(seed: int = 0) -> SimulatedFeatures:
    """Return the raw 2–30 Hz power of four channels, in trials of `rest` and `task` with blinks.

    The task raises theta on the forehead. Blinks are largest there too, so no linear combination
    of these channels cancels them.
    """
    task_seconds = HEADBAND_TRIAL_COUNT * TRIAL_SECONDS
    generator = _SignalGenerator(seed, task_seconds + LEAD_IN_SECONDS)
    cues = generator.make_cues(["rest", "task"], HEADBAND_TRIAL_COUNT)
    envelope = np.ones(generator.sample_count)
    for cue in cues:
        mean_increase = 0.7 if cue.name == "task" else 0
        envelope[_get_task_slice(cue)] += generator.rng.normal(mean_increase, 0.1)
    signal = generator.make_background() / 2
    theta = generator.make_rhythm(peak_hz=6.5, bandwidth_hz=2, modulation_depth=0.1)
    signal += 10 * _compute_gains(FRONTAL_THETA_POSITION) * envelope * theta
    blink_count = round(task_seconds * HEADBAND_BLINKS_PER_MINUTE / 60)
    artifact_mask = generator.add_artifacts(signal, [_Artifact.LARGE_BLINK], blink_count)
    recording = Recording(signal, SAMPLE_RATE, list(ELECTRODE_POSITIONS), cues)
    return extract_simulated_features(recording, artifact_mask, HEADBAND_SETTINGS)


def extract_simulated_features(
    recording: Recording, artifact_mask: BoolArray, settings: FeatureSettings
) -> SimulatedFeatures:
    """Extract the cued windows' features, and mark the windows that overlap `artifact_mask`."""
    windows = extract_cued_windows(recording, settings)
    window_length = round(settings.window_seconds * recording.rate)
    ends = np.rint(windows.end_times * recording.rate).astype(int)
    return SimulatedFeatures(
        values=settings.extract_features(windows.signals),
        labels=windows.labels,
        groups=windows.trial_indices,
        times=windows.end_times,
        names=settings.channels or recording.channels,
        contaminated=np.array([artifact_mask[end - window_length : end].any() for end in ends]),
    )


class _SignalGenerator:
    """Generates the components of one recording from one random stream."""

    def __init__(self, seed: int, duration_seconds: float) -> None:
        self.rng = np.random.default_rng(seed)
        self.sample_count = round(duration_seconds * SAMPLE_RATE)
        self._frequencies = np.fft.rfftfreq(self.sample_count, 1 / SAMPLE_RATE)

    def make_cues(self, names: Sequence[str], trial_count: int) -> list[Event]:
        """Return one cue per trial, with the `names` balanced and shuffled."""
        shuffled = self.rng.permutation(np.resize(names, trial_count))
        return [
            Event(LEAD_IN_SECONDS + TRIAL_SECONDS * index, str(name))
            for index, name in enumerate(shuffled)
        ]

    def make_background(self) -> FloatArray:
        """Return sensor noise, pink noise from 24 random sources, and occipital alpha."""
        signal = self.rng.normal(0, 1.5, (len(ELECTRODE_POSITIONS), self.sample_count))
        pink_spectrum = 1 / np.sqrt(np.maximum(self._frequencies, 0.5))
        for position in self.rng.uniform(-13, 13, (24, 2)):
            signal += 12 * _compute_gains(position) * self._make_noise(pink_spectrum)
        alpha = self.make_rhythm(peak_hz=10, bandwidth_hz=0.8)
        signal += 15 * _compute_gains(ELECTRODE_POSITIONS["Oz"]) * alpha
        return signal

    def make_rhythm(
        self, peak_hz: float, bandwidth_hz: float, modulation_depth: float = 0.25
    ) -> FloatArray:
        """Return narrow-band noise with a slow log-normal amplitude modulation."""
        envelope = np.exp(modulation_depth * self._make_noise(np.exp(-self._frequencies / 0.2)))
        spectrum = np.exp(-0.5 * ((self._frequencies - peak_hz) / bandwidth_hz) ** 2)
        return self._make_noise(spectrum) * envelope

    def add_artifacts(
        self, signal: FloatArray, kinds: Sequence[_Artifact], count: int
    ) -> BoolArray:
        """Add `count` artifacts in place, cycling through `kinds`; return the affected samples."""
        artifact_mask = np.zeros(self.sample_count, bool)
        for kind in islice(cycle(kinds), count):
            artifact = _make_artifact(kind, self.rng)
            start = self.rng.integers(self.sample_count - artifact.shape[1])
            end = start + artifact.shape[1]
            signal[:, start:end] += artifact
            artifact_mask[start:end] = True
        return artifact_mask

    def _make_noise(self, amplitude_spectrum: FloatArray) -> FloatArray:
        """Return Gaussian noise with unit variance and the given spectral shape."""
        white_spectrum = np.fft.rfft(self.rng.standard_normal(self.sample_count))
        noise = np.fft.irfft(white_spectrum * amplitude_spectrum, self.sample_count)
        return np.asarray(noise / noise.std())


def _get_task_slice(cue: Event) -> slice:
    start = round((cue.time + TASK_START_SECONDS) * SAMPLE_RATE)
    stop = round((cue.time + TASK_STOP_SECONDS) * SAMPLE_RATE)
    return slice(start, stop)


def _make_artifact(kind: _Artifact, rng: np.random.Generator) -> FloatArray:
    """Return one artifact, shape (channels, samples)."""
    match kind:
        case _Artifact.BLINK | _Artifact.LARGE_BLINK:
            waveform = np.hanning(round(rng.uniform(0.2, 0.4) * SAMPLE_RATE)) ** 2
            scale = 1.5 if kind is _Artifact.LARGE_BLINK else 1
            return scale * rng.uniform(150, 400) * _compute_gains(EYE_POSITION) * waveform
        case _Artifact.MUSCLE_BURST:
            taper = np.hanning(round(rng.uniform(0.3, 1) * SAMPLE_RATE))
            burst = np.diff(rng.standard_normal(len(taper) + 1)) * taper
            amplitude = rng.uniform(60, 200)
            position = ELECTRODE_POSITIONS[rng.choice(["T7", "T8"])]
            return amplitude * _compute_gains(position) * burst
        case _Artifact.ELECTRODE_POP:
            pop = np.zeros((len(ELECTRODE_POSITIONS), round(0.3 * SAMPLE_RATE)))
            decay = np.exp(-np.arange(pop.shape[1]) / (0.06 * SAMPLE_RATE))
            amplitude = rng.choice([-1, 1]) * rng.uniform(200, 1500)
            pop[rng.integers(len(ELECTRODE_POSITIONS))] = amplitude * decay
            return pop


def _compute_gains(source_position: Array | tuple[float, float]) -> FloatArray:
    """Return the gain from a source to each electrode, shape (channels, 1)."""
    offsets = np.subtract(list(ELECTRODE_POSITIONS.values()), source_position)
    gains: FloatArray = np.exp(-np.linalg.norm(offsets, axis=1, keepdims=True) / GAIN_DECAY_CM)
    return gains
