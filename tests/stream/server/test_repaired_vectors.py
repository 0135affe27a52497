"""Over raw sockets, the box and its gate give the values of `prune` and `transform`."""

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Vectors
from tests.support.boxes import FEATURES_IN, FEATURES_OUT, RawZmqClient

pytestmark = pytest.mark.filterwarnings("ignore::outlierbox.PruningWarning")

GROUPS = np.arange(200) // 5
LABELS = GROUPS % 2
CALIBRATION, ONLINE = np.split(np.random.default_rng(0).standard_t(2, (260, 6)), [200])
CALIBRATION += 0.5 * LABELS[:, None]
CALIBRATION[7, 0] = ONLINE[3, 1] = np.nan


def prune_calibration(rule):
    verdict = ob.prune(CALIBRATION, rule, labels=LABELS, groups=GROUPS)
    assert verdict.selected_rule == "repair"
    return verdict


@pytest.mark.parametrize("rule", ["repair", "cv"])
def test_json_batch_and_gate_output_equal_prune_and_transform(rule):
    verdict = prune_calibration(rule)
    expected_online = np.delete(verdict.bounds.transform(ONLINE), 3, axis=0)

    with ob.Box(port=0, rule=rule, then_gate=True) as box, RawZmqClient(box.port) as client:
        client.send_vectors(CALIBRATION, label=LABELS.tolist(), group=GROUPS.tolist())
        client.send_trigger(count=len(CALIBRATION))
        completion, kept = client.receive_batch()
        client.send_vectors(ONLINE)
        passed = [client[FEATURES_OUT].recv_json() for _ in expected_online]

    assert [vector["values"] for vector in kept] == verdict.get_values().tolist()
    assert [vector["index"] for vector in kept if vector.get("repaired")] == list(verdict.repaired)
    assert completion["repaired"] == len(verdict.repaired) > 0
    assert [vector["values"] for vector in passed] == expected_online.tolist()
    assert any(vector.get("repaired") for vector in passed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_output_of_gate_from_saved_bounds_equals_transform(dtype, tmp_path):
    bounds = prune_calibration("cv").bounds
    bounds.save(tmp_path / "bounds.json")
    online = ONLINE[4:].astype(dtype)

    with (
        ob.Box(port=0, gate=ob.Bounds.load(tmp_path / "bounds.json")) as box,
        RawZmqClient(box.port) as client,
    ):
        client.connect_sockets(FEATURES_OUT)
        client[FEATURES_IN].send(codec.encode_binary(Vectors.from_array(online)))
        frame = client[FEATURES_OUT].recv()

    value_size = frame[4]
    passed = np.frombuffer(frame, f"<f{value_size}", online.size, offset=40).reshape(online.shape)
    np.testing.assert_array_equal(passed, bounds.transform(online))
    assert (passed != online).any()
