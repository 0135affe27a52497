"""Many seeded sequences of the engine's session model. A failure prints its seed and steps."""

import argparse
import logging
import os
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.session_model import SessionModel

STEP_COUNT = 12
MAX_FAILURES_SHOWN = 5
RAM_DISK = "/dev/shm" if Path("/dev/shm").is_dir() else None


def run_sequence(seed):
    """Return the number of batches that the sequence closed, and its failure or None."""
    logging.disable()
    with tempfile.TemporaryDirectory(dir=RAM_DISK) as directory:
        os.environ["OUTLIERBOX_STATE"] = directory
        try:
            model = SessionModel(random.Random(seed), Path(directory) / "journal")
            model.run_steps(STEP_COUNT)
        except Exception:
            return 0, f"seed {seed}: {traceback.format_exc(limit=-1)}"
    return len(model.batches), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence_count", nargs="?", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.sequence_count)
    start = time.perf_counter()
    total_batch_count = 0
    failure_count = 0
    with ProcessPoolExecutor(arguments.jobs) as executor:
        for batch_count, failure in executor.map(run_sequence, seeds, chunksize=50):
            total_batch_count += batch_count
            failure_count += bool(failure)
            if failure and failure_count <= MAX_FAILURES_SHOWN:
                print(failure, flush=True)
    print(
        f"{len(seeds):,} sequences, {total_batch_count:,} batches: {failure_count:,} sequences "
        f"failed; {time.perf_counter() - start:.0f} s"
    )
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main())
