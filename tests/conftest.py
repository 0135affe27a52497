import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, configuration, settings

import outlierbox as ob
from tests.support.boxes import ServerProcess

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# A background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_hypothesis_home = tempfile.TemporaryDirectory()
configuration.set_hypothesis_home_dir(_hypothesis_home.name)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("../shared is absent")
    return SHARED_DIRECTORY


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Keep journals out of the user's state directory."""
    directory = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("OUTLIERBOX_STATE", str(directory))
    return directory


@pytest.fixture
def run_cli(tmp_path):
    """Run `outlierbox` as a process in `tmp_path`, and check its exit status."""

    def run_command(*arguments, status=0, stdin=None):
        result = subprocess.run(
            [sys.executable, "-m", "outlierbox", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        if status == 2:
            assert len(result.stderr.splitlines()) == 1, result.stderr
        return result

    return run_command


@pytest.fixture
def box_port():
    """The port of a box in this process, with the default settings."""
    with ob.Box(port=0) as box:
        yield box.port


@pytest.fixture
def start_server(tmp_path):
    """Start `outlierbox serve` with the given arguments."""
    servers = []

    def start_process(*arguments, **options):
        servers.append(
            ServerProcess(tmp_path / f"box{len(servers)}.log", *arguments, cwd=tmp_path, **options)
        )
        return servers[-1]

    yield start_process
    for server in servers:
        server.kill()


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    """A Dask cluster of two processes on loopback."""
    distributed = pytest.importorskip("distributed")

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)
