"""RMSNorm from bf16 to 8-bit floats, with a scale for each row, as before a quantised product.

One block takes a row, and holds it in registers through both reductions. So it is read only once.
"""

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import block

THREADS = 128
PIECE = 8  # elements in 16 bytes of bf16, which one instruction loads
LARGEST = 448  # of `lw.f8e4m3`


@lw.kernel
def rms_norm(x, weight, out, scales, pieces: lw.Const[int], eps=1e-6):
    row = block.id()
    starts = [(k * block.size() + block.thread_id()) * PIECE for k in range(pieces)]

    def load(vector):
        """This thread's pieces of a row. Those past its end read as zeros."""
        return np.array([lw.load(vector, start, count=PIECE) for start in starts]).astype(lw.f32)

    values = load(x[row])
    mean_square = block.reduce((values * values).sum()) / x.shape[1]
    values *= lw.math.rsqrt(mean_square + eps) * load(weight)

    scale = max(block.reduce(abs(values).max(), "max"), 1e-10) / LARGEST
    for start, piece in zip(starts, values * (1 / scale), strict=True):
        lw.store(out[row], start, piece)  # a store rounds to the array's dtype
    if block.thread_id() == 0:
        scales[row] = scale


def main():
    rng, device = np.random.default_rng(0), lw.device()
    x = rng.normal(0, 3, (16, 3000)).astype(ml_dtypes.bfloat16)
    weight = rng.normal(1, 0.1, x.shape[1]).astype(ml_dtypes.bfloat16)
    out, scales = np.empty(x.shape, ml_dtypes.float8_e4m3fn), np.empty(len(x), np.float32)

    pieces = lw.cdiv(x.shape[1], THREADS * PIECE)
    rms_norm.on(device)[len(x), THREADS](x, weight, out, scales, pieces)

    wide = x.astype(np.float64)
    exact = wide / np.sqrt((wide**2).mean(axis=1, keepdims=True) + 1e-6) * weight.astype(np.float64)
    np.testing.assert_allclose(scales, abs(exact).max(axis=1) / LARGEST, rtol=1e-5)
    # Three bits of fraction leave an error of up to 2^-4, and subnormals one of 2^-10.
    np.testing.assert_allclose(out.astype("f8"), exact / scales[:, None], rtol=2**-4, atol=2**-10)
    print(f"{x.shape} {x.dtype} to {out.dtype} on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
