import os

import numpy as np
import pytest

from tests.support import stress


@pytest.mark.skipif(
    os.name == "nt" and "WINEPREFIX" in os.environ,
    reason="Wine 8's server can keep the sockets of a process that is killed while it is busy",
)
@pytest.mark.parametrize("kill_consumer", [False, True])
def test_delivery_is_exactly_once_across_kills(start_server, tmp_path, kill_consumer):
    counts = stress.run_kill_test(start_server(), tmp_path, 3, 20_000, kill_consumer)
    assert counts["batches"] >= 2
    assert (counts["lost"], counts["repeated"], counts["wrong"]) == (0, 0, 0)
    assert kill_consumer or not counts["batches taken again"]


def test_bare_trigger_includes_overtaken_vectors(start_server):
    assert stress.run_trigger_race(start_server().port, 50_000) == 50_000


def test_resource_usage_is_constant_over_many_batches(start_server):
    early, _, late = stress.measure_resource_usage(start_server(), 600).values()
    memory, descriptors, disk = np.subtract(late, early)
    # The alarms' latest vectors take up to 7 MiB; the batches in between hold far more.
    assert memory < 10 << 20
    assert descriptors <= 2
    assert disk < 1000


@pytest.mark.parametrize("kind", ["json", "binary"])
def test_fuzzed_messages_leave_buffer_intact(kind, tmp_path):
    stress.fuzz_messages(kind, 3000, tmp_path)


def test_fuzzed_journal_recovers_only_sent_vectors(tmp_path):
    stress.fuzz_journal(200, tmp_path)


def test_fuzzed_bounds_raise_or_work():
    assert 0 < stress.fuzz_bounds(1000) < 500
