"""Read a scenario's recordings and feature tables."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._utils.errors import InputError, format_parameter
from .._utils.filesystem import is_same_file
from .._utils.formatting import format_list
from .._utils.types import Array
from ..bci.dataset import NamedRun, TrainingSet, concatenate_with_offsets
from ..bci.features import FeatureSettings
from ..bci.simulation import simulate_motor_imagery, simulate_oddball
from ..core import as_table
from ..core.labels import NO_LABEL, Label, Labels
from ..core.table import ColumnName
from .config import FileSource, SimulatedSource

if TYPE_CHECKING:
    from ..formats.tables import FeatureTable

logger = logging.getLogger(__name__)


def validate_source_paths(source: FileSource) -> None:
    """Check that `source.paths` lists at least one file, and that all are readable and distinct."""
    if not source.paths:
        raise InputError(
            "source.paths: the list is empty; list the files there, "
            f"or give them as {format_parameter('source')}"
        )
    for path in source.paths:
        Path(path).open("rb").close()
    for first_path, second_path in combinations(source.paths, 2):
        # A duplicate run would leak into the held-out data.
        if is_same_file(first_path, second_path):
            raise InputError(f"{second_path} is given twice as a source")


def read_runs(
    source: FileSource | SimulatedSource, settings: FeatureSettings
) -> Iterator[NamedRun]:
    """Read or simulate the recordings lazily. `settings` selects the simulated paradigm."""
    if isinstance(source, SimulatedSource):
        simulate = simulate_oddball if settings.is_erp else simulate_motor_imagery
        recording, _ = simulate(source.seed, source.trials)
        yield "the simulated recording", recording
    else:
        from ..formats.recordings import read_recording

        for path in source.paths:
            recording = read_recording(
                path,
                stream=source.stream,
                rate=source.rate,
                label=source.label,
                header=source.header,
                channels=settings.channels,
            )
            yield path, recording


def read_feature_table(
    source: FileSource, path: str, expected_columns: Sequence[ColumnName] = ()
) -> FeatureTable:
    """Read one table. If it has all `expected_columns`, those are the features."""
    from ..formats.tables import ReadOptions, open_table

    options = ReadOptions(
        label=source.label,
        group=source.group,
        columns=source.columns,
        ignore=source.ignore,
        sheet=source.sheet,
        separator=source.separator,
        header=source.header,
        variable=source.variable,
        transpose=source.transpose,
        expected_columns=expected_columns,
    )
    reader = open_table(path, options)
    for message in filter(None, [reader.format_passthrough_columns(), *reader.notes]):
        logger.info("%s: %s", path, message)
    table = reader.features
    if table.labels is not None and table.labels.dtype.kind in "UO":
        # An empty string is a missing label, not a class.
        labels = [None if label == "" else label for label in table.labels.tolist()]
        return replace(table, labels=np.array(labels, object))
    return table


def read_table_training_set(source: FileSource) -> TrainingSet:
    """Read the labelled rows of each feature table. Each file is one run."""
    names: Sequence[ColumnName] | None = None
    labels: list[Label] = []
    run_values = []
    run_trials = []
    run_times = []
    for path in source.paths:
        file = read_feature_table(source, path, names or ())
        table = as_table(file.values, file.names)
        if names is None:
            names = table.names
        elif list(table.names) != list(names):
            raise InputError(
                f"{path}: its features are {format_list(table.names)}, "
                f"but those of {source.paths[0]} are {format_list(names)}"
            )
        row_count = len(table)
        file_labels = None if file.labels is None else Labels.from_values(file.labels, row_count)
        if file_labels is None or not file_labels.classes:
            raise InputError(f"{path}: no row has a label; name their column in source.label")
        rows = np.flatnonzero(file_labels.codes != NO_LABEL)
        if len(rows) < row_count:
            logger.info("%s: %d rows without a label are left out", path, row_count - len(rows))

        run_values.append(table.to_array()[rows])
        labels += [file_labels.classes[code] for code in file_labels.codes[rows]]
        groups = np.full(row_count, np.nan) if file.groups is None else file.groups
        run_trials.append(Labels.from_values(groups, row_count).to_float_codes()[rows])
        if file.times is not None:
            run_times.append(file.times[rows])

    assert names is not None
    values = np.concatenate(run_values)
    every_run_has_times = len(run_times) == len(run_values)
    return TrainingSet(
        features=values,
        rule_input=values,
        names=names,
        labels=_unify_label_types(labels),
        trials=concatenate_with_offsets(run_trials, gap=1),
        runs=np.repeat(np.arange(len(run_values)), list(map(len, run_values))),
        times=concatenate_with_offsets(run_times) if every_run_has_times else None,
        run_names=source.paths,
    )


def _unify_label_types(labels: Sequence[Label]) -> Array:
    """Convert `labels` to integers if all are integral, otherwise to strings, as models require."""
    are_integral = all(not isinstance(label, str) and label % 1 == 0 for label in labels)
    return np.array([int(label) if are_integral else str(label) for label in labels])
