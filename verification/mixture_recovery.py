"""SubspaceMixture against an oracle that is told each task's subspace.

python verification/mixture_recovery.py [RUNS [SEED]]

The oracle is EmpiricalBayes on each subspace's own tasks. An error is that of the worst subspace. Two runs in five
cycle through four fixed shapes, and each of the others draws its shape. A drawn shape is kept if it is recoverable,
which is decided before any data are drawn:

- the rarest subspace expects 50 tasks, and 10 spare rows (m - r a task) for each of its d r parameters;
- a task tells its subspace: on its spare rows, a wrong one costs it 6 nats or more. That is about
  (m - r) / 2 * log(1 + 1 / sigma^2), since tasks have norm 1 on average.
"""

import sys
import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import linear_sum_assignment

import linmeta as lm
from linmeta import parts

TABLE = [
    {"d": 20, "ranks": (2, 2, 2), "shares": (1 / 3,) * 3, "t": t, "m": m, "sigma": 0.1}
    for t, m in ((6000, 20), (600, 20), (3000, 6), (6000, 4))
]
LEAST_SHARE = 0.05


def recoverable(d, ranks, shares, t, m, sigma):
    ranks, tasks = np.array(ranks), t * np.array(shares)
    enough = (tasks >= 50).all() and (tasks * (m - ranks) >= 10 * d * ranks).all()
    return enough and (m - ranks.max()) / 2 * np.log1p(sigma**-2) >= 6


def drawn_shape(rng):
    count = int(rng.integers(2, 9))
    while True:
        ranks = rng.integers(1, 5, count) if rng.random() < 0.5 else np.full(count, rng.integers(1, 4))
        shares = LEAST_SHARE + (1 - count * LEAST_SHARE) * rng.dirichlet(np.ones(count))
        if rng.random() < 0.5:  # one share at the floor
            shares[1] += shares[0] - LEAST_SHARE
            shares[0] = LEAST_SHARE
        shape = {
            "d": int(rng.integers(10, 41)),
            "ranks": tuple(ranks.tolist()),
            "shares": tuple(shares.tolist()),
            "t": int(np.exp(rng.uniform(np.log(400), np.log(4000)))),
            "m": int(np.exp(rng.uniform(np.log(4), np.log(31)))),
            "sigma": float(np.exp(rng.uniform(np.log(0.03), np.log(0.5)))),
        }
        if recoverable(**shape):
            return shape


def worst_error(bases, truths):
    """1 if a subspace has no estimate of its own rank."""
    errors = np.array([[lm.subspace_error(S, U) if S.shape == U.shape else 1.0 for U in truths] for S in bases])
    return errors[linear_sum_assignment(errors)].max() if len(bases) >= len(truths) else 1.0


def run(d, ranks, shares, t, m, sigma, seed):
    problem = lm.ComposedProblem(d, min(sum(ranks), d), t, m, sigma=sigma, parts=parts.Mixture(ranks, shares))
    data = problem.sample(seed)
    told = [
        lm.EmpiricalBayes(rank, n_threads=1).fit(data.X[data.group == k], data.y[data.group == k]).basis_
        for k, rank in enumerate(ranks)
    ]
    row = {"oracle": worst_error(told, data.bases)}
    for name, rank in ("given", ranks), ("auto", "auto"):
        start = time.process_time()
        fit = lm.SubspaceMixture(rank=rank, n_threads=1).fit(data.X, data.y)
        row[f"{name} seconds"] = time.process_time() - start
        row[name] = worst_error(fit.bases_, data.bases) / row["oracle"]
    return row | {"found": tuple(sorted(fit.ranks_)), "right": sorted(fit.ranks_) == sorted(ranks)}


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    rng = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 2027)
    shapes = [TABLE[i % 4] if i % 5 < 2 else drawn_shape(rng) for i in range(runs)]
    rows = Parallel(-1)([delayed(run)(**shape, seed=int(rng.integers(2**32))) for shape in shapes])
    table = pd.DataFrame(shape | row for shape, row in zip(shapes, rows, strict=True))
    table["shape"] = [f"t = {own['t']}, m = {own['m']}" if own in TABLE else "drawn" for own in shapes]
    table["shares"] = table["shares"].map(min)
    missed = table[(table["given"] > 1.15) | ~table["right"]].drop(columns="shape")
    print(f"Runs that missed, with their least share:\n{missed.to_string(float_format='{:.3g}'.format)}\n")
    summary = (
        pd.concat([table, table.assign(shape="all")])
        .groupby("shape")
        .agg(
            runs=("oracle", "size"),
            oracle_error=("oracle", "median"),
            median_ratio=("given", "median"),
            within_15_percent=("given", lambda ratios: (ratios <= 1.15).sum()),
            auto_within=("auto", lambda ratios: (ratios <= 1.15).sum()),
            right_count_and_ranks=("right", "sum"),
            cpu_seconds=("given seconds", "median"),
            auto_seconds=("auto seconds", "median"),
        )
    )
    print(summary.to_string(float_format="{:.3g}".format))
