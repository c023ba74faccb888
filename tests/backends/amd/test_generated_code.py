"""What the ISA looks like, and what is refused. None of this needs ROCm."""

import re

import numpy as np
import pytest
from backends.amd.toolbox import label
from support import make_kernel

import lanewise as lw
from lanewise import banks, block
from lanewise._tools.cli.kernels import transpose

CDNA, RDNA32, RDNA64 = ("gfx942", 64), ("gfx1100", 32), ("gfx1100", 64)
CROSS_LANE = r"ds_bpermute|ds_swizzle|permlanex16|permlane64|readlane"
CROSS_LANE += r"|quad_perm|wave_sh[lr]|row_(?!mask)\w+"  # DPP


def aligned(shape, dtype=np.float32):
    memory = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 16, np.uint8)
    return memory[-memory.ctypes.data % 16 :][: len(memory) - 16].view(dtype).reshape(shape)


def compiled(body, target, dtype=np.int32, threads=256):
    kernel, (name, lanes) = make_kernel("a, out, n", f"i = grid.thread_id()\n{body}"), target
    arguments = aligned(1024, dtype), aligned(1024, dtype), 3
    return kernel.compile(name, threads, subgroup_size=lanes)(*arguments)


def llvm_ir(kernel):
    return kernel._compilation.module.text


@pytest.mark.parametrize(
    ("target", "call", "instructions"),
    [
        (CDNA, "shuffle(a[i], out[i])", "ds_bpermute"),
        (RDNA32, "shuffle(a[i], out[i])", "ds_bpermute"),
        (RDNA64, "shuffle(a[i], out[i])", "ds_bpermute ds_bpermute permlane64"),
        (RDNA64, "shuffle_down(a[i], n)", "ds_bpermute ds_bpermute permlane64"),
        (CDNA, "shuffle(lw.i64(a[i]) * a[i + 1], out[i]) >> 30", "ds_bpermute ds_bpermute"),
        (CDNA, "shuffle_xor(a[i], 1)", "quad_perm"),
        (CDNA, "shuffle_xor(a[i], 4)", "quad_perm row_half_mirror"),
        (CDNA, "shuffle_xor(a[i], 8)", "row_ror"),
        (CDNA, "shuffle_xor(a[i], 16)", "ds_swizzle"),
        (CDNA, "shuffle_xor(a[i], 32)", "ds_bpermute"),
        (RDNA32, "shuffle_xor(a[i], 4)", "row_xmask"),
        (RDNA32, "shuffle_xor(a[i], 21)", "permlanex16"),
        (RDNA64, "shuffle_xor(a[i], 32)", "permlane64"),
        (CDNA, "shuffle_up(a[i], 1)", "wave_shr"),
        (CDNA, "shuffle_up(a[i], 2)", "ds_bpermute"),
        (RDNA32, "shuffle_down(a[i], 2)", "permlanex16 quad_perm row_shl"),
        (CDNA, "broadcast(a[i], n)", "readlane"),
        (RDNA32, "reduce(a[i])", "quad_perm quad_perm readlane readlane row_xmask row_xmask"),
    ],
    ids=lambda x: x if isinstance(x, str) else label(x),
)
def test_each_shuffle_takes_its_cheapest_form(target, call, instructions):
    asm = compiled(f"out[i] = subgroup.{call}", target).asm
    assert sorted(re.findall(CROSS_LANE, asm)) == instructions.split()


@pytest.mark.parametrize("call", ["ballot(a[i])", "ballot_first_n(a[i], 32)", "any_true(a[i])"])
def test_every_ballot_is_the_64_bit_one(target, call):
    kernel = compiled(f"out[i] = subgroup.{call}", target)
    assert re.findall(r"call .*@llvm.amdgcn.(ballot\.\w+)", llvm_ir(kernel)) == ["ballot.i64"]
    assert "v_cmp_" in kernel.asm


@pytest.mark.parametrize(
    ("call", "steps"),
    [
        ("subgroup.mem_fence()", ["workgroup seq_cst"]),
        ("subgroup.sync()", ["workgroup seq_cst", "wave.barrier", "workgroup acquire"]),
        ("block.sync()", ["workgroup release", "s.barrier", "workgroup acquire"]),
        ("atomic.fence('release')", ["agent release"]),
    ],
)
def test_barriers_and_fences(target, call, steps):
    kernel = compiled(f"out[i] = 1\n{call}\na[i] = out[i ^ 1]", target)
    found = re.findall(
        r'fence syncscope\("(\w+)"\) (\w+)|call void @llvm.amdgcn.([\w.]+)', llvm_ir(kernel)
    )
    assert [" ".join(filter(None, parts)) for parts in found] == steps
    assert ("s_barrier" in kernel.asm) == ("s.barrier" in steps)


def test_the_descriptor_fixes_the_wave_size_and_keeps_subnormals(target):
    asm = compiled("out[i] = a[i] / out[i]", target, np.float32).asm
    assert re.search(rf"\.wavefront_size: +{target[1]}\n", asm)
    assert re.findall(r"float_denorm_mode_\w+ (\d)", asm) == ["3", "3"]
    assert "v_div_fixup_f32" in asm  # the last step of a correctly rounded division


@pytest.mark.parametrize(("name", "opcode"), {"exp2": "exp", "log2": "log", "rsqrt": "rsq"}.items())
def test_fast_functions_are_one_instruction(name, opcode):
    asm = compiled(f"out[i] = lw.math.fast_{name}(a[i])", CDNA, np.float32).asm
    assert re.findall(r"v_(\w+)_f32", asm) == [opcode]


@pytest.mark.parametrize(
    ("dtype", "divisor"), [("u4", "(out[i] & 255)"), ("u8", "(out[i] & 255)"), ("u8", "3")]
)
def test_24_bit_integers_are_not_divided_as_floats(dtype, divisor):
    asm = compiled(f"out[i] = (a[i] & 0xFFFFFF) // {divisor}", CDNA, dtype).asm
    assert "v_mul_hi_u32" in asm and "v_trunc_f32" not in asm


def test_a_product_rounded_to_f16_gets_no_addend(target):
    asm = compiled("out[i] = lw.f32(a[i]) * lw.f32(n)", target, np.float16).asm
    assert "v_mul_f32" in asm and "v_fma_mix" not in asm


def test_a_float_atomic_adds_each_lane_by_itself():
    asm = compiled("out[i] = atomic.add(out, 0, a[i])", CDNA, np.float32).asm
    assert "global_atomic_add_f32" in asm and "v_add_f32" not in asm


def test_the_transpose_is_swizzled_with_no_padding(target):
    name, lanes = target
    kernel = transpose.compile(name, (32, 8), subgroup_size=lanes)(*[aligned((64, 64))] * 2)
    tile = kernel.layouts["tile"]
    assert tile.wavefronts == tile.ideal < tile.row_major
    assert kernel.shared_bytes == 4096 and "group_segment_fixed_size 4096" in kernel.asm


@lw.func
def two_patterns(i):
    """Where thread `i` reads 16 bytes: down the columns, and then in 4×4 groups of threads."""
    return (i % 16, i // 16 * 4), (i % 4 + i // 16 * 4, i // 4 % 4 * 4)


@lw.kernel
def read_twice(out):
    tile, i = lw.shared((16, 16), lw.f32), block.thread_id()
    first, second = two_patterns(i)
    out[i] = sum(lw.load(tile, first, 4)) + sum(lw.load(tile, second, 4))


def test_the_swizzle_of_16_byte_reads_follows_each_targets_phases():
    ideal = {"sm_90": 16, "gfx942": 16, "gfx950": 8, "gfx1100": 16, "gfx1201": 16}
    same_phases = [{"sm_90", "gfx1201"}, {"gfx942", "gfx1100"}, {"gfx950"}]

    def passes(tile, name):
        places = [two_patterns.__wrapped__(i) for i in range(64)]
        addresses = np.array([[4 * tile.offset(at) for at in pair] for pair in places])
        waves = addresses.T.reshape(-1, banks.subgroup_size(name)).tolist()
        return sum(banks.wavefronts(wave, 16, "load", name) for wave in waves)

    for chosen_for in ideal:
        tile = read_twice.compile(chosen_for, 64)(aligned(64)).layouts["tile"]
        free_of_conflicts = {name for name in ideal if passes(tile, name) == ideal[name]}
        assert chosen_for in free_of_conflicts and free_of_conflicts in same_phases


def test_all_of_the_shared_memory_can_be_used(target):
    size = (160 if target[0] == "gfx950" else 64) * 1024
    body = "s, t = lw.shared({}, lw.u8), lw.shared(13, lw.u8)\ns[i], t[i] = 1, 2\nblock.sync()\n"
    body += "out[i] = s[n] + t[n]"
    assert compiled(body.format(size - 16), target).binary
    with pytest.raises(lw.CompileError, match=f"{target[0]} allows {size}"):
        compiled(body.format(size - 15), target)


def test_locals_are_refused_before_they_overflow_the_stack_frame(target):
    body = "v, w = lw.local(16384, lw.i32), lw.local({}, lw.i32)\nv[a[i]], w[a[i]] = 1, 2\n"
    body += "out[i] = v[n] + w[n]"
    assert "private_segment_fixed_size 97" in compiled(body.format(8000), target).asm
    with pytest.raises(lw.CompileError, match=r"(?s)each thread needs 131\d+ bytes.*lw.local"):
        compiled(body.format(16384), target)


def test_print_is_refused_with_its_line():
    with pytest.raises(
        lw.CompileError, match=r"(?s)`print` is not available on gfx942.*print\(n\)"
    ):
        compiled("print(n)", CDNA)


def test_too_many_arguments_are_refused():
    kernel = make_kernel(", ".join(f"x{k}" for k in range(481)), "pass")
    with pytest.raises(lw.CompileError, match="481 slots, and gfx942 allows 480"):
        kernel.compile("gfx942", 64)(*[0.5] * 481)


def test_cdna_has_one_wave_size():
    with pytest.raises(lw.CompileError, match="gfx942 has no subgroup size 32"):
        compiled("pass", ("gfx942", 32))
