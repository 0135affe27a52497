"""`AsyncReceiver`: a `Receiver` for asyncio, which runs its blocking calls in a worker thread."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Self

from ..._utils.types import PathLike
from ...core import RuleLike
from ...core.table import ColumnName
from ..protocol.endpoints import DEFAULT_PORT, LOOPBACK
from ..protocol.errors import RefusedError
from ..protocol.limits import MAX_VECTOR_AGE_SECONDS
from .batch import Batch
from .receiver import Receiver

# `Receiver.cancel_call` is repeated, as it has no effect until the worker has entered the call.
CANCEL_INTERVAL_SECONDS = 0.01

type _UndoFunction = Callable[[Future[Batch]], None]


class AsyncReceiver:
    """A `Receiver` whose methods are coroutines. `async for` yields batch after batch.

    Any call may be cancelled, for example by `asyncio.timeout`. A cancelled call confirms no batch
    that it was fetching: the next call, or the next consumer, gets that batch. Calls from several
    tasks run one after the other.

    Parameters
    ----------
    port, session, consumer, host, control, key, box_key
        As for `Receiver`.

    Examples
    --------
    >>> async with AsyncReceiver(consumer="trainer") as receiver:  # doctest: +SKIP
    ...     async for batch in receiver:
    ...         classifier.fit(batch.values, batch.labels)
    """

    def __init__(
        self,
        port: int = DEFAULT_PORT,
        *,
        session: str | None = None,
        consumer: str | None = None,
        host: str = LOOPBACK,
        control: str | None = None,
        key: PathLike | None = None,
        box_key: PathLike | None = None,
    ) -> None:
        self._receiver = Receiver(
            port,
            session=session,
            consumer=consumer,
            host=host,
            control=control,
            key=key,
            box_key=box_key,
        )
        self._worker = ThreadPoolExecutor(1, "outlierbox-receiver")
        self._call_lock = asyncio.Lock()
        self._cancellation: threading.Thread | None = None
        self._retained_output: Batch | None = None
        self._output_expiry_time = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        # Not in the worker, where a call of another task may block until this ends it.
        close_receiver = partial(self._receiver.__exit__, error_type, error, traceback)
        await asyncio.to_thread(_call_after, self._cancellation, close_receiver)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        return await self.receive()

    async def close(self) -> None:
        """Confirm the last batch and disconnect. A call in another task raises ValueError."""
        await self.__aexit__(None, None, None)

    async def receive(self, timeout: float | None = None) -> Batch:
        """Confirm the previous batch, and return the next one. See `Receiver.receive`."""
        receive = partial(self._receiver.receive, timeout)
        return await self._run_call(receive, self._release_batch_or_failure)

    async def reprune_batch(
        self,
        number: int,
        rule: RuleLike | None = None,
        *,
        exempt: Sequence[ColumnName] | None = None,
        per_class: bool | None = None,
        whole_groups: bool | None = None,
    ) -> Batch:
        """Prune a batch again, and return the new batch. See `Receiver.reprune_batch`."""
        reprune = partial(
            self._receiver.reprune_batch,
            number,
            rule,
            exempt=exempt,
            per_class=per_class,
            whole_groups=whole_groups,
        )
        return await self._run_call(reprune, self._release_batch)

    async def passed(self, timeout: float | None = None) -> Batch:
        """Return the output of the gate since the last call. See `Receiver.passed`."""
        return await self._run_call(partial(self._fetch_gate_output, timeout), self._retain_output)

    async def _run_call(self, call: Callable[[], Batch], undo: _UndoFunction) -> Batch:
        """Run `call` in the worker. After a cancellation, `undo` gets its finished future."""
        async with self._call_lock:
            context = contextvars.copy_context()
            future = self._worker.submit(context.run, _call_after, self._cancellation, call)
            try:
                return await asyncio.wrap_future(future)
            except asyncio.CancelledError:
                if not future.cancel():
                    arguments = self._cancellation, partial(self._cancel_call, future, undo)
                    self._cancellation = threading.Thread(target=_call_after, args=arguments)
                    self._cancellation.start()
                raise

    def _cancel_call(self, future: Future[Batch], undo: _UndoFunction) -> None:
        while not future.done():
            self._receiver.cancel_call()
            wait([future], CANCEL_INTERVAL_SECONDS)
        with suppress(ValueError):  # another task has closed the receiver
            undo(future)

    def _release_batch(self, future: Future[Batch]) -> None:
        if future.exception() is None:
            self._receiver.release_batch()

    def _release_batch_or_failure(self, future: Future[Batch]) -> None:
        if isinstance(future.exception(), RefusedError | None):
            self._receiver.release_batch()

    def _retain_output(self, future: Future[Batch]) -> None:
        if future.exception() is None:
            self._retained_output = future.result()

    def _fetch_gate_output(self, timeout: float | None) -> Batch:
        """Return the output that a cancelled call has fetched, unless it is stale, or else new."""
        output, self._retained_output = self._retained_output, None
        if output is None or monotonic() > self._output_expiry_time:
            output = self._receiver.passed(timeout)
            self._output_expiry_time = monotonic() + MAX_VECTOR_AGE_SECONDS
        return output


def _call_after[T](thread: threading.Thread | None, call: Callable[[], T]) -> T:
    if thread:
        thread.join()
    return call()
