"""Three kernels of language models that memory should limit, each beside its yardstick.

    python benchmarks/language_models.py

| Kernel | Yardstick |
|---|---|
| A product of 4-bit weights with an f16 vector | The bandwidth of a copy |
| Cross-entropy over 50257 words, whose rows are not aligned | The same over 50304, whose rows are |
| An embedding's gradient in bf16, with Zipf's ids | PyTorch's `index_add_` |

Every result is checked before it is timed, and every time is a median. With no CUDA device, the
kernels are only checked, at small sizes on the CPU.
"""

import math
from functools import partial

import numpy as np
import torch

import lanewise as lw
from lanewise import atomic, block
from lanewise._jit.timer import median_seconds
from lanewise.math import fast_exp2

ROUNDS = 4
WEIGHTS_PER_SCALE = 128
# A word holds four pairs of weights. A byte's upper one is left where it lies, 16 times too large.
SHIFTS, MASKS = np.uint32([0, 0, 8, 8]), np.uint32([0x000F000F, 0x00F000F0] * 2)
UNITS = np.float16([1, 1, 1 / 16, 1 / 16] * 2)
LOG2_E = math.log2(math.e)


@lw.func
def unpack(words):
    """Weights from -8 to 7, in f16. Under the exponent of 1024, the lowest bits count in ones."""
    halves = (words[:, :, None] >> SHIFTS & MASKS | 0x64006400).view(lw.f16)
    return halves * UNITS - (1024 * UNITS + 8)


@lw.kernel
def int4_product(words, scales, x, out, rows: lw.Const[int]):
    """A block takes a few rows, so that each load of `x` serves them all."""
    top, totals = block.id() * rows, np.zeros(rows, lw.f32)
    for k in range(block.thread_id() * 4, words.shape[1], block.size() * 4):
        scale = scales[top : top + rows, 8 * k // WEIGHTS_PER_SCALE].copy()
        weights = unpack(words[top : top + rows, k : k + 4]).reshape(rows, 16, 2)
        inputs = x[8 * k : 8 * k + 32].copy().reshape(16, 2)
        pairs = np.zeros((rows, 2), lw.f16)  # sixteen terms are few enough to add up in f16
        for j in lw.static(range(16)):
            pairs += weights[:, j] * inputs[j]
        totals += pairs.astype(lw.f32).sum(axis=1) * scale
    totals = block.reduce(totals)
    if block.thread_id() == 0:
        out[top : top + rows] = totals


@lw.kernel(max_registers=32)  # so that two blocks of 1024 threads share a multiprocessor
def cross_entropy(logits, labels, losses, gradients):
    """A block takes a row. It reads it once for the loss, and again for the gradient."""
    row, label, length = block.id(), labels[block.id()], logits.shape[1]
    # The row is aligned vectors, between a few elements at its edges, which the last threads take.
    start = lw.misalignment(logits, (row, 0))
    stop = start + max(length - start, 0) // 8 * 8
    columns = start + block.thread_id() * 8, stop, block.size() * 8
    spare = block.size() - 1 - block.thread_id()
    edge = spare if spare < start else stop + spare - start
    edge_z = lw.f32(logits[row, edge]) * LOG2_E if edge < length else -math.inf

    peak = max(edge_z, -1e30)
    mass = fast_exp2(edge_z - peak)
    for column in range(*columns):
        z = logits[row, column : column + 8].astype(lw.f32) * LOG2_E
        higher = max(peak, z.max())
        peak, mass = higher, mass * fast_exp2(peak - higher) + fast_exp2(z - higher).sum()
    highest = block.reduce(peak, "max")
    log_total = highest + math.log2(block.reduce(mass * fast_exp2(peak - highest)))
    if block.thread_id() == 0:
        losses[row] = log_total / LOG2_E - logits[row, label]

    if edge < length:
        gradients[row, edge] = fast_exp2(edge_z - log_total) - (edge == label)
    for column in range(*columns):
        z = logits[row, column : column + 8].astype(lw.f32)
        chances = fast_exp2(lw.math.fma(z, LOG2_E, -log_total))
        gradients[row, column : column + 8] = chances - (np.arange(8) == lw.i32(label - column))


@lw.kernel
def embedding_gradient(upstream, ids, table):
    token = block.id()
    for column in range(block.thread_id() * 8, table.shape[1], block.size() * 8):
        atomic.add(table, (ids[token], column), upstream[token, column : column + 8])


def assert_close(found, wanted, tolerance):
    assert (found.float() - wanted).abs().max() <= tolerance * wanted.abs().max()


def checked_product(height, width, device, rows=4, threads=64):
    """Return a launch whose result has been checked, and the bytes that it must move."""
    codes = torch.randint(16, (height, width), dtype=torch.int32, device=device)
    # Neighbouring weights lie at the same place in the two halves of a word.
    words = sum(codes[:, j::8] << (j // 2 * 4 + j % 2 * 16) for j in range(8)).view(torch.uint32)
    scales = torch.rand(height, width // WEIGHTS_PER_SCALE, device=device).half() / 64
    x, out = torch.randn(width, device=device).half(), scales.new_zeros(height)
    launch = partial(int4_product[height // rows, threads], words, scales, x, out, rows)
    launch()
    weights = (codes - 8) * scales.float().repeat_interleave(WEIGHTS_PER_SCALE, dim=1)
    assert_close(out, weights @ x.float(), 5e-3)
    return launch, words.nbytes + scales.nbytes


def checked_cross_entropy(tokens, vocabulary, device, threads=1024):
    logits = (torch.randn(tokens, vocabulary, device=device) * 4).bfloat16()
    labels = torch.randint(vocabulary, (tokens,), device=device)
    losses, gradients = torch.zeros(tokens, device=device), torch.zeros_like(logits)
    launch = partial(cross_entropy[tokens, threads], logits, labels, losses, gradients)
    launch()
    exact = logits.float().requires_grad_()
    wanted = torch.nn.functional.cross_entropy(exact, labels, reduction="none")
    assert_close(losses, wanted.detach(), 1e-5)
    assert_close(gradients, torch.autograd.grad(wanted.sum(), exact)[0], 5e-3)
    return launch, 2 * logits.nbytes


def checked_embedding(tokens, vocabulary, width, device, threads=256):
    """Return our launch and PyTorch's. The addends are small integers, so any order is exact."""
    frequencies = 1 / torch.arange(1, vocabulary + 1, device=device)
    ids = torch.multinomial(frequencies, tokens, replacement=True)
    upstream = torch.randint(-1, 2, (tokens, width), device=device).bfloat16()
    table = upstream.new_zeros(vocabulary, width)
    launch = partial(embedding_gradient[tokens, threads], upstream, ids, table)
    launch()
    assert torch.equal(table, torch.zeros_like(table).index_add_(0, ids, upstream))
    return launch, partial(table.index_add_, 0, ids, upstream)


def seconds(*launches):
    """The time of one launch. Several are timed at once, since an event takes microseconds."""

    def run():
        for launch in launches * ROUNDS:
            launch()

    run()
    return median_seconds(run, lw.device("cuda"), repeats=9) / (ROUNDS * len(launches))


def bandwidth(*jobs):
    """Bytes a second. A job is a launch and the bytes that it must move."""
    launches, moved = zip(*jobs, strict=True)
    return np.mean(moved) / seconds(*launches)


def main():
    torch.manual_seed(0)
    if not torch.cuda.is_available():
        checked_product(8, 2560, "cpu")
        for vocabulary in (3, 1003):
            checked_cross_entropy(9, vocabulary, "cpu", threads=64)
        checked_embedding(50, 20, 64, "cpu")
        print("The results are right. Timing needs a CUDA device.")
        return
    source, copy = torch.zeros(2, 1 << 30, dtype=torch.uint8, device="cuda")
    best = bandwidth((partial(copy.copy_, source), 2 * source.nbytes))
    print(f"{torch.cuda.get_device_name()}: a copy moves {best / 1e9:.0f} GB/s")
    # The L2 cache could keep much of one matrix. Four take turns, as a model's layers do.
    product = bandwidth(*(checked_product(28672, 8192, "cuda") for _ in range(4)))
    print(f"int4 product, 28672 × 8192: {product / best:.0%} of that")
    odd, even = (bandwidth(checked_cross_entropy(2048, n, "cuda")) for n in (50257, 50304))
    print(f"cross-entropy: {odd / best:.0%} at 50257, {even / best:.0%} at 50304")
    ours, theirs = map(seconds, checked_embedding(16384, 128256, 4096, "cuda"))
    print(f"embedding gradient: {ours * 1e6:.0f} µs; `index_add_` takes {theirs * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
