"""Taking each barrier out of the project's own kernels, one at a time."""

import numpy as np
import pytest
from tile_kernels import cases, example_arguments

import lanewise as lw
from lanewise import block
from lanewise._compiler.ir import ops
from lanewise._jit import checking
from lanewise._tools.cli import kernels
from lanewise.testing import assert_clean


@lw.kernel
def twice(collective: lw.Const, a):
    """A collective's last barrier guards its scratch against the next call, so call it again."""
    for _ in range(2):
        a[block.thread_id()] = collective(a[block.thread_id()])


def launches():
    matrix, values = np.ones((40, 50), np.float32), np.ones(5000, np.float32)
    yield "transpose", kernels.transpose, (2, 2), (32, 8), (matrix, matrix.T.copy())
    yield "block_sums", kernels.block_sums, 2, 256, (values, np.zeros(2, np.float32))
    for case in cases(384):
        arguments = *example_arguments(case, np.random.default_rng(0)), "row_major"
        yield case.name, case.kernel, 1, case.block, arguments
    for name in ("broadcast", "reduce", "inclusive_scan", "exclusive_scan"):
        for threads in (32, 48, 64, 256):  # one subgroup, a partial one, a few, and many
            arguments = getattr(block, name), np.ones(threads, np.int32)
            yield f"{name}-{threads}", twice, 1, threads, arguments


def regions(region):
    yield region
    for op in region.walk():
        yield from op.regions


@pytest.mark.parametrize("launch", list(launches()), ids=lambda launch: launch[0])
def test_each_barrier_is_missed(launch, monkeypatch):
    _, kernel, grid, threads, arguments = launch
    trace, barriers, removed = checking.trace, set(), None

    def trace_without_one(*args):
        traced = trace(*args)
        body = traced.function.body
        found = (op for op in body.walk() if op.kind in (ops.BLOCK_SYNC, ops.SUBGROUP_SYNC))
        barriers.update((op.span, op.kind) for op in found)  # unrolled copies go together
        for region in regions(body):
            region.ops = [op for op in region.ops if (op.span, op.kind) != removed]
        return traced

    def check():
        return lw.kernel(kernel.__wrapped__).check()[grid, threads](*arguments)

    monkeypatch.setattr(checking, "trace", trace_without_one)
    assert_clean(check())
    assert barriers
    for removed in barriers:
        assert "race" in {finding.kind for finding in check().findings}, removed
