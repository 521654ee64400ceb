"""Copies among the GPUs of one process, which `torch.cuda.comm` and `DataParallel` make."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.cuda.nccl
from torch import Tensor

_NCCL_VERSION = 2, 27, 5  # that is reported


def _broadcast(tensor: Tensor, indices: Sequence[int]) -> list[Tensor]:
    return [tensor.cuda(index) for index in indices]


def _broadcast_into(tensor: Tensor, targets: Sequence[Tensor]) -> list[Tensor]:
    return [target.copy_(tensor) for target in targets]


def _broadcast_many(tensors: Sequence[Tensor], indices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    return [[tensor.cuda(index) for tensor in tensors] for index in indices]


def _scatter(tensor: Tensor, indices: Sequence[int], sizes: list[int] | None, dim: int, streams: Any) -> list[Tensor]:
    parts = tensor.split(sizes, dim) if sizes else tensor.chunk(len(indices), dim)
    return [part.cuda(index) for part, index in zip(parts, indices, strict=False)]


def _scatter_into(tensor: Tensor, targets: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    parts = tensor.split([target.shape[dim] for target in targets], dim)
    return [target.copy_(part) for target, part in zip(targets, parts, strict=True)]


def _gather(tensors: Sequence[Tensor], dim: int, index: int) -> Tensor:
    return torch.cat([tensor.cpu() if index < 0 else tensor.cuda(index) for tensor in tensors], dim)


def _gather_into(tensors: Sequence[Tensor], target: Tensor, dim: int) -> Tensor:
    return target.copy_(_gather(tensors, dim, target.get_device()))


def install() -> None:
    vars(torch._C).update(
        _broadcast=_broadcast,
        _broadcast_out=_broadcast_into,
        _broadcast_coalesced=_broadcast_many,
        _scatter=_scatter,
        _scatter_out=_scatter_into,
        _gather=_gather,
        _gather_out=_gather_into,
    )
    # PyTorch then adds up the devices' tensors itself.
    vars(torch.cuda.nccl).update(is_available=lambda tensors: False, version=lambda: _NCCL_VERSION)
