"""What a meta-learner should do. Each property raises AssertionError if it does not."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.core.arrays import Array
from linmeta.data.episodes import Episodes
from linmeta.problems.few_shot import FewShot, FewShotSample, Tasks, adapt, predictions
from linmeta.problems.method import Estimator, Method, copy_of
from linmeta.testing.expectations import contents, expect, no_global_generator
from linmeta.testing.tasks import in_form_of, map_tasks, shuffle_rows

_CLEAR_GAIN = 0.9  # a loss under this share of a control's. A learner that ignores what was spoilt gets 1


@dataclass(frozen=True)
class LearnerTrial:
    """A meta-learner on one sample of a problem."""

    learner: Estimator
    problem: FewShot
    seed: int
    tolerance: float

    @cached_property
    def sample(self) -> FewShotSample:
        return self.problem.sample(self.seed)

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def fit(self, sample: FewShotSample | None = None, copies: bool = True) -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return self.problem.fit(Method(self.learner, copies=copies), sample or self.sample)

    def predict(self, fit: Any, test: Episodes | None = None) -> list[Array]:
        """One array for each test task."""
        test = self.sample.test if test is None else test
        rows = predictions(adapt(fit, copy_of(test.X_support), copy_of(test.y_support)), test.X_query)
        return np.split(rows, np.cumsum([len(task) for task in test.X_query])[:-1])

    def expect_same(self, first: list[Array], second: list[Array], change: str) -> None:
        before, after = np.concatenate(first), np.concatenate(second)
        if before.dtype.kind != "f":
            expect((before == after).all(), f"A label changed when {change}.")
            return
        gap = np.abs(before - after).max()
        expect(gap <= self.tolerance * np.abs(before).max(), f"A prediction moved by {gap:.2g} when {change}.")


def _shuffled(y: Tasks, rng: np.random.Generator) -> Tasks:
    """The targets dealt anew over all rows of all tasks, so that they say nothing of X."""
    return in_form_of(y, np.split(rng.permutation(np.concatenate(y)), np.cumsum([len(task) for task in y])[:-1]))


def _noise(episodes: Episodes, rng: np.random.Generator) -> Episodes:
    """The episodes with shuffled targets. If each support set has its query set's classes, then it still does."""
    support, query = episodes.y_support, episodes.y_query
    are_labels = np.concatenate(support).dtype.kind != "f"
    if are_labels and all(np.isin(asked, shown).all() for shown, asked in zip(support, query, strict=True)):
        return replace(
            episodes, y_support=map_tasks(rng.permutation, support), y_query=map_tasks(rng.permutation, query)
        )
    return replace(episodes, y_support=_shuffled(support, rng), y_query=_shuffled(query, rng))


def valid_predictions(trial: LearnerTrial) -> None:
    """There is one finite prediction for each query row."""
    trial.predict(trial.fit())


def inputs_untouched(trial: LearnerTrial) -> None:
    """Training, adapting and predicting leave the data as it was."""
    used = copy_of(trial.sample)
    fit = trial.fit(used, copies=False)
    adapt(fit, used.test.X_support, used.test.y_support).predict(used.test.X_query)
    expect(contents(used) == contents(trial.sample), "The episodes were changed.")


def deterministic(trial: LearnerTrial) -> None:
    """The same data and seed give the same predictions, and no global generator is used."""
    with no_global_generator():
        first = trial.predict(trial.fit())
    trial.expect_same(first, trial.predict(trial.fit()), "the learner was trained again")


def adapts_afresh(trial: LearnerTrial) -> None:
    """Adapting to some tasks leaves no trace on later ones."""
    fit = trial.fit()
    first = trial.predict(fit)
    trial.predict(fit, trial.sample.test[::-1])
    trial.expect_same(first, trial.predict(fit), "the learner had adapted to other tasks in between")


def tasks_independent(trial: LearnerTrial) -> None:
    """A new task's predictions do not depend on the other new tasks."""
    fit = trial.fit()
    some = trial.predict(fit, trial.sample.test[::-2])
    trial.expect_same(trial.predict(fit)[::-2], some, "every other test task was left out, and the rest reversed")


def queries_independent(trial: LearnerTrial) -> None:
    """A row's prediction does not depend on the other query rows. A transductive learner skips this."""
    fit = trial.fit()
    test = trial.sample.test
    last = replace(test, X_query=map_tasks(lambda task: task[-1:], test.X_query))
    together = [task[-1:] for task in trial.predict(fit)]
    trial.expect_same(together, trial.predict(fit, last), "its row was predicted alone")


def support_order_invariant(trial: LearnerTrial) -> None:
    """The order of a support set's rows does not matter."""
    fit = trial.fit()
    test = trial.sample.test
    X, y = shuffle_rows(test.X_support, test.y_support, trial.rng)
    shuffled = replace(test, X_support=X, y_support=y)
    trial.expect_same(trial.predict(fit), trial.predict(fit, shuffled), "the support rows were shuffled")


def uses_support(trial: LearnerTrial) -> None:
    """The test loss is clearly lower than with support targets that are shuffled."""
    fit = trial.fit()
    sample = trial.sample
    test = sample.test
    spoilt = sample._replace(test=replace(test, y_support=_shuffled(test.y_support, trial.rng)))
    loss = trial.problem.score(fit, sample)["error"]
    control = trial.problem.score(fit, spoilt)["error"]
    expect(
        loss < _CLEAR_GAIN * control, f"The test loss is {loss:.3g}, and {control:.3g} with shuffled support targets."
    )


def learns_from_tasks(trial: LearnerTrial) -> None:
    """The test loss is clearly lower than after meta-training on targets that are shuffled."""
    sample = trial.sample
    noise = _noise(sample.train, trial.rng)
    loss = trial.problem.score(trial.fit(), sample)["error"]
    control = trial.problem.score(trial.fit(sample._replace(train=noise)), sample)["error"]
    expect(loss < _CLEAR_GAIN * control, f"The test loss is {loss:.3g}, and {control:.3g} after training on noise.")


LEARNER_PROPERTIES = {
    check.__name__: check
    for check in (
        valid_predictions,
        inputs_untouched,
        deterministic,
        adapts_afresh,
        tasks_independent,
        queries_independent,
        support_order_invariant,
        uses_support,
        learns_from_tasks,
    )
}
