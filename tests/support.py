"""Helpers for tests that build kernels from text, or run one function on every lane."""

import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import grid
from lanewise._compiler.ir import format_function

DTYPES = {
    "bool": np.bool_,
    **{
        f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}").type
        for kind in "iu"
        for bits in (8, 16, 32, 64)
    },
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
PRELUDE = "import math\nimport lanewise as lw\nfrom lanewise import atomic, block, grid, subgroup\n"

_folder = tempfile.TemporaryDirectory(prefix="lanewise-sources-")
_numbers = itertools.count()


def unavailable(reason):
    """Skip the test, except in CI, which installs whatever it lacks."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def needs(module):
    if importlib.util.find_spec(module) is None:
        unavailable(f"{module} is not installed")
    return importlib.import_module(module)


def capture(graph):
    """JAX polls its streams from a thread, which would spoil a capture that minds all threads."""
    return needs("torch").cuda.graph(graph, capture_error_mode="thread_local")


def sanitized(source, beside, tool="memcheck"):
    """Run Python under NVIDIA's sanitizer. It can import the modules that lie `beside` a file."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([os.path.dirname(beside), *sys.path]),
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # so that the sanitizer knows each tensor's ends
    }
    command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no", sys.executable]
    return subprocess.run(
        [*command, "-c", source], env=environment, capture_output=True, text=True, timeout=300
    )


def load_module(source, prelude=PRELUDE):
    """Import `source` from a file of its own."""
    path = Path(_folder.name, f"generated_{next(_numbers)}.py")
    path.write_text(prelude + textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def make_kernel(parameters, body, helpers="", **options):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    decorator = f"@lw.kernel(**{options})" if options else "@lw.kernel"
    source = f"{textwrap.dedent(helpers)}\n{decorator}\ndef kernel({parameters}):\n{body}\n"
    return load_module(source).kernel


def lowered_ir(compiled):
    """A compiled kernel's IR after the last pass, as text."""
    return format_function(compiled._function)


def random_bits(rng, dtype, count):
    """Every bit pattern is as likely as any other, so floats include NaNs and subnormals."""
    if np.dtype(dtype) == bool:
        return rng.random(count) < 0.5
    return rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def may_flush(device, dtype, *arrays):
    """Where any of `arrays` is subnormal in `dtype`'s arithmetic, if `device` may flush that."""
    info = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    target, mask = device._target, np.zeros(len(arrays[0]), bool)
    if (
        target.back_end == "vulkan"
        and f"shaderDenormPreserveFloat{info.bits}" not in target.features
    ):
        with np.errstate(all="ignore"):
            for a in arrays:
                size = np.abs(a if a.dtype == np.longdouble else a.astype(np.float64))
                mask |= (size < info.tiny) & (size * 4 > info.smallest_subnormal)
    return mask


@lw.kernel
def _apply(function: lw.Const, a, b, out):
    i = grid.thread_id()
    out[i] = function(a[i], b[i])


def per_thread(device, function, a, b=None, dtype=None, block=None):
    """`function(a[i], b[i])` on thread i, in one block unless `block` is given."""
    out = np.zeros(len(a), dtype or a.dtype)
    block = block or len(a)
    _apply.on(device)[len(a) // block, block](function, a, a if b is None else b, out)
    return out


def evaluate(device, expression, dtype, **arrays):
    """`expression` element by element. Its type must be exactly `dtype`."""
    count = len(next(iter(arrays.values())))
    loads = "; ".join(f"{name} = {name}_array[index]" for name in arrays)
    kernel = make_kernel(
        ", ".join(["out", *(f"{name}_array" for name in arrays)]),
        f"""
        index = grid.thread_id()
        if index < len(out):
            {loads}
            result = {expression}
            assert lw.static(result.dtype == out.dtype), f"the result is {{result.dtype}}"
            out[index] = result
        """,
    )
    out = np.zeros(count, dtype)
    kernel.on(device)[-(-count // 64), 64](out, *arrays.values())
    return out
