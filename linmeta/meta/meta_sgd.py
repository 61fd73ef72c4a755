"""Meta-SGD, which learns a start and a step size for each parameter."""

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.array.meta.preconditioners import Diagonal
from linmeta.meta.maml import MAML


class MetaSGD(MAML):
    r"""Meta-SGD (Li, Zhou, Chen and Li, 2017): `MAML` with a learnt step size for each parameter.

    The inner steps are :math:`w \leftarrow w - \alpha \odot \nabla L(w)`. Adam trains the start and the vector
    :math:`\alpha` on the exact gradient of the query loss. Every entry of :math:`\alpha` begins at the base learner's
    ``step_size``, and may turn negative. If the base learner backtracks, the entries begin at 1, and the line search
    sets a common factor.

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
    arrays_ : dict of ndarray
        ``arrays_["preconditioner"]`` is :math:`\alpha`, for the standardised data.
    """

    def adaptation(self) -> StartDescent:
        return StartDescent(preconditioner=Diagonal(self._base_learner().unit_step))
