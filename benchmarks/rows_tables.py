"""The table's rows for data as users hold it: labels of each type, memory on narrow tables, and mixtures."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from rows_fits import MOST_ITERATIONS, name_of, shapes
from timing import best_time, peak_megabytes, row

import linmeta as lm


def tables(seed):
    """Shuffled tables beside a 3-D array, on a small shape and on drawn ones."""
    for problem in [lm.LinearProblem(15, 2, 100, 20, 0.1), *shapes(seed + 2000, 4)]:
        data = problem.sample(seed)
        estimator = lm.AltMinGD(problem.r, max_iter=MOST_ITERATIONS)
        array = best_time(partial(estimator.fit, data.X, data.y))
        ratios = {name: best_time(partial(estimator.fit, *form)) / array for name, form in _forms(data, seed)}
        yield {"case": name_of(problem), "array, ms": 1e3 * array} | ratios


def _forms(data, seed):
    t, m, d = data.X.shape
    shuffle = np.random.default_rng(seed).permutation(t * m)
    columns = {f"x{k}": column[shuffle] for k, column in enumerate(data.X.reshape(-1, d).T)}
    y = data.y.ravel()[shuffle]
    numbers = pd.Series(shuffle // m)
    text = "task " + numbers.astype(str)
    frame = pd.DataFrame(columns)
    yield "lists", (list(data.X), list(data.y))
    yield "pandas", (frame, y, numbers)
    yield "a block a column", (pd.DataFrame(columns, copy=False), y, numbers)
    yield "text labels", (frame, y, text)
    yield "categories", (frame, y, text.astype("category"))
    yield "polars", (pl.DataFrame(columns), y, pl.Series(numbers.to_numpy()))
    yield "polars, text labels", (pl.DataFrame(columns), y, pl.Series(text.tolist()))


def narrow_memory(seed):
    """The peak beyond the input at d = 12 in float32, where a float64 vector as long as y is a sixth of X."""
    for r, m in (2, 20), (3, 50), (3, 500):
        data = lm.LinearProblem(12, r, 5_000_000 // m, m, 0.5, dtype="float32").sample(seed)
        for estimator in lm.AltMinGD(r, max_iter=MOST_ITERATIONS), lm.EmpiricalBayes():
            estimator.fit(data.X[:500], data.y[:500])  # what loads on first use is no part of a fit
            line = {"feature": type(estimator).__name__, "case": name_of(data.problem), "X, MB": data.X.nbytes / 1e6}
            for y in data.y, data.y.astype(np.float32):
                peak = peak_megabytes(partial(estimator.fit, data.X, y))
                line[f"% of X, y in {y.dtype}"] = 100 * peak / line["X, MB"]
            yield line


def mixture(seed):
    """Three subspaces, beside EmpiricalBayes on each one's true tasks, which is spared the search."""
    for d, t, m in (20, 600, 20), (20, 20_000, 10), (60, 3000, 40):
        data = lm.ComposedProblem(d, 6, t, m, sigma=0.1, parts=lm.parts.Mixture((1, 2, 3))).sample(seed)
        groups = [(data.X[data.group == k], data.y[data.group == k]) for k in range(3)]
        oracle = {"our fits, told the groups": sum(best_time(partial(lm.EmpiricalBayes().fit, *xy)) for xy in groups)}
        for name, estimator in ("auto", lm.SubspaceMixture()), ("ranks given", lm.SubspaceMixture(3, (1, 2, 3))):
            timed = row(f"SubspaceMixture, {name}", f"{d}, 6, {t}, {m}", partial(estimator.fit, data.X, data.y), oracle)
            yield timed | {"misassigned": lm.clustering_error(estimator.assignments_, data.group)}


SECTIONS = {section.__name__: section for section in (tables, narrow_memory, mixture)}
