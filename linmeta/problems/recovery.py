"""The recovery of a subspace: fit a method to X and y, and score the basis that comes back."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import Array, on_gpu, to_host
from linmeta.metrics import clustering_error, subspace_error
from linmeta.problems.method import Method
from linmeta.problems.protocol import Problem, SubspaceProblem, scores_itself


class Recovered(NamedTuple):
    """A checked basis, the fit that it came from, and the sample. A simulator's fit is its own sample."""

    basis: Array
    fit: Any
    data: Any

    @property
    def converged_(self) -> bool:
        return bool(getattr(self.fit, "converged_", True))

    def clustering_scores(self) -> dict[str, float]:
        """The clustering error, if the fit assigns tasks and the sample knows their groups."""
        if not hasattr(self.fit, "assignments_") or getattr(self.data, "group", None) is None:
            return {}
        return {"clustering_error": clustering_error(self.fit.assignments_, self.data.group)}


@dataclass(frozen=True)
class BasisRecovery:
    """The `Problem` that a `SubspaceProblem` stands for."""

    source: Any

    error_name: ClassVar[str] = "subspace_error"
    ceiling: ClassVar[float] = 1.0

    def sample(self, seed: int, **device: str) -> Any:
        sample = self.source.sample(seed, **device)
        for name in "X", "y", "basis":
            if not hasattr(sample, name):
                raise ValueError(f"A sample of {type(self.source).__name__} needs X, y and basis, but has no {name}.")
        return sample

    def fit(self, method: Method, sample: Any) -> Recovered:
        rank = rank_of(method, self.source.r)
        if method.simulates:
            fit = sample = method(self.source, method.data_seed)
        else:
            fit = fit_subspace(method, sample.X, sample.y, rank, data=sample)
        return Recovered(basis_of(fit, len(sample.basis), rank), fit, sample)

    def score(self, fit: Recovered, sample: Any) -> dict[str, float]:
        return {"error": subspace_error(fit.basis, fit.data.basis)} | fit.clustering_scores()


def as_problem(problem: Problem | SubspaceProblem) -> Problem:
    return problem if scores_itself(problem) else BasisRecovery(problem)  # type: ignore[return-value]


def rank_of(method: Method, default: int) -> Any:
    """The rank that a method is asked for. A function's own default gives way to the problem's."""
    own = method.accepted if method.is_object else getattr(method.estimator, "keywords", {})
    return method.parameters.get("rank", own.get("rank")) or default


def fit_subspace(method: Method, X: Any, y: Any, rank: Any, **offered: Any) -> Any:
    """Fit an estimator, or call a function of ``(X, y, rank)``, whatever it names the third."""
    if not method.is_ours:  # others' code gets arrays
        X, y = _as_arrays(X), _as_arrays(y)
    if method.is_object or "rank" in method.keywords(2):
        return method(X, y, rank=rank, **offered)
    return method(X, y, rank, **offered)


def _as_arrays(data: Any) -> Any:
    if type(data) is np.ndarray:
        return data
    if isinstance(data, list):
        return [_as_arrays(part) for part in data]
    return data if on_gpu(data) or isinstance(data, ImplicitFeatures) else to_host(data)


def basis_of(fit: Any, d: int, rank: Any) -> Array:
    """What an estimator returned, as a checked basis."""
    basis = to_host(getattr(fit, "basis_", fit))
    if basis.ndim != 2 or basis.shape[0] != d or (not isinstance(rank, str) and basis.shape[1] != rank):
        got = f"shape {basis.shape}" if basis.ndim else type(fit).__name__
        raise ValueError(f"The estimator returned {got}, not a basis of shape ({d}, {rank}).")
    if basis.dtype.kind not in "biuf" or not np.isfinite(basis).all():
        raise ValueError("The estimator returned a basis with NaN, infinity or values that are not real.")
    return basis
