"""The positions of named consumers, each of which gets each batch once.

They are stored with the batches: see `DeliveryRecord`. A named consumer gets the batches whose
offer has not expired, those that have awaited it while it was connected, and with a session filter
all stored batches of that session.
"""

from collections import Counter
from collections.abc import Iterable

from ..storage.closed_batch import ClosedBatch

MAX_NAMED_CONSUMERS = 256


class NamedConsumers:
    """Tracks the names that are connected, or that have disconnected and missed no batch since."""

    def __init__(self) -> None:
        self.session_filters: dict[str, str] = {}  # by name; empty for all sessions
        self._connection_counts: Counter[str] = Counter()

    def restore_names(self, batches: Iterable[ClosedBatch]) -> None:
        """Learn the names from recovered `batches`, oldest first."""
        for batch in batches:
            record = batch.delivery_record
            self.session_filters |= dict.fromkeys(
                record.confirmed_by + record.pending_consumers, ""
            )
            for name in record.missed_by:
                self.session_filters.pop(name, None)

    def is_connected(self, name: str) -> bool:
        return name in self._connection_counts

    def connect_consumer(self, name: str) -> None:
        if name not in self.session_filters and len(self.session_filters) >= MAX_NAMED_CONSUMERS:
            self._evict_disconnected_name()
        self.session_filters.setdefault(name, "")
        self._connection_counts[name] += 1

    def disconnect_consumer(self, name: str) -> None:
        self._connection_counts -= Counter([name])

    def assign_batch(self, batch: ClosedBatch) -> None:
        """Make `batch` await all consumers whose session filter matches it."""
        record = batch.delivery_record
        record.confirmed_by = []
        record.missed_by = []
        record.pending_consumers = [
            name for name, session in self.session_filters.items() if session in ("", batch.session)
        ]

    def is_deliverable(self, batch: ClosedBatch, name: str, session: str, now: float) -> bool:
        record = batch.delivery_record
        if name in record.confirmed_by:
            return False
        if session:
            return session == batch.session
        return name in record.pending_consumers or now < batch.offer_deadline

    def confirm_batch(self, batch: ClosedBatch, name: str) -> None:
        record = batch.delivery_record
        record.pending_consumers = [other for other in record.pending_consumers if other != name]
        if name not in record.confirmed_by:
            record.confirmed_by.append(name)

    def release_batch(self, batch: ClosedBatch) -> list[str]:
        """Stop an expired `batch` from awaiting absent consumers. Forget and return their names."""
        record = batch.delivery_record
        waiting_names = [
            name
            for name in record.pending_consumers
            if self.session_filters.get(name) in ("", batch.session)
        ]
        absent_names = [name for name in record.pending_consumers if not self.is_connected(name)]
        record.pending_consumers = [name for name in waiting_names if name not in absent_names]
        record.missed_by += absent_names
        for name in absent_names:
            self.session_filters.pop(name, None)
        return absent_names

    def _evict_disconnected_name(self) -> None:
        """Forget the oldest one. The batches that await it still do, until their offers expire."""
        for name in self.session_filters:
            if not self.is_connected(name):
                del self.session_filters[name]
                return
        raise ValueError(f"a box serves at most {MAX_NAMED_CONSUMERS} named consumers at once")
