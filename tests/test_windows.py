"""Windows-specific behaviour: file sharing locks, drive letters and cmd quoting."""

import json
import os
import re
import string
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from tests.support.boxes import (
    TIMEOUT_SECONDS,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "nt", reason="needs Windows")

X = np.random.default_rng(0).standard_normal((300, 3))
KEPT_VALUES = X[ob.prune(X).keep]


@contextmanager
def hold_open(*paths):
    """Open `paths` as a backup tool does: others can write them, but not delete or replace."""
    assert paths
    with ExitStack() as open_files:
        for path in paths:
            open_files.enter_context(path.open("rb"))
            with pytest.raises(PermissionError):
                path.unlink()
        yield


@contextmanager
def open_like_excel(path):
    """Open `path` so that other processes can only read it."""
    import _winapi

    share_read = 1
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    handle = _winapi.CreateFile(str(path), access, share_read, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


def send_rows(port, rows, trigger=True):
    with ob.Sender(port, session="S01") as sender:
        sender.send(rows)
        if trigger:
            sender.trigger()


def receive_values(port):
    with ob.Receiver(port) as receiver:
        return receiver.receive(TIMEOUT_SECONDS).values


def test_open_journal_files_do_not_block_box(start_server, run_cli, tmp_path):
    box, journal = start_server("--journal", "mine", "--history", 0), tmp_path / "mine"
    send_rows(box.port, X)
    send_rows(box.port, X[:70], trigger=False)
    with hold_open(*journal.glob("segment-*"), journal / "confirmed"):
        np.testing.assert_array_equal(receive_values(box.port), KEPT_VALUES)
        output = run_cli("reset", "--port", box.port).stdout
        saved_path = re.search(r"70 vectors are set aside in (.*)", output)[1]
        box.kill()
        box.start()
        send_rows(box.port, X + 1)
        np.testing.assert_array_equal(receive_values(box.port), KEPT_VALUES + 1)
    with np.load(saved_path) as arrays:
        np.testing.assert_array_equal(arrays["X"], X[:70])
    send_rows(box.port, X + 2)
    np.testing.assert_array_equal(receive_values(box.port), KEPT_VALUES + 2)
    wait_until(lambda: len({path.stem for path in journal.glob("segment-*")}) == 1)
    assert not box.search_log("damaged")


def test_box_closes_files_of_delivered_batches(start_server, run_cli, tmp_path):
    box, journal = start_server("--journal", "mine", "--history", 1), tmp_path / "mine"
    for _ in range(2):
        send_rows(box.port, X)
        receive_values(box.port)
    wait_until(lambda: len({path.stem for path in journal.glob("segment-*")}) == 2)
    run_cli("batches", "--port", box.port, "clean", "--yes")
    assert len({path.stem for path in journal.glob("segment-*")}) == 1


def test_locked_output_files_do_not_block_delivery(start_server, tmp_path):
    box = start_server("--discarded", "why.csv", "--save-bounds", "bounds.json")
    send_rows(box.port, X)
    receive_values(box.port)
    with open_like_excel(tmp_path / "why.csv"), hold_open(tmp_path / "bounds.json"):
        send_rows(box.port, X + 1)
        np.testing.assert_array_equal(receive_values(box.port), KEPT_VALUES + 1)
    assert box.search_log(r"why\.csv") and box.search_log(r"bounds\.json")


@pytest.mark.parametrize("open_file", [open_like_excel, hold_open])
def test_locked_output_is_reported_before_reading(run_cli, tmp_path, open_file):
    (tmp_path / "table.csv").write_text("")  # reading it would be another error
    kept = tmp_path / "kept.csv"
    kept.write_text("old")
    with open_file(kept):
        output = run_cli("prune", "table.csv", "-o", "kept.csv", status=2).stderr
    assert re.match(r"outlierbox: kept\.csv: .*open in another program", output)
    assert (kept.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


def test_journal_on_missing_drive_is_reported(run_cli):
    drive = next(f"{c}:\\" for c in string.ascii_uppercase[3:] if not Path(f"{c}:\\").exists())
    output = run_cli("serve", "--port", 0, "--journal", f"{drive}lab\\journal", status=2).stderr
    assert f"cannot create the journal directory {drive}lab" in output


def test_ipc_endpoint_error_suggests_tcp(run_cli):
    assert "use tcp://" in run_cli("serve", "--port", 0, "--control", "ipc://box", status=2).stderr


def test_report_command_runs_in_cmd(run_cli, tmp_path):
    table = Path("Ann's lab", "R&D 1.csv")
    (tmp_path / table.parent).mkdir()
    np.savetxt(tmp_path / table, X, delimiter=",", header="C3,C4,Pz", comments="")
    run_cli("prune", table, "--columns", "C*", "--report", "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    command = json.loads(
        re.search(r'"outlierbox prune (\\.|[^"])* --rule quantile:0.01,0.99"', page)[0]
    )
    subprocess.run(f'"{sys.executable}" -m {command}', shell=True, cwd=tmp_path, check=True)
    kept = np.loadtxt(tmp_path / "R&D 1-kept.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(kept, X[ob.prune(X[:, :2]).keep])
