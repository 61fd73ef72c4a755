"""The moment estimator that pairs each task's two halves has a rate of two terms, and neither alone will do."""

import linmeta as lm
from linmeta.theory.linear.moments_two_terms import paired_halves

FIRST = "a*sqrt(d*r/(m*t))"
SECOND = "b*r*sqrt(d/t)/m"


grid = [
    {"r": [2, 4, 8], "m": [m], "t": [samples // m]}
    for samples in (2**14, 2**15, 2**16)
    for m in (2, 4, 8, 16, 32, 64, 128)
    if samples // m >= 512
]
problem = lm.LinearProblem(d=30, r=2, t=512, m=2, sigma=1.0, task_vectors="unit")
table = lm.sweep(paired_halves, problem, grid, trials=20, n_jobs=1)
table = table[table.groupby(["r", "m", "t"])["error"].transform("mean") < 0.35]

law = lm.check_law(table, f"{FIRST} + {SECOND}", constants=["a", "b"])
print(law, law.drifts, law.crossover("m"), sep="\n")
print(lm.compare_laws(table, [f"{FIRST} + {SECOND}", FIRST, SECOND], constants=["a", "b"]).drop(columns="law"))
