"""The memory that a fit needs beside X, so that one too large is refused before it starts."""

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.core.memory import check_memory
from linmeta.linear.isotropy import looks_isotropic

_WORTH_ASKING = 2**27  # bytes; below, asking the system would take longer than the work
_FLOAT64 = 8


def check_floats(count: float, what: str, advice: str = "") -> None:
    """Raise a MemoryError unless so many float64 values fit."""
    if _FLOAT64 * count > _WORTH_ASKING:
        check_memory(_FLOAT64 * count, what, advice=advice)


def check_fit_size(backend: Backend, rank: int) -> None:
    """Refuse a fit whose values for each row and each task do not fit in memory."""
    rows, t = backend.tasks.X.shape[0], len(backend.tasks)
    check_floats(4 * rows + 3 * t * rank, f"A fit of rank {rank} to {rows:,} rows in {t:,} tasks")


def affordable_whitening(backend: Backend, mean_squares: Array, whiten: bool | str) -> bool | str:
    """``whiten`` itself if whitening fits in memory. If not: False where it is not needed, or a MemoryError."""
    matrices = 6  # the moment, its eigenvectors, LAPACK's workspace of two, the map and its inverse
    what = f"Whitening {backend.width:,} features"
    try:
        check_floats(bool(whiten) * matrices * backend.width**2, what, "Use fewer, or set whiten=False.")
    except MemoryError:
        if whiten == "auto" and looks_isotropic(backend.tasks, mean_squares, backend.n_threads):
            return False
        raise
    return whiten
