"""The checks of gpu.py. Each runs on the CPU and on the GPU, and must give the same numbers."""

import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import linmeta as lm
from linmeta import models
from linmeta.backends.array.variates import variates
from linmeta.backends.devices import find_device
from linmeta.core.arrays import parts_to_host, to_host

TOLERANCES = {"float64": 1e-8, "float32": 1e-3}
OPTIMISED = 1e-5  # where a search stops on a small fall of its loss, and so fixes only half of the digits

ESTIMATORS = [lm.MoM, lm.MoM2, lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes]
LEARNERS = [lm.MAML, lm.TSAMAML, lm.MetaSGD, lm.MetaCurvature, lm.ANIL]
TASKS = {"equal tasks": {}, "unequal, correlated": {"size_spread": 1.0, "feature_condition": 10}}
# Small data takes each path once the limit that would send large data there is lowered.
PATHS = {
    "fused": nullcontext,
    "arrays": partial(patch, "linmeta.backends.cuda.backend.is_in_range", return_value=False),
}
LINE_SEARCHES = {
    "at once": nullcontext,
    "in turn": partial(patch, "linmeta.backends.array.meta.engine._SMALL_PROBLEM", 0),
}


class Check(NamedTuple):
    name: str
    compute: Callable  # from a device's name to a list of arrays
    tolerance: float
    setting: Callable = nullcontext  # the context of the GPU's run


def gap(check):
    """The largest difference between the devices' results, as a share of the CPU's largest entry."""
    expected = check.compute("cpu")
    with check.setting():
        found = check.compute("cuda")
    return np.max([abs(to_host(own) - cpu).max() / abs(cpu).max() for own, cpu in zip(found, expected, strict=True)])


def failures(checks):
    """Print each check's gap, and return the names of those that fail. An error fails its check, and the rest go on."""
    failed = []
    for check in checks:
        try:
            found = gap(check)
        except Exception:
            traceback.print_exc()
            found = np.nan
        agrees = found < check.tolerance
        print(f"{check.name:66} {found:7.0e}  {'ok' if agrees else 'FAILS'}", flush=True)
        if not agrees:
            failed.append(check.name)
    return failed


def placed(values, device):
    """Data as a user of the device holds it."""
    if device == "cpu":
        return values
    put = find_device(device).put
    return [put(task) for task in values] if isinstance(values, list) else put(values)


def linear_fit(make, problem, device, from_host=False):
    data = problem.sample(0)
    X, y = (data.X, data.y) if from_host else (placed(data.X, device), placed(data.y, device))
    fit = make(device=device).fit(X, y)
    predictions = fit.predict(X)
    return [fit.coef_, np.concatenate(parts_to_host(predictions)) if problem.ragged else predictions]


def linear_checks():
    for (dtype, tolerance), tasks, path in product(TOLERANCES.items(), TASKS, PATHS):
        problem = lm.LinearProblem(12, 2, 60, 30, 0.1, dtype=dtype, **TASKS[tasks])
        for kind in ESTIMATORS:
            compute = partial(linear_fit, partial(kind, 2), problem)
            yield Check(f"{kind.__name__}, {dtype}, {tasks}, {path}", compute, tolerance, PATHS[path])
        compute = partial(linear_fit, partial(lm.SubspaceMixture, 2, 1, random_state=0), problem)
        yield Check(f"SubspaceMixture, {dtype}, {tasks}, {path}", compute, max(tolerance, OPTIMISED), PATHS[path])


def shape_checks():
    """The shapes at which the back end changes its method."""
    estimator = partial(lm.AltMinGD, max_iter=3, init="random", random_state=0, whiten=False)
    for name, problem in {
        "rank 9": lm.LinearProblem(20, 9, 40, 30, 0.1),
        "rank 33": lm.LinearProblem(40, 33, 40, 70, 0.1),
        "3,000 features": lm.LinearProblem(3000, 2, 10, 8, 0.1),
        "one very long task": lm.LinearProblem(6, 2, 10, [20_000] + [8] * 9, 0.1),
    }.items():
        compute = partial(linear_fit, partial(estimator, problem.r), problem)
        yield Check(f"AltMinGD, {name}", compute, TOLERANCES["float64"])
    problem = lm.LinearProblem(100, 2, 200, 20, 0.1)
    small_card = partial(patch, "linmeta.backends.devices.Device.free_bytes", return_value=float(problem.nbytes))
    compute = partial(linear_fit, partial(estimator, 2), problem, from_host=True)
    yield Check("AltMinGD, X in blocks from the host", compute, TOLERANCES["float64"], small_card)


class DrawnOnHost(lm.LinearProblem):
    """The same samples for both devices."""

    def sample(self, seed=None):
        return super().sample(seed)


def sweep_errors(fields, device):
    problem = DrawnOnHost(8, 2, 40, 20, 0.1, **fields)
    table = lm.sweep([kind() for kind in ESTIMATORS], problem, trials=3, n_jobs=1, device=device, progress=False)
    return [table["error"].to_numpy()]


def draws(dof, device):
    return [variates(np if device == "cpu" else find_device(device).xp, 2**63 + 1, 10_000, dof, "float64")]


def sweep_checks():
    for dof in (np.inf, 5):
        yield Check(f"draws with {dof} degrees of freedom", partial(draws, dof), TOLERANCES["float64"])
    for tasks, path in product(TASKS, PATHS):
        yield Check(f"sweep, {tasks}, {path}", partial(sweep_errors, TASKS[tasks]), OPTIMISED, PATHS[path])


def episodes(row_shape, classes):
    """Tasks of unequal sizes. Both devices need only agree, so there is nothing to learn in them."""
    rng = np.random.default_rng(0)
    parts = []
    for _ in ("support", "query"):
        sizes = rng.integers(4, 8, size=12)
        parts.append([rng.normal(size=(size, *row_shape)) for size in sizes])
        parts.append([rng.permutation(size) % classes if classes else rng.normal(size=size) for size in sizes])
    return parts


def meta_fit(make, model, row_shape, classes, device):
    tasks = lm.Episodes(*(placed(part, device) for part in episodes(row_shape, classes)))
    fit = make(model, n_steps=2, batch_size=2, device=device, progress=False, random_state=0).fit(tasks)
    return [fit.history_["validation_loss"].dropna().to_numpy(), fit.evaluate(tasks)["query_loss"].to_numpy()]


def meta_checks():
    exact = TOLERANCES["float64"]
    brief = lm.BaseLearner(0.1, steps=2, test_steps=2, ridge=None, step_per_row=None)
    musml = partial(lm.MUSML, n_subspaces=2, rank=2, base_learner=brief, reseed=False)
    prototype = models.Prototype((6,), embedding=4), (3,), 3
    image = (6, 5, 2)
    cases = {
        "Linear": (models.Linear(intercept=True), (3,), 0),
        "ExpSine": (models.ExpSine(), (1,), 0),
        "Logistic": (models.Logistic(), (3,), 2),
        "Softmax": (models.Softmax(), (3,), 3),
        "MLP": (models.MLP((6, 5)), (3,), 0),
        "MLP classifier": (models.MLP((6,), "tanh", "softmax"), (3,), 3),
        "Prototype": prototype,
        "Euclidean Prototype": (models.Prototype((6,), embedding=4, distance="euclidean"), (3,), 3),
        "ConvNet": (models.ConvNet(3, 2), image, 2),
        "transductive softmax ConvNet": (models.ConvNet(3, 2, "softmax", statistics="episode"), image, 2),
    }
    for (name, case), (search, setting) in product(cases.items(), LINE_SEARCHES.items()):
        yield Check(f"MUSML, {name}, steps tried {search}", partial(meta_fit, musml, *case), exact, setting)
    # With backtracking, float32 rounding moves the result by 1e-3 on either device, which would hide a fault.
    fixed_steps = partial(musml, base_learner=replace(brief, step_size=0.01, backtrack=False))
    single = models.ConvNet(3, 2, dtype="float32")
    yield Check("MUSML, float32 ConvNet", partial(meta_fit, fixed_steps, single, image, 2), TOLERANCES["float32"])
    learners = {kind.__name__: partial(kind, base_learner=brief) for kind in LEARNERS}
    learners |= {f"MUSML ({kind})": partial(musml, preconditioner=kind) for kind in ("diagonal", "curvature")}
    learners |= {"ProtoNet": lm.ProtoNet, "TSAProtoNet": lm.TSAProtoNet}
    for name, make in learners.items():
        yield Check(f"{name}, Prototype", partial(meta_fit, make, *prototype), exact)
    default = partial(lm.MUSML, n_subspaces=2)
    yield Check("MUSML, Linear, default base learner", partial(meta_fit, default, models.Linear(), (3,), 0), OPTIMISED)


def all_checks():
    return [*linear_checks(), *shape_checks(), *sweep_checks(), *meta_checks()]
