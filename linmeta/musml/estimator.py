"""What MUSML and its baselines share: validation, adaptation to new tasks, and prediction."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from linmeta.arrays import Array, on_gpu
from linmeta.backends.adaptation.base import Architecture, Engine
from linmeta.backends.adaptation.choose import make_engine
from linmeta.backends.devices import explain_memory_errors, find_device
from linmeta.errors import DivergenceError
from linmeta.models import Custom, Model, check_derivatives
from linmeta.musml.encoding import Encoded, Encoder, Part, match, placed, probabilities, read_episodes, read_queries
from linmeta.musml.settings import BaseLearner, find_base_learner
from linmeta.musml.training import Judge, Trainer
from linmeta.parameters import check_count, check_number
from linmeta.problems.episodes import Episodes

Fresh = Callable[[Array], Array]
_ADVICE = "Use a base learner that backtracks, as the default does, or lower step_size or learning_rate."


class MetaLearner(BaseEstimator, ABC):
    """Components, subspaces or starts, that are trained on episodes and then adapt to new tasks."""

    _free: ClassVar[bool]
    model: Model
    base_learner: str | BaseLearner
    n_steps: int
    batch_size: int
    learning_rate: float
    halvings: int
    patience: int | None
    n_init: int
    validation_fraction: float
    standardize: bool
    device: str | None
    random_state: Any
    _support: Part | None

    @abstractmethod
    def _component_ranks(self, architecture: Architecture) -> Array:
        """The number of rows in each component."""

    @abstractmethod
    def _learn(self, trainer: Trainer, ranks: Array, fresh: Fresh) -> Array:
        """The trained components. ``fresh(ranks)`` draws untrained ones."""

    @explain_memory_errors()
    def fit(
        self, X: Any, y: Any = None, tasks: Any = None, *, support: float = 0.5, validation: Episodes | None = None
    ) -> Self:
        """Meta-train.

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
            If most steps were not finite, or the validation loss is ten times that of an untrained, unadapted
            model.
        """
        learner, rng = self._check_settings(), np.random.default_rng(self.random_state)
        first = X[0] if isinstance(X, list | tuple) and X else X
        given = getattr(X, "X_support", X)
        self._device, self._from_gpu = find_device(self.device, given), on_gpu(given)
        if not isinstance(X, Episodes):
            X = Episodes.split(X, y, tasks, support=support, stratify=self.model.targets != "values", seed=rng)
        elif y is not None or tasks is not None:
            raise ValueError("Episodes hold their own y and tasks. Give validation tasks as validation=.")
        parts = read_episodes(self.model, X)
        encoder = Encoder.fit(self.model, *parts, self.standardize, getattr(first, "columns", None))
        data = encoder.encode(*parts)
        architecture, everything = data.architecture, np.arange(len(data.rows))
        ranks = self._component_ranks(architecture)
        if isinstance(self.model, Custom):
            check_derivatives(self.model, data.rows.X[:: 1 + len(data.rows.X) // 23], architecture.n_scores)
        engine = self._engine(data)
        inner, rule = (learner.rule(self.model, training=own, free=self._free) for own in (True, False))
        if validation is None:
            held, kept = self._hold_out(rng.permutation(everything))
            judge = Judge(engine, held, rule)
        else:
            other = encoder.encode(*read_episodes(self.model, validation))
            judge, kept = Judge(self._engine(other), np.arange(len(other.rows)), rule), everything

        def fresh(ranks: Array) -> Array:
            rows = [self.model.initial(architecture, rank, rng) for rank in ranks]
            return np.stack([np.pad(own, ((0, ranks.max() - len(own)), (0, 0))) for own in rows])

        trainer = Trainer(
            engine, kept, judge, inner, self.learning_rate, self.halvings, self.batch_size, self.patience, rng
        )
        theta = self._learn(trainer, ranks, fresh)
        judge = judge.with_best_steps(theta, ranks) if learner.test_steps == "auto" else judge
        ridge = judge.best_ridge(theta, ranks) if learner.ridge == "auto" else learner.ridge
        losses, history = judge.run(theta, ranks, ridge)[0], pd.DataFrame(trainer.history)
        idle = replace(judge, rule=rule._replace(steps=0)).mean_loss(fresh(ranks), ranks)
        self._check_outcome(int(history["skipped"].sum()), trainer.steps_tried, losses, idle)

        self._encoder, self._theta, self._ranks, self._rule = encoder, theta, ranks, judge.rule
        self.test_steps_ = judge.rule.steps
        self.ridge_, self.history_, self.n_skipped_ = ridge, history, int(history["skipped"].sum())
        with np.errstate(over="ignore"):
            self.validation_losses_ = losses * encoder.units.y_scale * encoder.units.y_scale
            history[["train_loss", "validation_loss"]] *= np.square(encoder.units.y_scale)
        self.n_features_in_, self.classes_ = encoder.n_features, encoder.classes
        self.assignments_ = Judge(engine, everything, inner).run(theta, ranks)[1]
        self.tasks_, self._support = parts[0].data.labels, None
        self.__dict__.pop("coef_", None)
        return self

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

    def _hold_out(self, tasks: Array) -> list[Array]:
        if len(tasks) < 2:
            raise ValueError("Meta-training needs several tasks, but there is one. Label rows with tasks=.")
        return np.split(tasks, [np.clip(round(self.validation_fraction * len(tasks)), 1, len(tasks) - 1)])

    def _check_outcome(self, skipped: int, steps: int, losses: Array, idle: float) -> None:
        name, loss = type(self).__name__, float(np.sum(losses / len(losses)))
        comparison = f"its validation loss is {loss:.3g}, against {idle:.3g} with no training or adaptation"
        if 2 * skipped > steps:
            raise DivergenceError(f"{name} diverged: {skipped} of {steps} meta-steps were not finite. {_ADVICE}")
        if not loss < np.inf or loss > 10 * idle + 1e-12:
            raise DivergenceError(f"{name} diverged: {comparison}. {_ADVICE}")
        if loss > 2 * idle + 1e-12:
            warnings.warn(f"{name} overfits: {comparison}.", ConvergenceWarning, stacklevel=4)
        if skipped:
            message = f"{name} skipped {skipped} of {steps} meta-steps, whose loss or gradient was not finite."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _engine(self, data: Encoded) -> Engine:
        return make_engine(data.architecture, data.rows, self._device)

    def _require_fit(self) -> None:
        if not hasattr(self, "_theta"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _reported(self, W: Array) -> Array:
        return self._encoder.model.in_user_units(W, self._encoder.units)

    def adapt(self, X: Any, y: Any, tasks: Any = None) -> Self:
        """A copy adapted to new tasks: it has their ``coef_`` and ``assignments_``, and can `predict`.

        Parameters
        ----------
        X, y, tasks
            The tasks' support sets, in any of the three input forms.
        """
        self._require_fit()
        support = Part.read(self._encoder.model, X, y, tasks)
        support.require_rows("support")
        adapted = self._adapted(support, self._encoder.encode(support))
        adapted.coef_ = placed(adapted.coef_, on_gpu(X))
        return adapted

    @explain_memory_errors()
    def _adapted(self, support: Part, data: Encoded) -> Self:
        result = self._engine(data).adapt(self._theta, self._ranks, self._rule, self.ridge_, np.arange(len(data.rows)))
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
    def _scores(self, X: Any, tasks: Any) -> tuple[Part, Encoded, Array, Array]:
        self._require_fit()
        if self._support is None:
            raise NotFittedError("Predictions are for adapted tasks: use adapt(X_support, y_support).predict(X).")
        query = read_queries(X, tasks)
        data, positions = self._encoder.encode(self._support, query), match(self._support, query)
        return query, data, positions, self._engine(data).score(self._coef[positions], positions)[1]

    def predict(self, X: Any, tasks: Any = None) -> Any:
        """The values or class labels for query rows of the adapted tasks, arranged as X is."""
        query, data, positions, scores = self._scores(X, tasks)
        return placed(query.data.like_input(data.predictions(scores, positions)), on_gpu(X))

    def predict_proba(self, X: Any, tasks: Any = None) -> Any:
        """Probabilities along a last axis: of ``classes_``, or of each task's own classes in sorted order."""
        query, data, _, scores = self._scores(X, tasks)
        if data.classes is None:
            raise ValueError(f"{self.model!r} is a regression model: it has no class probabilities.")
        return placed(query.data.like_input(probabilities(scores)), on_gpu(X))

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
        support, query = read_episodes(self._encoder.model, episodes)
        data = self._encoder.encode(support, query)
        (first, split, last), tasks = data.rows.cuts.T, np.arange(len(data.rows))
        engine = self._engine(data)
        result = engine.adapt(self._theta, self._ranks, self._rule, self.ridge_, tasks)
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
