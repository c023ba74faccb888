"""CUB, compiled by the `nvcc` on the path. NVIDIA tunes its device-wide algorithms per GPU."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise._jit import cache as disk_cache
from lanewise._tools.bench.contenders import Contender, Unavailable, require_cuda
from lanewise._tools.bench.workspace import address

FOLDER = Path(__file__).parent
KEYS_PER_THREAD = 4, 8, 16, 32


class Call(ctypes.Structure):
    """As in cub_call.cuh."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("source", "extra", "out", "scratch")),
        *((name, ctypes.c_int64) for name in ("scratch_bytes", "size", "rows", "kept")),
    )


def nvcc(*arguments):
    done = subprocess.run(["nvcc", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"nvcc failed: {done.stderr}")
    return done.stdout


def build(file, flags):
    def compile_library():
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "cub.so")
            common = "-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC"
            nvcc(*common, *flags, FOLDER / file, "-o", library)
            return library.read_bytes()

    sources = [(FOLDER / name).read_text() for name in (file, "cub_call.cuh")]
    return disk_cache.fetch(repr((nvcc("--version"), flags, sources)), compile_library)


@cache
def load(file, flags):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "cub.so").write_bytes(build(file, flags))
        library = ctypes.CDLL(str(Path(folder, "cub.so")))
    library.describe.restype = ctypes.c_char_p
    return library


class CUB(Contender):
    name = "CUB"

    def __init__(self, device):
        self.architecture = f"-arch=sm_{require_cuda(device)}"
        if shutil.which("nvcc") is None:
            raise Unavailable("nvcc is not on the path")
        self.version = "of CUDA " + re.search(r"release ([\d.]+)", nvcc("--version"))[1]
        super().__init__(device)

    def configurations(self, job):
        if job.operation == "sort":
            names = ["segmented_sort", *(f"merge_sort_{keys}" for keys in KEYS_PER_THREAD)]
            names += (f"radix_sort_{k}" for k in KEYS_PER_THREAD if job.shape[-1] >= 32 * k)
        elif job.operation == "compact":
            names = ["select_flagged"]
        else:
            names = [f"{job.operation}_{bits}" for bits in (32, 64) if len(job.shape) == 1]
        return [{"algorithm": name} for name in names]

    def library(self, job, configuration):
        if configuration["algorithm"] == "segmented_sort":
            return "cub_segments.cu", (self.architecture,)
        if job.operation == "sort":
            return "cub_rows.cu", (self.architecture, f"-DWIDTH={job.shape[-1]}")
        return "cub_device.cu", (self.architecture,)

    def builds(self, job):
        return [(build, self.library(job, x)) for x in self.configurations(job)]

    def bind(self, job, arrays, configuration):
        library = load(*self.library(job, configuration))
        function = getattr(library, configuration["algorithm"])
        source, out, mask, _ = arrays.converted(address)
        call, owned = Call(source, mask, out, size=job.size, rows=job.shape[0]), []
        if configuration["algorithm"] == "segmented_sort":
            owned.append(lw.to_device(np.arange(0, job.size + 1, job.shape[-1], "i4"), self.device))
            call.extra = address(owned[-1])

        def run():
            if status := function(ctypes.byref(call)):
                raise Unavailable(library.describe(status).decode())
            return call.kept

        library.use_device(int(self.device.name.partition(":")[2]))
        run()  # with no scratch memory, CUB only says how much it needs
        owned.append(lw.empty(call.scratch_bytes, lw.u8, self.device))
        call.scratch, call.owned = address(owned[-1]), owned
        return run
