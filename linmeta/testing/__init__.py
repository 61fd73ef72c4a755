"""Property-based tests for anyone's subspace estimator. Needs ``pip install linmeta[testing]``."""

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError("linmeta.testing needs Hypothesis: pip install 'linmeta[testing]'") from error

from linmeta.testing.checks import check_estimator, parametrize_with_properties
from linmeta.testing.properties import PROPERTIES
from linmeta.testing.strategies import TaskSet, bases, episodes, problems, subspace_pairs, task_sets

__all__ = [
    "PROPERTIES", "TaskSet", "bases", "check_estimator", "episodes", "parametrize_with_properties", "problems",
    "subspace_pairs", "task_sets",
]  # fmt: skip
