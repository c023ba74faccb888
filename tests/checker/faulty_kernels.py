"""Kernels with one fault each, and a switch that mends it. `# !` marks the lines to be blamed.

Unless a case says otherwise, `a` holds 1, 2, 3, ... and `out` zeros, with an element per thread.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import atomic, block, grid, subgroup

THREADS = 128
Switch = lw.Const[bool]


class Case(NamedTuple):
    kernel: lw.Kernel
    kinds: set[str]
    in_shared: bool
    blocks: int
    threads: int
    arrays: Callable

    def arguments(self, mended):
        a = np.arange(1, self.blocks * self.threads + 1, dtype=np.int32)
        return mended, *self.arrays(a, mended)

    def marked_lines(self):
        lines, first = inspect.getsourcelines(self.kernel.__wrapped__)
        return {number for number, line in enumerate(lines, first) if line.endswith("# !\n")}


CASES = {}


def case(*kinds, blocks=1, threads=THREADS, arrays=lambda a, mended: (a, np.zeros_like(a))):
    def register(function):
        in_shared = "lw.shared" in inspect.getsource(function)
        kernel = lw.kernel(function)
        CASES[function.__name__] = Case(kernel, set(kinds), in_shared, blocks, threads, arrays)
        return kernel

    return register


def with_flags(a, mended):
    return a, np.zeros_like(a), np.zeros(64, np.int32)


# Races in shared memory


@case("race", threads=512)
def table_read_before_it_is_filled(mended: Switch, a, out):
    table, t = lw.shared(32, lw.i32), block.thread_id()
    if t < 32:
        table[t] = a[t]  # !
    if mended:
        block.sync()
    out[t] = table[t % 32]  # !


@case("race")
def tile_refilled_while_it_is_read(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    total = 0
    for k in range(a[2]):
        tile[t] = a[t] + k  # !
        block.sync()
        total += tile[THREADS - 1 - t]  # !
        if mended:
            block.sync()
    out[t] = total


@case("race")
def transpose_without_barrier(mended: Switch, a, out):
    tile, t = lw.shared((8, 16), lw.i32), block.thread_id()
    tile[t // 16, t % 16] = a[t]  # !
    if mended:
        block.sync()
    out[t] = tile[t % 8, t // 8]  # !


@case("race")
def reduction_relies_on_lock_step(mended: Switch, a, out):
    sums, t = lw.shared(THREADS, lw.i32), block.thread_id()
    sums[t] = a[t]
    block.sync()
    for stage in lw.static(range(4)):
        if t < 8 >> stage:
            sums[t] += sums[t + (8 >> stage)]  # !
        if mended:
            subgroup.sync()
    if t == 0:
        out[0] = sums[0]


@case("race")
def scan_updates_in_place(mended: Switch, a, out):
    sums, t = lw.shared(THREADS, lw.i32), block.thread_id()
    sums[t] = a[t]
    block.sync()
    for stage in lw.static(range(7)):
        below = sums[t - (1 << stage)] if t >= 1 << stage else 0  # !
        if mended:
            block.sync()
        sums[t] += below  # !
        block.sync()
    out[t] = sums[t]


@case("race")
def subgroup_barrier_across_subgroups(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    tile[t] = a[t]  # !
    if mended:
        block.sync()
    else:
        subgroup.sync()
    out[t] = tile[t ^ 64]  # !


@case("race")
def shuffle_as_a_barrier(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    tile[t] = a[t]  # !
    partner = subgroup.shuffle_xor(t, 1)
    if mended:
        subgroup.sync()
    out[t] = tile[partner]  # !


@case("race")
def fence_as_a_barrier(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    tile[t] = a[t]  # !
    subgroup.mem_fence()
    atomic.fence()
    if mended:
        subgroup.sync()
    out[t] = tile[t ^ 1]  # !


@case("race")
def lanes_write_one_element(mended: Switch, a, out):
    slots, t = lw.shared(THREADS // 2, lw.i32), block.thread_id()
    if t % 2 == 0 or not mended:
        slots[t // 2] = a[t]  # !
    block.sync()
    out[t] = slots[t // 2]


@case("race")
def subgroups_write_one_element(mended: Switch, a, out):
    slots, t = lw.shared(4, lw.i32), block.thread_id()
    if subgroup.elect():
        slots[subgroup.id() if mended else 0] = a[t]  # !
    block.sync()
    out[t] = slots[0]


@case("race")
def clearing_overtakes_filling(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    tile[a[t] - 1] = 0  # !
    if mended:
        block.sync()
    if t % 3:
        tile[THREADS - 1 - t] = a[t]  # !
    block.sync()
    out[t] = tile[t]


@case("race")
def histogram_without_atomics(mended: Switch, a, out):
    bins, t = lw.shared(THREADS, lw.i32), block.thread_id()
    bins[t] = 0
    block.sync()
    if mended:
        atomic.add(bins, a[t] % 7, 1)
    else:
        bins[a[t] % 7] += 1  # !
    block.sync()
    out[t] = bins[t]


@case("race")
def histogram_read_while_it_is_counted(mended: Switch, a, out):
    bins, t = lw.shared(THREADS, lw.i32), block.thread_id()
    bins[t] = 0
    block.sync()
    atomic.add(bins, a[t] % 7, 1)  # !
    if mended:
        block.sync()
    out[t] = bins[t]  # !


@case("race")
def histogram_counted_while_it_is_cleared(mended: Switch, a, out):
    bins, t = lw.shared(THREADS, lw.i32), block.thread_id()
    bins[t] = 0  # !
    if mended:
        block.sync()
    atomic.add(bins, a[t] % 7, 1)  # !
    block.sync()
    out[t] = bins[t]


@case("race")
def vector_stores_overlap(mended: Switch, a, out):
    tile, t = lw.shared(4 * THREADS, lw.i32), block.thread_id()
    lw.store(tile, t * (4 if mended else 2), (a[t], 1, 2, 3))  # !
    block.sync()
    out[t] = tile[t]


@case("race", blocks=3)
def barrier_skipped_in_one_block(mended: Switch, a, out):
    tile, t, i = lw.shared(THREADS, lw.i32), block.thread_id(), grid.thread_id()
    tile[t] = a[i]  # !
    if mended or block.id() != 2:
        block.sync()
    out[i] = tile[t ^ 64]  # !


@case("race", "uninitialized")
def halo_read_before_it_is_written(mended: Switch, a, out):
    tile, t = lw.shared(THREADS + 1, lw.i32), block.thread_id()
    tile[t] = a[t]
    if mended and t == 0:
        tile[THREADS] = 0
    block.sync()
    right = tile[t + 1]  # !
    if not mended and t == 0:
        tile[THREADS] = 0  # !
    out[t] = right


@case("race")
def relaxed_flag_between_subgroups(mended: Switch, a, out):
    box, flag, t = lw.shared(1, lw.i32), lw.shared(1, lw.i32), block.thread_id()
    if t == 0:
        flag[0] = 0
    block.sync()
    if t == 0:
        box[0] = a[5]  # !
        atomic.store(flag, 0, 1, "release" if mended else "relaxed")
    if t == 64:
        while atomic.load(flag, 0, "acquire") == 0:
            pass
        out[t] = box[0]  # !


# Races in global memory


@case("race", blocks=2)
def blocks_write_the_same_elements(mended: Switch, a, out):
    out[grid.thread_id() if mended else block.thread_id()] = a[grid.thread_id()]  # !


@case("race", blocks=2)
def block_barrier_across_blocks(mended: Switch, a, out):
    i = grid.thread_id()
    a[i] *= 2  # !
    block.sync()
    out[i] = a[i ^ (64 if mended else THREADS)]  # !


@case("race", blocks=4)
def total_without_an_atomic(mended: Switch, a, out):
    total = block.reduce(a[grid.thread_id()])
    if block.thread_id() == 0:
        if mended:
            atomic.add(out, 0, total)
        else:
            out[0] += total  # !


@case("race", blocks=2, arrays=lambda a, mended: (a, a.copy() if mended else a))
def reversal_in_place(mended: Switch, a, out):
    i = grid.thread_id()
    out[i] = a[len(a) - 1 - i]  # !


@case("race", arrays=lambda a, mended: (a, a.view(np.uint8)[::4] if mended else a.view(np.uint8)))
def arguments_of_two_types_overlap(mended: Switch, a, out):
    t = block.thread_id()
    word = a[t]  # !
    out[t] = word + 1  # !


@case("race")
def reader_without_a_block_barrier(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = a[0]  # !
    if mended:
        block.sync()
    if t == THREADS - 1:
        a[0] = 0  # !


@case("race", blocks=6, arrays=with_flags)
def chain_without_a_release(mended: Switch, a, out, flags):
    b = block.id()
    if block.thread_id() == 0:
        before = 0
        if b > 0:
            while atomic.load(flags, b - 1, "acquire") == 0:
                pass
            before = out[b - 1]  # !
        out[b] = before + a[b]  # !
        atomic.store(flags, b, 1, "release" if mended else "relaxed")


@case("race", blocks=6, arrays=with_flags)
def chain_without_an_acquire(mended: Switch, a, out, flags):
    b, t, i = block.id(), block.thread_id(), grid.thread_id()
    if t == 0 and b > 0:
        while atomic.load(flags, b - 1) == 0:
            pass
        if mended:
            atomic.fence("acquire")
    block.sync()
    out[i] = a[i] + (out[i - THREADS ^ 1] if b > 0 else 0)  # !
    block.sync()
    if t == 0:
        atomic.store(flags, b, 1, "release")


@case("race", blocks=5, arrays=with_flags)
def release_covers_one_thread_only(mended: Switch, a, out, flags):
    t, i = block.thread_id(), grid.thread_id()
    a[i] *= 2  # !
    if mended:
        block.sync()
    ticket = atomic.add(flags, 0, 1, "acq_rel") if t == 0 else 0
    if block.broadcast(ticket) == grid.size() - 1:
        out[t] = sum(a[t + k * THREADS] for k in lw.static(range(5)))  # !


@case("race", blocks=5, arrays=with_flags)
def last_block_without_a_fence(mended: Switch, a, out, flags):
    if block.thread_id() == 0:
        out[1 + block.id()] = a[block.id()]  # !
        if mended:
            atomic.fence()
        if atomic.add(flags, 0, 1) == grid.size() - 1:
            atomic.fence()
            out[0] = sum(out[1 + k] for k in lw.static(range(5)))  # !


@case("race", blocks=3, arrays=with_flags)
def lock_with_relaxed_unlock(mended: Switch, a, out, flags):
    if subgroup.elect():
        while atomic.compare_exchange(flags, 0, 0, 1, "acquire") != 0:
            pass
        out[0] += a[block.id()]  # !
        atomic.exchange(flags, 0, 0, "release" if mended else "relaxed")


# Indices


@case("out_of_bounds", blocks=2, arrays=lambda a, mended: (a[:200], np.zeros(256, np.int32)))
def last_block_reads_past_the_end(mended: Switch, a, out):
    i = grid.thread_id()
    if not mended or i < len(a):
        out[i] = a[i]  # !


@case("out_of_bounds")
def negative_index(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = a[max(t - 1, 0) if mended else t - 1]  # !


@case("out_of_bounds")
def shared_write_far_past_the_end(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32, "row_major"), block.thread_id()
    tile[t] = 0
    block.sync()
    tile[t if mended else t * 32] = a[t]  # !
    block.sync()
    out[t] = tile[t ^ 1]


@case("out_of_bounds")
def shared_read_one_past_the_end(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32, "row_major"), block.thread_id()
    tile[t] = a[t]
    block.sync()
    out[t] = tile[a[t] % THREADS if mended else a[t]]  # !


@case("out_of_bounds")
def shared_column_runs_into_the_next_row(mended: Switch, a, out):
    tile, t = lw.shared((8, 16), lw.i32, "row_major"), block.thread_id()
    tile[t // 16, t % 16] = a[t]
    block.sync()
    out[t] = tile[t % 4, a[t] % (16 if mended else 17)]  # !


@case("out_of_bounds")
def local_index_from_data(mended: Switch, a, out):
    counts, t = lw.local(4, lw.i32), block.thread_id()
    for k in range(4):
        counts[k] = k
    out[t] = counts[a[t] % (4 if mended else 5)]  # !


@case("out_of_bounds")
def atomic_past_the_end(mended: Switch, a, out):
    atomic.add(out, a[block.thread_id()] - mended, 1)  # !


@case("out_of_bounds")
def broadcast_from_a_missing_lane(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = subgroup.broadcast(a[t], a[0] * subgroup.group_size() - mended)  # !


@case("out_of_bounds")
def lane_mask_of_a_missing_lane(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = subgroup.lanemask_lt(t % (32 if mended else 33))  # !


# Unset memory


@case("uninitialized")
def shared_tail_never_written(mended: Switch, a, out):
    tile, t = lw.shared(THREADS, lw.i32), block.thread_id()
    if mended or t < 100:
        tile[t] = a[t]
    block.sync()
    out[t] = tile[THREADS - 1 - t]  # !


@case("uninitialized")
def counter_never_cleared(mended: Switch, a, out):
    counter, t = lw.shared(1, lw.i32), block.thread_id()
    if mended and t == 0:
        counter[0] = 0
    block.sync()
    atomic.add(counter, 0, a[t])  # !
    block.sync()
    out[t] = counter[0]


@case("uninitialized", blocks=3)
def shared_filled_by_the_first_block_only(mended: Switch, a, out):
    tile, t, i = lw.shared(THREADS, lw.i32), block.thread_id(), grid.thread_id()
    if mended or block.id() == 0:
        tile[t] = a[i]
    block.sync()
    out[i] = tile[t]  # !


@case("uninitialized")
def local_accumulator_never_cleared(mended: Switch, a, out):
    sums, t = lw.local(2, lw.i32), block.thread_id()
    sums[0] = 0
    if mended:
        sums[1] = 0
    sums[1] += a[t]  # !
    out[t] = sums[0] + sums[1]


@case("uninitialized")
def local_kept_from_the_last_iteration(mended: Switch, a, out):
    t = block.thread_id()
    for k in range(2):
        held = lw.local(1, lw.i32)
        if mended or k == 0:
            held[0] = a[t]
        out[t] += held[0]  # !


# Divergence


@case("divergence")
def false_claim_before_a_shuffle(mended: Switch, a, out):
    t = block.thread_id()
    if lw.assume_uniform(a[t] <= (64 if mended else 48)):  # !
        out[t] = subgroup.reduce(a[t])  # !


@case("divergence")
def claim_too_weak_for_a_block_barrier(mended: Switch, a, out):
    t = block.thread_id()
    if lw.assume_uniform(a[t] <= (THREADS if mended else 64)):  # !
        block.sync()  # !
        out[t] = a[t]


@case("divergence")
def false_claim_about_a_trip_count(mended: Switch, a, out):
    t = block.thread_id()
    for _ in range(lw.assume_uniform(a[t] // (200 if mended else 100) + 1)):  # !
        out[t] += subgroup.shuffle_xor(a[t], 1)  # !


@case("divergence")
def broadcast_from_a_varying_lane(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = subgroup.broadcast(a[t], a[0] if mended else t % 2)  # !


@case("divergence")
def block_broadcast_from_a_varying_thread(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = block.broadcast(a[t], 0 if mended else t // 100)  # !


# Arithmetic and assertions


@case("arithmetic")
def division_by_zero(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = a[t] // t if t or not mended else 0  # !


@case("arithmetic")
def remainder_by_zero(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = divmod(1000, a[t] % 5 + mended)[1]  # !


@case("arithmetic")
def mean_of_nothing(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = lw.i32(lw.f32(a[t]) / max(t % 9, mended))  # !


@case("arithmetic")
def shift_by_the_width(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = a[t] << (t % 24 if mended else 32 + t % 2)  # !


@case("arithmetic")
def shift_by_a_negative_count(mended: Switch, a, out):
    t = block.thread_id()
    out[t] = a[t] >> t % 8 - (0 if mended else 1)  # !


@case("arithmetic")
def range_with_a_step_of_zero(mended: Switch, a, out):
    t = block.thread_id()
    for k in range(0, 8, t % 4 + mended):  # !
        out[t] += k


@case("assert")
def failed_assertion(mended: Switch, a, out):
    t = block.thread_id()
    assert a[t] < THREADS + mended, "the key {must} fit"  # !
    out[t] = a[t]
