"""The layout of a claim's figure."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_COLUMNS = 3
_PANEL_WIDTH = 4.3  # inches
_LEAST_WIDTH = 6


def panels(figure: Figure, count: int, height: float = 4.4) -> list[Axes]:
    """Size a figure for some plots, each ``height`` inches tall, and return their Axes."""
    columns = min(count, _MOST_COLUMNS)
    rows = math.ceil(count / _MOST_COLUMNS)
    figure.set_size_inches(max(_PANEL_WIDTH * columns, _LEAST_WIDTH), height * rows)
    return [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]
