"""Bytes on disk, by key. A key names all that made its entry, so an entry cannot go stale.

Processes share the folder without locks. An entry appears by an atomic rename, and starts with a
checksum of its name and contents. Whatever goes wrong is only a miss.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from lanewise._core.errors import Error

_DEFAULT_MIB = 512
_BLOCK_BYTES = 4096  # a file counts as whole blocks, which is what it takes on disk
_DIGEST_BYTES = 32
_KEPT_SHARE = 0.8  # of the bound, after an eviction; the slack is what makes evictions rare
_ABANDONED_SECONDS = 60

# The folder may hold the user's own files, so nothing is removed unless its name is one of these.
_ENTRY = r"[0-9a-f]{64}\.lanewise"
_PARTIAL = r"[0-9a-f]{32}\.lanewise"
_PARTIALS_FOLDER = "lanewise-partial"
# One byte for each block in use. Appending to it is atomic, and saves listing a large folder.
_TALLY = "lanewise-tally"

_OPEN_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))


class Entry(NamedTuple):
    last_used: float
    bytes: int
    path: str


def directory() -> str:
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return os.path.expanduser(chosen)
    import platformdirs

    return platformdirs.user_cache_dir("lanewise")


def max_bytes() -> int:
    text = os.environ.get("LANEWISE_CACHE_MIB") or str(_DEFAULT_MIB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 2**20)
    raise Error(f"LANEWISE_CACHE_MIB must be a size in MiB, or 0 for no cache, not {text!r}")


def get(key: str) -> bytes | None:
    """What was put under `key`, if it is still there and whole."""
    folder, name, limit = directory(), _name(key), max_bytes()
    with suppress(OSError):
        _require_private(os.stat(folder))
        path = os.path.join(folder, name)
        with open(path, "rb", opener=_open_private) as file:
            status = os.fstat(file.fileno())
            _require_private(status)
            stored = file.read(status.st_size) if status.st_size <= limit else b""
        payload = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] == _checksum(name, payload):
            with suppress(OSError):  # a read-only cache still serves
                os.utime(path)
            return payload
    return None


def put(key: str, payload: bytes) -> None:
    """Keep `payload` under `key`, if the folder allows."""
    folder, name, limit = directory(), _name(key), max_bytes()
    data = _checksum(name, payload) + payload
    if _on_disk(len(data)) <= limit:
        with suppress(OSError):
            _prepare(folder)
            _make_room(folder, _on_disk(len(data)), limit)
            _write(folder, name, data)


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, which `build` makes if it is missing."""
    payload = get(key)
    if payload is None:
        payload = build()
        put(key, payload)
    return payload


def entries() -> list[Entry]:
    """Every entry, the least recently used first."""
    return sorted(_files(directory(), _ENTRY))


def obstacle() -> str | None:
    """Why nothing can be stored in the cache, or None if entries can be."""
    if not max_bytes():
        return "LANEWISE_CACHE_MIB is 0"
    try:
        _prepare(directory())
        _write(directory(), None, b"\0")
    except OSError as error:
        return error.strerror or str(error)
    return None


def clear() -> list[Entry]:
    """Remove every entry that can be removed, and return those."""
    folder = directory()
    partials = os.path.join(folder, _PARTIALS_FOLDER)
    for partial in _files(partials, _PARTIAL):
        _remove(partial.path)
    with suppress(OSError):
        os.rmdir(partials)
    _remove(os.path.join(folder, _TALLY))
    return [entry for entry in _files(folder, _ENTRY) if _remove(entry.path)]


def _name(key: str) -> str:
    return f"{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}.lanewise"


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | _OPEN_FLAGS, 0o600)


def _require_private(status: os.stat_result) -> None:
    """Refuse a file or folder that others can write to, since entries are run as code."""
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError("other users can write to it")


def _files(folder: str, pattern: str) -> Iterator[Entry]:
    with suppress(OSError):
        for file in list(os.scandir(folder)):
            with suppress(OSError):  # another process may have removed it
                if re.fullmatch(pattern, file.name) and file.is_file(follow_symlinks=False):
                    status = file.stat()
                    yield Entry(status.st_mtime, _on_disk(status.st_size), file.path)


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def _prepare(folder: str) -> None:
    """Make the folders, and remove what killed processes left half written."""
    os.makedirs(folder, 0o700, exist_ok=True)
    _require_private(os.stat(folder))
    partials = os.path.join(folder, _PARTIALS_FOLDER)
    os.makedirs(partials, 0o700, exist_ok=True)
    for partial in _files(partials, _PARTIAL):
        if abs(time.time() - partial.last_used) > _ABANDONED_SECONDS:
            _remove(partial.path)


def _make_room(folder: str, size: int, limit: int) -> None:
    """Count `size` more bytes as used. The tally may run high, and is set right by an eviction."""
    with open(os.path.join(folder, _TALLY), "ab", buffering=0, opener=_open_private) as tally:
        tally.write(bytes(size // _BLOCK_BYTES))
        counted = tally.tell()
        if size < counted * _BLOCK_BYTES <= limit:  # a new tally knows nothing of the folder
            return
        present = sorted(_files(folder, _ENTRY))
        used = size + sum(entry.bytes for entry in present)
        for entry in present if used > limit else ():
            if used <= limit * _KEPT_SHARE:
                break
            _remove(entry.path)
            used -= entry.bytes
        added_meanwhile = max(os.fstat(tally.fileno()).st_size - counted, 0)
        tally.truncate(used // _BLOCK_BYTES + added_meanwhile)


def _write(folder: str, name: str | None, data: bytes) -> None:
    """Write a whole file or none. With no `name`, only find out whether that can be done."""
    partial = os.path.join(folder, _PARTIALS_FOLDER, f"{os.urandom(16).hex()}.lanewise")
    try:
        with open(partial, "xb", opener=_open_private) as file:
            file.write(data)
        if name is not None:
            os.replace(partial, os.path.join(folder, name))
    finally:
        _remove(partial)
