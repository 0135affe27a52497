"""Input that would displace the open batch, while that batch's trigger may still be in transit."""

from collections import deque

from msgspec import Struct

from ..protocol.identifiers import UNKNOWN_PRODUCER, is_sender
from ..protocol.limits import MIB
from ..protocol.messages import InputMessage, Vectors

MAX_HELD_BYTES = 256 * MIB  # beyond this, the feature socket is not read until the release
MESSAGE_OVERHEAD_BYTES = 512


class PendingMessage(Struct, gc=False):
    """A decoded message.

    `is_ordered`: it came on the feature socket, so in order with the vectors. `was_held`: it has
    waited for the open batch, and now displaces it.
    """

    message: InputMessage
    read_time: float
    producer_id: int = UNKNOWN_PRODUCER
    sequence: int = 0
    is_ordered: bool = True
    was_held: bool = False


class HeldMessages:
    """The messages of each held producer from its first held one on, in the order of arrival.

    Attributes
    ----------
    last_sequences : dict
        By held producer, the sequence number of its last message.
    start_time : float
        When the first message was held.
    """

    def __init__(self) -> None:
        self.messages: deque[PendingMessage] = deque()
        self.last_sequences: dict[int, int] = {}
        self.start_time = 0.0
        self._byte_count = 0

    @property
    def is_full(self) -> bool:
        return self._byte_count > MAX_HELD_BYTES

    def add_message(self, pending: PendingMessage, now: float) -> None:
        if not self.messages:
            self.start_time = now
        producer_id = pending.producer_id
        if is_sender(producer_id) and pending.sequence <= self.last_sequences.get(producer_id, 0):
            return  # a retransmission
        self.last_sequences[producer_id] = pending.sequence
        self.messages.append(pending)
        self._byte_count += MESSAGE_OVERHEAD_BYTES
        if isinstance(pending.message, Vectors):
            self._byte_count += len(pending.message.values)

    def release_into(self, queue: deque[PendingMessage]) -> None:
        """Move all messages to the front of `queue`."""
        self.messages[0].was_held = True
        queue.extendleft(reversed(self.messages))
        self.messages.clear()
        self.last_sequences.clear()
        self._byte_count = 0
