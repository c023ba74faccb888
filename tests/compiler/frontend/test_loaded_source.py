"""A kernel is compiled from the text that Python loaded, or not at all."""

import importlib.util
import linecache
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PRELUDE, load_module

import lanewise as lw

FACTORY = """
def make(step=1):
    @lw.kernel
    def kernel(out):
        total: lw.f32 = 0.1
        for k in (3, 4):
            total = k - total
            total *= 2
        out[0] = total + step
    return kernel
"""
RESULT = (4 - (3 - np.float32(0.1)) * 2) * 2 + 1
EDITS = [
    ("*= 2", "*= 3"),
    ("*= 2", "+= 2"),
    ("(3, 4)", "(3, 4.)"),
    ("k - total", "total - k"),
    ("    total *= 2", "total *= 2"),
    ("lw.f32", "lw.f64"),
    (": lw.f32", ""),
    ("+ step\n", "+ step\n        out[0] = 5\n"),
    ("def make", "# A note.\ndef make"),
    ("def kernel(out):", "def kernel(out:"),
]


def first(kernel):
    out = np.zeros(1)
    kernel[1, 1](out)
    return out[0]


def edit(module, old, new):
    path = Path(module.__file__)
    saved = path.stat().st_mtime
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (saved + 2, saved + 2))


@pytest.fixture(params=[False, True], ids=["pyc", "no-pyc"])
def either_caching(request, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", request.param)


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_a_function_whose_text_is_lost_is_refused(old, new, either_caching):
    has_annotation = "f32" in old
    module = load_module(FACTORY if has_annotation else FACTORY.replace(": lw.f32", ""))
    edit(module, old, new)
    with pytest.raises(lw.CompileError, match=r"\.py .*changed since Python loaded `kernel`"):
        first(module.make())


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_a_module_that_made_a_kernel_before_the_edit_keeps_its_text(old, new, either_caching):
    module = load_module(f"{FACTORY}\nmake()")
    edit(module, old, new)
    assert [first(module.make()) for _ in range(2)] == [RESULT] * 2


def test_an_edit_elsewhere_in_the_file_does_no_harm(either_caching):
    module = load_module(FACTORY.replace(": lw.f32 = 0.1", " = lw.f32(0.1)"))
    edit(module, "return kernel", "return kernel  # A note.\n\nLIMIT = 1")
    assert first(module.make()) == RESULT


def test_a_reloaded_module_gives_its_new_kernels(either_caching):
    module = load_module(f"{FACTORY}\nkernel = make()")
    old = module.kernel
    edit(module, "lw.f32", "lw.f64")
    module.__spec__ = importlib.util.spec_from_file_location(module.__name__, module.__file__)
    module.__spec__.loader.exec_module(module)
    in_f64 = (4 - (3 - 0.1) * 2) * 2 + 1
    assert [first(old), first(module.kernel), first(module.make())] == [RESULT, in_f64, in_f64]


def test_a_pyc_that_missed_an_edit_is_not_taken_for_the_new_text(monkeypatch):
    """Python takes a `.pyc` to be current if the source has the same size, and time in seconds."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    module = load_module(FACTORY)
    status = os.stat(module.__file__)
    edit(module, "k - total", "total - k")
    os.utime(module.__file__, ns=(status.st_atime_ns, status.st_mtime_ns))
    module.__spec__.loader.exec_module(module)
    with pytest.raises(lw.CompileError, match="changed since"):
        first(module.make())


def test_code_that_only_borrows_a_cells_name_is_refused(monkeypatch):
    text, name = PRELUDE + "@lw.kernel\ndef kernel(out):\n    out[0] = 7\n", "<cell>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    scope = {}
    exec(compile(text.replace("7", "8"), name, "exec"), scope)
    with pytest.raises(lw.CompileError, match="changed since"):
        first(scope["kernel"])


@pytest.mark.skipif(sys.version_info < (3, 13), reason="earlier prompts keep no source")
def test_a_kernel_at_the_interactive_prompt():
    typed = (
        f"{PRELUDE}import numpy as np\n@lw.kernel\ndef kernel(out):\n    out[0] = lw.f32(7)\n\n"
        "out = np.zeros(1)\nkernel[1, 1](out)\nprint(out[0])\n"
    )
    done = subprocess.run([sys.executable, "-qi"], input=typed, capture_output=True, text=True)
    assert done.stdout == "7.0\n", done.stderr


def test_a_kernel_whose_assertions_pytest_has_rewritten():
    offset = 2

    @lw.kernel
    def kernel(out):
        for k in range(3):
            assert k < len(out) + offset, f"{offset} is too small"
            out[0] += lw.f32(k) + sum(j * offset for j in (1, 2))
        assert lw.static(offset in (1, 2) and out.dtype == lw.f64)

    assert "@pytest_ar" in kernel.__wrapped__.__code__.co_names
    assert first(kernel) == 21


def test_private_names_and_imported_classes():
    module = load_module(
        """
        from lanewise import Layout
        class Holder:
            def make(self):
                @lw.kernel
                def kernel(out):
                    __tile = Layout.row_major((2, 3))
                    out[0] = __tile(1, 1)
                return kernel
        """
    )
    assert first(module.Holder().make()) == 4


@pytest.mark.parametrize("flags", [[], ["-OO"], ["-X", "no_debug_ranges"]])
def test_a_script_that_is_saved_while_it_starts(tmp_path, flags):
    script = tmp_path / "script.py"
    script.write_text(
        f'''{PRELUDE}import numpy as np, pathlib
def show(kernel):
    out = np.zeros(1)
    try:
        kernel.check("cpu")[1, 1](out)
        print(out[0])
    except lw.CompileError as error:
        print("changed since" in str(error))
@lw.kernel
def untouched(out):
    """Its docstring and assertion are dropped under -OO."""
    assert len(out) == 1
    out[0] = 1
show(untouched)
'''
    )
    saving = tmp_path / "saving.py"
    saving.write_text(
        script.read_text().partition("@lw.kernel")[0]
        + "me = pathlib.Path(__file__)\nme.write_text(me.read_text().replace('1' + '1', '22'))\n"
        + "@lw.kernel\ndef edited(out):\n    out[0] = 11\nshow(edited)\n"
        + "import script\n"
    )
    output = subprocess.check_output([sys.executable, *flags, saving], text=True)
    assert output.split() == ["True", "1.0"]
