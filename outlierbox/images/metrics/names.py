"""The names of the metrics and of their groups. docs/images.md defines each metric."""

from collections.abc import Iterable

from ..._utils.errors import InputError, InvalidParameterError

PIXEL_METRICS = ("mean", "std", "var", "skew", "kurtosis", "entropy", "missing", "zeros")
VISUAL_METRICS = ("brightness", "darkness", "contrast", "sharpness")
DIMENSION_METRICS = (
    "width",
    "height",
    "size",
    "aspect_ratio",
    "channels",
    "depth",
    "offset_x",
    "offset_y",
    "distance_center",
    "distance_edge",
)
QUALITY_METRICS = ("highlights", "shadows", "variation", "blur", "softness", "noise", "grain")
DATAEVAL_METRICS = PIXEL_METRICS + VISUAL_METRICS + DIMENSION_METRICS

METRICS = DATAEVAL_METRICS + QUALITY_METRICS
"""The name of every metric."""

GROUPS = {
    "pixel": PIXEL_METRICS,
    "visual": VISUAL_METRICS,
    "dimension": DIMENSION_METRICS,
    "quality": QUALITY_METRICS,
    "dataeval": DATAEVAL_METRICS,
    "all": METRICS,
}
"""The metric names that each group name stands for."""


def expand_metric_names(metrics: str | Iterable[str]) -> list[str]:
    """Return unique lower-case metric names, with each group replaced by its members."""
    names: list[str] = []
    for requested_name in [metrics] if isinstance(metrics, str) else metrics:
        name = str(requested_name).strip().lower()
        if name not in METRICS and name not in GROUPS:
            raise InputError(
                f"there is no metric {requested_name!r}; the metrics are {', '.join(METRICS)}, "
                f"and the groups {', '.join(GROUPS)}"
            )
        names += GROUPS.get(name, [name])
    if not names:
        raise InvalidParameterError("metrics", "must name at least one metric")
    return list(dict.fromkeys(names))
