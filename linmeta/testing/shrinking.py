"""Runs one property under Hypothesis, and reports the smallest case that breaks it."""

from collections.abc import Callable
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st

from linmeta.core.parameters import check_count


def require(
    check: Callable[[Any], None], trial_of: Callable[[Any], object], cases: st.SearchStrategy, examples: int, seed: int
) -> None:
    """Raise an AssertionError with the smallest case found at which a property fails."""
    failures = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=check_count("examples", examples),
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(cases)
    def test(case: object) -> None:
        try:
            check(trial_of(case))
        except Exception as error:
            failures.append((case, error))
            raise

    try:
        test()
    except Exception:  # also when hidden state spoils Hypothesis's replay: the last failure seen then stands
        if not failures:
            raise
    if failures:
        case, error = failures[-1]
        cause = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
        raise AssertionError(
            f"Property {check.__name__!r} fails. It requires: {check.__doc__}\n{cause}\n"
            f"Smallest example found: {case}\n"
            f"If the property does not apply, pass skip=[{check.__name__!r}]."
        ) from (None if isinstance(error, AssertionError) else error)
