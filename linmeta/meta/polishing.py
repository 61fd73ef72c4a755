"""The last digits of a linear model's subspaces.

Adam's noise leaves about 1e-5 of y's variance unexplained. That is most of the error when the tasks' levels differ
by far more than y varies within a task, as when features lie far from 0. Gauss-Newton steps remove it.
"""

from typing import NamedTuple

import numpy as np

from linmeta.backends.meta.engine import Rows
from linmeta.core.arrays import Array

_NEARLY_EXACT = 3e-4  # of y's variance. Above this loss, Adam's noise is a few percent of it at most.
_MOSTLY_LEVELS = 0.1  # of y's variance. With more of it within tasks, Adam finds the slopes by itself.
_MOST_UNKNOWNS = 1000  # beyond this a step takes seconds
_ROWS_AN_UNKNOWN = 200  # more would lower the loss by under a percent
_MOST_WORK = 10**10  # products in a step
_MOST_STEPS = 30  # a few are enough, unless many tasks must change their subspace
_SETTLED = 1e-3  # of the squared error: a step that promises less is the last
_ROUNDING = 1e-20  # of a task's squared error, on standardised data
_WORTH_SPLITTING = 0.9  # the share of the squared error that a new division of the tasks may leave
_AXES = 3  # along which to try dividing a subspace's tasks: any one often ends in a local minimum
_FLAT = 1e-12  # of the largest curvature: a move within a subspace, which changes no fit


def worth_polishing(rows: Rows, losses: Array, bases: Array) -> bool:
    """Whether the tasks' levels are most of the standardised y, and the validation losses may be Adam's noise."""
    if not losses.mean() < _NEARLY_EXACT or bases.size > _MOST_UNKNOWNS:
        return False
    sizes = rows.cuts[:, 2] - rows.cuts[:, 0]
    levels = np.add.reduceat(rows.y, rows.cuts[:, 0]) / sizes
    return bool(np.mean((rows.y - levels.repeat(sizes)) ** 2) < _MOSTLY_LEVELS)


class _Fit(NamedTuple):
    bases: Array
    origin: float
    choices: Array  # each task's subspace
    errors: Array  # and its squared error there


def polish(rows: Rows, tasks: Array, bases: Array, ranks: Array, free_origin: bool) -> tuple[Array, float]:
    """The nearby bases that fit these tasks' rows by least squares, and the constant in which they meet."""
    enough = min(_ROWS_AN_UNKNOWN * bases.size, _MOST_WORK // bases[0].size ** 2)
    sizes = rows.cuts[tasks, 2] - rows.cuts[tasks, 0]
    spans = [slice(first, last) for first, _, last in rows.cuts[tasks[np.cumsum(sizes) - sizes < enough]]]
    problem = _LeastSquares([rows.X[span] for span in spans], [rows.y[span] for span in spans], ranks, free_origin)
    best = problem.descend(problem.at(bases, 0.0))
    for _ in range(len(bases) - 1):
        trial = min(map(problem.descend, problem.splits(best)), key=lambda fit: fit.errors.sum())
        if not trial.errors.sum() < _WORTH_SPLITTING * best.errors.sum():
            break
        best = trial
    return best.bases, best.origin


class _LeastSquares(NamedTuple):
    """The squared error of some tasks, each at its exact coordinates in its best subspace."""

    features: list[Array]
    targets: list[Array]
    ranks: Array
    free_origin: bool

    def at(self, bases: Array, origin: float) -> _Fit:
        errors = np.empty((len(self.features), len(bases)))
        for task, (X, y) in enumerate(zip(self.features, self.targets, strict=True)):
            designs = X @ bases.mT
            centred = (y - origin)[:, None]
            errors[task] = np.sum((centred - designs @ (np.linalg.pinv(designs) @ centred)) ** 2, axis=(1, 2))
        return _Fit(bases, origin, errors.argmin(axis=1), errors.min(axis=1))

    def splits(self, fit: _Fit) -> list[_Fit]:
        """With the least used subspace a copy of the one with most error, and given half of its tasks.

        Adam may have seen only the levels, which one subspace can fit for all tasks. The halves pull that
        subspace in opposite ways, along a principal axis of the tasks' gradients.
        """
        idlest = np.bincount(fit.choices, minlength=len(self.ranks)).argmin()
        worst = np.bincount(fit.choices, fit.errors).argmax()
        shared = min(self.ranks[idlest], self.ranks[worst])
        bases = fit.bases.copy()
        bases[idlest, :shared] = bases[worst, :shared]
        own = np.flatnonzero(fit.choices == worst)
        pulls = []
        for task in own:
            X = self.features[task]
            y = self.targets[task] - fit.origin
            design = X @ bases[worst].T
            coordinates = np.linalg.lstsq(design, y)[0]
            pulls.append(np.kron(coordinates, (y - design @ coordinates) @ X))
        splits = []
        for side in np.linalg.svd(pulls, full_matrices=False)[0].T[:_AXES]:
            choices = fit.choices.copy()
            choices[own[side > np.median(side)]] = idlest
            splits.append(fit._replace(bases=bases, choices=choices))
        return splits

    def descend(self, fit: _Fit) -> _Fit:
        for _ in range(_MOST_STEPS):
            step, gain = self._gauss_newton(fit)
            fit = self.at(fit.bases + step[:-1].reshape(fit.bases.shape), fit.origin + float(step[-1]))
            if gain <= _SETTLED * fit.errors.sum() + _ROUNDING * len(fit.errors):
                break
        return fit

    def _gauss_newton(self, fit: _Fit) -> tuple[Array, float]:
        """The step in the bases' entries and then the origin, and the fall in squared error that it promises."""
        size = fit.bases.size
        curvature = np.zeros((size + 1, size + 1))
        descent = np.zeros(size + 1)
        for X, y, k in zip(self.features, self.targets, fit.choices, strict=True):
            design = X @ fit.bases[k, : self.ranks[k]].T
            inverse = np.linalg.pinv(design)
            coordinates = inverse @ (y - fit.origin)
            jacobian = np.column_stack([np.kron(coordinates, X), np.full(len(y), float(self.free_origin))])
            jacobian -= design @ (inverse @ jacobian)  # the coordinates follow the basis
            own = np.append(k * fit.bases[0].size + np.arange(self.ranks[k] * X.shape[1]), size)
            curvature[np.ix_(own, own)] += jacobian.T @ jacobian
            descent[own] += (y - fit.origin - design @ coordinates) @ jacobian
        moved = curvature.diagonal() > 0  # the padding of a lower rank must stay exactly 0
        step = np.linalg.pinv(curvature, _FLAT, hermitian=True) @ descent * moved
        return step, float(step @ descent)
