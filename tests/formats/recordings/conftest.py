import pytest

pytest.importorskip("edfio")

from tests.support.recording_files import WRITERS_BY_FILE_NAME


@pytest.fixture
def write_recording(tmp_path):
    """Write the simulated recording in the format of `file_name`, and return its path."""

    def write(file_name, **options):
        path = tmp_path / file_name
        WRITERS_BY_FILE_NAME[file_name](path, **options)
        return path

    return write
