"""What rounding does to a Gaussian log likelihood. ``precision`` is the relative error of a product with X."""

import math

_FLOOR = 1e-12  # of y's mean square: the least variance, however precise X is
_ROUNDINGS = 100  # of X: a residual below so many is no evidence of noise


def lost_in_rounding(precision: float, mean_square: float) -> float:
    """The noise variance below which only rounding is left to explain."""
    return max(_FLOOR, (_ROUNDINGS * precision) ** 2) * mean_square


def hidden_gain(precision: float, rows: int, signal_to_noise: float) -> float:
    """The gain that rounding in the residuals would show at the maximum itself, with a margin of ten."""
    return 10 * rows * precision**2 * signal_to_noise


def slack(precision: float, rows: int, signal_to_noise: float, value: float) -> float:
    """The change in the value that rounding could explain. The rows' errors add up as a random walk."""
    residual = precision * math.sqrt(signal_to_noise)
    cancellation = 1e-16 * signal_to_noise  # float64's, in the tasks' normal equations
    walk = 30 * math.sqrt(rows) * (residual + cancellation)  # the factor is a margin over the typical
    summation = 1e-14 * abs(value)  # 50 roundings of the total
    return walk + hidden_gain(precision, rows, signal_to_noise) + summation
