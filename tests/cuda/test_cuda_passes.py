"""The kernels' own source, run on the CPU through the package's launch code."""

from types import SimpleNamespace

import comparisons
import numpy as np
import pytest
import reference
from comparisons import PASSES, SIZES, Case, make_case
from emulator import A100, H100, SMALL

from linmeta.backends.choose import open_backend


@pytest.mark.parametrize("falling", [False, True])
@pytest.mark.parametrize(("dtype", "rank"), [("float64", 2), ("float32", 3)])
@pytest.mark.parametrize("compare", PASSES)
def test_passes_match_the_reference(compare, dtype, rank, falling, emulator):
    emulator.falling = falling
    compare(make_case(7, dtype), rank)
    compare(make_case(10, dtype, intercept=True, shuffled=True), rank)
    assert {name for name, _ in emulator.launches} == {"sum_pieces", "sum_tasks", "sum_blocks"}


@pytest.mark.parametrize(("rank", "d", "card"), [(1, 2, SMALL), (5, 33, A100), (16, 41, H100), (32, 64, A100)])
@pytest.mark.parametrize("compare", [comparisons.least_squares, comparisons.marginal])
def test_ranks_up_to_a_warp(compare, rank, d, card, emulator):
    emulator.card = card
    emulator.falling = rank % 2 == 0
    compare(make_case(d, sizes=[1, 3, 40, 2, 70, 5, 7, 300]), rank)
    assert emulator.launches


def test_a_single_feature(emulator):
    comparisons.marginal(make_case(1), 2)


@pytest.mark.parametrize(("dtype", "rank", "d"), [("float64", 2, 5003), ("float32", 3, 10_000), ("float32", 3, 257)])
@pytest.mark.parametrize("compare", [comparisons.least_squares, comparisons.marginal])
def test_wide_rows(compare, dtype, rank, d, emulator):
    emulator.card = A100
    compare(make_case(d, dtype, sizes=[1, 9, 2, 1, 5], shuffled=d % 2), rank)
    assert emulator.launches


@pytest.mark.parametrize("sizes", [[1] * 699 + [9], [1, 2, 3] * 200, [1100], [900, 1, 700]], ids=len)
@pytest.mark.parametrize("compare", [comparisons.least_squares, comparisons.moments])
def test_many_tiny_tasks_or_few_huge_ones_fill_many_blocks(compare, sizes, emulator):
    compare(make_case(4, sizes=sizes), 2)
    assert max(grid[0] for name, grid in emulator.launches if name != "sum_blocks") > 5


@pytest.mark.parametrize("compare", PASSES)
def test_empty_tasks(compare, emulator):
    backend, X, y, rng = make_case(7)
    emptied = [0, 3, 4, 8, len(X) - 1]
    kept = np.flatnonzero(~np.isin(np.repeat(np.arange(len(X)), backend.sizes), emptied))
    X, y = ([task[:0] if i in emptied else task for i, task in enumerate(own)] for own in (X, y))
    compare(Case(backend.on_rows(kept), X, y, rng), 2)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("compare", PASSES[:-1])
def test_a_subset_of_the_tasks(compare, shuffled, emulator):
    backend, X, y, rng = make_case(7, shuffled=shuffled)
    chosen = np.array([24, 2, 3, 8, 13, 6])
    compare(Case(backend.subset(chosen), [X[i] for i in chosen], [y[i] for i in chosen], rng), 2)


def test_a_tiny_loss_is_not_lost_to_cancellation(emulator):
    backend, X, _, rng = make_case(7)
    U = reference.qr(rng.standard_normal((7, 2)))
    y = [x @ U @ rng.standard_normal(2) + 1e-11 * rng.standard_normal(len(x)) for x in X]
    loss = backend.with_targets(np.concatenate(y)).least_squares(U).loss
    assert loss == pytest.approx(reference.least_squares_pass(X, y, U)[1], rel=1e-3, abs=0)


@pytest.mark.parametrize("scale", [1e-55, 1e55])
def test_singular_tasks_at_extreme_scales(scale, emulator):
    case = make_case(7)
    X = [x * scale for x in case.X]
    comparisons.least_squares(case._replace(backend=open_backend(X, case.y, device="cuda"), X=X), 2)


def test_a_variance_below_rounding_gives_finite_sums(emulator):
    case = make_case(7)
    found = case.backend.marginal(case.basis(3), 1e-30)
    assert all(np.isfinite(value).all() for value in found[2:])


def test_a_basis_that_is_not_finite_gives_nan(emulator):
    backend = make_case(7).backend
    assert np.isnan(backend.least_squares(np.full((7, 2), np.nan)).loss)
    assert np.isnan(backend.marginal(np.full((7, 3), np.inf), 1.0).squares)


def test_the_order_of_threads_and_blocks_changes_no_bit(emulator):
    case = make_case(7, "float32")
    model = case.basis(4)
    rising = case.backend.marginal(model, 0.3)
    emulator.falling = True
    for own, other in zip(rising[2:], case.backend.marginal(model, 0.3)[2:], strict=True):
        np.testing.assert_array_equal(own, other)


@pytest.mark.parametrize("sizes", [[5] * 3, [20] * 200, SIZES], ids=len)
def test_a_pass_reads_x_once_in_three_launches_and_one_wait(sizes, emulator):
    case = make_case(7, sizes=sizes)
    backend, U, model = case.backend, case.basis(2), case.basis(3)
    V = backend.solve(U)
    for run in [
        lambda: backend.least_squares(U),
        lambda: backend.least_squares(U, split=True, select=True),
        lambda: backend.joint_descent(U, V),
        lambda: backend.normal_product(U, V),
        lambda: backend.moment_product(U, np.ones(sum(sizes)), np.ones(len(sizes))),
        lambda: backend.marginal(model, 0.3, covariances=True),
        lambda: backend.weighted_marginal(model, 0.3, np.ones(len(sizes))),
        lambda: backend.deviances(model, 0.3),
    ]:
        emulator.launches.clear()
        emulator.waits = emulator.array_calls = emulator.compiler.streamed_loads.value = 0
        run()
        assert len(emulator.launches) + emulator.array_calls == (3 if sizes is SIZES else 2)
        assert emulator.waits == 1
        assert emulator.compiler.streamed_loads.value == backend.tasks.X.size


def test_rows_past_two_to_the_32_entries(emulator):
    case = make_case(7)
    backend, U = case.backend, case.basis(2)
    expected = backend.least_squares(U)
    # The same rows, as the end of an X that starts far lower in memory. Nothing before them may be read.
    skipped = 2**33
    rows = backend._chosen_rows()

    def lowered(array, width):
        return SimpleNamespace(data=SimpleNamespace(ptr=array.data.ptr - 8 * width * skipped), shape=array.shape)

    offsets = backend.to_device(backend.tasks.offsets + skipped)
    backend._rows = rows._replace(X=lowered(rows.X, 7), y=lowered(rows.y, 1), offsets=offsets)
    np.testing.assert_array_equal(backend.least_squares(U).descent, expected.descent)


@pytest.mark.parametrize(("d", "rank", "card"), [(40, 33, H100), (800, 2, SMALL)])
def test_shapes_out_of_range_take_the_array_path(d, rank, card, emulator):
    emulator.card = card
    for compare in PASSES:
        compare(make_case(d, sizes=[3, 90]), rank)
    assert not emulator.launches


def test_an_argument_of_the_wrong_shape_never_reaches_a_kernel(emulator):
    case = make_case(7)
    with pytest.raises(ValueError, match="basis of 7 rows"):
        case.backend.least_squares(np.ones((6, 2)))
    with pytest.raises(ValueError, match=r"shape \(25, 2\)"):
        case.backend.normal_product(case.basis(2), case.backend.to_device(np.ones((24, 2))))
