"""How often the checks are wrong on tables whose truth is known: ``python verification/calibration.py [SEED]``."""

import sys

import numpy as np
import pandas as pd

import linmeta as lm

NOISES = ("independent", "shared", "heavy-tailed")
GRID = 100 * 2 ** np.arange(6)
JUNK = 0.95  # the error of a random subspace


def table_of(errors):
    trials = errors.shape[1]
    return pd.DataFrame({"t": GRID.repeat(trials), "trial": np.tile(np.arange(trials), 6), "error": errors.ravel()})


def power_law(rng, exponent, trials, scatter=0.2):
    return 0.02 * (GRID[:, None] / 100) ** exponent * rng.lognormal(0, scatter, (6, trials))


def synthetic(rng, exponent, noise, trials=30):
    """Six points a doubling apart, with 20% scatter."""
    scatter = rng.standard_t(3, (6, trials)) / 3**0.5 if noise == "heavy-tailed" else rng.standard_normal((6, trials))
    if noise == "shared":  # each point holds the data of the one before, and as much again
        for point in range(1, 6):
            scatter[point] = (scatter[point - 1] + scatter[point]) / 2**0.5
    return table_of(0.2 * (GRID[:, None] / 100) ** exponent * np.exp(0.2 * scatter))


def rate(errors, **options):
    return lm.check_rate(table_of(errors), "t", -0.5, **options)


def plain(noise):
    def judge(rng, true):
        return lm.check_rate(synthetic(rng, -0.5 if true else -0.5 + rng.choice([-0.15, 0.15]), noise), "t", -0.5)

    return judge


def rare_failures(rng, true):
    """Junk in 3% of 200 trials leaves the 0.9 quantile its rate, and the mean square none."""
    fails = rng.random((rng.choice([1, 6]), 200)) < 0.03  # the same trials throughout, or new ones at each point
    return rate(np.where(fails, JUNK, power_law(rng, -0.5, 200)), of=0.9 if true else None)


def failures_at_small_t(rng, true):
    """From 20% of 100 trials down to none crash or return junk, which steepens the curve."""
    fails = rng.random((6, 100)) < np.linspace(0.2, 0, 6)[:, None]
    errors = power_law(rng, -0.5 if true else -0.35, 100)
    return rate(np.where(fails, rng.choice([np.nan, JUNK]), errors), side="upper")


def growing_scatter(rng, true):
    """The typical error has the rate, but the root mean square has the slope -0.21."""
    errors = power_law(rng, -0.5, 400, scatter=np.linspace(0.1, 1, 6)[:, None]) / 2
    return rate(errors, of="typical" if true else None)


def logarithms(rng, true):
    """A factor log t, which the claim allows, on the exponent or on one that is 0.15 too slow."""
    return rate(power_law(rng, -0.5 if true else -0.35, 30) * np.log(GRID)[:, None], side="upper", logs=1)


def skewed_mean(rng, true):
    """30 log-normal values with the mean 1, which is claimed to be at most 3, or at most 0.8."""
    return lm.check_mean(rng.lognormal(-1.125, 1.5, 30), high=3 if true else 0.8)


CASES = {noise: plain(noise) for noise in NOISES} | {
    "rare failures": rare_failures,
    "failures that depend on x": failures_at_small_t,
    "growing scatter": growing_scatter,
    "logarithms": logarithms,
    "skewed mean": skewed_mean,
}


def calibrate(case, tables, seed=0):
    """The shares of decided verdicts on a true claim and on a false one."""
    rng = np.random.default_rng([seed, list(CASES).index(case)])
    shares = {}
    for name, true in (("true", True), ("false", False)):
        verdicts = [CASES[case](rng, true).verdict for _ in range(tables)]
        shares |= {f"{name}: {own}": verdicts.count(own) / tables for own in ("holds", "violated")}
    return shares


if __name__ == "__main__":
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    print(pd.DataFrame({case: calibrate(case, 2000, seed) for case in CASES}).T.to_string(float_format="{:.1%}".format))
