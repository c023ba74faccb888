"""`lanewise swizzle`, as people would type it."""

import re

import pytest
from tools.cli.runners import runners

from lanewise import LayoutError

run, report = runners("swizzle")


def test_a_transpose():
    output = run("32x32", "f32", "store: 0, lane", "lane, 0")
    assert re.search(r"lane, 0 +1 +32 +1 +1 *\n +Weighted total +33 +2 +2", output)
    assert "Sw<5,0,5> o (32,32):(32,1)" in output and "no conflicts" in output
    assert "    return (row * 32 + col) ^ row;\n" in output
    assert "composition(Swizzle<5, 0, 5>{}, Layout<Shape<Int<32>, Int<32>>, Stride<" in output


def test_json_with_loops_vectors_and_weights():
    fill = "store: k + lane / 8, lane % 8 * 8, count=8 for k in range(0, 64, 4)"
    answer = report("64x64", "half", fill, "ldmatrix.x4: lane % 16, lane / 16 * 8, weight=2.5")
    keys = ("op", "repeats", "weight", "row_major", "wavefronts", "ideal")
    assert [[row[key] for key in keys] for row in answer["accesses"]] == [
        ["store", 16, 1, 64, 64, 64],
        ["ldmatrix.x4", 1, 2.5, 32, 4, 4],
    ]
    assert (answer["row_major"], answer["wavefronts"], answer["optimal"]) == (144, 74, True)
    assert [answer["swizzle"][key] for key in ("bits", "base", "shift")] == [3, 3, 3]
    assert answer["swizzle"]["terms"] == [{"shift": 3, "mask": 56}]


@pytest.mark.parametrize("layout", ["Swizzle<5,0,5>", "5,0,5", "Sw<5,0,5> o _0 o (32,32):(32,1)"])
def test_pricing_a_given_layout(layout):
    output = run("32x32", "f32", "lane, lane", "--layout", layout)
    assert re.search(r"Weighted total +1 +32 +1", output) and "conflicts remain" in output


def test_padding_and_estimates_are_reported():
    accesses = ["k, lane for k in range(32)", "lane, 0", "lane, lane", "lane, 31 - lane"]
    assert re.search(r"\d+ of them padding", run("32x33", "f32", *accesses, "--effort", "1"))
    assert "estimates" in run("64x64", "f32", "lane, 0", "-t", "MI250X")


@pytest.mark.parametrize(("shape", "plane"), [("6x10x10", "1, y"), ("60x10", "10 + y")])
def test_a_halo_tile_however_it_is_spelt(shape, plane):
    access = f"{plane} + lane / 8, x + lane % 8 for y in range(3) for x in range(3)"
    answer = report(shape, "f32", access)
    assert (answer["row_major"], answer["wavefronts"]) == (18, 9)


@pytest.mark.parametrize("dtype", ["float4", "double2"])
def test_elements_of_16_bytes_are_indexed_as_wholes(dtype):
    answer = report("32x8", dtype, "tile[lane / 8][lane % 8] = v", "tile[lane][0]")
    assert (answer["row_major"], answer["wavefronts"], answer["bytes"]) == (4 + 32, 4 + 4, 4096)
    offsets = [eval(answer["c_expression"], {"row": row, "col": 0}) for row in range(8)]
    assert sorted(offset % 8 for offset in offsets) == list(range(8))
    assert "Row-major: 32 wavefronts" in run("32x8", dtype, "lane, 0", "--picture")


def test_pictures(tmp_path):
    path = tmp_path / "tile.svg"
    output = run("8x64", "f16", "ldmatrix.x1: lane, 0", "--picture", "--svg", str(path))
    for text in (output, path.read_text("utf-8")):
        assert "Row-major: 8 wavefronts" in text and "Swizzle(3, 3, 3): 1 wavefront" in text


@pytest.mark.parametrize(
    "text",
    [
        "64x32",
        "64,32",
        "64X32",
        "64 × 32",
        "64*32",
        "(64, 32)",
        "[64][32]",
        "0x40x0x20",
        " 64 32\r",
        "__shared__ float tile[64][31 + 1];",
    ],
)
def test_shapes(text):
    assert report(text, "f32", "0, lane")["shape"] == [64, 32]


@pytest.mark.parametrize(
    ("wanted", "spellings"),
    [
        ("f16", "fp16 half float16 FP16 __half torch.float16 cutlass::half_t tl.float16"),
        ("bf16", "BF16 bfloat16 __nv_bfloat16 nv_bfloat16"),
        ("f32", "float fp32 np.float32 tf32"),
        ("f64", "double float64"),
        ("i32", "int int32_t"),
        ("u8", "uint8_t uchar fp8 torch.float8_e4m3fn __nv_fp8_e5m2"),
        ("u32", "unsigned half2 std::uint32_t uchar4 __nv_bfloat162 f16x2 __nv_fp8x4_e4m3"),
        ("u64", "float2 int2 half4 size_t"),
        ("c64", "torch.complex64"),
        ("b128", "float4 double2 int4 uint4 ulonglong2 half8 f32x4"),
        ("c128", "complex128"),
    ],
)
def test_dtypes(wanted, spellings):
    assert {report("64", text, "lane")["dtype"] for text in spellings.split()} == {wanted}


@pytest.mark.parametrize(
    ("wanted", "spellings"),
    [
        ("sm_90", ["SM90", "sm_90a", "sm-90", "90", "9.0", "compute_90", "H100", "gh200"]),
        ("sm_90", ["NVIDIA H100 80GB HBM3", "Hopper"]),
        ("sm_80", ["A100-SXM4-40GB"]),
        ("sm_89", ["GeForce RTX 4090", "L40S"]),
        ("sm_100", ["sm_100f", "B200", "10.0"]),
        ("gfx942", ["MI300X", "AMD Instinct MI325X", "GFX942", "gfx942:sramecc+:xnack-"]),
        ("vulkan", ["vulkan", "Vulkan"]),
        ("gfx1100", ["Radeon RX 7900 XTX", "RDNA 3"]),
    ],
)
def test_targets(wanted, spellings):
    assert {report("64", "f32", "lane", "-t", text)["target"] for text in spellings} == {wanted}


@pytest.mark.parametrize(
    "text",
    [
        "lane%16,lane/16",
        "(lane % 16, lane // 16)",
        "(lane) % 16, (lane >> 4)",
        "[lane & 0xF, lane >> 4]",
        "tile[threadIdx.x & 15u][threadIdx.x >> 4];",
        "load lane % 16, lane / 16",
        "READ: tid & 0b1111, tid >= 16 ? 1 : 0\r\n",
        "lane % 2**4, min(lane / 16, 1), count=1, weight=1",
        "lane % n, lane / n for n in range(16, 17)",
    ],
)
def test_accesses(text):
    answer = report("16x32", "f32", text, "--layout", "4,0,5")
    assert (answer["row_major"], answer["wavefronts"]) == (16, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["32x", "f32", "lane"], "as a shape"),
        (["32x0", "f32", "lane"], "as a shape"),
        (["1,024", "f32", "lane"], "as a shape"),
        (["1  " * 60 + "!", "f32", "lane"], "as a shape"),
        (["9" * 5000, "f32", "lane"], "as a shape"),
        (["99999x99999", "f32", "0, lane"], "at most 1,048,576 elements"),
        (["32", "float3", "lane"], "12 bytes.*the dtype of its members"),
        (["32", "torch.int4", "lane"], "unknown dtype"),
        (["32", "f32", "lane", "-t", "sm_70"], "unknown target 'sm_70'"),
        (["32", "f32", "atomic: lane"], "unknown operation 'atomic'"),
        (["32", "f32", ""], "expected a number or a name, found the end"),
        (["32", "f32", "2lane"], "'2lane' is not an integer"),
        (["32", "f32", "lane * 0.5"], "'0.5' is not an integer"),
        (["32", "f32", "lane + 010"], "'010' is not an integer"),
        (["32", "f32", "(lane"], r"expected '\)'"),
        (["32", "f32", "lane lane"], "expected an operator"),
        (["32", "f32", "lane + k"], "unknown name 'k'"),
        (["32", "f32", "print('hello')"], "unknown function 'print'"),
        (["32", "f32", "lane.real"], "unknown name 'lane.real'"),
        (["32", "f32", "31 / lane"], r"division by zero \(at lane = 0\)"),
        (["32", "f32", "(lane - 1) / 2 + 1"], "round -1 / 2 differently"),
        (["32", "f32", "lane if lane & 1 == 0"], "add brackets"),
        (["32", "f32", "lane if 0 == lane & 1"], "add brackets"),
        (["32", "f32", "lane if 4 <= lane < 8"], "add brackets"),
        (["32", "f32", "9**9**9"], "from 0 to 63"),
        (["32", "f32", "(1 << 63) * (1 << 63)"], "over 64 bits"),
        (["32", "f32", "(" * 400 + "1" + ")" * 400], "nested 40 deep"),
        (["32", "f32", "~" * 900 + "1"], "nested 40 deep"),
        (["32", "f32", "1+" * 400 + "1"], "at most 200 terms"),
        (["32", "f32", "1?1:" * 240 + "1"], "at most 200 terms"),
        (["32", "f32", "1" * 10**6], "at most 1000 characters"),
        (["32", "f32", "lane for k in range(10**19)"], "over 1024 accesses"),
        (["32", "f32", *["lane for k in range(600)"] * 2], "over 1024 accesses"),
        (["32", "f32", "lane for k in range(0)"], "range of k is empty"),
        (["32", "f32", "lane for k in range(lane)"], "cannot use lane"),
        (["32", "f32", "lane, count=3"], "count must be"),
        (["32", "f32", "lane, count=2, count=4"], "count= is given twice"),
        (["32", "f32", "lane, weight=-1"], "weight must be"),
        (["32x32", "f32", "lane"], "in 'lane', lane 0: .* takes 2 coordinates"),
        (["32", "f32", "0", "lane + k for k in range(2)"], r"k = 1, lane 31: \(32,\) is outside"),
        (["32", "f32", "lane", "--layout", "Sw<3,3"], "expected '>'"),
        (["32", "f32", "lane", "--svg", "no/such/folder/tile.svg"], "cannot write"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(LayoutError, match=cause):
        run(*arguments)


def test_tma_and_wgmma_get_a_mode_and_their_descriptors():
    output = run("128x128", "bf16", "TMA", "wgmma", "wgmma.trans", "--picture")
    assert "CU_TENSOR_MAP_SWIZZLE_128B" in output and "box[] = {64, 128}" in output
    assert "Layout_K_SW128_Atom" in output and "Layout_MN_SW128_Atom" in output
    assert "leading byte offset 16384, stride byte offset 1024" in output
    mode = report("64x64", "half", "wgmma", "--layout", "32b")["mode"]
    assert mode["descriptors"][0]["bits"] == 3 << 62 | 16 << 32 | 1 << 16


def test_a_bare_ldmatrix_reads_each_matrix_once():
    for shape, matrices in (("64x64", 64), ("2x24x32", 24), ("16x128", 32)):
        answer = report(shape, "half", "ldmatrix", "--block", "128")
        assert answer["wavefronts"] == answer["ideal"] == matrices < answer["row_major"]
        assert answer["mode"] is None and answer["accesses"][0]["text"] == "ldmatrix"
    with pytest.raises(LayoutError, match="do not divide"):
        run("12x64", "half", "ldmatrix")
