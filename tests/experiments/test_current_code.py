"""However the user's code is reached, workers run it as the caller holds it, and a store notices when it changes."""

import importlib
import sys
from functools import partial, update_wrapper, wraps
from types import ModuleType

import numba
import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator

import linmeta as lm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as that the workers were not used

PROBLEM = lm.LinearProblem(6, 2, 20, 10, 0.1)
CORE = """
import abc, contextlib, dataclasses, enum, functools, logging, threading, typing
import numba
import linmeta as lm
TILT = 1
REGISTRY = {}
LOCK = threading.Lock()
LOG = logging.getLogger(__name__)

def tilt(): return TILT
REGISTRY["tilt"] = tilt

def by_globals(name): return globals()[name]()

def relative():
    from . import core
    from .core import tilt as again
    return core.tilt() + again() - TILT

def guarded():
    with LOCK:
        LOG.debug("here")
        return TILT

@functools.singledispatch
def dispatched(value): return 0
dispatched.register(int, lambda value: TILT)

@functools.cache
def cached(depth): return cached(depth - 1) if depth else tilt

@contextlib.contextmanager
def managed(): yield TILT

@numba.njit
def inner(): return TILT

@numba.njit
def compiled(): return inner()

class Kind(enum.Enum):
    PLAIN = 1

class Pair(typing.NamedTuple):
    kind: Kind = Kind.PLAIN

class Plugin(abc.ABC):
    known = {}
    def __init_subclass__(cls, name):
        Plugin.known[name] = cls

class Tilted(Plugin, name="tilted"):
    @functools.cached_property
    def value(self): return TILT * Pair().kind.value

@dataclasses.dataclass(frozen=True)
class Noisy(lm.LinearProblem):
    def sample(self, seed):
        return lm.LinearProblem(self.d, self.r, self.t, self.m, TILT).sample(seed)

def scaled(basis, truth): return TILT * lm.subspace_error(basis, truth)
"""
SCRIPT = """
import importlib, numpy as np
{imports}
def mine(X, y, rank):
    {body}
    return np.eye(6, rank) + value * np.eye(6, rank, -2)
"""
WAYS = {
    "dotted": ("import project.core", "value = project.core.tilt()"),
    "setting": ("from project import core", "value = core.TILT"),
    "imported inside": ("", "import project.core; value = project.core.tilt()"),
    "renamed inside": ("", "import project.core as c; value = sum(c.tilt() for _ in [0])"),
    "relative": ("from project.core import relative", "value = relative()"),
    "importlib": ("", "value = importlib.import_module('project.core').tilt()"),
    "getattr": ("import project.core", "value = getattr(project.core, 'ti' + str('lt'))()"),
    "globals": ("from project.core import by_globals", "value = by_globals('tilt')"),
    "registry": ("from project.core import REGISTRY", "value = REGISTRY['tilt']()"),
    "subclass registry": ("from project.core import Tilted", "value = Tilted.known['tilted']().value"),
    "lock": ("from project.core import guarded", "value = guarded()"),
    "singledispatch": ("from project.core import dispatched", "value = dispatched(0)"),
    "cache": ("from project.core import cached", "value = cached(2)()"),
    "decorated": ("from project.core import managed", "with managed() as value: pass"),
    "numba": ("from project.core import compiled", "value = compiled()"),
}


@pytest.fixture
def core(tmp_path, monkeypatch):
    """The file of the module project.core."""
    (tmp_path / "project").mkdir()
    (tmp_path / "project/__init__.py").touch()
    (tmp_path / "project/core.py").write_text(CORE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "project/core.py"
    forget_project()


def forget_project():
    for name in "project", "project.core":
        sys.modules.pop(name, None)


def define(imports, body):
    namespace = {"__name__": "__main__"}
    exec(SCRIPT.format(imports=imports, body=body), namespace)
    return namespace["mine"]


def error(estimator, problem=PROBLEM, **options):
    table = lm.sweep({"mine": estimator}, problem, **{"trials": 1, "n_jobs": 1} | options)
    assert table["message"][0] == ""
    return table["error"][0]


def error_at(tilt):
    return error(define("", f"value = {tilt}"))


@pytest.mark.parametrize("way", WAYS)
def test_code_is_current_however_it_is_reached(way, core, tmp_path):
    store = tmp_path / "runs.db"
    mine = define(*WAYS[way])
    assert error(mine, store=store) == error(mine, n_jobs=2) == error_at(1)
    sys.modules["project.core"].TILT = 2
    assert error(mine, n_jobs=2) == error(mine, store=store) == error_at(2)
    core.write_text(CORE.replace("TILT = 1", "TILT = 3"))
    assert error(mine, n_jobs=2) == error_at(2)  # edited, but not reloaded
    for _ in range(2):
        forget_project()
        assert error(define(*WAYS[way]), n_jobs=2, store=store) == error_at(3)
    assert len(lm.read_store(store)) == 3


@pytest.mark.parametrize(
    "body",
    [
        "value = importlib.import_module('project.' + str('core')).tilt()",
        "import sys; value = sys.modules['project.core'].tilt()",
        "value = eval('project.core.tilt()')",
        "value = project.core.Plugin.__subclasses__()[0]().value",
    ],
)
def test_code_chosen_at_run_time_is_current_and_never_reused(body, core, tmp_path, monkeypatch):
    script = ModuleType("script")
    exec(SCRIPT.format(imports="import project.core", body=body), vars(script))
    monkeypatch.setitem(sys.modules, "script", script)
    for name in [name for name in sys.modules if name.startswith("test_") and name != __name__]:
        monkeypatch.delitem(sys.modules, name)  # such code could reach any module, so all would be sent
    for tilt in 1, 2:
        sys.modules["project.core"].TILT = tilt
        with pytest.warns(UserWarning, match="mine uses .*computed again"):
            assert error(script.mine, n_jobs=2, store=tmp_path / "runs.db") == error_at(tilt)


def test_the_problem_and_the_metric_are_current_after_a_reload(core, tmp_path):
    module = importlib.import_module("project.core")
    for tilt in 1, 2:
        core.write_text(CORE.replace("TILT = 1", f"TILT = {tilt}"))
        importlib.reload(module)
        options = {"n_jobs": 2, "store": tmp_path / "runs.db"}
        assert error(lm.MoM(), module.Noisy(6, 2, 20, 10), **options) == error(
            lm.MoM(), lm.LinearProblem(6, 2, 20, 10, tilt)
        )
        assert error(lm.MoM(), metric=module.scaled, **options) == tilt * error(lm.MoM())


def test_what_cannot_be_sent_is_imported_only_from_a_file_that_agrees(core):
    source = """
import sqlite3
TILT = 1
CONNECTION = sqlite3.connect(":memory:")
def connected(): return CONNECTION.execute("SELECT ?", (TILT,)).fetchone()[0]
"""
    core.write_text(source)
    mine = define("from project.core import connected", "value = connected()")
    assert error(mine, n_jobs=2) == error_at(1)
    core.write_text(source.replace("TILT = 1", "TILT = 3"))
    with pytest.warns(UserWarning, match=r"'TILT' in that module's file .*run in this process"):
        assert error(mine, n_jobs=2) == error_at(1)
    with pytest.raises(ValueError, match=r"'DATA' cannot be pickled"):
        error(define("DATA = (x for x in [1])", "value = 1 if DATA else 0"), timeout=60)


def test_patches_to_libraries_reach_workers_and_leave_them(tmp_path, monkeypatch):
    def fit(self, X, y):
        self.basis_ = np.eye(6, 2)
        return self

    mine = define("", "value = np.cbrt(1)")
    options = {"n_jobs": 2, "trials": 2, "store": tmp_path / "runs.db"}
    before = error(lm.MoM(), **options), error(mine, **options)
    with monkeypatch.context() as patch:
        patch.setattr(lm.MoM, "fit", fit)
        assert error(lm.MoM(), **options) == error_at(0)
    with monkeypatch.context() as patch:
        patch.setattr(np, "cbrt", lambda value: 5)
        assert error(mine, **options) == error_at(5)
    assert (error(lm.MoM(), n_jobs=2, trials=2), error(mine, n_jobs=2, trials=2)) == before


def test_an_attribute_taken_from_a_class_leaves_the_workers_too():
    class Mine:
        tilt = 1

        def __call__(self, X, y, rank):
            return np.eye(6, rank) + getattr(self, "tilt", 0) * np.eye(6, rank, -2)

    assert error(Mine(), n_jobs=2) == error_at(1)
    del Mine.tilt
    assert error(Mine(), n_jobs=2) == error_at(0)


def test_a_wider_script_computes_only_what_is_new(core, tmp_path):
    script = """
import linmeta as lm, numpy as np, project.core
from numpy.random import randn
def mine(X, y, rank): return randn(6, rank) + project.core.tilt()
def other(X, y, rank): return np.eye(6, rank)
"""
    sweep = "table = lm.sweep(estimators, problem, {'t': grid}, trials=1, n_jobs=1, store=store)"
    namespace = {"__name__": "__main__", "problem": PROBLEM, "store": tmp_path / "runs.db"}
    exec(f"{script}\nestimators, grid = [mine], [20]\n{sweep}", namespace)
    core.write_text(f"{CORE}\ndef unrelated(): return 1")
    forget_project()
    np.random.rand()  # noqa: NPY002
    exec(f"# a comment\n{script}\nestimators, grid = [other, mine], [20, 40]\n{sweep}", namespace)
    assert len(lm.read_store(tmp_path / "runs.db")) == 4


def tilted(X, y, rank, tilt=0):
    return np.eye(6, rank) + tilt * np.eye(6, rank, -2)


class Tilter:
    def __init__(self, tilt):
        self.tilt = tilt
        self.itself = self

    def __call__(self, X, y, rank):
        return tilted(X, y, rank, self.tilt)

    def doubled(self, X, y, rank):
        return tilted(X, y, rank, 2 * self.tilt)


def wrapped(tilt):
    return wraps(tilted)(lambda X, y, rank: tilted(X, y, rank, tilt))


def test_different_estimators_never_share_a_key(tmp_path):
    estimators = [partial(tilted, tilt=1), Tilter(2), Tilter(3), Tilter(4).__call__, Tilter(4).doubled]
    estimators += [update_wrapper(partial(tilted, tilt=tilt), tilted) for tilt in (5, 6)]
    estimators += [wrapped(9), wrapped(10), lambda X, y, r: tilted(X, y, r, 11), lambda X, y, r: tilted(X, y, r, 12)]
    table = lm.sweep(dict(enumerate(estimators)), PROBLEM, trials=1, n_jobs=1, store=tmp_path / "runs.db")
    assert table["error"].tolist() == [error_at(tilt) for tilt in (1, 2, 3, 4, 8, 5, 6, 9, 10, 11, 12)]


class Routed(BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.basis_ = tilted(X, y, 2, sklearn.get_config()["enable_metadata_routing"])
        return self


def test_routing_requests_can_be_stored_and_settings_reach_workers(tmp_path):
    store = tmp_path / "runs.db"
    assert error(Routed(), n_jobs=2, store=store) == error_at(0)
    with sklearn.config_context(enable_metadata_routing=True):
        for _ in range(2):
            assert error(Routed().set_fit_request(sample_weight=True), n_jobs=2, store=store) == error_at(1)
    assert len(lm.read_store(store)) == 2


def test_an_installed_package_counts_by_its_distribution(tmp_path, monkeypatch):
    """As after pip install --target, with no __version__, and under another name than its distribution's."""
    store = tmp_path / "runs.db"
    for count, (version, folder) in enumerate([("1.0", "a"), ("1.0", "b"), ("1.1", "c")]):
        target = tmp_path / folder
        (target / "project").mkdir(parents=True)
        (target / "project/__init__.py").write_text(f"def tilt(): return 1 + 0 * {count}")
        (info := target / f"their_project-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: their-project\nVersion: {version}\n")
        (info / "RECORD").write_text("project/__init__.py,,\n")
        monkeypatch.syspath_prepend(target)
        error(define("from project import tilt", "value = tilt()"), store=store)
        forget_project()
        assert len(lm.read_store(store)) == (1 if version == "1.0" else 2)


def test_a_compiled_ufunc_sees_a_changed_setting():
    shift = 2.0

    @numba.vectorize
    def shifted(value):
        return value + shift

    def mine(X, y, rank, data):
        return shifted(data.basis)

    mine(None, None, 2, data := lm.LinearProblem(6, 2, 5, 4).sample(0))  # compiled here, with the first value
    shift = 0.0
    assert lm.sweep(mine, data.problem, trials=1, n_jobs=1)["error"][0] < 1e-12
