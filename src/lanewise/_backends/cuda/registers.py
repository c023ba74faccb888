"""Counting a kernel's registers. PTX does not say, since its assembler allocates them."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from lanewise._backends.cuda.driver.device import CudaDevice, count_gpus
from lanewise._core.errors import DeviceError
from lanewise._runtime import registry


def count_registers(ptx: str, architecture: str) -> int | None:
    """Ask the driver, whose code is what runs, if it has such a GPU. Otherwise ask `ptxas`."""
    with suppress(DeviceError):
        for ordinal in range(count_gpus()):
            gpu = registry.gpu(f"cuda:{ordinal}")
            if isinstance(gpu, CudaDevice) and gpu._target.name == architecture:
                (entry,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
                return gpu._count_registers(ptx.encode(), entry)
    return _ask_ptxas(ptx, re.findall(r"\.target (\w+)", ptx)[0])  # it may be "sm_90a"


def _ask_ptxas(ptx: str, architecture: str) -> int | None:
    ptxas = shutil.which("ptxas")
    if ptxas is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx, "utf-8")
        command = [ptxas, "-v", f"-arch={architecture}", source.name]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    found = re.search(r"Used (\d+) registers", report)  # an old one may not know the architecture
    return int(found[1]) if found else None
