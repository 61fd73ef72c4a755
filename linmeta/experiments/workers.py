"""Hands a sweep's trials to joblib's workers, or to the dask cluster that joblib is set to."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import joblib


def compute(
    runner: Callable[[Any], Any], works: Sequence[Any], n_jobs: int | None, room: float, local: bool
) -> Iterator[Any]:
    """``runner(work)`` for each work, as they finish. At most ``room`` run at once on this machine."""
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    if client is not None and not local:
        return _on_cluster(client, [partial(runner, work) for work in works])
    workers = min(joblib.effective_n_jobs(n_jobs), int(room))
    if local or min(workers, len(works)) <= 1:
        return map(runner, works)
    return iter(joblib.Parallel(workers, return_as="generator_unordered")(map(joblib.delayed(runner), works)))


def _on_cluster(client: Any, calls: list[Callable[[], Any]]) -> Iterator[Any]:
    """Straight through the client: joblib's own collector waits for ever on a task that dask gives up on."""
    from distributed import as_completed

    futures = [client.submit(call, pure=False) for call in calls]
    try:
        for future in as_completed(futures):
            yield future.result()
    finally:
        client.cancel(futures)
