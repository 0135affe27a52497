"""EEG with its events and metadata, independent of the file or stream that it came from."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from ._utils.types import FloatArray

# Reasons that appear in `Recording.left_out` and `BadSpan.reason`.
MARKED_BAD = "marked bad in the file"
MISSING_SAMPLES = "missing samples"


class Event(NamedTuple):
    """A marker in a recording.

    Attributes
    ----------
    time : float
        Seconds from the first sample.
    name : str
        The marker's text. A numeric code is named by its decimal text, such as `"769"`.
    """

    time: float
    name: str


class BadSpan(NamedTuple):
    """An interval that the source marks as unusable.

    Attributes
    ----------
    start, stop : float
        Seconds from the first sample. `stop` is exclusive.
    reason : str
        The source's description, such as `"BAD_movement"`.
    """

    start: float
    stop: float
    reason: str


@dataclass(frozen=True, eq=False)
class Recording:
    """The EEG channels of a file or stream, with events, discontinuities and bad spans.

    Times count samples: sample `n` is at `n / rate` seconds, however long a preceding pause lasted.

    Attributes
    ----------
    signal : ndarray, shape (channel_count, sample_count)
        In µV.
    rate : float
        Sampling rate in Hz.
    channels : list of str
        The name of each row of `signal`.
    events : list of Event
    joints : sequence of int
        The discontinuities, in ascending order: the index of each sample that follows a pause,
        a dropout or the end of a concatenated recording.
    bad_spans : sequence of BadSpan
        Sorted by start. They include rejected trials, and may overlap.
    left_out : mapping of str to str
        The source's other channels, each with the reason for its exclusion.
    """

    signal: FloatArray
    rate: float
    channels: list[str]
    events: list[Event]
    joints: Sequence[int] = ()
    bad_spans: Sequence[BadSpan] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def pauses(self) -> list[int]:
        """The `joints` at which time is lost.

        Missing samples are zero-filled in `signal`, so the joints around them are not pauses.
        """
        missing_span_edges = {
            round(time * self.rate)
            for span in self.bad_spans
            if span.reason.endswith(MISSING_SAMPLES)
            for time in (span.start, span.stop)
        }
        return [joint for joint in self.joints if joint not in missing_span_edges]

    def stretches(self) -> Iterator[tuple[float, Recording]]:
        """Split the recording at its `joints` into continuous segments.

        Yields
        ------
        start_time : float
            The segment's start within this recording, in seconds.
        segment : Recording
            Its `signal` is a view. The times of its events and bad spans are relative to
            `start_time`, and it has every bad span that overlaps it.
        """
        edges = [0, *self.joints, self.signal.shape[1]]
        start_times = [start / self.rate for start in edges[:-1]]

        segment_events: list[list[Event]] = [[] for _ in start_times]
        for time, name in self.events:
            # An event belongs to the segment of its nearest sample.
            index = bisect_right(self.joints, time * self.rate + 0.5)
            segment_events[index].append(Event(time - start_times[index], name))

        segment_spans: list[list[BadSpan]] = [[] for _ in start_times]
        for span in self.bad_spans:
            first_index = max(bisect_right(start_times, span.start) - 1, 0)
            for index in range(first_index, bisect_left(start_times, span.stop)):
                offset = start_times[index]
                shifted_span = BadSpan(span.start - offset, span.stop - offset, span.reason)
                segment_spans[index].append(shifted_span)

        for index, (start, stop) in enumerate(pairwise(edges)):
            segment = replace(
                self,
                signal=self.signal[:, start:stop],
                events=segment_events[index],
                joints=(),
                bad_spans=segment_spans[index],
            )
            yield start_times[index], segment
