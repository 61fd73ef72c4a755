"""Few-shot accuracy on digits that training never saw, with 95% intervals over the test tasks.

python verification/musml_few_shot.py [METHOD ...]
"""

import sys

import numpy as np
import pandas as pd

import linmeta as lm


def digits():
    seen = lm.DigitDomains((0, 1, 2, 3, 4), queries=3, turned=True)
    test = lm.DigitDomains((5, 6, 7, 8, 9)).sample(1000, seed=2)
    tests = {domain: test[test.group == domain] for domain in seen.domains} | {"all": test}
    return seen.sample(4000, seed=0), seen.sample(100, seed=1), tests, 4


def nearest_centroid(test):
    ways = test.y_support.max() + 1
    centroids = test.X_support.reshape(len(test), ways, -1, test.X_support.shape[-1]).mean(axis=2)
    distances = np.linalg.norm(test.X_query[:, :, None] - centroids[:, None], axis=-1)
    return np.mean(distances.argmin(axis=-1) == test.y_query, axis=1)


train, validation, tests, count = digits()
# Pixels share one unit, and standardising would magnify those that are nearly always blank.
options = {"n_steps": 10_000, "standardize": False, "random_state": 0}
methods = {
    "centroid": None,
    "MAML": lm.MAML(lm.models.Prototype(), **options),
    "MUSML": lm.MUSML(lm.models.Prototype(), count, 2, **options),
}
table = {}
for name in sys.argv[1:] or methods:
    fit = methods[name] and methods[name].fit(train, validation=validation)
    scores = {key: fit.evaluate(test)["accuracy"] if fit else nearest_centroid(test) for key, test in tests.items()}
    checks = {key: lm.check_mean(100 * own, low=0) for key, own in scores.items()}
    table[name] = {key: f"{own.estimate:.1f} ± {own.interval[1] - own.estimate:.1f}" for key, own in checks.items()}
    if name == "MUSML":
        print(pd.crosstab(tests["all"].group, fit.evaluate(tests["all"])["assignment"], rownames=["domain"]))
print(pd.DataFrame(table).T.to_string())
