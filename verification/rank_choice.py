"""How often EmpiricalBayes finds the rank on random shapes: ``python verification/rank_choice.py [SEED]``."""

import sys
import warnings

import joblib
import numpy as np
import pandas as pd

import linmeta as lm


def problems(rng, count):
    """Log-uniform shapes with at least two rows for each entry of the basis."""
    while count:
        d, r, m, t = np.exp(rng.uniform(np.log([5, 1, 2, 10]), np.log([700, 12, 600, 5000]))).round().astype(int)
        if 2 * r <= d and t >= 4 * r and t * m >= 2 * d * r and t * m * (d + 10) <= 3e6:
            sigma, kappa = rng.choice([0.01, 0.1, 0.5, 1]), rng.choice([1, 1, 10])
            law = str(rng.choice(["gaussian", "gaussian", "heavy", "clustered"]))
            yield lm.LinearProblem(d, r, t, m, sigma, kappa, law)
            count -= 1


def trial(seed, problem):
    data = problem.sample(seed)
    with warnings.catch_warnings(action="ignore"):
        chosen, told = (lm.EmpiricalBayes(rank).fit(data.X, data.y) for rank in ("auto", problem.r))
    return {"recoverable": lm.sin_theta(told.basis_, data.basis) < 0.5, "excess rank": chosen.rank_ - problem.r}


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
    table = pd.DataFrame(joblib.Parallel(-1)(joblib.delayed(trial)(*own) for own in enumerate(problems(rng, 240))))
    print(pd.crosstab(table["recoverable"], table["excess rank"]))
