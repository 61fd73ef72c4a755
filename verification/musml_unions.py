"""Does MUSML recover a union of subspaces, with and without reseeding?

python verification/musml_unions.py [SEEDS [PROBLEM ...]]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import linmeta as lm

problems = {
    "planes": lm.SubspaceUnion(d=20, ranks=(2, 2, 2)),
    "five": lm.SubspaceUnion(d=40, ranks=(3, 3, 3, 3, 3), n_support=15),
    "unequal": lm.SubspaceUnion(d=30, ranks=(1, 2, 3, 4), n_support=15),
    "rare": lm.SubspaceUnion(d=20, ranks=(2, 2, 2, 2), shares=(10, 3, 1, 1)),
}
rows = []
for name in sys.argv[2:] or problems:
    for seed in range(100, 100 + (int(sys.argv[1]) if len(sys.argv) > 1 else 10)):
        problem = replace(problems[name], seed=seed)
        train, test = problem.sample(6000, [seed, 0]), problem.sample(1000, [seed, 1])
        for reseed in (True, False):
            fit = lm.MUSML(lm.models.Linear(), rank=problem.ranks, reseed=reseed, random_state=seed).fit(train)
            errors = np.array([[lm.subspace_error(S, U) for U in problem.bases] for S in fit.bases_])
            found, true = linear_sum_assignment(errors)
            right = true[fit.adapt(test.X_support, test.y_support).assignments_] == test.group
            rows.append((name, reseed, errors[found, true].max(), right.mean()))

table = pd.DataFrame(rows, columns=["problem", "reseed", "error", "assigned_rightly"])
summary = table.groupby(["problem", "reseed"], sort=False).agg(
    seeds=("error", "size"),
    recovered=("error", lambda errors: (errors < 0.1).sum()),
    worst_error=("error", "max"),
    lowest_share_assigned_rightly=("assigned_rightly", "min"),
)
print(summary.to_string(float_format="{:.3g}".format))
