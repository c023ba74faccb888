import numpy as np
import pytest
from arrays.as_numpy import assert_agrees, kernel_of, refusal

import lanewise as lw

DTYPES = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def complexes(dtype, *shape):
    return (np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


@DTYPES
def test_arithmetic_and_maths(device, dtype):
    expressions = """
        x + y | x - 2 | 2.5 - x | x * y | 1j * x | x * n | x / y | y / x | 1 / x
        x / 3 | -x | +x | x ** 2 | x ** -3 | x ** 0.5 | 2 ** x | x ** y | abs(x)
        x.conjugate() | x.real - x.imag | x == y | x != x + 0 | np.exp(x) | np.log(x) | np.sqrt(x)
        np.sqrt(-y) | np.angle(x) | cmath.exp(1j * n) | cmath.phase(y) | cmath.rect(2, n)
        complex(x.imag, n) | w * x | z[:3] @ z[1:] | z.sum() | z.prod() | z.mean()
        np.linalg.norm(z) | np.vdot(z, z[::-1]) | (z * z.conj()).real.max() | np.where(n > 1, x, 0)
        (x if n > 5 else 1.5) | np.array([x, 1, 2j]).sum() | np.isnan(x) | bool(x) | np.round(x, 1)
    """.replace("\n", " | ").split("|")
    items = [x.strip() for x in expressions if x.strip()]
    body = "x, y = z[0], z[1]\n" + "".join(f"out[{k}] = {x}\n" for k, x in enumerate(items))
    rtol = 2e-5 if dtype is np.complex64 else 1e-13
    out = np.zeros(len(items), dtype)
    assert_agrees(device, body, rtol=rtol, z=complexes(dtype, 4), out=out, n=3, w=1 - 2j)


@DTYPES
@pytest.mark.parametrize(
    "body",
    [
        "z[0] *= z[:, n]",
        "z.real[1] = z.imag[2]\nz[n].imag[:2] += 1",
        "z[0, :2] = z.view(z.real.dtype)[1, 1:3] + z.reshape(-1)[n:n + 2]",
        "s = lw.shared((2, 4), z.dtype)\ns[:] = z[:2]\nz[2] = s.T[:, 1] - s[0]",
        "total = 0j\nfor x in z[n]:\n    total = total * 0.5 + x\nz[0, 0] = total",
        "total = 0\nfor k in range(n):\n    total += z[k, k]\nz[0, 0] = total",
        "v = np.zeros(4, z.dtype)\nfor row in z:\n    v += row\nv[n] = 2\nz[0] = v",
        "z[0, 0] = ROOTS[n] + (1j, 2j, 3, 4j)[n]",
    ],
)
def test_arrays(device, dtype, body):
    helpers = "ROOTS = np.exp(2j * np.pi * np.arange(8) / 8)"
    assert_agrees(device, body, helpers, z=complexes(dtype, 4, 4), n=3)


@DTYPES
def test_any_strides_and_alignment(device, dtype):
    packed = np.zeros(6, [("tag", "u1"), ("z", dtype)])
    packed["z"] = complexes(dtype, 6)
    kernel = kernel_of("z[block.thread_id()] *= 1j", "z").on(device)
    for z in (complexes(dtype, 12)[::-2], complexes(dtype, 6, 3)[:, 1], packed["z"]):
        expected = z * 1j
        kernel[1, 6](z)
        np.testing.assert_array_equal(z, expected)


def test_among_threads(device):
    body = """
        t = block.thread_id()
        out[t] = block.inclusive_scan(z[t]) + subgroup.shuffle_xor(z[t], 1)
        atomic.add(out, 64, z[t])
    """
    z, out = complexes("c8", 64), np.zeros(65, "c8")
    kernel_of(body, ["z", "out"]).on(device)[1, 64](z, out)
    np.testing.assert_allclose(out, [*z.cumsum() + z[np.arange(64) ^ 1], z.sum()], atol=1e-4)


@DTYPES
def test_device_arrays(device, dtype):
    z = complexes(dtype, 4, 6)
    a = lw.to_device(z, device)
    a[0], a[1, ::2], a[2] = z[0], z[1, ::2], z[2] = 1 + 2j, z[3, :3], np.arange(6)
    a[3] = lw.to_device(np.float32(z[3].real), device)
    z[3] = np.float32(z[3].real)
    np.testing.assert_array_equal(a.T.copy().numpy(), z.T)
    assert a.dtype.numpy == dtype and not lw.zeros(3, a.dtype, device).numpy().any()


def test_tensors(torch):
    z, kernel = torch.tensor([1 + 2j, 3j]), kernel_of("z[1] += z[0]", "z")
    kernel[1, 1](z)
    assert z.tolist() == [1 + 2j, 1 + 5j] == torch.from_dlpack(lw.to_device(z, "cpu")).tolist()
    with pytest.raises(lw.LaunchError, match="resolve_conj"):
        kernel[1, 1](z.conj())
    with pytest.raises(lw.LaunchError, match="takes no complex numbers"):
        lw.ops.sum(z)


def test_two_numbers_move_as_one_vector_in_single_precision():
    kernel = kernel_of("i = 2 * grid.thread_id()\nz[i:i + 2] *= np.exp(1j * x[0])", "zx")
    compiled = kernel.compile("sm_90", 32)(complexes("c8", 64), np.ones(1, "f4"))
    assert {x.width for x in compiled.accesses if x.array == "z"} == {16}
    assert ".f64" not in compiled.asm and all(x.where == "host" for x in compiled.checks)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x[0] = z[0]", "a complex number does not convert to f32"),
        ("z[0] < z[1]", "`lt` does not apply to a complex number"),
        ("lw.math.sin(z[0])", "expected a number, not a complex number"),
        ("subgroup.reduce(z[0], 'mul')", "does not apply to complex numbers"),
    ],
)
def test_refusals(body, cause):
    assert cause in refusal(body, z=complexes("c8", 4), x=np.ones(1, "f4"))
