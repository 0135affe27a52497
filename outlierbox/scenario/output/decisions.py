"""The CSV file and the summary of a classification run."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import IO

import numpy as np

from ..._utils.formatting import escape_csv_formula
from ...bci.online_classifier import Decision
from ...core.labels import Label


class DecisionWriter:
    """Writes a header, and then one CSV row per decision. `include_cue` adds an ERP's column."""

    def __init__(self, file: IO[str], classes: Sequence[Label], include_cue: bool) -> None:
        self._writer = csv.writer(file)
        self._class_count = len(classes)
        self._include_cue = include_cue
        header = ["time", "class", *(f"p({label})" for label in classes), "truth", "reason"]
        self._writer.writerow([*header, "cue"] if include_cue else header)

    def write_decision(self, decision: Decision) -> None:
        probabilities = [None] * self._class_count
        if decision.probabilities is not None:
            probabilities = decision.probabilities.tolist()
        time = None if np.isnan(decision.time) else round(decision.time, 6)
        cells = [time, decision.label, *probabilities, decision.truth, decision.reason]
        if self._include_cue:
            cells.append(decision.cue)
        self._writer.writerow(map(escape_csv_formula, cells))


@dataclass
class DecisionCounts:
    """Running counts of decisions. The counters are keyed by the class label as text.

    Attributes
    ----------
    received_count : int
    predicted : Counter
        The accepted vectors, by predicted class.
    scored, correct : Counter
        The accepted vectors with a known class, and those classified correctly, by true class.
    """

    received_count: int = 0
    predicted: Counter[str] = field(default_factory=Counter)
    scored: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)

    def add_decision(self, decision: Decision) -> None:
        self.received_count += 1
        if decision.label is None:
            return
        predicted_class = str(decision.label)
        self.predicted[predicted_class] += 1
        if decision.truth is not None:
            # A table may store integer labels as floats.
            true_class = str(decision.truth).removesuffix(".0")
            self.scored[true_class] += 1
            self.correct[true_class] += predicted_class == true_class

    @property
    def kept_count(self) -> int:
        return self.predicted.total()

    @property
    def accuracy(self) -> float | None:
        return self.correct.total() / self.scored.total() if self.scored else None

    @property
    def balanced_accuracy(self) -> float | None:
        recalls = [self.correct[label] / count for label, count in self.scored.items()]
        return fmean(recalls) if recalls else None

    def __str__(self) -> str:
        lines = [f"{self.kept_count:,} of {self.received_count:,} vectors passed the gate"]
        if self.balanced_accuracy is not None:
            lines.append(
                f"balanced accuracy {self.balanced_accuracy:.1%} on the "
                f"{self.scored.total():,} of them with a known class"
            )
        if 2 * self.kept_count < self.received_count:
            lines.append("Most were rejected: check the electrodes and the units, or train again.")
        return "\n".join(lines)
