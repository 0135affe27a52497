import logging

import pytest

from tests.support.scenarios import SCENARIO_DIRECTORY, run_json


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "outlierbox")


@pytest.fixture(scope="session")
def simulated_result(tmp_path_factory):
    return run_json(
        SCENARIO_DIRECTORY / "simulated.toml",
        "--rule=auto",
        "-o",
        tmp_path_factory.mktemp("simulated"),
    )
