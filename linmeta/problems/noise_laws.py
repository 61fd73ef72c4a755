"""Parts that change the law of the noise."""

import math
from dataclasses import dataclass

import numpy as np

from linmeta.core.parameters import check_number
from linmeta.problems.feature_laws import correlate_in_tasks
from linmeta.problems.part import Draft, Part

_LARGEST_RATIO = 1e15  # beyond it the quietest task's noise is lost in the rounding of the loudest's


@dataclass(frozen=True)
class TaskNoise(Part):
    r"""Task i has noise of level :math:`\sigma s_i`, with :math:`\log s_i` uniform and :math:`E[s^2] = 1`.

    The Fisher information grows by :math:`E[s^{-2}]`. Least squares reaches the limit only if it weights each task by
    :math:`s_i^{-2}`; unweighted, it has the error of the plain problem. ``truth["noise_levels"]`` holds the
    :math:`\sigma s_i`.

    Parameters
    ----------
    noise_ratio : float
        The largest level over the smallest.
    """

    noise_ratio: float = 10.0

    def __post_init__(self) -> None:
        vars(self).update(noise_ratio=check_number("noise_ratio", self.noise_ratio, 1, _LARGEST_RATIO))

    @property
    def _mean_square(self) -> float:
        """The mean square of exp(u), and by symmetry of exp(-u), for u uniform on +-log(noise_ratio) / 2."""
        width = math.log(self.noise_ratio)
        return math.sinh(width) / width if width else 1.0

    @property
    def information(self) -> float:
        return self._mean_square**2

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        scales = self.noise_ratio ** rng.uniform(-0.5, 0.5, draft.problem.t) / math.sqrt(self._mean_square)
        draft.noise *= scales[draft.task]
        draft.truth["noise_levels"] = draft.problem.sigma * scales


@dataclass(frozen=True)
class DependentNoise(Part):
    r"""Each task's noise is a stationary sequence whose terms j rows apart have correlation :math:`\rho^j`.

    Parameters
    ----------
    noise_correlation : float
        :math:`\rho`, from -1 to 1.
    """

    noise_correlation: float = 0.9

    def __post_init__(self) -> None:
        vars(self).update(noise_correlation=check_number("noise_correlation", self.noise_correlation, -1, 1))

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        correlate_in_tasks(draft, draft.noise, self.noise_correlation)
