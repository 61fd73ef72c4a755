"""The search for a verdict, on synthetic errors and through real sweeps."""

import law_calibration as synthetic
import numpy as np
import pandas as pd
import pytest

import linmeta as lm
from linmeta.experiments.ranges import candidates_in

PROBLEM = lm.LinearProblem(d=12, r=2, t=20, m=4, sigma=0.1)
OVER = {"t": (10, 1000), "sigma": (0.001, 0.1)}
LAW = "sigma/sqrt(t)"


def tilted(data, rng, error):
    """A basis whose subspace error is about this."""
    return data.basis + error * rng.standard_normal(data.basis.shape) / 3


def sound(X, y, rank, data, rng):
    return tilted(data, rng, data.problem.sigma / len(X) ** 0.5)


def check(estimator, formula=LAW, **options):
    return lm.check(estimator, PROBLEM, formula, **{"over": OVER, "n_jobs": 1, "seconds": 600} | options)


@pytest.mark.parametrize("name", [name for name in synthetic.ROWS if "Junk" not in name])
def test_synthetic_laws_get_their_verdicts(name):
    draw, options = synthetic.ROWS[name]
    rng = np.random.default_rng(0)
    search, _ = synthetic.searched(rng, draw(rng), **options)
    assert search.verdict == ("holds" if name.startswith("A true") else "violated")


@pytest.mark.parametrize("variables", [1, 2, 3, 4])
def test_the_scan_meets_boxes_of_a_twentieth(variables):
    candidates = candidates_in({f"x{at}": (1.0, 9.0) for at in range(variables)}, {}, 0)
    places = candidates.places[: candidates.scan_size]
    side = 0.05 ** (1 / variables)
    starts = np.random.default_rng(0).uniform(0, 1 - side, (500, 1, variables))
    assert ((places >= starts) & (places <= starts + side)).all(axis=2).any(axis=1).mean() > 0.98


def test_a_true_law_holds_with_a_control_and_a_stored_run_computes_nothing(tmp_path):
    first, again = (check(sound, where="t >= 2*d", store=tmp_path / "trials.db").require() for _ in range(2))
    assert first.counterexample is None
    assert first.control.verdict == "violated"
    assert max(first.detectable.values()) <= 0.3
    assert first.table["t"].min() >= 24
    pd.testing.assert_frame_equal(first.table, again.table)  # with the seconds, which no second run would repeat


@pytest.mark.parametrize("crashes", [False, True])
def test_a_fault_inside_the_ranges_is_found_and_rebuilt(crashes):
    def faulty(X, y, rank, data, rng):
        inside = 100 < len(X) < 127
        if inside and crashes:
            raise FloatingPointError
        return tilted(data, rng, (3 if inside else 1) * data.problem.sigma / len(X) ** 0.5)

    result = check(faulty, side="upper")
    assert result.verdict == "violated"
    assert 100 < result.counterexample.t < 127
    assert f"t={result.counterexample.t}" in repr(result)


def test_saturation_is_avoided_and_samples_supply_measured_quantities():
    def estimator(X, y, rank, data, rng):
        return tilted(data, rng, data.problem.sigma / (len(X) * data.lambda_r) ** 0.5)

    over = {"t": (10, 300), "sigma": (0.01, 100)}
    result = check(estimator, "sigma/sqrt(t*lambda_r)", over=over, where="mu < 30", side="upper").require()
    assert "too near the ceiling" in result.reason
    assert {"lambda_r", "mu"} <= set(result.table)


def test_a_spent_budget_or_a_broken_estimator_is_inconclusive():
    assert "budget ended" in check(sound, seconds=1e-9).reason
    broken = check(lambda X, y, rank: 1 / 0)
    assert broken.verdict == "inconclusive"
    assert "ZeroDivisionError" in broken.reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"formula": "c/sqrt(t)"}, "'c' is no constant"),
        ({"formula": "1/(t - 20)"}, "must be positive"),
        ({"over": {"t": (100, 10)}}, "high end"),
        ({"over": {"r": (20, 30)}}, "accepts no setting"),
        ({"where": "t > 5000"}, "No setting"),
        ({"trials": 5}, "chooses trials"),
    ],
)
def test_bad_arguments_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        check(sound, **options)
