"""What the estimators do when the papers' assumptions fail, and whether least squares reaches each stated limit."""

from dataclasses import replace

import numpy as np
import pandas as pd

import linmeta as lm
from linmeta import parts

TRIALS = 20
least_squares = lm.VarPro(whiten=False, tol=1e-6)


def mean_errors(estimators, problem, vary=None):
    table = lm.sweep(estimators, problem, vary, trials=TRIALS, n_jobs=1)
    return table.groupby(["estimator", *(vary or {})], sort=False)["error"].agg(["mean", "sem"]).round(4)


print("A covariance for each task, and dependent rows")
problem = lm.ComposedProblem(10, 2, 100, 40, sigma=0.5, parts=[parts.TaskCovariances(), parts.DependentRows(0.9)])
table = lm.sweep(least_squares, problem, {"t": [100, 200, 400, 800, 1600, 3200]}, trials=2 * TRIALS, n_jobs=1)
print(lm.check_rate(table, "t", -0.5), lm.check_floor(table, "t", high=0.01), sep="\n")

print("\nTwo families of covariances")
problem = replace(problem, t=12_800, parts=parts.TaskCovariances(families=2))
print(mean_errors({"MoM2": lm.MoM2(whiten=False), "whitened": lm.MoM2(whiten=True), "VarPro": lm.VarPro()}, problem))

print("\nAutoregression")
problem = lm.ComposedProblem(6, 2, 16_000, 15, sigma=1, parts=parts.Autoregression())
print(mean_errors(least_squares, problem, {"m": [15, 30, 60]}))


def pairs_weighted(weight):
    """MoM2 with this weight, a function of m, on each task's sum over pairs."""

    def estimate(X, y, rank):
        moment = 0
        for features, targets in zip(X, y, strict=True):
            terms = features * targets[:, None]
            total = terms.sum(axis=0)
            moment += weight(len(targets)) * (np.outer(total, total) - terms.T @ terms)
        return np.linalg.eigh(moment)[1][:, -rank:]

    return estimate


print("\n40 tasks of 30 rows and 4,000 of 2")
problem = lm.ComposedProblem(32, 4, 4040, 2, sigma=1, task_vectors="unit", parts=parts.SizeTiers(40, 30))
moments = {
    "tasks count equally": pairs_weighted(lambda m: 1 / (m * (m - 1))),
    "large tasks alone": pairs_weighted(lambda m: m > 2),
    "1 / (m + 3)": pairs_weighted(lambda m: 1 / (m + 3)),
    "MoM2": lm.MoM2(whiten=False),
}
print(mean_errors(moments, problem))

print("\nNoiseless contraction")
problem = lm.LinearProblem(20, 2, 100, 10, task_vectors="unit")
print(lm.check_contraction(lm.trace(lm.AltMinGD(whiten=False), problem, trials=TRIALS), 0.9))


def weighted_least_squares(X, y, rank, data):
    """From the truth, so that it finds the optimum whose error the limit describes."""
    levels = getattr(data, "truth", {}).get("noise_levels", np.ones(len(X)))
    X = [rows / level for rows, level in zip(X, levels, strict=True)]
    y = [rows / level for rows, level in zip(y, levels, strict=True)]
    return lm.VarPro(rank, init=data.basis, whiten=False, tol=1e-6).fit(X, y)


print("\nThe root mean square error of least squares, over the problem's limit and over the plain problem's")
plain = lm.ComposedProblem(20, 2, 200, 10, sigma=0.03)
changes = {
    "plain": {},
    "kappa = 10, unit v": {"kappa": 10, "task_vectors": "unit"},
    "clustered v, duplicates": {"task_vectors": "clustered", "duplicates": 0.5},
    "sizes from 1 to 6": {"t": 1000, "m": 3, "size_spread": 1},
    "tiers": {"m": 3, "parts": parts.SizeTiers(100, 20)},
    "noise by task": {"parts": parts.TaskNoise(5)},
    "tiers and noise by task": {"m": 3, "parts": [parts.SizeTiers(100, 20), parts.TaskNoise(5)]},
    "heavy v": {"task_vectors": "heavy"},
    "Student features, 3 dof": {"feature_dof": 3},
    "Student noise, 3 dof": {"noise_dof": 3},
}
ratios = {}
for name, change in changes.items():
    problem = replace(plain, **change)
    squares = lm.sweep(weighted_least_squares, problem, trials=10 * TRIALS, n_jobs=1)["error"] ** 2
    rms = np.sqrt(squares.mean())
    ratios[name] = rms / problem.limit, rms / plain.limit, squares.sem() / squares.mean() / 2
print(pd.DataFrame(ratios, index=["own limit", "plain limit", "relative standard error"]).T.round(3))
