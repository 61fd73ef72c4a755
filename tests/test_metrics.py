import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

import linmeta as lm
from linmeta.testing import bases, subspace_pairs

DISTANCES = [lm.subspace_error, lm.sin_theta, lm.geodesic_distance, lm.projection_distance]


@given(subspace_pairs(max_d=60, max_rank=6))
def test_planted_angles_come_back(pair):
    A, B, angles = pair
    sines = np.sin(angles)
    np.testing.assert_allclose(lm.principal_angles(A, B), angles, rtol=0, atol=1e-14)
    expected = np.sqrt(np.mean(sines**2)), sines.max(), np.linalg.norm(angles), np.linalg.norm(sines)
    np.testing.assert_allclose([distance(A, B) for distance in DISTANCES], expected, rtol=0, atol=1e-14)


@given(subspace_pairs(), st.sampled_from([10.0, 1e4, 1e8]), st.sampled_from([1e-100, 1.0, 1e100]))
def test_skewed_bases_lose_only_their_condition_number(pair, condition, scale):
    A, B, angles = pair
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((len(angles),) * 2))[0]
    skewed = scale * A * np.geomspace(1, condition, len(angles)) @ turn
    np.testing.assert_allclose(lm.principal_angles(skewed, B), angles, rtol=0, atol=1e-14 * condition)


@given(bases())
def test_repeated_and_zero_columns_change_nothing(basis):
    padded = np.hstack((basis, 3 * basis[:, :1], 0 * basis[:, :1]))
    assert max(distance(padded, basis) for distance in DISTANCES) < 1e-14


def test_different_ranks_match_scipy_and_the_projectors():
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((9, 2)), rng.standard_normal((9, 4))
    np.testing.assert_allclose(lm.principal_angles(A, B), subspace_angles(A, B)[::-1], atol=1e-13)
    gap = A @ np.linalg.pinv(A) - B @ np.linalg.pinv(B)
    assert lm.projection_distance(A, B) == pytest.approx(np.linalg.norm(gap) / 2**0.5)
    assert lm.sin_theta(A, B) == pytest.approx(np.linalg.norm(gap, 2))
    assert lm.subspace_error(B[:, :2], B) == pytest.approx(0.5**0.5)
    assert lm.subspace_error(0 * A, A) == 1


@pytest.mark.parametrize(
    ("bad", "cause"), [(np.eye(4), "4 and 3 rows"), ([[np.nan], [0], [0]], "NaN"), (["a", "b", "c"], "real")]
)
def test_bad_bases_are_refused(bad, cause):
    with pytest.raises(ValueError, match=cause):
        lm.subspace_error(bad, np.eye(3))
