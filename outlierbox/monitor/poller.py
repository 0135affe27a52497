"""The live page of a running box, which is polled through its control port."""

import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np
import oslex

from .._utils.formatting import capitalize_first, format_option
from .._utils.types import PathLike
from ..core import Bounds, RuleLike
from ..core.table import ColumnName
from ..report import Report
from ..signal_quality.alarms import Alarm
from ..stream.clients.connection import ConnectionOptions
from ..stream.engine.status import BatchStatus, BoxState, BoxStatus
from ..stream.protocol.endpoints import DEFAULT_PORT, LOOPBACK
from ..stream.protocol.identifiers import GATE_BATCH_NUMBER
from .actions import BoxActions
from .client import MonitorClient, get_prune_options
from .feed import Feed
from .notices import NoticeTracker, format_set_aside_notice

POLL_INTERVAL_SECONDS = 0.15
POLL_TIMEOUT_SECONDS = 2.0
REPORT_TIMEOUT_SECONDS = 30.0
MAX_ROWS_PER_POLL = 200_000


class PruneOverrides(TypedDict, total=False):
    """The fields of `PruneOptions` that replace those of the box."""

    rule: RuleLike
    names: Sequence[ColumnName] | None
    per_class: bool
    whole_groups: bool
    exempt: Sequence[ColumnName]


@contextmanager
def watching(
    port: int = DEFAULT_PORT,
    *,
    host: str = LOOPBACK,
    control: str | None = None,
    key: PathLike | None = None,
    box_key: PathLike | None = None,
    page_port: int = 0,
    title: str = "",
    command: Sequence[str] | None = None,
    **options: Unpack[PruneOverrides],
) -> Iterator[str]:
    """Serve the live page of a box from this process, within a `with` block.

    The box may start later, and may restart.

    Parameters
    ----------
    port, host, control, key, box_key
        The box's address and keys, as for `Receiver`.
    page_port : int
        The page's port on 127.0.0.1. The default is 8750, or any free port if that is in use.
    title : str
        The start of the page's heading.
    command : sequence of str, optional
        The command line to which the page appends each alternative `--rule`. By default, it is
        `outlierbox set-rule`. With `command` or `options`, the page only reads.
    **options
        `rule`, `names`, `per_class`, `whole_groups` or `exempt`, as for `prune`. They replace
        the box's settings in the page's counts, and do not affect the box.

    Yields
    ------
    url : str
        The page's address. Its `#token=` part permits the page to change the box.

    Raises
    ------
    OSError
        If an explicit `page_port` is in use.
    """
    connection_options = ConnectionOptions(
        port=port, host=host, control=control, key=key, box_key=box_key
    )
    poller = BoxPoller(connection_options, page_port, title, command, options)
    with closing(poller), poller.feed:
        thread = threading.Thread(target=poller.run_loop, name="outlierbox monitor", daemon=True)
        thread.start()
        try:
            yield poller.feed.url
        finally:
            poller.stop_event.set()
            thread.join()


@contextmanager
def watch_in_subprocess(port: int, host: str, control: str | None, page_port: int) -> Iterator[str]:
    """Like `watching`, but in a child process, so that it does not slow a box in this process.

    The child exits when its standard input closes, even if this process is killed.
    """
    command = [sys.executable, "-m", "outlierbox", "monitor", "--until-eof", "--host", host]
    command += ["--port", str(port), "--monitor-port", str(page_port)]
    if control:
        command += ["--control", control]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        words = process.stdout.readline().split()  # the first line ends with the URL
        if not words:
            raise OSError("the live page could not be started")
        yield words[-1]


class BoxPoller:
    """Copies a box's status and new vectors to `feed`, until `stop_event` is set."""

    def __init__(
        self,
        connection_options: ConnectionOptions,
        page_port: int,
        title: str,
        command: Sequence[str] | None,
        overrides: PruneOverrides,
    ) -> None:
        self.feed = Feed(title or "outlierbox", port=page_port, render_report=self._render_report)
        self.feed.detects_alarms = False
        self.stop_event = threading.Event()
        self._connection_options = connection_options
        self._title = title
        self._command = command
        self._overrides = overrides
        self._client = MonitorClient(connection_options, POLL_TIMEOUT_SECONDS)
        self._buffer_key: object = None  # changes when the copied vectors become obsolete
        self._next_row = 0
        self._gate_bounds: Bounds | None = None

        self._notices = NoticeTracker()
        if command is None and not overrides:
            self.feed.actions = BoxActions(connection_options, self.feed.state, self.feed.lock)

        address = f"{connection_options['host']}:{connection_options['port']}"
        self.feed.state.subtitle = f"box at {connection_options['control'] or address}"

    def run_loop(self) -> None:
        """Poll the box, and reconnect after each error."""
        while not self.stop_event.is_set():
            try:
                self._poll_box()
            except (OSError, ValueError) as error:
                self.feed.state.connection_error = f"{capitalize_first(str(error))}."
                self._client.close()
                self._client = MonitorClient(self._connection_options, POLL_TIMEOUT_SECONDS)
            self.stop_event.wait(POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        self._client.close()

    def _poll_box(self) -> None:
        status = self._client.fetch_status()
        box_options = get_prune_options(status.settings)
        buffer_key = status.buffer_id, status.batch_number, status.gate is not None, box_options
        with self.feed.lock:
            if buffer_key != self._buffer_key:
                self.feed.clear_vectors()
                self.feed.state.options = replace(box_options, **self._overrides)
                self._buffer_key = buffer_key
                self._next_row = 0
            self._update_state(status)
        if status.gate is None:
            self._copy_batch_rows(status)
        elif status.gate.received_count > self._next_row:
            self._copy_gate_rows()

    def _copy_batch_rows(self, status: BoxStatus) -> None:
        stop = min(status.buffered_count, self._next_row + MAX_ROWS_PER_POLL)
        for vectors in self._client.iter_chunks(status.batch_number, self._next_row, stop):
            self.feed.add(vectors.to_array(), vectors.get_times(), vectors.labels, vectors.groups)
            self._next_row += vectors.row_count

    def _copy_gate_rows(self) -> None:
        reply, vectors = self._client.peek_rows(GATE_BATCH_NUMBER, self._next_row)
        if not (vectors and reply.gate):
            return
        bounds_json = reply.gate.get("bounds")  # in the first reply, and after each change
        if bounds_json:
            self._gate_bounds = Bounds.from_json(bounds_json.encode())
        assert self._gate_bounds
        keep = np.ones(vectors.row_count, bool)
        keep[reply.gate["dropped"]] = False
        self.feed.add_gated(
            vectors.to_array(), vectors.get_times(), keep, self._gate_bounds, vectors.labels
        )
        self._next_row = reply.start + vectors.row_count

    def _update_state(self, status: BoxStatus) -> None:
        state = self.feed.state
        state.connection_error = ""
        state.is_gating = status.gate is not None
        state.is_tracking_drift = status.settings.follow
        state.input_error = ""
        if status.state is BoxState.PAUSED:
            state.input_error = f"{capitalize_first(status.last_error or '')}."
        state.box = status if self.feed.actions else None
        batch = state.reported_batch = _find_batch_to_report(status)
        if state.is_gating:
            state.title = _join_title(self._title, status.session, "Gate")
        elif batch and not status.buffered_count:
            state.title = _join_title(self._title, batch.session, f"Batch {batch.number}")
        else:
            state.title = _join_title(self._title, status.session, f"Batch {status.batch_number}")
        state.command = self._command or self._make_command("set-rule")
        state.alarms = [
            Alarm(alarm.message, alarm.cause, alarm.name, alarm.since, alarm.active)
            for alarm in status.alarms
        ]
        state.notes = self._notices.list_notes(status)
        state.exemptions.update_status(status)
        state.notices = format_set_aside_notice(status, state.restored_paths)
        state.closed_batches = sorted(status.closed_batches, key=lambda batch: -batch.number)

    def _make_command(self, *words: str) -> list[str]:
        """Return the `outlierbox` command `words`, with the options that reach this box."""
        defaults = {"port": DEFAULT_PORT, "host": LOOPBACK}
        command = ["outlierbox", *words]
        for name, value in self._connection_options.items():
            if value != defaults.get(name):
                command += [format_option(name), str(value)]
        return command

    def _render_report(self, batch_number: int) -> str | None:
        state = self.feed.state
        batch_status = _find_batch(state.closed_batches, batch_number)
        if batch_status is None:
            return None
        # This runs on a server thread, which must not use the polling thread's socket.
        with closing(MonitorClient(self._connection_options, REPORT_TIMEOUT_SECONDS)) as client:
            batch = client.fetch_batch(batch_number, batch_status.received_count)
            batch_options = client.fetch_prune_options(batch_number)
        if batch is None:
            return None
        options = replace(batch_options, **self._overrides) if batch_options else state.options
        verdict = batch.prepare_pruning(options)()
        title = _join_title(batch_status.session, f"Batch {batch_number}")
        kept_count = batch_status.kept_count
        if verdict.keep.sum() != kept_count and not self._overrides:
            title += f", as the present settings prune it (the box kept {kept_count:,})"
        times = batch.get_times() if batch.has_times else None
        command = self._command or self._make_command("batches", "reprune", str(batch_number))
        return Report(verdict, title=title, times=times, command=oslex.join(command)).html


def _join_title(*parts: str | None) -> str:
    return " · ".join(part for part in parts if part)


def _find_batch(batches: list[BatchStatus], batch_number: int) -> BatchStatus | None:
    return next((batch for batch in batches if batch.number == batch_number), None)


def _find_batch_to_report(status: BoxStatus) -> BatchStatus | None:
    """Return the previous batch, unless the open one has begun."""
    if status.buffered_count and not status.settings.accumulate:
        return None
    return _find_batch(status.closed_batches, status.batch_number - 1)
