"""`lanewise check`: run a script with every launch under the checker."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewise import _targets
from lanewise._checker import Report
from lanewise._cli import _page
from lanewise._cli._supervisor import Checked, Supervisor
from lanewise._errors import Error
from lanewise._jit.checking import MAX_STEPS

# Options that the command does not know belong to the script.
SETTINGS = {"ignore_unknown_options": True}
_FOUND, _FAILED = 1, 2


def check(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python script.")],
    args: Annotated[
        list[str] | None,
        typer.Argument(help="Its arguments. Put -- before any that clash with the options here."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(help="Whose subgroup size and banks to use.", show_default="sm_90"),
    ] = None,
    subgroup_size: Annotated[
        int | None, typer.Option(help="Lanes, where the target has a choice.")
    ] = None,
    max_steps: Annotated[
        int, typer.Option(min=1, help="Steps in while loops after which a block counts as endless.")
    ] = MAX_STEPS,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; the script's output goes to stderr.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Also write a page: the source, its costs and findings."),
    ] = None,
) -> None:
    """Run a script with every kernel launch checked for races and other faults. Needs no GPU.

    Exits with 1 if there is a finding, and otherwise with the script's own status.
    """
    chosen = None
    if target is not None or subgroup_size is not None:
        chosen = _targets.find(target or "sm_90", subgroup_size)
    page = html and html.resolve()  # the script may change directory
    if page and not page.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {page.parent}", param_hint="--html")
    if page and page == script.resolve():
        raise typer.BadParameter("that would overwrite the script", param_hint="--html")

    supervisor = Supervisor(chosen, max_steps)
    with supervisor.active(), contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        status, error = _run(script, args or [])
    kernels = supervisor.kernels
    if error:
        print(error, file=sys.stderr)
    if as_json:
        print(json.dumps(_document(script, kernels, status, error), indent=2))
    else:
        print("\n\n".join([*(str(kernel.report) for kernel in kernels), _page.summary(kernels)]))
    if page:
        try:
            page.write_text(_page.render(script.name, kernels, error), "utf-8", "replace")
        except OSError as failure:
            raise Error(f"cannot write {page}: {failure.strerror}") from None
    raise typer.Exit(status if all(kernel.report.ok for kernel in kernels) else _FOUND)


def _run(script: Path, args: Sequence[str]) -> tuple[int, str | None]:
    """Run `script` as `python` would. Returns its exit status, and why it failed."""
    saved = sys.argv, sys.path[:]
    path = os.path.abspath(script)
    sys.argv = [path, *args]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0, None
        return _FAILED, str(stop.code)
    except Exception as error:
        return _FAILED, _traceback(error, path)
    finally:
        sys.argv, sys.path[:] = saved
    return 0, None


def _traceback(error: Exception, script: str) -> str:
    """From the script's first frame on. Lanewise's own errors need none of its frames."""
    told = traceback.TracebackException.from_exception(error)
    files = [frame.filename for frame in told.stack]
    del told.stack[: files.index(script) if script in files else None]
    if isinstance(error, Error):
        package = str(Path(__file__).parents[1]) + os.sep
        inside = [frame.filename.startswith(package) for frame in told.stack]
        del told.stack[inside.index(True) if any(inside) else len(inside) :]
    return "".join(told.format()).rstrip()


def _document(
    script: Path, kernels: Sequence[Checked], status: int, error: str | None
) -> dict[str, Any]:
    return {
        "script": str(script),
        "ok": not status and all(kernel.report.ok for kernel in kernels),
        "status": status,
        "error": error,
        "reports": [_report(kernel.report, kernel.launches) for kernel in kernels],
    }


def _report(report: Report, launches: int) -> dict[str, Any]:
    def plain(record: Any) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(record) if field.repr)
        return {name: getattr(record, name) for name in names}

    return {
        **plain(report),
        "launches": launches,
        "ok": report.ok,
        "findings": [*map(plain, report.findings)],
        "shared_accesses": [
            plain(access) | {"estimated": access.worst.estimated}
            for access in report.shared_accesses
        ],
        "global_accesses": [*map(plain, report.global_accesses)],
    }
