"""The cost of the live page: over an hour of data, and in the gate's latency.

The page's updates are read as a browser reads them, but not rendered.
"""

import argparse
import itertools
import json
import multiprocessing
import re
import threading
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

import outlierbox as ob
from benchmarks.baselines import json_node
from benchmarks.support.servers import make_temporary_directory, run_server
from benchmarks.support.tables import format_duration, print_heading, print_row
from benchmarks.support.timing import get_anonymous_bytes
from outlierbox.monitor import watch_in_subprocess
from outlierbox.monitor.server import UPDATE_INTERVAL_SECONDS
from tests.support.boxes import FEATURES_IN, FEATURES_OUT, RawZmqClient, find_free_port

COLUMN_COUNT = 64
VECTORS_PER_SECOND = 16
VECTORS_PER_TRIAL = 128
RNG = np.random.default_rng(0)


def simulate_powers(row_count):
    return RNG.lognormal(3, 0.4, (row_count, COLUMN_COUNT))


def read_updates(url, updates):
    """Append each update's arrival time, vector count and exactness to `updates`."""
    with suppress(OSError):
        while True:
            with urllib.request.urlopen(urllib.parse.urljoin(url, "updates")) as response:
                counts_html = json.load(response)["fragments"]["counts"]
            if match := re.search(r"of ([\d,]+)</span>", counts_html):
                count = int(match[1].replace(",", ""))
                updates.append((time.perf_counter(), count, 'exact="true"' in counts_html))
            time.sleep(UPDATE_INTERVAL_SECONDS)


@contextmanager
def run_monitor(server):
    """Yield the monitor's process, and the growing list of its page's updates."""
    previous_children = set(psutil.Process().children())
    updates = []
    with watch_in_subprocess(server.port, "127.0.0.1", None, 0) as url:
        threading.Thread(target=read_updates, args=[url, updates], daemon=True).start()
        (monitor_process,) = set(psutil.Process().children()) - previous_children
        yield monitor_process, updates


def iter_ticks(rate, duration_seconds):
    """Yield consecutive indices in real time, `rate` per second."""
    start = time.perf_counter()
    for index in range(round(rate * duration_seconds)):
        time.sleep(max(start + index / rate - time.perf_counter(), 0))
        yield index


def get_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_hour(scale):
    """Send an hour of vectors in bulk, but in real time for 15 s at each of three points."""
    print_heading(
        f"{COLUMN_COUNT} channels at {VECTORS_PER_SECOND} vectors a second, with `auto`",
        *("Minute", "Lag, median", "Lag, worst", "Box and monitor, CPU", "Box", "Monitor"),
    )
    with (
        run_server("--rule", "auto") as server,
        run_monitor(server) as (monitor_process, updates),
        ob.Sender(server.port) as sender,
    ):
        processes = [psutil.Process(server.process.pid), monitor_process]
        sent_count = 0

        def send_vectors(row_count):
            nonlocal sent_count
            indices = sent_count + np.arange(row_count)
            trials = indices // VECTORS_PER_TRIAL
            times = indices / VECTORS_PER_SECOND
            sender.send(simulate_powers(row_count), times=times, labels=trials % 2, groups=trials)
            sent_count += row_count

        def wait_for_page():
            while not updates or updates[-1][1] < sent_count:
                time.sleep(0.1)

        def find_display_time(vector_count):
            return next(arrival for arrival, count, _ in updates if count >= vector_count)

        for minute in 2, 30, 60:
            send_vectors(round(minute * 60 * VECTORS_PER_SECOND * scale) - sent_count)
            wait_for_page()
            time.sleep(2 * scale)
            start = time.perf_counter()
            start_cpu_seconds = get_cpu_seconds(processes)
            send_times = {}
            for _ in iter_ticks(VECTORS_PER_SECOND, 15 * scale):
                send_vectors(1)
                send_times[sent_count] = time.perf_counter()
            cpu_seconds = get_cpu_seconds(processes) - start_cpu_seconds
            cpu_fraction = cpu_seconds / (time.perf_counter() - start)
            wait_for_page()
            lags = [find_display_time(count) - sent for count, sent in send_times.items()]
            print_row(
                minute,
                format_duration(np.median(lags)),
                format_duration(max(lags)),
                f"{cpu_fraction:.1%}",
                *(f"{get_anonymous_bytes(process) / 1e6:.0f} MB" for process in processes),
            )


def measure_memory(scale):
    """Report the monitor's peak resident memory, as Linux records it."""
    print_heading(f"A batch of {COLUMN_COUNT} float64 columns", "Rule", "Vectors", "Monitor, peak")
    for rule, row_count in itertools.product(["quantile", "auto"], [3000, round(576_000 * scale)]):
        with (
            run_server("--rule", rule) as server,
            run_monitor(server) as (monitor_process, updates),
            ob.Sender(server.port) as sender,
        ):
            for indices in np.array_split(np.arange(row_count), 100):
                trials = indices // VECTORS_PER_TRIAL
                values = simulate_powers(len(indices))
                times = indices / VECTORS_PER_SECOND
                sender.send(values, times=times, labels=trials % 2, groups=trials)
            while not updates or updates[-1][1:] != (row_count, True):
                time.sleep(0.1)
            time.sleep(2)  # for the comparison with other rules
            status = Path(f"/proc/{monitor_process.pid}/status").read_text()
            peak_kibibytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
            print_row(rule, f"{row_count:,}", f"{peak_kibibytes * 1024 / 1e6:.0f} MB")


def print_latencies(description, port, vectors, rate, duration_seconds):
    latencies = []
    with RawZmqClient(port) as client:
        for index in iter_ticks(rate, duration_seconds):
            vector = vectors[index % len(vectors)]
            message = {"type": "features", "values": vector, "time": index / rate}
            frame = json.dumps(message).encode()
            start = time.perf_counter()
            client[FEATURES_IN].send(frame)
            client[FEATURES_OUT].recv()
            latencies.append(time.perf_counter() - start)
    warm_up_count = len(latencies) // 10
    percentiles = np.percentile(latencies[warm_up_count:], [50, 99])
    print_row(f"{rate:,}", description, *map(format_duration, percentiles))


def measure_gate(scale):
    print_heading(
        f"A JSON vector of {COLUMN_COUNT} values through the gate",
        *("Vectors a second", "Through", "Median", "99th percentile"),
    )
    calibration = simulate_powers(2000)
    bounds = ob.prune(calibration, "auto").bounds
    vectors = calibration[bounds.check(calibration).scores < 0.7].tolist()  # each one must pass
    relay_port = find_free_port()
    relay = multiprocessing.Process(target=json_node.run_relay, args=[relay_port], daemon=True)
    relay.start()
    with make_temporary_directory() as directory:
        bounds_path = directory / "bounds.json"
        bounds.save(bounds_path)
        for rate in 64, 1000:
            print_latencies("a bare relay", relay_port, vectors, rate, 4 * scale)
            for description, options, is_monitored in (
                ("the gate", [], False),
                ("the gate, monitored", [], True),
                ("the gate, following and monitored", ["--follow"], True),
            ):
                with run_server("--gate", bounds_path, *options) as server, ExitStack() as stack:
                    if is_monitored:
                        stack.enter_context(run_monitor(server))
                        time.sleep(0.5)
                    print_latencies(description, server.port, vectors, rate, 4 * scale)
    relay.kill()


PARTS = {"hour": measure_hour, "gate": measure_gate, "memory": measure_memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--quick", action="store_true", help="a tenth of the vectors and time")
    arguments = parser.parse_args()
    multiprocessing.set_start_method("spawn")
    for name in arguments.parts or PARTS:
        PARTS[name](0.1 if arguments.quick else 1)


if __name__ == "__main__":
    main()
