"""Progress bars, which appear on a terminal after one second of work."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

from ..._utils.types import Array
from ...core.table import Store, Table
from .reader import MAX_IN_MEMORY_VALUES


@contextmanager
def show_progress(title: str, row_count: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a number of rows."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=title, total=row_count, unit=" rows", unit_scale=True, delay=1, leave=False
    ) as bar:
        yield bar.update


def add_progress_bars(table: Table) -> Table:
    """Return `table`, wrapped to show a bar for each pass over it if it is large."""
    if len(table) * table.column_count > MAX_IN_MEMORY_VALUES and sys.stderr.isatty():
        return replace(table, store=_ProgressStore(table.store))
    return table


class _ProgressStore:
    """A `Store` that shows the progress of each `map_partitions` call of another."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pass_numbers = count(1)

    @property
    def partition_edges(self) -> Sequence[int]:
        return self._store.partition_edges

    def map_partitions[R](self, functions: Mapping[int, Callable[[Array], R]]) -> list[R]:
        edges = self.partition_edges
        row_count = sum(edges[index + 1] - edges[index] for index in functions)
        with show_progress(f"reading, pass {next(self._pass_numbers)}", row_count) as advance_bar:

            def call_with_progress(function: Callable[[Array], R], partition: Array) -> R:
                advance_bar(len(partition))
                return function(partition)

            return self._store.map_partitions(
                {i: partial(call_with_progress, function) for i, function in functions.items()}
            )
