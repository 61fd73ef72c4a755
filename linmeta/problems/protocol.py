"""What a problem is to a sweep: it draws a sample, fits a method to it, and scores the fit."""

import dataclasses
import inspect
from collections.abc import Mapping
from numbers import Real
from typing import Any, Protocol, TypeVar, runtime_checkable

from linmeta.problems.method import Method

Sample = TypeVar("Sample")
Fit = TypeVar("Fit")

_HOLDERS = "inner", "parts"  # the fields whose own fields count as the problem's


@runtime_checkable
class Problem(Protocol[Sample, Fit]):
    """A dataclass with these three methods. It need not inherit from this class.

    Its fields are the columns of a table, and `sweep` can vary each. So it can those of the dataclasses in a field
    named ``inner`` or ``parts``. The attributes below are optional.

    Attributes
    ----------
    limit : float
        The least error that any method can reach, or NaN if it is not known.
    limit_name, error_name : str
        For the labels of plots.
    ceiling : float
        The value at which the scores saturate. By default they have none.
    nbytes : int
        The memory that a sample takes, so that a sweep runs no more trials at once than fit.
    """

    def sample(self, seed: int) -> Sample:
        """Draw the data with its truth. The same seed gives the same sample."""

    def fit(self, method: Method, sample: Sample) -> Fit:
        """Call the method on the part of the sample that it may see."""

    def score(self, fit: Fit, sample: Sample) -> Mapping[str, float]:
        """The columns of a trial's row. One is ``error``, for which less is better."""


class SubspaceProblem(Protocol):
    """The short form of a `Problem`: a dataclass whose samples have ``X``, ``y`` and a true ``basis`` of rank r."""

    @property
    def r(self) -> int: ...

    def sample(self, seed: int) -> Any: ...


def scores_itself(problem: object) -> bool:
    """Whether it is a `Problem` in full. An isinstance check of the protocol would take as long as a small fit."""
    return callable(getattr(problem, "fit", None)) and callable(getattr(problem, "score", None))


def require_problem(problem: object) -> None:
    """Refuse what is no problem before anything is drawn from it."""
    is_scored = scores_itself(problem) or hasattr(problem, "r")
    if not (is_dataclass_instance(problem) and is_scored and _takes_seed_first(getattr(problem, "sample", None))):
        got = f"the class {problem.__name__}" if isinstance(problem, type) else type(problem).__name__
        raise ValueError(
            "problem must be a LinearProblem, a Problem, or a dataclass with a rank r and a method sample(seed); "
            f"got {got}. A source of episodes goes inside FewShot."
        )


def is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _takes_seed_first(sample: Any) -> bool:
    try:
        signature = inspect.signature(sample)
        first = next(iter(signature.bind(0).arguments))
    except TypeError:
        return False
    return first == "seed" or "seed" not in signature.parameters


def fields_of(problem: Any) -> dict[str, Any]:
    """A problem's fields, and those of its ``inner`` and its ``parts``, which themselves go by their classes' names."""
    fields = {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)}
    for holder in _HOLDERS:
        if members := _members(fields.get(holder)):
            fields[holder] = " + ".join(type(member).__name__ for member in members)
            for member in members:
                fields |= {_column(name, holder, problem): value for name, value in fields_of(member).items()}
    return fields


def with_fields(problem: Any, changes: Mapping[str, Any]) -> Any:
    """A copy with other values for some of `fields_of`. Other names are passed over."""
    own = {field.name: changes[field.name] for field in dataclasses.fields(problem) if field.name in changes}

    def changed(member: Any, holder: str) -> Any:
        columns = {name: _column(name, holder, problem) for name in fields_of(member)}
        wanted = {name: changes[column] for name, column in columns.items() if column in changes}
        return with_fields(member, wanted) if wanted else member

    for holder in problem.__dataclass_fields__.keys() & _HOLDERS:
        held = own.get(holder, getattr(problem, holder))
        members = [changed(member, holder) for member in _members(held)]
        if any(new is not old for new, old in zip(members, _members(held), strict=True)):
            own[holder] = members[0] if is_dataclass_instance(held) else tuple(members)
    return dataclasses.replace(problem, **own)


def _members(held: object) -> list[Any]:
    """The dataclasses in a field that holds one or several."""
    members = list(held) if isinstance(held, list | tuple) else [held]
    return members if all(map(is_dataclass_instance, members)) else []


def _column(name: str, holder: str, outer: Any) -> str:
    is_taken = name == "seed" or name in outer.__dataclass_fields__  # a store records the sweep's own seed
    return f"{holder}_{name}" if is_taken else name


def limit_of(problem: Any) -> float | None:
    """A limit holds for the samples of the class that states it, so a subclass that draws its own has none."""
    for ancestor in type(problem).__mro__:
        if "limit" in vars(ancestor):
            return float(limit) if isinstance(limit := problem.limit, Real) else None
        if vars(ancestor).keys() & {"sample", "draw_vectors"}:
            break
    return None
