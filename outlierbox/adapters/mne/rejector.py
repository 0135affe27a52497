"""Fit limits on MNE's `Epochs`, and drop or interpolate what exceeds them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._utils.errors import InputError, InvalidParameterError
from ..._utils.types import FloatArray
from ...core import Bounds, RuleLike, Verdict, as_rule
from ...core.epochs import EpochMeasure, compute_amplitudes, get_event_names
from ...core.pruning import detect_outliers
from ...core.summary import PruningWarning
from ...core.table import ColumnName, Table, as_table, find_column_index
from .bad_channels import find_bad_channels
from .interpolation import interpolate_channels, require_positions
from .log_builder import build_reject_log
from .picking import (
    find_channel_indices,
    get_data,
    get_recording_rate,
    get_units,
    load_epochs,
    pick_channels,
    require_epochs,
)
from .reject_log import ChannelLabel, RejectLog
from .verdict import EpochVerdict, extend_verdict

# Resampling a recording moves its events by up to one sample.
ONSET_TOLERANCE_SECONDS = 0.02


class EpochRejector:
    """Fit amplitude limits on some epochs, and apply them to any epochs, as autoreject does.

    No method changes the epochs that it is given.

    Parameters
    ----------
    rule : Rule or str, default "amplitude"
        The event names are its labels. A fixed limit is in MNE's units, so ±100 µV is
        `"amplitude:peak=100e-6"`.
    picks : str or list, default "data"
        The channels to evaluate, as MNE accepts them. A type excludes `epochs.info["bads"]`.
    per_class : bool, default False
        Estimate the limits within each event type.
    interpolate : bool, default False
        Keep an epoch in which few EEG or MEG channels exceed their limits, and interpolate those
        channels. This needs channel positions.

    Attributes
    ----------
    bad_channels_ : dict of str to str
        The channels that are "flat", "noisy" or "non-finite" throughout the training epochs. They
        cost no epochs: `transform` interpolates them, or else adds them to `info["bads"]`.
    threshes_ : dict of str to float
        Each evaluated channel's upper limit, in MNE's units.
    verdict_ : Verdict
        The rule's decision on the training epochs, before interpolation. It holds the `bounds`.
    """

    bad_channels_: dict[str, str]
    threshes_: dict[str, float]
    verdict_: EpochVerdict

    def __init__(
        self,
        rule: RuleLike = "amplitude",
        picks: Any = "data",
        per_class: bool = False,
        interpolate: bool = False,
    ) -> None:
        self.rule = rule
        self.picks = picks
        self.per_class = per_class
        self.interpolate = interpolate

    def __repr__(self) -> str:
        return (
            f"EpochRejector(rule={self.rule!r}, picks={self.picks!r}, "
            f"per_class={self.per_class}, interpolate={self.interpolate})"
        )

    def fit(self, epochs: Any) -> Self:
        """Find the bad channels, and fit the limits of the others.

        Parameters
        ----------
        epochs : mne.Epochs
            Preloaded or not. Its own `reject` and `flat` criteria are applied first.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `epochs` is not `mne.Epochs` or is empty, `rule` is invalid, `picks` selects no good
            channel, or `interpolate` is set and a channel has no position.

        Warns
        -----
        PruningWarning
            If a channel is bad, most epochs are dropped, or the drops follow one channel or class.
        """
        self._fit_and_warn(load_epochs(epochs))
        return self

    def get_reject_log(self, epochs: Any) -> RejectLog:
        """Decide which epochs to drop and which channels to interpolate, without doing so.

        Parameters
        ----------
        epochs : mne.Epochs
            It must have the fitted channels, in any order.

        Returns
        -------
        RejectLog
        """
        epochs = load_epochs(epochs)
        return build_reject_log(epochs, self._check(epochs), self.interpolate)

    def transform(
        self, epochs: Any, return_log: bool = False, reject_log: RejectLog | None = None
    ) -> Any:
        """Return a copy of `epochs` without its bad epochs, and with channels interpolated.

        Parameters
        ----------
        epochs : mne.Epochs
            It must have the fitted channels, in any order.
        return_log : bool, default False
            Also return the log.
        reject_log : RejectLog, optional
            Apply this log of the same epochs, which may have been edited, instead of the limits.

        Returns
        -------
        cleaned_epochs : mne.Epochs
            Its `drop_log` names the channels that caused each drop.
        reject_log : RejectLog
            Only with `return_log`.
        """
        require_epochs(epochs)
        cleaned_epochs = epochs.copy() if epochs.preload else load_epochs(epochs)
        if reject_log is None:
            verdict = self._check(cleaned_epochs)
            reject_log = build_reject_log(cleaned_epochs, verdict, self.interpolate)
            _issue_warnings(verdict, reject_log, stacklevel=3)
        apply_reject_log(cleaned_epochs, reject_log)
        return (cleaned_epochs, reject_log) if return_log else cleaned_epochs

    def fit_transform(self, epochs: Any, return_log: bool = False) -> Any:
        """Call `fit` and then `transform`, whose parameters and results these are."""
        epochs = load_epochs(epochs)
        return self.transform(epochs, return_log, self._fit_and_warn(epochs))

    def _fit_and_warn(self, epochs: Any) -> RejectLog:
        verdict = fit_verdict(epochs, self.rule, self.picks, self.per_class)
        names = _get_channel_names(verdict.bounds)
        if self.interpolate:
            require_positions(epochs, names)
        self.verdict_ = verdict
        self.bad_channels_ = dict(verdict.bad_channels)
        limits = zip(names, verdict.bounds.high.tolist(), strict=True)
        self.threshes_ = {name: limit for name, limit in limits if name not in self.bad_channels_}
        reject_log = build_reject_log(epochs, verdict, self.interpolate)
        _issue_warnings(verdict, reject_log, stacklevel=4)
        return reject_log

    def _check(self, epochs: Any) -> EpochVerdict:
        if not hasattr(self, "verdict_"):
            raise InputError("this EpochRejector is not fitted; call fit first")
        bounds = self.verdict_.bounds
        names = _get_channel_names(bounds)
        amplitudes = _compute_amplitudes(epochs, names, bounds.epoch_measure)
        # A channel that was marked bad after fitting gets a typical amplitude, so that it passes.
        ignored_names = set(epochs.info["bads"]).difference(pick_channels(epochs, self.picks))
        is_ignored = np.isin(names, list(ignored_names))
        if is_ignored.any():
            training_amplitudes = self.verdict_.table.to_array()[self.verdict_.keep]
            amplitudes[:, is_ignored] = np.median(training_amplitudes[:, is_ignored], axis=0)
        verdict = bounds.check(_make_table(amplitudes, names), labels=get_event_names(epochs))
        return extend_verdict(epochs, verdict, self.bad_channels_, ignored_names)


def drop_outliers(
    epochs: Any, rule: RuleLike = "amplitude", *, picks: Any = "data", per_class: bool = False
) -> Verdict:
    """Drop, in place, the epochs that `EpochRejector.fit_transform` would drop.

    Afterwards, `epochs.drop_log` names the channels that caused each drop, and
    `epochs.info["bads"]` includes the channels that are flat or noisy throughout.

    Parameters
    ----------
    epochs : mne.Epochs
        Preloaded or not. Its own `reject` and `flat` criteria are applied first.
    rule, picks, per_class
        See `EpochRejector`.

    Returns
    -------
    Verdict
        One row per epoch that was present before the drop, and one column per picked channel.
        Amplitudes are in MNE's units: V for EEG.

    Raises
    ------
    ValueError
        If `epochs` is not `mne.Epochs`, `rule` is invalid, or `picks` selects no good channel.
    """
    loaded_epochs = load_epochs(epochs)
    verdict = fit_verdict(loaded_epochs, rule, picks, per_class)
    reject_log = build_reject_log(loaded_epochs, verdict, interpolate=False)
    _issue_warnings(verdict, reject_log, stacklevel=3)
    if not epochs.preload:
        epochs.drop_bad(verbose=False)
    apply_reject_log(epochs, reject_log)
    return verdict


def fit_verdict(
    epochs: Any, rule: RuleLike, picks: Any, per_class: bool, exempt: Sequence[ColumnName] = ()
) -> EpochVerdict:
    """Fit `rule` to the picked channels of preloaded `epochs`, except bad and `exempt` ones."""
    rule = as_rule(rule)
    names = pick_channels(epochs, picks)
    if not len(epochs):
        raise InputError("epochs is empty; epochs.drop_log gives the reasons")
    exempt_names = [names[find_column_index(names, name)] for name in exempt]
    evaluated_names = [name for name in names if name not in exempt_names]
    bad_channels = find_bad_channels(epochs, evaluated_names)
    if len(bad_channels) == len(evaluated_names):
        raise InputError(f"every channel of picks={picks!r} is flat, non-finite or exempt")
    verdict = detect_outliers(
        _make_table(_compute_amplitudes(epochs, names, rule.epoch_measure), names),
        rule,
        labels=get_event_names(epochs),
        per_class=per_class,
        exempt=[*bad_channels, *exempt_names],
        units=get_units(epochs, names),
    )
    return extend_verdict(epochs, verdict, bad_channels)


def check_epochs(epochs: Any, bounds: Bounds) -> EpochVerdict:
    """Apply saved `bounds` to the channels of preloaded `epochs` that they name."""
    names = _get_channel_names(bounds)
    table = _make_table(_compute_amplitudes(epochs, names, bounds.epoch_measure), names)
    verdict = bounds.check(table, labels=get_event_names(epochs))
    return extend_verdict(epochs, verdict, {})


def apply_reject_log(epochs: Any, reject_log: RejectLog) -> None:
    """Interpolate channels, mark bad channels and drop epochs in place, as the log says."""
    if not isinstance(reject_log, RejectLog):
        problem = f"must be a RejectLog, got {type(reject_log).__name__}"
        raise InvalidParameterError("reject_log", problem)
    if not _matches_epochs(reject_log, epochs):
        problem = "was made from other epochs or channels; call get_reject_log on these epochs"
        raise InvalidParameterError("reject_log", problem)
    bad_epochs = np.asarray(reject_log.bad_epochs, bool)
    names = np.array(epochs.ch_names)
    is_interpolated = (reject_log.labels == ChannelLabel.INTERPOLATED) & ~bad_epochs[:, None]
    if is_interpolated.any():
        is_evaluated = ~np.isnan(reject_log.labels).all(axis=0)
        interpolate_channels(epochs, names[is_evaluated].tolist(), is_interpolated[:, is_evaluated])
    epochs.info["bads"] += [
        name
        for name in reject_log.bad_channels
        if name not in epochs.info["bads"]
        and not is_interpolated[~bad_epochs, epochs.ch_names.index(name)].all()
    ]
    # `Epochs.drop` takes one reason for all epochs and copies the data at each call, so it is
    # called once and the log is replaced afterwards.
    drop_log = list(epochs.drop_log)
    for row in np.flatnonzero(bad_epochs).tolist():
        reasons = reject_log.get_faulty_channels(row) or [reject_log.causes[row] or "USER"]
        drop_log[epochs.selection[row]] = tuple(reasons)
    if bad_epochs.any():
        epochs.drop(bad_epochs, verbose=False)
        epochs.drop_log = tuple(drop_log)


def _matches_epochs(reject_log: RejectLog, epochs: Any) -> bool:
    """Compare channels and events, but not signals, which ICA or a filter may have changed."""
    onsets = epochs.events[:, 0] / get_recording_rate(epochs)
    return (
        reject_log.ch_names == epochs.ch_names
        and np.array_equal(reject_log.selection, epochs.selection)
        and reject_log.event_names == get_event_names(epochs)
        and np.allclose(reject_log.onsets, onsets, rtol=0, atol=ONSET_TOLERANCE_SECONDS)
    )


def _get_channel_names(bounds: Bounds) -> list[str]:
    return list(map(str, bounds.names))


def _compute_amplitudes(epochs: Any, names: list[str], measure: EpochMeasure) -> FloatArray:
    return compute_amplitudes(get_data(epochs), measure)[:, find_channel_indices(epochs, names)]


def _make_table(amplitudes: FloatArray, names: list[str]) -> Table:
    return replace(as_table(amplitudes, names), is_epochs=True)


def _issue_warnings(verdict: EpochVerdict, reject_log: RejectLog, stacklevel: int) -> None:
    """Warn about the epochs that are dropped, and not about those that interpolation keeps."""
    for message in replace(verdict, keep=~reject_log.bad_epochs).summary().warnings:
        warnings.warn(message, PruningWarning, stacklevel=stacklevel)
