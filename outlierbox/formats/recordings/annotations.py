"""Derive a signal's discontinuities and bad spans from a file's annotations."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from ...recording import BadSpan

# The names of a discontinuity in MNE, EEGLAB (code -99), BrainVision and GDF (code 0x7FFE).
JOINT_PATTERN = re.compile(
    r"((bad|edge)[ _])?boundary|edge|-99(\.0)?|new segment/.*|32766", re.IGNORECASE
)
ACQUISITION_SKIP = "BAD_ACQ_SKIP"  # a pause that MNE fills with zeros
# GDF's event codes, which files converted from GDF keep.
TRIAL_START_CODE = "768"
TRIAL_REJECTED_CODE = "1023"
REJECTED_TRIAL_REASON = "rejected trial (1023)"


class Annotation(NamedTuple):
    """A named interval. `time` and `duration` are in seconds.

    `source` numbers the marker stream or column, in a file that has several.
    """

    time: float
    name: str
    duration: float = 0.0
    source: int = 0


def find_joint_times(annotations: Sequence[Annotation]) -> list[float]:
    """Return the times, in seconds, at which `annotations` mark a discontinuity."""
    times = [time for time, name, *_ in annotations if JOINT_PATTERN.fullmatch(name)]
    for time, name, duration, _ in annotations:
        if name == ACQUISITION_SKIP:
            times += [time, time + duration]
    return times


def find_bad_spans(annotations: Sequence[Annotation]) -> list[BadSpan]:
    """Return the intervals that `annotations` mark as bad or as rejected trials."""
    marked_spans = [
        BadSpan(annotation.time, annotation.time + annotation.duration, annotation.name)
        for annotation in annotations
        if _marks_bad_span(annotation)
    ]
    return marked_spans + _find_rejected_trials(annotations)


def _marks_bad_span(annotation: Annotation) -> bool:
    """As in MNE, the name starts with "bad". A cue such as "badge" has no duration."""
    name = annotation.name
    if name[:3].lower() != "bad" or JOINT_PATTERN.fullmatch(name):
        return False
    return bool(annotation.duration) or name[3:4] in ("_", " ")


def _find_rejected_trials(annotations: Sequence[Annotation]) -> list[BadSpan]:
    """Return the span of each trial that contains `TRIAL_REJECTED_CODE`.

    A trial without a duration lasts until the next trial starts.
    """
    trials = sorted(trial for trial in annotations if trial.name == TRIAL_START_CODE)
    start_times = [*(trial.time for trial in trials), math.inf]
    spans = []
    for time, name, duration, _ in annotations:
        if name != TRIAL_REJECTED_CODE:
            continue
        next_index = bisect_right(start_times, time)
        if next_index > 0:
            trial = trials[next_index - 1]
            if trial.duration or duration:
                stop = max(trial.time + trial.duration, time + duration)
            else:
                stop = start_times[next_index]
            spans.append(BadSpan(trial.time, stop, REJECTED_TRIAL_REASON))
        elif duration:
            spans.append(BadSpan(time, time + duration, REJECTED_TRIAL_REASON))
    return spans
