"""SubspaceMixture beside EmpiricalBayes on six real data sets, by held-out R^2.

python verification/mixture_real_data.py FOLDER [SPLITS]
"""

import sys
from pathlib import Path

import pandas as pd
from real_data import load, new_tasks, within_tasks

import linmeta as lm


class Counted(lm.SubspaceMixture):
    """Notes how many subspaces each fit chose."""

    def fit(self, X, y, tasks=None):
        counts.append(super().fit(X, y, tasks).n_subspaces_)
        return self


splits = int(sys.argv[2]) if len(sys.argv) > 2 else 10
estimators = {"EmpiricalBayes": lm.EmpiricalBayes(), "SubspaceMixture": Counted()}
table = {}
for name, data in load(Path(sys.argv[1])).items():
    rows = 5 if pd.Series(data[2]).value_counts().max() > 6 else 2
    for setting, protocol, size in (
        ("20% of each task", within_tasks, 0.2),
        ("75% of each task", within_tasks, 0.75),
        (f"new tasks, {rows} rows", new_tasks, rows),
    ):
        counts = []
        scores = protocol(estimators, *data, size, splits)
        gains = scores["SubspaceMixture"] - scores["EmpiricalBayes"]
        table[name, setting] = scores[list(estimators)].mean().to_dict() | {"worst gain": gains.min(), "K": counts}
print(pd.DataFrame.from_dict(table, orient="index").to_string(float_format="{:.4f}".format))
