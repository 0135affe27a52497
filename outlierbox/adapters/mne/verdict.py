"""The verdict on MNE's `Epochs`, with the findings that need the signal."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, fields, replace
from typing import Any, override

import numpy as np

from ..._utils.formatting import format_list
from ..._utils.types import BoolArray
from ...core import Summary, Verdict
from .eye_artifacts import find_eye_artifacts


@dataclass(frozen=True, repr=False, eq=False)
class EpochVerdict(Verdict):
    """A verdict whose summary names the bad channels, and blames no electrode for eye artifacts.

    Attributes
    ----------
    is_eye_artifact : ndarray of bool, shape (epoch_count, channel_count)
    bad_channels : mapping of str to str
        The cause for each channel that is faulty throughout.
    ignored_channels : set of str
        The fitted channels that these epochs mark as bad, and that were not evaluated.
    """

    is_eye_artifact: BoolArray = field(kw_only=True)
    bad_channels: Mapping[str, str] = field(kw_only=True)
    ignored_channels: Set[str] = field(kw_only=True)

    @override
    def summary(self) -> Summary:
        summary = super().summary()
        warnings = [
            f"Channel {format_list([name])} is {cause} throughout, and is treated as bad."
            for name, cause in self.bad_channels.items()
        ]
        bad_columns = []
        # The summary's first warnings are those of its bad columns.
        for column, warning in zip(summary.bad_columns, summary.warnings, strict=False):
            index = list(self.table.names).index(column.name)
            eye_artifact_count = np.count_nonzero(self.is_eye_artifact[:, index])
            if 2 * eye_artifact_count > np.count_nonzero(self.faults().column == index):
                warnings.append(
                    f"Eye artifacts exceed the limit of {format_list([column.name])} in "
                    f"{eye_artifact_count:,} epochs. To keep those, remove the artifacts first, "
                    "with ICA or EOG regression."
                )
            else:
                bad_columns.append(column)
                warnings.append(warning)
        warnings += summary.warnings[len(summary.bad_columns) :]
        return replace(summary, warnings=warnings, bad_columns=bad_columns)


def extend_verdict(
    epochs: Any,
    verdict: Verdict,
    bad_channels: Mapping[str, str],
    ignored_channels: Set[str] = frozenset(),
) -> EpochVerdict:
    """Return `verdict`, which has one row per epoch of `epochs`, as an `EpochVerdict`."""
    return EpochVerdict(
        **{field.name: getattr(verdict, field.name) for field in fields(verdict)},
        is_eye_artifact=find_eye_artifacts(epochs, verdict),
        bad_channels=bad_channels,
        ignored_channels=ignored_channels,
    )
