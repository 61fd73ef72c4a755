"""Lets linmeta's linear estimators prepare a trial's data, and find its moment start, once between them."""

from linmeta.core.arrays import Data
from linmeta.linear.base import SubspaceEstimator, fit_shared
from linmeta.linear.sharing import SharedData
from linmeta.problems.method import Method
from linmeta.problems.protocol import scores_itself


def is_linear(method: Method, problem: object) -> bool:
    """Whether a cell fits one of linmeta's linear estimators, in the usual way, to the whole of a sample."""
    has_usual_fit = getattr(type(method.estimator), "fit", None) is SubspaceEstimator.fit
    return method.is_ours and has_usual_fit and not scores_itself(problem)


class SharedFits:
    """Fits estimators to one X and y. A call returns the seconds of work that earlier calls spared it."""

    def __init__(self, X: Data, y: Data) -> None:
        self.data = SharedData(X, y)

    def __call__(self, estimator: SubspaceEstimator) -> float:
        return fit_shared(estimator, self.data)
