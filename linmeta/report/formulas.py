"""Formulas as pictures, so that the report needs no script, font or network to typeset them."""

import base64
import io

import matplotlib
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image


def typeset(latex: str) -> str:
    """An SVG of the formula, in base 64. It raises a ValueError if matplotlib's mathtext cannot read the LaTeX."""
    image = io.BytesIO()
    displayed = latex.replace(r"\frac", r"\dfrac")
    with matplotlib.rc_context({"savefig.transparent": True, "svg.fonttype": "path"}):
        math_to_image(f"${displayed}$", image, prop=FontProperties(size=12, math_fontfamily="cm"), format="svg")
    return base64.b64encode(image.getvalue()).decode()
