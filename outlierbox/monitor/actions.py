"""What the live page can do to a box, and the preview of each action's effect."""

import threading
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from msgspec import Struct

from .._utils.errors import InputError
from .._utils.formatting import (
    capitalize_first,
    escape_control_characters,
    format_count,
    format_list,
)
from ..core import Summary, as_rule
from ..stream.clients.connection import PRUNING_TIMEOUT_SECONDS, ConnectionOptions, send_command
from ..stream.engine.status import BoxState, BoxStatus
from ..stream.protocol.control import Command, CommandAck, Reprune, RepruneAck, Restore, SetRule
from ..stream.protocol.messages import Reset, SetAside
from .client import MonitorClient, get_prune_options
from .form_settings import encode_form_settings, get_batch_key
from .state import DashboardState

TIMEOUT_SECONDS = 30.0


class _Action(Struct, tag_field="action", rename="camel", forbid_unknown_fields=True):
    """`batch_key` identifies the open batch that the operator saw when choosing the action."""

    batch_key: str


class ChangeRule(_Action, tag="rule"):
    """Set the rule of the open batch, or prune the closed batch `batch_number` again."""

    rule: str
    exempt: list[str | int]
    batch_number: int | None = None


class RestoreFile(_Action, tag="restore"):
    path: str


class StartOver(_Action, tag="reset"):
    pass


Action = ChangeRule | RestoreFile | StartOver


class BoxActions:
    """Previews and applies actions. `state_lock` guards `state`. Errors name their cause."""

    def __init__(
        self,
        connection_options: ConnectionOptions,
        state: DashboardState,
        state_lock: AbstractContextManager[Any],
    ) -> None:
        self._connection_options = connection_options
        self._state = state
        self._state_lock = state_lock
        self._pruning_lock = threading.Lock()  # several tabs must not multiply the memory use

    def preview_action(self, action: Action) -> list[str]:
        """Return the effect of `action` as lines of text, without changing the box."""
        status = self._fetch_status(action)
        match action:
            case ChangeRule():
                with self._pruning_lock:
                    return self._preview_rule(action, status)
            case RestoreFile():
                return _preview_restore(action.path, status)
            case StartOver() if status.gate:
                if status.settings.then_gate:
                    return ["The gate closes, and the next vectors are a new calibration."]
                return ["The gate starts again from its original limits."]
            case StartOver():
                return [
                    f"This sets aside {_describe_vectors(status.buffered_count, status.session)}.",
                    "The batch starts empty. You can restore them from this page.",
                    "A Sender that is still connected raises SetAsideError at its next call.",
                ]

    def apply_action(self, action: Action) -> list[str]:
        """Send `action` to the box, and return its confirmation as lines of text."""
        status = self._fetch_status(action)
        if status.state in (BoxState.TRIGGERED, BoxState.PRUNING):
            # A reset would first close this batch, and then discard its gate.
            raise InputError("the box is closing a batch, so nothing was done; try again")
        buffer_id = status.buffer_id  # the box checks it again when it runs the command
        match action:
            case ChangeRule(batch_number=None):
                rule = str(as_rule(action.rule))
                set_rule = SetRule(rule=rule, exempt=action.exempt, buffer_id=buffer_id)
                message = self._send_command(set_rule, CommandAck).message
                if status.buffered_count:  # or the next subject has not been seen yet
                    self._state.exemptions.confirm_exemptions()
            case ChangeRule(batch_number=int(number)):
                rule = str(as_rule(action.rule))
                reprune = Reprune(
                    batch_number=number, rule=rule, exempt=action.exempt, buffer_id=buffer_id
                )
                completion = self._send_command(reprune, RepruneAck).completion
                counts = f"kept {completion.count:,} of {completion.received:,}"
                message = f"batch {completion.batch} is batch {number} pruned again: {counts}"
            case RestoreFile():
                restore = Restore(action.path, buffer_id=buffer_id)
                message = self._send_command(restore, CommandAck).message
                self._state.restored_paths.add(action.path)
            case _:
                message = self._send_command(Reset(buffer_id=buffer_id), SetAside).message
        return [f"{capitalize_first(escape_control_characters(message))}."]

    def fetch_batch_settings(self, batch_number: int) -> dict[str, Any]:
        """Return the form's settings for a closed batch: those with which it was pruned."""
        with self._open_client() as client:
            _, vectors = client.peek_rows(batch_number, 0)
            options = client.fetch_prune_options(batch_number) or self._state.options
        if vectors is None:
            raise InputError(f"the box holds no vectors of batch {batch_number}")
        return encode_form_settings(options, vectors.column_count)

    def _send_command[R](self, command: Command, reply_type: type[R]) -> R:
        return send_command(command, reply_type, PRUNING_TIMEOUT_SECONDS, self._connection_options)

    def _open_client(self) -> closing[MonitorClient]:
        return closing(MonitorClient(self._connection_options, TIMEOUT_SECONDS))

    def _fetch_status(self, action: Action) -> BoxStatus:
        """Return the box's status. Raise InputError if `action` was chosen for another batch."""
        with self._open_client() as client:
            status = client.fetch_status()
        if get_batch_key(status) != action.batch_key:
            raise InputError("the open batch has changed meanwhile, so nothing was done; try again")
        return status

    def _preview_rule(self, action: ChangeRule, status: BoxStatus) -> list[str]:
        changes: dict[str, Any] = {"rule": as_rule(action.rule), "exempt": action.exempt}
        options = get_prune_options(status.settings)
        number = action.batch_number
        if number is None:
            if status.gate:
                return _preview_rule_while_gating(changes["rule"], status)
            with self._state_lock:
                preview = self._state.preview
                if preview is None:
                    return [f"The next batch will be pruned with {changes['rule']}."]
                prune = preview.batch.prepare_pruning(replace(options, **changes))
            lines = _describe_outcome("The open batch", prune().summary(), action)
            return [*lines, "These settings also apply to later batches and sessions."]

        with self._open_client() as client:
            options = client.fetch_prune_options(number) or options
            batch = client.fetch_batch(number, client.peek_rows(number, 0)[0].row_count)
        if batch is None:
            raise InputError(f"the box holds no vectors of batch {number}")
        summary = batch.prepare_pruning(replace(options, **changes))().summary()
        session = next((b.session for b in status.closed_batches if b.number == number), None)
        source = f"batch {number}{_describe_session(session)}"
        lines = _describe_outcome(f"A new batch from {source}", summary, action)
        if status.settings.then_gate:
            lines.append("If that session still has a gate, the gate gets the new limits.")
        return lines


def _preview_rule_while_gating(rule: object, status: BoxStatus) -> list[str]:
    if not status.settings.then_gate:
        raise InputError("this box is a gate, whose rule comes from its bounds file")
    return [
        f"The next calibration will be pruned with {rule}.",
        "The gate keeps its limits. To change them, prune its batch again.",
    ]


def _preview_restore(path: str, status: BoxStatus) -> list[str]:
    file = next((file for file in status.set_aside_files if file.path == path), None)
    if file is None:
        raise InputError(f"the box lists no set-aside file {path}")
    added = _describe_vectors(file.row_count, file.session)
    buffered = _describe_vectors(status.buffered_count, status.session)
    if not status.buffered_count:
        lines = [f"The open batch will have {added}."]
        return [*lines, "The box stops gating, and calibrates."] if status.gate else lines
    if status.session and file.session not in (None, status.session):
        raise InputError(
            f"the file has {added}, but the open batch has {buffered}; "
            "trigger that batch or start over first"
        )
    total = format_count(status.buffered_count + file.row_count, "vector")
    return [f"This adds {added}.", f"The open batch has {buffered}, and will have {total}."]


def _describe_session(session: str | None) -> str:
    return f" of session {session}" if session else ""


def _describe_vectors(count: int, session: str | None) -> str:
    return format_count(count, "vector") + _describe_session(session)


def _describe_outcome(subject: str, summary: Summary, action: ChangeRule) -> list[str]:
    counts = f"{summary.kept:,} of {summary.received:,} vectors"
    lines = [f"{subject} would keep {counts} with {summary.rule}."]
    selection_lines = [selection.format_line() for selection in summary.selections]
    lines += [  # a selection's line begins with the name of a rule
        line if line in selection_lines else capitalize_first(line)
        for line in summary.format_lines()[1:]
    ]
    if action.exempt:
        names = format_list(action.exempt)
        lines.append(f"Exempt columns ({names}) cost no vectors, but their values are still sent.")
    return lines
