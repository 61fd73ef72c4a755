"""Few-shot accuracy on classes that training never saw, with 95% intervals over the test tasks.

    python verification/musml_few_shot.py digits [METHOD ...]
    python verification/musml_few_shot.py FOLDER [METHOD ...]

FOLDER holds Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015; github.com/brendenlake/omniglot) as
omniglot_images_background_small1.zip and omniglot_all_runs.zip.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import linmeta as lm


def digits():
    seen = lm.DigitDomains((0, 1, 2, 3, 4), queries=3, turned=True)
    test = lm.DigitDomains((5, 6, 7, 8, 9)).sample(1000, seed=2)
    tests = {domain: test[test.group == domain] for domain in seen.domains} | {"all": test}
    return seen.sample(4000, seed=0), seen.sample(100, seed=1), tests, 4


def omniglot(folder):
    """Images shrunk to 15 x 15. The test classes are the 20 standard runs, from other alphabets."""

    def read(archive, name):
        ink = 1 - np.asarray(Image.open(archive.open(name)), dtype=np.float32)
        return ink.reshape(15, 7, 15, 7).mean(axis=(1, 3))

    with zipfile.ZipFile(folder / "omniglot_images_background_small1.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png"))
        characters = np.array([read(archive, name) for name in names]).reshape(-1, 20, 15, 15)
    with zipfile.ZipFile(folder / "omniglot_all_runs.zip") as archive:
        pairs = [archive.read(f"run{run:02}/class_labels.txt").decode().split() for run in range(1, 21)]
        runs = np.array([[read(archive, name) for name in own] for own in pairs]).reshape(20, 20, 2, 225)

    def episodes(characters, n_tasks, seed):
        # Quarter turns make new classes, and shifts by a pixel new examples.
        moved = np.concatenate([np.roll(characters, (i, j), (2, 3)) for i in (-1, 0, 1) for j in (-1, 0, 1)], 1)
        pools = np.concatenate([np.rot90(moved, turns, (2, 3)) for turns in range(4)])
        return lm.few_shot(pools.reshape(len(pools), -1, 225), n_tasks, ways=5, shots=1, queries=3, seed=seed)

    rng, labels = np.random.default_rng(0), np.tile(np.arange(20), (20, 1))
    characters, fives = rng.permutation(characters), rng.permuted(labels, axis=1)
    fives = np.take_along_axis(runs, fives[..., None, None], axis=1).reshape(80, 5, 2, 225)
    tests = {
        "5-way": lm.Episodes(fives[:, :, 1], labels[[0] * 80, :5], fives[:, :, 0], labels[[0] * 80, :5]),
        "20-way": lm.Episodes(runs[:, :, 1], labels, runs[:, :, 0], labels),
    }
    return episodes(characters[16:], 10_000, 0), episodes(characters[:16], 200, 1), tests, 2


def nearest_centroid(test):
    ways = test.y_support.max() + 1
    centroids = test.X_support.reshape(len(test), ways, -1, test.X_support.shape[-1]).mean(axis=2)
    distances = np.linalg.norm(test.X_query[:, :, None] - centroids[:, None], axis=-1)
    return np.mean(distances.argmin(axis=-1) == test.y_query, axis=1)


train, validation, tests, count = digits() if sys.argv[1] == "digits" else omniglot(Path(sys.argv[1]))
# Pixels share one unit, and standardising would magnify those that are nearly always blank.
options = {"n_steps": 10_000, "standardize": False, "random_state": 0}
methods = {
    "centroid": None,
    "MAML": lm.MAML(lm.models.Prototype(), **options),
    "MUSML": lm.MUSML(lm.models.Prototype(), count, 2, **options),
}
table = {}
for name in sys.argv[2:] or methods:
    fit = methods[name] and methods[name].fit(train, validation=validation)
    scores = {key: fit.evaluate(test)["accuracy"] if fit else nearest_centroid(test) for key, test in tests.items()}
    checks = {key: lm.check_mean(100 * own, low=0) for key, own in scores.items()}
    table[name] = {key: f"{own.estimate:.1f} ± {own.interval[1] - own.estimate:.1f}" for key, own in checks.items()}
    if name == "MUSML" and "all" in tests:
        print(pd.crosstab(tests["all"].group, fit.evaluate(tests["all"])["assignment"], rownames=["domain"]))
print(pd.DataFrame(table).T.to_string())
