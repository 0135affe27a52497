"""Feature settings and feature extraction: band powers, or the time course of an ERP."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import field

from .._utils.errors import InputError
from .._utils.types import FloatArray, IndexArray
from ..core.labels import Label
from ..recording import Event
from .channels import normalize_channel_name

type DurationSeconds = Annotated[float, msgspec.Meta(ge=0.001, le=600)]
type OffsetSeconds = Annotated[float, msgspec.Meta(ge=-600, le=600)]
type Hertz = Annotated[float, msgspec.Meta(gt=0, le=1e6)]

NO_TRIAL = -1
"""The trial index of a window that lies outside every trial."""

ERP_BINS_PER_SECOND = 32
ERP_DEFAULTS: dict[str, Any] = {"reference": "none", "band": (1.0, 30.0), "start": 0.0, "stop": 0.8}
BAND_POWER_KEYS = ("window", "step", "power", "csp", "bands")
MAX_BAND_COUNT = 64

# Two names of one class that are closer in time are one cue that was recorded twice. The stimuli
# of an ERP can follow each other within 0.1 s, so its limit is about one frame of a display.
DUPLICATE_CUE_SECONDS = {"power": 0.1, "erp": 0.015}

# Tolerances for floating-point error: in sums of settings, and in timestamps rounded to 1 µs.
SETTING_TOLERANCE = 1e-9
TIMESTAMP_TOLERANCE_SECONDS = 5e-7


class FeatureSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[features]` table of a scenario, which model files also store.

    The defaults are those for band power; a scenario with `kind = "erp"` uses `ERP_DEFAULTS`.

    Attributes
    ----------
    cues : list or dict
        The names of the events that start a trial, or a mapping from those to class labels.
    channels : list of str
        The channels to use; empty for all.
    reference : {"average", "none"}
    band : tuple of float
        The edges of the Butterworth band-pass filter, in Hz.
    order : int
        The order of that filter.
    start, stop : float
        The interval after the cue in which windows lie, in seconds.
    window, step : float
        The length of a band-power window and the time between two, in seconds.
    power : {"log", "raw"}
        Whether to take the natural logarithm of the power in µV².
    csp : int
        The number of CSP filters; 0 for none.
    kind : {"power", "erp"}
    bands : list of tuple of float
        The bands of a filter bank, in Hz. If there are any, they replace `band`.
    """

    cues: list[str | int] | dict[str, str | int] = field(name="cues", default_factory=list)
    channels: list[str] = field(name="channels", default_factory=list)
    reference: Literal["average", "none"] = field(name="reference", default="average")
    band: tuple[Hertz, Hertz] = field(name="band", default=(8.0, 30.0))
    order: Annotated[int, msgspec.Meta(ge=1, le=12)] = field(name="order", default=4)
    start: OffsetSeconds = field(name="start", default=0.5)
    stop: OffsetSeconds = field(name="stop", default=4.0)
    window: DurationSeconds = field(name="window", default=1.0)
    step: DurationSeconds = field(name="step", default=0.25)
    power: Literal["log", "raw"] = field(name="power", default="log")
    csp: Annotated[int, msgspec.Meta(ge=0)] = field(name="csp", default=0)
    kind: Literal["power", "erp"] = field(name="kind", default="power")
    bands: Annotated[list[tuple[Hertz, Hertz]], msgspec.Meta(max_length=MAX_BAND_COUNT)] = field(
        name="bands", default_factory=list
    )

    def __post_init__(self) -> None:
        # Each message starts with its key, to which the scenario loader prepends the table name.
        if self.band[0] >= self.band[1]:
            raise InputError(f"band: expected [low, high] in Hz, got {list(self.band)}")
        for band in self.bands:
            if band[0] >= band[1]:
                raise InputError(f"bands: expected [low, high] in Hz, got {list(band)}")
            if self.bands.count(band) > 1:
                raise InputError(f"bands: {list(band)} is given twice")
        if self.bands and (self.csp or self.is_erp):
            raise InputError("bands: a filter bank cannot be combined with csp or an ERP")
        if self.is_erp and self.stop <= self.start:
            raise InputError(
                f"stop: must be greater than start = {self.start:g}, got {self.stop:g}"
            )
        if self.start + self.window_seconds > self.stop + SETTING_TOLERANCE:
            raise InputError(
                f"window: {self.window:g} s does not fit between "
                f"start = {self.start:g} and stop = {self.stop:g}"
            )
        if len(set(map(normalize_channel_name, self.channels))) < len(self.channels):
            raise InputError(f"channels: a channel is named twice in {self.channels}")

    @property
    def is_erp(self) -> bool:
        """Whether the features are the time course of one epoch per cue."""
        return self.kind == "erp"

    @property
    def window_seconds(self) -> float:
        """The length of a band-power window, or of an ERP epoch."""
        return self.stop - self.start if self.is_erp else self.window

    @property
    def window_offsets(self) -> FloatArray:
        """The start of each window of a trial, in seconds after the cue."""
        slack_seconds = self.stop - self.start - self.window_seconds
        step_count = math.floor(slack_seconds / self.step + SETTING_TOLERANCE)
        return self.start + self.step * np.arange(step_count + 1.0)

    @property
    def features_per_channel(self) -> int:
        """The number of values that one channel adds to a feature vector."""
        if self.is_erp:
            return max(round(self.window_seconds * ERP_BINS_PER_SECOND), 1)
        return len(self.bands) or 1

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature before CSP, such as "Oz", "Oz 12-14 Hz" or "Oz 308 ms"."""
        suffixes = [f" {low:g}-{high:g} Hz" for low, high in self.bands] or [""]
        if self.is_erp:
            edges_ms = 1e3 * np.linspace(self.start, self.stop, self.features_per_channel + 1)
            suffixes = [f" {round(start_ms)} ms" for start_ms in edges_ms[:-1]]
        return [channel + suffix for channel in self.channels for suffix in suffixes]

    @property
    def cue_classes(self) -> Mapping[str, Label]:
        """The class label of each cue name. The labels are all integers or all strings."""
        labels = self.cues if isinstance(self.cues, dict) else {str(cue): cue for cue in self.cues}
        if all(isinstance(label, int) for label in labels.values()):
            return labels
        return {cue: str(label) for cue, label in labels.items()}

    def select_cues(self, events: Iterable[Event]) -> list[Event]:
        """Return the `events` that start a trial, in time order, without duplicates."""
        cue_classes = self.cue_classes
        latest_by_class: dict[Label, Event] = {}
        cues = []
        for cue in sorted(event for event in events if event.name in cue_classes):
            latest = latest_by_class.get(cue_classes[cue.name], cue)
            if latest.name == cue.name or cue.time - latest.time > DUPLICATE_CUE_SECONDS[self.kind]:
                latest_by_class[cue_classes[cue.name]] = cue
                cues.append(cue)
        return cues

    def label_windows(
        self, end_times: FloatArray, events: Iterable[Event]
    ) -> tuple[list[Label | None], IndexArray]:
        """Assign each window to the latest trial that contains it.

        Parameters
        ----------
        end_times : ndarray, shape (windows,)
            In seconds, on the clock of `events`.
        events : iterable of Event
            Those that are not cues are ignored.

        Returns
        -------
        labels : list
            The class of each window; None outside trials.
        trial_indices : ndarray, shape (windows,)
            The index of its cue in time order; `NO_TRIAL` outside trials.
        """
        cue_classes = self.cue_classes
        cues = self.select_cues(events)
        # The trailing NaN is the onset for index -1, that is, before the first cue.
        onsets = np.array([*(cue.time for cue in cues), np.nan])
        latest_onsets = end_times - self.start - self.window_seconds + TIMESTAMP_TOLERANCE_SECONDS
        trial_indices = onsets[:-1].searchsorted(latest_onsets, "right") - 1
        in_trial = end_times - onsets[trial_indices] <= self.stop + TIMESTAMP_TOLERANCE_SECONDS
        trial_indices[~in_trial] = NO_TRIAL
        labels = [
            None if index == NO_TRIAL else cue_classes[cues[index].name] for index in trial_indices
        ]
        return labels, trial_indices

    def extract_features(
        self,
        windows: Sequence[FloatArray],
        filters: FloatArray | None = None,
        residual_factor: FloatArray | None = None,
    ) -> FloatArray:
        """Compute one feature vector per window.

        Parameters
        ----------
        windows : sequence of ndarray, each of shape (channels, samples)
            Filtered and re-referenced, in µV. With `bands`, (channels, bands, samples).
        filters, residual_factor : ndarray, optional
            See `compute_band_powers`. An ERP uses neither.

        Returns
        -------
        ndarray, shape (windows, features)
        """
        if self.is_erp:
            return compute_erp_means(windows, self.features_per_channel)
        return compute_band_powers(windows, self.power, filters, residual_factor)


def compute_band_powers(
    windows: Sequence[FloatArray],
    scale: str,
    filters: FloatArray | None = None,
    residual_factor: FloatArray | None = None,
) -> FloatArray:
    """Compute the mean square of each channel, or of each spatial filter's output.

    Parameters
    ----------
    windows : sequence of ndarray, each of shape (channels, samples)
        Or (channels, bands, samples), without `filters`.
    scale : {"log", "raw"}
        Whether to take the natural logarithm.
    filters : ndarray, shape (filters, channels), optional
    residual_factor : ndarray, shape (channels, bad channels), optional
        That of a `ChannelInterpolator`. Its power is added to each window's.

    Returns
    -------
    ndarray, shape (windows, channels × bands, or filters)
        Non-finite for a flat or invalid window, which the rule then discards.
    """

    def square_outputs(signal: FloatArray) -> FloatArray:
        return np.square(signal if filters is None else filters @ signal)

    with np.errstate(all="ignore"):
        powers = np.array([square_outputs(window).mean(axis=-1).ravel() for window in windows])
        if residual_factor is not None:
            residual_powers = square_outputs(residual_factor).sum(axis=1)
            powers += residual_powers.repeat(powers.shape[1] // len(residual_powers))
        return np.log(powers) if scale == "log" else powers


def compute_erp_means(epochs: Sequence[FloatArray], bin_count: int) -> FloatArray:
    """Average each channel in `bin_count` time bins; return (epochs, channels × bin_count)."""
    bin_edges = np.linspace(0, epochs[0].shape[1], bin_count + 1).round().astype(int)
    sums = np.array([np.add.reduceat(epoch, bin_edges[:-1], axis=1) for epoch in epochs])
    means: FloatArray = sums / np.diff(bin_edges)
    return means.reshape(len(epochs), -1)
