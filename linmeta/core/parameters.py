"""Checking arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """An integer from ``low`` to ``high``, or a ValueError."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {span}; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """A finite number from ``low`` (or, with ``above``, beyond it) to ``high``, or a ValueError."""
    number = float(value) if isinstance(value, (float, Real)) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        start = "" if low == -math.inf else f" {'above' if above else 'of at least'} {low:g}"
        end = "" if high == math.inf else f" and at most {high:g}"
        raise ValueError(f"{name} must be a finite number{start}{end}; got {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise a ValueError unless the value is one of the choices."""
    if getattr(value, "ndim", 0) or value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
