"""Seeded random programs, each written twice: as a kernel, and as plain Python for one thread.

Every variable has a fixed type; `mixed_numbers` covers Python's own. The generator works out the
types itself, and the Python spells out each conversion. No product feeds a sum directly, so that
multiply-add cannot fuse and floats must agree exactly.
"""

import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from random_programs import semantics
from random_programs.semantics import FLOATS, INTEGERS, bits, is_narrow, limits, promote, widen
from support import DTYPES, make_kernel

ROWS = 24  # of outputs
LOCAL_SIZE = 4
PARAMETERS = ["ints", "floats", "n", "m", *(f"in_{kind}" for kind in INTEGERS + FLOATS)]


class Code(NamedTuple):
    kernel: str
    python: str
    kind: str


class Generator:
    def __init__(self, seed, block=(64, 1), blocks=2):
        self.rng = random.Random(seed)
        self.seed, self.block, self.blocks = seed, block, blocks
        self.threads = block[0] * block[1] * blocks
        self.kernel_lines, self.python_lines = [], []
        self.depth = self.loops = self.names = self.rows = 0
        self.variables = {
            "tx": "i32",
            "ty": "i32",
            "bid": "i64",
            "gid": "i64",
            "n": "i64",
            "m": "i32",
        }
        self.mutable = []
        self.write(
            "tx, ty = lw.i32(block.thread_id(0)), lw.i32(block.thread_id(1)); "
            "bid = lw.i64(block.id())",
            f"tx, ty, bid = gid % {block[0]}, gid // {block[0]} % {block[1]}, "
            f"gid // {block[0] * block[1]}",
        )
        self.write(f"gid = bid * {block[0] * block[1]} + ty * {block[0]} + tx", "pass")
        self.write(f"slots = lw.local({LOCAL_SIZE}, lw.i32)", f"slots = [0] * {LOCAL_SIZE}")
        for slot in range(LOCAL_SIZE):
            self.write(f"slots[{slot}] = m + {slot}", f"slots[{slot}] = to('i32', m + {slot})")
        self.dynamic_slots = self.rng.random() < 0.5

    def write(self, kernel, python=None):
        self.kernel_lines.append("    " * self.depth + kernel)
        self.python_lines.append("    " * (self.depth + 1) + (python or kernel))

    @contextmanager
    def suite(self, kernel, python=None):
        self.write(kernel, python)
        outer = dict(self.variables), list(self.mutable)
        self.depth += 1
        yield
        self.depth -= 1
        self.variables, self.mutable = outer

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    # Expressions

    def literal(self, kind):
        if kind in FLOATS:
            return self.rng.choice([0.5, -1.25, 0.1, 3, 100.0, -7])
        low, high = limits(kind)
        usual = [1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 96, 127]
        return self.rng.choice(
            [*usual, *usual, high, low or 5, -1 if low else 6, -32 if low else 9]
        )

    def cast(self, x, kind):
        return Code(f"lw.{kind}({x.kernel})", f"to('{kind}', {x.python})", kind)

    def leaf(self, kinds):
        choice = self.rng.random()
        names = [name for name, kind in self.variables.items() if kind in kinds]
        if names and choice < 0.7:
            name = self.rng.choice(names)
            return Code(name, name, self.variables[name])
        if "i32" in kinds and choice < 0.75:
            index = self.slot_index()
            return Code(f"slots[{index.kernel}]", f"slots[{index.python}]", "i32")
        kind = self.rng.choice(kinds)
        index = self.rng.choice(["gid", "gid", "bid", "tx", f"(gid * 7 + n) % {self.threads}"])
        read = f"in_{kind}[{index}]"
        return Code(read, f"int({read})" if kind in INTEGERS else read, kind)

    def slot_index(self):
        if self.dynamic_slots and self.rng.random() < 0.7:
            name = self.rng.choice([n for n, kind in self.variables.items() if kind in INTEGERS])
            return Code(f"{name} % {LOCAL_SIZE}", f"{name} % {LOCAL_SIZE}", "i32")
        return Code(*[str(self.rng.randrange(LOCAL_SIZE))] * 2, "i32")

    def operands(self, kinds, depth):
        """Two operands, converted in the Python to the type that they combine in."""
        a = self.expression(kinds, depth)
        if self.rng.random() < 0.45:
            text = f"({self.literal(a.kind)})"
            b = Code(text, text, a.kind)
        else:
            b = self.expression(self.rng.choice([kinds, INTEGERS]), depth)
        if promote(a.kind, b.kind) is None:
            b = self.cast(b, a.kind)
        kind = promote(a.kind, b.kind)
        return [Code(x.kernel, f"to('{kind}', {x.python})", kind) for x in (a, b)]

    def expression(self, kinds, depth=3):
        """An expression whose type is an integer if `kinds` is INTEGERS, else a float."""
        if depth == 0 or self.rng.random() < 0.15:
            return self.leaf(kinds)
        forms = [self.arithmetic] * 4 + [self.conversion, self.unary, self.conditional]
        forms += [self.shift, self.division] * 2 if kinds is INTEGERS else [self.true_division]
        return self.rng.choice(forms)(kinds, depth - 1)

    def arithmetic(self, kinds, depth):
        a, b = self.operands(kinds, depth)
        a, b = (b, a) if self.rng.random() < 0.3 else (a, b)
        op = self.rng.choice(["+", "+", "-", "*", "min", "max", *("&|^" * (kinds is INTEGERS))])
        if op in ("min", "max"):
            python = f"{'least' if op == 'min' else 'greatest'}({a.python}, {b.python})"
            chosen = Code(f"{op}({a.kernel}, {b.kernel})", python, a.kind)
            return self.cast(chosen, a.kind) if is_narrow(a.kind) else chosen
        kernel, python = (
            f"({a.kernel} {op} {b.kernel})",
            f"to('{a.kind}', {a.python} {op} {b.python})",
        )
        if op == "*" and kinds is FLOATS:
            return Code(f"abs{kernel}", f"abs({python})", a.kind)
        return Code(kernel, python, a.kind)

    def division(self, kinds, depth):
        (a, b), op = self.operands(kinds, depth), self.rng.choice(["//", "%"])
        odd = "" if b.kernel.strip("(-)").isdigit() else " | 1"
        python = f"to('{a.kind}', {a.python} {op} ({b.python}{odd}))"
        return Code(f"({a.kernel} {op} ({b.kernel}{odd}))", python, a.kind)

    def true_division(self, kinds, depth):
        if self.rng.random() < 0.5:
            a, b = self.operands(FLOATS, depth)
            return Code(f"({a.kernel} / {b.kernel})", f"({a.python} / {b.python})", a.kind)
        a, b = self.leaf(INTEGERS), self.leaf(INTEGERS)
        python = f"(to('f64', {a.python}) / to('f64', {b.python} | 1))"
        return Code(f"lw.f64({a.kernel} / ({b.kernel} | 1))", python, "f64")

    def shift(self, kinds, depth):
        a, amount, op = (
            self.expression(kinds, depth),
            self.leaf(kinds),
            self.rng.choice(["<<", ">>"]),
        )
        counts = [f"({text} & {bits(a.kind) - 1})" for text in amount[:2]]
        kind = promote(a.kind, amount.kind) or a.kind
        if self.rng.random() < 0.7:
            counts = [self.rng.choice([1, 2, 5, 6, self.rng.randrange(bits(a.kind))])] * 2
            kind = a.kind
        python = f"to('{kind}', {a.python} {op} {counts[1]})"
        return Code(f"({a.kernel} {op} {counts[0]})", python, kind)

    def conversion(self, kinds, depth):
        source = self.expression(self.rng.choice([INTEGERS, INTEGERS, FLOATS]), depth)
        return self.cast(source, self.rng.choice(kinds))

    def unary(self, kinds, depth):
        x = self.expression(kinds, depth)
        op = self.rng.choice(["-", "abs", *("~" * (kinds is INTEGERS))])
        return Code(f"({op}({x.kernel}))", f"to('{x.kind}', {op}({x.python}))", x.kind)

    def meeting(self, kinds, depth):
        """Two values for the arms of a branch, converted to the type that they meet in."""
        a, b = self.expression(kinds, depth), self.expression(kinds, depth)
        kind = promote(a.kind, b.kind)
        if kind is None or self.rng.random() < 0.3:
            text, kind = str(self.literal(a.kind)), widen(a.kind)
            b = Code(text, text, kind)
            b = self.cast(b, kind) if is_narrow(a.kind) else b
        arms = [Code(x.kernel, f"to('{kind}', {x.python})", kind) for x in (a, b)]
        return arms[:: self.rng.choice([1, -1])]

    def conditional(self, kinds, depth):
        (a, b), test = self.meeting(kinds, depth), self.condition(min(depth, 1))
        texts = (f"({x} if {c} else {y})" for x, c, y in zip(a[:2], test[:2], b[:2], strict=True))
        return Code(*texts, a.kind)

    def condition(self, depth=2):
        choice = self.rng.random()
        if depth and choice < 0.3:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            op = self.rng.choice(["and", "or", "and not"])
            return Code(f"({a.kernel} {op} {b.kernel})", f"({a.python} {op} {b.python})", "bool")
        if choice < 0.55:
            name = self.rng.choice(["tx", "ty", "gid", "bid", "gid // 32", "gid % 8", "gid + m"])
            bound = self.rng.choice(["n", "m", 1, 5, 16, 32, 40, 64, 100])
            return Code(*[f"{name} {self.rng.choice(['<', '<=', '>=', '=='])} {bound}"] * 2, "bool")
        a, b = self.operands(self.rng.choice([INTEGERS, INTEGERS, FLOATS]), depth)
        op = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        return Code(f"{a.kernel} {op} {b.kernel}", f"{a.python} {op} {b.python}", "bool")

    # Statements

    def any_kinds(self):
        return INTEGERS if self.rng.random() < 0.7 else FLOATS

    def statement_forms(self):
        forms = [self.define] * 3 + [self.update] * 3 + [self.output] * 2 + [self.store_slot]
        if self.depth < 3:
            forms += [self.branch, self.branch, self.merge, self.count, self.repeat, self.leave]
        return forms + [self.leave] * 2 * bool(self.loops)

    def statements(self, count):
        for _ in range(count):
            self.rng.choice(self.statement_forms())()

    def declare(self, name, kind):
        self.variables[name] = kind
        self.mutable.append(name)

    def define(self):
        name, x = self.fresh(), self.expression(self.any_kinds())
        self.write(f"{name} = {x.kernel}", f"{name} = {x.python}")
        self.declare(name, x.kind)

    def update(self):
        if not self.mutable:
            return self.define()
        name = self.rng.choice(self.mutable)
        kind = self.variables[name]
        x = self.cast(self.expression(INTEGERS if kind in INTEGERS else FLOATS, 2), kind)
        op = self.rng.choice("+-")
        if self.rng.random() < 0.3:
            return self.write(f"{name} = {x.kernel}", f"{name} = {x.python}")
        self.write(f"{name} {op}= {x.kernel}", f"{name} = to('{kind}', {name} {op} {x.python})")

    def store_slot(self):
        index, x = self.slot_index(), self.expression(INTEGERS, 2)
        self.write(
            f"slots[{index.kernel}] = {x.kernel}", f"slots[{index.python}] = to('i32', {x.python})"
        )

    def output(self, name=None):
        x = Code(name, name, self.variables[name]) if name else self.expression(self.any_kinds())
        self.rows += 1
        target = f"{'ints' if x.kind in INTEGERS else 'floats'}[{self.rows % ROWS}, gid]"
        kind = "i64" if x.kind in INTEGERS else "f64"
        self.write(f"{target} = {x.kernel}", f"{target} = to('{kind}', {x.python})")

    def branch(self):
        test = self.condition()
        with self.suite(f"if {test.kernel}:", f"if {test.python}:"):
            self.statements(self.rng.randint(1, 3))
        if self.rng.random() < 0.5:
            with self.suite("else:"):
                self.statements(self.rng.randint(1, 2))

    def merge(self):
        name, test, (a, b) = self.fresh(), self.condition(), self.meeting(self.any_kinds(), 2)
        for header, x in (((f"if {test.kernel}:", f"if {test.python}:"), a), (("else:",), b)):
            with self.suite(*header):
                self.write(f"{name} = {x.kernel}", f"{name} = {x.python}")
                self.statements(self.rng.randint(0, 1))
        self.declare(name, a.kind)

    def leave(self):
        test = self.condition()
        exits = ["break", "break", "continue"] * 2 * bool(self.loops) + ["return", "pass"]
        with self.suite(f"if {test.kernel}:", f"if {test.python}:"):
            self.statements(self.rng.randint(0, 1))
            self.write(self.rng.choice(exits))

    @contextmanager
    def loop_body(self):
        self.loops += 1
        yield
        self.statements(self.rng.randint(1, 3))
        self.loops -= 1

    def count(self):
        """A `for` loop, with an accumulator that starts as a literal."""
        counter, total, term = self.fresh(), self.fresh(), self.expression(self.any_kinds(), 1)
        bounds, kind = self.rng.choice(
            [
                ("3", "i32"),
                ("tx % 5", "i32"),
                ("gid, n, 37", "i64"),
                ("bid, 4", "i64"),
                ("tx, 100, 24", "i32"),
                ("ty + 5, 0, -4", "i32"),
                ("m, tx % 16, -3", "i32"),
                ("tx, 70, ty + 31", "i32"),
                ("2147483647 - tx % 7, 2147483647, 3", "i32"),
                ("0, tx % 9 - 4, (bid & 1) * 4 - 2", "i64"),
            ]
        )
        widened = widen(term.kind)
        start = f"lw.{widened}(1)" if is_narrow(term.kind) else 1
        self.write(f"{total} = {start}", f"{total} = to('{widened}', 1)")
        with self.suite(f"for {counter} in range({bounds}):"), self.loop_body():
            self.write(f"{counter} = lw.{kind}({counter})", "pass")
            added = f"to('{widened}', {total} + to('{widened}', {term.python}))"
            self.write(f"{total} += {term.kernel}", f"{total} = {added}")
            self.variables[counter] = kind
        self.declare(total, widened)

    def repeat(self):
        counter, test = self.fresh(), self.condition(1)
        limit = self.rng.choice(["3", "tx % 4", "bid + 1"])
        self.write(f"{counter} = lw.i32(0)", f"{counter} = 0")
        self.variables[counter] = "i32"
        headers = (
            f"while {counter} < {limit} and ({counter} == 0 or {text}):" for text in test[:2]
        )
        with self.suite(*headers), self.loop_body():
            self.write(f"{counter} += 1")

    # Running

    def generate(self, statements=10):
        self.statements(statements)
        for name in self.mutable:
            self.output(name)
        return self

    @property
    def source(self):
        return "\n".join(self.kernel_lines)

    def kernel(self):
        parameters = ", ".join(PARAMETERS).replace(" n, m,", " n: lw.i64, m: lw.i32,")
        return make_kernel(parameters, self.source)

    def arguments(self):
        """Fresh outputs and the same inputs, on every call."""
        rng = np.random.default_rng(self.seed)
        outputs = np.zeros((ROWS, self.threads), np.int64), np.zeros((ROWS, self.threads))
        inputs = []
        for kind in INTEGERS:
            low, high = limits(kind)
            anything = rng.integers(low, high, self.threads, DTYPES[kind], endpoint=True)
            usual = rng.choice(
                np.array([0, 1, 2, 7, 40, high, low, low and -1], DTYPES[kind]), self.threads
            )
            inputs.append(np.where(rng.random(self.threads) < 0.5, anything, usual))
        for kind in FLOATS:
            values = rng.normal(0, 30, self.threads)
            values[rng.integers(0, self.threads, 5)] = np.nan, np.inf, -np.inf, 0, -0.0
            inputs.append(values.astype(DTYPES[kind]))
        return [*outputs, int(rng.choice([48, 77, 128])), int(rng.choice([-3, 0, 16, 21])), *inputs]

    def expected(self):
        """The outputs, by running the Python once per thread."""
        scope = dict(vars(semantics))
        exec("\n".join([f"def thread(gid, {', '.join(PARAMETERS)}):", *self.python_lines]), scope)
        arguments = self.arguments()
        with np.errstate(all="ignore"):
            for gid in range(self.threads):
                scope["thread"](gid, *arguments)
        return arguments[:2]
