"""The HIP runtime's functions, with their failures as `DeviceError`s."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import CDLL, POINTER, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache

from lanewise._backends.amd.driver import libraries
from lanewise._core.errors import DeviceError
from lanewise._runtime.forks import refuse_forked
from lanewise._runtime.streams.events import Event, Events

_HANDLE_OUT, _INT_OUT = POINTER(c_void_p), POINTER(c_int)

PROTOTYPES: libraries.Prototypes = {
    "hipInit": (c_int, [c_uint]),
    "hipGetLastError": (c_int, []),
    "hipGetErrorName": (c_char_p, [c_int]),
    "hipGetErrorString": (c_char_p, [c_int]),
    "hipGetDeviceCount": (c_int, [_INT_OUT]),
    "hipGetDevice": (c_int, [_INT_OUT]),
    "hipSetDevice": (c_int, [c_int]),
    "hipGetDevicePropertiesR0600": (c_int, [c_void_p, c_int]),
    "hipDeviceGetAttribute": (c_int, [_INT_OUT, c_int, c_int]),
    "hipDeviceSynchronize": (c_int, []),
    "hipMalloc": (c_int, [_HANDLE_OUT, c_size_t]),
    "hipFree": (c_int, [c_void_p]),
    "hipHostMalloc": (c_int, [_HANDLE_OUT, c_size_t, c_uint]),
    "hipHostGetDevicePointer": (c_int, [_HANDLE_OUT, c_void_p, c_uint]),
    "hipPointerGetAttribute": (c_int, [_INT_OUT, c_int, c_void_p]),
    "hipMemcpyHtoD": (c_int, [c_void_p, c_void_p, c_size_t]),
    "hipMemcpyHtoDAsync": (c_int, [c_void_p, c_void_p, c_size_t, c_void_p]),
    "hipMemcpyDtoH": (c_int, [c_void_p, c_void_p, c_size_t]),
    "hipMemsetD8Async": (c_int, [c_void_p, c_ubyte, c_size_t, c_void_p]),
    "hipStreamCreateWithFlags": (c_int, [_HANDLE_OUT, c_uint]),
    "hipStreamDestroy": (c_int, [c_void_p]),
    "hipStreamSynchronize": (c_int, [c_void_p]),
    "hipStreamIsCapturing": (c_int, [c_void_p, _INT_OUT]),
    "hipThreadExchangeStreamCaptureMode": (c_int, [_INT_OUT]),
    "hipStreamWaitEvent": (c_int, [c_void_p, c_void_p, c_uint]),
    "hipEventCreateWithFlags": (c_int, [_HANDLE_OUT, c_uint]),
    "hipEventRecord": (c_int, [c_void_p, c_void_p]),
    "hipEventQuery": (c_int, [c_void_p]),
    "hipEventSynchronize": (c_int, [c_void_p]),
    "hipEventDestroy": (c_int, [c_void_p]),
    "hipModuleLoadData": (c_int, [_HANDLE_OUT, c_void_p]),
    "hipModuleUnload": (c_int, [c_void_p]),
    "hipModuleGetFunction": (c_int, [_HANDLE_OUT, c_void_p, c_char_p]),
    "hipModuleLaunchKernel": (c_int, [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p]),
}
CONSTANTS = {
    "HIP_POINTER_ATTRIBUTE_IS_MANAGED": 8,
    "hipHostMallocMapped": 2,
    "hipHostMallocCoherent": 0x40000000,
    "hipStreamNonBlocking": 1,
    "hipEventDisableTiming": 2,
    "hipErrorNotReady": 600,
    "hipStreamCaptureModeRelaxed": 2,
    "hipDeviceAttributeMultiprocessorCount": 63,
    "hipDeviceAttributeMaxSharedMemoryPerBlock": 74,
}

_ADVICE = {
    "hipErrorIllegalAddress": "A kernel with `unchecked=True`, or another library's, went out of "
    "bounds, or an array's memory was freed while in use. Remove `unchecked=True` to learn the "
    "line.",
    "hipErrorNoDevice": "Check that there is an AMD GPU, and that this user can open /dev/kfd.",
}


@cache
def runtime() -> CDLL:
    return libraries.load("amdhip64", (7, 6), PROTOTYPES)


def _name(status: int) -> str:
    return str(runtime().hipGetErrorName(status).decode())


def failure(action: str, status: int) -> DeviceError:
    runtime().hipGetLastError()  # clears it, or PyTorch would find it after its own next launch
    text, name = runtime().hipGetErrorString(status).decode(), _name(status)
    return DeviceError(f"{action} failed: {text} ({name}). {_ADVICE.get(name, '')}".strip())


def call(name: str, *args: object) -> None:
    if status := getattr(runtime(), name)(*args):
        raise failure(name, status)


def result_of(name: str, *args: object) -> int:
    """Call a function whose first parameter receives its result: a number, address or handle."""
    result = PROTOTYPES[name][1][0]._type_()
    call(name, byref(result), *args)
    return result.value or 0


def wait_until_idle() -> None:
    """Wait for the current GPU, as `hipFree` does. `hipDeviceSynchronize` would end any capture."""
    call("hipFree", result_of("hipMalloc", 1))


def is_managed(address: int) -> bool:
    """Whether this memory moves between the host and the GPU on demand."""
    key = CONSTANTS["HIP_POINTER_ATTRIBUTE_IS_MANAGED"]
    return bool(result_of("hipPointerGetAttribute", key, address))


class HipGpu(Events):
    """One GPU as HIP knows it. Memory, modules and stream 0 are those of the current GPU."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.used = False

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU current for a while, and then put back whichever the caller had.

        Meanwhile, allocating and freeing do not spoil a graph that is being captured.
        """
        refuse_forked("HIP")
        self.used, previous = True, result_of("hipGetDevice")
        mode = c_int(CONSTANTS["hipStreamCaptureModeRelaxed"])
        call("hipThreadExchangeStreamCaptureMode", byref(mode))
        try:
            if previous != self.ordinal:
                call("hipSetDevice", self.ordinal)
            yield
        finally:
            runtime().hipThreadExchangeStreamCaptureMode(byref(mode))
            if previous != self.ordinal:
                runtime().hipSetDevice(previous)

    def call(self, name: str, *args: object) -> None:
        with self.current():
            call(name, *args)

    def release(self, name: str, resource: int) -> None:
        """Free memory or code, once the queued work that may use it is done."""
        with suppress(DeviceError), self.current():
            if name != "hipFree":
                wait_until_idle()
            call(name, resource)

    def record(self, stream: int) -> int:
        event = result_of("hipEventCreateWithFlags", CONSTANTS["hipEventDisableTiming"])
        try:
            call("hipEventRecord", event, stream)
        except DeviceError:
            self.destroy(event)
            raise
        return event

    def make_wait(self, stream: int, event: Event) -> None:
        call("hipStreamWaitEvent", stream, event, 0)

    def has_happened(self, event: Event) -> bool:
        if status := runtime().hipEventQuery(event):
            runtime().hipGetLastError()  # "not ready" is kept as an error too
        return bool(status != CONSTANTS["hipErrorNotReady"])

    def wait_for(self, event: Event) -> None:
        call("hipEventSynchronize", event)

    def destroy(self, event: Event) -> None:
        runtime().hipEventDestroy(event)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        if stream:  # stream 0 never captures, and it is an error to ask while another does
            call("hipStreamIsCapturing", stream, byref(status))
        return bool(status)

    def capture_number(self, stream: int) -> int:
        """Give every capture one number, since no graph is ever seen to end."""
        return 0

    def watch_graph(self, stream: int) -> None:
        """Give no test: no hardware has shown that HIP's user objects outlast every replay."""

    def finish_default_stream(self) -> None:
        """Do nothing: a graph here has none of our memory, so it cannot overtake our work."""
