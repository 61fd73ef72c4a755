"""Moves that get training out of a poor division of the tasks among the subspaces."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from linmeta.musml.settings import Annealing
from linmeta.musml.training import Judge, Trainer
from linmeta.tasks import Array

_SAMPLE = 2000  # training tasks that a proposal is based on


def reseed(
    trainer: Trainer, theta: Array, ranks: Array, n_steps: int, temperature: Annealing,
    fresh: Callable[[Array], Array],
) -> tuple[Array, int]:  # fmt: skip
    """Try proposals until none lowers the validation loss by two standard errors. Also count those that did.

    A proposal trains some subspaces anew, each alone on given tasks, and then all together.
    """
    losses, cold = trainer.judge.run(theta, ranks)[0], replace(temperature, start=temperature.floor)
    for accepted in range(2 * len(ranks)):
        for proposal in _proposals(trainer, theta, ranks):
            candidate = theta.copy()
            for k, tasks in proposal.items():
                own = ranks[k : k + 1]
                alone = replace(
                    trainer, tasks=tasks, judge=Judge(trainer.engine, tasks[:100], trainer.rule), halvings=1
                )
                start = fresh(own)[None]
                candidate[k, : own[0]] = alone.train("seed", start, own, 1 + n_steps // 6, cold, checks=1)[0][
                    0
                ]
            candidate = trainer.train("reseeded", candidate[None], ranks, 1 + n_steps // 3, cold, checks=5)[0]
            new = trainer.judge.run(candidate, ranks)[0]
            with np.errstate(all="ignore"):
                better = np.mean(losses - new) > 2 * np.std(losses - new) / np.sqrt(len(new))
            if better:
                theta, losses = candidate, new
                break
        else:
            return theta, accepted
    return theta, 2 * len(ranks)


def _proposals(trainer: Trainer, theta: Array, ranks: Array) -> Iterator[dict[int, Array]]:
    size = min(_SAMPLE, max(200, len(trainer.judge.tasks)))
    judge = Judge(trainer.engine, trainer.rng.permutation(trainer.tasks)[:size], trainer.rule)
    count, tasks = len(ranks), judge.tasks
    losses, _, objectives = np.stack([judge.run(theta[[k]], ranks[[k]]) for k in range(count)], axis=1)

    def without(k: int) -> Array:
        others = np.arange(count) != k
        return np.take_along_axis(losses[others], objectives[others].argmin(axis=0)[None], axis=0)[0]

    # The subspace that would be missed least goes to the tasks that the others serve worst.
    spare = int(np.argmin([np.sum(without(k) / len(tasks)) for k in range(count)]))
    yield {spare: tasks[np.argsort(-without(spare))[: 1 + len(tasks) // (2 * count)]]}
    # The subspace that serves its tasks worst may be too small for them: it trades with each larger one.
    members = objectives.argmin(axis=0) == np.arange(count)[:, None]
    worst = int(np.argmax(np.where(members, losses / len(tasks), 0).sum(axis=1)))
    for other in np.flatnonzero((ranks > ranks[worst]) & members.any(axis=1) & members[worst].any()):
        yield {worst: tasks[members[other]], int(other): tasks[members[worst]]}
