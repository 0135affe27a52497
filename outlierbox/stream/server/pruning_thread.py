"""A worker thread for pruning, so that the event loop keeps serving requests meanwhile."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from ..engine.pruning import PruningResult


class PruningThread:
    """Runs one task at a time.

    It is a daemon thread, because shutdown does not wait for a task to reach its next checkpoint.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], PruningResult] | None] = SimpleQueue()
        self._results: SimpleQueue[PruningResult | BaseException] = SimpleQueue()
        self._is_busy = False
        self._thread = threading.Thread(
            target=self._run_tasks, name="outlierbox pruning", daemon=True
        )
        self._thread.start()

    def submit_task(self, task: Callable[[], PruningResult]) -> None:
        """Start `task`; `wait_for_result` returns its result."""
        self._is_busy = True
        self._tasks.put(task)

    def wait_for_result(self, timeout: float) -> PruningResult | None:
        """Return the task's result or raise its exception; None after `timeout` seconds."""
        try:
            result = self._results.get(timeout=timeout)
        except Empty:
            return None
        self._is_busy = False
        if isinstance(result, BaseException):
            raise result
        return result

    def close(self) -> None:
        """End the thread, and join it unless a task is still running."""
        self._tasks.put(None)
        if not self._is_busy:
            self._thread.join()

    def _run_tasks(self) -> None:
        for task in iter(self._tasks.get, None):
            try:
                self._results.put(task())
            except BaseException as error:
                self._results.put(error)
            del task  # it references a memory map of the batch's file, which Windows cannot delete
