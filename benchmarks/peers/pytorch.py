"""PyTorch's own kernels, on CUDA, ROCm or the CPU. It has no Hadamard transform."""

import torch
from torch.nn.attention import sdpa_kernel

from lanewise._tools.bench.contenders import Contender, Unavailable, require_cuda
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


def tensors(arrays):
    """The inputs and the output of a product or of attention."""
    return [torch.from_dlpack(x) for x in (arrays.source, *arrays.others, arrays.out)]


def product(arrays):
    a, b, out = tensors(arrays)
    if a.itemsize > 1:
        return lambda: torch.mm(a, b, out=out)
    one = torch.ones((), device=a.device)
    options = {"out_dtype": out.dtype, "use_fast_accum": False, "out": out}
    return lambda: torch._scaled_mm(a, b, one, one, **options)


class AttentionBackEnd(Contender):
    """One of the libraries behind PyTorch's attention, which has no `out`."""

    def __init__(self, device):
        if require_cuda(device) < 80:
            raise Unavailable("it needs sm_80 or later")
        select_device(device)
        super().__init__(device)

    def takes(self, job):
        return job.operation == "attention"

    def bind(self, job, arrays, configuration):
        *inputs, _ = tensors(arrays)

        def run():
            attend = torch.nn.functional.scaled_dot_product_attention
            with sdpa_kernel(self.back_end):
                self.result = attend(*inputs, is_causal=job.is_causal)

        return run

    def complete(self, job, arrays):
        torch.from_dlpack(arrays.out).copy_(self.result)


class PyTorch(Contender):
    name, version = "PyTorch", str(torch.__version__)

    def __init__(self, device):
        select_device(device)
        super().__init__(device)

    def takes(self, job):
        """On CUDA its products are cuBLAS's, which has a column of its own."""
        is_own_product = job.operation == "matmul" and not self.device.name.startswith("cuda")
        return not job.flop or (is_own_product and job.dtype.itemsize > 1)

    def configurations(self, job):
        if job.operation == "hadamard":
            return []
        if job.operation == "compact":
            return [{"by": "masked_select"}, {"by": "nonzero"}]
        return [{"stable": False}, {"stable": True}] if job.operation == "sort" else [{}]

    def bind(self, job, arrays, configuration):
        if job.operation == "matmul":
            return product(arrays)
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
