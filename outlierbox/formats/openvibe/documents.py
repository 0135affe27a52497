"""Read OpenViBE's XML and configuration files, which are small and may be untrusted."""

from pathlib import Path
from xml.etree import ElementTree

from ..._utils.errors import InputError, make_damaged_file_error

MAX_FILE_BYTES = 32 * 2**20


class _NoDoctypeTreeBuilder(ElementTree.TreeBuilder):
    """Rejects a DOCTYPE, and with it entity expansion."""

    def doctype(self, *_: object) -> None:
        raise ElementTree.ParseError("OpenViBE's files have no DOCTYPE")


def read_small_file(path: Path) -> bytes:
    """Return the contents of `path`. Raise if it is larger than `MAX_FILE_BYTES`."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data


def read_xml(path: Path, root_tag: str) -> ElementTree.Element:
    """Return the root element of `path`. Raise unless its tag is `root_tag`."""
    parser = ElementTree.XMLParser(target=_NoDoctypeTreeBuilder())
    try:
        root = ElementTree.fromstring(read_small_file(path), parser)
    except (ElementTree.ParseError, LookupError) as error:  # LookupError: an unknown encoding
        raise make_damaged_file_error("XML", error) from None
    if root.tag != root_tag:
        raise InputError(f"the root element is <{root.tag[:60]}>, where <{root_tag}> was expected")
    return root
