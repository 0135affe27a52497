"""The single-threaded event loop that drives the state machine from sockets and a clock.

Only pruning runs in another thread, so that the loop keeps serving requests meanwhile.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import zmq

from ..engine.delivery import BackpressureError
from ..engine.notifications import logger
from ..engine.pruning import Checkpoint, PruningResult
from ..engine.state_machine import BoxStateMachine
from ..protocol.clock import read_clock
from ..protocol.control import Command
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS
from ..protocol.messages import Reset
from ..protocol.sockets import POLLIN, Socket
from .commands import run_command
from .control_port import ControlPort, Envelope
from .inputs import Inputs
from .pruning_thread import PruningThread
from .raw_outputs import RawOutputs

INPUT_RETRY_INTERVAL_SECONDS = 0.25  # after a storage error or backpressure
SHUTDOWN_TIMEOUT_SECONDS = 0.3  # to finish reading and pruning after the stop request
SHUTDOWN_POLL_INTERVAL_SECONDS = 0.001
COMMAND_DRAIN_TIMEOUT_SECONDS = 10.0  # for which a command waits for continuous input to end
POLL_INTERVAL_SECONDS = 0.01  # for conditions that have no socket event
HOLD_POLL_INTERVAL_SECONDS = 0.001  # while an overdue release waits for unread input
MAX_POLL_TIMEOUT_SECONDS = 3600

type ReadyItems = Collection[Socket | int]
"""The sockets that are readable or writable, and the event descriptors that are readable."""


class ShutdownInterrupt(BaseException):
    """Raised at a checkpoint to abort pruning once the shutdown deadline has passed."""


class EventLoop:
    """Moves messages between the sockets and `machine`.

    `shutdown_deadline` is infinite until the owner sets it, before it signals the stop socket.
    """

    def __init__(
        self,
        machine: BoxStateMachine,
        inputs: Inputs,
        outputs: RawOutputs,
        control: ControlPort,
        pruning_thread: PruningThread,
    ) -> None:
        self.shutdown_deadline = math.inf
        self._machine = machine
        self._inputs = inputs
        self._outputs = outputs
        self._control = control
        self._pruning_thread = pruning_thread
        sockets = [*inputs.monitored_sockets, *outputs.monitored_sockets, control.router]
        self._event_descriptors = {socket.event_descriptor for socket in sockets}
        self._sockets = sockets
        self._connectors = [socket for socket in sockets if socket.is_connector]
        always_polled: list[Socket | int] = [control.router.socket, *self._event_descriptors]
        self._base_poll_items = [(item, POLLIN) for item in always_polled]
        self._input_retry_time = 0.0
        self._command_deadline = math.inf
        self._machine_deadline = -math.inf
        self._last_wakeup_time = read_clock()

    def run_until_stopped(self, stop_socket: Socket) -> None:
        """Serve until `stop_socket` is readable, then finish work until `shutdown_deadline`."""
        with suppress(ShutdownInterrupt):
            ready = self._wait_for_events(stop_socket)
            while stop_socket not in ready:
                self._run_iteration(ready)
                ready = self._wait_for_events(stop_socket)
            self._inputs.is_stopping = True
            all_inputs: ReadyItems = {*self._inputs.get_active_sockets(), *self._event_descriptors}
            self._run_iteration(all_inputs)
            while read_clock() < self.shutdown_deadline and self._has_pending_work():
                time.sleep(SHUTDOWN_POLL_INTERVAL_SECONDS)
                self._run_iteration(all_inputs)

    def send_final_messages(self) -> None:
        """After the state machine's shutdown, tell clients where the buffered vectors are."""
        now = read_clock()
        if self._inputs.has_queued_input():
            self._machine.notifications.report_error(
                "the box stopped with input still unread; only a Sender keeps what it sent", now
            )
        self._control.senders.send_pending_acks(None, now)
        self._outputs.send_notifications(now)

    def run_pruning(self, task: Callable[[Checkpoint], PruningResult]) -> PruningResult:
        """Run `task` in the pruning thread, and meanwhile serve everything except the inputs."""
        start_time = read_clock()
        self._pruning_thread.submit_task(partial(task, self._check_shutdown_deadline))
        while not (result := self._pruning_thread.wait_for_result(POLL_INTERVAL_SECONDS)):
            self._check_shutdown_deadline()
            ready = _poll_items(self._base_poll_items, 0)
            self._update_connections(ready, read_clock())
            self._serve_clients(ready, read_clock())
        result.duration_seconds = read_clock() - start_time
        if result.duration_seconds > MAX_VECTOR_AGE_SECONDS and self._inputs.has_queued_input():
            self._inputs.has_stale_backlog = True
        self._last_wakeup_time = read_clock()
        return result

    def _check_shutdown_deadline(self) -> None:
        if read_clock() > self.shutdown_deadline:
            raise ShutdownInterrupt

    def _has_pending_work(self) -> bool:
        now = read_clock()
        control = self._control
        has_input = not control.input_error and self._inputs.may_have_backlog(now)
        return has_input or self._outputs.is_sending or control.senders.is_awaiting_connection(now)

    def _wait_for_events(self, stop_socket: Socket) -> ReadyItems:
        """Block until a socket is ready or the earliest deadline has passed."""
        machine = self._machine
        inputs = self._inputs
        control = self._control
        now = read_clock()
        poll_items, output_deadline = self._outputs.prepare_poll(now)
        poll_items += [*self._base_poll_items, (stop_socket, POLLIN)]
        deadlines = [output_deadline, control.receivers.get_deadline()]
        deadlines += [socket.reconnect_time for socket in self._connectors]
        if control.input_error:
            deadlines += [self._input_retry_time, machine.delivery.get_deadline()]
        else:
            self._machine_deadline = machine.get_deadline(now)
            deadlines.append(max(inputs.get_release_time(), now + HOLD_POLL_INTERVAL_SECONDS))
            deadlines.append(now if inputs.has_pending_messages else self._machine_deadline)
            poll_items += zip(inputs.get_active_sockets(), repeat(POLLIN))
        is_gating = machine.is_gating
        if inputs.pending_reset or control.pending_commands or inputs.has_stale_backlog:
            deadlines.append(now + POLL_INTERVAL_SECONDS)
        elif is_gating:  # frequent wakeups are the only way to detect a suspended process
            deadlines.append(now + MAX_VECTOR_AGE_SECONDS / 4)

        ready = _poll_items(poll_items, min(deadlines) - now)

        wakeup_time = read_clock()
        was_suspended = wakeup_time - self._last_wakeup_time > MAX_VECTOR_AGE_SECONDS
        self._last_wakeup_time = wakeup_time
        if is_gating and was_suspended and not inputs.has_stale_backlog:
            inputs.has_stale_backlog = True
            time.sleep(2 * POLL_INTERVAL_SECONDS)  # let ZeroMQ's I/O thread queue the backlog
        return ready

    def _run_iteration(self, ready: ReadyItems) -> None:
        control = self._control
        self._update_connections(ready, read_clock())
        if not control.input_error or read_clock() >= self._input_retry_time:
            self._run_or_pause_input(partial(self._process_input, ready))
        if self._inputs.pending_reset or control.pending_commands:
            self._run_commands_after_backlog()
        self._serve_clients(ready, read_clock())

    def _update_connections(self, ready: ReadyItems, now: float) -> None:
        """Call this before reading input: disconnections decide which session a vector joins."""
        is_reconnect_due = self._connectors and any(
            socket.reconnect_time <= now for socket in self._connectors
        )
        if is_reconnect_due or not self._event_descriptors.isdisjoint(ready):
            self._inputs.update_connections(now)
            self._outputs.update_connections(now)
            self._control.serve_requests(now)
            for socket in self._sockets:
                if message := socket.pop_handshake_error():
                    self._machine.notifications.log_error(message, now)

    def _serve_clients(self, ready: ReadyItems, now: float) -> None:
        control = self._control
        delivery = self._machine.delivery
        delivery.expire_offers(now)
        if control.router.socket in ready:
            undelivered_count = delivery.undelivered_count
            control.serve_requests(now)
            if delivery.undelivered_count < undelivered_count:  # backpressure may have ended
                self._input_retry_time = 0.0
        control.receivers.reply_to_open_requests(now)
        self._outputs.send_pending(now)
        control.senders.send_pending_acks(control.input_error, now)

    def _process_input(self, ready: ReadyItems) -> None:
        machine = self._machine
        inputs = self._inputs
        now = read_clock()
        if self._control.input_error:  # a retry after a pause
            machine.restart_timeouts(now)
            machine.commit_journal(now)
            inputs.has_stale_backlog = True
        inputs.read_messages(ready, now)
        inputs.dispatch_messages(now)
        inputs.has_stale_backlog = inputs.has_stale_backlog and inputs.may_have_backlog(now)
        has_backlog = False
        if machine.is_gating:  # for low latency, gate output is sent before any other work
            now = read_clock()
            machine.delivery.expire_offers(now)
            self._outputs.send_pending(now)
            if now < self._machine_deadline:  # the next `_wait_for_events` sees any new deadline
                return
            has_backlog = machine.is_triggered and inputs.may_have_backlog(now)
        elif machine.is_triggered:
            if not self._control.input_error:  # acknowledge now, so no sender waits for pruning
                machine.commit_journal(now)
                self._control.senders.send_pending_acks(None, now)
            now = read_clock()
            has_backlog = inputs.may_have_backlog(now)
        machine.advance_time(now, has_backlog)

    def _run_commands_after_backlog(self) -> None:
        """Run the commands from other sockets, once the vectors sent before them have been read."""
        now = read_clock()
        control = self._control
        self._command_deadline = min(self._command_deadline, now + COMMAND_DRAIN_TIMEOUT_SECONDS)
        can_wait = not control.input_error and now < self._command_deadline
        if can_wait and self._inputs.may_have_backlog(now):
            return
        self._command_deadline = math.inf
        if self._inputs.pending_reset:
            control.pending_commands.appendleft(([], self._inputs.pending_reset))  # no reply on P+1
            self._inputs.pending_reset = None
        while control.pending_commands:
            self._run_command(*control.pending_commands.popleft())

    def _run_command(self, envelope: Envelope, command: Command) -> None:
        control = self._control
        now = read_clock()
        try:
            reply = run_command(self._machine, command, now)
        except Exception as error:  # a rule that fails on the batch must not stop the box
            if isinstance(command, Reset) and isinstance(error, OSError):
                message = f"the buffer cannot be set aside: {error}"
                self._machine.notifications.report_error(message, now)
            if envelope:
                control.send_error(envelope, error, now)
            return
        self._run_or_pause_input(partial(self._machine.commit_journal, now))
        if envelope:
            control.send_reply(envelope, now, reply)

    def _run_or_pause_input(self, operation: Callable[[], None]) -> None:
        """Run `operation`. A storage error or backpressure pauses the input; success resumes it."""
        try:
            try:
                operation()
            except BackpressureError:
                self._machine.commit_journal(read_clock())  # acknowledgements are still sent
                raise
        except BackpressureError as error:
            self._pause_input(error)
        except OSError as error:
            target = error.filename or "to the state directory"
            self._pause_input(
                OSError(
                    f"cannot write {target}: {error.strerror}; "
                    "input is paused until this is fixed, so fix it before you stop the box"
                )
            )
        else:
            if self._control.input_error:
                logger.info("the box takes input again")
            self._control.input_error = None

    def _pause_input(self, error: OSError) -> None:
        if type(error) is not type(self._control.input_error):  # not at every retry
            self._machine.notifications.report_error(str(error), read_clock())
        self._control.input_error = error
        self._input_retry_time = read_clock() + INPUT_RETRY_INTERVAL_SECONDS


def _poll_items(poll_items: Sequence[tuple[Any, int]], timeout: float) -> ReadyItems:
    milliseconds = 0 if timeout <= 0 else math.ceil(1000 * min(timeout, MAX_POLL_TIMEOUT_SECONDS))
    return dict(zmq.zmq_poll(poll_items, milliseconds))
