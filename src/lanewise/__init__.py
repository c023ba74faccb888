"""GPU kernels in Python, with portable subgroup operations and self-swizzling shared memory."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from lanewise._hints import (
        Array,
        Const,
        bf16,
        bool,
        f16,
        f32,
        f64,
        i8,
        i16,
        i32,
        i64,
        u8,
        u16,
        u32,
        u64,
    )

from lanewise._core.errors import CompileError, DeviceError, Error, LaunchError, LayoutError
from lanewise._core.missing import no_attribute as _no_attribute
from lanewise._dtypes import DType, bf16, bool, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "CompiledKernel",
    "Const",
    "DType",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "F64Arithmetic",
    "Finding",
    "GlobalAccess",
    "Kernel",
    "LaunchError",
    "Layout",
    "LayoutError",
    "Report",
    "SharedAccess",
    "Swizzle",
    "TunedKernel",
    "assume_uniform",
    "atomic",
    "autotune",
    "banks",
    "bf16",
    "bitcast",
    "block",
    "bool",
    "device",
    "devices",
    "empty",
    "f16",
    "f32",
    "f64",
    "func",
    "grid",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "layout",
    "load",
    "local",
    "math",
    "misalignment",
    "ops",
    "prefetch",
    "shared",
    "static",
    "store",
    "subgroup",
    "synchronize",
    "testing",
    "to_device",
    "u8",
    "u16",
    "u32",
    "u64",
    "viz",
    "zeros",
]

if _TYPE_CHECKING:
    from lanewise import atomic, banks, block, grid, layout, math, ops, subgroup, testing, viz
    from lanewise._checker import F64Arithmetic, Finding, GlobalAccess, Report, SharedAccess
    from lanewise._compiler.frontend import Array, func
    from lanewise._jit import CompiledKernel, Kernel, kernel
    from lanewise._jit.tuning import TunedKernel, autotune
    from lanewise._language import (
        assume_uniform,
        bitcast,
        load,
        local,
        misalignment,
        prefetch,
        shared,
        static,
        store,
    )
    from lanewise._runtime import (
        Device,
        DeviceArray,
        device,
        devices,
        empty,
        synchronize,
        to_device,
        zeros,
    )
    from lanewise.layout import Layout, Swizzle
else:
    # Loaded on first use, so that `lanewise.layout` and `lanewise.banks` import no compiler.
    _HOMES = {
        "_checker": "F64Arithmetic Finding GlobalAccess Report SharedAccess",
        "_compiler.frontend": "Array Const func",
        "_jit": "CompiledKernel Kernel kernel",
        "_jit.tuning": "TunedKernel autotune",
        "_language": "assume_uniform bitcast load local misalignment prefetch shared static store",
        "_runtime": "Device DeviceArray device devices empty synchronize to_device zeros",
        "layout": "Layout Swizzle",
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(_import_module(f"lanewise.{home}"), name)
                return globals()[name]
        if name in __all__:
            return _import_module(f"lanewise.{name}")
        raise _no_attribute(__name__, name)

    def __dir__() -> list[str]:
        return __all__
