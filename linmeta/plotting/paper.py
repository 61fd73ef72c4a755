"""Figures at the size of a paper's column."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from linmeta.core.parameters import check_choice, check_number

_STYLE: dict[Any, Any] = {
    "font.family": "STIXGeneral",  # a Times that comes with matplotlib, as the conferences' templates have
    "mathtext.fontset": "stix",
    "font.size": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "axes.linewidth": 0.6,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.bbox": "standard",  # cropping would change the width
    "savefig.dpi": 300,
}


@contextmanager
def paper_figure(path: str | os.PathLike[str], *, width: float = 3.25, height: float | None = None) -> Iterator[Axes]:
    """Axes for a figure in a paper, which is saved when the block ends. Include it unscaled: its text is 8 or 9 points.

    Parameters
    ----------
    path : path-like
        Usually a PDF file.
    width : float
        In inches. A column of ICML is 3.25 wide, and a page of NeurIPS 5.5.
    height : float, optional
        By default 0.85 of the width.

    Examples
    --------
    >>> with paper_figure("error.pdf") as ax:
    ...     plot_error(table, "t", ax=ax)
    """
    path = Path(path).expanduser()
    check_choice("The file's suffix", path.suffix[1:].lower(), FigureCanvasBase.get_supported_filetypes())
    width = check_number("width", width, 1, 50)
    height = 0.85 * width if height is None else check_number("height", height, 1, 50)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure.add_subplot()
        figure.draw_without_rendering()  # a label that cannot be drawn must not cost an earlier file
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
