"""The keys and values with which release 0.2.0 reports alarms and the open batch's counts."""

import json

import numpy as np
import zmq

import outlierbox as ob

TIMEOUT_MILLISECONDS = 30_000
NAMES = ["C3", "Cz", "C4", "Pz"]
POWERS = np.random.default_rng(0).lognormal(3, 0.3, (400, 4))
EXPECTED_ALARMS = [
    {"message": "Cz flat since 0:01", "cause": "flat", "name": "Cz", "since": 1.0, "active": True},
    {
        "message": "the gate has rejected 100% for 10 s, mostly for Cz",
        "cause": "rejecting",
        "name": "Cz",
        "since": 1.0,
        "active": True,
    },
]


def test_alarm_notices_and_status_keep_their_keys(run_cli):
    bounds = ob.prune(POWERS, "auto", names=NAMES).bounds
    with (
        ob.Box(port=0, gate=bounds) as box,
        ob.Sender(box.port) as sender,
        zmq.Context() as context,
        context.socket(zmq.PULL) as stimulation_output,
    ):
        stimulation_output.rcvtimeo = TIMEOUT_MILLISECONDS
        stimulation_output.connect(f"tcp://127.0.0.1:{box.port + 3}")
        sender.send(POWERS[:41] * [1, 0, 1, 1], times=1 + np.arange(41) / 4)
        notices = []
        while len(notices) < len(EXPECTED_ALARMS):
            notice = stimulation_output.recv_json()
            if notice["type"] == "alarm":
                notices.append(notice)
        status = json.loads(run_cli("status", "--port", box.port, "--json").stdout)

    assert notices == [{"type": "alarm", **alarm} for alarm in EXPECTED_ALARMS]
    assert status["alarms"] == EXPECTED_ALARMS


def test_open_batch_counts_keep_their_keys(run_cli):
    values = POWERS[:40].copy()
    values[:5, 0] = np.nan
    with ob.Box(port=0, rule="zscore:100") as box, ob.Sender(box.port) as sender:
        sender.send(values, labels=["left"] * 40, groups=np.arange(40) // 4)
        sender.flush()
        status = json.loads(run_cli("status", "--port", box.port, "--json").stdout)

    assert status["no_preview"] is None
    assert list(status["would_keep"]) == ["received", "kept", "warnings", "classes"]
    assert (status["would_keep"]["received"], status["would_keep"]["kept"]) == (40, 35)
    assert status["would_keep"]["classes"] == [
        {"label": "left", "received": 40, "kept": 35, "trials": 10, "trials_kept": 9}
    ]
