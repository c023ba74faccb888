"""Kernels written with views and small arrays get the widest and the packed instructions."""

import re
from collections import Counter

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw

LOADS = {"ld.global.nc.v4.b32": 2}
CASES = [
    ("c[j:j + 8] = a[j:j + 8] * b[j:j + 8] + 1", "f16 f16 f16", {"fma.rn.f16x2": 4, **LOADS}),
    ("c[j:j + 8] = a[j:j + 8] * b[0]", "bf16 bf16 bf16", {"mul.rn.bf16x2": 4}),
    ("c[j:j + 8] = np.maximum(a[j:j + 8], 0)", "bf16 bf16 bf16", {"max.NaN.bf16x2": 4}),
    ("c[i] = a[j:j + 8].max()", "f32 f32 f32", {"max.NaN.f32": 7, **LOADS}),
    ("c[i] = abs(a[j:j + 8] * b[0]).max()", "f32 f32 f32", {"abs.f32": 8, "and.b32": 0}),
    ("c[i] = a[j:j + 8] @ b[j:j + 8]", "bf16 bf16 f32", {"fma.rn.f32": 7, **LOADS}),
    ("c[j:j + 8] = a[j:j + 8] * b[0]", "bf16 f32 f8e4m3", {"cvt.rn.satfinite.e4m3x2.f32": 4}),
    ("c[j:j + 8] = a[j:j + 8]", "f8e4m3 f32 f16", {"cvt.rn.f16x2.e4m3x2": 4}),
    ("c[i] = a[j:j + 8].astype(lw.i32) @ b[j:j + 8]", "i8 u8 i32", {"dp4a.s32.u32": 2}),
    ("c[j:j + 8] = subgroup.shuffle_xor(a[j:j + 8], 1)", "f16 f16 f16", {"shfl.sync.bfly.b32": 4}),
    (
        "atomic.add(c[b[i]:], 0, a[j:j + 8])",
        "bf16 i32 bf16",
        {"red.relaxed.gpu.global.add.noftz.v4.bf16x2": 1},
    ),
]


@pytest.mark.parametrize(("statement", "dtypes", "wanted"), CASES, ids=[x[0] for x in CASES])
def test_the_instructions(ptxas, statement, dtypes, wanted):
    body = f"i = grid.thread_id()\nj = 8 * i\n{statement}"
    arrays = (np.zeros(4096, getattr(lw, name).numpy) for name in dtypes.split())
    compiled = make_kernel("a, b, c", body, "import numpy as np").compile("sm_90", 128)(*arrays)
    found = Counter(re.findall(r"^\s+([a-z][\w.]+)\s", compiled.asm, re.MULTILINE))
    assert {name: found[name] for name in wanted} == wanted
    assert "0 bytes stack frame" in ptxas(compiled)
