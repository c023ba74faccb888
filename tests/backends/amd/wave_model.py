"""Devices that run the LLVM IR written for an AMD target on the host, over `wave_model.c`.

This tests all that Lanewise generates, but not LLVM's instruction selection, nor any hardware.
"""

import ctypes
import re
import struct
import threading
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from backends.amd.toolbox import build_library

from lanewise._backends.cpu.driver.device import CpuDevice
from lanewise._core import back_ends
from lanewise._jit.pipeline import Compilation
from lanewise._runtime.fault_channel import (
    LATCH_BYTES,
    RAN,
    RECORD_BYTES,
    ChannelAddresses,
    FaultChannel,
)

GENERATIONS = {"gfx90a": 0, "gfx942": 0, "gfx950": 0, "gfx1100": 1, "gfx1201": 2}
FORMATS = {"f16": 0, "bf16": 1, "f32": 2}  # as the model numbers them; bytes come next
_lock = threading.Lock()  # the model's state is global


@cache
def _model():
    library = ctypes.CDLL(build_library("wave_model.c", "-lm"))
    library.run.restype = ctypes.c_char_p
    library.run.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_uint32] * 3
    return library


def _matrix_product(declaration):
    """A body for one of the matrix intrinsics, which hands its vectors to the model in memory."""
    total, name, types = declaration[1], declaration[2], declaration[3].split(", ")
    depth, operand = re.search(r"16x16x(\d+)_?(b?f\d+|iu?8)", name).groups()
    has_flags = operand == "iu8"
    signs = ("%x0", "%x2") if has_flags else ("1", "1")
    lines = [f"%sign{n} = zext i1 {sign} to i32" for n, sign in enumerate(signs)]
    for slot, n in zip("abc", (1, 3, 4) if has_flags else (0, 1, 2), strict=True):
        lines += [f"%{slot} = alloca {types[n]}", f"store {types[n]} %x{n}, ptr %{slot}"]
    form = f"i32 {FORMATS.get(operand, 3)}, i32 {depth}, i32 %sign0, i32 %sign1"
    lines += [f"call void @amdgcn_matrix_product(ptr %a, ptr %b, ptr %c, {form})"]
    lines += [f"%d = load {total}, ptr %c", f"ret {total} %d"]
    parameters = ", ".join(f"{kind} %x{n}" for n, kind in enumerate(types))
    return f"define {total} @{name}({parameters}) {{\n" + "\n".join(lines) + "\n}"


def _for_host(text):
    """The same instructions in one address space, with an entry that unpacks the arguments."""
    text = re.sub(r',? addrspace\(\d\)| syncscope\("\w+"\)', "", text)
    text = re.sub(r"@llvm\.(amdgcn[\w.]+)", lambda m: "@" + m[1].replace(".", "_"), text)
    text = re.sub(r"@amdgcn_(mfma|wmma)", r"@\1", text)
    text = re.sub(r"declare (<.*>) @((?:mfma|wmma)\w+)\((.*)\)", _matrix_product, text)
    text += "\ndeclare void @amdgcn_matrix_product(ptr, ptr, ptr, i32, i32, i32, i32)\n"
    text = text.replace("i32 poison, i32 %", "i32 1538125837, i32 %")  # so that a use shows
    header = re.search(r"define protected amdgpu_kernel void @\w+\((.*?)\)", text)
    types = [parameter.split()[0] for parameter in header[1].split(",") if parameter]
    loads = "".join(
        f"%p{n} = getelementptr i64, ptr %slots, i32 {n}\n%a{n} = load {kind}, ptr %p{n}\n"
        for n, kind in enumerate(types)
    )
    call = f"call void @body({', '.join(f'{kind} %a{n}' for n, kind in enumerate(types))})"
    entry = f"define void @entry(ptr %slots) {{\n{loads}{call}\nret void\n}}\n"
    return text.replace(header[0], f"define void @body({header[1]})") + entry


class ModelledKernel:
    together = None  # how many lanes run at a time; by default a whole wave

    def __init__(self, text, target):
        text, self.target = _for_host(text), target
        for name in set(re.findall(r"@(amdgcn_\w+)", text)):
            llvm.add_symbol(name, ctypes.cast(getattr(_model(), name), ctypes.c_void_p).value)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0, jit=True
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        self.engine.finalize_object()

    def run(self, grid, block, arguments):
        entry, sizes = self.engine.get_function_address("entry"), struct.pack("6I", *grid, *block)
        generation, lanes = GENERATIONS[self.target.name], self.target.subgroup_size
        with _lock:
            fault = _model().run(entry, arguments, sizes, generation, lanes, self.together or lanes)
        assert fault is None, fault.decode()


class _HostFaults(FaultChannel):
    def _allocate(self):
        self._memory = np.zeros(LATCH_BYTES, np.uint8), np.zeros(RECORD_BYTES, np.uint8)
        latch, record = (x.ctypes.data for x in self._memory)
        return ChannelAddresses(latch, record, record)

    def _wait_until_idle(self):
        pass

    def _clear_latch(self, address):
        ctypes.memset(address, 0, LATCH_BYTES)

    def _another(self):
        return _HostFaults(self._device)


class ModelledDevice(CpuDevice):
    """Works on host memory. It takes LLVM IR for a binary: see `pass_llvm_ir`."""

    def __init__(self, name, lanes):
        super().__init__(back_ends.find(name, lanes))
        self.name, self.forward_progress = f"modelled-{name}", False
        self._channel = _HostFaults(self.name)

    def _load(self, program):
        kernel = ModelledKernel(program.binary.decode(), self._target)
        faults = self._channel
        enrolled = faults.enrol(program.entry, program.sites) if program.has_fault_slots else ()

        def launch(grid, slots, views, stream):
            words = struct.pack("=" + "".join(program.slots), *slots, *faults.for_launch(enrolled))
            arguments = np.frombuffer(words, np.uint64).copy()
            kernel.run(grid, program.block, arguments.ctypes.data)
            faults.raise_pending(RAN)

        return launch


def pass_llvm_ir(monkeypatch):
    """Have the compiler stop before LLVM, for AMD targets."""
    real = Compilation.binary.func

    def binary(self):
        amd = self.traced.function.target.back_end == "amd"
        return self.module.text.encode() if amd else real(self)

    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")
    monkeypatch.setattr(Compilation, "binary", property(binary))
