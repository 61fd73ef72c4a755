"""What every check returns, and the one rule that turns an interval into a verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Literal, Self

import pandas as pd

Verdict = Literal["holds", "violated", "inconclusive", "vacuous"]
Interval = tuple[float, float]

CONFIDENCE = 0.95
VERDICT_COLOURS = {"holds": "#00694d", "violated": "#b03a00", "inconclusive": "#7a5c00", "vacuous": "#555555"}


@dataclass(frozen=True, repr=False)
class Check:
    """A measured quantity, judged against a target.

    Attributes
    ----------
    verdict : {"holds", "violated", "inconclusive", "vacuous"}
    quantity : str
        What was measured.
    estimate : float
    interval : (float, float)
        A 95% confidence interval for the quantity.
    target : str
        The values that count as "holds".
    tried : str
        The range and the number of trials behind the verdict, which says nothing beyond them.
    reason : str
        Why the verdict is what it is.
    failure_rate : float
        The highest rate of failures that the trials cannot exclude, at 95% confidence: about 3/n after n clean
        trials. It is NaN where no trials were run.
    """

    verdict: Verdict
    quantity: str
    estimate: float
    interval: Interval
    target: str
    tried: str = ""
    reason: str = ""
    failure_rate: float = field(default=math.nan, kw_only=True)

    def require(self) -> Self:
        """Return this check if it holds. Otherwise raise an AssertionError that says why it does not."""
        __tracebackhide__ = True  # pytest then points at the caller
        if self.verdict != "holds":
            raise AssertionError(repr(self))
        return self

    @property
    def measured(self) -> str:
        """The estimate and its interval, as text."""
        low, high = self.interval
        return f"{self.estimate:.3g}" + ("" if low == high else f" [{low:.3g}, {high:.3g}]")

    @property
    def latex(self) -> str:
        """The formula that was checked, if there is one."""
        return ""

    def summary(self) -> pd.DataFrame:
        """One row for each estimate: ``name``, ``estimate``, ``low`` and ``high``."""
        return pd.DataFrame(
            [(self.quantity, self.estimate, *self.interval)], columns=["name", "estimate", "low", "high"]
        )

    def _lines(self) -> list[str]:
        return [f"{self.quantity} {self.measured}, target {self.target}", *filter(None, (self.tried, self.reason))]

    def __repr__(self) -> str:
        return f"{self.verdict}: " + "\n  ".join(self._lines())

    def _repr_html_(self) -> str:
        return f"<p>{badge(self.verdict)} {'<br>'.join(map(escape, self._lines()))}</p>"

    def __bool__(self) -> bool:
        raise TypeError("A check has more than two outcomes. Call check.require(), or read check.verdict.")


def badge(verdict: Verdict) -> str:
    """A verdict as a coloured HTML label."""
    style = f"background:{VERDICT_COLOURS[verdict]};color:white;padding:1px 7px;border-radius:4px"
    return f'<b style="{style}">{verdict}</b>'


def judge(interval: Interval, low: float = -math.inf, high: float = math.inf) -> Verdict:
    """Whether an interval lies inside ``[low, high]``, wholly outside it, or across an end."""
    if low <= interval[0] and interval[1] <= high:
        return "holds"
    return "violated" if interval[1] < low or high < interval[0] else "inconclusive"


def verdict_of_all(verdicts: Iterable[Verdict]) -> Verdict:
    """Violated if any is, and "holds" only if all do."""
    seen = set(verdicts)
    return "violated" if "violated" in seen else "holds" if seen == {"holds"} else "inconclusive"


def describe_range(low: float, high: float) -> str:
    """``[low, high]`` in words."""
    if not low <= high or (low == -math.inf and high == math.inf):
        raise ValueError(f"The target range {low} to {high} must have a finite end, and low <= high.")
    if low == -math.inf:
        return f"at most {high:.3g}"
    return f"at least {low:.3g}" if high == math.inf else f"{low:.3g} to {high:.3g}"
