"""Held-out R^2 on the School data: ``python verification/school.py PATH/school.mat``."""

import sys
from pathlib import Path

import pandas as pd
from real_data import load_school, new_tasks, within_tasks

import linmeta as lm

path = Path(sys.argv[1])
data = load_school(path / "school.mat" if path.is_dir() else path)
estimators = {kind.__name__: kind(rank=2) for kind in (lm.AltMin, lm.AltMinGD, lm.MoM2, lm.VarPro)}
estimators["EmpiricalBayes"] = lm.EmpiricalBayes()
runs = {f"{share:.0%} of each task": within_tasks(estimators, *data, share, splits=5) for share in (0.2, 0.75)}
runs["new tasks, 5 rows"] = new_tasks(estimators, *data, splits=5)
print("Mean test R^2 over 5 splits, at rank 2 except for EmpiricalBayes, which chooses its own:")
print(pd.DataFrame({setting: results.mean() for setting, results in runs.items()}).round(3))
