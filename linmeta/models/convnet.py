"""The convolutional network."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from linmeta.backends.meta.model import Architecture, Batch, LocalLoss
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count
from linmeta.models.base import ImageModel, Targets
from linmeta.models.heads import PROTOTYPE_STEP_LIMIT, Distance, prototype_head, prototype_sharpness, softmax_loss
from linmeta.models.image_layers import (
    Convolution,
    Flatten,
    ImageArchitecture,
    NormalisedPooling,
    Rectifier,
    TransductivePooling,
)
from linmeta.models.layers import Dense, Layer, chain_loss

_ARRAYS_A_BLOCK = Convolution.n_weights + NormalisedPooling.n_weights
_KEPT = 4  # numbers for each output of a convolution: it and its gradient, and as much again after the pooling


@dataclass(frozen=True)
class ConvNet(ImageModel):
    r"""A convolutional classifier of images. With the defaults it is the MUSML paper's Conv4.

    A block is a 3 x 3 convolution that keeps the image's size, batch normalisation, ReLU, and 2 x 2 max pooling,
    which drops an odd last row or column. The last block's output, flattened, is the embedding :math:`z(x)`.

    The parameters of a block are its filters (9, channels, width), its biases, and the normalisation's scales and
    shifts. The biases have no effect, since the normalisation subtracts them again. The softmax head adds its
    weights and biases. `ANIL` adapts those, or under the prototype head the last block.

    Parameters
    ----------
    width : int
        The channels of every block.
    blocks : int
        Each halves the image, whose height and width must be at least ``2**blocks``.
    head : {"prototype", "softmax"}
        Class probabilities from the distances between :math:`z(x)` and the support set's class means, as in
        `Prototype`, or from a linear layer, for classes that all tasks share.
    distance : {"cosine", "euclidean"}
    sharpness : float, optional
        Of the prototype head, as in `Prototype`.
    statistics : {"support", "episode"}
        The images whose mean and variance normalise each channel: a task's support set, or its support and query
        sets together. With "episode" a prediction depends on the other images that are predicted with it.
    dtype : {"float64", "float32"}
        The precision of the blocks. The parameters, the head and the optimiser stay in float64.
    """

    width: int = 64
    blocks: int = 4
    head: Literal["prototype", "softmax"] = "prototype"
    distance: Distance = "cosine"
    sharpness: float | None = None
    statistics: Literal["support", "episode"] = "support"
    dtype: Literal["float64", "float32"] = "float64"

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_count("blocks", self.blocks)
        check_choice("head", self.head, ("prototype", "softmax"))
        prototype_sharpness(self.distance, self.sharpness)
        check_choice("statistics", self.statistics, ("support", "episode"))
        if self.dtype in (np.float32, np.float64):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        check_choice("dtype", self.dtype, ("float64", "float32"))

    @property
    def targets(self) -> Targets:
        return "classes" if self.head == "softmax" else "each task's classes"

    @property
    def step_limit(self) -> float:
        return PROTOTYPE_STEP_LIMIT if self.head == "prototype" else math.inf

    @property
    def transductive(self) -> bool:
        return self.statistics == "episode"

    def image_architecture(self, image: tuple[int, ...], n_classes: int) -> Architecture:
        height, breadth, channels = image
        if min(height, breadth) < 2**self.blocks:
            fitting = min(height, breadth).bit_length() - 1
            remedy = f"blocks={fitting} or larger images" if fitting else "larger images"
            raise ValueError(
                f"{self.blocks} blocks need images of at least {2**self.blocks} x {2**self.blocks} pixels, but these "
                f"are {height} x {breadth} with {channels} channel(s). Use {remedy}, with channels on the last axis."
            )
        width = int(self.width)
        shapes: list[tuple[int, ...]] = []
        outputs = 0
        for _ in range(self.blocks):
            shapes += [(9, channels, width), (1, width), (1, width), (1, width)]
            outputs += height * breadth * width
            height, breadth, channels = height // 2, breadth // 2, width
        if self.head == "softmax":
            shapes += [(height * breadth * width, n_classes), (1, n_classes)]
        activations = math.prod(image) + _KEPT * outputs * np.dtype(self.dtype).itemsize // 8
        top = 2 if self.head == "softmax" else _ARRAYS_A_BLOCK
        return ImageArchitecture(tuple(shapes), n_classes, activations, reads_support=True, last_layer=top, image=image)

    def initial(self, architecture: Architecture, count: int, rng: np.random.Generator) -> Array:
        """Rows whose mean has scales of 1, shifts of 0, and weights as if uniform within 1 / sqrt(inputs)."""
        parts = []
        for position, shape in enumerate(architecture.shapes):
            size = (count, math.prod(shape))
            role = ("weights", "biases", "scales", "shifts")[position % _ARRAYS_A_BLOCK]
            if role == "weights":
                parts.append(math.sqrt(count / math.prod(shape[:-1])) * rng.uniform(-1, 1, size))
            else:
                parts.append(np.full(size, float(role == "scales")))
        return np.concatenate(parts, axis=1)

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        xp = batch.xp
        assert isinstance(batch.architecture, ImageArchitecture)
        leading = np.broadcast_shapes(W.shape[:-1], batch.X.shape[:-2])

        def grouped(array: Array, axes: int) -> Array:
            """With one leading axis, which the passes over images need."""
            own = array.shape[-axes:]
            return xp.reshape(xp.broadcast_to(array, (*leading, *own)), (-1, *own))

        def ungrouped(array: Array) -> Array:
            return xp.reshape(array, (*leading, *array.shape[1:]))

        X = grouped(xp.asarray(batch.X, dtype=getattr(xp, self.dtype)), 2)
        images = xp.reshape(X, (*X.shape[:2], *batch.architecture.image))
        columns = (grouped(column, 2) for column in (batch.y, batch.weight, batch.in_support))
        loss = softmax_loss if self.head == "softmax" else prototype_head(self.distance, self.sharpness)
        local = chain_loss(grouped(W, 1), Batch(xp, batch.architecture, images, *columns), self._layers(), loss)
        return LocalLoss(
            ungrouped(local.value),
            lambda: ungrouped(local.gradient()),
            lambda U: ungrouped(local.hessian_product(grouped(U, 1))),
            ungrouped(local.scores),
        )

    def _layers(self) -> list[type[Layer]]:
        # ReLU commutes with max pooling, and after it has a quarter of the pixels to work on.
        block = [Convolution, TransductivePooling if self.transductive else NormalisedPooling, Rectifier]
        return [*block * self.blocks, Flatten, *([Dense] if self.head == "softmax" else [])]
