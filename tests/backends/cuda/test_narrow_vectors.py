"""Bytes and halves stay packed in words, and are rearranged by byte permutes."""

import random
import re

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import block
from lanewise._backends.cuda.emitter import permutes
from lanewise._compiler.ir import Builder, Const, Value, ops
from lanewise._dtypes import i8, i32, u8, u16, u32


@lw.kernel
def transpose_bytes(a, out):
    rows = [lw.bitcast(word, lw.u8) for word in lw.load(a, (block.thread_id(), 0), 4)]
    columns = [lw.bitcast([row[k] for row in rows], lw.u32) for k in range(4)]
    lw.store(out, (block.thread_id(), 0), columns)


def test_a_transpose_of_bytes(device):
    a = np.random.default_rng(0).integers(0, 256, (32, 4, 4), np.uint8)
    out = np.zeros((32, 4), np.uint32)
    transpose_bytes.on(device)[1, 32](a.reshape(32, 16).view(np.uint32), out)
    np.testing.assert_array_equal(out.view(np.uint8).reshape(a.shape), a.swapaxes(1, 2))
    assert transpose_bytes.compile("sm_90", 32)(out.copy(), out).asm.count("prmt") == 8


def permute(a, b, selector):
    """`prmt.b32` in its default mode, as the PTX manual defines it."""
    return sum(((b << 32 | a) >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k for k in range(4))


def test_permutes_agree_with_the_arithmetic_that_they_replace():
    rng, replaced = random.Random(0), 0
    for _ in range(1500):
        builder, pieces = Builder(), []
        numbers = {Value(u32): np.uint32(rng.getrandbits(32)) for _ in range(rng.randint(1, 4))}
        for place in rng.sample(range(4), 4):
            x = builder.term(rng.choice(list(numbers))).cast(rng.choice([u32, u32, i32]))
            x = x >> rng.choice([0, 8, 16, 24] * 4 + [4])
            x = x & 255 if rng.random() < 0.3 else x.cast(rng.choice([u8] * 12 + [i8, u16]))
            pieces.append(x.cast(u32) << 8 * place)
        word = (pieces[0] | pieces[1] | pieces[2] | pieces[3]).value
        for op in builder.region.ops:
            operands = [x.scalar if isinstance(x, Const) else numbers[x] for x in op.operands]
            numbers[op.results[0]] = ops.evaluate(op.kind, operands, op.attrs)[()]
        parts = [
            (int(numbers[x[0]]) % 2**32, x[1]) if x else (0, 0) for x in permutes.origins(word)
        ]
        assert permutes.assemble(parts, permute) == numbers[word]
        replaced += (word, 0) not in permutes.origins(word)
    assert replaced > 500


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_guarded_vectors_are_moved_as_words(device, dtype):
    kernel = make_kernel(
        "a, out",
        """
        width = 16 // a.dtype.itemsize
        at = [(k * 32 + block.thread_id()) * width for k in range(2)]
        first, second = [lw.load(a, i, width, fill=7) for i in at]
        lw.store(out, at[0], second)
        lw.store(out, at[1], first)
        """,
    )
    size = 1024 // np.dtype(dtype).itemsize
    for length in (size - 5, size - 32):
        a, out = (
            lw.to_device(np.arange(length).astype(dtype), device),
            lw.empty(size, dtype, device),
        )
        kernel[1, 32](a, out)
        wanted = np.append(a.numpy(), [7] * (size - length))
        np.testing.assert_array_equal(out.numpy(), np.roll(wanted, size // 2))
    assert not re.search(r"\.[bu](8|16)\b|prmt", kernel.compile("sm_90", 32)(a, out).asm)
