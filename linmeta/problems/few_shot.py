"""Few-shot learning as a problem: meta-train on some tasks, adapt to others, and score the predictions."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from linmeta.core.arrays import Array, parts_to_host, to_host
from linmeta.core.parameters import check_choice, check_count
from linmeta.data.episodes import Episodes
from linmeta.metrics import clustering_error
from linmeta.problems.method import Method, copy_of, keywords_of
from linmeta.problems.protocol import is_dataclass_instance

Tasks = Array | list[Array]
_TRAIN, _VALIDATION, _TEST = range(3)  # random streams


class TaskSource(Protocol):
    """A dataclass that draws tasks, as arrays or as lists of arrays."""

    def sample(self, n_tasks: int, seed: int) -> Episodes: ...


class FewShotSample(NamedTuple):
    """One draw of `FewShot`: independent `Episodes`, each with its truth."""

    train: Episodes
    validation: Episodes | None
    test: Episodes


@dataclass(frozen=True)
class FewShot:
    r"""The `Problem` of a meta-learner: its ``error`` is the loss on the query rows of new tasks.

    A meta-learner is an object with ``fit(episodes)`` and ``adapt(X_support, y_support).predict(X_query)``, or a
    function of the episodes that returns a function ``(X_support, y_support, X_query)`` of predictions. An object
    whose ``fit`` needs X and y, like `EmpiricalBayes`, gets each task's support and query rows together.

    Further scores are ``support_loss`` and, where the truth is known and the adapted learner has what it takes:

    - ``excess_risk``, the mean square of the predictions less ``inner.noiseless(coef, X)``;
    - ``distance``, the mean over tasks of :math:`\|\hat w - w\|`, from ``coef_``;
    - ``clustering_error``, of ``assignments_`` against each task's ``group``.

    Parameters
    ----------
    inner : TwoLines, SubspaceUnion, Sinusoids, CurveFamilies or DigitDomains
        Or any dataclass whose ``sample(n_tasks, seed)`` returns `Episodes`. `sweep` can vary its fields.
    n_train, n_test : int
        The numbers of tasks.
    n_validation : int
        If not 0, so many further tasks go to a learner that takes ``validation=``.
    at_test : dict, optional
        Fields of ``inner`` that differ for the test tasks, such as other ``digits`` or another ``n_support``.
    loss : {"auto", "squared", "zero-one"}
        The mean over all rows of the squared error, or of wrong labels. "auto" is "squared" if y holds floats.
    """

    inner: TaskSource
    n_train: int = 2000
    n_test: int = 500
    n_validation: int = 0
    at_test: Mapping[str, Any] | tuple[tuple[str, Any], ...] = ()
    loss: Literal["auto", "squared", "zero-one"] = "auto"

    error_name: ClassVar[str] = "test_loss"

    def __post_init__(self) -> None:
        if not is_dataclass_instance(self.inner) or not hasattr(self.inner, "sample"):
            raise ValueError(f"inner must be a dataclass that draws Episodes, such as TwoLines(); got {self.inner!r}.")
        check_count("n_train", self.n_train)
        check_count("n_test", self.n_test)
        check_count("n_validation", self.n_validation, 0)
        check_choice("loss", self.loss, ("auto", "squared", "zero-one"))
        # Pairs, since a table's settings must be hashable.
        pairs = [(name, tuple(own) if isinstance(own, list) else own) for name, own in dict(self.at_test).items()]
        object.__setattr__(self, "at_test", tuple(sorted(pairs)))
        for name, _ in pairs:
            check_choice("A name in at_test", name, vars(self.inner))

    @property
    def _test_source(self) -> Any:
        return dataclasses.replace(self.inner, **dict(self.at_test))  # type: ignore[type-var]

    @cached_property
    def nbytes(self) -> int:
        """The memory that a sample takes, judged by one task."""
        one = _draw(self.inner, 1, 0, _TRAIN)
        size = sum(_rows(part).nbytes for part in (one.X_support, one.y_support, one.X_query, one.y_query))
        return size * (self.n_train + self.n_validation + self.n_test)

    def sample(self, seed: int) -> FewShotSample:
        """Draw the tasks. Under one seed, problems that differ only in ``n_train`` share their test tasks."""
        return FewShotSample(
            _draw(self.inner, self.n_train, seed, _TRAIN),
            _draw(self.inner, self.n_validation, seed, _VALIDATION) if self.n_validation else None,
            _draw(self._test_source, self.n_test, seed, _TEST),
        )

    def fit(self, method: Method, sample: FewShotSample) -> Any:
        """Meta-train, with the truth hidden. A function that names ``data`` gets the whole sample."""
        train = _without_truth(sample.train)
        if method.is_object and _needs_y(method.estimator.fit):
            return method(_joined(train.X_support, train.X_query), _joined(train.y_support, train.y_query))
        if sample.validation is None:
            return method(train, data=sample)
        return method(train, validation=copy_of(_without_truth(sample.validation)), data=sample)

    def score(self, fit: Any, sample: FewShotSample) -> dict[str, float]:
        """Adapt to each test task's support rows, and score the predictions for its query rows."""
        test = sample.test
        adapted = adapt(fit, copy_of(test.X_support), copy_of(test.y_support))
        predicted = predictions(adapted, test.X_query)
        scores = {
            "error": self._loss(predicted, test.y_query),
            "support_loss": self._loss(predictions(adapted, test.X_support), test.y_support),
        }
        if test.coef is not None and hasattr(self.inner, "noiseless"):
            scores["excess_risk"] = self._loss(predicted, self._test_source.noiseless(test.coef, test.X_query))
        if test.coef is not None and np.shape(getattr(adapted, "coef_", ())) == np.shape(test.coef):
            scores["distance"] = float(np.linalg.norm(to_host(adapted.coef_) - test.coef, axis=1).mean())
        if test.group is not None and hasattr(adapted, "assignments_"):
            scores["clustering_error"] = clustering_error(adapted.assignments_, test.group)
        return scores

    def _loss(self, predicted: Array, targets: Tasks) -> float:
        y = _rows(targets)
        predicted = predicted.reshape(y.shape)
        if self.loss == "squared" or (self.loss == "auto" and y.dtype.kind == "f"):
            return float(np.mean(np.subtract(predicted, y, dtype=np.float64) ** 2))
        if predicted.dtype.kind == "f" and (predicted != predicted.round()).any():
            raise ValueError("The predictions are not class labels. If y holds numbers, pass loss='squared'.")
        return float(np.mean(predicted != y))


def adapt(fit: Any, X: Tasks, y: Tasks) -> Any:
    """A meta-trained learner, adapted to support sets, as something that can ``predict``."""
    if hasattr(fit, "adapt"):
        return fit.adapt(X, y)
    if not callable(fit):
        raise ValueError(
            "A meta-learner needs adapt(X_support, y_support), or must return a function of "
            f"(X_support, y_support, X_query); got {type(fit).__name__}."
        )
    return SimpleNamespace(predict=lambda queries: fit(X, y, queries))


def predictions(adapted: Any, X: Tasks) -> Array:
    """The checked predictions for all rows, task after task."""
    predicted = adapted.predict(copy_of(X))
    if not np.iterable(predicted) or [np.size(task) for task in predicted] != [len(task) for task in X]:
        raise ValueError(f"The learner must predict one value for each row of each of the {len(X)} tasks.")
    rows = _rows(predicted).ravel()
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        raise ValueError("The learner predicted NaN or infinity.")
    return rows


def _draw(source: TaskSource, n_tasks: int, seed: int, stream: int) -> Episodes:
    episodes = source.sample(n_tasks, int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
    if not isinstance(episodes, Episodes) or np.ndim(episodes.X_support[:1]) < 3 or len(episodes) != n_tasks:
        raise ValueError(
            f"{type(source).__name__}.sample must return Episodes of {n_tasks} tasks, with X as a "
            "(tasks, rows, features) array or a list of (rows, features) arrays. Images may stand for the features."
        )
    return episodes


def _without_truth(episodes: Episodes) -> Episodes:
    return dataclasses.replace(episodes, coef=None, group=None)


def _needs_y(fit: Callable[..., Any]) -> bool:
    y = keywords_of(fit, 1).get("y")
    return y is not None and y.default is y.empty


def _joined(support: Tasks, query: Tasks) -> Tasks:
    if isinstance(support, np.ndarray) and isinstance(query, np.ndarray):
        return np.concatenate((support, query), axis=1)
    return [np.concatenate(pair) for pair in zip(support, query, strict=True)]


def _rows(tasks: Iterable[Array]) -> Array:
    return np.concatenate([to_host(task) for task in parts_to_host(tasks)])
