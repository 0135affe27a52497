"""What a sequence has sent, and the checks of the box's output against it."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import outlierbox as ob
from tests.support.clients import find_npz_paths

COLUMN_COUNT = 3


@dataclass(eq=False)
class Recording:
    """The vectors that one session sends for one trigger. All rows of a sequence are distinct."""

    session: str | None
    values: np.ndarray
    times: np.ndarray

    def __repr__(self):
        return f"{len(self.values)} vectors of {self.session or 'an unnamed session'}"

    def slice_rows(self, start, stop=None):
        return Recording(self.session, self.values[start:stop], self.times[start:stop])


@dataclass(eq=False)
class ExpectedBatch:
    """The batch that a trigger must close.

    `may_be_partial`: the box cannot know where the recording ends, and may cut it with a warning.
    `must_warn`: the recording may be the rest of one that the box has set aside.
    """

    number: int
    recording: Recording
    rule: str
    may_be_partial: bool = False
    must_warn: bool = False


@dataclass
class ReceivedBatch:
    """A batch as a consumer has read it."""

    number: int
    session: str | None
    received_count: int
    indices: list[int]
    rows: list[list[float]]
    warnings: list[str] = field(default_factory=list)


def prune_silently(values, rule):
    with warnings.catch_warnings(action="ignore"):
        return ob.prune(values, rule)


def make_row_set(values):
    return set(map(tuple, np.asarray(values).tolist()))


class Oracle:
    """Accounts for every vector: it ends in its own batch, or in a set-aside file."""

    def __init__(self, seed):
        self._generator = np.random.default_rng(seed)
        self._next_time = 0
        self._recordings = []
        self._batched_rows = set()

    def make_recording(self, session, row_count, column_count=COLUMN_COUNT, mean=0):
        values = self._generator.normal(mean, size=(row_count, column_count))
        times = (self._next_time + np.arange(row_count)) / 16
        self._next_time += row_count
        self._recordings.append(Recording(session, values, times))
        return self._recordings[-1]

    def check_batch(self, actual, expected):
        """Assert that `actual` is whole and of one session, or warns that it may be partial."""
        recording = expected.recording
        description = f"batch {actual.number} of {actual.session} ({actual.received_count} vectors)"
        assert (actual.number, actual.session) == (expected.number, recording.session), (
            f"got {description}, expected batch {expected.number} with {recording}"
        )
        values = recording.values
        if actual.received_count != len(values):
            assert expected.may_be_partial, f"got {description}, expected {recording}"
            values = values[: actual.received_count]
        verdict = prune_silently(values, expected.rule)
        if expected.must_warn or len(values) < len(recording.values):
            other_warnings = " ".join(actual.warnings)
            for warning in verdict.summary().warnings:
                other_warnings = other_warnings.replace(warning, "")
            assert other_warnings.strip(" ;"), f"{description} may be partial, but has no warning"
        assert actual.indices == np.flatnonzero(verdict.keep).tolist(), (
            f"{description} has other rows than ob.prune keeps with rule {expected.rule}"
        )
        assert actual.rows == values[verdict.keep].tolist(), f"{description} has other values"
        self._batched_rows |= make_row_set(values)

    def check_named_files(self, message):
        """Assert that each file in `message` exists, and holds what `message` says."""
        counts_by_path = {
            path: int(count.replace(",", ""))
            for count, path in re.findall(r"([\d,]+) vectors are set aside in (.+?\.npz)", message)
        }
        for path in find_npz_paths(message):
            assert Path(path).exists(), f"a message names a missing file: {message}"
            values = load_values(path)
            assert len(values) == counts_by_path.get(path, len(values)), (
                f"the file has {len(values)} vectors: {message}"
            )
            rows = make_row_set(values)
            sessions = {
                recording.session
                for recording in self._recordings
                if rows & make_row_set(recording.values)
            }
            assert rows and rows <= self._get_sent_rows(), f"the file has other vectors: {message}"
            if path in counts_by_path:
                assert len(sessions) == 1, f"the file mixes the sessions {sessions}: {message}"

    def check_no_vector_is_lost(self, paths):
        """Assert that the files at `paths` hold every vector that was in no batch."""
        missing_rows = self._get_sent_rows() - self._batched_rows
        for path in paths:
            missing_rows -= make_row_set(load_values(path))
        assert not missing_rows, f"{len(missing_rows)} vectors are in no batch and in no file"

    def _get_sent_rows(self):
        return set().union(*(make_row_set(recording.values) for recording in self._recordings))


def load_values(path):
    with np.load(path) as archive:
        return archive["X"]
