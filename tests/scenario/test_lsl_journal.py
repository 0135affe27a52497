from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlierbox.recording import Event
from outlierbox.scenario.calibration.lsl_journal import LslJournal

CHANNELS = ["Cz", "Pz"]
SIGNAL = np.random.default_rng(0).normal(0, 10, (2, 60))
TIMESTAMPS = np.arange(60) / 100
CUES = [Event(0.1, "a"), Event(1, "a"), Event(1.3, "b"), Event(4, "b"), Event(7.5, "a")]


@settings(max_examples=30)
@given(st.integers(1, 1000), st.binary(max_size=12))
def test_truncated_journal_resumes_after_last_valid_record(truncated_byte_count, garbage):
    path, values = Path("journal"), SIGNAL.T
    journal, sizes = LslJournal.create_file(path, "uid", "eeg", 100.0, CHANNELS), []
    for chunk in range(5):
        rows = slice(10 * chunk, 10 * chunk + 10)
        journal.append_chunk(values[rows], TIMESTAMPS[rows], [CUES[chunk]])
        sizes.append(path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-truncated_byte_count] + b"\xff" * bool(garbage) + garbage)
    valid_chunk_count = sum(size <= sizes[-1] - truncated_byte_count for size in sizes)

    LslJournal.read_file(path).append_chunk(
        values[10 * valid_chunk_count : 60], TIMESTAMPS[10 * valid_chunk_count : 60], []
    )

    reloaded = LslJournal.read_file(path)
    assert reloaded.events == CUES[:valid_chunk_count]
    np.testing.assert_array_equal(reloaded.values, values[:60])
    np.testing.assert_array_equal(reloaded.times, TIMESTAMPS[:60])


def test_other_file_is_rejected():
    Path("journal").write_text("notes")
    with pytest.raises(ValueError, match=r"journal: .* not an LSL journal"):
        LslJournal.read_file(Path("journal"))
