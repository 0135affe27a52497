"""Editors, notebooks and scikit-learn call `inspect.signature`, which evaluates annotations."""

import inspect

import pytest

import outlierbox as ob

pytest.importorskip("mne")

from outlierbox import images
from outlierbox.adapters import mne, sklearn

PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (ob, images, mne)
    for name in module.__all__
} | {"OutlierBox": sklearn.OutlierBox, "OutlierRepair": sklearn.OutlierRepair}


@pytest.mark.parametrize("name", [name for name, item in PUBLIC_OBJECTS.items() if callable(item)])
def test_signatures_can_be_inspected(name):
    item = PUBLIC_OBJECTS[name]
    functions = [item] if inspect.isfunction(item) else vars(item).values()

    for function in filter(inspect.isfunction, functions):
        assert isinstance(inspect.signature(function), inspect.Signature)
