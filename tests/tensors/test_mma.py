"""`mma.sync` and `ldmatrix`: on a model from the PTX manual, through the assembler, and on GPUs."""

import re

import numpy as np
import pytest
from matrix_support import (
    BF16,
    E4M3,
    E5M2,
    Case,
    Placing,
    add_to,
    fill,
    multiply,
    operands,
    random_product,
    require_right,
    store,
)

import lanewise as lw
from lanewise import block
from lanewise._checker.operations import Operations
from lanewise._core import back_ends

TARGETS = [name for name, target in back_ends.TARGETS.items() if target.back_end == "cuda"]
PTX_TYPES = {
    "f16": np.float16, "bf16": BF16, "tf32": np.float32, "f64": np.float64,
    "s8": np.int8, "u8": np.uint8, "e4m3": E4M3, "e5m2": E5M2,
}  # fmt: skip
# From the manual's sections on fragments. For a shape and a width in bytes: the row and the column
# of element i of A, and the row of element i of B, in thread t of group g. B's column is g.
FRAGMENTS = {
    ("m16n8k8", 2): (lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2), lambda t, i: 2 * t + i),
    ("m16n8k16", 2): (
        lambda g, t, i: (g + 8 * (i in (2, 3, 6, 7)), 2 * t + i % 2 + 8 * (i >= 4)),
        lambda t, i: 2 * t + i % 2 + 8 * (i >= 2),
    ),
    **dict.fromkeys(
        [("m16n8k8", 4), ("m16n8k8", 8)],
        (lambda g, t, i: (g + 8 * (i in (1, 3)), t + 4 * (i >= 2)), lambda t, i: t + 4 * i),
    ),
    ("m8n8k4", 8): (lambda g, t, i: (g, t), lambda t, i: t),
    ("m8n8k16", 1): (lambda g, t, i: (g, 4 * t + i), lambda t, i: 4 * t + i),
    ("m16n8k32", 1): (
        lambda g, t, i: (g + 8 * (4 <= i < 8 or i >= 12), 4 * t + i % 4 + 16 * (i >= 8)),
        lambda t, i: 4 * t + i % 4 + 16 * (i >= 4),
    ),
}


def by_lane(batch, tables):
    """The registers of each thread of the one block, as (warp, lane, register)."""
    return np.stack([np.broadcast_to(table, batch.shape)[0] for table in tables], axis=2)


def modelled_mma(self, op, registers, mask):
    """This knows an instruction by nothing but its name."""
    shape, _, _, _, a_type, b_type, _ = op.attrs["form"].name.split(".")[3:]
    m, n, k = map(int, re.findall(r"\d+", shape))
    width = np.dtype(PTX_TYPES[a_type]).itemsize
    in_a, in_b = FRAGMENTS[shape, width]
    a_count, b_count = (size * k * width // 32 // max(width, 4) for size in (m, n))
    a_held = by_lane(self.batch, registers[:a_count]).view(PTX_TYPES[a_type])
    b_held = by_lane(self.batch, registers[a_count : a_count + b_count]).view(PTX_TYPES[b_type])
    total = by_lane(self.batch, registers[a_count + b_count :])
    assert total.shape[2] == m * n // 32
    a, b = np.full((len(total), m, k), np.nan), np.full((len(total), k, n), np.nan)
    for lane, (g, t) in enumerate(np.ndindex(8, 4)):
        for i in range(a_held.shape[2]):
            a[:, *in_a(g, t, i)] = a_held[:, lane, i]
        for i in range(b_held.shape[2]):
            b[:, in_b(t, i), g] = b_held[:, lane, i]
    product = (a @ b).astype(total.dtype)
    for lane, (g, t) in enumerate(np.ndindex(8, 4)):
        for i in range(total.shape[2]):
            total[:, lane, i] += product[:, g + 8 * (i >= 2), 2 * t + i % 2]
    return [total[None, :, :, i] for i in range(total.shape[2])]


def modelled_ldmatrix(self, op, registers, mask):
    """Threads 0 to 7 give the rows of the first matrix. Four threads in turn then take each row."""
    rows = by_lane(self.batch, self.run_load(op, registers, mask)).view(np.uint16)
    words = np.zeros((op.attrs["matrices"], 1, len(rows), 32), np.uint32)
    for matrix, g, t, half in np.ndindex(len(words), 8, 4, 2):
        row, column = (2 * t + half, g) if op.attrs["transposed"] else (g, 2 * t + half)
        element = rows[:, 8 * matrix + row, column].astype(np.uint32)
        words[matrix, 0, :, 4 * g + t] |= element << 16 * half
    return [*words]


@pytest.fixture
def manuals_model(monkeypatch):
    monkeypatch.setattr(Operations, "run_mma", modelled_mma)
    monkeypatch.setattr(Operations, "run_load_matrices", modelled_ldmatrix)


AS_IS, TRANSPOSED = Placing(), Placing(transposed=True)
# These reach each form, and each way to load its operands. `subgroup.matmul` never takes wgmma.
CASES = [
    (Case(32, 24, 40, AS_IS, AS_IS, True), (np.float16,)),
    (Case(16, 8, 8, TRANSPOSED, TRANSPOSED, True), (np.float16,)),
    (Case(32, 16, 32, None, AS_IS, True), (BF16,)),
    (Case(21, 13, 19, Placing(before=3), TRANSPOSED, True), (BF16,)),
    (Case(16, 16, 20, AS_IS, TRANSPOSED, True, "tf32"), (np.float32,)),
    (Case(16, 8, 12, None, AS_IS, True, "tf32"), (np.float32,)),
    (Case(16, 8, 10, AS_IS, AS_IS, True), (np.float64,)),
    (Case(16, 8, 12, None, AS_IS, True), (np.float64,)),
    (Case(16, 16, 48, AS_IS, TRANSPOSED, True), (np.int8, np.uint8)),
    (Case(16, 8, 40, None, AS_IS, True), (np.uint8, np.int8)),
    (Case(16, 16, 160, AS_IS, TRANSPOSED, True), (E4M3, E5M2)),
]


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_100"])
def test_each_form_on_the_manuals_model(manuals_model, target):
    for case, dtypes in CASES:
        assert require_right(multiply.check(target)[1, 32], case, *dtypes).findings == []


@pytest.mark.parametrize("seed", range(8))
def test_random_products_on_the_manuals_model(manuals_model, seed):
    threads, case, dtypes = random_product(1000 + seed, 32)
    assert require_right(multiply.check("sm_89")[1, threads], case, *dtypes).findings == []


def test_each_form_on_a_gpu(either_nvidia_path):
    for case, dtypes in CASES:
        require_right(multiply.on(either_nvidia_path)[1, 64], case, *dtypes)


def test_random_products_on_a_gpu(either_nvidia_path):
    for seed in range(32):
        threads, case, dtypes = random_product(2000 + seed, 32)
        require_right(multiply.on(either_nvidia_path)[1, threads], case, *dtypes)


@lw.kernel
def every_form(tiles, outs):
    for a, out in zip(tiles, outs):  # noqa: B905
        left, right = lw.shared((16, 32), a.dtype), lw.shared((32, 32), a.dtype)
        fill(left, a)
        fill(right, a)
        block.sync()
        total = block.matmul(left, right[:8].T, precision="tf32")
        if a.dtype == lw.f16:
            total = block.matmul(left[:, :8], right[:8, :8], total)
        add_to(out, total)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_assembles_its_forms(target, ptxas):
    dtypes = np.float16, BF16, np.float32, np.float64, np.int8, np.uint8, E4M3, E5M2
    tiles, _, _, outs = zip(*(operands(Case(32, 32, 32), dtype) for dtype in dtypes), strict=True)
    compiled = every_form.compile(target, 32)(tiles, outs)
    forms = back_ends.TARGETS[target].matrices.instructions
    assert set(re.findall(r"mma\.sync\S+", compiled.asm)) == {x.name for x in forms if x.a == x.b}
    assert "ldmatrix.sync.aligned.m8n8.x1.trans" in compiled.asm
    ptxas(compiled)


def test_registers_reach_the_instruction_in_the_order_in_which_they_are_loaded():
    case = Case(16, 8, 16, AS_IS, TRANSPOSED)
    ptx = multiply.compile("sm_80", 32)(case, *operands(case, np.float16)).asm
    loaded = re.findall(r"ldmatrix\S+ (\{.*?\})", ptx)
    (vectors,) = (re.findall(r"\{.*?\}", x) for x in re.findall(r"mma\.sync.*", ptx))
    assert vectors[1:3] == loaded and [x.count("%") for x in vectors] == [4, 4, 2, 4]


@lw.kernel
def large(a, b, out, reduces: lw.Const):
    left, right = lw.shared((128, 64), a.dtype), lw.shared((64, 256), a.dtype)
    total = block.matrix((128, 256), lw.f32)
    for k in range(len(a)):
        fill(left, a[k])
        fill(right, b[k])
        block.sync()
        total = block.matmul(left, right, total)
        block.sync()
    store(out, total - total.max(axis=1, keepdims=True) if reduces else total)


def large_operands():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-7, 8, shape).astype(BF16) for shape in ((2, 128, 64), (2, 64, 256)))
    return a, b, np.zeros((128, 256), np.float32)


@pytest.mark.parametrize(("reduces", "loads"), [(False, 32), (True, 68)])
def test_subgroups_split_the_columns_too_unless_rows_are_reduced(reduces, loads, ptxas):
    compiled = large.compile("sm_80", 256)(*large_operands(), reduces)
    assert compiled.asm.count("ldmatrix.sync.aligned.m8n8.x4") == loads
    assert compiled.shared_bytes == 2 * 64 * (128 + 256)
    assert all(x.wavefronts == x.ideal for x in compiled.layouts.values())
    assert " 0 bytes spill stores" in ptxas(compiled)


def test_a_swizzle_is_shared_among_the_loads_of_any_number_of_stages():
    @lw.kernel
    def staged(a, out, stage, stages: lw.Const):
        tiles = lw.shared((stages, 64, 64), a.dtype)
        fill(tiles[0], a)
        block.sync()
        store(out, block.matmul(tiles[stage % stages], tiles[stage % stages]))

    a, out = np.ones((64, 64), np.float16), np.zeros((64, 64), np.float32)
    three, four = (staged.compile("sm_80", 32)(a, out, 0, n).asm.count("xor.") for n in (3, 4))
    assert three == four


def test_the_checker_prices_the_banks_of_a_product():
    @lw.kernel
    def square(a, out, layout: lw.Const):
        tile = lw.shared((64, 64), a.dtype, layout)
        fill(tile, a)
        block.sync()
        add_to(out, block.matmul(tile, tile))

    a, out = np.ones((64, 64), np.float16), np.zeros((64, 64), np.float32)
    for layout, conflicts in (("auto", 1), ("row_major", 8)):
        report = square.check("sm_80")[1, 128](a, out, layout)
        (load,) = (access for access in report.shared_accesses if access.op == "load")
        assert load.wavefronts == conflicts * load.ideal


def test_a_large_product(device):
    a, b, out = large_operands()
    if device.name.startswith("vulkan"):
        pytest.skip("the tiles need more shared memory than Vulkan promises")
    large.on(device)[1, 256](a, b, out, False)
    assert np.array_equal(out, (a.astype(np.float64) @ b.astype(np.float64)).sum(axis=0))


@pytest.mark.parametrize(
    ("target", "case", "dtype", "said"),
    [
        ("sm_90", Case(16, 8, 16, by_subgroups=True), BF16, "mma.sync"),
        ("sm_75", Case(16, 8, 16), BF16, "multiply-adds (mma.sync on sm_75 does not multiply bf16"),
        ("sm_80", Case(16, 8, 16), np.float32, "multiply-adds (mma.sync multiplies f32 only with"),
        ("sm_80", Case(1, 8, 16), BF16, "multiply-adds (mma.sync does not take a matrix with an"),
        ("sm_80", Case(16, 8, 16, Placing(after=2)), BF16, "mma.sync (ldmatrix cannot load `a`"),
        ("sm_80", Case(16, 16, 32), np.int8, "mma.sync (ldmatrix cannot load `b`: it is not cont"),
    ],
)
def test_products_say_what_serves_and_why(target, case, dtype, said):
    (product,) = multiply.compile(target, 32)(case, *operands(case, dtype)).products
    assert str(product).startswith(f"line {product.line}: {said}")
