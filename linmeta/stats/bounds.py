"""Checks of means, shares and bounds with explicit constants."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from linmeta.core.arrays import Array
from linmeta.stats.intervals import (
    FEWEST_TRIALS,
    describe_failure_rate,
    mean_interval,
    share_interval,
    unexcluded_failure_rate,
)
from linmeta.stats.verdicts import Check, describe_range, judge

_UNDECIDED = "The interval crosses an end of the target: add trials."
_HEAVY_TAIL = (
    "A few trials lie so far out that the mean may be anything, even infinite. "
    "Bound a quantile instead: check_bound(..., probability=0.9)."
)


@dataclass(frozen=True, repr=False)
class Bound(Check):
    """The `Check` of a bound.

    Attributes
    ----------
    bound : float
    slack : float
        The factor by which the bound could be tightened before it met the measurement. Below 1 it is exceeded.
    """

    bound: float = math.nan
    slack: float = math.nan


def check_mean(
    values: ArrayLike,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    geometric: bool = False,
    quantity: str = "mean",
) -> Check:
    r"""Check that a mean lies in ``[low, high]``.

    The interval is :math:`\bar x \pm t_{n-1} s / \sqrt n`, widened on the side of a long tail by Hall's correction
    for skew. It is open on a side where the outermost values fit a tail of infinite variance.

    Parameters
    ----------
    values : float or array-like of shape (trials,)
        Independent trials, or one number that is known exactly.
    low, high : float
    geometric : bool
        Average the logarithms, as suits ratios.
    quantity : str
        The name to report.
    """
    target, trials = describe_range(low, high), _finite(values)
    if trials.ndim == 0:
        exact = float(trials), float(trials)
        return Check(judge(exact, low, high), quantity, exact[0], exact, target, "an exact value")
    if geometric and (trials <= 0).any():
        raise ValueError("A geometric mean needs positive values.")
    scaled = np.log(trials) if geometric else trials
    # The logarithm of a Pareto tail is a light one.
    ends = np.array([scaled.mean(), *mean_interval(scaled, may_be_heavy=not geometric)])
    with np.errstate(over="ignore"):
        mean, lower, upper = (np.exp(ends) if geometric else ends).tolist()
    verdict = judge((lower, upper), low, high)
    failure_rate = unexcluded_failure_rate(0, len(trials))
    if len(trials) < FEWEST_TRIALS:
        verdict, reason = "inconclusive", f"Too few trials: at least {FEWEST_TRIALS} are needed."
    elif verdict == "inconclusive":
        reason = _UNDECIDED if np.isfinite(ends).all() else _HEAVY_TAIL
    else:
        reason = describe_failure_rate(failure_rate)
    tried = f"{len(trials)} trials"
    return Check(verdict, quantity, mean, (lower, upper), target, tried, reason, failure_rate=failure_rate)


def check_share(
    successes: ArrayLike, low: float = -math.inf, high: float = math.inf, *, quantity: str = "share"
) -> Check:
    """Check that a probability lies in ``[low, high]``, by the exact binomial interval.

    Parameters
    ----------
    successes : array-like of bool, shape (trials,)
        Independent trials.
    low, high : float
    quantity : str
        The name to report.
    """
    target, flags = describe_range(low, high), np.atleast_1d(_finite(successes))
    if not np.isin(flags, (0, 1)).all():
        raise ValueError("successes must be true or false, one for each trial.")
    interval = share_interval(int(flags.sum()), len(flags))
    verdict = judge(interval, low, high)
    reason = _UNDECIDED if verdict == "inconclusive" else ""
    tried = f"{len(flags)} trials"
    failure_rate = unexcluded_failure_rate(int(np.count_nonzero(flags == 0)), len(flags))
    return Check(verdict, quantity, float(flags.mean()), interval, target, tried, reason, failure_rate=failure_rate)


def check_bound(
    values: ArrayLike,
    bound: float,
    *,
    side: Literal["upper", "lower"] = "upper",
    trivial: float | None = None,
    probability: float | None = None,
    quantity: str = "mean",
) -> Bound:
    r"""Check a bound with explicit constants: :math:`E[x] \le B`, or :math:`P(x \le B) \ge p`.

    Parameters
    ----------
    values : float or array-like of shape (trials,)
        Independent trials of the bounded quantity, or its exact value.
    bound : float
    side : {"upper", "lower"}
    trivial : float, optional
        What the quantity cannot pass in any case, such as 1 for a subspace error. A bound that says no more
        than that is "vacuous".
    probability : float, optional
        The bound is claimed with this probability, not in expectation. The slack is then that of this quantile.
    quantity : str
        The name to report.
    """
    if np.ndim(bound):
        raise ValueError("bound must be one number. If it differs by trial, check values / bound against 1.")
    if side not in ("upper", "lower") or math.isnan(bound):
        raise ValueError(f"side must be 'upper' or 'lower', and bound a number; got {side!r} and {bound}.")
    sign, trials = (1 if side == "upper" else -1), _finite(values)
    if probability is None:
        finite = float(np.nan_to_num(bound))
        ends = (-math.inf, finite) if side == "upper" else (finite, math.inf)
        check = check_mean(trials, *ends, quantity=quantity)
        measured = check.estimate
    elif 0 < probability < 1:
        check = check_share(sign * trials <= sign * bound, probability, quantity=f"share within {bound:.3g}")
        measured = sign * float(np.quantile(sign * trials, probability))
    else:
        raise ValueError(f"probability must lie strictly between 0 and 1; got {probability}.")
    larger, smaller = (bound, measured)[::sign]
    slack = larger / smaller if smaller > 0 else math.inf if larger >= smaller else math.nan
    fields: dict[str, Any] = vars(check) | {"reason": f"{check.reason} Slack {slack:.3g}.".strip()}
    if trivial is not None and sign * bound >= sign * trivial and check.verdict != "violated":
        fields |= {"verdict": "vacuous", "reason": f"The quantity cannot pass {trivial:.3g} in any case."}
    return Bound(**fields, bound=bound, slack=slack)


def _finite(values: ArrayLike) -> Array:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"Give one value for each trial; got shape {array.shape}.")
    if not np.isfinite(array).all():
        count = np.count_nonzero(~np.isfinite(array))
        raise ValueError(f"{count} of {array.size} values are NaN or infinite. Give failed trials the worst value.")
    return array
