"""The norm of a vector that is split among ranks, as in clipping a sharded gradient.

    torchrun --standalone --nproc-per-node 2 examples/distributed_norm.py

Each rank reduces its shard with a kernel, and `torch.distributed` adds the ranks' results. With a
GPU for each rank it uses those and NCCL; otherwise, the CPU and Gloo.
"""

import os

import torch
import torch.distributed as dist

import lanewise as lw
from lanewise import block, grid

THREADS = 256


@lw.kernel
def add_squares(shard, total):
    squares = 0.0
    for i in range(grid.thread_id(), len(shard), grid.size() * block.size()):
        squares += shard[i] * shard[i]
    squares = block.reduce(squares)
    if block.thread_id() == 0:
        lw.atomic.add(total, 0, squares)


def norm(shard):
    total = shard.new_zeros(1, dtype=torch.float64)
    blocks = min(lw.cdiv(len(shard), THREADS), 1024)
    add_squares[blocks, THREADS](shard, total)  # runs where the tensors are, on the current stream
    dist.all_reduce(total)  # so this sees the kernel's result
    return total.sqrt().item()


def main():
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Every rank makes the whole vector, only so that it can check the result.
    whole = torch.randn(100_003, generator=torch.Generator().manual_seed(0))
    result = norm(whole.tensor_split(ranks)[rank].to(device))

    torch.testing.assert_close(result, whole.double().norm().item(), rtol=1e-5, atol=0)
    print(f"rank {rank} of {ranks} on {device}: {result:.3f} agrees with PyTorch\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
