"""Runs trials: seeds them, records what fails, and tells the machine's failures from the estimator's."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from linmeta.backends.array.linear.lockstep import Lockstep
from linmeta.backends.devices import Device, on_card
from linmeta.backends.implicit.features import with_own_directions
from linmeta.core.errors import DeviceError
from linmeta.core.threads import serial_blas
from linmeta.experiments.generators import seed_global_generators
from linmeta.problems.draws import seed_words
from linmeta.problems.method import Method, SharedFit, keywords_of
from linmeta.problems.recovery import as_problem

Result = dict[str, Any]
Outcome = tuple[Result, bool]  # a result, and whether it is lasting; a plain tuple, which pickles fastest

_MACHINE_ERRORS = (MemoryError, OSError, ImportError, DeviceError, BrokenExecutor)
# Those of libraries that linmeta does not import, by module and class.
_DEVICE_ERRORS = (
    ("cupy.cuda.runtime", "CUDARuntimeError"),
    ("cupy.cuda.driver", "CUDADriverError"),
    ("cupy_backends.cuda.libs.cublas", "CUBLASError"),
    ("cupy_backends.cuda.libs.cusolver", "CUSOLVERError"),
    ("cupy_backends.cuda.libs.curand", "CURANDError"),
    ("cupy.cuda.compiler", "CompileException"),
    ("torch", "OutOfMemoryError"),
    ("torch", "AcceleratorError"),
    ("jax.errors", "JaxRuntimeError"),
)


class Seeds(NamedTuple):
    """The independent seeds of one trial."""

    data: int
    method: int
    globals_for_data: int
    globals_for_method: int


class Fit(NamedTuple):
    """What a method made of a sample, and how long that took."""

    value: Any
    seconds: float


class Job(NamedTuple):
    """What one cell of a sweep computes. ``scoring(problem, fit, sample, seeds)`` gives a row's scores."""

    problem: Any
    method: Method
    scoring: Callable[[Any, Any, Any, Seeds], Result]
    is_linear: bool = False  # only linmeta's linear estimators can share their start, or take turns on a device


class Work(NamedTuple):
    """Trials of some cells that have one problem. A GPU takes several trials at once, and a CPU worker one."""

    cells: tuple[int, ...]
    trials: Sequence[int]


class Finished(NamedTuple):
    """One row of the table. It is lasting if any machine would give the same, so that a store may keep it."""

    cell: int
    trial: int
    result: Result
    lasting: bool


class _Failure(NamedTuple):
    message: str
    seconds: float
    lasting: bool


class _Trial(NamedTuple):
    sample: Any
    seeds: Seeds


@dataclass(frozen=True)
class Runner:
    """What all of a sweep's trials share.

    A failed trial has NaN in the ``columns``. ``share(X, y)`` gives the function that fits a trial's linear estimators,
    if they may share work. ``sklearn_settings`` are those that differ from its defaults.
    """

    cells: Sequence[Job]
    columns: Sequence[str]
    seed: int
    device: str | None = None
    card: int | None = None  # which GPU
    share: Callable[[Any, Any], SharedFit] | None = None
    seeds_draws: bool = True  # linmeta's own problems use no global generator
    sklearn_settings: dict[str, Any] = field(default_factory=dict)
    numpy_errors: Any = field(default_factory=np.geterr)

    @contextmanager
    def conditions(self) -> Iterator[None]:
        """The settings under which trials run, wherever they do."""
        # scikit-learn takes longer to import than all else that a worker needs, so only code that uses it pays.
        uses_sklearn = self.sklearn_settings or "sklearn" in sys.modules
        with (
            _sklearn_conditions(self.sklearn_settings) if uses_sklearn else nullcontext(),
            np.errstate(**self.numpy_errors),
            serial_blas(),
            on_card(self.card),
        ):
            yield

    def steps(self, work: Work) -> Iterator[list[Outcome]]:
        """Nothing once the data is drawn, and then each cell's outcomes. So a watcher knows which step is running."""
        jobs = [self.cells[cell] for cell in work.cells]
        needs_data = not all(job.method.simulates for job in jobs)
        trials = [self._draw(jobs[0].problem if needs_data else None, trial) for trial in work.trials]
        yield []
        if len(trials) > 1:
            yield from (self._run_side_by_side(job, trials) for job in jobs)
            return
        shared_fit = None
        for job in jobs:
            if job.is_linear and shared_fit is None and self.share is not None:
                shared_fit = self.share(trials[0].sample.X, trials[0].sample.y)
            yield [self._run(job, trials[0], shared_fit if job.is_linear else None)]

    def _draw(self, problem: Any, trial: int) -> _Trial:
        seeds = Seeds(*seed_words((self.seed, trial), len(Seeds._fields)).tolist())
        if problem is None:
            return _Trial(None, seeds)
        if self.seeds_draws:
            seed_global_generators(seeds.globals_for_data)
        on_gpu = self.device == "cuda" and "device" in keywords_of(problem.sample, 1)
        return _Trial(as_problem(problem).sample(seeds.data, **({"device": "cuda"} if on_gpu else {})), seeds)

    def _run(self, job: Job, trial: _Trial, shared_fit: SharedFit | None = None) -> Outcome:
        sample = with_own_directions(trial.sample)
        if sample is not trial.sample:  # what a fit learns of an implicit X is its own
            shared_fit = None
        seed_global_generators(trial.seeds.globals_for_method)
        return self._score(job, _attempt(_fit, job, sample, trial.seeds, self.device, shared_fit), sample, trial.seeds)

    def _run_side_by_side(self, job: Job, trials: list[_Trial]) -> list[Outcome]:
        if self.device is None or not job.is_linear:
            return [self._run(job, trial) for trial in trials]
        device = Lockstep(self.device)
        outcomes = []
        fits = device.map(lambda trial: _attempt(_fit, job, *trial, device), trials)
        for fit, (sample, seeds) in zip(fits, trials, strict=True):
            seed_global_generators(seeds.globals_for_method)
            share_of_time = fit._replace(seconds=fit.seconds / len(trials))
            outcomes.append(self._score(job, share_of_time, with_own_directions(sample), seeds))
        return outcomes

    def _score(self, job: Job, fit: Fit | _Failure, sample: Any, seeds: Seeds) -> Outcome:
        if isinstance(fit, _Failure):
            return _failed_result(self.columns, fit.message, fit.seconds), fit.lasting
        scores = _attempt(job.scoring, job.problem, fit.value, sample, seeds)
        if isinstance(scores, _Failure):
            return _failed_result(self.columns, scores.message, fit.seconds), scores.lasting
        status = "ok" if getattr(fit.value, "converged_", True) else "unconverged"
        return scores | {"seconds": fit.seconds, "status": status, "message": ""}, True


def changed_sklearn_settings() -> dict[str, Any]:
    """Those of ``sklearn.get_config`` that differ from its defaults."""
    from sklearn import get_config

    with ThreadPoolExecutor(1) as new_thread:  # each thread has its own settings, which start from the defaults
        defaults = new_thread.submit(get_config).result()
    return {name: value for name, value in get_config().items() if value != defaults[name]}


@contextmanager
def _sklearn_conditions(settings: dict[str, Any]) -> Iterator[None]:
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), config_context(**settings):
        yield  # the status records a fit that did not converge


def _fit(job: Job, sample: Any, seeds: Seeds, device: str | Device | None, shared_fit: SharedFit | None = None) -> Fit:
    method = job.method.for_trial(seeds.method, seeds.data, device, shared_fit)
    return Fit(as_problem(job.problem).fit(method, sample), method.seconds)


def rows_of(cell: int, trials: Sequence[int], outcomes: list[Outcome]) -> list[Finished]:
    return [Finished(cell, trial, *outcome) for trial, outcome in zip(trials, outcomes, strict=True)]


def failed_rows(work: Work, columns: Sequence[str], message: str, seconds: float) -> list[Finished]:
    """The rows of a work that was lost with its worker. Another day it may not be, so they are not lasting."""
    result = _failed_result(columns, message, seconds)
    return [Finished(cell, trial, result, False) for cell in work.cells for trial in work.trials]


def _failed_result(columns: Sequence[str], message: str, seconds: float) -> Result:
    return dict.fromkeys(columns, math.nan) | {"seconds": seconds, "status": "failed", "message": message}


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    start = time.perf_counter()
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        return _Failure(f"{type(error).__name__}: {error}", time.perf_counter() - start, not _blames_machine(error))


def _blames_machine(error: BaseException) -> bool:
    """Whether an error, or any that led to it, may not happen on another day or another machine."""
    loaded = (getattr(sys.modules.get(module), name, None) for module, name in _DEVICE_ERRORS)
    kinds = (*_MACHINE_ERRORS, *filter(None, loaded))
    chain = [error]
    for link in chain:
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for cause in link.__cause__, link.__context__, *grouped:
            if cause is not None and not any(cause is known for known in chain):
                chain.append(cause)
    return any(isinstance(link, kinds) for link in chain)
