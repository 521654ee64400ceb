"""Trains a small model with DistributedDataParallel over hccl, and checks it against one process.

lowland run -m torch.distributed.run --nproc-per-node 2 examples/data_parallel.py
"""

import copy
import os

import torch
import torch.distributed as dist
import torch_npu
from torch import nn


def train(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
    return loss.item()


def main() -> None:
    device = int(os.environ["LOCAL_RANK"])
    torch_npu.npu.set_device(device)
    dist.init_process_group("hccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)).npu()
    together = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), device_ids=[device])
    inputs = torch.randn(32 * ranks, 16).npu()
    targets = inputs[:, :4].sum(dim=1, keepdim=True)

    train(together, inputs.chunk(ranks)[rank], targets.chunk(ranks)[rank])
    loss = train(alone, inputs, targets)
    torch.testing.assert_close(list(together.parameters()), list(alone.parameters()))
    if rank == 0:
        print(f"{ranks} ranks match one process; loss {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
