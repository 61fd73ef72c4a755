"""The result store: one SQLite file of finished trials, keyed by everything that they depend on."""

import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

import linmeta

FORMAT = 1
_LAST_COLUMNS = "seconds", "status", "message", "error_metric", "error_limit", "error_ceiling"
_APPLICATION = int.from_bytes(b"lnmt")
_SCHEMA = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS trials (
    key TEXT NOT NULL, trial INTEGER NOT NULL, result TEXT NOT NULL, PRIMARY KEY (key, trial)
) WITHOUT ROWID;
COMMIT;
"""


def _check_header(path: Path) -> None:
    """Refuse another kind of file without writing to it, as an ordinary connection might."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a linmeta store. Name a file.")
    if not path.exists():
        raise FileNotFoundError(f"There is no store at {path}.")
    # SQLite reads the header, since closing the file any other way would drop this process's locks on it.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
        try:
            connection.execute("PRAGMA writable_schema = ON")  # or a file in the middle of a commit reads as corrupt
            (application,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError:
            application = None
    if application != _APPLICATION:
        raise ValueError(f"{path} is not a linmeta store, and is left as it is. Name another file.")
    if version > FORMAT:
        raise ValueError(f"{path} has the newer store format {version}; this linmeta reads {FORMAT}. Upgrade linmeta.")


class Store:
    """An open store. Rows are only ever added."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        is_new = not self.path.exists() or (self.path.is_file() and self.path.stat().st_size == 0)
        if not is_new:
            _check_header(self.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.connection = sqlite3.connect(self.path, timeout=120)
        self.settings: dict[str, str] = {}
        self.pending: list[tuple[str, int, str]] = []
        self.next_save = 0.0
        if not self.query("SELECT 1 FROM sqlite_master"):  # new, or killed while it was being made
            self.connection.executescript(_SCHEMA)

    def query(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self.connection.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            self.connection.close()
            raise ValueError(f"The store {self.path} cannot be read ({error}), and is left as it is.") from error

    def load(self, key: str, description: dict[str, Any]) -> dict[int, dict[str, Any]]:
        """The finished trials of a setting. Its description is saved with the first new one."""
        self.settings[key] = json.dumps(description | {"linmeta": linmeta.__version__}, default=_plain)
        rows = self.query("SELECT trial, result FROM trials WHERE key = ?", key)
        return {trial: json.loads(result) for trial, result in rows}

    def add(self, key: str, trial: int, result: dict[str, Any]) -> None:
        self.pending.append((key, trial, json.dumps(result)))

    def save(self, at_once: bool = False) -> None:
        """Commit what was added, as often as keeps the disk's share of the time under a tenth."""
        start = time.perf_counter()
        if self.pending and (at_once or start >= self.next_save):
            with self.connection:
                described = [(key, self.settings[key]) for key in {row[0] for row in self.pending}]
                self.connection.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?)", described)
                self.connection.executemany("INSERT OR IGNORE INTO trials VALUES (?, ?, ?)", self.pending)
            self.pending.clear()
            self.next_save = start + min(10 * (time.perf_counter() - start), 1.0)

    def close(self) -> None:
        with closing(self.connection):
            self.save(at_once=True)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def read_store(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Every trial in a store, those of other versions and edited estimators too.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    DataFrame
        The columns of `sweep`, with ``seed``, ``device``, ``version``, ``linmeta`` and ``key`` before ``trial``.
    """
    _check_header(Path(path).expanduser())
    with closing(Store(path)) as store:
        settings = {key: json.loads(text) for key, text in store.query("SELECT key, description FROM settings")}
        rows = store.query(
            "SELECT key, trial, result FROM trials JOIN settings USING (key) ORDER BY settings.rowid, trial"
        )
    described = pd.DataFrame(settings[key] | {"key": key} for key, _, _ in rows)
    table = described.join(pd.DataFrame({"trial": trial} | json.loads(result) for _, trial, result in rows))
    return in_order(table)


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """With the scores together, though the first trials lack some."""
    last = [name for name in _LAST_COLUMNS if name in table]
    return table[[*table.columns.drop(last), *last]]
