"""How much better than pooled regression are the defaults on new tasks of real, noisy tables?

    python verification/musml_tables.py FOLDER [SEEDS]

FOLDER holds the data sets of docs/data.md. A quarter of the tasks are new, and each gives a few rows to adapt on.
The figure is the fall in squared error on their other rows, as a share of y's variance.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

import linmeta as lm

folder = Path(sys.argv[1])
seeds = range(100, 100 + (int(sys.argv[2]) if len(sys.argv) > 2 else 10))


def table(name, task, target, features):
    frame = pd.read_csv(folder / f"{name}.csv")
    X = pd.get_dummies(frame[features.split()], drop_first=True)
    return X.to_numpy(float), frame[target].to_numpy(float), frame[task].to_numpy()


def school():
    cells = loadmat(folder / "school.mat")
    X, y = (np.concatenate(cells[key].ravel()).astype(float) for key in "XY")
    return X, y.ravel(), np.repeat(np.arange(cells["X"].size), [len(rows) for rows in cells["X"].ravel()])


data = {
    ("Exam", 5): table("Exam", "school", "normexam", "standLRT sex schavg intake schgend"),
    ("bdf", 5): table("bdf", "schoolNR", "langPOST", "IQ.verb IQ.perf sex Minority aritPRET langPRET ses schoolSES"),
    ("school", 5): school(),
    ("sleepstudy", 3): table("sleepstudy", "Subject", "Reaction", "Days"),
    ("egsingle", 2): table("egsingle", "childid", "math", "year retained female black hispanic size lowinc mobility"),
}
warnings.simplefilter("ignore", ConvergenceWarning)  # a table may need only one of the two components
rows = []
for (name, shots), (X, y, tasks) in data.items():
    for seed in seeds:
        rng = np.random.default_rng(seed)
        labels = np.unique(tasks)
        new = np.isin(tasks, rng.choice(labels, len(labels) // 4, replace=False))
        support = new & (pd.Series(rng.random(len(y))).groupby(tasks).rank().to_numpy() <= shots)
        query = new & ~support
        pooled = LinearRegression().fit(X[~new], y[~new]).predict(X[query])
        for learner in (lm.MUSML, lm.MAML, lm.TSAMAML):
            fit = learner(lm.models.Linear(intercept=True), random_state=seed).fit(X[~new], y[~new], tasks[~new])
            ours = fit.adapt(X[support], y[support], tasks[support]).predict(X[query], tasks[query])
            gain = np.mean((pooled - y[query]) ** 2 - (ours - y[query]) ** 2) / y.var()
            rows.append((name, shots, learner.__name__, gain))

gains = pd.DataFrame(rows, columns=["table", "support rows", "learner", "gain"])
summary = gains.groupby(["table", "support rows", "learner"], sort=False)["gain"].agg(["mean", "sem", "min"])
print(summary.to_string(float_format="{:.3f}".format))
