"""Runs the properties under Hypothesis."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase

from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.problems.method import Method
from linmeta.testing.properties import PROPERTIES, Trial
from linmeta.testing.strategies import TaskSet, task_sets

Names = Iterable[str] | str


def check_estimator(
    estimator: Any,
    *,
    exact: bool = False,
    skip: Names = (),
    only: Names | None = None,
    examples: int = 10,
    seed: int = 0,
    tolerance: float = 1e-6,
    **cases: Any,
) -> None:
    """Test an estimator, or a function ``(X, y, rank)`` that returns a basis, against the `PROPERTIES`.

    Parameters
    ----------
    estimator
        As in `sweep`.
    exact : bool
        Also require "exact_recovery", which the methods of moments do not have.
    skip, only : str or list of str
        Properties to leave out, or the only ones to run.
    examples : int
        For each property.
    seed : int
        Hypothesis's.
    tolerance : float
        The subspace error within which two results count as the same.
    **cases
        Passed to `task_sets`, such as ``unequal=True``. By default X is a (t, m, d) array.

    Raises
    ------
    AssertionError
        With the first property that fails, and the smallest example found.
    """
    Method(estimator)  # refuses what is no estimator
    check_count("examples", examples), check_number("tolerance", tolerance, above=True)
    for name in _chosen(exact, skip, only):
        failure = _smallest_failure(name, estimator, examples, seed, tolerance, cases)
        if failure is not None:
            case, error = failure
            cause = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            raise AssertionError(
                f"Property {name!r} fails. {PROPERTIES[name].check.__doc__}\n{cause}\nSmallest example found: {case}\n"
                f"If the property does not apply, pass skip=[{name!r}]."
            ) from (None if isinstance(error, AssertionError) else error)


def _chosen(exact: bool, skip: Names, only: Names | None) -> list[str]:
    usual = [name for name in PROPERTIES if exact or name != "exact_recovery"]
    left_out, wanted = ([own] if isinstance(own, str) else list(own) for own in (skip, usual if only is None else only))
    for name in left_out + wanted:
        check_choice("A property", name, PROPERTIES)
    if not (chosen := [name for name in wanted if name not in left_out]):
        raise ValueError("No property is left to check.")
    return chosen


def _smallest_failure(
    name: str, estimator: Any, examples: int, seed: int, tolerance: float, cases: dict[str, Any]
) -> tuple[TaskSet, Exception] | None:
    own, failures = PROPERTIES[name], []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=max(1, round(own.share * examples)),
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(task_sets(**cases | own.fields))
    def test(case: TaskSet) -> None:
        try:
            own.check(Trial(estimator, case, tolerance))
        except Exception as error:
            failures.append((case, error))
            raise

    try:
        test()
    except Exception:  # also when hidden state spoils Hypothesis's replay: the last failure seen then stands
        if not failures:
            raise
    return failures[-1] if failures else None


def parametrize_with_properties(
    estimators: Mapping[str, Any], *, exact: bool = False, skip: Names = (), **options: Any
) -> Any:
    """A pytest mark that gives a test one case for each estimator and property, as the argument ``check``.

    Parameters
    ----------
    estimators : dict of name to estimator
    exact, skip, **options
        As in `check_estimator`.

    Examples
    --------
    >>> @parametrize_with_properties({"mine": mine}, exact=True)
    ... def test_properties(check):
    ...     check()
    """
    import pytest

    names = _chosen(exact, skip, options.pop("only", None))
    checks = [
        pytest.param(partial(check_estimator, estimator, only=name, **options), id=f"{label}-{name}")
        for label, estimator in estimators.items()
        for name in names
    ]
    return pytest.mark.parametrize("check", checks)
