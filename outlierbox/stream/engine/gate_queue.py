"""The recent output of the gate, which any number of readers read independently."""

import math
from collections import deque

from .gate import GateOutput

RAW_READER = 0  # the feature output. A `Receiver` reads under its client ID, which is never 0


class GateQueue:
    """Keeps each output until all readers have it, or until it expires.

    Attributes
    ----------
    expired_count : int
        The number of vectors that passed the gate, but that no reader took in time.
    """

    def __init__(self) -> None:
        self.expired_count = 0
        self._outputs: deque[GateOutput] = deque()
        self._first_offset = 0  # of `_outputs[0]`, among all outputs so far
        self._offsets: dict[int, int] = {}  # of each reader's next output
        self._unread_offset = 0  # after the last output that any reader took

    def add_output(self, output: GateOutput) -> None:
        self._outputs.append(output)

    def add_reader(self, reader: int) -> None:
        """A new reader starts after what others have taken, so that a successor repeats nothing."""
        self._offsets.setdefault(reader, self._unread_offset)

    def remove_reader(self, reader: int) -> None:
        self._offsets.pop(reader, None)

    def peek_output(self, reader: int, session: str = "") -> GateOutput | None:
        """Return the next output for `reader`; with a `session`, skip that of all others."""
        outputs = self._outputs
        index = max(self._offsets.get(reader, self._unread_offset) - self._first_offset, 0)
        while session and index < len(outputs) and outputs[index].passed.session != session:
            index += 1
        if reader in self._offsets:
            self._offsets[reader] = self._first_offset + index
        return outputs[index] if index < len(outputs) else None

    def pop_output(self, reader: int) -> GateOutput:
        """Return the output that `peek_output` has returned, and move `reader` past it."""
        offset = max(self._offsets.get(reader, self._unread_offset), self._first_offset)
        output = self._outputs[offset - self._first_offset]
        output.was_read = True
        self._offsets[reader] = offset + 1
        self._unread_offset = max(self._unread_offset, offset + 1)
        return output

    def drop_old_outputs(self, now: float) -> None:
        """Drop the outputs that have expired, or that all readers have taken."""
        outputs = self._outputs
        if not outputs:
            return
        read_offset = min(self._offsets.values(), default=0)
        while outputs and (
            outputs[0].expiry_time <= now
            or (outputs[0].was_read and self._first_offset < read_offset)
        ):
            output = outputs.popleft()
            self._first_offset += 1
            if not output.was_read:
                self.expired_count += output.passed.row_count

    def get_deadline(self) -> float:
        """Return when the oldest output expires, unless it was read and so needs no counting."""
        if self._outputs and not self._outputs[0].was_read:
            return self._outputs[0].expiry_time
        return math.inf
