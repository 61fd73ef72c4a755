"""Progress bars for people who are watching, and none for logs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress_bar(iterable: Iterable[Any] | None = None, *, enabled: bool, **tqdm_options: Any) -> tqdm:
    """A tqdm bar that shows in a terminal or a notebook, and writes nothing to a file or a pipe."""
    in_notebook = hasattr(sys.stderr, "pub_thread")  # a Jupyter kernel's stream, which is no terminal
    in_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return tqdm(iterable, disable=not (enabled and (in_notebook or in_terminal)), **tqdm_options)
