"""Property-based tests for anyone's estimator, meta-learner or problem. Needs ``pip install linmeta[testing]``."""

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError("linmeta.testing needs Hypothesis: pip install 'linmeta[testing]'") from error

from linmeta.testing.checks import check_estimator, check_meta_learner, check_problem, parametrize_with_properties
from linmeta.testing.meta_gradients import check_meta_gradient
from linmeta.testing.meta_learners import LEARNER_PROPERTIES
from linmeta.testing.models import check_model
from linmeta.testing.problem_properties import PROBLEM_PROPERTIES
from linmeta.testing.properties import PROPERTIES
from linmeta.testing.strategies import TaskSet, bases, episodes, problems, subspace_pairs, task_sets

__all__ = [
    "LEARNER_PROPERTIES",
    "PROBLEM_PROPERTIES",
    "PROPERTIES",
    "TaskSet",
    "bases",
    "check_estimator",
    "check_meta_gradient",
    "check_meta_learner",
    "check_model",
    "check_problem",
    "episodes",
    "parametrize_with_properties",
    "problems",
    "subspace_pairs",
    "task_sets",
]
