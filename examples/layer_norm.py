"""Layer normalisation, with one block for each row. One kernel serves every float dtype."""

import numpy as np

import lanewise as lw
from lanewise import block

THREADS = 128


@lw.kernel
def layer_norm(x, weight, bias, out, eps=1e-5):
    row, first, width = x[block.id()], block.thread_id(), x.shape[1]

    total = 0.0  # it becomes f32 for 16-bit and 32-bit rows, and f64 for f64 ones
    for column in range(first, width, block.size()):
        total += row[column]
    mean = block.reduce(total) / width  # every thread gets the result

    squares = 0.0
    for column in range(first, width, block.size()):
        squares += (row[column] - mean) ** 2
    scale = lw.math.rsqrt(block.reduce(squares) / width + eps)

    for column in range(first, width, block.size()):
        out[block.id(), column] = (row[column] - mean) * scale * weight[column] + bias[column]


def reference(x, weight, bias):
    x = x.astype(np.float64)
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * weight + bias


def main():
    rng, device = np.random.default_rng(0), lw.device()
    for dtype, tolerance in ((np.float32, 1e-5), (np.float16, 1e-3)):
        x = rng.normal(10, 3, (64, 1000)).astype(dtype)
        weight, bias = rng.random((2, 1000)).astype(dtype)
        out = np.empty_like(x)

        layer_norm.on(device)[len(x), THREADS](x, weight, bias, out)

        np.testing.assert_allclose(out, reference(x, weight, bias), tolerance, tolerance)
        print(f"{x.shape} {x.dtype} on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
