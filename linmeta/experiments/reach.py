"""What a function can reach by name: its globals, its imports, and their attributes. Read from its bytecode."""

import builtins
import dis
import importlib
import importlib.util
import inspect
import pkgutil
import re
import runpy
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import takewhile
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from linmeta.experiments.origins import SCALARS, is_users

# With any of these, code can get at other code that it does not name.
_OPEN_DOORS = {
    id(door): name
    for name, door in {
        "eval": eval,
        "exec": exec,
        "__import__": __import__,
        "importlib.import_module": importlib.import_module,
        "importlib.reload": importlib.reload,
        "importlib.util.module_from_spec": importlib.util.module_from_spec,
        "inspect.currentframe": inspect.currentframe,
        "pkgutil.resolve_name": pkgutil.resolve_name,
        "runpy.run_module": runpy.run_module,
        "runpy.run_path": runpy.run_path,
    }.items()
}
_OPEN_ATTRIBUTES = {"__globals__", "__subclasses__", "f_globals", "exec_module", "load_module"}

# What the import system, pytest and IPython keep in a namespace.
_BOOKKEEPING = re.compile(r"__(?!getattr__|all__|version__)\w+__|@.*")
_NOTEBOOK_HISTORY = re.compile(r"_+|_i*\d*|_[iod]h|_exit_code|In|Out|exit|quit|open|get_ipython")


class Binding(NamedTuple):
    """A name and its value, in a namespace of the user's, or in a library's module or class."""

    owner: Any
    name: str
    value: Any


@dataclass
class Reach:
    """Everything that a function's own code names."""

    values: list[Binding] = field(default_factory=list)  # a module among these may be used in any way
    links: list[Binding] = field(default_factory=list)  # modules that serve only to get at a named attribute
    patches: list[Binding] = field(default_factory=list)  # settings of libraries, and the user's code put into them
    modules: list[ModuleType] = field(default_factory=list)  # every module on the way
    namespaces: list[dict[str, Any]] = field(default_factory=list)  # those of which any name may be used
    open_door: str | None = None  # what lets it reach code that cannot be known beforehand


class _Use(NamedTuple):
    """A variable with the attributes taken from it, such as ``pkg.core.top``."""

    variable: str
    is_global: bool
    attributes: tuple[str, ...]
    argument: str | None  # if it is then called with one constant string


class _Import(NamedTuple):
    """One variable that an import statement sets: ``attributes`` of what ``__import__`` returns."""

    module: str
    from_list: tuple[str, ...] | None
    level: int
    attributes: tuple[str, ...]
    local_variable: str | None


def reach_of(function: FunctionType) -> Reach:
    """What a function of the user's reaches. This runs the import statements in its body."""
    reach = Reach()
    namespace = function.__globals__
    uses, imports = _read(function.__code__)
    for statement in imports:
        _follow_import(reach, namespace, statement, uses)
    closure = closure_of(function)
    for use in uses:
        if doors := _OPEN_ATTRIBUTES.intersection(use.attributes):
            reach.open_door = min(doors)
        if not use.is_global:
            if use.variable in closure:
                _follow(reach, None, closure[use.variable], use)
        elif use.variable in namespace:
            _follow(reach, namespace, namespace[use.variable], use)
        elif use.variable == "globals":
            reach.namespaces.append(namespace)
        else:
            _follow(reach, None, getattr(builtins, use.variable, None), use)
            if is_patch(vars(builtins).get(use.variable)):
                reach.patches.append(Binding(builtins, use.variable, vars(builtins)[use.variable]))
    return reach


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has captured, less any that are not assigned yet."""
    captured = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            captured[name] = cell.cell_contents
    return captured


def contents_of(namespace: dict[str, Any]) -> list[Binding]:
    """All that the user has put into a namespace."""
    names = [name for name in sorted(namespace) if not _BOOKKEEPING.fullmatch(name)]
    if "get_ipython" in namespace and "In" in namespace:
        names = [name for name in names if not _NOTEBOOK_HISTORY.fullmatch(name)]
    return [Binding(namespace, name, namespace[name]) for name in names]


def is_patch(value: Any) -> bool:
    """Whether a value that sits in a library is code of the user's."""
    if isinstance(value, property):
        return is_patch(value.fget)
    if isinstance(value, partial):
        return is_patch(value.func)
    if isinstance(value, staticmethod | classmethod):
        return is_patch(value.__func__)
    if isinstance(value, FunctionType | type):
        return is_users(value)
    return callable(value) and is_users(type(value))


def library_patches(classes: Iterable[type]) -> list[Binding]:
    """The user's code that was put into linmeta, or into the library classes that these derive from."""
    names = sorted(name for name in list(sys.modules) if name.startswith("linmeta."))
    modules = [sys.modules[name] for name in ("linmeta", *names)]
    ours = [
        value
        for module in modules
        for value in list(vars(module).values())
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    ancestors = [ancestor for kind in classes for ancestor in kind.__mro__ if not is_users(ancestor)]
    return [
        Binding(owner, name, value)
        for owner in dict.fromkeys([*modules, *ours, *ancestors])
        for name, value in list(vars(owner).items())
        if id(value) not in _originals and not _is_original(value)
    ]


_originals: dict[int, Any] = {}  # so that each is examined once; holding it keeps its id from being used again


def _is_original(value: Any) -> bool:
    # A named tuple's constructor belongs to no module, and so looks like the user's.
    function = value.__func__ if isinstance(value, staticmethod) else None
    is_generated = getattr(function, "__globals__", {}).get("__name__", "").startswith("namedtuple_")
    if is_patch(value) and not is_generated:
        return False
    _originals[id(value)] = value
    return True


def _follow_import(reach: Reach, namespace: dict[str, Any], statement: _Import, uses: Iterable[_Use]) -> None:
    try:
        module = __import__(statement.module, namespace, None, statement.from_list or (), statement.level)
    except (Exception, SystemExit):  # if a trial gets this far, it meets the same error
        return
    if not statement.from_list:
        reach.modules.append(sys.modules[statement.module])
    later = [use for use in uses if use.variable == statement.local_variable and not use.is_global]
    for use in later or [_Use("", False, (), None)]:
        path = use._replace(attributes=statement.attributes + use.attributes)
        if _follow(reach, None, module, path) is module and is_users(module):
            reach.namespaces.append(vars(module))


def _follow(reach: Reach, owner: Any, value: Any, use: _Use) -> Any:
    """Go from a variable through the attributes of modules, note the way, and return where it ends."""
    name = use.variable
    next_owner: dict[str, Any] | ModuleType
    for attribute in use.attributes:
        if not isinstance(value, ModuleType):
            break
        reach.modules.append(value)
        if value is sys and attribute in ("modules", "path", "_getframe"):
            reach.open_door = f"sys.{attribute}"
        if is_users(value):
            if attribute not in vars(value):
                break
            next_owner, next_value = vars(value), vars(value)[attribute]
        else:
            try:
                next_owner, next_value = value, getattr(value, attribute)
            except Exception:  # a library may raise anything for a name that it loads on demand
                break
        if isinstance(owner, dict):
            reach.links.append(Binding(owner, name, value))
        owner, name, value = next_owner, attribute, next_value
    if isinstance(owner, dict):
        reach.values.append(Binding(owner, name, value))
    elif owner is not None and (is_patch(value) or _is_setting(owner, name, value)):
        reach.patches.append(Binding(owner, name, value))
    if value is importlib.import_module and use.argument is not None:
        _follow_import(reach, {}, _Import(use.argument, ("__name__",), 0, (), None), [])
    elif id(value) in _OPEN_DOORS:
        reach.open_door = _OPEN_DOORS[id(value)]
    return value


def _is_setting(library: ModuleType, name: str, value: Any) -> bool:
    """Python's own constants describe the machine, and must stay as they are on each worker."""
    is_standard = library.__name__.partition(".")[0] in sys.stdlib_module_names
    return isinstance(value, SCALARS) and not is_standard and not name.startswith("__")


@lru_cache(maxsize=4096)  # more functions than a user's project has
def _read(code: CodeType) -> tuple[list[_Use], list[_Import]]:
    """The variables that code loads and the imports that it makes, with those of the functions inside it."""
    padding = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP")
    steps = [step for step in dis.get_instructions(code) if step.opname not in padding]
    uses = [_Use("", False, (name,), None) for name in code.co_names if name in _OPEN_ATTRIBUTES]
    imports: list[_Import] = []
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            imports += _read_import(steps, at)
        elif step.opname != "LOAD_CLOSURE" and re.search("LOAD_.*(GLOBAL|NAME|FAST|DEREF)", step.opname):
            uses += _read_use(steps, at)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_uses, inner_imports = _read(inner)
            uses += inner_uses
            imports += inner_imports
    return list(dict.fromkeys(uses)), imports


def _read_use(steps: list[dis.Instruction], at: int) -> Iterator[_Use]:
    step = steps[at]
    is_global = "GLOBAL" in step.opname or "NAME" in step.opname
    *others, variable = step.argval if isinstance(step.argval, tuple) else (step.argval,)  # Python 3.13 loads pairs
    yield from (_Use(other, is_global, (), None) for other in others)
    following = (steps[later] for later in range(at + 1, len(steps)))
    loads = takewhile(lambda load: load.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
    attributes = tuple(load.argval for load in loads)
    after = steps[at + 1 + len(attributes) :][:2]
    is_called = [later.opname for later in after] == ["LOAD_CONST", "CALL"] and after[1].arg == 1
    argument = after[0].argval if is_called and isinstance(after[0].argval, str) else None
    yield _Use(variable, is_global, attributes, argument)


def _read_import(steps: list[dis.Instruction], at: int) -> Iterator[_Import]:
    level, from_list, module = (step.argval for step in steps[at - 2 : at + 1])
    attributes: tuple[str, ...] = ()
    stores_left = len(from_list) if from_list else 1
    for step in steps[at + 1 :]:
        if step.opname == "IMPORT_FROM":
            attributes += (step.argval,)
        elif step.opname.startswith("STORE_"):
            variable = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            is_local = step.opname not in ("STORE_GLOBAL", "STORE_NAME")
            yield _Import(module, from_list, level, attributes, variable if is_local else None)
            attributes = ()
            stores_left -= 1
            if not stores_left:
                return
