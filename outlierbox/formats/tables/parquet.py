"""Reading and writing of a Parquet file or data set, one partition at a time."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import polars as pl
from polars.io.plugins import register_io_source

from ..._utils.arrays import make_slices
from ..._utils.errors import InputError, translate_read_errors
from ..column_roles import Role
from . import reader
from .columns import ReadOptions, validate_frame_names
from .frames import FrameReader, PartitionedFrame
from .reader import PARTITION_VALUES, compute_partition_edges

FLOAT64_BYTES = 8
SAMPLE_ROWS = 4096
MIN_SAMPLED_PARTITIONS = 3
MIN_ROW_GROUP_SIZE = 1024

type _Partition = tuple[Path, pl.LazyFrame]


def open_reader(path: Path, options: ReadOptions) -> FrameReader:
    files = _list_parquet_files(path)
    partitions: list[_Partition] = []
    scans = []
    edges = [0]
    first_schema = None
    for file in files:
        with translate_read_errors(f"Parquet: {file.name}"):
            scan, row_count, hive_keys = _scan_file(file, path)
            schema = scan.collect_schema()
        first_schema = first_schema or schema
        if schema != first_schema:
            raise InputError(f"{file.name} has other columns or types than {files[0].name}")
        scans.append(scan)
        # Empty files are skipped, but an empty data set still needs one partition.
        if row_count or (file == files[-1] and not partitions):
            for start, stop in pairwise(compute_partition_edges(row_count, len(schema))):
                partitions.append((file, scan.slice(start, stop - start)))
                edges.append(edges[-1] + stop - start)

    names = schema.names()
    validate_frame_names(names)
    fixed_roles = {names.index(key): Role.ID for key in hive_keys}
    # A cell of text or a list may be large, so the size on disk counts too.
    stored_value_count = sum(file.stat().st_size for file in files) // FLOAT64_BYTES
    if max(edges[-1] * len(names), stored_value_count) <= reader.MAX_PRELOADED_VALUES:
        with translate_read_errors("Parquet"):
            frame = pl.concat(scans).collect()
        return FrameReader(PartitionedFrame.from_frame(frame), options, fixed_roles=fixed_roles)
    loaders = [partial(_load_partition, *partition) for partition in partitions]
    return FrameReader(
        PartitionedFrame(names, loaders, edges),
        options,
        fixed_roles=fixed_roles,
        sample=_sample_partitions(partitions, names, edges[-1]) if len(partitions) > 1 else None,
    )


def write_parquet(file: IO[bytes], frames: Iterator[pl.DataFrame]) -> None:
    """Stream one or more `frames` into `file`."""
    first_frame = next(frames)
    stream = register_io_source(lambda *_: chain([first_frame], frames), schema=first_frame.schema)
    row_group_size = max(PARTITION_VALUES // 4 // first_frame.width, MIN_ROW_GROUP_SIZE)
    stream.sink_parquet(file, row_group_size=row_group_size)


def _list_parquet_files(path: Path) -> list[Path]:
    """Return the files at `path` in natural sort order. Names in `_` or `.` are metadata."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq")
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError("the directory holds no .parquet file; give the path of a table file")
    return sorted(files, key=_make_natural_sort_key)


def _make_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


def _scan_file(file: Path, root: Path) -> tuple[pl.LazyFrame, int, list[str]]:
    """Return a scan of `file`, its row count, and the Hive keys that were added as columns."""
    scan = pl.scan_parquet(file.resolve(), glob=False, hive_partitioning=False)
    row_count = scan.select(pl.len()).collect().item()
    hive_values = {
        key: value
        for key, value in _parse_hive_partition(file.relative_to(root)).items()
        if key not in scan.collect_schema()
    }
    columns = [pl.lit(value, pl.String).alias(key) for key, value in hive_values.items()]
    return scan.with_columns(columns), row_count, list(hive_values)


def _parse_hive_partition(relative_path: Path) -> dict[str, str | None]:
    """Return the keys and values of the directories such as `subject=7` in `relative_path`."""
    directories = relative_path.parent.parts
    pairs = (map(unquote, name.split("=", 1)) for name in directories if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _sample_partitions(
    partitions: list[_Partition], names: list[str], row_count: int
) -> list[pl.Series]:
    """Return the leading rows of evenly spaced `partitions`, including the first and the last."""
    needed_count = SAMPLE_ROWS * len(partitions) // row_count + 1
    count = min(max(MIN_SAMPLED_PARTITIONS, needed_count), len(partitions))
    selected = (partitions[i * (len(partitions) - 1) // (count - 1)] for i in range(count))
    heads = [_load_partition(file, scan.head(SAMPLE_ROWS), names) for file, scan in selected]
    return list(pl.concat(heads, rechunk=True))


def _load_partition(file: Path, scan: pl.LazyFrame, names: Sequence[str]) -> pl.DataFrame:
    # Polars buffers a complete row group to decode any of its rows. Loading a quarter of the
    # columns at a time lowers the peak memory.
    columns: list[pl.Series] = []
    with translate_read_errors(f"Parquet: {file.name}"):
        for column_slice in make_slices(len(names), max(len(names) // 4, 8)):
            columns += scan.select(names[column_slice]).collect().get_columns()
        return pl.DataFrame(columns)
