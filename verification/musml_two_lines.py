"""Tables 1 and 11 of the MUSML paper, beside linmeta's defaults and the Bayes floor.

python verification/musml_two_lines.py [SEEDS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

import linmeta as lm

problem, model = lm.TwoLines(), lm.models.ExpSine()
fixed, halved = (lm.BaseLearner(step, backtrack=False, ridge=None) for step in (0.05, 0.025))
methods = {
    "MUSML": lm.MUSML(model),
    "MUSML, staying in the subspace": lm.MUSML(model, base_learner=lm.BaseLearner(ridge=None)),
    "MAML": lm.MAML(model),
    "TSA-MAML(2)": lm.TSAMAML(model, 2),
    "TSA-MAML(20)": lm.TSAMAML(model, 20),
    "paper's MUSML": lm.MUSML.paper(model),
    # Halving the loss halves the step and doubles the temperature.
    "paper's MUSML, loss halved": lm.MUSML.paper(model, base_learner=halved, temperature=lm.Annealing(0.5, scale=2)),
    "paper's MAML": lm.MAML(model, base_learner=fixed),
    "paper's TSA-MAML(2)": lm.TSAMAML(model, 2, base_learner=fixed),
    "paper's TSA-MAML(20)": lm.TSAMAML(model, 20, base_learner=fixed),
}
warnings.simplefilter("ignore", ConvergenceWarning)  # skipped steps go into the table
rows = []
for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
    train, validation, test = (problem.sample(n, [seed, n]) for n in (14_000, 2_000, 6_000))

    def errors(coef, predictions, test=test):
        distances = np.linalg.norm(coef - test.coef[: len(coef)], axis=1)
        return {"mse": np.mean((predictions - test.y_query[: len(coef)]) ** 2), "distance": distances.mean()}

    rows.append({"method": "Bayes floor"} | errors(*problem.posterior_means(test[:1000])))
    for name, method in methods.items():
        try:
            fit = method.set_params(random_state=seed).fit(train, validation=validation)
            adapted = fit.adapt(test.X_support, test.y_support)
        except lm.DivergenceError:
            rows.append({"method": name, "diverged": 1})
            continue
        row = {"method": name, "skipped": fit.n_skipped_} | errors(adapted.coef_, adapted.predict(test.X_query))
        if isinstance(fit, lm.MUSML):  # the larger of the two lines' angles to their nearest subspace
            sines = [min(lm.sin_theta(found, line) for found in fit.bases_) for line in problem.bases]
            row["angle"] = np.degrees(np.arcsin(max(sines)))
        rows.append(row)

table = pd.DataFrame(rows).reindex(columns=["method", "mse", "distance", "angle", "skipped", "diverged"])
summary = table.groupby("method", sort=False).agg(
    mse=("mse", "mean"),
    median_mse=("mse", "median"),
    worst_mse=("mse", "max"),
    distance=("distance", "mean"),
    worst_angle=("angle", "max"),
    skipped_steps=("skipped", "sum"),
    diverged_seeds=("diverged", "sum"),
)
print(summary.to_string(float_format="{:.3g}".format, na_rep=""))
