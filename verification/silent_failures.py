"""How often EmpiricalBayes is converged but wrong: ``python verification/silent_failures.py SEED [COUNT [JOBS]]``.

Each problem is a clean sample of `LinearProblem`, and then the table that a user might hold in its place: with
offsets and units, collinear columns, float32 or outliers. Tasks may differ in size and in their features' means.
A quarter of the draws are scarce: their spare rows, the sum of max(m_i - r, 0), are 1.2 to 2.2 times d r. The rest
have 3 to 40 times d r, and only they get outliers, since a fit with few rows to spare cannot tell one from signal.

Neither definition uses linmeta's estimators. Errors are the sine of the largest angle, in the clean features.

- A problem is *recoverable* if alternating least squares on the clean sample, started at the truth, ends within 0.25.
- A fit is *wrong* if its basis has another dimension than the truth, or is more than 0.5 away.
"""

import itertools
import math
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles

import linmeta as lm

RECOVERABLE, WRONG = 0.25, 0.5
TRAITS = ["unequal sizes", "task means", "offsets", "collinear", "float32", "outlying rows", "outlying task"]


def sine(first, second):
    return math.sin(subspace_angles(first, second).max())


def clean_sample(rng, scarce, traits):
    d = round(math.exp(rng.uniform(math.log(8), math.log(50))))
    r = int(rng.integers(1, min(4, d // 3) + 1))
    m = r + round(math.exp(rng.uniform(0, math.log(8 if scarce else 40))))
    ratio = rng.uniform(1.2, 2.2) if scarce else math.exp(rng.uniform(math.log(3), math.log(40)))
    sizes = []
    while np.maximum(np.subtract(sizes, r), 0).sum() < ratio * d * r or (not scarce and len(sizes) < 20):
        sizes.append(int(rng.integers(1, 2 * m)) if "unequal sizes" in traits else m)
    t, sigma = len(sizes), rng.choice([0.01, 0.1] if scarce else [0.01, 0.1, 0.5])
    basis, tasks = np.linalg.qr(rng.standard_normal((d, r)))[0], np.arange(t).repeat(sizes)
    X = rng.standard_normal((len(tasks), d))
    if "task means" in traits:
        X += rng.choice([1, 3]) * rng.standard_normal((t, d))[tasks]
    V = rng.standard_normal((t, r)) / math.sqrt(r)
    return X, np.vecdot(X @ basis, V[tasks]) + sigma * rng.standard_normal(len(tasks)), tasks, basis


def least_squares_from(basis, X, y, tasks, rounds=20):
    rows = [np.flatnonzero(tasks == task) for task in range(tasks[-1] + 1)]
    rows = [own for own in rows if len(own) > basis.shape[1]]
    kept = np.concatenate(rows)
    for _ in range(rounds):
        V = np.array([np.linalg.lstsq(X[own] @ basis, y[own])[0] for own in rows]).repeat(list(map(len, rows)), axis=0)
        design = (X[kept, :, None] * V[:, None, :]).reshape(len(kept), -1)
        moved = np.linalg.qr(np.linalg.solve(design.T @ design, design.T @ y[kept]).reshape(basis.shape))[0]
        if np.linalg.norm(moved - basis @ (basis.T @ moved)) < 1e-3:
            break
        basis = moved
    return moved


def as_held(rng, X, y, tasks, traits):
    """The table, its targets, and the matrix that takes its coefficients to those of the clean features."""
    d, y = X.shape[1], y.copy()
    mixing = np.eye(d)
    if "collinear" in traits:
        mixing = np.column_stack((mixing, mixing[:, 0], mixing[:, 1:4].sum(axis=1)))
    offsets = np.zeros(mixing.shape[1])
    if "outlying rows" in traits:
        count = rng.integers(1, 4)
        y[rng.choice(len(y), count, replace=False)] += y.std() * rng.choice([-30, -10, 10, 30], count)
    if "outlying task" in traits:
        own = tasks == rng.integers(tasks[-1] + 1)
        y[own] = X[own] @ rng.standard_normal(d) * rng.choice([1, 5]) / math.sqrt(d)
    if "offsets" in traits:
        units = 10 ** rng.uniform(-3, 3, len(offsets))
        mixing = mixing * units
        offsets = units * rng.choice([0, 10, 2000], len(units))
        if "float32" not in traits:  # which could not hold the column
            offsets[0] = units[0] * 1.7e9
        y += 1000
    table = X @ mixing + offsets
    return table.astype(np.float32) if "float32" in traits else table, y, mixing


def draw(seed, number):
    """A recoverable problem: the arguments of fit, the mixing matrix, the true basis, and its description."""
    rng = np.random.default_rng([seed, number])
    scarce = number % 4 == 0
    traits = {name for name in TRAITS if rng.random() < (0.3 if "outlying" not in name else 0.2 * (not scarce))}
    for _ in itertools.count():
        X, y, tasks, basis = clean_sample(rng, scarce, traits)
        if tasks[-1] >= 4 * basis.shape[1] and sine(least_squares_from(basis, X, y, tasks), basis) < RECOVERABLE:
            break
    table, y, mixing = as_held(rng, X, y, tasks, traits)
    return (table, y, tasks), mixing, basis, {"scarce": scarce} | {name: name in traits for name in TRAITS}


def trial(seed, number):
    data, mixing, basis, result = draw(seed, number)
    for name, rank in (("given rank", basis.shape[1]), ("auto", "auto")):
        with warnings.catch_warnings(action="ignore"):
            fit = lm.EmpiricalBayes(rank, n_threads=1).fit(*data)
        wrong = fit.basis_.shape[1] != basis.shape[1] or sine(mixing @ fit.basis_, basis) > WRONG
        result[f"{name}: converged but wrong"] = wrong and fit.converged_
        result[f"{name}: not converged"] = not fit.converged_
    return result


if __name__ == "__main__":
    seed, count, jobs = [*map(int, sys.argv[1:]), *(1, 320, -1)[len(sys.argv) - 1 :]]
    table = pd.DataFrame(joblib.Parallel(jobs)(joblib.delayed(trial)(seed, number) for number in range(count)))
    groups = {"all": table, "not scarce": table[~table["scarce"]]}
    groups |= {name: table[table[name]] for name in ("scarce", *TRAITS)}
    counts = {name: {"problems": len(rows), **rows.filter(like=":").sum()} for name, rows in groups.items()}
    print(pd.DataFrame(counts).T.to_string())
