"""The EBML container of an `.ov` file: nested nodes, each with an ID, a size and a payload."""

from collections.abc import Iterator

from ..._utils.errors import InputError

MAX_VARINT_BYTES = 10  # enough for a 64-bit ID
MAX_INTEGER_BYTES = 8


def iter_nodes(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the ID and payload of each top-level node in `data`."""
    offset = 0
    while offset < len(data):
        node_id, offset = _decode_varint(data, offset)
        size, offset = _decode_varint(data, offset)
        if offset + size > len(data):
            raise InputError(f"a node declares {size:,} bytes, but has {len(data) - offset:,}")
        yield node_id, data[offset : offset + size]
        offset += size


def find_payloads(data: memoryview, target_id: int) -> list[memoryview]:
    """Return the payload of each top-level node in `data` whose ID is `target_id`."""
    return [payload for node_id, payload in iter_nodes(data) if node_id == target_id]


class ChildNodes(dict[int, memoryview]):
    """The payloads of the nodes in `data`, by ID. Indexing an absent ID raises `InputError`."""

    def __init__(self, data: memoryview) -> None:
        super().__init__(iter_nodes(data))

    def __missing__(self, node_id: int) -> memoryview:
        raise InputError(f"a node lacks its child {node_id:X}")

    def parse_children(self, node_id: int) -> ChildNodes:
        return ChildNodes(self[node_id])

    def parse_integer(self, node_id: int) -> int:
        """Return the payload of `node_id` as a big-endian unsigned integer."""
        payload = self[node_id]
        if len(payload) > MAX_INTEGER_BYTES:
            raise InputError(f"an integer is {len(payload):,} bytes long")
        return int.from_bytes(payload)


def encode_node(node_id: int, *payload_parts: bytes) -> bytes:
    payload = b"".join(payload_parts)
    return encode_varint(node_id) + encode_varint(len(payload)) + payload


def encode_integer_node(node_id: int, value: int) -> bytes:
    return encode_node(node_id, value.to_bytes((value.bit_length() + 7) // 8))


def encode_varint(value: int) -> bytes:
    """Encode an ID or size in L bytes: L − 1 zero bits, a one bit, then 7 L bits of `value`."""
    length = ((value + 1).bit_length() + 6) // 7
    return (value | 1 << 7 * length).to_bytes(length)


def _decode_varint(data: memoryview, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at `offset`, and the offset after it."""
    try:
        first_byte = data[offset]
        if first_byte > 0x7F:  # fast path: most sizes take one byte
            return first_byte ^ 0x80, offset + 1
        # The length is the number of leading zero bits, plus 1.
        length = 9 - first_byte.bit_length() if first_byte else 17 - data[offset + 1].bit_length()
    except IndexError:
        length = MAX_VARINT_BYTES + 1
    stop = offset + length
    if length > MAX_VARINT_BYTES or stop > len(data):
        raise InputError("a node's ID or size is incomplete")
    return int.from_bytes(data[offset:stop]) ^ 1 << 7 * length, stop
