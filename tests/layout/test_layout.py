"""Layouts and swizzles as values: their offsets, their notation, and what they refuse."""

import copy
import doctest
import importlib
import pickle
import pkgutil
import random
import subprocess
import sys

import numpy as np
import pytest

import lanewise.layout
from lanewise import LayoutError
from lanewise.layout import Layout, Swizzle, SwizzledLayout, XorMap, compose, parse

NESTED = Layout((4, (2, 3)), (2, (1, 8)))
VALUES = [
    Layout(8, 0),
    Layout((5,), (-3,)),
    NESTED,
    Swizzle(3, 3, 3),
    Swizzle(2, 3, -3),
    XorMap([]),
    XorMap([2, 1, 7]),
    compose(Swizzle(2, 0, 2), NESTED),
    compose(XorMap([2, 1, 7]), NESTED),
]


class Opaque:
    """Stands for a kernel's run-time value: it has arithmetic and nothing else, and counts it."""

    def __init__(self, value, log):
        self.value, self.log = value, log

    def __bool__(self):
        raise AssertionError("a run-time value has no truth")

    def __eq__(self, other):
        raise AssertionError("a run-time value cannot be compared")


def _forward(name):
    def method(self, other):
        self.log.append(name)
        other = other.value if isinstance(other, Opaque) else other
        assert type(other) is int
        return Opaque(getattr(self.value, name)(other), self.log)

    return method


for _name in ["add", "mul", "and", "or", "xor"]:
    setattr(Opaque, f"__{_name}__", _forward(f"__{_name}__"))
    setattr(Opaque, f"__r{_name}__", _forward(f"__r{_name}__"))
for _name in ["sub", "floordiv", "mod", "lshift", "rshift"]:
    setattr(Opaque, f"__{_name}__", _forward(f"__{_name}__"))


def test_every_spelling_of_a_coordinate_agrees():
    for i, (c, b, a) in enumerate(np.ndindex(3, 2, 4)):
        wanted = 2 * a + b + 8 * c
        assert NESTED(i) == NESTED(a, b + 2 * c) == NESTED(a, (b, c)) == wanted
        assert NESTED((a, (b, c))) == NESTED.offsets()[a, b + 2 * c] == wanted


def test_sizes_and_modes():
    assert (NESTED.size(), NESTED.cosize(), NESTED.rank()) == (24, 24, 2)
    assert list(NESTED) == [NESTED[0], NESTED[-1]] == [Layout(4, 2), Layout((2, 3), (1, 8))]
    assert Layout((4, 3), (0, -2)).cosize() == 5


def test_compact_strides():
    assert Layout([2, [3, 4]]).stride == (1, (2, 6))
    assert Layout.row_major((2, 3, 4)).stride == (12, 4, 1)


def test_an_index_past_the_end_continues_the_last_mode():
    assert Layout((2, 2), (1, 7))(5) == 15
    assert Layout((4, 1), (1, 7))(5) == 8


def test_narrow_arrays_do_not_overflow():
    index = np.arange(200, dtype=np.uint8)
    assert Layout(200, 1000)(index).tolist() == list(range(0, 200_000, 1000))
    assert Swizzle(2, 6, -4)(index)[199] == 199 ^ (3 << 10)
    assert type(NESTED(np.int8(23))) is int


@pytest.mark.parametrize("value", VALUES, ids=str)
def test_ints_arrays_and_opaque_values_agree(value):
    wanted = [value(i) for i in range(value.size())]
    assert value(np.arange(value.size())).tolist() == wanted
    assert [value(Opaque(i, [])).value for i in range(value.size())] == wanted


def test_address_code_is_short():
    log = []
    tile = compose(Swizzle(5, 0, 5), Layout((32, 32), (32, 1)))
    assert tile(Opaque(3, log), Opaque(5, log)).value == 96 + (3 ^ 5)
    assert log == ["__mul__", "__add__", "__rshift__", "__and__", "__xor__"]


def test_swizzles_that_others_get_wrong():
    assert Swizzle(0, 4, 0)(123) == 123
    assert [Swizzle(2, 3, -3)(x) for x in (8, 15, 63, 64)] == [72, 79, 255, 64]


def test_every_small_swizzle_follows_its_definition():
    for bits, base, shift in np.ndindex(4, 3, 9):
        shift -= 4
        if abs(shift) < bits:
            continue
        swizzle = Swizzle(bits, base, shift)
        assert swizzle.size() == 2 ** (bits + base + abs(shift))
        assert swizzle == XorMap(swizzle.columns) == swizzle.inverse()
        assert len(swizzle.terms) == (bits > 0)
        for x in range(0, 2 * swizzle.size(), 3):
            field = x // 2 ** (base + max(shift, 0)) % 2**bits
            assert swizzle(x) == x ^ field * 2 ** (base + max(-shift, 0))


def test_xor_maps_are_exactly_the_linear_permutations():
    rng = random.Random(0)
    accepted = 0
    for _ in range(300):
        columns = [rng.randrange(16) for _ in range(4)]
        images = [0]
        for column in columns:
            images += [image ^ column for image in images]
        if len(set(images)) < 16:
            with pytest.raises(LayoutError, match="not independent"):
                XorMap(columns)
            continue
        accepted += 1
        xor, other = XorMap(columns), Swizzle(2, 1, 3)
        for x in range(64):
            assert xor(x) == images[x % 16] + x // 16 * 16
            assert xor.inverse()(xor(x)) == x
            assert compose(xor, other)(x) == xor(other(x))
    assert accepted > 50


def test_a_swizzled_layout_knows_its_true_cosize():
    assert compose(Swizzle(1, 0, 1), Layout(3)).cosize() == 4
    assert compose(Swizzle(1, 0, 1), Layout(2, 3)).cosize() == 3
    assert compose(Swizzle(3, 3, 3), Layout((1 << 20, 1 << 20))).cosize() == 1 << 40


@pytest.mark.parametrize("value", VALUES, ids=str)
def test_values_are_immutable_and_round_trip(value):
    copies = [
        parse(str(value)),
        eval(repr(value), vars(lanewise.layout).copy()),
        pickle.loads(pickle.dumps(value)),
        copy.deepcopy(value),
    ]
    assert {value, *copies} == {value}
    assert {type(each) for each in copies} == {type(value)}
    with pytest.raises(AttributeError):
        value.shape = 1


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("(4,(2,3)):(2,(1,8))", NESTED),
        (" ( _4, (_2, 3) ) : ( _2, (_1, _8) )\n", NESTED),
        ("_8:_-1", Layout(8, -1)),
        ("(8, 0x10,)", Layout((8, 16))),
        ("Swizzle<2,3,-3>{}", Swizzle(2, 3, -3)),
        ("swizzle(3, 4, 3)", Swizzle(3, 4, 3)),
        ("XorMap([2, 1])", XorMap([2, 1])),
        ("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", None),
        ("S<3,3,3> o 0 o (8,64):(64,1)", None),
        ("Sw<3,3,3>∘(8,64):(64,1)", None),
        ("Sw<3,3,3>o(8,64):(64,1)", None),
    ],
)
def test_parse(text, wanted):
    assert parse(text) == (wanted or SwizzledLayout(Swizzle(3, 3, 3), Layout((8, 64), (64, 1))))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Layout((2, 3), (1,)), "do not nest alike"),
        (lambda: Layout((2, 3), 1), "do not nest alike"),
        (lambda: Layout((2, 0)), "extent below 1"),
        (lambda: Layout(()), "empty tuple"),
        (lambda: Layout(2.0), "must be an integer"),
        (lambda: Layout(True), "must be an integer"),
        (lambda: Layout("8:1"), "must be an integer"),
        (lambda: Layout(10**5000), "63 bits"),
        (lambda: Layout((1 << 40, 1 << 40)), "63 bits"),
        (lambda: Layout((1 << 20, 1 << 20)).offsets(), "too many to list"),
        (lambda: NESTED(1, 2, 3), "one index or 2 coordinates"),
        (lambda: NESTED(-1), "negative"),
        (lambda: NESTED(1.5), "must be an integer"),
        (lambda: NESTED(None), "must be an integer"),
        (lambda: NESTED(np.ones(2)), "must be an integer"),
        (lambda: NESTED[2], "no mode 2"),
        (lambda: Swizzle(3, 0, 2), "overlap"),
        (lambda: Swizzle(-1, 0, 2), "negative"),
        (lambda: Swizzle(1, 10**9, 1), "at most 63 bits"),
        (lambda: XorMap([1, 4]), "outside a map of 2 bits"),
        (lambda: XorMap(3), "list of columns"),
        (lambda: XorMap(range(10**12)), "at most 63 bits"),
        (lambda: compose(NESTED, Swizzle(1, 0, 1)), "comes last"),
        (lambda: compose(Swizzle(1, 0, 1), Layout(2, -1)), "negative offsets"),
        (lambda: compose(NESTED, (2, 2, 2)), "3 tilers"),
        (lambda: compose("8:1", NESTED), "takes a Layout"),
        (lambda: parse(""), "expected a number, found the end"),
        (lambda: parse("(4,8:(1,4)"), "expected '\\)', found ':'"),
        (lambda: parse("4:1 x"), "expected the end"),
        (lambda: parse("Sw<3,3>"), "three numbers"),
        (lambda: parse("Sw<3,3,3> o 8 o 64:1"), "offset other than 0"),
        (lambda: parse("(" * 2000), "at most 16 deep"),
        (lambda: parse("1" * 10**6), "at most 4096 characters"),
        (lambda: parse(b"8:1"), "takes a string"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(LayoutError, match=cause):
        make()


@pytest.mark.parametrize("package", ["layout", "banks", "viz"])
def test_docstring_examples(package):
    top = importlib.import_module(f"lanewise.{package}")
    parts = [top] + [
        importlib.import_module(f"{top.__name__}.{part.name}")
        for part in pkgutil.iter_modules(top.__path__)
    ]
    results = [doctest.testmod(part, extraglobs=vars(lanewise.layout)) for part in parts]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_layouts_and_banks_import_no_compiler():
    code = "import sys, lanewise.banks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("lanewise.")}
    assert ours == {"_core", "_dtypes", "_backends", "banks", "layout"}
    assert not [name for name in loaded if name.endswith((".emitter", ".driver"))]
    assert not {"llvmlite", "rich"} & set(loaded)
