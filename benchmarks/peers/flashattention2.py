"""The FlashAttention-2 that PyTorch includes. It uses `mma.sync` and `cp.async`, even on Hopper."""

import torch
from torch.nn.attention import SDPBackend

from .pytorch import AttentionBackEnd


class FlashAttention2(AttentionBackEnd):
    name, version = "FlashAttention2", f"of PyTorch {torch.__version__}"
    back_end = SDPBackend.FLASH_ATTENTION
