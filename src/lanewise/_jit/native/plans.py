"""Making the plan by which the native launcher repeats a launch.

A plan's key holds the facts about the arguments that shape the code. The plan itself watches the
rest: states of the frameworks and of the arrays in which the plain path does more than enqueue.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence

from lanewise._jit.native.records import MAX_CHAINED_PLANS, LaunchPlan
from lanewise._jit.variants import Variants
from lanewise._runtime import frameworks
from lanewise._runtime.frameworks.interface import Autograd, ForeignArray
from lanewise._runtime.host_code.prologue import WithPrologue
from lanewise._runtime.interface import DirectLaunch
from lanewise._runtime.streams.launcher import StreamLauncher
from lanewise._runtime.streams.lifetimes import GpuMemory
from lanewise._runtime.views import View


def make_plan(variants: Variants, views: Sequence[View], earlier: LaunchPlan | None) -> LaunchPlan:
    """A plan for launches whose arrays have owners of the same classes as those of `views`.

    It falls back on the `earlier` plan for the same key, where that is for other lengths.
    """
    launchers, table = dict(variants.launchers), variants.premises.table
    directs: dict[int, DirectLaunch] = {n: getattr(x, "direct") for n, x in launchers.items()}  # noqa: B009
    launcher = next(iter(launchers.values()))
    enqueuer = launcher.launcher if isinstance(launcher, WithPrologue) else launcher
    assert isinstance(enqueuer, StreamLauncher)
    device = enqueuer.device
    platform, in_flight = device._platform, device._keeper.uses
    started = frameworks.started(platform)
    own = [n for n, view in enumerate(views) if isinstance(view.owner, GpuMemory)]
    outputs: dict[Autograd, list[int]] = {}  # the written arrays that each autograd follows
    for n, view in enumerate(views):
        if enqueuer.written[n] and (autograd := frameworks.autograd_of(view.owner)):
            outputs.setdefault(autograd, []).append(n)

    def review(stream: int, owners: list[ForeignArray]) -> bool:
        """Whether the launch need only be enqueued, though a sign or a flag has raised doubt."""
        # Once another library has started, the signs are out of date, and a new plan is made.
        if in_flight or frameworks.is_tracing() or frameworks.started(platform) != started:
            return False
        for autograd, positions in outputs.items():
            if any(autograd.needs_gradient(owners[n]) for n in positions):
                return False
        others = [other for other in device._current_streams() if other != stream]
        # Exported memory of ours is ordered with every current stream.
        if others and any(owners[n].shared for n in own):
            return False
        return not any(map(device._is_capturing, others))

    signs = frameworks.signs(platform, device._ordinal, [view.owner for view in views])
    words = [len(variants.lengths), *itertools.chain(*variants.lengths)]
    lengths = struct.pack(f"{len(words)}q", *words)
    return LaunchPlan(
        premises=struct.pack(f"{len(table)}q", *table),
        directs={broken: struct.pack(f"{len(x)}Q", *x) for broken, x in directs.items()},
        unchanged=variants.captures.unchanged,
        signs=((in_flight.__len__, 0), *signs),
        flags=tuple((n, autograd.gradient_flag) for autograd in outputs for n in outputs[autograd]),
        review=review,
        marks=tuple((autograd.write_marker(), tuple(outputs[autograd])) for autograd in outputs),
        launchers=launchers,
        lengths=lengths,
        other=_without(lengths, earlier, MAX_CHAINED_PLANS - 1),
    )


def _without(lengths: bytes, plan: LaunchPlan | None, most: int) -> LaunchPlan | None:
    """A chain of at most so many plans, less the one for these lengths."""
    if plan is None or not most:
        return None
    rest = _without(lengths, plan.other, most - 1)
    return rest if plan.lengths == lengths else plan._replace(other=rest)
