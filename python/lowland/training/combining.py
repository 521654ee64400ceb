"""Moves tensors into one, so that a single operator can work on them all."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.tensors import npu_change_data_ptr


@torch.no_grad()
def npu_combine_tensors(list_of_tensor: Sequence[Tensor], require_copy_value: bool = True) -> Tensor | None:
    """A flat tensor whose memory they share from now on, end to end. None if they have no elements."""
    for tensor in list_of_tensor:
        if tensor is None or not tensor.is_contiguous():
            raise ArgumentError("tensors to combine must be contiguous, and none may be None")
        if (tensor.dtype, tensor.device) != (list_of_tensor[0].dtype, list_of_tensor[0].device):
            raise ArgumentError("tensors to combine must have the same dtype and device")
    if not (length := sum(tensor.numel() for tensor in list_of_tensor)):
        return None
    if require_copy_value:
        combined = torch.cat([tensor.flatten() for tensor in list_of_tensor])
    else:
        combined = list_of_tensor[0].new_zeros(length)
    start = 0
    for tensor in list_of_tensor:
        npu_change_data_ptr(tensor, combined, start)
        start += tensor.numel()
    return combined


def get_part_combined_tensor(combined_tensor: Tensor | None, index: int, size: int) -> Tensor | None:
    return None if combined_tensor is None or not size else combined_tensor.narrow(0, index, size)


def is_combined_tensor_valid(combined_tensor: Tensor | None, list_of_tensor: Sequence[Tensor | None]) -> bool:
    """Whether they all still lie in it."""
    if combined_tensor is None:
        return not list_of_tensor
    start, end = combined_tensor.data_ptr(), combined_tensor.data_ptr() + combined_tensor.nbytes
    return all(
        each is not None and each.is_contiguous() and (not each.numel() or start <= each.data_ptr() < end)
        for each in list_of_tensor
    )
