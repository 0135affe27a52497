import pytest

from outlierbox.formats.decoding import decode_text

TEXT = "C3 (µV);état;€\r\n" + "1,5;2\r\n" * 50


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_text_without_byte_order_mark_is_decoded(encoding):
    assert decode_text(TEXT.encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_byte_order_mark_is_removed(encoding):
    assert decode_text(f"\ufeff{TEXT}".encode(encoding)) == TEXT


@pytest.mark.parametrize("data", [b"a\x81b", TEXT.encode("utf-16")[:-1]], ids=["byte", "truncated"])
def test_undecodable_bytes_are_rejected(data):
    with pytest.raises(ValueError, match="not text in UTF-8, UTF-16 or Windows-1252"):
        decode_text(data)
