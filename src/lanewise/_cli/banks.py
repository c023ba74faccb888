"""`lanewise banks`: which lanes of one access collide, in which bank and phase."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console

from lanewise import viz
from lanewise._cli import _spelling, _tiles
from lanewise._cli._pattern import Pattern
from lanewise._errors import LayoutError
from lanewise.banks import Access, Explanation, Phase, explain, solve

_ACCESS_HELP = (
    "Each lane's byte address: an expression in lane, such as 'lane * 128 if lane < 16', or a "
    "list. With --dtype it counts elements, and with --shape it is a coordinate: 'lane, 0'."
)


def banks(
    access: Annotated[str, typer.Argument(help=_ACCESS_HELP)],
    width: Annotated[
        int | None,
        typer.Option("--width", "-w", help="Bytes a lane moves.", show_default="4, or an element"),
    ] = None,
    op: Annotated[
        str | None, typer.Option(help="load, store or ldmatrix.x1, .x2, .x4.", show_default="load")
    ] = None,
    target: _tiles.TargetOption = "sm_90",
    dtype: Annotated[str | None, typer.Option(help="The element type, such as f32.")] = None,
    shape: Annotated[str | None, typer.Option(help="The tile's shape, such as 64x64.")] = None,
    layout: Annotated[
        str | None, typer.Option(help="The tile's layout or swizzle.", show_default="row-major")
    ] = None,
    lanes: _tiles.LanesOption = None,
    svg: _tiles.SvgOption = None,
    as_json: _tiles.JsonOption = False,
) -> None:
    """Explain one shared-memory access: which lanes collide, in which bank and phase.

    Example: lanewise banks 'lane * 8'
    """
    target, pattern = _spelling.target(target), Pattern(access)
    if list(pattern.repeats()) != [{}]:
        raise LayoutError("banks explains one access; put a number in place of the loop variable")
    if layout is not None and shape is None:
        raise LayoutError("--layout needs the tile's --shape and --dtype")
    if shape is not None and dtype is None:
        raise LayoutError("--shape needs the tile's --dtype")
    if pattern.count is not None and dtype is None:
        raise LayoutError("count= counts elements, so it needs --dtype; or give --width in bytes")
    operation = _agreed("operation", op and _spelling.op(op), pattern.op, "load")
    itemsize = 1 if dtype is None else _spelling.dtype(dtype).itemsize
    usual = 16 if operation.startswith("ldmatrix") else 4 if dtype is None else itemsize
    counted = None if pattern.count is None else pattern.count * itemsize
    lane_bytes = _agreed("width", width, counted, usual)
    if lane_bytes % itemsize:
        raise LayoutError(f"a width of {lane_bytes} bytes is no whole number of {dtype} elements")

    lane_count = _tiles.lane_count(lanes, target)
    if shape is not None and dtype is not None:
        tile_access = Access(pattern.lanes(lane_count, {}), lane_bytes // itemsize, operation)
        offsets = _in_tile(tile_access, shape, dtype, layout or "row_major", target)
    elif len(pattern.indices) > 1:
        offsets = pattern.listed()
    else:
        offsets = [None if at is None else at[0] for at in pattern.lanes(lane_count, {})]
    addresses = [offset and offset * itemsize for offset in offsets]
    explanation = explain(addresses, lane_bytes, operation, target)

    if svg is not None:
        _tiles.save(viz.passes(explanation), svg)
    if as_json:
        _tiles.print_json({"target": target, "op": operation, **_report(explanation, addresses)})
        return
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(f"{operation} of {explanation.width} bytes a lane on {target}")
    console.print(viz.passes(explanation), "")
    for number, phase in enumerate(explanation.phases):
        console.print("\n".join(_describe(number, phase, explanation.width)))
    if explanation.estimated:
        console.print(_tiles.ESTIMATE_NOTE)


def _agreed(what: str, option: Any, typed: Any, default: Any) -> Any:
    if None not in (option, typed) and option != typed:
        raise LayoutError(f"the {what} is given twice, as {option} and as {typed}")
    return next(value for value in (option, typed, default) if value is not None)


def _in_tile(access: Access, shape: str, dtype: str, layout: str, target: str) -> list[int | None]:
    extents, element = _spelling.shape(shape), _spelling.dtype(dtype)
    try:
        tile = solve(extents, element, [access], target, layout=_spelling.layout(layout))
    except LayoutError as error:
        raise LayoutError(re.sub(r"^access 0[,:] ", "", str(error))) from None
    if tile.vector < access.count:
        raise LayoutError(f"{tile.layout} breaks up vectors of {access.count} elements")
    return [None if coord is None else tile.offset(coord) for coord in access.coords]


def _report(explanation: Explanation, addresses: list[int | None]) -> dict[str, Any]:
    return {
        "width": explanation.width,
        "addresses": addresses,
        "wavefronts": explanation.wavefronts,
        "ideal": explanation.ideal,
        "estimated": explanation.estimated,
        "bank_count": explanation.bank_count,
        "phases": [
            {
                "lanes": phase.lanes,
                "wavefronts": phase.wavefronts,
                "conflicts": [
                    {"bank": bank, "lanes_by_word": words}
                    for bank, words in phase.banks.items()
                    if len(words) > 1
                ],
            }
            for phase in explanation.phases
        ],
    }


def _describe(number: int, phase: Phase, width: int) -> Iterator[str]:
    verdict = "no conflict" if phase.wavefronts == 1 else f"{phase.wavefronts} passes"
    yield f"Phase {number}, {_lanes(phase.lanes)}: {verdict}"
    spanned = max(width // 4, 1)
    for bank, words in phase.banks.items():
        if len(words) > 1 and bank % spanned == 0:
            where = f"bank {bank}" if spanned == 1 else f"banks {bank}-{bank + spanned - 1}"
            lanes = sorted(lane for word in words for lane in word)
            yield f"  {where}: {len(words)} different words, from {_lanes(lanes)}"


def _lanes(lanes: Sequence[int]) -> str:
    """Lane numbers with their runs shortened: "lanes 0-3, 20-23"."""
    firsts = [lane for lane in lanes if lane - 1 not in lanes]
    lasts = [lane for lane in lanes if lane + 1 not in lanes]
    runs = (f"{a}" if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
    return f"lane{'s' * (len(lanes) > 1)} {', '.join(runs)}"
