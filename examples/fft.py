"""A batch of complex Fourier transforms, with one block for each row.

This is Stockham's method, which needs no reordering at the end. Each stage joins transforms four at
a time, and each thread holds four numbers. The exchange between stages is a reshape of one shared
array, whose layout the compiler chooses.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import block


@lw.func
def transform_four(values):
    a, b, c, d = values
    turned = (b - d) * -1j
    return np.array([(a + c) + (b + d), (a - c) + turned, (a + c) - (b + d), (a - c) - turned])


@lw.kernel
def fft(signals, roots, spectra):
    """Rows have four times as many elements as a block has threads, which is a power of four."""
    row, t, n = block.id(), block.thread_id(), 4 * block.size()
    assert signals.shape[1] == n
    exchange = lw.shared(n, signals.dtype)
    values = transform_four(signals[row, :n].reshape(4, -1)[:, t])
    for stage in lw.static(range(1, round(math.log(n, 4)))):
        done = 4**stage  # the length of the transforms so far
        exchange.reshape(-1, 4, done // 4)[t // (done // 4), :, t % (done // 4)] = values
        block.sync()
        turns = np.array([roots[t % done * k * (n // (4 * done))] for k in range(4)])
        values = transform_four(exchange.reshape(4, -1)[:, t] * turns)
        block.sync()
    spectra[row, :n].reshape(4, -1)[:, t] = values


def main():
    rng, device = np.random.default_rng(0), lw.device()
    for n in (64, 1024):
        signals = rng.standard_normal((20, 2 * n), np.float32).view(np.complex64)
        roots = np.exp(-2j * np.pi * np.arange(n) / n).astype(np.complex64)
        spectra = np.empty_like(signals)

        fft.on(device)[len(signals), n // 4](signals, roots, spectra)

        np.testing.assert_allclose(spectra, np.fft.fft(signals.astype(np.complex128)), atol=1e-4)
        print(f"{len(signals)} transforms of {n} on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
