"""From the user's support and query sets to the rows that the back ends read, and from scores back."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from linmeta.backends.devices import HOST, Device
from linmeta.backends.meta.adaptation import Adaptation
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import Engine, Rows
from linmeta.backends.meta.model import Architecture
from linmeta.core.arrays import Array
from linmeta.data import TaskColumn, Tasks, as_tasks, split_task_column
from linmeta.data.episodes import Episodes, TaskData, labelled_tasks
from linmeta.data.images import check_finite, index_images, positions
from linmeta.meta.images import Pool, PooledModel, channel_units, one_pool, with_channels
from linmeta.models.base import ImageModel, Model, Units


@dataclass(frozen=True)
class Part:
    """Validated support or query sets. With `classes`, the targets are positions among them.

    With `images`, likewise, the one feature is a position among those.
    """

    data: Tasks
    classes: Array | None = None
    images: Array | None = None

    @classmethod
    def read(cls, model: Model, X: TaskData, y: TaskData | None, tasks: ArrayLike | None) -> "Part":
        images = None
        if isinstance(model, ImageModel):
            images, X = index_images(X, y)
        if model.targets == "values":
            return cls(as_tasks(X, y, tasks), None, images)
        return cls(*labelled_tasks(X, y, tasks), images)

    def __post_init__(self) -> None:
        if self.images is not None:
            check_finite(self.images, self.data)

    @property
    def task_of_row(self) -> Array:
        return np.repeat(np.arange(len(self.data)), self.data.sizes)

    def name(self, task: int) -> str:
        return repr(int(task) if self.data.labels is None else self.data.labels[[task]].tolist()[0])

    def arranged(self, values: Array, gpu: bool) -> Array | list[Array]:
        """Values for these rows, in the form and on the device that the rows came in."""
        return self.data.placed_like_input(values, lambda whole: placed(whole, gpu))

    def require_rows(self, role: str) -> None:
        if not self.data.sizes.all():
            raise ValueError(f"Task {self.name(int(self.data.sizes.argmin()))} has an empty {role} set.")


def placed(values: Array, gpu: bool) -> Array:
    """Results go where their input was. Labels that are not numbers can only stay on the host."""
    return Device("cuda").put(values) if gpu and values.dtype.kind in "biuf" else values


def read_episodes(
    model: Model, episodes: Episodes, task_column: TaskColumn = None, complete: bool = True
) -> tuple[Part, Part]:
    """Support and query sets in which every task has support rows and, if ``complete``, query rows."""
    if not isinstance(episodes, Episodes):
        raise TypeError(f"Expected Episodes, got {type(episodes).__name__}. Episodes.split makes them from tasks.")
    parts = []
    for role in ("support", "query"):
        X, y, tasks = (getattr(episodes, f"{name}_{role}") for name in ("X", "y", "tasks"))
        try:
            X, tasks = split_task_column(X, tasks, task_column)
            part = Part.read(model, X, y, tasks)
        except ValueError as error:
            raise ValueError(f"In the {role} sets: {error}") from None
        if complete or role == "support":
            part.require_rows(role)
        if episodes.columns is not None:
            part = replace(part, data=replace(part.data, columns=pd.Index(episodes.columns)))
        parts.append(part)
    support, query = parts
    if len(missing := np.setdiff1d(np.arange(len(support.data)), match(support, query))):
        raise ValueError(f"Task {support.name(missing[0])} has an empty query set.")
    return support, query


def match(support: Part, query: Part) -> Array:
    """Each query set's position among the support sets."""
    own, other = support.data, query.data
    if other.labels is None and len(other) != len(own):
        raise ValueError(f"There are {len(own)} support sets but {len(other)} query sets. Label them with tasks=.")
    places = other.positions_in(pd.RangeIndex(len(own)) if own.labels is None else own.labels)
    if (places < 0).any():
        name = query.name(int(places.argmin()))
        raise ValueError(f"Task {name} has an empty support set. For new tasks, use adapt or score_new_tasks.")
    return places


@dataclass(frozen=True)
class Encoded:
    """Rows for a model. ``classes[task, score]`` is the label behind each score, if there are classes.

    With a ``pool`` of images, the rows' one feature is a position in it.
    """

    architecture: Architecture
    rows: Rows
    classes: Array | None
    units: Units
    pool: Pool | None = None

    def predictions(self, scores: Array, tasks: Array) -> Array:
        """The values or labels that the query rows of these tasks get."""
        if self.classes is None:
            return scores[:, 0] * self.units.y_scale + self.units.y_centre
        cuts = self.rows.cuts[tasks]
        return self.classes[np.repeat(tasks, cuts[:, 2] - cuts[:, 1]), probabilities(scores).argmax(axis=1)]


def engine_of(model: Model, adaptation: Adaptation, data: Encoded, device: Device | None) -> Engine:
    reader = model if data.pool is None else PooledModel(model, data.pool.to(device or HOST))
    return make_engine(reader, data.architecture, adaptation, data.rows, device)


def probabilities(scores: Array) -> Array:
    return special.softmax(scores, axis=1) if scores.shape[1] > 1 else special.expit(scores * [-1, 1])


@dataclass(frozen=True)
class Encoder:
    """What a fit fixes about the data: its features, its classes and its units."""

    model: Model
    n_features: int
    columns: pd.Index | None
    classes: Array | None
    units: Units
    image: tuple[int, ...] | None = None  # the shape of one, for a model of images

    @classmethod
    def fit(cls, model: Model, support: Part, query: Part, standardize: bool) -> "Encoder":
        data = support.data
        classes = None
        if model.targets == "classes":
            classes = pd.factorize(np.concatenate([support.classes, query.classes]), sort=True)[1]
        if support.classes is not None and len(support.classes if classes is None else classes) < 2:
            raise ValueError(f"y has only the class {support.classes.tolist()[0]!r}; a classifier needs two.")
        if support.images is not None:
            image = support.images.shape[1:]
            units = channel_units(support.images, positions(data)) if standardize else Units()
            return cls(model, math.prod(image), None, classes, units, image)
        encoder = cls(model, data.n_features, data.columns, classes, Units())
        if not standardize:
            return encoder
        both = support.data, query.data
        query.data.check_features(encoder.n_features, encoder.columns)
        X = np.concatenate([part.rows(np.arange(len(part.X))) for part in both], dtype=np.float64)
        return replace(encoder, units=model.units(X, np.concatenate([part.targets for part in both])))

    def shifted(self, shift: float) -> "Encoder":
        """With the centre of y moved by so many of its standardised units."""
        return replace(self, units=self.units._replace(y_centre=self.units.y_centre + shift * self.units.y_scale))

    def read_queries(self, X: TaskData, tasks: ArrayLike | None) -> Part:
        """Rows that have no targets."""
        images = None
        if self.image is not None:
            images, X = index_images(X, None, self.image)
        return Part(as_tasks(X, None, tasks), None, images)

    def _check_rows(self, part: Part) -> None:
        if part.images is None:
            part.data.check_features(self.n_features, self.columns)
        elif part.images.shape[1:] != self.image:
            raise ValueError(f"X has images of shape {part.images.shape[1:]}, but the fit's support sets {self.image}.")

    def encode(self, support: Part, query: Part | None = None) -> Encoded:
        """Each task's support rows and then its query rows, in the order of the support sets."""
        t = len(support.data)
        parts = [(support, np.arange(t))] + ([] if query is None else [(query, match(support, query))])
        sizes = np.zeros((t, 2), dtype=np.int64)
        for side, (part, tasks) in enumerate(parts):
            self._check_rows(part)
            sizes[tasks, side] = part.data.sizes
        ends = np.cumsum(sizes).reshape(t, 2)
        cuts = np.column_stack([ends[:, 0] - sizes[:, 0], ends])
        X, y = np.empty((ends[-1, -1], support.data.n_features)), np.zeros(ends[-1, -1])
        cells, classes = self._classes(support)
        places = []
        for side, (part, tasks) in enumerate(parts):
            data, task = part.data, part.task_of_row
            place = np.arange(len(task)) + (cuts[tasks, side] - data.offsets[:-1])[task]
            places.append(place)
            X[place] = data.rows(np.arange(len(task)))
            if data.y is not None:
                y[place] = self._targets(part, tasks[task], support, cells)
        n_classes = 0 if classes is None else classes.shape[1]
        if isinstance(self.model, ImageModel):
            pools = [part.images for part, _ in parts if part.images is not None]
            images, within = one_pool(pools, [positions(part.data) for part, _ in parts])
            X[np.concatenate(places), 0] = np.concatenate(within)
            architecture = self.model.image_architecture(with_channels(images.shape[1:]), n_classes)
            return Encoded(architecture, Rows(X, y, cuts), classes, self.units, Pool.of(images, self.units))
        self.units.standardise(X)
        architecture = self.model.architecture(self.n_features, n_classes)
        return Encoded(architecture, Rows(np.ascontiguousarray(self.model.features(X)), y, cuts), classes, self.units)

    def _classes(self, support: Part) -> tuple[Array, Array | None]:
        """The sorted pairs of a task and one of its own classes, as numbers, and each task's labels."""
        t = len(support.data)
        if support.classes is None or self.classes is not None:
            shared = None if self.classes is None else np.broadcast_to(self.classes, (t, len(self.classes)))
            return np.empty(0, dtype=np.int64), shared
        count = len(support.classes)
        cells = np.unique(support.task_of_row * count + support.data.targets.astype(np.int64))
        starts = np.searchsorted(cells, np.arange(t + 1) * count)
        columns = np.arange(max(2, np.diff(starts).max()))
        return cells, support.classes[cells[np.minimum(starts[:-1, None] + columns, starts[1:, None] - 1)] % count]

    def _targets(self, part: Part, task: Array, support: Part, cells: Array) -> Array:
        y = part.data.targets
        if part.classes is None or support.classes is None:
            return (y - self.units.y_centre) / self.units.y_scale
        known = support.classes if self.classes is None else self.classes
        given = y.astype(np.int64)
        codes = pd.Index(known.astype(object)).get_indexer(pd.Index(part.classes.astype(object)))[given]
        if self.classes is None:
            place = pd.Index(cells).get_indexer(np.where(codes < 0, -1, task * len(known) + codes))
            codes = np.where(place < 0, -1, place - np.searchsorted(cells, task * len(known)))
        if (codes < 0).any():
            row = int(codes.argmin())
            where = "its support set" if self.classes is None else f"the classes seen in fit, {known.tolist()}"
            label = part.classes.tolist()[given[row]]
            raise ValueError(f"Task {support.name(task[row])} has the label {label!r}, which is not in {where}.")
        return codes
