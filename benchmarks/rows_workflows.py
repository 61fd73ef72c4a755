"""The table's rows for sweeps, statistics, the simulator, MUSML and start-up."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import numpy_fits
from scipy import stats
from timing import best_time, row

import linmeta as lm


def _under_joblib(trial, calls):
    """A script in two forms: a call for each trial, which joblib batches, and trials dealt out to the cores by hand."""
    cores = joblib.cpu_count()

    def by_trial():
        return joblib.Parallel(-1)(joblib.delayed(trial)(*arguments) for arguments in calls)

    def by_core():
        return joblib.Parallel(-1)(joblib.delayed(_run_all)(trial, calls[core::cores]) for core in range(cores))

    joblib.Parallel(-1)(joblib.delayed(trial)(*arguments) for arguments in calls[-4 * cores :])  # starts the workers
    return {"NumPy under joblib": by_trial, "NumPy under joblib, one call a core": by_core}


def _run_all(trial, calls):
    return [trial(*arguments) for arguments in calls]


def _sweep_against_t(d, r, counts, m, seed, least):
    """MoM, MoM2, AltMinGD and AltMin against t, 30 trials, data included, on warm workers."""
    problem = lm.LinearProblem(d, r, counts[-1], m, 0.1)
    estimators = [lm.MoM(), lm.MoM2(), lm.AltMinGD(), lm.AltMin()]
    lm.sweep(estimators, problem, {"t": counts[-3:]}, trials=8, timeout=600, progress=False)  # a timeout needs workers
    ours = partial(lm.sweep, estimators, problem, {"t": counts}, seed=seed, progress=False)
    script = _under_joblib(numpy_fits.sweep_trial, [(d, r, t, m, trial) for t in counts for trial in range(30)])
    return row("sweep", f"{d}, {r}, {counts[-1]} to {counts[0]}, {m}", ours, script, memory=False, least=least)


def headline_sweep(seed):
    yield _sweep_against_t(100, 5, [6400, 3200, 1600, 800, 400, 200, 100], 25, seed, least=1)


def small_sweeps(seed):
    """The headline's sweep on three small problems, with d from 10 to 20, and t about 100."""
    rng = np.random.default_rng(seed)
    for _ in range(3):
        d, r, t, m = (int(rng.integers(low, high + 1)) for low, high in [(10, 20), (2, 4), (70, 140), (15, 40)])
        yield _sweep_against_t(d, r, [2 * t, t, t // 2], m, seed, least=2)


def _pooled(X, y, rank):
    return np.linalg.svd((y[:, None] @ X)[:, 0], full_matrices=False)[2][:rank].T


_CHEAP_CASE = "2000 trials of 10, 2, 50, 10"


def _cheap_sweep(seed, store=None):
    return lm.sweep(_pooled, lm.LinearProblem(10, 2, 50, 10, 0.1), trials=2000, seed=seed, store=store, progress=False)


def _cheap_trial(seed):
    X, y, truth = numpy_fits.draw(10, 2, 50, 10, 0.1, seed)
    basis = _pooled(X, y, 2)
    return np.linalg.norm(basis - truth @ (truth.T @ basis))


def function_sweep(seed):
    """A user's own function. The script draws the same kind of data, calls that function and scores it."""
    _cheap_sweep(seed)
    for name, script in _under_joblib(_cheap_trial, [(trial,) for trial in range(2000)]).items():
        script()
        yield row("sweep of a function", _CHEAP_CASE, partial(_cheap_sweep, seed), {name: script}, memory=False)


def experiments(seed):
    cheap = partial(_cheap_sweep, seed)
    cheap()
    plain = {"our sweep with no store": best_time(cheap)}
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.db") for number in range(1000))
        yield row("filling a store", _CHEAP_CASE, lambda: cheap(store=next(paths)), plain, memory=False)
        yield row("reading it back", _CHEAP_CASE, partial(cheap, store=Path(folder, "0.db")), plain)
    table = lm.sweep(_pooled, lm.LinearProblem(10, 2, 50, 10, 0.1), {"t": [50, 100, 200, 400]}, progress=False)

    def by_hand():
        slopes = np.polyfit(
            np.log([50, 100, 200, 400]), np.log(table.pivot(index="t", columns="trial", values="error")), 1
        )[0]
        return stats.ttest_1samp(slopes, 0).confidence_interval()

    yield row(
        "check_rate", "120 rows", partial(lm.check_rate, table, "t", -0.5), {"pandas and SciPy, slope only": by_hand}
    )
    problem = lm.LinearProblem(100, 5, 20_000, 50, 0.1)
    for select, kind in ((False, lm.AltMinGD), (True, lm.AltMinGDS)):

        def literal(kind=kind):
            data = problem.sample(seed)
            return kind(5, split=True, n_batches=20, whiten=False).fit(data.X, data.y)

        simulated = partial(lm.SimulatedAltMinGD(select=select).simulate, problem, seed)
        yield row(
            f"simulated {kind.__name__}", "100, 5, 20000, 50", simulated, {"our draw and fit": best_time(literal)}
        )


def musml(seed):
    """Whole fits of 300 meta-steps with each model, beside the same fit in batched NumPy."""
    lines, models = lm.TwoLines().sample(400, seed=seed), lm.models
    planes, digits = lm.SubspaceUnion().sample(400, seed=seed), lm.DigitDomains().sample(400, seed=seed)
    signs = replace(planes, y_support=planes.y_support > 0, y_query=planes.y_query > 0)
    cases = [
        (models.Linear(), planes),
        (models.ExpSine(), lines),
        (models.Logistic(), signs),
        (models.Softmax(), signs),
    ]
    options = {"n_subspaces": 3, "rank": 2, "n_steps": 300, "reseed": False, "random_state": 0}
    for model, episodes in [*cases, (models.MLP(), lines), (models.Prototype(), digits)]:
        ours, batched = (partial(lm.MUSML(model, device=own, **options).fit, episodes) for own in ("cpu", "numpy"))
        ours()
        yield row(f"MUSML, {type(model).__name__}", "K = 3, m = 2", ours, {"our NumPy back end": batched})
    custom = models.Custom(lambda w, X: X @ w, lambda w, X: X, n_parameters=20)
    floor = {"our NumPy back end, Linear": partial(lm.MUSML(models.Linear(), device="numpy", **options).fit, planes)}
    yield row(
        "MUSML, a user's linear model",
        "K = 3, m = 2",
        partial(lm.MUSML(custom, **options).fit, planes),
        floor,
        memory=False,
        least=1,
    )


def start_up(seed):
    """New processes, with a warm compile cache, beside the imports that they cannot avoid."""

    def python(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    fit = "import linmeta as lm; d = lm.LinearProblem(20, 2, 100, 10).sample(0); lm.AltMinGD(2).fit(d.X, d.y)"
    yield row(
        "linmeta --help", "", python("-m", "linmeta", "--help"), {"python -c pass": python("-c", "pass")}, memory=False
    )
    floor = {"importing numba and scikit-learn": best_time(python("-c", "import numba, sklearn.base"))}
    yield row("import and first fit", "20, 2, 100, 10", python("-c", fit), floor, memory=False, least=3)
    for name, estimator in ("VarPro", "lm.VarPro()"), ("a function", "lambda X, y, rank: X[0, :rank].T"):
        sweep = f"import linmeta as lm; lm.sweep({estimator}, lm.LinearProblem(20, 2, 100, 10), trials=100)"
        yield row(f"import and first sweep of {name}", "20, 2, 100, 10", python("-c", sweep), floor, memory=False)


SECTIONS = {
    section.__name__: section
    for section in (small_sweeps, function_sweep, experiments, musml, start_up, headline_sweep)
}
