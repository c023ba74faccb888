"""Running one piece of source both as a kernel and as plain Python on NumPy arrays."""

import copy
import textwrap
import types

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw

IMPORTS = """
import cmath, dataclasses, enum, itertools, math, operator
from typing import NamedTuple
import numpy as np
"""


def kernel_of(body, names, helpers=""):
    return make_kernel(", ".join(names), body, IMPORTS + textwrap.dedent(helpers))


def by_numpy(body, arguments, helpers=""):
    """The arguments after one thread has run `body`, with none of the compiler."""
    plain = types.SimpleNamespace(
        func=lambda f: f, static=lambda x: x, local=np.zeros, shared=np.zeros, zeros=np.zeros
    )
    for name in ("f16", "f32", "f64", "i8", "i32", "i64", "u8", "u16", "u32", "c64", "c128"):
        setattr(plain, name, getattr(lw, name).numpy.type)
    indented = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    scope = {"lw": plain, "__name__": __name__}
    exec(
        f"{IMPORTS}{textwrap.dedent(helpers)}\ndef run({', '.join(arguments)}):\n{indented}", scope
    )
    copies = copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        scope["run"](**copies)
    return copies


def assert_agrees(device, body, helpers="", rtol=1e-5, **arguments):
    """One thread leaves in the arguments what NumPy does, on `device` and under the checker."""
    expected, kernel = by_numpy(body, arguments, helpers), kernel_of(body, arguments, helpers)
    for launch in (kernel.on(device), *[kernel.check()] * (device.name == "cpu")):
        given = copy.deepcopy(arguments)
        report = launch[1, 1](*given.values())
        assert not (report and report.findings), str(report)
        for name, array in given.items():
            if isinstance(array, np.ndarray) and array.dtype.kind in "fc":
                np.testing.assert_allclose(array, expected[name], rtol, rtol / 10, err_msg=name)
            elif isinstance(array, np.ndarray):
                np.testing.assert_array_equal(array, expected[name], err_msg=name)


def refusal(body, helpers="", **arguments):
    with pytest.raises(lw.CompileError) as raised:
        kernel_of(body, arguments, helpers).compile("sm_90", 32)(*arguments.values())
    return str(raised.value)


def numbers(*shape, dtype=np.float32):
    """Distinct positive integers, in no order."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) + 1).reshape(shape).astype(dtype)
