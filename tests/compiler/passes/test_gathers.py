"""A large batch of checked loads shares one test."""

import re
from functools import partial

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise._compiler import passes
from lanewise._compiler.ir import Const, ops
from lanewise._compiler.passes.flatten import _Flattener
from lanewise._compiler.passes.rewriter import Rewriter

ROWS = "np.array([table[k, :4]{} for k in picks[i, :{}].copy()])"


class GuardsToBranches(Rewriter):
    def rewrite(self, op, operands):
        if op.guard is None:
            return super().rewrite(op, operands)
        attrs = {"array": op.access.array, "count": op.access.count}
        zeros = [Const(x.dtype, 0) for x in op.results]
        load = partial(self.builder.emit, op.kind, operands[:-1], attrs)
        return self.branch(operands[-1], load, lambda: zeros)


@pytest.fixture
def batching_device(device, monkeypatch):
    """Only CUDA keeps guards on loads. Another GPU is made to keep them until after the pass."""
    if device._target.is_gpu and "guarded_load" not in device._target.operations:
        steps = [*passes._AFTER_LAYOUT]
        steps.insert(steps.index(passes.report_faults), lambda f: GuardsToBranches(f).run())
        monkeypatch.setattr(passes, "_AFTER_LAYOUT", steps)
        monkeypatch.setattr(_Flattener, "takes_guard", lambda self, op: op.kind is ops.LOAD)
    return device


def gather(count, conversion="", then="", **options):
    body = f"i = grid.thread_id()\nrows = {ROWS.format(conversion, count)}\n"
    body += f"out[i, :4] = rows.sum(axis=0)\n{then}"
    return make_kernel("table, picks, out", body, "import numpy as np", **options)


def arguments():
    rng = np.random.default_rng(0)
    table = rng.integers(100, size=(50, 16)).astype(np.float32)
    return table, rng.integers(50, size=(64, 32), dtype=np.int32), np.zeros((64, 16), np.float32)


def batches(kernel):
    """How many wide loads of floats each basic block has with no predicate."""
    table, picks, out = arguments()
    asm = kernel.compile("sm_90", 64)(table, picks.astype(np.int64), out).asm
    blocks = re.split(r"\bbra\b|^\$L\w+:", asm, flags=re.MULTILINE)
    counts = (len(re.findall(r"^\s+ld\.global\.nc\.v4\.b32", x, re.MULTILINE)) for x in blocks)
    return [*filter(None, counts)]


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        (gather(8), [8]),
        (gather(8, ".astype(lw.f64)"), [8]),
        (gather(4), []),
        (gather(24), [16, 8]),
        (gather(16, max_registers=64), [8, 8]),
    ],
    ids=["eight", "converted", "too few", "too many", "few registers"],
)
def test_a_batch_is_loaded_with_no_predicates(kernel, wanted):
    assert batches(kernel) == wanted


@pytest.mark.parametrize(("count", "conversion"), [(8, ""), (8, ".astype(lw.f64)"), (24, "")])
def test_the_results(batching_device, count, conversion):
    table, picks, out = arguments()
    gather(count, conversion).on(batching_device)[1, 64](table, picks, out)
    assert (out[:, :4] == table[picks[:, :count], :4].sum(axis=1)).all()


@pytest.mark.parametrize("position", [0, 5, 17])
@pytest.mark.parametrize("stray", [50, -1, 1 << 30])
def test_the_first_stray_index_is_named(batching_device, position, stray):
    table, picks, out = arguments()
    picks[37, position], picks[37, position + 2] = stray, 777
    with pytest.raises(lw.LaunchError, match=rf"index {stray}\b"):
        gather(24).on(batching_device)[1, 64](table, picks, out)


def test_a_check_in_a_batch_still_guards_a_later_store(batching_device):
    kernel = gather(8, then="table[picks[i, 3], 5] = 1").on(batching_device)
    table, picks, out = arguments()
    kernel[1, 64](table, picks, out)
    assert (table[picks[:, 3], 5] == 1).all()
    picks[9, 3] = 1 << 28
    with pytest.raises(lw.LaunchError, match=f"index {1 << 28}"):
        kernel[1, 64](table, picks, out)
