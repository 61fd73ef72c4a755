"""The contract that a model meets, and the units in which it sees the data."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np

from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss, Objective
from linmeta.core.arrays import Array

Targets = Literal["values", "classes", "each task's classes"]
SMALL = 0.01  # subspaces that start near 0 grow towards the tasks; large ones often stick
_BLOCK = 2**18  # entries, which fit the processor's cache
_CONSTANT = 1e-11  # a column with so small a spread for its size varies only by rounding


class Units(NamedTuple):
    """The model sees ``(X - centre) / scale @ whitening``, and ``(y - y_centre) / y_scale`` in regression."""

    centre: Array | float = 0.0
    scale: Array | float = 1.0
    y_centre: float = 0.0
    y_scale: float = 1.0
    whitening: Array | None = None  # None stands for the identity
    constant: Array | None = None  # the reported parameters that give f = 1, if they stand for y_centre

    @property
    def origin(self) -> Array | float:
        """The reported parameters of a model whose own are all zero."""
        return 0.0 if self.constant is None else self.y_centre * self.constant

    def standardise(self, X: Array) -> None:
        """Turn the user's rows into the model's, in place."""
        for block in row_blocks(X):
            block -= self.centre
            block /= self.scale
            if self.whitening is not None:
                block[:] = block @ self.whitening


class Model(ABC):
    """A function f(x; w) with a loss. It holds no parameters: those are the meta-learner's.

    A subclass gives `architecture` and `loss_at`, and `linmeta.testing.check_model` tests them. The rest is optional.
    """

    @property
    def step_limit(self) -> float:
        """The longest step of a backtracking base learner that sets none."""
        return np.inf

    @property
    def targets(self) -> Targets:
        """What y holds: "values", "classes" that all tasks share, or "each task's classes"."""
        return "values"

    @abstractmethod
    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        """The model's sizes for such data, or a ValueError if it cannot take them."""

    @abstractmethod
    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        """Each task's loss at parameters of shape (..., size), with its gradient and Hessian product."""

    def objective(self, batch: Batch) -> Objective:
        """`loss_at` on one batch. Override it to keep work between the points of a descent."""
        return lambda W: self.loss_at(W, batch)

    def compiled(self, architecture: Architecture) -> Kernels | None:
        """The same loss for the compiled engine, if there is such a form."""
        return None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        latest = next(vars(base) for base in cls.__mro__ if {"loss_at", "objective", "compiled"} & set(vars(base)))
        if "compiled" not in latest:
            cls.compiled = Model.compiled  # type: ignore[method-assign]  # inherited kernels compute another loss

    def units(self, X: Array, y: Array) -> Units:
        """The standardisation that leaves the set of functions as it is."""
        return Units()

    def features(self, X: Array) -> Array:
        """What the back ends read, given standardised rows."""
        return X

    def initial(self, architecture: Architecture, count: int, rng: np.random.Generator) -> Array:
        """Random parameter vectors, as the rows of a basis or a single start."""
        return SMALL * rng.standard_normal((count, architecture.size))

    def in_user_units(self, W: Array, units: Units) -> Array:
        """Parameter vectors, along the last axis, as they are reported but for ``units.origin``."""
        return W


class ImageModel(Model):
    """A model whose rows are images. A subclass gives `image_architecture` and `loss_at`.

    ``batch.X`` holds each image flattened from (height, width, channels), with each channel standardised.
    """

    @property
    def transductive(self) -> bool:
        """Whether an image's scores depend on the other query images, which must then all be scored at once."""
        return False

    @abstractmethod
    def image_architecture(self, image: tuple[int, ...], n_classes: int) -> Architecture:
        """The model's sizes for images of this height, width and number of channels, or a ValueError."""

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        raise ValueError(f"{type(self).__name__} takes images, not rows of {n_features} features.")


def row_blocks(X: Array) -> list[Array]:
    """Views of X that are quick to work on, so that Ctrl-C is seen, and taller than wide."""
    height = max(_BLOCK // X.shape[1], X.shape[1])
    return [X[start : start + height] for start in range(0, len(X), height)]


def location_and_scale(values: Array, centred: bool) -> tuple[Array, Array]:
    """Each column's mean, or 0, and its root mean square about that. If that is 0, its size or 1."""
    size = np.maximum(values.max(axis=0), -values.min(axis=0))
    size = np.where(size > 0, size, 1.0)
    scaled = values / size  # so that no square overflows
    centre = scaled.mean(axis=0) * centred
    scaled -= centre
    spread = np.sqrt(np.einsum("i...,i...->...", scaled, scaled) / len(values))
    return centre * size, np.where(spread > _CONSTANT, spread, 1.0) * size


def check_two_classes(model: Model, n_classes: int) -> None:
    if n_classes != 2:
        raise ValueError(f"{model!r} needs exactly two classes, but y has {n_classes}. Softmax takes more.")
