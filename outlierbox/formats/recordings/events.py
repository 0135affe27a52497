"""Merge the events of a file's sources: trigger channels, marker streams and annotations."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ..._utils.formatting import format_count
from ...recording import Event

logger = logging.getLogger(__name__)

# Heuristic: a software marker may precede its hardware trigger by a few video frames.
MAX_SOURCE_DELAY_SECONDS = 0.1
# Heuristic: within one source, such as marker streams that a converter merged, a copy follows its
# cue within this delay and within this fraction of the upper quartile of that name's intervals.
# The fraction spares cues that come at every video frame.
MAX_REPEAT_DELAY_SECONDS = 0.015
MAX_REPEAT_INTERVAL_FRACTION = 0.02


def merge_events(sources: Iterable[Iterable[Event]]) -> list[Event]:
    """Return the events of all `sources` in time order, each cue once.

    An event is a duplicate if its own source repeats it almost at once, or if an earlier source
    has that name within `MAX_SOURCE_DELAY_SECONDS`. An event matches one duplicate per source.
    """
    times_by_name: dict[str, list[float]] = defaultdict(list)
    merged_events = []
    duplicate_count = 0
    for source in map(list, sources):
        unique_events = _remove_repeats(source)
        duplicate_count += len(source) - len(unique_events)
        unmatched_times = {name: sorted(times) for name, times in times_by_name.items()}
        for event in unique_events:
            if _pop_nearest_time(unmatched_times.get(event.name, []), event.time):
                duplicate_count += 1
            else:
                merged_events.append(event)
                times_by_name[event.name].append(event.time)
    if duplicate_count:
        logger.info("%s left out", format_count(duplicate_count, "duplicate event"))
    return sorted(merged_events, key=lambda event: event.time)


def _remove_repeats(events: list[Event]) -> list[Event]:
    """Return the `events` of one source, without the copies that closely follow a cue."""
    unique_events = list(dict.fromkeys(events))
    times_by_name = defaultdict(list)
    for time, name in sorted(unique_events):
        times_by_name[name].append(time)
    repeats = set()
    for name, times in times_by_name.items():
        if len(times) < 2:
            continue
        intervals = np.diff(times)
        max_delay = min(
            MAX_REPEAT_DELAY_SECONDS, MAX_REPEAT_INTERVAL_FRACTION * np.quantile(intervals, 0.75)
        )
        repeats |= {Event(times[i + 1], name) for i in np.flatnonzero(intervals <= max_delay)}
    return [event for event in unique_events if event not in repeats]


def _pop_nearest_time(sorted_times: list[float], time: float) -> bool:
    """Remove the entry nearest to `time` if it is within the delay, and return whether one was."""
    index = bisect_left(sorted_times, time)
    neighbours = range(max(index - 1, 0), min(index + 1, len(sorted_times)))
    nearest = min(neighbours, key=lambda i: abs(sorted_times[i] - time), default=None)
    if nearest is None or abs(sorted_times[nearest] - time) > MAX_SOURCE_DELAY_SECONDS:
        return False
    del sorted_times[nearest]
    return True
