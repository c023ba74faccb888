"""cuDNN's attention, as PyTorch calls it."""

import torch
from torch.nn.attention import SDPBackend

from .pytorch import AttentionBackEnd


class cuDNN(AttentionBackEnd):
    name, back_end = "cuDNN", SDPBackend.CUDNN_ATTENTION

    def __init__(self, device):
        super().__init__(device)
        self.version = str(torch.backends.cudnn.version())
