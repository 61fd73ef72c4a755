"""The fewest samples a task that Algorithms 1 and 2 need without noise, by exact simulation."""

import linmeta as lm

for select in (False, True):
    algorithm, found = lm.SimulatedAltMinGD(select=select), {}
    for t in (10**4, 10**5):
        problem = lm.LinearProblem(d=20, r=2, t=t, m=10)
        found[t] = lm.sample_complexity(algorithm, problem, "m", error=1e-3, probability=0.5, low=4, trials=20)
        print(f"select={select}, t={t}:", found[t])
    print(lm.check_growth(found, 0, against="t", tolerance=0.1))
