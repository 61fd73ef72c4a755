"""The time and error of SubspaceMixture beside MUSML's default fit, on the same tasks.

python verification/mixture_speed.py [SEEDS]

Each figure is a median over the seeds, after a first fit that compiles. The error is that of the worst subspace.
"""

import sys
import time

import numpy as np
import pandas as pd
from mixture_recovery import TABLE, worst_error

import linmeta as lm


def measured(estimator, *data):
    wall, cpu = time.perf_counter(), time.process_time()
    bases = estimator.fit(*data).bases_
    return bases, {"seconds": time.perf_counter() - wall, "cpu seconds": time.process_time() - cpu}


def compared(t, m, seed):
    problem = lm.SubspaceUnion(d=20, ranks=(2, 2, 2), n_support=m // 2, n_query=m // 2, sigma=0.1, seed=seed)
    tasks = problem.sample(t, seed)
    X = np.concatenate((tasks.X_support, tasks.X_query), axis=1)
    y = np.concatenate((tasks.y_support, tasks.y_query), axis=1)
    fits = {
        "MUSML": measured(lm.MUSML(lm.models.Linear(), 3, 2, random_state=seed), tasks),
        "SubspaceMixture(3, 2)": measured(lm.SubspaceMixture(3, 2), X, y),
        "SubspaceMixture()": measured(lm.SubspaceMixture(), X, y),
    }
    return [
        {"t": t, "m": m, "method": name, "error": worst_error(bases, problem.bases)} | times
        for name, (bases, times) in fits.items()
    ]


compared(600, 20, 0)
seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
table = pd.DataFrame(row for shape in TABLE for seed in seeds for row in compared(shape["t"], shape["m"], seed))
print(table.groupby(["t", "m", "method"], sort=False).median().to_string(float_format="{:.3g}".format))
