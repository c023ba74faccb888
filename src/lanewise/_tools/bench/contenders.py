"""Who is timed: the ready kernels, a copy, and the peers that are installed."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial

import lanewise as lw
from lanewise import ops
from lanewise._backends.cuda.driver.device import CudaDevice
from lanewise._jit import bulk
from lanewise._tools.bench.jobs import COPY, OURS, TOP_K, Job
from lanewise._tools.bench.workspace import Arrays, address

# Each is a class of this name in `peers`, in a module of the same name in lower case.
PEERS = "Triton", "CUB", "PyTorch", "Quadrants", "NumPy", "cuBLAS", "cuDNN", "FlashAttention2"

Configuration = dict[str, object]
Run = Callable[[], object]  # a run of compact returns how many elements it kept
Build = tuple[Callable[..., object], tuple[object, ...]]  # a function and its arguments


class Unavailable(Exception):
    """A peer cannot run on this device. The message says why."""


class Contender(ABC):
    """One way to do the jobs: ours, a copy, or a peer's."""

    name: str
    version: str
    gives_indices = True  # whether its topk writes indices as well as values

    def __init__(self, device: lw.Device) -> None:
        self.device = device

    def takes(self, job: Job) -> bool:
        """Whether it does such jobs at all. By default, it does those that memory limits."""
        return not job.flop

    def configurations(self, job: Job) -> list[Configuration]:
        """The settings to tune over. With none, it sits this job out."""
        return [{}]

    def builds(self, job: Job) -> Iterable[Build]:
        """Slow compiles that other processes can do ahead, leaving their results in a cache."""
        return ()

    @abstractmethod
    def bind(self, job: Job, arrays: Arrays, configuration: Configuration) -> Run:
        """The call to time. Compiling and allocating scratch memory belong here, outside it."""

    def complete(self, job: Job, arrays: Arrays) -> None:  # noqa: B027
        """Untimed work that turns a peer's nearest equivalent into the job's result."""


class Lanewise(Contender):
    name, version = OURS, lw.__version__

    def takes(self, job: Job) -> bool:
        return True

    def bind(self, job: Job, arrays: Arrays, configuration: Configuration) -> Run:
        function, source, out = getattr(ops, job.operation), arrays.source, arrays.out
        if job.operation == "matmul":
            return partial(function, source, *arrays.others, out=out, out_dtype=out.dtype)
        if job.operation == "attention":
            return partial(function, source, *arrays.others, job.is_causal, out=out)
        if job.operation == "topk":
            return partial(function, source, TOP_K, out=(out, arrays.indices))
        if job.operation == "compact":
            return lambda: function(source, arrays.mask, out=out).shape[0]
        if job.operation == "cumsum":
            return partial(function, source, -1, out=out)
        return partial(function, source, out=out)


class DeviceCopy(Contender):
    """The driver's copy on CUDA, and a kernel elsewhere."""

    name, version = COPY, ""

    def bind(self, job: Job, arrays: Arrays, configuration: Configuration) -> Run:
        source, out = arrays.source, arrays.out
        if isinstance(self.device, CudaDevice):
            arguments = address(out), address(source), job.size * job.dtype.itemsize, 0
            return partial(self.device._context.call, "cuMemcpyDtoDAsync", *arguments)
        return partial(bulk.copy[bulk.covering(out._bytes)], source, out)


def require_cuda(device: lw.Device) -> int:
    """The compute capability of a CUDA device, such as 90. Any other is `Unavailable`."""
    if not isinstance(device, CudaDevice):
        raise Unavailable("it needs a CUDA device")
    return int(device._target.name.removeprefix("sm_"))


def explain(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return text if isinstance(error, Unavailable) else f"{type(error).__name__}: {text}"


def load_peers(names: Iterable[str], device: lw.Device) -> tuple[list[Contender], dict[str, str]]:
    """The peers that work, and for the others the reason why not."""
    found, missing = [], {}
    for name in names:
        try:
            module = importlib.import_module(f"{__package__}.peers.{name.lower()}")
            found.append(getattr(module, name)(device))
        except ModuleNotFoundError as error:
            missing[name] = f"the package {error.name} is not installed"
        except Exception as error:
            missing[name] = explain(error)
    return found, missing
