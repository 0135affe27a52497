"""The rule that keeps every row."""

from dataclasses import dataclass
from typing import override

import numpy as np

from ..stage import Stage
from .base import Rule, StageResult, TrainingRows


@dataclass(frozen=True)
class NoPruning(Rule):
    """Keep every row unchanged, even one with NaN or infinity."""

    name = "none"

    def __str__(self) -> str:
        return self.name

    @override
    def fit_stage(self, examples: TrainingRows, per_class: bool) -> StageResult:
        return StageResult(Stage(self, str(self)), np.ones(len(examples.table), bool))
