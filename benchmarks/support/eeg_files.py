"""Real EEG for the scenario benchmarks, from EDF and `.npz` files."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from outlierbox.formats.recordings import read_recording
from outlierbox.recording import Event, Recording

SCENARIO_DIRECTORY = Path(__file__).resolve().parents[2] / "scenarios"


def read_sessions(path):
    """Return each session's runs, from a file of concatenated runs (`signal` × `scale` in µV)."""
    archive = np.load(path)
    signal = archive["signal"] * archive["scale"]
    rate = float(archive["rate"])
    channels = archive["channels"].tolist()
    run_ranges = pairwise(archive["run_edges"])
    sessions = defaultdict(list)
    for session, (start, stop) in zip(archive["run_session"].tolist(), run_ranges, strict=True):
        events = [
            Event((sample - start) / rate, str(code))
            for sample, code in archive["events"].tolist()
            if start <= sample < stop
        ]
        sessions[session].append(Recording(signal[:, start:stop], rate, channels, events))
    return dict(sessions)


def iter_muse_sessions(directory):
    """Yield the name, runs and cues of each P300 and N170 session."""
    paths = [*directory.glob("real/muse-p300*.npz"), *directory.glob("real/muse-n170*.npz")]
    for path in sorted(paths):
        for number, runs in read_sessions(path).items():
            yield f"{path.stem.removeprefix('muse-')} {number}", runs, ["1", "2"]


def iter_motor_imagery_subjects(directory):
    """Yield the name, runs and cues of each eegmmidb subject."""
    for first_path in sorted(directory.glob("edf/S???R04.edf")):
        subject = first_path.name[:4]
        paths = sorted(first_path.parent.glob(f"{subject}R*.edf"))
        yield subject, list(map(read_recording, paths)), ["T1", "T2"]
    for path in sorted(directory.glob("real/mmidb-*.npz")):
        for runs in read_sessions(path).values():
            yield path.stem, runs, ["1", "2"]
