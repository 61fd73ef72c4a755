"""A formula in LaTeX."""

import re
from collections.abc import Callable

import sympy
from sympy.core.alphabets import greeks

from linmeta.stats.formulas import names_in

# A Latin or Greek letter with an optional subscript, such as t, c1 or lambda_r. Any other name is a word.
_LETTER = re.compile(rf"([a-z]|{'|'.join(greeks)})(\d*|_[a-z0-9])", re.IGNORECASE | re.ASCII)


def _upright(word: str) -> str:
    return r"\mathrm{" + word.replace("_", r"\_") + "}"


def formula_in_latex(formula: sympy.Expr, word_in_latex: Callable[[str], str] = _upright) -> str:
    """SymPy would pass a name through unescaped, and read the end of "term" as a font. So words are set apart."""
    words = {sympy.Symbol(name): word_in_latex(name) for name in names_in(formula) if not _LETTER.fullmatch(name)}
    return str(sympy.latex(formula, symbol_names=words))
