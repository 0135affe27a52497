"""The constructor of `Box`."""

import inspect
from dataclasses import fields

import pytest

import outlierbox as ob
from outlierbox.stream.engine.settings import Settings
from outlierbox.stream.protocol.limits import GIB

PARAMETERS = inspect.signature(ob.Box).parameters


def test_every_setting_is_a_documented_parameter():
    assert {field.name for field in fields(Settings)} <= set(PARAMETERS)
    assert [name for name in PARAMETERS if name not in ob.Box.__doc__] == []


def test_defaults_equal_those_of_settings():
    with ob.Box(port=0) as box:
        assert box.settings == Settings()


@pytest.mark.parametrize("name", [field.name for field in fields(Settings)])
def test_parameter_is_forwarded_to_settings(name, monkeypatch):
    def raise_fields(settings):
        raise LookupError(vars(settings))

    monkeypatch.setattr(Settings, "__post_init__", raise_fields)
    sentinel = object()
    with pytest.raises(LookupError) as raised:
        ob.Box(port=0, **{name: sentinel})
    assert [key for key, value in raised.value.args[0].items() if value is sentinel] == [name]


def test_size_limits_default_to_8_gib_without_journal():
    with ob.Box(port=0, journal=False, max_buffer=GIB) as box:
        assert box.settings.max_buffer == GIB
        assert box.settings.max_undelivered == 8 * GIB


def test_invalid_endpoint_error_uses_python_spelling():
    with pytest.raises(ValueError, match=r"^features_in must be an endpoint.*'5560'"):
        ob.Box(port=0, features_in="5560")
