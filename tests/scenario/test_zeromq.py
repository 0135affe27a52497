"""Scenarios whose vectors come from another program."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.bci.model import Model
from tests.support.boxes import NEW_CONSOLE_OPTIONS, find_free_port, send_ctrl_c, wait_until
from tests.support.scenarios import NO_REPORT, copy_scenario, run_json, start_in_thread
from tests.support.simulation import simulate_band_powers

TABLE = simulate_band_powers()
OPENVIBE_SCENARIO = """<OpenViBE-Scenario><Boxes><Box>
<AlgorithmClassIdentifier>(0x09e41b92, 0x4291b612)</AlgorithmClassIdentifier>
<Settings><Setting><Value>1/10</Value></Setting><Setting><Value>0.8</Value></Setting>
<Setting><Value>OVTK_StimulationId_Beep</Value></Setting></Settings>
</Box></Boxes></OpenViBE-Scenario>"""


@pytest.fixture
def scenario():
    return copy_scenario("zeromq.toml", NO_REPORT, ('"cv"', '"auto"'))


@pytest.fixture
def start_run(caplog):
    """Start a run in a thread; return its future and its port once it listens."""

    def start_run(scenario, *options, port=0):
        future = start_in_thread(run_json, scenario, "--port", port, *options)
        match = wait_until(
            lambda: future.done() or re.search(r"Waiting on port (\d+)", caplog.text)
        )
        assert not future.done(), future.result()
        return future, int(match[1])

    return start_run


def send_rows(sender, rows=slice(None)):
    sender.send(TABLE.values[rows], labels=TABLE.labels[rows], groups=TABLE.groups[rows])


def start_run_process(*arguments, port=0):
    """Start `outlierbox run` in a subprocess; return the process and its port."""
    command = [sys.executable, "-m", "outlierbox", "run", *arguments, "--port", str(port)]
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        **NEW_CONSOLE_OPTIONS,
    )
    ports = (re.search(r"port (\d+)(;|,| for)", line) for line in process.stderr)
    return process, int(next(filter(None, ports))[1])


def test_session_is_saved_before_training(scenario, start_run, caplog):
    future, port = start_run(scenario, "--monitor")
    url = re.search(r"live page is at (\S+)", caplog.text)[1]
    assert build_opener(ProxyHandler({})).open(url, timeout=30).status == 200
    with ob.Sender(port=port) as sender:
        sender.trigger()  # without vectors, so it must be ignored
        send_rows(sender)
        sender.trigger()
    result = future.result(60)

    expected = ob.prune(TABLE.values, "auto", labels=TABLE.labels).discarded.tolist()
    assert result["discarded"] == expected
    assert result["held_out"] == "trial"
    assert result["accuracy"] > 0.7
    session = Path(result["files"]["session"])
    np.testing.assert_array_equal(np.load(session)["X"], TABLE.values)
    assert sys.platform == "win32" or session.stat().st_mode & 0o777 == 0o600
    assert run_json(scenario, "--source", session)["accuracy"] == result["accuracy"]


def test_untrainable_session_is_still_saved(scenario, start_run):
    future, port = start_run(scenario)
    with ob.Sender(port=port) as sender:
        sender.send(TABLE.values)
        sender.trigger()
    with pytest.raises(ValueError, match=r"session-.*no row has a label"):
        future.result(60)
    (session,) = Path("results/zeromq").glob("session-*.npz")
    np.testing.assert_array_equal(np.load(session)["X"], TABLE.values)


@pytest.mark.parametrize("classes", [("left", "right"), (769, 770)])
def test_unlabelled_vector_is_excluded(scenario, start_run, classes):
    future, port = start_run(scenario)
    with ob.Sender(port=port) as sender:
        sender.send(TABLE.values[0])
        labels = np.where(TABLE.labels == "left", *classes)
        sender.send(TABLE.values, labels=labels, groups=[f"trial {n}" for n in TABLE.groups])
        sender.trigger()
    result = future.result(60)
    assert [(c["label"], c["received"]) for c in result["trials"]] == [(c, 40) for c in classes]
    with np.load(result["files"]["session"], allow_pickle=False) as session:
        assert [len(column) for column in session.values()] == [881] * 3


def test_batch_of_serve_on_same_port_is_untouched(scenario, start_run):
    port = find_free_port()
    with ob.Box(port), ob.Sender(port, session="earlier") as sender:
        send_rows(sender, slice(0, 330))
        sender.trigger()
    future, _ = start_run(scenario, port=port)
    with ob.Sender(port) as sender:
        send_rows(sender)
        sender.trigger()
    assert future.result(60)["received"] == 880
    with ob.Box(port), ob.Receiver(port, session="earlier") as receiver:
        assert receiver.receive(30).received == 330


def test_batch_of_crashed_run_is_saved_separately(scenario, start_run, caplog):
    journal = "results/zeromq/.journal"
    with ob.Box(0, journal=journal, rule="quantile:0,1") as box, ob.Sender(box.port) as sender:
        send_rows(sender, slice(0, 330))
        sender.trigger()
    future, port = start_run(scenario)
    recovered_path = wait_until(lambda: re.search(r"earlier run left as (\S+);", caplog.text))[1]
    with ob.Sender(port) as sender:
        send_rows(sender)
        sender.trigger()
    assert (len(np.load(recovered_path)["X"]), future.result(60)["received"]) == (330, 880)


def test_killed_run_resumes_without_loss(scenario, start_run):
    process, port = start_run_process(scenario, port=find_free_port())
    with ob.Sender(port) as sender:
        with process:
            try:
                send_rows(sender, slice(0, 330))
                sender.flush()
            finally:
                process.kill()
        future, _ = start_run(scenario, port=port)
        send_rows(sender, slice(330, None))
        sender.flush()
        sender.trigger()
    session = future.result(60)["files"]["session"]
    np.testing.assert_array_equal(np.load(session)["X"], TABLE.values)


def test_rule_columns_are_validated_before_the_session(scenario, start_run):
    with pytest.raises(ValueError, match=r"no column 'C3'; set source\.names"):
        run_json(scenario, "--port", 0, "--rule", "zscore:3,C3=2")
    named = copy_scenario("zeromq.toml", NO_REPORT, ("port = 5560", f"names = {TABLE.names}"))
    future, port = start_run(named, "--rule", "zscore:3,C3=2")
    with ob.Sender(port=port) as sender:
        send_rows(sender)
        sender.trigger()
    expected = ob.prune(TABLE.values, "zscore:3,C3=2", names=TABLE.names)
    assert future.result(60)["discarded"] == expected.discarded.tolist()


def test_gated_vectors_are_classified(scenario):
    np.savez("table.npz", X=TABLE.values, y=TABLE.labels)
    model = run_json(scenario, "--source", "table.npz")["files"]["model"]
    Path("gate.toml").write_text(f"source.type = 'zeromq'\nclassify.model = '{model}'")
    typical = np.median(TABLE.values[TABLE.labels == "left"], axis=0)
    process, port = start_run_process("gate.toml")
    with process:
        try:
            with ob.Sender(port=port) as sender:
                sender.send(np.array([typical + 50, typical]), times=[1, 2])
            lines = [process.stdout.readline().split() for _ in range(2)]
        finally:
            send_ctrl_c(process)
        assert "1 of 2 vectors passed" in process.communicate()[0]
    assert [line[:3] for line in lines] == [["1.00", "s", "rejected:"], ["2.00", "s", "left"]]


def test_gated_vectors_are_repaired_as_in_training(scenario):
    np.savez("table.npz", X=TABLE.values, y=TABLE.labels)
    path = run_json(scenario, "--source", "table.npz", "--rule", "repair")["files"]["model"]
    Path("gate.toml").write_text(f"source.type = 'zeromq'\nclassify.model = '{path}'")
    model = Model.load(path)
    vectors = TABLE.values[:1] + 50 * np.eye(12)[5]
    expected = model.classifier.lda.predict_proba(model.bounds.transform(vectors)).max()
    assert expected < 0.99 < model.classifier.lda.predict_proba(vectors).max()
    process, port = start_run_process("gate.toml", "--no-follow")
    with process:
        try:
            with ob.Sender(port=port) as sender:
                sender.send(vectors)
            line = process.stdout.readline()
        finally:
            send_ctrl_c(process)
        process.communicate()
    assert line.split()[-1] == f"{expected:.0%}"


def test_openvibe_scenario_is_served_with_its_settings():
    Path("training.mxs").write_text(OPENVIBE_SCENARIO)
    process, port = start_run_process("training.mxs")
    with process:
        try:
            with ob.Sender(port=port) as sender, ob.Receiver(port=port) as receiver:
                sender.send(np.arange(10.0)[:, None])
                sender.stimulate("OVTK_StimulationId_Beep")
                assert receiver.receive(timeout=30).values.ravel().tolist() == [*range(1, 8)]
        finally:
            send_ctrl_c(process)
        process.communicate()
    assert process.returncode == 0
