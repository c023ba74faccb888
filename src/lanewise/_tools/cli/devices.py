"""`lanewise devices`."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table


def devices() -> None:
    """List the devices that were found, and why a back end is missing."""
    from lanewise._runtime.registry import survey

    found, missing = survey()
    table = Table("Device", "Hardware", "Lanes", "Multiprocessors", "Shared memory", box=None)
    for device in found:
        sizes = device.subgroup_size, device.multiprocessors, f"{device.max_shared_bytes >> 10} KiB"
        table.add_row(device.name, device.description, *map(str, sizes))
    console = Console(markup=False, highlight=False)
    console.print(table)
    for name, reason in missing.items():
        console.print(f"\n {name} is not available: {reason}")
