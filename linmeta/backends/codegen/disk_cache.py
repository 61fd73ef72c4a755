"""Compiled code on disk. Whatever happens to the files, the worst result is another compilation.

numba's own cache numbers a function's signatures in an index, which it updates with no lock and trusts when it reads.
Here there is no index: each signature has one file, which is named after it, carries a checksum, and appears whole.
"""

import hashlib
import os
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def disk_cache(function: Callable[..., Any]) -> FunctionCache | NullCache:
    """The cache for a function's compiled code, in the folder that numba chooses."""
    try:
        return _TolerantCache(function)
    except RuntimeError:  # numba found no writable folder: a read-only install and home
        return NullCache()


class _TolerantCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _SignatureFiles(stem, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: object, target_context: object) -> object:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # a missing or unreadable file, or a pickle that names what is gone, which may raise anything
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # a full disk, or a folder that has gone
            super().save_overload(signature, compiled)


class _SignatureFiles:
    """Takes the place of numba's index. A key holds the signature, the processor and the function's bytecode."""

    def __init__(self, stem: Path, source_stamp: object) -> None:
        self.stem = stem
        self.source_stamp = source_stamp

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return Path(f"{self.stem}.{digest[:16]}.nbc")

    def load(self, key: object) -> object:
        content = self._path(key).read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:  # damaged machine code would load, and then crash or lie
            return None
        saved_key, source_stamp, code = pickle.loads(payload)
        return code if (saved_key, source_stamp) == (key, self.source_stamp) else None

    def save(self, key: object, code: object) -> None:
        payload = dumps((key, self.source_stamp, code))
        draft = Path(f"{self.stem}.{uuid.uuid4().hex[:16]}.tmp")
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            os.replace(draft, self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self.stem.parent.glob(f"{self.stem.name}.*.nbc"):
            path.unlink(missing_ok=True)
