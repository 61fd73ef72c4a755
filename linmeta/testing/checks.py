"""The public checks: which properties run, and on which cases."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from hypothesis import strategies as st
from sklearn.base import BaseEstimator, is_classifier

from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.problems.few_shot import FewShot
from linmeta.problems.method import Estimator, Method
from linmeta.problems.protocol import Problem, SubspaceProblem, fields_of, require_problem, with_fields
from linmeta.problems.unions import SubspaceUnion
from linmeta.testing.meta_learners import LEARNER_PROPERTIES, LearnerTrial
from linmeta.testing.problem_properties import PROBLEM_PROPERTIES, ProblemTrial
from linmeta.testing.properties import PROPERTIES, Trial
from linmeta.testing.shrinking import require
from linmeta.testing.strategies import SEEDS, integers, task_sets

if TYPE_CHECKING:
    import pytest

Names = Iterable[str] | str
Choices = Mapping[str, Sequence[object]]

# Three rows cannot fix eight coefficients, but they can fix a point on one line: sharing pays.
_ONE_LINE = FewShot(SubspaceUnion(d=8, ranks=(1,), n_support=3), n_train=200, n_test=100)


class Case(NamedTuple):
    """A problem and the seed of its sample."""

    problem: Any
    seed: int


def check_estimator(
    estimator: Estimator,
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
        The same seed gives the same examples in any process, with one version of Hypothesis.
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
    check_count("examples", examples)
    check_number("tolerance", tolerance, above=True)
    trial_of = partial(Trial, estimator, tolerance=tolerance)
    for name in _chosen_for_estimator(exact, skip, only):
        wanted = PROPERTIES[name]
        require(wanted.check, trial_of, task_sets(**cases | wanted.fields), wanted.examples or examples, seed)


def check_meta_learner(
    learner: Estimator,
    problem: FewShot = _ONE_LINE,
    vary: Choices | None = None,
    *,
    skip: Names = (),
    only: Names | None = None,
    examples: int = 3,
    seed: int = 0,
    tolerance: float = 1e-6,
) -> None:
    """Test a meta-learner, an object or a function as `FewShot` describes, against the `LEARNER_PROPERTIES`.

    Parameters
    ----------
    learner
    problem : FewShot
        One that it should be able to learn. By default, linear tasks on one line in 8 dimensions, with 3 support rows.
    vary : dict of name to values, optional
        Values to try for fields of the problem, the simplest first.
    skip, only, examples, seed
        As in `check_estimator`.
    tolerance : float
        The share of the largest prediction within which two predictions count as the same.
    """
    Method(learner)
    if not isinstance(problem, FewShot):
        raise ValueError(f"problem must be a FewShot; got {problem!r}.")
    if problem is _ONE_LINE and isinstance(learner, BaseEstimator) and is_classifier(learner):
        raise ValueError(
            "The default problem is one of regression, and this learner is a classifier. Pass a problem that it "
            "should be able to learn, such as FewShot(DigitDomains())."
        )
    check_number("tolerance", tolerance, above=True)

    def trial_of(case: Case) -> LearnerTrial:
        return LearnerTrial(learner, case.problem, case.seed, tolerance)

    for name in _chosen(LEARNER_PROPERTIES, skip, only):
        require(LEARNER_PROPERTIES[name], trial_of, _cases(problem, vary), examples, seed)


def check_problem(
    problem: Problem | SubspaceProblem,
    method: Estimator,
    vary: Choices | None = None,
    *,
    skip: Names = (),
    only: Names | None = None,
    examples: int = 5,
    seed: int = 0,
) -> None:
    """Test a problem against the `PROBLEM_PROPERTIES`.

    Parameters
    ----------
    problem
        As in `sweep`.
    method
        A sound estimator for it. The better it is, the sharper is the test of the problem's limit.
    vary : dict of name to values, optional
        Values to try for fields of the problem, the simplest first.
    skip, only, examples, seed
        As in `check_estimator`.
    """
    require_problem(problem)
    Method(method)

    def trial_of(case: Case) -> ProblemTrial:
        return ProblemTrial(case.problem, method, case.seed)

    for name in _chosen(PROBLEM_PROPERTIES, skip, only):
        require(PROBLEM_PROPERTIES[name], trial_of, _cases(problem, vary), examples, seed)


def _cases(problem: object, vary: Choices | None) -> st.SearchStrategy[Case]:
    choices = {}
    for name, values in (vary or {}).items():
        check_choice("A name in vary", name, fields_of(problem))
        if not (listed := list(values)):
            raise ValueError(f"vary gives no values for {name!r}.")
        choices[name] = integers(0, len(listed) - 1).map(listed.__getitem__)
    return st.builds(Case, st.fixed_dictionaries(choices).map(partial(with_fields, problem)), SEEDS)


def _chosen(known: Iterable[str], skip: Names, only: Names | None, unusual: Sequence[str] = ()) -> list[str]:
    usual = [name for name in known if name not in unusual]
    left_out = _as_list(skip)
    wanted = usual if only is None else _as_list(only)
    for name in left_out + wanted:
        check_choice("A property", name, list(known))
    if not (chosen := [name for name in wanted if name not in left_out]):
        raise ValueError("No property is left to check.")
    return chosen


def _chosen_for_estimator(exact: bool, skip: Names, only: Names | None) -> list[str]:
    return _chosen(PROPERTIES, skip, only, unusual=() if exact else ["exact_recovery"])


def _as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def parametrize_with_properties(
    estimators: Mapping[str, Estimator], *, exact: bool = False, skip: Names = (), **options: Any
) -> "pytest.MarkDecorator":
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

    names = _chosen_for_estimator(exact, skip, options.pop("only", None))
    checks = [
        pytest.param(partial(check_estimator, estimator, only=name, **options), id=f"{label}-{name}")
        for label, estimator in estimators.items()
        for name in names
    ]
    return pytest.mark.parametrize("check", checks)
