"""Constants that would take too long or too much memory are refused before they are computed."""

import math

import numpy as np
import pytest
from support import load_module, make_kernel

import lanewise as lw

HOST = """
import collections, fractions, itertools
THIRD, QUEUE, ENDLESS = fractions.Fraction(1, 3), collections.deque([1]), itertools.count()
LONG, WIDTHS = [0] * 100_000, {"n": 10**10}
"""


def run(body):
    out = np.zeros(1)
    make_kernel("out", body, HOST)[1, 1](out)
    return out[0]


@pytest.mark.parametrize(
    "expression",
    [
        "pow(10, 10**10)",
        "pow(exp=10**10, base=10)",
        "pow(3, 1 << 60000, (1 << 60000) + 1)",
        "(1 << 60000) * (1 << 60000)",
        "THIRD ** -(10**10)",
        "math.factorial(10**8)",
        "math.perm(10**8)",
        "math.perm(10**9, 10**8)",
        "math.comb(10**9, 10**8)",
        "math.prod(range(200_000, -1, -1))",
        "math.prod((1 << 60000,) * 30)",
        "math.prod((10**10,), start=(0,))",
        "math.lcm(*range(1 << 40, (1 << 40) + 60000))",
        "math.fsum(range(10**10))",
        "round(5, -(10**10))",
        "round(THIRD, 10**10)",
        "sorted(range(10**10))",
        "sorted((10**8,), key=math.factorial)",
        "all(range(1, 10**10))",
        "0.5 in range(10**10)",
        "range(10**10).count(0.5)",
        "'a' * 10**10",
        "b'a' * 10**10",
        "10**10 * QUEUE",
        "LONG * 10**6",
        "((0,) * 60000,) * 60000",
        "'a'.center(10**10)",
        "'a'.zfill(10**10)",
        "'\\t'.expandtabs(2 * 10**9)",
        "('a' * 60000).replace('a', 'b' * 60000)",
        "('a' * 60000).join('b' * 60000)",
        "('\\0' * 60000).translate(('b' * 60000,))",
        "(1).to_bytes(length=10**10)",
        "f'{1:{10**10}}'",
        "f'{1.5:.2000000000f}'",
        "'{:{}{}}'.format(1, 99999, 99999)",
        "'{n:{n}}'.format_map(WIDTHS)",
        "('{0}' * 20000).format('a' * 60000)",
        "'%9999999999d' % 1",
        "'%*d' % (10**10, 1)",
        "'%(n).2000000000f' % WIDTHS",
    ],
)
def test_a_huge_constant_is_refused(expression):
    with pytest.raises(lw.CompileError, match="too large to compute"):
        run(f"x = {expression}")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x = -1 in ENDLESS", "iterator"),
        ("x = (10).__pow__(10**10)", "`__pow__` is not a function that a kernel can call"),
        ("x = max(range(10**10))", "more than 65536 iterations"),
        ("x = 'a'\nfor _ in lw.static(range(60)):\n    x = f'{x}{x}'", "too large"),
        ("x = 3\nfor _ in lw.static(range(60)):\n    x *= x", "too large"),
        ("x = THIRD\nfor _ in lw.static(range(60)):\n    x *= x", "too large"),
        ("x = QUEUE\nfor _ in lw.static(range(60)):\n    x += x", "too large"),
        ("for k in lw.static(range(60000)):\n    x = sorted(range(k, k + 60000))", "statements"),
    ],
)
def test_other_runaways_are_refused(body, cause):
    with pytest.raises(lw.CompileError, match=cause):
        run(body)


@pytest.mark.parametrize(
    "expression",
    [
        "pow(3, 10**10, 1009) + pow(3, -1, 1009) + pow(-1, 10**10) + pow(2, -(10**10))",
        "(2**60000).bit_length() + (3**30000).bit_length()",
        "math.factorial(1000) % 1009 + math.comb(10000, 5000) % 10007",
        "math.comb(10**30, 2) % 1009 + math.comb(3, 10**10) + math.perm(3, 10**10)",
        "math.prod(range(1, 20)) % 1009 + math.lcm(*range(1, 100)) % 1009",
        "round(1.25, 10**10) + round(125, 10**10) + round(125, -1)",
        "(10**9 in range(10**10)) + len(range(10**10)) % 7 + range(10**10)[-1] % 7",
        "range(10**10).index(12) + (range(10**10) == range(10**10))",
        "len(f'{1:08.3f}' + '%5d 99999999999' % 1 + '{:>{}} 99999999999'.format(1, 9))",
        "len('a'.center(9).replace('a', 'bb') + ','.join('abc'))",
    ],
)
def test_what_only_looks_huge_is_computed(expression):
    assert run(f"out[0] = {expression}") == eval(expression, {"math": math})


def test_a_large_table_can_be_read_in_an_unrolled_loop():
    module = load_module(
        """
        TABLES = {"halves": [k / 2 for k in range(20000)]}
        @lw.kernel
        def kernel(out):
            total = 0.0
            for k in lw.static(range(4000)):
                total += TABLES["halves"][k]
            out[0] = total
        """
    )
    out = np.zeros(1)
    module.kernel[1, 1](out)
    assert out[0] == sum(range(4000)) / 2
