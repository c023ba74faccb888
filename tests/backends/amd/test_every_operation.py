"""Every operation of the IR, on every dtype that it takes, compiles and links for every target.

An operation that LLVM could not select would end the process here, and not in a user's program.
"""

import itertools
import struct

import numpy as np
import pytest
from backends.amd.toolbox import require_comgr
from random_programs.generator import Generator
from support import DTYPES, make_kernel, unavailable

import lanewise as lw
from lanewise import _dtypes
from lanewise._backends.amd.driver import comgr
from lanewise._compiler.ir import Kind, ops
from lanewise._core import back_ends

KINDS = {name: kind for name, kind in vars(ops).items() if isinstance(kind, Kind)}
HELPERS = (
    "from lanewise._compiler.ir import ops\nfrom lanewise._language.toolkit import primitive\n"
)
ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
# `EF_AMDGPU_MACH` in an ELF header's flags.
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1201": 0x4E}
RELOCATABLE, SHARED_OBJECT, AMDGPU = 1, 3, 224

REST_OF_THE_LANGUAGE = """
i, tile, v = grid.thread_id(), lw.shared((8, 32), a.dtype), lw.local(64, a.dtype)
lw.store(tile, (subgroup.id(), 0), lw.load(a, (0, i + lw.misalignment(a, (0, i))), 16))
block.sync()
for k in range(grid.size(0) + grid.size(1) + grid.size(2)):
    v[k] = tile[subgroup.invocation_id(), lw.assume_uniform(i)]
    if v[i] > 0:
        break
subgroup.sync()
subgroup.mem_fence()
atomic.fence()
assert i >= 0
a[2, i : i + 3] = a[3, i : i + 3] + np.uint8([3, 1, 4, 1, 5, 9, 2, 6] * 8)[i]
a[1, i] = v[i] + a.dtype(subgroup.ballot(i) >> subgroup.all_true(i) + subgroup.any_true(i))
"""
PRODUCT = """
tile = block.load(a, (0, 0), (32, 32))
block.store(a, (0, 0), block.matmul(tile, tile))
"""


def elf_header(binary):
    return (*struct.unpack_from("<HH", binary, 16), binary[48])


def check_links(kernel):
    assert elf_header(kernel.binary) == (RELOCATABLE, AMDGPU, MACHINES[kernel.target])
    require_comgr()
    # comgr 2 predates gfx950. The name serves only bitcode, so another will do for an object file.
    too_new = kernel.target == "gfx950" and comgr.major_version() < 3
    try:
        linked = comgr.link(kernel.binary, "gfx942" if too_new else kernel.target)
    except lw.DeviceError as error:
        if "comgr does not know" in str(error):
            unavailable(str(error))
        raise
    assert elf_header(linked) == (SHARED_OBJECT, AMDGPU, MACHINES[kernel.target])


def accepts(kind, *types, **attrs):
    try:
        kind.infer(types, attrs)
    except (TypeError, KeyError):  # the wrong types, or it needs other attributes
        return False
    return True


def is_absent(kind, native):
    """An instruction that only other targets have, and that nothing expands."""
    return kind.optional and kind.needs not in native and kind not in (ops.VOTE_ALL, ops.VOTE_ANY)


def arithmetic(dtype, native):
    """Each operation that has a NumPy evaluation, on the operands `x`, `y` and `z`."""
    for (name, kind), count in itertools.product(KINDS.items(), (1, 2, 3)):
        plain = (
            kind.evaluate and kind not in (ops.BOUNDED, ops.LOOKUP) and not is_absent(kind, native)
        )
        if plain and accepts(kind, *[dtype] * count):
            yield f"primitive(ops.{name}, {', '.join('xyz'[:count])})"
    yield "primitive(ops.SELECT, x == y, y, z)"
    for other in _dtypes.ALL:
        yield f"lw.{other}(x)"
        if accepts(ops.BITCAST, dtype, dtype=other):
            yield f"primitive(ops.BITCAST, x, dtype=lw.{other})"


def collectives(dtype):
    for name in ("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down", "broadcast"):
        yield from (f"subgroup.{name}(x, {lane})" for lane in ("n", 1, 21))
    if dtype in (lw.i32, lw.u32):
        yield from (
            f"subgroup.reduce(x, '{op}')" for op in ("add", "min", "max", "and", "or", "xor")
        )


def atomics(dtype):
    updates = ["add", "exchange"] + ["min", "max", "and_", "or_", "xor"] * dtype.is_integer
    for array, index in (("a", "i"), ("cells", "i"), ("a", "0")):
        for name, order in zip(updates, itertools.cycle(ORDERS)):
            yield f"atomic.{name}({array}, {index}, x, '{order}')"
        yield from (f"atomic.compare_exchange({array}, {index}, x, y, '{o}')" for o in ORDERS[2:4])
        yield f"atomic.store({array}, {index}, x, 'release') or atomic.load({array}, 1, 'acquire')"


def kernel_for(dtype, target):
    """Scalar and vector instructions are selected apart, so operands are uniform and then not."""
    pure = [*arithmetic(dtype, back_ends.find(*target).operations)]
    shared = [*collectives(dtype), *(atomics(dtype) if dtype.bits >= 32 >> dtype.is_float else ())]
    lines, rows = ["i, cells = block.thread_id(), lw.shared(64, a.dtype)"], itertools.count()
    for start, expressions in (("0", pure), ("i", pure + shared)):
        lines.append(f"x, y, z = a[{start}], a[{start} + 1], a[{start} + 2]")
        lines += [f"keep(out, {next(rows)}, {expression})" for expression in expressions]
    keep = """
@lw.func
def keep(out, row, x):
    if x.dtype.is_float:
        out[row] = lw.bitcast(x, (lw.u8, lw.u16, lw.u32, None, lw.u64)[x.dtype.bits // 16])
    else:
        out[row] = x
"""
    kernel = make_kernel("a, out, n", "\n".join(lines), HELPERS + keep)
    arguments = np.zeros(99, dtype.numpy), np.zeros(999, np.uint64), 1
    return kernel.compile(target[0], 64, subgroup_size=target[1])(*arguments)


def test_every_operation_and_dtype(target):
    name, lanes = target
    rest = make_kernel("a", REST_OF_THE_LANGUAGE, "import numpy as np").compile(
        name, 256, subgroup_size=lanes
    )
    kernels = [rest(np.zeros((2, 99), dtype)) for dtype in (np.uint8, np.float64)]
    kernels += [
        make_kernel("a", PRODUCT).compile(name, 256, subgroup_size=lanes)(np.eye(32, dtype="f2"))
    ]
    kernels += [kernel_for(dtype, target) for dtype in _dtypes.ALL]
    with pytest.raises(lw.CompileError, match="`print` is not available"):
        make_kernel("", "print(1)").compile(name, 64, subgroup_size=lanes)()
    met = {ops.PRINT, ops.RESULTS, ops.CHECK_INDEX}  # the host runs the second; passes, the third
    met |= {ops.LOAD_MATRICES, ops.COOPERATIVE_PRODUCT}  # other vendors' tensor cores have these
    met |= {ops.MMA} if back_ends.find(name, lanes).matrix_unit is None else set()
    for kernel in kernels:
        for function in (kernel._compilation.traced.function, kernel._function):
            met.update(op.kind for op in function.body.walk())
    native = back_ends.find(name, lanes).operations
    assert [x.name for x in KINDS.values() if x not in met and not is_absent(x, native)] == []
    for kernel in kernels:
        check_links(kernel)


@pytest.mark.parametrize(
    ("name", "dtype"), [*zip(MACHINES, ["f16", "f32", "f32", "f64", "bf16"], strict=True)]
)
def test_the_maths_library_needs_no_device_library(name, dtype):
    unary = ["exp", "log", "sin", "tan", "tanh", "erf", "cbrt", "lgamma", "atan", "asinh"]
    terms = [f"math.{f}(x)" for f in unary] + ["x**y", "x % y", "lw.math.fast_sin(x)"]
    body = f"i = grid.thread_id()\nx, y = a[i], a[i + 1]\na[i] = {' + '.join(terms)}"
    kernel = make_kernel("a", body).compile(name, 64)(np.zeros(99, DTYPES[dtype]))
    assert "s_swappc" not in kernel.asm and "private_segment_fixed_size 0" in kernel.asm
    check_links(kernel)


def test_a_random_program(target):
    program = Generator(sum(target[0].encode()) + target[1]).generate()
    compile_for = program.kernel().compile(target[0], program.block, subgroup_size=target[1])
    check_links(compile_for(*program.arguments()))


def test_a_failed_link_gives_the_linkers_message():
    require_comgr()
    with pytest.raises(lw.DeviceError, match=r"(?s)cannot link the code for gfx942.*ld\.lld"):
        comgr.link(b"not an object file", "gfx942")
    with pytest.raises(lw.DeviceError, match="does not know gfx9999"):
        comgr.link(b"anything", "gfx9999")
