"""Linking with comgr, ROCm's compiler library.

HIP loads only shared objects, and LLVM alone writes only relocatable ones.
"""

from __future__ import annotations

import ctypes
import threading
from contextlib import ExitStack
from ctypes import CDLL, POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint64
from functools import cache

from lanewise._backends.amd.driver import libraries
from lanewise._core.errors import DeviceError

_Handle = c_uint64  # each kind of object is a struct of just this
_SIZE = POINTER(c_size_t)

PROTOTYPES: libraries.Prototypes = {
    "amd_comgr_get_version": (None, [_SIZE, _SIZE]),
    "amd_comgr_create_data": (c_int, [c_int, POINTER(_Handle)]),
    "amd_comgr_release_data": (c_int, [_Handle]),
    "amd_comgr_set_data": (c_int, [_Handle, c_size_t, c_char_p]),
    "amd_comgr_set_data_name": (c_int, [_Handle, c_char_p]),
    "amd_comgr_get_data": (c_int, [_Handle, _SIZE, c_char_p]),
    "amd_comgr_create_data_set": (c_int, [POINTER(_Handle)]),
    "amd_comgr_destroy_data_set": (c_int, [_Handle]),
    "amd_comgr_data_set_add": (c_int, [_Handle, _Handle]),
    "amd_comgr_create_action_info": (c_int, [POINTER(_Handle)]),
    "amd_comgr_destroy_action_info": (c_int, [_Handle]),
    "amd_comgr_action_info_set_isa_name": (c_int, [_Handle, c_char_p]),
    "amd_comgr_action_info_set_logging": (c_int, [_Handle, c_bool]),
    "amd_comgr_do_action": (c_int, [c_int, _Handle, _Handle, _Handle]),
    "amd_comgr_action_data_get_data": (c_int, [_Handle, c_int, c_size_t, POINTER(_Handle)]),
}
LOG, RELOCATABLE, EXECUTABLE = 5, 7, 8  # kinds of data
# The action that links an executable, by comgr's major version: 3 numbered the actions anew.
LINK_ACTIONS = {2: 9, 3: 7}

_lock = threading.Lock()  # its linker has global state


@cache
def library() -> CDLL:
    return libraries.load("amd_comgr", sorted(LINK_ACTIONS, reverse=True), PROTOTYPES)


def major_version() -> int:
    major, minor = c_size_t(), c_size_t()
    library().amd_comgr_get_version(byref(major), byref(minor))
    return major.value


def _call(name: str, *args: object) -> None:
    if status := getattr(library(), f"amd_comgr_{name}")(*args):
        raise DeviceError(f"comgr's {name} failed with status {status}")


def _make(cleanup: ExitStack, create: str, destroy: str, *args: object) -> _Handle:
    handle = _Handle()
    _call(create, *args, byref(handle))
    cleanup.callback(_call, destroy, handle)
    return handle


def _read(cleanup: ExitStack, results: _Handle, kind: int) -> bytes:
    data = _make(cleanup, "action_data_get_data", "release_data", results, kind, 0)
    size = c_size_t()
    _call("get_data", data, byref(size), None)
    buffer = ctypes.create_string_buffer(size.value)
    _call("get_data", data, byref(size), buffer)
    return buffer.raw


def link(relocatable: bytes, architecture: str) -> bytes:
    """The code object that HIP loads, from one object file for a target such as "gfx942"."""
    major = major_version()
    if major not in LINK_ACTIONS:
        raise DeviceError(f"comgr has version {major}, and only versions 2 and 3 are known")
    with _lock, ExitStack() as cleanup:
        data = _make(cleanup, "create_data", "release_data", RELOCATABLE)
        inputs = _make(cleanup, "create_data_set", "destroy_data_set")
        results = _make(cleanup, "create_data_set", "destroy_data_set")
        options = _make(cleanup, "create_action_info", "destroy_action_info")
        _call("set_data", data, len(relocatable), relocatable)
        _call("set_data_name", data, b"kernel.o")
        _call("data_set_add", inputs, data)
        _call("action_info_set_logging", options, True)
        isa = f"amdgcn-amd-amdhsa--{architecture}".encode()
        if library().amd_comgr_action_info_set_isa_name(options, isa):
            raise DeviceError(f"this ROCm's comgr does not know {architecture}; update ROCm")
        if library().amd_comgr_do_action(LINK_ACTIONS[major], options, inputs, results):
            log = _read(cleanup, results, LOG).decode(errors="replace")
            raise DeviceError(f"comgr cannot link the code for {architecture}:\n{log}")
        return _read(cleanup, results, EXECUTABLE)
