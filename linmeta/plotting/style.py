"""One colour, marker and line for each estimator, told apart with colour blindness and in grey."""

import zlib
from collections.abc import Iterable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

# Colours from the palettes of Okabe and Ito, and of Paul Tol.
_OURS = {
    "AltMinGD": ("#CC79A7", "s", "--"),
    "AltMinGDS": ("#56B4E9", "P", "--"),
    "AltMin": ("#0072B2", "o", "-"),
    "MoM": ("#D55E00", "v", ":"),
    "MoM2": ("#E69F00", "^", ":"),
    "BMGD": ("#009E73", "D", "-."),
    "VarPro": ("#332288", "X", "-."),
    "EmpiricalBayes": ("#000000", "*", "-"),
    "SubspaceMixture": ("#661100", "H", "-"),
}
_OTHERS = [
    ("#882255", "<", "-"),
    ("#117733", ">", "--"),
    ("#999933", "p", "-."),
    ("#44AA99", "h", ":"),
    ("#AA4499", "d", "-"),
    ("#666666", "x", "--"),
    ("#CC6677", "+", "-."),
    ("#6699CC", "1", ":"),
]
_LETTER_WIDTH = 0.33  # of a legend's letter, in font sizes, allowing the legend to be wider than its Axes
_SAMPLE_LETTERS = 10


def styles(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """Line properties for each name. A name keeps its own from figure to figure, unless two names clash."""
    chosen: dict[Any, tuple[str, str, str]] = {}
    for name in sorted(set(names), key=str):
        start = zlib.crc32(str(name).encode()) % len(_OTHERS)
        own = _OURS.get(str(name).replace("-", ""))
        options = ([own] if own else []) + _OTHERS[start:] + _OTHERS[:start]
        chosen[name] = next((option for option in options if option not in chosen.values()), options[0])
    return {name: dict(zip(("color", "marker", "linestyle"), own, strict=True)) for name, own in chosen.items()}


def axes_or_new(ax: Axes | None) -> Axes:
    """The given Axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6.0, 4.2), layout="constrained").add_subplot()


def plain(text: Any) -> str:
    """Text that matplotlib shows as it is: not as mathematics, and not hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def legend(ax: Axes) -> None:
    """A legend below the plot, where it hides nothing."""
    longest = max(map(len, ax.get_legend_handles_labels()[1]), default=0)
    below = offset_copy(
        ax.transAxes, ax.get_figure(root=True), y=-3.4 * matplotlib.rcParams["font.size"], units="points"
    )
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    # A column of the legend takes its longest label and a sample of its line.
    inches = (longest + _SAMPLE_LETTERS) * _LETTER_WIDTH * matplotlib.rcParams["font.size"] / 72
    available = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    ax.legend(fontsize="small", frameon=False, ncols=min(max(int(available / inches), 1), 3), **place)
