"""Algorithms 1 and 2 on Gaussian data, drawn exactly in distribution without drawing X."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from linmeta.backends.cpu.simulation import draw_tasks
from linmeta.backends.cpu.variates import borrowed_state
from linmeta.core.arrays import Array, to_host
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.core.threads import default_threads, serial_blas, share_out
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize, spectrum
from linmeta.metrics import span
from linmeta.problems.draws import stream
from linmeta.problems.linear import LinearProblem

_CHUNK = 4096  # tasks drawn at a time, which bounds the memory
_STREAMS = 16  # of random numbers, at most. They do not follow the threads, so that results do not
_THEOREM_RADIUS = 21 / 121  # the farthest start that Theorem 1 allows, in the Frobenius norm
_EXACT_WITH = {
    "feature_dof": math.inf,
    "noise_dof": math.inf,
    "feature_condition": 1,
    "covariance": None,
    "size_spread": 0,
    "duplicates": 0,
    "parts": (),
}


@dataclass(frozen=True, eq=False)
class Simulation:
    """One run of `SimulatedAltMinGD`.

    Attributes
    ----------
    problem : LinearProblem
    basis_, basis : ndarray of shape (d, r)
        The estimate and the truth.
    errors : ndarray of shape (n_batches + 1,)
        The subspace error at the start and after each step.
    kept : ndarray of shape (n_batches,)
        The tasks that each step used.
    """

    problem: LinearProblem
    basis_: Array
    basis: Array
    errors: Array
    kept: Array


class SimulatedAltMinGD(BaseEstimator):
    r"""``AltMinGD(split=True)`` or ``AltMinGDS(split=True)`` in distribution, at :math:`O(r^3)` a task.

    Each step sees fresh Gaussian data. With :math:`n` rows for :math:`v` and :math:`n'` for U, and
    :math:`w = U^* v^*`, the task's estimate is
    :math:`v = U^T w + \sqrt{\|(I - U U^T) w\|^2 + \sigma^2} \, H^{-1/2} g` for a Wishart H. Its term of the
    gradient is :math:`(c \delta + s \sqrt c \, z) v^T`, where :math:`\delta = w - U v`,
    :math:`s^2 = \|\delta\|^2 + \sigma^2`, :math:`c \sim \chi^2_{n'}` and
    :math:`z \sim N(0, I - \delta \delta^T / s^2)`. Outside the span of U and :math:`U^*`, the sum over tasks is one
    matrix-normal draw. Time does not depend on m, nor memory on t. Pass it to `sweep` like any estimator.

    Parameters
    ----------
    select : bool
        Run Algorithm 2.
    n_batches : int
        The number K of steps.
    step : float, optional
        A fixed step. By default it is that of `AltMinGD`. A step that diverges gives a large error, and raises none.
    init : {"theorem", "random"}, float or array of shape (d, r)
        The start: at the edge of Theorem 1's condition, :math:`\|(I - U^* U^{*T}) U\|_F = 21/121`; uniformly
        random; at this subspace error; or given.
    """

    def __init__(
        self,
        *,
        select: bool = False,
        n_batches: int = 20,
        step: float | None = None,
        init: str | float | Array = "theorem",
    ) -> None:
        self.select = select
        self.n_batches = n_batches
        self.step = step
        self.init = init

    def simulate(self, problem: LinearProblem, seed: int = 0) -> Simulation:
        """Run once on a problem with isotropic Gaussian features, Gaussian noise and equal task sizes.

        Parameters
        ----------
        problem : LinearProblem
        seed : int
            The truth is ``problem.true_basis(seed)``.
        """
        self._check(problem)
        d, r = problem.d, problem.r
        truth = problem.true_basis(check_count("seed", seed, 0))
        key = (seed, 0, problem.t, problem.m)
        rng = stream(*key)
        U = self._start(truth, stream(seed, 0, 0, 0))
        path = [U]
        kept = []
        with serial_blas():
            for batch in range(self.n_batches):
                frame = orthonormalize(np.hstack((U, truth))) if 2 * r <= d else np.linalg.qr(U, "complete")[0]
                count = problem.t // self.n_batches + (batch < problem.t % self.n_batches)
                sums, used = self._draw_step(problem, frame.T @ truth, count, rng, (*key, batch))
                if used:
                    inside = sums[: -2 * r]
                    scatter = sums[-2 * r : -r]
                    curvature = sums[-r:]
                    values, vectors = spectrum(scatter)
                    outside = rng.standard_normal((d, r)) @ (vectors * np.sqrt(values)).T
                    descent = outside + frame @ (inside - frame.T @ outside)
                    step = self.step or 0.5 / (largest_eigenvalue(curvature) * (problem.m - problem.m // 2))
                    U = orthonormalize(frame[:, :r] + step * descent)
                path.append(U)
                kept.append(used)
        if not any(kept):
            raise ValueError(f"Algorithm 2 kept no task at m = {problem.m} and r = {r}. Use more samples a task.")
        bases = np.array(path)
        errors = np.linalg.norm(bases - truth @ (truth.T @ bases), axis=(1, 2)) / math.sqrt(r)
        return Simulation(problem, U, truth, errors, np.array(kept))

    def _draw_step(
        self, problem: LinearProblem, truth: Array, count: int, rng: np.random.Generator, key: tuple[int, ...]
    ) -> tuple[Array, int]:
        """Sums over a batch, in the frame of U and the truth: the descent, the outside scatter, and V'V."""
        q, r = truth.shape
        chunks = math.ceil(count / _CHUNK)
        streams = min(chunks, _STREAMS)
        sums = np.zeros((streams, q + 2 * r, r))
        kept = np.zeros(streams, int)

        def work(first: int, last: int) -> None:
            for own in range(first, last):
                source = stream(*key, own) if own else rng
                for chunk in range(own, chunks, streams):
                    size = count * (chunk + 1) // chunks - count * chunk // chunks
                    coefs = problem.draw_vectors(source, size) @ truth.T
                    terms = np.empty((size, q + 2 * r))
                    with borrowed_state(source) as state:
                        used = draw_tasks(state, coefs, problem.m, problem.sigma, bool(self.select), terms)
                    sums[own] += terms[:used].T @ terms[:used, -r:]
                    kept[own] += used

        share_out(work, streams, min(default_threads(), streams))
        return sums.sum(axis=0), int(kept.sum())

    def _check(self, problem: LinearProblem) -> None:
        for name, value in _EXACT_WITH.items():
            if getattr(problem, name, value) != value:
                raise ValueError(f"The simulation is exact only with {name}={value}. Use AltMinGD(split=True).")
        check_count("The problem's m", problem.m, 2 * problem.r)
        check_count("n_batches", self.n_batches, 1, problem.t)
        check_choice("select", self.select, (False, True))
        if self.step is not None:
            check_number("step", self.step, above=True)

    def _start(self, truth: Array, rng: np.random.Generator) -> Array:
        d, r = truth.shape
        if np.ndim(self.init):
            U = span(self.init, "init")
            if U.shape != truth.shape:
                raise ValueError(f"init must be {d} x {r} with independent columns; it is {to_host(self.init).shape}.")
            return U
        if self.init == "random":
            return orthonormalize(rng.standard_normal((d, r)))
        if isinstance(self.init, str):
            check_choice("init", self.init, ("theorem", "random"))
        error = _THEOREM_RADIUS / math.sqrt(r) if self.init == "theorem" else check_number("init", self.init, 0, 1)
        if 2 * r > d:
            raise ValueError("A start at a set error needs d >= 2 r. Use init='random', or give a basis.")
        away = orthonormalize(np.hstack((truth, rng.standard_normal((d, r)))))[:, r:]
        return np.asarray(math.sqrt(1 - error**2) * truth + error * away)
