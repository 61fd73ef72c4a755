"""The estimators that the linear claims run, and a wasteful one for their controls."""

from collections.abc import Callable

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.altmin import AltMin
from linmeta.linear.altmingd import AltMinGD, AltMinGDS
from linmeta.linear.base import SubspaceEstimator
from linmeta.linear.bmgd import BMGD
from linmeta.linear.moments import MoM, MoM2
from linmeta.linear.varpro import VarPro
from linmeta.problems.method import Estimator

PAPERS_SIX = ("AltMinGD", "AltMinGDS", "AltMin", "BMGD", "MoM", "MoM2")
_CLASSES: dict[str, Callable[..., SubspaceEstimator]] = {
    own.__name__: own for own in (AltMinGD, AltMinGDS, AltMin, BMGD, MoM, MoM2, VarPro)
}


def estimators(*names: str, tol: float = 1e-5, max_iter: int = 1000) -> dict[str, Estimator]:
    """The papers' estimators as they define them, without whitening. ``tol`` is far below the errors measured."""
    options = {"tol": tol, "max_iter": max_iter}
    return {name: _CLASSES[name](whiten=False, **({} if name.startswith("MoM") else options)) for name in names}


def least_squares(X: Array, y: Array, rank: int) -> Array:
    return np.asarray(VarPro(rank, whiten=False, tol=1e-5, max_iter=200).fit(X, y).basis_)


def tasks_used(t: int) -> int:
    """How many of t tasks a wasteful estimator uses, so that its error falls as t^-0.35: a near miss of t^-0.5."""
    return min(t, round(3 * t**0.7))


def wastes_tasks(X: Array, y: Array, rank: int) -> Array:
    used = tasks_used(len(X))
    return least_squares(X[:used], y[:used], rank)
