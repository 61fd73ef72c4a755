"""Fully connected networks.

Their parameters are each layer's weights, (inputs, outputs) in C order, and then its biases. They act on the
standardised data.
"""

import itertools
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, Literal

import numpy as np

from linmeta.backends.meta import COSINE, SOFTMAX, SQUARED, Architecture
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.models.base import Model, Targets, Units, location_and_scale


@dataclass(frozen=True)
class _Network(Model):
    hidden: tuple[int, ...] = (40, 40)
    activation: Literal["relu", "tanh"] = "relu"

    def __post_init__(self) -> None:
        if np.ndim(self.hidden) != 1 or not all(isinstance(w, Integral) and w > 0 for w in list(self.hidden)):
            raise ValueError(f"hidden must be a tuple of positive layer widths; got {self.hidden!r}.")
        check_choice("activation", self.activation, ("relu", "tanh"))

    def _build(self, head: int, inputs: int, outputs: int, n_scores: int, sharpness: float = 0.0) -> Architecture:
        widths = (inputs, *map(int, self.hidden), outputs)
        size = sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(widths))
        return Architecture("network", head, size, n_scores, widths, self.activation == "tanh", sharpness)

    def units(self, X: Array, y: Array) -> Units:
        of_y = map(float, location_and_scale(y, True)) if self.targets == "values" else ()
        return Units(*location_and_scale(X, True), *of_y)

    def initial(self, architecture: Architecture, count: int, rng: np.random.Generator) -> Array:
        """Rows whose mean, where descent starts, is uniform within 1 / sqrt(inputs) in variance."""
        limits = [np.full((a + 1) * b, a**-0.5) for a, b in itertools.pairwise(architecture.widths)]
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
        head, outputs = (SQUARED, 1) if self.loss == "squared" else (SOFTMAX, n_classes)
        return self._build(head, n_features, outputs, outputs)


@dataclass(frozen=True)
class Prototype(_Network):
    r"""The cosine prototype classifier on a multilayer perceptron's embedding :math:`z(x)`.

    Class probabilities are :math:`\mathrm{softmax}_c(s \cos(z(x), \bar z_c))`, where :math:`\bar z_c` is the
    mean embedding of class c in the task's support set. Every task may have its own classes, and any number.

    Parameters
    ----------
    hidden : tuple of int
        The widths of the hidden layers.
    activation : {"relu", "tanh"}
    embedding : int
        The width of :math:`z`.
    sharpness : float
        :math:`s`.
    """

    hidden: tuple[int, ...] = (64,)
    embedding: int = 32
    sharpness: float = 10.0

    # Support rows are their own prototypes, so long steps lower their loss by tearing the embedding apart.
    step_limit: ClassVar[float] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("embedding", self.embedding, 2)
        check_number("sharpness", self.sharpness, above=True)

    @property
    def targets(self) -> Targets:
        return "each task's classes"

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        return self._build(COSINE, n_features, int(self.embedding), n_classes, float(self.sharpness))
