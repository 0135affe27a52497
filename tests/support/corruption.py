"""Helpers for tests that read corrupt files."""

from hypothesis import given, settings
from hypothesis import strategies as st

SPECIAL_TOKENS = [
    b"\0",
    b"\xff" * 8,
    b"\n",
    b",",
    b";",
    b":",
    b'"',
    b"nan",
    b"-1",
    b"9" * 30,
    b"${",
]
MAX_MESSAGE_LENGTH = 700


@st.composite
def corrupt_bytes(draw, original):
    """Draw `original` with up to three byte ranges overwritten, removed, inserted or repeated."""
    data = bytearray(original)
    # Hypothesis favours small integers, which would corrupt only the header.
    rng = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        start = rng.randrange(len(data) + 1)
        tokens = st.sampled_from([*SPECIAL_TOKENS, data[start : start + 40]])
        replacement = draw(st.binary(max_size=4) | tokens)
        replaced_length = draw(st.sampled_from([len(replacement), 0, 1, 9]))
        data[start : start + replaced_length] = replacement
    return bytes(data)


def read_or_reject(read_file, path, data):
    """Write `data` to `path` and return `read_file(path)`, or None if it raises `ValueError`.

    The error message must be short and must name the file.
    """
    path.write_bytes(data)
    try:
        return read_file(path)
    except ValueError as error:
        assert path.name in str(error)
        assert len(str(error)) < MAX_MESSAGE_LENGTH
        return None


def fuzz_reader(read_file, path, contents, example_count=60):
    """Return the results of `read_file` for the byte strings from `contents` that it accepts.

    A reader that accepts nearly none or nearly all of them fails the test.
    """
    results = []

    @settings(max_examples=example_count)
    @given(contents)
    def read_content(data):
        results.append(read_or_reject(read_file, path, data))

    read_content()
    accepted = [result for result in results if result is not None]
    assert 0.02 < len(accepted) / len(results) < 0.98
    return accepted
