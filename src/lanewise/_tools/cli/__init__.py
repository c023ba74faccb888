"""The `lanewise` command."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

import lanewise as lw
from lanewise._tools.cli import banks, bench, cache, check, demo, devices, swizzle

_USAGE_ERROR = 2  # as for a bad option; 1 is kept for a finding or a wrong result
_FAILING_HANDLERS = "strict", "surrogateescape"

app = typer.Typer(
    help="GPU kernels in Python, with portable subgroups and self-swizzling shared memory.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(devices.devices)
app.command(cls=check.Command)(check.check)
app.command()(swizzle.swizzle)
app.command()(banks.banks)
app.command()(bench.bench)
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lanewise {lw.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in _FAILING_HANDLERS:
        sys.stdout.reconfigure(errors="replace")  # not every encoding has µ or ×
    try:
        app(prog_name="lanewise")
    except lw.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_USAGE_ERROR)
