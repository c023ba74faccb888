"""What `lanewise swizzle` and `lanewise banks` share: options, and ways to answer."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewise._core.errors import LayoutError
from lanewise._tools.cli._pattern import Pattern
from lanewise._tools.cli._threads import Geometry

if TYPE_CHECKING:
    from lanewise.viz import Picture

TargetOption = Annotated[
    str,
    typer.Option("--target", "-t", "--arch", help="An architecture or a GPU: sm_90, H100, MI300X."),
]
LanesOption = Annotated[
    int | None,
    typer.Option(help="How many lanes take part.", show_default="a whole subgroup", min=1, max=64),
]
BlockOption = Annotated[
    str | None,
    typer.Option(
        "--block",
        "-b",
        help="The block's threads, x first, for tx, ty and threadIdx: 32x8.",
        show_default="one subgroup",
    ),
]
ArrayOption = Annotated[
    str | None, typer.Option(help="The tile's name, in a statement that names several arrays.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
SvgOption = Annotated[Path | None, typer.Option(help="Save the picture to this SVG file.")]

ESTIMATE_NOTE = "These counts are estimates: the target's rule for such an access is assumed."
NO_THREAD = "no thread meets its condition; if the block has more, give --block"
THREAD_ADVICE = "A loop repeats an access; write what differs between threads with lane, tx or ty"


def notes(patterns: Iterable[Pattern]) -> list[str]:
    """What the answer rests on, where that may not be what was meant."""
    found = []
    for pattern in patterns:
        if pattern.assumption:
            found.append(pattern.assumption)
        if pattern.loops_over_threads:
            found.append(f"In {pattern.text!r} all lanes touch one element. {THREAD_ADVICE}.")
    return list(dict.fromkeys(found))


def with_block_advice(message: str, geometry: Geometry) -> str:
    """`message`, with a hint: an index outside the tile often means that the block is narrow."""
    if geometry.block is None and "is outside" in message:
        return f"{message}. If the block is under {geometry.subgroup_size} wide, give --block"
    return message


def print_json(report: Mapping[str, object]) -> None:
    typer.echo(json.dumps(report, indent=2))


def save(picture: Picture, path: Path) -> None:
    try:
        picture.save(path)
    except OSError as error:
        raise LayoutError(f"cannot write {path}: {error.strerror}") from None
