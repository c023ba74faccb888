"""`lanewise banks`: which lanes of one access collide, in which bank and phase."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple, TypeVar

import typer
from rich.console import Console

from lanewise import viz
from lanewise._core.bank_models import WORD_BYTES
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise._tools.cli import _spelling, _tiles
from lanewise._tools.cli._expression import TokenReader
from lanewise._tools.cli._pattern import Pattern, TileUse
from lanewise._tools.cli._threads import Geometry, Thread
from lanewise.banks import Access, Explanation, Phase, explain, solve

T = TypeVar("T")

_ACCESS_HELP = (
    "Each lane's byte address: an expression in lane, such as 'lane * 128 if lane < 16', or a "
    "list. With --dtype it counts elements, and with --shape it is a coordinate: 'lane, 0'. "
    "A subscript or a statement, such as 's[threadIdx.x * 4] = x', needs --dtype."
)


class _Options(NamedTuple):
    width: int | None
    op: str | None
    target: str
    dtype: str | None
    shape: tuple[int, ...] | None
    layout: str


class _Answer(NamedTuple):
    """One load or store, by one subgroup."""

    text: str
    subgroup: int
    op: str
    addresses: list[int | None]
    explanation: Explanation


def banks(
    access: Annotated[str, typer.Argument(help=_ACCESS_HELP)],
    width: Annotated[
        str | None,
        typer.Option(
            "--width", "-w", help="Bytes a lane moves: 16, float4.", show_default="4, or an element"
        ),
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
    block: _tiles.BlockOption = None,
    lanes: _tiles.LanesOption = None,
    array: _tiles.ArrayOption = None,
    svg: _tiles.SvgOption = None,
    as_json: _tiles.JsonOption = False,
) -> None:
    """Explain one shared-memory access: which lanes collide, in which bank and phase.

    Example: lanewise banks 'lane * 8'
    """
    target, extents = _spelling.target(target), None if shape is None else _spelling.shape(shape)
    geometry = Geometry.from_options(target, lanes, block)
    pattern = Pattern(access, geometry, array, len(extents) if extents else 1)
    if list(pattern.repeats()) != [{}]:
        raise LayoutError("banks explains one access; put a number in place of the loop variable")
    if layout is not None and shape is None:
        raise LayoutError("--layout needs the tile's --shape and --dtype")
    if shape is not None and dtype is None:
        raise LayoutError("--shape needs the tile's --dtype")
    if pattern.count is not None and dtype is None:
        raise LayoutError("count= counts elements, so it needs --dtype; or give --width in bytes")
    if pattern.is_subscript and dtype is None:
        pattern.fail("a subscript counts elements, so give their type, as in --dtype float")
    options = _Options(
        None if width is None else _bytes(width),
        op and _spelling.op(op),
        target,
        dtype,
        extents,
        layout or "row_major",
    )
    try:
        answers = [
            answer
            for use in pattern.uses
            for threads in pattern.subgroups
            if (answer := _answer(pattern, use, threads, options))
        ]
    except LayoutError as error:
        raise LayoutError(_tiles.with_block_advice(str(error), geometry)) from None
    if not answers:
        pattern.fail(_tiles.NO_THREAD)
    worst = max(answers, key=lambda found: found.explanation.wavefronts - found.explanation.ideal)
    explanation, notes = worst.explanation, _tiles.notes([pattern])
    if len(answers) > 1:
        notes.append(
            f"This is the worst of {len(answers)} accesses: {worst.text}, "
            f"by subgroup {worst.subgroup}."
        )

    if svg is not None:
        _tiles.save(viz.passes(explanation), svg)
    if as_json:
        about = {"target": target, "op": worst.op, "subgroup": worst.subgroup, "notes": notes}
        _tiles.print_json(about | _report(explanation, worst.addresses))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(f"{worst.op} of {explanation.width} bytes a lane on {target}")
    console.print(viz.passes(explanation), "")
    for number, phase in enumerate(explanation.phases):
        console.print("\n".join(_describe(number, phase, explanation.width)))
    for note in [_tiles.ESTIMATE_NOTE] * explanation.estimated + notes:
        console.print(note)


def _bytes(width: str) -> int:
    """The bytes that `--width` gives, as a number, a type or a text like `4 * sizeof(float)`."""
    reader = TokenReader(width)
    if reader.peek().isidentifier() and reader.peek() != "sizeof":
        return _spelling.size_of(width)
    expression = reader.expression()
    try:
        if not reader.names and not reader.peek():
            return expression({})
    except (ValueError, ZeroDivisionError):
        pass
    reader.fail("a width is a number of bytes, or a type")


def _answer(
    pattern: Pattern, use: TileUse, threads: list[Thread], options: _Options
) -> _Answer | None:
    """What one subgroup's load or store costs, or None if none of its lanes takes part."""
    dtype = options.dtype
    op = _agreed("operation", options.op, use.op, "load")
    itemsize = 1 if dtype is None else _spelling.dtype(dtype).itemsize
    element = (pattern.scale or WORD_BYTES) if dtype is None else itemsize
    count = pattern.elements(use, itemsize)
    counted = None if count is None else count * itemsize
    usual_width = VECTOR_BYTES if op.startswith("ldmatrix") else element
    width = _agreed("width", options.width, counted, usual_width)
    if width % itemsize:
        raise LayoutError(f"a width of {width} bytes is no whole number of {dtype} elements")

    # An address that was made with `sizeof` counts bytes already.
    unit = 1 if pattern.scale and options.shape is None else itemsize
    if options.shape is None and len(use.indices) > 1:
        offsets = pattern.listed(use)
    elif not any(coords := pattern.lanes(use, threads, {})):
        return None
    elif options.shape is not None and dtype is not None:
        access = Access(coords, width // itemsize, op)
        offsets = _in_tile(access, options.shape, dtype, options.layout, options.target)
    else:
        offsets = [None if coord is None else coord[0] for coord in coords]
    addresses = [offset and offset * unit for offset in offsets]
    explanation = explain(addresses, width, op, options.target)
    return _Answer(use.text, threads[0].subgroup, op, addresses, explanation)


def _agreed(what: str, option: T | None, typed: T | None, default: T) -> T:
    """A value that an option or the access's own text may give. If both do, they must agree."""
    if None not in (option, typed) and option != typed:
        raise LayoutError(f"the {what} is given twice, as {option} and as {typed}")
    return next(value for value in (option, typed, default) if value is not None)


def _in_tile(
    access: Access, extents: tuple[int, ...], dtype: str, layout: str, target: str
) -> list[int | None]:
    """Each lane's offset in elements, under the layout that the options give."""
    element = _spelling.dtype(dtype)
    try:
        tile = solve(extents, element, [access], target, layout=_spelling.layout(layout))
    except LayoutError as error:
        raise LayoutError(re.sub(r"^access 0[,:] ", "", str(error))) from None
    if tile.vector < access.count:
        raise LayoutError(f"{tile.layout} breaks up vectors of {access.count} elements")
    return [None if coord is None else tile.offset(coord) for coord in access.coords]


def _report(explanation: Explanation, addresses: list[int | None]) -> dict[str, object]:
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
    spanned = max(width // WORD_BYTES, 1)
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
