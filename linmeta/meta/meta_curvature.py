"""Meta-Curvature, which learns a start and a linear map of each layer's gradient."""

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.backends.array.meta.preconditioners import Curvature
from linmeta.meta.maml import MAML


class MetaCurvature(MAML):
    r"""Meta-Curvature (Park and Oliva, 2019): `MAML` with a learnt matrix along each axis of each weight array.

    A weight matrix with the gradient :math:`G` takes the steps :math:`W \leftarrow W - \alpha A^T G B`. A vector, such
    as a layer's biases or a linear model's coefficients, has one full matrix. A convolution has three: for the
    positions in the filter, the input channels and the output channels. All begin as the identity, and Adam trains
    them with the start on the exact gradient of the query loss. An axis of length n costs :math:`n^2` numbers.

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
        ``arrays_["preconditioner"]`` holds the matrices one after another, in C order, for the standardised data.
    """

    def adaptation(self) -> StartDescent:
        return StartDescent(preconditioner=Curvature())
