"""How often `check_law` and `check` are wrong on errors whose law is known.

``python verification/law_calibration.py [SEED] [CASES]``. The search of `check` runs on synthetic errors here.
"""

import itertools
import sys
from collections import Counter

import numpy as np
import pandas as pd

import linmeta as lm
from linmeta.experiments.ranges import candidates_in
from linmeta.experiments.search import Batch, OutOfBudget, Search
from linmeta.stats.constants import Model
from linmeta.stats.formulas import parse
from linmeta.stats.ratios import Rule

OVER = {"d": (10, 160), "m": (10, 160), "t": (100, 6400)}
ONE_TERM = "sqrt(d/(m*t))"
TWO_TERMS = "a*sqrt(d/(m*t)) + b*sqrt(d/t)/m"
SCATTER = 0.2
TRIALS = 30  # at each of the 64 points of a table
BUDGET = 64 * TRIALS  # the search gets as many trials as a table has


def places(d, m, t):
    """In the unit cube, on log axes."""
    return np.array([np.log(x / lo) / np.log(hi / lo) for x, (lo, hi) in zip((d, m, t), OVER.values(), strict=True)])


def true(rng):
    return lambda d, m, t: 1.0


def wrong_exponent(rng, sign=None):
    axis = rng.integers(3)
    exponent = 0.15 * (sign or rng.choice([-1, 1]))
    middle = np.sqrt(np.prod(list(OVER.values())[axis]))
    return lambda *settings: (settings[axis] / middle) ** exponent


def second_term(rng):
    """It equals the first at m = 40, the middle of the range."""
    return lambda d, m, t: (1 + np.sqrt(40 / m)) / 2


def corner(rng):
    """A factor of 3 in a twentieth of the ranges."""
    end = rng.integers(2, size=(3, 1))
    return lambda *settings: np.where((np.abs(places(*settings) - end) < 0.05 ** (1 / 3) * 0.9999).all(axis=0), 3, 1)


def errors(rng, factor, d, m, t, noise="normal"):
    scatter = rng.standard_t(3, len(d)) / 3**0.5 if noise == "heavy" else rng.standard_normal(len(d))
    values = 0.1 * np.sqrt(d / (m * t)) * factor(d, m, t) * np.exp(SCATTER * scatter)
    junk = (noise == "junk") & (rng.random(len(d)) < 0.03)
    return np.where(junk, 0.95, np.minimum(values, 1))


def table_of(rng, factor, noise="normal", trials=TRIALS):
    grid = itertools.product(*(np.geomspace(*ends, 4).round() for ends in OVER.values()), range(trials))
    table = pd.DataFrame(grid, columns=[*OVER, "trial"])
    return table.assign(error=errors(rng, factor, *table[list(OVER)].to_numpy().T, noise))


def searched(rng, factor, formula=ONE_TERM, constants=(), side="both", noise="normal"):
    """The finished search, and its number of trials."""
    candidates = candidates_in(OVER, {}, int(rng.integers(2**31)))[:512]
    sizes = []

    def run(chosen, trials):
        if sum(sizes) + len(chosen) * trials > BUDGET:
            raise OutOfBudget
        sizes.append(len(chosen) * trials)
        rows = np.repeat(chosen, trials)
        values = errors(rng, factor, *candidates[rows].settings.values(), noise)
        return Batch(rows, np.tile(np.arange(trials), len(chosen)), values, {})

    costs = np.prod(list(candidates.settings.values()), axis=0).astype(float)
    model = Model(parse(formula), constants, free_terms=side != "both")
    search = Search(candidates, costs, candidates.settings, model, Rule(side), run)
    search.decide()
    return search, sum(sizes)


ROWS = {
    "A true law": (true, {}),
    "A true law of two terms, with fitted constants": (second_term, {"formula": TWO_TERMS, "constants": ["a", "b"]}),
    "A true law, heavy tails": (true, {"noise": "heavy"}),
    "One exponent off by 0.15": (wrong_exponent, {}),
    "A missing second term": (second_term, {}),
    "A factor of 3 in one corner": (corner, {}),
    "Junk in 3% of trials": (true, {"noise": "junk"}),
    "A true upper bound": (true, {"side": "upper"}),
    "An upper bound, one exponent 0.15 too small": (lambda rng: wrong_exponent(rng, 1), {"side": "upper"}),
    "An upper bound, a factor of 3 in one corner": (corner, {"side": "upper"}),
}


def judged(rng, factor, formula=ONE_TERM, noise="normal", **options):
    return lm.check_law(table_of(rng, factor, noise), formula, **options)


def main(seed=0, cases=400):
    print("| Errors and claim | `check_law`: holds | violated | `check`: holds | violated | median trials |")
    print("|---|---|---|---|---|---|")
    for row, (name, (draw, options)) in enumerate(ROWS.items()):
        rng = np.random.default_rng([seed, row])
        on_tables = Counter(judged(rng, draw(rng), **options).verdict for _ in range(cases))
        searches = [searched(rng, draw(rng), **options) for _ in range(cases)]
        adaptive = Counter(search.verdict for search, _ in searches)
        shares = [f"{own[verdict] / cases:.1%}" for own in (on_tables, adaptive) for verdict in ("holds", "violated")]
        print(f"| {name} | {' | '.join(shares)} | {np.median([trials for _, trials in searches]):.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
