"""Finding back ends and their targets by name.

The layers beneath the back ends reach them only through here, and so import none of them.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

from lanewise._core.errors import CompileError
from lanewise._core.targets import BackEndName, Target


@cache
def load(
    back_end: BackEndName, part: Literal["targets", "emitter", "toolchain", "driver"]
) -> ModuleType:
    """Import one part of a back end."""
    return import_module(f"lanewise._backends.{back_end}.{part}")


TARGETS: dict[str, Target] = {
    target.name: target
    for name in get_args(BackEndName)
    for target in load(name, "targets").TARGETS
}
CPU = TARGETS["cpu"]


def find(name: object, subgroup_size: int | None = None) -> Target:
    """The target called `name`, at `subgroup_size` lanes if that is given."""
    target = TARGETS.get(name) if isinstance(name, str) else None
    if target is None:
        raise CompileError(f"unknown target {name!r}", f"use one of {', '.join(TARGETS)}")
    if subgroup_size is None:
        return target
    if subgroup_size not in target.subgroup_sizes:
        raise CompileError(
            f"{name} has no subgroup size {subgroup_size!r}",
            f"use {' or '.join(map(str, target.subgroup_sizes))}",
        )
    return replace(target, subgroup_size=int(subgroup_size))
