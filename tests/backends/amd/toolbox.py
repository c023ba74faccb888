"""The targets, and the outside tools that these tests need: comgr, HIP's headers, a C compiler."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import unavailable

import lanewise as lw
from lanewise._backends.amd.driver import comgr

TARGETS = [(name, 64) for name in ("gfx90a", "gfx942", "gfx950")]
TARGETS += [(name, lanes) for name in ("gfx1100", "gfx1201") for lanes in (32, 64)]

_folder = tempfile.TemporaryDirectory(prefix="lanewise-amdgpu-")


def label(target):
    return "{}x{}".format(*target)


def require_comgr():
    try:
        comgr.library()
    except lw.DeviceError as error:
        unavailable(str(error))


def include_folder(header):
    for root in (os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"):
        if root and Path(root, "include", header).exists():
            return f"{root}/include"
    return unavailable(f"{header} is not installed; set ROCM_PATH")


def build_library(source, *options):
    """Compile a C file, by default one in this folder. Returns the shared library's path."""
    if sys.platform != "linux" or shutil.which("cc") is None:
        unavailable("this needs Linux and a C compiler")
    source = Path(__file__).parent / source
    library = f"{_folder.name}/{source.stem}.so"
    command = ["cc", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", library, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return library
