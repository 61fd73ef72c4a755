"""Picks the back end for a model and a device."""

from linmeta.backends.array.meta.engine import BatchedEngine
from linmeta.backends.devices import HOST, Device
from linmeta.backends.meta import Architecture, Engine, Rows


def make_engine(model: Architecture, rows: Rows, device: Device | None) -> Engine:
    """With no device a built-in model is compiled, and a user's NumPy functions run batched on the host."""
    if model.body == "custom" and device not in (None, HOST):
        raise ValueError("A Custom model is NumPy code and cannot run on a GPU: use device='cpu'.")
    if device is not None or model.body == "custom":
        return BatchedEngine(model, rows, device or HOST)
    from linmeta.backends.cpu.meta.engine import CompiledEngine

    return CompiledEngine(model, rows)
