"""Making the plan by which the native launcher repeats a launch.

A plan's key holds the facts about the arguments that shape the code. The plan itself watches the
rest: states of the frameworks and of the arrays in which the plain path does more than enqueue.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from typing import Any

from lanewise._compiler.frontend.captures import Captures
from lanewise._jit.native.records import Plan
from lanewise._runtime import pytorch
from lanewise._runtime.base import DirectLaunch, Launcher
from lanewise._runtime.lifetimes import GpuMemory
from lanewise._runtime.prologue import WithPrologue
from lanewise._runtime.streams import StreamLauncher
from lanewise._runtime.views import View


def make_plan(
    launcher: Launcher, direct: DirectLaunch, captures: Captures, views: Sequence[View]
) -> Plan:
    """It serves launches whose arrays have owners of the same types as those of `views`."""
    enqueuer = launcher.launcher if isinstance(launcher, WithPrologue) else launcher
    assert isinstance(enqueuer, StreamLauncher)
    device = enqueuer.device
    own = [n for n, view in enumerate(views) if isinstance(view.owner, GpuMemory)]
    tensors = [n for n, view in enumerate(views) if pytorch.is_tensor(view.owner)]
    outputs = [n for n in tensors if enqueuer.written[n]]
    in_flight, libraries = device._keeper.uses, _libraries(device._back_end)

    def review(stream: int, owners: list[Any]) -> bool:
        # Once another library has started, the signs are out of date, and a new plan is made.
        if in_flight or pytorch.is_tracing() or _libraries(device._back_end) != libraries:
            return False
        if any(pytorch.needs_gradient(owners[n]) for n in outputs):
            return False
        others = [other for other in device._current_streams() if other != stream]
        if others and any(owners[n].shared for n in own):
            return False
        return not any(map(device._is_capturing, others))

    return Plan(
        direct=struct.pack(f"{len(direct)}Q", *direct),
        unchanged=captures.unchanged,
        signs=(
            (in_flight.__len__, 0),
            *pytorch.signs_of_calm(),
            # A launch on tensors is on PyTorch's current stream, so that needs no watching.
            *device._signs_of_default_streams(with_pytorch=not tensors),
        ),
        flags=tuple((n, "requires_grad") for n in outputs),
        review=review,
        outputs=tuple(outputs),
        mark_written=pytorch.version_raiser() if outputs else None,
        launcher=launcher,
    )


def _libraries(back_end: str) -> tuple[bool, ...]:
    return "torch" in sys.modules, "cupy" in sys.modules, pytorch.has_started(back_end)
