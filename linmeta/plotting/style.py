"""One colour, marker and line for each estimator, told apart with colour blindness and in grey."""

import zlib
from collections.abc import Iterable
from typing import Any

# Colours from the palettes of Okabe and Ito, and of Paul Tol.
_OURS = {
    "AltMinGD": ("#CC79A7", "s", "--"),
    "AltMinGDS": ("#56B4E9", "P", "--"),
    "AltMin": ("#0072B2", "o", "-"),
    "MoM": ("#D55E00", "v", ":"),
    "MoM2": ("#E69F00", "^", ":"),
    "BMGD": ("#009E73", "D", "-."),
    "VarPro": ("#332288", "X", "-."),
    "EmpiricalBayes": ("#000000", "*", "-"),
    "SubspaceMixture": ("#661100", "H", "-"),
}
_OTHERS = [
    ("#882255", "<", "-"),
    ("#117733", ">", "--"),
    ("#999933", "p", "-."),
    ("#44AA99", "h", ":"),
    ("#AA4499", "d", "-"),
    ("#666666", "x", "--"),
    ("#CC6677", "+", "-."),
    ("#6699CC", "1", ":"),
]
# Subspaces and starts have numbers, not names. They take the styles of these estimators, which differ most.
_NUMBERED = [_OURS[name] for name in ("AltMin", "MoM2", "BMGD", "AltMinGD", "VarPro", "MoM")] + _OTHERS
_PROPERTIES = ("color", "marker", "linestyle")

# What a theorem predicts is a thin grey line, so that it is not taken for an estimator.
PREDICTION: dict[str, Any] = {"color": "0.45", "linewidth": 1, "linestyle": (0, (6, 3))}


def styles(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """Line properties for each name. A name keeps its own from figure to figure, unless two names clash."""
    chosen: dict[Any, tuple[str, str, str]] = {}
    for name in sorted(set(names), key=str):
        start = zlib.crc32(str(name).encode()) % len(_OTHERS)
        own = _OURS.get(str(name).replace("-", ""))
        options = ([own] if own else []) + _OTHERS[start:] + _OTHERS[:start]
        chosen[name] = next((option for option in options if option not in chosen.values()), options[0])
    return {name: dict(zip(_PROPERTIES, own, strict=True)) for name, own in chosen.items()}


def numbered_style(number: int) -> dict[str, Any]:
    """Line properties for the subspace or start with this number."""
    return dict(zip(_PROPERTIES, _NUMBERED[number % len(_NUMBERED)], strict=True))


def restyled(style: dict[str, Any], **changes: object) -> dict[str, Any]:
    return style | changes
