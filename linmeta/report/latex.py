"""Tables for a paper, in LaTeX with booktabs."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from linmeta.core.parameters import check_count
from linmeta.report.verify import Report
from linmeta.stats import tables
from linmeta.stats.law import Law
from linmeta.stats.summaries import Summaries, Summary, default_summary, name_of
from linmeta.stats.typesetting import formula_in_latex
from linmeta.stats.verdicts import Check

_ESTIMATE = r"Estimate [95\% interval]"
_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the line break before
    "*": "{*}",
    "\n": " ",
}
# pdfLaTeX stops at these characters.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_SYMBOLS = f"{_GREEK} Gamma Delta Theta Lambda Pi Sigma Phi Psi Omega leq geq neq approx infty surd".split()
_SPECIAL |= {
    character: rf"\ensuremath{{\{name}}}"
    for character, name in zip("αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ≤≥≠≈∞√", _SYMBOLS, strict=True)
}


def latex_table(
    results: Check | Mapping[str, Check] | Report | pd.DataFrame,
    x: str | None = None,
    *,
    metric: str = "error",
    of: Summary | None = None,
    digits: int = 3,
) -> str:
    r"""A ``tabular`` with 95% intervals, for a document that has ``\usepackage{booktabs}``. Names stay plain text.

    Parameters
    ----------
    results : Check, dict of name to Check, Report, or DataFrame
        Checks get a row for each estimate, constant or exponent, and a law shows its formula. A `sweep`'s table
        gets a row for each setting and a column for each estimator, in which failed trials count as the worst error
        and are reported.
    x : str, optional
        For a sweep's table, a column to show beside the settings that vary.
    metric, of
        For a sweep's table, as in `plot_error`.
    digits : int
        Significant digits.
    """
    digits = check_count("digits", digits, 1, 17)
    if isinstance(results, pd.DataFrame):
        return _of_sweep(results, x, metric, of, digits)
    if isinstance(results, Report):
        results = {
            f"{name}: {title}": check
            for name, outcome in results.outcomes.items()
            for title, check in outcome.evidence.checks.items()
        }
    checks = {"": results} if isinstance(results, Check) else results
    if not isinstance(checks, Mapping) or not checks or not all(isinstance(each, Check) for each in checks.values()):
        raise ValueError("Give a check, a dict of name to check, a report or the table of a sweep.")
    return _of_checks(checks, digits)


def _of_checks(checks: Mapping[str, Check], digits: int) -> str:
    rows = []
    for name, check in checks.items():
        heading = {"Claim": _text(name), "Formula": _formula(check), "Verdict": check.verdict}
        for row in check.summary().itertuples():
            estimate = _interval(row.estimate, row.low, row.high, digits)
            rows.append(heading | {"Quantity": _text(row.name), _ESTIMATE: estimate})
            heading = {}  # it stands in a check's first row only
    table = pd.DataFrame(rows, columns=["Claim", "Formula", "Quantity", _ESTIMATE, "Verdict"]).fillna("")
    return _tabular(table.loc[:, (table != "").any()])


def _formula(check: Check) -> str:
    if not isinstance(check, Law):
        return ""
    latex = formula_in_latex(check.formula, lambda word: rf"\textrm{{{_text(word)}}}")
    return f"${latex}$"


def _of_sweep(table: pd.DataFrame, x: str | None, metric: str, of: Summary | None, digits: int) -> str:
    tables.require_columns(table, metric, *filter(None, [x]))
    settings = list(dict.fromkeys([*filter(None, [x]), *tables.varying_settings(table, metric)]))
    if "trial" in table:
        tables.require_distinct_trials(table, settings, metric)
    values, failed = tables.scores(table, metric)
    of = default_summary(of, values)
    table = table.reset_index(drop=True)
    names = tables.estimator_names(table, metric)
    rows = []
    for setting, group in table.groupby(settings, dropna=False, observed=True) if settings else [((), table)]:
        row = {_text(name): _setting(value) for name, value in zip(settings, setting, strict=True)}
        for name, trials in group.groupby(names, sort=False, observed=True):
            row[f"{{{_text(name)}}}"] = _cell(values[trials.index], int(failed[trials.index].sum()), of, digits)
        rows.append(row)
    note = f"% The {name_of(of)} of the {_text(tables.metric_name(table, metric))}, with its 95% interval.\n"
    return note + _tabular(pd.DataFrame(rows).fillna("--"))


def _cell(values: np.ndarray, failures: int, of: Summary, digits: int) -> str:
    if failures == len(values):
        return "failed"
    cell = "$0$"
    if values.any():
        summaries = Summaries(values, np.zeros(len(values), dtype=int), np.arange(len(values)), of)
        with np.errstate(over="ignore"):
            estimate, low, high = np.exp([summaries.logs[0], *summaries.interval(np.ones(1))])
        cell = _interval(estimate, low, high, digits)
    return f"{cell} ({failures} failed)" if failures else cell


def _tabular(cells: pd.DataFrame) -> str:
    return str(cells.style.hide(axis="index").to_latex(hrules=True, column_format="l" * cells.shape[1]))


def _text(value: object) -> str:
    return str(value).translate(str.maketrans(_SPECIAL))


def _setting(value: object) -> str:
    return f"${value:g}$" if isinstance(value, float) and math.isfinite(value) else _text(value)


def _interval(estimate: float, low: float, high: float, digits: int) -> str:
    if low == high:
        return f"${_number(estimate, digits)}$"
    return rf"${_number(estimate, digits)}\ [{_number(low, digits)}, {_number(high, digits)}]$"


def _number(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return "?" if math.isnan(value) else r"\infty" if value > 0 else r"-\infty"
    mantissa, _, exponent = f"{value:#.{digits}g}".partition("e")
    return mantissa.rstrip(".") + (rf" \times 10^{{{int(exponent)}}}" if exponent else "")
