"""Data generators, with their ground truth."""

import lazy_loader

# linmeta.parts is looked up here, and loads only when it is used.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["parts"])
