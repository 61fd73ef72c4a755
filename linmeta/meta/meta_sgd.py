"""Meta-SGD, which learns a start and a step size for each parameter."""

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.array.meta.preconditioners import Diagonal
from linmeta.meta.maml import MAML
from linmeta.meta.settings import BaseLearner, find_base_learner

_FIRST_STEP = 0.1  # on standardised data


class MetaSGD(MAML):
    r"""Meta-SGD (Li, Zhou, Chen and Li, 2017): `MAML` with a learnt step size for each parameter.

    The inner steps are :math:`w \leftarrow w - \alpha \odot \nabla L(w)`. Adam trains the start and the vector
    :math:`\alpha` on the exact gradient of the query loss. Every entry of :math:`\alpha` begins at the base learner's
    ``step_size``, or at 1 if it has none, and may turn negative.

    Parameters
    ----------
    model : linmeta.models.Model
    base_learner : BaseLearner or {"default", "paper", "paper-classification"}
        "default" takes five steps that begin at 0.1, or at the model's limit if that is lower. It backtracks, so a task
        on which the learnt steps are too long takes a fraction of them. For the plain single step, give
        ``BaseLearner(0.01, steps=1, test_steps=1, backtrack=False, ridge=None)``.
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

    def _base_learner(self) -> BaseLearner:
        # With no step size the line search would set the scale of the steps, and leave Adam little to learn.
        return find_base_learner(self.base_learner, BaseLearner(min(_FIRST_STEP, self.model.step_limit)))

    def adaptation(self) -> StartDescent:
        return StartDescent(preconditioner=Diagonal(self._base_learner().step_size or 1.0))
