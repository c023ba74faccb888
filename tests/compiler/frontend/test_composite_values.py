"""Values with parts keep their form through branches, loops, shuffles and collectives."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import block, subgroup
from lanewise._compiler.frontend import arithmetic, arrays, intrinsic
from lanewise._compiler.frontend.values import Composite

RECORDS = """
from typing import NamedTuple

class Span(NamedTuple):
    start: int
    stop: int

    @property
    def length(self):
        return self.stop - self.start

class Backwards(NamedTuple):
    stop: int
    start: int

class Job(NamedTuple):
    span: Span
    scale: float

SHORT, LONG, TURNED = Span(1, 3), Span(10, 50), Backwards(1, 3)
JOBS = Job(SHORT, 0.5), Job(LONG, 2.0)
"""
THREADS = np.arange(32)
ODD = THREADS % 2 == 1
CHOSEN = "span = LONG if i % 2 else SHORT\n"


def per_thread(body, device="cpu", helpers=RECORDS):
    out = np.zeros(32)
    make_kernel("out", f"i = block.thread_id()\n{body}", helpers).on(device)[1, 32](out)
    return out


@pytest.mark.parametrize(
    "body",
    [
        CHOSEN,
        "span = SHORT\nif i % 2:\n span = LONG\n",
        "span = SHORT\nfor j in range(i % 2):\n span = LONG\n",
        "span = SHORT\nwhile span.stop < 50 * (i % 2):\n span = LONG\n",
        "span = SHORT\nfor j in lw.static(range(2)):\n if j == i % 2:\n  break\n span = LONG\n",
        "span = (JOBS[1] if i % 2 else JOBS[0]).span\n",
        "span = subgroup.shuffle_xor(SHORT if i % 2 else LONG, 1)\n",
    ],
)
def test_a_named_tuple_keeps_its_fields(device, body):
    out = per_thread(body + "out[i] = span.start * 100 + span.stop", device)
    np.testing.assert_array_equal(out, np.where(ODD, 1050, 103))


class Best(NamedTuple):
    score: int
    thread: int


LOW, HIGH = Best(3, 0), Best(8, 1)


@lw.func
def keep_score_add_threads(a, b):
    return max(a.score, b.score), a.thread + b.thread


def test_a_collective_and_its_operator_see_the_fields(device):
    @lw.kernel
    def kernel(out):
        i = block.thread_id()
        own = HIGH if i % 2 else LOW
        total = block.reduce(own, keep_score_add_threads)
        out[0, i], out[1, i] = total.score, total.thread
        out[2, i] = block.broadcast(own, 1).score
        out[3, i] = block.exclusive_scan(own).thread
        out[4, i] = subgroup.sort(own, width=2, descending=True).score

    out = np.zeros((5, 64), np.int64)
    kernel.on(device)[1, 64](out)
    i = np.arange(64)
    wanted = np.broadcast_arrays(8, 32, 8, i // 2, np.where(i % 2, 3, 8))
    np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("other", ["TURNED", "(1, 3)"])
def test_tuples_of_two_classes_meet_as_a_plain_one(other):
    chosen = f"span = SHORT if i % 2 else {other}\n"
    assert (per_thread(chosen + "out[i] = span[1]") == 3).all()
    with pytest.raises(lw.CompileError, match="no attribute `start`"):
        per_thread(chosen + "out[i] = span.start")


def test_a_property_needs_the_whole_tuple_at_compile_time():
    with pytest.raises(lw.CompileError, match=r"(?s)length` is plain Python.*@lw.func"):
        per_thread(CHOSEN + "out[i] = span.length")
    unrolled = "span = SHORT\nfor j in lw.static(range(2)):\n out[i] += span.length\n span = LONG"
    assert (per_thread(unrolled) == 2 + 40).all()


@pytest.mark.parametrize("loop", ["range(2)", "lw.static(range(2))"])
@pytest.mark.parametrize(
    ("factor", "wanted"), [("span.stop", 200 * 3 + 200 * 50), ("len((j, j))", 2 * (400 % 256))]
)
def test_unrolling_changes_no_type_that_comes_from_a_tuple(loop, factor, wanted):
    body = f"span = SHORT\nfor j in {loop}:\n out[i] += lw.u8(200) * {factor}\n span = LONG"
    assert (per_thread(body) == wanted).all()


def test_an_f_string_stays_one_across_a_branch(capfd):
    body = 'text = f"is {i}" if i else f"is {i - 1}"\nif i < 2:\n print(text)'
    per_thread(body)
    assert capfd.readouterr().out == "is -1\nis 1\n"


@pytest.mark.parametrize(
    "use", ["text[0]", "text + text", "-text", "text.size", "text == 1", "not text"]
)
def test_an_f_string_is_only_for_printing(use):
    with pytest.raises(lw.CompileError, match="an f-string of run-time values"):
        per_thread(f'text = f"{{i}}"\nout[i] = {use}')


@dataclass(frozen=True, eq=False)
class Row(Composite):
    """A new kind of value, in one class: a row of a matrix, which `+` moves."""

    matrix: object
    number: object

    def parts(self):
        return (self.number,)

    def rebuilt(self, parts):
        return replace(self, number=parts[0])

    def matches(self, other):
        return self.matrix is other.matrix

    def describe(self):
        return f"a row of `{self.matrix.name}`"

    def attribute(self, name):
        return self.number if name == "number" else super().attribute(name)

    def load(self, index):
        return arrays.load(self.matrix, (self.number, index))

    def store(self, index, value):
        arrays.store(self.matrix, (self.number, index), value)

    def operate(self, op, row, step):
        return replace(row, number=arithmetic.binary(op, row.number, step))


@intrinsic
def row_of(matrix, number):
    return Row(matrix, number)


@lw.func
def later_row(a, b):
    return a if a.number > b.number else b


def test_a_new_kind_of_value_takes_one_class(device):
    @lw.kernel
    def kernel(a, out):
        i = block.thread_id()
        this, other = row_of(a, 0), row_of(a, 1)
        for _ in range(i % 4):
            this, other = other + 2, this
        for k in lw.static(range(2)):
            if i // 4 % 2 == k:
                break
            this += 1
        mine = row_of(out, i)
        mine[0] = this[0]
        mine[1] += subgroup.shuffle_xor(this, 1)[0]
        mine[2] = block.reduce(this, later_row)[0]

    a, out = np.arange(0, 80, 10).reshape(8, 1), np.zeros((32, 3), np.int64)
    kernel.on(device)[1, 32](a, out)
    rows = np.array([0, 3, 2, 5])[THREADS % 4] + THREADS // 4 % 2
    np.testing.assert_array_equal(out.T, np.broadcast_arrays(rows * 10, rows[THREADS ^ 1] * 10, 60))


def test_two_that_do_not_match_cannot_meet():
    @lw.kernel
    def kernel(a, b):
        row = row_of(a, 0) if block.thread_id() else row_of(b, 0)
        row[0] = 1

    with pytest.raises(lw.CompileError, match="a row of `a` on one path and a row of `b` on"):
        kernel[1, 32](np.zeros((1, 1)), np.zeros((1, 1)))
