"""Runs the commands of the control port on the state machine."""

from pathlib import Path

from ..._utils.errors import InputError
from ..engine.state_machine import BoxStateMachine
from ..protocol.control import Command, CommandAck, Reprune, RepruneAck, Restore, SetRule
from ..protocol.messages import Calibrate, Message
from ..storage.directories import get_quarantine_directory


def run_command(machine: BoxStateMachine, command: Command, now: float) -> Message:
    """Return the reply to `command`, or raise InputError or OSError."""
    buffer_id = None if isinstance(command, Calibrate) else command.buffer_id
    if buffer_id is not None and buffer_id != machine.get_status().buffer_id:
        raise InputError("the open batch has changed meanwhile, so nothing was done")
    match command:
        case SetRule():
            return CommandAck(machine.set_rule(command, now))
        case Reprune():
            return RepruneAck(machine.reprune_batch(command, now))
        case Restore():
            return CommandAck(machine.restore_file(_resolve_set_aside_path(command.path), now))
        case Calibrate():
            return CommandAck(machine.start_calibration(str(command.session or ""), now))
        case _:
            return machine.reset_batch(now, session_name=str(command.session or ""))


def _resolve_set_aside_path(text: str) -> Path:
    """A client may be on another machine, so it can name only the box's set-aside files."""
    directory = get_quarantine_directory().resolve()
    path = (directory / text).resolve()
    if path.parent != directory or not path.is_file():
        raise InputError(f"{text} is not a file in {directory}")
    return path
