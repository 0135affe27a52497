"""Publish vectors and markers on LSL."""

import logging
import time
from collections.abc import Sequence

from ..._utils.arrays import make_slices
from ..._utils.optional_dependencies import require_extra
from ..._utils.types import FloatArray

with require_extra("lsl"):
    import pylsl

logger = logging.getLogger(__name__)

# Samples of an irregular stream that a default `pylsl.StreamInlet` buffers before dropping any.
DEFAULT_INLET_CAPACITY = 36_000
OUTLET_CAPACITY_HUNDREDS = 10_000  # pylsl's `max_buffered` counts hundreds of irregular samples
# A batch is sent in bursts, so that a consumer can drain its buffer between them.
BURST_VECTOR_COUNT = 500
BURST_INTERVAL_SECONDS = 0.02
CONSUMER_POLL_SECONDS = 0.2
# How long a consumer that has opened the vector stream may take to open the marker stream.
MARKER_CONSUMER_TIMEOUT_SECONDS = 2.0


class Outlet:
    """Publish an irregular LSL stream of float64 vectors, and a stream of text markers.

    Parameters
    ----------
    name : str
        The name of the vector stream. The marker stream is `NAME-markers`.
    channels : sequence
        The channel labels, which are converted to text.
    """

    def __init__(self, name: str, channels: Sequence[object]) -> None:
        vector_info = pylsl.StreamInfo(name, "Features", len(channels), 0, "double64", name)
        vector_info.set_channel_labels(list(map(str, channels)))
        self._vector_outlet = pylsl.StreamOutlet(vector_info, max_buffered=OUTLET_CAPACITY_HUNDREDS)
        marker_name = f"{name}-markers"
        marker_info = pylsl.StreamInfo(marker_name, "Markers", 1, 0, "string", marker_name)
        self._marker_outlet = pylsl.StreamOutlet(marker_info)

    def send_vector(self, vector: FloatArray, timestamp: float = 0.0) -> None:
        """Send one vector to the consumers that are connected now.

        Parameters
        ----------
        vector : ndarray, shape (channel_count,)
        timestamp : float
            Seconds on this machine's LSL clock. 0 means the current time.
        """
        self._vector_outlet.push_sample(vector.tolist(), timestamp)

    def send_marker(self, text: object, timestamp: float = 0.0) -> None:
        """Send one marker to the consumers that are connected now.

        Parameters
        ----------
        text : object
            Converted with `str`.
        timestamp : float
            Seconds on this machine's LSL clock. 0 means the current time.
        """
        self._marker_outlet.push_sample([str(text)], timestamp)

    def publish_batch(self, vectors: FloatArray, timestamps: FloatArray, marker: object) -> None:
        """Send `vectors` and then `marker`.

        This blocks until the vector stream has a consumer, since LSL stores nothing for later ones.

        Parameters
        ----------
        vectors : ndarray, shape (row_count, channel_count)
        timestamps : ndarray, shape (row_count,)
            Seconds on this machine's LSL clock.
        marker : object
            Converted with `str`, and sent with the current time.
        """
        if not self._vector_outlet.have_consumers():
            logger.warning("%d vectors wait for a program to open the LSL stream.", len(vectors))
            while not self._vector_outlet.wait_for_consumers(CONSUMER_POLL_SECONDS):
                pass
            self._marker_outlet.wait_for_consumers(MARKER_CONSUMER_TIMEOUT_SECONDS)
        if len(vectors) > DEFAULT_INLET_CAPACITY:
            logger.warning(
                "An inlet buffers %d vectors by default, and this batch has %d: pull them as they "
                "arrive, or raise the inlet's max_buflen.",
                DEFAULT_INLET_CAPACITY,
                len(vectors),
            )
        for burst in make_slices(len(vectors), BURST_VECTOR_COUNT):
            for vector, timestamp in zip(vectors[burst], timestamps[burst].tolist(), strict=True):
                self.send_vector(vector, timestamp)
            time.sleep(BURST_INTERVAL_SECONDS)
        self.send_marker(marker)
