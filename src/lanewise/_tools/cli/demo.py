"""`lanewise demo`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

import lanewise as lw

_TILE_BLOCK = (32, 8)
_BANKS_OF = "sm_90"
_BATCH_SECONDS = 0.02
_BATCHES = 5


def _seconds_per_launch(launch: Callable[[], None], device: lw.Device) -> float:
    """Launches are timed in batches, so that a GPU's queue never runs dry."""

    def batch(launches: int) -> float:
        lw.synchronize(device)
        start = time.perf_counter()
        for _ in range(launches):
            launch()
        lw.synchronize(device)
        return (time.perf_counter() - start) / launches

    launches = max(round(_BATCH_SECONDS / batch(1)), 1)
    return statistics.median(batch(launches) for _ in range(_BATCHES))


def demo(
    device: Annotated[
        str | None, typer.Option(help='"cpu", "cuda" or "cuda:N". Default: the best one present.')
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(min=1, max=16384, help="The matrix's side. Default: 8192, or 2048 on a CPU."),
    ] = None,
) -> None:
    """Run a swizzled transpose and a butterfly all-reduce, check them, and time them."""
    from lanewise._tools.cli.kernels import subgroup_sums, transpose

    place = lw.device(device)
    on_cpu, lanes = place.name == "cpu", place.subgroup_size
    size = size or (2048 if on_cpu else 8192)
    console = Console(markup=False, highlight=False)
    console.print(f"{place.name}: {place.description}, subgroups of {lanes} lanes\n", style="bold")

    matrix = np.random.default_rng(0).random((size, size), np.float32)
    example = np.zeros((64, 64), np.float32)
    tile = transpose.compile(_BANKS_OF, _TILE_BLOCK)(example, example.copy()).layouts["tile"]
    console.print(
        f"The transpose writes a 32×32 f32 tile by rows and reads it by columns.\n"
        f"For NVIDIA's 32 banks the compiler chose {tile.swizzle}: {tile.c_expression()}\n"
        f"Wavefronts per block: {tile.row_major:g} row-major, {tile.wavefronts:g} swizzled, "
        f"{tile.ideal:g} at best.\n"
    )

    table = Table(f"{size}×{size} f32", box=None)
    for heading in ("Time", "Bandwidth", "Against NumPy"):
        table.add_column(heading, justify="right")
    verdicts = []

    def report(name: str, launch: Callable[[], None], moved: int, right: bool) -> None:
        seconds = _seconds_per_launch(launch, place)
        verdict = "agrees" if right else "WRONG"
        table.add_row(
            name, f"{seconds * 1e6:,.0f} µs", f"{moved / seconds / 1e9:,.1f} GB/s", verdict
        )
        verdicts.append(right)

    source, tiles = lw.to_device(matrix, place), -(-size // 32)
    for name, layout in (("row-major", "row_major"), ("auto-swizzled", "auto")):
        result = lw.zeros((size, size), lw.f32, place)
        launch = partial(transpose.on(place)[(tiles, tiles), _TILE_BLOCK], source, result, layout)
        launch()
        right = np.array_equal(result.numpy(), matrix.T)
        report(f"transpose, {name}", launch, 2 * matrix.nbytes, right)

    expected = np.add.reduceat(matrix.ravel(), np.arange(0, matrix.size, lanes))
    values, sums = lw.to_device(matrix.ravel(), place), lw.zeros(expected.shape, lw.f32, place)
    launch = partial(subgroup_sums.on(place)[-(-matrix.size // 256), 256], values, sums)
    launch()
    right = np.allclose(sums.numpy(), expected, rtol=1e-5)
    report(f"butterfly all-reduce of each {lanes}", launch, matrix.nbytes + expected.nbytes, right)

    console.print(table)
    if on_cpu:
        console.print(
            '\nA CPU has no banks, so there "auto" is row-major and the two are the same.'
        )
    if not all(verdicts):
        raise typer.Exit(1)
