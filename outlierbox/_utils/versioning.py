"""The release number, and the format and version header of stored JSON files."""

from codecs import BOM_UTF8

import msgspec

from .errors import InputError

# A constant, because importing `importlib.metadata` would slow every start.
VERSION = "0.3.0"


class VersionedFile(msgspec.Struct):
    """The header fields of every stored JSON file."""

    format: str = msgspec.field(name="format")
    version: int = msgspec.field(name="version")


def decode_versioned_json[T: VersionedFile](
    text: bytes, struct_type: type[T], format_name: str, max_version: int
) -> T:
    """Decode versions 1 to `max_version` into `struct_type`, whose newer fields need defaults.

    The header is validated first, so that a file of another format is reported as such rather
    than by a missing field.
    """
    text = text.removeprefix(BOM_UTF8)
    header = msgspec.json.decode(text, type=VersionedFile)
    if header.format != format_name:
        raise InputError(f"the file's format is {header.format!r}, expected {format_name!r}")
    if not 1 <= header.version <= max_version:
        raise InputError(f"the file has version {header.version}; upgrade outlierbox to read it")
    return msgspec.json.decode(text, type=struct_type)
