"""Seeded random kernels that mix Python's numbers with every dtype, and that Python can run too.

The generator knows no typing rule. It only sorts expressions by how closely they can be compared:

    whole    Python integers, up to 2^62             exactly
    small    these and the signed and narrow dtypes  exactly, on threads where NumPy does not wrap
    natural  these and u32 or u64, never negative    likewise
    double   Python floats, f64 and any integer      to about 1e-12
    single   these and f32, all positive             to a few roundings of f32
    half     these and f16 or bf16                   to a few roundings of bf16
"""

import math
import random
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from support import DTYPES, make_kernel

BLOCKS, THREADS, ROWS = 2, 16, 12
NARROW = ("i8", "u8", "i16", "u16")
ARRAYS = {
    "small": (*NARROW, "i32", "i64"),
    "natural": ("u8", "u16", "u32", "u64"),
    "double": ("f64",),
    "single": ("f32",),
    "half": ("f16", "bf16"),
}
OUTPUTS = {"whole": "i64", "small": "i64", "natural": "u64"}
OUTPUTS |= {"double": "f64", "single": "f32", "half": "f32"}
LITERALS = {
    "whole": (0, 1, -1, 3, 255, -70000, 2**24 + 1, 2**31 - 1, 3_000_000_000),
    "small": (0, 1, 2, 3, 7, 100),
    "natural": (0, 1, 2, 5, 100),
    "double": (0.0, 0.1, -0.7, 1e-3, 2.5, 3.0, 1 / 3),
    "single": (0.1, 0.7, 1.0, 2.5, 1 / 3),
    "half": (0.5, 0.75, 1.0, 2.5),
}
INPUTS = [name for name in DTYPES if name != "bool"]
PARAMETERS = ", ".join([*OUTPUTS, "n", "big", "dx", *(f"in_{name}" for name in INPUTS)])


class MixedNumbers:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.lines = ["t, i = block.thread_id(), grid.thread_id()"]
        self.variables = {}
        self.counters, self.depth, self.names = [], 0, 0
        self.rows = dict.fromkeys(OUTPUTS, 0)
        for kind in self.rng.sample(sorted(OUTPUTS), 4):
            self.define(kind, literal=True)
        self.loop()
        self.statements(4)
        for name, kind in self.variables.items():
            self.output(kind, name)

    def pick(self, *forms):
        form = self.rng.choice(forms)
        return form() if callable(form) else form

    # Expressions

    def element(self, dtypes):
        index = self.pick("i", "t", *(f"(i + {j} + 3) % {THREADS}" for j in self.counters))
        return f"in_{self.rng.choice(dtypes)}[{index}]"

    def count(self):
        """A small Python integer that is not negative."""
        counters = [f"abs({j})" for j in self.counters]
        return self.pick("t", "n", "block.id()", "len(in_u8)", *counters * 3)

    def leaf(self, kind):
        names = [name for name, own in self.variables.items() if own == kind]
        forms = [f"({self.rng.choice(LITERALS[kind])})"]
        forms += self.rng.sample(names, min(len(names), 2))
        if kind in ARRAYS:
            forms += [lambda: self.element(ARRAYS[kind])] * 2
        integer = f"int({self.element((*ARRAYS['small'], 'u32'))})"
        real = f"float({self.element(INPUTS)})"
        forms += {
            "whole": ["i", "big", integer, self.count, *self.counters],
            "small": [self.count, *self.counters],
            "natural": [self.count],
            "double": ["dx", real, f"float({self.count()})", f"{integer} / 8"],
            "single": ["dx", f"({self.count()} + 1) / 3", f"({self.count()} + 0.5) * dx"],
            "half": ["dx", f"{self.count()} + 1.0"],
        }[kind]
        return f"({self.pick(*forms)})"

    def expression(self, kind, depth=2):
        if not depth or self.rng.random() < 0.15:
            return self.leaf(kind)
        a, b = self.expression(kind, depth - 1), self.expression(kind, depth - 1)
        leaf, extreme = self.leaf(kind), self.pick("min", "max")
        forms = [f"{a} + {b}", f"{a} * {leaf}", f"{leaf} * {a}", f"{extreme}({a}, {b})"]
        forms += [lambda: f"{a} if {self.condition()} else {b}"] * 2
        if kind in ARRAYS:
            forms += [f"sum({self.element(ARRAYS[kind])} for _ in range(3))"]
        if kind in ("whole", "small", "natural"):
            divisor = f"({self.count()} + 1)"
            forms += [f"{a} // {divisor}", f"{a} % {divisor}", f"{a} {self.pick(*'&|^')} {b}"]
            forms += [f"{a} >> {self.count()} % 3"]
        if kind in ("whole", "small", "double"):
            forms += [f"{a} - {b}", f"-{a}", f"abs({a})"]
        if kind == "whole":
            forms += [f"{leaf} << {self.count()} % 25", f"{a} >> 3 * {self.count()}"]
            forms += [f"{self.pick('math.ceil', 'round', 'int')}({leaf} / 256)", f"~{a}"]
            forms += [lambda: f"int({self.expression('small', 1)})"]
            forms += [f"{leaf} ** 2", lambda: f"{a} + ({self.condition()})"]
        if kind == "small":
            forms += [f"lw.{self.pick(*ARRAYS['small'])}({self.count()}) * {leaf}"]
        if kind == "double":
            forms += [f"{a} / (abs({b}) + 1)", f"math.{self.pick('sin', 'cos', 'atan')}({leaf})"]
            forms += [lambda: f"{self.expression('small', 1)} {self.pick('* 0.1', '/ 7', '* dx')}"]
            forms += [f"math.sqrt(abs({leaf}) + 1)", f"lw.f64({a})"]
        if kind in ("double", "single", "half"):
            forms += [f"{a} {self.pick(*'*/+')} ({self.count()} + 1)", f"{a} + 1"]
        if kind in ("single", "half"):
            forms += [f"{a} / ({leaf} + 1)", f"{leaf} * ({self.element(('u8', 'u16'))} + 0.5)"]
        return f"({self.pick(*forms)})"

    def condition(self):
        kind = self.pick("whole", "small", "natural")
        compare = self.pick("<", "<=", "==", "!=", ">")
        forms = [f"{self.leaf(kind)} {compare} {self.leaf(self.pick('whole', 'small', 'natural'))}"]
        forms += [f"{self.element(INPUTS)} {compare} {self.pick(2.5, 300, -1, 4)}"]
        for j in self.counters:
            forms += [f"{j} {compare} {self.pick(0, 1, 2)}", f"{j} % 2", f"{j} > 0 and t % 3"]
        return self.pick(*forms)

    # Statements

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    @contextmanager
    def suite(self, header):
        self.write(header)
        outer = dict(self.variables), list(self.counters)
        self.depth += 1
        yield
        self.depth -= 1
        self.variables, self.counters = outer

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def define(self, kind=None, literal=False):
        kind, name = kind or self.pick(*OUTPUTS), self.fresh()
        self.write(f"{name} = {self.pick(*LITERALS[kind]) if literal else self.expression(kind)}")
        self.variables[name] = kind

    def update(self):
        name, kind = self.rng.choice(sorted(self.variables.items()))
        hidden = self.variables.pop(name)  # so that it cannot feed itself, and grow without bound
        has_sign = kind in ("whole", "small", "double")
        operator = self.pick("+=", "+=", "=", "-=" if has_sign else "+=")
        self.write(f"{name} {operator} {self.expression(kind, self.pick(0, 1))}")
        self.variables[name] = hidden

    def output(self, kind=None, text=None):
        kind = kind or self.pick(*OUTPUTS)
        self.rows[kind] += 1
        self.write(f"{kind}[{self.rows[kind] % ROWS}, i] = {text or self.expression(kind)}")

    def branch(self):
        with self.suite(f"if {self.condition()}:"):
            self.statements(self.pick(1, 2))
            if self.counters and self.rng.random() < 0.15:
                self.write(self.pick("break", "continue"))
        if self.rng.random() < 0.4:
            with self.suite("else:"):
                self.statements(1)

    def loop(self):
        """`STATIC` marks a loop that has a twin."""
        counter = self.fresh()
        bounds = self.pick("STATIC(range(3))", "STATIC(range(1, 5))", "STATIC(range(2, -2, -2))")
        bounds = self.pick(bounds, bounds, bounds, "range(t % 3)", "range(in_u8[i] % 4, -1, -1)")
        with self.suite(f"for {counter} in {bounds}:"):
            self.counters.append(counter)
            self.update()
            self.statements(self.pick(1, 2, 3))

    def statements(self, count):
        for _ in range(count):
            forms = [self.define, self.update, self.update, self.output, self.output]
            self.pick(*forms, *[self.branch, self.branch, self.loop] * (self.depth < 2))

    # Running

    def source(self, static):
        return "\n".join(self.lines).replace("STATIC", "lw.static" if static else "")

    def arguments(self):
        """Half of the threads get small integers, so that NumPy can follow most of those."""
        rng, count = np.random.default_rng(self.seed), BLOCKS * THREADS
        arguments = [np.zeros((ROWS, count), DTYPES[dtype]) for dtype in OUTPUTS.values()]
        arguments += [int(rng.integers(1, 6)), int(rng.choice([2**24 + 1, -(2**31) - 5]))]
        arguments.append(float(rng.choice([0.1, 1 / 3, 2.7])))
        for name in INPUTS:
            small = rng.integers(-2 * (name[0] == "i"), 5, count)
            if name[0] in "iu":
                large = rng.integers(0, min(np.iinfo(DTYPES[name]).max, 40_000), count)
                values = np.where(np.arange(count) < THREADS, small, large)
            else:
                values = rng.uniform(0.25, 4, count)
            arguments.append(values.astype(DTYPES[name]))
        return arguments

    def run(self, device, static):
        arguments = self.arguments()
        make_kernel(PARAMETERS, self.source(static)).on(device)[BLOCKS, THREADS](*arguments)
        return dict(zip(OUTPUTS, arguments, strict=False))

    def run_as_python(self):
        """The outputs, and which threads Python ran with no overflow on the way."""
        ids = SimpleNamespace(thread=0)
        scope = {
            "math": math,
            "lw": SimpleNamespace(**DTYPES),
            "grid": SimpleNamespace(thread_id=lambda: ids.thread),
            "block": SimpleNamespace(
                thread_id=lambda: ids.thread % THREADS, id=lambda: ids.thread // THREADS
            ),
        }
        body = self.source(static=False).replace("\n", "\n    ")
        exec(f"def kernel({PARAMETERS}):\n    {body}", scope)
        arguments, clean = self.arguments(), np.ones(BLOCKS * THREADS, bool)
        with warnings.catch_warnings(action="error"):
            for ids.thread in range(len(clean)):
                try:
                    scope["kernel"](*arguments)
                except (OverflowError, RuntimeWarning):
                    clean[ids.thread] = False
        return dict(zip(OUTPUTS, arguments, strict=False)), clean
