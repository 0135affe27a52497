import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.clients import connection
from tests.support.boxes import (
    RawZmqClient,
    wait_until,
)

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run_command(*command):
    arguments = list(map(str, command))
    return subprocess.run(
        arguments, stdout=subprocess.PIPE, text=True, check=True, timeout=60
    ).stdout


def test_python_examples_exchange_separate_batches(box_port):
    with RawZmqClient(box_port) as abandoned:
        abandoned.send_vectors(np.full((300, 6), 1000))
        wait_until(lambda: abandoned.get_status()["buffered"] == 300)
    for _ in range(2):
        run_command(sys.executable, EXAMPLES / "producer.py", box_port)
    wait_until(lambda: connection.request_status(port=box_port)["batches"] == 2)
    assert connection.request_status(port=box_port)["buffered"] == 0
    for number in 1, 2:
        output = run_command(sys.executable, EXAMPLES / "consumer.py", box_port)
        assert 440 <= int(re.fullmatch(rf"batch {number}: kept (\d+) of 500\n", output)[1]) <= 490


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs octave and octave-zeromq")
def test_octave_client_prunes_matrix(box_port):
    output = run_command("octave-cli", "--no-history", "--norc", EXAMPLES / "client.m", box_port)
    assert 440 <= int(re.fullmatch(r"batch 1: kept (\d+) of 500\n", output)[1]) <= 490


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.skipif(not Path("/usr/include/zmq.h").exists(), reason="needs libzmq3-dev")
def test_c_client_prunes_matrix(box_port, tmp_path):
    run_command("cc", "-Wall", "-Werror", EXAMPLES / "client.c", "-lzmq", "-o", tmp_path / "client")
    X = np.outer(np.arange(1000), [1, 11, 21, 31]) % 1000
    assert run_command(tmp_path / "client", box_port) == f"kept {ob.prune(X).keep.sum()} of 1000\n"
