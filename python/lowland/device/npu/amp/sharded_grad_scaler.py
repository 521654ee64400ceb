"""FSDP's scaler, which shares an overflow among the ranks, with the device filled in."""

from typing import Any

from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler


class _ShardedGradScaler(ShardedGradScaler):
    def __init__(self, device: str = "npu", *arguments: Any, **options: Any) -> None:
        super().__init__(device, *arguments, **options)
