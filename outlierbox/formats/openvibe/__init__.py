"""Read and write OpenViBE's files: feature vectors, stimulations, box settings and LDA."""

from typing import TYPE_CHECKING

from ..._utils.lazy_imports import make_lazy_attributes
from .detection import is_feature_file

if TYPE_CHECKING:
    from .events import read_stimulations
    from .features import read_features, write_features
    from .lda import read_lda, write_lda
    from .settings import BoxSettings, read_box_settings

__all__ = [
    "BoxSettings",
    "is_feature_file",
    "read_box_settings",
    "read_features",
    "read_lda",
    "read_stimulations",
    "write_features",
    "write_lda",
]

# Imported on first use, so that `is_feature_file` loads neither Polars nor pyzmq.
__getattr__, __dir__ = make_lazy_attributes(
    __name__,
    {
        "BoxSettings": ".settings",
        "read_box_settings": ".settings",
        "read_features": ".features",
        "read_lda": ".lda",
        "read_stimulations": ".events",
        "write_features": ".features",
        "write_lda": ".lda",
    },
)
