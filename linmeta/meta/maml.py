"""MAML, which learns a starting point instead of subspaces."""

from linmeta.backends.array.meta.adaptations import StartDescent
from linmeta.core.arrays import Array
from linmeta.meta.encoding import placed
from linmeta.meta.estimator import MetaLearner
from linmeta.meta.settings import BaseLearner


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
