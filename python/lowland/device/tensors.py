"""For code that takes npu, CPU and CUDA tensors alike."""

import torch
from torch import Tensor

from lowland.device import backend, shim


def backing(tensor: Tensor) -> Tensor:
    """The same memory as a CPU or CUDA tensor, outside autograd."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor if tensor.is_cpu or tensor.is_meta else shim.as_backing(tensor)


def labelled_like(result: Tensor, model: Tensor) -> Tensor:
    """Undoes `backing` for a result."""
    if model.is_cpu or model.device.type != shim.label:
        return result
    return shim.as_npu(shim.as_backing(result), model.device.index, True)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_on_cpu(tensor: Tensor) -> bool:
    """Whether the CPU computes with it, whatever its label."""
    return backend() == "cpu" if shim.is_npu(tensor) else tensor.is_cpu
