"""MUSML against its baselines on the four digit domains: 5-way 5-shot accuracy on classes unseen in training.

python verification/musml_baselines.py [TRIALS [META_STEPS]]

Each learner gets the same network, tasks and meta-steps, and keeps the better of two rates on the validation tasks.
Logistic regression picks one of two penalties there. Those with K subspaces or clusters are given the true 4.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import linmeta as lm
from linmeta.theory.musml.comparisons import best_fit

trials = int(sys.argv[1]) if len(sys.argv) > 1 else 5
n_steps = int(sys.argv[2]) if len(sys.argv) > 2 else 3000


def nearest_centroid(X_support, y_support, X_query):
    members = y_support[..., None] == np.unique(y_support)
    centroids = members.mT @ X_support / members.sum(axis=1)[..., None]
    return np.linalg.norm(X_query[:, :, None] - centroids[:, None], axis=-1).argmin(axis=-1)


def logistic_regression(train, validation):
    def predict(X_support, y_support, X_query, C):
        tasks = zip(X_support, y_support, X_query, strict=True)
        return np.array([LogisticRegression(C=C).fit(X, y).predict(queries) for X, y, queries in tasks])

    def accuracy(candidate):
        return np.mean(candidate(validation.X_support, validation.y_support, validation.X_query) == validation.y_query)

    return max((partial(predict, C=C) for C in (1, 100)), key=accuracy)


model = lm.models.Prototype((32,), embedding=16)
# Pixels share one unit, and standardising would magnify those that are nearly always blank.
shared = {"n_steps": n_steps, "halvings": 2, "standardize": False, "progress": False}
descending = shared | {"base_learner": lm.BaseLearner(0.01, steps=3, test_steps=3, ridge=None)}
musml = partial(lm.MUSML, model, 4, 2, reseed=False, **descending)
learners = {
    "MUSML": musml(),
    "MUSML from clusters": musml(init="clusters"),
    "MUSML-SGD": musml(preconditioner="diagonal"),
    "MUSML-Curvature": musml(preconditioner="curvature"),
    "MAML": lm.MAML(model, **descending),
    "ANIL": lm.ANIL(model, **descending),
    "Meta-SGD": lm.MetaSGD(model, **descending),
    "Meta-Curvature": lm.MetaCurvature(model, **descending),
    "TSA-MAML": lm.TSAMAML(model, 4, **descending),
    "ProtoNet": lm.ProtoNet(model, **shared),
    "TSA-ProtoNet": lm.TSAProtoNet(model, 4, **shared),
}
rates = [{"learning_rate": rate} for rate in (0.001, 0.003)]
methods = {name: partial(best_fit, learner, rates) for name, learner in learners.items()}
methods |= {"nearest centroid": lambda train: nearest_centroid, "logistic regression": logistic_regression}

seen = lm.DigitDomains((0, 1, 2, 3, 4), queries=3, turned=True)
unseen = {"digits": (5, 6, 7, 8, 9), "turned": False}
problem = lm.FewShot(seen, n_train=1000, n_validation=60, n_test=300, at_test=unseen)
table = lm.sweep(methods, problem, trials=trials, seed=100, n_jobs=1)

accuracy = 100 * (1 - table.pivot(index="trial", columns="estimator", values="error")[list(methods)])
lead = accuracy.rsub(accuracy["MUSML"], axis=0)
summary = {
    "accuracy": accuracy.mean(),
    "standard error": accuracy.sem(),
    "MUSML's lead": lead.mean(),
    "its standard error": lead.sem(),
    "trials that MUSML won": (lead > 0).sum(),
}
print(pd.DataFrame(summary).to_string(float_format="{:.1f}".format))
