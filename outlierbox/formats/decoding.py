"""Decoding of text files."""

import codecs
from contextlib import suppress

from .._utils.errors import InputError


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-16 if it has that byte-order mark, else as UTF-8 or Windows-1252."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf16 else ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    raise InputError("the file is not text in UTF-8, UTF-16 or Windows-1252")
