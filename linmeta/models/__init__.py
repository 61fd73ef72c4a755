"""Models for the meta-learners, each with its derivatives written by hand, and the parts to write another."""

from linmeta.backends.meta.model import Architecture, Batch, LocalLoss
from linmeta.models.base import ImageModel, Model
from linmeta.models.convnet import ConvNet
from linmeta.models.custom import Custom, check_derivatives
from linmeta.models.exp_sine import ExpSine
from linmeta.models.heads import (
    Head,
    euclidean_prototype_loss,
    logistic_loss,
    prototype_loss,
    softmax_loss,
    squared_error,
)
from linmeta.models.linear import Linear, Logistic, Softmax
from linmeta.models.networks import MLP, Prototype

__all__ = [
    "MLP", "Architecture", "Batch", "ConvNet", "Custom", "ExpSine", "Head", "ImageModel", "Linear", "LocalLoss",
    "Logistic", "Model", "Prototype", "Softmax", "check_derivatives", "euclidean_prototype_loss", "logistic_loss",
    "prototype_loss", "softmax_loss", "squared_error",
]  # fmt: skip
