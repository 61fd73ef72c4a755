"""Meta-learning with shared subspaces: fast estimators, and checks of their theory by experiment."""

import lazy_loader

__version__ = "0.2.0"

# The names are listed in __init__.pyi. They load on first use, so that a script pays only for the libraries it needs.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import leaves out the subpackages, since linmeta.testing needs Hypothesis.
__all__ = [name for name in _names if name not in ("models", "testing")]
