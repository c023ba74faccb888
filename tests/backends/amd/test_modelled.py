"""The generated LLVM IR, run over a model of AMD's intrinsics and compared with NumPy."""

import numpy as np
import pytest
from backends.amd.toolbox import label
from backends.amd.wave_model import ModelledDevice, ModelledKernel, pass_llvm_ir
from random_programs.cooperative import CooperativeGenerator
from random_programs.generator import Generator
from random_programs.groups import GroupProgram
from subgroup_reference import expected
from support import DTYPES, make_kernel, random_bits

import lanewise as lw
from lanewise._tools.cli.kernels import block_sums, transpose

# One of each lowering. RDNA 3 and 4 get the same code, but their `ds_bpermute` differs.
MODELS = [("gfx942", 64), ("gfx1100", 64), ("gfx1201", 64), ("gfx1100", 32)]
THREADS = 128


@pytest.fixture(params=MODELS, ids=label)
def model(request, monkeypatch):
    pass_llvm_ir(monkeypatch)
    return ModelledDevice(*request.param)


def check_calls(model, calls, values, result=None):
    """Each call is a name and arguments: constants, or the run-time `v`, `p`, `j` and `n`."""
    rng = np.random.default_rng(len(calls))
    flags, lanes = rng.random(THREADS) < 0.2, rng.integers(0, 200, THREADS, np.int32)
    inputs = {"v": values, "p": flags, "j": lanes, "n": 19}
    lines = ["i = block.thread_id(0) + 16 * block.thread_id(1)", "v, p, j = vs[i], ps[i], js[i]"]
    for row, (name, *args) in enumerate(calls):
        lines.append(f"out[{row}, i] = subgroup.{name}({', '.join(map(str, args))})")
    out = np.zeros((len(calls), THREADS), result or values.dtype)
    kernel = make_kernel("vs, ps, js, n, out", "\n".join(lines))
    kernel.on(model)[1, (16, THREADS // 16)](*inputs.values(), out)
    for found, (name, *args) in zip(out, calls, strict=True):
        wanted = expected(name, [inputs.get(x, x) for x in args], THREADS, model.subgroup_size)
        assert found.tobytes() == np.array(wanted, out.dtype).tobytes(), (name, args)


@pytest.mark.parametrize("name", ["shuffle_xor", "shuffle_up", "shuffle_down", "broadcast"])
def test_every_constant_pattern(model, name):
    beyond = 0 if name == "broadcast" else 3
    calls = [(name, "v", k) for k in range(model.subgroup_size + beyond)]
    check_calls(model, calls, np.arange(1000, 1000 + THREADS, dtype=np.int32))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_moves_bit_for_bit(model, dtype):
    calls = [("shuffle", "v", "j"), ("broadcast_first", "v"), ("shuffle_xor", "v", 53)]
    calls += [(name, "v", "n") for name in ("shuffle_xor", "shuffle_up", "shuffle_down")]
    calls += [("broadcast", "v", "n")]
    check_calls(model, calls, random_bits(np.random.default_rng(0), DTYPES[dtype], THREADS))


def test_votes_and_ballots(model):
    calls = [("ballot", "p"), ("ballot_first_n", "p", 32), ("ballot_first_n", "p", 9)]
    calls += [("elect",), ("invocation_id",)]
    for name in ("all_true", "any_true", "all_equal"):
        calls += [(name, "v"), (f"{name}_tiled", "v", 3), (name, "p"), (f"{name}_tiled", "p", 1)]
    all_but_lane_40 = np.int32(np.arange(THREADS) != 40)
    check_calls(model, calls, all_but_lane_40, np.uint64)


@pytest.mark.parametrize("dtype", ["i32", "u32", "i64", "f32", "f64"])
def test_reductions_and_scans(model, dtype):
    rng = np.random.default_rng(1)
    names = [f"{family}_{op}" for family in ("reduce_all", "inclusive") for op in ("add", "max")]
    names += ["reduce_min", "exclusive_add"]
    calls = [(name, "v") for name in names] + [(f"{name}_tiled", "v", 3) for name in names]
    calls += [("segmented_reduce_add", "v", "p")]
    if dtype.startswith("f"):  # small integers, whose sums are exact in any order
        check_calls(model, calls, rng.integers(-999, 999, THREADS).astype(DTYPES[dtype]))
    else:
        check_calls(model, calls, random_bits(rng, DTYPES[dtype], THREADS))


@pytest.mark.parametrize("op", ["and", "or", "xor"])
def test_bitwise_reductions(model, op):
    one_bit = np.uint32(1) << np.random.default_rng(2).integers(0, 32, THREADS, np.uint32)
    values, out = ~one_bit if op == "and" else one_bit, np.zeros(THREADS, np.uint32)
    body = f"i = block.thread_id()\nout[i] = subgroup.reduce(a[i], '{op}')"
    make_kernel("a, out", body).on(model)[1, THREADS](values, out)
    assert out.tolist() == expected(f"reduce_{op}", [values], THREADS, model.subgroup_size)


def test_sorts_and_block_collectives(model):
    body = """
    i = block.thread_id()
    out[0, i], out[1, i], out[2, i] = subgroup.sort(a[i]), block.inclusive_scan(a[i]), subgroup.id()
    """
    values = np.random.default_rng(3).integers(-999, 999, 256)
    out, size = np.zeros((3, 256), np.int64), model.subgroup_size
    make_kernel("a, out", body).on(model)[1, 256](values, out)
    wanted = np.sort(values.reshape(-1, size)).ravel(), values.cumsum(), np.arange(256) // size
    np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("dtype", ["u8", "f32"])
def test_the_swizzled_transpose(model, dtype):
    a = random_bits(np.random.default_rng(4), DTYPES[dtype], 70 * 45).reshape(70, 45)
    out = np.zeros((45, 70), a.dtype)
    transpose.on(model)[(2, 3), (32, 8)](a, out)
    assert out.tobytes() == a.T.tobytes()


def test_a_grid_stride_sum(model):
    values, sums = np.arange(5003, dtype=np.float32) % 7, np.zeros(3, np.float32)
    block_sums.on(model)[3, 128](values, sums)
    assert sums.sum() == values.sum()


@pytest.mark.parametrize("dtype", ["i32", "u64", "f32"])
def test_atomics(model, dtype):
    body = """
    i, cell = grid.thread_id(), lw.shared(1, a.dtype)
    if block.thread_id() == 0:
        atomic.store(cell, 0, 0)
    block.sync()
    atomic.add(cell, 0, a[i])
    block.sync()
    if block.thread_id() == 0:
        atomic.add(out, 0, atomic.exchange(cell, 0, 0), "seq_cst")
    atomic.min(out, 1, a[i], "release")
    atomic.max(out, 2, a[i], "acq_rel")
    """
    values = np.random.default_rng(5).integers(-999, 999, 200).astype(DTYPES[dtype])
    out = np.array([0, 5, 5], values.dtype)
    make_kernel("a, out", body).on(model)[2, 100](values, out)
    assert out.tolist() == [values.sum(), min(5, values.min()), values.max()]


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(model, seed):
    together = CooperativeGenerator(seed, (32, 4), model.subgroup_size)
    program = (together if seed % 2 else Generator(seed, (24, 4))).generate()
    arguments = program.arguments()
    program.kernel().on(model)[program.blocks, program.block](*arguments)
    for actual, wanted in zip(arguments, program.expected(), strict=False):
        np.testing.assert_array_equal(actual, wanted, err_msg=program.source)


def test_the_model_notices_a_false_claim_of_uniformity(model):
    body = "if lw.assume_uniform(block.thread_id() < 5):\n    a[0] = subgroup.shuffle_xor(a[1], 1)"
    with pytest.raises(AssertionError, match="diverged"):
        make_kernel("a", body).on(model)[1, 64](lw.zeros(2, lw.i32, "cpu"))


@pytest.mark.parametrize("width", [4, 8, 16, 32])
def test_a_group_needs_no_lane_of_another(model, monkeypatch, width):
    monkeypatch.setattr(ModelledKernel, "together", width)
    program = GroupProgram(width, model.subgroup_size, width, narrowest=width)
    program.check(program.kernel().on(model))
