"""What the plots share: new Axes, ticks that do not collide, and a legend that hides nothing."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import offset_copy
from numpy.typing import ArrayLike

FIGURE_SIZE = (6.0, 4.2)  # inches
LONGEST_BAR = 1000  # the factor that an interval may reach from its estimate: more would flatten the plot

_MOST_LABELLED_POINTS = 7  # more labels would touch in a paper's column
# A log axis gets at least two labels, and few enough for a paper's column, if it is marked at:
_RANGE_FOR_DECADES = 100  # powers of ten, from this ratio of its ends,
_RANGE_FOR_1_3 = 15  # 1 and 3 times those, from this one,
_RANGE_FOR_1_2_5 = 5  # and 1, 2 and 5 times those, from this one. Below it, at even steps.
_LETTER_WIDTH = 0.33  # of a legend's letter, in font sizes, allowing the legend to be wider than its Axes
_SAMPLE_LETTERS = 10  # the width of the sample of a line in a legend
_ROOM_FOR_TICKS = 2.4  # in font sizes, with the padding around the x label
_MOST_COLUMNS = 3
_POINTS_AN_INCH = 72


def axes_or_new(ax: Axes | None) -> Axes:
    """The given Axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=FIGURE_SIZE, layout="constrained").add_subplot()


def mark_grid(axis: Axis, values: ArrayLike) -> None:
    """Put a tick at each value of a setting, if there are few."""
    grid = np.unique(values)
    if len(grid) <= _MOST_LABELLED_POINTS:
        axis.set_ticks(grid, [f"{value:.6g}" if value >= 100 else f"{value:.3g}" for value in grid])
        axis.set_minor_locator(ticker.NullLocator())


def mark_round_numbers(axis: Axis, *, integer: bool = False) -> None:
    """Label a few round numbers on a log axis. On a short range matplotlib labels minor ticks, which collide."""
    low, high = axis.get_view_interval()
    axis.set_minor_formatter(ticker.NullFormatter())
    if high >= _RANGE_FOR_DECADES * low:
        return
    if high >= _RANGE_FOR_1_3 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    elif high >= _RANGE_FOR_1_2_5 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(ticker.MaxNLocator(4, integer=integer))
    axis.set_major_formatter("{x:g}")


def add_grid_and_legend(ax: Axes, label_lines: float = 1) -> Axes:
    """A faint grid, and a legend where it hides nothing: below the x label, which is so many lines high."""
    ax.grid(alpha=0.25)
    font_size = matplotlib.rcParams["font.size"]
    drop = (_ROOM_FOR_TICKS + label_lines) * font_size
    below = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-drop, units="points")
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    longest_label = max(map(len, ax.get_legend_handles_labels()[1]), default=0)
    column_inches = (longest_label + _SAMPLE_LETTERS) * _LETTER_WIDTH * font_size / _POINTS_AN_INCH
    axes_inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    columns = min(max(int(axes_inches / column_inches), 1), _MOST_COLUMNS)
    ax.legend(fontsize="small", frameon=False, ncols=columns, **place)
    return ax
