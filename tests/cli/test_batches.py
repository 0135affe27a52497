import json
import os
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import outlierbox as ob
from outlierbox.cli.batches import batches
from tests.support.boxes import TIMEOUT_SECONDS, find_free_port
from tests.support.clients import X, receive_batch
from tests.support.commands import invoke_command

KEEP = ob.prune(X[:200]).keep
LABELS = ["=1+1", None, *["left"] * 198]


def run_batches(*arguments, stdin=None):
    return invoke_command(batches, *arguments, input=stdin).output


def list_states(*options):
    return [(row["number"], row["state"]) for row in json.loads(run_batches("--json", *options))]


def populate_journal(port):
    """Create one delivered batch, one offered batch, one quarantine file and one open batch."""
    for session in "S01", "S02":
        with ob.Sender(port, session=session) as sender:
            sender.send(X[:200], labels=LABELS, times=np.arange(200) / 4)
            sender.trigger()
    receive_batch(port)
    with ob.Sender(port, session="S03") as sender:
        sender.send(X[:30])
        sender.reset()
        sender.send(X[:40])


@pytest.fixture
def port():
    port = find_free_port()
    with ob.Box(port):
        populate_journal(port)
        yield port


def test_list_works_with_and_without_running_box():
    port = find_free_port()
    with ob.Box(port):
        populate_journal(port)
        rows = json.loads(run_batches("--port", port, "--json"))
    assert [[row[key] for key in row if key not in ("closed", "path")] for row in rows] == [
        [1, "S01", "delivered", 200, KEEP.sum()],
        [2, "S02", "offered", 200, KEEP.sum()],
        [3, "S03", "open", 40, None],
        [None, "S03", "set aside", 30, None],
    ]
    assert datetime.fromisoformat(rows[0]["closed"]).tzinfo
    assert len(np.load(rows[3]["path"])["X"]) == 30
    heading, *lines = run_batches("--port", port).splitlines()
    assert heading.split() == list(rows[0])
    assert [line.split()[:2] for line in lines] == [["1", "S01"], ["2", "S02"], *[["-", "S03"]] * 2]
    assert "no batches" in run_batches("--port", find_free_port())


@pytest.mark.parametrize("is_running", [True, False])
def test_delivered_batch_can_be_resent(is_running, tmp_path):
    port = find_free_port()
    with ob.Box(port, journal=tmp_path):
        populate_journal(port)
        receive_batch(port)
        if is_running:
            run_batches("--port", port, "--journal", tmp_path, "resend", 1)
    if not is_running:
        run_batches("resend", 1, "--journal", tmp_path)
    with ob.Box(port, journal=tmp_path):
        batch = receive_batch(port)
    assert (batch.number, batch.session) == (1, "S01")
    np.testing.assert_array_equal(batch.values, X[:200][KEEP])


def test_connected_receiver_gets_resent_batch(port):
    with ob.Receiver(port) as receiver:
        assert receiver.receive(TIMEOUT_SECONDS).number == 2
        for _ in range(2):
            with pytest.raises(TimeoutError):
                receiver.receive(0.1)
        run_batches("resend", 2, "--port", port)
        assert receiver.receive(TIMEOUT_SECONDS).number == 2


def test_save_writes_all_vectors(port, tmp_path):
    for name in "a.npz", "a.csv":
        run_batches("save", 1, tmp_path / name, "--port", port)
        assert os.name == "nt" or (tmp_path / name).stat().st_mode & 0o077 == 0
    arrays, frame = np.load(tmp_path / "a.npz"), pl.read_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(arrays["X"], X[:200])
    np.testing.assert_array_equal(frame[:, :6], X[:200])
    assert arrays["kept"].tolist() == frame["kept"].to_list() == KEEP.tolist()
    assert arrays["y"][:3].tolist() == ["=1+1", "", "left"]
    assert (frame["y"][0], frame["time"][2]) == ("'=1+1", 0.5)
    for arguments, cause in ((9, "b.csv"), "no closed batch 9"), ((1, "b.png"), "end the name"):
        with pytest.raises(ValueError, match=cause):
            run_batches("save", *arguments, "--port", port)


def test_clean_deletes_only_confirmed_unused_entries(port):
    before = list_states("--port", port)
    assert "1 delivered, 1 set aside" in run_batches("clean", "--port", port, stdin="n\n")
    assert "nothing" in run_batches("clean", "--port", port, "--older-than", 1, "--yes")
    assert list_states("--port", port) == before
    run_batches("clean", "--port", port, stdin="y\n")
    assert list_states("--port", port) == [(2, "offered"), (3, "open")]
    assert receive_batch(port).number == 2
