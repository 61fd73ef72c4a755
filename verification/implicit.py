"""Two-sample tests of every linear estimator on an implicit X against a dense one.

Usage: python verification/implicit.py [RUNS [SEED]]. It exits with 1 if a test rejects, or the control is missed.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import linmeta as lm

LEVEL = 0.01  # for all tests together
# d is large enough for the moment start to go by products, and the rows are few enough for sample reuse to matter.
PROBLEM = lm.LinearProblem(d=190, r=2, t=120, m=20, sigma=0.1, task_vectors="unit")
NAMES = ["AltMinGD", "AltMinGDS", "AltMin", "BMGD", "MoM", "MoM2", "VarPro", "EmpiricalBayes"]
CASES = {name: (getattr(lm, name)(), PROBLEM) for name in NAMES} | {
    "AltMinGD, split": (lm.AltMinGD(split=True, n_batches=3), replace(PROBLEM, t=600)),
    "VarPro, unequal tasks": (lm.VarPro(), replace(PROBLEM, size_spread=0.7, kappa=4)),
    "VarPro, correlated features": (lm.VarPro(), replace(PROBLEM, d=30, t=40, feature_condition=50)),
}


def training_misfit(basis, truth, fit, data):
    return 1 - fit.score(data.X, data.y)


def iterations(basis, truth, fit):
    return fit.n_iter_


METRICS = {"error": lm.subspace_error, "misfit": training_misfit, "iterations": iterations}


def results(estimator, problem, runs, seed):
    table = lm.sweep(estimator, problem, trials=runs, seed=seed, metric=METRICS, progress=False)
    if (failed := table["status"] == "failed").any():
        raise RuntimeError(table["message"][failed].iloc[0])
    return table[list(METRICS)]


def compared(implicit, dense):
    """Kolmogorov-Smirnov p-values, and the ratio of the mean errors with its standard error."""
    relative_errors = [own["error"].sem() / own["error"].mean() for own in (implicit, dense)]
    p_values = {f"p, {name}": stats.ks_2samp(implicit[name], dense[name]).pvalue for name in METRICS}
    return p_values | {
        "error ratio": implicit["error"].mean() / dense["error"].mean(),
        "+-": np.hypot(*relative_errors),
    }


def main(runs=120, seed=0):
    warnings.filterwarnings("ignore", "ks_2samp")  # it falls back on the asymptotic law
    dense, rows = {}, {}
    for name, (estimator, problem) in CASES.items():
        dense[name] = results(estimator, problem, runs, 2 * seed)
        rows[name] = compared(results(estimator, replace(problem, implicit=True), runs, 2 * seed + 1), dense[name])
    noisier = replace(PROBLEM, implicit=True, sigma=1.05 * PROBLEM.sigma)
    rows["control: 5% more noise"] = compared(results(lm.VarPro(), noisier, runs, 2 * seed + 1), dense["VarPro"])
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3g}".format))
    rejected = table.filter(like="p, ").min(axis=1) < LEVEL / (len(CASES) * len(METRICS))
    return int(rejected.iloc[:-1].any() or not rejected.iloc[-1])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
