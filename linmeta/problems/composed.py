"""Linear problems that break the papers' assumptions, one part at a time."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from linmeta.backends.devices import HOST, Device
from linmeta.core.arrays import Array, read_only
from linmeta.problems.draws import stream
from linmeta.problems.linear import LinearProblem, LinearSample
from linmeta.problems.part import Draft, Part

_RESIZE, _APPLY, _POPULATION = range(101, 104)  # random streams, apart from LinearProblem's
_DIGITS = 6  # of the basis that seed its population: few enough that every machine computes the same


@dataclass(frozen=True, repr=False)
class ComposedProblem(LinearProblem):
    """A `LinearProblem` whose features, tasks or noise are changed by parts from `linmeta.parts`, or by your own.

    Under one seed it starts from the same draws as the plain problem, and each part has a random stream of its own.
    Its ``limit`` is NaN unless every part states its effect on the Fisher information.

    Parameters
    ----------
    d, r, t, m, sigma, ...
        As for `LinearProblem`.
    parts : Part or sequence of Part
        Their fields can be varied in `sweep` by name, so no two may share one.

    Examples
    --------
    >>> from linmeta import parts
    >>> problem = ComposedProblem(10, 2, 400, 40, sigma=0.5, parts=[parts.TaskCovariances(), parts.DependentRows()])
    >>> problem.sample(0).X.shape
    (400, 40, 10)
    """

    parts: Sequence[Part] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.implicit:
            raise ValueError("Parts work on the entries of X, so a ComposedProblem cannot have implicit=True.")
        parts = tuple(self.parts) if isinstance(self.parts, list | tuple) else (self.parts,)
        for part in parts:
            if not isinstance(part, Part):
                raise ValueError(f"parts must hold instances of Part, such as parts.DependentRows(0.9); got {part!r}.")
            if "__dataclass_fields__" not in vars(type(part)):  # a sweep tells parts apart by their fields
                raise ValueError(f"The part {type(part).__name__} needs the decorator @dataclass(frozen=True).")
        uses = Counter(own.name for owner in (self, *parts) for own in fields(owner))
        if shared := [name for name, count in uses.items() if count > 1]:
            raise ValueError(f"The problem and its parts have two fields named {shared[0]!r}. Each needs its own.")
        vars(self).update(parts=parts)
        for part in parts:
            part.check(self)

    @cached_property
    def plain(self) -> LinearProblem:
        """The same problem without its parts."""
        return LinearProblem(**{own.name: getattr(self, own.name) for own in fields(LinearProblem)})

    @property
    def _is_resized(self) -> bool:
        return any(type(part).resize is not Part.resize for part in self.parts)

    @property
    def ragged(self) -> bool:
        return super().ragged or self._is_resized

    @property
    def nbytes(self) -> int:
        rows_bytes = self._bytes_for(int(self._draw_sizes(seed=0).sum())) if self._is_resized else super().nbytes
        coef_bytes = 8 * self.t * self.d
        return rows_bytes + coef_bytes

    def _spare_rows(self) -> tuple[float, float]:
        if not self._is_resized:
            return super()._spare_rows()
        if self.size_spread:  # the expectation of what a part makes of random sizes is not known
            return math.nan, math.nan
        return self._spare_rows_of(self._draw_sizes(seed=0))

    def _limit_at(self, information: Array) -> float:
        return super()._limit_at(information * math.prod(part.information for part in self.parts))

    def _draw_sizes(self, seed: int) -> Array:
        sizes = super()._draw_sizes(seed)
        for part in self.parts:
            sizes = np.asarray(part.resize(sizes, stream(seed, _RESIZE, _name_key(part), self.t)))
            if sizes.shape != (self.t,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
                raise ValueError(f"{type(part).__name__}.resize must return t = {self.t} integers of at least 1.")
        return sizes.astype(np.int64)

    def _draw_rows(self, seed: int, U: Array, V: Array, sizes: Array, where: Device | None) -> "ComposedSample":
        n_rows = int(sizes.sum())
        draft = Draft(
            problem=self.plain,
            basis=U,
            sizes=sizes,
            coef=V @ U.T,
            X=self._draw_features(seed, n_rows, where=None),
            noise=self._draw_noise(seed, n_rows),
            bases=[U],
            group=np.zeros(self.t, dtype=np.int64),
        )
        basis_key = zlib.crc32(np.rint(U[0] * 10**_DIGITS).astype("<i8").tobytes())
        for part in sorted(self.parts, key=lambda part: part.stage):
            draft.population = stream(basis_key, _POPULATION, _name_key(part))
            returned = part.apply(draft, stream(seed, _APPLY, _name_key(part), self.t))  # type: ignore[func-returns-value]
            if returned is not None and returned is not draft:
                raise ValueError(f"{type(part).__name__}.apply returned a value. It must change the draft in place.")
            self._check_draft(draft, part, n_rows)
        X = np.ascontiguousarray(draft.X, dtype=self.dtype)
        y = np.array(draft.noise, dtype=np.float64)
        for tasks, rows in draft.stacks():
            y[rows] += np.einsum("tmd,td->tm", X[rows], draft.coef[tasks])
        arrange = self._as_tasks(read_only(X), sizes).like_input
        put = (where or HOST).put
        return ComposedSample(
            problem=self,
            X=arrange(put(X)),
            y=arrange(put(y)),
            basis=U,
            V=draft.coef @ U,
            sizes=sizes,
            coef=draft.coef,
            bases=draft.bases,
            group=draft.group,
            truth=draft.truth,
        )

    def _check_draft(self, draft: Draft, part: Part, n_rows: int) -> None:
        """Name the part that spoiled an array, before a fit fails on it far from the cause."""
        shapes = {"coef": (self.t, self.d), "X": (n_rows, self.d), "noise": (n_rows,)}
        for name, shape in shapes.items():
            values = getattr(draft, name)
            if np.shape(values) != shape:
                raise ValueError(f"{type(part).__name__} left {name} with shape {np.shape(values)}, not {shape}.")
            if not np.isfinite(values).all():
                raise ValueError(f"{type(part).__name__} left NaN or infinity in {name}.")


@dataclass(frozen=True, eq=False, repr=False)
class ComposedSample(LinearSample):
    """One draw of a `ComposedProblem`: a `LinearSample` that also knows what the parts drew.

    Attributes
    ----------
    coef : ndarray of shape (t, d)
        The true coefficients. ``V`` holds their coordinates in ``basis``, and so only part of an outlier's.
    bases : list of ndarray
        The orthonormal bases of a `Mixture`, which together span ``basis``. Otherwise ``[basis]``.
    group : ndarray of shape (t,)
        Each task's position in ``bases``, or -1 for an outlier.
    truth : dict of str to ndarray
        What else the parts drew, under the names that each documents.
    """

    coef: Array = field()  # with no default, which would be the inherited property
    bases: list[Array]
    group: Array
    truth: dict[str, Array]


def _name_key(part: Part) -> int:
    """A number for a part's random streams, which stays the same when other parts come, go or move."""
    return zlib.crc32(type(part).__name__.encode())
