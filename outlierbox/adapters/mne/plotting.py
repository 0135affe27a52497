"""The figure of a `RejectLog`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.errors import InvalidParameterError
from ..._utils.formatting import DISPLAY_UNITS
from ..._utils.optional_dependencies import require_extra

with require_extra("eeg"):
    import matplotlib.pyplot as plt
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

if TYPE_CHECKING:
    from .reject_log import DroppedSignal, RejectLog

# In the order of `ChannelLabel`, then the other channels of a dropped epoch. They remain distinct
# with colour-blindness.
COLORS = {"good": "#f2f2f2", "bad": "#d55e00", "interpolated": "#0072b2", "dropped": "#f6d5bd"}
LIMIT_COLOR = "#d6e9dc"
MAX_CHANNEL_TICKS = 64
MAX_SIGNAL_COUNT = 12
SIGNAL_COLUMN_COUNT = 4


def plot_reject_log(log: RejectLog, orientation: str, show: bool, ax: Any) -> Any:
    """Implement `RejectLog.plot`."""
    if orientation not in ("vertical", "horizontal"):
        problem = f"must be 'vertical' or 'horizontal', got {orientation!r}"
        raise InvalidParameterError("orientation", problem)
    # Channel names are plain text, even if they contain "$".
    with plt.rc_context({"text.parse_math": False}):
        if ax is None:
            ax = _create_figure(log)
        _draw_labels(ax, log, is_vertical=orientation == "vertical")
    if show:
        plt.show()
    return ax.get_figure(root=True)


def _create_figure(log: RejectLog) -> Any:
    """Create a figure that shows the dropped signals, and return the empty axes above them."""
    signals = [signal for signal in log.dropped_signals if log.bad_epochs[signal.row]]
    shown_count = min(len(signals), MAX_SIGNAL_COUNT)
    row_count = math.ceil(shown_count / SIGNAL_COLUMN_COUNT)
    heights = [7, 0.4 + 1.7 * row_count]
    figure = plt.figure(figsize=(12, sum(heights)), layout="constrained")
    if not signals:
        return figure.subplots()
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    bottom.suptitle(
        f"The worst channel in {shown_count} of {np.count_nonzero(log.bad_epochs)} dropped epochs; "
        "the band is its amplitude limit"
    )
    bottom.supxlabel("Time (s)", fontsize="medium")
    for position, index in enumerate(np.linspace(0, len(signals) - 1, shown_count).astype(int)):
        ax = bottom.add_subplot(row_count, SIGNAL_COLUMN_COUNT, position + 1)
        _draw_signal(ax, log, signals[index])
    return top.subplots()


def _draw_labels(ax: Any, log: RejectLog, is_vertical: bool) -> None:
    columns = np.flatnonzero(~np.isnan(log.labels).all(axis=0))
    image = log.labels[:, columns]
    image[np.asarray(log.bad_epochs, bool)[:, None] & (image != 1)] = list(COLORS).index("dropped")
    ax.imshow(
        image if is_vertical else image.T,
        cmap=ListedColormap(list(COLORS.values())),
        vmin=0,
        vmax=len(COLORS) - 1,
        aspect="auto",
        interpolation="nearest",
    )
    channel_axis, epoch_axis = (ax.xaxis, ax.yaxis) if is_vertical else (ax.yaxis, ax.xaxis)
    ticks = range(0, len(columns), math.ceil(len(columns) / MAX_CHANNEL_TICKS))
    names = [log.ch_names[columns[tick]] for tick in ticks]
    channel_axis.set_ticks(ticks, names, fontsize=7, rotation=90 if is_vertical else 0)
    channel_axis.set_label_text("Channel")
    # Epochs are numbered as in `drop_log` and `to_pandas`.
    tick_values = MaxNLocator(integer=True).tick_values(0, len(image) - 1)
    rows = np.intersect1d(tick_values, np.arange(len(image))).astype(int)
    epoch_axis.set_ticks(rows, log.selection[rows])
    epoch_axis.set_label_text("Epoch")
    ax.set_title(
        f"Kept {len(image) - np.count_nonzero(log.bad_epochs)} of {len(image)}", loc="left"
    )
    handles = [Patch(color=color, label=label) for label, color in COLORS.items()]
    ax.legend(handles=handles, ncols=4, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)


def _draw_signal(ax: Any, log: RejectLog, signal: DroppedSignal) -> None:
    unit, scale = DISPLAY_UNITS.get(signal.unit, (signal.unit, 1))
    values = scale * np.ma.masked_invalid(signal.values)
    cause = log.causes[signal.row]
    limit = scale * (signal.low if cause == "flat" else signal.high)
    if values.count() and math.isfinite(limit):
        if log.epoch_measure == "peak":
            ax.axhspan(-limit, limit, color=LIMIT_COLOR)
        else:
            midrange = (values.min() + values.max()) / 2
            ax.axhspan(midrange - limit / 2, midrange + limit / 2, color=LIMIT_COLOR)
    ax.plot(log.times, values, color=COLORS["bad"], linewidth=0.8)
    ax.set_title(f"Epoch {log.selection[signal.row]}, {signal.channel}: {cause}", fontsize=9)
    ax.set_ylabel(unit, fontsize=8)
    ax.tick_params(labelsize=8)
