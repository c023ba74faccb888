"""Random programs whose threads work together, through collectives and shared memory.

The Python for one thread is a generator. At a collective it yields the group's size, a function
from the group's values to each member's result, and its own value.
"""

import itertools
import operator
from functools import reduce

import numpy as np
from random_programs import semantics
from random_programs.generator import PARAMETERS, Code, Generator
from random_programs.semantics import FLOATS, INTEGERS, greatest, is_narrow, least, to

TILES = [(8, 32), (16, 16), (6, 40), (4, 64), (30, 7)]
OPERATORS = {
    "add": operator.add,
    "min": least,
    "max": greatest,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def fold(form, op, kind):
    def combine(a, b):
        return to(kind, OPERATORS[op](a, b))

    def results(xs):
        running = list(itertools.accumulate(xs, combine))
        return {
            "reduce": [reduce(combine, xs)] * len(xs),
            "inclusive_scan": running,
            "exclusive_scan": [to(kind, 7), *running[:-1]],
        }[form]

    return results


def move(source):
    """`source(lane, argument, size)` is the lane read; one that is out of range keeps its own."""

    def results(pairs):
        lanes = [source(lane, argument, len(pairs)) for lane, (_, argument) in enumerate(pairs)]
        return [pairs[x if 0 <= x < len(pairs) else own][0] for own, x in enumerate(lanes)]

    return results


COLLECTIVES = {
    "shuffle": move(lambda lane, index, size: index % size),
    "shuffle_xor": move(lambda lane, mask, size: (lane ^ mask) % size),
    "shuffle_up": move(lambda lane, offset, size: lane - offset),
    "shuffle_down": move(lambda lane, offset, size: lane + offset),
    "broadcast": move(lambda lane, index, size: index),
    "ballot": lambda xs: [sum(bool(x) << lane for lane, x in enumerate(xs))] * len(xs),
    "all_true": lambda xs: [int(all(xs))] * len(xs),
    "any_true": lambda xs: [int(any(xs))] * len(xs),
    "sort": sorted,
    "sync": list,
}


class CooperativeGenerator(Generator):
    def __init__(self, seed, block, lanes):
        super().__init__(seed, block, blocks=3)
        self.lanes, self.size = lanes, block[0] * block[1]
        self.write(f"rank = ty * {block[0]} + tx")
        self.variables["rank"] = "i32"

    def write(self, kernel, python=None):
        # No thread may leave early, since there are collectives to come.
        super().write(*(("pass",) if kernel == "return" else (kernel, python)))

    def assign(self, kernel, python, kind):
        name = self.fresh()
        self.write(f"{name} = {kernel}", f"{name} = {python}")
        self.declare(name, kind)
        self.output(name)

    def collective(self, call, size, function, value, kind):
        self.assign(call, f"yield {size}, {function}, {value}", kind)

    def sync(self):
        self.write("block.sync()", f"yield {self.size}, COLLECTIVES['sync'], None")

    def shuffle(self):
        x = self.expression(self.any_kinds(), 2)
        name = self.rng.choice(
            [name for name in COLLECTIVES if name.startswith(("shuffle", "broad"))]
        )
        choices = [1, 3, f"n % {self.lanes}", f"bid % {self.lanes}"]
        lane = self.rng.choice(choices + ["rank * 5 % 67", "tx % 3"] * (name != "broadcast"))
        call = f"subgroup.{name}({x.kernel}, {lane})"
        self.collective(call, self.lanes, f"COLLECTIVES['{name}']", f"({x.python}, {lane})", x.kind)

    def vote(self):
        name, test = self.rng.choice(["ballot", "all_true", "any_true"]), self.condition(1)
        call, kind = f"subgroup.{name}({test.kernel})", "u64" if name == "ballot" else "i32"
        call = f"lw.{kind}({call})"
        self.collective(call, self.lanes, f"COLLECTIVES['{name}']", test.python, kind)

    def sort(self):
        x, width = self.expression(INTEGERS, 1), self.rng.choice([4, self.lanes])
        call = f"subgroup.sort({x.kernel}, width={width})"
        self.collective(call, width, "COLLECTIVES['sort']", x.python, x.kind)

    def combine(self):
        form = self.rng.choice(["reduce", "inclusive_scan", "exclusive_scan"])
        x, op = self.expression(INTEGERS, 2), self.rng.choice(list(OPERATORS))
        if op in ("add", "min", "max") and self.rng.random() < 0.4:
            x = self.cast(self.cast(x, "i8"), self.rng.choice(FLOATS[2:]))  # exact in any order
        scope, size = self.rng.choice(
            [("block", self.size), ("subgroup", self.lanes), ("subgroup", 4)]
        )
        options = f", width={size}" * (scope == "subgroup") + ", identity=7" * form.startswith("ex")
        call = f"{scope}.{form}({x.kernel}, '{op}'{options})"
        kind = "i32" if op == "add" and is_narrow(x.kind) else x.kind
        self.collective(call, size, f"fold('{form}', '{op}', '{kind}')", x.python, kind)

    def fill_tile(self, kind, x):
        """A new shared tile. Each element is `x` on one thread, and all are visible."""
        name, (rows, cols) = self.fresh(), self.rng.choice(TILES)
        layout = self.rng.choice(["auto", "auto", "row_major"])
        self.write(
            f"{name} = lw.shared(({rows}, {cols}), lw.{kind}, '{layout}')",
            f"{name} = shared.setdefault('{name}', {{}})",
        )
        at = self.rng.choice([f"e // {cols}, e % {cols}", f"e % {rows}, e // {rows}"])
        with self.suite(f"for e in range(rank, {rows * cols}, {self.size}):"):
            self.write(f"{name}[{at}] = {x.kernel}", f"{name}[{at}] = {x.python}")
        self.sync()
        return name, rows, cols

    def index(self, size):
        return (
            f"({self.rng.choice(['rank', 'rank // 4', 'rank * 3 + n', 'gid ^ 5', 'bid'])}) % {size}"
        )

    def exchange(self):
        x = self.expression(self.any_kinds(), 2)
        tile, rows, cols = self.fill_tile(x.kind, x)
        at = f"{self.index(rows)}, {self.index(cols)}"
        self.assign(f"{tile}[{at}]", f"{tile}[{at}]", x.kind)
        count = self.rng.choice([2, 3, 4, 8])
        row, col, part = self.index(rows + 1), self.index(cols), self.rng.randrange(count)
        self.assign(
            f"lw.load({tile}, ({row}, {col}), {count}, fill=9)[{part}]",
            f"{tile}.get(({row}, {col} + {part}), to('{x.kind}', 9))",
            x.kind,
        )
        self.sync()

    def count_atomically(self):
        kind, op = self.rng.choice(["i32", "u32", "i64", "u64"]), self.rng.choice(list(OPERATORS))
        tile, _, cols = self.fill_tile(kind, self.cast(Code("rank", "rank", "i32"), kind))
        x, at = self.cast(self.expression(INTEGERS, 1), kind), f"1, {self.index(cols)}"
        self.write(
            f"atomic.{op + '_' * (op in ('and', 'or'))}({tile}, ({at}), {x.kernel})",
            f"{tile}[{at}] = to('{kind}', OPERATORS['{op}']({tile}[{at}], {x.python}))",
        )
        self.sync()
        self.assign(*[f"{tile}[1, rank % {cols}]"] * 2, kind)
        self.sync()

    def uniform_construct(self):
        header = self.rng.choice(
            ["for _ in range(n % 3 + 1):", "for _ in range(bid):", "if bid != 1:"]
        )
        with self.suite(header):
            self.phases(2)

    def phases(self, count):
        forms = [self.shuffle, self.combine, self.exchange] * 2
        forms += [self.vote, self.sort, self.count_atomically]
        for _ in range(count):
            self.statements(self.rng.randint(0, 1))
            self.rng.choice(forms + [self.uniform_construct] * 2 * (self.depth == 0))()

    def generate(self, statements=5):
        self.phases(statements)
        return super().generate(0)

    def expected(self):
        scope = {**vars(semantics), **globals()}
        header = f"def thread(gid, shared, {', '.join(PARAMETERS)}):"
        exec("\n".join([header, *self.python_lines, "    yield"]), scope)
        arguments = self.arguments()
        for first in range(0, self.threads, self.size):
            shared, replies = {}, [None] * self.size
            threads = [scope["thread"](first + k, shared, *arguments) for k in range(self.size)]
            with np.errstate(all="ignore"):
                while (requests := [t.send(x) for t, x in zip(threads, replies, strict=True)])[0]:
                    (size, function, _), values = requests[0], [request[2] for request in requests]
                    groups = (values[start : start + size] for start in range(0, self.size, size))
                    replies = [reply for group in groups for reply in function(group)]
        return arguments[:2]
