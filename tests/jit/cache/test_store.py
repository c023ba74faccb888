import multiprocessing
import os
import random
import resource
import signal
import stat
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import lanewise as lw
from lanewise._jit import cache
from lanewise._tools.cli import app

KIB = 1024


def stored(folder):
    return sorted(folder.glob("*.lanewise"))


def partials(folder):
    return list(folder.glob("*/*.lanewise"))


def script(text, *args):
    command = [sys.executable, "-c", f"from lanewise._jit import cache\n{text}", *map(str, args)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_get_put_and_fetch(folder):
    assert cache.get("a") is None and not folder.exists()
    for payload in (b"one", b"", b"two"):
        cache.put("a", payload)
        assert cache.get("a") == cache.fetch("a", pytest.fail) == payload
    assert cache.fetch("b\udc80", lambda: b"built") == cache.get("b\udc80") == b"built"


def test_only_the_user_has_access_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        cache.put("a", b"code")
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(p.stat().st_mode) & 0o077 for p in (folder, *folder.rglob("*"))} == {0}


def test_what_others_can_write_to_is_not_used(folder):
    cache.put("a", b"code")
    (entry,) = stored(folder)
    entry.chmod(0o666)
    assert cache.get("a") is None
    entry.chmod(0o600)
    folder.chmod(0o775)
    cache.put("b", b"more")
    assert cache.get("a") is None and stored(folder) == [entry]
    assert "other users" in cache.obstacle()


def test_damage_is_a_miss_and_is_mended(folder):
    cache.put("other", b"y" * 100)
    (other,) = stored(folder)
    cache.put("a", b"x" * 100)
    (entry,) = set(stored(folder)) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in (0, 31, 32, 131)]
    for damaged in (b"", whole[:32], whole[:-1], whole + b"\0", other.read_bytes(), *flipped):
        entry.write_bytes(damaged)
        assert cache.get("a") is None
        cache.fetch("a", lambda: b"x" * 100)
        assert entry.read_bytes() == whole


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink(path, path)])
def test_something_else_in_the_place_of_a_file(folder, make):
    cache.put("a", b"code")
    for path in [path for path in folder.iterdir() if path.is_file()]:
        path.unlink()
        make(path)
    assert cache.fetch("a", lambda: b"rebuilt") == b"rebuilt"
    assert not partials(folder)


def test_a_folder_that_cannot_be_made(folder, monkeypatch):
    folder.touch()
    for path in (folder, folder / "inside"):
        monkeypatch.setenv("LANEWISE_CACHE_DIR", str(path))
        assert cache.fetch("a", lambda: b"built") == b"built"
        assert cache.obstacle() and cache.entries() == cache.clear() == []


def test_a_write_that_runs_out_of_space_leaves_nothing(folder):
    cache.put("small", b"code")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (KIB, limits[1]))
    try:
        built = cache.fetch("large", lambda: bytes(64 * KIB))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert built == bytes(64 * KIB)
    assert (cache.get("small"), cache.get("large"), partials(folder)) == (b"code", None, [])


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0.125")
    for number in range(100):
        cache.put(str(number), bytes(7 * KIB))
        assert cache.get("0") is not None
        assert sum(path.stat().st_size for path in stored(folder)) <= 128 * KIB
        for path in stored(folder):  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
    kept = [number for number in range(1, 100) if cache.get(str(number))]
    assert len(kept) >= 11 and kept == list(range(100 - len(kept), 100))


@pytest.mark.parametrize("lose_tally", [False, True])
def test_a_lowered_bound_applies_at_the_next_write(folder, monkeypatch, lose_tally):
    for number in range(40):
        cache.put(str(number), bytes(7 * KIB))
    if lose_tally:
        (folder / "lanewise-tally").unlink()
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0.0625")
    cache.put("too large", bytes(65 * KIB))
    assert len(stored(folder)) == 40
    cache.put("new", b"code")
    assert cache.get("new") and len(stored(folder)) <= 8


def test_a_bound_of_zero_turns_it_off_and_nonsense_is_refused(folder, monkeypatch):
    cache.put("a", b"code")
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")
    cache.put("b", b"code")
    assert cache.get("a") is None and len(stored(folder)) == 1
    for text in ("-1", "1G", "nan", "inf"):
        monkeypatch.setenv("LANEWISE_CACHE_MIB", text)
        with pytest.raises(lw.Error, match=f"LANEWISE_CACHE_MIB.*{text}"):
            cache.get("a")


def test_eviction_and_clearing_spare_the_users_files(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0.03")
    cache.put("first", b"code")
    names = ["notes.lanewise", "a" * 64 + ".bin", "x.tmp", "lanewise-partial/mine"]
    for name in names:
        (folder / name).write_bytes(bytes(64 * KIB))
        os.utime(folder / name, (0, 0))
    for number in range(20):
        cache.put(str(number), b"code")
    assert cache.get("first") is None and cache.get("19")
    cache.clear()
    left = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert left == set(names)


def test_a_kill_in_mid_write(folder):
    killed = script(
        "import resource, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "cache.put('a', bytes(100_000))"
    )
    killed.communicate()
    (orphan,) = partials(folder)
    assert killed.returncode == -signal.SIGXFSZ and orphan.stat().st_size == 50_000
    assert cache.fetch("a", lambda: b"rebuilt") == cache.get("a") == b"rebuilt"
    assert orphan.exists()  # its writer might still be at work
    os.utime(orphan, (0, orphan.stat().st_mtime - 120))
    cache.put("b", b"code")
    assert not orphan.exists()


def _hammer(seed):
    rng = random.Random(seed)
    for _ in range(300):
        key = str(rng.randrange(60))
        payload = key.encode() * 3000
        assert cache.fetch(key, lambda payload=payload: payload) == payload
        if rng.random() < 0.003:
            cache.clear()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_eight_processes_read_write_evict_and_clear_at_once(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0.25")
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_hammer, args=(seed,)) for seed in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 8
    whole = [key for key in map(str, range(60)) if cache.get(key) == key.encode() * 3000]
    assert len(whole) == len(stored(folder)) and not partials(folder)


def test_the_commands(folder):
    def run(command):
        result = CliRunner().invoke(app, ["cache", command])
        assert result.exit_code == 0, result.output
        return result.output

    assert "Removed 0 entries" in run("clear")
    for key in "abc":
        cache.put(key, bytes(1023 * KIB))
    assert run("info") == f"Folder  {folder}\nHolds   3 entries, 3.00 MiB\nBound   512 MiB\n"
    folder.chmod(0o777)
    assert "Nothing can be stored: other users can write to it" in run("info")
    assert "Removed 3 entries, 3.00 MiB" in run("clear")
    assert not any(folder.iterdir())
