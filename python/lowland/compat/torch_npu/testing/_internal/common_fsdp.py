import torch
from torch.testing._internal import common_fsdp

from lowland.device import device_count

common_fsdp.DEVICE_TYPE, common_fsdp.DISTRIBUTED_BACKEND, common_fsdp.DEVICE_COUNT = "npu", "hccl", device_count()


class FSDPNPUTest(common_fsdp.FSDPTest):
    @classmethod
    def _run(cls, rank: int, *arguments: object, **options: object) -> None:
        torch.npu.set_device(rank % device_count())
        super()._run(rank, *arguments, **options)
