"""Random kernels whose arrays are exactly as large as they must be, and the strays planted in them.

Each access has an array and a line of its own. Running the source as plain Python, a thread at a
time, shows which indices it takes. The arrays are then cut to fit, so any slack in a proof shows.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

PLANTS = ("negative", "one past", "past 2^32", "mid-loop", "divergent", "inner axis")
BLOCKS, THREADS, TABLE = 2, 64, 16
STORED = 7
_LARGEST = {"global": 20000, "shared": 500, "local": 24}


@dataclass
class Site:
    name: str
    space: str
    action: str
    indices: list[str]
    guarded: bool  # by a test of its own against the array's shape
    counters: list[str]
    divergent: bool
    shifts: list[str] = field(default_factory=list)
    shape: tuple[int, ...] = ()

    def text(self):
        indices = [f"{x} + {shift}" for x, shift in zip(self.indices, self.shifts, strict=True)]
        element = f"{self.name}[{', '.join(indices)}]"
        statement = {
            "load": f"total += {element}",
            "store": f"{element} = {STORED}",
            "both": f"{element} = {STORED}; total += {element}",
            "atomic": f"lw.atomic.add({self.name}, ({', '.join(indices)},), 1)",
        }[self.action]
        tests = (f"0 <= {x} < {self.name}.shape[{axis}]" for axis, x in enumerate(indices))
        return f"if {' and '.join(tests)}: {statement}" if self.guarded else statement


class Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.n, self.m = rng.choice([5, 16, 37, 96, 100]), rng.choice([1, 2, 3, 8])
        self.table = np.array([rng.randrange(-4, 12) for _ in range(TABLE)], np.int32)
        self.sites, self.lines, self.names = [], [], 0
        self.block(["i", "t", "b"], [], False, 1)
        for site in self.sites:
            site.shifts, site.shape = ["0"] * len(site.indices), (1 << 40,) * len(site.indices)
        self.fit()

    # Generation

    def number(self, names, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.25:
            return rng.choice([*names, *names[-2:], *names[-2:], "n", "m", str(rng.randrange(9))])
        a, b, c = self.number(names, depth - 1), self.number(names, depth - 1), rng.randrange(1, 9)
        forms = [
            *(f"({a} + {b})", f"({a} - {b})", f"({a} + {c})", f"({a} - {c})", f"({a} * {c})") * 2,
            *(f"({a} * m + {b})", f"({a} // {c})", f"({a} % {c})", f"({a} // m)", f"({a} % n)"),
            *(f"({a} >> {c % 4})", f"({a} << {c % 3})", f"({a} & {rng.choice([7, 5, -4, 'n'])})"),
            *(f"({a} ^ {c})", f"({a} | {c})", f"min({a}, {b})", f"max({a}, {b})", f"(-{a})"),
            *(f"abs({a})", f"({a} // -{c})", f"({a} % -{c})", f"(grid.size() * {c} - {a})"),
            f"({a} if {self.condition(names, 0)} else {b})",
            f"int(table[{a} % {TABLE}])",
            f"int(lw.i8({a} + 120))",
            f"int(lw.u8({a} - 3))",
            f"int(lw.i32({a} + {2**31 - 9}) // {2**29})",
        ]
        return rng.choice(forms)

    def condition(self, names, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.35:
            a, b = self.condition(names, depth - 1), self.condition(names, 0)
            return rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"(({a}) & ({b}))"])
        comparison = rng.choice(["<", "<", "<=", ">", ">=", "!=", "=="])
        return f"{self.number(names, depth)} {comparison} {self.number(names, 1)}"

    def add(self, depth, line):
        self.lines.append((depth, line))

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def block(self, names, counters, divergent, depth):
        rng, names = self.rng, list(names)
        for _ in range(rng.randint(2, 4) if depth == 1 else rng.randint(1, 2)):
            kind = rng.choice(["let", "if", "for", "for", "while", "exit", "together", "site"])
            new = self.fresh()
            if kind == "let":
                self.add(depth, f"{new} = {self.number(names)}")
                names.append(new)
            elif kind == "exit":
                leave = rng.choice(["break", "continue"] if counters[-1:] > ["k"] else ["return"])
                if leave != "continue" or counters[-1].startswith("v"):
                    self.add(depth, f"if {self.condition(names)}: {leave}")
                    divergent = self.has_left = True
            elif kind == "together" and depth == 1 and not getattr(self, "has_left", False):
                self.add(depth, rng.choice(["block.sync()", "total += subgroup.shuffle(1, 0)"]))
            elif kind == "if" and depth < 4:
                self.add(depth, f"if {self.condition(names)}:")
                self.block(names, counters, True, depth + 1)
                if rng.random() < 0.4:
                    self.add(depth, "else:")
                    self.block(names, counters, True, depth + 1)
            elif kind in ("for", "while") and len(counters) < 2:
                self.loop(kind, new, names, counters, divergent, depth)
        self.site(names, counters, divergent, depth)

    def loop(self, kind, counter, names, counters, divergent, depth):
        rng = self.rng
        start = self.number(names, 1)
        step, sign = rng.choice(["1", "2", "4", "m", "32"]), rng.choice("+++-")
        stop = f"{start} {sign} {rng.choice([3, 5, 'm', f'int(table[t % {TABLE}])'])}"
        if step == "32" and sign == "+":
            start, stop = rng.choice(["t", "i", "4 * t", "0"]), "n"
        inner = [*names, counter]
        if walks := rng.random() < 0.4:
            inner.insert(-1, walker := self.fresh())
            self.add(depth, f"{walker} = {self.number(names, 1)}{rng.choice(['', ' % n'])}")
        if kind == "while" and rng.random() < 0.3:
            self.bisection(inner, counters, depth)
        elif kind == "for":
            if carries := rng.random() < 0.3:
                inner.append(carried := self.fresh())
                self.add(depth, f"{carried} = {self.number(names, 1)}")
            self.add(depth, f"for {counter} in range({start}, {stop}, {sign}{step}):")
            if carries:
                change = rng.choice(["3", "-2", "m", counter, f"int(table[{counter} % {TABLE}])"])
                self.add(depth + 1, f"{carried} += {change}")
            self.block(inner, [*counters, counter], divergent, depth + 1)
        else:
            inner[-1] = counter = counter.replace("v", "w")  # which rules out `continue`
            self.add(depth, f"{counter} = {start}")
            self.add(depth, f"while {counter} {'<' if sign == '+' else '>'} {stop}:")
            self.block(inner, [*counters, counter], divergent, depth + 1)
            self.add(depth + 1, f"{counter} {sign}= {step}")
        if walks:
            other = self.number([*names, walker], 1)
            moves = [f"{other} % n", f"{other} & 7", f"min({walker} + 3, n)", f"{walker} // 2"]
            moves += [f"max({walker} - m, 0)", f"({walker} + 1 if {walker} + 1 < n else 0)"]
            self.add(depth + 1, f"{walker} = {rng.choice(moves)}")

    def bisection(self, names, counters, depth):
        rng, names = self.rng, names[:-1]
        low, middle, high = (self.fresh().replace("v", "w") for _ in range(3))
        test, below = rng.choice([("<", middle), ("<=", f"{middle} - 1")])
        self.add(depth, f"{low}, {high} = {rng.choice(['0', 'm', '-3'])}, n")
        self.add(depth, f"while {low} {test} {high}:")
        self.add(depth + 1, f"{middle} = ({low} + {high}) // 2")
        self.block([*names, low, high, middle], [*counters, middle], True, depth + 1)
        self.add(depth + 1, f"if {middle} < 2 * t - 9: {low} = {middle} + 1")
        self.add(depth + 1, f"else: {high} = {below}")

    def site(self, names, counters, divergent, depth):
        rng = self.rng
        space = rng.choice(["global"] * 4 + ["shared", "local"])
        action = rng.choice(["load", "store", "atomic"]) if space == "global" else "both"
        indices = [self.number(names, rng.randint(0, 2)) for _ in range(rng.choice([1, 1, 2]))]
        guarded = rng.random() < 0.15
        site = Site(f"a{len(self.sites)}", space, action, indices, guarded, counters, divergent)
        self.sites.append(site)
        self.add(depth, site)

    def fit(self):
        """Shift each index to start at zero, and cut each array to end at the last one."""
        guarded = [site for site in self.sites if site.guarded]
        for site in guarded:
            site.guarded = False
        taken = self.run().taken
        for site in self.sites:
            columns = [*zip(*taken[site.name], strict=True)] or [[0]] * len(site.indices)
            site.shifts = [str(-min(column)) for column in columns]
            site.shape = tuple(max(column) - min(column) + 1 for column in columns)
            if site in guarded or np.prod(site.shape, dtype=float) > _LARGEST[site.space]:
                site.guarded, site.shape = True, tuple(min(x // 2 + 1, 4) for x in site.shape)
                site.shifts = [f"{shift} - 1" for shift in site.shifts]
            elif not taken[site.name]:  # a negative literal is refused, even where it never runs
                site.shifts = [f"{shift} + n" for shift in site.shifts]
            if site.guarded or not taken[site.name]:
                site.shifts = [f"{shift} + 0 * t" for shift in site.shifts]

    def plant(self, kind):
        """Make one access stray, and return its site; or None if no site suits."""
        taken, rng = self.run().taken, self.rng
        suits = {
            "mid-loop": lambda site: site.counters,
            "divergent": lambda site: site.divergent,
            "inner axis": lambda site: len(site.shape) == 2 and site.shape[0] > 1,
        }.get(kind, lambda site: True)
        sites = [x for x in self.sites if taken[x.name] and not x.guarded and suits(x)]
        if not sites:
            return None
        site = rng.choice(sites)
        axis = 1 if kind == "inner axis" else rng.randrange(len(site.shape))
        counters = self.run().counters[site.name] if kind == "mid-loop" else [0]
        middle = sorted(counters)[len(counters) // 2]
        in_first_row = f"{site.indices[0]} + {site.shifts[0]} == 0"
        site.shifts[axis] += {
            "negative": " - 1 + 0 * t",
            "past 2^32": f" + {rng.choice(['2**32', '2**32 * m', '-(2**32) * m'])}",
            "mid-loop": f" + (10**6 if {(site.counters or ['t'])[-1]} == {middle} else 0)",
            "inner axis": f" + ({site.shape[-1]} if {in_first_row} else 0)",
        }.get(kind, " + 1")
        return site

    # The two ways to run it

    @property
    def parameters(self):
        arrays = [site.name for site in self.sites if site.space == "global"]
        return ", ".join(["out", "table", "n", "m", *arrays])

    def body(self, watch=False):
        lines = ["i, t, b, total = grid.thread_id(), block.thread_id(), block.id(), 0"]
        lines += [
            f"{site.name} = lw.{site.space}({site.shape}, lw.i32)"
            for site in self.sites
            if site.space != "global" and not watch
        ]
        for depth, line in self.lines:
            indent = "    " * (depth - 1)
            if watch and isinstance(line, Site) and line.counters:
                lines.append(f"{indent}counters['{line.name}'].add({line.counters[-1]})")
            lines.append(indent + (line.text() if isinstance(line, Site) else line))
        return "\n".join([*lines, "out[i] = total"])

    def run(self):
        """Run every thread in plain Python. A stray access touches nothing, and reads 0."""
        result = SimpleNamespace(taken=defaultdict(set), strays=set(), counters=defaultdict(set))
        result.out, thread = [0] * BLOCKS * THREADS, SimpleNamespace(number=0)
        result.arrays = {site.name: _Watched(site, result) for site in self.sites}

        def wrapping(dtype):
            return lambda x: int(np.int64(x).astype(dtype))

        def add(array, index, value):
            array[index] += value

        names = {
            "grid": SimpleNamespace(thread_id=lambda: thread.number, size=lambda: BLOCKS),
            "block": SimpleNamespace(
                thread_id=lambda: thread.number % THREADS,
                id=lambda: thread.number // THREADS,
                sync=lambda: None,
            ),
            "subgroup": SimpleNamespace(shuffle=lambda value, lane: value),
            "lw": SimpleNamespace(
                i8=wrapping("i1"),
                u8=wrapping("u1"),
                i32=wrapping("i4"),
                atomic=SimpleNamespace(add=add),
            ),
            "out": result.out,
            "table": self.table,
            "n": self.n,
            "m": self.m,
            "counters": result.counters,
            **result.arrays,
        }
        exec("def run():\n    " + self.body(watch=True).replace("\n", "\n    "), names)
        for thread.number in range(BLOCKS * THREADS):
            names["run"]()
        return result


class _Watched:
    """An array that starts as ones, and notes the indices that it is given."""

    def __init__(self, site, result):
        self.name, self.shape, self.result, self.changed = site.name, site.shape, result, {}

    def _is_inside(self, index):
        self.result.taken[self.name].add(index)
        axes = enumerate(zip(index, self.shape, strict=True))
        strays = {(self.name, axis, x, size) for axis, (x, size) in axes if not 0 <= x < size}
        self.result.strays |= strays
        return not strays

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return self.changed.get(index, 1) if self._is_inside(index) else 0

    def __setitem__(self, index, value):
        index = index if isinstance(index, tuple) else (index,)
        if self._is_inside(index):
            self.changed[index] = value

    def numpy(self):
        array = np.ones(self.shape, np.int32)
        for index, value in self.changed.items():
            array[index] = value
        return array
