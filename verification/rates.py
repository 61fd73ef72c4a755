"""Theorem 1's exponents in t and sigma for AltMinGD, and the floor that MoM keeps."""

import linmeta as lm

problem = lm.LinearProblem(d=20, r=2, t=400, m=25, sigma=0.1)
estimators = {"AltMinGD": lm.AltMinGD(), "MoM": lm.MoM()}
for x, grid, exponent in (("t", [100, 200, 400, 800, 1600], -0.5), ("sigma", [0.01, 0.02, 0.04, 0.08], 1)):
    table = lm.sweep(estimators, problem, {x: grid}, trials=50)
    for name in estimators:
        print(name, lm.check_rate(table, x, exponent, name))
