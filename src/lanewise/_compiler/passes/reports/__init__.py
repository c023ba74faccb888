"""Turning checks into code that tells the host of a fault, since a GPU cannot just stop.

A branch at each check would keep loads from overlapping. So a thread notes its first fault in
registers, and reports it only at a barrier, at the end, or around a loop that waits:

    before                              after
    %0: bool = check_index %i, %n       %0: bool = lt %unsigned_i, %unsigned_n
                                        %1: i32 = select %is_sound, 1, %site
                                        %2: i32 = select %is_sound, %i, %index
                                        %3: bool = and %is_sound, %0
    ...                                 ...
    block_sync                          if %is_no_longer_sound
                                          ... claim the latch, and write the record
                                        block_sync

`notes` does that, and `loops` ends the loops that a fault could make endless. `_core/faults.py`
describes the latch and the record.
"""

from __future__ import annotations

from lanewise._compiler.ir import TRUE, Function, ops
from lanewise._compiler.passes.loops import lower_counted_loops
from lanewise._compiler.passes.reports.loops import LoopWatcher, long_ranges


def report_faults(function: Function) -> Function:
    if not function.target.is_gpu or not any(op.kind in ops.CHECKS for op in function.body.walk()):
        return function
    # A search such as `for k in range(sys.maxsize)` is watched as a `while` is.
    searches = {loop for loop in long_ranges(function) if loop.regions[0].yields[0] != TRUE}
    function = lower_counted_loops(function, searches)
    return LoopWatcher(function, [op for op in function.body.walk() if op.kind in ops.CHECKS]).run()
