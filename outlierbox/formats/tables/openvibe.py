"""The reader for OpenViBE feature files."""

from pathlib import Path
from typing import override

import numpy as np
import polars as pl

from ..._utils.types import BoolArray
from .. import openvibe
from ..column_roles import Role, infer_role_from_name
from .columns import METADATA_ROLES, ReadOptions
from .edits import CellEdits
from .frames import FrameReader, PartitionedFrame


class OpenvibeReader(FrameReader):
    """Every column but the metadata is a feature. Native output keeps discarded rows' events."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._file_frame = openvibe.read_features(path)
        fixed_roles = {
            index: role if role in METADATA_ROLES else Role.SIGNAL
            for index, role in enumerate(map(infer_role_from_name, self._file_frame.columns))
        }
        frame = PartitionedFrame.from_frame(self._file_frame)
        super().__init__(frame, options, fixed_roles=fixed_roles)

    @override
    def try_write_native(self, path: Path, keep: BoolArray, edits: CellEdits) -> bool:
        if path.suffix.lower() not in (".csv", ".ov"):
            return False
        columns = self._file_frame.get_columns()
        kept_rows = np.flatnonzero(keep)
        file_rows = self._get_file_rows()[kept_rows]
        for index, (offsets, values) in edits.compute_repairs(kept_rows).items():
            columns[index] = columns[index].cast(pl.Float64).scatter(file_rows[offsets], values)
        openvibe.write_features(pl.DataFrame(columns), path, self._include_event_rows(keep))
        return True
