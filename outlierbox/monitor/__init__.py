"""The operator's live page, which shows a calibration or a gate while it runs.

`watching` serves the page of a box, and `Feed` that of vectors which pass through no box.
The page can change a box only with the token in the address that `watching` yields.
"""

from .feed import Feed
from .poller import watch_in_subprocess, watching

__all__ = ["Feed", "watch_in_subprocess", "watching"]
