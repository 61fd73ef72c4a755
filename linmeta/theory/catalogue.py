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
    return dict(sorted(found.items(), key=lambda item: _place(item[1])))


def _place(claim: Claim) -> tuple[str, bool, bool, bool]:
    """By family, with each paper's theorems first and linmeta's own results last."""
    family = claim.experiment.__module__.split(".")[2]
    return (
        family,
        claim.source.startswith("linmeta"),
        not claim.name.startswith("theorem"),
        not claim.name.startswith("corollary"),
    )
