"""A start in which each subspace serves one domain: cluster the tasks, and train a specialist on each group.

From a random start the subspaces share out the tasks by chance, and each learns a little of every domain.

Tasks of one domain pull an untrained model in the same few directions, by amounts and with signs that differ from
task to task. So tasks are compared by the axes of their gradients, in the directions on which support and query rows
agree. The groups are those of a mixture of angular central Gaussians.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from linmeta.backends.array.meta.adaptations import StartDescent, SubspaceDescent
from linmeta.backends.meta.adaptation import Arrays, Rule, join, select
from linmeta.backends.meta.engine import Engine, Rows
from linmeta.core.arrays import Array
from linmeta.meta.training import Trainer
from linmeta.meta.validation import Judge

_MOST_TASKS = 2000
_POINTS = 4  # untrained models at which gradients are taken; a single one may be blind to a domain
_COORDINATES = 500  # of each gradient. A random choice of so many keeps the angles between tasks.
_MOST_HELD = 2**23  # parameters at once
_ONE_STEP = Rule(1e-6, steps=1, backtrack=False)  # too short to overflow a loss, yet it leaves ten digits
_LEAST_DIRECTIONS = 3  # for each group: a plane, and one to spare
_NEGLIGIBLE = 1e-6  # of the largest singular value: rounding, which whitening must not magnify
_STARTS = 24  # of the mixture. With 6, one fit in six merged two domains of digits.
_SCOUTING = 20  # iterations from each start, after which the best is plain
_FINISHING = 30
_SPECIALIST_SHARE = 5  # a specialist gets one step for this many of the main training
_JUDGED = 100  # of its tasks, to tell whether it has learnt


def specialists(trainer: Trainer, adaptation: SubspaceDescent, n_steps: int) -> Arrays:
    """Each subspace, trained alone on one group of similar tasks. A wider subspace gets a more varied group."""
    ranks = adaptation.ranks
    tasks = trainer.rng.permutation(trainer.tasks)[:_MOST_TASKS]
    dimension = int(np.maximum(ranks, _LEAST_DIRECTIONS).sum())
    axes = reliable_axes(*_gradients(trainer, tasks), dimension, trainer.rng)
    groups = cluster_axes(axes, len(ranks), trainer.rng)
    places = ranks.argsort(kind="stable").argsort()
    sets = [tasks[groups == place] if place in groups else tasks for place in places]
    untrained = trainer.fresh(adaptation)
    starts = [select(untrained, [k]) for k in range(len(ranks))]
    # A lone subspace has no softmax, so the temperature is idle.
    trained = trainer.sketch(starts, sets, 1 + n_steps // _SPECIALIST_SHARE, temperature=1.0, phase="specialists")
    judges = [Judge(trainer.engine, own[:_JUDGED], trainer.rule) for own in sets]
    # Nothing watches so brief a training. A specialist that blew up would never be chosen, and so never recover.
    sound = [min(pair, key=judge.mean_loss) for judge, *pair in zip(judges, starts, trained, strict=True)]
    return join(sound, np.concatenate)


def _gradients(trainer: Trainer, tasks: Array) -> tuple[Array, Array]:
    """Each task's gradient on all of its rows, and its support rows' part of that. Both are 0 if either overflows."""
    rows = trainer.engine.rows
    points = trainer.fresh(StartDescent(_POINTS))["starts"]
    kept = trainer.rng.permutation(points.shape[1])[:_COORDINATES]
    blocks = np.array_split(tasks, min(len(tasks), 1 + len(tasks) * points.shape[1] // _MOST_HELD))

    def on_support_sets(engine: Engine) -> Array:
        moves = []
        for point in points:
            ends = [engine.adapt({"starts": point[None]}, _ONE_STEP, None, block).coef[:, kept] for block in blocks]
            moves.append(point[kept] - np.concatenate(ends))
        return np.hstack(moves) / _ONE_STEP.step

    first, middle, last = rows.cuts.T
    all_in_support = Rows(rows.X, rows.y, np.column_stack([first, last, last]))
    whole = on_support_sets(trainer.other_engine(StartDescent(), all_in_support))
    share = (middle - first)[tasks] / (last - first)[tasks]
    support = share[:, None] * on_support_sets(trainer.other_engine(StartDescent(), rows))
    finite = (np.isfinite(whole) & np.isfinite(support)).all(axis=1, keepdims=True)
    return np.where(finite, whole, 0.0), np.where(finite, support, 0.0)


def reliable_axes(whole: Array, part: Array, dimension: int, rng: np.random.Generator) -> Array:
    """The unit vectors of ``whole``, in the whitened directions in which ``part`` best agrees with the rest.

    Whitening, because a network's gradients are far longer along smooth functions than along others. Agreement,
    because what the draw of a task's rows adds to its gradient has clusters of its own.
    """
    from sklearn.utils.extmath import randomized_svd

    lengths = _lengths(whole)
    _, values, directions = randomized_svd(whole / lengths, 2 * dimension, random_state=rng.integers(2**31))
    seen = values > _NEGLIGIBLE * values[0]
    if not seen.any():
        return np.zeros((len(whole), 1))
    whiten = directions[seen].T / values[seen]
    whole = whole @ whiten
    part = part @ whiten
    lengths = _lengths(whole)  # so that every task counts alike
    whole = whole / lengths
    part = part / lengths
    agreement = part.T @ (whole - part)
    best_last = linalg.eigh(agreement + agreement.T, whole.T @ whole)[1]
    axes = whole @ best_last[:, -dimension:]
    return np.asarray(axes / _lengths(axes))


def _lengths(vectors: Array) -> Array:
    """The rows' lengths, as a column to divide by: 1 for a row of zeros."""
    lengths = np.hypot.reduce(np.abs(vectors), axis=1, keepdims=True)  # squares could overflow
    return np.where(lengths > 0, lengths, 1.0)


class _Mixture(NamedTuple):
    memberships: Array  # (groups, vectors)
    scatters: Array  # (groups, d, d), each of trace d
    log_likelihood: float


def cluster_axes(axes: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """Each unit vector's group, whatever its sign. The groups are numbered from the narrowest to the widest."""
    starts = rng.dirichlet(np.ones(n_groups), (_STARTS, len(axes))).mT
    scouted = [_expectation_maximisation(axes, start, _SCOUTING) for start in starts]
    best = max(scouted, key=lambda mixture: mixture.log_likelihood)
    best = _expectation_maximisation(axes, best.memberships, _FINISHING)
    narrowness = np.sum(best.scatters**2, axis=(1, 2))
    return np.asarray(best.memberships[np.argsort(-narrowness)].argmax(axis=0))


def _expectation_maximisation(axes: Array, memberships: Array, iterations: int) -> _Mixture:
    """Fit the densities |C|^(-1/2) (u' C^-1 u)^(-d/2), by one step of Tyler's iteration in each M step."""
    d = axes.shape[1]
    forms = np.ones_like(memberships)  # u' C^-1 u
    for _ in range(iterations):
        # One imagined task, spread over all directions, keeps a small or flat group's scatter invertible.
        counts = memberships.sum(axis=1) + 1
        scatters = d * (axes.T * (memberships / forms)[:, None]) @ axes + np.eye(d)
        scatters *= d / np.trace(scatters, axis1=1, axis2=2)[:, None, None]
        forms = np.einsum("ktd,td->kt", axes @ np.linalg.inv(scatters), axes)
        forms = np.where(forms > 0, forms, 1.0)  # a row of zeros
        joint = (np.log(counts) - np.linalg.slogdet(scatters)[1] / 2)[:, None] - d / 2 * np.log(forms)
        memberships = special.softmax(joint, axis=0)
    return _Mixture(memberships, scatters, float(special.logsumexp(joint, axis=0).sum()))
