"""The mean error and median time of every linear estimator, in five regimes."""

import linmeta as lm

REGIMES = [
    {"t": 800, "m": 25, "sigma": 0.1, "kappa": 1},
    {"t": 800, "m": 25, "sigma": 0.1, "kappa": 100},
    {"t": 800, "m": 25, "sigma": 1, "kappa": 1},
    {"t": 2000, "m": 10, "sigma": 0.5, "kappa": 1},
    {"t": 6400, "m": 3, "sigma": 0.3, "kappa": 1},
]
kinds = [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes]
estimators = [lm.MoM(), lm.MoM2(), *(kind(rank=5, max_iter=300) for kind in kinds)]
table = lm.sweep(estimators, lm.LinearProblem(100, 5, 800, 25), REGIMES, trials=4)


def summary(rows):
    stopped = "*" if (rows["status"] == "unconverged").any() else ""
    failed = (rows["status"] == "failed").any()
    return "none" if failed else f"{rows['error'].mean():.3f}, {1e3 * rows['seconds'].median():.0f} ms{stopped}"


cells = table.groupby(["estimator", *REGIMES[0]], sort=False)[["status", "error", "seconds"]].apply(summary)
print(cells.unstack(list(REGIMES[0]), sort=False).to_string(), "\n* stopped at 300 iterations")
