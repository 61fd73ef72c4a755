"""The keys under which a store keeps the rows of a sweep's cells."""

import uuid
import warnings

from sklearn.base import clone

from linmeta.experiments.fingerprint import Fingerprint, fingerprint
from linmeta.experiments.grid import Cell
from linmeta.experiments.origins import linmeta_release, stated_version

_NUMERICAL_LIBRARIES = "numpy", "scipy", "numba", "sklearn"  # what linmeta's own results rest on


def keyed_by_content(cells: list[Cell], shared: object, lenient: bool) -> list[Cell]:
    """The cells with keys that change whenever their results might."""
    prints: dict[int, Fingerprint] = {}

    def print_of(value: object) -> Fingerprint:
        if id(value) not in prints:  # what runs is a clone, which has no fitted state
            prints[id(value)] = fingerprint(clone(value) if hasattr(value, "get_params") else value, lenient)
        return prints[id(value)]

    common = fingerprint((shared, linmeta_release(), [stated_version(name) for name in _NUMERICAL_LIBRARIES]), lenient)
    this_call = uuid.uuid4().hex
    open_doors = set()
    keyed = []
    for cell in cells:
        parameters = fingerprint(sorted({**cell.method.parameters, **cell.scoring.settings}.items()), lenient)
        parts = common, print_of(cell.method.estimator), print_of(cell.problem), parameters
        doors = {part.open_door for part in parts if part.open_door}
        open_doors |= doors
        key = fingerprint((*(part.digest for part in parts), this_call if doors else None)).digest
        keyed.append(cell._replace(key=key))
    for door in sorted(open_doors):
        warnings.warn(
            f"{door}, so the store cannot tell which code it runs. Its rows are stored, but computed again each time. "
            "To reuse them, name that code in an import statement or pass it as an argument.",
            stacklevel=3,
        )
    return keyed
