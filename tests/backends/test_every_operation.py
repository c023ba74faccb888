"""Every operation, on every dtype, for every target: it compiles, or is clearly refused.

The operations are found by walking their records, so a new one is covered, or fails here until it
is. Machine code is made for each, since an instruction that LLVM cannot select ends the process.
"""

import itertools

import numpy as np
import pytest
from support import DTYPES, make_kernel
from vulkan_support import validate

import lanewise as lw
from lanewise import _dtypes, block
from lanewise._compiler.frontend import current, intrinsic
from lanewise._compiler.ir import Const, Kind, Level, ops
from lanewise._core import back_ends

KINDS = [kind for kind in vars(ops).values() if isinstance(kind, Kind)]
# The kernel below has these in its source.
STRUCTURAL = {ops.IF, ops.LOOP, ops.DECLARE}
# Only libraries and passes make these, and only for a target that names them.
OPTIONAL = {ops.MIN_NAN, ops.MAX_NAN}
OPTIONAL |= {ops.PTX, ops.REDUCE, ops.MATCH, ops.CHECK_INDEX, ops.LANDMARK, ops.PREFETCH, ops.DOT4}
OPTIONAL |= {kind for kind in KINDS if kind.name.startswith("fast_")}
# These mean something only in a product or a ring of tiles, and have their own tests.
OF_TILES = {ops.LOAD_MATRICES, ops.MMA, ops.COOPERATIVE_PRODUCT, ops.TAKE}
OF_TILES |= {kind for kind in KINDS if kind.needs in ("cp_async", "tma")}
HOST_ONLY = {ops.RESULTS}
REFUSED = {"amd": {"print"}}
ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
INTEGER_UPDATES = ("add", "min", "max", "and", "or", "xor")
TARGETS = [
    (name, lanes)
    for name, target in back_ends.TARGETS.items()
    for lanes in target.subgroup_sizes
    if lanes in (target.subgroup_size, 64) and (name, lanes) != ("cpu", 64)
]


def each(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def attributes(kind, dtype, arrays):
    """Every way in which the language uses `kind` on `dtype`."""
    atomic = [a for a in arrays if a.space != "local" and dtype.bits >= 32 >> dtype.is_float]
    updates = ("exchange", *(INTEGER_UPDATES if dtype.is_integer else ["add"]))
    vectors = each(array=arrays[:2], count=[2, 16 // dtype.itemsize])
    return {
        ops.CAST: each(dtype=[x for x in _dtypes.ALL if x is not dtype]),
        ops.BITCAST: each(dtype=[x for x in _dtypes.ALL if x is not dtype]),
        ops.BOUNDED: [{"low": dtype.min, "high": dtype.max}],
        ops.ASSUME_UNIFORM: [{"level": Level.SUBGROUP, "trusted": False}],
        **dict.fromkeys((ops.THREAD_ID, ops.BLOCK_ID, ops.GRID_SIZE), each(axis=range(3))),
        **dict.fromkeys((ops.LOAD, ops.STORE), each(array=arrays, count=[1])),
        **dict.fromkeys((ops.LOAD_VECTOR, ops.STORE_VECTOR), vectors),
        **dict.fromkeys((ops.LOAD_SLICE, ops.STORE_SLICE), each(array=arrays[:1], count=[3])),
        ops.LOOKUP: [{"table": bytes(range(64))}],
        ops.MISALIGNMENT: each(array=arrays[:2]),
        ops.CHECK_INDEX: [{"name": "a", "axis": 0}],
        ops.ATOMIC: each(array=atomic, op=updates, order=["relaxed", "seq_cst"]),
        ops.COMPARE_EXCHANGE: each(array=atomic, order=ORDERS),
        ops.ATOMIC_LOAD: each(array=atomic, order=["relaxed", "acquire", "seq_cst"]),
        ops.ATOMIC_STORE: each(array=atomic, order=["relaxed", "release", "seq_cst"]),
        ops.FENCE: each(order=ORDERS[1:]),
        ops.REDUCE: each(op=INTEGER_UPDATES) * (dtype.bits == 32),
        ops.PRINT: [{"pieces": ("x", "\n")}] * (not dtype._is_narrow_float),  # it widens them
        ops.PTX: [{"text": "mov.u32 $0, 1;", "dtypes": (lw.u32,), "version": ""}],
        ops.TOGETHER: [{"message": "x", "level": Level.BLOCK}] * dtype.is_integer,
        ops.CHOICE: [{"name": "copy", "text": "x", "pieces": ()}],
        ops.ASSERT: [{"message": "x"}],
    }.get(kind, [{}])


EMITTED = set()


@intrinsic
def emit_everything(kinds, a, shared, local, out, i, lane):
    """Each result is stored, so that nothing is dropped as dead."""
    builder, dtype = current().builder, a.dtype
    places = (builder.term(i) + 64 * k for k in itertools.count())

    def load(offset):
        return builder.value(ops.LOAD, (builder.term(i) + offset).value, array=a, count=1)

    x, y, z = map(load, (0, 64, 128))
    flag = builder.value(ops.LT, i, builder.cast(lane, lw.i64))
    plain = [[x], [], [x, y], [x, y, z], [flag, x, y], [lane, *[x, y, z, x] * 2]]
    for kind in (kind for kind in KINDS if kind.name in kinds):
        for attrs in attributes(kind, dtype, [a, shared, local]):
            signatures = plain[:1] if kind is ops.PRINT else plain
            if "array" in attrs:
                counts = {0, 1, 2, attrs.get("count", 0)}
                signatures = [[i, *[x] * count] for count in sorted(counts)]
            elif kind is ops.CHECK_INDEX:
                signatures = [[i, a.shape[0]]]
            elif kind is ops.TOGETHER:
                signatures = [[lane]]
            elif kind is ops.PREFETCH:
                signatures = [[flag, a.address]]
            elif kind in ops.SHUFFLES:
                signatures = [[x, lane], [x, Const(lw.i32, 1)]]
            for operands in signatures:
                try:
                    kind.infer([operand.dtype for operand in operands], attrs)
                except TypeError:  # the front end converts the operands, or refuses them
                    continue
                EMITTED.add(kind.name)
                for result in builder.emit(kind, operands, attrs):
                    word = _dtypes.unsigned(result.dtype.bits) if result.dtype.is_float else None
                    bits = builder.cast(builder.bitcast(result, word or result.dtype), lw.u64)
                    builder.effect(ops.STORE, next(places).value, bits, array=out, count=1)


@lw.kernel
def everything(kinds: lw.Const, a, out, lane: lw.i32):
    i, shared, local = lw.i64(block.thread_id()), lw.shared(128, a.dtype), lw.local(64, a.dtype)
    carried = a[0]
    for k in range(lane):
        if k < i:
            carried = a[k]
    a[i] = carried
    emit_everything(kinds, a, shared, local, out, i, lane)


@pytest.mark.parametrize(("target", "lanes"), TARGETS)
def test_every_operation_compiles_or_is_refused(target, lanes):
    def compile(kinds, dtype):
        arguments = tuple(sorted(kinds)), np.zeros(256, dtype), np.zeros(1, np.uint64), 1
        return everything.compile(target, 64, subgroup_size=lanes)(*arguments)

    record = back_ends.TARGETS[target]
    absent = {kind for kind in OPTIONAL if kind.name not in record.operations}
    refused = REFUSED.get(record.back_end, set())
    kinds = {kind.name for kind in {*KINDS} - STRUCTURAL - HOST_ONLY - OF_TILES - absent} - refused
    EMITTED.clear()
    for dtype in _dtypes.ALL:
        compiled = compile(kinds, dtype.numpy)
        assert compiled.binary
        if target == "vulkan":
            validate(compiled)
    assert kinds == EMITTED
    for name in refused:
        with pytest.raises(lw.CompileError, match=f"(?s)`{name}`.*{target}.*File .*Fix: "):
            compile({name}, np.int32)


@pytest.mark.parametrize("target", back_ends.TARGETS)
def test_what_the_walk_leaves_out_is_refused_or_expanded(target):
    def compile(body, dtype):
        return make_kernel("a", body).compile(target, 64)(np.zeros(64, DTYPES[dtype]))

    for body, dtype, cause in [
        ("atomic.add(a, 0, 1)", "i16", "32- or 64-bit"),
        ("atomic.load(a, 0)", "u8", "32- or 64-bit"),
        ("atomic.xor(a, 0, 1)", "f32", "needs integers"),
        ("atomic.store(lw.local(1, a.dtype), 0, 1)", "i32", "private to its thread"),
        ("a[0] = a[1] & a[2]", "f32", "integer"),
    ]:
        with pytest.raises(lw.CompileError, match=cause) as raised:
            compile(body, dtype)
        assert body in str(raised.value)
    fast = [kind.name for kind in OPTIONAL if kind.name.startswith("fast_")]
    calls = (f"lw.math.{name}(a[1]{', a[2]' * (name == 'fast_div')})" for name in sorted(fast))
    body = f"a[0] = {' + '.join(calls)} + subgroup.reduce(lw.i32(a[3])); atomic.min(a, 4, a[5])"
    assert compile(body, "f32").binary
