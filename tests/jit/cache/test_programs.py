import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise._compiler import passes
from lanewise._compiler.ir.signature import signature
from lanewise._core import back_ends
from lanewise._jit.arguments import Arguments
from lanewise._jit.geometry import USUAL_GRID
from lanewise._jit.pipeline import Specialisation, trace


@pytest.fixture
def lowerings(monkeypatch):
    """A list that grows each time the passes run."""
    made, lower = [], passes.lower
    monkeypatch.setattr(passes, "lower", lambda *args: made.append(1) or lower(*args))
    return made


def test_a_hit_skips_the_passes_and_damage_does_not(device, lowerings, folder):
    def run():
        out = np.zeros(4, np.int32)
        make_kernel("a", "a[block.thread_id()] = 7").on(device)[1, 4](out)
        assert (out == 7).all()
        return len(lowerings)

    first = run()
    assert run() == first
    for entry in folder.glob("*.lanewise"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert (run(), run()) == (first + 1, first + 1)


def test_a_kernel_that_moved_is_a_hit_and_reports_its_new_lines(lowerings, capfd):
    body = "print('at', a[0], lw.i8(-2) + lw.i8(a[0]))\na[2] = 1"
    for comments, line in ((0, 8), (3, 11)):
        with pytest.raises(lw.LaunchError, match=rf"line {line}, in kernel\n +a\[2\] = 1"):
            make_kernel("a", "# a comment\n" * comments + body)[1, 1](np.full(2, 0.1, np.float32))
        assert capfd.readouterr().out == "at 0.1 -2\n"
    assert len(lowerings) == 1


BODY = """
s = lw.shared((8, 8), lw.f32, "auto")
t = block.thread_id(0)
s[t // 8, t % 8] = a[t] + 0.0
block.sync()
if t < n:
    atomic.add(b, t, s[t % 8, t // 8], "relaxed")
print("x")
"""


def text_of(body=BODY, target=("sm_90",), block=64, grid=USUAL_GRID, **changed):
    kernel = make_kernel("a, b, n", body)
    given = {"a": np.zeros(64, "f4"), "b": np.zeros(64, "f4"), "n": 3} | changed
    arguments = Arguments(kernel._signature, kernel._signature.bind((), given))
    special = Specialisation((block, 1, 1), grid, arguments.known, arguments.overlaps)
    traced = trace(kernel._func, back_ends.find(*target), special)
    return signature(traced.function)[0], *traced.multiples


def test_whatever_shapes_the_code_changes_the_key():
    edits = [
        *(("+ 0.0", f"+ {number}") for number in ("-0.0", "1e-45", "math.nan", "-math.nan")),
        *(('"auto"', layout) for layout in ('"row_major"', "lw.Layout((8, 8), (9, 1))")),
        *(('"auto"', f"lw.Swizzle({bits}, 0, 3)") for bits in (2, 3)),
        ("(8, 8)", "(8, 9)"),
        ("thread_id(0)", "thread_id(1)"),
        ("t < n", "n < t"),
        ("add(b", "add(a"),
        ('"relaxed"', '"release"'),
        ('"x"', '"y"'),
        ("print", "    print"),
    ]
    a = np.zeros(128, "f4")
    texts = [
        text_of(),
        *(text_of(BODY.replace(*edit)) for edit in edits),
        *(text_of(target=target) for target in [("sm_80",), ("gfx1100", 32), ("gfx1100", 64)]),
        *(text_of(a=view) for view in (a[1:65], a[::2], a[:63], a.astype("f2"))),
        *(text_of(n=n) for n in (16, -1, 3.0)),
        text_of(a=a, b=a),
        text_of(block=32),
        text_of(grid=(1 << 30, 1, 1)),
    ]
    assert len(set(texts)) == len(texts)
    assert text_of(f"# moved\n{BODY}", n=5) == texts[0]


SCRIPT = """
import sys
import numpy as np
import lanewise as lw
from lanewise import block

@lw.kernel
def fill(a):
    a[block.thread_id()] = 1

if sys.argv[1:]:
    with open(sys.argv[1], "a") as file:
        file.write("# edited\\n")
fill[1, 4](out := np.zeros(4))
assert out.all()
print(*sys.modules)
"""


def test_new_processes_load_only_what_they_use_and_never_stale_code(folder, tmp_path):
    shutil.copytree(Path(lw.__file__).parent, tmp_path / "lanewise")
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(*args):
        command = [sys.executable, tmp_path / "script.py", *args]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        modules = subprocess.check_output(command, text=True, env=environment).split()
        return {name.removeprefix("lanewise.") for name in modules}, len(
            [*folder.glob("*.lanewise")]
        )

    cold, entries = run()
    unused = {
        "math._exp",
        "_checker",
        "_backends.amd.emitter",
        "_backends.vulkan.emitter",
        "_backends.vulkan.driver",
    }
    assert entries == 1 and "_compiler.passes" in cold and not cold & unused
    warm, entries = run()
    assert entries == 1 and not warm & {
        "_compiler.passes",
        "_compiler.analysis",
        "banks",
        "_backends.cpu.emitter",
    }
    # A process under which the compiler changed cannot say what made its code.
    edited, entries = run(tmp_path / "lanewise/_compiler/passes/fold.py")
    assert entries == 1 and "_compiler.passes" in edited
    assert run()[1] == 2


def test_importing_loads_no_compiler_and_no_driver():
    code = "import sys, lanewise; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    loaded = {name for name in modules if name.startswith(("lanewise.", "llvmlite", "cuda"))}
    assert loaded == {
        "lanewise._dtypes",
        "lanewise._core",
        "lanewise._core.errors",
        "lanewise._core.lazy",
        "lanewise._core.missing",
        "lanewise._core.rounding",
    }
