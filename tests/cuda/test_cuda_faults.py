"""The emulator's checks can fail: each fault planted in the kernels is caught."""

import re

import comparisons
import numpy as np
import pytest
from comparisons import make_case
from emulator import KernelFault

from linmeta.backends.cuda.variants import Variant

BARRIER = re.compile(r"__syncthreads\(\)|__syncthreads_count\(fits\)")
# All barriers are in the code that the passes share, as a test below confirms.
N_BARRIERS = len(BARRIER.findall(Variant("least_squares", np.dtype(np.float64), 2).source()))
# The count that the barrier gives, as each thread could find it alone.
COUNT_ALONE = """[&] {
    int n = 0;
    while (n < trial.tile_tasks && first + n < stop && offsets[n + 1] - offsets[0] <= trial.tile_rows) n++;
    return n;
}()"""


def compare_in_both_orders(emulator):
    for emulator.falling in (False, True):
        # With so many columns, all warps take part in the products.
        comparisons.least_squares(make_case(7), 2)
        comparisons.least_squares(make_case(150, sizes=[2, 1, 3, 2, 2, 9, 3, 1]), 2)


def with_barrier_replaced(code, number, keep=False):
    barrier = list(BARRIER.finditer(code))[number]
    replacement = ("__syncthreads(), " if keep else "") + (COUNT_ALONE if "count" in barrier[0] else "0")
    return f"{code[: barrier.start()]}({replacement}){code[barrier.end() :]}"


@pytest.mark.parametrize("number", range(N_BARRIERS))
def test_removing_any_barrier_is_caught(number, emulator):
    emulator.mutate = lambda code: with_barrier_replaced(code, number)
    with pytest.raises(AssertionError, match=r"Not equal to tolerance|diverged"):
        compare_in_both_orders(emulator)


def test_the_replacements_are_harmless_beside_a_barrier(emulator):
    def mutate(code):
        for number in range(N_BARRIERS):
            code = with_barrier_replaced(code, number, keep=True)
        return code

    emulator.mutate = mutate
    compare_in_both_orders(emulator)


@pytest.mark.parametrize("operation", ["least_squares", "given_vectors", "marginal", "moments"])
def test_no_pass_has_another_barrier_or_an_atomic(operation):
    source = Variant(operation, np.dtype(np.float64), 2).source()
    assert source.count("__sync") == N_BARRIERS > 0
    assert "atomic" not in source


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("trial.numbers[task.number]", "trial.numbers[task.number + 1]", "outside a buffer"),
        ("A() + trial.tile_rows * A_PITCH", "A() + trial.tile_rows * A_PITCH + 64", "overran its shared memory"),
        ("if (first < count) work", "if (item < count) work", "diverged at a shuffle"),
    ],
)
def test_memory_faults_and_divergence_are_caught(right, wrong, message, emulator):
    emulator.mutate = lambda code: code.replace(right, wrong)
    with pytest.raises(KernelFault, match=message):
        compare_in_both_orders(emulator)
