"""The table's rows for EmpiricalBayes beside lme4 and GPBoost. They need ``Rscript`` with lme4.

All fit the same model by maximum likelihood: a fixed and a random effect for the intercept and for each centred
column. The random effects are independent, or correlated, which GPBoost cannot fit. Each peer runs with several
optimisers, and its fastest counts. The real tables are read from the folder that ``LINMETA_DATA`` names, if it is set.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import gpboost
import numpy as np
import pandas as pd
from scipy.io import loadmat
from timing import best_time, row

import linmeta as lm
from linmeta.core.threads import default_threads

# The ranges of the rows and of the random effects. With many of both, lme4 would take minutes.
SHAPES = [((5000, 10_000), (2, 3)), ((5000, 7000), (8, 10)), ((10_000, 25_000), (4, 5)), ((100_000, 250_000), (2, 3))]
LARGEST_MEAN_SIZE = 200
GPBOOST_FORMS = [("fisher_scoring", "cholesky"), ("lbfgs", "cholesky"), ("lbfgs", "iterative")]


def log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def drawn_tables(seed):
    """Shuffled rows of unequal tasks, whose effects are correlated and differ in strength."""
    rng = np.random.default_rng(seed)
    for row_range, (fewest, most) in SHAPES:
        rows = log_uniform(rng, *row_range)
        effects = rng.integers(fewest, most + 1)
        t = rows // log_uniform(rng, 2 * effects, LARGEST_MEAN_SIZE)
        tasks = rng.choice(t, rows, p=rng.dirichlet(np.full(t, 2.0)))
        X = rng.standard_normal((rows, effects - 1))
        root = np.diag(rng.uniform(0.2, 1, effects)) + 0.3 * rng.standard_normal((effects, effects)) / np.sqrt(effects)
        coefficients = rng.standard_normal(effects) + rng.standard_normal((t, effects)) @ root
        yield "drawn", X, np.vecdot(with_ones(X), coefficients[tasks]) + rng.standard_normal(rows), tasks


def real_tables(folder):
    """Those of 5,000 rows or more, with columns that vary within tasks."""
    cells = loadmat(folder / "school.mat")
    schools, scores = cells["X"].ravel(), cells["Y"].ravel()
    sex_and_bands = [5, 7, 8]
    tasks = np.arange(len(schools)).repeat([len(school) for school in schools])
    yield "School", np.vstack(schools)[:, sex_and_bands], np.vstack(scores).ravel().astype(float), tasks
    growth = pd.read_csv(folder / "egsingle.csv")
    yield "egsingle", growth[["year"]].to_numpy(), growth["math"].to_numpy(), growth["childid"].to_numpy()


def with_ones(X):
    return np.column_stack((X, np.ones(len(X))))


def lme4_fits(X, y, tasks):
    """The name, seconds and log likelihood of the fastest form, for independent and then for correlated effects."""
    frame = pd.DataFrame(X).add_prefix("x")
    terms = " + ".join(frame)
    formulas = [f"y ~ {terms} + ({terms} {bars} task)" for bars in ("||", "|")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        frame.assign(y=y, task=tasks).to_csv(path, index=False)
        command = ["Rscript", Path(__file__).with_name("lme4_fit.R"), path, *formulas]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [(f"lme4, {name}", float(seconds), float(value)) for name, seconds, value in map(str.split, lines)]


def gpboost_fit(X, y, tasks):
    """The same for GPBoost and independent effects. Its fastest form is also tried on one thread."""
    design = with_ones(X)
    new_model = partial(
        gpboost.GPModel, group_data=tasks, group_rand_coef_data=X, ind_effect_group_rand_coef=[1] * X.shape[1]
    )
    models = {}

    def fit(*form):
        optimiser, solver, threads = form
        models[form] = new_model(matrix_inversion_method=solver, num_parallel_threads=threads)
        models[form].fit(y, design, params={"optimizer_cov": optimiser})

    forms = [(*form, default_threads()) for form in GPBOOST_FORMS]
    times = {form: best_time(partial(fit, *form), 0.1, 1) for form in forms}
    serial = (*min(times, key=times.get)[:2], 1)
    times[serial] = best_time(partial(fit, *serial), 0.1, 1)
    best = min(times, key=times.get)
    # The iterative solver only estimates the likelihood.
    variances, fixed = np.ravel(models[best].get_cov_pars()), np.ravel(models[best].get_coef())
    value = -new_model(matrix_inversion_method="cholesky").neg_log_likelihood(variances, y - design @ fixed)
    return f"GPBoost, {best[0]}, {best[1]}", times[best], value


def mixed_models(seed):
    """A case is the rows, the tasks and the random effects."""
    folder = os.environ.get("LINMETA_DATA")
    for name, X, y, tasks in [*drawn_tables(seed), *(real_tables(Path(folder)) if folder else ())]:
        X = X - X.mean(axis=0)
        effects = X.shape[1] + 1
        case = f"{name}: {len(y)}, {len(np.unique(tasks))}, {effects}"
        lme4_independent, lme4_correlated = lme4_fits(X, y, tasks)
        independent = lm.EmpiricalBayes(0, diagonal=True)
        for feature, estimator, (peer, seconds, value) in [
            ("independent effects", independent, gpboost_fit(X, y, tasks)),
            ("independent effects", independent, lme4_independent),
            ("correlated effects", lm.EmpiricalBayes(effects, diagonal=False), lme4_correlated),
        ]:
            lead = estimator.fit(X, y, tasks).log_likelihood_ - value
            timed = row(feature, case, partial(estimator.fit, X, y, tasks), {peer: seconds})
            yield timed | {"log likelihood, ours - peer": lead}


SECTIONS = {"mixed_models": mixed_models}
