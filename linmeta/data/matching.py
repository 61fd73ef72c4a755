"""Finds task labels among those of a fit, whatever type they are held in."""

import datetime
from collections.abc import Hashable
from numbers import Number

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array


def find_labels(labels: pd.Index, known: pd.Index) -> Array:
    """Each label's position among the known ones, or -1. Labels of another type than theirs are refused."""
    labels, known = _comparable(labels), _comparable(known)
    if labels.dtype != known.dtype and np.float32 in (labels.dtype, known.dtype):
        labels, known = _as_printed(labels), _as_printed(known)
    if labels.dtype != known.dtype or labels.dtype == object:
        _check_kinds(labels, known)
    return np.asarray(known.get_indexer(labels))


def _check_kinds(labels: pd.Index, known: pd.Index) -> None:
    """Refuse labels that would be taken for new tasks only because of their type."""
    given_kinds, known_kinds = _kinds(labels), _kinds(known)
    foreign = [label for kind, label in given_kinds.items() if kind not in known_kinds]
    if not foreign:
        return
    if len(foreign) < len(given_kinds):  # as in [3, "new"]: the caller knows the right type
        unknown = labels[known.get_indexer(labels) < 0]
        intended = not unknown.map(str).isin(known.map(str)).any()
    else:  # one word, such as "new", cannot be a number or a date in disguise
        is_word = isinstance(foreign[0], str) and not any(map(str.isdigit, foreign[0]))
        intended = len(labels) == 1 and is_word and known.dtype.kind in "iufM"
    if not intended:
        kind, example = next(iter(known_kinds.items()))
        raise ValueError(
            f"The task label {foreign[0]!r} is {_kind(foreign[0])}, but those seen before are like {example!r}, "
            f"which is {kind}. Convert them to one type."
        )


def _comparable(labels: pd.Index) -> pd.Index:
    """With the type that the labels share: days and times become pandas' own, however they were held."""
    if labels.dtype != object:
        return labels
    return pd.DatetimeIndex(labels) if labels.inferred_type == "date" else labels.infer_objects()


def _as_printed(labels: pd.Index) -> pd.Index:
    """With the float32 label 0.1 as the float64 0.1, and not as 0.10000000149."""
    return pd.Index(labels.to_numpy().astype(str).astype(np.float64)) if labels.dtype == np.float32 else labels


def _kinds(labels: pd.Index) -> dict[str, Hashable]:
    """An example of each kind of label."""
    return {_kind(label): label for label in (labels if labels.dtype == object else labels[:1]).tolist()}


def _kind(label: Hashable) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_kind, label))})"
    if isinstance(label, bool | np.bool_):
        return "a truth value"
    if isinstance(label, Number):
        return "a number"
    if isinstance(label, str):
        return "text"
    if isinstance(label, datetime.date):
        return "a date" if getattr(label, "tzinfo", None) is None else "a date with a time zone"
    return f"of type {type(label).__name__}"
