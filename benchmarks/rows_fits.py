"""The table's rows for the linear estimators, on shapes drawn at random."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import numpy_fits
import pandas as pd
import peers
import pymanopt
import torch
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from statsmodels.regression.mixed_linear_model import MixedLM
from threadpoolctl import threadpool_limits
from timing import best_time, on_best_threads, read, row

import linmeta as lm

warnings.simplefilter("ignore", ConvergenceWarning)
MOST_ITERATIONS = 40


def shapes(seed, count, most_entries=3e7):
    """Log-uniform shapes, in alternating precision, that fit the budget and that least squares can determine."""
    rng, found = np.random.default_rng(seed), []
    while len(found) < count:
        d, r, m, t = np.exp(rng.uniform(np.log([5, 1, 2, 10]), np.log([5000, 50, 5000, 10**6]))).round().astype(int)
        if (
            2 * r <= d
            and m >= 2 * r + 2
            and t >= 4 * r
            and t * (m - r) >= 4 * d * r
            and t * m * (d + 10) <= most_entries
        ):
            found.append(lm.LinearProblem(d, r, t, m, 0.1, dtype=("float64", "float32")[len(found) % 2]))
    return found


def name_of(p):
    return f"{p.d}, {p.r}, {p.t}, {p.m}{', f32' * (p.dtype == 'float32')}"


def problem_named(name):
    """The inverse of `name_of`."""
    return lm.LinearProblem(*map(int, name.split(",")[:4]), 0.1, dtype="float32" if "f32" in name else "float64")


def fits(seed):
    """Each peer starts from MoM2, takes the same steps or stops at the same accuracy, and solves for V at the end."""
    for problem in shapes(seed, 8):
        yield from _fits_of(problem)


def _fits_of(problem):
    data, r, case = problem.sample(0), problem.r, name_of(problem)
    X, y, tol = data.X, data.y.astype(problem.dtype), 1e-7 if problem.dtype == "float64" else 1e-4
    start, libraries = (
        numpy_fits.moments(X, y, r, pairs=True),
        {"NumPy": (np, np.asarray), "PyTorch": (torch, torch.from_numpy)},
    )

    def moments(pairs):
        return on_best_threads(lambda: numpy_fits.coefficients(X, y, numpy_fits.moments(X, y, r, pairs)), 0.1)

    def with_ends(loops):
        return {name: ends + (best_time(loop, 0, 1) if callable(loop) else loop) for name, loop in loops.items()}

    def each_library(loop, *more):
        return with_ends(
            {name: partial(loop, xp, to(X), to(y), to(start), *more) for name, (xp, to) in libraries.items()}
        )

    def fit(kind):
        own = kind(r) if kind in (lm.MoM, lm.MoM2) else kind(r, tol=tol, max_iter=MOST_ITERATIONS)
        return own.fit(X, y), partial(own.fit, X, y)

    yield row("MoM", case, fit(lm.MoM)[1], {"NumPy": moments(False)})
    ends = moments(True)
    yield row("MoM2", case, fit(lm.MoM2)[1], {"NumPy": ends})
    # A peer's iterations all cost the same, so its fastest form is timed once and multiplied.
    fitted, ours = fit(lm.AltMinGD)
    forms = {name: peers.iterations(name, X, y) for name in ("NumPy", "PyTorch", "JAX")}
    steps = {
        name: min(best_time(partial(own, to(start)), 0.02) for own in functions)
        for name, (functions, to) in forms.items()
    }
    yield row("AltMinGD", case, ours, with_ends({name: fitted.n_iter_ * step for name, step in steps.items()}))
    if problem.m >= 6 * r:
        fitted, ours = fit(lm.AltMinGDS)
        step = partial(peers.eager_iteration, blocks=peers.block_count(X), select=True)
        steps = {
            name: best_time(partial(step, xp, to(X), to(y), to(start)), 0.02) for name, (xp, to) in libraries.items()
        }
        yield row("AltMinGDS", case, ours, with_ends({name: fitted.n_iter_ * own for name, own in steps.items()}))
    fitted, ours = fit(lm.AltMin)
    yield row("AltMin", case, ours, each_library(numpy_fits.altmin, tol, fitted.n_iter_))
    fitted, ours = fit(lm.BMGD)
    yield row("BMGD", case, ours, each_library(numpy_fits.bmgd, fitted.n_iter_))
    fitted, ours = fit(lm.VarPro)
    optimum = lm.VarPro(r).fit(X, y).basis_
    accuracy = max(lm.subspace_error(fitted.basis_, optimum), tol)
    scipy_fit = partial(numpy_fits.lbfgs, X, y, start, lambda U: lm.subspace_error(U, optimum) <= accuracy)
    yield row("VarPro", case, ours, with_ends({"SciPy L-BFGS": on_best_threads(scipy_fit, 0, 1)}))


def bayes(seed):
    """Beside VarPro on the same data, both at their default tolerance, and beside MixedLM where that can run."""
    fixed = [lm.LinearProblem(100, 5, t, 25, sigma) for t, sigma in ((200, 0), (800, 1), (6400, 0.1))]
    for problem in fixed + shapes(seed, 4):
        data, r = problem.sample(0), problem.r
        varpro = {"our VarPro": best_time(partial(lm.VarPro(r).fit, data.X, data.y))}
        for rank in (r, "auto"):
            ours = partial(lm.EmpiricalBayes(rank).fit, data.X, data.y)
            yield row(f"EmpiricalBayes, rank {rank}", f"{name_of(problem)}, sigma {problem.sigma:g}", ours, varpro)
    data = lm.LinearProblem(3, 3, 200, 10, 0.5).sample(0)
    rows, labels = data.X.reshape(-1, 3), np.arange(2000) // 10
    theirs = {"MixedLM": lambda: MixedLM(data.y.ravel(), rows, labels, rows).fit(reml=False)}
    yield row(
        "EmpiricalBayes, rank 3",
        "3, 3, 200, 10",
        partial(lm.EmpiricalBayes(3, fit_intercept=False).fit, data.X, data.y),
        theirs,
    )


def varpro(seed):
    """From the same start, to within 1e-6 of the optimum."""
    for shape in ((100, 5, 800, 25, 1), (100, 5, 6400, 25, 0.1)):
        yield from _varpro_of(lm.LinearProblem(*shape).sample(seed))


def _varpro_of(data):
    X, y, start = data.X, data.y, lm.MoM2(5).fit(data.X, data.y).basis_
    optimum, manifold, last = lm.VarPro(5).fit(X, y).basis_, pymanopt.manifolds.Grassmann(100, 5), {}
    ours = partial(lm.VarPro(5, init=start, tol=3e-7).fit, X, y)
    assert lm.subspace_error(ours().basis_, optimum) < 1e-6

    def done(U):
        return lm.subspace_error(U, optimum) < 1e-6

    def evaluate(U):  # one pass serves both the cost and the gradient at a point
        if U.tobytes() not in last:
            if done(U):
                raise StopIteration
            last[U.tobytes()] = numpy_fits.gradient(np, X, y, U)
        return last[U.tobytes()]

    def conjugate_gradients():
        last.clear()
        decorate = pymanopt.function.numpy(manifold)
        cost, gradient = (decorate(lambda U: evaluate(U)[1] / y.size), decorate(lambda U: -evaluate(U)[2] / y.size))
        solver = pymanopt.optimizers.ConjugateGradient(verbosity=0, min_gradient_norm=0, min_step_size=0)
        with suppress(StopIteration):
            solver.run(pymanopt.Problem(manifold, cost, euclidean_gradient=gradient), initial_point=start)

    for name, peer in (
        ("pymanopt CG", conjugate_gradients),
        ("SciPy L-BFGS", partial(numpy_fits.lbfgs, X, y, start, done)),
    ):
        yield row("VarPro", name_of(data.problem), ours, {name: on_best_threads(peer, 0, 2)})


def interfaces(seed):
    """Other forms of input beside a 3-D array, one thread beside one, and what follows a fit."""
    for problem in shapes(seed + 1000, 3):
        yield from _interfaces_of(problem)


def _interfaces_of(problem):
    data, case, estimator = (problem.sample(0), name_of(problem), lm.AltMinGD(problem.r, max_iter=MOST_ITERATIONS))
    X, y, fit = data.X, data.y, lm.VarPro(problem.r).fit(data.X, data.y)
    array = {"our 3-D array": best_time(partial(estimator.fit, X, y))}
    # Column by column, as a file reader leaves it.
    frame = pd.DataFrame(np.asfortranarray(X.reshape(-1, problem.d)), copy=False).assign(y=y.ravel())
    frame["task"] = np.arange(problem.t).repeat(problem.m)
    forms = {"lists": (list(X), list(y))}
    for name, rows in (("a DataFrame", frame), ("a shuffled DataFrame", frame.sample(frac=1, random_state=0))):
        forms[name] = rows.iloc[:, : problem.d], rows["y"], rows["task"]
    for name, arguments in forms.items():
        yield row(f"AltMinGD on {name}", case, partial(estimator.fit, *arguments), array)
    iterations, y_own = estimator.n_iter_, y.astype(X.dtype)
    with threadpool_limits(1):
        ours = partial(lm.AltMinGD(problem.r, max_iter=MOST_ITERATIONS, n_threads=1).fit, X, y)
        theirs = {
            "NumPy": lambda: numpy_fits.altmingd(X, y_own, numpy_fits.moments(X, y_own, problem.r, True), 0, iterations)
        }
        yield row("AltMinGD, 1 thread", case, ours, theirs)
    coef, basis = fit.coef_.astype(X.dtype), fit.basis_.astype(X.dtype)
    yield row("predict", case, partial(fit.predict, X), {"NumPy": lambda: X @ coef[..., None]})
    yield row("adapt", case, partial(fit.adapt, X, y), {"NumPy": partial(numpy_fits.coefficients, X, y_own, basis)})
    numpy_draw = partial(numpy_fits.draw, problem.d, problem.r, problem.t, problem.m, 0.1, 0, problem.dtype)
    yield row("sample", case, partial(problem.sample, 0), {"NumPy": numpy_draw})
    bases = fit.basis_, data.basis
    yield row(
        "principal_angles",
        case,
        partial(lm.principal_angles, *bases),
        {"SciPy": partial(linalg.subspace_angles, *bases)},
    )


def scaling(seed):
    """Ten times the size, beside ten times the time of the smaller. Fits take 10 iterations."""
    base = lm.LinearProblem(40, 3, 2000, 20, 0.1)
    cases = [(kind, base, field) for kind in (lm.AltMinGD, lm.EmpiricalBayes) for field in "tmd"]
    for kind, small, field in [*cases, (lm.EmpiricalBayes, lm.LinearProblem(10, 2, 10**5, 4, 0.5, size_spread=1), "t")]:
        large, rows = replace(small, **{field: 10 * getattr(small, field)}), []
        for data in (small.sample(seed), large.sample(seed)):
            given = (
                (data.X, data.y)
                if not small.size_spread
                else (*map(np.concatenate, (data.X, data.y)), np.arange(data.problem.t).repeat(data.sizes))
            )
            ours = partial(kind(small.r, tol=0, max_iter=10).fit, *given)
            rows.append(
                row(
                    kind.__name__,
                    name_of(data.problem),
                    ours,
                    {"10 x the smaller": rows[0]["ours, ms"] / 100 if rows else 1},
                )
            )
        yield rows[1] | {"memory growth": rows[1]["peak MB"] / rows[0]["peak MB"]}


def large(seed):
    """The corners of the range that random shapes within the budget do not reach."""
    for shape in ((5000, 2, 800, 40), (200, 50, 300, 250), (5, 1, 10**6, 4)):
        data = lm.LinearProblem(*shape, 0.1).sample(seed)
        X, y, r = data.X, data.y, shape[1]
        ours = partial(lm.AltMinGD(r, tol=0, max_iter=10).fit, X, y)
        theirs = {"NumPy": lambda X=X, y=y, r=r: numpy_fits.altmingd(X, y, numpy_fits.moments(X, y, r, True), 0, 11)}
        timed = row("AltMinGD, 10 iterations", name_of(data.problem), ours, theirs, least=1)
        yield timed | {"reads of X": timed["ours, ms"] / 1e3 / best_time(partial(read, X))}


ROWS_OF_A_SHAPE = {"fits": _fits_of, "interfaces": _interfaces_of}
SECTIONS = {section.__name__: section for section in (fits, large, varpro, bayes, interfaces, scaling)}
