"""`lw.ptx`."""

import random
import re
import subprocess

import numpy as np
import pytest
from support import DTYPES, make_kernel, random_bits

import lanewise as lw
from lanewise import grid
from lanewise._backends.cuda import snippets

ADD_AND_COMPARE = """
    .reg .pred %%less;  // each copy has its own; $9 in a comment is no operand
    add.u32 %0, %2, %3; /* %7 */
    setp.lt.u32 %%less, %0, %2;
    and.pred %1, %%less, %4;
"""


@lw.func
def add_and_compare(x, y, wanted):
    return x + y, x + y < x and wanted


@lw.kernel
def carries(a, b, sums, flags):
    i = grid.thread_id()
    total, types = a[i], (lw.u32, lw.bool)
    for _ in lw.static(range(2)):
        total, flags[i] = lw.ptx(
            ADD_AND_COMPARE, total, b[i], i % 3 != 0, result=types, otherwise=add_and_compare
        )
    sums[i] = total


def test_several_results_everywhere(device, ptxas):
    a, b = random_bits(np.random.default_rng(0), np.uint32, 128).reshape(2, 64)
    for launcher in (carries.on(device), carries.check("sm_90")):
        launcher[1, 64](a, b, sums := np.zeros_like(a), flags := np.zeros(64, bool))
        assert (sums == a + b + b).all()
        assert (flags == (a + b + b < a + b) & (np.arange(64) % 3 != 0)).all()
    compiled = carries.compile("sm_90", 64)(a, b, sums, flags)
    assert compiled.asm.count("setp.lt.u32 %less") == 2
    ptxas(compiled)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_has_a_register(device, ptxas, dtype):
    a = random_bits(np.random.default_rng(0), DTYPES[dtype], 32)
    form = "pred" if dtype == "bool" else f"b{max(16, 8 * a.itemsize)}"
    call = f"lw.ptx('mov.{form} $0, $1;', a[i], result=a.dtype, otherwise=same)"
    helper = "@lw.func\ndef same(x):\n    return x"
    kernel = make_kernel("a, out", f"i = grid.thread_id()\nout[i] = {call}", helper)
    kernel.on(device)[1, 32](a, out := np.zeros_like(a))
    assert out.tobytes() == a.tobytes()
    ptxas(kernel.compile("sm_75", 32)(a, out))


@lw.kernel
def run(a, text: lw.Const, version: lw.Const = None):
    a[0] = lw.ptx(text, a[1], result=lw.i32, version=version)


def compiled(*arguments, target="sm_90"):
    return run.compile(target, 1)(np.zeros(2, np.int32), *arguments)


def test_the_text_is_left_as_written_and_may_raise_the_version(ptxas):
    text = ".reg .pred p; setp.ne.s32 p, %1, 5; mov.s32 %0, 0; @p abs.s32 %0, %1;"
    assert "@p abs.s32" in compiled(text).asm
    ptxas(compiled(text))
    versions = [re.search(r"\.version (.*)", compiled(text, x).asm)[1] for x in ("7.0", "8.4")]
    assert versions == ["8.0", "8.4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "never sets operand 0"),
        ("mov.b32 %0, %2;", "names operand 2"),
        ("mov.b32 $0, $" + "9" * 5000 + ";", "names operand 999"),
        ("mov.b32 $0, ${1:x};", "stray '\\$'"),
        ('mov.b32 %0, %1; "', "stray '\"'"),
        ("mov.b32 %0, %1;\0", "stray"),
        ("mov.b32 %0, %1; é", "stray 'é'"),
        ("mov.b32 %0, %1; /* open", "stray '/'"),
        ("} mov.b32 %0, %1; {", "braces"),
        ("mov.b32 %0, %1", "semicolon"),
        ("{ @p ld.global.u32 %0, [%1]; }", "`ld.global.u32` touches memory"),
        ("shfl.sync.idx.b32 %0, %1, 0, 31, -1;", "involves other threads"),
        ("mov.b32 %0, %1; exit;", "flow of control"),
        ("mov.u32 %0, %%clock;", "`%clock` changes"),
        ("again: st.u32 [%1], %0;", "neither an instruction"),
        (".shared .b32 x; mov.b32 %0, %1;", "neither an instruction"),
        (" " * 100_000, "characters long"),
        (3, "must be a string"),
    ],
    ids=lambda x: ascii(x)[:30],
)
def test_bad_text_is_refused_on_every_target(text, message):
    for target in ("sm_90", "cpu"):
        with pytest.raises(lw.CompileError, match=f"(?s){message}.*a.0. = lw.ptx"):
            compiled(text, target=target)


def test_mistyped_text_compiles_or_is_refused():
    rng, outcomes = random.Random(0), set()
    for _ in range(150):
        text = list("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 $0, {b, a}; }")
        for _ in range(rng.randint(1, 2)):
            text.insert(rng.randrange(len(text) + 1), rng.choice("%$%${}|()\\\"'/*:;0129 \n\t"))
        try:
            outcomes.add("lw.ptx" in compiled("".join(text)).asm)
        except lw.CompileError as error:
            outcomes.add("internal" if "internal" in str(error) else "refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a[1], result=lw.i32", "pass `otherwise=`"),
        ("len(a), result=lw.i32, otherwise=abs", "needs a fixed type"),
        ("a[1], result=lw.i32, otherwise=abs, version=8", "not a version"),
        ("a[1], result=(lw.i32, lw.i32), otherwise=abs", "names 2 dtypes"),
        ("a[1], result=lw.i32, otherwise=math.sqrt", "does not convert to i32"),
    ],
)
def test_bad_calls(arguments, message):
    kernel = make_kernel("a", f"lw.ptx('abs.s32 %0, %1;', {arguments})")
    with pytest.raises(lw.CompileError, match=message):
        kernel.on("cpu")[1, 1](np.zeros(2, np.int32))


MISTAKES = ["frob.b32 %0, %1;", "add.s64 %0, %1, %1;", "mov.b32 %0 %1;"]


@pytest.mark.parametrize("text", MISTAKES)
def test_the_assemblers_complaint_is_traced_to_the_text(ptxas, tmp_path, text):
    ptx = compiled(text).asm
    (tmp_path / "bad.ptx").write_text(ptx)
    command = ["ptxas", "-arch=sm_90", "bad.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert f"    {text.split()[0]} %r" in str(snippets.rejection(ptx, log))
    assert snippets.rejection(ptx, "ptxas bad.ptx, line 1; error : elsewhere") is None


@pytest.mark.parametrize("text", MISTAKES)
def test_the_drivers_complaint_leaves_the_device_usable(cuda, text):
    a = np.int32([0, -4])
    with pytest.raises(lw.CompileError, match="assembler rejects the text"):
        run.on(cuda)[1, 1](a, text)
    run.on(cuda)[1, 1](a, "abs.s32 %0, %1;")
    assert a[0] == 4
