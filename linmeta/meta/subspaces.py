"""MUSML: multiple subspaces for meta-learning."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from linmeta.backends.array.meta.adaptations import SubspaceDescent
from linmeta.backends.array.meta.preconditioners import Curvature, Diagonal
from linmeta.backends.meta.adaptation import Arrays
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.meta.clustering import specialists
from linmeta.meta.encoding import Encoded, placed
from linmeta.meta.estimator import ANNEALING, MetaLearner, Seed
from linmeta.meta.origin import Shift, origin_shift
from linmeta.meta.polishing import polish, worth_polishing
from linmeta.meta.reseeding import reseed
from linmeta.meta.settings import Annealing, BaseLearner
from linmeta.meta.training import Trainer
from linmeta.meta.validation import Tuned, clearly_lower
from linmeta.models import Architecture, Linear, Model

_COLD = Annealing(ANNEALING.floor, ANNEALING.floor, relative=True)  # a warmer start would mix the specialists again


class MUSML(MetaLearner):
    r"""Algorithm 1 of Jiang, Kwok and Zhang, "Subspace Learning for Effective Meta-Learning" (ICML 2022).

    A task's parameters are sought as :math:`S_k v_k` in each of K subspaces, by descent on its support loss
    :math:`o_k`. Adam then lowers :math:`\sum_k \mathrm{softmax}(-o / \gamma)_k \, q_k` in the bases, where
    :math:`q_k` is the query loss. The gradient is exact, through the inner steps and the softmax. A new task
    takes the subspace with the lowest support loss.

    The defaults add safeguards to the paper's settings, each under its own option. `MUSML.paper` has none.

    Parameters
    ----------
    model : linmeta.models.Model
    n_subspaces : int, optional
        The number K. By default 2, or the length of ``rank``. `choose_subspaces` picks it on validation tasks.
    rank : int or sequence of int
        The subspaces' dimension m, or one for each.
    base_learner : BaseLearner or {"default", "paper", "paper-classification"}
    preconditioner : {None, "diagonal", "curvature"}
        Give each subspace a learnt map :math:`P_k` of its inner gradient, so that the steps are
        :math:`v \leftarrow v - \alpha P_k^T S_k^T \nabla L(S_k v)`. A diagonal one makes the base learner `MetaSGD`
        in the coordinates, the paper's MUSML-SGD. A full one makes it `MetaCurvature`, the paper's
        MUSML-Curvature. It starts as the identity, and is kept in ``arrays_["preconditioner"]``.
    temperature : Annealing or float, optional
        :math:`\gamma`; a number is constant. By default ``Annealing(1.0, 0.1, relative=True)``, or that floor
        throughout after a start from clusters.
    init : {"auto", "clusters", "random"}
        "clusters" groups up to 2,000 training tasks by the directions of their gradients, and first trains each
        subspace alone on one group, for a fifth of ``n_steps``. Each domain then tends to keep a subspace of its own.
        "auto" does so for regression with hidden layers, and otherwise starts at random, as the paper does.
    reseed : bool
        After training, fit candidate subspaces to groups of similar tasks. If some would serve better than
        the present ones, put them in and train on, for as long as that lowers the validation loss and
        leaves no fewer subspaces in use.
    n_steps, batch_size : int
        The most meta-steps, and the tasks in each.
    learning_rate : float
        Adam's first rate.
    halvings : int
        How often the rate is halved, at even intervals.
    patience : int or None
        The validation loss is checked 15 times. Training stops after this many checks without a gain of 0.1%.
        The last checkpoint within two standard errors of the best, and within twice its loss, is kept.
    recover : bool, optional
        If training blows up, start again with a lower rate or a tighter cap, up to four times, and then raise
        `DivergenceError`. By default it is on if the base learner backtracks, and so off in the papers' settings.
    n_init : int
        Independent runs, trained together. The best on the validation tasks is kept.
    validation_fraction : float
        The share of tasks held out when ``fit`` gets no validation tasks.
    standardize : bool
        Rescale the features and targets, where the model allows, so that the fit does not depend on their
        units. Linear models whiten the features. If the tasks' levels are nearly all of y, a `Linear` fit is
        finished by least squares.
    task_column : str or int, optional
        The column of X that holds each row's task, in place of ``tasks=``.
    progress : bool
        Count the steps of a long fit, in a terminal or a notebook.
    device : {None, "cpu", "cuda", "numpy"}
        "cpu" is the compiled back end. The other two batch runs, tasks and subspaces on CuPy or NumPy.
    random_state : int or numpy.random.Generator, optional

    Attributes
    ----------
    bases_ : list of ndarray of shape (parameters, rank)
        The :math:`S_k`. They are not orthonormal: their scale sets the inner steps.
    arrays_ : dict of ndarray
        The trained arrays, in the model's own units.
    origin_ : ndarray of shape (parameters,)
        Where the subspaces meet: zero, but for a standardised `Linear` model that can express a constant. There
        it is a constant function: the mean of y, or another that is clearly better on the validation tasks.
    assignments_ : ndarray of shape (tasks,)
        The subspace of each training task, or after `adapt` of each new one.
    coef_ : ndarray of shape (tasks, parameters)
        Only after `adapt`, or a fit to a table with a ``task_column``.
    tasks_ : pandas.Index or None
        Those tasks' labels.
    history_ : DataFrame
        A row for each check: phase, run, step, train_loss, validation_loss, temperature, learning_rate,
        skipped.
    validation_losses_ : ndarray
        Each validation task's query loss.
    test_steps_, ridge_, step_per_row_
        The base learner's settings for new tasks, as given or as chosen.
    n_skipped_, n_restarts_, n_reseeded_ : int
        Meta-steps that were not finite, recoveries from a blow-up, and the times that reseeding changed the subspaces.
    """

    default_base_learner = BaseLearner()
    _adaptation: SubspaceDescent
    _component = "subspace"

    def __init__(
        self,
        model: Model,
        n_subspaces: int | None = None,
        rank: int | Sequence[int] = 1,
        *,
        base_learner: str | BaseLearner = "default",
        preconditioner: Literal["diagonal", "curvature"] | None = None,
        temperature: Annealing | float | None = None,
        init: Literal["auto", "clusters", "random"] = "auto",
        reseed: bool = True,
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
        self.n_subspaces = n_subspaces
        self.rank = rank
        self.preconditioner = preconditioner
        self.temperature = temperature
        self.init = init
        self.reseed = reseed

    @classmethod
    def paper(cls, model: Model, n_subspaces: int | None = None, rank: int | Sequence[int] = 1, **options: Any) -> Self:
        """MUSML with the settings of the paper's appendix A.1.1, or of A.2 for a classifier."""
        settings: dict[str, Any] = {"base_learner": "paper", "temperature": Annealing(0.5)}
        if model.targets != "values":
            settings = {"base_learner": "paper-classification", "temperature": Annealing(0.8)}
            settings |= {"n_steps": 100_000, "halvings": 19}
        settings |= {"init": "random", "reseed": False, "standardize": False, "patience": 5}
        return cls(model, n_subspaces, rank, **settings | options)

    @property
    def bases_(self) -> list[Array]:
        self._require_fit()
        bases = self._encoder.model.in_user_units(self._arrays["bases"], self._encoder.units)
        ranks = self._adaptation.ranks
        return [placed(S[:rank].T.copy(), self._from_gpu) for S, rank in zip(bases, ranks, strict=True)]

    @property
    def origin_(self) -> Array:
        self._require_fit()
        return placed(self._reported(np.zeros(self._arrays["bases"].shape[-1])), self._from_gpu)

    def adaptation(self) -> SubspaceDescent:
        if self.n_subspaces is not None:
            check_count("n_subspaces", self.n_subspaces)
        given = np.asarray(self.rank, dtype=object)
        ranks = given.tolist() if given.ndim == 1 else [self.rank] * (self.n_subspaces or 2)
        if not ranks or self.n_subspaces not in (None, len(ranks)):
            raise ValueError(f"rank gives {len(ranks)} dimensions, but n_subspaces is {self.n_subspaces}.")
        for rank in ranks:
            check_count("rank", rank)
        check_choice("init", self.init, ("auto", "clusters", "random"))
        check_choice("preconditioner", self.preconditioner, (None, "diagonal", "curvature"))
        preconditioners = {
            None: None,
            "diagonal": Diagonal(self._base_learner().step_size or 1.0),
            "curvature": Curvature(),
        }
        return SubspaceDescent(np.array(ranks, dtype=np.int64), preconditioners[self.preconditioner])

    def _annealing(self) -> Annealing:
        temperature = ANNEALING if self.temperature is None else self.temperature
        if isinstance(temperature, Annealing):
            return temperature
        check_number("temperature", temperature, above=True)
        return Annealing(temperature, temperature)

    def _learn(self, trainer: Trainer) -> Arrays:
        if not self._starts_from_clusters(trainer.engine.architecture):
            return super()._learn(trainer)
        starts = [specialists(trainer, self._adaptation, self.n_steps) for _ in range(self.n_init)]
        return trainer.train("train", starts, self.n_steps, _COLD if self.temperature is None else self._annealing())

    def _starts_from_clusters(self, architecture: Architecture) -> bool:
        if self._adaptation.n_components == 1:
            return False
        if self.init == "auto":
            # Models without hidden layers find the domains anyway, and classifiers gain from seeing them all.
            return self.model.targets == "values" and 0 < architecture.last_layer < len(architecture.shapes)
        return self.init == "clusters"

    def _origin_shift(self, data: Encoded) -> Shift:
        if data.units.constant is None:
            return Shift()
        bases, ranks = self._arrays["bases"], self._adaptation.ranks
        losses = self.validation_losses_ / data.units.y_scale / data.units.y_scale
        if not worth_polishing(data.rows, losses, bases):
            return Shift(origin_shift(data.rows, bases, ranks, self.assignments_))
        bases, size = polish(data.rows, np.arange(len(data.rows)), bases, ranks, free_origin=True)
        return Shift(size, bases) if size**2 > losses.mean() else Shift()  # one within the noise changes little

    def _finish(self, trainer: Trainer, arrays: Arrays, learner: BaseLearner) -> tuple[Arrays, Tuned]:
        arrays, tuned = self._reseeded(trainer, arrays, learner)
        rows = trainer.engine.rows
        bases = arrays["bases"] if self._shift.bases is None else self._shift.bases
        if not (self.standardize and type(self.model) is Linear and worth_polishing(rows, tuned.losses, bases)):
            return arrays, tuned
        polished = arrays | {"bases": polish(rows, trainer.tasks, bases, self._adaptation.ranks, free_origin=False)[0]}
        retuned = trainer.tuner.tune(polished, learner)
        self._polished = bool(clearly_lower(retuned.losses, tuned.losses))
        return (polished, retuned) if self._polished else (arrays, tuned)

    def _reseeded(self, trainer: Trainer, arrays: Arrays, learner: BaseLearner) -> tuple[Arrays, Tuned]:
        tuned = trainer.tuner.tune(arrays, learner)
        self.n_reseeded_ = 0
        if not (self.reseed and self._adaptation.n_components > 1 and np.isfinite(tuned.losses).all()):
            return arrays, tuned
        reseeded, rounds = reseed(trainer, self._adaptation, arrays, self.n_steps, self._annealing())
        if rounds:
            # Reseeding compares plain descents. More steps or a ridge may reverse their order.
            retuned = trainer.tuner.tune(reseeded, learner)
            if retuned.losses.mean() < tuned.losses.mean():
                self.n_reseeded_ = rounds
                return reseeded, retuned
        return arrays, tuned
