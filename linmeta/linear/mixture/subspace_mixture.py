"""Tasks that lie in one of several subspaces, fitted by maximum marginal likelihood."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array, Data, Labels
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.bayes.columns import from_origin, near_the_origin
from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.bayes.scoring import variance_inflation
from linmeta.linear.iterative import Callback, Iterate
from linmeta.linear.mixture.likelihood import Mixture
from linmeta.linear.mixture.optimiser import lbfgs
from linmeta.linear.mixture.posterior import Fitted, Posterior, Subspace
from linmeta.linear.mixture.pruning import column_price, cost, spare_rows
from linmeta.linear.mixture.screening import screened_search
from linmeta.linear.mixture.search import Search
from linmeta.linear.mixture.spans import joint_span, loading_span
from linmeta.linear.sizes import check_floats
from linmeta.linear.whitening import Coordinates

MOST_SUBSPACES = 100  # the search compares all pairs
_MOST_AUTOMATIC = 16
_STALLED = 0.1  # a gain in log likelihood that is worth a warning, if no step can take it


class SubspaceMixture(EmpiricalBayes):
    r"""Each task lies in one of several subspaces, and the fit finds which.

    Task i picks subspace k with probability :math:`\pi_k`. Then :math:`w_i = \mu_k + W_k z_i` with
    :math:`z_i \sim N(0, I)`, and :math:`y_i = X_i w_i + N(0, \sigma^2 I)`. The fit maximises

    .. math:: \sum_i \log \sum_k \pi_k N(y_i;\ X_i \mu_k,\ X_i W_k W_k^T X_i^T + \sigma^2 I).

    Each task gets its posterior mean, which averages over the subspaces. This is `MUSML`'s union of subspaces for
    linear tasks, with `EmpiricalBayes`' likelihood. With one subspace, and a rank of "auto" or a positive integer,
    the fit is that of `EmpiricalBayes` and has its attributes too.

    Parameters
    ----------
    n_subspaces : int or "auto"
        K, at most 100. "auto" finds up to 16, or takes the length of ``rank`` if that is a sequence.
    rank : int, sequence of int, or "auto"
        The columns of every :math:`W_k`, or of each. 0 is mixed linear regression. If intercepts vary within a
        subspace, that takes a column. "auto" keeps each column that gains more than noise would.
    fit_intercept : bool
        Add a feature that is 1.
    max_iter : int
        The most iterations of the last maximisation. The search before it is not counted.
    tol : float
        Stop when the log likelihood can rise by less than this.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        For the splits that the search tries.
    callback : callable, optional
        Called after each iteration as ``callback(iteration, basis)``, with the joint span, counting from 1.
    device : {None, "cpu", "cuda", "numpy"}
        By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
    n_threads : int, optional
        Threads on the CPU, by default all cores. Results do not depend on it.

    Attributes
    ----------
    n_subspaces_ : int
        They come in order of falling weight, or in that of ``rank`` if it is a sequence.
    ranks_ : tuple of int
        The columns of each :math:`W_k`.
    bases_ : list of ndarray of shape (d, rank)
        The span of each :math:`W_k`, orthonormal in the user's units, without a direction that only intercepts take.
    weights_ : ndarray of shape (K,)
        The :math:`\pi_k`.
    means_, loadings_ : ndarray of shape (K, d), and list of ndarray of shape (d, rank)
        The features' rows of each :math:`\mu_k` and :math:`W_k`.
    mean_intercepts_, intercept_loadings_ : ndarray of shape (K,), and list of ndarray of shape (rank,)
        The intercept's.
    probabilities_ : ndarray of shape (t, K)
        Each task's posterior over the subspaces, in the order of ``tasks_``.
    assignments_ : ndarray of shape (t,)
        Each task's most probable subspace.
    basis_ : ndarray of shape (d, dimension)
        The joint span of the bases, and of the means that lie clearly outside them. `transform` uses it.
    coef_, intercept_ : ndarray of shape (t, d) and (t,)
        Each task's posterior mean.
    tasks_ : ndarray of shape (t,)
        The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
    noise_std_, log_likelihood_ : float
    n_outliers_ : int
        The rows that no subspace explains, and that would have bent the fit. With several subspaces they count only in
        their own tasks' results, and not in ``noise_std_`` or ``log_likelihood_``.
    whitened_, converged_ : bool
    n_iter_, n_passes_ : int
        The iterations, and the passes of one subspace over the tasks or over a sample of them.
    history_ : dict of str to ndarray
        ``loss`` and ``seconds`` at each iteration.
    """

    diagonal = "auto"  # for one subspace
    _posterior: Posterior
    _fitted: Fitted | None  # None where the fit is that of EmpiricalBayes

    def __init__(
        self,
        n_subspaces: int | Literal["auto"] = "auto",
        rank: int | Sequence[int] | Literal["auto"] = "auto",
        *,
        fit_intercept: bool = True,
        max_iter: int = 2000,
        tol: float = 1e-9,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = 0,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_subspaces = n_subspaces
        self.rank = rank
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.whiten = whiten
        self.task_column = task_column
        self.random_state = random_state
        self.callback = callback
        self.device = device
        self.n_threads = n_threads

    def _check_parameters(self, width: int) -> None:
        if isinstance(self.n_subspaces, str):
            check_choice("n_subspaces", self.n_subspaces, ("auto",))
        else:
            check_count("n_subspaces", self.n_subspaces, 1, MOST_SUBSPACES)
        if isinstance(self.rank, str):
            check_choice("rank", self.rank, ("auto",))
        for rank in self._given_ranks() or ():
            check_count("rank", rank, 0, width)
        if np.ndim(self.rank):
            check_count("The length of rank", len(self.rank), 1, MOST_SUBSPACES)
            if self.n_subspaces not in ("auto", len(self.rank)):
                raise ValueError(f"rank has {len(self.rank)} entries, but n_subspaces is {self.n_subspaces}.")
        self._check_iteration()

    def _given_ranks(self) -> list[int] | None:
        if isinstance(self.rank, str):
            return None
        return list(self.rank) if np.ndim(self.rank) else [self.rank]

    def _given_count(self) -> int | None:
        if np.ndim(self.rank):
            return len(self.rank)
        return None if self.n_subspaces == "auto" else int(self.n_subspaces)

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> None:
        count = self._given_count()
        may_be_single = count in (None, 1) and not np.ndim(self.rank) and self.rank != 0
        if may_be_single and count == 1:
            return self._adopt_single(backend, coordinates)
        t, most = len(backend.sizes), count or _MOST_AUTOMATIC
        if (count or 1) > t:
            raise ValueError(f"{count} subspaces need as many tasks at least, but there are {t}.")
        # The search holds two mixtures of twice as many components, each with three numbers for every task.
        check_floats(12 * most * t, f"A mixture of {most} subspaces of {t:,} tasks", "Lower n_subspaces.")
        moved, working, origin = near_the_origin(backend, coordinates)
        rng = np.random.default_rng(self.random_state)
        ranks = self._given_ranks()
        sample = Sample.of(moved, working)
        mixture, level = screened_search(sample, lambda pool: Search(pool, count, most, ranks, rng).run())
        if may_be_single and not self._beats_one_subspace(mixture):
            return self._adopt_single(backend, coordinates)
        mixture = self._follow(self._last_iterations(mixture), joint_span, self.max_iter)
        self._adopt(mixture, origin, level)
        self.n_outliers_ = sample.rows - int(mixture.pool.backend.sizes.sum())
        return self._solve_tasks(backend)

    def _beats_one_subspace(self, mixture: Mixture) -> bool:
        """Whether the mixture gains its whole price over EmpiricalBayes, which gets its own parameters free.

        A few clusters can mimic its diagonal part or its random intercept, and at an equal cost they predict worse.
        """
        if len(mixture.components) == 1:
            return False
        backend, coordinates = mixture.pool.backend, mixture.pool.coordinates

        def lead(diagonal: bool | str) -> float:
            rival = EmpiricalBayes(self.rank, diagonal=diagonal, tol=_STALLED)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                rival._estimate(backend, coordinates)
            return -cost(mixture) - rival.log_likelihood_

        # A diagonal part is slow to fit, and adds no more to a free rank than the columns that missed their price.
        if self.rank == "auto" and lead(diagonal=False) > coordinates.size * column_price(mixture, 0):
            return True
        return lead(diagonal="auto") > 0

    def _last_iterations(self, mixture: Mixture) -> Iterator[Iterate]:
        for mixture in lbfgs(mixture):  # noqa: B020
            if mixture.gain <= max(self.tol, mixture.hidden_gain):
                break
            yield Iterate(mixture, mixture.value, False)
        warning = "stalled short of the maximum." if mixture.gain > max(_STALLED, 10 * mixture.slack, self.tol) else ""
        for k, component in enumerate(mixture.components):
            if spare_rows(mixture, k) < component.parameters:
                warning = (
                    f"cannot determine a subspace of rank {component.rank} from the {mixture.members[k]:.0f} task(s) "
                    "that it got. Lower n_subspaces or rank, or use more data."
                )
        yield Iterate(mixture, mixture.value, True, warning)

    def _adopt_single(self, backend: Backend, coordinates: Coordinates) -> None:
        self._fitted = None
        super()._estimate(backend, coordinates)
        model = self._map[:, : self.components_.shape[1] + 1]
        self._describe_subspaces([model], [1.0], backend.tasks.n_features)
        self.bases_ = [loading_span(coordinates.from_user(model[:, :-1]), coordinates, backend)]

    def _adopt(self, mixture: Mixture, origin: Array, level: float) -> None:
        """Take over a mixture that was fitted to ``X - origin`` and ``y - level``."""
        backend, coordinates = mixture.pool.backend, mixture.pool.coordinates
        components, d = mixture.components, backend.tasks.n_features
        shares = np.array([component.share for component in components])
        order = np.arange(len(shares)) if np.ndim(self.rank) else np.argsort(-shares)
        freedom = max(sum(sums.freedom for sums in mixture.sums), 1.0)
        inflation = variance_inflation(freedom, sum(component.parameters for component in components))
        subspaces = []
        for k in order:
            model = from_origin(mixture.models[k], origin)
            model[d:, -1] += level
            error = (coordinates.size - components[k].rank) * inflation * mixture.outside_steps[k]
            subspaces.append(Subspace(model, components[k].share, error))
        models = [subspace.model for subspace in subspaces]
        self._fitted = Fitted(subspaces, components[0].variance, inflation)
        self._map = np.hstack(models)
        self._describe_subspaces(models, shares[order].tolist(), d)
        self.bases_ = [loading_span(components[k].loadings, coordinates, backend) for k in order]
        self.basis_ = joint_span(mixture)
        self.noise_std_ = math.sqrt(components[0].variance)
        self.log_likelihood_ = -mixture.value
        self.n_passes_ = mixture.pool.passes[0]

    def _describe_subspaces(self, models: list[Array], shares: list[float], d: int) -> None:
        self.n_subspaces_ = len(models)
        self.ranks_ = tuple(model.shape[1] - 1 for model in models)
        self.weights_ = np.array(shares)
        self.means_ = np.array([model[:d, -1] for model in models])
        self.loadings_ = [model[:d, :-1].copy() for model in models]
        self.mean_intercepts_ = np.array([model[d:, -1].sum() for model in models])
        self.intercept_loadings_ = [model[d:, :-1].sum(axis=0) for model in models]

    def _solve_tasks(self, backend: Backend) -> None:
        if self._fitted is None:
            super()._solve_tasks(backend)
            self.probabilities_ = np.ones((len(backend.sizes), 1))
        else:
            self._posterior = Posterior(backend, self._fitted)
            self._V = self._posterior.coordinates()
            self.intercept_ = self._V[:-1] @ self._map[backend.tasks.n_features :].sum(axis=0)
            self.probabilities_ = self._posterior.probabilities[:-1].copy()
        self.assignments_ = self.probabilities_.argmax(axis=1)

    def predict_interval(
        self, X: Data, tasks: Labels | None = None, *, coverage: float = 0.9
    ) -> tuple[Array | list[Array], Array | list[Array]]:
        """The lower and upper ends of an interval for a new ``y``, each laid out as `predict`'s result.

        They are quantiles of the mixture of each subspace's normal law, with equal tails. Each law's variance is the
        noise's, that of the task's posterior at x, and to first order that of the fitted subspace.

        Parameters
        ----------
        X, tasks
            As in `predict`.
        coverage : float
        """
        if self.__sklearn_is_fitted__() and self._fitted is None:
            return super().predict_interval(X, tasks, coverage=coverage)
        tail = (1 - check_number("coverage", coverage, 0, 1, above=True)) / 2
        with explain_memory_errors():
            backend = self._open(X, None, tasks)
            self._predictions(backend)  # refuses what predict would
            rows = len(backend.tasks.X)
            check_floats(8 * self.n_subspaces_ * rows, f"Intervals for {rows:,} rows", "Ask for fewer at a time.")
            low, high = self._posterior.quantiles(backend, self._positions(backend), (tail, 1 - tail))
        return self._like_input(backend, low, X), self._like_input(backend, high, X)
