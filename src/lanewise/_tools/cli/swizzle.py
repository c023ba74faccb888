"""`lanewise swizzle`: the best layout of a tile, with code to paste."""

from __future__ import annotations

import itertools
import re
from dataclasses import asdict, dataclass
from typing import Annotated, NamedTuple

import typer
from rich.console import Console
from rich.table import Column, Table

from lanewise import banks, viz
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise._tools.cli import _engines, _spelling, _tiles
from lanewise._tools.cli._pattern import MAX_REPEATS, Pattern
from lanewise._tools.cli._threads import Geometry
from lanewise.banks._solve import MAX_ACCESSES
from lanewise.layout import Layout, Swizzle, XorMap

_ACCESS_HELP = (
    "Each lane's coordinate, as expressions in lane, tx or ty: 'lane, 0'; or a statement: "
    "'x = tile[tx][ty]'. In full: "
    "'store: k + lane / 8, lane % 8 * 4, count=4, weight=2 for k in range(0, 32, 4) if lane < 16'. "
    "Or one of the words tma, wgmma, wgmma.trans and ldmatrix, for all of the tile."
)


class _Repeat(NamedTuple):
    """One run of an access from the command line, by one subgroup."""

    pattern: Pattern
    use: int  # its position in `pattern.uses`
    loops: dict[str, int]
    access: banks.Access


@dataclass
class _Totals:
    """A row of the table: the wavefronts of one load or store, summed over its repeats."""

    text: str
    op: str
    weight: float
    repeats: int = 0
    wavefronts: int = 0
    ideal: int = 0
    row_major: int = 0


def swizzle(
    shape: Annotated[str, typer.Argument(help="The tile's shape, such as 64x64.")],
    dtype: Annotated[str, typer.Argument(help="Its element type, such as f32, half or float4.")],
    accesses: Annotated[list[str], typer.Argument(help=_ACCESS_HELP)],
    target: _tiles.TargetOption = "sm_90",
    layout: Annotated[
        str | None, typer.Option(help="Price this layout and do not search: 'Swizzle<3,3,3>'.")
    ] = None,
    vector: Annotated[int, typer.Option(help="Keep aligned runs of this many elements whole.")] = 1,
    max_bytes: Annotated[
        int | None, typer.Option(help="The most storage that padding may grow an odd tile to.")
    ] = None,
    effort: Annotated[float, typer.Option(help="How long to search; the compiler uses 1.")] = 10,
    block: _tiles.BlockOption = None,
    lanes: _tiles.LanesOption = None,
    array: _tiles.ArrayOption = None,
    picture: Annotated[
        bool, typer.Option("--picture", help="Show the tile by bank, before and after.")
    ] = False,
    svg: _tiles.SvgOption = None,
    as_json: _tiles.JsonOption = False,
) -> None:
    """Find the layout of a shared-memory tile with the fewest bank conflicts.

    Example: lanewise swizzle 32x32 f32 'store: 0, lane' 'lane, 0'
    """
    extents, element = _spelling.shape(shape), _spelling.dtype(dtype)
    target = _spelling.target(target)
    geometry = Geometry.from_options(target, lanes, block)
    engines = [*filter(None, map(_engines.engine, accesses))]
    patterns = []
    for text in itertools.filterfalse(_engines.engine, accesses):
        spelt_out = _engines.spelt_out(text, extents, element.itemsize)
        # The warps of a block share the tile's matrices out, so each is counted once.
        threads = geometry if spelt_out == text else Geometry.from_options(target, None, None)
        patterns.append(Pattern(spelt_out, threads, array, len(extents)))
        patterns[-1].text = text.strip()
    _check_count(patterns)
    if patterns and all(pattern.loops_over_threads for pattern in patterns):
        patterns[0].fail(f"all lanes touch one element. {_tiles.THREAD_ADVICE}")
    repeats = [repeat for pattern in patterns for repeat in _repeats(pattern, element.itemsize)]
    try:
        solution = banks.solve(
            extents,
            element,
            [repeat.access for repeat in repeats],
            target,
            used_by=engines,
            vector=vector,
            layout=None if layout is None else _spelling.layout(layout),
            max_bytes=max_bytes,
            effort=effort,
        )
    except LayoutError as error:
        message = re.sub(r"^access (\d+)", lambda at: _name(repeats[int(at[1])]), str(error))
        raise LayoutError(_tiles.with_block_advice(message, geometry)) from None

    notes = _tiles.notes(patterns)
    if svg is not None:
        _tiles.save(_picture(solution, repeats), svg)
    if as_json:
        _tiles.print_json(_report(solution, repeats) | {"block": geometry.block, "notes": notes})
        return
    console = Console(markup=False, emoji=False, highlight=False)
    if picture:
        console.print(_picture(solution, repeats), "")
    _print_table(console, solution, repeats, geometry, searched=layout is None)
    _print_answer(console, solution, repeats, notes, searched=layout is None)
    if solution.mode is not None:
        console.print("\n".join(_engines.code(solution.mode, engines)), soft_wrap=True)


def _check_count(patterns: list[Pattern]) -> None:
    repeats = accesses = 0
    for pattern in patterns:
        runs = len(list(pattern.repeats()))
        repeats += runs
        accesses += runs * len(pattern.uses) * len(pattern.subgroups)
        if repeats > MAX_REPEATS or accesses > MAX_ACCESSES:
            raise LayoutError(
                f"over {MAX_REPEATS} accesses by a subgroup, or {MAX_ACCESSES} by the block; "
                "use weight= in place of long loops"
            )


def _repeats(pattern: Pattern, itemsize: int) -> list[_Repeat]:
    repeats = []
    runs = itertools.product(enumerate(pattern.uses), pattern.repeats(), pattern.subgroups)
    for (number, use), loops, threads in runs:
        coords = pattern.lanes(use, threads, loops)
        count = pattern.elements(use, itemsize)
        if not any(coords):
            continue
        try:
            op = use.op or "load"
            access = banks.Access(coords, 1 if count is None else count, op, pattern.weight)
        except LayoutError as error:
            pattern.fail(str(error))
        where = {"subgroup": threads[0].subgroup} if len(pattern.subgroups) > 1 else {}
        repeats.append(_Repeat(pattern, number, loops | where, access))
    return repeats or pattern.fail(_tiles.NO_THREAD)


def _name(repeat: _Repeat) -> str:
    return ", ".join(
        [f"in {repeat.pattern.text!r}", *(f"{k} = {v}" for k, v in repeat.loops.items())]
    )


def _picture(solution: banks.Solution, repeats: list[_Repeat]) -> viz.Picture:
    """The tile, marked with the access that conflicts most under either layout."""
    excess = [max(cost.row_major, cost.wavefronts) - cost.ideal for cost in solution.costs]
    return viz.tile(solution, repeats[excess.index(max(excess))].access if repeats else None)


def _row_major_ways(solution: banks.Solution, repeats: list[_Repeat]) -> int:
    """The most words that queue at one bank, in the access that row-major order slows most."""
    if not repeats:
        return 1
    slowdowns = [cost.row_major / cost.ideal for cost in solution.costs]
    access = repeats[slowdowns.index(max(slowdowns))].access
    plain, itemsize = Layout.row_major(solution.shape), solution.dtype.itemsize
    addresses = [None if coord is None else plain(coord) * itemsize for coord in access.coords]
    width = VECTOR_BYTES if access.op.startswith("ldmatrix") else access.count * itemsize
    explanation = banks.explain(addresses, width, access.op, str(solution.target))
    return max(phase.wavefronts for phase in explanation.phases)


def _totals(solution: banks.Solution, repeats: list[_Repeat]) -> list[_Totals]:
    rows: dict[tuple[Pattern, int], _Totals] = {}
    for (pattern, use, _, access), cost in zip(repeats, solution.costs, strict=True):
        text = f"{access.op}: {pattern.uses[use].text}" if len(pattern.uses) > 1 else pattern.text
        row = rows.setdefault((pattern, use), _Totals(text, access.op, access.weight))
        row.repeats += 1
        row.wavefronts += cost.wavefronts
        row.ideal += cost.ideal
        row.row_major += cost.row_major
    return list(rows.values())


def _described(xor: XorMap) -> dict[str, object]:
    terms = [{"shift": shift, "mask": mask} for shift, mask in xor.terms]
    described: dict[str, object] = {"columns": xor.columns, "terms": terms}
    if isinstance(xor, Swizzle):
        described |= {"bits": xor.bits, "base": xor.base, "shift": xor.shift}
    return described


def _report(solution: banks.Solution, repeats: list[_Repeat]) -> dict[str, object]:
    """The answer as `--json` prints it."""
    return {
        "shape": solution.shape,
        "dtype": str(solution.dtype),
        "target": solution.target,
        "accesses": [asdict(row) for row in _totals(solution, repeats)],
        "row_major": solution.row_major,
        "row_major_ways": _row_major_ways(solution, repeats),
        "wavefronts": solution.wavefronts,
        "ideal": solution.ideal,
        "optimal": solution.optimal,
        "estimated": solution.estimated,
        "layout": str(solution.layout),
        "swizzle": None if solution.swizzle is None else _described(solution.swizzle),
        "size": solution.size,
        "bytes": solution.bytes,
        "padding_bytes": solution.padding_bytes,
        "vector": solution.vector,
        "c_expression": solution.c_expression(),
        "c": solution.c_function(),
        "cute": solution.cute(),
        "mode": _engines.report(solution),
    }


def _print_table(
    console: Console,
    solution: banks.Solution,
    repeats: list[_Repeat],
    geometry: Geometry,
    searched: bool,
) -> None:
    def counts(of: _Totals | banks.Solution) -> list[str]:
        return [f"{count:.10g}" for count in (of.row_major, of.wavefronts, of.ideal)]

    tile = f"{'×'.join(map(str, solution.shape))} {solution.dtype}"
    if not repeats:
        console.print(f"{tile} on {solution.target}", style="bold")
        return
    block = f" for a block of {'×'.join(map(str, geometry.block))}" if geometry.block else ""
    console.print(f"{tile} on {solution.target}, in wavefronts{block}", style="bold")
    headers = ("Weight", "Row-major", "Solved" if searched else "Given", "Ideal")
    numbers = (Column(header, justify="right") for header in headers)
    table = Table(Column("Access", overflow="fold"), *numbers, box=None, header_style="dim")
    for row in _totals(solution, repeats):
        table.add_row(row.text, f"{row.weight:.10g}", *counts(row))
    table.add_row("Weighted total", "", *counts(solution), style="bold")
    console.print(table)


def _print_answer(
    console: Console,
    solution: banks.Solution,
    repeats: list[_Repeat],
    notes: list[str],
    searched: bool,
) -> None:
    plain = solution.layout == Layout.row_major(solution.shape)
    padding = (
        f"{solution.padding_bytes} of them padding" if solution.padding_bytes else "no padding"
    )
    ways = _row_major_ways(solution, repeats)
    lines = [
        "",
        *[f"Before   {ways}-way conflict in row-major order"] * (ways > 1),
        f"Layout   {'row-major, ' * plain}{solution.layout}",
        *([f"Mode     {_chosen_mode(solution)}"] if solution.mode else []),
        f"Storage  {solution.bytes} bytes, {padding}",
        f"Verdict  {_verdict(solution, searched)}",
        *[f"Note     {_tiles.ESTIMATE_NOTE}"] * solution.estimated,
        *(f"Note     {note}" for note in notes),
        "",
        solution.c_function(),
        "",
        "// CuTe",
        f"auto tile_layout = {solution.cute()};",
    ]
    # Unwrapped, so that the code can be pasted.
    console.print("\n".join(lines), soft_wrap=True)


def _chosen_mode(solution: banks.Solution) -> str:
    assert solution.mode is not None
    costs = ", ".join(f"{name} {total:.10g}" for name, total in solution.mode_costs)
    return solution.mode.name + f" (wavefronts by mode: {costs})" * bool(solution.costs)


def _verdict(solution: banks.Solution, searched: bool) -> str:
    if solution.wavefronts == solution.ideal:
        return "no conflicts"
    if solution.optimal and solution.mode:
        return "optimal: no mode that the hardware can follow has fewer conflicts"
    if solution.optimal:
        return "optimal: no XOR map that keeps the vectors whole has fewer conflicts"
    if searched:
        return "the best found, not proved optimal; a higher --effort searches longer"
    return "conflicts remain; leave out --layout to search for a better one"
