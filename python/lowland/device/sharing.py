"""Sends npu tensors to other processes by sharing their backing memory, as PyTorch does for CPU and CUDA tensors."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from lowland.device import as_npu, shim


def _rebuild(kind: type, backed: torch.Tensor, index: int, requires_grad: bool) -> torch.Tensor:
    tensor = as_npu(backed, index)
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad=requires_grad)
    return tensor.requires_grad_(requires_grad)


def _reduce(tensor: torch.Tensor) -> tuple[Any, ...]:
    if tensor.device.type != shim.label or (tensor.requires_grad and not tensor.is_leaf):
        return reductions.reduce_tensor(tensor)  # which refuses a tensor with a history
    backed = shim.as_backing(tensor).share_memory_()
    shim.follow(tensor)
    return _rebuild, (type(tensor), backed, tensor.device.index, tensor.requires_grad)


def register() -> None:
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _reduce)
