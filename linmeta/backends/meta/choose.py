"""Picks the engine for a model, an adaptation and a device."""

from typing import TypeGuard

from linmeta.backends.array.meta.adaptations import GradientDescent, LastLayerDescent, StartDescent, SubspaceDescent
from linmeta.backends.array.meta.engine import BatchedEngine
from linmeta.backends.devices import HOST, Device
from linmeta.backends.meta.adaptation import Adaptation
from linmeta.backends.meta.engine import Engine, Rows
from linmeta.backends.meta.model import Architecture, Differentiable


def make_engine(
    model: Differentiable, architecture: Architecture, adaptation: Adaptation, rows: Rows, device: Device | None
) -> Engine:
    """With no device, the compiled engine takes what it knows. All else runs on arrays."""
    if device is None and _is_built_in(adaptation) and (kernels := model.compiled(architecture)):
        from linmeta.backends.cpu.meta.engine import CompiledEngine  # numba is slow to import

        return CompiledEngine(kernels, architecture, adaptation, rows)
    return BatchedEngine(model, architecture, adaptation, rows, device or HOST)


def _is_built_in(adaptation: Adaptation) -> TypeGuard[GradientDescent]:
    return type(adaptation) in (SubspaceDescent, StartDescent, LastLayerDescent)  # a subclass may descend otherwise
