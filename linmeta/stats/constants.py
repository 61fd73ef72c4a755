"""A formula's unknown constants, fitted by least squares to the logarithms of the errors."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sympy
from scipy import optimize

from linmeta.core.arrays import Array
from linmeta.stats.formulas import Variables, evaluate, names_in

_FACTORS_TRIED = 10.0 ** np.array(sorted(range(-9, 10), key=abs))  # ties go to the value nearest 1
_EXPONENTS_TRIED = np.array(sorted(np.linspace(-2, 2, 9), key=abs))
_STEP = 1e-30  # a complex step has no cancellation, so it can be this small
_UNDEFINED = 1e3  # the misfit of a setting at which the formula has no logarithm
_NEGLIGIBLE = 1e-6  # in the logarithm of the formula


@dataclass(frozen=True)
class Fit:
    """The formula times ``exp(log_scale)`` is nearest to the errors at these values of its constants."""

    values: Array
    log_scale: float
    logs: Array  # of the scaled formula, at each point
    jacobian: Array  # of ``logs``: a column for each constant, and one for the scale if no constant sets it
    is_free: Array  # which columns are not held at zero


class Model:
    """A formula with constants. One that stands in an exponent is any number, and the others are not negative.

    Parameters
    ----------
    formula : sympy.Expr
    constants : iterable of str
    free_terms : bool
        If no constant is named, give the terms of each sum hidden weights, as a bound up to constants allows.
    """

    def __init__(self, formula: sympy.Expr, constants: Iterable[str] = (), free_terms: bool = False) -> None:
        self.formula = formula
        self.named = list(dict.fromkeys(map(str, [constants] if isinstance(constants, str) else constants)))
        if unused := [name for name in self.named if name not in names_in(formula)]:
            raise ValueError(f"The constant {unused[0]!r} does not appear in the formula {formula}.")
        self.variables = [name for name in names_in(formula) if name not in self.named]
        self.constants = self.named.copy()
        self.expression = self._with_weights(formula) if free_terms and not self.named else formula
        in_exponents = names_in(*(power.exp for power in formula.atoms(sympy.Pow)))
        self.is_exponent = np.array([name in in_exponents for name in self.constants], dtype=bool)
        self.guess = np.where(self.is_exponent, 0.0, 1.0)

    def _with_weights(self, node: sympy.Expr) -> sympy.Expr:
        if node.is_Mul:
            return sympy.Mul(*map(self._with_weights, node.args))
        if node.is_Pow and node.exp.is_positive:
            return self._with_weights(node.base) ** node.exp
        if not node.is_Add or any(term.could_extract_minus_sign() for term in node.args):
            return node
        terms = [self._with_weights(term) for term in node.args]
        weights = [f"weight {len(self.constants) + at}" for at in range(1, len(terms))]
        self.constants += weights
        return sympy.Add(terms[0], *(sympy.Symbol(name) * term for name, term in zip(weights, terms[1:], strict=True)))

    def logs(self, variables: Variables, values: Array, count: int) -> Array:
        """The formula's logarithm at ``count`` entries of the variables."""
        constants = dict(zip(self.constants, values, strict=True))
        with np.errstate(all="ignore"):
            return np.broadcast_to(np.log(evaluate(self.expression, {**variables, **constants})), count)

    def undefined_at(self, setting: str) -> ValueError:
        return ValueError(
            f"The formula {self.formula} must be positive and finite, and at {setting} it is not. "
            "Leave such settings out with where=."
        )

    def fit(self, variables: Variables, point: Array, levels: Array, used: Array, start: Array | None = None) -> Fit:
        """Fit to ``levels``, the logarithms of the errors at each point, on the points that are ``used``.

        Where a point has several entries of the variables, the formula counts by its geometric mean.
        """
        counts = np.bincount(point)

        def logs(values: Array) -> Array:
            return np.bincount(point, self.logs(variables, values, len(point))) / counts

        def derivatives(values: Array) -> Array:
            stepped = (self.logs(variables, values + 1j * _STEP * unit, len(point)) for unit in np.eye(len(values)))
            columns = [np.bincount(point, own.imag) / counts / _STEP for own in stepped]
            return np.nan_to_num(np.reshape(columns, (len(values), len(counts))).T)

        def misfit(values: Array, scaled: bool) -> Array:
            own = (logs(values) - levels)[used]
            if not np.isfinite(own).all():
                return np.full(len(own), _UNDEFINED)
            return np.asarray(own - scaled * own.mean())

        def slopes(values: Array, scaled: bool) -> Array:
            own = derivatives(values)[used]
            return np.asarray(own - scaled * own.mean(axis=0))

        values = self.guess.copy() if start is None else start
        if start is None:  # a coarse search first, since terms can differ by orders of magnitude
            for at in [*range(len(values))] * 2:
                tried = _EXPONENTS_TRIED if self.is_exponent[at] else _FACTORS_TRIED
                options = np.where(np.arange(len(values)) == at, tried[:, None], values)
                values = min(options, key=lambda option: round(float(np.linalg.norm(misfit(option, True))), 9))
        scaled = not self.constants or not _spans_a_constant(derivatives(values)[used])
        if self.constants:
            units = np.where(self.is_exponent, 1.0, values)
            solution = optimize.least_squares(
                lambda relative: misfit(relative * units, scaled),
                values / units,
                lambda relative: slopes(relative * units, scaled) * units,
                bounds=(np.where(self.is_exponent, -np.inf, 0), np.inf),
                x_scale="jac",
                xtol=1e-14,
                gtol=1e-12,
            )
            values = solution.x * units
        jacobian = derivatives(values)
        is_free = self.is_exponent | (np.abs(jacobian[used] * values).max(axis=0) > _NEGLIGIBLE)
        if not scaled:
            return Fit(values, 0.0, logs(values), jacobian, is_free)
        gaps = (levels - logs(values))[used]
        log_scale = float(gaps.mean()) if np.isfinite(gaps).all() else 0.0
        jacobian = np.column_stack([jacobian, np.ones(len(counts))])
        return Fit(values, log_scale, logs(values) + log_scale, jacobian, np.append(is_free, True))


def solver(design: Array, used: Array) -> Array:
    """The matrix that takes values at all points to their least-squares coefficients on those that are used."""
    norms = np.linalg.norm(design[used], axis=0)
    norms[norms == 0] = 1
    weights = np.zeros(design.shape[::-1])
    weights[:, used] = np.linalg.pinv(design[used] / norms, rcond=1e-10) / norms[:, None]
    return weights


def _spans_a_constant(jacobian: Array) -> bool:
    """Whether the constants can rescale the whole formula."""
    ones = np.ones(len(jacobian))
    return bool(np.abs(jacobian @ (solver(jacobian, ones > 0) @ ones) - 1).max() < 1e-10)
