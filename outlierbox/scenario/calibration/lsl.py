"""Record a calibration from LSL, through a journal that survives a crash."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..._utils.errors import InputError, prefix_errors
from ..._utils.filesystem import hold_lock
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray
from ...bci.dataset import resolve_signal_settings
from ...bci.features import NO_TRIAL, FeatureSettings
from ...bci.online_windows import OnlineWindowExtractor
from ...bci.rule_input import CSP_TRAINING_RULE, get_rule_columns, takes_amplitudes
from ...core import as_rule, detect_outliers
from ..config import LslSource, Scenario
from ..live_page import LivePage
from .lsl_journal import LslJournal
from .session_files import save_eeg_session, save_vector_session

if TYPE_CHECKING:
    from ...adapters.lsl import Inlet

logger = logging.getLogger(__name__)

type ChunkObserver = Callable[[FloatArray, FloatArray], None]
"""Called with each chunk's values, shape (samples, channels), and timestamps."""

JOURNAL_FILE_NAME = "calibration.journal"
# An older journal is saved but not resumed. A box uses the same interval.
MAX_RESUME_AGE_SECONDS = 300


def record_lsl_calibration(scenario: Scenario, output_directory: Path, live_page: LivePage) -> Path:
    """Record until the trigger, Ctrl-C or the end of a stream; return the session file's path."""
    source = scenario.source
    settings = scenario.features
    assert isinstance(source, LslSource) and settings
    is_eeg = source.carries == "eeg"
    if is_eeg:
        # Saving the session needs MNE, so fail now rather than after it.
        with require_extra("eeg"):
            import mne  # noqa: F401
    from ...adapters.lsl import Inlet

    journal_path = output_directory / JOURNAL_FILE_NAME
    lock_error = f"another run is recording into {output_directory}; use another output directory"
    with hold_lock(output_directory / ".lock", lock_error):
        journal = LslJournal.read_file(journal_path) if journal_path.exists() else None
        recovered_path = None
        if journal and journal.sample_count:
            with prefix_errors(journal_path):
                recovered_path = _save_session(journal, settings, output_directory)
            logger.warning(
                "Saved the calibration that an earlier run left unfinished as %s.", recovered_path
            )
        try:
            inlet = Inlet(
                source.stream,
                source.markers,
                eeg=is_eeg,
                wait=source.wait,
                channels=settings.channels,
            )
        except BaseException:
            journal_path.unlink(missing_ok=True)  # or the next run would save it a second time
            raise

        if journal and recovered_path and _can_resume(journal, inlet):
            recovered_path.unlink()
            logger.warning("The stream is the same, so that calibration resumes instead.")
        else:
            journal = LslJournal.create_file(
                journal_path, inlet.uid, source.carries, inlet.rate, inlet.channels
            )
        with _open_chunk_observer(scenario, inlet, live_page) as observe_chunk:
            logger.info(
                "Recording %s until the marker %s, or Ctrl-C.", source.stream, source.trigger
            )
            _record_chunks(inlet, source.trigger, journal, observe_chunk)
        session_path = None
        if journal.sample_count:
            session_path = _save_session(journal, settings, output_directory)
        journal_path.unlink()

    if session_path is None:
        raise InputError(f"the LSL stream {source.stream!r} sent no samples")
    return session_path


def _can_resume(journal: LslJournal, inlet: Inlet) -> bool:
    age_seconds = time.time() - journal.path.stat().st_mtime
    return (
        0 <= age_seconds <= MAX_RESUME_AGE_SECONDS
        and journal.header.uid == inlet.uid
        and journal.header.channels == inlet.channels
    )


def _record_chunks(
    inlet: Inlet, trigger: str | int, journal: LslJournal, observe_chunk: ChunkObserver
) -> None:
    recovered_event_count = len(journal.events)

    def append_with_new_events(values: FloatArray, timestamps: FloatArray) -> None:
        written_event_count = len(journal.events) - recovered_event_count
        journal.append_chunk(values, timestamps, inlet.events[written_event_count:])

    with suppress(KeyboardInterrupt):
        for values, timestamps in inlet.iter_chunks(until=trigger):
            append_with_new_events(values, timestamps)
            observe_chunk(values, timestamps)
    append_with_new_events(np.empty(0), np.empty(0))  # the markers after the last chunk


def _save_session(journal: LslJournal, settings: FeatureSettings, directory: Path) -> Path:
    header = journal.header
    times = journal.times
    if header.carries == "eeg":
        from ...formats.recordings.assembly import assemble_live_recording

        recording = assemble_live_recording(
            journal.values, times, header.rate, header.channels, journal.events
        )
        return save_eeg_session(directory, recording)
    labels, trial_indices = settings.label_windows(times, journal.events)
    return save_vector_session(
        directory,
        header.channels,
        journal.values,
        labels=np.array(labels, object),
        trials=trial_indices,
        times=times,
    )


@contextmanager
def _open_chunk_observer(
    scenario: Scenario, inlet: Inlet, live_page: LivePage
) -> Iterator[ChunkObserver]:
    """Validate the settings against `inlet`; yield a callback that logs and shows its chunks."""
    source = scenario.source
    settings = scenario.features
    assert isinstance(source, LslSource) and settings
    names = inlet.channels
    options = scenario.prune_options
    rule_columns = names
    extractor = None
    with prefix_errors(source.stream):
        if source.carries == "eeg":
            signal_settings = resolve_signal_settings(settings, inlet.rate, inlet.channels)
            names = signal_settings.features.channels
            rule_columns = get_rule_columns(options.rule, signal_settings.features)
            extractor = OnlineWindowExtractor(signal_settings, as_rule(scenario.rule).epoch_measure)
            extractor.start_segment(inlet.rate, inlet.channels, inlet.events)
        # Applying the rule to no rows checks the column names in it.
        detect_outliers(np.empty((0, len(rule_columns))), options.rule, names=rule_columns)
    if rule_columns != names:  # the page shows channels, so it previews a rule that judges those
        options = replace(options, rule=CSP_TRAINING_RULE if settings.csp else "amplitude")
    rule_takes_amplitudes = takes_amplitudes(options.rule, settings)

    with live_page.open_feed(source.stream, replace(options, names=names)) as feed:

        def observe_features(values: FloatArray, timestamps: FloatArray) -> None:
            if feed:
                labels, trial_indices = settings.label_windows(timestamps, inlet.events)
                rows = np.flatnonzero(trial_indices != NO_TRIAL)
                row_labels = [labels[row] for row in rows]
                feed.add(values[rows], timestamps[rows], row_labels, trial_indices[rows])

        def observe_eeg(values: FloatArray, timestamps: FloatArray) -> None:
            assert extractor
            if inlet.after_dropout:
                extractor.start_segment(inlet.rate, inlet.channels, inlet.events)
            # Iterate even without a feed, because the extractor logs bad channels.
            for window in extractor.add_chunk(values.T, timestamps):
                if feed and window.true_label is not None:
                    if rule_takes_amplitudes:
                        rule_input = window.amplitudes[None]
                    else:
                        rule_input = settings.extract_features([window.signal])
                    times = np.array([window.elapsed_seconds])
                    feed.add(rule_input, times, [window.true_label], [window.trial_index])
            if feed:
                feed.set_alarms(extractor.bad_channels)

        yield observe_eeg if extractor else observe_features
