"""The ZeroMQ box and its clients. docs/architecture.md describes the subpackages."""

from .clients.batch import Batch
from .clients.receiver import Receiver
from .clients.sender import Sender
from .protocol.batch_details import BatchSummary
from .protocol.errors import BoxError, NoAnswerError, RefusedError, SetAsideError, StorageError
from .server.box import Box

__all__ = [
    "Batch",
    "BatchSummary",
    "Box",
    "BoxError",
    "NoAnswerError",
    "Receiver",
    "RefusedError",
    "Sender",
    "SetAsideError",
    "StorageError",
]
