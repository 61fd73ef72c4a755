"""The baselines that learn starting points instead of subspaces."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.meta.adaptation import Arrays
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.data import TaskColumn
from linmeta.meta.encoding import placed
from linmeta.meta.estimator import MetaLearner, Seed
from linmeta.meta.settings import BaseLearner
from linmeta.meta.training import Trainer
from linmeta.models import Model

_CLUSTERED = 2000  # tasks, at most


class MAML(MetaLearner):
    r"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017), with the exact second-order gradient.

    It learns one start, from which each task descends in all parameters. The base learner's ridge holds a
    task near where its descent ended. The other attributes are those of `MUSML`.

    Parameters
    ----------
    model : linmeta.models.Model
    base_learner : BaseLearner or {"default", "paper", "paper-classification"}
    n_steps, batch_size, learning_rate, halvings, patience, recover, n_init
        The meta-training, as in `MUSML`.
    validation_fraction, standardize, task_column, progress, device, random_state
        As in `MUSML`.

    Attributes
    ----------
    starts_ : ndarray of shape (1, parameters)
    """

    default_base_learner = BaseLearner()
    _component = "start"

    @property
    def starts_(self) -> Array:
        self._require_fit()
        return placed(self._reported(self._arrays["starts"]).copy(), self._from_gpu)

    def adaptation(self) -> StartDescent:
        return StartDescent()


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
        from sklearn.cluster import KMeans

        tasks = trainer.rng.permutation(trainer.tasks)[:_CLUSTERED]
        if self.n_clusters > len(tasks):
            raise ValueError(f"n_clusters is {self.n_clusters}, but only {len(tasks)} training tasks are clustered.")
        maml = trainer.train("train", [trainer.fresh(StartDescent()) for _ in range(self.n_init)], self.n_steps, None)
        adapted = trainer.engine.adapt(maml, trainer.judge.rule, None, tasks)
        # A task whose descent raised its loss has diverged, and would claim a centroid for itself.
        before = trainer.engine.adapt(maml, trainer.rule._replace(steps=0), None, tasks).objective
        coef = np.where((adapted.objective < before)[:, None], adapted.coef, maml["starts"])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of equal tasks
            centroids = KMeans(self.n_clusters, random_state=trainer.rng.integers(2**31)).fit(coef).cluster_centers_
        return trainer.train("clusters", [{"starts": centroids}], self.n_steps, None)
