"""Scenario files of version 1. Together, the fixtures set every key to a non-default value."""

import tomllib
from pathlib import Path

import pytest

from outlierbox.scenario import read_scenario

SCENARIO_DIRECTORY = Path(__file__).parent / "data" / "scenario"
SCENARIO_PATHS = sorted(SCENARIO_DIRECTORY.glob("*.toml"))
RELEASED_KEYS = {
    "source": "type paths stream rate label group columns ignore sheet separator header variable "
    "transpose seed trials port trigger names markers carries wait",
    "features": "kind cues channels reference band order start stop window step power csp",
    "prune": "rule per_class whole_groups keep_bad_channels",
    "train": "classifier hold_out",
    "classify": "model speed follow cues",
    "output": "folder report openvibe lsl",
}


def read_tables(path):
    document = tomllib.loads(path.read_text("utf-8"))
    assert document.pop("version") == 1
    return document


@pytest.mark.parametrize("table_name", RELEASED_KEYS)
def test_fixtures_cover_every_released_key(table_name):
    keys = {key for path in SCENARIO_PATHS for key in read_tables(path).get(table_name, {})}

    assert keys == set(RELEASED_KEYS[table_name].split())


@pytest.mark.parametrize("path", SCENARIO_PATHS, ids=lambda path: path.stem)
def test_every_value_loads(path):
    tables = read_tables(path)
    del tables["source"]["type"]

    scenario = read_scenario(path)

    for table_name, table in tables.items():
        for key, value in table.items():
            expected = tuple(value) if key == "band" else value
            assert getattr(getattr(scenario, table_name), key) == expected, f"{table_name}.{key}"
