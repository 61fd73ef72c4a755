import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import linmeta as lm

PROBLEM = lm.LinearProblem(20, 2, 100, 25, 0.1)


@pytest.fixture(scope="module")
def table():
    return lm.sweep([lm.VarPro(), lm.MoM()], PROBLEM, {"t": [100, 200, 400, 800], "m": [3, 25]}, trials=5, n_jobs=1)


@pytest.fixture
def ax():
    before, figure = dict(matplotlib.rcParams), Figure(layout="constrained")
    yield figure.add_subplot()
    figure.draw_without_rendering()
    assert dict(matplotlib.rcParams) == before


def lines(ax):
    return {line.get_label(): line for line in ax.get_lines()}


def test_errors_with_the_slope_and_the_limit(table, ax):
    rows = table[table["m"] == 25]
    rate = lm.check_rate(rows, "t", -0.5, "VarPro")
    assert lm.plot_error(rows, "t", rate=rate, ax=ax) is ax
    drawn = lines(ax)
    np.testing.assert_allclose(drawn[f"VarPro: slope {rate.slope:.2f}"].get_ydata(), rate.points["error"])
    np.testing.assert_allclose(
        drawn["Cram\u00e9r\u2013Rao limit"].get_ydata(), 0.1 * np.sqrt(18 * 2 / 23 / rate.points["t"])
    )
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    alone = lm.plot_trials(rows[rows["estimator"] == "MoM"], "t", ax=Figure().add_subplot())
    assert lines(alone)["MoM"].get_color() == drawn["MoM"].get_color()
    assert len(lines(alone)["MoM"].get_ydata()) == 20


def test_other_settings_get_their_own_curves(table, ax):
    assert set(lines(lm.plot_error(table, "t", ax=ax))) == {
        f"{name}, m = {m}" for name in ("VarPro", "MoM") for m in (3, 25)
    }


def test_labels_and_limits_follow_the_metric(table, ax):
    assert lm.plot_error(table, "t", ax=Figure().add_subplot()).get_ylabel() == "subspace error"
    sines = lm.sweep(lm.MoM2(), PROBLEM, {"t": [100, 200]}, trials=3, metric=lm.sin_theta, n_jobs=1)
    assert lm.plot_error(sines, "t", of="rms", ax=ax).get_ylabel() == "sin theta (root mean square)"
    assert set(lines(ax)) == {"MoM2"}
    bare = table.query("m == 25").drop(columns=["error_metric", "error_limit"])
    assert set(lines(own := lm.plot_error(bare, "t", ax=Figure().add_subplot()))) == {"MoM", "VarPro"}
    assert own.get_ylabel() == "error"


def test_zeros_are_averaged_as_they_are(ax):
    rows = pd.DataFrame({"t": [1, 1, 2, 2], "error": [0, 0.4, 0.1, 0.1]})
    np.testing.assert_allclose(lines(lm.plot_error(rows, "t", ax=ax))["error"].get_ydata(), [0.2, 0.1])


def law_of(formula, **grids):
    settings = pd.MultiIndex.from_product([*grids.values(), range(5)], names=[*grids, "trial"]).to_frame(index=False)
    scatter = np.random.default_rng(0).lognormal(0, 0.02, len(settings))
    table = settings.assign(error=1e-3 * scatter / np.sqrt(settings[list(grids)].prod(axis=1)))
    return lm.check_law(table, formula) if formula else lm.fit_law(table, list(grids))


@pytest.mark.parametrize(
    ("formula", "name", "label"),
    [
        ("1/sqrt(lambda_r)", "lambda_r", r"$\frac{1}{\sqrt{\lambda_{r}}}$"),
        ("1/sqrt(long_term)", "long_term", r"$\frac{1}{\sqrt{\mathrm{long\_term}}}$"),
        ("min(exp(-t/99), 2) * max(abs(log10(t)), 1)", "t", r"\max"),
        (None, "cost in $", r"cost in \$"),
    ],
)
def test_a_law_is_typeset_and_its_names_stay_text(formula, name, label, ax):
    assert label in lm.plot_law(law_of(formula, **{name: [10, 20, 40, 80]}), ax=ax).get_xlabel()


@pytest.mark.parametrize("factor", [1.5, 3, 9, 25, 200])
def test_the_ticks_of_a_law_do_not_collide_in_a_column(factor, tmp_path):
    with lm.paper_figure(tmp_path / "law.svg") as ax:
        lm.plot_law(law_of("1/sqrt(t)", t=np.geomspace(10, 10 * factor**2, 5)), ax=ax)
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    shown = [text for text in ax.get_xticklabels(which="both") if low <= text.get_position()[0] <= high]
    boxes = sorted((text.get_window_extent() for text in shown if text.get_text()), key=lambda box: box.x0)
    assert len(boxes) >= 2
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_a_subspace_is_drawn_through_its_tasks_when_they_share_an_offset(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 10, 1))
    slopes = rng.normal(size=(100, 1))
    y = 50 + slopes * (X[..., 0] + 1)
    learner = lm.MUSML(lm.models.Linear(intercept=True), 1, 1, n_steps=300, random_state=0)
    adapted = learner.set_params(base_learner=lm.BaseLearner(ridge=None)).fit(X, y).adapt(X, y)
    tasks, line = lm.plot_subspaces(adapted, ax=ax).lines
    along = np.subtract(line.get_xy2(), line.get_xy1())
    across = np.array([-along[1], along[0]]) / np.linalg.norm(along)
    np.testing.assert_allclose((tasks.get_xydata() - line.get_xy1()) @ across, 0, atol=1e-6)


def test_success_map(table, ax):
    lm.plot_success(table, error=0.03, estimator="VarPro", ax=ax)
    rows = table[table["estimator"] == "VarPro"]
    expected = [
        [(rows.query(f"m == {m} and t == {t}")["error"] <= 0.03).mean() for t in (100, 200, 400, 800)] for m in (3, 25)
    ]
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)


def test_convergence(ax):
    data = PROBLEM.sample(0)
    drawn = lines(lm.plot_convergence(lm.trace({"AltMinGD": lm.AltMinGD()}, data), "seconds", ax=ax))["AltMinGD"]
    fit = lm.AltMinGD(2).fit(data.X, data.y)
    assert len(drawn.get_ydata()) == fit.n_iter_
    assert drawn.get_ydata()[-1] == pytest.approx(lm.subspace_error(fit.basis_, data.basis))


def test_convergence_is_semilog_and_keeps_seeds_apart(ax):
    many = lm.trace(lm.AltMinGD(), PROBLEM, trials=3)
    joined = pd.concat([lm.trace(lm.AltMinGD(), PROBLEM.sample(seed)) for seed in range(3)])
    for traces, own in ((many.sample(frac=1, random_state=0), ax), (joined, Figure().add_subplot())):
        lm.plot_convergence(traces, ax=own)
        assert (own.get_xscale(), own.get_yscale(), len(own.lines)) == ("linear", "log", 3)
        assert all((np.diff(line.get_xdata()) == 1).all() for line in own.lines)
