"""Runs trials: seeds them, records what fails, and tells the machine's failures from the estimator's."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.array.linear.lockstep import Lockstep
from linmeta.backends.devices import Device, on_card
from linmeta.backends.implicit.features import with_own_directions
from linmeta.core.errors import DeviceError
from linmeta.core.threads import serial_blas
from linmeta.experiments.generators import seed_global_generators
from linmeta.linear.base import SubspaceEstimator
from linmeta.problems.draws import seed_words
from linmeta.problems.method import Method, keywords_of
from linmeta.problems.protocol import scores_itself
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


@dataclass(frozen=True)
class Runner:
    """What all of a sweep's trials share. A failed trial has NaN in the ``columns``."""

    cells: Sequence[Job]
    columns: Sequence[str]
    seed: int
    device: str | None
    card: int | None = None  # which GPU
    numpy_errors: Any = field(default_factory=np.geterr)
    sklearn_settings: dict[str, Any] = field(default_factory=sklearn.get_config)

    @contextmanager
    def conditions(self) -> Iterator[None]:
        """The settings under which trials run, wherever they do."""
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # the status records it
            np.errstate(**self.numpy_errors),
            sklearn.config_context(**self.sklearn_settings),
            serial_blas(),
            on_card(self.card),
        ):
            yield

    def steps(self, work: Work) -> Iterator[list[Outcome]]:
        """Nothing once the data is drawn, and then each cell's outcomes. So a watcher knows which step is running."""
        jobs = [self.cells[cell] for cell in work.cells]
        needs_data = not all(job.method.simulates for job in jobs)
        trials = []
        for trial in work.trials:
            seeds = Seeds(*seed_words((self.seed, trial), 4).tolist())
            seed_global_generators(seeds.globals_for_data)
            trials.append((self._draw(jobs[0].problem, seeds.data) if needs_data else None, seeds))
        yield []
        for job in jobs:
            yield list(self._run(job, trials))

    def _draw(self, problem: Any, seed: int) -> Any:
        on_gpu = self.device == "cuda" and "device" in keywords_of(problem.sample, 1)
        return as_problem(problem).sample(seed, **({"device": "cuda"} if on_gpu else {}))

    def _run(self, job: Job, trials: list[tuple[Any, Seeds]]) -> Iterator[Outcome]:
        fit_trial = partial(_attempt, _fit, job)
        shared_fits = None
        if len(trials) > 1 and self.device is not None and _shares_device(job):
            device = Lockstep(self.device)
            shared_fits = device.map(lambda trial: fit_trial(*trial, device), trials)
        for at, (drawn, seeds) in enumerate(trials):
            sample = with_own_directions(drawn)
            seed_global_generators(seeds.globals_for_method)
            if shared_fits is None:
                fit = fit_trial(sample, seeds, self.device)
            else:
                fit = shared_fits[at]._replace(seconds=shared_fits[at].seconds / len(trials))
            scores = fit if isinstance(fit, _Failure) else _attempt(job.scoring, job.problem, fit.value, sample, seeds)
            if isinstance(scores, _Failure):
                yield _failed_result(self.columns, scores.message, fit.seconds), scores.lasting
            else:
                status = "ok" if getattr(fit.value, "converged_", True) else "unconverged"
                yield scores | {"seconds": fit.seconds, "status": status, "message": ""}, True
            del fit  # it may hold the directions of an implicit X, and the next fit needs their room


def _fit(job: Job, sample: Any, seeds: Seeds, device: str | Device | None) -> Fit:
    method = job.method.for_trial(seeds.method, seeds.data, device)
    return Fit(as_problem(job.problem).fit(method, sample), method.seconds)


def _shares_device(job: Job) -> bool:
    """Only linmeta's linear estimators can take turns on a device, and only while they are fitted."""
    return job.method.is_ours and isinstance(job.method.estimator, SubspaceEstimator) and not scores_itself(job.problem)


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
