"""A hash of what an estimator, problem or metric would compute, the same in every process."""

import dis
import hashlib
import io
import pickle
import site
import sys
import sysconfig
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

import linmeta

_PACKAGE = Path(linmeta.__file__).parent
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def fingerprint(value: Any, lenient: bool = False) -> str:
    """Hash a value with the code, defaults, closures and globals of the user's functions and classes in it.

    Installed packages count by name and version. A captured value that cannot be pickled is an error, unless
    ``lenient``, when only its type counts.
    """
    return _Hasher([], lenient).part((_own_source(), linmeta.__version__, np.__version__, value), "an argument")


@cache
def _own_source() -> str:
    """The version alone would miss edits to a checkout."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


def _installed_as(module_name: str | None) -> tuple[str, str] | None:
    """A module's name and its package's version, unless it is the user's own code."""
    name = module_name or ""
    package = sys.modules.get(name.partition(".")[0])
    path = getattr(package, "__file__", None) or ""
    if package is linmeta or name in sys.builtin_module_names or (name != "__main__" and path.startswith(_INSTALLED)):
        return name, str(getattr(package, "__version__", ""))
    return None


def _is_library_wrapper(value: Any) -> bool:
    """A wrapper of the user's own may have state, so it is hashed like any object."""
    return callable(value) and hasattr(value, "__wrapped__") and _installed_as(type(value).__module__) is not None


def _names(code: CodeType) -> set[str]:
    """The names that code loads as globals, and those that it loads as attributes, with a leading dot."""
    loads = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    own = {step.argval if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else f".{step.argval}" for step in loads}
    return own.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


class UnhashableError(ValueError):
    """A captured value cannot be hashed."""


class _Hasher(pickle.Pickler):
    def __init__(self, open_definitions: list[Any], lenient: bool) -> None:
        self.buffer, self.open_definitions, self.lenient = io.BytesIO(), open_definitions, lenient
        super().__init__(self.buffer, protocol=4)
        self.fast = True  # no memo, so that equal values hash equal whether or not they are one object

    def digest(self, value: Any) -> str:
        self.dump(value)
        return hashlib.sha256(self.buffer.getvalue()).hexdigest()

    def part(self, value: Any, name: str = "a value") -> str:
        try:
            return _Hasher(self.open_definitions, self.lenient).digest(value)
        except UnhashableError:
            raise
        except (TypeError, ValueError, AttributeError, RecursionError, pickle.PicklingError) as error:
            if self.lenient:
                return type(value).__name__
            raise UnhashableError(
                f"The store cannot tell when {name} changes ({error}). Pass version=, and change it when that does."
            ) from error

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # their order differs between processes
            return repr(sorted(map(self.part, value)))
        if isinstance(value, CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_exceptiontable
            return self.part((value.co_code, value.co_consts, value.co_names, shape))
        if isinstance(value, ModuleType):
            return repr(_installed_as(value.__name__) or value.__name__)
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, property | cached_property):
            return self.part([getattr(value, part, None) for part in ("fget", "fset", "func")])
        if isinstance(value, classmethod) or _is_library_wrapper(value):
            return self.part((type(value), value.__wrapped__))  # staticmethod, numba, lru_cache and the like
        return None

    def _definition(self, value: Any) -> str:
        name = value.__qualname__
        origin = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
        installed = _installed_as(origin)
        if any(value is other for other in self.open_definitions) or (
            installed and not getattr(value, "__closure__", None)
        ):
            return repr((installed, name))
        self.open_definitions.append(value)
        try:
            if isinstance(value, type):
                parts = {k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc_")) or callable(v)}
                parts = {k: v for k, v in parts.items() if type(v).__name__ != "member_descriptor"}
                parts["its bases"] = value.__bases__
            else:
                parts = {"its code": value.__code__, "its defaults": (value.__defaults__, value.__kwdefaults__)}
                parts |= {"its attributes": vars(value)} | ({} if installed else _globals(value))
                parts |= dict(zip(value.__code__.co_freevars, map(_contents, value.__closure__ or ()), strict=True))
            return self.part([(key, self.part(parts[key], f"{key!r} of {name}")) for key in sorted(parts)])
        finally:
            self.open_definitions.pop()


def _globals(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the attributes that it may take from the user's own modules."""
    names = _names(function.__code__)
    used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, module in list(used.items()):
        if isinstance(module, ModuleType) and not _installed_as(module.__name__):
            used |= {f"{name}.{key}": value for key, value in vars(module).items() if f".{key}" in names}
    return used


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
