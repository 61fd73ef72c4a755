"""ANIL, which adapts only a network's last layer."""

from linmeta.backends.array.meta.adaptations import LastLayerDescent
from linmeta.meta.maml import MAML
from linmeta.models import Architecture


class ANIL(MAML):
    r"""Almost no inner loop (Raghu et al., 2020): `MAML` in which a task adapts only the last layer.

    With the parameters split into a body :math:`b` and a last layer :math:`h`, the inner steps are
    :math:`h \leftarrow h - \alpha \nabla_h L(b, h)`. Adam trains :math:`b` and the first :math:`h` on the exact
    gradient of the query loss, which includes the effect of :math:`b` on those steps. All tasks share the body, so it
    learns their common features. The base learner's ridge, too, moves only the last layer.

    Parameters
    ----------
    model : linmeta.models.Model
        One with at least two layers. Its `Architecture` says which is the last.
    base_learner : BaseLearner or {"default", "paper", "paper-classification"}
    n_steps, batch_size, learning_rate, halvings, patience, recover, n_init
        The meta-training, as in `MUSML`.
    validation_fraction, standardize, task_column, progress, device, random_state
        As in `MUSML`.

    Attributes
    ----------
    starts_ : ndarray of shape (1, parameters)
    """

    def adaptation(self) -> LastLayerDescent:
        return LastLayerDescent()

    def _check_architecture(self, architecture: Architecture) -> None:
        if not 0 < architecture.last_layer < len(architecture.shapes):
            raise ValueError(
                f"ANIL shares the layers below the last, and {self.model!r} has none. Use MAML, or a network."
            )
