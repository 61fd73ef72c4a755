"""The parts of a `ComposedProblem`: laws of features, of tasks and of noise, and what you need to write your own."""

from linmeta.problems.feature_laws import Autoregression, DependentRows, TaskCovariances, TaskMeans
from linmeta.problems.noise_laws import DependentNoise, TaskNoise
from linmeta.problems.part import Draft, Part, Stage
from linmeta.problems.task_laws import Mixture, OutlierTasks, SizeTiers

__all__ = [
    "Autoregression",
    "DependentNoise",
    "DependentRows",
    "Draft",
    "Mixture",
    "OutlierTasks",
    "Part",
    "SizeTiers",
    "Stage",
    "TaskCovariances",
    "TaskMeans",
    "TaskNoise",
]
