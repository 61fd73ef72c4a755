"""The choice of the number of subspaces and their dimension."""

import itertools
import threading
import warnings
from collections.abc import Iterable

import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from linmeta.core.errors import DivergenceError
from linmeta.data.episodes import Episodes
from linmeta.meta.encoding import TaskData
from linmeta.meta.estimator import UNUSED
from linmeta.meta.subspaces import MUSML


def choose_subspaces(
    estimator: MUSML,
    X: Episodes | TaskData,
    y: TaskData | None = None,
    tasks: ArrayLike | None = None,
    *,
    n_subspaces: Iterable[int] = range(1, 6),
    rank: Iterable[int] = range(1, 4),
    n_jobs: int = -1,
    support: float = 0.5,
    validation: Episodes | None = None,
) -> MUSML:
    """Fit MUSML for every K and m, and return the smallest fit that is as good as the best.

    All fits share their validation tasks. A fit is as good if its loss exceeds the lowest by at most 5% of
    that, or two standard errors of their paired difference. The smallest has the fewest basis vectors, Km.

    Parameters
    ----------
    estimator : MUSML
        Gives every other setting, and is left as it is.
    X, y, tasks, support, validation
        As in `MUSML.fit`.
    n_subspaces, rank : iterable of int
    n_jobs : int
        The number of threads, as in joblib.

    Returns
    -------
    MUSML
        Fitted, with a table ``selection_`` of n_subspaces, rank, validation_loss, standard_error and chosen.
        A fit that diverged has an infinite loss.
    """
    grid = sorted(itertools.product(n_subspaces, rank), key=lambda pair: (pair[0] * pair[1], pair[1]))
    if not grid:
        raise ValueError("n_subspaces and rank must each hold at least one candidate.")
    seed = int(np.random.default_rng(estimator.random_state).integers(2**63))
    abandoned = threading.Event()

    def fit(count: int, m: int) -> MUSML | DivergenceError:
        candidate = clone(estimator).set_params(n_subspaces=count, rank=m, random_state=seed, progress=False)
        candidate._abandoned = abandoned
        try:
            return candidate.fit(X, y, tasks, support=support, validation=validation)
        except DivergenceError as error:
            return error
        finally:
            del candidate._abandoned

    # The largest go first: they take longest, and a rank above the model's size fails at once.
    jobs = (joblib.delayed(fit)(*pair) for pair in grid[::-1])
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", UNUSED)  # some candidates are meant to be too large
            fits = joblib.Parallel(n_jobs, require="sharedmem")(jobs)[::-1]
    finally:
        abandoned.set()  # after Ctrl-C or an error, the other threads would train on
    losses = {i: own.validation_losses_ for i, own in enumerate(fits) if isinstance(own, MUSML)}
    if not losses:
        raise fits[0]
    best = min(losses.values(), key=np.mean)
    table = pd.DataFrame(grid, columns=["n_subspaces", "rank"])
    table["validation_loss"] = [losses[i].mean() if i in losses else np.inf for i in table.index]
    table["standard_error"] = pd.Series({i: np.std(own - best) / np.sqrt(len(own)) for i, own in losses.items()})
    margin = np.maximum(2 * table["standard_error"], 0.05 * best.mean())
    winner = int((table["validation_loss"] <= best.mean() + margin).idxmax())
    fits[winner].selection_ = table.assign(chosen=table.index == winner)
    return fits[winner]
