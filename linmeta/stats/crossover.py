"""Where the two terms of a fitted law are equal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy
from scipy import optimize

from linmeta.core.arrays import Array
from linmeta.stats.formulas import evaluate, names_in
from linmeta.stats.verdicts import Interval

_SEARCHED = np.linspace(-50, 50, 1001)  # logarithms of the variable
_STEP = 1e-20  # complex, so it has no cancellation


@dataclass(frozen=True, repr=False)
class Crossover:
    """Two terms are equal where ``variable = estimate * unit``.

    Attributes
    ----------
    variable : str
    estimate : float
    interval : (float, float)
        At 95% confidence.
    unit : sympy.Expr
        In the other variables. It is 1 if the crossover depends on none.
    """

    variable: str
    estimate: float
    interval: Interval
    unit: sympy.Expr

    @property
    def formula(self) -> sympy.Expr:
        return sympy.Float(self.estimate, 3) * self.unit

    def __repr__(self) -> str:
        return f"{self.variable} = {self.formula} [{self.interval[0]:.3g}, {self.interval[1]:.3g}]"


def locate(
    formula: sympy.Expr, constants: Mapping[str, float], variable: str, at: Mapping[str, float]
) -> tuple[float, sympy.Expr, Array]:
    """The crossover's coefficient, its unit, and the derivative of its logarithm by each constant."""
    if unknown := [name for name in (variable, *at) if name not in names_in(formula) or name in constants]:
        raise ValueError(f"{unknown[0]!r} is no variable of the formula {formula}.")
    positive = {symbol: sympy.Symbol(symbol.name, positive=True) for symbol in formula.free_symbols}
    first, second = _two_terms(formula)
    balance = (first / second).subs({sympy.Symbol(name): float(value) for name, value in at.items()}).xreplace(positive)
    x = positive[sympy.Symbol(variable)]
    if not balance.has(x):
        raise ValueError(f"The ratio of the two terms does not depend on {variable!r}.")
    others = [symbol for symbol in balance.free_symbols if symbol != x and symbol.name not in constants]
    unit = sympy.Integer(1)
    if others:
        balance, rest = balance.as_independent(*others, as_Add=False)
        power = sympy.simplify(x * balance.diff(x) / balance)
        if rest.has(x) or not power.is_number:
            raise ValueError(f"This crossover has no closed form. Give values for {sorted(map(str, others))}.")
        values = {symbol: constants[symbol.name] for symbol in rest.free_symbols if symbol.name in constants}
        unit = (rest.subs(values) ** (-1 / power)).xreplace({own: plain for plain, own in positive.items()})

    def gap(log_x: Array | complex, values: Array) -> Array:
        with np.errstate(all="ignore"):
            named = dict(zip(constants, values, strict=True)) | {variable: np.exp(log_x)}
            return np.asarray(np.log(evaluate(balance, named)))

    fitted = np.array(list(constants.values()))
    signs = np.sign(gap(_SEARCHED, fitted))
    changes = np.flatnonzero((signs[:-1] * signs[1:] < 0) | (signs[:-1] == 0))
    if not len(changes):
        raise ValueError(f"The two terms are equal at no value of {variable!r}.")
    root = optimize.brentq(gap, *_SEARCHED[changes[-1] : changes[-1] + 2], args=(fitted,))
    by_constant = np.array([gap(root, fitted + 1j * _STEP * step).imag for step in np.eye(len(fitted))])
    return math.exp(root), unit, -by_constant / gap(root + 1j * _STEP, fitted).imag


def _two_terms(formula: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
    """Of the outermost sum, maximum or minimum."""
    level = [formula]
    while level:
        sums = [node for node in level if isinstance(node, sympy.Add | sympy.Max | sympy.Min)]
        sums = [node for node in sums if not any(term.could_extract_minus_sign() for term in node.args)]
        if len(sums) == 1 and len(sums[0].args) == 2:
            return sums[0].args[0], sums[0].args[1]
        level = [] if sums else [part for node in level if node.is_Mul or node.is_Pow for part in node.args]
    raise ValueError(f"A crossover needs one sum of two terms; the formula is {formula}.")
