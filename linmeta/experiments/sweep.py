"""Estimators over a grid of problems and parameters."""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
import pandas as pd

from linmeta.backends.devices import current_card, find_device
from linmeta.core.memory import check_memory
from linmeta.core.parameters import check_count, check_number
from linmeta.core.progress import progress_bar
from linmeta.experiments.grid import Cell, Estimators, Grid, cells_of, named_methods
from linmeta.experiments.keys import keyed_by_content
from linmeta.experiments.origins import is_all_ours, notice_reloads
from linmeta.experiments.reach import library_patches
from linmeta.experiments.runner import Result, Runner, Work, changed_sklearn_settings
from linmeta.experiments.scoring import RESERVED, Metric, Scoring
from linmeta.experiments.sharing import SharedFits
from linmeta.experiments.store import Store, in_order
from linmeta.experiments.workers import compute
from linmeta.problems.linear import SMALLER_SAMPLES
from linmeta.problems.protocol import Problem, SubspaceProblem, require_problem, scores_itself

_MOST_TRIALS = 1_000_000
_MOST_IN_LOCKSTEP = 64
_SMALL_TABLE = 10_000  # rows, which take less memory than the imports
_SMALL_TRIAL = 2**23  # bytes, which are little beside the worker that holds them
_ANY_NUMBER = sys.maxsize  # of such trials fit in memory
_BYTES_A_ROW = 1000  # a result, its work and its row of the table
_WORKSPACE = 0.25  # what a fit needs, as a share of its data
_DEVICE_WORKSPACE = 4  # the array operations of a device make copies


def sweep(
    estimators: Estimators,
    problem: Problem | SubspaceProblem,
    vary: Grid | Sequence[Grid] | None = None,
    *,
    trials: int = 30,
    seed: int = 0,
    metric: Metric | Mapping[str, Metric] | None = None,
    n_jobs: int | None = -1,
    timeout: float | None = None,
    store: str | os.PathLike[str] | None = None,
    version: str | int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run estimators on the same samples of a problem, over a grid.

    Parameters
    ----------
    estimators : dict of name to estimator, or one estimator
        An object with ``fit(X, y)`` and ``basis_``, a `SimulatedAltMinGD`, or a function ``(X, y, rank)`` that
        returns a basis. A function gets ``rng`` if it takes one, and ``data``, the whole sample with its truth,
        if it takes that. A ``rank`` or ``random_state`` left at None is filled in.
        On a `FewShot` they are meta-learners, and on another `Problem` whatever that fits.
    problem : LinearProblem, FewShot or Problem
        Or any dataclass with a field ``r`` and a ``sample(seed)`` that has ``X``, ``y`` and ``basis``.
    vary : dict of name to values, or a list of such
        Fields of the problem, and parameters of the estimators or the metrics. A dict stands for all combinations.
    trials : int
        At most 1,000,000. The grid can have 100,000 points, and the table 10,000,000 rows.
    seed : int
        A trial's draws depend only on this, its number and its problem. That includes draws from the global
        generators of NumPy, Python and numba, which are left as they were.
    metric : callable or dict of column to callable, optional
        ``metric(basis, true_basis)``, or ``metric(fit, sample)`` for a problem that scores itself. It gets ``fit``,
        ``data`` or ``rng`` if it takes them, and ``problem`` or the sample's ``seed`` if it needs them. One function
        fills the column ``error``; a dict adds columns beside the problem's own.
    n_jobs : int
        As in joblib, whose ``parallel_config(backend="dask")`` moves the work to a cluster. A fit that crashes
        its worker is one failed row. With 1 and no ``timeout``, trials run in this process.
    timeout : float, optional
        The seconds after which a fit with its metrics, or a draw of the data, is stopped and counts as failed.
    store : path-like, optional
        An SQLite file that keeps each finished trial, so that a later call computes only what is new.
    version : str or int, optional
        Part of the store's keys. Change it when a data file or the environment changes.
    device : {None, "cpu", "cuda"}
        With "cuda", data is drawn on the GPU, and small trials run there side by side.
    progress : bool
        Show a bar in a terminal or a notebook.

    Returns
    -------
    DataFrame
        One row a trial: ``estimator``, the problem's fields, the varied parameters, ``trial``, the metrics,
        ``seconds``, ``status`` ("ok", "unconverged" or "failed") and a failure's ``message``. Then ``error_metric``
        names what ``error`` measures, ``error_limit`` is the problem's ``limit`` for its own error, if it supplies
        one, and ``error_ceiling`` is the value at which the scores saturate, if that is not 1.
    """
    trials = check_count("trials", trials, 1, _MOST_TRIALS)
    seed = check_count("seed", seed, 0)
    timeout = None if timeout is None else check_number("timeout", timeout, above=True)
    device = getattr(find_device(device), "name", None)
    scoring = Scoring(metric)
    methods = named_methods(estimators)
    require_problem(problem)
    cells = cells_of(methods, problem, scoring, vary, trials)
    if clash := set(scoring.columns) & (RESERVED | cells[0].columns.keys()):
        raise ValueError(f"A metric cannot be named {clash.pop()!r}: the table has that column already.")
    if (size := len(cells) * trials) > _SMALL_TABLE:
        check_memory(_BYTES_A_ROW * size, f"A table of {size:,} rows")
    room = _room(cells, device)
    notes = [scoring.notes(cell.problem) for cell in cells]
    notice_reloads()
    patches = library_patches(type(method.estimator) for method in methods.values())
    runner = _runner(cells, seed, device, is_patched=bool(patches))
    if store is not None:
        shared = seed, device, version, scoring.metrics, patches, runner.numpy_errors, runner.sklearn_settings
        cells = keyed_by_content(cells, shared, lenient=version is not None)
    with closing(Store(store)) if store is not None else nullcontext() as opened:
        about = {"seed": seed, "device": device or "cpu", "version": version}
        done = {
            cell.key: opened.load(cell.key, cell.columns | about | note) if opened else {}
            for cell, note in zip(cells, notes, strict=True)
        }
        side_by_side = 1 if device is None or timeout is not None else int(min(room, _MOST_IN_LOCKSTEP))
        works = _missing(cells, done, trials, side_by_side)
        trusted = not patches and is_all_ours(_parts_of(cells))
        quick = room == _ANY_NUMBER and all(job.is_linear for job in runner.cells)
        batches = compute(
            runner, works, patches, n_jobs=n_jobs, room=room, timeout=timeout, trusted=trusted, quick=quick
        )
        total = sum(len(work.cells) * len(work.trials) for work in works)
        with progress_bar(enabled=progress, total=total, unit="fit", delay=1, leave=False) as bar, closing(batches):
            for rows in batches:
                for row in rows:
                    done[cells[row.cell].key][row.trial] = row.result
                    if opened and row.lasting:
                        opened.add(cells[row.cell].key, row.trial, row.result)
                if opened:
                    opened.save()
                bar.update(len(rows))
    return name_limit(_table(cells, notes, done, trials), problem)


def name_limit(table: pd.DataFrame, problem: object) -> pd.DataFrame:
    """The table, with the name that plots give to the problem's limit."""
    if "error_limit" in table and hasattr(problem, "limit_name"):
        table.attrs["limit_name"] = problem.limit_name
    return table


def _runner(cells: list[Cell], seed: int, device: str | None, is_patched: bool) -> Runner:
    jobs = [cell.job for cell in cells]
    # A patch may have replaced fit, which shared fits do not go through.
    shares = device is None and not is_patched and sum(job.is_linear for job in jobs) > 1
    return Runner(
        jobs,
        cells[0].scoring.columns,
        seed,
        device,
        card=current_card(device),
        share=SharedFits if shares else None,
        seeds_draws=is_patched or not is_all_ours([cell.problem for cell in cells]),
        sklearn_settings=changed_sklearn_settings(),
    )


def _parts_of(cells: list[Cell]) -> list[object]:
    """All that can hold code for the trials to run."""
    parts = [(cell.problem, cell.method.estimator, cell.method.parameters, cell.scoring.settings) for cell in cells]
    return [cells[0].scoring.metrics, *parts]


def _room(cells: list[Cell], device: str | None) -> float:
    """How many trials fit in memory at once. If not even one does, the sweep is refused."""
    drawn = [cell.problem for cell in cells if not cell.method.simulates]
    if not drawn:
        return _ANY_NUMBER
    largest = max(drawn, key=lambda problem: getattr(problem, "nbytes", 0))
    # Others' estimators get a copy of the data, as does any estimator of episodes. A list of tasks is joined.
    all_ours = all(cell.method.is_ours or cell.method.simulates for cell in cells) and not scores_itself(largest)
    is_joined = getattr(largest, "ragged", False) and any(cell.method.is_ours for cell in cells)
    copies = (not all_ours or device is not None) + is_joined
    needed = (1 + copies + _WORKSPACE) * getattr(largest, "nbytes", 0)
    if device is None and needed < _SMALL_TRIAL:
        return _ANY_NUMBER
    where = find_device(device)
    available = where.free_bytes() if where is not None and where.name == "cuda" else None
    advice = "Draw fewer tasks or rows." if scores_itself(largest) else SMALLER_SAMPLES
    room = check_memory(needed, f"A trial of {largest}", available, advice)
    return max(1.0, room / _DEVICE_WORKSPACE) if device else room


def _missing(cells: list[Cell], done: dict[Any, dict[int, Result]], trials: int, side_by_side: int) -> list[Work]:
    """The works that give the rows not yet done. Cells of one problem share each draw."""
    by_problem: dict[int, list[int]] = defaultdict(list)
    for number in {cell.key: number for number, cell in enumerate(cells)}.values():
        by_problem[id(cells[number].problem)].append(number)
    works = []
    # The largest go first, so that no worker is left alone with one at the end.
    for numbers in sorted(by_problem.values(), key=lambda numbers: -getattr(cells[numbers[0]].problem, "nbytes", 0)):
        by_need = defaultdict(list)
        for trial in range(trials):
            if needed := tuple(number for number in numbers if trial not in done[cells[number].key]):
                by_need[needed].append(trial)
        for needed, left in by_need.items():
            works += [Work(needed, left[at : at + side_by_side]) for at in range(0, len(left), side_by_side)]
    return works


def _table(
    cells: list[Cell], notes: list[dict[str, Any]], done: dict[Any, dict[int, Result]], trials: int
) -> pd.DataFrame:
    of_row = np.repeat(np.arange(len(cells)), trials)
    before, after = (
        pd.DataFrame(columns).take(of_row).reset_index(drop=True)
        for columns in ([cell.columns for cell in cells], notes)
    )
    before["trial"] = np.tile(np.arange(trials), len(cells))
    results = pd.DataFrame([done[cell.key][trial] for cell in cells for trial in range(trials)])
    table = pd.concat([before, in_order(results), after], axis=1)
    if (table["status"] == "failed").any():
        for name, own in table.groupby("estimator", sort=False):
            if (own["status"] == "failed").all():
                warnings.warn(
                    f"Every trial of {name!r} failed. {own['message'].iloc[0]}", AllTrialsFailed, stacklevel=3
                )
    return table


class AllTrialsFailed(UserWarning):
    """No trial of an estimator gave a result."""
