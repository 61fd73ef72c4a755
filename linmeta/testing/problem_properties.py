"""What a problem should do. Each property raises AssertionError if it does not."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.experiments.scoring import check_scores
from linmeta.problems.method import Estimator, Method
from linmeta.problems.protocol import limit_of
from linmeta.problems.recovery import as_problem
from linmeta.testing.expectations import contents, expect, no_global_generator

_LIMIT_TRIALS = 40
_STANDARD_ERRORS = 4  # an efficient method falls so far below its limit about once in 10,000 times
_LIMIT_SLACK = 0.9  # a limit may be asymptotic
_SIZE_SLACK = 2  # the factor by which nbytes may fall short: a sweep sets aside more than that
_SMALL_ARRAYS = 10_000  # bytes of truth, such as a basis, that nbytes may leave out


@dataclass(frozen=True)
class ProblemTrial:
    """A problem, a sound method for it, and a seed."""

    problem: Any
    method: Estimator
    seed: int

    def draw(self, later: int = 0) -> Any:
        return as_problem(self.problem).sample(self.seed + later)

    def scores(self, sample: Any, later: int = 0) -> Mapping[str, float]:
        problem = as_problem(self.problem)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return problem.score(problem.fit(Method(self.method, data_seed=self.seed + later), sample), sample)


def reproducible(trial: ProblemTrial) -> None:
    """The same seed gives the same sample, and no global generator is used."""
    with no_global_generator():
        first = contents(trial.draw())
    expect(first == contents(trial.draw()), "A second draw gave another sample.")


def seeds_differ(trial: ProblemTrial) -> None:
    """Another seed gives another sample."""
    expect(contents(trial.draw()) != contents(trial.draw(later=1)), "The next seed gave the same sample.")


def valid_scores(trial: ProblemTrial) -> None:
    """The scores are finite numbers, and ``error`` lies between 0 and the ceiling."""
    scores = trial.scores(trial.draw())
    check_scores(trial.problem, scores)
    expect(all(math.isfinite(value) for value in scores.values()), f"The scores are {scores}.")
    ceiling = getattr(as_problem(trial.problem), "ceiling", math.inf)
    expect(0 <= scores["error"] <= ceiling, f"The error is {scores['error']:.3g}, and the ceiling {ceiling:g}.")


def sample_untouched(trial: ProblemTrial) -> None:
    """Fitting and scoring leave the sample as it was, since all the methods of a sweep share it."""
    sample = trial.draw()
    before = contents(sample)
    trial.scores(sample)
    expect(contents(sample) == before, "The sample was changed.")


def scores_repeat(trial: ProblemTrial) -> None:
    """The same sample and method give the same scores."""
    first, second = (trial.scores(trial.draw())["error"] for _ in range(2))
    expect(math.isclose(first, second), f"The error was {first:.6g}, and then {second:.6g}.")


def size_stated(trial: ProblemTrial) -> None:
    """If it has ``nbytes``, a sample's arrays take at most twice that."""
    stated = getattr(trial.problem, "nbytes", math.inf)
    size = sum(len(part) for part in contents(trial.draw()))
    expect(size <= _SIZE_SLACK * stated + _SMALL_ARRAYS, f"A sample takes {size:,} bytes, but nbytes is {stated:,}.")


def limit_respected(trial: ProblemTrial) -> None:
    """If it has a ``limit``, the method's root mean square error is not clearly below it."""
    limit = limit_of(trial.problem)
    if limit is None or math.isnan(limit):
        return
    squares = np.square([trial.scores(trial.draw(later), later)["error"] for later in range(_LIMIT_TRIALS)])
    most = math.sqrt(squares.mean() + _STANDARD_ERRORS * squares.std() / math.sqrt(_LIMIT_TRIALS))
    expect(most >= _LIMIT_SLACK * limit, f"The error is {math.sqrt(squares.mean()):.3g}, below the limit {limit:.3g}.")


PROBLEM_PROPERTIES = {
    check.__name__: check
    for check in (
        reproducible,
        seeds_differ,
        valid_scores,
        sample_untouched,
        scores_repeat,
        size_stated,
        limit_respected,
    )
}
