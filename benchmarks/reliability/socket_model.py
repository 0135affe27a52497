"""Many seeded sequences against box processes on real sockets. A failure prints its steps."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from benchmarks.support.servers import make_temporary_directory
from tests.support.socket_model.runner import SequenceRunner


def run_sequences(seeds):
    """Print each failure, and return the number of batches and the seeds that failed."""
    batch_count = 0
    failed_seeds = []
    with make_temporary_directory() as directory, closing(SequenceRunner()) as runner:
        os.environ["OUTLIERBOX_STATE"] = str(directory)  # for a `Sender` that cannot deliver
        for seed in seeds:
            result = runner.run_sequence(seed)
            batch_count += result.batch_count
            if result.failure:
                failed_seeds.append(seed)
                print(result.failure, end="\n\n", flush=True)
    return batch_count, failed_seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence_count", nargs="?", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.sequence_count)
    job_count = arguments.jobs
    seed_ranges = [
        seeds[len(seeds) * job // job_count : len(seeds) * (job + 1) // job_count]
        for job in range(job_count)
    ]
    start = time.perf_counter()
    with ProcessPoolExecutor(job_count) as executor:
        results = list(executor.map(run_sequences, seed_ranges))
    batch_count = sum(count for count, _ in results)
    failed_seeds = [seed for _, job_seeds in results for seed in job_seeds]
    print(
        f"{len(seeds):,} sequences, {batch_count:,} batches: {len(failed_seeds):,} sequences "
        f"failed {failed_seeds}; {time.perf_counter() - start:.0f} s"
    )
    return bool(failed_seeds)


if __name__ == "__main__":
    sys.exit(main())
