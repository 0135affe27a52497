"""Background work on a growing batch, with a bound on its CPU use."""

import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor

_executor = ThreadPoolExecutor(1, "outlierbox preview")


class ThrottledJob[Result]:
    """A computation that is repeated on a worker thread, with a cooldown between its runs."""

    def __init__(self) -> None:
        self._future: Future[Result] | None = None
        self.row_count = 0  # of the latest run
        self._end_time = 0.0
        self._cpu_seconds = 0.0

    def is_due(self, row_count: int, cooldown_factor: float) -> bool:
        """Return True if the batch has grown to `row_count` rows and the cooldown is over.

        The cooldown is `cooldown_factor` times the CPU time of the last run.
        """
        cooldown_end = self._end_time + cooldown_factor * self._cpu_seconds
        return not self._future and row_count > self.row_count and time.monotonic() >= cooldown_end

    def submit(self, row_count: int, function: Callable[[], Result]) -> None:
        """Start `function`, which works on the first `row_count` rows."""
        self.row_count = row_count
        self._future = _executor.submit(self._run_timed, function)

    def pop_finished(self, timeout: float = 0.0) -> Future[Result] | None:
        """Return the future of a finished run, once.

        Wait up to `timeout` seconds, but only if the last run took less than that.
        """
        future = self._future
        wait_seconds = timeout if self._cpu_seconds < timeout else 0
        if not future or not futures.wait([future], wait_seconds).done:
            return None
        self._future = None
        return future

    def _run_timed(self, function: Callable[[], Result]) -> Result:
        start_cpu_time = time.process_time()
        try:
            return function()
        finally:
            self._end_time = time.monotonic()
            self._cpu_seconds = time.process_time() - start_cpu_time
