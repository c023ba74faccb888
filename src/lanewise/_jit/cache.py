"""Machine code on disk. An entry is named by a hash of all that made it, so it cannot go stale."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def directory() -> Path:
    return Path(os.environ.get("LANEWISE_CACHE_DIR") or platformdirs.user_cache_dir("lanewise"))


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _is_private(folder: Path) -> bool:
    """Entries are run as code, so a folder that others can write to is not used."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The cached result of `build` for `key`. Damage, or an unusable folder, is only a miss."""
    name, folder = hashlib.sha256(key.encode()).hexdigest(), directory()
    path = folder / f"{name}.bin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes() if _is_private(folder) else b""
        if stored[:_DIGEST_BYTES] == _checksum(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    payload = build()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            _write_atomically(path, _checksum(name, payload) + payload)
    return payload


def _write_atomically(path: Path, data: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
