"""The way out of a poor division of the tasks: two subspaces on one cluster, or one across two.

Gradient steps cannot undo either. A subspace trained only on similar tasks lies within one cluster, so a pool
of such candidates is built, and the best combination of old and new subspaces is trained further.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linmeta.core.arrays import Array
from linmeta.meta.settings import Annealing
from linmeta.meta.training import BlowUp, Trainer
from linmeta.meta.validation import Judge, clearly_lower, unused

_LINES = 3  # for each subspace, to find groups of similar tasks with
_ROUNDS = 4


def reseed(
    trainer: Trainer, theta: Array, ranks: Array, n_steps: int, temperature: Annealing,
    fresh: Callable[[Array], Array],
) -> tuple[Array, int]:  # fmt: skip
    """Recombine while the validation loss falls by two standard errors, and count how often it did.

    A trial that leaves fewer subspaces in use has gained by its further steps, not by a better division.
    """
    losses = trainer.judge.run(theta, ranks)[0]
    cold = replace(temperature, start=temperature.floor)
    brief = 1 + n_steps // 15  # steps for a candidate, and tasks to compare candidates on
    for accepted in range(_ROUNDS):
        sample = Judge(trainer.engine, trainer.rng.permutation(trainer.tasks)[: max(brief, 200)], trainer.rule)
        pool, pool_ranks = _candidates(trainer, sample, theta, ranks, brief, cold, fresh)
        chosen = _best_combination(*_alone(sample, pool, pool_ranks), pool_ranks, ranks, trainer.rng)
        if chosen.max() < len(ranks):
            return theta, accepted
        try:
            trial = trainer.train("reseeded", pool[chosen][None], ranks, 1 + n_steps // 2, cold, checks=6)[0]
        except BlowUp:
            return theta, accepted
        new = trainer.judge.run(trial, ranks)[0]
        if not clearly_lower(new, losses) or _in_use(sample, trial, ranks) < _in_use(sample, theta, ranks):
            return theta, accepted
        theta, losses = trial, new
    return theta, _ROUNDS


def _in_use(sample: Judge, theta: Array, ranks: Array) -> int:
    return len(ranks) - len(unused(sample.run(theta, ranks)[1], len(ranks)))


def _alone(sample: Judge, theta: Array, ranks: Array) -> tuple[Array, Array]:
    """Every task's query loss and support loss in every subspace, each of shape (subspaces, tasks)."""
    losses, _, objectives = np.stack([sample.run(theta[[k]], ranks[[k]]) for k in range(len(ranks))], axis=1)
    return np.minimum(losses, 1e100), objectives


def _candidates(
    trainer: Trainer, sample: Judge, theta: Array, ranks: Array, n_steps: int, cold: Annealing,
    fresh: Callable[[Array], Array],
) -> tuple[Array, Array]:  # fmt: skip
    """The present subspaces, and one of each rank for each group of tasks."""
    losses, objectives = _alone(sample, theta, ranks)
    present = np.take_along_axis(losses, objectives.argmin(axis=0)[None], axis=0)[0]
    worst = np.argsort(-present)[: 1 + len(present) // (2 * len(ranks))]
    ones, heat = (np.ones(_LINES * len(ranks), dtype=np.int64), cold(np.zeros(1), present.mean(keepdims=True)).item())
    # The worst-served tasks count many times over, so that a rare cluster gets a line too.
    emphasised = np.concatenate([sample.tasks, np.resize(sample.tasks[worst], len(present) // 2)])
    lines = trainer.sketch(fresh(ones)[None], ones, [emphasised], n_steps, heat)[0]
    line = sample.run(lines, ones)[1]
    groups = [worst, *(np.flatnonzero(line == j) for j in np.unique(line))]
    pool, pool_ranks = [theta], [ranks]
    for rank in np.unique(ranks):
        own = np.flatnonzero(ranks == rank)
        starts = theta[[own[losses[own][:, group].mean(axis=1).argmin()] for group in groups], None]
        sets = [sample.tasks[group] for group in groups]
        pool.append(trainer.sketch(starts, np.array([rank]), sets, n_steps, heat)[:, 0])
        pool_ranks.append(np.full(len(groups), rank))
    return np.concatenate(pool), np.concatenate(pool_ranks)


def _best_combination(
    losses: Array, objectives: Array, pool_ranks: Array, ranks: Array, rng: np.random.Generator
) -> Array:
    """A candidate of each rank, by single exchanges from the present subspaces and from random ones."""
    options, tasks = [np.flatnonzero(pool_ranks == rank) for rank in ranks], np.arange(losses.shape[1])
    best, lowest = np.arange(len(ranks)), np.inf
    for chosen in [best.copy(), *(np.array([rng.choice(own) for own in options]) for _ in range(10))]:
        for k in [*range(len(ranks))] * 3:
            others = np.delete(chosen, k)
            rival = others[objectives[others].argmin(axis=0)]
            wins = objectives[options[k]] < objectives[rival, tasks]
            means = np.where(wins, losses[options[k]], losses[rival, tasks]).mean(axis=1)
            chosen[k] = options[k][means.argmin()]
        if means.min() < lowest:
            best, lowest = chosen, means.min()
    return best
