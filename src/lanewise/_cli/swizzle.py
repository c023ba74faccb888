"""`lanewise swizzle`: the best layout of a tile, with code to paste."""

from __future__ import annotations

import re
from typing import Annotated, Any, NamedTuple

import typer
from rich.console import Console
from rich.table import Column, Table

from lanewise import banks, viz
from lanewise._cli import _spelling, _tiles
from lanewise._cli._pattern import MAX_ACCESSES, Pattern
from lanewise._errors import LayoutError
from lanewise.layout import Layout, Swizzle

_ACCESS_HELP = (
    "Each lane's coordinate, as expressions in lane: 'lane, 0'. In full: "
    "'store: k + lane / 8, lane % 8 * 4, count=4, weight=2 for k in range(0, 32, 4) if lane < 16'."
)


class _Repeat(NamedTuple):
    """One run of a typed access."""

    pattern: Pattern
    loops: dict[str, int]
    access: banks.Access


def swizzle(
    shape: Annotated[str, typer.Argument(help="The tile's shape, such as 64x64.")],
    dtype: Annotated[str, typer.Argument(help="Its element type, such as f32, half or uint8_t.")],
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
    lanes: _tiles.LanesOption = None,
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
    repeats = _repeats(accesses, _tiles.lane_count(lanes, target))
    try:
        solution = banks.solve(
            extents,
            element,
            [repeat.access for repeat in repeats],
            target,
            vector=vector,
            layout=None if layout is None else _spelling.layout(layout),
            max_bytes=max_bytes,
            effort=effort,
        )
    except LayoutError as error:
        message = re.sub(r"^access (\d+)", lambda at: _name(repeats[int(at[1])]), str(error))
        raise LayoutError(message) from None

    report = _report(solution, repeats)
    if svg is not None:
        _tiles.save(_picture(solution, repeats), svg)
    if as_json:
        _tiles.print_json(report)
        return
    console = Console(markup=False, emoji=False, highlight=False)
    if picture:
        console.print(_picture(solution, repeats), "")
    _print(console, solution, report, searched=layout is None)


def _repeats(texts: list[str], lanes: int) -> list[_Repeat]:
    runs = []
    for pattern in map(Pattern, texts):
        runs += [(pattern, loops) for loops in pattern.repeats()]
        if len(runs) > MAX_ACCESSES:
            raise LayoutError(f"over {MAX_ACCESSES} accesses; use weight= in place of long loops")
    repeats = []
    for pattern, loops in runs:
        coords = pattern.lanes(lanes, loops)
        count = 1 if pattern.count is None else pattern.count
        try:
            access = banks.Access(coords, count, pattern.op or "load", pattern.weight)
        except LayoutError as error:
            raise LayoutError(f"in {pattern.text!r}: {error}") from None
        repeats.append(_Repeat(pattern, loops, access))
    return repeats


def _name(repeat: _Repeat) -> str:
    return ", ".join(
        [f"in {repeat.pattern.text!r}", *(f"{k} = {v}" for k, v in repeat.loops.items())]
    )


def _picture(solution: banks.Solution, repeats: list[_Repeat]) -> viz.Picture:
    """The tile, marked with the access that conflicts most under either layout."""
    excess = [max(cost.row_major, cost.wavefronts) - cost.ideal for cost in solution.costs]
    return viz.tile(solution, repeats[excess.index(max(excess))].access)


def _report(solution: banks.Solution, repeats: list[_Repeat]) -> dict[str, Any]:
    rows: dict[Pattern, dict[str, Any]] = {}
    for (pattern, _, access), cost in zip(repeats, solution.costs, strict=True):
        about = {"text": pattern.text, "op": access.op, "weight": access.weight}
        row = rows.setdefault(pattern, about)
        for key, value in {"repeats": 1, **cost._asdict()}.items():
            row[key] = row.get(key, 0) + value
    xor = solution.swizzle
    described: dict[str, Any] | None = None
    if xor is not None:
        described = {
            "columns": xor.columns,
            "terms": [{"shift": s, "mask": m} for s, m in xor.terms],
        }
        if isinstance(xor, Swizzle):
            described |= {"bits": xor.bits, "base": xor.base, "shift": xor.shift}
    return {
        "shape": solution.shape,
        "dtype": str(solution.dtype),
        "target": solution.target,
        "accesses": list(rows.values()),
        "row_major": solution.row_major,
        "wavefronts": solution.wavefronts,
        "ideal": solution.ideal,
        "optimal": solution.optimal,
        "estimated": solution.estimated,
        "layout": str(solution.layout),
        "swizzle": described,
        "size": solution.size,
        "bytes": solution.bytes,
        "padding_bytes": solution.padding_bytes,
        "vector": solution.vector,
        "c_expression": solution.c_expression(),
        "c": solution.c_function(),
        "cute": solution.cute(),
    }


def _print(
    console: Console, solution: banks.Solution, report: dict[str, Any], searched: bool
) -> None:
    tile = f"{'×'.join(map(str, solution.shape))} {solution.dtype}"
    console.print(f"{tile} on {solution.target}, in wavefronts", style="bold")
    headers = ("Weight", "Row-major", "Solved" if searched else "Given", "Ideal")
    numbers = (Column(header, justify="right") for header in headers)
    table = Table(Column("Access", overflow="fold"), *numbers, box=None, header_style="dim")
    keys = ("row_major", "wavefronts", "ideal")
    for row in report["accesses"]:
        table.add_row(row["text"], *(f"{row[key]:.10g}" for key in ("weight", *keys)))
    table.add_row("Weighted total", "", *(f"{report[key]:.10g}" for key in keys), style="bold")
    console.print(table)

    plain = solution.layout == Layout.row_major(solution.shape)
    padding = (
        f"{solution.padding_bytes} of them padding" if solution.padding_bytes else "no padding"
    )
    lines = [
        "",
        f"Layout   {'row-major, ' * plain}{solution.layout}",
        f"Storage  {solution.bytes} bytes, {padding}",
        f"Verdict  {_verdict(solution, searched)}",
        *[f"Note     {_tiles.ESTIMATE_NOTE}"] * solution.estimated,
        "",
        report["c"],
        "",
        "// CuTe",
        f"auto tile_layout = {report['cute']};",
    ]
    # Unwrapped, so that the code can be pasted.
    console.print("\n".join(lines), soft_wrap=True)


def _verdict(solution: banks.Solution, searched: bool) -> str:
    if solution.wavefronts == solution.ideal:
        return "no conflicts"
    if solution.optimal:
        return "optimal: no XOR map that keeps the vectors whole has fewer conflicts"
    if searched:
        return "the best found, not proved optimal; a higher --effort searches longer"
    return "conflicts remain; leave out --layout to search for a better one"
