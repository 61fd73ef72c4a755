"""How often `check_rate` is right on tables whose exponent is known: ``python verification/calibration.py``."""

import numpy as np
import pandas as pd

import linmeta as lm

NOISES = ("independent", "shared", "heavy-tailed")
GRID = 100 * 2 ** np.arange(6)


def synthetic(rng, exponent, noise, trials=30):
    """Six points a doubling apart, with 20% scatter."""
    scatter = rng.standard_t(3, (6, trials)) / 3**0.5 if noise == "heavy-tailed" else rng.standard_normal((6, trials))
    if noise == "shared":  # each point holds the data of the one before, and as much again
        for point in range(1, 6):
            scatter[point] = (scatter[point - 1] + scatter[point]) / 2**0.5
    errors = 0.2 * (GRID[:, None] / 100) ** exponent * np.exp(0.2 * scatter)
    return pd.DataFrame({"t": GRID.repeat(trials), "trial": np.tile(np.arange(trials), 6), "error": errors.ravel()})


def calibrate(noise, tables):
    """Shares of verdicts on the exponent -0.5, when it is true and when it is off by 0.15."""
    rng = np.random.default_rng(NOISES.index(noise))
    true = [lm.check_rate(synthetic(rng, -0.5, noise), "t", -0.5) for _ in range(tables)]
    off = [lm.check_rate(synthetic(rng, -0.5 + 0.15 * (-1) ** i, noise), "t", -0.5) for i in range(tables)]
    shares = {"covers": np.mean([rate.interval[0] <= -0.5 <= rate.interval[1] for rate in true])}
    for name, rates in (("true", true), ("off", off)):
        shares |= {f"{name}: {own}": np.mean([rate.verdict == own for rate in rates]) for own in ("holds", "violated")}
    return shares


if __name__ == "__main__":
    print(pd.DataFrame({noise: calibrate(noise, tables=2000) for noise in NOISES}).T.round(3))
