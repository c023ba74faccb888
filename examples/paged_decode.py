"""Attention for one new token of each sequence, over a cache of keys and values kept in pages.

Its time should be that of reading the cache once. Three things bring it near that.

- The query heads that share a key head are the rows of one matrix, so tensor cores do their
  arithmetic. With the queries on the left, the weights go from one product to the next in
  registers. Eight rows fill only half of an instruction, which costs less than storing them.
- Each subgroup has a key head to itself, so the softmax needs only shuffles.
- Each sequence is split among several blocks, so that even a small batch keeps many pages in
  flight on every multiprocessor. A second kernel merges their parts.
"""

import math
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise.math import fast_exp2


class Cache(NamedTuple):
    """Unused places in a sequence's last page get a weight of zero, so they must be finite."""

    keys: np.ndarray  # (page, key head, token, width), with any strides
    values: np.ndarray
    table: np.ndarray  # (sequence, n): the page that has each run of a sequence's tokens
    lengths: np.ndarray  # in tokens, and at least 1


class Plan(NamedTuple):
    group: int  # query heads for each key head
    page: int  # tokens in a page
    width: int
    heads: int = 1  # key heads for each block. It must divide their number
    stages: int = 3


@lw.kernel
def attend(queries, cache, totals, peaks, masses, plan: lw.Const):
    """Leave each part's weighted sum, its highest score, and the sum of its weights."""
    top, part, sequence = block.id(0) * plan.heads, block.id(1), block.id(2)
    length = int(cache.lengths[sequence])
    pages = lw.cdiv(length, plan.page)
    first, end = pages * part // grid.size(1), pages * (part + 1) // grid.size(1)

    def corner(step):
        return cache.table[sequence, first + step], top, 0, 0

    shape = (1, plan.heads, plan.page, plan.width)
    keys = block.tiles(cache.keys, shape, end - first, corner, plan.stages)
    values = block.tiles(cache.values, shape, end - first, corner, plan.stages)

    own, size = subgroup.id(), (plan.group, plan.width)
    head = (top + own) * plan.group
    query = subgroup.matrix(size, queries.dtype, lambda r, c: queries[sequence, head + r, c])
    total, mass = subgroup.matrix(size, lw.f32), subgroup.matrix((plan.group, 1), lw.f32)
    peak = subgroup.matrix((plan.group, 1), lw.f32, -math.inf)
    scale = math.log2(math.e) / math.sqrt(plan.width)  # so that the softmax can use powers of 2
    for page in range(first, end):
        scores = subgroup.matmul(query, next(keys)[0, own].T) * scale
        scores = np.where(scores.columns < lw.i32(length - page * plan.page), scores, -math.inf)
        higher = np.maximum(peak, scores.max(axis=1, keepdims=True))
        weights, shrink = fast_exp2(scores - higher), fast_exp2(peak - higher)
        peak, mass = higher, mass * shrink + weights.sum(axis=1, keepdims=True)
        total = subgroup.matmul(weights.astype(query.dtype), next(values)[0, own], total * shrink)
    block.store(totals[sequence, part], (head, 0), total)
    block.store(peaks[sequence], (head, part), peak)
    block.store(masses[sequence], (head, part), mass)


@lw.kernel
def merge(totals, peaks, masses, out):
    head, sequence, column = block.id(0), block.id(1), block.thread_id()
    peak, total, mass = lw.f32(-math.inf), lw.f32(0), lw.f32(0)
    for part in range(peaks.shape[2]):
        peak = max(peak, peaks[sequence, head, part])
    for part in range(peaks.shape[2]):
        share = fast_exp2(peaks[sequence, head, part] - peak)  # zero for a part with no pages
        total += share * totals[sequence, part, head, column]
        mass += share * masses[sequence, head, part]
    out[sequence, head, column] = total / mass


def decode(device, queries, cache, out, parts, **tuning):
    """`queries` and `out` are (sequence, head, width). An H100 wants about 1,000 subgroups."""
    (batch, heads, width), (_, key_heads, page, _) = queries.shape, cache.keys.shape
    plan = Plan(heads // key_heads, page, width, **tuning)
    totals = lw.empty((batch, parts, heads, width), lw.f32, device=device)
    peaks, masses = (lw.empty((batch, heads, parts), lw.f32, device=device) for _ in range(2))
    blocks, threads = (key_heads // plan.heads, parts, batch), plan.heads * device.subgroup_size
    attend.on(device)[blocks, threads](queries, cache, totals, peaks, masses, plan)
    merge.on(device)[(heads, batch), width](totals, peaks, masses, out)


def main():
    rng, device = np.random.default_rng(0), lw.device()
    lengths, key_heads, group, page = np.int32([100, 1, 48]), 2, 8, 16
    width = 128 if device.name.startswith("cuda") else 32  # which compiles sooner
    table = rng.permutation(len(lengths) * 7).astype(np.int32).reshape(len(lengths), -1)
    keys, values = rng.normal(size=(2, table.size, page, key_heads, width)).astype(lw.bf16)
    queries = rng.normal(size=(len(lengths), key_heads * group, width)).astype(lw.bf16)
    cache, out = Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2), table, lengths), queries.copy()

    decode(device, queries, cache, out, parts=2)

    for query, pages, length, result in zip(queries, table, lengths, out, strict=True):
        k, v = (np.float64(np.vstack(x[pages])[:length]).repeat(group, 1) for x in (keys, values))
        weights = np.exp(np.einsum("hw,thw->ht", np.float64(query), k) / math.sqrt(width))
        expected = np.einsum("ht,thw->hw", weights / weights.sum(axis=1, keepdims=True), v)
        np.testing.assert_allclose(np.float64(result), expected, atol=0.01)
    print(f"{lengths.sum()} tokens in pages of {page} on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
