"""The paths of a run's output files."""

import tempfile
from collections.abc import Sequence
from datetime import datetime
from itertools import product
from pathlib import Path

from ..._utils.errors import InputError
from ..._utils.filesystem import check_writable, is_same_file
from ..._utils.types import PathLike
from ..config import OutputSettings


def get_training_output_paths(settings: OutputSettings) -> dict[str, Path]:
    """Return the files that training writes, keyed as under `files` in the JSON output."""
    file_names = {"model": "model.json", "bounds": "bounds.json", "methods": "methods.txt"}
    if settings.report:
        file_names["report"] = "report.html"
    if settings.openvibe:
        file_names["openvibe"] = "openvibe-lda.cfg"
    return {key: Path(settings.folder, name) for key, name in file_names.items()}


def prepare_output_directory(
    directory: Path, output_paths: Sequence[Path], input_paths: Sequence[PathLike]
) -> None:
    """Create `directory`, and check before the session that `output_paths` can be written."""
    for output_path, input_path in product(output_paths, input_paths):
        if is_same_file(output_path, input_path):
            raise InputError(
                f"{output_path} is an input, and would be overwritten; use another output directory"
            )
    directory.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from None
    for output_path in output_paths:
        check_writable(output_path)


def make_timestamped_path(directory: Path, stem: str, suffix: str) -> Path:
    """Return an unused path with the local date and time, so that no live data is overwritten."""
    timestamped_stem = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    path = directory / f"{timestamped_stem}{suffix}"
    collision_count = 0
    while path.exists():
        collision_count += 1
        path = directory / f"{timestamped_stem}-{collision_count}{suffix}"
    return path
