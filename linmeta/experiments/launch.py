"""The first code that a new worker runs. It imports no large library at its top, so that it can set how imports run."""

import gc
from multiprocessing.connection import Connection

from linmeta.experiments.journal import Journal


def launch(connection: Connection, journal: Journal) -> None:
    """Import the libraries and serve. Searching their objects for garbage would take a quarter of the start."""
    gc.disable()
    from linmeta.experiments.serving import serve

    gc.freeze()
    gc.enable()
    serve(connection, journal)
