"""Outlier and duplicate detection for image data sets.

Each image is reduced to one row of metrics, and the rules of `outlierbox.core` evaluate that table.
"""

from .._utils.optional_dependencies import require_extra

with require_extra("images"):
    import PIL.Image  # noqa: F401

from .detector import Outliers
from .duplicates import CopyGroup
from .flags import Flag
from .metrics.names import GROUPS, METRICS
from .pipeline import image_stats
from .result import ImageResult
from .stats import ImageStats

__all__ = [
    "GROUPS",
    "METRICS",
    "CopyGroup",
    "Flag",
    "ImageResult",
    "ImageStats",
    "Outliers",
    "image_stats",
]
