"""The monitor's two read-only requests to a box: its status, and rows of a batch."""

from collections.abc import Iterator

import msgspec

from .._utils.errors import InputError
from ..core import PruneOptions
from ..stream.clients.connection import Connection, ConnectionOptions
from ..stream.engine.status import BoxStatus, SettingsStatus
from ..stream.protocol.codec import decode_binary
from ..stream.protocol.control import Peek, PeekReply, StatusRequest
from ..stream.protocol.messages import Vectors
from .batch_copy import BatchCopy


class MonitorClient:
    """A connection to a box's control port, whose requests time out after `timeout` seconds.

    After a NoAnswerError, it must be closed and replaced.
    """

    def __init__(self, connection_options: ConnectionOptions, timeout: float) -> None:
        self._connection = Connection(**connection_options)
        self._timeout = timeout

    def close(self) -> None:
        self._connection.close()

    def fetch_status(self) -> BoxStatus:
        reply, *_ = self._connection.send_request(StatusRequest(), self._timeout)
        document = msgspec.json.decode(reply)
        if "buffer_id" not in document:
            raise InputError("the box runs an older version of outlierbox; restart the box")
        return BoxStatus.from_dict(document)

    def peek_rows(self, batch_number: int, start: int) -> tuple[PeekReply, Vectors | None]:
        """Fetch one chunk of a batch's rows from index `start`; the vectors are None at the end."""
        request = Peek(1, batch_number, start)
        header, *frames = self._connection.send_request(request, self._timeout)
        reply = msgspec.json.decode(header, type=PeekReply)
        vectors = decode_binary(frames[0]) if frames else None
        return reply, vectors if vectors and vectors.row_count else None

    def iter_chunks(self, batch_number: int, start: int, stop: int) -> Iterator[Vectors]:
        """Yield a batch's rows from `start` until at least `stop`, or until the batch ends."""
        while start < stop:
            _, vectors = self.peek_rows(batch_number, start)
            if not vectors:
                return
            yield vectors
            start += vectors.row_count

    def fetch_prune_options(self, batch_number: int) -> PruneOptions | None:
        """Return the options of a closed batch, or None if an older release stored it."""
        reply, _ = self.peek_rows(batch_number, 0)
        return reply.details.to_prune_options() if reply.details else None

    def fetch_batch(self, batch_number: int, row_count: int) -> BatchCopy | None:
        """Copy at least the first `row_count` rows, or return None if the box holds none."""
        batch = None
        for vectors in self.iter_chunks(batch_number, 0, row_count):
            values = vectors.to_array()
            timestamps = vectors.get_times()
            if batch is None:
                batch = BatchCopy.for_vectors(values, timestamps)
            batch.add_vectors(values, timestamps, vectors.labels, vectors.groups)
        return batch


def get_prune_options(settings: SettingsStatus) -> PruneOptions:
    """Return the options with which a box that has these `settings` prunes its batches."""
    return PruneOptions(
        rule=settings.rule,
        names=settings.names or None,
        per_class=settings.per_class,
        whole_groups=settings.whole_groups,
        exempt=settings.exempt,
    )
