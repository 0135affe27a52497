"""The discard log (setting `discarded`): one line per violation of each discarded vector."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..._utils.arrays import make_slices
from ..._utils.filesystem import open_private
from ..._utils.formatting import escape_csv_formula
from ..._utils.types import IndexArray, PathLike
from ...core import Verdict

COLUMNS = ["batch", "index", "time", "label", "group", "feature", "value", "low", "high", "reason"]
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
VALUES_PER_CHUNK = 1 << 18

type RowMetadataGetter = Callable[[IndexArray], list[tuple[Any, ...]]]
"""Maps row indices of a verdict to the index, time, label and group of each row."""


def expand_path_pattern(pattern: PathLike, batch_number: int) -> Path:
    """Replace `{batch}` in `pattern` by `batch_number`."""
    return Path(str(pattern).replace("{batch}", str(batch_number)))


def append_discard_log(
    path: Path, batch_number: int, verdict: Verdict, get_row_metadata: RowMetadataGetter
) -> None:
    """Append the violations of `verdict` as JSON lines, TSV or CSV, by the suffix of `path`.

    After an OSError the file has none of these lines, so that it holds whole records only.
    """
    previous_size = path.stat().st_size if path.exists() else 0
    try:
        _write_lines(path, _iter_lines(batch_number, verdict, get_row_metadata))
    except OSError:
        with suppress(OSError):
            os.truncate(path, previous_size)
        raise


def _write_lines(path: Path, lines: Iterator[list[Any]]) -> None:
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        with open(path, "ab", opener=open_private) as json_file:
            for line in lines:
                json_file.write(msgspec.json.encode(dict(zip(COLUMNS, line, strict=True))) + b"\n")
        return
    with open(path, "a", encoding="utf-8", newline="", opener=open_private) as csv_file:
        writer = csv.writer(csv_file, delimiter="\t" if suffix == ".tsv" else ",")
        if not path.stat().st_size:
            writer.writerow(COLUMNS)
        writer.writerows(map(escape_csv_formula, line) for line in lines)


def _iter_lines(
    batch_number: int, verdict: Verdict, get_row_metadata: RowMetadataGetter
) -> Iterator[list[Any]]:
    """Yield the cells of each line, in the order of `COLUMNS`."""
    discarded_rows = verdict.discarded
    rows_per_chunk = VALUES_PER_CHUNK // max(verdict.table.column_count, 8)
    for chunk in make_slices(len(discarded_rows), rows_per_chunk):
        violations = verdict.faults(discarded_rows[chunk])
        for metadata, row, column, value, low, high in zip(
            get_row_metadata(violations.row),
            violations.row.tolist(),
            violations.column.tolist(),
            violations.value.tolist(),
            violations.low.tolist(),
            violations.high.tolist(),
            strict=True,
        ):
            reason = verdict.format_violation(row, column, value, low, high)
            yield [batch_number, *metadata, verdict.feature_names[column], value, low, high, reason]
