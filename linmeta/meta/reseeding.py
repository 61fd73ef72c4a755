"""The way out of a poor division of the tasks: two subspaces on one cluster, or one across two.

Gradient steps cannot undo either. A subspace trained only on similar tasks lies within one cluster, so a pool
of such candidates is built, and the best combination of old and new subspaces is trained further.
"""

from dataclasses import replace

import numpy as np

from linmeta.backends.array.meta.adaptations import SubspaceDescent, ranks_of
from linmeta.backends.meta.adaptation import Arrays, join, select
from linmeta.core.arrays import Array
from linmeta.meta.settings import Annealing
from linmeta.meta.training import CHECKS, BlowUp, Trainer
from linmeta.meta.validation import HUGE, Judge, clearly_lower, unused

_LINES = 3  # for each subspace, to find groups of similar tasks with
_ROUNDS = 4
_LEAST_SAMPLE = 200  # tasks to compare candidates on


def reseed(
    trainer: Trainer, adaptation: SubspaceDescent, arrays: Arrays, n_steps: int, temperature: Annealing
) -> tuple[Arrays, int]:
    """Recombine while the validation loss falls by two standard errors, and count how often it did.

    A trial that leaves fewer subspaces in use has gained by its further steps, not by a better division.
    """
    losses = trainer.judge.run(arrays)[0]
    cold = replace(temperature, start=temperature.floor)
    brief = 1 + n_steps // CHECKS  # steps for a candidate
    for accepted in range(_ROUNDS):
        sample = Judge(
            trainer.engine, trainer.rng.permutation(trainer.tasks)[: max(brief, _LEAST_SAMPLE)], trainer.rule
        )
        pool = _candidates(trainer, sample, adaptation, arrays, brief, temperature)
        chosen = _best_combination(*_alone(sample, pool), ranks_of(pool), adaptation.ranks, trainer.rng)
        if chosen.max() < adaptation.n_components:
            return arrays, accepted
        try:
            trial = trainer.train("reseeded", [select(pool, chosen)], 1 + n_steps // 2, cold, checks=6)
        except BlowUp:
            return arrays, accepted
        new = trainer.judge.run(trial)[0]
        if not clearly_lower(new, losses) or _n_unused(sample, trial) > _n_unused(sample, arrays):
            return arrays, accepted
        arrays, losses = trial, new
    return arrays, _ROUNDS


def _n_unused(sample: Judge, arrays: Arrays) -> int:
    return len(unused(sample.run(arrays)[1], len(arrays["bases"])))


def _alone(sample: Judge, arrays: Arrays) -> tuple[Array, Array]:
    """Every task's query loss and support loss in every subspace, each of shape (subspaces, tasks)."""
    losses, _, objectives = np.stack([sample.run(select(arrays, [k])) for k in range(len(arrays["bases"]))], axis=1)
    return np.minimum(losses, HUGE), objectives


def _candidates(
    trainer: Trainer, sample: Judge, adaptation: SubspaceDescent, arrays: Arrays, n_steps: int, temperature: Annealing
) -> Arrays:
    """The present subspaces, and one of each rank for each group of tasks."""
    ranks = adaptation.ranks
    losses, objectives = _alone(sample, arrays)
    present = np.take_along_axis(losses, objectives.argmin(axis=0)[None], axis=0)[0]
    worst = np.argsort(-present)[: 1 + len(present) // (2 * len(ranks))]
    heat = temperature.coldest(present.mean())
    # The worst-served tasks count many times over, so that a rare cluster gets a line too.
    emphasised = np.concatenate([sample.tasks, np.resize(sample.tasks[worst], len(present) // 2)])
    lines = trainer.fresh(adaptation.with_ranks(np.ones(_LINES * len(ranks), dtype=np.int64)))
    line = sample.run(trainer.sketch([lines], [emphasised], n_steps, heat)[0])[1]
    groups = [worst, *(np.flatnonzero(line == j) for j in np.unique(line))]
    pool = [arrays]
    for rank in np.unique(ranks):
        own = np.flatnonzero(ranks == rank)
        starts = [select(arrays, [own[losses[own][:, group].mean(axis=1).argmin()]]) for group in groups]
        pool += trainer.sketch(starts, [sample.tasks[group] for group in groups], n_steps, heat)
    return join(pool, np.concatenate)


def _best_combination(
    losses: Array, objectives: Array, pool_ranks: Array, ranks: Array, rng: np.random.Generator
) -> Array:
    """A candidate of each rank, by single exchanges from the present subspaces and from random ones."""
    options = [np.flatnonzero(pool_ranks == rank) for rank in ranks]
    tasks = np.arange(losses.shape[1])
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
