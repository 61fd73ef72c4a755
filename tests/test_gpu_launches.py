"""What a meta-step costs a GPU in launches and waits, and that both line searches take the compiled engine's steps."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in

import linmeta as lm
from linmeta.backends.array.meta import engine as batched
from linmeta.backends.array.meta.adaptations import SubspaceDescent
from linmeta.backends.array.meta.line_search import Line, search_at_once, search_in_turn
from linmeta.backends.devices import find_device
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import Rows, State

EXP_SINE = lm.models.ExpSine()
UNCOUNTED = 5  # the most by which the totals here fall short of those on CuPy 14.3, which copies some operands
VIEWS = {"asarray", "broadcast_arrays", "broadcast_to", "empty", "moveaxis", "reshape"}
OPERATORS = "add sub mul truediv pow and radd rsub rmul rtruediv rpow iadd neg invert lt le gt ge eq matmul setitem"


def launches_of(name, first=None, second=None, *rest):
    """CuPy's launches for one call."""
    if name in ("concatenate", "stack"):
        return len(first) if len(first) <= 8 else 1  # few arrays are copied one by one
    if name == "matmul":
        stacks = first.shape[:-2], second.shape[:-2]
        if len(stacks[0]) != len(stacks[1]) or (stacks[0] != stacks[1] and min(map(math.prod, stacks)) > 1):
            return 4  # to broadcast, CuPy first fills three arrays of pointers
    return int(name not in VIEWS)


@pytest.fixture
def launches(gpu, monkeypatch):
    """A list that gains the launches of each call on the stand-in."""
    counts = []

    def counted(name, function):
        return lambda *given, **options: counts.append(launches_of(name, *given)) or function(*given, **options)

    for name in OPERATORS.split():
        monkeypatch.setattr(gpu.ndarray, f"__{name}__", counted(name, getattr(gpu.ndarray, f"__{name}__")))
    for name in {"concatenate", *stand_in.strict.__all__} - stand_in.MISSING:
        if not name.startswith("_") and type(function := getattr(gpu, name)).__name__ == "function":
            monkeypatch.setattr(gpu, name, counted(name, function), raising=False)
    return counts


def train(model, device, steps, batch_size=1):
    """Default meta-steps in two subspaces, on ten tasks of unequal sizes."""
    rng = np.random.default_rng(0)
    cuts = 12 * np.arange(10)[:, None] + [0, 6, 12]
    cuts[::2, 1] -= 2
    d = 1 if model == EXP_SINE else 3
    rows = Rows(model.features(rng.normal(size=(120, d))), rng.normal(size=120), cuts)
    architecture = model.architecture(d, 0)
    adaptation = SubspaceDescent(np.array([2, 1]))
    state = State.start([adaptation.initial(architecture, lambda count: rng.normal(size=(count, architecture.size)))])
    engine = make_engine(model, architecture, adaptation, rows, find_device(device))
    rule = lm.BaseLearner().rule(model, training=True)
    order = rng.integers(10, size=(1, steps, batch_size))
    losses = engine.train(state, rule, order, np.ones((1, steps)), np.full(steps, 1e-3))
    return losses, state.arrays["bases"]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("model", [lm.models.Linear(), EXP_SINE])
def test_a_default_step_makes_at_most_400_launches_and_no_wait(model, batch_size, gpu, launches):
    find_device("cuda")
    totals = []
    for steps in (1, 2):
        launches.clear()
        train(model, "cuda", steps, batch_size)
        totals.append(sum(launches))
    assert 250 < totals[1] - totals[0] <= 400 - UNCOUNTED  # far fewer would mean that the count has gone blind
    assert gpu.waits == 2  # one for each call


@pytest.mark.parametrize("is_small", [True, False])
def test_both_line_searches_take_the_compiled_steps(is_small, gpu, monkeypatch):
    if not is_small:
        monkeypatch.setattr(batched, "_SMALL_PROBLEM", 1000)
    expected = train(EXP_SINE, "cpu", 2, 8)
    for own, compiled in zip(train(EXP_SINE, "cuda", 2, 8), expected, strict=True):
        np.testing.assert_allclose(own, compiled, rtol=1e-8)
    assert (gpu.waits == 1) == is_small


@pytest.mark.parametrize("search", [search_in_turn, partial(search_at_once, halvings=0.5 ** np.arange(13))])
def test_a_search_halves_up_to_twelve_times_and_then_takes_no_step(search):
    # The loss (1 - c step)^2 falls by enough for steps up to 4 / (3 c).
    c = np.array([[1.0], [2.0], [2.0**11], [2.0**12], [np.nan]])
    line = Line(lambda step: SimpleNamespace(value=(1 - c * step)[..., 0] ** 2), np.ones_like(c), 2 * c)
    outcome = search(np, line, np.ones_like(c))
    assert outcome.taken.ravel().tolist() == [1, 2**-1, 2**-11, 0, 0]
    assert outcome.step.ravel().tolist() == [1, 2**-1, 2**-11, 2**-12, 2**-12]
