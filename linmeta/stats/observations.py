"""A table as a law sees it: trials, the points that they belong to, and the variables along which those differ."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.stats import tables

# A range reaches both limits if this share of it, in logarithms, lies on each side of 1.
_BOTH_LIMITS = 0.25


@dataclass(frozen=True)
class Observations:
    """Trials at a number of points, which are numbered from 0 with no gaps."""

    values: Array  # of each row; NaN if the trial failed
    point: Array
    trial: Array  # rows with one number may share data
    variables: Mapping[str, Array]  # the formula's, for each row
    settings: Mapping[str, Array]  # those that vary, for each point
    sets_trend: Array  # false for a point that was picked because it looked bad
    limit: Array | None = None  # the problem's own, for each point

    def at(self, point: int | np.integer) -> str:
        return ", ".join(f"{name} = {_text(values[point])}" for name, values in self.settings.items())


@dataclass(frozen=True)
class Direction:
    """A setting on its way to a limit: 1 for infinity, and -1 for zero."""

    name: str
    sign: int
    in_logs: bool = True
    from_one: bool = False  # only the part of the range beyond 1

    def position(self, settings: Mapping[str, Array]) -> Array:
        values = settings[self.name].astype(np.float64)
        position = self.sign * (np.log(values) if self.in_logs else values)
        return np.asarray(np.maximum(position, 0) if self.from_one else position)

    def __str__(self) -> str:
        return f"as {self.name} {'grows' if self.sign > 0 else 'shrinks'}"


def directions_of(settings: Mapping[str, Array], one_sided: bool, toward: Mapping[str, float]) -> list[Direction]:
    """Unless ``toward`` says otherwise, a setting heads away from 1: counts grow, and a small noise shrinks."""
    directions = []
    for name, values in settings.items():
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all() or values.min() == values.max():
            continue
        in_logs = bool(values.min() > 0)
        if name in toward or not in_logs:
            directions.append(Direction(name, 1 if toward.get(name, math.inf) else -1, in_logs))
            continue
        above_one = math.log(values.max()) / math.log(values.max() / values.min())
        if one_sided and _BOTH_LIMITS <= above_one <= 1 - _BOTH_LIMITS:
            directions += [Direction(name, sign, from_one=True) for sign in (1, -1)]
        else:
            directions.append(Direction(name, 1 if above_one >= 0.5 else -1))
    return directions


def observe(rows: pd.DataFrame, metric: str, names: Sequence[str]) -> Observations:
    """Group one estimator's rows into points. ``names`` are the formula's variables."""
    trial = tables.codes(rows, "trial")
    point, settings = _points(rows, metric, names, trial)
    firsts = np.unique(point, return_index=True)[1]
    values, failed = tables.scores(rows, metric)
    limit = tables.numbers(rows, f"{metric}_limit")[firsts] if f"{metric}_limit" in rows else None
    return Observations(
        np.where(failed, np.nan, values),
        point,
        trial,
        {name: tables.numbers(rows, name) for name in names},
        {name: _column(rows, name)[firsts] for name in settings},
        np.ones(len(firsts), dtype=bool),
        limit,
    )


def _points(rows: pd.DataFrame, metric: str, names: Sequence[str], trial: Array) -> tuple[Array, list[str]]:
    """Each row's point, and the settings. A column that changes from trial to trial is measured, and no setting."""
    declared = tables.varying_settings(rows, metric)
    codes = {name: tables.codes(rows, name) for name in dict.fromkeys([*declared, *names])}
    point = np.zeros(len(rows), dtype=np.int64)
    settings = []
    for name in sorted(codes, key=lambda name: (name not in declared, codes[name].max())):
        finer = tables.crossed(point, codes[name])
        tells_trials_apart = tables.crossed(finer, trial).max() > tables.crossed(point, trial).max()
        keeps_repeats = np.mean(np.bincount(finer) > 1) > 0.5
        if codes[name].any() and (tells_trials_apart or keeps_repeats):
            point = finer
            settings.append(name)
    if tables.crossed(point, trial).max() + 1 < len(rows):
        tables.require_distinct_trials(rows, settings, metric)
    return point, settings


def _column(rows: pd.DataFrame, name: str) -> Array:
    """As numbers, if it holds them in any form."""
    try:
        return tables.numbers(rows, name)
    except ValueError:
        return np.asarray(rows[name].to_numpy(object))


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
