"""What `lanewise swizzle` and `lanewise banks` share: options, and ways to answer."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lanewise import banks
from lanewise._errors import LayoutError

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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
SvgOption = Annotated[Path | None, typer.Option(help="Save the picture to this SVG file.")]

ESTIMATE_NOTE = "These counts are estimates: the target's rule for such an access is assumed."


def lane_count(lanes: int | None, target: str) -> int:
    return banks.subgroup_size(target) if lanes is None else lanes


def print_json(report: dict[str, Any]) -> None:
    typer.echo(json.dumps(report, indent=2))


def save(picture: Picture, path: Path) -> None:
    try:
        picture.save(path)
    except OSError as error:
        raise LayoutError(f"cannot write {path}: {error.strerror}") from None
