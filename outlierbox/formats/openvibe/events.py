"""Read the stimulations of any OpenViBE file."""

from pathlib import Path

from ..._utils.errors import InputError, prefix_errors
from ..._utils.types import PathLike
from . import ov_file
from .csv_file import parse_event_cells, read_csv_table
from .streams import StimulationEvent

LEGACY_STIMULATION_HEADER = ["time (s)", "identifier", "duration"]


def read_stimulations(path: PathLike) -> list[StimulationEvent]:
    """Read the stimulations of an `.ov` file, or of a CSV file in the current or older layout.

    Parameters
    ----------
    path : str or Path
        A stimulation, signal or feature file.

    Returns
    -------
    list of (code, date, duration)
        Named tuples. `date` and `duration` are in seconds.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, or is a CSV file without event columns.
    """
    path = Path(path)
    with prefix_errors(path):
        if path.suffix.lower() == ".ov":
            _, stimulations = ov_file.read_all_streams(path)
            return stimulations
        table = read_csv_table(path)
        if table.lowercase_header == LEGACY_STIMULATION_HEADER:
            return [
                parse_event_cells([code, date, duration], line_number)[0]
                for date, code, duration, line_number in table.cells.iter_rows()
            ]
        if not table.has_events:
            raise InputError("the file has no columns for stimulations")
        return table.parse_stimulations()
