"""Maximisation of a mixture's likelihood from a given start."""

import math
from collections.abc import Iterator
from itertools import islice

from linmeta.linear.bayes.optimiser import SAME_VARIANCE, line_search
from linmeta.linear.lbfgs import Memory
from linmeta.linear.mixture.likelihood import Mixture


def lbfgs(mixture: Mixture) -> Iterator[Mixture]:
    """L-BFGS, preconditioned so that its first step is close to one of EM. It ends if no step helps."""
    memory = Memory()
    while True:
        step = memory.step(mixture.descent, mixture.precondition)
        after = line_search(mixture, step)
        if after is None:
            if not memory.pairs:
                return
            memory = Memory()
            continue
        pairs = zip(mixture.components, after.components, strict=True)
        if all(abs(math.log(new.variance / old.variance)) < SAME_VARIANCE for old, new in pairs):
            memory.remember(step, mixture.descent - after.descent)
        else:
            memory = Memory()
        mixture = after
        yield mixture


def maximised(mixture: Mixture, steps: int, tol: float) -> Mixture:
    """The mixture after so many steps, or as soon as less than ``tol`` is left to gain."""
    if mixture.gain <= tol:
        return mixture
    for mixture in islice(lbfgs(mixture), steps):  # noqa: B020
        if mixture.gain <= max(tol, mixture.slack):
            break
    return mixture
