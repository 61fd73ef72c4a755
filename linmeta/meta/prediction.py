"""What a trained meta-learner does: adapt to new tasks, predict their rows, and score them."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.backends.meta.adaptation import Adaptation, Arrays, Rule
from linmeta.backends.meta.engine import Adapted, Engine
from linmeta.core.arrays import Array, on_gpu, parts_to_host, to_host
from linmeta.core.errors import DivergenceError
from linmeta.data import TaskColumn, split_task_column
from linmeta.data.episodes import Episodes
from linmeta.meta.encoding import (
    Encoded,
    Encoder,
    Part,
    TaskData,
    engine_of,
    match,
    placed,
    probabilities,
    read_episodes,
)
from linmeta.meta.images import in_pieces
from linmeta.meta.safeguards import ADVICE
from linmeta.meta.sizes import blocks_of_tasks, check_adaptation
from linmeta.models import ImageModel, Model


class Predictor:
    """The half of `MetaLearner` that follows ``fit``, which sets these attributes."""

    model: Model
    task_column: TaskColumn
    ridge_: float | None
    _arrays: Arrays
    _adaptation: Adaptation
    _rule: Rule
    _device: Device | None
    _encoder: Encoder
    _support: Part | None
    _coef: Array
    coef_: Array
    assignments_: Array
    tasks_: pd.Index | None

    @property
    def arrays_(self) -> Arrays:
        self._require_fit()
        return copy.deepcopy(self._arrays)

    def _read(self, model: Model, episodes: Episodes) -> tuple[Part, Part]:
        """Episodes that `Episodes.split` made carry their labels, and have no column for them."""
        labelled = getattr(episodes, "tasks_support", None) is not None
        return read_episodes(model, episodes, None if labelled else self.task_column)

    def _split(
        self, X: TaskData, y: TaskData | None, tasks: ArrayLike | None, support: float, rng: np.random.Generator
    ) -> Episodes:
        features, labels = split_task_column(X, tasks, self.task_column)
        stratify = self.model.targets != "values"
        images = isinstance(self.model, ImageModel)
        return Episodes.split(features, y, labels, support=support, stratify=stratify, images=images, seed=rng)

    def _engine(self, data: Encoded) -> Engine:
        return engine_of(self._encoder.model, self._adaptation, data, self._device)

    def _score(self, data: Encoded, coef: Array, tasks: Array) -> tuple[Array, Array]:
        """`Engine.score`. Many images go in pieces, since a network's activations are far larger than they are."""
        model = self._encoder.model
        if not isinstance(model, ImageModel) or model.transductive:
            return self._engine(data).score(coef, tasks)
        rows, owners = in_pieces(data.rows, tasks, data.architecture)
        losses, scores = self._engine(replace(data, rows=rows)).score(coef[owners], np.arange(len(rows)))
        sizes = rows.cuts[:, 2] - rows.cuts[:, 1]
        return np.bincount(owners, sizes * losses) / np.maximum(np.bincount(owners, sizes), 1), scores

    def _require_fit(self) -> None:
        if not hasattr(self, "_arrays"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _reported(self, W: Array) -> Array:
        """Points of parameter space, in the user's units."""
        units = self._encoder.units
        return self._encoder.model.in_user_units(W, units) + units.origin

    def _descend(self, data: Encoded, tasks: Array) -> Adapted:
        check_adaptation(data.architecture, data.rows.cuts[tasks], self._rule.steps)
        return self._engine(data).adapt(self._arrays, self._rule, self.ridge_, tasks)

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
        result = self._descend(data, np.arange(len(data.rows)))
        if len(failed := np.flatnonzero(~np.isfinite(result.objective))):
            raise DivergenceError(
                f"The loss was not finite in {len(failed)} task(s), first in task {support.name(failed[0])}. "
                f"Is the data on the scale of the training data? {ADVICE}"
            )
        adapted = copy.copy(self)
        adapted._support = support
        adapted._coef = result.coef
        adapted.tasks_ = support.data.labels
        adapted.coef_ = self._reported(result.coef)
        adapted.assignments_ = result.choice
        return adapted

    @explain_memory_errors()
    def _scores(self, X: TaskData, tasks: ArrayLike | None) -> tuple[Part, Encoded, Array, Array]:
        self._require_fit()
        if self._support is None:
            raise NotFittedError("Predictions are for adapted tasks: use adapt(X_support, y_support).predict(X).")
        features, labels = split_task_column(X, tasks, self.task_column)
        query = self._encoder.read_queries(features, labels)
        data = self._encoder.encode(self._support, query)
        positions = match(self._support, query)
        return query, data, positions, self._score(data, self._coef[positions], positions)[1]

    def predict(self, X: TaskData, tasks: ArrayLike | None = None) -> Array | list[Array]:
        """The values or class labels for query rows of the adapted tasks, arranged as X is."""
        query, data, positions, scores = self._scores(X, tasks)
        return query.arranged(data.predictions(scores, positions), on_gpu(X))

    def predict_proba(self, X: TaskData, tasks: ArrayLike | None = None) -> Array | list[Array]:
        """Probabilities along a last axis: of ``classes_``, or of each task's own classes in sorted order."""
        query, data, _, scores = self._scores(X, tasks)
        if data.classes is None:
            raise ValueError(f"{self.model!r} is a regression model: it has no class probabilities.")
        return query.arranged(probabilities(scores), on_gpu(X))

    def score(
        self, X: TaskData, y: TaskData, tasks: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The :math:`R^2` of `predict` over all rows, or a classifier's accuracy.

        Before `adapt`, unlabelled tasks are new ones, as in a split of a stack, and get `score_new_tasks`.
        """
        from sklearn.metrics import accuracy_score, r2_score

        self._require_fit()
        if self._support is None and tasks is None and sample_weight is None:
            return self.score_new_tasks(X, y)

        def flat(values: TaskData) -> Array:
            parts = parts_to_host(values) if isinstance(values, list | tuple) else [values]
            return np.concatenate([to_host(part).ravel() for part in parts])

        metric = r2_score if self.model.targets == "values" else accuracy_score
        weights = None if sample_weight is None else flat(sample_weight)
        return float(metric(flat(y), flat(self.predict(X, tasks)), sample_weight=weights))

    def score_new_tasks(self, X: TaskData, y: TaskData, tasks: ArrayLike | None = None) -> float:
        """`score` on half of each task's rows, after `adapt` on the others. The halves are random, but repeatable.

        With ``GroupKFold``, pass it as the scorer: ``scoring=MUSML.score_new_tasks``.
        """
        self._require_fit()
        episodes = self._split(X, y, tasks, 0.5, np.random.default_rng(0))
        support = read_episodes(self._encoder.model, episodes, complete=False)[0]
        adapted = self._adapted(support, self._encoder.encode(support))
        adapted.task_column = None
        return adapted.score(episodes.X_query, episodes.y_query, episodes.tasks_query)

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
        twice = self._encoder.encode(support, support)
        tasks = np.arange(len(data.rows))
        parts = []
        for block in blocks_of_tasks(tasks, data.architecture):
            coef, choice, objective = self._descend(data, block)
            parts.append((choice, objective, self._score(twice, coef, block)[0], *self._score(data, coef, block)))
        choice, objective, support_losses, losses, scores = map(np.concatenate, zip(*parts, strict=True))
        table = pd.DataFrame({"assignment": choice}, index=support.data.labels)
        for name, values in (("support", support_losses), ("query", losses)):
            finite = np.isfinite(objective) & np.isfinite(values)
            table[f"{name}_loss"] = np.where(finite, values, np.inf) * np.square(data.units.y_scale)
        if data.classes is not None:
            first, split, last = data.rows.cuts.T
            sizes = last - split
            truth = data.rows.y[np.arange(len(data.rows.y)) >= np.repeat(split, last - first)]
            right = probabilities(np.nan_to_num(scores, neginf=-np.inf, posinf=0.0)).argmax(axis=1) == truth
            table["accuracy"] = np.bincount(np.repeat(tasks, sizes), right) / sizes * np.isfinite(objective)
        return table
