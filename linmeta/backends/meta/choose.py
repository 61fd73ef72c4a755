"""Picks the engine for a model, an adaptation and a device."""

from linmeta.backends.array.meta.adaptations import StartDescent, SubspaceDescent
from linmeta.backends.array.meta.engine import BatchedEngine
from linmeta.backends.devices import HOST, Device
from linmeta.backends.meta.adaptation import Adaptation
from linmeta.backends.meta.engine import Engine, Rows
from linmeta.backends.meta.model import Architecture, Differentiable


def make_engine(
    model: Differentiable, architecture: Architecture, adaptation: Adaptation, rows: Rows, device: Device | None
) -> Engine:
    """With no device, the compiled engine takes what it knows. All else runs on arrays."""
    known = type(adaptation) in (SubspaceDescent, StartDescent) and not adaptation.preconditioner  # type: ignore
    # a subclass may descend in another way
    if device is None and known and (kernels := model.compiled(architecture)):
        from linmeta.backends.cpu.meta.engine import CompiledEngine  # numba is slow to import

        return CompiledEngine(kernels, architecture, adaptation, rows)
    return BatchedEngine(model, architecture, adaptation, rows, device or HOST)
