"""Read and write OpenViBE's `.ov` stream files."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._utils.errors import InputError, make_damaged_file_error
from ..._utils.types import FloatArray
from ..decoding import decode_text
from . import node_ids as ids
from .ebml import (
    MAX_VARINT_BYTES,
    ChildNodes,
    encode_integer_node,
    encode_node,
    encode_varint,
    find_payloads,
    iter_nodes,
)
from .streams import SignalFile, StimulationEvent


class StreamType(IntEnum):
    """The stream types that are decoded. A file's other streams are skipped."""

    SIGNAL = 0x5BA36127195FEAE1
    FEATURES = 0x17341935152FF448
    STIMULATIONS = 0x6F752DD0082A321E


# The streams whose chunks are float64 matrices, with their names in messages.
MATRIX_STREAM_NAMES: dict[int, str] = {
    StreamType.SIGNAL: "signal",
    StreamType.FEATURES: "feature vector",
}
CONTENT_IDS = (ids.STREAM_HEADER, ids.BUFFER, ids.STREAM_END)
TICKS_PER_SECOND = 2**32  # times are 32.32 fixed-point numbers
MAX_SECONDS = 2**32 - 2  # leaves room for the final, empty stimulation chunk
MAX_LABEL_COUNT = 1_000_000  # limits what a damaged header can allocate
# The streams of a written file.
STIMULATION_STREAM_INDEX = 0
FEATURE_STREAM_INDEX = 1


@dataclass
class OvStream:
    """The decoded chunks of one stream.

    Attributes
    ----------
    stream_type : int
        A `StreamType`, or the ID of another type.
    shape : tuple of int
        The shape of each chunk. Empty until the stream's header is read.
    labels : list of str
        One per entry of the first dimension.
    rate : int
        A signal's sampling rate in Hz.
    chunk_times : list of (float, float)
        Each chunk's start and end in seconds.
    payload : bytearray
        The values of all chunks, as little-endian float64.
    """

    stream_type: int
    shape: tuple[int, ...] = ()
    labels: list[str] = field(default_factory=list)
    rate: int = 0
    chunk_times: list[tuple[float, float]] = field(default_factory=list)
    payload: bytearray = field(default_factory=bytearray)

    def to_array(self) -> FloatArray:
        """Return a view of `payload` with shape (chunk_count, *shape)."""
        return np.frombuffer(self.payload, "<f8").reshape(len(self.chunk_times), *self.shape)


class _EncodedChunk(NamedTuple):
    end_ticks: int
    data: bytes


def may_contain_features(first_bytes: bytes) -> bool:
    """Return False only if `first_bytes` has a valid file header without a feature stream."""
    try:
        return StreamType.FEATURES in _parse_file_header(iter_nodes(memoryview(first_bytes)))
    except ValueError:
        return True


def read_all_streams(path: Path) -> tuple[list[OvStream], list[StimulationEvent]]:
    """Return the streams of `path` by index, and the stimulations of all streams by date."""
    try:
        streams, stimulations = _parse_file(memoryview(path.read_bytes()))
    except ValueError as error:
        raise make_damaged_file_error("an OpenViBE stream file", error) from None
    return streams, sorted(stimulations, key=lambda stimulation: stimulation.date)


def read_stream(
    path: Path, stream_type: StreamType, stream_index: str | None = None
) -> tuple[OvStream, list[StimulationEvent]]:
    """Return the only stream of `stream_type`, or the one at `stream_index`, and all events."""
    streams, stimulations = read_all_streams(path)
    matches = {
        str(index): stream
        for index, stream in enumerate(streams)
        if stream.stream_type == stream_type and stream.shape and stream_index in (None, str(index))
    }
    type_name = MATRIX_STREAM_NAMES[stream_type]
    if not matches:
        raise InputError(f"the file holds no {type_name} stream {stream_index or ''}".rstrip())
    if len(matches) > 1:
        is_signal = stream_type is StreamType.SIGNAL
        advice = "choose one with stream=INDEX" if is_signal else "save each to its own file"
        raise InputError(f"the file holds {type_name} streams {', '.join(matches)}; {advice}")
    (stream,) = matches.values()
    return stream, stimulations


def read_signal(path: Path, stream_index: str | None = None) -> SignalFile:
    """Return the only signal of `path`, or the one at `stream_index`, with its chunks joined."""
    stream, stimulations = read_stream(path, StreamType.SIGNAL, stream_index)
    if not stream.chunk_times:
        raise InputError("the signal holds no samples")
    channel_count, samples_per_chunk = stream.shape
    chunk_starts = np.array(stream.chunk_times)[:, :1]
    times = chunk_starts + np.arange(samples_per_chunk) / stream.rate
    values = stream.to_array().transpose(1, 0, 2).reshape(channel_count, -1)
    return SignalFile(values, stream.rate, stream.labels, times.ravel(), stimulations)


def encode_features(
    labels: Sequence[str],
    times: FloatArray,
    values: FloatArray,
    stimulations: Sequence[StimulationEvent],
) -> Iterator[bytes]:
    """Yield the top-level nodes of a file with a stimulation stream and a feature stream.

    `times` has shape (row_count, 2) and holds each vector's start and end in seconds. `values`
    has shape (row_count, len(labels)).
    """
    yield from _encode_headers(labels)
    vector_chunks = _encode_vector_chunks(times, values)
    stimulation_chunks = _encode_stimulation_chunks(stimulations, times.max(initial=0))
    # OpenViBE plays chunks in file order, each at its end time.
    for chunk in heapq.merge(vector_chunks, stimulation_chunks, key=lambda chunk: chunk.end_ticks):
        yield chunk.data


def _parse_file(data: memoryview) -> tuple[list[OvStream], list[StimulationEvent]]:
    nodes = iter_nodes(data)
    streams = [OvStream(stream_type) for stream_type in _parse_file_header(nodes)]
    stimulations: list[StimulationEvent] = []
    for node_id, payload in nodes:
        if node_id == ids.CHUNK:
            _parse_chunk(ChildNodes(payload), streams, stimulations)
        # An unknown node is skipped, unless it looks like a chunk whose ID is corrupt.
        elif node_id == ids.FILE_HEADER or encode_varint(ids.STREAM_INDEX) in bytes(payload):
            raise InputError(f"a chunk has the wrong ID {node_id:X}")
    return streams, stimulations


def _parse_file_header(nodes: Iterator[tuple[int, memoryview]]) -> list[int]:
    """Consume the optional preamble and the file header, and return each stream's type."""
    end_of_file = (0, memoryview(b""))
    node_id, payload = next(nodes, end_of_file)
    if node_id == ids.PREAMBLE:
        node_id, payload = next(nodes, end_of_file)
    if node_id != ids.FILE_HEADER:
        raise InputError("the file header is missing")
    if any(ChildNodes(payload).get(ids.COMPRESSION, b"")):
        raise InputError("the file is marked as compressed")
    return [int.from_bytes(stream_type) for stream_type in find_payloads(payload, ids.STREAM_TYPE)]


def _parse_chunk(
    chunk: ChildNodes, streams: Sequence[OvStream], stimulations: list[StimulationEvent]
) -> None:
    """Add the content of `chunk` to its entry of `streams`, or to `stimulations`."""
    index = chunk.parse_integer(ids.STREAM_INDEX)
    if index >= len(streams):
        raise InputError(f"a chunk belongs to stream {index}, which is not declared")
    stream = streams[index]
    content = list(iter_nodes(chunk[ids.CONTENT]))
    if ids.CHUNK in chunk or not any(node_id in CONTENT_IDS for node_id, _ in content):
        raise InputError(f"a chunk of stream {index} holds neither a header nor data")
    is_matrix_stream = stream.stream_type in MATRIX_STREAM_NAMES
    for node_id, payload in content:
        if node_id == ids.STREAM_HEADER and is_matrix_stream:
            _parse_stream_header(ChildNodes(payload), stream)
        elif node_id == ids.BUFFER:
            buffer = ChildNodes(payload)
            if is_matrix_stream:
                _append_matrix(buffer, chunk, stream, index)
            elif stream.stream_type == StreamType.STIMULATIONS:
                stimulations += _parse_stimulation_set(buffer[ids.STIMULATION_SET])
            elif ids.STIMULATION_SET in buffer:
                raise InputError(f"stream {index} holds stimulations, but has another type")


def _append_matrix(buffer: ChildNodes, chunk: ChildNodes, stream: OvStream, index: int) -> None:
    values = buffer.parse_children(ids.MATRIX)[ids.VALUES]
    if not stream.shape or len(values) != 8 * prod(stream.shape):
        raise InputError(f"a chunk of stream {index} does not match the stream's header")
    stream.payload += values
    start_time = chunk.parse_integer(ids.START_TIME) / TICKS_PER_SECOND
    end_time = chunk.parse_integer(ids.END_TIME) / TICKS_PER_SECOND
    stream.chunk_times.append((start_time, end_time))


def _parse_stream_header(header: ChildNodes, stream: OvStream) -> None:
    """Set the `shape`, `labels` and `rate` of `stream`. A repeated header must keep the shape."""
    is_signal = stream.stream_type == StreamType.SIGNAL
    dimensions = find_payloads(header[ids.SHAPE], ids.DIMENSION)
    shape = tuple(ChildNodes(dimension).parse_integer(ids.SIZE) for dimension in dimensions)
    is_valid = len(shape) == (2 if is_signal else 1) and all(shape) and shape[0] <= MAX_LABEL_COUNT
    if not is_valid or stream.shape not in ((), shape):
        type_name = MATRIX_STREAM_NAMES[stream.stream_type]
        raise InputError(f"a {type_name} stream has the shape {shape}")
    labels = [
        decode_text(bytes(label)).strip("\0 ") for label in find_payloads(dimensions[0], ids.LABEL)
    ]
    stream.shape = shape
    stream.labels = (labels + [""] * shape[0])[: shape[0]]
    if is_signal:
        stream.rate = header.parse_children(ids.SAMPLING).parse_integer(ids.RATE)
        if not stream.rate:
            raise InputError("the sampling rate is 0")


def _parse_stimulation_set(payload: memoryview) -> list[StimulationEvent]:
    entries = [ChildNodes(entry) for entry in find_payloads(payload, ids.STIMULATION)]
    children = ChildNodes(payload)
    unexpected_ids = children.keys() - {ids.STIMULATION_COUNT, ids.STIMULATION}
    if len(entries) != children.parse_integer(ids.STIMULATION_COUNT) or unexpected_ids:
        raise InputError("a chunk does not hold the stimulations that it declares")
    return [
        StimulationEvent(
            code=entry.parse_integer(ids.CODE),
            date=entry.parse_integer(ids.DATE) / TICKS_PER_SECOND,
            duration=entry.parse_integer(ids.DURATION) / TICKS_PER_SECOND,
        )
        for entry in entries
    ]


def _encode_headers(labels: Sequence[str]) -> Iterator[bytes]:
    """Yield the preamble, the file header and the header chunk of both streams."""
    yield encode_node(
        ids.PREAMBLE,
        encode_node(ids.DOCUMENT_TYPE, b"OpenViBE_Stream_File"),
        encode_integer_node(ids.FORMAT_VERSION, 1),
        encode_integer_node(ids.MAX_ID_LENGTH, MAX_VARINT_BYTES),
    )
    yield encode_node(
        ids.FILE_HEADER,
        encode_integer_node(ids.COMPRESSION, 0),
        encode_integer_node(ids.STREAM_TYPE, StreamType.STIMULATIONS),
        encode_integer_node(ids.STREAM_TYPE, StreamType.FEATURES),
    )
    version = encode_integer_node(ids.HEADER_TYPE, 0) + encode_integer_node(ids.HEADER_VERSION, 0)
    dimension = encode_node(
        ids.DIMENSION,
        encode_integer_node(ids.SIZE, len(labels)),
        *(encode_node(ids.LABEL, label.encode()) for label in labels),
    )
    shape = encode_node(ids.SHAPE, encode_integer_node(ids.DIMENSION_COUNT, 1), dimension)
    stimulation_header = encode_node(ids.STREAM_HEADER, version)
    feature_header = encode_node(ids.STREAM_HEADER, version, shape)
    yield _encode_chunk(STIMULATION_STREAM_INDEX, 0, 0, stimulation_header).data
    yield _encode_chunk(FEATURE_STREAM_INDEX, 0, 0, feature_header).data


def _encode_vector_chunks(times: FloatArray, values: FloatArray) -> Iterator[_EncodedChunk]:
    for (start_time, end_time), vector in zip(times.tolist(), values.astype("<f8"), strict=True):
        matrix = encode_node(ids.MATRIX, encode_node(ids.VALUES, vector.tobytes()))
        yield _encode_chunk(
            FEATURE_STREAM_INDEX,
            _convert_to_ticks(start_time),
            _convert_to_ticks(end_time),
            encode_node(ids.BUFFER, matrix),
        )


def _encode_stimulation_chunks(
    stimulations: Sequence[StimulationEvent], last_vector_time: float
) -> Iterator[_EncodedChunk]:
    """Yield contiguous chunks, each of which ends one tick after the date of its stimulations."""
    start_ticks = 0
    sorted_events = sorted(stimulations, key=lambda event: event.date)
    for date_ticks, events in groupby(sorted_events, lambda event: _convert_to_ticks(event.date)):
        entries = [
            encode_node(
                ids.STIMULATION,
                encode_integer_node(ids.CODE, event.code),
                encode_integer_node(ids.DATE, date_ticks),
                encode_integer_node(ids.DURATION, _convert_to_ticks(event.duration)),
            )
            for event in events
        ]
        yield _encode_stimulation_set(start_ticks, date_ticks + 1, entries)
        start_ticks = date_ticks + 1
    # The Outlier removal box responds to a trigger only if the stream continues for 0.5 s after it.
    end_ticks = max(start_ticks, _convert_to_ticks(last_vector_time)) + TICKS_PER_SECOND
    yield _encode_stimulation_set(start_ticks, end_ticks, [])


def _encode_stimulation_set(
    start_ticks: int, end_ticks: int, entries: Sequence[bytes]
) -> _EncodedChunk:
    count = encode_integer_node(ids.STIMULATION_COUNT, len(entries))
    content = encode_node(ids.BUFFER, encode_node(ids.STIMULATION_SET, count, *entries))
    return _encode_chunk(STIMULATION_STREAM_INDEX, start_ticks, end_ticks, content)


def _encode_chunk(
    stream_index: int, start_ticks: int, end_ticks: int, content: bytes
) -> _EncodedChunk:
    data = encode_node(
        ids.CHUNK,
        encode_integer_node(ids.STREAM_INDEX, stream_index),
        encode_integer_node(ids.START_TIME, start_ticks),
        encode_integer_node(ids.END_TIME, end_ticks),
        encode_node(ids.CONTENT, content),
    )
    return _EncodedChunk(end_ticks, data)


def _convert_to_ticks(seconds: float) -> int:
    if not 0 <= seconds < MAX_SECONDS:
        raise InputError(f"an .ov file holds times from 0 to 2^32 seconds, got {seconds}")
    return round(seconds * TICKS_PER_SECOND)
