import os
import subprocess
import sys
import time

import numpy as np
import pytest
import zmq
import zmq.auth

import outlierbox as ob
from outlierbox.stream.clients import connection
from outlierbox.stream.protocol import keys
from tests.support.boxes import (
    FEATURES_IN,
    FEATURES_OUT,
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    find_free_port,
)

X = np.arange(100.0)[:, None]


@pytest.fixture
def key_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients").mkdir()
    for name in "box", "clients/lab", "unlisted":
        keys.generate_key_files(name)


@pytest.fixture
def box(key_files):
    with ob.Box(port=0, key="box.key_secret", allow="clients") as box:
        with ob.Sender(box.port, **make_key_options("clients/lab")) as sender:
            sender.send(X)
            sender.trigger()
        yield box


def make_key_options(name):
    return {"key": f"{name}.key_secret", "box_key": "box.key"} if name else {}


@pytest.mark.parametrize("name", ["unlisted", None])
def test_unauthorized_client_has_no_access(box, name):
    with (
        pytest.raises(ob.BoxError, match="keys"),
        ob.Sender(box.port, timeout=0.2, **make_key_options(name)) as sender,
    ):
        sender.send(X)
    with pytest.raises(TimeoutError), ob.Receiver(box.port, **make_key_options(name)) as receiver:
        receiver.receive(0.2)
    with pytest.raises(ob.BoxError):
        connection.request_status(0.2, port=box.port, **make_key_options(name))
    with RawZmqClient(box.port) as client:
        for option, value in (
            keys.load_client_options(**make_key_options(name)).items() if name else ()
        ):
            client.context.setsockopt(option, value)
        client[FEATURES_IN].send_json({"type": "features", "values": [1]}, zmq.NOBLOCK)
        assert not (client[FEATURES_OUT].poll(100) or client[STIMULATIONS_OUT].poll(100))

    assert (
        connection.request_status(port=box.port, **make_key_options("clients/lab"))["buffered"] == 0
    )
    with ob.Receiver(box.port, **make_key_options("clients/lab")) as receiver:
        assert len(receiver.receive(TIMEOUT_SECONDS).values) == 98


def test_keygen_writes_private_certificates_once(run_cli, tmp_path):
    run_cli("keygen", "lab")
    public, secret = zmq.auth.load_certificate(tmp_path / "lab.key_secret")
    assert zmq.auth.load_certificate(tmp_path / "lab.key") == (public, None)
    assert zmq.curve_public(secret) == public
    assert os.name == "nt" or (tmp_path / "lab.key_secret").stat().st_mode & 0o077 == 0
    assert "exists" in run_cli("keygen", "lab", status=2).stderr


def test_invalid_key_settings_name_the_cause(tmp_path):
    public, secret = keys.generate_key_files(tmp_path / "box")
    notes = tmp_path / "notes.txt"
    notes.write_text('public-key = "short"')
    for settings, expected_message in [
        ({"key": secret}, r"\(allow\)"),
        ({"key": public, "allow": public}, "only a public key"),
        ({"key": secret, "allow": notes}, "not a key file"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            ob.Box(port=0, **settings)


def test_box_reconnects_after_keyless_peer(key_files):
    port = find_free_port()
    endpoints = {"features_in": f"connect+tcp://127.0.0.1:{port}"}
    with ob.Box(port=0, key="box.key_secret", allow="clients", **endpoints) as box:
        with zmq.Context() as context, context.socket(zmq.PUSH) as keyless:
            monitor = keyless.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            keyless.bind(f"tcp://127.0.0.1:{port}")
            assert monitor.poll(1000 * TIMEOUT_SECONDS)
            time.sleep(0.2)  # either side may close first; only one order stops reconnection
            keyless.disable_monitor()
            monitor.close()
        with ob.Sender(box.port, **endpoints, **make_key_options("clients/lab")) as sender:
            sender.send(X)
        assert (
            connection.request_status(port=box.port, **make_key_options("clients/lab"))["buffered"]
            == 100
        )


def test_client_reconnects_after_keyless_box(key_files, monkeypatch):
    monkeypatch.setattr(connection, "RECONNECT_INTERVAL_SECONDS", 0.4)
    port = find_free_port()
    with ob.Box(port):
        sender = ob.Sender(port, **make_key_options("clients/lab"))
        sender.send(X)
        time.sleep(0.1)
    with ob.Box(port, key="box.key_secret", allow="clients"):
        sender.close()
        assert (
            connection.request_status(port=port, **make_key_options("clients/lab"))["buffered"]
            == 100
        )


def test_keys_work_without_asyncio(key_files):
    script = """
import sys, outlierbox as ob
sys.modules["zmq.asyncio"] = sys.modules["tornado"] = None
with ob.Box(port=0, key="box.key_secret", allow="clients") as box:
    with ob.Sender(box.port, key="clients/lab.key_secret", box_key="box.key") as sender:
        sender.send([1])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=2 * TIMEOUT_SECONDS)
