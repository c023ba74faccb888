"""The real `cuda-bindings`, over a stub of the oldest driver that is supported."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from backends.amd.toolbox import build_library

import lanewise as lw

SCRIPT = """
from lanewise._backends.cuda.driver import api as cuda_driver
for name in cuda_driver._FIRST_VERSIONS:
    cuda_driver.address_of(name)
print("elapsed", cuda_driver.call("cuEventElapsedTime", 100, 125))
"""


def test_every_function_that_we_call_is_in_cuda_12_0(tmp_path):
    pytest.importorskip("cuda.bindings")
    shutil.copy(
        build_library(Path(__file__).with_name("first_driver.c")), tmp_path / "libcuda.so.1"
    )
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    sources = "".join(path.read_text() for path in Path(lw.__file__).parent.rglob("*.py"))
    called = {*re.findall(r'[".](cu[A-Z][a-zA-Z0-9]+)["(]', sources)} - {"cuBLAS", "cuDNN"}
    assert len(called) > 20 and called <= {*lines.split()}
    assert lines.endswith("elapsed 25.0\n")
