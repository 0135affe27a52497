"""The retention policy for delivered batches."""

from ..protocol.limits import GIB
from .closed_batch import ClosedBatch

MAX_HISTORY_BYTES = GIB


class History:
    """The most recently delivered batches, within `max_length` and `MAX_HISTORY_BYTES`."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._byte_count = 0
        self._batches: dict[ClosedBatch, None] = {}  # an ordered set, oldest delivery first

    @property
    def next_delivery_index(self) -> int:
        if not self._batches:
            return 0
        return next(reversed(self._batches)).delivery_record.delivery_index + 1

    def add_batch(self, batch: ClosedBatch) -> list[ClosedBatch]:
        """Add `batch`, and return the evicted batches, which may include `batch` itself."""
        byte_count = batch.delivery_record.byte_count
        if byte_count > MAX_HISTORY_BYTES:  # it would evict all others, and then itself
            return [batch]
        self._batches[batch] = None
        self._byte_count += byte_count
        evicted_batches = []
        while len(self._batches) > self._max_length or self._byte_count > MAX_HISTORY_BYTES:
            oldest_batch = next(iter(self._batches))
            self.discard_batch(oldest_batch)
            evicted_batches.append(oldest_batch)
        return evicted_batches

    def discard_batch(self, batch: ClosedBatch) -> None:
        """Remove `batch` if it is in the history."""
        if batch in self._batches:
            del self._batches[batch]
            self._byte_count -= batch.delivery_record.byte_count
