import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from outlierbox.stream.protocol import codec
from outlierbox.stream.protocol.messages import Vectors
from tests.support.engine_driver import EngineDriver

float_arrays = arrays(st.sampled_from(["f4", "f8"]), array_shapes(min_dims=2, max_dims=2))


@given(float_arrays, st.data())
def test_binary_and_json_round_trip_exactly(X, data):
    label_strategy = st.none() | st.text(max_size=5)
    labels = data.draw(st.lists(label_strategy, min_size=len(X), max_size=len(X)))
    driver = EngineDriver()
    driver.send_frame(codec.encode_binary(Vectors.from_array(X, np.arange(len(X)) / 3, labels)))
    driver.send_trigger(ordered=True)
    kept, _ = driver.machine.delivery.get_next_batch().read_part(0)
    assert codec.decode_binary(codec.encode_binary(kept)).to_array().tobytes() == X.tobytes()
    rows = [json.loads(frame, parse_constant=pytest.fail) for frame in codec.encode_json_rows(kept)]
    np.testing.assert_array_equal(np.array([row["values"] for row in rows], float), X)
    assert [row.get("label") for row in rows] == labels
    assert [row["time"] for row in rows] == [row / 3 for row in range(len(X))]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            '"values": [null, NaN, Infinity, -Infinity, 1e999]',
            [np.nan, np.nan, *np.inf * np.array([1, -1, 1])],
        ),
        ('"values": [1, 2], "mine": {"a": ["[[["]}, "label": 2.0', [1, 2]),
        ('"values": 3', [3]),
    ],
)
def test_nonstandard_json_is_accepted(text, values):
    driver = EngineDriver()
    driver.send_frame(b'{%s, "type": "features"}' % text.encode())
    driver.send_frame(b'{"type": "stimulation", "code": 33281.0, "count": 1.0}')
    np.testing.assert_array_equal(driver.pop_batch_values(), [values])


def make_header(version=1, itemsize=8, row_count=1, column_count=1):
    return b"OBX" + struct.pack(
        "<BBBxxIIQQQ", version, itemsize, 0, row_count, column_count, 0, 0, 0
    )


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (b"", "neither JSON nor binary"),
        (b"\x80\x04pickle", "neither JSON nor binary"),
        (b"[1, 2]", "Expected `object`"),
        (b'{"values": [1]}', "`type`"),
        (b'{"type": "features"}', "`values`"),
        (b'{"type": "features", "values": []}', "no values"),
        (b'{"type": "features", "values": [true]}', "$.values[0]"),
        (b'{"type": "features", "values": [[1]]}', "$.values[0]"),
        (b'{"type": "features", "values": [1], "label": 0.5}', "integer or text"),
        (b'{"type": "features", "values": [1], "label": 99999999999999999999}', "64 bits"),
        (b'{"type": "features", "values": [1], "label": "\\ud800"}', "surrogates"),
        (b'{"type": "stimulation"}', "a name or a code"),
        (b'{"type": "stimulation", "name": "OVTK_StimulationId_Train", "code": 1}', "has the code"),
        (b'{"type": "stimulation", "code": 33281, "count": -1}', "not -1"),
        pytest.param(b"[" * 1_000_000, "max_nesting", id="nested"),
        pytest.param(b"[]" * 1_000_000, "max_width", id="many lists"),
        (b"OBX\1", "header"),
        (make_header(version=2) + bytes(8), "version 2"),
        (make_header(itemsize=2) + bytes(8), "2 bytes per value"),
        (make_header(row_count=2**32 - 1, column_count=2**32 - 1), "cannot hold"),
        (make_header() + bytes(16), "bad labels"),
        (make_header() + bytes(8) + b'{"label": [1, 2]}', "2 labels"),
    ],
)
def test_malformed_message_is_reported_without_data_loss(frame, expected_message):
    driver = EngineDriver()
    driver.send_values(1)
    driver.send_frame(frame)
    (error,) = driver.pop_errors()
    assert expected_message in error
    driver.send_trigger(ordered=True)
    assert driver.pop_batch_values() == [[1]]
