"""Box processes, and a client that uses only pyzmq and JSON."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import zmq

TRIGGER = {"type": "stimulation", "name": "OVTK_StimulationId_Train"}
TIMEOUT_SECONDS = 30
# Offsets of the box's sockets from its first port.
FEATURES_IN, STIMULATIONS_IN, FEATURES_OUT, STIMULATIONS_OUT, CONTROL = range(5)
CLIENT_SOCKET_TYPES = [zmq.PUSH, zmq.PUSH, zmq.PULL, zmq.PULL, zmq.REQ]
# Windows sends Ctrl-C to every process of a console, so the target process needs its own.
NEW_CONSOLE_OPTIONS = {"creationflags": subprocess.CREATE_NO_WINDOW} if os.name == "nt" else {}
WINDOWS_CTRL_C_SCRIPT = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def find_free_port():
    """Return the first of five consecutive free ports."""
    while True:
        port = random.SystemRandom().randrange(10_000, 19_990)
        try:
            with ExitStack() as sockets:
                for offset in range(5):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", port + offset))
            return port
        except OSError:
            continue


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.005)
    return result


def send_ctrl_c(process):
    """Interrupt a `process` that was started with `NEW_CONSOLE_OPTIONS`."""
    if os.name == "nt":
        subprocess.run([sys.executable, "-c", WINDOWS_CTRL_C_SCRIPT, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)


def make_features_message(values, **fields):
    return {"type": "features", "values": list(map(float, values)), **fields}


class ServerProcess:
    """A running `outlierbox serve`, with its standard error in the file `log_path`."""

    def __init__(self, log_path, *arguments, port=None, **popen_options):
        self.port = port or find_free_port()
        self.log_path = log_path
        self._arguments = arguments
        self._popen_options = NEW_CONSOLE_OPTIONS | popen_options
        self.start()

    def start(self, wait=True):
        command = [sys.executable, "-m", "outlierbox", "serve", "--port", self.port]
        command += self._arguments
        with self.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                list(map(str, command)), stderr=log_file, **self._popen_options
            )
        if wait:
            wait_until(lambda: self.search_log("serving") or self.process.poll() is not None)
            assert self.process.poll() is None, self.log_path.read_text()

    def search_log(self, pattern):
        return re.search(pattern, self.log_path.read_text("utf-8"))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, send_signal=send_ctrl_c):
        """Call `send_signal` with the process, and return its exit status."""
        send_signal(self.process)
        return self.process.wait(TIMEOUT_SECONDS)


class RawZmqClient:
    """`client[offset]` is the socket for `port + offset`, which connects at its first use."""

    def __init__(self, port):
        self.port = port
        self.context = zmq.Context()
        self._sockets = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.destroy(linger=0)

    def __getitem__(self, offset):
        if offset not in self._sockets:
            self.connect_sockets(offset)
        return self._sockets[offset]

    def connect_sockets(self, *offsets):
        for offset in offsets:
            new_socket = self.context.socket(CLIENT_SOCKET_TYPES[offset])
            new_socket.rcvtimeo = new_socket.sndtimeo = 1000 * TIMEOUT_SECONDS
            new_socket.connect(f"tcp://127.0.0.1:{self.port + offset}")
            self._sockets[offset] = new_socket

    def send_vectors(self, X, **columns):
        """Send one JSON message per row. Each of `columns` is a field, with one entry per row."""
        for row, values in enumerate(X):
            fields = {name: column[row] for name, column in columns.items()}
            self[FEATURES_IN].send_json(make_features_message(values, **fields))

    def send_trigger(self, offset=STIMULATIONS_IN, **fields):
        self[offset].send_json(TRIGGER | fields)

    def receive_notification(self):
        return json.loads(self[STIMULATIONS_OUT].recv())

    def receive_batch(self):
        """Skip to the next completion, and return it with its vectors."""
        completion = self.receive_notification()
        while "batch" not in completion:
            completion = self.receive_notification()
        return completion, [self[FEATURES_OUT].recv_json() for _ in range(completion["count"])]

    def get_status(self):
        self[CONTROL].send_json({"type": "status"})
        return self[CONTROL].recv_json()
