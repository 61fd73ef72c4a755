"""Small models for MUSML and its baselines. Their derivatives are written by hand."""

from linmeta.models.base import Model
from linmeta.models.custom import Custom, check_derivatives
from linmeta.models.exp_sine import ExpSine
from linmeta.models.linear import Linear, Logistic, Softmax
from linmeta.models.networks import MLP, Prototype

__all__ = ["MLP", "Custom", "ExpSine", "Linear", "Logistic", "Model", "Prototype", "Softmax", "check_derivatives"]
