"""Held-out R^2 on six real data sets: ``python verification/real_data.py FOLDER``. docs/data.md lists the files."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.io import loadmat
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import r2_score
from statsmodels.regression.mixed_linear_model import MixedLM

import linmeta as lm


def load_school(path):
    cells = loadmat(path)
    X, y = cells["X"].ravel(), cells["Y"].ravel()
    return np.vstack(X), np.vstack(y).ravel(), np.repeat(np.arange(len(X)), [len(own) for own in y])


def load(folder):
    """Each data set as raw rows, targets and task labels."""
    exam, sleep = pd.read_csv(folder / "Exam.csv"), pd.read_csv(folder / "sleepstudy.csv")
    features = pd.get_dummies(exam[["standLRT", "schavg", "schgend", "vr", "intake", "sex", "type"]])
    cells = loadmat(folder / "lenk_data.mat")
    lenk = np.hstack([cells[part].reshape(180, -1, 15) for part in ("Traindata", "Testdata")]).reshape(-1, 15)
    growth, language = pd.read_csv(folder / "egsingle.csv"), pd.read_csv(folder / "bdf.csv")
    child = ["year", "retained", "female", "black", "hispanic", "size", "lowinc", "mobility"]
    pupil = ["IQ.verb", "IQ.perf", "sex", "Minority", "aritPRET", "langPRET", "ses", "schoolSES", "groupsiz"]
    return {
        "School": load_school(folder / "school.mat"),
        "Exam": (features.to_numpy(float), exam["normexam"].to_numpy(), exam["school"].to_numpy()),
        "Lenk": (lenk[:, :-1], lenk[:, -1], np.repeat(np.arange(180), 20)),
        "sleepstudy": (sleep[["Days"]].to_numpy(), sleep["Reaction"].to_numpy(), sleep["Subject"].to_numpy()),
        "egsingle": from_table(growth, child, "math", "childid"),
        "bdf": from_table(language, pupil, "langPOST", "schoolNR"),
    }


def from_table(frame, columns, target, task):
    features = pd.get_dummies(frame[columns], drop_first=True)
    return features.to_numpy(float), frame[target].to_numpy(float), frame[task].to_numpy()


class RandomIntercept:
    """statsmodels' MixedLM by maximum likelihood, on a set of independent columns, since it takes no others."""

    def fit(self, X, y, tasks):
        self.centre, self.spread = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        triangle, order = linalg.qr((X - self.centre) / self.spread, mode="r", pivoting=True)
        self.columns = order[np.abs(triangle.diagonal()) > 1e-8 * abs(triangle[0, 0])]
        with warnings.catch_warnings(action="ignore"):
            self.result = MixedLM(y * 1.0, self.design(X), tasks).fit(reml=False)
        return self.adapt(X, y, tasks)

    def design(self, X):
        return np.column_stack((((X - self.centre) / self.spread)[:, self.columns], np.ones(len(X))))

    def adapt(self, X, y, tasks):
        residuals = pd.Series(y - self.design(X) @ self.result.fe_params).groupby(tasks)
        between = np.asarray(self.result.cov_re).item()
        self.effects = between * residuals.sum() / (between * residuals.size() + self.result.scale)
        return self

    def predict(self, X, tasks):
        return self.design(X) @ self.result.fe_params + self.effects.reindex(tasks, fill_value=0.0).to_numpy()


def random_ranks(tasks, rng):
    """Each row's place in a shuffle of its task, from 1, and its task's size."""
    groups = pd.Series(rng.random(len(tasks))).groupby(tasks)
    return groups.rank().to_numpy(), groups.transform("size").to_numpy()


def per_task(model, X, y, tasks, train, test):
    predicted = np.zeros(len(y))
    for task in np.unique(tasks[test]):
        own = tasks == task
        fitted = (
            y[own & train].mean()
            if (own & train).sum() < 2
            else model.fit(X[own & train], y[own & train]).predict(X[own])
        )
        predicted[own] = fitted
    return predicted[test]


def scores(estimators, X, y, tasks, train, test, support=None):
    """Test R^2 of some estimators and of two baselines. With ``support``, the test tasks are new."""
    known = train if support is None else support
    predictions = {
        "pooled": LinearRegression().fit(X[train | known], y[train | known]).predict(X[test]),
    }
    if known.any():
        predictions["per-task ridge"] = per_task(RidgeCV(np.logspace(-2, 4, 13)), X * 1.0, y * 1.0, tasks, known, test)
    for name, estimator in estimators.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = estimator.fit(X[train], y[train], tasks=tasks[train])
        if support is not None and support.any():
            fit = fit.adapt(X[support], y[support], tasks=tasks[support])
        predictions[name] = fit.predict(X[test], tasks=tasks[test])
    return {name: r2_score(y[test], own) for name, own in predictions.items()}


def within_tasks(estimators, X, y, tasks, share, splits=10):
    """One row for each split, in which a share of every task trains."""
    places = (random_ranks(tasks, np.random.default_rng(seed)) for seed in range(splits))
    trains = (rank <= np.maximum(np.round(share * size), 1) for rank, size in places)
    return pd.DataFrame(scores(estimators, X, y, tasks, train, ~train) for train in trains)


def new_tasks(estimators, X, y, tasks, rows=5, splits=10):
    """One row for each split, in which a quarter of the tasks are held out and adapted from a few rows."""
    results = []
    for rng in map(np.random.default_rng, range(splits)):
        labels = np.unique(tasks)
        held, rank = (np.isin(tasks, rng.choice(labels, len(labels) // 4, replace=False)), random_ranks(tasks, rng)[0])
        results.append(scores(estimators, X, y, tasks, ~held, held & (rank > rows), held & (rank <= rows)))
    return pd.DataFrame(results)


def settings(estimators, X, y, tasks):
    """The splits of each setting. New tasks adapt from 5 rows, or from 2 where no task has more than 6."""
    rows = 5 if pd.Series(tasks).value_counts().max() > 6 else 2
    runs = {f"{share:.0%} of each task": within_tasks(estimators, X, y, tasks, share) for share in (0.2, 0.75)}
    runs[f"new tasks, {rows} rows"] = new_tasks(estimators, X, y, tasks, rows)
    runs["new tasks, no rows"] = new_tasks(estimators, X, y, tasks, 0)
    return runs


if __name__ == "__main__":
    estimators, table = {"random intercept": RandomIntercept(), "EmpiricalBayes": lm.EmpiricalBayes()}, {}
    for name, data in load(Path(sys.argv[1])).items():
        for setting, results in settings(estimators, *data).items():
            table[name, setting] = {own: f"{results[own].mean():.3f} +- {results[own].sem():.3f}" for own in results}
    print(f"Mean test R^2 over 10 splits, with its standard error:\n{pd.DataFrame(table).T.to_string(na_rep='')}")
