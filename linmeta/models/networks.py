"""Fully connected networks.

Their parameters are each layer's weights, (inputs, outputs) in C order, and then its biases. They act on the
standardised data.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np

from linmeta.backends.meta.constants import COSINE, SOFTMAX, SQUARED
from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count
from linmeta.models.base import Model, Targets, Units, location_and_scale
from linmeta.models.dense import dense_architecture, dense_kernels, dense_loss
from linmeta.models.heads import (
    PROTOTYPE_STEP_LIMIT,
    Distance,
    prototype_head,
    prototype_sharpness,
    softmax_loss,
    squared_error,
)


@dataclass(frozen=True)
class _Network(Model):
    hidden: tuple[int, ...] = (40, 40)
    activation: Literal["relu", "tanh"] = "relu"

    def __post_init__(self) -> None:
        if np.ndim(self.hidden) != 1 or not all(isinstance(w, Integral) and w > 0 for w in list(self.hidden)):
            raise ValueError(f"hidden must be a tuple of positive layer widths; got {self.hidden!r}.")
        check_choice("activation", self.activation, ("relu", "tanh"))

    def units(self, X: Array, y: Array) -> Units:
        of_y = map(float, location_and_scale(y, True)) if self.targets == "values" else ()
        return Units(*location_and_scale(X, True), *of_y)

    def initial(self, architecture: Architecture, count: int, rng: np.random.Generator) -> Array:
        """Rows whose mean, where descent starts, is uniform within 1 / sqrt(inputs) in variance."""
        limits = [np.full((a + 1) * b, a**-0.5) for a, b in architecture.shapes[::2]]
        return np.sqrt(count) * np.concatenate(limits) * rng.uniform(-1, 1, (count, architecture.size))


@dataclass(frozen=True)
class MLP(_Network):
    """A multilayer perceptron.

    Parameters
    ----------
    hidden : tuple of int
        The widths of the hidden layers.
    activation : {"relu", "tanh"}
    loss : {"squared", "softmax"}
        Regression with one output, or classification with an output for each class.
    """

    loss: Literal["squared", "softmax"] = "squared"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("loss", self.loss, ("squared", "softmax"))

    @property
    def targets(self) -> Targets:
        return "values" if self.loss == "squared" else "classes"

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        outputs = 1 if self.loss == "squared" else n_classes
        return dense_architecture((n_features, *map(int, self.hidden), outputs), outputs)

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        loss = squared_error if self.loss == "squared" else softmax_loss
        return dense_loss(W, batch, loss, self.activation == "tanh")

    def compiled(self, architecture: Architecture) -> Kernels:
        return dense_kernels(architecture, SQUARED if self.loss == "squared" else SOFTMAX, self.activation == "tanh")


@dataclass(frozen=True)
class Prototype(_Network):
    r"""The prototype classifier on a multilayer perceptron's embedding :math:`z(x)`.

    Class probabilities are :math:`\mathrm{softmax}_c(s \cos(z(x), \bar z_c))`, where :math:`\bar z_c` is the
    mean embedding of class c in the task's support set. Every task may have its own classes, and any number.

    Parameters
    ----------
    hidden : tuple of int
        The widths of the hidden layers.
    activation : {"relu", "tanh"}
    embedding : int
        The width of :math:`z`.
    sharpness : float, optional
        :math:`s`: by default 10 with cosines, and 1 with Euclidean distances.
    distance : {"cosine", "euclidean"}
        "euclidean" puts :math:`-\|z(x) - \bar z_c\|^2` in place of the cosine, as Snell, Swersky and Zemel (2017) do.
    """

    hidden: tuple[int, ...] = (64,)
    embedding: int = 32
    sharpness: float | None = None
    distance: Distance = "cosine"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("embedding", self.embedding, 2)
        prototype_sharpness(self.distance, self.sharpness)

    @property
    def step_limit(self) -> float:
        return PROTOTYPE_STEP_LIMIT

    @property
    def targets(self) -> Targets:
        return "each task's classes"

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        widths = (n_features, *map(int, self.hidden), int(self.embedding))
        return dense_architecture(widths, n_classes, reads_support=True)

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        return dense_loss(W, batch, prototype_head(self.distance, self.sharpness), self.activation == "tanh")

    def compiled(self, architecture: Architecture) -> Kernels | None:
        if self.distance != "cosine":
            return None
        sharpness = prototype_sharpness(self.distance, self.sharpness)
        return dense_kernels(architecture, COSINE, self.activation == "tanh", sharpness)
