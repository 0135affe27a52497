"""The return value of a run."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RunResult:
    """The summary of a finished run.

    Attributes
    ----------
    text : str
        What `outlierbox run` prints.
    facts : dict
        The object of its JSON output; docs/scenarios.md lists the keys. `facts["files"]` maps
        each kind of output, such as "model", to its path.
    """

    text: str
    facts: dict[str, Any]
