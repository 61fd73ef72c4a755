"""Carries the user's code to a worker as the caller holds it in memory, whatever the files say.

A worker gets an empty shell of each of the user's modules, filled with the names that the code can reach.
Libraries travel by name, and must have the same version at both ends.
"""

import io
import pickle
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from numba.core.serialize import ReduceMixin

import linmeta
from linmeta.experiments import origins
from linmeta.experiments.fingerprint import fingerprint
from linmeta.experiments.generators import GLOBAL_GENERATORS, global_generator
from linmeta.experiments.origins import SCALARS, is_library, is_users, source_file
from linmeta.experiments.reach import Binding, closure_of, contents_of, reach_of

_FUNCTION_ATTRIBUTES = "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __dict__"
_MODULE_ATTRIBUTES = "__name__", "__package__", "__file__"
_CACHE_WRAPPER = type(cache(len))
_MADE_AFRESH: dict[type, Callable[[], Any]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.local: threading.local,
    weakref.WeakKeyDictionary: weakref.WeakKeyDictionary,
}


class ShippingError(ValueError):
    """The workers cannot be given the code that the caller holds."""


@dataclass(frozen=True)
class Shipment:
    """A pickled value, with the libraries that it needs."""

    name: str
    content: bytes
    versions: dict[str, str]
    linmeta_source: str


def pack(value: Any, patches: list[Binding]) -> Shipment:
    """A value with all of the user's code that it reaches, and their patches to libraries."""
    try:
        return _Packer(careful=False).pack(value, patches)
    except Exception:  # finding the values to blame costs a second pickling of each
        try:
            return _Packer(careful=True).pack(value, patches)
        except Exception as error:
            raise ShippingError(f"The sweep cannot be sent to workers ({error}).") from error


@dataclass(frozen=True, eq=False)
class _Call:
    """Loads as the result of a call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Packer(cloudpickle.Pickler):
    def __init__(self, careful: bool) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.careful = careful
        self.shells: dict[int, _Call] = {}
        self.packages: set[str] = set()
        self.has_open_door = False

    def pack(self, value: Any, patches: list[Binding]) -> Shipment:
        self.dump((_Call(_assign, (None, patches)), value))
        everything = sys.modules.copy().values() if self.has_open_door else ()
        self.dump([module for module in everything if is_users(module)])
        versions = {package: origins.stated_version(package) for package in self.packages - {"linmeta"}}
        source = origins.linmeta_source(origins.reloads())
        return Shipment(uuid.uuid4().hex, self.buffer.getvalue(), versions, source)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _Call:
            return value.function, value.arguments
        if kind in _MADE_AFRESH:
            return _MADE_AFRESH[kind], ()
        if id(value) in GLOBAL_GENERATORS:
            return global_generator, (GLOBAL_GENERATORS[id(value)],)
        if is_users(value):
            if isinstance(value, ModuleType):
                return _same, (self._shell(vars(value)),), self._contents(vars(value)), None, None, _assign
            return self._function(value) if isinstance(value, FunctionType) else self._class(value)
        if kind is _CACHE_WRAPPER and not is_library(value.__module__):
            return _make_cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ReduceMixin):
            return self._compiled(value)
        if isinstance(value, ModuleType):
            self.packages.add(value.__name__.partition(".")[0])
        elif isinstance(value, FunctionType | type):
            if not is_library(value.__module__):  # a library's decorator around the user's function
                return self._by_value(value)
            self.packages.add(value.__module__.partition(".")[0])
        return super().reducer_override(value)

    def _by_value(self, definition: Any) -> Any:
        module = sys.modules.get(definition.__module__)
        if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(definition)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(definition)
        finally:
            cloudpickle.unregister_pickle_by_value(module)

    def _class(self, kind: type) -> Any:
        make, arguments, *rest = self._by_value(kind)
        hooks = [(base, "__init_subclass__") for base in kind.__mro__[1:] if is_users(base)]
        hooks += [(meta, name) for meta in type(kind).__mro__ if is_users(meta) for name in ("__new__", "__init__")]
        return _make_class, (make, arguments, hooks), *rest

    def _function(self, function: FunctionType) -> Any:
        reach = reach_of(function)
        self.has_open_door |= reach.open_door is not None
        self.packages.update(module.__name__.partition(".")[0] for module in reach.modules if not is_users(module))
        bindings = [Binding(self._shell(owner), name, self._passed(module)) for owner, name, module in reach.links]
        bindings += [self._named(binding) for binding in reach.values]
        bindings += [binding for namespace in reach.namespaces for binding in self._contents(namespace)]
        bindings += reach.patches
        bindings += [Binding(None, name, getattr(function, name)) for name in _FUNCTION_ATTRIBUTES.split()]
        # The cells go first and empty, so that functions which share one still do, and may refer to themselves.
        cells = dict(zip(function.__code__.co_freevars, map(self._cell, function.__closure__ or ()), strict=True))
        bindings += [Binding(cells[name], "cell_contents", value) for name, value in closure_of(function).items()]
        modules = [self._passed(module) for module in reach.modules]
        if linmeta in modules or any(binding.value is linmeta for binding in reach.values):
            # Its names load on first use, which would count in a trial's time and come after the runner's settings.
            modules.append(import_module("linmeta.linear.base"))
        arguments = function.__code__, self._shell(function.__globals__), tuple(cells.values()), modules
        return _make_function, arguments, bindings, None, None, _assign

    def _compiled(self, compiled: Any) -> Any:
        """numba would pickle the Python function by name, and reuse machine code with outdated globals in it."""
        state = compiled._reduce_states()
        if "uuid" in state:
            state["uuid"] = fingerprint(compiled, lenient=True).digest
        return partial(compiled._reduce_class()._rebuild, **state), ()

    def _cell(self, cell: CellType) -> _Call:
        return self.shells.setdefault(id(cell), _Call(CellType, ()))

    def _passed(self, module: ModuleType) -> Any:
        return self._shell(vars(module)) if is_users(module) else module

    def _shell(self, namespace: dict[str, Any]) -> _Call:
        if id(namespace) not in self.shells:
            name = namespace.get("__name__", "")
            attributes = {key: namespace[key] for key in _MODULE_ATTRIBUTES if key in namespace}
            if "__path__" in namespace:
                attributes["__path__"] = list(namespace["__path__"])
            is_imported = getattr(sys.modules.get(name), "__dict__", None) is namespace
            package = sys.modules.get(name.rpartition(".")[0]) if is_imported else None
            outline = _outline(namespace) if source_file(namespace) else {}
            arguments = attributes, is_imported, outline, package and self._passed(package)
            self.shells[id(namespace)] = _Call(_make_shell, arguments)
        return self.shells[id(namespace)]

    def _named(self, binding: Binding) -> Binding:
        namespace, name, value = binding
        if self.careful and not _can_pickle(value):
            if not source_file(namespace):
                raise pickle.PicklingError(f"{name!r} cannot be pickled")
            value = _Call(_from_file, (namespace["__name__"], _outline(namespace), name))
        return Binding(self._shell(namespace), name, value)

    def _contents(self, namespace: dict[str, Any]) -> list[Binding]:
        contents = [binding for binding in contents_of(namespace) if not self.careful or _can_pickle(binding.value)]
        return [Binding(self._shell(namespace), name, value) for _, name, value in contents]


class _Probe(_Packer):
    """Pickles a value without the globals and modules that it leads to, which answer for themselves."""

    def _named(self, binding: Binding) -> Binding:
        return Binding(None, binding.name, None)

    def _contents(self, namespace: dict[str, Any]) -> list[Binding]:
        return []


def _can_pickle(value: Any) -> bool:
    try:
        _Probe(careful=False).dump(value)
    except Exception:  # each library raises its own
        return False
    return True


def _outline(namespace: dict[str, Any]) -> dict[str, Any]:
    """A module's names, with the settings and the code that show whether its file still agrees with it."""

    def sketch(value: Any) -> Any:
        if isinstance(value, FunctionType):
            return value.__code__.co_code, repr([own for own in value.__code__.co_consts if type(own) in SCALARS])
        if isinstance(value, type) and is_users(value):
            return {name: sketch(own) for name, own in vars(value).items() if isinstance(own, FunctionType)}
        return repr(value) if type(value) in SCALARS else None

    return {name: sketch(value) for _, name, value in contents_of(namespace)}


# The rest runs on the worker.

_MISSING = object()
_patched: list[Binding] = []  # the libraries' own values
_files: dict[str, ModuleType] = {}  # the user's modules as their files make them


def unpack(shipment: Shipment) -> Any:
    """The value in a shipment. It replaces all that an earlier one left in this process."""
    while _patched:
        owner, name, value = _patched.pop()
        delattr(owner, name) if value is _MISSING else setattr(owner, name, value)
    _files.clear()
    _take_users_modules()
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()  # or a class would keep attributes since deleted
    invalidate_caches()
    if shipment.linmeta_source != origins.linmeta_source(origins.reloads()):
        raise ShippingError(
            "A worker has another linmeta than this process. Install the same on every machine, and restart Python "
            "after changing it."
        )
    try:
        unpickler = pickle.Unpickler(io.BytesIO(shipment.content))
        _, value = unpickler.load()
        unpickler.load()
    except Exception as error:
        raise ShippingError(f"A worker cannot rebuild the sweep ({type(error).__name__}: {error}).") from error
    for package, version in shipment.versions.items():
        if (found := origins.stated_version(package)) != version and found and version:
            raise ShippingError(
                f"A worker has {package} {found}, and this process {version}. Install the same on every machine, and "
                "restart Python after an upgrade."
            )
    return value


def _take_users_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if not is_library(name) and not name.endswith("main__")]
    return {name: sys.modules.pop(name) for name in names if is_users(sys.modules[name])}


@contextmanager
def _without_shells() -> Iterator[None]:
    shells = _take_users_modules()
    sys.modules.update(_files)
    try:
        yield
    finally:
        _files.update(_take_users_modules())
        sys.modules.update(shells)


def _from_file(module_name: str, outline: dict[str, Any], name: str) -> Any:
    """A value that was not sent, such as an open C library, made again by importing its module."""
    if name not in outline:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    with _without_shells():
        module = import_module(module_name)
    found = _outline(vars(module))
    if changed := [key for key, sketch in outline.items() if sketch is not None and found.get(key) != sketch]:
        raise ImportError(
            f"{module_name}.{name} must be imported on the worker, but {changed[0]!r} in that module's file is not "
            "what the caller holds. Reload the module"
        )
    return getattr(module, name)


def _make_shell(attributes: dict[str, Any], is_imported: bool, outline: dict[str, Any], package: Any) -> ModuleType:
    """An empty module. Its ``package`` is an argument so that it is made first."""
    name = attributes.get("__name__", "")
    shell = ModuleType(name)
    vars(shell).update(attributes)
    if outline:
        vars(shell)["__getattr__"] = partial(_from_file, name, outline)
    if is_imported:
        if name != "__main__":
            shell.__spec__ = ModuleSpec(name, None, origin=attributes.get("__file__"))
            shell.__spec__.submodule_search_locations = attributes.get("__path__")
        sys.modules[name] = shell
    return shell


def _make_function(code: CodeType, shell: ModuleType, cells: tuple[CellType, ...], imports: list[Any]) -> FunctionType:
    """A function with no state yet. Its ``imports`` are an argument so that they are in ``sys.modules``."""
    vars(shell).setdefault("__builtins__", __builtins__)
    return FunctionType(code, vars(shell), closure=cells)


def _make_class(make: Callable[..., type], arguments: tuple[Any, ...], hooks: list[tuple[type, str]]) -> type:
    """An empty class, made without the user's hooks: those would enter it in a registry a second time."""
    present = [Binding(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in present:
        delattr(owner, name)
    try:
        return make(*arguments)
    finally:
        for owner, name, hook in present:
            setattr(owner, name, hook)


def _make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _same(value: Any) -> Any:
    return value


def _assign(target: Any, bindings: list[Binding]) -> None:
    """Set each name on its owner, or on the target if it has none."""
    for owner, name, value in bindings:
        if isinstance(owner, ModuleType | type) and not is_users(owner):
            _patched.append(Binding(owner, name, vars(owner).get(name, _MISSING)))
        setattr(target if owner is None else owner, name, value)
