"""The race detector against happens-before by brute force, on random programs.

One kernel plays a program from tables. Every write stores a number of its own, so the values read
say which write each atomic saw. The oracle draws C++'s edges from that and closes them.
"""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

import lanewise as lw
from lanewise import atomic, block, grid, subgroup
from lanewise._checker import faults, history

LANES, BLOCK, BLOCKS, STEPS = 4, 8, 3, 16
THREADS = BLOCK * BLOCKS
CELLS = 24  # in each of global and shared memory; the first few attract the atomics
FLAGS = 2

UNORDERED = [(name, "relaxed") for name in ("read", "write", "load", "store", "exchange", "swap")]
ORDERED = [
    *UNORDERED,
    ("load", "acquire"),
    ("store", "release"),
    *(("exchange", order) for order in ("acquire", "release", "acq_rel")),
    ("swap", "acq_rel"),
    *(("fence", order) for order in ("acquire", "release", "seq_cst")),
    ("mem_fence", "acq_rel"),
]
WRITE, READ, IDLE, SUBGROUP_SYNC, BLOCK_SYNC = 1, 0, -1, -2, -3


@lw.func
def act(name, order, array, cell, number):
    seen = 0
    if name == "read":
        seen = array[cell]
    elif name == "write":
        array[cell] = number
    elif name == "load":
        seen = atomic.load(array, cell, order)
    elif name == "store":
        atomic.store(array, cell, number, order)
    elif name == "exchange":
        seen = atomic.exchange(array, cell, number, order)
    elif name == "swap":
        seen = atomic.compare_exchange(array, cell, 0, number, order)
    elif name == "fence":
        atomic.fence(order)
    else:
        subgroup.mem_fence()
    return seen


@lw.kernel
def play(actions: lw.Const, codes, cells, memory, seen):
    tile, i = lw.shared(CELLS, lw.i32), grid.thread_id()
    for cell in range(block.thread_id(), CELLS, BLOCK):
        tile[cell] = 0
    block.sync()
    for step in range(STEPS):
        if codes[step, block.id() * BLOCK] == BLOCK_SYNC:
            block.sync()
        if codes[step, i // LANES * LANES] == SUBGROUP_SYNC:
            subgroup.sync()
        cell, number = cells[step, i], lw.i32(1 + step * THREADS + i)
        for code, (name, order) in lw.static(tuple(enumerate(actions))):
            if codes[step, i] == code:
                if cell < CELLS:
                    seen[step, i] = act(name, order, memory, cell, number)
                else:
                    seen[step, i] = act(name, order, tile, cell - CELLS, number)


def anything(rng, actions, codes, cells):
    syncing = rng.uniform(0.1, 0.9)
    for step, thread in itertools.product(range(STEPS), range(THREADS)):
        if rng.random() < syncing and len(actions) > len(UNORDERED):
            codes[step, thread] = rng.randrange(2, len(actions))
            cells[step, thread] = rng.randrange(FLAGS) + CELLS * (rng.random() < 0.3)
    # Each other cell is a probe: a few accesses, by threads that are near each other or not.
    for cell in range(2 * CELLS):
        size = rng.choice([LANES, BLOCK, THREADS])
        first = rng.randrange(0, THREADS, size)
        for _ in range(
            rng.choice([2, 2, 3, 5, 9]) if cell % CELLS >= FLAGS else rng.random() < 0.2
        ):
            at = rng.randrange(STEPS), first + rng.randrange(size)
            codes[at], cells[at] = (
                rng.choice([*[READ] * 4, WRITE, WRITE, rng.randrange(len(actions))]),
                cell,
            )
    add_barriers(rng, codes, *[rng.uniform(0.05, 0.5)] * 2)


def many_readers(rng, actions, codes, cells):
    """Each cell is read a few times, mostly near its writer, and then written."""
    for writer in range(THREADS):
        for _ in range(rng.randint(2, 5)):
            size = rng.choice([1, 1, LANES, LANES, BLOCK, BLOCK, BLOCK, THREADS])
            at = rng.randrange(STEPS - 1), writer - writer % size + rng.randrange(size)
            codes[at], cells[at] = READ, writer
        cells[-1, writer] = writer
    add_barriers(rng, codes, rng.choice([0.1, 0.4]), rng.choice([0, 0.1]))
    codes[-1] = WRITE


def messages(rng, actions, codes, cells):
    """In teams of four, some read a cell and signal, others meddle, and the last overwrites it."""

    def any_of(*names):
        return rng.choice([code for code, action in enumerate(actions) if action[0] in names])

    for first in range(0, THREADS, BLOCK):
        threads = list(range(first, first + BLOCK))
        if rng.random() < 0.5:
            rng.shuffle(threads)
        for *senders, receiver in (threads[:4], threads[4:]):
            flag, data, readers = receiver, CELLS + receiver, rng.choice([1, 1, 2, 3])
            scripts = {
                thread: [
                    (READ if turn < readers else IDLE, data),
                    (any_of("fence", "mem_fence"), 0),
                    (any_of("exchange", *("store", "write") * (rng.random() < 0.4)), flag),
                ]
                for turn, thread in enumerate(senders[: rng.randint(readers, 3)])
            }
            signal, fence = any_of("load", "exchange"), any_of("fence", "mem_fence")
            scripts[receiver] = [(signal, flag), (fence, 0), (WRITE, data)]
            for turn, (thread, script) in enumerate(scripts.items()):
                for step, (code, cell) in enumerate(script, 3 * turn):
                    codes[step, thread], cells[step, thread] = code, cell


def add_barriers(rng, codes, in_subgroups, in_blocks):
    for size, code, rate in ((LANES, SUBGROUP_SYNC, in_subgroups), (BLOCK, BLOCK_SYNC, in_blocks)):
        for step, first in itertools.product(range(STEPS), range(0, THREADS, size)):
            if rng.random() < rate:
                codes[step, first : first + size] = code


def racy_cells(actions, codes, cells, seen):
    """An event is `step * THREADS + thread`. A cell is (block, index), with block -1 if global."""
    codes, cells, seen = codes.ravel().tolist(), cells.ravel().tolist(), seen.ravel().tolist()
    events = range(len(codes))
    action = [actions[code] if code >= 0 else (None, None) for code in codes]
    before = np.zeros((len(codes), len(codes)), bool)
    for event in events[:-THREADS]:
        size = {SUBGROUP_SYNC: LANES, BLOCK_SYNC: BLOCK}.get(codes[event], 1)
        following = event - event % size + THREADS
        before[event, following : following + size] = True

    def updates(event):
        return action[event][0] == "exchange" or (action[event][0] == "swap" and not seen[event])

    def with_fences(event, others, order):
        fences = [other for other in others if action[other][0] in ("fence", "mem_fence")]
        return [x for x in (event, *fences) if action[x][1] in (order, "acq_rel", "seq_cst")]

    for read in (event for event in events if action[event][0] in ("load", "exchange", "swap")):
        acquires = with_fences(read, events[read + THREADS :: THREADS], "acquire")
        head = seen[read] - 1
        while head >= 0 and action[head][0] != "write":
            releases = with_fences(head, events[head % THREADS : head : THREADS], "release")
            for a, b in itertools.product(releases, acquires):
                narrow = "mem_fence" in (action[a][0], action[b][0])
                before[a, b] |= not narrow or a % THREADS // LANES == b % THREADS // LANES
            head = seen[head] - 1 if updates(head) else -1
    for middle in events:
        before[before[:, middle]] |= before[middle]

    accesses = defaultdict(list)
    for event in events:
        if action[event][0] not in (None, "fence", "mem_fence"):
            owner = event % THREADS // BLOCK if cells[event] >= CELLS else -1
            accesses[owner, cells[event] % CELLS].append(event)

    def conflict(a, b):
        writes = any(action[x][0] in ("write", "store") or updates(x) for x in (a, b))
        return writes and any(action[x][0] in ("read", "write") for x in (a, b))

    pairs = {
        cell: [pair for pair in itertools.combinations(touching, 2) if conflict(*pair)]
        for cell, touching in accesses.items()
    }
    racy = {c for c in pairs if any(not (before[a, b] or before[b, a]) for a, b in pairs[c])}
    return racy, {cell for cell in pairs if pairs[cell]} - racy


@pytest.fixture
def reported(monkeypatch):
    """Every cell on which a race is reported, which folding would hide."""
    cells, report = set(), faults.Faults.race

    def spy(self, earlier, access, touched, indices, races, now):
        owners = (
            touched.threads // BLOCK
            if access.array.space == "shared"
            else np.full_like(touched.threads, -1)
        )
        found = owners[races.positions], touched.of(indices[0])[races.positions]
        cells.update(zip(*(part.tolist() for part in found), strict=True))
        report(self, earlier, access, touched, indices, races, now)

    monkeypatch.setattr(faults.Faults, "race", spy)
    return cells


@pytest.mark.parametrize(
    ("write_program", "actions", "seeds"),
    [
        (anything, UNORDERED, 30),
        (anything, ORDERED, 25),
        (many_readers, UNORDERED, 40),
        (messages, ORDERED, 50),
    ],
    ids=["barriers", "atomics", "readers", "messages"],
)
def test_exactly_the_racy_cells_are_reported(write_program, actions, seeds, reported, monkeypatch):
    racy_total = ordered_total = 0
    for seed in range(seeds):
        monkeypatch.setattr(history, "_THINNED_FROM", 0 if seed % 4 else 1 << 16)
        codes, cells = np.full((STEPS, THREADS), IDLE), np.zeros((STEPS, THREADS), int)
        write_program(random.Random(seed), actions, codes, cells)
        memory, seen = np.zeros(CELLS, np.int32), np.zeros(codes.shape, np.int32)
        reported.clear()
        checked = play.check("cpu", subgroup_size=LANES)[BLOCKS, BLOCK]
        report = checked(tuple(actions), codes, cells, memory, seen)
        racy, ordered = racy_cells(actions, codes, cells, seen)
        assert reported == racy, f"seed {seed}"
        assert report.ok == (not racy)
        racy_total, ordered_total = racy_total + len(racy), ordered_total + len(ordered)
    assert min(racy_total, ordered_total) > 75
