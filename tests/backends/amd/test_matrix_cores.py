"""MFMA and WMMA: their results on the wave model, and that LLVM selects them. No GPU ran these."""

import numpy as np
import pytest
from backends.amd.toolbox import label
from backends.amd.wave_model import ModelledDevice, pass_llvm_ir
from matrix_support import BF16, E4M3, Case, multiply, operands, random_product, require_right

MODELS = [("gfx90a", 64), ("gfx942", 64), ("gfx1100", 32), ("gfx1201", 32)]


@pytest.fixture(params=MODELS, ids=label)
def model(request, monkeypatch):
    pass_llvm_ir(monkeypatch)
    return ModelledDevice(*request.param)


@pytest.mark.parametrize("seed", range(8))
def test_random_products(model, seed):
    threads, case, dtypes = random_product(8 * sum(model.name.encode()) + seed, model.subgroup_size)
    require_right(multiply.on(model)[1, threads], case, *dtypes)


@pytest.mark.parametrize("dtypes", [(BF16,), (np.int8,), (np.int8, np.uint8), (np.float32,)])
def test_a_matrix_on_the_left(model, dtypes):
    require_right(multiply.on(model)[1, 2 * model.subgroup_size], Case(32, 16, 40, None), *dtypes)


@pytest.mark.parametrize(
    ("target", "dtypes"),
    [
        *((name, (np.float16, BF16, E4M3, np.int8, np.float32)) for name in ("gfx90a", "gfx942")),
        ("gfx950", (np.float16, BF16, np.int8, np.float32)),
        *((name, (np.float16, BF16, np.int8, np.uint8)) for name in ("gfx1100", "gfx1201")),
    ],
)
def test_each_form_is_selected(target, dtypes):
    case, family = Case(16, 16, 32), "wmma" if target.startswith("gfx1") else "mfma"
    for dtype in dtypes:
        compiled = multiply.compile(target, 64)(case, *operands(case, dtype))
        assert [product.instruction for product in compiled.products] == [family]
        assert f"v_{family}_" in compiled.asm


def test_rdna_at_64_lanes_uses_multiply_adds():
    case = Case(16, 16, 16)
    compiled = multiply.compile("gfx1100", 64, subgroup_size=64)(case, *operands(case, np.float16))
    assert compiled.products[0].instruction == "multiply-adds" and "v_wmma" not in compiled.asm
