"""What every check returns, and the one rule that turns an interval into a verdict."""

import math
from dataclasses import dataclass
from html import escape
from typing import Literal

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
    """

    verdict: Verdict
    quantity: str
    estimate: float
    interval: Interval
    target: str
    tried: str = ""
    reason: str = ""

    @property
    def measured(self) -> str:
        """The estimate and its interval, as text."""
        low, high = self.interval
        return f"{self.estimate:.3g}" + ("" if low == high else f" [{low:.3g}, {high:.3g}]")

    def _lines(self) -> list[str]:
        return [f"{self.quantity} {self.measured}, target {self.target}", *filter(None, (self.tried, self.reason))]

    def __repr__(self) -> str:
        return f"{self.verdict}: " + "\n  ".join(self._lines())

    def _repr_html_(self) -> str:
        return f"<p>{badge(self.verdict)} {'<br>'.join(map(escape, self._lines()))}</p>"

    def __bool__(self) -> bool:
        raise TypeError('A check has more than two outcomes. Test check.verdict == "holds".')


def badge(verdict: Verdict) -> str:
    """A verdict as a coloured HTML label."""
    style = f"background:{VERDICT_COLOURS[verdict]};color:white;padding:1px 7px;border-radius:4px"
    return f'<b style="{style}">{verdict}</b>'


def judge(interval: Interval, low: float = -math.inf, high: float = math.inf) -> Verdict:
    """Whether an interval lies inside ``[low, high]``, wholly outside it, or across an end."""
    if low <= interval[0] and interval[1] <= high:
        return "holds"
    return "violated" if interval[1] < low or high < interval[0] else "inconclusive"


def describe_range(low: float, high: float) -> str:
    """``[low, high]`` in words."""
    if not low <= high or (low == -math.inf and high == math.inf):
        raise ValueError(f"The target range {low} to {high} must have a finite end, and low <= high.")
    if low == -math.inf:
        return f"at most {high:.3g}"
    return f"at least {low:.3g}" if high == math.inf else f"{low:.3g} to {high:.3g}"
