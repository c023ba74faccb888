"""A new kind of argument takes one class. The two kinds here are known to nothing else."""

import struct
from typing import NamedTuple

import numpy as np
import pytest
from backends.cuda.mock import Elsewhere
from support import make_kernel

import lanewise as lw
from lanewise._compiler.ir import Const
from lanewise._jit.arguments import parameters
from lanewise._jit.arguments.interface import ArgumentKind
from lanewise._jit.tuning import search
from lanewise._runtime.interface import Executable
from lanewise._runtime.views import Unsupported

BASE = 1 << 40


class RangeKind(ArgumentKind):
    """A `range` is `(start, stop, step)` in the kernel. A step of 1 takes no slot."""

    def takes(self, cls, annotation):
        return cls is range and annotation is None

    def read(self, value, name, annotation, into):
        if value.step < 0:
            raise Unsupported("runs backwards")
        into.slots += [value.start, value.stop] + [value.step] * (value.step != 1)
        return value.step == 1

    def bind(self, has_unit_step, name, binder):
        start, stop = (binder.slot(f"{name}.{end}", lw.i64) for end in ("start", "stop"))
        step = Const(lw.i64, 1) if has_unit_step else binder.slot(f"{name}.step", lw.i64)
        return start, stop, step

    def sizes(self, value, facts):
        return [len(value)]


class Pair(NamedTuple):
    first: object
    second: object


class PairKind(ArgumentKind):
    """A record, whose fields are arguments of any kind."""

    def takes(self, cls, annotation):
        return cls is Pair and annotation is None

    def read(self, value, name, annotation, into):
        return tuple(into.read(x, f"{name}.{field}") for field, x in value._asdict().items())

    def bind(self, facts, name, binder):
        return tuple(map(binder.bind, facts, (f"{name}.{field}" for field in Pair._fields)))


@pytest.fixture(autouse=True)
def _kinds(monkeypatch):
    monkeypatch.setattr(parameters, "KINDS", [RangeKind(), PairKind(), *parameters.KINDS])


@pytest.fixture
def mark():
    body = "i = where[0] + grid.thread_id() * where[2]\nif i < where[1]:\n    a[i] += 1"
    return make_kernel("a, where", body)


@pytest.fixture
def add():
    """It takes `Pair(out, Pair(source, amount))`."""
    body = "out, (source, amount) = p\nout[grid.thread_id()] += source[grid.thread_id()] + amount"
    return make_kernel("p", body)


@pytest.fixture
def searches(monkeypatch):
    """A list with an item for each search. Trials run, and the first configuration wins."""
    resets = {}

    def median_seconds(run, device, repeats, reset):
        run()
        resets[reset] = resets.get(reset, 0) + 1
        return resets[reset] * 2

    monkeypatch.setattr(search, "median_seconds", median_seconds)
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")
    return resets


def marked(size, *ranges):
    return [sum(i in where for where in ranges) for i in range(size)]


def test_it_is_launched_and_specialised_on_its_facts_alone(device, mark):
    a, ranges = np.zeros(20, "i4"), [range(2, 9), range(5, 20), range(1, 18, 4), range(0, 9, 2)]
    for where in ranges:
        mark.on(device)[1, 32](a, where)
    assert a.tolist() == marked(20, *ranges) and len(mark._loaded) == 2


def test_its_refusal_names_the_argument(mark):
    with pytest.raises(lw.LaunchError, match="argument `where` of `kernel` runs backwards"):
        mark[1, 32](np.zeros(4), range(3, 0, -1))


def test_it_is_compiled(mark):
    a = np.zeros(20, "i4")
    entries = [
        mark.compile("sm_90", 32)(a, x).asm.split("{")[0] for x in (range(9), range(0, 9, 2))
    ]
    assert [entry.count(".param") for entry in entries] == [4, 5]


def test_it_is_checked(mark):
    a = np.zeros(20, "i4")
    assert not mark.check()[1, 32](a, range(1, 18, 4)).findings
    assert a.tolist() == marked(20, range(1, 18, 4))
    (finding,) = mark.check()[1, 32](a, range(15, 25)).findings
    assert "bounds" in finding.kind


def test_it_is_tuned_on_its_facts_and_sizes(mark, searches):
    tuned, a = lw.autotune([{"block": 32}, {"block": 64}], grid=1)(mark), np.zeros(40, "i4")
    ranges, counts = [range(9), range(3, 15), range(20), range(0, 18, 2), range(9)], []
    for where in ranges:
        tuned(a, where)
        counts.append(len(searches))
    assert counts == [1, 1, 2, 3, 3] and a.tolist() == marked(40, *ranges)


def test_the_native_launcher_declines_it_and_takes_the_rest(mock_cuda, eager):
    kernel, a = make_kernel("a, x", "pass"), Elsewhere(BASE, (64,), (1,), lw.f32)
    for n in range(1, 5):
        kernel[1, 32](a, n)
    before = mock_cuda.native_launches
    for n in range(1, 5):
        kernel[1, 32](a, range(n, 9))
        assert mock_cuda.launches[-1].slots == (BASE, 64, n, 9)
    assert mock_cuda.native_launches == before > 0


def test_the_native_launcher_declines_a_class_that_it_could_read(mock_cuda, eager, monkeypatch):
    class Doubled(ArgumentKind):
        def takes(self, cls, annotation):
            return cls is int

        def read(self, value, name, annotation, into):
            into.slots.append(2 * value)

        def bind(self, facts, name, binder):
            return binder.slot(name, lw.i64)

    monkeypatch.setattr(parameters, "KINDS", [Doubled(), *parameters.KINDS])
    kernel = make_kernel("x", "pass").on("cuda")
    for value in (0.5, 0.5, 0.5, 3, 3, 3):
        kernel[1, 32](value)
    assert mock_cuda.native_launches == 1 and mock_cuda.launches[-1].slots == (6,)


def test_two_kinds_with_equal_facts_do_not_share_code(monkeypatch):
    class SliceKind(RangeKind):
        def takes(self, cls, annotation):
            return cls is slice

        def bind(self, facts, name, binder):
            return super().bind(facts, name, binder)[::-1]

    monkeypatch.setattr(parameters, "KINDS", [SliceKind(), *parameters.KINDS])
    kernel, out = make_kernel("out, i, x", "out[i] = x[0]"), np.zeros(3, "i8")
    kernel[1, 1](out, 1, range(7, 9))
    kernel[1, 1](out, 2, slice(7, 9, 1))
    assert out.tolist() == [0, 7, 1]


def test_arrays_in_a_record_are_copied_checked_and_guarded(device, add):
    out, source = np.zeros(8, "f4"), np.arange(8, dtype="f4")
    add.on(device)[1, 8](Pair(out, Pair(source, 10)))
    assert not add.check()[1, 8](Pair(out, Pair(source, 0.5))).findings
    assert out.tolist() == [2 * i + 10.5 for i in range(8)]
    out.flags.writeable = False
    with pytest.raises(lw.LaunchError, match=r"writes argument `p\.first`, which is read-only"):
        add[1, 8](Pair(out, Pair(source, 10)))
    with pytest.raises(lw.LaunchError, match=r"`p\.second\.second` of `kernel` is a str"):
        add[1, 8](Pair(out, Pair(source, "1")))


def test_trials_do_not_write_the_arrays_in_a_record(add, searches):
    tuned = lw.autotune([{"block": 8}, {"block": 4}], grid=lambda block: 8 // block)(add)
    out = np.zeros(8, "f4")
    tuned(Pair(out, Pair(np.ones(8, "f4"), 2)))
    assert len(searches) == 1 and out.tolist() == [3] * 8


def test_a_slot_may_be_wider_than_a_word(mock_cuda):
    ptx = b".entry wide(.param .u64 a, .param .align 64 .b8 b[128], .param .u64 c)"
    executable = Executable(ptx, "wide", (1, 1, 1), 0, (), ["q", "128s", "q"], (), (), False)
    launcher = lw.device("cuda")._load(executable)
    launcher((1, 1, 1), [5, struct.pack("16q", *range(100, 116)), 7], [], None)
    assert mock_cuda.launches[0].slots == (5, 100, 7)  # the mock logs the first word of each
    assert launcher.direct is None, "the native launcher must not repeat it"
