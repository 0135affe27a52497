"""The journal of an LSL calibration, as written by outlierbox 0.2.0."""

from pathlib import Path

import numpy as np

from outlierbox.scenario.calibration.lsl_journal import LslJournal

JOURNAL_PATH = Path(__file__).parent / "data" / "lsl_journal" / "version1.journal"
CHANNELS = ["C3", "Cz µ"]
VALUES = np.array([[1.5, -2.5], [3.25, np.nan], [5.0, 6.0]])
TIMES = np.array([1000.0, 1000.004, 1000.008])
EVENTS = [(1000.002, "769"), (1000.01, "arrêt")]


def test_every_value_loads():
    journal = LslJournal.read_file(JOURNAL_PATH)

    assert journal.header.uid == "outlet-7"
    assert journal.header.carries == "features"
    assert journal.header.rate == 250
    assert journal.header.channels == CHANNELS
    assert journal.events == EVENTS
    np.testing.assert_array_equal(journal.values, VALUES)
    np.testing.assert_array_equal(journal.times, TIMES)


def test_written_journal_has_the_same_bytes(tmp_path):
    journal = LslJournal.create_file(tmp_path / "journal", "outlet-7", "features", 250.0, CHANNELS)
    journal.append_chunk(VALUES[:2], TIMES[:2], EVENTS[:1])
    journal.append_chunk(VALUES[2:], TIMES[2:], [])
    journal.append_chunk(np.empty(0), np.empty(0), EVENTS[1:])

    assert journal.path.read_bytes() == JOURNAL_PATH.read_bytes()
