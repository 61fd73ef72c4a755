"""TSA-ProtoNet, which learns an embedding for each cluster of tasks."""

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.meta.adaptation import Arrays
from linmeta.core.parameters import check_count
from linmeta.data import TaskColumn
from linmeta.meta.estimator import Seed
from linmeta.meta.protonet import ProtoNet
from linmeta.meta.settings import BaseLearner
from linmeta.meta.training import Trainer
from linmeta.meta.tsa_maml import cluster_starts
from linmeta.models import Model


class TSAProtoNet(ProtoNet):
    """`TSAMAML` with `ProtoNet` as its base learner, a baseline of Jiang et al. (2022).

    It trains a ProtoNet, and takes five backtracked steps from it on the support loss of each of up to 2,000 training
    tasks. Those steps serve only to tell tasks apart: k-means clusters their results, and the centroids are trained
    as ProtoNets. A task uses the embedding with the lowest support loss, and takes no step.

    Parameters
    ----------
    model : linmeta.models.Model
    n_clusters : int
        The other parameters are those of `ProtoNet`.

    Attributes
    ----------
    starts_ : ndarray of shape (n_clusters, parameters)
    """

    def __init__(
        self,
        model: Model,
        n_clusters: int = 2,
        *,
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
        descent = BaseLearner().rule(self.model, training=True)
        return cluster_starts(trainer, self.n_clusters, self.n_init, self.n_steps, descent)
