"""What a kernel reads from the host is watched, so a launch never runs code for an old value."""

import collections
import dataclasses
import enum
import fractions
import sys
import types
import typing

import numpy as np
import pytest
from support import load_module, make_kernel, needs

import lanewise as lw
from lanewise._compiler.frontend import Context

CLASSES = """
import collections, dataclasses, decimal, enum, fractions, os, types, typing
STATE = {"k": 1}

class Live:
    def __float__(self): return float(STATE["k"])
    def __index__(self): return STATE["k"]
    def __len__(self): return STATE["k"] - 1
    def __getitem__(self, index): return STATE["k"] + index
    def __contains__(self, item): return item == STATE["k"]
    def __neg__(self): return -STATE["k"]
    def __rmul__(self, other): return other * STATE["k"]
    def __lt__(self, other): return STATE["k"] < other
    def __str__(self): return "x" * STATE["k"]
    __repr__ = __str__

class Size(typing.NamedTuple):
    side: int
    @property
    def scaled(self): return self.side * STATE["k"]
    def times(self, factor=1): return self.side * factor * STATE["k"]

class Labelled(Size):
    label = 0

class Truthy(typing.NamedTuple):
    side: int
    def __bool__(self): return STATE["k"] > 1

class Scaled(int):
    def __mul__(self, other): return int(self) * other * STATE["k"]

class Level(enum.IntEnum):
    LOW = 3
    @property
    def scaled(self): return self * STATE["k"]
    def __str__(self): return "x" * STATE["k"]

@dataclasses.dataclass
class Mode:
    level: int

@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: float
    extra: object = dataclasses.field(default=0, compare=False)

def distance(x): return abs(x - STATE["k"])
"""
STEP = "STATE['k'] = 2"

# How X is made, what is computed from it, and what then changes the result.
CHANGES = [
    ("{1}", "2 in X", "X.add(2)"),
    ("{1}", "sum(X)", "X.add(2)"),
    ("{1}", "len(X | X)", "X.add(2)"),
    ("collections.deque([4])", "X[-1] + len(X)", "X.append(7)"),
    ("types.MappingProxyType(STATE)", "X['k']", STEP),
    ("collections.ChainMap({}, STATE)", "X.get('k', 0)", STEP),
    ("{'a': 1}", "X.get('b', 5)", "X['b'] = 6"),
    ("{'a': 1}", "sum(X.values())", "X['b'] = 6"),
    ("{'a': [1, [2]]}", "X['a'][1][0]", "X['a'][1][0] = 3"),
    ("{'b': 1, 'a': 2}", "X[sorted(X)[0]]", "X['A'] = 3"),
    ("bytearray(b'a')", "X[0]", "X[0] = 1"),
    ("[[1], [2, 3]]", "len(X[0])", "X[0].append(X[1].pop(0))"),
    ("[0.0]", "math.copysign(1, X[0])", "X[0] = -0.0"),
    ("[1]", "len(str(X[0]))", "X[0] = 1.0"),
    ("(1, [2])", "X[1][0]", "X[1][0] = 3"),
    ("[0] * 100_000", "X[99_999] + len(X)", "X[-1] = 3"),
    ("[[0, k] for k in range(5000)]", "X[17][0]", "X[17][0] = 3"),
    ("[[0, k] for k in range(5000)]", "tuple(X)[17][0]", "X[17][0] = 3"),
    ("[1]; X.append(X)", "X[1][1][0]", "X[0] = 3"),
    ("Live()", "float(X)", STEP),
    ("Live()", "math.sqrt(X)", STEP),
    ("Live()", "len(range(X))", STEP),
    ("Live()", "(5, 6, 7)[X]", STEP),
    ("Live()", "len((5, 6, 7)[:X])", STEP),
    ("Live()", "3 if X else 4", STEP),
    ("Live()", "not X", STEP),
    ("Live()", "X[3]", STEP),
    ("Live()", "2 in X", STEP),
    ("Live()", "-X", STEP),
    ("Live()", "3 * X", STEP),
    ("Live()", "(X,) < (2,)", STEP),
    ("Live()", "len(f'{X}')", STEP),
    ("Live()", "len(f'{X!r}')", STEP),
    ("Live()", "len('%s' % (X,))", STEP),
    ("Size(3)", "X.scaled", STEP),
    ("Size(3)", "X.times(factor=2)", STEP),
    ("Size(3)", "int('{0.scaled}'.format(X))", STEP),
    ("Labelled([3]); X.label = 1", "X.label", "X.label = 2"),
    ("Truthy(3)", "X.side if X else 0", STEP),
    ("Scaled(3)", "X * 2", STEP),
    ("Level.LOW", "X.scaled", STEP),
    ("Level.LOW", "len(str(X))", STEP),
    ("Mode(1), Mode(1)", "X[0] == X[1]", "X[1].level = 2"),
    ("Mode(1), Mode(1)", "X[:1] == X[1:]", "X[1].level = 2"),
    ("Frozen(1, [1])", "X.extra[0]", "X.extra[0] = 2"),
    ("Mode", "X.default", "Mode.default = 2"),
    ("distance", "sorted((1, 2), key=X)[0]", STEP),
    ("lw.func(distance); X.scale = 1", "X.scale", "X.scale = 2"),
]


def first(kernel, *args):
    out = np.zeros(1)
    kernel[1, 1](out, *args)
    return out[0]


@pytest.fixture
def compiles(monkeypatch):
    """Gains an item each time that a launch runs the front end."""
    first(make_kernel("out", "pass"))  # a process's first launch also measures the device
    runs, run = [], Context.run
    monkeypatch.setattr(Context, "run", lambda *args: runs.append(1) or run(*args))
    return runs


@pytest.mark.parametrize("route", ["global", "argument", "default"])
@pytest.mark.parametrize(("made", "expression", "change"), CHANGES)
def test_a_launch_gives_what_python_does_now(made, expression, change, route, compiles):
    parameters = {"global": "", "argument": "X", "default": "X=X"}[route]
    module = load_module(
        f"{CLASSES}\nMode.default = 1\nX = {made}\n"
        f"@lw.func\ndef compute({parameters}):\n    return {expression}\n"
        "@lw.kernel\ndef kernel(out, args: lw.Const):\n    out[0] = compute(*args)\n"
    )
    args = (module.X,) if route == "argument" else ()
    before = float(module.compute.__wrapped__(*args))
    assert [first(module.kernel, args) for _ in range(2)] == [before] * 2
    assert len(compiles) == 1
    exec(change, vars(module))
    after = float(module.compute.__wrapped__(*args))
    assert after != before
    assert first(module.kernel, args) == after


def test_the_environment_modules_built_ins_and_defaults_are_watched(monkeypatch):
    module = load_module(
        """
        import os
        @lw.func
        def helper(a=1, *, b=2):
            return a + b
        @lw.kernel
        def kernel(out):
            size = int(os.environ.get("TEST_SIZE", "0")) + ("TEST_SIZE" in os.environ)
            out[0] = size + math.tau // 1 + helper() + divmod(7, 7)[0]
        """
    )
    results = [first(module.kernel)]
    monkeypatch.setenv("TEST_SIZE", "9")
    results.append(first(module.kernel))
    monkeypatch.setattr("math.tau", 16.0)
    results.append(first(module.kernel))
    module.helper.__wrapped__.__defaults__ = (11,)
    results.append(first(module.kernel))
    module.helper.__wrapped__.__kwdefaults__["b"] = 12
    results.append(first(module.kernel))
    assert results == [10, 20, 30, 40, 50]


def test_printed_objects_are_watched(capfd):
    module = load_module(f"{CLASSES}\nX = Live()\n@lw.kernel\ndef kernel(out):\n    print(X, (X,))")
    first(module.kernel)
    module.STATE["k"] = 2
    first(module.kernel)
    assert capfd.readouterr().out == "x (x,)\nxx (xx,)\n"


def test_a_value_that_has_gone_is_an_error_at_its_line():
    module = load_module("X = {'a': 1}\n@lw.kernel\ndef kernel(out):\n    out[0] = X['a']")
    assert first(module.kernel) == 1
    module.X.clear()
    with pytest.raises(lw.CompileError, match=r"(?s)KeyError.*X\['a'\]"):
        first(module.kernel)


@pytest.mark.parametrize(
    ("made", "expression", "named"),
    [
        ("iter([1])", "1 in X", "list_iterator"),
        ("{1}", "X.pop()", "`pop`"),
        ("[__import__('ctypes').pythonapi]", "X[0].Py_IsInitialized()", "`Py_IsInitialized`"),
        ("{'a': 1}", "X.pop('a')", "`pop`"),
        ("Scaled(3)", "X * out[0]", "expected a number, not 3"),
    ],
)
def test_what_cannot_be_watched_is_refused_and_left_alone(made, expression, named):
    module = load_module(
        f"{CLASSES}\nX = {made}\n@lw.kernel\ndef kernel(out):\n    out[0] = {expression}"
    )
    with pytest.raises(lw.CompileError, match=named):
        first(module.kernel)
    assert isinstance(module.X, int) or len(list(module.X)) == 1


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: object
    hidden: object = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    scale: object


class AllAlike:
    def __init__(self, scale):
        self.scale = scale

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class Pair(typing.NamedTuple):
    scale: object


EQUAL = [
    (Settings, "X.scale"),
    (Slotted, "X.scale"),
    (AllAlike, "X.scale"),
    (Pair, "X.scale"),
    (lambda x: Settings(0, x), "X.hidden"),
    (lambda x: Settings((Settings(x),)), "X.scale[0].scale"),
    (lambda x: types.SimpleNamespace(scale=x), "X.scale"),
    (lambda x: frozenset([x]), "tuple(X)[0]"),
    (lambda x: {x: 0}, "tuple(X)[0]"),
    (lambda x: collections.OrderedDict(a=x), "X['a']"),
    (lambda x: [0] * 1000 + [x], "X[-1]"),
    (lambda x: (Settings(0),) * 200 + (Settings(x),), "X[-1].scale"),
]


@pytest.mark.parametrize(("make", "expression"), EQUAL)
def test_equal_objects_that_hold_different_things_do_not_share_code(make, expression):
    body = f"(out):\n    out[0] = len(repr({expression}))\n"
    as_argument = body.replace("(out)", "(out, X: lw.Const)")
    module = load_module(f"@lw.kernel\ndef reads{body}@lw.kernel\ndef takes{as_argument}")
    for number in (1, 1.0, True, 0.0, -0.0):
        module.X = make(number)
        assert first(module.reads) == first(module.takes, make(number)) == len(repr(number))


def test_a_tuple_of_numpy_scalars_is_searched_by_value():
    kernel = make_kernel("out, sizes: lw.Const", "out[0] = sizes.count(3)")
    assert first(kernel, (np.int32(3), np.float32(3), 4)) == 2


def test_a_record_may_hold_arrays_that_the_kernel_leaves_alone(compiles):
    torch = needs("torch")
    kernel, held = make_kernel("out, c: lw.Const", "out[0] = c.hidden"), (np.ones(3), torch.ones(3))
    assert [first(kernel, Settings(held, hidden)) for hidden in (1, 1, 2)] == [1, 1, 2]
    assert len(compiles) == 2


def test_swizzles_that_are_equal_keep_their_own_fields():
    kernel = make_kernel("out, s: lw.Const", "out[0] = s.base")
    assert [first(kernel, lw.Swizzle(0, base, 2 - base)) for base in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Settings(2.5, [1]),
        lambda: Slotted(2.5),
        lambda: Pair(np.float32(2.5)),
        lambda: fractions.Fraction(1, 3),
        lambda: {"a": [1.5] * 300},
        lambda: np.dtype("f4"),
        lambda: lw.Layout((2, 3)),
    ],
)
def test_a_new_object_that_holds_the_same_shares_code(make, compiles):
    kernel = make_kernel("out, c: lw.Const", "out[0] = c is not None")
    assert [first(kernel, make()) for _ in range(3)] == [1, 1, 1]
    assert len(compiles) == 1


def test_a_shared_compile_does_not_follow_the_first_object():
    kernel = make_kernel("out, c: lw.Const", "out[0] = c['a']")
    original = {"a": 1}
    assert first(kernel, original) == 1
    original["a"] = 2
    assert [first(kernel, x) for x in ({"a": 1}, original, {"a": 1})] == [1, 2, 1]


def python_lines(function, *args):
    """How many lines of Python a call runs."""
    lines = collections.Counter()

    def count(frame, event, arg):
        lines[event] += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        function(*args)
    finally:
        sys.settrace(previous)
    return lines["line"]


@pytest.mark.parametrize("as_argument", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: [k / 2 for k in range(n)],
        lambda n: tuple(np.arange(n, dtype=np.float32)),
        lambda n: [[[0.5] * 10] * 10 for _ in range(n // 100)],
        lambda n: {k: (k, [k]) for k in range(n)},
        lambda n: tuple(map(Settings, range(n))),
    ],
)
def test_a_launch_does_not_walk_a_large_constant(make, as_argument):
    parameter = ", X: lw.Const" if as_argument else ""
    module = load_module(f"@lw.kernel\ndef kernel(out{parameter}):\n    out[0] = X[1] is None")
    module.X = make(10_000)
    args = (module.X,) * as_argument
    first(module.kernel, *args)
    assert python_lines(first, module.kernel, *args) < 1000


def test_a_changed_item_of_a_large_argument_is_seen():
    kernel = make_kernel("out, table: lw.Const", "out[0] = len(repr(table[150][1]))")
    table = [[k, 1] for k in range(200)]
    assert first(kernel, table) == 1
    table[150][1] = 1.0
    assert first(kernel, table) == 3


def test_a_tuned_kernel_follows_its_settings_and_globals():
    module = load_module(
        """
        WEIGHTS, LIMITS = [1], {"block": 1}
        @lw.autotune([{"block": n, "weights": WEIGHTS} for n in (1, 2)], grid=1)
        @lw.kernel
        def tuned(out, weights: lw.Const):
            assert lw.static(block.size() == LIMITS["block"] + len(weights) - 1)
            out[0] = weights[0] * block.size()
        """
    )
    out, results = np.zeros(1), []
    for change in ("pass", "WEIGHTS[0] = 5", "LIMITS['block'] = 2", "LIMITS['block'] = 1"):
        exec(change, vars(module))
        module.tuned(out)
        results.append(out[0])
    module.WEIGHTS.append(0)
    module.tuned(out)
    assert [*results, out[0]] == [1, 5, 10, 5, 10]


class Joint(enum.IntEnum):
    FIXED = 0
    FREE = 1


class Axis(enum.IntEnum):
    Y = 1


class Flags(enum.IntFlag):
    A = 1
    B = 4


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Colour(enum.Enum):
    RED = (1, 0.5)
    BLUE = (2, 0.25)


class Order(enum.StrEnum):
    RELAXED = "relaxed"


class Rate(float, enum.Enum):
    HALF = 0.5


@pytest.mark.parametrize(
    "expression",
    [
        "Joint.FREE.value + len(Joint.FIXED.name)",
        "(Joint.FREE is Axis.Y) + 2 * (Joint.FREE is Joint.FREE) + 4 * (Joint.FREE == Axis.Y)",
        "(member is Joint.FREE) + 2 * (member is not Axis.Y) + 4 * member.value",
        "Joint['FREE'] is member",
        "sum(joint.value + 1 for joint in Joint) + len(Joint)",
        "255 & ~Flags.A",
        "(Flags.A | Flags.B).value + 8 * (Flags.B in Flags.A | Flags.B)",
        "x & ~Flags.A",
        "(x | Flags.B) * Joint.FREE + (x > Axis.Y) - (Flags.B << Axis.Y) + (x >> Axis.Y)",
        "Flags.B if x > 0 else Joint.FIXED",
        "sum(k for k in range(Flags.B)) + (10, 20)[member] + min(x, Flags.B)",
        "(1 if Access.READ & Access.WRITE else 2) + (~Access.READ is Access.WRITE)",
        "Colour.BLUE.value[1] + (Colour.RED is Colour.RED) + 2 * (Colour.RED == Colour.BLUE)",
        "(Order.RELAXED == 'relaxed') + len(Order.RELAXED.name)",
        "x * Rate.HALF + Rate.HALF.value",
        "x in (Joint.FREE, Flags.B)",
        "BY_JOINT[member]",
        "(Colour.RED, Colour.BLUE).index(Colour.BLUE) + 2 * (Colour.RED in (1, Colour.RED))",
    ],
)
def test_enums_mean_what_they_do_in_python(expression):
    module = load_module(
        f"@lw.func\ndef compute(x, member):\n    return {expression}\n"
        "@lw.kernel\ndef kernel(out, x, member: lw.Const):\n    out[0] = compute(x, member)\n"
    )
    classes = Joint, Axis, Flags, Access, Colour, Order, Rate
    vars(module).update({kind.__name__: kind for kind in classes}, BY_JOINT={Joint.FREE: 9})
    assert first(module.kernel, 255, Joint.FREE) == module.compute.__wrapped__(255, Joint.FREE)


def test_enums_serve_as_sizes_indices_bounds_and_orders(device):
    @lw.kernel
    def kernel(out):
        scratch = lw.local(Flags.B, lw.i32)
        for k in range(Joint.FIXED, Flags.B, Joint.FREE):
            scratch[k] = lw.u8(Flags.B) + k
        out[Joint.FIXED] = Flags.B
        lw.atomic.add(out, Joint.FREE, scratch[Axis.Y], order=Order.RELAXED)

    out = np.zeros(2, np.int32)
    kernel.on(device)[1, 1](out)
    assert out.tolist() == [4, 5]
