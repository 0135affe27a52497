import dataclasses
import inspect
import math

import msgspec
import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.engine.settings import Settings, SettingsKeywords
from outlierbox.stream.engine.status import BoxState, BoxStatus, SettingsStatus
from tests.support.engine_driver import EngineDriver

SETTING_NAMES = [field.name for field in dataclasses.fields(Settings)]


def test_keyword_type_lists_every_setting():
    assert list(SettingsKeywords.__annotations__) == SETTING_NAMES


def test_status_lists_every_setting():
    assert [field.encode_name for field in msgspec.structs.fields(SettingsStatus)] == SETTING_NAMES


def test_box_signature_lists_every_setting():
    assert set(SETTING_NAMES) <= set(inspect.signature(ob.Box).parameters)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"offer_for": -1}, "offer_for must be greater than 0, got -1"),
        ({"offer_for": math.inf}, "offer_for must be a finite number of seconds, got inf"),
        ({"max_width": 0}, "max_width must be greater than 0, got 0"),
        ({"settle": math.nan}, "settle must be finite and at least 0, got nan"),
        ({"encoding": "xml"}, "encoding must be one of auto, json, binary, got 'xml'"),
        ({"width": 9, "max_width": 8}, "width must not exceed max_width=8, got 9"),
        ({"follow": True}, "follow moves the limits of a gate; add gate or then_gate"),
    ],
)
def test_invalid_setting_error_names_keyword(settings, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        Settings(**settings)


def test_status_survives_json_round_trip():
    driver = EngineDriver(then_gate=True, stale_after=math.inf, history=np.int64(3), exempt=[0])
    driver.send_frame({"type": "features", "values": [1, 2]})
    driver.send_trigger(ordered=True)

    status = BoxStatus.from_dict(driver.machine.get_status().to_dict())

    assert status.state is BoxState.GATING
    assert status.closed_batches[0].received_count == 1
    assert status.gate.received_count == 0
    assert status.settings.stale_after is None
    assert status.settings.history == 3
