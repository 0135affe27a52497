"""Apply a trained model to a stream. A vector that the online filter rejects gets no class."""

import logging
import math
import textwrap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep
from typing import NamedTuple

import numpy as np

from .._utils.arrays import make_slices
from .._utils.formatting import capitalize_first, escape_control_characters
from .._utils.types import Array, FloatArray
from ..core import as_rule
from ..core.labels import Label
from ..recording import Event, Recording
from ..signal_quality.alarms import Alarm
from ..signal_quality.channel_monitor import BadChannel
from ..signal_quality.online_filter import FilterResult, OnlineFilter
from .dataset import get_marked_channels
from .model import Model
from .online_windows import OnlineWindowExtractor
from .rule_input import takes_amplitudes, takes_csp_outputs, takes_lda_input
from .training import Lda

logger = logging.getLogger(__name__)

# The chunk size of a replay that runs as fast as possible. It does not affect the decisions.
UNTHROTTLED_CHUNK_SECONDS = 10
MAX_PRINTED_REASON_LENGTH = 80


@dataclass(frozen=True)
class Decision:
    """The classification of one vector, or its rejection.

    Attributes
    ----------
    time : float
        The vector's time or the window's end, in seconds on the source's clock; NaN if unknown.
    truth : int, str or None
        The true class, if the source gives one.
    label : int, str or None
        The predicted class; None if the vector was rejected.
    probabilities : ndarray, shape (classes,), or None
        In the order of `model.classifier.lda.classes`; None if the vector was rejected.
    reason : str
        Why the vector was rejected; otherwise empty.
    cue : str or None
        The name of the event that started an ERP epoch.
    """

    time: float
    truth: Label | None
    label: Label | None = None
    probabilities: FloatArray | None = None
    reason: str = ""
    cue: str | None = None

    def __str__(self) -> str:
        prefix = "" if np.isnan(self.time) else f"{self.time:9.2f} s  "
        if self.cue is not None:
            prefix += f"after {escape_control_characters(self.cue)}: "
        if self.probabilities is None:
            reason = textwrap.shorten(self.reason, MAX_PRINTED_REASON_LENGTH)
            return f"{prefix}rejected: {escape_control_characters(reason)}"
        return f"{prefix}{escape_control_characters(self.label)} {self.probabilities.max():.0%}"


def make_decision(
    lda: Lda, vector: Array, time: float, truth: Label | None, cue: str | None = None
) -> Decision:
    """Classify a `vector` that the online filter has accepted."""
    # The filter does not check exempt columns.
    if not np.isfinite(vector).all():
        return Decision(time, truth, reason="a feature is NaN or infinite", cue=cue)
    return Decision(time, truth, lda.predict(vector).item(), lda.predict_proba(vector), cue=cue)


class FilteredVector(NamedTuple):
    """A vector as the online filter saw it. `elapsed_seconds` is NaN without a clock."""

    values: Array
    elapsed_seconds: float
    is_accepted: bool
    true_label: Label | None
    amplitudes: Array | None = None


class OnlineClassifier:
    """Filters and classifies feature vectors, chunks of EEG, or a replayed recording.

    Parameters
    ----------
    model : Model
    track_drift : bool
        Whether the limits follow slow drift, if the model's rule supports that.
    cue_names : collection of str
        The events that start an ERP epoch; by default the model's cues.

    Attributes
    ----------
    online_filter : OnlineFilter
    window_extractor : OnlineWindowExtractor or None
        None for a model that was trained on precomputed features.
    alarms : list of Alarm
        Every rejection alarm that has been raised.
    on_filtered : callable or None
        Set it to be called with each `FilteredVector`, before the decision is returned.
    """

    def __init__(
        self, model: Model, *, track_drift: bool = True, cue_names: Collection[str] = ()
    ) -> None:
        self.model = model
        self.online_filter = OnlineFilter(
            model.bounds, track_drift=track_drift, amplitude_bounds=model.amplitude_bounds
        )
        self.alarms: list[Alarm] = []
        self.on_filtered: Callable[[FilteredVector], None] | None = None
        self.window_extractor: OnlineWindowExtractor | None = None
        if model.signal:
            self.window_extractor = OnlineWindowExtractor(
                model.signal, model.bounds.epoch_measure, model.channel_baseline, cue_names
            )

    @property
    def bad_channels(self) -> list[BadChannel]:
        """The channels that are bad now."""
        return self.window_extractor.bad_channels if self.window_extractor else []

    @property
    def failed_channels(self) -> list[BadChannel]:
        """Every channel that has been bad at any time."""
        return self.window_extractor.failed_channels if self.window_extractor else []

    def classify_vector(
        self, values: Array, time: float, elapsed_seconds: float, truth: Label | None
    ) -> Decision:
        """Classify one feature vector. `time` and `elapsed_seconds` are NaN without a clock."""
        result = self.online_filter.filter_vector(values, elapsed_seconds)
        self._report_filter_result(
            result, FilteredVector(values, elapsed_seconds, not result.reason, truth)
        )
        if result.reason:
            return Decision(time, truth, reason=result.reason)
        return make_decision(self.model.classifier.lda, result.values, time, truth)

    def classify_chunk(self, samples: FloatArray, timestamps: FloatArray) -> Iterator[Decision]:
        """Classify each window that `samples`, shape (channels, samples), complete.

        `window_extractor.start_segment` must have been called.
        """
        assert self.window_extractor and self.model.signal
        settings = self.model.signal.features
        classifier = self.model.classifier
        rule = as_rule(self.model.bounds.rule)
        rule_filters = classifier.filters if takes_csp_outputs(rule, settings) else None
        for window in self.window_extractor.add_chunk(samples, timestamps):
            extract = partial(
                settings.extract_features, [window.signal], residual_factor=window.residual_factor
            )
            values = (
                window.amplitudes if takes_amplitudes(rule, settings) else extract(rule_filters)[0]
            )
            is_muted = np.isin(range(len(settings.channels)), window.interpolated_columns)
            # The columns of a channel are adjacent; a CSP output belongs to no channel.
            columns_per_channel = len(values) // len(is_muted) if rule_filters is None else 0
            result = self.online_filter.filter_vector(
                values,
                window.elapsed_seconds,
                amplitudes=window.amplitudes,
                muted_columns=np.flatnonzero(is_muted.repeat(columns_per_channel)).tolist(),
                muted_channels=window.interpolated_columns,
                unusable_reason=window.unusable_reason,
            )
            time = window.end_time
            truth = window.true_label
            filtered = FilteredVector(
                values, window.elapsed_seconds, not result.reason, truth, window.amplitudes
            )
            self._report_filter_result(result, filtered)
            if result.reason:
                yield Decision(time, truth, reason=result.reason, cue=window.cue)
            else:
                vector = result.values if takes_lda_input(rule) else extract(classifier.filters)[0]
                yield make_decision(classifier.lda, vector, time, truth, window.cue)

    def replay_recording(self, recording: Recording, speed: float = 0.0) -> Iterator[Decision]:
        """Classify `recording` as a stream. A `speed` of 1 is real time, and 0 is unthrottled."""
        assert self.window_extractor and self.model.signal
        settings = self.model.signal.features
        rate = recording.rate
        replay_start = monotonic()
        chunk_length = round((settings.step if speed else UNTHROTTLED_CHUNK_SECONDS) * rate)
        marked_channels = get_marked_channels(recording)
        pauses = set(recording.pauses)
        events: list[Event] = []
        for segment_start, segment in recording.stretches():
            # A trial continues after missing samples, but not after a pause.
            follows_pause = round(segment_start * rate) in pauses
            min_cue_time = math.inf if follows_pause else segment_start - settings.stop
            events = [event for event in events if event.time > min_cue_time]
            events += [Event(segment_start + time, name) for time, name in segment.events]
            self.window_extractor.start_segment(
                rate, segment.channels, events, recording.bad_spans, marked_channels
            )
            timestamps = segment_start + np.arange(segment.signal.shape[1]) / rate
            for chunk in make_slices(len(timestamps), chunk_length):
                if speed:
                    due_time = replay_start + timestamps[chunk][-1] / speed
                    sleep(max(due_time - monotonic(), 0))
                yield from self.classify_chunk(segment.signal[:, chunk], timestamps[chunk])

    def _report_filter_result(self, result: FilterResult, vector: FilteredVector) -> None:
        """Log and record the alarms of `result`, and call `on_filtered`."""
        for alarm in result.alarms:
            logger.warning("%s.", escape_control_characters(capitalize_first(alarm.message)))
            if alarm.active:
                self.alarms.append(alarm)
        if self.on_filtered:
            self.on_filtered(vector)
