"""Tensor-parallel ranks sum int8 tensors with per-group scales, written as Ascend's operator tests are.

lowland run examples/quant_all_reduce.py
"""

import os
import tempfile

import numpy as np
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch_npu
from torch_npu.testing.common_distributed import skipIfUnsupportMultiNPU
from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor
from torch_npu.testing.testcase import TestCase, run_tests

RANKS = int(os.environ.get("RANKS", "2"))
SHAPE = [8, 128, 8192]
GROUP = 128  # values that share a scale


def run_rank(rank: int, folder: str, inputs: list[tuple[torch.Tensor, torch.Tensor]], outputs: torch.Tensor) -> None:
    torch_npu.npu.set_device(rank)
    dist.init_process_group("hccl", init_method=f"file://{folder}/store", world_size=RANKS, rank=rank)
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank)
    x, scales = inputs[rank]
    total = torch_npu.npu_quant_all_reduce(x.npu(), scales.npu(), hcom, RANKS, output_dtype=torch.float32)
    outputs[rank] = total.cpu()  # the parent's memory, so it does not matter when this rank exits
    dist.destroy_process_group()


class TestQuantAllReduce(TestCase):
    @skipIfUnsupportMultiNPU(RANKS)
    @SupportedDevices(["Ascend950"])
    def test_every_rank_gets_the_whole_sum(self) -> None:
        inputs, expected = [], torch.zeros(SHAPE)
        for _ in range(RANKS):
            x, _ = create_common_tensor([np.int8, -1, SHAPE], -129, 128)  # the cast rounds towards zero
            scales, _ = create_common_tensor([np.float32, -1, [*SHAPE[:-1], SHAPE[-1] // GROUP]], 1, 100)
            inputs.append((x, scales))
            expected += x * scales.repeat_interleave(GROUP, dim=-1)

        outputs = torch.zeros(RANKS, *SHAPE).share_memory_()
        with tempfile.TemporaryDirectory() as folder:
            mp.spawn(run_rank, args=(folder, inputs, outputs), nprocs=RANKS)
        for rank in range(RANKS):
            self.assertEqual(outputs[rank], expected, prec=0, message=f"rank {rank}")


if __name__ == "__main__":
    run_tests()
