"""Reject and interpolate MNE's `Epochs`, with the interface of autoreject."""

from .reject_log import RejectLog
from .rejector import EpochRejector, drop_outliers

__all__ = ["EpochRejector", "RejectLog", "drop_outliers"]
