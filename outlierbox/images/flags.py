"""A flag: one metric of one image or box that is outside its bounds."""

from dataclasses import dataclass
from typing import Literal

from .._utils.formatting import format_range_violation
from ..core.labels import Label
from ..core.table import ColumnName

# An image index, preceded by a data set index if there are several, and followed by a box index
# for a box.
type ItemKey = int | tuple[int, ...]

# For each metric, the reason for a low value and the reason for a high value.
REASONS_BY_METRIC: dict[ColumnName, tuple[str, str]] = {
    **dict.fromkeys(
        ["mean", "brightness", "darkness", "highlights", "shadows"], ("too dark", "too bright")
    ),
    **dict.fromkeys(["std", "var", "contrast"], ("low contrast", "high contrast")),
    **dict.fromkeys(["width", "height", "size"], ("odd size", "odd size")),
    **dict.fromkeys(
        ["offset_x", "offset_y", "distance_center", "distance_edge"],
        ("odd position", "odd position"),
    ),
    **dict.fromkeys(["skew", "kurtosis"], ("odd tones", "odd tones")),
    **dict.fromkeys(["blur", "softness"], ("unusually crisp", "blurred")),
    **dict.fromkeys(["noise", "grain"], ("unusually smooth", "noisy")),
    "aspect_ratio": ("odd shape", "odd shape"),
    "variation": ("blank or faint", "high contrast"),
    "entropy": ("few tones", "many tones"),
    "missing": ("few missing values", "missing values"),
    "zeros": ("little pure black", "much pure black"),
    "sharpness": ("blurred", "noisy or busy"),
    "channels": ("odd channel count", "odd channel count"),
    "depth": ("odd bit depth", "odd bit depth"),
    "mislabelled": ("label in doubt", "label in doubt"),
}
DEFAULT_REASONS = ("unusual", "unusual")


@dataclass(frozen=True, slots=True)
class Flag:
    """One metric value outside its bounds.

    Attributes
    ----------
    image : int or tuple of int
        The image index, or `(dataset_index, image_index)` if there are several data sets.
    box : int or None
        The index of the box within its image, or None for a flag on the whole image.
    label : str, int, float or None
        The class of the image or box.
    metric : str or int
        The name of the metric, or the column index in a table without names.
    value : float
        The measured value.
    bound : float
        The bound that `value` violates.
    side : {"low", "high"}
        Whether `bound` is the lower or the upper bound.
    """

    image: ItemKey
    box: int | None
    label: Label | None
    metric: ColumnName
    value: float
    bound: float
    side: Literal["low", "high"]

    @property
    def key(self) -> ItemKey:
        """The key of the flagged item: `image`, followed by `box` for a box."""
        if self.box is None:
            return self.image
        return (*self.image, self.box) if isinstance(self.image, tuple) else (self.image, self.box)

    @property
    def reason(self) -> str:
        """The category of the defect, such as "too dark"."""
        low_reason, high_reason = REASONS_BY_METRIC.get(self.metric, DEFAULT_REASONS)
        return high_reason if self.side == "high" else low_reason

    @property
    def severity(self) -> tuple[float, float]:
        """A sort key: the relative distance of `value` from `bound`, then the absolute distance."""
        distance = abs(self.value - self.bound)
        return distance / (abs(self.value) + abs(self.bound)), distance

    @property
    def description(self) -> str:
        """The violation as text, such as "highlights = 12 is below 70"."""
        # At least three significant digits, and enough to avoid an exponent.
        digit_count = max(len(f"{abs(number):.0f}") for number in (100, self.value, self.bound))
        return format_range_violation(self.metric, self.value, self.bound, self.bound, digit_count)
