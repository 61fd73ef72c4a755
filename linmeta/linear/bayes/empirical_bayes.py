"""A low-rank random-effects model, fitted by maximum marginal likelihood."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from linmeta.backends.cpu.linear.dense import DenseTasks
from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array, Data, Labels
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.bayes.columns import from_origin, near_the_origin
from linmeta.linear.bayes.likelihood import Point, centred_columns
from linmeta.linear.bayes.model_search import ModelSearch
from linmeta.linear.bayes.optimiser import lbfgs
from linmeta.linear.bayes.restarts import undetermined
from linmeta.linear.bayes.runs import on_tasks, shared_prediction, task_ranges
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.bayes.spread import dense_spread, posterior_spread
from linmeta.linear.bayes.subspace import shared_subspace
from linmeta.linear.bayes.unseen import Unseen, describe_unseen
from linmeta.linear.iterative import Callback, Iterate, IterativeEstimator
from linmeta.linear.whitening import Coordinates

_SQUARED_DIGITS = 1e4  # compression squares X, so it serves while the noise is this many roundings of y^2
_STALLED = 1e-3  # a remaining gain in log likelihood that could change a comparison of fits


class EmpiricalBayes(IterativeEstimator):
    r"""Tasks drawn around a shared mean, along a few shared directions.

    The model is :math:`y_i = X_i w_i + N(0, \sigma^2 I)` with :math:`w_i = \mu + W z_i + u_i`,
    :math:`z_i \sim N(0, I)` and :math:`u_i \sim N(0, D)`. The diagonal D is 0 unless the data call for it. The fit
    maximises the likelihood of :math:`\mu, W, D, \sigma` with the :math:`z_i` and :math:`u_i` integrated out, and
    each task gets its posterior mean. So tasks of any size count, down to one row, and a task that was never seen
    can be predicted too.

    Parameters
    ----------
    rank : int or "auto"
        The columns of W, at most d + 1 with an intercept. "auto" keeps each column that raises the likelihood
        by more than noise would. In a sweep, None stands for the problem's r. 0 needs ``diagonal=True``, and gives
        independent random effects: no W, and a variance in D for each column.
    fit_intercept : bool
        Add a feature that is 1, so that tasks have intercepts of their own.
    diagonal : "auto" or bool
        Whether the model has D. "auto" keeps it if it raises the likelihood by more than noise would.
    max_iter : int
        The most iterations. Rival fits, which the data may call for, are not counted.
    tol : float
        Stop when the log likelihood can rise by less than this.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Unused: the same data always give the same fit.
    callback : callable, optional
        Called after each iteration as ``callback(iteration, basis)``, counting from 1.
    device : {None, "cpu", "cuda", "numpy"}
        By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
    n_threads : int, optional
        Threads on the CPU, by default all cores. Results do not depend on it.

    Attributes
    ----------
    basis_ : ndarray of shape (d, rank)
        The shared subspace, orthonormal in the user's units: the top eigenvectors of :math:`W W^T + \mu \mu^T` over
        the whitened features. It leaves out a direction that only the intercepts take.
    rank_ : int
        With "auto", the columns of W, and one more if the mean lies clearly outside their span. At least 1.
    coef_, intercept_ : ndarray of shape (t, d) and (t,)
        Each task's posterior mean, in the order of ``tasks_``.
    tasks_ : ndarray of shape (t,)
        The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
    mean_, components_ : ndarray of shape (d,) and (d, columns of W)
        The features' rows of the mean and of W.
    mean_intercept_, intercept_components_ : float and ndarray of shape (columns of W,)
        The intercept's.
    diagonal_, intercept_diagonal_ : ndarray of shape (d,) and float
        The variances in D. They belong to the features less ``centre_``.
    centre_ : ndarray of shape (d,)
        The features' means, or the point where the tasks differ least if D clearly fits better there. 0 without an
        intercept.
    unseen_coef_, unseen_intercept_ : ndarray of shape (d,) and float
        What predicts a task that was not seen: the mean, or the pooled regression where the two clearly differ.
    noise_std_, log_likelihood_ : float
    n_outliers_ : int
        The rows that had no say in the span of W or in D, since they would have turned them. They count in all else.
    whitened_, converged_ : bool
    n_iter_, n_passes_ : int
        The iterations, and the passes over the data that all fits took.
    history_ : dict of str to ndarray
        ``loss`` and ``seconds`` at each iteration.
    """

    noise_std_: float
    components_: Array
    # _map is [W, mean, the shift for unseen tasks] and, with D, the centred columns. The last row of _V is unseen.
    _covariances: Array  # of z_i, without D; the last is the prior
    _diagonal: Array | None  # with an entry for the intercept
    _centre: Array  # likewise
    _task_rows: tuple[Array, Array]  # with D: centred rows that stand for each task's, and their offsets
    _model_error: Array  # u' _model_error u is the variance that the error in [W mean] adds at u = (z, 1)
    _inflation: float  # of the noise variance, for the degrees of freedom that the fit took
    _unseen: Unseen

    def __init__(
        self,
        rank: int | str | None = "auto",
        *,
        fit_intercept: bool = True,
        diagonal: bool | str = "auto",
        max_iter: int = 2000,
        tol: float = 1e-9,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.rank = rank
        self.fit_intercept = fit_intercept
        self.diagonal = diagonal
        self.max_iter = max_iter
        self.tol = tol
        self.whiten = whiten
        self.task_column = task_column
        self.random_state = random_state
        self.callback = callback
        self.device = device
        self.n_threads = n_threads

    def _has_intercept(self) -> bool:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        return bool(self.fit_intercept)

    def _check_parameters(self, width: int) -> None:
        check_choice("diagonal", self.diagonal, ("auto", True, False))
        if isinstance(self.rank, str):
            check_choice("rank", self.rank, ("auto",))
        else:
            has_diagonal = self.diagonal != "auto" and self.diagonal
            check_count("rank", self.rank, 0 if has_diagonal else 1, width)
        self._check_iteration()

    def _iterate(self, search: ModelSearch) -> Iterator[Iterate]:
        trials = search.run(self.tol)
        try:
            while True:
                point = next(trials)
                yield Iterate(point, point.value, False)
        except StopIteration as finished:
            point = finished.value
        sample = point.sample
        squared_rounding = sample.coordinates.precision * sample.mean_square
        if sample.runs.is_compressed and point.variance < _SQUARED_DIGITS * squared_rounding:
            point = point.moved_to(point.likelihood._replace(sample=sample.on(sample.runs.uncompressed())))
        if point.gain > self.tol:
            for point in lbfgs(point):  # noqa: B020
                if point.gain <= self.tol:
                    break
                yield Iterate(point, point.value, False)
        yield Iterate(point, point.value, True, self._complaint(point))

    def _complaint(self, point: Point) -> str:
        """Why the fit is not to be trusted, or "" if it is."""
        sample = point.sample
        if sample.rows <= sample.coordinates.size:
            return f"cannot determine even the mean from {sample.rows} row(s). Use fewer features, or more data."
        if undetermined(point):
            return "cannot determine the subspace from so few rows at this noise. Use fewer features, or more data."
        stalled = point.gain > max(_STALLED, 10 * point.slack, self.tol)  # ten steps, each lost in rounding
        return "stalled short of the maximum." if stalled else ""

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> None:
        moved, coordinates, origin = near_the_origin(backend, coordinates)
        diagonal = self.diagonal if self.diagonal == "auto" else bool(self.diagonal)
        if diagonal and isinstance(backend.tasks.X, ImplicitFeatures):  # its tasks are drawn without D
            if diagonal is True:
                raise ValueError("diagonal=True needs the entries of X. Draw the problem with implicit=False.")
            diagonal = False
        search = ModelSearch(Sample.of(moved, coordinates), None if self.rank == "auto" else self.rank, diagonal)
        point = self._follow(self._iterate(search), lambda point: shared_subspace(point, False)[0], self.max_iter)
        self._adopt_model(search, point, origin)
        del search, point  # their arrays for each task make room for those of the result
        self._solve_tasks(backend)

    def _adopt_model(self, search: ModelSearch, point: Point, origin: Array) -> None:
        """Set all that the tasks share, from a fit to ``X - origin``."""
        sample = search.sample
        coordinates = sample.coordinates
        d = len(origin)
        automatic = search.rank is None
        basis, rank = shared_subspace(search.subspace_fit or point, automatic)
        unseen = describe_unseen(point)
        r = point.rank
        idle = 0 if automatic else self.rank - r  # columns that a more likely model of lower rank does without
        model = from_origin(np.column_stack((coordinates.to_user(point.model), unseen.shift)), origin)
        model[d:, r] += sample.runs.level
        intercepts = model[d:].sum(axis=0)
        centre = point.sample.columns.centre.copy()
        centre[:d] += origin
        variances = np.zeros(len(model)) if point.diagonal is None else point.diagonal
        self._map = model if point.diagonal is None else np.hstack((model, centred_columns(centre)))
        self._diagonal = point.diagonal
        self._centre = centre
        self._inflation = point.inflation()
        self._model_error = (coordinates.size - r) * point.inflation() * point.outer
        mean_error = None if unseen.mean_error is None else from_origin(unseen.mean_error, origin)
        self._unseen = unseen._replace(mean_error=mean_error)
        self.basis_ = basis
        self.n_passes_ = sample.passes[0]
        self.rank_ = rank
        self.mean_ = model[:d, r].copy()
        self.components_ = np.hstack((model[:d, :r], np.zeros((d, idle))))
        self.mean_intercept_ = float(intercepts[r])
        self.intercept_components_ = np.append(intercepts[:r], np.zeros(idle))
        self.diagonal_ = variances[:d].copy()
        self.intercept_diagonal_ = float(variances[d:].sum())
        self.centre_ = centre[:d].copy()
        self.unseen_coef_ = model[:d, r] + model[:d, r + 1]
        self.unseen_intercept_ = float(intercepts[r] + intercepts[r + 1])
        self.noise_std_ = math.sqrt(point.variance)
        self.log_likelihood_ = -point.value
        self.n_outliers_ = search.n_outliers

    def _solve_tasks(self, backend: Backend) -> None:
        r = len(self._model_error) - 1
        diagonal = self._diagonal
        variance = self.noise_std_**2
        model = self._map[:, : r + 1]
        V = np.zeros((len(backend.sizes) + 1, self._map.shape[1]))
        V[:, r] = V[-1, r + 1] = 1.0
        if diagonal is None:
            self._covariances = np.empty((len(V), r, r))
            self._covariances[-1] = np.eye(r)
            for run in task_ranges(backend):
                posterior = on_tasks(backend, run).marginal(model, variance, covariances=True)
                V[run, :r] = backend.to_host(posterior.means)
                self._covariances[run] = backend.to_host(posterior.covariances)
        else:
            tasks = DenseTasks((on_tasks(backend, run) for run in task_ranges(backend)), self._centre)
            posterior, scores = tasks.marginal(model, variance, diagonal)
            V[:-1, :r] = posterior.means
            V[:-1, r + 2 :] = scores.crosses * diagonal / variance
            self._task_rows = (tasks.X, np.append(tasks.offsets, len(tasks.X)))
        self._V = V
        self.intercept_ = V[:-1] @ self._map[backend.tasks.n_features :].sum(axis=0)

    def _positions(self, backend: Backend) -> Array:
        return backend.tasks.positions_in(self._labels) % len(self._V)

    def predict_interval(
        self, X: Data, tasks: Labels | None = None, *, coverage: float = 0.9
    ) -> tuple[Array | list[Array], Array | list[Array]]:
        r"""The lower and upper ends of an interval for a new ``y``, each laid out as `predict`'s result.

        Its variance is the noise's, that of the task's posterior at x, and to first order that of the fitted
        :math:`\mu` and W. For an unseen task it allows for the number of tasks seen, as Student's law does.

        Parameters
        ----------
        X, tasks
            As in `predict`.
        coverage : float
        """
        level = (1 + check_number("coverage", coverage, 0, 1, above=True)) / 2
        with explain_memory_errors():
            backend = self._open(X, None, tasks)
            centre = self._predictions(backend)
            positions = self._positions(backend)
            sizes = backend.sizes
            posterior = self._low_rank_posterior if self._diagonal is None else self._dense_posterior
            spread, learned = posterior(backend, positions)
            u = self._V[positions, : len(self._model_error)]
            noise = self.noise_std_**2
            floor = np.repeat(np.sum(u @ self._model_error * u, axis=1), sizes) + self._inflation * noise
            # The model's error is extra noise in the rows that a task was fitted on, too. The prior has no such part.
            half = special.ndtri(level) * np.sqrt(floor + spread * (1 + learned.repeat(sizes) * (floor / noise - 1)))
            if (new := np.repeat(positions == len(self._V) - 1, sizes)).any():
                half[new] = self._unseen_half_widths(backend, spread, level)[new]
        return self._like_input(backend, centre - half, X), self._like_input(backend, centre + half, X)

    def _low_rank_posterior(self, backend: Backend, positions: Array) -> tuple[Array, Array]:
        """The posterior variance of each row's mean, and the share of each task's prior that its rows removed."""
        covariances = self._covariances[positions]
        r = covariances.shape[1]
        return posterior_spread(backend, self._map[:, :r], covariances), 1 - np.einsum("tcc->t", covariances) / r

    def _dense_posterior(self, backend: Backend, positions: Array) -> tuple[Array, Array]:
        """The same with D."""
        W = centred_columns(-self._centre) @ self._map[:, : len(self._model_error) - 1]
        prior = W, np.asarray(self._diagonal), self.noise_std_**2
        return dense_spread(backend, positions, self._task_rows, self._centre, *prior), np.zeros(len(positions))

    def _unseen_half_widths(self, backend: Backend, spread: Array, level: float) -> Array:
        unseen = self._unseen
        noise = self._inflation * self.noise_std_**2
        if unseen.mean_error is None:
            error = self._model_error[-1, -1] + spread * (unseen.spread_inflation - 1)
        else:
            error = sum(shared_prediction(backend, root[:, None]) ** 2 for root in unseen.mean_error.T)
        between = unseen.spread_inflation * (spread + error)
        # Satterthwaite's rule: only the part between tasks rests on few observations.
        with np.errstate(divide="ignore", over="ignore"):  # with no such part, the law is Gaussian
            freedom = unseen.freedom * (1 + noise / between) ** 2
        return np.asarray(special.stdtrit(freedom, level) * np.sqrt(unseen.explained * (noise + between)))
