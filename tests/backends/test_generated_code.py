"""What the code looks like. None of this needs a GPU."""

import re
from pathlib import Path

import numpy as np
import pytest
from compile_growth import branches, shared_loads
from random_programs.generator import Generator
from support import DTYPES, make_kernel

import lanewise as lw
from lanewise._backends.cuda.targets import TARGETS
from lanewise._tools.cli.kernels import block_sums, transpose

CUDA_TARGETS = [target.name for target in TARGETS]


def aligned(shape, dtype=np.float32):
    memory = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 16, np.uint8)
    return memory[-memory.ctypes.data % 16 :][: len(memory) - 16].view(dtype).reshape(shape)


def compiled(body, dtype=np.float32, target="sm_90", shape=1024):
    kernel = make_kernel("a, out, n", f"i = grid.thread_id()\n{body}")
    return kernel.compile(target, 64)(aligned(shape, dtype), aligned(shape, dtype), 3)


def widths(kernel, array):
    return sorted({access.width for access in kernel.accesses if access.array == array})


@pytest.mark.parametrize(
    ("call", "instruction", "count"),
    [
        ("shuffle_xor(a[i], 1)", "shfl.sync.bfly", 1),
        ("shuffle_up(a[i], 1)", "shfl.sync.up", 1),
        ("shuffle_down(a[i], 1)", "shfl.sync.down", 1),
        ("shuffle(a[i], n)", "shfl.sync.idx", 1),
        ("shuffle(lw.i64(a[i]) * n, n) >> 30", "shfl.sync.idx", 2),
        ("reduce(lw.f32(a[i])) > 0", "shfl.sync.bfly", 5),
        ("reduce(a[i], width=4)", "shfl.sync.bfly", 2),
        ("reduce(a[i])", "redux.sync.add", 1),
        ("reduce_min(a[i])", "redux.sync.min.s32", 1),
        ("reduce_max(lw.u32(a[i]))", "redux.sync.max.u32", 1),
        ("ballot(a[i])", "vote.sync.ballot", 1),
        ("all_true(a[i])", "vote.sync.all", 1),
        ("any_true(a[i])", "vote.sync.any", 1),
        ("sync() or 0", "bar.warp.sync", 1),
        ("mem_fence() or 0", "membar.cta", 1),
    ],
)
def test_cuda_uses_its_native_forms(call, instruction, count):
    assert compiled(f"out[i] = subgroup.{call}", np.int32).asm.count(instruction) == count


def test_redux_is_not_used_before_sm_80():
    asm = compiled("out[i] = subgroup.reduce(a[i])", np.int32, "sm_75").asm
    assert "redux" not in asm and asm.count("shfl.sync.bfly") == 5


def test_the_transpose_is_swizzled_in_4096_bytes_with_32_bit_indices():
    kernel = transpose.compile("sm_90", (32, 8))(aligned((64, 96)), aligned((96, 64)))
    tile = kernel.layouts["tile"]
    assert (kernel.shared_bytes, tile.swizzle) == (4096, lw.Swizzle(5, 0, 5))
    assert (tile.wavefronts, tile.ideal, tile.row_major) == (64, 64, 32 + 32 * 32)
    assert not re.search(r"(setp\.\w+|mul\.lo|mad\.lo)\.[su]64", kernel.asm)
    assert kernel.binary == kernel.asm.encode() and ".entry transpose" in kernel.asm


def test_vectors_are_as_wide_as_alignment_allows():
    proved = compiled("lw.store(out, 4 * i, lw.load(a, 4 * i, 4))")
    assert widths(proved, "a") == widths(proved, "out") == [16]
    assert "ld.global.nc.v4" in proved.asm and "st.global.v4" in proved.asm
    assert widths(compiled("out[i] = sum(lw.load(a, i + n, 4))"), "a") == [4, 8, 16]
    assert widths(compiled("out[i] = sum(lw.load(a, 4 * i, 4))", shape=1023), "a") == [4, 16]
    assert widths(compiled("out[i] = sum(lw.load(a, 32 * i, 32))", np.uint8), "a") == [16]
    assert widths(block_sums.compile("sm_90", 256)(aligned(4096), aligned(4)), "values") == [16]


def test_arrays_that_overlap_do_not_use_the_read_only_path():
    kernel, a = make_kernel("a, b", "a[1] = b[0]"), aligned(8)
    assert ".nc" in kernel.compile("sm_90", 1)(a[:4], a[4:]).asm
    assert ".nc" not in kernel.compile("sm_90", 1)(a[:5], a[4:]).asm


def test_locals_stay_in_registers_under_constant_indices():
    body = "v = lw.local(8, lw.f32)\nfor k in {}:\n    v[k] = a[i + k]\nout[i] = v[{}]"
    constant = compiled(body.format("lw.static(range(8))", 3))
    assert constant.local_bytes == 0 and ".local" not in constant.asm
    assert compiled(body.format("range(8)", "n")).local_bytes == 32


def test_the_cpu_code_is_vector_code():
    kernel = compiled("out[i] = subgroup.reduce(a[i])", target="cpu")
    assert re.search(r"addps|fadd\s+v\d+\.4s|fadd\.4s", kernel.asm) and kernel.binary


@pytest.mark.parametrize(("target", "size"), [("sm_70", None), ("sm_90", 64), ("cpu", 128)])
def test_unknown_targets_are_refused(target, size):
    with pytest.raises(lw.CompileError, match="Fix: use"):
        transpose.compile(target, 32, subgroup_size=size)


@pytest.mark.parametrize("target", CUDA_TARGETS)
def test_nvidia_accepts_the_ptx_for_every_target(ptxas, target):
    body = """
    i, cell = grid.thread_id(), lw.shared(1, lw.f64)
    for a in arrays:
        x = subgroup.sort(a[i], width=2)
        a[i] = a.dtype(max(subgroup.reduce(x, "min", 2), x * x) + lw.bf16(n) / lw.f16(x))
        if a.dtype.bits >= 32:
            a[1] = atomic.add(a, i, x, "seq_cst") + atomic.max(a, i, x, "release")
            atomic.store(a, 0, atomic.exchange(a, 2, atomic.load(a, 3, "acquire")), "seq_cst")
    print(atomic.add(cell, 0, n), block.exclusive_scan(i), subgroup.reduce(lw.i32(i), "xor"))
    """.replace("arrays", ", ".join(DTYPES).replace("bool", "flags"))
    kernel = make_kernel(", ".join(["n", "flags", *list(DTYPES)[1:]]), body)
    ptxas(kernel.compile(target, 64)(0.5, *(aligned(64, dtype) for dtype in DTYPES.values())))


@pytest.mark.parametrize("seed", range(8))
def test_nvidia_accepts_random_programs(ptxas, seed):
    program = Generator(seed).generate()
    target = ("sm_75", "sm_90")[seed % 2]
    ptxas(program.kernel().compile(target, program.block)(*program.arguments()))


def test_a_short_loop_over_a_local_keeps_it_in_registers():
    body = "v = lw.local(8, lw.f32)\nfor k in range(8):\n    v[k] = a[i + k]\nout[i] = v[3]"
    assert compiled(body).local_bytes == 0


def test_unrolled_bounds_tests_get_a_path_without_them():
    body = "for k in (0, 64, 128, 192):\n    if i + k < n:\n        out[i + k] = a[i + k]"
    before, _, after = compiled(body).asm.partition("end of the unguarded path")
    unguarded = before.rpartition("bra")[2]
    assert "vote.sync.all" in before and unguarded.count("ld.global") == 4
    assert (before + after).count("ld.global") == 8
    divergent = "if a[i] > 0:\n" + "".join(f"    {line}\n" for line in body.splitlines())
    assert "vote" not in compiled(divergent).asm


def test_a_prefetch_changes_nothing_and_may_be_out_of_range(device, ptxas):
    kernel = make_kernel(
        "a", "i = block.thread_id()\nlw.prefetch(a, (i - 3, i * 999))\na[0, i] += 1"
    )
    a = np.zeros((2, 32), np.float32)
    kernel.on(device)[1, 32](a)
    assert kernel.check("sm_90")[1, 32](a).ok
    assert (a == [[2], [0]]).all()
    compiled = kernel.compile("sm_90", 32)(a)
    assert "prefetch.global.L2" in compiled.asm
    ptxas(compiled)
    with pytest.raises(lw.CompileError, match="not a global array"):
        make_kernel("", "lw.prefetch(lw.shared(4, lw.f32), 0)").compile("cpu", 32)()


@pytest.mark.parametrize(("header", "barriers"), [("if True:", 1), ("for _ in range(len(a)):", 2)])
def test_a_block_collective_fences_its_scratch_only_in_a_loop(header, barriers):
    kernel = make_kernel("a", f"i = block.thread_id()\n{header}\n    a[i] = block.reduce(a[i])")
    assert kernel.check("sm_90")[1, 64](np.zeros(64, np.int32)).ok
    function = kernel.compile("sm_90", 64)(np.ones(64, np.int32))._compilation.lowered.function
    assert sum(op.kind.name == "block_sync" for op in function.body.walk()) == barriers


def test_python_lines_reach_the_ptx_when_asked_for(monkeypatch, ptxas):
    def compiled():
        helper = "@lw.func\ndef square(x):\n    return x * x"
        kernel = make_kernel(
            "a", "x = square(a[block.thread_id()])\na[0] = subgroup.reduce(x)", helper
        )
        return kernel.compile("sm_90", 32)(np.zeros(32, np.float32)), kernel.__wrapped__.__code__

    assert ".loc" not in compiled()[0].asm
    monkeypatch.setenv("LANEWISE_LINE_INFO", "1")
    result, code = compiled()
    ptxas(result)
    assert re.search(rf'\.file\s+1 "{re.escape(code.co_filename)}"', result.asm)
    source = Path(code.co_filename).read_text().splitlines()
    for instruction, text in [("ld.global", "x = square"), ("mul", "x * x"), ("shfl", "reduce(x)")]:
        before = result.asm[: re.search(rf"\t{instruction}\S*[fb]32", result.asm).start()]
        assert text in source[int(re.findall(r"\.loc\s+1 (\d+)", before)[-1]) - 1]


def test_a_while_loop_keeps_one_copy_of_its_variables():
    body = """
x = tuple(a[16 * i + k] for k in range(16))
run = 1
while run < n:
    gap = run
    while gap:
        x = tuple(p * q for p, q in zip(x, subgroup.shuffle_xor(x[::-1], gap)))
        gap //= 2
    run *= 2
out[i] = sum(x)
"""
    ptx = compiled(body, np.int32).asm
    assert ptx.count("shfl.sync") == 16
    assert ptx.count("mov.b32") < 8


def test_hundreds_of_branches_keep_their_loads_and_assemble(ptxas):
    compiled = branches.compile("sm_90", 64)(np.zeros(4096, np.int32), 250)
    assert compiled.asm.count("ld.global") == 251
    assert compiled.asm.count("begin inline asm") == 250 // 32
    ptxas(compiled)


def test_a_long_sum_takes_one_addition_for_each_term(ptxas):
    compiled = shared_loads.compile("sm_90", 64)(np.zeros(4096, np.int32), 150)
    assert "freeze" in compiled._module.text
    assert compiled.asm.count("ld.shared") == 150
    assert compiled.asm.count("add.s32") == 149
    ptxas(compiled)


def test_hundreds_of_shared_loads_assemble(ptxas):
    compiled = shared_loads.compile("sm_90", 64)(np.zeros(4096, np.int32), 420)
    assert compiled.asm.count("begin inline asm") == 420 // 32
    assert compiled.asm.count("ld.shared") == 420
    ptxas(compiled)


def test_code_with_such_cuts_is_right_on_a_gpu(cuda):
    start = np.random.default_rng(0).integers(0, 500, 4096, np.int32)
    a, threads = start.copy(), np.arange(1024)
    shared_loads.on(cuda)[1, 1024](a, 420)
    np.testing.assert_array_equal(a[:1024], sum(start[threads ^ k] for k in range(420)))
    a, x = start.copy(), start[0]
    branches.on(cuda)[1, 1](a, 250)
    for k in range(250):
        x ^= start[k + 1] if x > k else 0
    assert a[0] == x
