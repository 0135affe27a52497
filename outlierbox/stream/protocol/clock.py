"""A monotonic clock that continues during system sleep, so that timeouts count a closed lid."""

import sys
import time
from collections.abc import Callable
from functools import partial

# `time.monotonic` stops during sleep on Linux and macOS, but not on Windows.
if sys.platform == "linux":
    read_clock: Callable[[], float] = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    read_clock = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    read_clock = time.monotonic
