"""Every block of the manual runs, page by page and in order, as a reader would type it."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import outlierbox as ob
from outlierbox.cli import outlierbox
from outlierbox.scenario import read_scenario
from tests.support.boxes import (
    NEW_CONSOLE_OPTIONS,
    TIMEOUT_SECONDS,
    find_free_port,
    send_ctrl_c,
    wait_until,
)
from tests.support.commands import invoke_command

samples = pytest.importorskip("tests.support.manual_samples", reason="the manual uses every extra")

PAGES = [samples.ROOT / "README.md", *sorted(samples.ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
DASK_ADDRESS = "tcp://127.0.0.1:8786"
# What .ci/run does, and measurements that take minutes.
SKIPPED_COMMANDS = re.compile(r"pip install|\.venv/bin/pytest|python -m benchmarks")


class Terminal:
    """Runs commands in the current directory. A box runs on a free port until the next one."""

    def __init__(self):
        self.port = find_free_port()
        self.box = None

    def run_line(self, line):
        line = line.replace("ADDRESS", "127.0.0.1")
        program, *arguments = shlex.split(line, comments=True)
        assert program.endswith("outlierbox"), line
        if "|" in arguments:
            command = line.replace(program, f"{shlex.quote(sys.executable)} -m outlierbox", 1)
            subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True)
        elif arguments[0] == "serve" or arguments[-1].endswith(".xml"):
            self._start_box(arguments)
        else:
            if arguments[0] in ("status", "reset", "batches"):
                arguments += ["--port", str(self.port)]
            invoke_command(outlierbox, *arguments, input="y\n")

    def stop_box(self):
        if box := self.box:
            self.box = None
            send_ctrl_c(box)
            assert box.wait(TIMEOUT_SECONDS) == 0

    def _start_box(self, arguments):
        self.stop_box()
        log = Path("box.log")
        with log.open("wb") as file:
            command = [sys.executable, "-m", "outlierbox", *arguments, "--port", str(self.port)]
            self.box = subprocess.Popen(command, stderr=file, **NEW_CONSOLE_OPTIONS)
        wait_until(lambda: "serving" in log.read_text().lower() or self.box.poll() is not None)
        assert self.box.poll() is None, log.read_text()
        if "--save-bounds" in arguments:  # later blocks read the saved bounds
            with ob.Sender(self.port) as sender, ob.Receiver(self.port) as receiver:
                sender.send(samples.X)
                sender.trigger()
                receiver.receive(TIMEOUT_SECONDS)


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    terminal = Terminal()
    yield terminal
    terminal.stop_box()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, terminal, request, capsys):
    namespace = {"__name__": __name__}
    for language, indented in BLOCK.findall(page.read_text("utf-8")):
        text = textwrap.dedent(indented)
        commands = {"sh": text.splitlines(), "console": re.findall(r"^\$ (.*)", text, re.MULTILINE)}
        assert language, f"the code block has no language: {text}"
        if language == "python":
            samples.create_referenced_files(text)
            if DASK_ADDRESS in text:
                text = text.replace(
                    DASK_ADDRESS, request.getfixturevalue("dask_client").scheduler.address
                )
            capsys.readouterr()
            exec(text, namespace)
            if page.name == "README.md":
                expected_lines = re.findall(r"print\(.*\)  # (.*)", text)
                assert capsys.readouterr().out.splitlines() == expected_lines
        elif language == "toml":
            Path("block.toml").write_text(text, "utf-8")
            read_scenario("block.toml")
        for command_line in commands.get(language, []):
            line = command_line.split(" && ")[-1]  # the README's lines install first
            if line.strip() and not line.startswith("#") and not SKIPPED_COMMANDS.match(line):
                samples.create_referenced_files(line)
                terminal.run_line(line)
