"""Any learner on any problem: the Problem contract, FewShot, the built-in metrics and derived axes."""

import itertools
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import distributed
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import linmeta as lm
from linmeta.problems.composed import ComposedProblem
from linmeta.problems.feature_laws import DependentRows, TaskMeans

QUIET = {"n_jobs": 1, "progress": False}
PLANE = lm.SubspaceUnion(d=4, ranks=(2,), n_support=20, n_query=10, sigma=0.5)


@dataclass(frozen=True)
class Location:
    n: int = 10
    sigma: float = 5.0

    limit_name = "variance of the mean"

    @property
    def limit(self):
        return self.sigma**2 / self.n

    def sample(self, seed):
        return np.random.default_rng(seed).normal(0, self.sigma, self.n)

    def fit(self, method, sample):
        return method(sample)

    def score(self, fit, sample):
        return {"error": getattr(fit, "mean_", fit) ** 2, "largest": sample.max()}


class Shrunk(BaseEstimator):
    def __init__(self, factor=1.0, random_state=None):
        self.factor = factor
        self.random_state = random_state

    def fit(self, values):
        self.mean_ = self.factor * values.mean()
        values[:] = 0
        return self


def mean(values, factor=1.0):
    return factor * values.mean()


def least_squares(train):
    return lambda X, y, queries: np.einsum("tqd,tdn,tn->tq", queries, np.linalg.pinv(X), y)


def test_a_problem_fits_and_scores_objects_and_functions_alike():
    table = lm.sweep({"object": Shrunk(), "function": mean}, Location(), {"n": [5, 50], "factor": [1, 2]}, **QUIET)
    first, second = (table[table.estimator == name][["error", "largest"]].to_numpy() for name in ("object", "function"))
    np.testing.assert_array_equal(first, second)  # though the object wrote to its data
    np.testing.assert_allclose(table.query("factor == 2").error, 4 * table.query("factor == 1").error)
    assert (table.error_limit == 25 / table.n).all()
    assert table.attrs["limit_name"] == "variance of the mean"


def test_varying_the_data_argument_is_no_silent_success():
    with pytest.warns(UserWarning, match="multiple values"):
        lm.sweep(lambda X, y, k: np.eye(3, k), lm.LinearProblem(3, 1, 5, 5), {"k": [1, 2]}, trials=1, **QUIET)


def test_scores_of_a_problem_have_no_ceiling():
    table = pd.DataFrame({"t": np.repeat([1, 2, 4, 8], 10), "trial": [*range(10)] * 4})
    table["error"] = 0.9 / table.t * (1 + 0.001 * table.trial)
    assert "saturates" in lm.check_rate(table, "t", -1).reason
    stated = table.assign(error_ceiling=np.inf)
    assert lm.check_rate(stated, "t", -1).verdict == "holds"
    assert "saturates" in lm.check_rate(stated, "t", -1, ceiling=1.0).reason
    assert "saturates" not in lm.check_floor(stated, "t").reason
    assert "saturates" not in lm.check_law(stated, "1/t").reason
    assert (lm.sweep(mean, Location(), trials=2, **QUIET).error_ceiling == np.inf).all()


@pytest.mark.parametrize(("scores", "message"), [(1.0, "must return a dict"), ({"error": 1, "n": 2}, "named 'n'")])
def test_bad_scores_are_named(scores, message):
    class Bad(Location):
        def score(self, fit, sample):
            return scores

    with pytest.warns(UserWarning, match=message):
        lm.sweep(mean, Bad(), trials=1, **QUIET)


def test_few_shot_scores_match_the_closed_form_of_least_squares():
    table = lm.sweep(least_squares, lm.FewShot(PLANE, 1, 500), {"n_support": [15, 45]}, trials=8, **QUIET)
    means = table.groupby("n_support")[["error", "excess_risk", "support_loss"]].mean()
    n = means.index.to_numpy()
    np.testing.assert_allclose(means.excess_risk, 0.25 * 4 / (n - 5), rtol=0.06)
    np.testing.assert_allclose(means.error, 0.25 * (1 + 4 / (n - 5)), rtol=0.04)
    np.testing.assert_allclose(means.support_loss, 0.25 * (1 - 4 / n), rtol=0.04)


def test_musml_goes_through_a_sweep_and_agrees_with_evaluate():
    def evaluated(fit, sample):
        return fit.evaluate(sample.test).query_loss.mean()

    musml = lm.MUSML(lm.models.ExpSine(), 2, 1, n_steps=3000)
    problem = lm.FewShot(lm.TwoLines(), 300, 100, n_validation=30)
    table = lm.sweep(musml, problem, {"n_subspaces": [1, 2]}, trials=2, metric={"evaluated": evaluated}, **QUIET)
    np.testing.assert_allclose(table.error, table.evaluated, rtol=1e-6)
    assert table.query("n_subspaces == 1").clustering_error.min() > 0.3
    assert table.query("n_subspaces == 2").distance.max() < table.query("n_subspaces == 1").distance.min()
    assert lm.plot_error(table, "n_subspaces").get_ylabel().startswith("test loss")


def test_a_linear_estimator_is_a_meta_learner():
    table = lm.sweep([lm.VarPro(2), least_squares], lm.FewShot(PLANE, 300, 300), trials=3, **QUIET)
    risks = table.groupby("estimator").excess_risk.mean()
    assert risks["VarPro"] == pytest.approx(0.25 * 2 / 17, rel=0.2)
    assert risks["least_squares"] == pytest.approx(0.25 * 4 / 15, rel=0.2)


def test_learners_see_no_truth_and_test_tasks_may_differ():
    def constant(train, validation):
        assert (train.coef, train.group, validation.group, len(validation)) == (None, None, None, 3)
        assert train.X_support.shape[1] == 25
        return lambda X, y, queries: np.full(queries.shape[:2], X.shape[1] // 2 - 1)

    problem = lm.FewShot(lm.DigitDomains(), 2, 4, n_validation=3, at_test={"ways": 2, "shots": 1, "digits": [8, 9]})
    assert lm.sweep(constant, problem, trials=1, **QUIET).error.tolist() == [0.5]


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (lambda train: None, "needs adapt"),
        (lambda train: lambda X, y, queries: y, "one value for each row"),
        (lambda train: lambda X, y, queries: queries[..., 0] * np.nan, "NaN"),
    ],
)
def test_bad_learners_fail_with_the_cause(learner, message):
    with pytest.warns(UserWarning, match=message):
        lm.sweep(learner, lm.FewShot(PLANE, 2, 2), trials=1, **QUIET)


def test_few_shot_in_the_store_and_on_workers(tmp_path):
    problem = lm.FewShot(PLANE, 2, 20)
    vary = {"sigma": [0.1, 0.2], "inner_seed": [3, 4]}
    table = lm.sweep(least_squares, problem, vary, trials=2, store=tmp_path / "runs.db", n_jobs=1, timeout=120)
    again = lm.sweep(least_squares, problem, vary, trials=2, store=tmp_path / "runs.db", **QUIET)
    pd.testing.assert_frame_equal(table, again)  # with the same seconds, so nothing ran again
    assert table.error.tolist() == lm.sweep(least_squares, problem, vary, trials=2, **QUIET).error.tolist()
    stored = lm.read_store(tmp_path / "runs.db")
    assert sorted(stored.excess_risk) == sorted(table.excess_risk)
    assert set(stored.inner_seed) == {3, 4}


def test_few_shot_on_dask():
    arguments = least_squares, lm.FewShot(PLANE, 2, 20), {"n_support": [6, 12]}
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.Client(**options, protocol="tcp", host="127.0.0.1", scheduler_kwargs=scheduler),
        joblib.parallel_config(backend="dask"),
    ):
        table = lm.sweep(*arguments, trials=2)
    assert table.error.tolist() == lm.sweep(*arguments, trials=2, **QUIET).error.tolist()


def test_sample_complexity_in_a_field_of_the_inner_problem():
    problem = lm.FewShot(PLANE, 1, 100)
    found = lm.sample_complexity(least_squares, problem, "n_support", error=0.35, probability=0.5, trials=10, **QUIET)
    assert 13 <= found.estimate <= 18  # 0.25 (1 + 4 / (n - 5)) is 0.35 at n = 15


def test_excess_risk_against_the_shots_has_its_closed_form(tmp_path):
    def half_right(X, y, rank, data):
        missed = np.linalg.svd(data.basis)[0][:, -1]
        return np.column_stack([data.basis[:, 0], missed])

    estimators = {"exact": lambda X, y, rank, data: data.basis, "half": half_right}
    problem = lm.LinearProblem(d=6, r=2, t=5, m=5, sigma=0.5)
    options = {"trials": 6, "metric": lm.excess_risk, "store": tmp_path / "runs.db", **QUIET}
    table = lm.sweep(estimators, problem, {"shots": [13, 43]}, **options)
    for (name, shots), risk in table.groupby(["estimator", "shots"]).error.mean().items():
        bias = 0.0 if name == "exact" else 0.5
        assert risk == pytest.approx(bias + (bias + 0.25) * 2 / (shots - 3), rel=0.1)
    assert (table.error_ceiling == np.inf).all()
    assert "error_limit" not in table


@pytest.mark.parametrize("tiers", [(600, 3), (499, 3), (20, 100)])
def test_the_new_tasks_of_excess_risk_have_no_size_tiers(tiers):
    def risks(*parts):
        problem = ComposedProblem(5, 1, 700, 10, 0.1, parts=[*parts, DependentRows(0.5)])
        return lm.sweep(lambda X, y, rank, data: data.basis, problem, trials=1, metric=lm.excess_risk, **QUIET).error

    assert risks(lm.parts.SizeTiers(*tiers)).item() == risks().item()


def test_the_fields_of_parts_can_be_varied():
    def problem(shift):
        return ComposedProblem(5, 1, 20, 10, 0.1, parts=[TaskMeans(shift), DependentRows(0.5)])

    options = {"trials": 2, "metric": {"risk": lm.excess_risk}, **QUIET}
    table = lm.sweep(lm.MoM(), problem(1.0), {"shift": [0.5, 2.0]}, **options)
    separate = pd.concat([lm.sweep(lm.MoM(), problem(shift), **options) for shift in (0.5, 2.0)], ignore_index=True)
    pd.testing.assert_frame_equal(table.drop(columns="seconds"), separate.drop(columns="seconds"))
    assert table.risk.nunique() == 4
    assert table.loc[0, ["parts", "correlation"]].tolist() == ["TaskMeans + DependentRows", 0.5]


def test_excess_risk_refuses_a_problem_whose_subspace_moves():
    @dataclass(frozen=True)
    class Moving:
        t: int = 5
        m: int = 5
        r: int = 1

        def sample(self, seed):
            return lm.LinearProblem(3, 1, self.t, self.m).sample(seed + self.t)

    with pytest.warns(UserWarning, match="does not change with t and m"):
        lm.sweep(lm.MoM(), Moving(), trials=1, metric=lm.excess_risk, **QUIET)


def test_clustering_error_is_the_best_over_all_matchings():
    rng = np.random.default_rng(0)
    for _ in range(20):
        found, true = rng.integers(4, size=15), rng.integers(3, size=15)
        best = min(np.mean(np.array(names)[found] != true) for names in itertools.permutations(range(4)))
        assert lm.clustering_error(found, np.array(list("abc"))[true]) == pytest.approx(best)


def test_a_subspace_problem_with_groups_gets_a_clustering_error():
    @dataclass(frozen=True)
    class Grouped:
        r: int = 1

        def sample(self, seed):
            return SimpleNamespace(X=np.ones((4, 2, 3)), y=np.ones((4, 2)), basis=np.eye(3, 1), group=[0, 0, 1, 1])

    def clusters(X, y, rank):
        return SimpleNamespace(basis_=np.eye(3, 1), assignments_=[1, 1, 1, 0])

    assert lm.sweep(clusters, Grouped(), trials=1, **QUIET).clustering_error.tolist() == [0.25]


def grid_of(law):
    table = pd.DataFrame(
        itertools.product([10, 20, 40, 80], [100, 200, 400, 800], range(40)), columns=["m", "t", "trial"]
    )
    return table.assign(error=law(table.m, table.t) * np.exp(0.05 * np.random.default_rng(0).normal(size=len(table))))


def test_a_derived_axis_needs_the_error_to_depend_on_it_alone():
    table = grid_of(lambda m, t: (m * t) ** -0.5)
    rate = lm.check_rate(table, "m*t", -0.5)
    assert rate.verdict == "holds"
    assert rate.points["m*t"].tolist() == [1000 * 2**power for power in range(7)]
    assert lm.check_rate(table, "m*t", -1).verdict == "violated"
    assert lm.check_rate(table[table.t == 10 * table.m], "m*t", -0.5).verdict == "holds"
    assert lm.plot_error(table, "m*t", rate=rate).lines[0].get_xdata().tolist() == rate.points["m*t"].tolist()
    assert "m*t" not in table

    only_t = lm.check_rate(grid_of(lambda m, t: 1 / t), "m*t", -0.5)
    assert only_t.slope == pytest.approx(-0.5, abs=0.01)
    assert only_t.verdict == "inconclusive"
    assert "depend on m*t alone" in only_t.reason


def test_noise_is_rarely_taken_for_a_second_variable():
    table = grid_of(lambda m, t: (m * t) ** -0.5).query("trial < 8")
    noises = np.exp(np.random.default_rng(1).normal(size=(40, len(table))))
    reasons = [lm.check_rate(table.assign(error=table.error * noise), "m*t", -0.5).reason for noise in noises]
    assert sum("alone" in reason for reason in reasons) <= 7  # 2 are expected


def test_a_floor_along_a_derived_axis():
    found = lm.check_floor(grid_of(lambda m, t: np.sqrt(1e-4 + 1 / (m * t))), "m*t")
    assert found.interval[0] < 0.01 < found.interval[1] < 0.011


@pytest.mark.parametrize(("x", "message"), [("m*n", "no column 'n'"), ("2*t", "m also varies"), ("m t", "Cannot read")])
def test_bad_derived_axes(x, message):
    with pytest.raises(ValueError, match=message):
        lm.check_rate(grid_of(lambda m, t: 1 / t), x, -1)


def test_only_a_formula_loads_sympy():
    script = "import sys, linmeta as lm; lm.check_rate, lm.check_floor, lm.sweep; assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
