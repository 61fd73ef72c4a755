"""A hash of what an estimator, problem or metric would compute, the same in every process."""

import copyreg
import hashlib
import pickle
import sys
import weakref
from collections import deque
from enum import Enum
from functools import cached_property, reduce
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import ReduceMixin

from linmeta.experiments.generators import GLOBAL_GENERATORS
from linmeta.experiments.origins import SCALARS, digest_of_files, is_library, is_users, release_of, source_file
from linmeta.experiments.reach import Binding, closure_of, contents_of, reach_of

_PROTOCOL = 4  # fixed, so that a new Python's default changes no key
_PLAIN = {*SCALARS, bytes, tuple, type(None)}


class Fingerprint(NamedTuple):
    """A hash, and what keeps it from being complete: a way to reach code that cannot be known beforehand."""

    digest: str
    open_door: str | None


class UnhashableError(ValueError):
    """A captured value cannot be hashed."""


def fingerprint(value: Any, lenient: bool = False) -> Fingerprint:
    """Hash a value with all of the user's code and settings that it can reach, and the releases of the libraries.

    A captured value that cannot be pickled is an error, unless ``lenient``, when only its type counts. One that an
    importable module holds counts by that module's source.
    """
    hasher = _Hasher(lenient)
    hasher.walk(value)
    hasher.dump(sorted({release_of(name) for name in hasher.libraries}))
    return Fingerprint(hasher.hash.hexdigest(), hasher.open_door)


_compiled_from: weakref.WeakKeyDictionary[Dispatcher, str] = weakref.WeakKeyDictionary()


def refresh_compiled(value: Any) -> bool:
    """Recompile the user's numba functions in a value, if the globals that they were compiled with may have changed.

    numba freezes globals and callees into the machine code, and its disk cache does not notice when they change.
    Returns whether all are now current. A ufunc cannot be recompiled in place: only a worker builds it anew.
    """
    survey = _Hasher(lenient=True, skip_arrays=True)
    survey.walk(value)
    for dispatcher in survey.dispatchers:
        _refresh(dispatcher)
    return not survey.has_ufunc


def _refresh(dispatcher: Dispatcher) -> None:
    hasher = _Hasher(lenient=True)
    hasher.walk(dispatcher.py_func)
    if _compiled_from.get(dispatcher) != hasher.hash.hexdigest():
        _compiled_from[dispatcher] = hasher.hash.hexdigest()
        for callee in hasher.dispatchers:
            _refresh(callee)
        if reach_of(dispatcher.py_func).values or dispatcher.py_func.__closure__:
            dispatcher.recompile()


class _Hasher(pickle.Pickler):
    """Pickles into a hash. Functions, classes and modules get a number where they are met, and are hashed in turn."""

    def __init__(self, lenient: bool, skip_arrays: bool = False) -> None:
        self.hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=_PROTOCOL)
        self.fast = True  # no memo, so that equal strings and tuples hash equal whether or not they are one object
        self.lenient = lenient
        self.skip_arrays = skip_arrays
        self.met: dict[int, tuple[int, Any]] = {}  # holds each value, so that its id is not used again
        self.waiting: deque[tuple[Any, str | None]] = deque()
        self.namespaces: set[int] = set()
        self.libraries: set[str] = set()
        self.dispatchers: list[Dispatcher] = []
        self.has_ufunc = False  # of the user's own
        self.open_door: str | None = None
        self.label = ""  # of the part that is being hashed
        self.source: str | None = None  # the file that made this part, or "" if it need not be picklable

    def walk(self, value: Any) -> None:
        self._part("an argument", value, None)
        while self.waiting:
            definition, source = self.waiting.popleft()
            if isinstance(definition, ModuleType):
                self._namespace(vars(definition))
            elif isinstance(definition, type):
                self._class(definition, source)
            else:
                self._function(definition, source)

    def _part(self, label: str, value: Any, source: str | None) -> None:
        self.label = label
        self.source = source
        try:
            self.dump(value)
        except (RecursionError, pickle.PicklingError) as error:
            self._excuse(error)

    def _excuse(self, error: Exception) -> str:
        """What stands in for a value that cannot be pickled, if anything may."""
        if self.source is None and not self.lenient:
            raise UnhashableError(
                f"The store cannot tell when {self.label} changes ({error}). "
                "Pass version=, and change it when that does."
            ) from error
        return digest_of_files([Path(self.source)]) if self.source else ""

    def _namespace(self, namespace: dict[str, Any]) -> None:
        if id(namespace) not in self.namespaces:
            self.namespaces.add(id(namespace))
            for _, name, value in contents_of(namespace):
                self._part(name, (name, value), source_file(namespace) or "")

    def _class(self, kind: type, source: str | None) -> None:
        source = source_file(getattr(sys.modules.get(kind.__module__), "__dict__", {})) or source
        self._part(kind.__qualname__, (kind.__name__, type(kind), kind.__bases__), source)
        for name, value in sorted(vars(kind).items()):
            is_code = callable(value) or hasattr(type(value), "__get__")
            is_bookkeeping = name.startswith(("__", "_abc_")) and not is_code
            if not is_bookkeeping and not isinstance(value, MemberDescriptorType | GetSetDescriptorType):
                self._part(f"{name!r} of {kind.__qualname__}", (name, value), source)

    def _function(self, function: FunctionType, source: str | None) -> None:
        parts: dict[str, Any] = {"the code": (function.__name__, function.__code__), "an attribute": vars(function)}
        parts["a default"] = function.__defaults__, function.__kwdefaults__
        parts |= {repr(name): value for name, value in closure_of(function).items()}
        for name, value in parts.items():
            self._part(f"{name} of {function.__qualname__}", (name, value), source)
        if not is_users(function):
            self.libraries.add(function.__globals__["__name__"])
            return
        reach = reach_of(function)
        self.open_door = self.open_door or (reach.open_door and f"{function.__qualname__} uses {reach.open_door}")
        self.libraries.update(module.__name__ for module in reach.modules if not is_users(module))
        self.dump([(name, module.__name__) for _, name, module in reach.links])
        for owner, name, value in reach.values:
            self._part(f"{name!r} of {function.__qualname__}", (name, value), source_file(owner))
        self._part(f"a library's attribute in {function.__qualname__}", reach.patches, source)
        for namespace in reach.namespaces:
            self._namespace(namespace)

    def persistent_id(self, value: Any) -> Any:
        """What is hashed in place of a value, or None for the value itself."""
        kind = type(value)
        if kind in _PLAIN:
            return None
        if id(value) in self.met:  # this also ends cycles
            return self.met[id(value)][0]
        if id(value) in GLOBAL_GENERATORS:
            return f"the global generator of {GLOBAL_GENERATORS[id(value)]}"
        if kind is np.ndarray and self.skip_arrays and not value.dtype.hasobject:
            return "an array"
        is_definition = isinstance(value, FunctionType | type | ModuleType)
        if is_definition and (name := self._name_in_library(value)):
            return name
        if is_definition or kind in (list, dict) or (hasattr(value, "__dict__") and kind is not MethodType):
            self.met[id(value)] = len(self.met), value
        if is_definition:
            self.waiting.append((value, self.source))
            return self.met[id(value)][0]
        if kind in (set, frozenset):  # their order differs between processes
            return ("set", *sorted(value, key=_sort_key))
        return None

    def _name_in_library(self, definition: Any) -> str | None:
        """The name of a library's definition, unless the library made it at run time, perhaps from the user's."""
        if is_users(definition):
            return None
        if isinstance(definition, ModuleType):
            self.libraries.add(definition.__name__)
            return definition.__name__
        module, name = definition.__module__, definition.__qualname__
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
        has_code = not isinstance(definition, type) or any(
            isinstance(member, FunctionType) for member in vars(definition).values()
        )
        if has_code and not (found is definition and is_library(module)):
            return None
        self.libraries.add(module)
        return f"{module}.{name}"

    def reducer_override(self, value: Any) -> Any:
        """An object as its class and its state. The result is only hashed, and never loaded."""
        if value is tuple:
            return NotImplemented
        if (state := self._special_state(value)) is not None:
            return tuple, (type(value), state)
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL)
        except Exception as error:  # each library raises its own
            excuse = self._excuse(error)
            return tuple, (type(value), excuse, getattr(value, "__dict__", None), getattr(value, "__wrapped__", None))
        if isinstance(reduced, str):  # known by name, like a built-in function or the wrapper of lru_cache
            return tuple, (type(value), reduced, self._state_behind_name(value, reduced))
        # The items of a list or a dict come as iterators.
        return tuple, (*reduced[:3], *(items and list(items) for items in reduced[3:5]))

    def _state_behind_name(self, value: Any, name: str) -> Any:
        module = getattr(value, "__module__", None)
        if isinstance(value, np.ufunc) and not is_library(module):
            module = "scipy.special"  # whose functions name no module
            if getattr(sys.modules.get(module), name, None) is not value:
                return self._excuse(pickle.PicklingError("a ufunc hides its code"))
        if is_library(module):
            self.libraries.add(str(module))
            return module
        return getattr(value, "__wrapped__", getattr(value, "__dict__", None))

    def _special_state(self, value: Any) -> Any:
        """The state of what pickle refuses, or would record by name alone."""
        match value:
            case CodeType():
                arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_varnames
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments
            case Binding():
                return value.owner, value.name, value.value
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget, value.fset
            case cached_property():
                return value.func
            case staticmethod() | classmethod():
                return value.__func__
            case Enum():
                return value.name, value.value
            case MappingProxyType() | weakref.WeakValueDictionary():
                return dict(value)
            case weakref.WeakKeyDictionary():  # a cache, such as that of singledispatch
                return ()
            case Dispatcher():
                if is_users(value.py_func):
                    self.dispatchers.append(value)
                declared = [] if value._can_compile else value.signatures
                return value.py_func, value.targetoptions, repr((value.locals, declared))
            case ReduceMixin():  # numba's vectorize and guvectorize
                state = value._reduce_states()
                code = [part for part in state.values() if isinstance(part, FunctionType | ReduceMixin)]
                self.has_ufunc |= any(map(is_users, code))
                return code, state.get("signature"), state.get("frozen") and value.types
        return None


def _sort_key(item: Any) -> str:
    if type(item) in SCALARS:
        return repr(item)
    hasher = _Hasher(lenient=True)
    hasher.dump((getattr(item, "__qualname__", None), item))  # not walked, since a function may lead back to the set
    return hasher.hash.hexdigest()
