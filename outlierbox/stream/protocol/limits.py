"""Limits on the size of a message and the age of a vector."""

from dataclasses import dataclass

MIB = 1 << 20
GIB = 1 << 30

# A gate drops older vectors, because stale EEG must not drive a device. See docs/box.md.
MAX_VECTOR_AGE_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class MessageLimits:
    """Limits that the decoder enforces on each input message.

    Attributes
    ----------
    max_message : int
        Bytes in a message.
    max_width : int
        Values in a vector.
    max_label : int
        UTF-8 bytes in a label, group or session name.
    max_nesting : int
        Nesting depth of a JSON message.
    """

    max_message: int = 16 * MIB
    max_width: int = 1 << 18
    max_label: int = 1024
    max_nesting: int = 32
