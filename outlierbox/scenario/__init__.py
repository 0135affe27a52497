"""Run a TOML file as a pipeline: source, features, prune, train, output."""

from .config import Scenario, read_scenario
from .openvibe import serve_openvibe
from .output.result import RunResult
from .runner import run_scenario

__all__ = ["RunResult", "Scenario", "read_scenario", "run_scenario", "serve_openvibe"]
