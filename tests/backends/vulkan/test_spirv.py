"""What `compile("vulkan")` writes. None of this needs a driver."""

import re

import numpy as np
import pytest
from random_programs.generator import Generator
from support import make_kernel
from vulkan_support import spirv_tool, validate

import lanewise as lw
from lanewise._tools.cli.kernels import transpose

ACQUIRE_RELEASE, UNIFORM_MEMORY, WORKGROUP_MEMORY = 0x8, 0x40, 0x100
AVAILABLE_AND_VISIBLE = 0x2000 | 0x4000
ORDER_SHARED = ACQUIRE_RELEASE | WORKGROUP_MEMORY | AVAILABLE_AND_VISIBLE
ORDER_BOTH = ORDER_SHARED | UNIFORM_MEMORY
DEVICE, WORKGROUP, SUBGROUP = 1, 2, 3


def disassembled(compiled):
    """The binary as Khronos's tool reads it, where a constant is named after its value."""
    validate(compiled)
    return spirv_tool("spirv-dis", input=compiled.binary).decode()


def lowering(body, dtype=np.int32, lanes=None):
    kernel = make_kernel("a", f"i = block.thread_id()\n{body}")
    return disassembled(kernel.compile("vulkan", 64, subgroup_size=lanes)(np.zeros(64, dtype)))


@pytest.mark.parametrize(
    ("call", "opcode"),
    [
        ("shuffle(a[i], a[0])", "Shuffle"),
        ("shuffle_xor(a[i], 1)", "ShuffleXor"),
        ("shuffle_xor(a[i], a[0])", "Shuffle"),
        ("shuffle_up(a[i], 2)", "ShuffleUp"),
        ("shuffle_down(a[i], 2)", "ShuffleDown"),
        ("broadcast(a[i], 3)", "Broadcast"),
        ("broadcast_first(a[i])", "Broadcast"),
        ("ballot(a[i])", "Ballot"),
        ("ballot_first_n(a[i], 5)", "Ballot"),
        ("all_true(a[i])", "All"),
        ("any_true(a[i])", "Any"),
        ("reduce(a[i])", "IAdd"),
        ("reduce(a[i], 'min')", "SMin"),
        ("reduce(lw.u32(a[i]), 'max')", "UMax"),
        ("reduce(a[i], 'xor')", "BitwiseXor"),
    ],
)
def test_each_collective_is_one_instruction_at_subgroup_scope(call, opcode):
    found = re.findall(
        r"OpGroupNonUniform(\w+) \S+ %uint_(\d)", lowering(f"a[i] = subgroup.{call}")
    )
    assert found == [(opcode, str(SUBGROUP))]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("subgroup.sync()", ("Control", SUBGROUP, SUBGROUP, ORDER_BOTH)),
        ("subgroup.mem_fence()", ("Memory", SUBGROUP, ORDER_BOTH)),
        ("atomic.fence('acq_rel')", ("Memory", DEVICE, ORDER_BOTH)),
        ("a[i] = 1; block.sync()", ("Control", WORKGROUP, WORKGROUP, ORDER_BOTH)),
        ("block.sync(); a[i] = 1", ("Control", WORKGROUP, WORKGROUP, ORDER_SHARED)),
        (
            "for k in range(len(a)):\n    block.sync()\n    a[i] = k",
            ("Control", WORKGROUP, WORKGROUP, ORDER_BOTH),
        ),
    ],
)
def test_barriers_have_their_scopes_and_semantics(body, wanted):
    ((kind, operands),) = re.findall(r"Op(\w+)Barrier (.*)", lowering(body))
    assert (kind, *map(int, re.findall(r"%uint_(\d+)", operands))) == wanted


@pytest.mark.parametrize(("lanes", "words"), [(None, ["0"]), (64, ["0", "1"])])
def test_a_ballot_takes_the_words_that_hold_lanes(lanes, words):
    text = lowering("a[i] = subgroup.ballot(a[i])", np.uint64, lanes)
    (ballot,) = re.findall(r"(%\w+) = OpGroupNonUniformBallot", text)
    assert re.findall(rf"OpCompositeExtract %uint {ballot} (\d)", text) == words


def test_threads_are_numbered_by_subgroup_and_lane():
    text = lowering("a[i] = subgroup.shuffle_xor(subgroup.elect(), 1)")
    assert set(re.findall(r"BuiltIn (\w+)", text)) == {"SubgroupId", "SubgroupLocalInvocationId"}
    assert "MaximallyReconvergesKHR" in text and "Elect" not in text


def test_no_rounding_is_left_for_the_driver_to_regroup():
    text = lowering("x = a[i]; a[i] = lw.f64(lw.f32(x * x)) - (x + 1) / 3 + x * 2", np.float64)
    rounded = re.findall(r"(%\w+) = Op(?:F(?:Add|Sub|Mul|Div|Convert) |ExtInst .* Fma)", text)
    assert len(rounded) > 5
    assert set(rounded) == set(re.findall(r"OpDecorate (%\w+) NoContraction", text))
    assert "SignedZeroInfNanPreserve 64" in text and "RoundingModeRTE 32" in text


def test_vectors_are_single_accesses_in_both_memories():
    body = """
    t, tile = block.thread_id(), lw.shared(1024, a.dtype)
    lw.store(tile, t * 16, lw.load(a, t * 16, 16))
    block.sync()
    lw.store(a, t * 16, lw.load(tile, (63 - t) * 16, 16))
    """
    text = disassembled(make_kernel("a", body).compile("vulkan", 64)(np.zeros(1024, np.uint8)))
    loads = re.findall(r"OpLoad (%v4uint|%uchar) \S+ (.*)", text)
    assert loads == [("%v4uint", "Aligned|NonPrivatePointer 16"), ("%v4uint", "NonPrivatePointer")]


def test_the_transpose_is_swizzled_and_readable():
    a = np.zeros((64, 64), np.float32)
    compiled = transpose.compile("vulkan", (32, 8))(a, a.copy())
    tile = compiled.layouts["tile"]
    assert tile.wavefronts == tile.ideal < tile.row_major and compiled.shared_bytes == 4096
    assert 'OpEntryPoint GLCompute %main "transpose"' in compiled.asm and "%tile_" in compiled.asm


def assert_assembles_alike(compiled):
    theirs = spirv_tool(
        "spirv-as", "--target-env", "spv1.5", "-o", "-", input=compiled.asm.encode()
    )
    ours, reference = (
        spirv_tool("spirv-dis", "--no-header", input=binary) for binary in (compiled.binary, theirs)
    )
    renumbered = []
    for text in (ours, reference):
        numbers = {}
        tokens = text.split()
        renumbered.append(
            [numbers.setdefault(x, len(numbers)) if x[:1] == b"%" else x for x in tokens]
        )
    assert renumbered[0] == renumbered[1]


@pytest.mark.parametrize("seed", range(6))
def test_the_text_assembles_to_the_binary(seed):
    program = Generator(seed, (64, 1)).generate()
    compiled = program.kernel().compile("vulkan", program.block)(*program.arguments())
    validate(compiled)
    assert_assembles_alike(compiled)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_awkward_constants_assemble_exactly(dtype):
    info = np.finfo(dtype)
    values = [-0.0, np.inf, -np.inf, np.nan, 0.1, -1e30, info.max, info.smallest_subnormal]
    kernel = make_kernel("a, values: lw.Const", "for k, x in enumerate(values):\n    a[k] *= x")
    assert_assembles_alike(kernel.compile("vulkan", 1)(np.zeros(8, dtype), (*map(float, values),)))


def test_too_much_shared_memory_names_the_limit():
    kernel = make_kernel("a", "s = lw.shared(9000, lw.f32); s[0] = 1; a[0] = s[a[0]]")
    with pytest.raises(lw.CompileError, match="vulkan allows 32768"):
        kernel.compile("vulkan", 1)(np.zeros(1, np.int32))
