from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase

from lowland.device import device_count


class NPUDTensorTestBase(DTensorTestBase):
    device_type = "npu"
    backend = "hccl"

    @property
    def world_size(self) -> int:
        return min(4, device_count()) if device_count() > 1 else 4
