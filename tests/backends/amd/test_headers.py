"""Each ctypes prototype and constant agrees with the C header, by the C++ compiler's judgement."""

import ctypes
import shutil
import subprocess

import pytest
from backends.amd.toolbox import include_folder, require_comgr
from support import unavailable

from lanewise._backends.amd.driver import api, comgr, device

# A type's shape is its size, plus 100 if it is a pointer. A function's is a list of shapes.
SHAPES = """
#include <cstddef>
#include <type_traits>
template <int...> struct List {};
template <class T> constexpr int shape = sizeof(T) + 100 * std::is_pointer_v<T>;
template <> constexpr int shape<void> = 0;
template <class R, class... A> List<shape<R>, shape<A>...> shapes(R (*)(A...));
"""


def shape(ctype):
    if ctype is None:
        return 0
    is_pointer = ctype in (ctypes.c_void_p, ctypes.c_char_p) or hasattr(ctype, "contents")
    return ctypes.sizeof(ctype) + 100 * is_pointer


def complaints(header, prototypes, facts):
    if shutil.which("c++") is None:
        unavailable("this needs a C++ compiler")
    for name, (result, parameters) in prototypes.items():
        wanted = ", ".join(str(shape(x)) for x in (result, *parameters))
        # The header's own macro, where it has one, maps the plain name to the versioned one.
        facts.append(
            f"std::is_same_v<decltype(shapes({name.removesuffix('R0600')})), List<{wanted}>>"
        )
    source = f"#include <{header}>\n{SHAPES}" + "".join(f"static_assert({x});\n" for x in facts)
    # HIP's templates overload its C functions unless they are turned off.
    options = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", "-std=c++17", "-w"]
    command = ["c++", *options, "-I", include_folder(header), "-fsyntax-only", "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


def test_hip():
    facts = [f"{name} == {value}" for name, value in api.CONSTANTS.items()]
    facts += [
        f"sizeof(hipDeviceProp_t) <= {device.PROPERTIES_BYTES}",
        "offsetof(hipDeviceProp_t, name) == 0",
        f"sizeof(hipDeviceProp_t::name) == {device.NAME_BYTES}",
    ]
    assert complaints("hip/hip_runtime_api.h", api.PROTOTYPES, facts) == ""


def test_comgr():
    require_comgr()
    kinds = {"LOG": comgr.LOG, "RELOCATABLE": comgr.RELOCATABLE, "EXECUTABLE": comgr.EXECUTABLE}
    facts = [f"AMD_COMGR_DATA_KIND_{name} == {value}" for name, value in kinds.items()]
    action = comgr.LINK_ACTIONS[comgr.major_version()]
    facts.append(f"AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE == {action}")
    assert complaints("amd_comgr/amd_comgr.h", comgr.PROTOTYPES, facts) == ""


@pytest.mark.parametrize("parameters", [[ctypes.c_void_p], [ctypes.c_void_p, ctypes.c_int]])
def test_a_wrong_prototype_would_be_noticed(parameters):
    found = complaints("hip/hip_runtime_api.h", {"hipMalloc": (ctypes.c_int, parameters)}, [])
    assert "static assertion failed" in found
