"""One-shot accuracy on Omniglot's 20 standard 20-way runs, after training on the small background set.

    python verification/omniglot.py FOLDER [--learner MUSML] [--hold-out Balinese] [--help for the rest]

FOLDER holds Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015; github.com/brendenlake/omniglot) as
omniglot_images_background_small1.zip and omniglot_all_runs.zip. To choose settings, use --hold-out: that background
alphabet is left out of training and scored instead, and the runs are not read.
"""

import argparse
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import linmeta as lm

SIDE = 32  # pixels: four blocks leave 2 x 2 of them, and of the usual 28 only one
WAYS = 20
TURN, STRETCH, SHIFT = 0.2, 0.12, 0.06  # the spreads of a distortion: in radians, and as shares of the image's side


def read(archive, name):
    """White ink on black, so that what a distortion brings in from beyond the edge is paper."""
    return ImageOps.invert(Image.open(archive.open(name)).convert("L"))


def shrunk(drawing):
    return np.asarray(drawing.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def distorted(drawing, rng):
    """Under a random affine map near the identity, as another hand might have drawn it."""
    matrix = np.eye(2) + TURN * rng.uniform(-1, 1) * np.array([[0, -1], [1, 0]]) + STRETCH * rng.uniform(-1, 1, (2, 2))
    centre = np.full(2, drawing.width / 2)
    offset = centre - matrix @ centre + SHIFT * drawing.width * rng.uniform(-1, 1, 2)
    return drawing.transform(drawing.size, Image.Transform.AFFINE, np.column_stack([matrix, offset]).ravel())


def background(folder):
    """The drawings, with each one's alphabet and the number of its character."""
    with zipfile.ZipFile(folder / "omniglot_images_background_small1.zip") as archive:
        names = sorted(Path(name) for name in archive.namelist() if name.endswith(".png"))
        drawings = [read(archive, name.as_posix()) for name in names]
    characters = np.unique([name.parent.as_posix() for name in names], return_inverse=True)[1]
    return drawings, np.array([name.parts[-3] for name in names]), characters


def standard_runs(folder):
    with zipfile.ZipFile(folder / "omniglot_all_runs.zip") as archive:
        pairs = [archive.read(f"run{run:02}/class_labels.txt").decode().split() for run in range(1, 21)]
        runs = np.array([[shrunk(read(archive, name)) for name in own] for own in pairs])
    labels = np.tile(np.arange(WAYS), (len(runs), 1))
    return lm.Episodes(runs[:, 1::2], labels, runs[:, ::2], labels)  # a line names a query, and then its match


def augmented(drawings, characters, distortions, rng):
    """Distortions make new examples of a character. Quarter turns and mirror images make new characters."""
    copies = [distorted(drawing, rng) for _ in range(distortions) for drawing in drawings]
    images = np.array([shrunk(drawing) for drawing in [*drawings, *copies]])
    views = [np.rot90(side, turns, (1, 2)) for side in (images, images.mT) for turns in range(4)]
    labels = len(views) * np.tile(characters, 1 + distortions)
    return np.concatenate(views), np.concatenate([labels + view for view in range(len(views))])


def learner(options):
    head = {"distance": options.distance, "sharpness": options.sharpness}
    model = lm.models.ConvNet(options.width, statistics=options.statistics, dtype="float32", **head)
    shared = {"n_steps": options.steps, "learning_rate": options.rate, "halvings": 3, "random_state": options.seed}
    if options.learner == "ProtoNet":
        return lm.ProtoNet(model, **shared)
    one_step = lm.BaseLearner(0.01, steps=1, test_steps=1, backtrack=False, ridge=None)
    return lm.MUSML(model, 2, 2, base_learner=one_step, reseed=False, **shared)


def nearest_pixels(test):
    """Each task's accuracy, if a query takes the label of the nearest support image."""
    support, query = (np.reshape(X, (*X.shape[:2], -1)).astype(float) for X in (test.X_support, test.X_query))
    nearest = (np.sum(support**2, axis=2)[:, None] - 2 * query @ support.mT).argmin(axis=2)
    return np.mean(np.take_along_axis(test.y_support, nearest, axis=1) == test.y_query, axis=1)


def report(name, accuracies):
    mean = lm.check_mean(100 * accuracies, low=0)
    print(f"{name}: {mean.estimate:.1f}% ± {mean.interval[1] - mean.estimate:.1f} over {len(accuracies)} tasks")


def main(options):
    start, start_cpu = time.perf_counter(), time.process_time()
    rng = np.random.default_rng(options.seed)
    drawings, alphabets, characters = background(options.folder)
    held = alphabets == options.hold_out
    if options.hold_out and not held.any():
        raise SystemExit(f"--hold-out must be one of {np.unique(alphabets).tolist()}.")
    X, y = augmented([drawings[i] for i in np.flatnonzero(~held)], characters[~held], options.distortions, rng)
    train = lm.Episodes.draw(X, y, options.episodes, ways=WAYS, queries=options.queries, seed=rng)
    # Characters are too few to spare. These tasks only guard against a training that goes wrong.
    validation = lm.Episodes.draw(X, y, 10, ways=WAYS, queries=options.queries, seed=rng)
    fit = learner(options).fit(train, validation=validation)
    print(f"Trained in {time.perf_counter() - start:.0f} s, with {time.process_time() - start_cpu:.0f} s of CPU time")
    if options.hold_out:
        plain = np.array([shrunk(drawing) for drawing in drawings])
        test = lm.Episodes.draw(plain[held], characters[held], 200, ways=WAYS, queries=1, seed=0)
    else:
        test = standard_runs(options.folder)
    report("Nearest image", nearest_pixels(test))
    report(options.learner, fit.evaluate(test)["accuracy"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--learner", choices=["ProtoNet", "MUSML"], default="ProtoNet")
    parser.add_argument("--hold-out", help="a background alphabet to score on, in place of the runs")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--distance", choices=["cosine", "euclidean"], default="euclidean")
    parser.add_argument("--sharpness", type=float, default=0.2)
    parser.add_argument("--statistics", choices=["support", "episode"], default="support")
    parser.add_argument("--distortions", type=int, default=7, help="copies of each drawing")
    parser.add_argument("--queries", type=int, default=2, help="of each class in a training episode")
    parser.add_argument("--episodes", type=int, default=6000)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--rate", type=float, default=0.003, help="Adam's first learning rate")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
