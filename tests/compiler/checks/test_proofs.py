"""Which checks are left in a kernel, and where they run."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise._tools.cli.kernels import transpose

ARGUMENTS = np.zeros(64, np.float32), np.zeros((8, 8), np.float32), np.zeros(64, np.int32), 5
TARGETS = "sm_90", "gfx942", "vulkan", "cpu"


def compiled(body, target="sm_90", **options):
    kernel = make_kernel("a, m, ids, n", f"i = grid.thread_id()\n{body}", **options)
    return kernel.compile(target, 64)(*ARGUMENTS)


def places(body, target="sm_90"):
    return {(x.array or x.kind, x.where) for x in compiled(body, target).checks}


@pytest.mark.parametrize(
    "body",
    [
        "if i < len(a): a[i] = 1",
        "if i >= len(a): return\na[i] = 1",
        "if 0 < i < len(a) - 1: a[i] = a[i - 1] + a[i + 1]",
        "if not (n < 0 or n >= len(a)): a[n] = 1",
        "if i < len(a): a[len(a) - 1 - i] = 1",
        "if m.shape[1] > 0 and i < m.size: m[i // m.shape[1], i % m.shape[1]] = 1",
        "for k in range(i, len(a), grid.size() * block.size()): a[k] = 1",
        "for k in range(len(a) - 1, -1, -1): a[k] = 1",
        "for k in range(len(a) // 2): a[2 * k] = a[2 * k + 1]",
        "for r in range(len(m)):\n  for c in range(min(r, m.shape[1])): m[r, c] = 1",
        "k = i\nwhile k < len(a):\n  a[k] = 1\n  k += 64",
        "for k in range(len(ids)):\n  if 0 <= ids[k] < len(a): a[ids[k]] = 1",
        "s = lw.shared(64, lw.f32)\ns[block.thread_id() ^ 5] = s[n % 64]",
        "lo, hi = 0, len(a)\nwhile lo < hi:\n  mid = (lo + hi) // 2\n"
        "  lo, hi = (mid + 1, hi) if a[mid] < 3 else (lo, mid)\nlw.store(ids, 0, (lo,))",
        "k = len(a) - 1\nwhile k > 0 and a[k - 1] > 0:\n  a[k] = a[k - 1]\n  k -= 1",
        "if len(a):\n  h = n % len(a)\n  while a[h]:\n    a[h], h = 0, (h + 1) % len(a)",
        "lw.store(a, n, lw.load(m, (n, i), 4))",
        "if n > 0: lw.store(ids, 0, (i // n,))",
        "assert i >= 0",
    ],
)
@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_nothing_is_left_of_what_the_code_itself_implies(body, target):
    assert not places(body, target)


@pytest.mark.parametrize(
    ("body", "premise"),
    [
        ("a[i] = 1", "64 * grid.size(0) <= a.shape[0]"),
        ("for k in range(n): a[k] = 1", "n <= a.shape[0]"),
        ("if i < n: a[i] = 1", "n <= a.shape[0] or 64 * grid.size(0) <= a.shape[0]"),
        ("assert n < len(a)", "n + 1 <= a.shape[0]"),
    ],
)
def test_the_host_settles_what_depends_on_the_launch_alone(body, premise):
    (check,) = compiled(body).checks
    assert (check.where, check.premise) == ("host", premise)
    assert str(check).endswith(f"on the host, as {premise}")


@pytest.mark.parametrize("target", TARGETS)
def test_a_gather_is_checked_in_place_and_a_loop_over_loaded_bounds_before_it(target):
    body = "for k in range(ids[0], ids[1]):\n  m[0, 0] += a[k]\nm[0, 0] = a[ids[2]]"
    left = [x for x in compiled(body, target).checks if x.where != "host"]
    assert [(x.array, x.axis, x.where) for x in left] == [
        ("a", 0, "before loop"),
        ("a", 0, "in place"),
    ]
    assert left[1].line == left[0].line + 1


def test_asserts_and_divisors_are_listed():
    found = places("assert a[0] > 0\nids[0] //= ids[1]")
    assert {("assert", "in place"), ("division", "in place")} <= found


@pytest.mark.parametrize("target", TARGETS)
def test_the_readmes_transpose_has_no_check(target):
    a = np.zeros((100, 70), np.float32)
    assert transpose.compile(target, (32, 8))(a, a.T.copy(), "auto").checks == []


def test_unchecked_drops_every_check_on_gpus_only():
    body = "assert a[0] > 0\na[ids[i]] = n // ids[0]"
    assert not compiled(body, unchecked=True).checks
    assert compiled(body, "cpu", unchecked=True).checks == compiled(body, "cpu").checks != []
    with pytest.raises(lw.CompileError, match="True or False"):
        lw.kernel(unchecked="yes")


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_gathers_load_with_no_branch_between_them(ptxas, target):
    kernel = compiled("m[0, 0] = sum(a[ids[k]] for k in range(4))", target)
    ptxas(kernel)
    lines = kernel.asm.splitlines()
    gathers = [n for n, line in enumerate(lines) if "@" in line and "ld.global" in line]
    assert len(gathers) == 4
    assert not any("bra" in line for line in lines[gathers[0] : gathers[-1]])
