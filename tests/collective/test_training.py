"""PyTorch's own distributed training, on hccl."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

EXAMPLES = Path(__file__).parents[2] / "examples"


class Model(nn.Module):
    def __init__(self, spare):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 1))
        self.spare = nn.Linear(2, 2) if spare else None
        self.register_buffer("shift", torch.randn(8))

    def forward(self, inputs):
        return self.layers(inputs + self.shift)


def descend(model, inputs):
    for _ in range(3):
        model(inputs).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter -= 0.01 * parameter.grad
                    parameter.grad = None


def train(rank, size):
    for place, spare, hook in [
        ("npu", False, None),
        ("npu", True, None),
        ("npu", False, default_hooks.allreduce_hook),
    ]:
        torch.manual_seed(0)
        alone, inputs = Model(spare).to(place), torch.randn(4 * size, 8).to(place)
        start = copy.deepcopy(alone) if rank == 0 else Model(spare).to(place)
        together = nn.parallel.DistributedDataParallel(start, find_unused_parameters=spare, bucket_cap_mb=0.1)
        if hook:
            together.register_comm_hook(None, hook)
        descend(alone, inputs)
        descend(together, inputs.chunk(size)[rank])
        torch.testing.assert_close(list(together.parameters()), list(alone.parameters()))


@pytest.mark.parametrize("hosts", [2, (0, 0, 1)], ids=str)
def test_data_parallel_training_matches_one_process(ranks, hosts):
    ranks(train, hosts)


def lose_a_trainer(rank, size):
    model = nn.parallel.DistributedDataParallel(Model(False).npu())
    loss = model(torch.randn(2, 8).npu()).sum()
    if rank == 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match="rank 1 died"):
        loss.backward()


def test_backward_raises_when_a_rank_dies(ranks):
    ranks.start(lose_a_trainer, 2)
    ranks.results(but=[1])


def shard(rank, size):
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    assert functional.all_reduce(torch.ones(2).npu(), "sum", dist.group.WORLD).tolist() == [size, size]
    mesh = init_device_mesh("npu", (size,))
    torch.manual_seed(0)
    left, right = torch.randn(4, 6), torch.randn(6, 8)
    product = distribute_tensor(left.npu(), mesh, [Shard(1)]) @ distribute_tensor(right.npu(), mesh, [Shard(0)])
    for placement in (Replicate(), Shard(0)):
        torch.testing.assert_close(product.redistribute(mesh, [placement]).full_tensor().cpu(), left @ right)


def test_functional_collectives_and_sharded_tensors(ranks):
    ranks(shard, 2)


def train_sharded(rank, size):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh

    torch.manual_seed(0)
    alone, inputs, mesh = Model(False).npu(), torch.randn(4 * size, 8).npu(), init_device_mesh("npu", (size,))
    sharded = copy.deepcopy(alone)
    for module in (sharded.layers[2], sharded):
        fully_shard(module, mesh=mesh)
    descend(alone, inputs)
    descend(sharded, inputs.chunk(size)[rank])
    torch.testing.assert_close([each.full_tensor() for each in sharded.parameters()], list(alone.parameters()))


def test_fsdp_which_frees_storages_matches_one_process(ranks):
    ranks(train_sharded, 2)


def test_torchrun_on_two_hosts(network):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=10.77.0.1",
        "--local-addr=10.77.0.1",
    ]
    nodes = [
        subprocess.Popen(
            [
                "ip",
                "netns",
                "exec",
                network[node],
                *launch,
                f"--node-rank={node}",
                f"--nproc-per-node={2 - node}",
                EXAMPLES / "data_parallel.py",
            ],
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    try:
        outputs = [node.communicate(timeout=240)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert "3 ranks match one process" in outputs[0]
