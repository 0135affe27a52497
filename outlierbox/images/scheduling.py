"""Distribute chunks of images over a thread pool or a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.parallel import THREAD_COUNT
from .io.sources import ImageItem

# Small images are measured together, in chunks of about this many decoded bytes.
TARGET_CHUNK_BYTES = 1 << 20
MAX_ARRAYS_PER_CHUNK = 512
MAX_FILES_PER_CHUNK = 32
# Far too low for JPEG, which is harmless because files are decoded only as they are needed.
ASSUMED_COMPRESSION_RATIO = 2
# Limits the read-ahead, and so the memory use.
PENDING_CHUNKS_PER_WORKER = 2
MALLOC_WARMUP_BYTES = 30 << 20


class Chunk(NamedTuple):
    """Consecutive items that one task measures."""

    start_index: int
    items: list[ImageItem]


def split_into_chunks(items: Iterable[ImageItem]) -> Iterator[Chunk]:
    """Group consecutive `items` into chunks of similar estimated cost."""
    chunk = Chunk(0, [])
    chunk_bytes = 0
    for item in items:
        chunk.items.append(item)
        if isinstance(item.image, np.ndarray):
            chunk_bytes += max(item.image.nbytes, TARGET_CHUNK_BYTES // MAX_ARRAYS_PER_CHUNK)
        else:
            chunk_bytes += TARGET_CHUNK_BYTES // MAX_FILES_PER_CHUNK
        if isinstance(item.image, Path):
            with suppress(OSError, ValueError):  # `read_image_file` reports the cause later
                chunk_bytes += item.image.stat().st_size * ASSUMED_COMPRESSION_RATIO
        if chunk_bytes >= TARGET_CHUNK_BYTES:
            yield chunk
            chunk = Chunk(chunk.start_index + len(chunk.items), [])
            chunk_bytes = 0
    if chunk.items:
        yield chunk


def map_chunks[R](
    function: Callable[[Chunk], R], chunks: Iterable[Chunk], dask_client: Any
) -> Iterator[R]:
    """Yield `function(chunk)` in order, computed on threads if `dask_client` is None."""
    # Freeing a block this large raises glibc's mmap and trim thresholds, so that it reuses one
    # image's memory for the next. Otherwise page faults take a third of the run time.
    np.empty(MALLOC_WARMUP_BYTES, np.uint8)
    if dask_client is not None:
        yield from _map_on_cluster(function, chunks, dask_client)
        return
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        yield from executor.map(
            function, chunks, buffersize=PENDING_CHUNKS_PER_WORKER * THREAD_COUNT
        )


def _map_on_cluster[R](
    function: Callable[[Chunk], R], chunks: Iterable[Chunk], dask_client: Any
) -> Iterator[R]:
    """The equivalent of `Executor.map(buffersize=...)`; Dask's own `map` is not lazy."""
    worker_thread_count = max(sum(dask_client.nthreads().values()), 1)
    futures: deque[Any] = deque()
    try:
        for chunk in chunks:
            # `partial` keeps Dask from searching the chunk for task keys.
            futures.append(dask_client.submit(partial(function, chunk), pure=False))
            if len(futures) > PENDING_CHUNKS_PER_WORKER * worker_thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()
