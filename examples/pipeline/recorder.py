"""Send a subject's simulated band powers to a box: a calibration, or an online run."""

import argparse
import itertools
import time

import numpy as np

import outlierbox as ob

VECTORS_PER_SECOND = 16
VECTORS_PER_TRIAL = 32
CALIBRATION_TRIAL_COUNT = 20
ARTIFACT_PROBABILITY = 0.1


def simulate_vectors(subject, phase):
    """Yield (log band powers at C3, Cz and C4, cue). Replace this by your amplifier's features."""
    baseline = np.random.default_rng(list(subject.encode())).uniform(0, 10, size=3)
    rng = np.random.default_rng(list(f"{subject} {phase}".encode()))
    # An imagined movement lowers the power over the opposite hemisphere.
    for cue, change in itertools.cycle([("left", [0, 0, -1]), ("right", [-1, 0, 0])]):
        for _ in range(VECTORS_PER_TRIAL):
            vector = baseline + change + rng.normal(scale=0.3, size=3)
            if rng.random() < ARTIFACT_PROBABILITY:
                vector += rng.uniform(5, 10, size=3)
            yield vector, cue


def record_calibration(sender, subject):
    sender.start_calibration()  # or else a subject who has been calibrated before is gated
    vector_count = CALIBRATION_TRIAL_COUNT * VECTORS_PER_TRIAL
    vectors = itertools.islice(simulate_vectors(subject, "calibrate"), vector_count)
    for index, (vector, cue) in enumerate(vectors):
        sender.send(vector, labels=cue, times=index / VECTORS_PER_SECOND)
    summary = sender.trigger(wait=True)
    print(f"{subject}: batch {summary.number} kept {summary.kept} of {summary.received}")


def record_online_run(sender, subject, duration_seconds):
    vector_count = round(duration_seconds * VECTORS_PER_SECOND)
    for vector, cue in itertools.islice(simulate_vectors(subject, "online"), vector_count):
        sender.send(vector, labels=cue, times=time.time())
        time.sleep(1 / VECTORS_PER_SECOND)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("subject")
parser.add_argument("phase", choices=["calibrate", "online"])
parser.add_argument("--seconds", type=float, default=10, help="the duration of an online run")
parser.add_argument("--port", type=int, default=5560)
arguments = parser.parse_args()

with ob.Sender(arguments.port, session=arguments.subject) as sender:
    if arguments.phase == "calibrate":
        record_calibration(sender, arguments.subject)
    else:
        record_online_run(sender, arguments.subject, arguments.seconds)
