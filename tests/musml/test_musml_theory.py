from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

import linmeta as lm
from linmeta.theory.catalogue import claims
from linmeta.theory.claim import Run
from linmeta.theory.musml import corollary_3_6, lemma_b2, theorem_3_3, theorem_3_5, theorem_3_7
from linmeta.theory.musml.instances import BLIND, FAMILY, LONG_STEP, MEMORISER, TWO_GUESSES, Curvature
from linmeta.theory.musml.measure import measure
from linmeta.theory.musml.runs import mostly_below

RUN = Run(seed=1, n_jobs=1)
NO_LOSS = pd.DataFrame({"least loss anywhere": [0.0]})


@pytest.mark.parametrize(
    ("claim", "finding"),
    [(result.as_printed, "refuted") for result in (lemma_b2, theorem_3_3, theorem_3_7)]
    + [(result.as_printed, "vacuous") for result in (theorem_3_5, corollary_3_6)]
    + [(result.as_intended, "not reproduced here") for result in (theorem_3_5, corollary_3_6)]
    + [(result.as_repaired, "holds") for result in (lemma_b2, theorem_3_3, theorem_3_5, corollary_3_6, theorem_3_7)],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_bound_gets_its_finding(claim, finding):
    outcome = claim.run(RUN)
    assert (outcome.finding, outcome.flag) == (finding, "")
    assert bool(outcome.evidence.positive_controls) == (claim.expected == "violated")


def test_the_tight_cases_are_their_closed_forms():
    rng = np.random.default_rng(0)
    stability = measure(LONG_STEP, 2000, rng).tasks["stability"]
    assert stability.mean() == pytest.approx(LONG_STEP.alpha / (4 * LONG_STEP.N), abs=4 * stability.sem())
    # Half the absolute mean of N signs.
    gap = measure(TWO_GUESSES, 2000, rng).tasks["gap"]
    assert gap.mean() == pytest.approx(1 / np.sqrt(2 * np.pi * TWO_GUESSES.N), abs=4 * gap.sem())


def test_the_blind_instance_meets_the_pl_inequality_on_its_whole_ball():
    # The loss depends on the last coordinate alone.
    points = np.linspace(-1, 1, 201)[:, None] * np.eye(4)[3]
    values, gradient = BLIND.loss(points, BLIND.optimum)
    ratios = np.sum(gradient(np.ones(1)) ** 2, axis=-1) / values[:, 0]
    assert ratios.min() == pytest.approx(BLIND.curvature.pl)


def test_the_memorisers_gap_is_its_closed_form():
    # A coordinate with a net label count of c ends at the angle c pi / 2, and the population risk is 1/2.
    rng = np.random.default_rng(0)
    coordinates, labels = rng.integers(20, size=(20_000, 10)), rng.choice([-1, 1], (20_000, 10))
    net = np.einsum("tij,tj->ti", coordinates[:, :, None] == coordinates[:, None], labels)
    gap = measure(MEMORISER, 300, rng).tasks["gap"]
    assert gap.mean() == pytest.approx(np.mean(labels * np.sin(net * np.pi / 2)) / 2, abs=3 * gap.sem())


@pytest.mark.parametrize(
    "changes", [{"rho": 0.5}, {"alpha": 2.1}, {"curvature": Curvature(0.6, 1, 1)}, {"curvature": Curvature(0.07, 3, 1)}]
)
def test_an_instance_that_breaks_an_assumption_is_refused(changes):
    with pytest.raises(ValueError, match="breaks the paper's assumptions"):
        measure(replace(BLIND, **changes), 10, np.random.default_rng(0))


@given(s=st.floats(0.01, 0.99), x=st.floats(0.01, 0.99))
def test_theorem_3_5_needs_phi_squared_and_is_vacuous_without(s, x):
    # s^2 = alpha lambda c1^2 / 2 and x = c2 sqrt(m / d); the proof's rate is 1 - s^2 (1 - x)^2.
    instance = replace(FAMILY[1], curvature=Curvature(0.5, s * np.sqrt(20), 2 * x))
    rate = 1 - (s * (1 - x)) ** 2
    assert theorem_3_5.printed(instance, NO_LOSS, power=2) == pytest.approx(1 / 4 + np.sqrt(2) * rate**5)
    assert theorem_3_5.printed(instance, NO_LOSS) > 1


@pytest.mark.parametrize(
    ("below", "above", "failed", "verdict"),
    [
        (12, 0, 0, "holds"),
        (0, 12, 0, "violated"),
        (11, 0, 1, "holds"),
        (0, 11, 1, "violated"),
        (6, 0, 6, "inconclusive"),  # the finished runs alone would hold
        (0, 6, 6, "inconclusive"),
        (0, 0, 12, "inconclusive"),
    ],
)
def test_failed_fits_help_no_verdict(below, above, failed, verdict):
    values = pd.Series([0.5] * below + [2.0] * above + [np.nan] * failed)
    assert mostly_below(values, 1.0, "share").verdict == verdict
    assert mostly_below(pd.Series(1.0, values.index), 1 / values, "share").verdict == verdict


def test_each_formula_is_valid_mathtext():
    formulas = [own.formula for name, own in claims().items() if name.startswith("musml") and own.formula]
    assert len(formulas) == 13
    for formula in formulas:
        assert MathTextParser("path").parse(f"${formula}$").width > 0


def test_the_plots_show_the_fit():
    data = lm.TwoLines().sample(200, seed=0)
    fit = lm.MUSML(lm.models.ExpSine(), n_steps=1000, random_state=0).fit(data)
    adapted, axes = fit.adapt(data.X_support, data.y_support), Figure().subplots(3)
    own = adapted.coef_[adapted.assignments_ == 0]
    np.testing.assert_allclose(lm.plot_subspaces(adapted, ax=axes[0]).lines[0].get_xydata(), own)
    values = np.linalg.svdvals(own)
    np.testing.assert_allclose(lm.plot_singular_values(adapted, ax=axes[1]).lines[0].get_ydata(), values / values[0])
    shares = lm.plot_assignments([0, 2, 2, 2], ["a", "a", "b", "b"], ax=axes[2]).images[0].get_array()
    assert shares.tolist() == [[0.5, 0, 0.5], [0, 0, 1]]
    with pytest.raises(ValueError, match="adapt"):
        lm.plot_subspaces(fit)
