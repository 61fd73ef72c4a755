"""Five-shot sinusoids with the 1-40-40-1 network: the test MSE of each learner, tuned on validation tasks.

python verification/musml_sinusoids.py [SEEDS]
"""

import sys

import pandas as pd

import linmeta as lm

problem = lm.FewShot(lm.Sinusoids(), n_train=10_000, n_validation=500, n_test=1000)
model = lm.models.MLP((40, 40))
one_step = [
    lm.BaseLearner(size, steps=1, test_steps=1, backtrack=False, ridge=None, step_per_row=None)
    for size in (0.003, 0.01, 0.03, 0.1)
]

errors = {}
for seed in range(100, 100 + (int(sys.argv[1]) if len(sys.argv) > 1 else 10)):
    train, validation, test = problem.sample(seed)
    options = {"n_steps": 15_000, "random_state": seed}
    musml = lm.MUSML(model, **options)
    fits = {
        "MUSML": lm.choose_subspaces(musml, train, validation=validation, n_subspaces=[1, 2], rank=[2, 4], n_jobs=1)
    }
    for learner in (lm.MAML, lm.MetaSGD, lm.MetaCurvature):
        tried = []
        for base_learner in one_step:
            try:
                tried.append(learner(model, base_learner=base_learner, **options).fit(train, validation=validation))
            except lm.DivergenceError:
                continue
        fits[f"{learner.__name__}, one step"] = min(tried, key=lambda fit: fit.validation_losses_.mean())
    errors[seed] = {name: fit.evaluate(test)["query_loss"].mean() for name, fit in fits.items()}
    steps = [fit.base_learner.step_size for name, fit in fits.items() if name != "MUSML"]
    print(f"Seed {seed} chose K = {fits['MUSML'].n_subspaces}, m = {fits['MUSML'].rank}, steps {steps}", flush=True)

table = pd.DataFrame(errors).T
print(pd.concat([table, table.agg(["mean", "sem"])]).to_string(float_format="{:.3f}".format))
print("Seeds below MAML:", table.lt(table["MAML, one step"], axis=0).sum().to_dict())
