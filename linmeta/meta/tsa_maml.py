"""TSA-MAML, which learns a starting point for each cluster of tasks."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.meta.adaptation import Arrays, Rule
from linmeta.core.parameters import check_count
from linmeta.data import TaskColumn
from linmeta.meta.estimator import Seed
from linmeta.meta.maml import MAML
from linmeta.meta.settings import BaseLearner
from linmeta.meta.training import Trainer
from linmeta.models import Model

_MOST_CLUSTERED = 2000  # tasks


class TSAMAML(MAML):
    """Task-similarity-aware MAML (Zhou et al., 2021): several starts, one for each cluster of tasks.

    It trains MAML, clusters the adapted parameters of up to 2,000 training tasks by k-means, and trains the
    centroids as starts. A task descends from the start with the lowest support loss.

    Parameters
    ----------
    model : linmeta.models.Model
    n_clusters : int
        The other parameters are those of `MAML`.

    Attributes
    ----------
    starts_ : ndarray of shape (n_clusters, parameters)
    """

    def __init__(
        self,
        model: Model,
        n_clusters: int = 2,
        *,
        base_learner: str | BaseLearner = "default",
        n_steps: int = 30_000,
        batch_size: int = 1,
        learning_rate: float = 1e-3,
        halvings: int = 5,
        patience: int | None = 10,
        recover: bool | None = None,
        n_init: int = 1,
        validation_fraction: float = 0.125,
        standardize: bool = True,
        task_column: TaskColumn = None,
        progress: bool = True,
        device: str | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            model,
            base_learner=base_learner,
            n_steps=n_steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            halvings=halvings,
            patience=patience,
            recover=recover,
            n_init=n_init,
            validation_fraction=validation_fraction,
            standardize=standardize,
            task_column=task_column,
            progress=progress,
            device=device,
            random_state=random_state,
        )
        self.n_clusters = n_clusters

    def adaptation(self) -> StartDescent:
        return StartDescent(check_count("n_clusters", self.n_clusters))

    def _learn(self, trainer: Trainer) -> Arrays:
        return cluster_starts(trainer, self.n_clusters, self.n_init, self.n_steps, trainer.judge.rule)


def cluster_starts(trainer: Trainer, n_clusters: int, n_init: int, n_steps: int, descent: Rule) -> Arrays:
    """Train one start, cluster the points to which tasks descend from it, and train the centroids as starts."""
    from sklearn.cluster import KMeans

    tasks = trainer.rng.permutation(trainer.tasks)[:_MOST_CLUSTERED]
    if n_clusters > len(tasks):
        raise ValueError(f"n_clusters is {n_clusters}, but only {len(tasks)} training tasks are clustered.")
    shared = trainer.train("train", [trainer.fresh(StartDescent()) for _ in range(n_init)], n_steps, None)
    adapted = trainer.engine.adapt(shared, descent, None, tasks)
    # A task whose descent raised its loss has diverged, and would claim a centroid for itself.
    before = trainer.engine.adapt(shared, descent._replace(steps=0), None, tasks).objective
    coef = np.where((adapted.objective < before)[:, None], adapted.coef, shared["starts"])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of equal tasks
        centroids = KMeans(n_clusters, random_state=trainer.rng.integers(2**31)).fit(coef).cluster_centers_
    return trainer.train("clusters", [{"starts": centroids}], n_steps, None)
