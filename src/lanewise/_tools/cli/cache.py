"""`lanewise cache`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from lanewise._core.errors import Error

if TYPE_CHECKING:
    from lanewise._jit.cache import Entry

app = typer.Typer(help="Look at or empty the cache of compiled kernels.", no_args_is_help=True)


def _amount(entries: Sequence[Entry]) -> str:
    size = sum(entry.bytes for entry in entries) / 2**20
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {size:.2f} MiB"


@app.command()
def info() -> None:
    """Show where the cache is, how full it is, and whether it works."""
    from lanewise._jit import cache

    limit, obstacle = cache.max_bytes(), cache.obstacle()
    print(f"Folder  {cache.directory()}")
    print(f"Holds   {_amount(cache.entries())}")
    print(f"Bound   {limit / 2**20:g} MiB")
    if obstacle:
        print(f"Nothing can be stored: {obstacle}")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the folder are left alone."""
    from lanewise._jit import cache

    present, removed = cache.entries(), cache.clear()
    print(f"Removed {_amount(removed)} from {cache.directory()}")
    if stuck := set(present).intersection(cache.entries()):
        raise Error(f"{len(stuck)} cannot be removed; check the folder's permissions")
