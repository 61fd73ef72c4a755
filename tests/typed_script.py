"""A user's script, which `make lint` type-checks and nothing runs. Each assertion fails if a name decays to Any."""

# mypy: warn-unused-ignores

from typing import Literal, assert_type

import linmeta as lm

problem = lm.LinearProblem(d=20, r=2, t=200, m=25, sigma=0.1)
data = assert_type(problem.sample(seed=0), lm.LinearSample)
fit = assert_type(lm.AltMinGD(rank=2).fit(data.X, data.y), lm.AltMinGD)
assert_type(lm.subspace_error(fit.basis_, data.basis), float)

table = lm.sweep([lm.AltMinGD(), lm.MoM()], problem, vary={"t": [100, 200, 400, 800]})
rate = assert_type(lm.check_rate(table, "t", -0.5, "AltMinGD", of=0.9).require(), lm.Rate)
assert_type(rate.verdict, Literal["holds", "violated", "inconclusive", "vacuous"])
assert_type(lm.check(lm.VarPro(), problem, "sigma/sqrt(t)", over={"t": (100, 1000)}), lm.Finding)

few_shot = lm.FewShot(lm.TwoLines(), n_train=2000, n_test=500)
lm.sweep(lm.MUSML(lm.models.ExpSine(), 2, 1), few_shot, vary={"n_train": [250, 500]})

# Mistakes that a type checker must catch.
lm.AltMinGD(rank="two")  # type: ignore[arg-type]
lm.check_rate(table, "t", -0.5, of="median")  # type: ignore[arg-type]
lm.sweep(lm.MoM(), "a problem")  # type: ignore[arg-type]
lm.chek_rate(table, "t", -0.5)  # type: ignore[attr-defined]
