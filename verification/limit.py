"""How close estimators come to the Cramer-Rao limit, as a bound with an explicit constant."""

import linmeta as lm

problem = lm.LinearProblem(d=100, r=5, t=200, m=25, sigma=0.01)
table = lm.sweep([lm.AltMinGD(), lm.AltMin(), lm.MoM2()], problem, trials=30)
for name, rows in table.groupby("estimator"):
    print(name, lm.check_bound(rows["error"] / problem.limit, 1.15, quantity="error over the limit"))
