"""The documented API of release 0.2.0: calls that worked then must still bind the same way.

`signatures.json` maps each import path to its parameters, as `[name, kind, default]`. The default
is a `repr`, or null for a required parameter. The kind `FORWARDED` marks a keyword that 0.2.0 took
through `**kwargs`. `attributes.json` maps each class or result to its documented attributes.
"""

import annotationlib
import inspect
import json
import pkgutil
from functools import cache
from inspect import Parameter
from pathlib import Path

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.core.rules import COMPARED_RULES

DATA_DIRECTORY = Path(__file__).parent / "data/api"
SIGNATURES = json.loads((DATA_DIRECTORY / "signatures.json").read_text(encoding="utf-8"))
ATTRIBUTES = json.loads((DATA_DIRECTORY / "attributes.json").read_text(encoding="utf-8"))
VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Deliberate changes, each with an upgrade step in the changelog.
CHANGED_DEFAULTS = {
    ("outlierbox:prune", "rule"): "None",
    ("outlierbox.adapters.sklearn:OutlierBox", "rule"): "None",
    ("outlierbox:compare", "labels"): "None",
    ("outlierbox:compare", "rules"): repr(COMPARED_RULES),
}
EXTRA_MODULES = {
    "outlierbox.images": "PIL",
    "outlierbox.adapters.mne": "mne",
    "outlierbox.adapters.lsl": "pylsl",
    "outlierbox.adapters.ezmsg": "ezmsg",
}


@cache
def make_results():
    """Return instances of the result types that have no documented import path."""
    labels = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 4)) + labels[:, None]
    comparison = ob.compare(X, labels, rules=["iqr"])
    X[::4, 1] = np.nan
    verdict = ob.prune(X, labels=labels)
    return {
        "verdict.faults()": verdict.faults(),
        "verdict.summary()": verdict.summary(),
        "verdict.summary().bad_columns[0]": verdict.summary().bad_columns[0],
        "comparison": comparison,
        "comparison[rule]": comparison["iqr"],
        "comparison[rule].accuracy": comparison["iqr"].accuracy,
    }


def resolve_path(path):
    if ":" not in path:
        return make_results()[path]
    module_name = path.partition(":")[0]
    if module_name in EXTRA_MODULES:
        pytest.importorskip(EXTRA_MODULES[module_name])
    return pkgutil.resolve_name(path)


def get_parameters(function):
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters


def format_default(parameter):
    return None if parameter.default is Parameter.empty else repr(parameter.default)


def list_attributes(target):
    """Return the attribute names of `target`; for a class, also those that instances get."""
    names = set(dir(target))
    for base in getattr(target, "__mro__", ()):
        names.update(annotationlib.get_annotations(base, format=annotationlib.Format.STRING))
        names.update(getattr(base, "__static_attributes__", ()))
    return names


@pytest.mark.parametrize("path", SIGNATURES)
def test_signature_is_backward_compatible(path):
    parameters = get_parameters(resolve_path(path))
    names = list(parameters)
    kinds = {parameter.kind for parameter in parameters.values()}

    for index, (name, kind, default) in enumerate(SIGNATURES[path]):
        if kind == "FORWARDED":
            assert name in parameters or Parameter.VAR_KEYWORD in kinds, name
        elif kind == "VAR_POSITIONAL":
            assert Parameter.VAR_POSITIONAL in kinds
        else:
            assert parameters[name].kind.name in (kind, "POSITIONAL_OR_KEYWORD"), name
            expected_default = CHANGED_DEFAULTS.get((path, name), default)
            assert format_default(parameters[name]) == expected_default, name
            if kind != "KEYWORD_ONLY":
                assert names[index] == name

    required_names = {
        name
        for name, parameter in parameters.items()
        if parameter.default is Parameter.empty and parameter.kind not in VARIADIC_KINDS
    }
    assert required_names <= {name for name, kind, _ in SIGNATURES[path] if kind != "FORWARDED"}


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_documented_attributes_exist(path):
    assert set(ATTRIBUTES[path]) - list_attributes(resolve_path(path)) == set()


def test_top_level_exports_resolve():
    assert all(hasattr(ob, name) for name in ob.__all__)
