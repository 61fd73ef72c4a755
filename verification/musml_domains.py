"""Does MUSML give each domain a subspace? The adjusted Rand index between the two, for each start.

python verification/musml_domains.py {families,digits} {clusters,random} [SEEDS]

The start was developed on seeds 0 to 2, and these begin at 100. The digits' new tasks have classes unseen in training.
"""

import sys
from dataclasses import replace

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import linmeta as lm

if sys.argv[1] == "families":
    seen = unseen = lm.CurveFamilies()
    musml = lm.MUSML(lm.models.MLP(), 3, 2)
else:
    seen = lm.DigitDomains((0, 1, 2, 3, 4), queries=3, turned=True)
    unseen = lm.DigitDomains((5, 6, 7, 8, 9))
    no_ridge = lm.BaseLearner(ridge=None)  # the search for one would take most of the time
    musml = lm.MUSML(lm.models.Prototype(), 4, 2, base_learner=no_ridge, n_steps=3000, standardize=False)

rows = {}
for seed in range(100, 100 + (int(sys.argv[3]) if len(sys.argv) > 3 else 10)):
    train, test = seen.sample(4000, [seed, 0]), unseen.sample(500, [seed, 1])
    musml.set_params(init=sys.argv[2], random_state=seed).fit(replace(train, coef=None, group=None))
    scores = musml.evaluate(test)
    rows[seed] = {
        "index_train": adjusted_rand_score(train.group, musml.assignments_),
        "index_new": adjusted_rand_score(test.group, scores["assignment"]),
        "validation_loss": musml.validation_losses_.mean(),
        **scores.filter(["query_loss", "accuracy"]).mean(),
    }

table = pd.DataFrame(rows).T
print(pd.concat([table, table.agg(["mean", "median"])]).to_string(float_format="{:.3f}".format))
print("Seeds with an index of at least 0.8:", (table.filter(like="index") >= 0.8).sum().to_dict())
