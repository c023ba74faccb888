"""cuBLAS, as PyTorch calls it. Sums of 8-bit floats are not the fast kind, which loses bits."""

import torch

from lanewise._tools.bench.contenders import Contender, require_cuda

from .pytorch import product, select_device


class cuBLAS(Contender):
    name, version = "cuBLAS", f"of PyTorch {torch.__version__}"

    def __init__(self, device):
        self.capability = require_cuda(device)
        select_device(device)
        super().__init__(device)

    def takes(self, job):
        return job.operation == "matmul" and (job.dtype.itemsize > 1 or self.capability >= 89)

    def bind(self, job, arrays, configuration):
        return product(arrays)
