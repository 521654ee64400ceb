"""Whether a tensor has the memory that its shape says. FSDP and offloading free a storage and keep its tensors."""

import sys

import torch
from torch import Tensor

from lowland.device import shim
from lowland.errors import ArgumentError


def is_stand_in(tensor: Tensor) -> bool:
    """Whether it has no memory by design: it is fake, meta, or a wrapper that PyTorch's operators see through."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or tensor.is_meta:
        return True
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)


def is_distributed(value: object) -> bool:
    """Whether it is a DTensor."""
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def check_memory(name: str, tensor: Tensor) -> None:
    """Lets a stand-in pass."""
    if shim.has_memory(tensor) or is_stand_in(tensor):
        return
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ArgumentError(f"{name} is sparse, nested or quantized; expected dense tensors")
    held = tensor.untyped_storage().nbytes()
    fate = f"cut to {held} bytes" if held else "freed"
    raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but its storage has been {fate}")
