"""Run a scenario with `[classify]`: pass its source to the model, and publish the decisions."""

import logging
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from .._utils.errors import InputError, prefix_errors
from .._utils.filesystem import open_private
from ..bci.model import Model
from ..bci.online_classifier import Decision, FilteredVector, OnlineClassifier, make_decision
from ..bci.rule_input import GATE_RULE, needs_gate_limits, takes_amplitudes
from ..bci.training import Lda
from ..core import Bounds, PruneOptions, as_table
from ..core.labels import Labels
from ..signal_quality.drift import can_track_drift
from ..stream import Batch, Box, Receiver
from ..stream.protocol.stimulations import ARTIFACT
from .config import FileSource, LslSource, Scenario, SimulatedSource, ZeroMqSource
from .live_page import NO_LIVE_PAGE, LivePage
from .output.decisions import DecisionCounts, DecisionWriter
from .output.methods_text import format_bad_channel
from .output.result import RunResult
from .sources import read_feature_table, read_runs

if TYPE_CHECKING:
    from ..adapters.lsl import Inlet, Outlet
    from ..monitor import Feed

logger = logging.getLogger(__name__)

type DecisionGenerator = Generator[Decision]

REAL_TIME_SPEED = 1.0
# LSL replaces this timestamp by the current time.
LSL_CURRENT_TIME = 0.0


def run_classification(
    scenario: Scenario,
    model: Model,
    decisions_path: Path,
    on_decision: Callable[[Decision], None] | None,
    live_page: LivePage,
) -> RunResult:
    """Write each decision to `decisions_path` as it is made, until the source ends or Ctrl-C."""
    source = scenario.source
    settings = scenario.classify
    assert settings
    if settings.cues and not _is_erp_model(model):
        raise InputError(
            f"classify.cues: cues start the epochs of an ERP, but {settings.model} is no ERP model"
        )
    classifier = OnlineClassifier(
        model, track_drift=settings.follow, cue_names=list(map(str, settings.cues))
    )
    # With ZeroMQ, the page shows the box instead of a feed.
    feed_page = NO_LIVE_PAGE if isinstance(source, ZeroMqSource) else live_page
    page_bounds = _select_page_bounds(model.bounds, model.amplitude_bounds)
    feed_options = PruneOptions(rule=page_bounds.rule, names=page_bounds.names)
    with feed_page.open_feed(settings.model, feed_options) as feed:
        if feed:
            feed.state.is_tracking_drift = settings.follow and can_track_drift(page_bounds)
            classifier.on_filtered = partial(_update_feed, feed, classifier)
        if isinstance(source, ZeroMqSource):
            decisions = _classify_zeromq(source, model, settings.follow, live_page)
        elif isinstance(source, LslSource):
            decisions = _classify_lsl(source, classifier)
        else:
            speed = settings.speed or (REAL_TIME_SPEED if feed else 0.0)
            decisions = _classify_files(source, classifier, speed)
        counts = _publish_decisions(decisions, scenario, model, decisions_path, on_decision)

    if not counts.received_count:
        expected = "epoch after a cue" if _is_erp_model(model) else "vector"
        raise InputError(f"the source ended before it gave one complete {expected}")
    return _make_run_result(counts, classifier, decisions_path)


def _is_erp_model(model: Model) -> bool:
    return model.signal is not None and model.signal.features.is_erp


def _make_run_result(
    counts: DecisionCounts, classifier: OnlineClassifier, decisions_path: Path
) -> RunResult:
    lines = [
        str(counts),
        *(f"bad channel {format_bad_channel(channel)}" for channel in classifier.failed_channels),
        f"wrote {decisions_path}",
    ]
    facts = {
        "received": counts.received_count,
        "kept": counts.kept_count,
        "classes": dict(counts.predicted),
        "scored": counts.scored.total(),
        "accuracy": counts.accuracy,
        "balanced_accuracy": counts.balanced_accuracy,
        "chance": 1 / len(classifier.model.classifier.lda.classes),
        "bad_channels": [channel.to_dict() for channel in classifier.failed_channels],
        "alarms": [alarm.to_dict() for alarm in classifier.alarms],
        "files": {"decisions": decisions_path},
    }
    return RunResult("\n".join(lines), facts)


def _select_page_bounds(bounds: Bounds, amplitude_bounds: Bounds | None) -> Bounds:
    """Return the bounds that the live page draws; it needs one column per channel."""
    if amplitude_bounds and list(amplitude_bounds.names) != list(bounds.names):
        return amplitude_bounds
    return bounds


def _update_feed(feed: Feed, classifier: OnlineClassifier, vector: FilteredVector) -> None:
    time = monotonic() if math.isnan(vector.elapsed_seconds) else vector.elapsed_seconds
    amplitude_bounds = classifier.online_filter.amplitude_bounds
    bounds = _select_page_bounds(classifier.online_filter.bounds, amplitude_bounds)
    values = vector.values[None]
    amplitudes = None if vector.amplitudes is None else vector.amplitudes[None]
    if bounds is amplitude_bounds and amplitudes is not None:
        values, amplitude_bounds = amplitudes, None
    feed.add_gated(
        values,
        np.array([time]),
        np.array([vector.is_accepted]),
        bounds,
        [vector.true_label],
        amplitudes=amplitudes if amplitude_bounds else None,
        amplitude_bounds=amplitude_bounds,
    )
    feed.set_alarms(classifier.bad_channels, classifier.online_filter.active_alarm)


def _publish_decisions(
    decisions: DecisionGenerator,
    scenario: Scenario,
    model: Model,
    decisions_path: Path,
    on_decision: Callable[[Decision], None] | None,
) -> DecisionCounts:
    """Send each decision to the CSV file, the LSL outlet and `on_decision`, and count them."""
    classes = model.classifier.lda.classes.tolist()
    outlet = None
    if scenario.output.lsl:
        from ..adapters.lsl import Outlet

        outlet = Outlet(scenario.output.lsl, classes)
    has_lsl_clock = isinstance(scenario.source, LslSource)

    counts = DecisionCounts()
    writer = None
    with closing(decisions), suppress(KeyboardInterrupt), ExitStack() as stack:
        for decision in decisions:
            # Open the file lazily, so that a run that fails at once keeps the previous results.
            if writer is None:
                file = stack.enter_context(
                    open(
                        decisions_path,
                        "w",
                        buffering=1,
                        encoding="utf-8",
                        newline="",
                        opener=open_private,
                    )
                )
                writer = DecisionWriter(file, classes, include_cue=decision.cue is not None)
            counts.add_decision(decision)
            writer.write_decision(decision)
            if outlet:
                _send_decision(
                    outlet, decision, decision.time if has_lsl_clock else LSL_CURRENT_TIME
                )
            if on_decision:
                on_decision(decision)
    return counts


def _send_decision(outlet: Outlet, decision: Decision, timestamp: float) -> None:
    outlet.send_marker(ARTIFACT if decision.label is None else decision.label, timestamp)
    if decision.probabilities is not None:
        outlet.send_vector(decision.probabilities, timestamp)


def _classify_files(
    source: FileSource | SimulatedSource, classifier: OnlineClassifier, speed: float
) -> DecisionGenerator:
    signal_settings = classifier.model.signal
    if signal_settings:
        for name, recording in read_runs(source, signal_settings.features):
            with prefix_errors(name):
                yield from classifier.replay_recording(recording, speed)
    elif isinstance(source, SimulatedSource):
        raise InputError(
            "classify.model: the model was trained on precomputed features, and cannot read EEG"
        )
    else:
        for path in source.paths:
            yield from _classify_table(source, path, classifier)


def _classify_table(
    source: FileSource, path: str, classifier: OnlineClassifier
) -> Iterator[Decision]:
    bounds = classifier.model.bounds
    file = read_feature_table(source, path, bounds.names)
    with prefix_errors(path):
        # `check` validates the table's columns against the model's.
        values = bounds.check(as_table(file.values, file.names)).table.to_array()
    row_count = len(values)
    times = np.full(row_count, np.nan) if file.times is None else file.times
    labels = Labels.from_values(
        [None] * row_count if file.labels is None else file.labels, row_count
    )
    # The code of a missing label is -1, which selects the trailing None.
    true_labels = np.array([*labels.classes, None], object)[labels.codes].tolist()
    for vector, time, true_label in zip(values, times.tolist(), true_labels, strict=True):
        yield classifier.classify_vector(vector, time, time - times[0], true_label)


def _classify_lsl(source: LslSource, classifier: OnlineClassifier) -> DecisionGenerator:
    from ..adapters.lsl import Inlet

    if _is_erp_model(classifier.model) and not source.markers:
        raise InputError("source.markers: name the LSL stream whose cues begin the epochs")
    signal = classifier.model.signal
    needs_eeg = signal is not None
    channels = signal.features.channels if signal else []
    inlet = Inlet(source.stream, source.markers, eeg=needs_eeg, wait=source.wait, channels=channels)
    with prefix_errors(source.stream):
        if needs_eeg:
            yield from _classify_lsl_eeg(inlet, source.trigger, classifier)
        else:
            yield from _classify_lsl_features(inlet, source.trigger, classifier)


def _classify_lsl_eeg(
    inlet: Inlet, trigger: str | int, classifier: OnlineClassifier
) -> Iterator[Decision]:
    extractor = classifier.window_extractor
    assert extractor
    extractor.start_segment(inlet.rate, inlet.channels, inlet.events)
    for values, timestamps in inlet.iter_chunks(trigger):
        if inlet.after_dropout:
            extractor.start_segment(inlet.rate, inlet.channels, inlet.events)
        yield from classifier.classify_chunk(values.T, timestamps)


def _classify_lsl_features(
    inlet: Inlet, trigger: str | int, classifier: OnlineClassifier
) -> Iterator[Decision]:
    feature_count = len(classifier.model.bounds.names)
    if len(inlet.channels) != feature_count:
        raise InputError(
            f"the stream has {len(inlet.channels)} features, but the model has {feature_count}"
        )
    start_time = None
    for values, timestamps in inlet.iter_chunks(trigger):
        if start_time is None:
            start_time = timestamps[0]
        for vector, time in zip(values, timestamps.tolist(), strict=True):
            yield classifier.classify_vector(vector, time, time - start_time, truth=None)


def _classify_zeromq(
    source: ZeroMqSource, model: Model, track_drift: bool, live_page: LivePage
) -> DecisionGenerator:
    """Serve a box in gate mode, whose own `OnlineFilter` checks the vectors, until Ctrl-C."""
    bounds = model.bounds
    if model.signal:
        settings = model.signal.features
        if settings.csp or settings.is_erp or takes_amplitudes(bounds.rule, settings):
            raise InputError("classify.model: this model needs EEG, and ZeroMQ carries features")
        if needs_gate_limits(bounds):
            raise InputError(
                "classify.model: this model rejects artifacts by their amplitude in the EEG, and "
                f'ZeroMQ carries features; train it with prune.rule = "{GATE_RULE}"'
            )
    with (
        Box(source.port, gate=bounds, follow=track_drift and can_track_drift(bounds)) as box,
        live_page.watch_box(box.port),
        Receiver(port=box.port) as receiver,
    ):
        logger.info("Classifying the vectors sent to port %d, until Ctrl-C.", box.port)
        while True:
            yield from _classify_gate_output(receiver.passed(), model.classifier.lda)


def _classify_gate_output(batch: Batch, lda: Lda) -> list[Decision]:
    """Return a decision for each passed or dropped vector of `batch`, in order of arrival."""
    decision_by_index = {}
    for drop in batch.dropped:
        time = np.nan if drop.time is None else drop.time
        decision_by_index[drop.index] = Decision(time, drop.label, reason=drop.reason)
    for row, index in enumerate(batch.index.tolist()):
        time = np.nan if batch.times is None else float(batch.times[row])
        true_label = None if batch.labels is None else batch.labels[row]
        decision_by_index[index] = make_decision(lda, batch.values[row], time, true_label)
    return [decision_by_index[index] for index in sorted(decision_by_index)]
