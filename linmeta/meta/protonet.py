"""ProtoNet, which learns an embedding and takes no inner step."""

from linmeta.backends.meta.adaptation import Rule
from linmeta.data import TaskColumn
from linmeta.meta.estimator import Seed
from linmeta.meta.maml import MAML
from linmeta.meta.settings import BaseLearner
from linmeta.models import Architecture, Model


class _NoDescent(BaseLearner):
    def rule(self, model: Model, *, training: bool) -> Rule:
        return super().rule(model, training=training)._replace(steps=0)


class ProtoNet(MAML):
    r"""Prototypical networks (Snell, Swersky and Zemel, 2017): one embedding :math:`z(x; w)` for all tasks.

    A query row is compared with the mean embedding of each class in the task's support set, and Adam lowers the
    cross-entropy of that comparison in :math:`w`. Nothing is adapted but those means, so it is `MAML` with no inner
    step, and the cheapest learner here. The model's head says how embeddings are compared.

    Parameters
    ----------
    model : linmeta.models.Model
        One with a prototype head, such as `models.Prototype`.
    n_steps, batch_size, learning_rate, halvings, patience, recover, n_init
        The meta-training, as in `MUSML`.
    validation_fraction, standardize, task_column, progress, device, random_state
        As in `MUSML`.

    Attributes
    ----------
    starts_ : ndarray of shape (1, parameters)
        The embedding's parameters.
    """

    default_base_learner = _NoDescent(1.0, test_steps=1, backtrack=False, ridge=None, step_per_row=None)

    def __init__(
        self,
        model: Model,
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

    def _check_architecture(self, architecture: Architecture) -> None:
        # A head for shared classes does not compare with the support set, even if a normalisation below it reads that.
        if not architecture.reads_support or self.model.targets == "classes":
            raise ValueError(
                f"{type(self).__name__} takes no inner step, so its model must compare rows with the support set, and "
                f"{self.model!r} does not. Use a model with a prototype head, such as Prototype."
            )
