"""`Box`: opens the sockets and the journal, and runs the event loop in a background thread."""

import atexit
import math
import os
import random
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import msgspec

from ..._utils.errors import InputError, format_parameter
from ..._utils.types import PathLike
from ...core import Bounds, RuleLike, as_rule
from ...core.table import ColumnName
from ..engine.pruning import Checkpoint, PruningResult
from ..engine.settings import Settings
from ..engine.state_machine import BoxStateMachine
from ..protocol.clock import read_clock
from ..protocol.codec import encode_json
from ..protocol.control import CommandAck, RuleChange, SetRule, make_rule_fields
from ..protocol.endpoints import DEFAULT_PORT, LOOPBACK, SOCKET_ROLES, Endpoint
from ..protocol.keys import KeyAuthenticator
from ..protocol.limits import GIB
from ..protocol.messages import Error
from ..protocol.sockets import AddressInUseError
from ..storage.directories import get_journal_directory, lock_journal
from ..storage.journal import Journal
from .control_port import ControlPort
from .event_loop import SHUTDOWN_TIMEOUT_SECONDS, EventLoop
from .inputs import Inputs
from .pruning_thread import PruningThread
from .raw_outputs import RawOutputs
from .socket_factory import SocketFactory

AUTOMATIC_PORTS = range(20_000, 32_760, len(SOCKET_ROLES))  # below the ephemeral port range
MAX_PORT_ATTEMPTS = 100
COMMAND_POLL_MILLISECONDS = 100
IN_MEMORY_LIMIT_BYTES = 8 * GIB  # the default `max_buffer` and `max_undelivered` without a journal


class Box:
    """Run the box of `outlierbox serve` in a background thread.

    The box buffers feature vectors. At a trigger it estimates limits from them, and outputs the
    vectors within the limits. `close`, or leaving the `with` block, stops it as Ctrl-C stops
    `outlierbox serve`.

    Parameters
    ----------
    port : int, default 5560
        The first of five consecutive ports. With 0, the box picks free ones; see `box.port`.
    host : str, default "127.0.0.1"
        The address to listen on. Any but loopback needs `key` and `allow`, or `insecure`.
    rule : str or rule, optional
        The pruning rule. The default is "quantile", or "auto" with `then_gate`.
    per_class : bool, default False
        Estimate limits within each class, and reject vectors without a label.
    whole_groups : bool, default False
        Discard a whole group if any of its vectors is discarded.
    exempt : sequence of str or int, optional
        Names or indices of columns that the rule does not evaluate.
    names : sequence of str, optional
        Column names, for reasons and bounds. They also fix `width`.
    width : int, optional
        Values per vector. By default, the first vector of each batch sets it.
    trigger : str or int, default "OVTK_StimulationId_Train"
        The name or code of the stimulation that closes a batch.
    accumulate : bool, default False
        Keep the buffer after a trigger until the session ends, as OpenViBE does.
    settle : float, default 0.3
        Seconds that a trigger without a count waits for vectors that it overtook.
    stale_after : float, default 3600.0
        Seconds without a vector that end an unnamed session.
    session_gap : float, default 10.0
        Seconds without a connected producer that end an unnamed session.
    offer_for : float, default 300.0
        Seconds that a batch stays on offer after its producers have disconnected.
    history : int, default 20
        Number of delivered batches to keep, within 1 GiB.
    encoding : {"auto", "json", "binary"}, default "auto"
        Encoding of kept vectors for raw-socket consumers. "auto" is binary if the whole batch
        arrived as binary.
    save_bounds : path, optional
        File for the limits of each batch. `{batch}` in the name becomes the batch number.
    discarded : path, optional
        CSV or `.jsonl` file to which each violation is appended. It also takes `{batch}`.
    gate : Bounds or path, optional
        Pass or drop each vector immediately by these bounds, and make no batches.
    then_gate : bool, default False
        Calibrate on the first batch, then act as a gate.
    follow : bool, default False
        Let the limits of a gate track slow drift.
    journal : bool or path, default True
        True for a journal in the user's state directory, a directory of your choice, or False to
        keep vectors in memory only. With `gate` there is no journal.
    resume : path or iterable of paths, optional
        Set-aside files whose vectors begin the first batch.
    features_in, stimulations_in, features_out, stimulations_out, control : str, optional
        An endpoint in place of `port` + 0 to 4: `tcp://HOST:PORT` or `ipc://PATH`, optionally
        after `connect+`, and `sub+` for an input or `pub+` for an output.
    key : path, optional
        The box's secret key file.
    allow : path or iterable of paths, optional
        The public key files of the clients, or directories of them.
    insecure : bool, default False
        Allow endpoints beyond loopback without keys.
    max_message : int, default 16 MiB
        Bytes in a message.
    max_width : int, default 262144
        Values in a vector.
    max_label : int, default 1024
        Bytes in a label, group or session name.
    max_nesting : int, default 32
        Nesting depth of a JSON message.
    max_buffer : int, optional
        Bytes in a batch. The default is 64 GiB, or 8 GiB with `journal=False`.
    max_undelivered : int, optional
        Bytes on offer at which the input pauses. The default is as for `max_buffer`.

    Attributes
    ----------
    port : int
        The first port in use.
    endpoints : dict
        The five endpoints by parameter name, each with its `address`.
    journal : Path or None
        The journal directory.

    Raises
    ------
    ValueError
        If a parameter is invalid, or conflicts with another.
    OSError
        If a port or the journal is in use, or a file cannot be read or written.

    Examples
    --------
    >>> with Box(port=0, rule="auto") as box, Sender(box.port) as sender:  # doctest: +SKIP
    ...     sender.send(X)
    ...     sender.trigger()
    """

    def __init__(
        self,
        port: int = DEFAULT_PORT,
        *,
        host: str = LOOPBACK,
        rule: RuleLike = Settings.rule,
        per_class: bool = False,
        whole_groups: bool = False,
        exempt: Sequence[ColumnName] = (),
        names: Sequence[str] = (),
        width: int | None = None,
        trigger: str | int = Settings.trigger,
        accumulate: bool = False,
        settle: float = Settings.settle,
        stale_after: float = Settings.stale_after,
        session_gap: float = Settings.session_gap,
        offer_for: float = Settings.offer_for,
        history: int = Settings.history,
        encoding: str = Settings.encoding,
        save_bounds: PathLike | None = None,
        discarded: PathLike | None = None,
        gate: Bounds | PathLike | None = None,
        then_gate: bool = False,
        follow: bool = False,
        journal: bool | PathLike = True,
        resume: PathLike | Iterable[PathLike] = (),
        features_in: str | None = None,
        stimulations_in: str | None = None,
        features_out: str | None = None,
        stimulations_out: str | None = None,
        control: str | None = None,
        key: PathLike | None = None,
        allow: PathLike | Iterable[PathLike] = (),
        insecure: bool = False,
        max_message: int = Settings.max_message,
        max_width: int = Settings.max_width,
        max_label: int = Settings.max_label,
        max_nesting: int = Settings.max_nesting,
        max_buffer: int | None = None,
        max_undelivered: int | None = None,
    ) -> None:
        if max_buffer is None:
            max_buffer = IN_MEMORY_LIMIT_BYTES if journal is False else Settings.max_buffer
        if max_undelivered is None:
            max_undelivered = (
                IN_MEMORY_LIMIT_BYTES if journal is False else Settings.max_undelivered
            )
        self._startup_settings = Settings(
            rule=rule,
            per_class=per_class,
            whole_groups=whole_groups,
            exempt=exempt,
            names=names,
            width=width,
            trigger=trigger,
            accumulate=accumulate,
            settle=settle,
            stale_after=stale_after,
            session_gap=session_gap,
            offer_for=offer_for,
            history=history,
            encoding=encoding,
            save_bounds=save_bounds,
            discarded=discarded,
            gate=gate,
            then_gate=then_gate,
            follow=follow,
            max_message=max_message,
            max_width=max_width,
            max_label=max_label,
            max_nesting=max_nesting,
            max_buffer=max_buffer,
            max_undelivered=max_undelivered,
        )
        self._resume_paths = _to_path_list(resume)
        if gate is not None:
            if self._resume_paths:
                raise InputError(
                    f"{format_parameter('gate')} keeps no vectors, "
                    f"so {format_parameter('resume')} does not apply"
                )
            journal = False
        allowed_keys = _to_path_list(allow)
        self._authenticator = KeyAuthenticator(key, allowed_keys) if key or allowed_keys else None
        self._thread_error: BaseException | None = None
        # No later box recovers this one's batches if it has no journal, or if the journal's
        # directory is named after a randomly chosen port.
        self._is_temporary = journal is False or (journal is True and not (port or features_in))

        endpoint_texts = [features_in, stimulations_in, features_out, stimulations_out, control]
        self._open_on_port(port, host, endpoint_texts, journal, insecure)
        self._stopped = threading.Event()
        self._command_lock = threading.Lock()
        threading.Thread(target=self._run_thread, name="outlierbox", daemon=True).start()
        atexit.register(self.close)

    def __setattr__(self, name: str, value: object) -> None:
        if name in RuleChange.__struct_fields__:
            raise AttributeError(f"assigning {name} has no effect; call set_rule({name}=...)")
        if name in Settings.__dataclass_fields__:
            raise AttributeError(f"{name} cannot be changed while the box is running")
        super().__setattr__(name, value)

    @property
    def settings(self) -> Settings:
        """The settings that are in force."""
        return self._machine.current_settings

    def __repr__(self) -> str:
        settings = self.settings
        mode = (
            f"{as_rule(settings.rule)} at {settings.trigger}" if settings.gate is None else "a gate"
        )
        addresses = ", ".join(
            f"{role.replace('_', '-')} {endpoint.address}"
            for role, endpoint in self.endpoints.items()
        )
        return f"serving {mode} on port {self.port}: {addresses}; journal: {self.journal or 'none'}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_rule(
        self,
        rule: RuleLike | None = None,
        *,
        exempt: Sequence[ColumnName] | None = None,
        per_class: bool | None = None,
        whole_groups: bool | None = None,
    ) -> None:
        """Prune the open batch and later ones with other settings, also after a crash.

        Parameters
        ----------
        rule, exempt, per_class, whole_groups : optional
            As for `Box`. An omitted setting stays as it is.

        Raises
        ------
        ValueError
            If a setting is invalid or does not suit the open batch. Nothing is changed.
        """
        request = SetRule(**make_rule_fields(rule, exempt, per_class, whole_groups))
        with self._command_lock:
            if self._stopped.is_set():
                raise ValueError("this Box is closed")
            self._command_socket.send(encode_json(request))
            while not self._command_socket.poll(COMMAND_POLL_MILLISECONDS):
                if self._stopped.is_set():
                    raise ValueError("this Box is closed")
            reply = msgspec.json.decode(self._command_socket.recv(), type=CommandAck | Error)
        if isinstance(reply, Error):
            raise InputError(reply.message)

    def wait(self) -> None:
        """Block until Ctrl-C, or until another thread closes the box."""
        timeout = 0.2 if os.name == "nt" else None  # Windows delivers Ctrl-C only between waits
        while not self._stopped.wait(timeout):
            pass

    def close(self) -> None:
        """Move an unfinished batch to a set-aside file, and release the ports and the journal.

        If an exception ended the box's thread, it is raised here, once.
        """
        if self._event_loop.shutdown_deadline == math.inf:
            self._event_loop.shutdown_deadline = read_clock() + SHUTDOWN_TIMEOUT_SECONDS
            atexit.unregister(self.close)
            self._stop_writer.send(b"")
            self.wait()
            with self._command_lock:
                self._resources.close()
        error = self._thread_error
        if error is not None:
            self._thread_error = None
            raise error

    def _open_on_port(
        self,
        port: int,
        host: str,
        endpoint_texts: Sequence[str | None],
        journal: bool | PathLike,
        insecure: bool,
    ) -> None:
        """Open all resources on `port`, or with port 0 on the first free one of random choices."""
        attempt_count = 1 if port else MAX_PORT_ATTEMPTS
        for attempt in range(1, attempt_count + 1):
            self.port = port or random.SystemRandom().choice(AUTOMATIC_PORTS)
            self.endpoints = {
                role: Endpoint.parse(role, text, host, self.port)
                for role, text in zip(SOCKET_ROLES, endpoint_texts, strict=True)
            }
            _check_endpoints(self.endpoints, allow_remote=insecure or bool(self._authenticator))
            try:
                with ExitStack() as resources:
                    self._open_resources(resources, journal)
                    self._resources = resources.pop_all()
                return
            except AddressInUseError as error:
                if attempt == attempt_count:
                    raise AddressInUseError(f"cannot serve on port {self.port}: {error}") from None

    def _open_resources(self, resources: ExitStack, journal: bool | PathLike) -> None:
        features_in, stimulations_in, features_out, stimulations_out, control = (
            self.endpoints.values()
        )
        factory = SocketFactory(resources, self._authenticator)
        router = factory.open_router(control)
        self._command_socket = factory.connect_in_process(router)
        output_sockets = {
            endpoint: factory.open_output(endpoint) for endpoint in {features_out, stimulations_out}
        }

        default_directory = get_journal_directory(features_in.address)
        self.journal: Path | None = None
        if journal is not False:
            self.journal = default_directory if journal is True else Path(journal).absolute()
            self._lock_journal(resources, self.journal)
        storage = Journal(self.journal, None if self.journal else default_directory)
        machine = BoxStateMachine(
            self._startup_settings, storage, read_clock(), run_pruning=self._run_pruning
        )
        self._machine = machine
        resources.callback(machine.release_files)
        machine.resume_files(self._resume_paths, read_clock())

        # The inputs open last, so that a box that fails to start has consumed no message.
        max_message = self.settings.max_message
        stimulation_input = None
        if stimulations_in != features_in:
            stimulation_input = factory.open_input(stimulations_in, max_message)
        inputs = Inputs(machine, factory.open_input(features_in, max_message), stimulation_input)
        outputs = RawOutputs(
            machine, output_sockets[features_out], output_sockets[stimulations_out]
        )
        addresses = {role: endpoint.address for role, endpoint in self.endpoints.items()}
        control_port = ControlPort(machine, router, outputs.has_consumer, addresses, self.journal)
        pruning_thread = resources.enter_context(closing(PruningThread()))
        self._event_loop = EventLoop(machine, inputs, outputs, control_port, pruning_thread)
        self._stop_reader, self._stop_writer = factory.open_stop_pair()

    def _lock_journal(self, resources: ExitStack, directory: Path) -> None:
        if self._is_temporary:
            if directory.exists():
                raise AddressInUseError(f"{directory} belongs to another box")
            resources.callback(self._remove_journal, directory)
        resources.enter_context(lock_journal(directory))

    def _remove_journal(self, directory: Path) -> None:
        if self._thread_error is None:  # after a failure it may hold the only copy of a batch
            shutil.rmtree(directory, ignore_errors=True)

    def _run_thread(self) -> None:
        try:
            self._event_loop.run_until_stopped(self._stop_reader)
            self._machine.shut_down(read_clock(), permanent=self._is_temporary)
            self._event_loop.send_final_messages()
        except BaseException as error:
            self._thread_error = error
        finally:
            self._stopped.set()

    def _run_pruning(self, task: Callable[[Checkpoint], PruningResult]) -> PruningResult:
        """Forward to the event loop, which is created after the state machine."""
        return self._event_loop.run_pruning(task)


def _to_path_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _check_endpoints(endpoints: dict[str, Endpoint], allow_remote: bool) -> None:
    """Only both inputs, or both outputs, may share an address, and only with equal modifiers."""
    for role, endpoint in endpoints.items():
        if not (endpoint.is_local or allow_remote):
            raise InputError(
                f"{endpoint.address} reaches beyond this machine; give {format_parameter('key')} "
                f"and {format_parameter('allow')} (see `outlierbox keygen`), or "
                f"{format_parameter('insecure', True)} to accept anyone on the network"
            )
        for other_role, other_endpoint in endpoints.items():
            can_share = (
                other_endpoint == endpoint and SOCKET_ROLES[other_role] == SOCKET_ROLES[role]
            )
            if other_endpoint.address == endpoint.address and not can_share:
                raise InputError(
                    f"{format_parameter(role)} and {format_parameter(other_role)} "
                    f"cannot share {endpoint.address}"
                )
