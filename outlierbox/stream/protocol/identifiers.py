"""Identifiers of producers, clients, sessions and batches, and the meaning of their values.

These integers are sent on the wire and stored in journals, so their encoding cannot change.

| Producer ID | Meaning                                                   |
|-------------|-----------------------------------------------------------|
| positive    | a `Sender`, which generates its own ID                    |
| negative    | a raw-socket connection, to which the box assigns an ID   |
| 0           | a raw-socket producer whose connection is not identified  |
"""

import os
from collections.abc import Iterator
from enum import Enum
from itertools import count

type SessionId = str | int
"""The name of a session, or the random number that the box assigned to an unnamed one."""

NO_SESSION = 0
UNKNOWN_PRODUCER = 0
NO_SENDER = 0  # in a frame header: the producer expects no acknowledgement
GATE_BATCH_NUMBER = 0  # batches are numbered from 1

MAX_CONSUMER_NAME_BYTES = 200  # a routing ID has at most 255

_CLIENT_ID_BYTES = 8


class ClientRole(bytes, Enum):
    """The first byte of a client's routing ID on the control port."""

    SENDER = b"S"
    RECEIVER = b"R"


def is_named_session(session_id: SessionId) -> bool:
    """Return whether a producer named the session."""
    return isinstance(session_id, str)


def get_session_name(session_id: SessionId) -> str:
    """Return the name of the session, or "" if it is unnamed."""
    return session_id if isinstance(session_id, str) else ""


def is_sender(producer_id: int) -> bool:
    """Return whether the producer numbers its frames and expects acknowledgements."""
    return producer_id > 0


def is_raw_producer(producer_id: int) -> bool:
    """Return whether the producer is a raw socket, which receives no acknowledgements."""
    return producer_id <= 0


def get_sender_id(producer_id: int) -> int:
    """Return `producer_id` for a `Sender`, and `NO_SENDER` for a raw-socket producer."""
    return producer_id if is_sender(producer_id) else NO_SENDER


def promises_disconnect(sender_id: int) -> bool:
    """Return whether the sender always sends `SenderDisconnect`, as an even ID declares.

    If such a sender's connection closes without that message, its process was killed.
    """
    return sender_id % 2 == 0


def generate_client_id() -> int:
    """Return a random 64-bit ID for which `is_sender` and `promises_disconnect` hold."""
    even_id = int.from_bytes(os.urandom(_CLIENT_ID_BYTES)) & ~1
    return even_id | 2  # never 0


def generate_raw_producer_ids() -> Iterator[int]:
    """Return an infinite iterator of distinct IDs for which `is_raw_producer` holds."""
    return count(-1, -1)


def make_routing_id(role: ClientRole, client_id: int, consumer: str = "") -> bytes:
    """Return the ZeroMQ routing ID of a client: the role byte, the big-endian ID, and its name."""
    return role + client_id.to_bytes(_CLIENT_ID_BYTES) + consumer.encode()


def has_role(routing_id: bytes, role: ClientRole) -> bool:
    """Return whether `routing_id` is that of a client with `role`."""
    return len(routing_id) >= 1 + _CLIENT_ID_BYTES and routing_id.startswith(role)


def parse_client_id(routing_id: bytes) -> int:
    """Return the `client_id` that `make_routing_id` encoded."""
    return int.from_bytes(routing_id[1 : 1 + _CLIENT_ID_BYTES])


def parse_consumer_name(routing_id: bytes) -> str:
    """Return the `consumer` that `make_routing_id` encoded."""
    return routing_id[1 + _CLIENT_ID_BYTES :].decode(errors="replace")
