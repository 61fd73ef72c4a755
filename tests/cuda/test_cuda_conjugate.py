"""AltMin's conjugate gradients on the device, beside a dense solve and beside the host's."""

import numpy as np
import pytest
from comparisons import make_case

import linmeta as lm
from linmeta.backends.linear import NormalEquations, Solution

DEVICES = "cpu", "cuda"


def solve(case, rank, kind, tol=1e-11, most_steps=500, V=None):
    """The device's solution of some normal equations, with their dense matrix and right side."""
    d, rng = case.backend.width, case.rng
    V = rng.standard_normal((len(case.X), rank)) if V is None else V
    forward = {
        "identity": None,
        "diagonal": 1 + rng.random((d, 1)),
        "matrix": np.eye(d, d - 2) + rng.random((d, 1)) / d,
    }
    T = forward[kind] if kind == "matrix" else np.eye(d) * (1 if kind == "identity" else forward[kind])
    hessian = sum(np.kron(np.outer(v, v), T.T @ x.T @ x @ T) for x, v in zip(case.X, V, strict=True))
    curvature = (V.T * case.backend.sizes) @ V + np.eye(rank)
    side = rng.standard_normal((rank, T.shape[1]))
    given = case.backend.to_device(V), forward[kind], kind == "matrix", curvature, np.linalg.inv(curvature)
    equations = NormalEquations(*given, tol, 1e-14, most_steps)
    return case.backend.conjugate_gradients(equations, Solution(0 * side, side, 0)), hessian, side.ravel()


def assert_solves(dtype, rank, kind, d=5):
    found, hessian, side = solve(make_case(d, dtype, sizes=[9, 3, 12, 120, 7, 1, 8]), rank, kind)
    expected = np.linalg.solve(hessian, side)
    tolerance = 1e-7 if dtype == "float64" else 1e-3
    np.testing.assert_allclose(found.step.ravel(), expected, atol=tolerance * abs(expected).max())
    return found


@pytest.mark.parametrize(
    ("dtype", "rank", "kind", "falling"),
    [("float64", 2, "matrix", False), ("float64", 2, "identity", True), ("float32", 3, "diagonal", False)],
)
def test_the_steps_solve_the_equations_and_then_read_no_more(dtype, rank, kind, falling, emulator):
    emulator.falling = falling
    before = emulator.compiler.streamed_loads.value
    found = assert_solves(dtype, rank, kind)
    queued = sum(name == "take_step" for name, _ in emulator.launches)
    assert emulator.waits <= 3 < found.passes < queued
    assert len(emulator.launches) <= 6 * queued
    loads = emulator.compiler.streamed_loads.value - before
    solve(make_case(5, dtype, sizes=[9, 3, 12, 120, 7, 1, 8]), rank, kind, most_steps=1)
    assert loads == found.passes * (emulator.compiler.streamed_loads.value - before - loads)


def test_a_block_takes_more_columns_than_it_has_threads(emulator):
    emulator.card = 48 * 1024, 48 * 1024
    found, hessian, side = solve(make_case(301, sizes=[4, 5]), 2, "matrix", most_steps=2)
    assert found.passes == 2
    np.testing.assert_allclose(found.residual.ravel(), side - hessian @ found.step.ravel(), atol=1e-9)
    assert abs(found.residual.ravel() @ found.step.ravel()) < 1e-9 * (side @ found.step.ravel())


def test_no_step_is_taken_along_a_flat_direction(emulator):
    found, _, side = solve(make_case(5, sizes=[4, 5]), 2, "identity", V=np.zeros((2, 2)))
    assert found.passes == 1
    assert not found.step.any()
    np.testing.assert_array_equal(found.residual.ravel(), side)


def test_the_barrier_is_needed(emulator):
    emulator.mutate = lambda code: code.replace("__syncthreads();", "") if "take_step" in code else code
    with pytest.raises(AssertionError):
        assert_solves("float64", 2, "identity")


@pytest.mark.parametrize("condition", [1, 100])
def test_altmin_takes_the_cpus_steps_and_waits_far_less_than_once_a_pass(condition, emulator):
    data = lm.LinearProblem(6, 2, 12, 10, 0.1, size_spread=0.3, feature_condition=condition).sample(0)
    options = {"init": "random", "random_state": 0, "whiten": condition > 1}
    counts = []
    for iterations in (1, 3):
        emulator.waits = 0
        with pytest.warns(UserWarning, match="converge"):
            cpu, gpu = (lm.AltMin(2, max_iter=iterations, device=own, **options).fit(data.X, data.y) for own in DEVICES)
        assert lm.sin_theta(gpu.basis_, cpu.basis_) < 1e-8
        assert abs(gpu.n_passes_ - cpu.n_passes_) <= 1
        counts.append((emulator.waits, gpu.n_passes_))
    waits, passes = np.subtract(*counts[::-1])
    assert waits < passes / 3
