import json
import subprocess
import sys

import numpy as np
import pytest

import outlierbox as ob

GRAPH_SCRIPT = """
import json, ezmsg.core as ez, numpy as np
from ezmsg.util.messages.axisarray import AxisArray
from outlierbox.adapters.ezmsg import OutlierBox, OutlierBoxSettings

class Driver(ez.Unit):
    OUT = ez.OutputStream(object)
    KEPT = ez.InputStream(object)
    NOTICES = ez.InputStream(object)

    @ez.publisher(OUT)
    async def send_messages(self):
        X = np.load("X.npy")
        for vector in X[:100]:
            yield self.OUT, vector.copy()
        time = AxisArray.TimeAxis(fs=4, offset=10)
        yield self.OUT, AxisArray(X[100:200].T, ["ch", "time"], {"time": time})
        yield self.OUT, AxisArray(np.empty((0, 3, 1)), ["win", "ch", "freq"])
        yield self.OUT, {"X": AxisArray(X[200:, None], ["win", "time", "ch"]), "labels": "late"}
        yield self.OUT, np.zeros(2)
        yield self.OUT, np.int32(33281)

    @ez.subscriber(KEPT)
    async def receive_batch(self, batch):
        last_time = np.nanmax(batch.times)
        self.record_result("kept", [batch.values.tolist(), batch.labels[-1], last_time])

    @ez.subscriber(NOTICES)
    async def receive_notice(self, notice):
        self.record_result(type(notice).__name__, getattr(notice, "message", None) or notice.count)

    def record_result(self, key, value):
        results[key] = value
        if len(results) == 3:
            raise ez.NormalTermination

results = {}
driver = Driver()
box = OutlierBox(OutlierBoxSettings(box={"rule": "zscore:2"}))
server = ez.GraphServer()
server.start(("127.0.0.1", 0))
connections = [(driver.OUT, box.INPUT), (box.KEPT, driver.KEPT), (box.NOTICES, driver.NOTICES)]
ez.run(DRIVER=driver, BOX=box, connections=connections, graph_address=server.address)
server.stop()
json.dump(results, open("results.json", "w"))
"""


def test_unit_prunes_in_graph(tmp_path):
    pytest.importorskip("ezmsg.core")
    X = np.random.default_rng(0).standard_normal((300, 3))
    np.save(tmp_path / "X.npy", X)
    subprocess.run([sys.executable, "-c", GRAPH_SCRIPT], cwd=tmp_path, check=True, timeout=60)
    results = json.loads((tmp_path / "results.json").read_text())
    kept = X[ob.prune(X, "zscore:2").keep]
    assert results["kept"] == [kept.tolist(), "late", 34.75]
    assert results["Completion"] == len(kept)
    assert results["Error"].startswith("vector has 2 values")
