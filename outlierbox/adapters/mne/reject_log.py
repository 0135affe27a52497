"""The record of which epochs were dropped and which channels were interpolated."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.lib.npyio import NpzFile

from ..._utils.errors import InputError, prefix_errors, translate_read_errors
from ..._utils.filesystem import write_atomically
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import BoolArray, FloatArray, IndexArray, PathLike
from ..._utils.versioning import VERSION, VersionedFile, decode_versioned_json
from ...core.epochs import EpochMeasure
from .interpolation import MAX_INTERPOLATED_FRACTION

with require_extra("eeg"):
    import mne

FORMAT_NAME = "outlierbox-reject-log"
FORMAT_VERSION = 1
CAUSE_DESCRIPTIONS = {
    "amplitude": "excessive amplitude",
    "eye": "eye artifacts",
    "flat": "flat signal",
    "non-finite": "non-finite samples",
    "mahalanobis": "their Mahalanobis distance",
    "mislabelled": "a disputed label",
    "": "manual rejection",
}


class ChannelLabel(IntEnum):
    """The values of `RejectLog.labels`, which are those of autoreject."""

    GOOD = 0
    BAD = 1
    INTERPOLATED = 2


class DroppedSignal(NamedTuple):
    """The channel that exceeds its limits most in a dropped epoch. Values are in `unit`."""

    row: int
    channel: str
    unit: str
    low: float
    high: float
    values: list[float]


class _Header(VersionedFile):
    """The JSON text that a stored log holds beside its arrays."""

    bad_channels: dict[str, str] = msgspec.field(name="bad_channels")
    rule: str = msgspec.field(name="rule")
    epoch_measure: EpochMeasure = msgspec.field(name="epoch_measure")
    per_class: bool = msgspec.field(name="per_class")
    interpolate: bool = msgspec.field(name="interpolate")
    recording_rate: float = msgspec.field(name="recording_rate")
    meas_date: datetime | None = msgspec.field(name="meas_date")
    event_names: list[str] = msgspec.field(name="event_names")
    causes: list[str] = msgspec.field(name="causes")
    reasons: list[str] = msgspec.field(name="reasons")
    # The row, channel and unit of each row of the array "signals": low, high, then the values.
    signal_sources: list[tuple[int, str, str]] = msgspec.field(name="signal_sources")


_ARRAY_KEYS = ("bad_epochs", "labels", "selection", "onsets", "times")
_HEADER_KEYS = _Header.__struct_fields__[2:-1]


@dataclass(repr=False, eq=False, kw_only=True)
class RejectLog:
    """What `EpochRejector` decided for each epoch and channel, and why.

    To overrule a decision, edit `bad_epochs` or `labels`, and pass the log to `transform`.

    Attributes
    ----------
    bad_epochs : ndarray of bool, shape (epoch_count,)
        True for each dropped epoch.
    labels : ndarray, shape (epoch_count, channel_count)
        0 for good, 1 for bad, 2 for bad and interpolated, and NaN for not evaluated.
    ch_names : list of str
        All channels of the epochs.
    bad_channels : dict of str to str
        The cause for each channel that is faulty throughout the training epochs.
    selection : ndarray of int, shape (epoch_count,)
        Each epoch's index in `drop_log`.
    onsets : ndarray, shape (epoch_count,)
        The time of each epoch's event in seconds, counted from sample 0 as MNE's events are.
    event_names, causes, reasons : list of str
        One per epoch. A cause is "amplitude", "eye", "flat", "non-finite" or the name of a rule,
        and a reason gives the channels, amplitudes and limits. Both are "" for a clean epoch.
    """

    bad_epochs: BoolArray
    labels: FloatArray
    ch_names: list[str]
    bad_channels: dict[str, str]
    selection: IndexArray
    onsets: FloatArray
    event_names: list[str]
    causes: list[str]
    reasons: list[str]
    rule: str
    epoch_measure: EpochMeasure
    per_class: bool
    interpolate: bool
    recording_rate: float
    times: FloatArray
    meas_date: datetime | None
    dropped_signals: list[DroppedSignal]

    def __repr__(self) -> str:
        return (
            f"<RejectLog: {np.count_nonzero(self.bad_epochs):,} of {len(self.bad_epochs):,} epochs "
            f"dropped, {np.count_nonzero(self._count_interpolated()):,} interpolated; "
            f"bad channels: {', '.join(self.bad_channels) or 'none'}>"
        )

    def get_faulty_channels(self, row: int) -> list[str]:
        """Return the channels outside their limits in epoch `row`, without `bad_channels`."""
        names = [self.ch_names[index] for index in np.flatnonzero(self.labels[row] > 0)]
        return [name for name in names if name not in self.bad_channels]

    def to_pandas(self) -> Any:
        """Return a table with one row per epoch.

        Returns
        -------
        pandas.DataFrame
            Indexed by `epoch`, the index in `drop_log`. The columns are `onset` in seconds,
            `event`, `dropped`, `interpolated_count`, `cause`, `channels` and `reason`.
        """
        with require_extra("eeg"):
            import pandas as pd

        columns = {
            "onset": self.onsets,
            "event": self.event_names,
            "dropped": self.bad_epochs,
            "interpolated_count": self._count_interpolated(),
            "cause": self.causes,
            "channels": [", ".join(self.get_faulty_channels(i)) for i in range(len(self.labels))],
            "reason": self.reasons,
        }
        return pd.DataFrame(columns, index=pd.Index(self.selection, name="epoch"))

    def to_annotations(self, first_samp: int = 0) -> Any:
        """Return a `BAD_<cause>` annotation for each dropped epoch, to add to the recording.

        Parameters
        ----------
        first_samp : int, default 0
            `raw.first_samp`. As in `mne.annotations_from_events`, it is needed only if the
            recording has no measurement date.

        Returns
        -------
        mne.Annotations
        """
        rows = np.flatnonzero(self.bad_epochs)
        start_seconds = 0 if self.meas_date else first_samp / self.recording_rate
        return mne.Annotations(
            self.onsets[rows] + self.times[0] - start_seconds,
            self.times[-1] - self.times[0],
            [f"BAD_{self.causes[row] or 'manual'}" for row in rows],
            orig_time=self.meas_date,
        )

    def format_methods(self) -> str:
        """Return a paragraph for the methods section of a paper, with the counts of this log."""
        measure = "peak-to-peak" if self.epoch_measure == "peak_to_peak" else "peak"
        channel_count = np.count_nonzero(~np.isnan(self.labels).all(axis=0))
        sentences = [
            f"Epochs were screened with outlierbox {VERSION}, by applying the rule {self.rule} to "
            f"the {measure} amplitude of each of {channel_count} channels"
            f"{', with separate limits for each event type' if self.per_class else ''}."
        ]
        if self.bad_channels:
            channels = ", ".join(f"{name}: {cause}" for name, cause in self.bad_channels.items())
            action = "interpolated" if self.interpolate else "marked as bad"
            sentences.append(f"Channels that were faulty throughout ({channels}) were {action}.")
        if self.interpolate:
            counts = self._count_interpolated()
            counts = counts[counts > 0]
            mean = f", with a mean of {counts.mean():.1f} channels" if len(counts) else ""
            sentences.append(
                f"Where at most {MAX_INTERPOLATED_FRACTION:.0%} of the channels were outside their "
                f"limits, those were interpolated with MNE-Python {mne.__version__} "
                f"({len(counts):,} of the epochs{mean})."
            )
        cause_counts = Counter(self.causes[row] for row in np.flatnonzero(self.bad_epochs))
        details = ", ".join(
            f"{count:,} for {CAUSE_DESCRIPTIONS.get(cause, cause)}"
            for cause, count in cause_counts.most_common()
        )
        dropped_count = cause_counts.total()
        sentences.append(
            f"Of {len(self.bad_epochs):,} epochs, {dropped_count:,} "
            f"{'was' if dropped_count == 1 else 'were'} rejected"
            + (f" ({dropped_count / len(self.bad_epochs):.1%}): {details}." if details else ".")
        )
        return " ".join(sentences)

    def plot(
        self,
        orientation: Literal["vertical", "horizontal"] = "vertical",
        *,
        show: bool = True,
        ax: Any = None,
    ) -> Any:
        """Plot the labels of all epochs and channels, and dropped signals against their limits.

        Parameters
        ----------
        orientation : {"vertical", "horizontal"}, default "vertical"
            The direction of the epoch axis.
        show : bool, default True
            Display the figure.
        ax : matplotlib.axes.Axes, optional
            Draw only the labels, into these axes.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from .plotting import plot_reject_log

        return plot_reject_log(self, orientation, show, ax)

    def save(self, fname: PathLike, overwrite: bool = False) -> None:
        """Write the log as an `.npz` file, which `autoreject.read_reject_log` also reads.

        Parameters
        ----------
        fname : str or path-like
        overwrite : bool, default False
            Replace an existing file.

        Raises
        ------
        FileExistsError
            If `fname` exists and `overwrite` is False.
        """
        if not overwrite and Path(fname).exists():
            raise FileExistsError(f"{fname} exists; pass overwrite=True to replace it")
        header = _Header(
            FORMAT_NAME,
            FORMAT_VERSION,
            **{key: getattr(self, key) for key in _HEADER_KEYS},
            signal_sources=[(item.row, item.channel, item.unit) for item in self.dropped_signals],
        )
        arrays = {key: getattr(self, key) for key in (*_ARRAY_KEYS, "ch_names")}
        arrays["signals"] = [[item.low, item.high, *item.values] for item in self.dropped_signals]
        arrays["header"] = msgspec.json.encode(header, enc_hook=str)
        with write_atomically(fname) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, fname: PathLike) -> Self:
        """Read a log that `save` wrote.

        Parameters
        ----------
        fname : str or path-like

        Returns
        -------
        RejectLog

        Raises
        ------
        ValueError
            If the file is not such a log, or has a newer format version.
        """
        with prefix_errors(fname):
            with (
                translate_read_errors("a reject log"),
                Path(fname).open("rb") as file,
            ):
                arrays: dict[str, Any] = dict(NpzFile(file, allow_pickle=False))
            if not arrays.keys() >= {*_ARRAY_KEYS, "ch_names", "signals", "header"}:
                raise InputError("the file was not written by outlierbox's RejectLog.save")
            text = arrays["header"].tobytes()
            header = decode_versioned_json(text, _Header, FORMAT_NAME, FORMAT_VERSION)
            signals = zip(header.signal_sources, arrays["signals"].tolist(), strict=True)
            return cls(
                **{key: arrays[key] for key in _ARRAY_KEYS},
                **{key: getattr(header, key) for key in _HEADER_KEYS},
                ch_names=arrays["ch_names"].tolist(),
                dropped_signals=[
                    DroppedSignal(*source, low, high, values)
                    for source, (low, high, *values) in signals
                ],
            )

    def _count_interpolated(self) -> IndexArray:
        """Count the interpolated channels of each kept epoch, without `bad_channels`."""
        labels = self.labels[:, ~np.isin(self.ch_names, list(self.bad_channels))]
        return np.where(self.bad_epochs, 0, (labels == ChannelLabel.INTERPOLATED).sum(axis=1))
