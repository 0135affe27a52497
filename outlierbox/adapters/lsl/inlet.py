"""Receive an LSL stream of samples, with its markers."""

import logging
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._utils.errors import InputError
from ..._utils.formatting import format_list
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray
from ...bci.channels import normalize_channel_name
from ...formats.decoding import decode_text
from ...formats.openvibe.streams import make_unique_names
from ...formats.recordings.channels import (
    EEG,
    format_marker,
    infer_channel_kinds,
    make_channel_names,
    parse_lsl_unit,
)
from ...formats.recordings.timing import OnlineDropoutDetector
from ...recording import Event
from ...stream.protocol.stimulations import parse_stimulation

with require_extra("lsl"):
    import pylsl
    from pylsl.util import LostError
    from pylsl.util import TimeoutError as LslTimeoutError

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.02
PULL_TIMEOUT_SECONDS = 0.1
CONNECT_TIMEOUT_SECONDS = 10.0
# How long to wait for samples that are still in transit after a trigger, or after a stream closes.
GRACE_PERIOD_SECONDS = 1.0
MAX_SAMPLES_PER_PULL = 4096
MAX_MARKERS_PER_PULL = 1


class Chunk(NamedTuple):
    """Consecutive samples of a stream.

    Attributes
    ----------
    values : ndarray, shape (sample_count, channel_count)
    times : ndarray, shape (sample_count,)
        In seconds, on this machine's LSL clock.
    """

    values: FloatArray
    times: FloatArray


class _BackgroundReader:
    """Drain a `pylsl.StreamInlet` into `queue` on a thread.

    Once the sender has exited, liblsl returns nothing, not even the samples that it had queued.
    """

    def __init__(self, stream_inlet: Any, max_samples: int) -> None:
        self.queue: deque[tuple[Any, FloatArray]] = deque()
        self.is_closed = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._pull_until_stopped, args=(stream_inlet, max_samples), daemon=True
        )
        self._thread.start()

    def pop_all(self) -> list[tuple[Any, FloatArray]]:
        """Remove and return the queued `(samples, timestamps)` pairs."""
        return [self.queue.popleft() for _ in range(len(self.queue))]

    def stop(self) -> None:
        self._stop_event.set()
        # Garbage collection can call this on the reader's own thread.
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _pull_until_stopped(self, stream_inlet: Any, max_samples: int) -> None:
        try:
            while not self._stop_event.is_set():
                samples, timestamps = stream_inlet.pull_chunk(
                    PULL_TIMEOUT_SECONDS, max_samples, min_samples=1, as_numpy=True
                )
                if len(timestamps):
                    self.queue.append((samples.copy(), timestamps.copy()))
        except LostError:
            logger.info("An LSL stream has closed.")
        finally:
            self.is_closed = True


class Inlet:
    """Connect to a numeric LSL stream, and optionally to a marker stream.

    Parameters
    ----------
    stream : str
        The name of the numeric stream.
    markers : str, optional
        The name of the marker stream.
    eeg : bool
        Read only the EEG channels, and scale them to µV.
    wait : float
        The timeout, in seconds, for each stream to appear.
    channels : sequence of str
        Channels to read as EEG even if their names or types imply another sensor.

    Attributes
    ----------
    rate : float
        The nominal sampling rate in Hz; 0 for an irregular stream.
    uid : str
        Changes each time that the sending program starts the stream.
    channels : list of str
        The names of the channels that are read.
    left_out : dict of str to str
        The other channels, each with the reason for its exclusion.
    events : list of Event
        The markers received so far, on this machine's LSL clock.
    after_dropout : bool
        Whether the chunk that `iter_chunks` yielded last follows a dropout.
    triggered : bool
        Whether the last iteration of `iter_chunks` stopped at its `until` marker.
    ended : bool
        Whether a stream has closed and all samples have been yielded.

    Raises
    ------
    TimeoutError
        If a stream does not appear within `wait`.
    ConnectionError
        If a stream appears but does not respond.
    ValueError
        If several streams have the name, `stream` carries text, or `eeg` is set and `stream` is
        irregular or has no EEG channel.
    """

    def __init__(
        self,
        stream: str,
        markers: str | None = None,
        *,
        eeg: bool = False,
        wait: float = 60.0,
        channels: Sequence[str] = (),
    ) -> None:
        sample_inlet, info = _connect_to_stream(stream, wait)
        if info.channel_format() == pylsl.cf_string:
            raise InputError(f"the LSL stream {stream!r} carries text, not samples")
        self.rate: float = info.nominal_srate()
        self.uid: str = info.uid()
        if eeg and not self.rate:
            raise InputError(f"the LSL stream {stream!r} has no regular rate, so it is not EEG")

        names, kinds, scales = _describe_channels(info, eeg)
        requested = set(map(normalize_channel_name, channels))
        kinds = [
            EEG if normalize_channel_name(name) in requested else kind
            for name, kind in zip(names, kinds, strict=True)
        ]
        self._channel_indices = [index for index, kind in enumerate(kinds) if kind == EEG]
        if not self._channel_indices:
            raise InputError(
                f"the LSL stream {stream!r} has no EEG channel, only {format_list(names)}"
            )
        self._scales = np.array(scales)[self._channel_indices]
        self.channels = [names[index] for index in self._channel_indices]
        self.left_out = {name: kind for name, kind in zip(names, kinds, strict=True) if kind != EEG}

        self._sample_reader = self._start_reader(sample_inlet, MAX_SAMPLES_PER_PULL)
        self._marker_reader = None
        if markers:
            marker_inlet, _ = _connect_to_stream(markers, wait)
            self._marker_reader = self._start_reader(marker_inlet, MAX_MARKERS_PER_PULL)

        self.events: list[Event] = []
        self.after_dropout = False
        self.triggered = False
        self.ended = False
        self._next_event_index = 0  # the first event not yet compared with an `until` marker
        self._close_deadline = math.inf
        self._dropout_detector = OnlineDropoutDetector(self.rate)
        self._pending = Chunk(np.empty((0, len(self.channels))), np.empty(0))

    def iter_chunks(self, until: str | int | None = None) -> Iterator[Chunk]:
        """Yield samples as they arrive, up to the next `until` marker or until a stream closes.

        The iteration sets `after_dropout`, `triggered` and `ended`. Samples that are later than
        the marker are kept for the next call.

        Parameters
        ----------
        until : str or int, optional
            A marker's text. A stimulation's name and its code are equivalent.

        Yields
        ------
        Chunk
            It never spans a dropout.
        """
        trigger_time = math.inf
        grace_deadline = math.inf
        while True:
            new_chunks, is_closed = self._poll_streams()
            values, times = map(np.concatenate, zip(self._pending, *new_chunks, strict=True))
            if trigger_time == math.inf:
                trigger_time = self._consume_events(until)
                if trigger_time < math.inf:
                    grace_deadline = time.monotonic() + GRACE_PERIOD_SECONDS

            batch_count = int(np.maximum.accumulate(times).searchsorted(trigger_time, "right"))
            has_later_samples = batch_count < len(times)
            is_final = is_closed or has_later_samples or time.monotonic() > grace_deadline
            ready_count, joints = self._dropout_detector.consume_timestamps(
                times[:batch_count], is_final
            )
            self._pending = Chunk(values[ready_count:], times[ready_count:])
            for start, stop in pairwise(sorted({0, *joints, ready_count})):
                self.after_dropout = start in joints
                yield Chunk(values[start:stop], times[start:stop])
            if is_final:
                self.triggered = trigger_time < math.inf
                self.ended = is_closed and not (self.triggered and len(self._pending.times))
                return

    def _consume_events(self, until: str | int | None) -> float:
        """Advance past the next `until` marker and return its time; infinity if there is none."""
        while self._next_event_index < len(self.events):
            event = self.events[self._next_event_index]
            self._next_event_index += 1
            if until is not None and _normalize_marker(event.name) == _normalize_marker(until):
                return event.time
        return math.inf

    def _start_reader(self, stream_inlet: Any, max_samples: int) -> _BackgroundReader:
        reader = _BackgroundReader(stream_inlet, max_samples)
        weakref.finalize(self, reader.stop)
        return reader

    def _poll_streams(self) -> tuple[list[Chunk], bool]:
        """Append new markers to `events`. Return the new samples, and whether they are the last."""
        sample_reader = self._sample_reader
        marker_reader = self._marker_reader
        if not sample_reader.queue:
            time.sleep(POLL_INTERVAL_SECONDS)
        # When one stream closes, the end of the other may still be in transit.
        if sample_reader.is_closed or (marker_reader is not None and marker_reader.is_closed):
            deadline = time.monotonic() + GRACE_PERIOD_SECONDS
            self._close_deadline = min(self._close_deadline, deadline)
        is_closed = time.monotonic() > self._close_deadline
        chunks = [
            Chunk(samples[:, self._channel_indices].astype(float) * self._scales, timestamps)
            for samples, timestamps in sample_reader.pop_all()
        ]
        if marker_reader is not None:
            for markers, timestamps in marker_reader.pop_all():
                names = map(_decode_marker, markers[:, 0])
                self.events += map(Event, timestamps.tolist(), names, strict=True)
        return chunks, is_closed


def _resolve_stream(name: str, timeout: float) -> Any:
    """Return the `pylsl.StreamInfo` of the only stream called `name`."""
    logger.info("Looking for the LSL stream %r.", name)
    resolver = pylsl.ContinuousResolver()
    deadline = time.monotonic() + timeout
    while True:
        visible_streams = resolver.results()
        matches = [info for info in visible_streams if _read_text(info.name) == name]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{len(matches)} LSL streams are named {name!r}; give each its own name"
            )
        if time.monotonic() > deadline:
            visible_names = sorted(repr(_read_text(info.name)) for info in visible_streams)
            raise TimeoutError(
                f"no LSL stream {name!r} appeared in {timeout:g} s; "
                f"seen: {format_list(visible_names) or 'none'}"
            )
        time.sleep(POLL_INTERVAL_SECONDS)


def _connect_to_stream(name: str, timeout: float) -> tuple[Any, Any]:
    """Return an open `pylsl.StreamInlet` for the stream `name`, and its full `StreamInfo`."""
    # With recovery, a stream that has a source id is never lost, and the inlet would reconnect to
    # a later run of its program: another subject.
    stream_inlet = pylsl.StreamInlet(
        _resolve_stream(name, timeout), recover=False, processing_flags=pylsl.proc_clocksync
    )
    try:
        stream_inlet.time_correction(CONNECT_TIMEOUT_SECONDS)  # the first estimate is slow
        stream_inlet.open_stream(CONNECT_TIMEOUT_SECONDS)
        return stream_inlet, stream_inlet.info(CONNECT_TIMEOUT_SECONDS)
    except LostError, LslTimeoutError:
        raise ConnectionError(
            f"the LSL stream {name!r} does not respond; check firewalls"
        ) from None


def _describe_channels(info: Any, is_eeg: bool) -> tuple[list[str], list[str], list[float]]:
    """Return each channel's name, kind and scale. Unless `is_eeg`, all are read unscaled."""
    labels = _read_channel_field(info, "label")
    if not is_eeg:
        return make_unique_names(labels, "Channel"), [EEG] * len(labels), [1.0] * len(labels)
    kinds = infer_channel_kinds(labels, _read_channel_field(info, "type"))
    scales = [parse_lsl_unit(unit) for unit in _read_channel_field(info, "unit")]
    return make_channel_names(labels), kinds, scales


def _read_channel_field(info: Any, field_name: str) -> list[str]:
    """Return `field_name` from each channel's description, or "" where it is absent."""
    values = []
    channel = info.desc().child("channels").child("channel")
    for _ in range(info.channel_count()):
        values.append(_read_text(channel.child_value, field_name))
        channel = channel.next_sibling("channel")
    return values


def _read_text(getter: Callable[..., str], *arguments: str) -> str:
    """Call a pylsl `getter`. It assumes UTF-8, which Windows programs often do not send."""
    try:
        return getter(*arguments)
    except UnicodeDecodeError as error:
        return _decode_marker(error.object)


def _decode_marker(marker: bytes | float) -> str:
    try:
        return decode_text(marker).strip() if isinstance(marker, bytes) else format_marker(marker)
    except ValueError:
        return repr(marker)


def _normalize_marker(marker: str | int) -> str | int:
    """Return the code if `marker` is a stimulation's name or code, or else `marker` itself."""
    try:
        return parse_stimulation(marker)
    except ValueError:
        return marker
