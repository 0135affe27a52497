"""A shared thread pool for NumPy operations, which release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

# More threads than this only contend for memory bandwidth and the GIL.
MAX_THREAD_COUNT = 8
THREAD_COUNT = min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)


@cache
def _get_executor() -> ThreadPoolExecutor:
    """Return the shared pool. Starting a thread takes as long as a pass over a small table."""
    return ThreadPoolExecutor(THREAD_COUNT, "outlierbox")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `[function(item) for item in items]`, computed on several threads.

    Unlike `Executor.map`, nested calls cannot deadlock: the calling thread runs tasks too, and
    never waits for a worker that has not started.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    # A worker may briefly outlive this call, and must then hold no reference to a memory-mapped
    # file. So `function` is reachable only through this iterator, which is exhausted by then.
    pending_tasks = iter([(index, partial(function, item)) for index, item in enumerate(items)])

    def run_pending_tasks() -> None:
        try:
            for index, task in pending_tasks:
                results[index] = task()
        finally:
            list(pending_tasks)  # after an exception or Ctrl-C, cancel the remaining tasks

    worker_count = min(THREAD_COUNT, len(items)) - 1
    futures = _submit_to_workers(run_pending_tasks, worker_count)
    try:
        run_pending_tasks()
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return results


def _submit_to_workers(function: Callable[[], None], worker_count: int) -> list[Future[None]]:
    """Submit `function` `worker_count` times, or fewer if the pool has been shut down.

    Python shuts every pool down when the main thread ends, while other threads may still run.
    """
    futures = []
    try:
        for _ in range(worker_count):
            futures.append(_get_executor().submit(function))
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    return futures
