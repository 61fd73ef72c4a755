"""The claims that come with linmeta."""

import pkgutil
from importlib import import_module

import linmeta.theory
from linmeta.theory.claim import Claim


def claims() -> dict[str, Claim]:
    """Every built-in `Claim`, by name."""
    found: dict[str, Claim] = {}
    for module in pkgutil.walk_packages(linmeta.theory.__path__, "linmeta.theory."):
        found |= {own.name: own for own in vars(import_module(module.name)).values() if isinstance(own, Claim)}
    return found
