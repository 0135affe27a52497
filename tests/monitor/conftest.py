import pytest


@pytest.fixture(autouse=True)
def skip_final_update(monkeypatch):
    """Close each `Feed` without waiting for the last poll of its tabs."""
    monkeypatch.setattr("outlierbox.monitor.server.CLIENT_TIMEOUT_SECONDS", 0)
