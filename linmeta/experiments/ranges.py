"""The settings that a search may try, spread evenly over the ranges that it was given."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_number

Ranges = Mapping[str, tuple[float, float] | Sequence[Any]]

_MOST_VARIABLES = 12
_CANDIDATES = 4096  # before the conditions, which may leave few
_MOST_WITH_CORNERS = 4  # variables; more have too many corners to try
# How many settings a scan tries, by the number of variables, to meet any region of a twentieth of the ranges.
_SCANNED = {1: 21, 2: 68, 3: 72}
_SCANNED_BEYOND = 144


@dataclass(frozen=True)
class Candidates:
    """Settings in an order such that the first few, however many, fill the ranges."""

    settings: Mapping[str, Array]
    places: Array  # in the unit cube

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Array | slice) -> "Candidates":
        return Candidates({name: values[index] for name, values in self.settings.items()}, self.places[index])

    def setting(self, at: int) -> dict[str, Any]:
        """One candidate, in Python's own types."""
        return {name: values[at : at + 1].tolist()[0] for name, values in self.settings.items()}

    @property
    def scan_size(self) -> int:
        return _SCANNED.get(len(self.settings), _SCANNED_BEYOND)

    def spread(self, among: Array, count: int, chosen: Sequence[int]) -> list[int]:
        """Add to the chosen candidates, up to a count, each time that which lies furthest from them."""
        chosen = list(chosen)
        distances = np.linalg.norm(self.places[among, None] - self.places[chosen], axis=2).min(axis=1)
        while len(chosen) < count and distances.max() > 0:
            chosen.append(int(among[distances.argmax()]))
            distances = np.minimum(distances, np.linalg.norm(self.places[among] - self.places[chosen[-1]], axis=1))
        return chosen


def candidates_in(over: Ranges, current: Mapping[str, Any], seed: int) -> Candidates:
    """The corners of the ranges and then a Sobol sequence, on log axes. ``current`` has the problem's own values."""
    if not isinstance(over, Mapping) or not 1 <= len(over) <= _MOST_VARIABLES:
        raise ValueError(f"over must map 1 to {_MOST_VARIABLES} names to ranges, such as {{'t': (100, 10_000)}}.")
    places = qmc.Sobol(len(over), seed=np.random.default_rng(seed)).random(_CANDIDATES)
    if len(over) == 1:
        places = np.vstack([np.linspace(0, 1, _SCANNED[1])[:, None], places])
    elif len(over) <= _MOST_WITH_CORNERS:
        places = np.vstack([list(itertools.product((0.0, 1.0), repeat=len(over))), places])
    settings = {}
    for at, (name, given) in enumerate(over.items()):
        if isinstance(given, tuple) and len(given) == 2:
            settings[name] = _in_range(name, given, current.get(name), places[:, at])
        elif pd.api.types.is_list_like(given) and len(given):
            choices = pd.Series(list(given)).to_numpy()
            index = np.minimum(places[:, at] * len(choices), len(choices) - 1).astype(int)
            settings[name] = choices[index]
            places[:, at] = index / max(len(choices) - 1, 1)
        else:
            raise ValueError(f"over[{name!r}] must be a range (low, high) or a list of values; got {given!r}.")
    return Candidates(settings, places)[~pd.DataFrame(settings).duplicated().to_numpy()]


def _in_range(name: str, ends: tuple[Any, ...], current: object, places: Array) -> Array:
    low = check_number(f"The low end of over[{name!r}]", ends[0], -np.inf)
    high = check_number(f"The high end of over[{name!r}]", ends[1], low, above=True)
    values = low * (high / low) ** places if low > 0 else low + (high - low) * places
    typed = ends if current is None else [current]
    if all(isinstance(value, Integral) for value in typed) and low.is_integer() and high.is_integer():
        return np.round(values).astype(np.int64)
    # Few digits make a counterexample easy to type. Narrow ranges keep more.
    digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high - low))))
    return np.clip([float(f"{value:.{digits}g}") for value in values.tolist()], low, high)
