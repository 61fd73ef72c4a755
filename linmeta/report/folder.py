"""The report's folder, in which linmeta replaces only what it wrote itself."""

import hashlib
import itertools
from pathlib import Path

# One line for each file that linmeta wrote here, as sha256sum prints it.
_MANIFEST = ".linmeta-files"
# The two files whose names are fixed. In a folder with no manifest, linmeta's own are known by these marks.
_MARKS = {"report.html": b'<meta name="generator" content="linmeta ', "results.json": b'"versions": {\n   "linmeta": '}


class ReportFolder:
    """Makes the folder, and refuses it at once if the page or the results would replace another's file."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{path} is a file. Name a folder for the report.")
        manifest = self.path / _MANIFEST
        self._listed = set(manifest.read_text(encoding="utf-8").splitlines()) if manifest.exists() else set()
        self._added: set[str] = set()
        for name, mark in _MARKS.items():
            file = self.path / name
            if not self._listed and file.is_file() and mark in file.read_bytes():
                continue
            if not self._may_write(name):
                raise ValueError(f"{file} is not as linmeta wrote it, and is left as it is. Name another folder.")
        self._listed |= {_entry(name, file.read_bytes()) for name in _MARKS if (file := self.path / name).exists()}
        for name in ("figures", "tables"):
            if (self.path / name).is_file():
                raise ValueError(f"{self.path / name} is a file, where the report needs a folder. Name another folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        manifest.touch()  # so that an unwritable folder is found before the work, not after

    def _may_write(self, name: str) -> bool:
        file = self.path / name
        if file.is_symlink() or name.casefold() in self._added:
            return False
        return not file.exists() or (file.is_file() and _entry(name, file.read_bytes()) in self._listed)

    def add(self, name: str, content: bytes) -> str:
        """Write a file, under a numbered name if another's file has this one. Returns the name that it got."""
        stem, _, suffix = name.rpartition(".")
        names = itertools.chain([name], (f"{stem}.{number}.{suffix}" for number in itertools.count(1)))
        name = next(filter(self._may_write, names))
        self._added.add(name.casefold())
        if _entry(name, content) not in self._listed:
            with (self.path / _MANIFEST).open("a", encoding="utf-8") as manifest:
                manifest.write(f"{_entry(name, content)}\n")
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_bytes(content)
        return name


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"
