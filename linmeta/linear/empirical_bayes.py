"""A low-rank random-effects model, fitted by maximum marginal likelihood."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from linmeta.arrays import Array
from linmeta.backends.base import Backend
from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.linear.algebra import orthonormalize, spectrum
from linmeta.linear.base import Fitted
from linmeta.linear.iterative import Callback, Iterate, IterativeEstimator
from linmeta.linear.likelihood import Likelihood, Point, climb
from linmeta.linear.rank_search import RankSearch
from linmeta.linear.whitening import Coordinates
from linmeta.parameters import check_choice, check_count, check_number, keep_arguments


class EmpiricalBayes(IterativeEstimator):
    r"""Tasks drawn around a shared mean, along a few shared directions.

    The model is :math:`y_i = X_i w_i + N(0, \sigma^2 I)` with :math:`w_i = \mu + W z_i` and
    :math:`z_i \sim N(0, I)`. The fit maximises the likelihood of :math:`\mu, W, \sigma` with the :math:`z_i`
    integrated out, and each task gets its posterior mean. So tasks of any size count, down to one row, and a task
    that was never seen is predicted by :math:`\mu`. ``basis_`` holds the top eigenvectors of
    :math:`W W^T + \mu \mu^T` over the features, once they are whitened.
    """

    _own_docs = (
        """
        rank : int or "auto"
            The columns of W, at most d + 1 with an intercept. "auto" keeps each column that raises the likelihood
            by more than noise would. In a sweep, None stands for the problem's r.
        fit_intercept : bool
            Add a feature that is 1, so that tasks have intercepts of their own.
        tol : float
            Stop when the log likelihood can rise by less than this.
        """,
        """
        rank_ : int
            With "auto", the columns of W, and one more if the mean lies clearly outside their span. ``basis_``
            leaves out a direction that only the intercepts take.
        mean_, components_ : ndarray of shape (d,) and (d, rank)
            The features' rows of the mean and of W.
        mean_intercept_, intercept_components_ : float and ndarray of shape (rank,)
            The intercept's.
        intercept_ : ndarray of shape (t,)
        noise_std_, log_likelihood_ : float
        """,
    )
    fit_intercept: bool
    noise_std_: float
    _covariances: Array  # of z_i; as in _V, the last row is the prior, for unknown tasks
    _model_doubt: Array  # u' _model_doubt u is the variance that the error in [W mean] adds at u = (z, 1)
    _inflation: float  # of the noise variance, for the degrees of freedom that the fit took

    def __init__(
        self,
        rank: int | str | None = "auto",
        *,
        fit_intercept: bool = True,
        max_iter: int = 2000,
        tol: float = 1e-9,
        whiten: bool | str = "auto",
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _has_intercept(self) -> bool:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        return bool(self.fit_intercept)

    def _check_parameters(self, width: int) -> None:
        if isinstance(self.rank, str):
            check_choice("rank", self.rank, ("auto",))
        else:
            check_count("rank", self.rank, 1, width)
        self._check_iteration()

    def _iterate(self, search: RankSearch) -> Iterator[Iterate]:
        if self.rank != "auto":
            point = search.start(self.rank)
        else:
            trials = search.search()
            try:
                while True:
                    point = next(trials)
                    yield Iterate(point, point.value, False)
            except StopIteration as finished:
                point = finished.value
        for point in climb(point):  # noqa: B020
            yield Iterate(point, point.value, point.gain <= self.tol)
        stalled = point.gain > max(1e-3, 10 * point.slack)
        yield Iterate(point, point.value, True, "stalled short of the maximum. Try float64." if stalled else "")

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> Fitted:
        d, y = backend.tasks.n_features, backend.tasks.targets
        centre = float(y.mean()) if backend.intercept else 0.0
        whole = backend.with_targets(y - centre)
        likelihood = Likelihood(whole.compressed() if coordinates.squares_safely else whole, coordinates)
        iterates = self._iterate(RankSearch(whole, likelihood))
        point, record = self._follow(iterates, lambda point: _subspace(point, backend, False)[0], self.max_iter)
        model, r = coordinates.to_user(point.model).copy(), point.rank
        model[d:, r] += centre
        intercepts, free = model[d:].sum(axis=0), coordinates.size - r
        inflation = point.inflation()
        basis, rank = _subspace(point, backend, self.rank == "auto")
        return record | {
            "_map": model,
            "_inflation": inflation,
            "_model_doubt": free * inflation * point.outer,
            "basis_": basis,
            "n_passes_": likelihood.passes,
            "rank_": rank,
            "mean_": model[:d, r].copy(),
            "components_": model[:d, :r].copy(),
            "mean_intercept_": float(intercepts[r]),
            "intercept_components_": intercepts[:r],
            "noise_std_": math.sqrt(point.variance),
            "log_likelihood_": -point.value,
        }

    def _solve_tasks(self, backend: Backend, fitted: Fitted) -> Fitted:
        model, r = fitted["_map"], fitted["components_"].shape[1]
        posterior = backend.marginal(model, fitted["noise_std_"] ** 2, covariances=True)
        V = np.ones((len(backend.sizes) + 1, r + 1))
        V[:-1, :r], V[-1, :r] = backend.to_host(posterior.means), 0.0
        covariances = np.concatenate((backend.to_host(posterior.covariances), np.eye(r)[None]))
        intercepts = V[:-1] @ model[backend.tasks.n_features :].sum(axis=0)
        return {"_V": V, "_covariances": covariances, "intercept_": intercepts}

    def _positions(self, backend: Backend) -> Array:
        return backend.tasks.positions_in(self._labels) % len(self._V)

    def predict_interval(self, X: Any, tasks: Any = None, *, coverage: float = 0.9) -> tuple[Any, Any]:
        r"""The lower and upper ends of an interval for a new ``y``, each laid out as `predict`'s result.

        Its variance is the noise's, the posterior's :math:`x^T W P_i W^T x`, and to first order that of the
        fitted :math:`\mu` and W at an average x.

        Parameters
        ----------
        X, tasks
            As in `predict`.
        coverage : float
        """
        quantile = special.ndtri((1 + check_number("coverage", coverage, 0, 1, above=True)) / 2)
        with explain_memory_errors():
            backend = self._open(X, None, tasks)
            centre, positions, sizes = self._predictions(backend), self._positions(backend), backend.sizes
            values, vectors = np.linalg.eigh(self._covariances[positions])
            roots, own = vectors * np.sqrt(np.maximum(values, 0))[:, None, :], np.arange(len(sizes))
            spread = sum(backend.predict(self._map[:, :-1], root, own) ** 2 for root in roots.transpose(2, 0, 1))
        u, noise = self._V[positions], self.noise_std_**2
        doubt = np.repeat(np.sum(u @ self._model_doubt * u, axis=1), sizes) + self._inflation * noise
        # The model's error is extra noise in the rows that a task was fitted on, too. The prior has no such part.
        measured = np.repeat(1 - values.mean(axis=1), sizes)
        half = quantile * np.sqrt(doubt + spread * (1 + measured * (doubt / noise - 1)))
        return self._like_input(backend, centre - half, X), self._like_input(backend, centre + half, X)


def _subspace(point: Point, backend: Backend, automatic: bool) -> tuple[Array, int]:
    """``basis_`` and ``rank_``."""
    coordinates, model, d = point.likelihood.coordinates, point.model, backend.tasks.n_features
    rank = count = point.rank
    intercepts_vary = False
    if backend.intercept:  # slopes are what is left of a function without its mean
        constant = orthonormalize(coordinates.from_user(np.arange(d + 1.0)[:, None] // d))
        model = model - constant @ (constant.T @ model)
        intercepts_vary = bool(np.linalg.norm(point.axes.T @ constant) ** 2 > 0.5)
    if automatic:  # the mean may add a direction to W's, and one of W's may be the intercept alone
        values, vectors = spectrum(point.outer)
        in_standard_errors = np.linalg.svd(model @ vectors / np.sqrt(values), compute_uv=False)
        clear = np.count_nonzero(in_standard_errors > 1.2 * (math.sqrt(d) + 4) * point.inflation())
        count = int(np.clip(clear, rank - intercepts_vary, rank + 1))
    count = max(1, min(count, coordinates.size - backend.intercept))
    top = np.linalg.svd(model, full_matrices=False)[0][:, :count]
    return orthonormalize(coordinates.to_user(top)[:d]), max(rank, count)
