"""Random kernels whose groups of lanes branch, loop and leave on their own.

The reference is the same text as plain Python. Each thread is a generator that yields at a
collective, and goes on when all of its group have come to that same call.
"""

import itertools
import random
import re
import textwrap

import numpy as np
from support import make_kernel

THREADS = 128
PRIME = 65521


def _scan(values):
    return list(itertools.accumulate(values))


# Each takes the group's first arguments, this lane's place in the group, and its other argument.
MEANINGS = {
    "shuffle": lambda xs, i, j: xs[j % len(xs)],
    "broadcast": lambda xs, i, j: xs[j],
    "shuffle_xor": lambda xs, i, mask: xs[(i ^ mask) % len(xs)],
    "shuffle_up": lambda xs, i, by: xs[i - by if i >= by else i],
    "shuffle_down": lambda xs, i, by: xs[i + by if i + by < len(xs) else i],
    "broadcast_first": lambda xs, i: xs[0],
    "ballot": lambda xs, i: sum(bool(x) << k for k, x in enumerate(xs)),
    "match_any": lambda xs, i: sum((x == xs[i]) << k for k, x in enumerate(xs)),
    "any_true": lambda xs, i: int(any(xs)),
    "all_true": lambda xs, i: int(all(xs)),
    "all_equal": lambda xs, i: int(len(set(xs)) == 1),
    "reduce": lambda xs, i, op: {"add": sum, "min": min, "max": max}[op](xs),
    "inclusive_scan": lambda xs, i: _scan(xs)[i],
    "exclusive_scan": lambda xs, i: _scan([0, *xs])[i],
    "sort": lambda xs, i: sorted(xs)[i],
    "sync": lambda xs, i: None,
}


class GroupProgram:
    """In `text`, `<name width|arguments>` stands for a collective."""

    def __init__(self, seed, lanes, widest, narrowest=1):
        self.random, self.lanes = random.Random(seed), lanes
        self.widest, self.narrowest = widest, narrowest
        self.names = (f"k{n}" for n in itertools.count())
        body = self.block(widest, 0, ["return"], 7)
        self.text = "\n".join(["x, y = int(a[t]), t", *body, "out[t] = x + y"])
        self.input = np.random.default_rng(seed).integers(0, PRIME, THREADS)

    def narrower(self, width, least=1):
        return max(width >> self.random.choice([0, 0, 1, 2, 3]), min(least, width))

    def uniform(self, width):
        """A number that is the same in each group of `width` lanes."""
        pick = self.random
        choices = [
            f"t // {width} * {pick.randrange(1, 9)}",
            f"int(a[t // {width}])",
            f"<reduce {width}|x, {pick.choice(['add', 'min', 'max'])!r}>",
            f"<shuffle {width}|x, {pick.randrange(99)}>",
            f"<shuffle {width}|x, t // {width}>",
            f"<broadcast {width}|x, {pick.randrange(width)}>",
            f"<broadcast {width}|x, t // {width} % {width}>",
            f"<broadcast_first {width}|x>",
            f"int(lw.i32(<ballot {width}|x % 3> % {PRIME}))",
            f"int(<any_true {width}|x % {width} == 0>)",
            f"int(<all_true {width}|x % {width + 1}>)",
            f"int(<all_equal {width}|x % {width + 1} == 0>)",
        ]
        return pick.choice(choices)

    def varying(self, width):
        pick = self.random
        operand = pick.choice([pick.randrange(width + 2), f"y % {width + 2}"])
        moves = ("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")
        key = pick.choice(["x % 3", "lw.u8(x % 5)", "(x % 2 == 0, lw.f32(y % 2))"])
        choices = [
            *(f"<{name} {width}|x, {operand}>" for name in moves),
            *(f"<{name} {width}|x>" for name in ("inclusive_scan", "exclusive_scan", "sort")),
            f"int(lw.i32(<match_any {width}|{key}> % {PRIME}))",
        ]
        return pick.choice(choices)

    def block(self, width, depth, exits, length=3):
        """Statements for flow that is uniform in groups of `width`, which may take `exits`."""
        return [line for _ in range(length) for line in self.statement(width, depth, exits)]

    def statement(self, width, depth, exits):
        pick, part = self.random, self.narrower(width)
        kinds = ["move", "move", "total", "exchange", "exit"] + ["if", "loop"] * (4 - 2 * depth)
        kind = pick.choice(kinds)
        if kind == "move":
            return [f"x, y = (x * 3 + {self.varying(part)}) % {PRIME}, x"]
        if kind == "total":
            return [f"x = (x + y + {self.uniform(part)}) % {PRIME}"]
        if kind == "exchange":
            wait = f"<sync {part}|>"
            return ["s[t] = x", wait, f"y = int(s[t ^ {pick.randrange(part)}])", wait]
        if kind == "exit":
            leave = pick.choice(exits or ["pass"])
            return [f"if ({self.uniform(width)} + 1) % 4 == 0:", "    out[t] = x", f"    {leave}"]
        part = self.narrower(width, self.narrowest)

        def nested(exits):
            return [f"    {line}" for line in self.block(part, depth + 1, exits, 2)]

        if kind == "if":
            exits = exits if part == width else []
            return [f"if {self.uniform(part)} % 2:", *nested(exits), "else:", *nested(exits)]
        name, body = next(self.names), nested(["break", "continue"])
        count = f"({self.uniform(part)} % 4)"
        return pick.choice(
            [
                [f"for {name} in range({count}):", *body],
                [f"for {name} in range(t % {part}, {count} * {part}, {part}):", *body],
                [f"{name} = {count}", f"while {name} > 0:", f"    {name} -= 1", *body],
            ]
        )

    def spelt(self, call):
        return re.sub(r"<(\w+) (\d+)\|(.*?)>", lambda found: call(*found.groups()), self.text)

    def kernel(self):
        def call(name, width, arguments):
            return f"subgroup.{name}({arguments}{', ' * bool(arguments)}width={width})"

        setup = f"t, s = block.thread_id(), lw.shared({THREADS}, lw.i32)\n"
        return make_kernel("a, out", setup + self.spelt(call))

    def expected(self):
        sites = itertools.count()

        def call(name, width, arguments):
            return f"(yield {next(sites)}, {name!r}, {width}, ({arguments or None},))"

        body = re.sub(r"lw\.\w+", "", self.spelt(call))
        scope, out, shared = {}, [-1] * THREADS, [0] * THREADS
        exec(f"def thread(t, a, s, out):\n    yield\n{textwrap.indent(body, '    ')}", scope)
        threads = [scope["thread"](t, self.input.tolist(), shared, out) for t in range(THREADS)]
        waiting = {}

        def resume(t, value):
            try:
                waiting[t] = threads[t].send(value)
            except StopIteration:
                waiting.pop(t, None)

        for t, thread in enumerate(threads):
            next(thread)
            resume(t, None)
        while waiting:
            ready = (
                group
                for t, (site, _, width, _) in waiting.items()
                for group in [range(t, t + width)]
                if t % width == 0 and all(waiting.get(k, [None])[0] == site for k in group)
            )
            calls = {t: waiting[t] for t in next(ready)}
            firsts = [arguments[0] for *_, arguments in calls.values()]
            for t, (_, name, width, arguments) in calls.items():
                resume(t, MEANINGS[name](firsts, t % width, *arguments[1:]))
        return out

    def check(self, launcher):
        out = np.full(THREADS, -1)
        outcome = launcher[1, THREADS](self.input, out)
        assert out.tolist() == self.expected(), self.text
        return outcome
