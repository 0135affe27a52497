"""A trained model, with everything needed to classify a new stream, and its JSON file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import field

from .._utils.errors import InputError
from .._utils.filesystem import write_atomically
from .._utils.types import FloatArray, PathLike
from .._utils.versioning import VERSION, VersionedFile, decode_versioned_json
from ..core import Bounds
from .features import FeatureSettings, Hertz
from .rule_input import get_rule_columns
from .training import Lda

FORMAT_NAME = "outlierbox-model"
FORMAT_VERSION = 3
JSON_NULL = msgspec.Raw(b"null")
# Relative. XDF files store the measured sampling rate, which differs slightly from the nominal.
RATE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Classifier:
    """LDA, optionally preceded by CSP.

    Attributes
    ----------
    lda : Lda
    filters : ndarray, shape (filters, channels), or None
        With CSP filters, `lda` takes the power of each row of `filters @ window`.
    """

    lda: Lda
    filters: FloatArray | None = None


class SignalSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a model converts EEG to feature vectors.

    Attributes
    ----------
    rate : float
        The sampling rate, in Hz.
    features : FeatureSettings
        Its `channels` lists every channel that the model uses.
    """

    rate: Hertz = field(name="rate")
    features: FeatureSettings = field(name="features")

    def require_rate(self, rate: float) -> None:
        """Raise `ValueError` unless `rate`, in Hz, matches the model's."""
        if not math.isclose(rate, self.rate, rel_tol=RATE_TOLERANCE):
            raise InputError(f"the signal is sampled at {rate:g} Hz, expected {self.rate:g} Hz")


@dataclass(frozen=True, eq=False)
class ChannelBaseline:
    """Statistics of the channels in the calibration, before re-referencing.

    Attributes
    ----------
    log_powers : ndarray, shape (channels,)
        The reference against which a channel is detected as bad.
    covariance : ndarray, shape (channels, channels)
        Of the filtered signal, in µV²; used to interpolate a bad channel.
    """

    log_powers: FloatArray
    covariance: FloatArray


@dataclass(frozen=True, eq=False)
class Model:
    """A classifier with the bounds that gate its input.

    Attributes
    ----------
    classifier : Classifier
    bounds : Bounds
        The limits that the rule estimated in training. The input of the LDA must pass through
        `bounds.transform` if `bounds.repairs`. If `cv` selected no limits and the model has no
        `amplitude_bounds`, the limits of `auto` precede it.
    signal : SignalSettings or None
        None for a model that was trained on precomputed features.
    amplitude_bounds : Bounds or None
        Additional limits on each channel's amplitude, in µV. None without `signal`, or if the
        rule of `bounds` includes `amplitude`.
    channel_baseline : ChannelBaseline or None
        None without `signal`, and in version-1 files.
    """

    classifier: Classifier
    bounds: Bounds
    signal: SignalSettings | None = None
    amplitude_bounds: Bounds | None = None
    channel_baseline: ChannelBaseline | None = None

    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically.
        """
        encoded = msgspec.json.encode(_make_stored_model(self))
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.format(encoded) + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> Model:
        """Read a model file of version 1 to 3. Loading executes no code.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        Model

        Raises
        ------
        ValueError
            If the file is not a valid model file, or has a newer version.
        OSError
            If the file cannot be read.
        """
        try:
            return _decode_model(Path(path).read_bytes())
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: not a readable model file: {error}") from None


class _StoredModel(VersionedFile, forbid_unknown_fields=True):
    """The schema of a model file. The fields with a default were added in version 2.

    Version 3 added `signal.features.bands`, and `bounds` that repair the input of the LDA.
    """

    signal: SignalSettings | None = field(name="signal")
    bounds: msgspec.Raw = field(name="bounds")
    filters: list[list[float]] | None = field(name="filters")
    classes: Annotated[list[int | str], msgspec.Meta(min_length=2)] = field(name="classes")
    weights: list[list[float]] = field(name="weights")
    biases: list[float] = field(name="biases")
    amplitude_bounds: msgspec.Raw = field(name="amplitude_bounds", default=JSON_NULL)
    log_powers: list[float] | None = field(name="levels", default=None)
    covariance: list[list[float]] | None = field(name="covariance", default=None)
    release: str | None = field(name="outlierbox", default=None)


def _make_stored_model(model: Model) -> _StoredModel:
    lda = model.classifier.lda
    filters = model.classifier.filters
    stored = _StoredModel(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        signal=model.signal,
        bounds=msgspec.Raw(model.bounds.to_json()),
        filters=None if filters is None else filters.tolist(),
        classes=lda.classes.tolist(),
        weights=lda.weights.tolist(),
        biases=lda.biases.tolist(),
        release=VERSION,
    )
    if model.amplitude_bounds:
        stored.amplitude_bounds = msgspec.Raw(model.amplitude_bounds.to_json())
    if model.channel_baseline:
        stored.log_powers = model.channel_baseline.log_powers.tolist()
        stored.covariance = model.channel_baseline.covariance.tolist()
    return stored


def _decode_model(text: bytes) -> Model:
    stored = decode_versioned_json(text, _StoredModel, FORMAT_NAME, FORMAT_VERSION)
    settings = stored.signal.features if stored.signal else FeatureSettings()
    bounds = Bounds.from_json(bytes(stored.bounds))
    amplitude_bounds = None
    if stored.amplitude_bounds != JSON_NULL:
        amplitude_bounds = Bounds.from_json(bytes(stored.amplitude_bounds))

    column_count = len(bounds.names)
    if not column_count:
        raise InputError("bounds.names is empty")
    if stored.signal:
        if list(bounds.names) != get_rule_columns(bounds.rule, settings):
            raise InputError("bounds.names differs from signal.features.channels or its features")
        column_count = len(settings.channels)
    if amplitude_bounds and list(amplitude_bounds.names) != settings.channels:
        raise InputError("amplitude_bounds.names differs from signal.features.channels")

    classifier = _decode_classifier(stored, settings, column_count)
    baseline = None
    if stored.log_powers is not None:
        baseline = ChannelBaseline(
            _parse_matrix("levels", [stored.log_powers], 1, column_count)[0],
            _parse_matrix("covariance", stored.covariance or [], column_count, column_count),
        )
    return Model(classifier, bounds, stored.signal, amplitude_bounds, baseline)


def _decode_classifier(
    stored: _StoredModel, settings: FeatureSettings, column_count: int
) -> Classifier:
    class_count = len(stored.classes)
    if len(set(stored.classes)) < class_count or len(set(map(type, stored.classes))) > 1:
        raise InputError("classes must be distinct, and all integers or all text")
    if len(stored.biases) != class_count:
        raise InputError(f"the file has {len(stored.biases)} biases for {class_count} classes")
    filters = _parse_matrix("filters", stored.filters or [], settings.csp, column_count)
    feature_count = settings.csp or column_count * settings.features_per_channel
    weights = _parse_matrix("weights", stored.weights, class_count, feature_count)
    lda = Lda(np.array(stored.classes), weights, np.array(stored.biases))
    return Classifier(lda, filters if settings.csp else None)


def _parse_matrix(
    key: str, rows: list[list[float]], row_count: int, column_count: int
) -> FloatArray:
    if len(rows) != row_count or any(len(row) != column_count for row in rows):
        raise InputError(f"{key} must be {row_count} rows of {column_count} numbers")
    return np.array(rows)
