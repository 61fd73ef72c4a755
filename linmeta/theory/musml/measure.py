"""Runs MUSML's base learner on an instance, and checks the instance against the paper's assumptions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from linmeta.backends.array.meta.descent import Descent
from linmeta.backends.meta.adaptation import InnerProblem
from linmeta.backends.meta.model import Architecture, LocalLoss
from linmeta.core.arrays import Array
from linmeta.theory.musml.instances import Instance


@dataclass(frozen=True)
class Measured:
    """One row for each task drawn, and each assumption as a ratio that must not exceed 1."""

    tasks: pd.DataFrame
    assumptions: dict[str, float]


def _objective(instance: Instance, optimum: Array, weights: Array) -> Callable[[Array], LocalLoss]:
    def at(W: Array) -> LocalLoss:
        values, gradient = instance.loss(W, optimum)
        return LocalLoss(np.sum(weights * values, axis=-1), partial(gradient, weights), NotImplemented, values)

    return at


@np.errstate(divide="ignore", invalid="ignore")  # backtracking from a stationary point
def measure(instance: Instance, trials: int, rng: np.random.Generator) -> Measured:
    """Draw tasks and support sets. A support set is a count of each possible sample, so N costs nothing."""
    S, N, kinds = instance.bases, instance.N, len(instance.loss.samples)
    optimum, uniform = instance.tasks(trials, rng), np.full(kinds, 1 / kinds)
    own, other = np.eye(kinds)[rng.integers(kinds, size=(2, trials, 1))]
    rest = rng.multinomial(N - 1, uniform, size=(trials, 1))
    support, swapped, population, single = (
        _objective(instance, optimum, weights) for weights in ((rest + own) / N, (rest + other) / N, uniform, own)
    )
    problem = partial(InnerProblem, np, Architecture((S.shape[-1:],)))
    start = np.full((trials, *S.shape[:2]), instance.start)
    fit, refit, ideal = (
        Descent(problem(loss, instance.alpha, instance.T, False, True), S, start)
        for loss in (support, swapped, population)
    )
    exact = Descent(problem(support, np.inf, 40, True, False), S, start)
    chosen = partial(lambda k, values: values[np.arange(trials), k], fit.end.value.argmin(axis=1))
    risk, best = chosen(population(fit.w).value), population(optimum).value[:, 0]
    # At parameters that ignore the support set the gap has mean 0: subtracting it removes most of the noise.
    noise = (ideal.end.value - support(ideal.w).value)[np.arange(trials), ideal.end.value.argmin(axis=1)]
    outside = optimum - (optimum[..., None, :] @ np.linalg.pinv(S) @ S)[..., 0, :]
    tasks = pd.DataFrame(
        {
            "stability": abs(single(fit.w).value - single(refit.w).value)[:, 0],
            "gap": risk - chosen(fit.end.value) - noise,
            "empirical risk": chosen(fit.end.value),
            "risk": risk,
            "excess risk": risk - best,
            "least loss": exact.end.value.min(axis=1),
            "inner error": chosen(np.linalg.norm(fit.v - exact.v, axis=-1)),
            "distance": chosen(np.linalg.norm(outside, axis=-1)),
        }
    )
    assumptions = _assumption_3_2(instance, optimum, own, rng) | {
        "largest |v| / rho": np.linalg.norm(fit.v, axis=-1).max() / instance.rho
    }
    if instance.curvature is not None:
        # The least loss over all parameters, sought from the population's optimum.
        floor = Descent(problem(support, np.inf, 40, True, False), None, optimum).end.value
        tasks["least loss anywhere"] = floor[:, 0]
        assumptions |= _assumption_3_4(instance, fit, floor, exact.end.value)
    if broken := {name: ratio for name, ratio in assumptions.items() if not ratio <= 1 + 1e-6}:
        raise ValueError(f"{instance.name} breaks the paper's assumptions: {broken}.")
    return Measured(tasks, assumptions)


def _assumption_3_2(instance: Instance, optimum: Array, own: Array, rng: np.random.Generator) -> dict[str, float]:
    """Probes single samples' losses at random points, and their gradients' change along the gradient."""
    (lipschitz, smoothness), width = instance.loss.constants, 1 / instance.loss.scale
    loss = _objective(instance, optimum, own)
    points = optimum + width * rng.uniform(0, 2, (len(own), 8, 1)) ** 2 * rng.standard_normal(
        (len(own), 8, optimum.shape[-1])
    )
    gradient = loss(points).gradient()
    length = np.linalg.norm(gradient, axis=-1, keepdims=True)
    change = loss(points + 1e-4 * width * gradient / (length + 1e-300)).gradient() - gradient
    return {
        "largest loss / nu": loss(points).value.max(),
        "largest gradient / L": length.max() / lipschitz,
        "largest curvature / beta": np.linalg.norm(change, axis=-1).max() / (1e-4 * width * smoothness),
        "longest column / rho": np.linalg.norm(instance.bases, axis=-1).max() / instance.rho,
    }


def _assumption_3_4(instance: Instance, fit: Descent, floor: Array, least: Array) -> dict[str, float]:
    """The PL inequality is checked at every iterate, which is where the proof uses it."""
    assert instance.curvature is not None
    (pl, c1, c2), S, alpha = instance.curvature, instance.bases, instance.alpha
    (_, m, d), best = S.shape, (np.arange(len(least)), least.argmin(axis=1))
    values = np.array([iterate.point.value for iterate in fit.trace])
    gradients = np.array([iterate.gradient for iterate in fit.trace])

    def worst(excess: Array, gradient: Array) -> float:
        return float(np.max(pl * np.maximum(excess - 1e-12, 0) / (np.sum(gradient**2, axis=-1) + 1e-300)))

    return {
        "lambda (loss - least) / |gradient|^2, in w": worst(values - floor, gradients),
        "lambda (loss - least) / |gradient|^2, in the best subspace's v": worst(
            (values - least)[:, *best], (S @ gradients[..., None])[..., 0][:, *best]
        ),
        "c1 (1 - c2 sqrt(m / d)) / least singular value": c1 * (1 - c2 * np.sqrt(m / d)) / np.linalg.svdvals(S).min(),
        "alpha / its limit": alpha * max(m * instance.loss.constants[1] * instance.rho**2, pl, pl * c1**2 / 2),
    }
