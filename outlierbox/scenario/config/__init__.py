"""The schema of a scenario, its TOML loader, and overrides of its settings."""

from .loader import read_scenario
from .overrides import apply_overrides
from .schema import (
    ClassifySettings,
    FileSource,
    LslSource,
    OutputSettings,
    Scenario,
    SimulatedSource,
    ZeroMqSource,
)

__all__ = [
    "ClassifySettings",
    "FileSource",
    "LslSource",
    "OutputSettings",
    "Scenario",
    "SimulatedSource",
    "ZeroMqSource",
    "apply_overrides",
    "read_scenario",
]
