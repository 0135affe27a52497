"""`outlierbox demo`: send a table through a box in a subprocess, and score LDA on the result."""

import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from .._utils.errors import InputError
from .._utils.formatting import format_column_name
from .._utils.types import BoolArray
from ..bci.comparison import Comparison, compare
from ..bci.simulation import simulate_headband_features
from ..core import PruneOptions, PruningWarning, RuleLike, Verdict, as_rule, as_table
from ..core.labels import Labels
from ..formats.tables import FeatureTable, ReadOptions, open_table
from ..formats.tables.columns import find_column_indices
from ..stream import Receiver, Sender
from .options import RULE_PARAMETERS, get_explicit_parameters, json_option, print_json, rule_options
from .table_options import TABLE_PATH, table_options

RECEIVE_TIMEOUT_SECONDS = 600
STARTUP_POLL_INTERVAL_SECONDS = 0.01
# Matches the first log line of `outlierbox serve`; the non-digit ensures a complete number.
PORT_LOG_PATTERN = re.compile(rb"port (\d+)\D")
MAX_REASONS_SHOWN = 3
SIMULATED_SOURCE_NAME = (
    "Simulated raw band powers of a headband, at rest and in a task, with blinks"
)
RULE_EXPLANATION = (
    "quantile and auto discard outlying vectors. repair keeps them and pulls their values in, in\n"
    "training and online alike. cv selects among none, auto and repair by cross-validation."
)
# The figures are those of docs/validation.md.
SIMULATION_CAVEAT = (
    "This data is simulated, and real gains are smaller. On 62 real recordings, cv raised the AUC\n"
    "by 2.5 ± 0.6 points: by 6.5 on Muse N170, 3.3 on an attention task and 1.2 on Muse P300. It\n"
    "gained little or nothing on SSVEP, P300 spellers and motor imagery, and two recordings lost\n"
    "over 5 points. Test yours with `outlierbox compare`."
)


@click.command()
@click.argument("table", type=TABLE_PATH, required=False)
@rule_options
@table_options
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Simulate another session."
)
@json_option
def demo(
    table: Path | None,
    rule: RuleLike,
    per_class: bool,
    exempt: list[str],
    seed: int,
    as_json: bool,
    **read_options: Any,
) -> None:
    """Send a table through a real box, prune it and train LDA.

    Without TABLE, the vectors are simulated band powers with blinks, and the default rule is cv.
    TABLE is any file with labels that `outlierbox prune` reads.
    """
    if table is None:
        source = _simulate_source(seed)
        if not get_explicit_parameters(*RULE_PARAMETERS):
            rule = "cv"
    else:
        source = _DemoSource(table.name, open_table(table, ReadOptions(**read_options)).features)
    result = _run_demo(source, rule, per_class, exempt)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(str(result))


@dataclass(frozen=True)
class _DemoSource:
    """The input table. Only simulated data has `contaminated`, the mask of rows with a blink."""

    name: str
    table: FeatureTable
    contaminated: BoolArray | None = None


@dataclass(frozen=True)
class _DemoResult:
    """`keep` comes from the box; `verdict` is computed locally, to explain the discarded rows."""

    source: _DemoSource
    keep: BoolArray
    round_trip_seconds: float
    verdict: Verdict
    comparison: Comparison

    def to_dict(self) -> dict[str, Any]:
        unpruned = self.comparison.results[0]
        pruned = self.comparison[self.verdict.bounds.rule]
        return {
            "source": self.source.name,
            "simulated": self.source.contaminated is not None,
            "rule": pruned.rule,
            "selected_rule": self.verdict.selected_rule,
            "repaired": len(self.verdict.repaired),
            "received": len(self.keep),
            "kept": int(self.keep.sum()),
            "discarded": np.flatnonzero(~self.keep),
            "seconds": self.round_trip_seconds,
            "accuracy": pruned.accuracy.mean if pruned.accuracy else None,
            "accuracy_without_pruning": unpruned.accuracy.mean if unpruned.accuracy else None,
            "results": [result.to_dict() for result in self.comparison.results],
            "recommended": self.comparison.recommended,
            "warnings": self.verdict.summary().warnings,
        }

    def __str__(self) -> str:
        column_count = self.verdict.table.column_count
        milliseconds = self.round_trip_seconds * 1e3
        lines = [
            f"{self.source.name}: {len(self.keep):,} vectors of {column_count:,} values",
            f"Through a box in its own process and back in {milliseconds:,.0f} ms",
            "",
            str(self.verdict.summary()),
        ]
        contaminated = self.source.contaminated
        if contaminated is not None:
            action, is_treated = "discarded", ~self.keep
            if self.verdict.bounds.repairs:
                action = "repaired" if self.keep.all() else "repaired or discarded"
                is_treated[self.verdict.repaired] = True
            clean = ~contaminated
            lines.append(
                f"  {action} {is_treated[contaminated].sum()} of the {contaminated.sum()} windows "
                f"with a simulated blink, and {is_treated[clean].sum()} of the {clean.sum()} others"
            )
        reasons = self.verdict.explain(self.verdict.discarded[:MAX_REASONS_SHOWN].tolist())
        lines += [f"  vector {row}: {reason.split('; ')[0]}" for row, reason in reasons.items()]
        lines += self._format_largest_repair()
        lines += ["", str(self.comparison)]
        if contaminated is not None:
            lines += ["", RULE_EXPLANATION, "", SIMULATION_CAVEAT]
        return "\n".join(lines)

    def _format_largest_repair(self) -> list[str]:
        rows = self.verdict.repaired
        if not len(rows):
            return []
        received = self.verdict.table.select_rows(rows).to_array()
        repaired = self.verdict.bounds.transform_block(received)
        row, column = divmod(int(np.nanargmax(abs(repaired - received))), received.shape[1])
        name = format_column_name(self.verdict.feature_names[column])
        return [
            f"  vector {rows[row]}: {name} = {received[row, column]:.5g} "
            f"was repaired to {repaired[row, column]:.5g}"
        ]


def _simulate_source(seed: int) -> _DemoSource:
    features = simulate_headband_features(seed)
    table = FeatureTable(
        features.values, [*features.names], features.labels, features.groups, features.times
    )
    return _DemoSource(SIMULATED_SOURCE_NAME, table, features.contaminated)


def _run_demo(
    source: _DemoSource, rule: RuleLike, per_class: bool, exempt: Sequence[str]
) -> _DemoResult:
    """Prune the whole table in a box, and compare `rule` with `quantile` and `auto`."""
    labels = source.table.labels
    groups = source.table.groups
    if labels is None:
        raise InputError(f"{source.name} has no labels to train on; name their column with --label")
    table = as_table(source.table.values, source.table.names)
    rule = as_rule(rule)
    exempt_indices = find_column_indices(table.names, exempt)
    exempt_names = [table.names[index] for index in exempt_indices]
    options = PruneOptions(rule=rule, per_class=per_class, exempt=exempt_names)
    verdict = options.detect_outliers(table, labels=labels, groups=groups)

    serve_arguments = ["--rule", str(rule), *(f"--exempt={index}" for index in exempt_indices)]
    if per_class:
        serve_arguments.append("--per-class")
    if "=" in str(rule):  # the rule has settings for named columns
        serve_arguments += [f"--names={name}" for name in table.names]
    with _start_box(serve_arguments) as wait_for_port:  # it starts during the comparison
        comparison = compare(
            table,
            labels,
            groups=groups,
            rules=["quantile", "auto", rule],
            per_class=per_class,
            exempt=exempt_names,
        )
        keep, round_trip_seconds = _prune_in_box(source.table, wait_for_port())
    return _DemoResult(source, keep, round_trip_seconds, verdict, comparison)


def _prune_in_box(table: FeatureTable, port: int) -> tuple[BoolArray, float]:
    """Return the box's keep mask, and the round-trip time in seconds."""
    values = as_table(table.values).to_array()
    row_count = len(values)
    # A table's labels may have any type, but the box accepts only integers and strings.
    labels = Labels.from_values(table.labels, row_count).to_float_codes()
    groups = None
    if table.groups is not None:
        groups = Labels.from_values(table.groups, row_count).to_float_codes()
    with Sender(port) as sender, Receiver(port) as receiver:
        start_time = time.perf_counter()
        sender.send(values, labels=labels, groups=groups)
        sender.trigger()
        with warnings.catch_warnings(action="ignore", category=PruningWarning):
            kept_indices = receiver.receive(RECEIVE_TIMEOUT_SECONDS).index
        return np.isin(np.arange(row_count), kept_indices), time.perf_counter() - start_time


@contextmanager
def _start_box(serve_arguments: Sequence[str]) -> Iterator[Callable[[], int]]:
    """Run `outlierbox serve` on free ports and temporary state; yield a getter of its port."""
    command = [sys.executable, "-m", "outlierbox", "serve", "--port", "0", *serve_arguments]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state_directory:
        log_path = Path(state_directory, "log")
        environment = os.environ | {"OUTLIERBOX_STATE": state_directory}
        with log_path.open("wb") as log_file:
            process = subprocess.Popen(command, stderr=log_file, env=environment)
        try:
            yield partial(_wait_for_port, process, log_path)
        finally:
            process.terminate()
            process.wait()


def _wait_for_port(process: subprocess.Popen[bytes], log_path: Path) -> int:
    while True:
        match = PORT_LOG_PATTERN.search(log_path.read_bytes())
        if match:
            return int(match[1])
        if process.poll() is not None:
            raise OSError(f"the box did not start: {log_path.read_text(errors='replace')}")
        time.sleep(STARTUP_POLL_INTERVAL_SECONDS)
