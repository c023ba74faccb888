"""PyTorch's own kernels, on CUDA, ROCm or the CPU. It has no Hadamard transform."""

import torch

from lanewise._tools.bench.contenders import Contender, Unavailable
from lanewise._tools.bench.jobs import TOP_K


def select_device(device):
    """Make `device` PyTorch's current one."""
    kind, _, ordinal = device.name.partition(":")
    if kind == "cpu":
        torch.set_num_threads(device.multiprocessors)
    elif kind == ("hip" if torch.version.hip else "cuda") and torch.cuda.is_available():
        torch.cuda.set_device(int(ordinal))
    else:
        raise Unavailable(f"PyTorch {torch.__version__} cannot use {device}")


class PyTorch(Contender):
    name, version = "PyTorch", str(torch.__version__)

    def __init__(self, device):
        select_device(device)
        super().__init__(device)

    def configurations(self, job):
        if job.operation == "hadamard":
            return []
        if job.operation == "compact":
            return [{"by": "masked_select"}, {"by": "nonzero"}]
        return [{"stable": False}, {"stable": True}] if job.operation == "sort" else [{}]

    def bind(self, job, arrays, configuration):
        a, out, mask, indices = arrays.converted(torch.from_dlpack)
        if job.operation == "compact":
            kept = out[: int(mask.sum())]
            if configuration["by"] == "nonzero":
                return lambda: len(torch.index_select(a, 0, mask.nonzero().view(-1), out=kept))
            return lambda: len(torch.masked_select(a, mask, out=kept))
        if job.operation == "sort":  # it cannot leave the indices out
            indices = torch.empty_like(a, dtype=torch.int64)
        return {
            "transpose": lambda: out.copy_(a.T),
            "sum": lambda: torch.sum(a, 0, out=out),
            "cumsum": lambda: torch.cumsum(a, -1, out=out),
            "softmax": lambda: torch.softmax(a, -1, out=out),
            "sort": lambda: torch.sort(a, **configuration, out=(out, indices)),
            "topk": lambda: torch.topk(a, TOP_K, out=(out, indices)),
        }[job.operation]
