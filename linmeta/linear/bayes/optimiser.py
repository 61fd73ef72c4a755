"""Maximisation of the likelihood from a given start. A search yields its iterates, and returns its result."""

import math
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Protocol, Self, TypeVar

from linmeta.core.arrays import Array
from linmeta.linear.bayes.likelihood import Point
from linmeta.linear.lbfgs import Memory

Search = Generator[Point, None, Point]

_ROUGH_GAIN = 0.01  # in log likelihood: enough to compare two fits
_ROUGH_STEPS = 120  # a fit that needs more is crawling along a ridge, where little is to be gained
_SETTLING_STEPS = 5  # before them, the estimate of the remaining gain means little
_OUT_OF_REACH = 200  # times the remaining gain: the estimate is not short by so much
_METRIC_STEPS = 25  # steps after which the metric is measured again
_METRIC_VARIANCE = 4  # or the factor by which the variance has moved
_LONGEST_RISE, _LONGEST_FALL = 3, 10  # of the log variance in a step: from above, its curvature is the safer guide
_BACKTRACKS, _BACKTRACK = 12, 0.3  # together they shorten a step to a millionth
SAME_VARIANCE = 0.1  # a change in the log variance that leaves the remembered curvature valid


class Movable(Protocol):
    """A place on a function that is to be minimised."""

    value: float

    @property
    def slack(self) -> float: ...

    def moved(self, step: Array) -> Self: ...


MovableT = TypeVar("MovableT", bound=Movable)


def line_search(start: MovableT, step: Array) -> MovableT | None:
    """Shorten the step, in place, until the value does not rise beyond rounding. None if no length will do."""
    for _ in range(_BACKTRACKS):
        after = start.moved(step)
        if after.value <= start.value + start.slack:
            return after
        step *= _BACKTRACK
    return None


def lbfgs(point: Point) -> Iterator[Point]:
    """Preconditioned L-BFGS. It ends if no step, however short, improves the likelihood."""
    memory = Memory()
    metric_age = _METRIC_STEPS
    metric_variance = point.variance
    while True:
        if metric_age == _METRIC_STEPS or abs(math.log(point.variance / metric_variance)) > math.log(_METRIC_VARIANCE):
            point.measure_metric()
            metric_age = 0
            metric_variance = point.variance
        step = memory.step(point.descent, point.precondition)
        step /= max(1.0, step[-1] / _LONGEST_RISE, -step[-1] / _LONGEST_FALL)
        after = line_search(point, step)
        if after is None:
            if not memory.pairs and not metric_age:
                return
            memory = Memory()
            metric_age = _METRIC_STEPS
            continue
        _remember(memory, point, after)
        after.metric = point.metric
        metric_age += 1
        point = after
        yield point


def _remember(memory: Memory, before: Point, after: Point) -> None:
    step = after.x - before.x
    ratio = before.variance / after.variance
    if abs(math.log(ratio)) < SAME_VARIANCE:
        memory.remember(step, before.descent - after.descent)
    else:  # out of the span, curvature is inverse to the variance; what was learned of the rest is lost
        memory.rewrite(after.outside, lambda change: after.outside(change) * ratio)
        memory.remember(after.outside(step), after.outside(before.descent * ratio - after.descent))


def maximise(start: Point, goal: float = math.inf, tol: float = _ROUGH_GAIN) -> Search:
    """Iterate until little is left to gain, or too little to bring the value down to a goal."""
    point = start
    for count, point in enumerate(islice(lbfgs(start), _ROUGH_STEPS)):
        yield point
        if point.gain <= tol or (count >= _SETTLING_STEPS and point.value - _OUT_OF_REACH * point.gain >= goal):
            break
    return point


def maximum(start: Point, tol: float = _ROUGH_GAIN) -> Point:
    return finish(maximise(start, tol=tol))


def finish(search: Search) -> Point:
    """The result of a search whose iterates nobody watches."""
    try:
        while True:
            next(search)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
