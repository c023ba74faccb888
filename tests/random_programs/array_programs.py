"""Random kernels over views and small arrays, which plain Python can also run on NumPy arrays.

Each thread owns a 4 x 8 part of two arguments and of a shared array, and has a local one. All the
numbers are small integers, so every dtype computes them exactly.
"""

import random

THREADS = 8
SHAPES = {"u": (4,), "v": (4,), "w": (4,), "p": (2,), "m": (2, 4), "n": (2, 4)}

PRELUDE = """
import numpy as np
import lanewise as lw
from lanewise import block

TABLE = np.array([3, 1, 4, 1, 5, 9, 2, 6], np.int8)

@lw.func
def bump(a, amount):
    a += amount
    return a[0]

@lw.func
def bump_if(a, b, condition):
    if condition:
        a[1:] = b[:-1]
        return a
    b[0] -= 1
    return a + b

@lw.func
def tail(a):
    return a[2:]
"""
START = """
@lw.kernel
def kernel(x, y, out, scalars):
    t = block.thread_id()
    s = lw.shared((8, 4, 8), x.dtype)[t]
    q = lw.zeros((4, 8), x.dtype)
    g, h = x[t], y[t]
    s[...] = h[::-1]
    k, total = t % 4, x[t, 0, 0]
    u, v, w, p = g[0, :4], h[1, 4:].copy(), np.ones(4, x.dtype), s[:2, 3] + 1
    m, n = g[2:, ::2] * 2, s[1:3, 4:]
"""
END = """
    out[t, 0, :4], out[t, 0, 4:], out[t, 1, :4], out[t, 1, 4:6] = u, v, w, p
    out[t, 2:4, :4], out[t, 2:4, 4:], out[t, 4:8], out[t, 8:] = m, n, s, q
    scalars[t] = total
"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []  # each is from 0 to 2
        self.depth = 0

    def pick(self, *options):
        """One of these texts or functions of none."""
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self, size):
        """An index below `size`: a literal, from either end, or one that is computed."""
        computed = f"({self.pick('k', 't', *self.counters)} + {self.random.randrange(4)}) % {size}"
        return self.pick(str(self.random.randrange(-size, size)), computed)

    def variable(self, shape):
        return self.pick(*(name for name, own in SHAPES.items() if own == shape))

    def in_memory(self, shape):
        a, row, column = self.pick("g", "h", "s", "q"), self.index(4), self.index(8)
        j = self.pick("k", "1", *self.counters)
        if shape == (4,):
            return self.pick(
                f"{a}[{row}, {j}:{j} + 4]",
                f"{a}[:, {column}]",
                f"{a}[{row}][::-2]",
                f"{a}.T[{column}]",
                f"{a}[{row}, -4:]",
                f"{a}.reshape(-1)[{j} * 7:{j} * 7 + 4]",
                f"{a}.reshape(8, 4)[{column}]",
                f"{a}[{row}, {j}:][:4]",
            )
        if shape == (2,):
            return self.pick(f"{a}[1::2, {column}]", f"{a}[{row}][{j}:{j} + 4][::3]")
        return self.pick(
            f"{a}[::2, {j}:{j} + 4]",
            f"{a}[{row}].reshape(2, 4)",
            f"{a}[:, {j}:{j} + 2].T",
            f"{a}[None, -2:, 1::2][0]",
        )

    def of_variable(self, shape):
        """A view of a variable, which may itself be a view or a small array."""
        vector, matrix, literal = self.variable((4,)), self.variable((2, 4)), self.pick("0", "-1")
        if shape == (4,):
            return self.pick(vector, vector, f"{vector}[::-1]", f"{matrix}[{literal}]")
        if shape == (2,):
            return self.pick("p", f"{vector}[1:3]", f"{matrix}.T[{literal}]", f"tail({vector})")
        return self.pick(matrix, matrix, f"{matrix}[::-1]", f"{matrix}[:, ::-1]")

    def place(self, shape):
        return self.random.choice([self.in_memory, self.of_variable, self.of_variable])(shape)

    def scalar(self):
        vector, matrix = self.place((4,)), self.place((2, 4))
        return self.pick(
            str(self.random.randrange(1, 5)),
            "total",
            f"{vector}[{self.index(4)}]",
            f"{matrix}[{self.index(2)}, {self.index(4)}]",
            f"{vector}.{self.pick('max', 'min')}()",
            f"{matrix}.sum() % 7",
            f"{vector} @ {self.place((4,))} % 5",
            f"TABLE[{self.index(8)}]",
        )

    def computed(self, shape, depth=2):
        """A new array."""

        def operand(shape=shape):
            is_deep = depth and self.random.random() < 0.4
            return f"({self.computed(shape, depth - 1)})" if is_deep else self.place(shape)

        options = [
            lambda: f"{operand()} {self.pick('+', '-')} {operand()}",
            lambda: f"{operand()} * {operand()} % 11",
            lambda: f"{self.scalar()} - {operand()}",
            lambda: f"{operand()}.copy()",
            lambda: f"np.maximum({operand()}, {operand()})",
            lambda: (
                f"np.where({operand()} > {operand()}, {operand()}, {self.scalar()}).astype(x.dtype)"
            ),
        ]
        options += {
            (4,): [
                lambda: f"{operand((2, 4))}.max(axis=0)",
                lambda: f"{operand((2,))} @ {operand((2, 4))} % 13",
                lambda: f"{operand()}[[3, 0, 0, 1]]",
                lambda: f"np.concatenate([{operand((2,))}, {operand((2,))}])",
            ],
            (2,): [
                lambda: f"{operand((2, 4))}.min(axis=1)",
                lambda: f"np.array([{self.scalar()}, {self.scalar()}], x.dtype)",
            ],
            (2, 4): [
                lambda: f"{operand((2,))}[:, None] + {operand((4,))}",
                lambda: f"np.stack([{operand((4,))}, {operand((4,))}])",
            ],
        }[shape]
        return f"({self.pick(*options)}).astype(x.dtype)" if depth == 2 else self.pick(*options)

    def value(self, shape):
        return self.random.choice([self.computed, self.place])(shape)

    def condition(self):
        return self.pick(
            f"t % {self.random.randrange(2, 5)} == 1",
            lambda: f"{self.scalar()} > {self.scalar()}",
            lambda: f"({self.place((4,))} > 5).{self.pick('any', 'all')}()",
            *(f"{counter} == 1" for counter in self.counters),
        )

    def assignment(self):
        """Inside a branch or a loop, one in 17 is an alias of a variable, which may be refused."""
        name = self.pick(*SHAPES)
        sources = [self.computed, self.in_memory, self.of_variable]
        (source,) = self.random.choices(sources, [4, 4, 0.5 if self.depth else 4])
        return [f"{name} = {source(SHAPES[name])}"]

    def simple(self):
        shape = self.pick(*SHAPES.values())
        target, op = self.place(shape), self.pick("+=", "-=")
        vector = self.variable((4,))
        return self.pick(
            self.assignment,
            self.assignment,
            lambda: [
                f"{self.variable(shape)} {op} {self.pick(self.scalar, lambda: self.value(shape))}"
            ],
            lambda: [f"{target}[...] = {self.value(shape)}"],
            lambda: [f"{target}[:] {op} {self.value(shape)}"],
            lambda: [f"{self.place((4,))}[{self.index(4)}] {self.pick('=', op)} {self.scalar()}"],
            lambda: [f"{self.variable((2, 4))}[{self.index(2)}] {op} {self.value((4,))}"],
            lambda: [f"total = (total + {self.scalar()}) % 19"],
            lambda: ["{0}, {1} = {1}, {0}".format(*self.random.sample("uvw", 2))],
            lambda: ["g, h = h, g"],
            lambda: [f"total = ({vector} + bump({self.place((4,))}, 2))[1]"],
            lambda: [f"total = bump_if({vector}, {self.place((4,))}, {self.condition()})[2]"],
            lambda: [f"for at, item in enumerate({vector}):", f"    {vector}[3 - at] = item + 1"],
            lambda: [f"for row in {self.place((2, 4))}:", f"    row {op} {self.scalar()}"],
            lambda: [f"f = lambda a: bump({vector}, a)", *self.assignment(), "total = f(1)"],
            lambda: [
                f"rows = [{vector}, {self.place((4,))}]",
                "rows.reverse()",
                f"rows[0] {op} rows[1]",
            ],
        )

    def nested(self, head, counter=None):
        self.depth += 1
        self.counters += [counter] * bool(counter)
        lines = self.statements(self.random.randrange(1, 4))
        if counter and self.random.random() < 0.3:
            jump = [f"if {self.condition()}:", f"    {self.pick('break', 'continue')}"]
            lines = self.pick(jump + lines, lines + jump + self.simple())
        self.depth -= 1
        self.counters = [x for x in self.counters if x != counter]
        return [head, *(f"    {line}" for line in lines)]

    def statement(self):
        kind, j = self.random.random(), f"j{self.depth}"
        if self.depth >= 2 or kind < 0.65:
            return self.simple()
        if kind < 0.85:
            otherwise = self.nested("else:") if self.random.random() < 0.4 else []
            return self.nested(f"if {self.condition()}:") + otherwise
        over = self.pick("range(t % 4)", "range(2)", "lw.static(range(2))")
        return self.nested(f"for {j} in {over}:", j)

    def statements(self, count):
        return [line for _ in range(count) for line in self.statement()]


def generate(seed):
    """The source of a module with a `kernel`."""
    body = "\n".join(f"    {line}" for line in Generator(seed).statements(5))
    return PRELUDE + START + body + END
