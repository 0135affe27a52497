"""Runs seeded sequences against real box processes, over real sockets.

The invariants:

- Every trigger gets exactly one completion or one error.
- The vectors that a consumer reads belong to the completion that it reads.
- A batch is whole and of one session, or its completion says what is doubtful.
- Every file that a message names exists and holds those vectors, and no vector is lost.
- Each consumer gets each batch once, and no reader of a gate gets another session's vectors.
- The rule and each session's bounds survive a kill.

A seed fixes the steps, but not how the system schedules them, so repeat a seed to reproduce a race.
"""

import os
import tempfile
import traceback
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from tests.support.socket_model.batches import BatchSequence
from tests.support.socket_model.controls import ControlSequence
from tests.support.socket_model.gates import GateSequence
from tests.support.socket_model.peers import ModelBox

TRANSPORTS = ["tcp"] if os.name == "nt" else ["tcp", "ipc"]
SEQUENCE_TYPES = [BatchSequence, ControlSequence, BatchSequence, GateSequence]
LOG_LINES_SHOWN = 8


class SequenceResult(NamedTuple):
    """`failure` has the steps and the violated invariant, or is None."""

    batch_count: int
    failure: str | None


class SequenceRunner:
    """Reuses one box per transport and kind of sequence, until a sequence fails on it."""

    def __init__(self):
        self._boxes = {}
        self._exit_stack = ExitStack()

    def run_sequence(self, seed):
        transport = TRANSPORTS[seed % len(TRANSPORTS)]
        sequence_type = SEQUENCE_TYPES[seed // 2 % len(SEQUENCE_TYPES)]
        key = transport, sequence_type
        if key not in self._boxes:
            self._boxes[key] = self._start_box(transport, sequence_type.BOX_ARGUMENTS)
        box = self._boxes[key]
        sequence = sequence_type(box, seed)
        try:
            with sequence.exit_stack:
                sequence.run_steps()
        except Exception as error:
            is_violation = isinstance(error, AssertionError)
            cause = f"FAILED: {error}" if is_violation else traceback.format_exc()
            lines = [f"seed {seed}, on {transport}:", *sequence.steps, cause]
            lines += box.read_log().splitlines()[-LOG_LINES_SHOWN:]
            self._boxes.pop(key).close()
            return SequenceResult(sequence.batch_count, "\n".join(lines))
        return SequenceResult(sequence.batch_count, None)

    def close(self):
        self._exit_stack.close()

    def _start_box(self, transport, arguments):
        directory = self._exit_stack.enter_context(
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        )
        box = ModelBox(Path(directory), transport, *arguments)
        return self._exit_stack.enter_context(closing(box))
