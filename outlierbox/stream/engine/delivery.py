"""Holds all output until a consumer takes it, and keeps the history of delivered batches.

Raw-socket consumers and unnamed `Receiver`s are the default consumer. They share a batch's `state`,
so that no batch goes to two of them.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from ..._utils.errors import format_parameter
from ..._utils.formatting import escape_control_characters
from ..protocol.identifiers import NO_SESSION, SessionId, get_session_name
from ..protocol.limits import MIB
from ..protocol.messages import Vectors
from ..storage.catalog import UnknownBatchError
from ..storage.closed_batch import ClosedBatch
from ..storage.history import History
from ..storage.journal import Journal
from ..storage.quarantine import QuarantineKind, make_quarantine_path, write_quarantine_file
from ..storage.records import BatchState, generate_token
from .gate_queue import GateQueue
from .named_consumers import NamedConsumers
from .notifications import NotificationQueue, logger, make_quarantine_notification
from .settings import Settings

# The least that a batch counts towards `max_undelivered`, which bounds the number of tiny batches.
MIN_ACCOUNTED_BYTES = MIB
ANY_SESSION = ""  # as the session filter of a consumer
DEFAULT_CONSUMER = ""


class DeliveryEvent(Enum):
    """The `_SENDING` events concern a raw-socket consumer. `CONFIRM` comes from a `Receiver`."""

    BEGIN_SENDING = auto()
    ABORT_SENDING = auto()
    FINISH_SENDING = auto()
    CONFIRM = auto()
    EXPIRE = auto()
    RESEND = auto()


# Other combinations are ignored. In particular, a batch that is being sent to a raw-socket
# consumer can neither expire nor be confirmed by a `Receiver`.
TRANSITIONS = {
    (BatchState.OFFERED, DeliveryEvent.BEGIN_SENDING): BatchState.SENDING,
    (BatchState.OFFERED, DeliveryEvent.CONFIRM): BatchState.DELIVERED,
    (BatchState.OFFERED, DeliveryEvent.EXPIRE): BatchState.EXPIRED,
    (BatchState.SENDING, DeliveryEvent.ABORT_SENDING): BatchState.OFFERED,
    (BatchState.SENDING, DeliveryEvent.FINISH_SENDING): BatchState.DELIVERED,
    (BatchState.EXPIRED, DeliveryEvent.CONFIRM): BatchState.DELIVERED,
    (BatchState.EXPIRED, DeliveryEvent.RESEND): BatchState.OFFERED,
    (BatchState.DELIVERED, DeliveryEvent.RESEND): BatchState.OFFERED,
}


class BackpressureError(OSError):
    """The offered batches have reached `max_undelivered`, so input must wait for a consumer."""


@dataclass(frozen=True)
class TriggerFailure:
    """An error that a waiting `Receiver` gets instead of its batch, and confirms by `token`."""

    token: int
    message: str
    session_name: str
    expiry_time: float
    confirmed_by: set[str] = field(default_factory=set)


class Delivery:
    """Closed batches and gate output, from their creation until their deletion.

    Attributes
    ----------
    gate_outputs : GateQueue
    """

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        notifications: NotificationQueue,
        wall_clock: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._notifications = notifications
        self._wall_clock = wall_clock
        self._batches: dict[int, ClosedBatch] = {}  # by token, oldest first
        # For the default consumer: an ordered set, oldest first.
        self._offers: dict[ClosedBatch, None] = {}
        self._offered_bytes = 0
        self._next_expiry_time = math.inf
        self._history = History(settings.history)
        # Batches whose producer was connected when the previous box crashed.
        self._interrupted_batches: list[ClosedBatch] = []
        self._consumer_names: dict[int, str] = {}  # of each connected receiver
        # Of each receiver that may ask for batches; None until it has.
        self._session_filters: dict[int, str | None] = {}
        self._named_consumers = NamedConsumers()
        self._first_receivers: dict[ClosedBatch, dict[str, int]] = {}  # by consumer name
        self._failure: TriggerFailure | None = None
        self.gate_outputs = GateQueue()

    # Interface for the state machine

    def restore_batches(
        self,
        batches: Iterable[ClosedBatch],
        current_session: SessionId,
        checkpoint_time: float,
        now: float,
    ) -> None:
        """Add recovered `batches`. `checkpoint_time` is the Unix time of the last checkpoint."""
        offer_for = self._settings.offer_for
        wall_time = self._wall_clock()
        for batch in batches:
            self._batches[batch.token] = batch
            record = batch.delivery_record
            expires_at = record.expires_at
            had_producer = expires_at is None and batch.session == current_session != NO_SESSION
            if record.state is BatchState.RESENT:
                record.state = BatchState.OFFERED
                expires_at = wall_time + offer_for
            elif expires_at is None:
                disconnected_at = max(record.updated_at, checkpoint_time if had_producer else 0)
                expires_at = disconnected_at + offer_for
            batch.offer_deadline = now + min(expires_at - wall_time, offer_for)
            if record.pending_consumers:
                self._next_expiry_time = min(self._next_expiry_time, batch.offer_deadline)
            if record.state is BatchState.OFFERED:
                self._start_offer(batch, batch.offer_deadline, now)
                if had_producer:
                    self._interrupted_batches.append(batch)
        self._named_consumers.restore_names(self._batches.values())
        self.expire_offers(now)
        delivered_batches = self._list_batches(BatchState.DELIVERED)
        delivered_batches.sort(key=lambda batch: batch.delivery_record.delivery_index)
        for batch in delivered_batches:
            self._retire_batch(batch)
        for batch in self._offers:
            logger.info("batch %d still awaits a consumer", batch.number)

    def require_capacity(self) -> None:
        """Raise BackpressureError unless another batch may be offered."""
        limit = self._settings.max_undelivered
        if self._offered_bytes >= limit and not self.is_reserved:
            self._end_oldest_confirmed_offers(limit)
        if not self._journal.directory:  # untaken batches occupy memory too, so move them to disk
            untaken = [
                batch
                for batch in self._batches.values()
                if batch not in self._offers
                and (batch.state is BatchState.EXPIRED or batch.delivery_record.pending_consumers)
            ]
            while untaken and self._offered_bytes + sum(map(_get_accounted_size, untaken)) >= limit:
                self._quarantine_batch(untaken.pop(0))
        if self._offered_bytes >= limit:
            raise BackpressureError(
                f"{self.undelivered_count:,} batches await a consumer, which is the limit of "
                f"{limit:,} bytes ({format_parameter('max_undelivered')}); input waits until one "
                "is taken"
            )

    def add_batch(self, batch: ClosedBatch, has_producer: bool, now: float) -> None:
        """Offer a new batch. `has_producer` is whether one of its session is connected."""
        if self._offers:  # only the next batch on offer keeps its files open
            batch.release_files()
        self._batches[batch.token] = batch
        self._named_consumers.assign_batch(batch)
        self._start_offer(batch, self._compute_offer_deadline(has_producer, now), now)

    def set_failure(self, message: str, session_id: SessionId, now: float) -> None:
        expiry_time = now + self._settings.offer_for
        session_name = get_session_name(session_id)
        self._failure = TriggerFailure(generate_token(), message, session_name, expiry_time)

    def clear_failure(self) -> None:
        self._failure = None

    def expire_empty_batches(self) -> None:
        """Withdraw empty batches, so that a consumer waits for the batch that has now started."""
        for batch in list(self._offers):
            if not batch.completion.received:
                self._apply_event(batch, DeliveryEvent.EXPIRE)

    def expire_repeated_trigger(self) -> None:
        """Withdraw the empty batch of a session's extra trigger, for a consumer that is new.

        An earlier consumer took the session's vectors, so this one is for the next session.
        """
        batch = self.get_next_batch()
        if batch and not batch.completion.received:
            delivered_batches = self._list_batches(BatchState.DELIVERED)
            if any(other.session == batch.session for other in delivered_batches):
                self._apply_event(batch, DeliveryEvent.EXPIRE)

    def update_connected_sessions(self, sessions: Container[SessionId], now: float) -> None:
        """Suspend the offer timeouts of `sessions`, and start those of all other sessions."""
        self.expire_offers(now)
        for batch in self._list_unexpired_batches(now):
            has_producer = batch.session in sessions
            is_suspended = batch.offer_deadline == math.inf
            if has_producer != is_suspended:
                self._set_deadline(batch, self._compute_offer_deadline(has_producer, now), now)

    def rewrite_expiry_times(self, now: float) -> None:
        """Store the Unix time of each offer's deadline again, after the wall clock has jumped."""
        for batch in self._list_unexpired_batches(now):
            self._set_deadline(batch, batch.offer_deadline, now)

    def renew_interrupted_offers(self, session_id: SessionId, now: float) -> None:
        """Undo expiries that an outage caused, because a `Sender` of `session_id` outlasted it."""
        for batch in list(self._interrupted_batches):
            if batch.session == session_id:
                self._interrupted_batches.remove(batch)
                if batch.state is BatchState.EXPIRED and batch.token in self._batches:
                    self._restart_offer(batch, now)

    def expire_offers(self, now: float) -> None:
        """Drop overdue gate output, and end overdue offers."""
        self.gate_outputs.drop_old_outputs(now)
        if now < self._next_expiry_time:
            return
        for batch in list(self._batches.values()):
            if batch.offer_deadline <= now:
                self._expire_offer(batch)
        deadlines = (batch.offer_deadline for batch in self._batches.values())
        self._next_expiry_time = min((time for time in deadlines if time > now), default=math.inf)

    def get_deadline(self) -> float:
        """Return when to call `expire_offers`."""
        return min(self._next_expiry_time, self.gate_outputs.get_deadline())

    def quarantine_undelivered_batches(self) -> None:
        """Move undelivered batches to quarantine files, as no later box will read this journal."""
        for batch in list(self._batches.values()):
            is_taken = batch.state is BatchState.DELIVERED or batch.delivery_record.confirmed_by
            if not is_taken and batch.is_available():
                self._quarantine_batch(batch)

    def release_files(self) -> None:
        for batch in self._batches.values():
            batch.release_files()

    # Interface for consumers

    @property
    def is_reserved(self) -> bool:
        """Whether an unnamed `Receiver` is connected, so that no batch may go to a raw socket."""
        return any(not self._consumer_names[receiver] for receiver in self._session_filters)

    @property
    def undelivered_count(self) -> int:
        """The number of batches that are offered or being sent."""
        return len(self._offers)

    def list_consumer_names(self) -> list[str]:
        return list(self._named_consumers.session_filters)

    def attach_receiver(self, receiver: int, consumer: str) -> None:
        """Register a connected `Receiver`, which may ask for batches or for gate output."""
        if consumer:
            if not self._named_consumers.is_connected(consumer):
                self._skip_repeated_triggers(consumer)
            self._named_consumers.connect_consumer(consumer)
        elif not self.is_reserved:
            self.expire_repeated_trigger()
        self._consumer_names[receiver] = consumer
        self._session_filters[receiver] = None
        self.gate_outputs.add_reader(receiver)

    def set_session_filter(self, receiver: int, session: str) -> None:
        """Record that `receiver` asks for the batches of `session`, a name or `ANY_SESSION`."""
        self._session_filters[receiver] = session
        if consumer := self._consumer_names[receiver]:
            self._named_consumers.session_filters[consumer] = session

    def mark_gate_reader(self, receiver: int) -> None:
        """Stop reserving batches for `receiver`, unless it has asked for one."""
        if self._session_filters.get(receiver) is None:
            self._session_filters.pop(receiver, None)

    def detach_receiver(self, receiver: int) -> None:
        self._session_filters.pop(receiver, None)
        self.gate_outputs.remove_reader(receiver)
        if consumer := self._consumer_names.pop(receiver, DEFAULT_CONSUMER):
            self._named_consumers.disconnect_consumer(consumer)
            self._next_expiry_time = -math.inf  # expired batches may have awaited it

    def has_competing_receiver(self, receiver: int) -> bool:
        """Return whether another `Receiver` of the same consumer may ask for the same batches."""
        session = self._session_filters[receiver]
        return any(
            not session or other_session in (ANY_SESSION, session)
            for other, other_session in self._session_filters.items()
            if other != receiver and self._consumer_names[other] == self._consumer_names[receiver]
            if other_session is not None or not self._settings.then_gate  # it may read the gate
        )

    def iter_named_batches(self, consumer: str, session: str, now: float) -> Iterator[ClosedBatch]:
        """Yield the batches that the named `consumer` has yet to get, oldest first."""
        for batch in self._batches.values():
            is_deliverable = self._named_consumers.is_deliverable(batch, consumer, session, now)
            if is_deliverable and batch.is_available():
                yield batch

    def list_missed_batches(self, consumer: str, now: float) -> list[ClosedBatch]:
        """Return the stored batches whose offer to `consumer` has expired."""
        self.expire_offers(now)
        if not consumer:
            return self.list_expired_batches()
        return [
            batch
            for batch in self._batches.values()
            if consumer in batch.delivery_record.missed_by
            and consumer not in batch.delivery_record.confirmed_by
        ]

    def get_next_batch(self, session: str = ANY_SESSION) -> ClosedBatch | None:
        """Return the default consumer's oldest offer; with a `session`, also an expired one."""
        for batch in self._batches.values() if session else self._offers:
            is_deliverable = batch.state is BatchState.OFFERED or (
                batch.state is BatchState.EXPIRED and batch.is_available()
            )
            if is_deliverable and session in (ANY_SESSION, batch.session):
                return batch
        return None

    def find_by_token(self, token: int) -> ClosedBatch | None:
        return self._batches.get(token)

    def find_by_number(self, number: int) -> ClosedBatch | None:
        """Return the newest stored batch with `number`."""
        for batch in reversed(self._batches.values()):
            if batch.number == number and batch.is_available():
                return batch
        return None

    def list_offered_batches(self) -> list[ClosedBatch]:
        return [batch for batch in self._offers if batch.state is BatchState.OFFERED]

    def list_expired_batches(self) -> list[ClosedBatch]:
        return [batch for batch in self._list_batches(BatchState.EXPIRED) if batch.is_available()]

    def list_recent_batches(self, max_count: int) -> list[ClosedBatch]:
        """Return the newest `max_count` batches in any state, oldest first."""
        return list(islice(reversed(self._batches.values()), max_count))[::-1]

    def read_part(
        self, batch: ClosedBatch, start: int, now: float
    ) -> tuple[Vectors, int | None] | None:
        """Return `batch.read_part(start)`, or None if the batch is unreadable.

        An unreadable batch is reported and unregistered. Its files are not deleted.
        """
        try:
            return batch.read_part(start)
        except (OSError, ValueError) as error:
            message = f"batch {batch.number} cannot be read: {error}"
            self._notifications.report_error(message, now)
            self.set_failure(message, batch.session, now)
            self._remove_completion(batch)
            self._unregister_batch(batch)
            return None

    def get_failure(
        self, session: str, now: float, consumer: str = DEFAULT_CONSUMER
    ) -> TriggerFailure | None:
        """Return the unconfirmed, unexpired failure, if it matches the filter `session`."""
        failure = self._failure
        if not failure or now >= failure.expiry_time or consumer in failure.confirmed_by:
            return None
        return failure if session in (ANY_SESSION, failure.session_name) else None

    def assign_batch(self, batch: ClosedBatch, receiver: int) -> bool:
        """Record that `receiver` gets `batch`. Return whether its consumer had it before."""
        consumer = self._consumer_names[receiver]
        record = batch.delivery_record
        if consumer and consumer not in record.pending_consumers + record.confirmed_by:
            record.pending_consumers.append(
                consumer
            )  # so that the history keeps it during the transfer
            self._history.discard_batch(batch)
        return (
            self._first_receivers.setdefault(batch, {}).setdefault(consumer, receiver) != receiver
        )

    def confirm_batch(self, token: int, consumer: str = DEFAULT_CONSUMER) -> None:
        """Record that `consumer` has processed the batch or the failure with `token`."""
        if self._failure and self._failure.token == token:
            self._failure.confirmed_by.add(consumer)
            return
        batch = self.find_by_token(token)
        if not batch:
            return
        self._first_receivers.get(batch, {}).pop(consumer, None)
        if consumer:
            self._named_consumers.confirm_batch(batch, consumer)
            self._save_state(batch)
            batch.release_files()
            if batch.state is BatchState.EXPIRED:
                self._apply_event(batch, DeliveryEvent.CONFIRM)
            else:
                self._retire_batch(batch)
        elif self._apply_event(batch, DeliveryEvent.CONFIRM):
            self._remove_completion(batch)

    def begin_sending(self, batch: ClosedBatch) -> None:
        self._apply_event(batch, DeliveryEvent.BEGIN_SENDING)

    def finish_sending(self, batch: ClosedBatch) -> None:
        self._apply_event(batch, DeliveryEvent.FINISH_SENDING)

    def handle_consumer_disconnect(self, *unfinished_batches: ClosedBatch) -> None:
        """Offer `unfinished_batches` again, and keep only the completions of offered batches.

        The next raw-socket consumer then gets a completion for exactly the batches that it gets.
        """
        for batch in unfinished_batches:
            if self._apply_event(batch, DeliveryEvent.ABORT_SENDING):
                self._next_expiry_time = min(self._next_expiry_time, batch.offer_deadline)
                self.announce_offers()
        offered_numbers = {batch.number for batch in self.list_offered_batches()}
        self._notifications.remove_completions(
            lambda completion: completion.batch not in offered_numbers
        )

    def announce_offers(self) -> None:
        """Replace the queued completions by those of all undelivered batches, in order."""
        completions = [batch.completion for batch in self._offers]
        self._notifications.replace_completions(completions)

    def resend_batch(self, number: int, now: float) -> str:
        """Offer batch `number` again, and return a message for the user."""
        batch = self.find_by_number(number)
        if not batch:
            raise UnknownBatchError(number)
        was_confirmed = bool(batch.delivery_record.confirmed_by)
        self._named_consumers.assign_batch(batch)
        if batch in self._offers:
            self._save_state(batch)
            return f"batch {number} is on offer {'again' if was_confirmed else 'already'}"
        self._restart_offer(batch, now)
        return f"batch {number} is on offer again, for {self._settings.offer_for:g} s"

    def _list_unexpired_batches(self, now: float) -> list[ClosedBatch]:
        return [
            batch
            for batch in self._batches.values()
            if batch.offer_deadline > now or batch in self._offers
        ]

    def _expire_offer(self, batch: ClosedBatch) -> None:
        """End the offer for all consumers. A batch that a named one took counts as delivered."""
        record = batch.delivery_record
        if record.pending_consumers:
            pending_count = len(record.pending_consumers)
            for name in self._named_consumers.release_batch(batch):
                text = escape_control_characters(name)
                logger.warning("batch %d is no longer on offer to consumer %s", batch.number, text)
            if len(record.pending_consumers) < pending_count:
                self._save_state(batch)
                self._retire_batch(batch)
        if batch.state is BatchState.OFFERED and record.confirmed_by:
            self._apply_event(batch, DeliveryEvent.CONFIRM)
            self._remove_completion(batch)
        elif self._apply_event(batch, DeliveryEvent.EXPIRE) and batch.completion.received:
            logger.warning(
                "batch %d (%s vectors) was not taken, and is no longer on offer; see "
                "`outlierbox batches`",
                batch.number,
                f"{batch.completion.received:,}",
            )

    def _end_oldest_confirmed_offers(self, limit: int) -> None:
        """Get below `limit` bytes, so that an absent default consumer blocks no named one."""
        for batch in list(self._offers):
            if self._offered_bytes < limit or batch.state is BatchState.SENDING:
                return
            if batch.delivery_record.confirmed_by:
                self._apply_event(batch, DeliveryEvent.CONFIRM)
                self._remove_completion(batch)

    def _skip_repeated_triggers(self, consumer: str) -> None:
        """Like `expire_repeated_trigger`, for a new connection of the named `consumer`."""
        confirmed_sessions = set()
        for batch in list(self._batches.values()):
            if consumer in batch.delivery_record.confirmed_by:
                confirmed_sessions.add(batch.session)
            elif not batch.completion.received and batch.session in confirmed_sessions:
                self.confirm_batch(batch.token, consumer)

    def _retire_batch(self, batch: ClosedBatch) -> None:
        """Once no consumer awaits `batch`, move it to the history, or delete it if it is empty."""
        if batch in self._offers or batch.delivery_record.pending_consumers:
            return
        if not batch.completion.received:
            self._delete_batch(batch)
        elif batch.state is BatchState.DELIVERED:
            batch.unload_content()
            self._history.discard_batch(batch)
            for evicted_batch in self._history.add_batch(batch):
                logger.info("batch %d has left the history, and is deleted", evicted_batch.number)
                self._delete_batch(evicted_batch)

    def _list_batches(self, state: BatchState) -> list[ClosedBatch]:
        return [batch for batch in self._batches.values() if batch.delivery_record.state is state]

    def _apply_event(self, batch: ClosedBatch, event: DeliveryEvent) -> bool:
        """Perform the transition for `event`, and return whether there is one."""
        state = TRANSITIONS.get((batch.state, event))
        if not state or batch.token not in self._batches:
            return False
        batch.delivery_record.state = state
        if state in (BatchState.EXPIRED, BatchState.DELIVERED):
            self._end_offer(batch)
            batch.delivery_record.delivery_index = self._history.next_delivery_index
            self._save_state(batch)
            batch.unload_content()
            if state is BatchState.EXPIRED:
                self._remove_completion(batch)
            self._retire_batch(batch)
        return True

    def _compute_offer_deadline(self, has_producer: bool, now: float) -> float:
        return math.inf if has_producer else now + self._settings.offer_for

    def _start_offer(self, batch: ClosedBatch, deadline: float, now: float) -> None:
        self._offered_bytes += _get_accounted_size(batch)
        self._offers[batch] = None
        self._set_deadline(batch, deadline, now)
        self._notifications.enqueue(batch.completion)

    def _restart_offer(self, batch: ClosedBatch, now: float) -> None:
        """Offer an expired or delivered batch, at its original position among the offers."""
        self._apply_event(batch, DeliveryEvent.RESEND)
        self._history.discard_batch(batch)
        self._start_offer(batch, now + self._settings.offer_for, now)
        self._offers = dict.fromkeys(filter(self._offers.__contains__, self._batches.values()))
        self.announce_offers()  # also replaces an unread completion of the earlier delivery

    def _set_deadline(self, batch: ClosedBatch, deadline: float, now: float) -> None:
        batch.offer_deadline = deadline
        self._next_expiry_time = min(self._next_expiry_time, deadline)
        expires_at = None if deadline == math.inf else self._wall_clock() + deadline - now
        batch.delivery_record.expires_at = expires_at
        if batch.state is BatchState.OFFERED or self._named_consumers.session_filters:
            self._save_state(batch)

    def _end_offer(self, batch: ClosedBatch) -> None:
        if batch in self._offers:
            del self._offers[batch]
            self._offered_bytes -= _get_accounted_size(batch)

    def _remove_completion(self, batch: ClosedBatch) -> None:
        self._notifications.remove_completions(lambda completion: completion is batch.completion)

    def _save_state(self, batch: ClosedBatch) -> None:
        batch.delivery_record.updated_at = self._wall_clock()
        with suppress(OSError):  # at worst, the next box offers the batch again
            batch.save_delivery_record()

    def _quarantine_batch(self, batch: ClosedBatch) -> None:
        """Move all rows of `batch`, including the discarded ones, to a quarantine file."""
        row_count = batch.completion.received
        if row_count:
            path = make_quarantine_path(QuarantineKind.CALIBRATION)
            write_quarantine_file(
                batch.buffer,
                path,
                get_session_name(batch.session),
                self._journal.owner_directory,
                batch.get_row_indices(),
                batch.details.names if batch.details else (),
            )
            reason = f"batch {batch.number} was not taken"
            notification = make_quarantine_notification(reason, row_count, path)
            self._notifications.report_warning(notification)
        self._remove_completion(batch)
        self._delete_batch(batch)

    def _delete_batch(self, batch: ClosedBatch) -> None:
        self._unregister_batch(batch)
        self._journal.delete_segment(batch.path)

    def _unregister_batch(self, batch: ClosedBatch) -> None:
        self._end_offer(batch)
        self._history.discard_batch(batch)
        self._first_receivers.pop(batch, None)
        self._batches.pop(batch.token, None)
        batch.unload_content()


def _get_accounted_size(batch: ClosedBatch) -> int:
    return max(batch.delivery_record.byte_count, MIN_ACCOUNTED_BYTES)
