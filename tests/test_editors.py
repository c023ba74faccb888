"""What an editor and a type checker make of the package, from its source alone."""

import importlib.resources
import operator
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import write_api
from support import needs

import lanewise as lw

IMPORTS = "import lanewise as lw\nfrom lanewise import subgroup\n"
ANNOTATED = """
import math

import numpy as np

import lanewise as lw
from lanewise import block, grid, subgroup


@lw.func
def square(x: lw.f32) -> lw.f32:
    return x * x


@lw.func
def total(a: lw.Array, row: int, f: lw.Const) -> lw.f32:
    partial: lw.f32 = 0
    for j in range(subgroup.invocation_id(), a.shape[1], subgroup.group_size()):
        partial += f(a[row, j])
    return subgroup.reduce(partial, "add")


@lw.kernel
def norms(a: lw.Array[lw.f32, 2], out: lw.Array[lw.f32], n: lw.i32, rows: lw.Const[int]) -> None:
    tile = lw.shared((rows, 32), np.float32, lw.Swizzle(1, 0, 5))
    for k in lw.static(range(rows)):
        tile[k, block.thread_id()] = min(lw.math.rsqrt(lw.f32(n)), lw.f32.max)
    block.sync()
    norm = math.sqrt(total(a, block.id(), square))
    if grid.thread_id() % 32 == 0 and block.id() < len(out):
        lw.atomic.add(out, block.id(), norm * tile[1, 5])


@lw.func
def literals_may_follow_results(a: lw.Array, n: int) -> float:
    i = grid.thread_id()
    slot, bits = lw.atomic.add(a, 0, 1), subgroup.ballot(i < n)
    first, root = lw.load(a, i, 2)[0], lw.math.sqrt(n)
    best, where = subgroup.reduce((a[i], i), "max")
    before, everything = block.exclusive_scan(i, total=True)
    key, origin = subgroup.sort(a[i], i)
    if i >= n:
        i = slot = bits = where = before = everything = origin = 0
        first = root = best = key = 0.5
    a[i & bits, slot >> where, before | everything ^ origin] = first + best + key
    return root


x, y = np.ones((4, 16), "f4"), lw.zeros(4, lw.f32, "cpu")
norms.on(lw.device("cpu"))[4, 32](x, y, 4, rows=2)
assert y.numpy().tolist() == [2, 2, 2, 2]
report: lw.Report = norms.check("sm_90")[4, 32](x, y, 4, 2)
ptx: str = norms.compile("sm_90", 32)(x, y, 4, 2).asm
"""
MISTAKES = """
def mistakes(rows: lw.Const[int]) -> None:
    rows.upper()
    subgroup.shuffle_xor(1)
    lw.sharde(4, lw.f32)
    subgroup.shuffle(1.5, 0.5)
    lw.math.exp((1, 2))
    grid.thread_id().upper()
"""


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """The editor's view of a file, whose cursor is at its end."""
    jedi = needs("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    return lambda text: jedi.Script(IMPORTS + text, environment=jedi.InterpreterEnvironment())


def offered(script):
    return {item.name for item in script.complete() if not item.name.startswith("_")}


@pytest.mark.parametrize("module", [*write_api.modules()], ids=lambda module: module.__name__)
def test_a_module_completes_to_exactly_its_public_names(editor, module):
    assert offered(editor(module.__name__.replace("lanewise", "lw") + ".")) == set(module.__all__)


def test_imported_modules_and_results_complete_too(editor):
    assert offered(editor("subgroup.")) == set(lw.subgroup.__all__)
    assert {"on", "check", "compile"} <= offered(editor("@lw.kernel\ndef k(a): pass\nk."))
    assert {"shape", "numpy"} <= offered(editor("lw.zeros(3)."))
    assert {"shape", "dtype"} <= offered(editor("def k(a: lw.Array):\n    a."))
    assert {"max", "itemsize"} <= offered(editor("lw.f32."))


@pytest.mark.parametrize(
    ("call", "parameters"),
    [("subgroup.reduce", ["x", "op", "width"]), ("shared", ["shape", "dtype", "layout"])],
)
def test_decorators_keep_the_signature_and_the_docstring(editor, call, parameters):
    (signature,) = editor(f"lw.{call}(").get_signatures()
    assert [parameter.name for parameter in signature.params] == parameters
    (definition,) = editor(f"lw.{call}").goto(follow_imports=True)
    assert definition.docstring(raw=True)[:30] == operator.attrgetter(call)(lw).__doc__[:30]


def test_an_annotated_kernel_runs_and_passes_strict_mypy(tmp_path):
    needs("mypy")
    assert (importlib.resources.files(lw) / "py.typed").is_file()
    script = tmp_path / "kernels.py"
    script.write_text(ANNOTATED + MISTAKES)
    runpy.run_path(str(script))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", script],
        cwd=Path(__file__).parents[1],  # whose cache has the package already
        capture_output=True,
        text=True,
    )
    lines = (ANNOTATED + MISTAKES).splitlines()
    flagged = [lines[int(n) - 1] for n in re.findall(r"kernels.py:(\d+): error", done.stdout)]
    assert flagged == MISTAKES.splitlines()[2:], done.stdout + done.stderr
