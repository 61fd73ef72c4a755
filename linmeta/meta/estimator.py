"""What MUSML and its baselines share: validation, adaptation to new tasks, and prediction."""

import copy
import math
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from linmeta.backends.choose_engine import make_engine
from linmeta.backends.devices import explain_memory_errors, find_device
from linmeta.backends.meta import Adapted, Architecture, Engine
from linmeta.core.arrays import Array, on_gpu, to_host
from linmeta.core.errors import DivergenceError
from linmeta.core.parameters import check_count, check_number
from linmeta.core.progress import progress_bar
from linmeta.data import TaskColumn, split_task_column
from linmeta.data.episodes import Episodes
from linmeta.meta.encoding import Encoded, Encoder, Part, match, placed, probabilities, read_episodes, read_queries
from linmeta.meta.safeguards import choose_cap, with_recovery
from linmeta.meta.settings import Annealing, BaseLearner, find_base_learner
from linmeta.meta.sizes import check_adaptation, check_data, check_training
from linmeta.meta.splits import hold_out, scorable, split_again, training_episodes
from linmeta.meta.training import CHECKS, Trainer
from linmeta.meta.validation import Judge, Tuned, clearly_lower, unused
from linmeta.models import Custom, Model, check_derivatives

Fresh = Callable[[Array], Array]
TaskData = ArrayLike | Sequence[ArrayLike]  # an array or table, or one for each task
Seed = int | np.random.Generator | None
UNUSED = "Next to no training task chose"
_ENOUGH_TO_TUNE = 40  # tasks
_SHIFTS = 2  # of the origin: the first is estimated from subspaces that the wrong origin has bent
_PATIENT_SECONDS = 3  # a shorter fit shows no progress bar
_ADVICE = "Use a base learner that backtracks, as the default does, or lower step_size or learning_rate."


class MetaLearner(BaseEstimator, ABC):
    """Components, subspaces or starts, that are trained on episodes and then adapt to new tasks."""

    _free: ClassVar[bool]
    _component: ClassVar[str]
    _encoder: Encoder
    _support: Part | None
    _abandoned: threading.Event | None = None  # stops a fit on a thread, which Ctrl-C does not reach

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
    def _component_ranks(self, architecture: Architecture) -> Array:
        """The number of rows in each component."""

    @abstractmethod
    def _learn(self, trainer: Trainer, ranks: Array, fresh: Fresh) -> Array:
        """The trained components. ``fresh(ranks)`` draws untrained ones."""

    @abstractmethod
    def _annealing(self) -> Annealing:
        """The temperature of the softmax over the components."""

    def _finish(
        self, trainer: Trainer, theta: Array, ranks: Array, fresh: Fresh, learner: BaseLearner
    ) -> tuple[Array, Tuned]:
        """The final components, and how new tasks are adapted from them."""
        return theta, trainer.tuner.tune(theta, ranks, learner)

    def _origin_shift(self, data: Encoded) -> float:
        """A change in the centre of y, in standardised units, under which training may do better."""
        return 0.0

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
        """Meta-train. Given a table with a ``task_column``, also adapt to its tasks, so that `predict` works.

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
        rng = np.random.default_rng(self.random_state)
        given = getattr(X, "X_support", X)
        check_data(given, getattr(X, "X_query", []))
        self._device = find_device(self.device, given)
        self._from_gpu = on_gpu(given)
        if not isinstance(X, Episodes):
            features, labels = split_task_column(X, tasks, self.task_column)
            stratify = self.model.targets != "values"
            episodes = Episodes.split(features, y, labels, support=support, stratify=stratify, seed=rng)
            parts = read_episodes(self.model, episodes, complete=False)
            del episodes, features  # copies of X
        elif y is not None or tasks is not None:
            raise ValueError("Episodes hold their own y and tasks. Give validation tasks as validation=.")
        else:
            parts = self._read(self.model, X)
        encoder = Encoder.fit(self.model, *parts, self.standardize)

        def trained(encoder: Encoder, rng: np.random.Generator) -> tuple["MetaLearner", float]:
            fit = copy.copy(self)
            fit._encoder = encoder
            data = encoder.encode(*parts)
            held = None if validation is None else encoder.encode(*self._read(self.model, validation))
            fit._meta_train(data, held, not isinstance(X, Episodes), learner, rng)
            return fit, fit._origin_shift(data)

        same_draws = copy.deepcopy(rng)  # so that fits share their validation tasks
        best, shift = trained(encoder, rng)
        for _ in range(_SHIFTS):
            if not shift:
                break
            trial, shift = trained(best._encoder.shifted(shift), copy.deepcopy(same_draws))
            if not clearly_lower(trial.validation_losses_, best.validation_losses_):
                break
            best = trial
        self.__dict__.update(vars(best))
        self._support = None
        self.n_features_in_ = encoder.n_features
        self.classes_ = encoder.classes
        self.tasks_ = parts[0].data.labels
        self.__dict__.pop("coef_", None)
        if self.task_column is not None and not isinstance(X, Episodes):
            self.__dict__.update(vars(self.adapt(X, y, tasks)))
        return self

    def _read(self, model: Model, episodes: Episodes) -> tuple[Part, Part]:
        """Episodes that `Episodes.split` made carry their labels, and have no column for them."""
        labelled = getattr(episodes, "tasks_support", None) is not None
        return read_episodes(model, episodes, None if labelled else self.task_column)

    def _meta_train(
        self, data: Encoded, held: Encoded | None, own_split: bool, learner: BaseLearner, rng: np.random.Generator
    ) -> None:
        architecture = data.architecture
        ranks = self._component_ranks(architecture)
        temperature = self._annealing()
        inner = learner.rule(self.model, training=True, free=self._free)
        rule = learner.rule(self.model, training=False, free=self._free)
        check_training(
            architecture,
            data.rows,
            runs=self.n_init,
            descents=1 if self._free else len(ranks),
            vectors=len(ranks) * int(ranks.max()),
            steps=max(inner.steps, rule.steps),
            draws=self.n_steps * self.batch_size // CHECKS,
        )
        if isinstance(self.model, Custom):
            check_derivatives(self.model, data.rows.X[:: 1 + len(data.rows.X) // 23], architecture.n_scores)
        n_tasks = len(data.rows)
        rows = split_again(data.rows, data.classes is not None, rng) if own_split else data.rows
        splits = tuple(range(0, len(rows), n_tasks))
        engine = make_engine(architecture, rows, self._device)
        kept = scorable(data.rows)
        if held is None:
            held_out, kept = hold_out(kept, self.validation_fraction, rng)
            judge = Judge(engine, held_out, rule, splits)
            # On a handful of tasks the best setting is luck. Training tasks make up the number.
            tuner = replace(judge, tasks=np.concatenate([held_out, kept])[: max(len(held_out), _ENOUGH_TO_TUNE)])
        else:
            judge = tuner = Judge(self._engine(held), np.arange(len(held.rows)), rule)

        def fresh(ranks: Array) -> Array:
            rows = [self.model.initial(architecture, rank, rng) for rank in ranks]
            return np.stack([np.pad(own, ((0, ranks.max() - len(own)), (0, 0))) for own in rows])

        # The bar has no total: early stopping, restarts and reseeding decide the number of steps as they go.
        name = type(self).__name__
        with progress_bar(enabled=self.progress, desc=name, unit=" steps", delay=_PATIENT_SECONDS, leave=False) as bar:

            def count(steps: int) -> None:
                if self._abandoned is not None and self._abandoned.is_set():
                    raise InterruptedError("The fit was abandoned.")
                bar.update(steps)

            trainer = Trainer(
                engine,
                training_episodes(rows, kept, splits),
                judge,
                tuner,
                inner,
                learning_rate=self.learning_rate,
                halvings=self.halvings,
                batch_size=self.batch_size,
                patience=self.patience,
                rng=rng,
                watchful=learner.backtrack if self.recover is None else self.recover,
                count=count,
            )

            def choose() -> float:
                return choose_cap(trainer, fresh(ranks), ranks, self.n_steps, temperature)

            theta, restarts = with_recovery(
                trainer, lambda: self._learn(trainer, ranks, fresh), choose if learner.chooses_cap(self.model) else None
            )
            theta, tuned = self._finish(trainer, theta, ranks, fresh, learner)
        losses = replace(judge, rule=tuned.rule).run(theta, ranks, tuned.ridge)[0]
        history = pd.DataFrame(trainer.history)
        skipped = int(history["skipped"].sum())
        idle = replace(judge, rule=rule._replace(steps=0)).mean_loss(fresh(ranks), ranks)
        self._check_outcome(skipped, trainer.steps_tried, losses, idle)
        assignments = Judge(engine, np.arange(n_tasks), trainer.rule).run(theta, ranks)[1]
        if dead := unused(assignments, len(ranks)):
            message = f"{UNUSED} {self._component} {', '.join(map(str, dead))} of {len(ranks)}"
            warnings.warn(f"{message}. Use fewer, or train for longer.", ConvergenceWarning, stacklevel=5)

        self._theta = theta
        self._ranks = ranks
        self._rule = tuned.rule
        self.test_steps_ = tuned.rule.steps
        self.step_per_row_ = tuned.rule.step_per_row if tuned.rule.step_per_row < math.inf else None
        self.ridge_ = tuned.ridge
        self.n_skipped_ = skipped
        self.n_restarts_ = restarts
        self.assignments_ = assignments
        with np.errstate(over="ignore"):
            self.validation_losses_ = losses * data.units.y_scale * data.units.y_scale
            history[["train_loss", "validation_loss"]] *= np.square(data.units.y_scale)
        self.history_ = history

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
        return find_base_learner(self.base_learner)

    def _check_outcome(self, skipped: int, steps: int, losses: Array, idle: float) -> None:
        name, loss = type(self).__name__, float(np.sum(losses / len(losses)))
        comparison = f"its validation loss is {loss:.3g}, against {idle:.3g} with no training or adaptation"
        if 2 * skipped > steps:
            raise DivergenceError(f"{name} diverged: {skipped} of {steps} meta-steps were not finite. {_ADVICE}")
        if not loss < np.inf or loss > 10 * idle + 1e-12:
            raise DivergenceError(f"{name} diverged: {comparison}. {_ADVICE}")
        if loss > 2 * idle + 1e-12:
            warnings.warn(f"{name} overfits: {comparison}.", ConvergenceWarning, stacklevel=6)
        if skipped:
            message = f"{name} skipped {skipped} of {steps} meta-steps, whose loss or gradient was not finite."
            warnings.warn(message, ConvergenceWarning, stacklevel=6)

    def _engine(self, data: Encoded) -> Engine:
        return make_engine(data.architecture, data.rows, self._device)

    def _require_fit(self) -> None:
        if not hasattr(self, "_theta"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _reported(self, W: Array) -> Array:
        """Points of parameter space, in the user's units."""
        units = self._encoder.units
        return self._encoder.model.in_user_units(W, units) + units.origin

    def _descend(self, data: Encoded) -> Adapted:
        check_adaptation(data.architecture, data.rows, self._rule.steps)
        return self._engine(data).adapt(self._theta, self._ranks, self._rule, self.ridge_, np.arange(len(data.rows)))

    def adapt(self, X: TaskData, y: TaskData | None, tasks: ArrayLike | None = None) -> Self:
        """A copy adapted to new tasks: it has their ``coef_`` and ``assignments_``, and can `predict`.

        Parameters
        ----------
        X, y, tasks
            The tasks' support sets, in any of the three input forms.
        """
        self._require_fit()
        X, tasks = split_task_column(X, tasks, self.task_column)
        support = Part.read(self._encoder.model, X, y, tasks)
        support.require_rows("support")
        adapted = self._adapted(support, self._encoder.encode(support))
        adapted.coef_ = placed(adapted.coef_, on_gpu(X))
        return adapted

    @explain_memory_errors()
    def _adapted(self, support: Part, data: Encoded) -> Self:
        result = self._descend(data)
        if len(failed := np.flatnonzero(~np.isfinite(result.objective))):
            raise DivergenceError(
                f"The loss was not finite in {len(failed)} task(s), first in task {support.name(failed[0])}. "
                f"Is the data on the scale of the training data? {_ADVICE}"
            )
        adapted = copy.copy(self)
        adapted._support, adapted._coef, adapted.tasks_ = support, result.coef, support.data.labels
        adapted.coef_, adapted.assignments_ = self._reported(result.coef), result.choice
        return adapted

    @explain_memory_errors()
    def _scores(self, X: TaskData, tasks: ArrayLike | None) -> tuple[Part, Encoded, Array, Array]:
        self._require_fit()
        if self._support is None:
            raise NotFittedError("Predictions are for adapted tasks: use adapt(X_support, y_support).predict(X).")
        query = read_queries(*split_task_column(X, tasks, self.task_column))
        data, positions = self._encoder.encode(self._support, query), match(self._support, query)
        return query, data, positions, self._engine(data).score(self._coef[positions], positions)[1]

    def predict(self, X: TaskData, tasks: ArrayLike | None = None) -> Array | list[Array]:
        """The values or class labels for query rows of the adapted tasks, arranged as X is."""
        query, data, positions, scores = self._scores(X, tasks)
        return placed(query.data.like_input(data.predictions(scores, positions)), on_gpu(X))

    def predict_proba(self, X: TaskData, tasks: ArrayLike | None = None) -> Array | list[Array]:
        """Probabilities along a last axis: of ``classes_``, or of each task's own classes in sorted order."""
        query, data, _, scores = self._scores(X, tasks)
        if data.classes is None:
            raise ValueError(f"{self.model!r} is a regression model: it has no class probabilities.")
        return placed(query.data.like_input(probabilities(scores)), on_gpu(X))

    def score(
        self, X: TaskData, y: TaskData, tasks: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The :math:`R^2` of `predict` over all rows, or a classifier's accuracy."""
        from sklearn.metrics import accuracy_score, r2_score

        def flat(values: TaskData) -> Array:
            parts = values if isinstance(values, list | tuple) else [values]
            return np.concatenate([to_host(part).ravel() for part in parts])

        metric = r2_score if self.model.targets == "values" else accuracy_score
        weights = None if sample_weight is None else flat(sample_weight)
        return float(metric(flat(y), flat(self.predict(X, tasks)), sample_weight=weights))

    @explain_memory_errors()
    def evaluate(self, episodes: Episodes) -> pd.DataFrame:
        """Adapt on each support set and score on its query set.

        Returns
        -------
        DataFrame
            A row for each task: its ``assignment``, its ``support_loss`` and ``query_loss`` (mean squared
            error or cross-entropy), and a classifier's ``accuracy``. The losses are infinite if the task
            diverged.
        """
        self._require_fit()
        support, query = self._read(self._encoder.model, episodes)
        data = self._encoder.encode(support, query)
        (first, split, last), tasks = data.rows.cuts.T, np.arange(len(data.rows))
        engine = self._engine(data)
        result = self._descend(data)
        losses, scores = engine.score(result.coef, tasks)
        twice = self._encoder.encode(support, support)
        table = pd.DataFrame({"assignment": result.choice}, index=support.data.labels)
        for name, values in (("support", self._engine(twice).score(result.coef, tasks)[0]), ("query", losses)):
            finite = np.isfinite(result.objective) & np.isfinite(values)
            table[f"{name}_loss"] = np.where(finite, values, np.inf) * np.square(data.units.y_scale)
        if data.classes is not None:
            sizes = last - split
            truth = data.rows.y[np.arange(len(data.rows.y)) >= np.repeat(split, last - first)]
            right = probabilities(np.nan_to_num(scores, neginf=-np.inf, posinf=0.0)).argmax(axis=1) == truth
            table["accuracy"] = np.bincount(np.repeat(tasks, sizes), right) / sizes * np.isfinite(result.objective)
        return table
