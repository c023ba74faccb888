"""A name for something that docs/limits.md lists as missing is told so, and what to do."""

import pkgutil

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw

PRELUDE = """
import ctypes, random
import ml_dtypes
import numpy as np

c_function = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)

class Point: ...

@lw.kernel
def other(a): ...
"""

NAMES = [
    ("lw.mma", "matrix instructions", "block.matmul"),
    ("lw.subgroup.ldmatrix", "matrix instructions", "block.matmul"),
    ("lw.matmul", "matrix instructions", "block.matmul"),
    ("lw.wgmma", "matrix instructions", "block.matmul.*block.tiles"),
    ("lw.dot", "matrix instructions", "block.matmul.*block.load"),
    ("lw.cp_async", "asynchronous copies", "block.tiles"),
    ("lw.block.tma_load", "asynchronous copies", "block.load"),
    ("lw.block.cluster_id", "clusters", "another launch"),
    ("lw.grad", "automatic differentiation", "backward kernel"),
    ("lw.complex64", "complex numbers", "lw.c64"),
    ("lw.float8_e4m3fn", "8-bit floats", "lw.f8e4m3"),
    ("lw.struct", "classes", "NamedTuple"),
    ("lw.vec3", "vector types", "np.array"),
    ("lw.dynamic_shared", "run-time size", "lw.Const"),
    ("lw.subgroup.match_all", "`match_all`", "subgroup.all_equal"),
    ("lw.subgroup.activemask", "arbitrary set of lanes", "neutral value"),
    ("lw.atomic.add_system", "another GPU", "separate launches"),
    ("lw.grid.sync", "barrier across the grid", "another launch"),
    ("lw.random.randint", "random numbers", "lw.random.uniform"),
    ("lw.math.rand", "random numbers", "lw.random.uniform"),
    ("lw.tex2D", "textures", "pass an array"),
    ("lw.inline_ptx", "inline assembly", "@lw.func"),
]
EXPRESSIONS = [
    ("random.random()", "random numbers", "lw.random.uniform"),
    ("np.random.rand()", "random numbers", "lw.random.uniform"),
    ("ml_dtypes.float8_e3m4(a[1])", "8-bit floats", "lw.u8"),
    ("c_function()", "calls to C", "@lw.func"),
    ("Point(a[1])", "classes", "NamedTuple"),
    ("other(a)", "launches from a kernel", "from the host"),
    ("other[1, 1](a)", "launches from a kernel", "from the host"),
    ("match_all(a[1])", "`match_all`", "subgroup.all_equal"),
]


@pytest.mark.parametrize(("name", "feature", "advice"), NAMES)
def test_on_the_host(name, feature, advice):
    with pytest.raises(AttributeError, match=f"Lanewise has no .*{feature}.*{advice}"):
        pkgutil.resolve_name("lanewise:" + name.removeprefix("lw."))


@pytest.mark.parametrize(("expression", "feature", "advice"), NAMES + EXPRESSIONS)
def test_in_a_kernel(expression, feature, advice):
    kernel = make_kernel("a", f"a[0] = {expression}", PRELUDE)
    with pytest.raises(lw.CompileError, match=f"(?s)Lanewise has no .*{feature}.*{advice}"):
        kernel[1, 32](np.zeros(4, "f4"))


@pytest.mark.parametrize(
    ("old", "new"),
    [("barrier", "sync"), ("memory_barrier", "mem_fence"), ("ballot_full_subgroup", "ballot")],
)
def test_a_name_that_quadrants_has_deprecated_gives_its_successor(old, new):
    with pytest.raises(AttributeError, match=f"attribute '{old}'. Did you mean `subgroup.{new}`"):
        getattr(lw.subgroup, old)
    kernel = make_kernel("a", f"subgroup.{old}()")
    with pytest.raises(lw.CompileError, match=f"(?s)attribute `{old}`.*mean `subgroup.{new}`"):
        kernel[1, 32](np.zeros(4, "f4"))


@pytest.mark.parametrize("module", [lw, lw.subgroup, lw.grid, lw.ops])
def test_other_names_are_plainly_absent(module):
    with pytest.raises(AttributeError, match=r"has no attribute 'shufle'$"):
        _ = module.shufle
    assert not hasattr(module, "mma") and not hasattr(module, "__wrapped__")
