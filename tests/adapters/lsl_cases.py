"""Run by test_lsl.py, inside a network namespace."""

import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import outlierbox as ob
from tests.support.boxes import wait_until
from tests.support.scenarios import start_in_thread

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.skip("LSL runs only where loopback is the one interface", allow_module_level=True)

import pylsl

from outlierbox.adapters.lsl import Inlet, Outlet, bridge

TRAIN = 33281
X = np.random.default_rng(0).normal(0, 20, (1000, 3))
SHORT_LIVED_SENDER_SCRIPT = """
import sys, time, pylsl
samples = pylsl.StreamOutlet(pylsl.StreamInfo("Brief", "EEG", 1, 100, "double64", ""))
markers = pylsl.StreamOutlet(pylsl.StreamInfo("Brief cues", "", 1, 0, "string", ""))
sys.stdin.read()
samples.push_chunk([[float(n)] for n in range(50)])
markers.push_sample(["drücken".encode("cp1252")])
markers.push_sample(["OVTK_StimulationId_Train"], pylsl.local_clock() + 1)
time.sleep(0.5)  # for liblsl to send them
"""


def create_outlets(name, labels, rate, **channel_fields):
    """Return a sample outlet, and an outlet of integer markers such as OpenViBE sends."""
    info = pylsl.StreamInfo(name, "signal", len(labels), rate, "double64", "")
    channels = info.desc().append_child("channels")
    for label in labels:
        channel = channels.append_child("channel")
        for key, value in {"label": label, **channel_fields}.items():
            channel.append_child_value(key, value)
    markers = pylsl.StreamInfo(f"{name} cues", "Stimulations", 1, 0, "int32", "")
    return pylsl.StreamOutlet(info), pylsl.StreamOutlet(markers)


def open_inlet(name):
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", name, timeout=30)[0])
    inlet.open_stream(30)
    return inlet


def test_session_ends_when_marker_stream_with_source_id_closes():
    samples, _ = create_outlets("Endless", ["C3"], 250)
    markers = pylsl.StreamOutlet(pylsl.StreamInfo("Closing cues", "", 1, 0, "string", "cues-1"))
    inlet = Inlet("Endless", "Closing cues")
    samples.push_sample([1.0])

    del markers
    future = start_in_thread(list, inlet.iter_chunks(until=TRAIN))

    assert len(future.result(10)) == 1
    assert inlet.ended


def test_named_channel_is_read_as_eeg():
    _outlets = create_outlets("Muse", ["TP9", "Right AUX"], 256)

    assert Inlet("Muse", eeg=True).channels == ["TP9"]
    assert Inlet("Muse", eeg=True, channels=["right aux"]).channels == ["TP9", "Right AUX"]


def test_eeg_inlet_scales_volts_and_reports_dropout():
    samples, markers = create_outlets("EEG", ["C3", "C4", "AccX"], 250, type="signal", unit="0")
    inlet = Inlet("EEG", "EEG cues", eeg=True)
    times = 1000 + np.arange(1000) / 250 + 0.4 * (np.arange(1000) >= 600)
    markers.push_sample([TRAIN], times[-2] + 0.002)
    samples.push_chunk(X / 1e6, times.tolist())

    chunks = [(values, inlet.after_dropout) for values, _ in inlet.iter_chunks(until=TRAIN)]

    assert (inlet.channels, inlet.left_out) == (["C3", "C4"], {"AccX": "other sensor"})
    np.testing.assert_allclose(np.vstack([values for values, _ in chunks]), X[:-1, :2])
    starts = np.cumsum([0, *(len(values) for values, _ in chunks)])
    assert [starts[index] for index, (_, after_dropout) in enumerate(chunks) if after_dropout] == [
        600
    ]


def test_samples_survive_sender_exit():
    with subprocess.Popen(
        [sys.executable, "-c", SHORT_LIVED_SENDER_SCRIPT], stdin=subprocess.PIPE
    ) as sender:
        inlet = Inlet("Brief", "Brief cues")
    assert sender.returncode == 0
    values = np.vstack([values for values, _ in inlet.iter_chunks(until=TRAIN)])
    assert values.ravel().tolist() == list(range(50))
    assert inlet.triggered
    assert inlet.events[0].name == "drücken"


def test_bridge_publishes_own_batches_once_consumer_connects(caplog):
    caplog.set_level(logging.INFO, "outlierbox")
    samples, markers = create_outlets("Vectors", "abc", 0)
    inlet = Inlet("Vectors", "Vectors cues")
    times = 1000 + np.arange(1000) / 16
    with ob.Box(port=0) as box, ThreadPoolExecutor() as pool:
        with ob.Sender(port=box.port) as earlier_sender:
            earlier_sender.send(X + 500)
            earlier_sender.trigger()
        bridge_future = pool.submit(bridge, inlet, Outlet("Kept", inlet.channels), port=box.port)
        try:
            markers.push_sample([TRAIN], times[599] + 0.03)
            markers.push_sample([TRAIN], times[-1] + 0.03)
            samples.push_chunk(X, times.tolist())
            wait_until(lambda: "wait for a program" in caplog.text or bridge_future.done())
            marker_inlet = open_inlet("Kept-markers")
            vector_inlet = open_inlet("Kept")
            for rows in slice(600), slice(600, None):
                keep = ob.prune(X[rows]).keep
                values, timestamps = vector_inlet.pull_chunk(30, int(keep.sum()))
                assert values == X[rows][keep].tolist()
                np.testing.assert_allclose(timestamps, times[rows][keep], atol=0.01)
                assert marker_inlet.pull_sample(30)[0] == ["OVTK_StimulationId_Train"]
        finally:
            del samples, markers
        bridge_future.result(30)
