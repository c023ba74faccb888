from __future__ import annotations

import linecache
import subprocess
import sys
import types

import numpy as np
import pytest
from support import PRELUDE, load_module, make_kernel, per_thread

import lanewise as lw
from lanewise import block, grid


def first(kernel, *args, dtype=np.int64):
    out = np.zeros(1, dtype)
    kernel[1, 1](out, *args)
    return out[0]


def test_and_short_circuits_past_the_end(device):
    @lw.kernel
    def kernel(a, n, out):
        i = grid.thread_id() << 28  # far enough out to fault, were it read
        out[grid.thread_id()] = (i < n and a[i] > 0) + 2 * (i >= n or a[i] < 0) + 4 * (i < n < a[i])

    out = np.zeros(64, np.int32)
    kernel.on(device)[1, 64](np.array([5]), 1, out)
    assert out.tolist() == [5] + [2] * 63


def test_postponed_annotations_mean_the_same():
    element = lw.i64

    @lw.kernel
    def kernel(out: lw.Array[element, 1], count: lw.Const[int], small: lw.u8, step: lw.Const = 10):
        for k in lw.static(range(count)):
            out[0] += k * step + (small + 255)

    assert first(kernel, 3, 2) == 33
    with pytest.raises(lw.LaunchError, match=r"`out`.*dtype i64"):
        first(kernel, 3, 2, dtype=np.int32)


def test_a_kernel_in_a_closure_in_a_class():
    def make(offset):
        class Holder:
            @staticmethod
            @lw.kernel
            def kernel(out):
                """A docstring
with a line at the margin."""  # fmt: skip
                out[0] = offset

        return Holder().kernel

    assert [first(make(3)), first(make(4))] == [3, 4]


def test_a_kernel_in_a_notebook_cell(monkeypatch):
    """IPython registers each cell's text with `linecache`, under a name that is no file."""
    text, name = PRELUDE + "@lw.kernel\ndef kernel(out):\n    out[0] = 7\n", "/ipykernel_1/123.py"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    scope = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), scope)
    assert first(scope["kernel"]) == 7


def test_a_kernel_made_by_exec_says_what_to_do():
    with pytest.raises(lw.CompileError, match="write generated code to a file"):
        exec("@lw.kernel\ndef kernel(out):\n    out[0] = 1\n", {"lw": lw})


def test_edits_between_two_runs_share_a_cache_but_no_code(tmp_path):
    script = tmp_path / "program.py"
    for constant, helper, wanted in ((1, "x + 1", 2), (5, "x + 1", 6), (5, "x * 3", 15)):
        script.write_text(
            f"{PRELUDE}import numpy as np\nK = {constant}\n"
            f"@lw.func\ndef helper(x):\n    return {helper}\n"
            "@lw.kernel\ndef kernel(out):\n    out[0] = helper(K)\n"
            "out = np.zeros(1, int)\nkernel[1, 1](out)\nprint(out[0])\n"
        )
        assert subprocess.check_output([sys.executable, script], text=True) == f"{wanted}\n"


def test_changes_within_a_run_are_seen():
    module = load_module(
        """
        import types
        K, TABLE, OPTIONS, CONFIG = 1, [10, 20], {"x": 100}, types.SimpleNamespace(y=1000)
        @lw.func
        def helper(x):
            return x + K
        @lw.func
        def other(x):
            return -x
        @lw.kernel
        def kernel(out):
            out[0] = abs(helper(TABLE[1] + OPTIONS["x"] + CONFIG.y))
        """
    )
    assert first(module.kernel) == 1121
    module.K = 2
    assert first(module.kernel) == 1122
    module.TABLE[1] = 30
    assert first(module.kernel) == 1132
    module.OPTIONS["x"] = 200
    assert first(module.kernel) == 1232
    module.CONFIG.y = 2000
    assert first(module.kernel) == 2232
    module.helper = module.other
    assert first(module.kernel) == 2230
    module.abs = module.other
    module.helper = lw.i64
    assert first(module.kernel) == -2230


def test_a_changed_closure_variable_is_seen():
    value = 0.0

    @lw.kernel
    def kernel(out):
        out[0] = value

    assert not np.signbit(first(kernel, dtype=float))
    value = -0.0
    assert np.signbit(first(kernel, dtype=float))


def test_a_file_edited_after_import_does_not_change_the_kernel():
    module = load_module("@lw.kernel\ndef kernel(out):\n    out[0] = 1\n")
    with open(module.__file__, "w") as file:
        file.write(PRELUDE + "@lw.kernel\ndef kernel(out):\n    out[0] = 22\n")
    linecache.checkcache()
    assert first(module.kernel) == 1


def test_a_constant_range_stays_a_loop(device):
    def kernel_for(count):
        return make_kernel("out", f"for k in range({count}):\n    out[0] = out[0] * 3 + k")

    sizes = [
        len(kernel_for(count).compile("sm_90", 1)(np.zeros(1, int)).asm)
        for count in (100_000, 100_000_000)
    ]
    assert sizes[1] < 1.2 * sizes[0] < 5000
    out, wanted = np.zeros(1, np.uint32), 0
    kernel_for(100_000).on(device)[1, 1](out)
    for k in range(100_000):
        wanted = (wanted * 3 + k) % 2**32
    assert out[0] == wanted


@lw.func
def collatz(n, limit):
    for steps in range(limit):
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
    return -1


@lw.func
def first_factor(n, limit):
    divisor = 2
    while True:
        found = divisor
        if n % divisor == 0 or divisor > limit:
            break
        divisor += 1
    return found


@lw.func
def unrolled_search(n, limit):
    total = 0
    for k in (2, 3, 5, 7):
        if n % k == 0:
            continue
        for j in range(k):
            if j * k > limit:
                return total - 100
        if n < k:
            break
        total += k
    return total


@lw.func
def last_of_loop(n, limit):
    for k in range(10, 0, -3):
        (a, b), *rest = (n + k, limit), k, k
    return a * b + len(rest) + k


@pytest.mark.parametrize("function", [collatz, first_factor, unrolled_search, last_of_loop])
def test_early_exits_mean_what_they_do_in_python(any_width_device, function):
    n, limit = np.arange(1, 101), np.random.default_rng(0).integers(0, 50, 100)
    wanted = list(map(function.__wrapped__, n.tolist(), limit.tolist()))
    assert per_thread(any_width_device, function, n, limit).tolist() == wanted


def test_many_early_exits_in_an_unrolled_loop(device):
    @lw.func
    def find(x, _):
        for k in lw.static(range(300)):
            if x == k:
                return k * 2
        return -1

    assert per_thread(device, find, np.array([0, 299, 300, 17])).tolist() == [0, 598, -1, 34]


def test_compile_time_values_stay_so():
    @lw.func
    def power(x, exponent: lw.Const[int], scale=1):
        return scale if exponent == 0 else x * power(x, exponent - 1, scale=scale)

    @lw.func
    def twice(function, *args):
        return function(*args), function(*args)

    @lw.kernel
    def kernel(out, n, options: lw.Const):
        width = 2
        for k in lw.static(range(lw.u8(2))):
            width *= k + 2
        for _ in range(n):
            if lw.static(options.grow):
                width += 1
            out[0] += sum(k for k in lw.static(range(width)) if k % 2)
        if lw.static(out.ndim == 2):
            out[0, 0] = "never compiled"
        out[0] += sum(twice(power, n, 3)) + lw.local(width, lw.f32).size

    assert first(kernel, 2, types.SimpleNamespace(grow=False)) == 2 * 36 + 16 + 12


def test_constants_that_compare_equal_are_still_told_apart():
    @lw.kernel
    def kernel(out, x: lw.Const):
        out[0] = (lw.u8(255) + x) // 1

    assert [first(kernel, x, dtype=float) for x in (1, 1.0, np.int16(1))] == [0, 256, 256]


def test_a_temporary_may_have_different_types_on_two_paths():
    @lw.kernel
    def kernel(out, n):
        if n > 0:
            temporary = n
            out[0] = temporary
        else:
            temporary = lw.f32(n), 1
            out[0] = temporary[1]

    assert [first(kernel, 5), first(kernel, -5)] == [5, 1]


def test_layouts_can_be_called_in_a_kernel(device):
    nested, swizzle = lw.Layout(((2, 4), 8), ((32, 1), 4)), lw.Swizzle(3, 0, 3)

    @lw.func
    def offset(i, _):
        return nested(i) * 10000 + nested(i % 8, 3) * 100 + swizzle(i) + nested.size()

    wanted = [offset.__wrapped__(i, 0) for i in range(64)]
    assert per_thread(device, offset, np.arange(64)).tolist() == wanted


def test_print(device, capfd):
    if device.name.startswith("hip"):
        pytest.skip("`print` is refused on AMD GPUs")

    @lw.kernel
    def kernel(a):
        i = block.thread_id()
        if i == 1:
            print("100%", a[i], (i, i > 0), f"u={lw.u64(-i)}", a.dtype, sep="|")

    kernel.on(device)[1, 32](np.array([0, 1.5], np.float16))
    lw.synchronize(device)
    assert capfd.readouterr().out == f"100%|1.5|(1, True)|u={2**64 - 1}|f16\n"
