import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import zmq

import outlierbox as ob
from tests.support.boxes import (
    TIMEOUT_SECONDS,
)

needs_ipc = pytest.mark.skipif(os.name == "nt", reason="Windows has no ipc://")


@pytest.fixture
def ipc_path():
    """A path within the length limit of a socket address, which `tmp_path` may exceed."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory) / "socket"


def count_round_trip_vectors(box, **endpoints):
    with ob.Sender(box.port, **endpoints) as sender:
        sender.send([[1], [2]])
        sender.trigger()
    with ob.Receiver(box.port, control=endpoints.get("control")) as receiver:
        return receiver.receive(TIMEOUT_SECONDS).received


@needs_ipc
@pytest.mark.parametrize("role", ["features_in", "control"])
def test_second_box_cannot_take_ipc_path_in_use(ipc_path, role):
    with ob.Box(port=0, **{role: f"ipc://{ipc_path}"}) as box:
        with pytest.raises(OSError, match="in use"):
            ob.Box(port=0, journal=False, **{role: f"ipc://{ipc_path}"})
        assert count_round_trip_vectors(box, **{role: f"ipc://{ipc_path}"}) == 2


@needs_ipc
def test_regular_file_at_ipc_path_is_not_deleted(ipc_path):
    ipc_path.write_text("notes")
    with pytest.raises(OSError, match="a file of that name exists"):
        ob.Box(port=0, control=f"ipc://{ipc_path}")
    with pytest.raises(OSError, match="a file of that name exists"):
        ob.Sender(features_in=f"connect+ipc://{ipc_path}", control=f"ipc://{ipc_path}2")
    assert ipc_path.read_text() == "notes"


@needs_ipc
def test_stale_ipc_socket_is_replaced(ipc_path):
    with socket.socket(socket.AF_UNIX) as stale_socket:
        stale_socket.bind(str(ipc_path))
    with ob.Box(port=0, control=f"ipc://{ipc_path}") as box:
        assert count_round_trip_vectors(box, control=f"ipc://{ipc_path}") == 2


def test_missing_ipc_support_suggests_tcp(ipc_path, monkeypatch):
    monkeypatch.setattr(zmq, "has", lambda feature: feature != "ipc")
    with pytest.raises(OSError, match="use tcp://"):
        ob.Box(port=0, control=f"ipc://{ipc_path}")


UNREACHABLE_RECEIVER_SCRIPT = """
import subprocess, threading, time, outlierbox as ob
from contextlib import suppress
from outlierbox.stream.protocol import sockets

def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)

def send_one_batch():
    sender.send([1])
    sender.trigger()

sockets.TCP_RETRANSMIT_TIMEOUT_SECONDS = 0.3
run_ip("link set lo up")
run_ip("address add 192.0.2.1/32 dev lo")
with ob.Box(control="tcp://0.0.0.0:5564", insecure=True), ob.Sender() as sender:
    remote = ob.Receiver(host="192.0.2.1")
    send_one_batch()
    remote.receive()
    threading.Thread(target=remote.receive, daemon=True).start()
    time.sleep(0.2)
    run_ip("address delete 192.0.2.1/32 dev lo")
    send_one_batch()
    with ob.Receiver() as successor:
        deadline = time.monotonic() + 15  # before keepalive could detect the loss
        while time.monotonic() < deadline:
            with suppress(ob.BoxError):
                print(successor.receive(5).received)
                break
"""


def test_unreachable_receiver_is_replaced_before_keepalive():
    """The remote receiver's address is deleted, in a network namespace with only loopback."""
    unshare_command = ["unshare", "--map-root-user", "--net"]
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run([*unshare_command, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    command = [*unshare_command, sys.executable, "-c", UNREACHABLE_RECEIVER_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, timeout=4 * TIMEOUT_SECONDS)
    assert process.stdout == "1\n", process.stderr
