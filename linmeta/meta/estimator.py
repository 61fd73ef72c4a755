"""The base class of the meta-learners: from the user's tasks to trained arrays."""

import copy
import math
import threading
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from linmeta.backends.devices import explain_memory_errors, find_device
from linmeta.backends.meta.adaptation import Adaptation, Arrays
from linmeta.backends.meta.engine import Counter
from linmeta.core.arrays import Array, on_gpu
from linmeta.core.parameters import check_count, check_number
from linmeta.core.progress import progress_bar
from linmeta.data import TaskColumn
from linmeta.data.episodes import Episodes
from linmeta.meta.encoding import Encoded, Encoder, TaskData, engine_of, read_episodes
from linmeta.meta.nested import NestedSettings
from linmeta.meta.origin import Shift
from linmeta.meta.prediction import Predictor
from linmeta.meta.safeguards import check_outcome, choose_cap, with_recovery
from linmeta.meta.settings import Annealing, BaseLearner, find_base_learner
from linmeta.meta.sizes import check_data, check_training
from linmeta.meta.splits import hold_out, scorable, split_again, training_episodes
from linmeta.meta.training import CHECKS, Trainer, untrained
from linmeta.meta.validation import Judge, Tuned, clearly_lower, unused
from linmeta.models import Architecture, Model
from linmeta.models.differences import check_before_training

Seed = int | np.random.Generator | None
UNUSED = "Next to no training task chose"
ANNEALING = Annealing(1.0, 0.1, relative=True)
_ENOUGH_TO_TUNE = 40  # tasks
_SHIFTS = 2  # of the origin: the first is estimated from subspaces that the wrong origin has bent
_PATIENT_SECONDS = 3  # a shorter fit shows no progress bar


class MetaLearner(Predictor, NestedSettings, ABC):
    """Trains an `Adaptation`'s arrays on episodes by Adam, and adapts to new tasks from them.

    A subclass gives `adaptation`. Its own options go in its constructor, as in scikit-learn.

    Parameters
    ----------
    model : linmeta.models.Model
    base_learner : BaseLearner or {"default", "paper", "paper-classification"}
        "default" is the class's ``default_base_learner``: here five steps of 0.01, with no safeguards.
    n_steps, batch_size, learning_rate, halvings, patience, recover, n_init
        The meta-training, as in `MUSML`.
    validation_fraction, standardize, task_column, progress, device, random_state
        As in `MUSML`.

    Attributes
    ----------
    arrays_ : dict of ndarray
        The trained arrays, in the model's own units. The other attributes are those of `MUSML`.
    """

    default_base_learner: ClassVar[BaseLearner] = BaseLearner(0.01, 5, 5, False, ridge=None, step_per_row=None)
    _component: ClassVar[str] = "component"  # its name in a warning
    _shift = Shift()  # the one that this training follows
    _polished = False  # whether the components differ by less than the training descent can tell
    _abandoned: threading.Event | None = None  # stops a fit on a thread, which Ctrl-C does not reach

    # With metadata routing, the labels arrive unasked.
    __metadata_request__fit: ClassVar = {"tasks": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__predict_proba: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}

    def __init__(
        self,
        model: Model,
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
        self.model = model
        self.base_learner = base_learner
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.halvings = halvings
        self.patience = patience
        self.recover = recover
        self.n_init = n_init
        self.validation_fraction = validation_fraction
        self.standardize = standardize
        self.task_column = task_column
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.model.targets == "values":
            return replace(tags, estimator_type="regressor", regressor_tags=RegressorTags())
        return replace(tags, estimator_type="classifier", classifier_tags=ClassifierTags())

    @abstractmethod
    def adaptation(self) -> Adaptation:
        """What is trained, and how a task is adapted from it."""

    def _check_architecture(self, architecture: Architecture) -> None:
        """Raise a ValueError if this learner makes no sense for such a model."""

    def _annealing(self) -> Annealing | None:
        """The temperature of the softmax over the components, if there is one."""
        return ANNEALING if self._adaptation.n_components > 1 and self._adaptation.chosen_by is None else None

    def _learn(self, trainer: Trainer) -> Arrays:
        starts = [trainer.fresh(self._adaptation) for _ in range(self.n_init)]
        return trainer.train("train", starts, self.n_steps, self._annealing())

    def _finish(self, trainer: Trainer, arrays: Arrays, learner: BaseLearner) -> tuple[Arrays, Tuned]:
        """The final arrays, and how new tasks are adapted from them."""
        return arrays, trainer.tuner.tune(arrays, learner)

    def _origin_shift(self, data: Encoded) -> Shift:
        """A change in the centre of y under which training may do better."""
        return Shift()

    @explain_memory_errors()
    def fit(
        self,
        X: Episodes | TaskData,
        y: TaskData | None = None,
        tasks: ArrayLike | None = None,
        *,
        support: float = 0.5,
        validation: Episodes | None = None,
    ) -> Self:
        """Meta-train. With a ``task_column`` or routed ``tasks``, also adapt to the tasks, so that `predict` works.

        Parameters
        ----------
        X : Episodes, or task data in any of the three input forms
        y, tasks
            The rest of the task data, if X is not Episodes.
        support : int or float
            How task data is split, as in `Episodes.split`. For a classifier it applies to each class.
        validation : Episodes, optional
            Tasks for early stopping and every other choice. By default ``validation_fraction`` is held out.

        Raises
        ------
        DivergenceError
            If training keeps blowing up, most steps were not finite, or the validation loss is ten times
            that of an untrained, unadapted model.
        MemoryError
            Before training, if it would need more memory than is free.
        """
        learner = self._check_settings()
        if not isinstance(adaptation := self.adaptation(), Adaptation):
            raise TypeError(f"adaptation() must return an instance of linmeta.Adaptation; got {adaptation!r}.")
        rng = np.random.default_rng(self.random_state)
        given = getattr(X, "X_support", X)
        check_data(self.model, given, getattr(X, "X_query", []))
        self._device = find_device(self.device, given)
        self._from_gpu = on_gpu(given)
        if not isinstance(X, Episodes):
            parts = read_episodes(self.model, self._split(X, y, tasks, support, rng), complete=False)
        elif y is not None or tasks is not None:
            raise ValueError("Episodes hold their own y and tasks. Give validation tasks as validation=.")
        else:
            parts = self._read(self.model, X)
        encoder = Encoder.fit(self.model, *parts, self.standardize)

        def trained(encoder: Encoder, rng: np.random.Generator, shift: Shift) -> tuple["MetaLearner", Shift]:
            fit = copy.copy(self)
            fit._encoder = encoder
            fit._adaptation = adaptation
            fit._shift = shift
            fit._polished = False
            data = encoder.encode(*parts)
            held = None if validation is None else encoder.encode(*self._read(self.model, validation))
            fit._meta_train(data, held, not isinstance(X, Episodes), learner, rng)
            return fit, fit._origin_shift(data)

        same_draws = copy.deepcopy(rng)  # so that fits share their validation tasks
        best, shift = trained(encoder, rng, Shift())
        for _ in range(_SHIFTS):
            if not shift.size:
                break
            trial, shift = trained(best._encoder.shifted(shift.size), copy.deepcopy(same_draws), shift)
            if not clearly_lower(trial.validation_losses_, best.validation_losses_):
                break
            best = trial
        self.__dict__.update(vars(best))
        self._support = None
        self.n_features_in_ = encoder.n_features
        self.classes_ = encoder.classes
        self.tasks_ = parts[0].data.labels
        self.__dict__.pop("coef_", None)
        routed = tasks is not None and get_config()["enable_metadata_routing"]
        if (routed or self.task_column is not None) and not isinstance(X, Episodes):
            self.__dict__.update(vars(self.adapt(X, y, tasks)))
        return self

    def _meta_train(
        self, data: Encoded, held: Encoded | None, own_split: bool, learner: BaseLearner, rng: np.random.Generator
    ) -> None:
        adaptation = self._adaptation
        temperature = self._annealing()
        # The bar has no total: early stopping, restarts and reseeding decide the number of steps as they go.
        name = type(self).__name__
        with progress_bar(enabled=self.progress, desc=name, unit=" steps", delay=_PATIENT_SECONDS, leave=False) as bar:

            def count(steps: int) -> None:
                if self._abandoned is not None and self._abandoned.is_set():
                    raise InterruptedError("The fit was abandoned.")
                bar.update(steps)

            def choose() -> float:
                return choose_cap(trainer, trainer.fresh(adaptation), self.n_steps, temperature)

            trainer = self._trainer(data, held, own_split, learner, rng, count)
            chooser = choose if learner.chooses_cap(self.model) else None
            arrays, self.n_restarts_ = with_recovery(trainer, lambda: self._learn(trainer), chooser)
            self._arrays, tuned = self._finish(trainer, arrays, learner)
        history = pd.DataFrame(trainer.history)
        self.n_skipped_ = int(history["skipped"].sum())
        losses = replace(trainer.judge, rule=tuned.rule).run(self._arrays, tuned.ridge)[0]
        idle = trainer.judge.idle_loss(trainer.fresh(adaptation))
        check_outcome(name, self.n_skipped_, trainer.steps_tried, losses, idle)
        rule, ridge = (tuned.rule, tuned.ridge) if self._polished else (trainer.rule, None)
        self.assignments_ = np.zeros(len(data.rows), dtype=np.int64)
        if adaptation.n_components > 1:  # adapting every task can cost as much as training did
            self.assignments_ = Judge(trainer.engine, np.arange(len(data.rows)), rule).run(self._arrays, ridge)[1]
        if dead := unused(self.assignments_, adaptation.n_components):
            message = f"{UNUSED} {self._component} {', '.join(map(str, dead))} of {adaptation.n_components}"
            warnings.warn(f"{message}. Use fewer, or train for longer.", ConvergenceWarning, stacklevel=5)
        self._rule = tuned.rule
        self.test_steps_ = tuned.rule.steps
        self.step_per_row_ = tuned.rule.step_per_row if tuned.rule.step_per_row < math.inf else None
        self.ridge_ = tuned.ridge
        with np.errstate(over="ignore"):
            self.validation_losses_: Array = losses * data.units.y_scale * data.units.y_scale
            history[["train_loss", "validation_loss"]] *= np.square(data.units.y_scale)
        self.history_ = history

    def _trainer(
        self, data: Encoded, held: Encoded | None, own_split: bool, learner: BaseLearner, rng: np.random.Generator,
        count: Counter,
    ) -> Trainer:  # fmt: skip
        """Check that the fit can run, and divide the tasks between training and validation."""
        architecture = data.architecture
        self._check_architecture(architecture)
        training_rule = learner.rule(self.model, training=True)
        rule = learner.rule(self.model, training=False)
        steps = max(training_rule.steps, rule.steps)
        draws = self.n_steps * self.batch_size // CHECKS
        check_training(architecture, self._adaptation, data.rows, runs=self.n_init, steps=steps, draws=draws)
        check_before_training(self.model, architecture, data.rows, data.pool.fetch if data.pool else None)
        rows = split_again(data.rows, data.classes is not None, rng) if own_split else data.rows
        splits = tuple(range(0, len(rows), len(data.rows)))
        engine = self._engine(replace(data, rows=rows))
        kept = scorable(data.rows)
        if held is None:
            held_out, kept = hold_out(kept, self.validation_fraction, rng)
            judge = Judge(engine, held_out, rule, splits)
            # On a handful of tasks the best setting is luck. Training tasks make up the number.
            tuner = replace(judge, tasks=np.concatenate([held_out, kept])[: max(len(held_out), _ENOUGH_TO_TUNE)])
        else:
            judge = tuner = Judge(self._engine(held), np.arange(len(held.rows)), rule)
        return Trainer(
            engine,
            training_episodes(rows, kept, splits),
            judge,
            tuner,
            training_rule,
            learning_rate=self.learning_rate,
            halvings=self.halvings,
            batch_size=self.batch_size,
            patience=self.patience,
            rng=rng,
            watchful=learner.backtrack if self.recover is None else self.recover,
            count=count,
            fresh=lambda adaptation: untrained(adaptation, self.model, architecture, rng),
            other_engine=lambda other, sets: engine_of(self.model, other, replace(data, rows=sets), self._device),
        )

    def _check_settings(self) -> BaseLearner:
        if not isinstance(self.model, Model):
            raise TypeError(f"model must be one of linmeta.models, such as Linear(); got {self.model!r}.")
        check_count("n_steps", self.n_steps)
        check_count("batch_size", self.batch_size)
        check_count("n_init", self.n_init)
        if self.patience is not None:
            check_count("patience", self.patience)
        check_number("learning_rate", self.learning_rate, above=True)
        check_count("halvings", self.halvings, 0)
        check_number("validation_fraction", self.validation_fraction, 0, 0.99, above=True)
        return self._base_learner()

    def _base_learner(self) -> BaseLearner:
        return find_base_learner(self.base_learner, self.default_base_learner)
