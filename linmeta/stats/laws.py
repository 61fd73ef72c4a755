"""Whether a table follows a formula in several variables, which of several it follows best, and its exponents."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import sympy

from linmeta.stats import tables
from linmeta.stats.constants import Model
from linmeta.stats.failures import missing_trials
from linmeta.stats.formulas import Conditions, Formula, are_met, names_in, parse, parse_conditions
from linmeta.stats.intervals import t_quantile
from linmeta.stats.law import Law, describe
from linmeta.stats.observations import observe
from linmeta.stats.rates import Side
from linmeta.stats.ratios import Rule, judge_ratios
from linmeta.stats.summaries import Summary


def check_law(
    table: pd.DataFrame,
    formula: Formula,
    estimator: Hashable = None,
    *,
    constants: Iterable[str] = (),
    side: Side = "both",
    where: Conditions = None,
    of: Summary | None = None,
    logs: float = 0,
    tolerance: float = 0.05,
    slack: float = 1.5,
    toward: Mapping[str, float] | None = None,
    metric: str = "error",
    floor: float = 1e-9,
    ceiling: tables.Ceiling = "auto",
) -> Law:
    r"""Check that :math:`\text{error} = C f(x_1, \dots, x_k)` for some C, in all variables at once.

    The errors at each setting are summarised and divided by the formula, and a plane is fitted to this ratio on
    log axes. Across each variable's range the plane may drift by 25%, or by ``tolerance`` in the exponent if that
    is more. Each setting may stray from the plane by the factor ``slack``. The law holds if every 95% interval
    lies inside its allowance, and is violated if one lies wholly outside after Bonferroni's correction.

    Parameters
    ----------
    table : DataFrame
        From `sweep`, or any with the formula's variables, ``metric`` and ``trial``. A variable may be measured
        anew in each trial. A setting that varies and is not in the formula is claimed not to matter. A law holds
        only if it would whatever the failed trials hid.
    formula : str or sympy.Expr
        Of numbers, columns, constants, ``+ - * / ^``, and sqrt, exp, log, log2, log10, abs, min and max.
    estimator : str, optional
        Needed if the table has several.
    constants : list of str
        Names to fit. Those in an exponent take any value, and the others are not negative.
    side : {"both", "upper", "lower"}
        "upper" checks only that the error stays under the formula: the ratio may fall towards the limits.
    where : str, SymPy condition or a list of them, optional
        Use only the rows that meet these, such as ``"m >= 4*r and t > d"``.
    of : {"typical", "mean", "rms"} or float, optional
        What is bounded, as in `check_rate`. By default the law must hold for both "typical" and "rms".
    logs : float
        Allow this power of :math:`\max(|\log x|, 1)` in each variable.
    tolerance, slack : float
    toward : dict of str to 0 or inf, optional
        The limit in which a bound is claimed. By default a variable heads away from 1.
    metric : str
    floor : float
        Below this the metric is set by rounding. Float32 problems get at least 1e-6.
    ceiling : float, None or "auto"
        The value at which the metric saturates, unless the table passes it. Settings at which both the error and
        the law pass half of it are set aside.

    Returns
    -------
    Law
    """
    tables.require_columns(table, metric, "trial")
    rule = Rule(side, of, logs, tolerance, slack, floor, tables.ceiling_of(table, metric, ceiling), toward or {})
    model = Model(parse(formula), constants, free_terms=side != "both")
    conditions = parse_conditions(where)
    for name in [*model.variables, *names_in(*conditions), *rule.toward]:
        if name not in table:
            raise ValueError(f"{name!r} is no column and no constant in constants=. The table has {list(table)}.")
    if metric in [*model.variables, *names_in(*conditions)]:
        raise ValueError(f"{metric!r} is what the law is about, so neither the formula nor where= can use it.")
    if clash := [name for name in model.named if name in table]:
        raise ValueError(f"{clash[0]!r} is both a constant and a column. Rename the constant.")
    rows = tables.rows_of(table, estimator)
    rows = rows[are_met(conditions, {name: tables.numbers(rows, name) for name in names_in(*conditions)}, len(rows))]
    if rows.empty:
        raise ValueError(f"No row meets where={where!r}.")
    data = observe(rows, metric, model.variables)
    fields = describe(judge_ratios(data, model, replace(rule, floor=tables.floor_of(rows, floor))), metric)
    # A condition on a measured quantity leaves trials out on purpose.
    selects_trials = any(name not in data.settings and rows[name].nunique() > 1 for name in names_in(*conditions))
    if not selects_trials and (missing := missing_trials(rows, data.point)):
        fields |= {"verdict": "inconclusive", "reason": " ".join(missing)}
    return Law(**fields)


def compare_laws(
    table: pd.DataFrame,
    formulas: Mapping[Hashable, Formula] | Sequence[Formula],
    estimator: Hashable = None,
    *,
    constants: Iterable[str] = (),
    of: Summary = "typical",
    **options: Any,
) -> pd.DataFrame:
    """Rank rival laws by how closely they follow a table.

    Parameters
    ----------
    table, estimator, of, **options
        As in `check_law`.
    formulas : dict of name to formula, or a list of formulas
    constants : list of str
        Those of all formulas. Each law fits its own.

    Returns
    -------
    DataFrame
        One row a law, the closest first: its ``name`` and ``verdict``; ``misfit``, the root mean square of the
        ratio's logarithm; ``spread``, the largest ratio over the smallest; whether it is ``worse`` than the first
        at 95% confidence, on the same trials; and the `Law` itself. More constants always fit more closely.
    """
    listed = [formulas] if isinstance(formulas, str | sympy.Expr) else formulas
    named = listed if isinstance(listed, Mapping) else {str(formula): formula for formula in listed}
    if len(named) < 2:
        raise ValueError("Give at least two formulas to compare.")
    constants = list(constants)
    laws = {}
    for name, formula in named.items():
        own = [constant for constant in constants if str(constant) in names_in(parse(formula))]
        laws[name] = check_law(table, formula, estimator, constants=own, of=of, **options)
    ratios = {name: law._ratio for name, law in laws.items()}
    if flawed := [name for name, ratio in ratios.items() if ratio.flaws]:
        raise ValueError(f"The law {flawed[0]!r} cannot be fitted. {laws[flawed[0]].reason}")
    misfits = {}
    by_trial = {}
    for name, ratio in ratios.items():
        logs = np.where(ratio.in_trend, ratio.log_ratios, 0)
        misfits[name] = logs @ logs / ratio.in_trend.sum()
        gradient = 2 * logs / ratio.in_trend.sum()
        by_trial[name] = np.bincount(ratio.data.trial, gradient[ratio.data.point] * ratio.curve.residuals)
    order = sorted(laws, key=misfits.__getitem__)
    rows = []
    for name in order:
        ratio = ratios[name]
        error = np.linalg.norm(by_trial[name] - by_trial[order[0]])
        margin = t_quantile(ratio.curve.fewest - 1) * error if ratio.curve.fewest > 1 else math.inf
        worse = bool(misfits[name] - misfits[order[0]] > margin + 1e-12)  # the same law twice differs by rounding
        spread = math.exp(np.ptp(ratio.log_ratios[ratio.in_trend]))
        rows.append((name, laws[name].verdict, math.sqrt(misfits[name]), spread, worse, laws[name]))
    return pd.DataFrame(rows, columns=["name", "verdict", "misfit", "spread", "worse", "law"])


@dataclass(frozen=True, repr=False, kw_only=True, eq=False)
class PowerLaw(Law):
    """A product of powers, fitted to a table. Its verdict says whether any such product describes the table.

    Attributes
    ----------
    exponents : dict of str to float
        For each variable. ``intervals`` and `summary` have them under the same names.
    formula : sympy.Expr
        With the exponents rounded to three digits.
    """

    @property
    def exponents(self) -> Mapping[str, float]:
        return self.constants

    def _lines(self) -> list[str]:
        claim, fitted, *rest = super()._lines()
        return [claim, f"exponents: {fitted}", *rest]


def fit_law(
    table: pd.DataFrame,
    variables: Sequence[str],
    estimator: Hashable = None,
    *,
    of: Summary = "typical",
    **options: Any,
) -> PowerLaw:
    r"""Fit :math:`\text{error} = C x_1^{p_1} \cdots x_k^{p_k}` by least squares on log axes.

    Parameters
    ----------
    table, estimator, of, **options
        As in `check_law`.
    variables : list of str
        Columns, each of which must vary apart from the others.

    Returns
    -------
    PowerLaw
    """
    names = list(dict.fromkeys([variables] if isinstance(variables, str) else variables))
    if not names:
        raise ValueError("Name at least one variable.")
    tables.require_columns(table, *names)
    powers = {name: f"exponent of {name}" for name in names}
    product = sympy.Mul(*(sympy.Symbol(name) ** sympy.Symbol(power) for name, power in powers.items()))
    positive = [sympy.Symbol(name) > 0 for name in names]
    law = check_law(table, product, estimator, constants=powers.values(), of=of, **options)
    ratio = law._ratio
    if ratio.flaws:
        raise ValueError(f"No power law can be fitted. {law.reason}")
    if not are_met(positive, ratio.data.variables, len(ratio.data.point)).all():
        raise ValueError(f"A power law needs positive values of {names}. Leave the others out with where=.")
    if np.linalg.matrix_rank(ratio.fit.jacobian[ratio.in_trend], rtol=1e-8) <= len(names):
        raise ValueError(f"Each of {names} must vary, and apart from the others, or its exponent cannot be told.")
    exponents = {name: law.constants[power] for name, power in powers.items()}
    intervals = {name: law.intervals[power] for name, power in powers.items()} | {"scale": law.intervals["scale"]}
    formula = product.subs({sympy.Symbol(powers[name]): sympy.Float(value, 3) for name, value in exponents.items()})
    fields: dict[str, Any] = {"constants": exponents, "intervals": intervals, "formula": formula}
    return PowerLaw(**vars(law) | fields)
