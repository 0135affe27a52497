import json
import os
import re
import subprocess
import sys

import numpy as np
import psutil
import pytest

import outlierbox as ob
from tests.support.boxes import (
    FEATURES_IN,
    TIMEOUT_SECONDS,
    RawZmqClient,
    find_free_port,
    send_ctrl_c,
    wait_until,
)

X = np.random.default_rng(0).standard_normal((500, 3))
posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")


def test_status_and_reset_report_box_state(start_server, run_cli, tmp_path):
    box = start_server("--lower", 0.1, "--per-class", "--save-bounds", "bounds.json")
    labels = np.resize(["a\nb", "c"], 500)
    with ob.Sender(box.port) as sender:
        sender.send(X, labels=labels)
        sender.trigger()
        sender.send(X[:70], labels="c")
    verdict = ob.prune(X, "quantile:0.1", labels=labels, per_class=True)
    status = json.loads(run_cli("status", "--port", box.port, "--json").stdout)
    values = [status[key] for key in ("state", "buffered", "batches", "last_kept_share", "refused")]
    assert values == ["buffering", 70, 1, verdict.keep.mean(), 0]
    assert status["settings"]["rule"] == "quantile:0.1,0.99"
    assert "70 vectors of 3 values" in run_cli("status", "--port", box.port).stdout
    assert len(box.log_path.read_text().splitlines()) == 2
    assert box.search_log(f"batch 1: kept {verdict.keep.sum()} of 500")
    assert (tmp_path / "bounds.json").read_bytes() == verdict.bounds.to_json()

    reset_output = run_cli("reset", "--port", box.port).stdout
    path = re.search(r"70 vectors are set aside in (.*)", reset_output)[1]
    assert json.loads(run_cli("prune", path, "--json").stdout)["received"] == 70


@pytest.mark.parametrize(
    "send_signal", [send_ctrl_c, pytest.param(subprocess.Popen.terminate, marks=posix_only)]
)
def test_buffer_saved_at_shutdown_can_be_resumed(start_server, send_signal, state_directory):
    box = start_server()
    with pytest.raises(ob.BoxError, match="aside in") as error_info, ob.Sender(box.port) as sender:
        sender.send(X[:200])
        sender.flush()
        assert box.stop(send_signal) == 0
    path = box.search_log(r"200 vectors are set aside in (.*)")[1]
    assert path in str(error_info.value)
    assert os.name == "nt" or all(
        file.stat().st_mode & 0o077 == 0 for file in state_directory.rglob("*")
    )

    start_server("--resume", path, port=box.port)
    with ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        sender.send(X[200:])
        sender.trigger()
        np.testing.assert_array_equal(receiver.receive(TIMEOUT_SECONDS).values, X[ob.prune(X).keep])


def test_killed_box_recovers_from_journal(start_server):
    box = start_server()
    with RawZmqClient(box.port) as client:
        client.send_vectors(X)
        client.send_trigger(FEATURES_IN)
        client.send_vectors(X[:200])
        wait_until(lambda: client.get_status()["buffered"] == 200)
    box.kill()
    box.start()
    with RawZmqClient(box.port) as client:
        client.send_vectors(X[200:])
        client.send_trigger(count=500)
        for number in 1, 2:
            completion, kept = client.receive_batch()
            assert completion["batch"] == number
            assert [vector["values"] for vector in kept] == X[ob.prune(X).keep].tolist()


def test_sender_detects_loss_without_journal(start_server, state_directory):
    box = start_server("--no-journal")
    with pytest.raises(ob.BoxError, match="incomplete"), ob.Sender(box.port) as sender:
        sender.send(X)
        sender.flush()
        box.kill()
        sender.send(X)
        sender.trigger()
        box.start()
    with RawZmqClient(box.port) as client:
        assert client.get_status()["batches"] == 0
    assert list(state_directory.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="changes the limits of another process")
def test_full_disk_loses_no_vectors(start_server):
    box = start_server()
    process, unlimited = psutil.Process(box.process.pid), psutil.RLIM_INFINITY
    process.rlimit(psutil.RLIMIT_FSIZE, (5000, unlimited))
    with (
        ob.Sender(box.port) as sender,
        ob.Receiver(box.port) as receiver,
        RawZmqClient(box.port) as client,
    ):
        sender.send(X)
        sender.trigger()
        with pytest.raises(ob.BoxError, match=r"cannot write .*segment.*File too large"):
            sender.flush()
        assert "cannot write" in client.receive_notification()["message"]
        process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        np.testing.assert_array_equal(receiver.receive(TIMEOUT_SECONDS).values, X[ob.prune(X).keep])


def test_port_or_journal_in_use_is_rejected(start_server, run_cli):
    box = start_server("--journal", "mine")
    assert re.search(f"{box.port}.*in use", run_cli("serve", "--port", box.port, status=2).stderr)
    assert "another box" in run_cli("serve", "--port", 0, "--journal", "mine", status=2).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--lower 0.9 --upper 0.1", "lower <= upper"),
        ("--trigger Trian", "OVTK_StimulationId_Train"),
        ("--port 70000", "65531"),
        ("--width 0", "--width"),
        ("--width 2 --exempt 5", "no column"),
        ("--features-in 5560", "tcp://HOST:PORT"),
        ("--features-out sub+tcp://127.0.0.1:9", "pub+"),
        ("--features-out tcp://127.0.0.1:5560", "cannot share"),
        ("--host 0.0.0.0", "--insecure"),
        ("--rule mislabelled --then-gate", "mislabelled"),
        ("--save-bounds no/where.json", "directory does not exist"),
        ("--max-buffer lots", "not a size"),
    ],
)
def test_invalid_setting_prints_one_line(run_cli, options, cause):
    assert cause in run_cli("serve", *options.split(), status=2).stderr


def test_status_reports_missing_box(run_cli):
    assert (
        "not running"
        in run_cli("status", "--port", find_free_port(), "--timeout", 0.1, status=2).stderr
    )


def test_whole_groups_are_discarded(start_server):
    box, trials = start_server("--whole-groups"), np.arange(500) // 10
    keep = ob.prune(X, groups=trials, whole_groups=True).keep
    assert 0 < keep.sum() < ob.prune(X).keep.sum()
    with ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        sender.send(X, groups=trials)
        sender.trigger()
        np.testing.assert_array_equal(receiver.receive(TIMEOUT_SECONDS).values, X[keep])


LIST_IMPORTS_SCRIPT = """
import sys
from importlib.metadata import packages_distributions

def print_imported_packages():
    loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
    print(*(loaded & packages_distributions().keys()) - {"outlierbox", "typing_extensions"})

before = set(sys.modules)
import numpy as np, outlierbox as ob
print_imported_packages()
import outlierbox.cli.serve
with ob.Box(port=0, rule="auto+mahalanobis") as box, ob.Receiver(box.port) as receiver:
    with ob.Sender(box.port) as sender:
        sender.send(np.random.default_rng(0).random((300, 4)))
        sender.trigger()
    receiver.receive()
print_imported_packages()
"""


def test_box_imports_no_heavy_package():
    process = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS_SCRIPT], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    imported, serving = (set(line.split()) for line in process.stdout.splitlines())
    assert imported == {"numpy", "msgspec"}
    assert serving <= imported | {"zmq", "click", "filelock", "xxhash", "colorama"}
