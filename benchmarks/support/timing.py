"""Measurement of time and memory."""

import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from contextlib import contextmanager, suppress

import psutil

import outlierbox as ob

warnings.simplefilter("ignore", ob.PruningWarning)

MEMORY_SAMPLE_INTERVAL_SECONDS = 0.005


def measure_best_time(function, duration_seconds=1.0, max_repeats=200, clock=time.perf_counter):
    """Repeat `function` for about `duration_seconds`; return its minimum time and last result."""
    durations = []
    deadline = time.perf_counter() + duration_seconds
    while not durations or (time.perf_counter() < deadline and len(durations) < max_repeats):
        start = clock()
        result = function()
        durations.append(clock() - start)
    return min(durations), result


def measure_peak_bytes(function):
    """Return the peak of the memory that `function` allocates, NumPy's included."""
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def get_anonymous_bytes(process):
    """Return the resident memory of a `psutil.Process`, without its mapped files."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@contextmanager
def track_peak_anonymous_bytes(pid):
    """Yield a list whose only item is the peak anonymous memory of process `pid` so far."""
    process = psutil.Process(pid)
    peak_bytes = [0]
    finished = threading.Event()

    def sample_memory():
        with suppress(psutil.NoSuchProcess):
            while not finished.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
                peak_bytes[0] = max(peak_bytes[0], get_anonymous_bytes(process))

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield peak_bytes
    finally:
        finished.set()


def run_python(*arguments, **options):
    """Run this interpreter with `arguments`, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout
