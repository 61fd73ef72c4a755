"""A law's formula as a label."""

import sympy

from linmeta.plotting.labels import plain
from linmeta.stats.formulas import names_in
from linmeta.stats.typesetting import formula_in_latex


def label_of_formula(formula: sympy.Expr) -> str:
    """The formula typeset for matplotlib, or as text if a name has characters that its mathematics cannot show."""
    if not all(name.isascii() and name.isidentifier() for name in names_in(formula)):
        return plain(formula)
    return f"${formula_in_latex(formula)}$"
