import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import outlierbox as ob
from tests.support.boxes import wait_until

DIRECTORY = Path(__file__).resolve().parents[1] / "examples/pipeline"
SUBJECTS = ["S01", "S02"]
ONLINE_VECTOR_COUNT = 8


@pytest.fixture
def start_program(tmp_path):
    """Start a program of the example, with a box. Return it, and a function to read its output."""
    with ob.Box(port=0, then_gate=True, names=["C3", "Cz", "C4"]) as box, ExitStack() as exit_stack:

        def start_process(name, *arguments):
            command = [sys.executable, DIRECTORY / name, *arguments, "--port", str(box.port)]
            output_path = tmp_path / "-".join([name, *arguments])
            with output_path.open("wb") as output_file:
                process = subprocess.Popen(command, cwd=tmp_path, stdout=output_file)
            exit_stack.enter_context(process)
            exit_stack.callback(process.kill)
            return process, output_path.read_text

        yield start_process


def test_each_classifier_gets_only_its_own_subject(start_program):
    _, read_trainer = start_program("trainer.py")
    classifier_readers = [start_program("classifier.py", subject)[1] for subject in SUBJECTS]
    for subject in SUBJECTS:
        recorder, read_recorder = start_program("recorder.py", subject, "calibrate")
        assert recorder.wait() == 0
        assert 500 < int(re.search(r"kept (\d+) of 640", read_recorder())[1]) < 620
    wait_until(lambda: re.findall(r"(\w+): trained", read_trainer()) == SUBJECTS)
    wait_until(lambda: all("waiting" in read_output() for read_output in classifier_readers))

    for subject in SUBJECTS:
        seconds = str(ONLINE_VECTOR_COUNT / 16)
        assert start_program("recorder.py", subject, "online", "--seconds", seconds)[0].wait() == 0

    wait_until(lambda: classifier_readers[-1]().count("\n") > ONLINE_VECTOR_COUNT)
    for read_output in classifier_readers:
        decisions = read_output().splitlines()[1:]
        assert len(decisions) == ONLINE_VECTOR_COUNT
        # Another subject's limits would drop every vector.
        assert sum("predicted left, cue left" in decision for decision in decisions) >= 4
